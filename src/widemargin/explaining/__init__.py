"""Exact Shapley values of a model's decision functions.

A *player* is one of the caller's columns, with all the features that are made from it. A set of
players is worth the mean of f over the background rows, with those players taken from the row to be
explained.

shapley      `shapley_values`, and the wrappers that it sees through
players      which column each feature comes from, through a pipeline's steps
functions    the values of each kind of model
terms        a kernel, as a sum of terms that each go player by player
quadrature   the values of one such term: the formula, its error bound and the compiled loop
tasks        cuts that work into parts for the threads
monomials    the values of a polynomial basis
"""
