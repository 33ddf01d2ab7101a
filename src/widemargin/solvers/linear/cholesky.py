"""Solves a symmetric positive definite system by Cholesky's method, U'U = H.

H is the upper triangle of a padded array, as `data/design_gram.py` makes it, and is overwritten.
"""

import math

import numpy as np
import scipy.linalg

from widemargin.core.arrays import Floats, Floats2D
from widemargin.core.blas import add_scaled
from widemargin.core.jit import callback, subroutine
from widemargin.core.threads import one_blas_thread
from widemargin.data.design_gram import TILE_COLUMNS, TILE_ROWS, add_tile
from widemargin.solvers.linear.vectors import rescale
from widemargin.solvers.qp.cholesky import solve, solve_transposed


@subroutine
def cholesky_solve(upper: Floats2D, b: Floats, max_compiled_order: int) -> bool:
    """Replace b by H^-1 b, and return True. If H is not positive definite, b stays as it is."""
    order = len(b)
    if order > max_compiled_order:
        return _solve_by_lapack(upper, b)
    if not _factorise(upper, order):
        return False
    solve_transposed(upper, order, b)
    solve(upper, order, b)
    return True


@subroutine
def _factorise(upper: Floats2D, order: int) -> bool:
    """Find U a block of rows at a time. Nearly all the work is in tiles, on the rows above it."""
    side = len(upper)
    for block in range(0, order, TILE_ROWS):
        for column in range(block - block % TILE_COLUMNS, order, TILE_COLUMNS):
            add_tile(upper, block, column, side, block, -1.0, upper, block, column)
        for row in range(block, min(block + TILE_ROWS, order)):
            diagonal = row * side + row
            for above in range(block, row):
                scale = -upper[above, row]
                add_scaled(scale, upper, above * side + row, upper, diagonal, order - row)
            if not upper[row, row] > 0:
                return False
            rescale(upper[row][row:order], 1 / math.sqrt(upper[row, row]))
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
