"""The compiled loop of feature elimination: solve, drop the columns of least weight, and repeat.

The linear kernel is K = sum_j x_j x_j' over the columns x_j. So dropping column j subtracts
x_j x_j' from the stored Gram matrix. A column's importance is the sum over class pairs of w_j^2,
with w = sum_i a_i x_i (Guyon, Weston, Barnhill and Vapnik, "Gene selection for cancer
classification using support vector machines", 2002).
"""

import math
from typing import NamedTuple

from widemargin.core.arena import Arena, fill, mark, new_floats, new_indices, new_zeros, release
from widemargin.core.arrays import Floats, Floats2D, Indices
from widemargin.core.blas import LEVEL1_REGISTERS, add_scaled
from widemargin.core.jit import compiled, inlined, record, subroutine
from widemargin.core.simd import element, filled, fma, lanes, load, put, store
from widemargin.data.rows import PASS_WORK_PER_ENTRY, DoubleRows, Rows
from widemargin.operators.levels import SharedKernel
from widemargin.operators.requests import TaskOperators
from widemargin.operators.stored import GATHER_WORK
from widemargin.solvers.qp.options import QPSettings
from widemargin.solvers.qp.problem import OPTIMAL
from widemargin.solvers.stopping import Clock, count_work
from widemargin.training.layout import (
    STATUS,
    TaskResults,
    TaskTable,
    coefficient_row,
    numbered_task,
)
from widemargin.training.tasks import Path, run_tasks

# How a step ends: the stage can go on, it needs a new Gram matrix, or the step was not solved.
STEP_DONE, STAGE_OVER, STEP_FAILED = range(3)
# Subtracting a column from K costs as much as computing K from this many columns.
DOWNDATE_WORK = 6
# What a new stage costs however small it is, in multiply-adds.
STAGE_WORK = 3e7
# w is summed in pieces of this many SIMD registers, which hides the latency of the additions.
W_REGISTERS = 8


@record
class EliminationSteps(NamedTuple):
    """What to do, and how far it has got. A step is one fit, and then a drop unless it is the last.

    Attributes
    ----------
    sizes : (n_sizes,)
        The number of features at each step, descending.
    last_steps : (n_features,)
        The last step that has each feature. It is n_sizes - 1 for one that has not been dropped.
    n_done : (1,)
    decision_values : (n_steps, n_tests * n_pairs)
        A row for each step to make. In the class pair (i, j), with i < j, i is positive.
    """

    sizes: Indices
    last_steps: Indices
    n_done: Indices
    decision_values: Floats2D


@record
class EliminationStage(NamedTuple):
    """The data of consecutive steps that share one Gram matrix. The steps change it in place.

    Attributes
    ----------
    rows : (n_samples, n_places)
        The samples of the kernel, centred as it is. A *place* is a column of these.
    columns : (n_places, n_samples)
        The transpose, which is read only if they are sparse.
    features : (n_places,)
        The feature in each place, or -1 for none. Dense rows keep their features in front.
    least_trace : float
        The stage is over once the trace of K is under this.
    """

    rows: DoubleRows
    columns: DoubleRows
    features: Indices
    least_trace: float


@compiled
def run_steps(
    arena: Arena,
    steps: EliminationSteps,
    stage: EliminationStage,
    table: TaskTable,
    path: Path,
    shared: SharedKernel,
    operators: TaskOperators,
    settings: QPSettings,
    results: TaskResults,
) -> int:
    """Make steps until all are done or one ends the stage, and return how the last one ended."""
    queue, outcome = new_indices(arena, 3), STEP_DONE
    while outcome == STEP_DONE and steps.n_done[0] < len(steps.decision_values):
        queue[0], queue[1], queue[2] = 0, len(results.summaries), len(results.summaries)
        run_tasks(arena, table, path, shared, operators, settings, queue, results)
        outcome = finish_step(arena, steps, stage, table, shared, settings.clock, results)
    return outcome


