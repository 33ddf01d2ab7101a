"""Solvers for ridge regression on basis functions, in its primal and its dual (kernel) form.

problem.py           the problem, and its two parametrisations: by weights θ or by coefficients β
exact.py             `solve_exactly`: direct solves, and preconditioned conjugate gradients
preconditioner.py    an approximate inverse of K + ridge, from a low-rank factor of K
gradient_descent.py  batch and stochastic gradient descent, the same in both forms
options.py           the stopping rule and memory of a solve, and every tuning constant

Gradient descent runs only when it is asked for. `solve_exactly` chooses by shape. The primal form
goes to the normal equations, unless its features outnumber its samples or are too many to
factorise. That case and the dual form go to the kernel system (K + alpha / weights) β = y, which is
solved directly if K is small and fits in memory, and else by conjugate gradients.
"""
