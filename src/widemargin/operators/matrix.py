"""K between the variables of one problem: all that the solver knows of the kernel.

    a block          `single_block` and `double_block`
    a product        `products`
    its error        `product_errors`, a generous estimate;
                     and `raise_kernel_precision` where that is too large

Whether the values are computed, stored, cached or remote is decided below this file.

A variable belongs to one of its task's samples. A calibration fold has variables for only some of
them, and regression has two for each. Indices here count variables.
"""

import math
from dataclasses import dataclass
from typing import Any

from widemargin.core.arena import (
    Arena,
    fill,
    mark,
    new_floats,
    new_indices,
    release,
    taken,
)
from widemargin.core.arrays import Floats, Floats2D, Indices
from widemargin.core.jit import inlined, record, subroutine, unit
from widemargin.operators.requests import Stop, request_factor, request_focus, request_rank
from widemargin.operators.task_kernel import (
    SINGLE,
    TaskKernel,
    block_of,
    operators_of,
    precise_shared_products,
    raise_task_precision,
    sample_errors,
    sample_products,
)


@record
@dataclass
class KernelMatrix:
    """K[i, j] = kernel[samples[i], samples[j]]. Made by `kernel_matrix`.

    Attributes
    ----------
    places : (n_samples,), or empty if no sample has two variables
        Scratch space for finding repeated samples. It is all -1 between calls.
    rank : int
        What `estimated_rank` has found, or -1 before it is asked.
    """

    arena: Arena
    kernel: TaskKernel
    samples: Indices
    places: Indices
    rank: int = -1


@subroutine
def kernel_matrix(kernel: TaskKernel, samples: Indices) -> KernelMatrix:
    n_samples = len(kernel.samples)
    places = new_indices(kernel.arena, n_samples if len(samples) > n_samples else 0)
    fill(places, -1)
    return KernelMatrix(kernel.arena, kernel, samples, places)


@inlined
def is_single(matrix: KernelMatrix) -> bool:
    """Whether kernel values are float32 at present."""
    return matrix.kernel.precision == SINGLE


@inlined
def raise_kernel_precision(matrix: KernelMatrix) -> bool:
    """Move to the next precision up, for the rest of the task. False if there is none."""
    return raise_task_precision(matrix.kernel)


@inlined
def diagonal_entry(matrix: KernelMatrix, variable: int) -> float:
    kernel = matrix.kernel
    return float(kernel.shared.diagonal[kernel.samples[matrix.samples[variable]]])


@inlined
def single_block(matrix: KernelMatrix, rows: Indices) -> Any:
    """K[rows, rows] in float32, with padded rows. It is valid until the next block."""
    kernel = matrix.kernel
    return block_of(kernel, kernel.shared.single, taken(matrix.arena, matrix.samples, rows))


@inlined
def double_block(matrix: KernelMatrix, rows: Indices) -> Any:
    """The same in float64, once the precision is that."""
    kernel = matrix.kernel
    return block_of(kernel, kernel.shared.double, taken(matrix.arena, matrix.samples, rows))


@unit
def products(matrix: KernelMatrix, rows: Indices, columns: Indices, weights: Floats) -> Floats:
    """K[rows, columns] @ weights, as float64. Each distinct kernel value is used once."""
    out = new_floats(matrix.arena, len(rows))
    start = mark(matrix.arena)
    samples, places = _distinct_samples(matrix, rows)
    columns, weights = _merged_columns(matrix, columns, weights)
    if len(samples) and len(columns):
        sample_products(matrix.kernel, samples, columns, weights, out[: len(samples)])
        _spread_out(out, places)
    else:
        fill(out, 0)
    release(matrix.arena, start)
    return out


@unit
def product_errors(
    matrix: KernelMatrix, rows: Indices, columns: Indices, weights: Floats
) -> Floats:
    """A generous estimate of how far each of those `products` is from the exact one."""
    out = new_floats(matrix.arena, len(rows))
    start = mark(matrix.arena)
    columns, weights = _merged_columns(matrix, columns, weights)
    if len(rows) and len(columns):
        samples = taken(matrix.arena, matrix.samples, rows)
        sample_errors(matrix.kernel, samples, columns, weights, out)
    else:
        fill(out, 0)
    release(matrix.arena, start)
    return out


