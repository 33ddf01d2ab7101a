"""The arrays of the compiled task table, and where one task's samples and results are in them."""

from typing import NamedTuple

from widemargin.core.arena import Arena, copy_into, new_floats, new_indices
from widemargin.core.arrays import EPS, Floats, Floats2D, Indices, Indices2D
from widemargin.core.jit import inlined, record, subroutine
from widemargin.formulations.base import BinaryModel
from widemargin.solvers.qp.problem import WarmStart

# The columns of `TaskResults.summaries`: the numbers of a `BinaryModel`, Platt's A and B, and how
# many support vectors are free.
INTERCEPT, C_BOUND, SQUARED_NORM, STEPS, PRIMAL, DUAL, VIOLATION, ROUNDING, STATUS = range(9)
PLATT_A, PLATT_B, N_FREE, SUMMARY_COLUMNS = range(9, 13)


@record
class TaskTable(NamedTuple):
    """The subsets' samples lie one after the other, as *entries*. Optional arrays may be empty.

    Attributes
    ----------
    bounds : (n_subsets, n_classes + 1)
        Class i of subset s is the entries from bounds[s, i] to bounds[s, i + 1].
    samples, weights : (n_entries,)
        Each entry's index into the kernel, and its weight, which is above zero.
    targets : (n_entries,), for regression
    initial : (n_classes - 1 or 1, n_entries), optional
        Coefficients to start from, laid out as in `TaskResults`.
    initial_products : twice as many rows, optional
        As `TaskResults.products`, for those coefficients.
    folds, platt_weights : (n_entries,), optional
        Each entry's fold and weight, for calibration.
    test_bounds, test_samples : (n_subsets + 1,) and (n_tests,), optional
        Subset s is to predict test_samples[test_bounds[s]:test_bounds[s + 1]].
    """

    bounds: Indices2D
    samples: Indices
    weights: Floats
    targets: Floats
    initial: Floats2D
    initial_products: Floats2D
    folds: Indices
    platt_weights: Floats
    test_bounds: Indices
    test_samples: Indices


@record
class TaskResults(NamedTuple):
    """What the tasks write. Each array has a block of rows for each value on the path.

    Attributes
    ----------
    coefficients : blocks of shape (n_classes - 1 or 1, n_entries)
        In LIBSVM's layout: an entry of class i has its coefficient against class j in row j if
        j < i, and else in row j - 1. In the pair (i, j), with i < j, i is positive.
    summaries : blocks of shape (n_tasks, SUMMARY_COLUMNS)
        Tasks go subset by subset, with the pairs in the order (0, 1), (0, 2) and so on.
    decision_values : blocks of shape (n_tests, n_pairs or 1)
    products : (2 * (n_classes - 1 or 1), n_entries), or empty
        For a path of one value. In each coefficient's place its task's Ka, and in the second half
        the errors of those. They are left as they were where the solver has not got them.
    """

    coefficients: Floats2D
    summaries: Floats2D
    decision_values: Floats2D
    products: Floats2D


class Task(NamedTuple):
    """One row of the table. Its `entries` are first `n_positive` of class i, then those of j."""

    number: int
    subset: int
    pair: int
    i: int
    j: int
    entries: Indices
    n_positive: int