@compiled
def finish_step(
    arena: Arena,
    steps: EliminationSteps,
    stage: EliminationStage,
    table: TaskTable,
    shared: SharedKernel,
    clock: Clock,
    results: TaskResults,
) -> int:
    """Record a step whose tasks have been solved, and prepare the stage for the next."""
    step, is_optimal = steps.n_done[0], not clock.is_out_of_time
    for task in range(len(results.summaries)):
        is_optimal &= results.summaries[task, STATUS] == OPTIMAL
    if not is_optimal:
        return STEP_FAILED
    for at in range(steps.decision_values.shape[1]):
        steps.decision_values[step, at] = element(results.decision_values, at)
    start, outcome = mark(arena), STAGE_OVER
    if step + 1 < len(steps.sizes):
        size, n_left = steps.sizes[step], steps.sizes[step + 1]
        n_places = len(stage.features) if stage.rows.sparse else size
        importances = _importances(arena, stage.rows, n_places, table, clock, results)
        dropped = _least_important(arena, importances, stage.features, size - n_left)
        for place in dropped:
            steps.last_steps[stage.features[place]], stage.features[place] = step, -1
        if not len(dropped):
            outcome = STEP_FAILED
        elif step + 1 < len(steps.decision_values):
            outcome = _drop(arena, stage, shared, clock, dropped, n_left)
    steps.n_done[0] += outcome != STEP_FAILED
    release(arena, start)
    return outcome


@inlined
def _importances(
    arena: Arena, rows: Rows, n_places: int, table: TaskTable, clock: Clock, results: TaskResults
) -> Floats:
    """The sum of w^2 over the tasks, for the first `n_places`."""
    importances, w = new_zeros(arena, n_places), new_floats(arena, rows.n_features)
    for number in range(len(results.summaries)):
        start, task, count = mark(arena), numbered_task(arena, table.bounds, number), 0
        support, a = new_indices(arena, len(task.entries)), new_floats(arena, len(task.entries))
        for at in range(len(task.entries)):
            entry = task.entries[at]
            support[count] = table.samples[entry]
            a[count] = results.coefficients[coefficient_row(task, at), entry]
            count += a[count] != 0
        if rows.sparse or rows.n_features < lanes(w, W_REGISTERS):
            _sum_by_entries(rows, support[:count], a, w)
        else:
            _sum_by_pieces(rows, support[:count], a, w, n_places)
        for place in range(n_places):
            importances[place] += w[place] * w[place]
        row_length = len(rows.values) / len(rows.starts)
        count_work(clock, PASS_WORK_PER_ENTRY * (count * row_length + n_places))
        release(arena, start)
    return importances


@inlined
def _sum_by_entries(rows: Rows, support: Indices, a: Floats, w: Floats) -> None:
    """w = a @ rows[support]."""
    fill(w, 0.0)
    for term in range(len(support)):
        first = rows.starts[support[term]]
        for at in range(first, rows.ends[support[term]]):
            place = element(rows.features, at) if rows.sparse else at - first
            put(w, place, element(w, place) + a[term] * element(rows.values, at))


@inlined
def _sum_by_pieces(rows: Rows, support: Indices, a: Floats, w: Floats, n_places: int) -> None:
    """The same for the first `n_places` of dense rows.

    The last piece overlaps the one before. So every column is rounded alike, and equal ones tie.
    """
    width = lanes(w, W_REGISTERS)
    for wanted in range(0, n_places, width):
        first, sums = min(wanted, rows.n_features - width), filled(w, 0, W_REGISTERS)
        for term in range(len(support)):
            at = element(rows.starts, element(support, term)) + first
            sums = fma(load(rows.values, at, W_REGISTERS), element(a, term), sums)
        store(w, first, sums)


