"""Solvers for linear SVMs. They work on the weights themselves and stop on the duality gap.

The problem
    problem.py             min penalty(u) + loss(f), its dual, the notation and the records
    loss.py                what the methods ask of a loss
    interval_loss.py       the hinge and ε-insensitive losses, plain or squared
    crammer_singer.py      the multiclass loss of Crammer and Singer
The methods
    coordinate_descent.py  dual coordinate descent with shrinking, as in LIBLINEAR
    gram_descent.py        the same on a stored Gram matrix, for few wide rows
    primal_newton.py       semismooth Newton on the primal
    l2_direction.py        its direction under the L2 penalty: Cholesky or conjugate gradients
    woodbury.py            their preconditioner for few wide rows, from a system in the samples
    l1_direction.py        its direction under the L1 penalty: proximal Newton on a working set
    lasso.py               the subproblem of that direction
    line_search.py         its step length
    cholesky.py            the exact solve of its system
What they share
    solve.py               `solve_linear`, which chooses among the methods
    bounds.py              the best primal and dual points, the stopping test and the certificate
    options.py             every tuning constant, with its reason
    vectors.py             sums and norms

`solve_linear` estimates from the shape of the data how many passes over it Newton's method would
take. With few features that is cheap, and Newton runs alone. With many, coordinate descent goes
first and gets a third as many passes, and Newton finishes if the gap is still open. The L1 penalty
and very small problems always go to Newton. Where the caller has a Gram matrix, the descent on that
comes before all else, and takes the place of coordinate descent's passes.

All of it is compiled into its caller's entry point. Python is called back for passes large enough
to share among threads, and for BLAS and LAPACK on a large Hessian. Which of them happen follows
from the problem alone, never from the threads or the clock.

`solvers/budget` uses the smoothed loss, the line search and the Cholesky solve too.
"""
