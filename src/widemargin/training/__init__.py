"""From a data set to quadratic programs, and from their solutions to a model.

one_vs_one       a classifier: a problem for each class pair
single_output    a regressor or a one-class model: one problem
solving          build, solve and recover, along a regularisation path
precision_limit  a usable model where float64 cannot hold the optimum
duplicates       equal rows merged into one weighted sample, and shared out again
conflicts        equal rows with different targets, which rule out a hard margin
calibration      held-out decision values, for Platt scaling (platt)
memory           how a fit divides its memory
context, model   what a fit is given, and what it returns
linear           the same for `LinearSVC` and `LinearSVR`
"""
