"""A feasible starting point for the ν forms, whose variables have a prescribed sum."""

from widemargin.core.arena import Arena, fill, new_scattered_order
from widemargin.core.arrays import EPS, Floats
from widemargin.core.blas import two_sum
from widemargin.core.jit import subroutine


@subroutine
def put_vertex_with_sum(arena: Arena, limits: Floats, total: float, values: Floats) -> None:
    """Write values from 0 to `limits` that add up to `total`, all but one at 0 or at its limit.

    LIBSVM fills the first samples. These are spread over all, because samples often come sorted.
    """
    fill(values, 0)
    rounding = 4 * EPS * total  # a sum that misses only by this must not leave a free variable
    rest, compensation = total, 0.0
    for at in new_scattered_order(arena, len(limits)):
        if rest + compensation < limits[at] - rounding:
            values[at] = rest + compensation if rest + compensation > rounding else 0.0
            return
        values[at] = limits[at]
        rest, lost = two_sum(rest, -limits[at])
        compensation += lost
