"""Shrinking and gradient reconstruction.

Most variables reach a bound early and stay there. Shrinking takes them out of the active set, so
that rounds neither select them nor compute kernel values to update their gradient. It is a guess,
so at the end of each run their gradient is reconstructed, and all variables are tested again.
See Chang and Lin, "LIBSVM: a library for support vector machines", 2011.
"""

from dataclasses import dataclass

import numpy as np

from widemargin.core.arena import (
    Arena,
    copy_into,
    mark,
    new_array,
    new_floats,
    new_indices,
    new_range,
    release,
)
from widemargin.core.arrays import Floats, Indices, Mask
from widemargin.core.jit import compiled, inlined, record, subroutine
from widemargin.operators.matrix import KernelMatrix, focus, products
from widemargin.solvers.qp.kkt import Groups, is_near_violation, middle
from widemargin.solvers.qp.options import QPOptions
from widemargin.solvers.qp.problem import Variables, position_of

# Each shrinking removes a share of the variables, so no run comes near this many.
MAX_SHRINKINGS = 128


@compiled
def mark_shrinkable(variables: Variables, groups: Groups, slack: float, shrunk: Mask) -> int:
    """The shrinking rule: mark and count the variables whose gradient holds them at a bound.

    With b = (m + M) / 2, those are the variables at their lower bound with g < b - slack, and
    those at their upper bound with g > b + slack. Free variables are never shrunk.

    The solver passes slack = (m - M) / 2 of the worst group. For that group this is LIBSVM's rule,
    g < M at the lower bound or g > m at the upper: the variable is in no violating pair.
    """
    count = 0
    for group in groups:
        bias = middle(group)
        for at in range(np.uintp(group.first), np.uintp(group.last)):
            shrunk[at] = not is_near_violation(variables, at, bias, slack)
            count += shrunk[at]
    return count


@record
@dataclass
class ActiveSet:
    """The variables that have not been shrunk, whose gradient is kept up to date.

    Attributes
    ----------
    whole : Variables
        All of the problem's variables. After a shrinking it is stale until `reconstruct_gradient`.
    rows, variables
        The indices of the active variables in `whole`, ascending, and those variables. Until the
        first shrinking they are `whole` itself, and after it a copy.
    room : Variables
        The memory for that copy.
    history, a_then, offsets
        Shrinking k shrank history[offsets[2k]:offsets[2k + 1]], and kept the rows from there to
        offsets[2k + 2]. `a_then` has each kept row's a at the time, in the same place.
    """

    arena: Arena
    matrix: KernelMatrix
    whole: Variables
    rows: Indices
    variables: Variables
    room: Variables
    history: Indices
    a_then: Floats
    offsets: Indices
    n_shrinkings: int = 0


@subroutine
def all_active(matrix: KernelMatrix, whole: Variables, options: QPOptions) -> ActiveSet:
    """The active set at the start of a run, which has all variables."""
    arena, size = matrix.arena, len(whole.a)
    memory = new_array(arena, (4, size), np.float64)
    room = Variables(memory[0], memory[1], memory[2], memory[3], 0)
    # The sizes of successive active sets add up to at most a geometric series.
    capacity = int(size / max(1 - options.shrink_threshold, 1 / MAX_SHRINKINGS))
    history, a_then = new_indices(arena, capacity), new_floats(arena, capacity)
    offsets = new_indices(arena, 2 * MAX_SHRINKINGS + 1)
    offsets[0] = 0
    rows = new_range(arena, size)
    return ActiveSet(arena, matrix, whole, rows, whole, room, history, a_then, offsets)


@subroutine
def update(active: ActiveSet, chosen: Indices, new: Floats) -> float:
    """Set a[chosen] = new, update the active gradient, and return the objective's decrease.

    `chosen` indexes `active.variables`. With d the change in a, the update is g -= K d, and the
    decrease is d'(g before + g after) / 2.
    """
    arena, (a, g, _, _, _) = active.arena, active.variables
    moved, change = new_indices(arena, len(chosen)), new_floats(arena, len(chosen))
    count, decrease = 0, 0.0
    for at in range(len(chosen)):
        moved[count], change[count] = active.rows[chosen[at]], new[at] - a[chosen[at]]
        decrease += change[count] * g[chosen[at]] / 2
        count += change[count] != 0
        a[chosen[at]] = new[at]
    focus(active.matrix, active.rows)
    g_change = products(active.matrix, active.rows, moved[:count], change[:count])
    for at in range(len(g)):
        g[at] -= g_change[at]
    for at in range(count):
        decrease += change[at] * active.variables.g[position_of(moved[at], active.rows)] / 2
    return decrease