@subroutine
def _least_important(arena: Arena, importances: Floats, features: Indices, count: int) -> Indices:
    """The places of the `count` least important features; or none, if w has overflowed.

    In a tie the lower feature goes first. The best so far are in a heap, with the worst on top.
    """
    places, keys, worst = new_indices(arena, count), new_floats(arena, count), math.inf
    fill(places, 0)
    fill(keys, math.inf)
    for place in range(len(importances)):
        key = importances[place]
        if key > worst or features[place] < 0:
            continue
        if key < worst or (key == worst and features[place] < features[places[0]]):
            _replace_top(places, keys, features, place, key)
            worst = keys[0]
    return places[: count * (worst < math.inf)]


@inlined
def _replace_top(places: Indices, keys: Floats, features: Indices, place: int, key: float) -> None:
    at = 0
    while 2 * at + 1 < len(keys):
        left, right = 2 * at + 1, min(2 * at + 2, len(keys) - 1)
        is_right = (keys[right], features[places[right]]) > (keys[left], features[places[left]])
        child = right if is_right else left
        if (keys[child], features[places[child]]) < (key, features[place]):
            break
        places[at], keys[at], at = places[child], keys[child], child
    places[at], keys[at] = place, key


@inlined
def _drop(
    arena: Arena,
    stage: EliminationStage,
    shared: SharedKernel,
    clock: Clock,
    dropped: Indices,
    n_left: int,
) -> int:
    """Take these places out of K and the rows, unless a new stage is cheaper."""
    gram, size, trace = shared.double.stored, len(stage.rows.starts), 0.0
    if float(size) ** 2 * (DOWNDATE_WORK * len(dropped) - n_left) > STAGE_WORK:
        return STAGE_OVER
    if stage.rows.sparse:
        _downdate_sparse(gram, stage.columns, dropped, clock)
    else:
        _downdate_dense(arena, gram, stage.rows, dropped, clock)
        _close_gaps(stage.rows, stage.features, dropped, n_left)
    for sample in range(size):
        shared.diagonal[sample] = max(gram[sample, sample], 0.0)
        trace += gram[sample, sample]
    return STAGE_OVER if trace < stage.least_trace else STEP_DONE


@inlined
def _downdate_dense(
    arena: Arena, gram: Floats2D, rows: Rows, dropped: Indices, clock: Clock
) -> None:
    """K -= x x' for each dropped column x. In whole vectors, K[i, j] is rounded as K[j, i] is."""
    size, width = len(rows.starts), lanes(gram, LEVEL1_REGISTERS)
    padded = (size + width - 1) // width * width
    columns = new_zeros(arena, len(dropped) * padded)
    for row in range(size):
        for at in range(len(dropped)):
            columns[at * padded + row] = rows.values[rows.starts[row] + dropped[at]]
    for row in range(size):
        for first in range(0, len(columns), padded):
            add_scaled(-columns[first + row], columns, first, gram, row * gram.shape[1], padded)
        count_work(clock, float(DOWNDATE_WORK * len(columns)))


@inlined
def _downdate_sparse(gram: Floats2D, columns: Rows, dropped: Indices, clock: Clock) -> None:
    for place in dropped:
        first, last = columns.starts[place], columns.ends[place]
        for one in range(first, last):
            row, x = gram[columns.features[one]], columns.values[one]
            for other in range(first, last):
                at = element(columns.features, other)
                put(row, at, element(row, at) - x * element(columns.values, other))
        count_work(clock, float(GATHER_WORK * (last - first) ** 2))


@inlined
def _close_gaps(rows: Rows, features: Indices, dropped: Indices, n_left: int) -> None:
    """Move the last features of dense rows into the dropped places, which shortens w."""
    last = n_left + len(dropped) - 1
    for gap in dropped:
        if gap < n_left:
            while features[last] < 0:
                last -= 1
            features[gap], features[last] = features[last], -1
            for start in rows.starts:
                rows.values[start + gap] = rows.values[start + last]
