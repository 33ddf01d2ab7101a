"""Symmetric matrices in compiled code, and their Cholesky factors.

Only the upper triangle is kept, in a square array whose side is padded to whole SIMD tiles. What
lies under the diagonal or in the padding means nothing.
"""

import math

import numpy as np

from widemargin.core.arena import Arena, new_array
from widemargin.core.arrays import Floats, Floats2D
from widemargin.core.jit import inlined, subroutine, unit
from widemargin.core.simd import REGISTER_BYTES, element, filled, fma, load, put, store

# A tile's sums take 8 registers: enough to hide the latency of a multiply-add on any processor.
TILE_ROWS, TILE_REGISTERS = 4, 2
TILE_COLUMNS = TILE_REGISTERS * REGISTER_BYTES // 8


@subroutine
def new_triangle(arena: Arena, order: int) -> Floats2D:
    """Return padded room for the upper triangle of a matrix of this order. It holds any values."""
    side = (order + TILE_COLUMNS - 1) // TILE_COLUMNS * TILE_COLUMNS
    upper: Floats2D = new_array(arena, (side, side), np.float64)
    return upper


@subroutine
def clear_triangle(upper: Floats2D) -> None:
    for at in range(upper.size):
        put(upper, at, 0.0)


@inlined
def add_tile(
    source: Floats,
    left: int,
    right: int,
    stride: int,
    depth: int,
    scale: float,
    out: Floats2D,
    line: int,
    column: int,
) -> None:
    """Add a product of two strips of `source` to a tile of `out`. By flat index, over k < depth:

        out[line + i, column + j] += scale * sum(source[left + k * stride + i]
                                                 * source[right + k * stride + j])

    for i < TILE_ROWS and j < TILE_COLUMNS.
    """
    a = b = c = d = filled(source, 0, TILE_REGISTERS)
    for k in range(depth):
        values, at = load(source, right + k * stride, TILE_REGISTERS), left + k * stride
        a, b = fma(values, element(source, at), a), fma(values, element(source, at + 1), b)
        c, d = fma(values, element(source, at + 2), c), fma(values, element(source, at + 3), d)
    side = len(out)
    at = line * side + column
    store(out, at, fma(a, scale, load(out, at, TILE_REGISTERS)))
    store(out, at + side, fma(b, scale, load(out, at + side, TILE_REGISTERS)))
    store(out, at + 2 * side, fma(c, scale, load(out, at + 2 * side, TILE_REGISTERS)))
    store(out, at + 3 * side, fma(d, scale, load(out, at + 3 * side, TILE_REGISTERS)))


@unit
def factorise(upper: Floats2D, order: int) -> bool:
    """Replace H = upper[:order, :order] by U, with U'U = H. False if H is not positive definite.

    U is found a block of rows at a time. Nearly all the work is in tiles, on the rows above it.
    """
    side = len(upper)
    for block in range(0, order, TILE_ROWS):
        columns = range(block - block % TILE_COLUMNS, order, TILE_COLUMNS)
        for column in columns:
            add_tile(upper, block, column, side, block, -1.0, upper, block, column)
        for row in range(block, min(block + TILE_ROWS, order)):
            pivot = upper[row, row]
            for above in range(block, row):
                pivot -= upper[above, row] ** 2
            if not pivot > 0:
                return False
            root = math.sqrt(pivot)
            for column in columns:
                values = load(upper, row * side + column, TILE_REGISTERS)
                for above in range(block, row):
                    known = load(upper, above * side + column, TILE_REGISTERS)
                    values = fma(known, -element(upper, above * side + row), values)
                store(upper, row * side + column, values * (1 / root))
            upper[row, row] = root
    return True
