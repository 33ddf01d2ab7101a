"""Solves a Newton system H x = b by Cholesky's method, U'U = H.

Dependent columns leave H singular but for the penalty, which rounding can swamp. So its diagonal
gets a relative shift, which grows until the factorisation succeeds.
"""

import numpy as np
import scipy.linalg

from widemargin.core.arena import Arena, copy_into, mark, release, with_arena
from widemargin.core.arrays import Floats, Floats2D
from widemargin.core.jit import callback, compiled, subroutine
from widemargin.core.threads import one_blas_thread
from widemargin.data.triangles import clear_triangle, factorise, new_triangle
from widemargin.solvers.linear.options import DEFAULT_LINEAR_OPTIONS
from widemargin.solvers.qp.cholesky import solve, solve_transposed
from widemargin.solvers.stopping import Clock, Stopping, count_work

# Eleven tries cover all sizes of the shift, from rounding error to the diagonal itself.
FIRST_SHIFT, SHIFT_GROWTH = 1e-15, 30.0


def solve_definite(matrix: Floats2D, b: Floats, stopping: Stopping) -> Floats:
    """Return `shifted_solve`'s x, for a caller in Python. `matrix` is H, and is not changed."""
    x, max_order = b.copy(), DEFAULT_LINEAR_OPTIONS.max_compiled_cholesky_order
    with_arena(shifted_solve, matrix, np.zeros(len(b)), x, max_order, Clock.of(stopping))
    return x


@compiled
def shifted_solve(
    arena: Arena, upper: Floats2D, ridge: Floats, b: Floats, max_compiled_order: int, clock: Clock
) -> int:
    """Replace b by x, for H = upper + diag(ridge). Return the number of factorisations.

    Only the upper triangle of upper[:len(b), :len(b)] is read. If no shift succeeds, or time is
    out, H's diagonal stands in for H: x is then still a direction of descent.
    """
    order, start = len(b), mark(arena)
    system, shift, tries, is_solved = new_triangle(arena, order), FIRST_SHIFT, 0, False
    clear_triangle(system)
    while not (is_solved or shift >= 1 or clock.is_out_of_time):
        for at in range(order):
            copy_into(system[at][at:], upper[at][at:order])
            system[at, at] = (abs(upper[at, at]) + ridge[at]) * (1 + shift)
        count_work(clock, order**3 / 3)
        is_solved = cholesky_solve(system, b, max_compiled_order)
        shift, tries = shift * SHIFT_GROWTH, tries + 1
    if not is_solved:
        for at in range(order):
            b[at] /= abs(upper[at, at]) + ridge[at]
    release(arena, start)
    return tries


@subroutine
def cholesky_solve(upper: Floats2D, b: Floats, max_compiled_order: int) -> bool:
    """Replace b by H^-1 b, and return True. If H is not positive definite, b stays as it is.

    `upper` is from `new_triangle`. It holds H, and is overwritten.
    """
    order = len(b)
    if order > max_compiled_order:
        return _solve_by_lapack(upper, b)
    if not factorise(upper, order):
        return False
    solve_transposed(upper, order, b)
    solve(upper, order, b)
    return True


@callback
def _solve_by_lapack(upper: Floats2D, b: Floats) -> bool:
    # LAPACK's wrapper would copy a part of the array, so the padding becomes an identity block.
    order, side = len(b), len(upper)
    upper[:, order:] = 0
    upper.flat[order * (side + 1) :: side + 1] = 1
    with one_blas_thread():
        factor, failed = scipy.linalg.lapack.dpotrf(upper.T, 1, clean=0, overwrite_a=1)
        if not failed:
            b[:] = scipy.linalg.lapack.dpotrs(factor, np.pad(b, (0, side - order)), 1)[0][:order]
    return not failed
