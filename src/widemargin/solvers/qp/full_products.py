"""Ka for all variables: the one product that can take as long as a whole solve.

The ν forms start with a share ν of their variables nonzero, and a warm start with all the old
support vectors. So this product is made in pieces, between which the clock is read.
"""

import math

from widemargin.core.arena import (
    fill,
    mark,
    new_range,
    new_scattered_order,
    new_zeros,
    nonzero,
    release,
    taken,
)
from widemargin.core.arrays import Floats, Indices
from widemargin.core.jit import inlined, unit
from widemargin.operators.matrix import (
    KernelMatrix,
    cost_per_value,
    few_products,
    fewest_columns,
    product_errors,
    products,
    take_work,
)
from widemargin.solvers.stopping import WORK_PER_POLL, Clock, count_work

# When time has run out, this many entries are still computed. That is enough for an intercept.
SAMPLED_ENTRIES = 256


@unit
def full_products(matrix: KernelMatrix, a: Floats, clock: Clock) -> tuple[Floats, Floats]:
    """Ka, and an estimate of its error. That is infinite if time ran out, and Ka is a sample."""
    arena = matrix.arena
    rows, support, Ka = new_range(arena, len(a)), nonzero(arena, a), new_zeros(arena, len(a))
    weights = taken(arena, a, support)
    errors = product_errors(matrix, rows, support, weights)
    step = max(fewest_columns(matrix), int(WORK_PER_POLL / (len(a) * cost_per_value(matrix) + 1)))
    for first in range(0, len(support), step):
        if clock.is_out_of_time and len(support) - first > step:
            _fill_from_sample(matrix, support, weights, Ka)
            fill(errors, math.inf)
            break
        start, last = mark(arena), first + step
        piece = products(matrix, rows, support[first:last], weights[first:last])
        for at in range(len(a)):
            Ka[at] += piece[at]
        release(arena, start)
        count_work(clock, take_work(matrix))
    return Ka, errors


@inlined
def _fill_from_sample(matrix: KernelMatrix, support: Indices, weights: Floats, Ka: Floats) -> None:
    """Compute entries all over Ka, and copy each to those that follow it.

    A class's variables are consecutive, so nearly all get a value from their own class.
    """
    rows = new_scattered_order(matrix.arena, len(Ka))[:SAMPLED_ENTRIES]
    values = few_products(matrix, rows, support, weights)
    fill(Ka, math.nan)
    for at in range(len(rows)):
        Ka[rows[at]] = values[at]
    for at in range(1, len(Ka)):  # the scattered order begins at 0
        if math.isnan(Ka[at]):
            Ka[at] = Ka[at - 1]
