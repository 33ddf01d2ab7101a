"""How the tasks of a table get their kernel values, and how they divide memory and threads.

There are three ways, and counted work chooses among them, never the number of threads:

    a Gram matrix    computed once for all tasks, by symmetry: best for wide rows, or many tasks
    the tiles        each task computes its own values, on its own thread: best for narrow rows
    operators        for large tasks, with a row cache and with threads inside each product; and
                     for what only Python can compute: Dask, PyTorch, a kernel function
"""

import threading
from typing import Any, NamedTuple, cast

import numpy as np

from widemargin.core.arrays import Indices, Indices2D
from widemargin.core.jit import compiled
from widemargin.core.lazy import Memo
from widemargin.core.threads import WORK_PER_THREAD
from widemargin.kernels.precision import Precision
from widemargin.kernels.tiles.shapes import EXP2
from widemargin.operators.base import BlockBuffer, Operator, block_bytes
from widemargin.operators.cache import CachedOperator, is_worth_caching
from widemargin.operators.levels import EMPTY_LEVELS, NO_FLOATS, Level, SharedKernel
from widemargin.operators.requests import OperatorFactory
from widemargin.operators.stored import GATHER_WORK
from widemargin.solvers.qp.options import DEFAULT_OPTIONS, QPOptions
from widemargin.training.context import FitContext
from widemargin.training.memory import MemoryBudget
from widemargin.training.tasks import TASK_WORK

# A Gram matrix may take this share of the memory.
SHARED_MEMORY_SHARE = 0.5
# A table's only task gets operators, and so threads inside it, if it has more samples than this.
LARGEST_LONE_TASK = 1536
# The same limit for one task among several, or for one that reads a stored matrix.
LARGEST_TASK = 4096
# Compiled code polls the clock between products, so one may take this many multiply-adds at most.
LARGEST_PRODUCT_WORK = 5e9
# Writing a byte of fresh memory costs this many multiply-adds.
FRESH_BYTE_WORK = 6
# The C library keeps freed blocks of up to this size, so they are not fresh in the next fit.
REUSED_BYTES = 2**25
# All the requests that one solve makes to an operator cost this many multiply-adds.
REQUESTS_WORK = 2e7
# A warm-started solve needs about this share of the kernel values of a first one.
LATER_SOLVE_SHARE = 0.3
# With this many solves on a Gram matrix, one in float64 costs little beside them.
SOLVES_FOR_DOUBLE_GRAM = 16
# Tasks differ in size, so with operators threads balance only if each gets at least this many.
TASKS_PER_THREAD = 3
# A product packs all its rows once, which takes this many columns to repay.
FEWEST_COLUMNS = 512

# Where compiled code gets the kernel values itself, a round costs little beside its steps. So
# working sets are small, and take only the worst violators.
DIRECT_OPTIONS = QPOptions(
    working_set=256, largest_single_set=DEFAULT_OPTIONS.small_problem, spread=0.0
)
# A table's only task reads a stored matrix in place, where each smaller set would be gathered.
STORED_OPTIONS = DIRECT_OPTIONS._replace(largest_single_set=1024)
# On a cluster or a device each round costs a round trip, so working sets are large.
REMOTE_OPTIONS = QPOptions(working_set=4096, max_working_set=4096)
# The linear kernel updates g in two passes over X, so a round's cost is mostly that of its block.
LINEAR_OPTIONS = QPOptions(working_set=384)
# With other operators, SMO steps are cheap beside kernel values, and a large set wastes fewer
# moves. But past this share of the problem, the set's own block costs more than the update of g.
WORKING_SET_SHARE = 1 / 8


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
    options: QPOptions
    budget: MemoryBudget
    at_once: int


