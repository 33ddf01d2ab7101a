"""K on the samples of one task, in compiled code: its blocks, its products and their errors.

Each comes from the first of three places that has it: a Gram matrix in memory, the tiles on this
thread, or the task's `Operator` in Python. Indices here count the task's own samples.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np

from widemargin.core.arena import (
    Arena,
    allocate,
    array_at,
    copy_into,
    fill,
    mark,
    new_array,
    new_indices,
    new_range,
    release,
    taken,
)
from widemargin.core.arrays import Floats, Indices, Reals, Reals2D
from widemargin.core.jit import inlined, record, subroutine, unit
from widemargin.core.simd import lanes
from widemargin.kernels.precision import Precision
from widemargin.kernels.tiles.shapes import Operand
from widemargin.kernels.tiles.sweep import multiply_by_vector, store_square
from widemargin.operators.base import BLOCK_PADDING, error_growth
from widemargin.operators.levels import Level, SharedKernel
from widemargin.operators.requests import (
    TaskOperators,
    open_task,
    request_block,
    request_block_memory,
    request_errors,
    request_higher_precision,
    request_precise_products,
    request_products,
)
from widemargin.operators.stored import GATHER_WORK, STREAM_WORK, gather_square, sum_rows

# A task's precision counts up from `Precision.SINGLE`. Only these first two have a `Level`.
SINGLE, DOUBLE = Precision.SINGLE.value, Precision.DOUBLE.value
# The rows of a block are padded to this many SIMD registers at least, which SMO reads at once.
BLOCK_REGISTERS = 2
# A block of up to this many rows is in the arena, whose pages are reused. Room for the largest
# would not fit there, and would move all the solver's arrays to fresh pages.
SMALL_BLOCK = 768
# The work that a request to Python counts for. Its time is not known, so the clock must be read.
REQUEST_WORK = np.inf


@record
@dataclass
class TaskKernel:
    """Made by `task_kernel`. All the problems that a task solves share it.

    Attributes
    ----------
    samples : (n_samples,)
        The task's samples, as indices into `shared`.
    positions, gram_address, gram_stride
        If `positions` is not empty, K[i, j] is gram[positions[i], positions[j]].
    block_memory : int
        The address of room for one small block, or 0 if the operator makes the blocks.
    block_rows, block_size, block_address, block_stride
        The last block is K on block_rows[:block_size].
    operator_precision : int
        The precision of `operators.operator`, or -1 if that is not yet this task's.
    work : float
        Multiply-adds that have not yet been reported to the clock.
    single_values, double_values : float
        How many kernel values the tiles have computed here.
    """

    arena: Arena
    shared: SharedKernel
    operators: TaskOperators
    samples: Indices
    precision: int
    positions: Indices
    block_rows: Indices
    block_memory: int
    gram_address: int = 0
    gram_stride: int = 0
    block_size: int = 0
    block_address: int = 0
    block_stride: int = 0
    operator_precision: int = -1
    work: float = 0.0
    single_values: float = 0.0
    double_values: float = 0.0


@unit
def task_kernel(
    arena: Arena,
    shared: SharedKernel,
    operators: TaskOperators,
    samples: Indices,
    largest_block: int,
    wants_gram: bool,
) -> TaskKernel:
    """`largest_block` is the most rows that a block will have.

    With `wants_gram`, a K that the tiles would compute is computed at once, and kept.
    """
    precision = SINGLE if shared.starts_single else DOUBLE
    block_rows = new_indices(arena, largest_block)
    kernel = TaskKernel(arena, shared, operators, samples, precision, samples[:0], block_rows, 0)
    if shared.starts_single:
        _find_gram(kernel, shared.single, wants_gram)
    else:
        _find_gram(kernel, shared.double, wants_gram)
    if len(kernel.positions) or len(shared.single.terms) or len(shared.double.terms):
        side = _round_up(min(largest_block, SMALL_BLOCK), BLOCK_PADDING)
        kernel.block_memory = allocate(arena, 8 * side**2)
    return kernel


@inlined
def _find_gram(kernel: TaskKernel, level: Level, wants_gram: bool) -> None:
    if len(level.positions):
        kernel.positions = taken(kernel.arena, level.positions, kernel.samples)
        kernel.gram_address, kernel.gram_stride = level.stored.ctypes.data, level.stored.shape[1]
    elif len(level.terms) and wants_gram:
        side = _round_up(len(kernel.samples), BLOCK_PADDING)
        gram = new_array(kernel.arena, (side, side), level.terms.dtype)
        _compute_square(kernel, level, kernel.samples, gram)
        kernel.positions = new_range(kernel.arena, len(kernel.samples))
        kernel.gram_address, kernel.gram_stride = gram.ctypes.data, side


@subroutine
def operators_of(kernel: TaskKernel) -> TaskOperators:
    """`kernel.operators`, brought to this task and to its precision, for a request."""
    if kernel.operator_precision < 0:
        open_task(kernel.operators, kernel.samples)
        kernel.operator_precision = SINGLE if kernel.shared.operator_is_single else DOUBLE
    if kernel.operator_precision < kernel.precision:
        request_higher_precision(kernel.operators)
        kernel.operator_precision = kernel.precision
    kernel.work = REQUEST_WORK
    return kernel.operators


@subroutine
def raise_task_precision(kernel: TaskKernel) -> bool:
    """Move to the next precision up, for the rest of the task. False if there is none."""
    double = kernel.shared.double
    if not (kernel.precision == SINGLE and len(double.terms)):
        if not request_higher_precision(operators_of(kernel)):
            return False
        kernel.operator_precision = kernel.precision + 1
    kernel.precision += 1
    kernel.block_size = 0
    if kernel.precision == DOUBLE and len(double.positions):  # which are those of float32's
        kernel.gram_address, kernel.gram_stride = double.stored.ctypes.data, double.stored.shape[1]
    else:
        kernel.positions = kernel.positions[:0]
    return True


@unit
def block_of(kernel: TaskKernel, level: Level, rows: Indices) -> Reals2D:
    """K[rows, rows] as a padded block, valid until the next. It is kept while the rows recur.

    `level` is that of the present precision; beyond float64, that of float64.
    """
    is_kept = kernel.block_size == len(rows)
    for at in range(len(rows) * is_kept):
        is_kept &= kernel.block_rows[at] == rows[at]
    if not is_kept:
        start = mark(kernel.arena)
        kernel.block_address, kernel.block_stride = _new_block(kernel, level, rows)
        release(kernel.arena, start)
        copy_into(kernel.block_rows, rows)
        kernel.block_size = len(rows)
    shape = len(rows), kernel.block_stride
    block: Reals2D = array_at(kernel.block_address, shape, level.terms.dtype)
    return block


@inlined
def _new_block(kernel: TaskKernel, level: Level, rows: Indices) -> tuple[int, int]:
    """Return its address and stride."""
    arena = kernel.arena
    if len(kernel.positions):
        positions = taken(arena, kernel.positions, rows)
        stride = _round_up(len(rows), lanes(level.terms, BLOCK_REGISTERS))
        if stride <= kernel.gram_stride and _is_range(positions):
            return kernel.gram_address, kernel.gram_stride
        block = _block_room(kernel, len(rows), stride, level.terms)
        gather_square(arena, block, _gram(kernel, level.terms), positions)
        _clear_padding(block, len(rows))
        kernel.work += GATHER_WORK * len(rows) ** 2
        return block.ctypes.data, stride
    if kernel.precision <= DOUBLE and len(level.terms):
        side = _round_up(len(rows), BLOCK_PADDING)
        block = _block_room(kernel, side, side, level.terms)
        _compute_square(kernel, level, taken(arena, kernel.samples, rows), block)
        return block.ctypes.data, side
    return request_block(operators_of(kernel), rows)


@inlined
def _block_room(kernel: TaskKernel, n_rows: int, stride: int, like: Reals) -> Any:
    address = kernel.block_memory
    if n_rows > SMALL_BLOCK:
        address = request_block_memory(kernel.operators, n_rows * stride * like.itemsize)
    return array_at(address, (n_rows, stride), like.dtype)


@subroutine
def _compute_square(kernel: TaskKernel, level: Level, samples: Indices, block: Reals2D) -> None:
    """block = K[samples, samples], for indices into the shared kernel."""
    store_square(kernel.arena, level.formula, Operand(level.rows, level.terms, samples), block)
    _clear_padding(block, len(samples))
    _count_values(kernel, level.terms, len(samples) ** 2 / 2)


@inlined
def _clear_padding(block: Reals2D, size: int) -> None:
    """What the memory held before could be subnormal numbers, on which SMO would be slow."""
    for row in range(size):
        fill(block[row, size : _round_up(size, lanes(block, BLOCK_REGISTERS))], 0)


@subroutine
def sample_products(
    kernel: TaskKernel, rows: Indices, columns: Indices, weights: Floats, out: Floats
) -> None:
    """out = K[rows, columns] @ weights, at the present precision."""
    if kernel.precision == SINGLE:
        _products_at(kernel, kernel.shared.single, rows, columns, weights, out)
    else:
        _products_at(kernel, kernel.shared.double, rows, columns, weights, out)


@inlined
def _products_at(
    kernel: TaskKernel, level: Level, rows: Indices, columns: Indices, weights: Floats, out: Floats
) -> None:
    arena = kernel.arena
    if len(kernel.positions):
        # By symmetry, a column of K can be read as a row, in the order of memory.
        slots = taken(arena, kernel.positions, columns)
        positions = taken(arena, kernel.positions, rows)
        sum_rows(arena, _gram(kernel, level.terms), slots, weights, positions, out)
        kernel.work += STREAM_WORK * len(rows) * len(columns)
    elif kernel.precision <= DOUBLE and len(level.terms):
        rows, columns = taken(arena, kernel.samples, rows), taken(arena, kernel.samples, columns)
        _shared_products(kernel, level, rows, columns, weights, out)
    else:
        request_products(operators_of(kernel), rows, columns, weights, out)


@subroutine
def sample_errors(
    kernel: TaskKernel, rows: Indices, columns: Indices, weights: Floats, out: Floats
) -> None:
    """out = a generous estimate of the error of those `sample_products`."""
    arena, single, double = kernel.arena, kernel.shared.single, kernel.shared.double
    row_error = single.row_error if kernel.precision == SINGLE else double.row_error
    column_error = single.column_error if kernel.precision == SINGLE else double.column_error
    if kernel.precision <= DOUBLE and len(row_error):
        rows, columns = taken(arena, kernel.samples, rows), taken(arena, kernel.samples, columns)
        _shared_errors(arena, row_error, column_error, rows, columns, weights, out)
    else:
        request_errors(operators_of(kernel), rows, columns, weights, out)


@unit
def precise_shared_products(
    kernel: TaskKernel,
    rows: Indices,
    columns: Indices,
    weights: Floats,
    negligible: float,
    out: Floats,
    errors: Floats,
) -> None:
    """out = K[rows, columns] @ weights and its errors, for indices into the shared kernel.

    It uses the first precision at which no error exceeds `negligible`, or else the highest.
    """
    request = rows, columns, weights, negligible, out, errors
    if not (
        _try_level(kernel, kernel.shared.single, *request)
        or _try_level(kernel, kernel.shared.double, *request)
    ):
        request_precise_products(kernel.operators, rows, columns, weights, negligible, out, errors)
        kernel.work = REQUEST_WORK


@inlined
def _try_level(
    kernel: TaskKernel,
    level: Level,
    rows: Indices,
    columns: Indices,
    weights: Floats,
    negligible: float,
    out: Floats,
    errors: Floats,
) -> bool:
    if not (len(level.positions) or len(level.terms)):
        return False
    sizes = level.row_error, level.column_error
    if _shared_errors(kernel.arena, *sizes, rows, columns, weights, errors) > negligible:
        return False
    _shared_products(kernel, level, rows, columns, weights, out)
    return True


@subroutine
def _shared_products(
    kernel: TaskKernel, level: Level, rows: Indices, columns: Indices, weights: Floats, out: Floats
) -> None:
    """For indices into the shared kernel, and a level that is stored or computed."""
    arena = kernel.arena
    if len(level.positions):
        slots = taken(arena, level.positions, columns)
        positions = taken(arena, level.positions, rows)
        sum_rows(arena, level.stored, slots, weights, positions, out)
        kernel.work += STREAM_WORK * len(rows) * len(columns)
    else:
        left = Operand(level.rows, level.terms, rows)
        right = Operand(level.rows, level.terms, columns)
        multiply_by_vector(arena, level.formula, left, right, weights, out)
        _count_values(kernel, level.terms, float(len(rows) * len(columns)))


@subroutine
def _shared_errors(
    arena: Arena,
    row_error: Floats,
    column_error: Floats,
    rows: Indices,
    columns: Indices,
    weights: Floats,
    out: Floats,
) -> float:
    """Write the errors of a product with indices into the shared kernel, and return the largest."""
    terms = taken(arena, column_error, columns)
    for at in range(len(terms)):
        terms[at] *= weights[at]
    growth, worst = error_growth(terms), 0.0
    for at in range(len(rows)):
        out[at] = row_error[rows[at]] * growth
        worst = max(worst, out[at])
    return worst


@inlined
def _gram(kernel: TaskKernel, like: Reals) -> Any:
    return array_at(kernel.gram_address, (kernel.gram_stride, kernel.gram_stride), like.dtype)


@inlined
def _count_values(kernel: TaskKernel, like: Reals, count: float) -> None:
    kernel.work += count * kernel.shared.cost_per_value
    if like.itemsize == 4:
        kernel.single_values += count
    else:
        kernel.double_values += count


@inlined
def _is_range(values: Indices) -> bool:
    is_range = True
    for at in range(len(values)):
        is_range &= values[at] == at
    return is_range


@inlined
def _round_up(count: int, multiple: int) -> int:
    return (count + multiple - 1) // multiple * multiple