@subroutine
def shrink(active: ActiveSet, groups: Groups, slack: float, options: QPOptions) -> bool:
    """Remove the shrinkable variables, unless they are too few. Return whether it did."""
    start, size = mark(active.arena), len(active.rows)
    shrunk = new_array(active.arena, size, np.bool_)
    n_shrunk = mark_shrinkable(active.variables, groups, slack, shrunk)
    has_room = active.offsets[2 * active.n_shrinkings] + size <= len(active.history)
    is_worthwhile = size - n_shrunk <= options.shrink_threshold * size
    will_shrink = is_worthwhile and has_room and active.n_shrinkings < MAX_SHRINKINGS
    if will_shrink:
        _write_back(active)
        _remove(active, shrunk, n_shrunk)
    release(active.arena, start)
    return bool(will_shrink)


@inlined
def _remove(active: ActiveSet, shrunk: Mask, n_shrunk: int) -> None:
    """Take the marked variables out, and add this shrinking to the history."""
    offsets, rows = active.offsets[2 * active.n_shrinkings :], active.rows
    offsets[1], offsets[2] = offsets[0] + n_shrunk, offsets[0] + len(rows)
    n_kept = 0
    for at in range(len(rows)):
        place = offsets[0] + at - n_kept if shrunk[at] else offsets[1] + n_kept
        active.history[place], rows[n_kept] = rows[at], rows[at]
        n_kept += not shrunk[at]
    _copy_from_whole(active, rows[:n_kept])
    copy_into(active.a_then[offsets[1] :], active.variables.a)
    active.n_shrinkings += 1


@subroutine
def reconstruct_gradient(active: ActiveSet) -> None:
    """Gradient reconstruction: bring a and g of `whole` up to date.

    Call it once, at the end of a run. The next run starts with every variable active.

    A shrunk variable's g was right when it was shrunk, so it needs only g -= K d, with d the net
    change of a since then. That takes the place of LIBSVM's G_bar.
    """
    _write_back(active)
    arena, history, (a, g, _, _, _) = active.arena, active.history, active.whole
    for number in range(active.n_shrinkings):
        start, offsets = mark(arena), active.offsets[2 * number :]
        n_kept, count = offsets[2] - offsets[1], 0
        moved, change = new_indices(arena, n_kept), new_floats(arena, n_kept)
        for at in range(offsets[1], offsets[2]):
            moved[count], change[count] = history[at], a[history[at]] - active.a_then[at]
            count += change[count] != 0
        shrunk = history[offsets[0] : offsets[1]]
        g_change = products(active.matrix, shrunk, moved[:count], change[:count])
        for at in range(len(shrunk)):
            g[shrunk[at]] -= g_change[at]
        release(arena, start)


@subroutine
def _write_back(active: ActiveSet) -> None:
    """Copy the active variables into `whole`, unless they are `whole`."""
    (a, g, _, _, _), rows = active.whole, active.rows
    for at in range(len(rows) if active.n_shrinkings else 0):
        a[rows[at]], g[rows[at]] = active.variables.a[at], active.variables.g[at]


@subroutine
def _copy_from_whole(active: ActiveSet, rows: Indices) -> None:
    """Make the active variables a copy of these rows of `whole`."""
    whole, (a, g, low, high, _), size = active.whole, active.room, len(rows)
    for at in range(size):
        row = np.uintp(rows[at])
        a[at], g[at] = whole.a[row], whole.g[row]
        low[at], high[at] = whole.low[row], whole.high[row]
    active.rows, split = rows, position_of(whole.split, rows)
    active.variables = Variables(a[:size], g[:size], low[:size], high[:size], split)
