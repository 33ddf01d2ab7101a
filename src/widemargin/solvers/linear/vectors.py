"""Operations on whole float64 vectors, for the compiled linear solvers."""

from widemargin.core.arrays import Floats
from widemargin.core.blas import add_scaled, dot, two_sum
from widemargin.core.jit import subroutine
from widemargin.core.simd import element, filled, lanes, largest, load, maximum, total


@subroutine
def inner(x: Floats, y: Floats) -> float:
    return dot(x, 0, y, 0, len(x))


@subroutine
def axpy(scale: float, x: Floats, y: Floats) -> None:
    """y += scale * x."""
    add_scaled(scale, x, 0, y, 0, len(x))


@subroutine
def combine(x: Floats, scale: float, y: Floats, out: Floats) -> None:
    """out = x + scale * y."""
    for at in range(len(out)):
        out[at] = x[at] + scale * y[at]


@subroutine
def rescale(x: Floats, scale: float) -> None:
    for at in range(len(x)):
        x[at] *= scale


@subroutine
def accurate_sum(x: Floats) -> float:
    """Return sum(x), with the rounding errors of the running sums added back."""
    sums = errors = filled(x, 0, 2)
    vectorised = len(x) - len(x) % lanes(x, 2)
    for at in range(0, vectorised, lanes(x, 2)):
        sums, error = two_sum(sums, load(x, at, 2))
        errors = errors + error
    rest: float = total(errors)
    for at in range(vectorised, len(x)):
        rest += element(x, at)
    result = total(sums) + rest
    # An infinite term makes the errors NaN.
    return result if result == result else total(sums)


@subroutine
def sum_and_max_of_sizes(x: Floats) -> tuple[float, float]:
    """Return sum(|x|) and max(|x|)."""
    sums = maxima = filled(x, 0, 2)
    vectorised = len(x) - len(x) % lanes(x, 2)
    for at in range(0, vectorised, lanes(x, 2)):
        sizes = abs(load(x, at, 2))
        sums, maxima = sums + sizes, maximum(sizes, maxima)
    size_sum, max_size = total(sums), largest(maxima)
    for at in range(vectorised, len(x)):
        size_sum, max_size = size_sum + abs(element(x, at)), max(max_size, abs(element(x, at)))
    return size_sum, max_size


@subroutine
def l1_norm(x: Floats) -> float:
    return sum_and_max_of_sizes(x)[0]


@subroutine
def max_norm(x: Floats) -> float:
    return sum_and_max_of_sizes(x)[1]