def plan_sharing(
    whole: Operator,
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
    if _needs_operators(level, size):
        return _by_operators(whole, size, n_variables, memory)
    wants_gram = False
    if len(level.terms):
        by_gram, by_tiles, by_operators = _estimated_work(small, size, n_solves, context)
        if by_operators < min(by_gram, by_tiles):
            return _by_operators(whole, size, n_variables, memory)
        wants_gram = by_gram < by_tiles
    if wants_gram and not is_small and _wants_both_precisions(small, level, size, n_solves, memory):
        levels = _stored_in_both_precisions(small, context)
    else:
        levels = _levels(small, _with_gram(small, level, context) if wants_gram else level, size)
    memory -= sum(each.stored.nbytes for each in levels) * wants_gram
    kernel = _shared_kernel(small, levels)
    # Under an indefinite kernel the sets choose among optima, so one fit must take a table's.
    reads_in_place = size.n_tasks == 1 and len(levels[0].positions) and small.definite is not False
    options = STORED_OPTIONS if reads_in_place else DIRECT_OPTIONS
    budget = MemoryBudget(memory, small, n_variables, False, options)
    work = n_solves * (size.n_tasks * TASK_WORK + size.kernel_values * 4 * GATHER_WORK)
    at_once = min(small.threads, size.n_tasks, work // WORK_PER_THREAD, budget.times_in(memory))
    return Sharing(small, kernel, None, options, budget, int(max(at_once, 1)))


def _needs_operators(level: Level, size: TableSize) -> bool:
    """Whether compiled code cannot get the kernel values, or the one task wants threads."""
    is_within_reach = len(level.terms) or len(level.positions)
    largest = LARGEST_TASK if len(level.positions) else LARGEST_LONE_TASK
    return not is_within_reach or (size.n_tasks == 1 and size.largest > largest)


def _estimated_work(
    operator: Operator, size: TableSize, n_solves: int, context: FitContext
) -> tuple[float, float, float]:
    """The multiply-adds with a Gram matrix, with the tiles and with operators.

    A way that is not possible costs infinity.
    """
    cost, reuse = operator.cost_per_value, 1 + LATER_SOLVE_SHARE * (n_solves - 1)
    once, reads = size.kernel_values * cost, size.kernel_values * reuse * GATHER_WORK
    gram_bytes, gram_work = block_bytes(operator.size, operator.dtype), operator.gram_work()
    # `max_time` cannot interrupt a Gram matrix, so it must leave time to solve in.
    is_in_time = gram_work <= max(LARGEST_PRODUCT_WORK, context.stopping.work_left() / 2)
    may_store = is_in_time and gram_bytes <= SHARED_MEMORY_SHARE * context.memory
    if size.n_tasks == 1:
        # A small task computes its own Gram matrix, but on one thread. A larger one computes much
        # of it again for each solve.
        is_repeated = n_solves > 1 and size.largest > DEFAULT_OPTIONS.small_problem
        is_worthwhile = is_repeated or once > min(2 * WORK_PER_THREAD, 2 * gram_work)
        return (gram_work / 2 if may_store and is_worthwhile else np.inf), once * reuse, np.inf
    by_gram = gram_work + max(gram_bytes - REUSED_BYTES, 0) * FRESH_BYTE_WORK + reads
    is_short = size.largest <= LARGEST_TASK and size.largest**2 * cost <= LARGEST_PRODUCT_WORK
    by_operators = once + reads if is_worth_caching(operator) else once * reuse
    return (
        by_gram if may_store else np.inf,
        once * reuse if is_short else np.inf,
        by_operators + size.n_tasks * n_solves * REQUESTS_WORK,
    )


def _with_gram(operator: Operator, level: Level, context: FitContext) -> Level:
    gram, positions = operator.gram(_gram_buffer(operator.dtype, context))
    return level._replace(stored=gram, positions=positions)


def _gram_buffer(dtype: Any, context: FitContext) -> BlockBuffer:
    """Fresh pages cost as much as kernel values do, so a thread's tables use the same ones."""
    key = threading.get_ident(), dtype
    return cast(BlockBuffer, (context.scratch or Memo()).get(key, BlockBuffer))


def _wants_both_precisions(
    operator: Operator, level: Level, size: TableSize, n_solves: int, memory: int
) -> bool:
    """Along a path, C grows until float32 is too coarse. A Gram matrix then serves in float64 too.

    The kernel must be exp(-distance), whose values are at most 1, so that their rounding is known.
    """
    is_long = n_solves > 1 and size.n_tasks * n_solves >= SOLVES_FOR_DOUBLE_GRAM
    fits = 3 * block_bytes(operator.size, np.float32) <= SHARED_MEMORY_SHARE * memory
    return is_long and fits and level.formula.link == EXP2


def _stored_in_both_precisions(operator: Operator, context: FitContext) -> list[Level]:
    """The float32 matrix is the other one rounded, which adds far less error than the tiles do."""
    precise = operator if operator.dtype == np.float64 else operator.at_higher_precision()
    assert precise is not None
    double = _with_gram(precise, precise.level(), context)
    size = double.positions.max() + 1
    gram = _gram_buffer(np.float32, context).block(size, size, np.float32)
    gram[:size] = double.stored[:size]
    single = EMPTY_LEVELS[np.float32]._replace(
        row_error=double.row_error + Precision.SINGLE.roundoff,
        column_error=double.column_error,
        stored=gram,
        positions=double.positions,
    )
    return [single, double]


def _levels(operator: Operator, level: Level, size: TableSize) -> list[Level]:
    """The operator's own level, and that of float64 if several tasks may come to need it.

    Without the second, a task that needs float64 asks the operator.
    """
    is_cheap = size.n_tasks > 1 and not is_worth_caching(operator)
    if operator.dtype == np.float32 and is_cheap and (precise := operator.at_higher_precision()):
        return [level, precise.level()]
    return [level]


def _shared_kernel(
    operator: Operator, levels: list[Level], has_cache: bool = False
) -> SharedKernel:
    by_dtype = EMPTY_LEVELS | {level.terms.dtype.type: level for level in levels}
    origin = operator.origin
    return SharedKernel(
        single=by_dtype[np.float32],
        double=by_dtype[np.float64],
        starts_single=levels[0].terms.dtype == np.float32,
        operator_is_single=operator.dtype == np.float32,
        diagonal=np.ascontiguousarray(operator.diagonal()),
        origin_products=operator.origin_products() if len(origin) else NO_FLOATS,
        origin_squared_norm=float(np.square(origin).sum()) if len(origin) else 0.0,
        cost_per_value=operator.cost_per_value,
        rank=operator.rank or 0,
        is_indefinite=operator.definite is False,
        fewest_columns=REMOTE_OPTIONS.working_set if operator.is_remote else FEWEST_COLUMNS,
        wants_focus=has_cache or operator.is_remote,
    )


def _by_operators(whole: Operator, size: TableSize, n_variables: int, memory: int) -> Sharing:
    has_cache = is_worth_caching(whole)
    options = _operator_options(whole, n_variables)
    budget = MemoryBudget(memory, whole, n_variables, has_cache, options)
    at_once = min(whole.threads, budget.times_in(memory), size.n_tasks // TASKS_PER_THREAD)
    at_once = max(at_once, 1) if whole.thread_safe else 1
    whole = whole.on_threads(whole.threads // at_once)

    def operator_of_task(samples: Indices, buffer: BlockBuffer) -> Operator:
        is_whole = np.array_equal(samples, np.arange(whole.size))
        operator = whole if is_whole else whole.restrict(samples)
        return CachedOperator(operator, budget.cache, buffer) if budget.cache else operator

    # Compiled code still estimates the errors itself, where the operator tells it how.
    known = whole.level()
    level = EMPTY_LEVELS[whole.dtype]._replace(
        row_error=known.row_error, column_error=known.column_error
    )
    kernel = _shared_kernel(whole, [level], has_cache)
    return Sharing(whole, kernel, operator_of_task, options, budget, at_once)


def _operator_options(whole: Operator, n_variables: int) -> QPOptions:
    if whole.is_remote:
        return REMOTE_OPTIONS
    if not whole.cost_per_value:
        return LINEAR_OPTIONS
    usual = DEFAULT_OPTIONS
    size = np.clip(WORKING_SET_SHARE * n_variables, usual.working_set, usual.largest_single_set)
    options = usual._replace(working_set=int(size))
    if not is_worth_caching(whole):
        return options
    # Each variable that ever moves costs a cached row, so only the worst violators are taken. And
    # where values are that expensive, one symmetric block beats rows for a larger problem.
    return options._replace(spread=0.0, largest_single_set=usual.max_working_set)
