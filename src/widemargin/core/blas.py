"""Level-1 BLAS (dot and axpy) and a few sums, for use inside compiled loops.

A vector is given as a contiguous array, the flat index of its first element, and a count.
"""

from widemargin.core.arrays import Floats
from widemargin.core.jit import inlined, subroutine
from widemargin.core.simd import element, filled, fma, lanes, load, put, store, total

# The SIMD registers that one pass of these loops fills.
LEVEL1_REGISTERS = 2


@inlined
def dot(x: Floats, x_start: int, y: Floats, y_start: int, count: int) -> float:
    """Return the dot product of x[x_start : x_start + count] and y[y_start : y_start + count]."""
    sums = filled(x, 0, LEVEL1_REGISTERS)
    vectorised = count - count % lanes(x, LEVEL1_REGISTERS)
    for at in range(0, vectorised, lanes(x, LEVEL1_REGISTERS)):
        x_values = load(x, x_start + at, LEVEL1_REGISTERS)
        sums = fma(x_values, load(y, y_start + at, LEVEL1_REGISTERS), sums)
    result: float = total(sums)
    for at in range(vectorised, count):
        result += element(x, x_start + at) * element(y, y_start + at)
    return result


@inlined
def add_scaled(scale: float, x: Floats, x_start: int, y: Floats, y_start: int, count: int) -> None:
    """Add scale * x to y in place, over `count` elements from each start (BLAS's axpy)."""
    vectorised = count - count % lanes(x, LEVEL1_REGISTERS)
    for at in range(0, vectorised, lanes(x, LEVEL1_REGISTERS)):
        y_values = load(y, y_start + at, LEVEL1_REGISTERS)
        store(y, y_start + at, fma(load(x, x_start + at, LEVEL1_REGISTERS), scale, y_values))
    for at in range(vectorised, count):
        put(y, y_start + at, element(y, y_start + at) + scale * element(x, x_start + at))


@inlined
def two_sum(x: float, y: float) -> tuple[float, float]:
    """Return the rounded x + y and its rounding error, which add up to x + y (Knuth's TwoSum)."""
    rounded = x + y
    y_part = rounded - x
    return rounded, (x - (rounded - y_part)) + (y - y_part)


@subroutine
def compensated_sum(x: Floats) -> float:
    """Return sum(x), with the rounding error of each addition carried along."""
    result = compensation = 0.0
    for value in x:
        result, lost = two_sum(result, value)
        compensation += lost
    return result + compensation


@subroutine
def extremes(x: Floats) -> tuple[float, float]:
    """Return min(x) and max(x)."""
    lowest = highest = x[0]
    for value in x:
        lowest, highest = min(lowest, value), max(highest, value)
    return lowest, highest
