"""K between the variables of one problem: all that the compiled solver knows of the kernel.

A variable belongs to one of its task's samples. A calibration fold has variables for only some of
them, and regression has two for each. Indices here count variables.
"""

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
from widemargin.core.arrays import Floats, Indices
from widemargin.core.jit import inlined, record, subroutine, unit
from widemargin.operators.levels import Level
from widemargin.operators.requests import request_focus
from widemargin.operators.task_kernel import (
    BEYOND_DOUBLE,
    SINGLE,
    TaskKernel,
    block_of,
    operators_of,
    precise_shared_products,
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
        The rank that the solver has estimated: -1 if it has not, and 0 if it is too high to use.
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
def is_direct(matrix: KernelMatrix) -> bool:
    """Whether kernel values come from a Gram matrix or the tiles at present, without Python."""
    kernel, shared = matrix.kernel, matrix.kernel.shared
    n_rows = len(shared.single.terms) if kernel.precision == SINGLE else len(shared.double.terms)
    return len(kernel.positions) > 0 or (n_rows > 0 and kernel.precision < BEYOND_DOUBLE)


@inlined
def diagonal_entry(matrix: KernelMatrix, variable: int) -> float:
    kernel = matrix.kernel
    return float(kernel.shared.diagonal[kernel.samples[matrix.samples[variable]]])


@inlined
def square(matrix: KernelMatrix, level: Level, rows: Indices) -> Any:
    """K[rows, rows] as a padded block in the dtype of `level`. See `block_of`."""
    return block_of(matrix.kernel, level, taken(matrix.arena, matrix.samples, rows))


@subroutine
def focus(matrix: KernelMatrix, rows: Indices) -> None:
    """As `Operator.focus`."""
    if matrix.kernel.shared.caches_rows or matrix.kernel.shared.is_remote:
        start = mark(matrix.arena)
        request_focus(operators_of(matrix.kernel), _distinct_samples(matrix, rows)[0])
        release(matrix.arena, start)


@unit
def products(matrix: KernelMatrix, rows: Indices, columns: Indices, weights: Floats) -> Floats:
    """K[rows, columns] @ weights, summed in float64. Each distinct kernel value is used once."""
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
