"""An active-set Newton method on one dense float64 block. Unlike SMO, conditioning cannot slow it.

It minimises exactly over a basis of variables, drops from the basis any that meets a bound on the
way, and then admits the worst violators. It ends on a vertex, so support vectors stay few.

The Newton system uses H = K + weight * [same group] + ridge. The second term changes nothing
while group sums are fixed, and makes H regular wherever the problem is. The ridge is at the level
of K's own rounding: along a direction without curvature the step is huge, and a bound ends it.
"""

import math
from typing import NamedTuple

import numpy as np

from widemargin.core.arrays import EPS, Floats, Indices, Mask
from widemargin.core.blas import add_scaled, dot
from widemargin.core.jit import compiled, inlined
from widemargin.core.threads import WORK_PER_CALL
from widemargin.solvers.qp import cholesky
from widemargin.solvers.qp.cholesky import Cholesky
from widemargin.solvers.qp.kkt import groups_of, worst_violation
from widemargin.solvers.qp.problem import Variables
from widemargin.solvers.stopping import Stopping

# Rows of `Cholesky.carried`: each group's indicator, then the gradient.
GRADIENT = 2
# Where H is not positive definite, the ridge grows by this factor until it is.
RIDGE_GROWTH = 8
# Newton steps on an unchanged basis only refine. Give up after this many that do not halve.
MOST_REFINEMENTS = 3
# Degenerate vertices can cycle. No sane solve needs this many steps per variable.
MOST_STEPS_PER_VARIABLE = 20
# A multiply-add here is float64 and bound by memory: it costs this many of the tiles'.
WORK_PER_ENTRY = 12


class FreeSet(NamedTuple):
    """The basis is members[:size[0]]. `moved` is the change in a that g has yet to see."""

    factor: Cholesky
    members: Indices
    size: Indices
    is_member: Mask
    moved: Floats
    spare: Floats
    weight: float


def newton(block: Floats, variables: Variables, tol: float, stopping: Stopping, steps: int) -> int:
    """Improve `variables`, a and g, until the violation is under `tol` or stops falling.

    Takes the steps made so far, and returns them with its own added.
    """
    free_set, entering = _empty_free_set(block, len(variables.a)), variables.free()
    ridge = 4 * EPS * math.sqrt(len(entering) + 4)
    best, refinements, last_step = math.inf, 0, steps + MOST_STEPS_PER_VARIABLE * len(variables.a)
    while steps < last_step and not stopping.limit_reached(steps):
        if len(entering):
            admitted = _admit(block, variables, free_set, ridge, entering)
            entering = entering[admitted:]
            if admitted < 0:
                ridge *= RIDGE_GROWTH
                free_set, entering = _empty_free_set(block, len(variables.a)), variables.free()
            continue
        most = min(last_step, stopping.max_steps) - steps
        taken, outcome = _pivot(block, variables, free_set, ridge, tol, most)
        steps += taken
        if outcome == INDEFINITE:
            ridge *= RIDGE_GROWTH
            free_set, entering = _empty_free_set(block, len(variables.a)), variables.free()
        elif outcome == AT_REST:
            violation = worst_violation(groups_of(variables))
            refinements += not violation < best / 2
            best = min(best, violation)
            if violation < tol or refinements >= MOST_REFINEMENTS:
                break
    return steps


def _empty_free_set(block: Floats, size: int) -> FreeSet:
    diagonal = np.abs(block.diagonal()[:size])
    # The mean of the roots, so that one far row does not set the ridge of all the others.
    weight = float(np.sqrt(diagonal).sum() / size) ** 2 or 1.0
    factor = Cholesky(np.empty((size, size + 1)), np.empty((GRADIENT + 1, size)))
    members, count, flags = np.empty(size, np.intp), np.zeros(1, np.intp), np.zeros(size, np.bool_)
    return FreeSet(factor, members, count, flags, np.zeros(size), np.empty(size), weight)


# Why `_pivot` returned.
PAUSED, AT_REST, INDEFINITE = range(3)


@compiled
def _admit(
    block: Floats, variables: Variables, free_set: FreeSet, ridge: float, new: Indices
) -> int:
    """Add variables to the basis until a pause is due. Return how many, or -1 if H is not fit."""
    work = 0
    for count in range(len(new)):
        if work > WORK_PER_CALL:
            return count
        if not _append(block, variables, free_set, ridge, new[count]):
            return -1
        work += WORK_PER_ENTRY * free_set.size[0] ** 2 // 2
    return len(new)


@compiled
def _pivot(
    block: Floats,
    variables: Variables,
    free_set: FreeSet,
    ridge: float,
    tol: float,
    most_steps: int,
) -> tuple[int, int]:
    steps = work = 0
    while steps < most_steps and work < WORK_PER_CALL:
        _carry_gradient(variables, free_set)
        blocked = True
        while blocked and steps < most_steps and work < WORK_PER_CALL:
            work += WORK_PER_ENTRY * (free_set.size[0] + 1) * (free_set.size[0] + len(variables.a))
            blocked = _step(variables, free_set)
            steps += 1
        _update_gradient(block, variables, free_set)
        if blocked:
            break
        m, M, violation = _worst_pair(variables)
        if not violation >= tol or (free_set.is_member[m] and free_set.is_member[M]):
            return steps, AT_REST
        for new in (m, M):
            if not (free_set.is_member[new] or _append(block, variables, free_set, ridge, new)):
                return steps, INDEFINITE
    return steps, PAUSED


