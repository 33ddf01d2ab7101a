"""The solver of the dual quadratic program behind every kernel SVM.

It is a decomposition method: select a working set, solve that subproblem by SMO, update the
gradient, shrink, and repeat until the stopping test passes. Where SMO converges slowly, it
escalates to an active-set Newton method and then to an interior-point method.
docs/algorithm.md gives an overview. All is compiled, except the interior point.
The solver knows K only through `operators/matrix.py`.

The *active set* is the variables that have not been shrunk, and each *working set* is chosen from
it. "Active-set Newton" is that method's usual name, and has nothing to do with shrinking.

The files, in an order for reading:

problem.py         the program, and how its signed variables map to LIBSVM's alpha and gradient
kkt.py             I_up and I_low, m and M, and the stopping test: `passes_stopping_test`
solve.py           the entry point, `solve`: optimise, test, escalate
decomposition.py   the loop over working sets: `run`
working_set.py     working-set selection: `select_working_set`
smo.py             SMO on one working set, with second-order selection of the pair
momentum.py        jumps along the net move of its last steps
smo_scratch.py     the array that those two read with SIMD
shrinking.py       the shrinking rule, `mark_shrinkable`, and gradient reconstruction
iterate.py         the current point, the rounding error of its gradient, and raising the precision
cost_model.py      when to escalate, judged by counted work
newton.py          the active-set Newton method
cholesky.py        its Cholesky factor, updated as variables enter and leave
interior_point.py  Mehrotra's predictor-corrector method, on a low-rank factor of K
crossover.py       from an interior point to one with most variables on their bounds
warm_start.py      a feasible start from the solution of a related problem
full_products.py   Ka for a start, in pieces between which the clock is read
options.py         the settings of one solve, and every tuning constant with its reason
"""
