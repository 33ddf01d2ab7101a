"""Forms sums over the support vectors, such as w = sum(a_j x_j), to nearly their last bit.

On unscaled data the terms are many orders of magnitude larger than their sum. Each term is split
into a part on a coarse grid, whose sum is exact in any order, and a tiny remainder (Rump, Ogita and
Oishi, "Accurate floating-point summation", 2008).
"""

import math

import numpy as np
import scipy.sparse as sp

from widemargin.core.arrays import Floats, Matrix

# Rows are summed in blocks of about this many entries, to bound the memory.
ENTRIES_PER_SUMMED_BLOCK = 2**18


def accurate_row_sums(terms: Floats) -> Floats:
    """Return terms.sum(axis=1), without the rounding of its partial sums.

    Support vectors are sorted by class, so those grow far larger than the terms before they cancel.
    """
    grid = _grid_above(np.abs(terms).sum(axis=1, keepdims=True))
    on_grid = (terms + grid) - grid
    return np.asarray(on_grid.sum(axis=1) + (terms - on_grid).sum(axis=1))


def exact_direction(vectors: Matrix, a: Floats, origin: Floats) -> Floats:
    """Return sum_j a[j] * (vectors[j] - origin), of shape (n_features,)."""
    grid = _grid_above(np.abs(a) @ abs(vectors) + np.abs(a).sum() * np.abs(origin))
    coarse, remainder = np.zeros((2, vectors.shape[1]))
    rows_per_block = max(1, ENTRIES_PER_SUMMED_BLOCK * vectors.shape[0] // max(vectors.size, 1))
    for first in range(0, len(a), rows_per_block):
        block = sp.coo_array(vectors[first : first + rows_per_block])
        parts = _split_products(a[first + block.row], block.data, grid[block.col])
        for total, part in zip((coarse, remainder), parts, strict=True):
            total += np.bincount(block.col, part, len(total))
    on_grid, off_grid = _split_products(np.full(len(origin), math.fsum(a)), origin, grid)
    return np.asarray((coarse - on_grid) + (remainder - off_grid))


def _grid_above(sizes: Floats) -> Floats:
    """For each sum of its terms' sizes, a power of two that is well above every partial sum."""
    return np.asarray(np.ldexp(4.0, np.frexp(sizes)[1]))


def _split_products(x: Floats, y: Floats, grid: Floats) -> tuple[Floats, Floats]:
    """Split x * y into a part on the grid and a remainder, which includes its rounding error.

    Adding and subtracting the power of two `grid` rounds a product to a multiple of its last bit.
    """
    products = x * y
    (x1, x2), (y1, y2) = _split(x), _split(y)
    rounding_errors = ((x1 * y1 - products) + x1 * y2 + x2 * y1) + x2 * y2
    on_grid = (products + grid) - grid
    return on_grid, (products - on_grid) + rounding_errors


def _split(x: Floats) -> tuple[Floats, Floats]:
    """Split x into two parts of 26 bits each, so that products of parts are exact."""
    mantissas, exponents = np.frexp(x)
    upper = np.ldexp(np.round(np.ldexp(mantissas, 26)), exponents - 26)
    return upper, x - upper