@inlined
def _append(block: Floats, variables: Variables, free_set: FreeSet, ridge: float, new: int) -> bool:
    size, column, second = free_set.size[0], free_set.spare, new >= variables.split
    free_set.members[size] = new
    for at in range(size + 1):
        member = free_set.members[at]
        column[at] = block[new, member] + free_set.weight * ((member >= variables.split) == second)
    own_ridge = ridge * (abs(block[new, new]) + free_set.weight)
    column[size] += own_ridge
    carried = free_set.factor.carried
    carried[0, size], carried[1, size], carried[GRADIENT, size] = not second, second, 0
    if not cholesky.append(free_set.factor, size, column, own_ridge / 4):
        return False
    free_set.size[0], free_set.is_member[new] = size + 1, True
    return True


@inlined
def _carry_gradient(variables: Variables, free_set: FreeSet) -> None:
    """Carry g afresh, less a value in each group: a constant there has no effect but rounding."""
    size, members, carried = free_set.size[0], free_set.members, free_set.factor.carried[GRADIENT]
    in_first = in_second = 0.0
    for at in range(size - 1, -1, -1):
        if members[at] < variables.split:
            in_first = variables.g[members[at]]
        else:
            in_second = variables.g[members[at]]
    for at in range(size):
        offset = in_first if members[at] < variables.split else in_second
        carried[at] = variables.g[members[at]] - offset
    cholesky.solve_transposed(free_set.factor.upper, size, carried)


@inlined
def _direction(variables: Variables, free_set: FreeSet) -> None:
    """Put in `spare` the d with H d = g - bias whose sum in each group is zero."""
    size, carried, d = free_set.size[0], free_set.factor.carried, free_set.spare
    first, second, z = carried[0], carried[1], carried[GRADIENT]
    # Make z orthogonal to both carried indicators. That of a group without members is zero.
    overlap = _projection(second, first, size)
    for at in range(size):
        d[at] = second[at] - overlap * first[at]
    counts = _group_sums(variables, free_set, d, True)
    if counts[0] > 0:
        add_scaled(-_projection(z, first, size), first, 0, z, 0, size)
    if counts[1] > 0:
        add_scaled(-_projection(z, d, size), d, 0, z, 0, size)
    for at in range(size):
        d[at] = z[at]
    cholesky.solve(free_set.factor.upper, size, d)
    sums = _group_sums(variables, free_set, d, False)
    for at in range(size):
        group = int(free_set.members[at] >= variables.split)
        d[at] -= sums[group] / counts[group]


@inlined
def _projection(x: Floats, onto: Floats, size: int) -> float:
    length = dot(onto, 0, onto, 0, size)
    return dot(x, 0, onto, 0, size) / length if length > 0 else 0.0


@inlined
def _group_sums(
    variables: Variables, free_set: FreeSet, d: Floats, count: bool
) -> tuple[float, float]:
    first = second = 0.0
    for at in range(free_set.size[0]):
        term = 1.0 if count else d[at]
        first += term if free_set.members[at] < variables.split else 0.0
        second += term if free_set.members[at] >= variables.split else 0.0
    return first, second


@inlined
def _step(variables: Variables, free_set: FreeSet) -> bool:
    """Take the Newton step, or as much of it as the bounds allow. Return whether one blocked it."""
    a, _, low, high, _ = variables
    size, members, d = free_set.size[0], free_set.members, free_set.spare
    _direction(variables, free_set)
    length, blocker = 1.0, -1
    for at in range(size):
        member = members[at]
        room = high[member] - a[member] if d[at] > 0 else a[member] - low[member]
        if room < length * abs(d[at]):
            length, blocker = room / abs(d[at]), at
    for at in range(size):
        member = members[at]
        new = min(max(a[member] + length * d[at], low[member]), high[member])
        if at == blocker:
            new = high[member] if d[at] > 0 else low[member]
        free_set.moved[member] += new - a[member]
        a[member] = new
        free_set.factor.carried[GRADIENT, at] *= 1 - length
    if blocker >= 0:
        _remove(free_set, blocker)
    return blocker >= 0


@inlined
def _remove(free_set: FreeSet, position: int) -> None:
    cholesky.remove(free_set.factor, free_set.size[0], position)
    free_set.is_member[free_set.members[position]] = False
    free_set.size[0] -= 1
    for at in range(position, free_set.size[0]):
        free_set.members[at] = free_set.members[at + 1]


@inlined
def _update_gradient(block: Floats, variables: Variables, free_set: FreeSet) -> None:
    for at in range(len(variables.a)):
        if free_set.moved[at] != 0:
            add_scaled(
                -free_set.moved[at], block, at * block.shape[1], variables.g, 0, len(variables.g)
            )
            free_set.moved[at] = 0


@inlined
def _worst_pair(variables: Variables) -> tuple[int, int, float]:
    """The variable to raise, the one to lower, and the difference of their gradients."""
    a, g, low, high, split = variables
    worst = 0, 0, 0.0
    for first, last in ((split - split, split), (split, len(a))):
        m = M = -1
        for at in range(first, last):
            m = at if a[at] < high[at] and (m < 0 or g[at] > g[m]) else m
            M = at if a[at] > low[at] and (M < 0 or g[at] < g[M]) else M
        if m >= 0 and M >= 0 and g[m] - g[M] > worst[2]:
            worst = m, M, g[m] - g[M]
    return worst
