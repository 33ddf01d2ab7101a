"""Ka for all variables: the one product that can take as long as a whole solve.

The ν forms start with a share ν of their variables nonzero, and a warm start with all the old
support vectors. So this product is made in pieces, between which the clock is read.
"""

import math

from widemargin.core.arena import (
    fill,
    mark,
    new_floats,
    new_range,
    new_scattered_order,
    new_zeros,
    nonzero,
    release,
    taken,
)
from widemargin.core.arrays import Floats, Indices
from widemargin.core.jit import inlined, unit
from widemargin.operators.matrix import KernelMatrix, product_errors, products
from widemargin.operators.task_kernel import precise_shared_products
from widemargin.solvers.stopping import WORK_PER_POLL, Clock, count_work

# A piece has at least this many columns, so that packing the rows stays a small part of its work.
# On a cluster or a device each piece also costs a round trip.
FEWEST_COLUMNS, FEWEST_REMOTE_COLUMNS = 512, 4096
# When time has run out, this many entries are still computed. That is enough for an intercept.
SAMPLED_ENTRIES = 256


@unit
def full_products(matrix: KernelMatrix, a: Floats, clock: Clock) -> tuple[Floats, Floats]:
    """Ka, and an estimate of its error. That is infinite if time ran out, and Ka is a sample."""
    arena, shared = matrix.arena, matrix.kernel.shared
    rows, support, Ka = new_range(arena, len(a)), nonzero(arena, a), new_zeros(arena, len(a))
    weights = taken(arena, a, support)
    errors = product_errors(matrix, rows, support, weights)
    fewest = FEWEST_REMOTE_COLUMNS if shared.is_remote else FEWEST_COLUMNS
    step = max(fewest, int(WORK_PER_POLL / (len(a) * shared.cost_per_value + 1)))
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
        count_work(clock, matrix.kernel.work)
        matrix.kernel.work = 0.0
    return Ka, errors


@inlined
def _fill_from_sample(matrix: KernelMatrix, support: Indices, weights: Floats, Ka: Floats) -> None:
    """Compute entries all over Ka, and copy each to those that follow it.

    A class's variables are consecutive, so nearly all get a value from their own class.
    """
    arena, kernel = matrix.arena, matrix.kernel
    rows = new_scattered_order(arena, len(Ka))[:SAMPLED_ENTRIES]
    values, errors = new_floats(arena, len(rows)), new_floats(arena, len(rows))
    # This goes around the row cache, which would compute every column in full.
    samples = taken(arena, kernel.samples, matrix.samples)
    some, columns = taken(arena, samples, rows), taken(arena, samples, support)
    precise_shared_products(kernel, some, columns, weights, math.inf, values, errors)
    fill(Ka, math.nan)
    for at in range(len(rows)):
        Ka[rows[at]] = values[at]
    for at in range(1, len(Ka)):  # the scattered order begins at 0
        if math.isnan(Ka[at]):
            Ka[at] = Ka[at - 1]