@unit
def precise_products(
    matrix: KernelMatrix, rows: Indices, columns: Indices, weights: Floats, negligible: float
) -> tuple[Floats, Floats]:
    """`products` and their errors, at the first precision at which none exceeds `negligible`."""
    arena, kernel = matrix.arena, matrix.kernel
    errors, is_precise = product_errors(matrix, rows, columns, weights), True
    for error in errors:
        is_precise &= error <= negligible
    if is_precise:
        return products(matrix, rows, columns, weights), errors
    out = new_floats(arena, len(rows))
    start = mark(arena)
    samples, places = _distinct_samples(matrix, rows)
    columns, weights = _merged_columns(matrix, columns, weights)
    rows, columns = taken(arena, kernel.samples, samples), taken(arena, kernel.samples, columns)
    size = len(rows)
    precise_shared_products(kernel, rows, columns, weights, negligible, out[:size], errors[:size])
    _spread_out(out, places)
    _spread_out(errors, places)
    release(arena, start)
    return out, errors


@subroutine
def few_products(matrix: KernelMatrix, rows: Indices, columns: Indices, weights: Floats) -> Floats:
    """`products` for a few rows, at no more than their own cost: nothing is computed for later."""
    arena, kernel = matrix.arena, matrix.kernel
    out, errors = new_floats(arena, len(rows)), new_floats(arena, len(rows))
    samples = taken(arena, kernel.samples, matrix.samples)
    rows, columns = taken(arena, samples, rows), taken(arena, samples, columns)
    precise_shared_products(kernel, rows, columns, weights, math.inf, out, errors)
    return out


@subroutine
def focus(matrix: KernelMatrix, rows: Indices) -> None:
    """Say that the next many products are for these rows. It changes only their speed."""
    if matrix.kernel.shared.wants_focus:
        start = mark(matrix.arena)
        request_focus(operators_of(matrix.kernel), _distinct_samples(matrix, rows)[0])
        release(matrix.arena, start)


@inlined
def cost_per_value(matrix: KernelMatrix) -> float:
    """The multiply-adds of one kernel value."""
    return matrix.kernel.shared.cost_per_value


@inlined
def fewest_columns(matrix: KernelMatrix) -> int:
    """The least that a product of all rows should have, if it is made in pieces."""
    return matrix.kernel.shared.fewest_columns


@inlined
def take_work(matrix: KernelMatrix) -> float:
    """The multiply-adds that have gone into kernel values since the last call."""
    work, matrix.kernel.work = matrix.kernel.work, 0.0
    return work


@inlined
def is_indefinite(matrix: KernelMatrix) -> bool:
    """Whether K is known not to be positive semidefinite."""
    return matrix.kernel.shared.is_indefinite


@inlined
def has_given_rank(matrix: KernelMatrix) -> bool:
    """Whether `estimated_rank` costs nothing, as for the linear kernel."""
    return matrix.kernel.shared.rank > 0


@subroutine
def estimated_rank(matrix: KernelMatrix, memory: int) -> int:
    """The rank of K; or 0 if its factor would be too slow, or larger than `memory` bytes."""
    if matrix.rank < 0:
        matrix.rank = request_rank(operators_of(matrix.kernel), matrix.samples, memory)
    return matrix.rank


@inlined
def low_rank_factor(matrix: KernelMatrix, memory: int, stop: Stop) -> Floats2D:
    """F of shape (n_variables, rank) with F F' = K. It is empty if there is none, or on `stop`."""
    return request_factor(operators_of(matrix.kernel), matrix.samples, memory, stop)


@subroutine
def _distinct_samples(matrix: KernelMatrix, variables: Indices) -> tuple[Indices, Indices]:
    """The variables' samples in the order of first use, and the place of each variable's there.

    The second is empty where no sample can repeat.
    """
    samples = taken(matrix.arena, matrix.samples, variables)
    if not len(matrix.places):
        return samples, samples[:0]
    known, places, count = matrix.places, new_indices(matrix.arena, len(samples)), 0
    for at in range(len(samples)):
        sample = samples[at]
        if known[sample] < 0:
            known[sample], samples[count] = count, sample
            count += 1
        places[at] = known[sample]
    for sample in samples[:count]:
        known[sample] = -1
    return samples[:count], places


@subroutine
def _merged_columns(
    matrix: KernelMatrix, columns: Indices, weights: Floats
) -> tuple[Indices, Floats]:
    """The columns' distinct samples, each with the sum of its weights."""
    samples, places = _distinct_samples(matrix, columns)
    if len(samples) == len(columns):
        return samples, weights
    sums = new_floats(matrix.arena, len(samples))
    fill(sums, 0)
    for at in range(len(columns)):
        sums[places[at]] += weights[at]
    return samples, sums


@inlined
def _spread_out(values: Floats, places: Indices) -> None:
    """values = values[places], in place. A place is never past its own position."""
    for at in range(len(places) - 1, -1, -1):
        values[at] = values[places[at]]
