"""A Cholesky factor U'U = H that grows and shrinks by one variable in O(size^2).

Beside U it carries U^-T b for a few right-hand sides b, which the same updates keep current.
"""

import math
from typing import NamedTuple

from widemargin.core.arrays import Floats
from widemargin.core.blas import add_scaled, dot
from widemargin.core.jit import inlined
from widemargin.core.simd import element, put


class Cholesky(NamedTuple):
    """`upper` is square, and `carried` has a row per right-hand side."""

    upper: Floats
    carried: Floats


@inlined
def solve_transposed(upper: Floats, size: int, b: Floats) -> None:
    """b = U^-T b."""
    for row in range(size):
        start = row * upper.shape[1] + row
        b[row] /= element(upper, start)
        add_scaled(-b[row], upper, start + 1, b, row + 1, size - row - 1)


@inlined
def solve(upper: Floats, size: int, b: Floats) -> None:
    """b = U^-1 b."""
    for row in range(size - 1, -1, -1):
        start = row * upper.shape[1] + row
        b[row] = (b[row] - dot(upper, start + 1, b, row + 1, size - row - 1)) / element(
            upper, start
        )


@inlined
def append(factor: Cholesky, size: int, column: Floats, least_pivot: float) -> bool:
    """Add a variable, given H's new column and each b's new entry in carried[:, size].

    Returns False, and adds nothing, where H would not be safely positive definite.
    """
    upper, carried = factor
    solve_transposed(upper, size, column)
    pivot = column[size] - dot(column, 0, column, 0, size)
    if not pivot > least_pivot:
        return False
    column[size] = math.sqrt(pivot)
    for row in range(size + 1):
        upper[row, size] = column[row]
    for side in range(len(carried)):
        b = carried[side]
        b[size] = (b[size] - dot(column, 0, b, 0, size)) / column[size]
    return True


@inlined
def remove(factor: Cholesky, size: int, position: int) -> None:
    """Drop a variable's column, and rotate pairs of rows until U is triangular again."""
    upper, carried = factor
    stride = upper.shape[1]
    for row in range(size):
        for at in range(row * stride + max(position, row - 1), row * stride + size - 1):
            put(upper, at, element(upper, at + 1))
    for row in range(position, size - 1):
        above, below = upper[row, row : size - 1], upper[row + 1, row : size - 1]
        length = math.sqrt(above[0] * above[0] + below[0] * below[0])
        cosine, sine = above[0] / length, below[0] / length
        for at in range(len(above)):
            above[at], below[at] = _rotated(above[at], below[at], cosine, sine)
        for side in range(len(carried)):
            b = carried[side]
            b[row], b[row + 1] = _rotated(b[row], b[row + 1], cosine, sine)


@inlined
def _rotated(x: float, y: float, cosine: float, sine: float) -> tuple[float, float]:
    return cosine * x + sine * y, cosine * y - sine * x
