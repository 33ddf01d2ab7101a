"""A Cholesky factor U'U = H that gains or loses one variable in O(size^2), for newton.py.

Beside U it keeps U^-T b for a few right-hand sides b. The same updates keep those current, so a
solve of H x = b needs only the back substitution. These functions run only inside compiled code.
"""

import math
from typing import NamedTuple

from widemargin.core.arrays import (
    Floats,
    Floats2D,
)
from widemargin.core.blas import add_scaled, dot
from widemargin.core.jit import inlined
from widemargin.core.simd import element, put


class Cholesky(NamedTuple):
    """Storage for a factor of up to `capacity` variables. The caller keeps its present size.

    Attributes
    ----------
    upper : (capacity, capacity or more)
        U is the upper triangle of upper[:size, :size].
    right_sides : (n_right_sides, capacity)
        U^-T b for each right-hand side b.
    """

    upper: Floats2D
    right_sides: Floats2D


@inlined
def solve_transposed(upper: Floats, size: int, b: Floats) -> None:
    """Forward substitution: replace b[:size] by U^-T b."""
    for row in range(size):
        diagonal = row * upper.shape[1] + row
        b[row] /= element(upper, diagonal)
        add_scaled(-b[row], upper, diagonal + 1, b, row + 1, size - row - 1)


@inlined
def solve(upper: Floats, size: int, b: Floats) -> None:
    """Back substitution: replace b[:size] by U^-1 b."""
    for row in range(size - 1, -1, -1):
        diagonal = row * upper.shape[1] + row
        known = dot(upper, diagonal + 1, b, row + 1, size - row - 1)
        b[row] = (b[row] - known) / element(upper, diagonal)


@inlined
def append(factor: Cholesky, size: int, column: Floats, min_pivot: float) -> bool:
    """Add a variable to a factor of `size` variables, and return whether that succeeded.

    column[:size + 1] is H's new column, and is overwritten. Each b's new entry must be in
    right_sides[:, size]. Nothing is added unless the new pivot exceeds `min_pivot`, that is, unless
    H stays safely positive definite.
    """
    upper, right_sides = factor
    solve_transposed(upper, size, column)
    pivot = column[size] - dot(column, 0, column, 0, size)
    if not pivot > min_pivot:
        return False
    column[size] = math.sqrt(pivot)
    for row in range(size + 1):
        upper[row, size] = column[row]
    for side in range(len(right_sides)):
        b = right_sides[side]
        b[size] = (b[size] - dot(column, 0, b, 0, size)) / column[size]
    return True


@inlined
def remove(factor: Cholesky, size: int, position: int) -> None:
    """Remove the variable at `position` from a factor of `size` variables.

    Deleting its column leaves entries under the diagonal, which Givens rotations clear.
    """
    upper, right_sides = factor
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
        for side in range(len(right_sides)):
            b = right_sides[side]
            b[row], b[row + 1] = _rotated(b[row], b[row + 1], cosine, sine)


@inlined
def _rotated(x: float, y: float, cosine: float, sine: float) -> tuple[float, float]:
    return cosine * x + sine * y, cosine * y - sine * x