@inlined
def n_pairs_of(bounds: Indices2D) -> int:
    """The tasks in each subset of a table with these `bounds`."""
    n_classes = bounds.shape[1] - 1
    return int(max(n_classes * (n_classes - 1) // 2, 1))


@inlined
def numbered_task(arena: Arena, all_bounds: Indices2D, number: int) -> Task:
    """`all_bounds` is `TaskTable.bounds`."""
    n_classes = all_bounds.shape[1] - 1
    subset, pair = divmod(number, n_pairs_of(all_bounds))
    i, j = 0, min(pair + 1, pair + n_classes - 1)
    while j >= n_classes:
        i, j = i + 1, j - n_classes + i + 2
    bounds = all_bounds[subset]
    n_positive, n_negative = bounds[i + 1] - bounds[i], (bounds[j + 1] - bounds[j]) * (i != j)
    entries = new_indices(arena, n_positive + n_negative)
    for at in range(len(entries)):
        entries[at] = bounds[i] + at if at < n_positive else bounds[j] + at - n_positive
    return Task(number, subset, pair, i, j, entries, n_positive)


@inlined
def coefficient_row(task: Task, at: int) -> int:
    """Where the task's sample `at` has its coefficient, in LIBSVM's layout."""
    return max(task.j - 1, 0) if at < task.n_positive else task.i


@subroutine
def initial_point(
    arena: Arena, task: Task, coefficients: Floats2D, products: Floats2D, n_variables: int
) -> WarmStart:
    """From a table's `initial` and `initial_products`, either of which may be empty."""
    a = new_floats(arena, len(task.entries) if len(coefficients) else 0)
    for at in range(len(a)):
        a[at] = coefficients[coefficient_row(task, at), task.entries[at]]
    size = n_variables if len(products) else 0
    Ka, errors = new_floats(arena, size), new_floats(arena, size)
    for at in range(size):
        row, entry = coefficient_row(task, at % len(a)), task.entries[at % len(a)]
        Ka[at], errors[at] = products[row, entry], products[len(coefficients) + row, entry]
    return WarmStart(a, Ka, errors)


@subroutine
def store_model(
    table: TaskTable,
    task: Task,
    number: int,
    model: BinaryModel,
    sigmoid: tuple[float, float],
    results: TaskResults,
) -> None:
    """Write the model of the path's value `number` into the results."""
    first_row, n_free = number * max(table.bounds.shape[1] - 2, 1), 0
    for at in range(len(task.entries)):
        entry, coefficient = task.entries[at], model.coefficients[at]
        results.coefficients[first_row + coefficient_row(task, at), entry] = coefficient
        n_free += 0 < abs(coefficient) < model.C * table.weights[entry]
    summary = results.summaries[number * len(table.bounds) * n_pairs_of(table.bounds) + task.number]
    summary[INTERCEPT], summary[C_BOUND] = model.intercept, model.C
    summary[SQUARED_NORM], summary[STEPS] = model.squared_norm, model.steps
    summary[PRIMAL], summary[DUAL], summary[STATUS] = model.primal, model.dual, model.status
    summary[VIOLATION], summary[ROUNDING] = model.violation, model.rounding
    (summary[PLATT_A], summary[PLATT_B]), summary[N_FREE] = sigmoid, n_free


@subroutine
def store_products(task: Task, coefficients: Floats, solved: WarmStart, products: Floats2D) -> None:
    """Write Ka for the model's coefficients, if they are a multiple of the solver's variables."""
    size, (a, Ka, errors) = len(coefficients), solved
    if len(a) < size or len(Ka) < len(a):
        return
    scale = largest = 0.0
    for at in range(size):
        own = _of_sample(a, at, size)
        if abs(own) > largest:
            scale, largest = coefficients[at] / own, abs(own)
    for at in range(size):
        mismatch = coefficients[at] - scale * _of_sample(a, at, size)
        if abs(mismatch) > 16 * EPS * abs(coefficients[at]):
            return
    for at in range(size):
        row, entry = coefficient_row(task, at), task.entries[at]
        products[row, entry] = scale * Ka[at]
        products[len(products) // 2 + row, entry] = abs(scale) * errors[at]


@inlined
def _of_sample(a: Floats, at: int, n_samples: int) -> float:
    """In regression a sample has two variables."""
    return float(a[at] + (a[n_samples + at] if len(a) > n_samples else 0.0))


@inlined
def moved_into(memory: Floats, warm_start: WarmStart) -> WarmStart:
    """The same warm start, in memory that outlasts this point of the path."""
    a, Ka, errors = warm_start
    room = len(memory) // 3
    copy_into(memory, a)
    copy_into(memory[room:], Ka)
    copy_into(memory[2 * room :], errors)
    return WarmStart(memory[: len(a)], memory[room:][: len(Ka)], memory[2 * room :][: len(errors)])
