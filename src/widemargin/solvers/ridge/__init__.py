"""Solvers for least squares on basis functions, in its explicit and its kernel form."""
