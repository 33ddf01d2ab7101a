"""Kernel operators: the ways in which a solver can reach the kernel matrix K.

The compiled solver's side:

matrix          K between the variables of one problem
task_kernel     K on the samples of one task: from a Gram matrix, the tiles, or its operator
levels          K as plain data, at one precision
requests        the callbacks by which compiled code reaches an operator

Python's side:

base            `Operator`, the interface
sources         chooses the operator for a training set
computed        a built-in kernel, computed by the tiles
combined        a sum or product of those
linear          the linear kernel, through w
precomputed     a matrix from the caller
callable        a Python function from the caller
cache           the row cache
stored          compiled reads of kernel values that are in memory
low_rank        a factor F with F F' = K
span            K between all rows and the few that a budget allows
"""
