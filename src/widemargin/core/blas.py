"""Small numerical operations, for use inside compiled loops."""

from widemargin.core.arrays import Floats
from widemargin.core.jit import inlined
from widemargin.core.simd import element, filled, fma, lanes, load, put, store, total

REGISTERS = 2


@inlined
def dot(x: Floats, x_start: int, y: Floats, y_start: int, count: int) -> float:
    sums, whole = filled(x, 0, REGISTERS), count - count % lanes(x, REGISTERS)
    for at in range(0, whole, lanes(x, REGISTERS)):
        sums = fma(load(x, x_start + at, REGISTERS), load(y, y_start + at, REGISTERS), sums)
    result: float = total(sums)
    for at in range(whole, count):
        result += element(x, x_start + at) * element(y, y_start + at)
    return result


@inlined
def add_scaled(scale: float, x: Floats, x_start: int, y: Floats, y_start: int, count: int) -> None:
    """y += scale * x."""
    whole = count - count % lanes(x, REGISTERS)
    for at in range(0, whole, lanes(x, REGISTERS)):
        so_far = load(y, y_start + at, REGISTERS)
        store(y, y_start + at, fma(load(x, x_start + at, REGISTERS), scale, so_far))
    for at in range(whole, count):
        put(y, y_start + at, element(y, y_start + at) + scale * element(x, x_start + at))


@inlined
def exact_sum(x: float, y: float) -> tuple[float, float]:
    """x + y, and what its rounding lost (Knuth's two-sum)."""
    rounded = x + y
    y_part = rounded - x
    return rounded, (x - (rounded - y_part)) + (y - y_part)
