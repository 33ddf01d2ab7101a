"""From a data set to quadratic programs, and from their solutions to a model.

one_vs_one       a classifier: a problem for each class pair
single_output    a regressor or a one-class model: one problem
budget           either, in the span of a few rows (landmarks)
subsets          one SVM on many subsets of the rows, for cross-validation
table            solves a table of such problems on threads
sharing          how its tasks get their kernel values, memory and threads
tasks            the compiled loop over its tasks
pairs            where one task's samples and coefficients are
solving          build, solve and recover, for one formulation
precision_limit  a usable model where float64 cannot hold the optimum
duplicates       equal rows merged into one weighted sample, and shared out again
conflicts        equal rows with different targets, which rule out a hard margin
calibration      held-out decision values, for Platt scaling (platt)
memory           how a fit divides its memory
context, model   what a fit is given, and what it returns
linear           the same for `LinearSVC` and `LinearSVR`, with linear_data and linear_tasks
"""
