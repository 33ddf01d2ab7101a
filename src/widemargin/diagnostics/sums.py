"""w = sum(a_j x_j) to nearly its last bit, although on unscaled data the terms dwarf their sum."""

import math

import numpy as np
import scipy.sparse as sp

from widemargin.core.arrays import Floats, Matrix

ENTRIES_PER_BLOCK = 2**18


def exact_direction(vectors: Matrix, a: Floats, origin: Floats) -> Floats:
    """sum(a_j (x_j - origin)).

    Each product is split into a part on a coarse grid, whose sum is exact in any order, and a tiny
    rest (Rump, Ogita and Oishi, "Accurate floating-point summation", 2008).
    """
    sizes = np.abs(a) @ abs(vectors) + np.abs(a).sum() * np.abs(origin)
    grid = np.ldexp(4.0, np.frexp(sizes)[1])
    coarse, rest = np.zeros((2, vectors.shape[1]))
    step = max(1, ENTRIES_PER_BLOCK * vectors.shape[0] // max(vectors.size, 1))
    for first in range(0, len(a), step):
        block = sp.coo_array(vectors[first : first + step])
        parts = _split_products(a[first + block.row], block.data, grid[block.col])
        for total, part in zip((coarse, rest), parts, strict=True):
            total += np.bincount(block.col, part, len(total))
    on_grid, off_grid = _split_products(np.full(len(origin), math.fsum(a)), origin, grid)
    return np.asarray((coarse - on_grid) + (rest - off_grid))


def _split_products(x: Floats, y: Floats, grid: Floats) -> tuple[Floats, Floats]:
    products = x * y
    (x1, x2), (y1, y2) = _halves(x), _halves(y)
    lost = ((x1 * y1 - products) + x1 * y2 + x2 * y1) + x2 * y2
    on_grid = (products + grid) - grid
    return on_grid, (products - on_grid) + lost


def _halves(x: Floats) -> tuple[Floats, Floats]:
    """Two parts of 26 bits each, whose products are exact."""
    mantissas, exponents = np.frexp(x)
    upper = np.ldexp(np.round(np.ldexp(mantissas, 26)), exponents - 26)
    return upper, x - upper
