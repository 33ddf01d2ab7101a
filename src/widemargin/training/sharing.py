"""How the tasks of a table get their kernel values, and how they divide memory and threads.

There are three ways, and counted work chooses among them, never the number of threads:

    a Gram matrix    computed once for all tasks, by symmetry: best for wide rows, or many tasks
    the tiles        each task computes its own values, on its own thread: best for narrow rows
    operators        for large tasks, with a row cache and with threads inside each product; and
                     for what only Python can compute: Dask, PyTorch, a kernel function
"""

from itertools import combinations
from typing import NamedTuple

import numpy as np

from widemargin.core.arrays import Indices, Indices2D
from widemargin.core.jit import compiled
from widemargin.core.threads import WORK_PER_THREAD
from widemargin.kernels.precision import Precision
from widemargin.kernels.tiles.shapes import EXP2
from widemargin.operators.base import BlockBuffer, Operator, block_bytes, empty_block
from widemargin.operators.cache import CachedOperator, is_worth_caching
from widemargin.operators.class_blocks import ClassBlock, PairOperator
from widemargin.operators.levels import EMPTY_LEVELS, NO_FLOATS, Level, SharedKernel
from widemargin.operators.requests import OperatorFactory
from widemargin.operators.stored import GATHER_WORK
from widemargin.training.context import FitContext
from widemargin.training.memory import MemoryBudget
from widemargin.training.tasks import TASK_WORK

# A Gram matrix, or the within-class blocks, may take this part of the memory.
SHARED_MEMORY_SHARE = 0.5
# A task runs on one thread if it is alone and has at most the first number of samples, or is one
# of several or reads a stored matrix, and has at most the second.
# A larger one gains more from threads inside it.
LARGEST_LONE_TASK, LARGEST_TASK = 1536, 4096
# Compiled code polls the clock between products, so one may take this many multiply-adds at most.
LARGEST_PRODUCT_WORK = 5e9
# In multiply-adds: writing a byte of fresh memory, and a task's requests to an operator.
FRESH_BYTE_WORK, REQUESTS_WORK = 6, 2e7
# The C library keeps freed blocks of up to this size, so they are not fresh in the next fit.
REUSED_BYTES = 2**25
# A warm-started solve needs about this share of the kernel values of a first one.
LATER_SOLVE_SHARE = 0.3
# With this many solves on a Gram matrix, one in float64 costs little beside them.
SOLVES_FOR_DOUBLE_GRAM = 16
# Tasks differ in size, so with operators threads balance only if each gets at least this many.
TASKS_PER_THREAD = 3


class TableSize(NamedTuple):
    """The number of tasks, the samples of the largest, and the sum of all n_samples^2 / 2."""

    n_tasks: int
    largest: int
    kernel_values: float

    @classmethod
    def of(cls, bounds: Indices) -> "TableSize":
        return cls(*_table_size(bounds))


@compiled
def _table_size(bounds: Indices2D) -> tuple[int, int, float]:
    n_classes = bounds.shape[1] - 1
    n_tasks, largest, kernel_values = 0, 0, 0.0
    for subset in range(len(bounds)):
        for i in range(n_classes):
            for j in range(i + (n_classes > 1), n_classes):
                size = bounds[subset, i + 1] - bounds[subset, i]
                size += (bounds[subset, j + 1] - bounds[subset, j]) * (i != j)
                n_tasks, largest = n_tasks + 1, max(largest, size)
                kernel_values += size**2 / 2
    return n_tasks, largest, kernel_values


class Sharing(NamedTuple):
    """What the threads of a table are given. `at_once` is how many tasks run side by side."""

    whole: Operator
    kernel: SharedKernel
    factory: OperatorFactory | None
    budget: MemoryBudget
    at_once: int


