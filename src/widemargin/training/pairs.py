"""Where one task of a table is: its class pair, its entries, and their places in the results."""

from typing import NamedTuple

from widemargin.core.arena import Arena, copy_into, new_floats, new_indices
from widemargin.core.arrays import EPS, Floats, Floats2D, Indices, Indices2D
from widemargin.core.jit import inlined, subroutine
from widemargin.solvers.qp.problem import WarmStart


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
def numbered_task(arena: Arena, all_bounds: Indices2D, number: int) -> Task:
    """`all_bounds` is `TaskTable.bounds`."""
    n_classes = all_bounds.shape[1] - 1
    subset, pair = divmod(number, max(n_classes * (n_classes - 1) // 2, 1))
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
        if abs(coefficients[at] - scale * _of_sample(a, at, size)) > 16 * EPS * abs(
            coefficients[at]
        ):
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
