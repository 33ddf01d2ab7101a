"""The optimisation algorithms. They know arrays and operators, and nothing of estimators.

- `qp`: the dual quadratic program of every kernel SVM, by decomposition and SMO as in LIBSVM.
- `budget`: a kernel SVM restricted to the span of a few rows, by Newton's method on the primal.
- `linear`: linear SVMs, which keep the weight vector w and need no kernel matrix.
- `ridge`: regularised least squares.
- `stopping`: the tolerance, and the limits on steps and time, that all of them are given.
"""