def plan_sharing(
    whole: Operator,
    bounds: Indices,
    size: TableSize,
    n_variables: int,
    n_solves: int,
    is_small: bool,
    context: FitContext,
) -> Sharing:
    """`n_variables` is that of the largest task, and `n_solves` the number of solves in each.

    Tasks that are `is_small` stay in float64.
    """
    small, memory = whole.for_small_problems(), context.memory
    level = small.level()
    if _needs_operators(small, level, size):
        return _by_operators(whole, bounds, size, n_variables, context)
    wants_gram = False
    if len(level.terms):
        by_gram, by_tiles, by_operators = _estimated_work(small, bounds, size, n_solves, memory)
        gram_work = small.size**2 * small.cost_per_gram_value
        if gram_work > max(LARGEST_PRODUCT_WORK, context.stopping.work_left() / 2):
            by_gram = np.inf  # it cannot be interrupted, and would leave no time to solve in
        if by_operators < min(by_gram, by_tiles):
            return _by_operators(whole, bounds, size, n_variables, context)
        wants_gram = by_gram < by_tiles
    # Along a path, C grows until float32 is too coarse. So the Gram matrix is kept in both forms.
    stores_both = (
        wants_gram
        and n_solves > 1
        and size.n_tasks * n_solves >= SOLVES_FOR_DOUBLE_GRAM
        and not is_small
        and 3 * block_bytes(small.size, np.float32) <= SHARED_MEMORY_SHARE * memory
    )
    single, double = _levels(small, level, size, wants_gram, stores_both)
    if wants_gram:
        memory -= single.stored.nbytes + double.stored.nbytes
    budget = MemoryBudget(memory, small, n_variables, False, context.options)
    work = n_solves * (size.n_tasks * TASK_WORK + size.kernel_values * 4 * GATHER_WORK)
    at_once = min(
        small.threads, size.n_tasks, work // WORK_PER_THREAD, memory // max(budget.total, 1)
    )
    return Sharing(small, _shared_kernel(small, single, double), None, budget, int(max(at_once, 1)))


def _needs_operators(operator: Operator, level: Level, size: TableSize) -> bool:
    """Whether compiled code cannot get the kernel values, or the one task wants threads."""
    is_within_reach = len(level.terms) or len(level.positions)
    largest = LARGEST_TASK if len(level.positions) else LARGEST_LONE_TASK
    return not is_within_reach or (size.n_tasks == 1 and size.largest > largest)


def _estimated_work(
    operator: Operator, bounds: Indices, size: TableSize, n_solves: int, memory: int
) -> tuple[float, float, float]:
    """The multiply-adds with a Gram matrix, with the tiles and with operators; or infinity."""
    cost, reuse = operator.cost_per_value, 1 + LATER_SOLVE_SHARE * (n_solves - 1)
    once = size.kernel_values * cost
    if size.n_tasks == 1 and size.largest == operator.size:
        # The task would compute the same matrix itself, but on one thread.
        fits = block_bytes(operator.size, operator.dtype) <= SHARED_MEMORY_SHARE * memory
        return (once / 2 if fits and once > 2 * WORK_PER_THREAD else np.inf), once, np.inf
    reads = size.kernel_values * reuse * GATHER_WORK
    gram_bytes = block_bytes(operator.size, operator.dtype)
    by_gram = (
        operator.size**2 * operator.cost_per_gram_value
        + max(gram_bytes - REUSED_BYTES, 0) * FRESH_BYTE_WORK
        + reads
    )
    if gram_bytes > SHARED_MEMORY_SHARE * memory:
        by_gram = np.inf
    is_short = size.largest <= LARGEST_TASK and size.largest**2 * cost <= LARGEST_PRODUCT_WORK
    by_tiles = once * reuse if is_short else np.inf
    by_operators = once * reuse
    if is_worth_caching(operator):
        has_blocks = _shares_class_blocks(operator, bounds, memory)
        by_operators = (operator.size**2 / 2 * cost if has_blocks else once) + reads
    return by_gram, by_tiles, by_operators + size.n_tasks * n_solves * REQUESTS_WORK


def _levels(
    operator: Operator, level: Level, size: TableSize, wants_gram: bool, stores_both: bool
) -> tuple[Level, Level]:
    """K in float32, which is empty if tasks are to start in float64; and K in float64."""
    is_double = operator.dtype == np.float64
    if stores_both and _is_local(level):
        precise = operator if is_double else operator.at_higher_precision()
        assert precise is not None
        double = _with_gram(precise, precise.level())
        return _rounded(double), double
    level = _with_gram(operator, level) if wants_gram else level
    if is_double:
        return EMPTY_LEVELS[np.float32], level
    # Without a level for float64, a task that needs it asks the operator.
    is_cheap = size.n_tasks > 1 and not is_worth_caching(operator)
    precise = operator.at_higher_precision() if is_cheap else None
    return level, precise.level() if precise else EMPTY_LEVELS[np.float64]


def _is_local(level: Level) -> bool:
    """Whether K is exp(-distance), so that its values are at most 1."""
    return len(level.terms) > 0 and level.formula.link == EXP2


def _rounded(double: Level) -> Level:
    """A local kernel's Gram matrix in float32. One rounding is far under the tiles' own error."""
    size = double.positions.max() + 1
    gram = empty_block(size, size, np.float32)
    gram[:size] = double.stored[:size]
    return EMPTY_LEVELS[np.float32]._replace(
        row_error=double.row_error + Precision.SINGLE.roundoff,
        column_error=double.column_error,
        stored=gram,
        positions=double.positions,
    )


def _with_gram(operator: Operator, level: Level) -> Level:
    gram, positions = operator.gram()
    return level._replace(stored=gram, positions=positions)


def _shared_kernel(
    operator: Operator, single: Level, double: Level, caches_rows: bool = False
) -> SharedKernel:
    is_single, origin = operator.dtype == np.float32, operator.origin
    return SharedKernel(
        single=single,
        double=double,
        starts_single=is_single or len(single.positions) > 0,
        operator_is_single=is_single,
        diagonal=np.ascontiguousarray(operator.diagonal()),
        origin_products=operator.origin_products() if len(origin) else NO_FLOATS,
        origin_squared_norm=float(np.square(origin).sum()) if len(origin) else 0.0,
        cost_per_value=operator.cost_per_value,
        is_remote=operator.is_remote,
        rank=operator.rank or 0,
        caches_rows=caches_rows,
        is_indefinite=operator.definite is False,
    )


def _class_sizes(bounds: Indices) -> list[int]:
    return list(np.diff(bounds[0]).tolist())


def _class_block_bytes(operator: Operator, bounds: Indices) -> int:
    return sum(block_bytes(size, operator.dtype) for size in _class_sizes(bounds))


def _shares_class_blocks(operator: Operator, bounds: Indices, memory: int) -> bool:
    """Whether the table is the class pairs of one subset, and their blocks are worth keeping."""
    return (
        len(bounds) == 1
        and bounds.shape[1] > 3
        and is_worth_caching(operator)
        and _class_block_bytes(operator, bounds) <= SHARED_MEMORY_SHARE * memory
    )


def _by_operators(
    whole: Operator, bounds: Indices, size: TableSize, n_variables: int, context: FitContext
) -> Sharing:
    memory, pairs = context.memory, []
    if _shares_class_blocks(whole, bounds, memory):
        blocks = [ClassBlock(n_samples, whole.dtype) for n_samples in _class_sizes(bounds)]
        memory, pairs = memory - _class_block_bytes(whole, bounds), list(combinations(blocks, 2))
    has_cache = is_worth_caching(whole)
    budget = MemoryBudget(memory, whole, n_variables, has_cache, context.options)
    at_once = min(whole.threads, memory // max(budget.total, 1), size.n_tasks // TASKS_PER_THREAD)
    at_once = max(at_once, 1) if whole.thread_safe else 1
    whole = whole.on_threads(whole.threads // at_once)

    def operator_of_task(task: int, samples: Indices, buffer: BlockBuffer) -> Operator:
        is_whole = np.array_equal(samples, np.arange(whole.size))
        operator = whole if is_whole else whole.restrict(samples)
        operator = PairOperator(operator, *pairs[task]) if pairs else operator
        return CachedOperator(operator, budget.cache, buffer) if budget.cache else operator

    # Compiled code still estimates the errors itself, where the operator tells it how.
    known = whole.level()
    level = EMPTY_LEVELS[whole.dtype]._replace(
        row_error=known.row_error, column_error=known.column_error
    )
    levels = EMPTY_LEVELS | {whole.dtype: level}
    kernel = _shared_kernel(whole, levels[np.float32], levels[np.float64], has_cache)
    return Sharing(whole, kernel, operator_of_task, budget, at_once)
