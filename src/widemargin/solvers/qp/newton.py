"""An active-set Newton method on one dense float64 block. Unlike SMO, conditioning cannot slow it.

It keeps a *free set* of variables, and holds the others at their bounds. A step minimises exactly
over the free set. If a variable meets a bound on the way, it leaves the set, and the step is tried
again. After a full step, the maximal violating pair enters. The method ends on a vertex, so support
vectors stay few. See Nocedal and Wright, "Numerical Optimization", chapter 16.

The Newton system is H d = g - bias, with the sum of d zero in each group, and

    H_ij = K_ij + weight * [i and j are in one group] + a ridge on the diagonal.

The second term changes nothing while the sums are fixed, and makes H regular wherever the problem
has one solution. The ridge is at the level of K's own rounding: along a direction without
curvature the step is huge, and a bound ends it. For an indefinite K the ridge grows until H has a
Cholesky factor.
"""

import math
from typing import NamedTuple

import numpy as np

from widemargin.core.arrays import (
    EPS,
    Floats,
    Floats2D,
    Indices,
    Mask,
)
from widemargin.core.blas import add_scaled, dot
from widemargin.core.jit import compiled, inlined
from widemargin.core.threads import WORK_PER_CALL
from widemargin.solvers.qp import cholesky
from widemargin.solvers.qp.cholesky import Cholesky
from widemargin.solvers.qp.kkt import groups_of, kkt_violation
from widemargin.solvers.qp.options import DEFAULT_OPTIONS, QPOptions
from widemargin.solvers.qp.problem import Variables
from widemargin.solvers.stopping import Stopping

# Rows of `Cholesky.right_sides`: the indicator vector of each group, and the gradient.
FIRST_GROUP, SECOND_GROUP, GRADIENT = range(3)
# Why `_take_steps` returned: it used its steps or work, no pair can enter, or H has no factor.
PAUSED, STATIONARY, INDEFINITE = range(3)


class FreeSet(NamedTuple):
    """The variables over which Newton steps minimise, with the Cholesky factor of H on them.

    Attributes
    ----------
    members : (n_variables,)
        members[:size[0]] are their indices, in the order of the factor.
    size : (1,)
        Their number, in an array so that compiled code can change it.
    is_member : (n_variables,)
    pending : (n_variables,)
        The change in a that has not been applied to g yet.
    scratch : (n_variables,)
        Room for a new column of H, or for the Newton direction.
    weight : float
        The weight of the group term in H, on the scale of K's diagonal.
    """

    factor: Cholesky
    members: Indices
    size: Indices
    is_member: Mask
    pending: Floats
    scratch: Floats
    weight: float


def newton(
    block: Floats,
    variables: Variables,
    tol: float,
    stopping: Stopping,
    steps: int,
    options: QPOptions = DEFAULT_OPTIONS,
) -> int:
    """Improve a and g of `variables` in place, until m - M is under `tol` or stops falling.

    `block` has K on these variables in its top left corner. Only the limits of `stopping` are used.
    Takes the steps made so far, and returns them with its own added.
    """
    size = len(variables.a)
    free_set, entering = _empty_free_set(block, size), variables.free()
    ridge = 4 * EPS * math.sqrt(len(entering) + 4)  # relative to H's diagonal
    # Compiled code does not see Ctrl-C or the clock, so it returns after this many multiply-adds.
    max_work = WORK_PER_CALL / options.newton_work_per_entry
    last_step = steps + options.newton_steps_per_variable * size
    best_violation = math.inf
    idle_refinements = 0
    while steps < last_step and not stopping.limit_reached(steps):
        if len(entering):
            added = _add_variables(block, variables, free_set, ridge, entering, max_work)
            entering = entering[added:]
            if added < 0:
                ridge *= options.ridge_growth
                free_set, entering = _empty_free_set(block, size), variables.free()
            continue
        max_steps = min(last_step, stopping.max_steps) - steps
        taken, outcome = _take_steps(block, variables, free_set, ridge, tol, max_steps, max_work)
        steps += taken
        if outcome == INDEFINITE:
            ridge *= options.ridge_growth
            free_set, entering = _empty_free_set(block, size), variables.free()
        elif outcome == STATIONARY:
            violation = kkt_violation(groups_of(variables))
            idle_refinements += not violation < options.required_reduction * best_violation
            best_violation = min(best_violation, violation)
            if violation < tol or idle_refinements >= options.max_idle_refinements:
                break
    return steps


def _empty_free_set(block: Floats, size: int) -> FreeSet:
    """A free set without members, with room for `size` of them."""
    diagonal = np.abs(block.diagonal()[:size])
    return FreeSet(
        factor=Cholesky(np.empty((size, size + 1)), np.empty((GRADIENT + 1, size))),
        members=np.empty(size, np.intp),
        size=np.zeros(1, np.intp),
        is_member=np.zeros(size, np.bool_),
        pending=np.zeros(size),
        scratch=np.empty(size),
        # The mean of the roots, so that one far row does not set the ridge of all the others.
        weight=float(np.sqrt(diagonal).sum() / size) ** 2 or 1.0,
    )


@compiled
def _add_variables(
    block: Floats2D,
    variables: Variables,
    free_set: FreeSet,
    ridge: float,
    entering: Indices,
    max_work: float,
) -> int:
    """Add variables to the free set until `max_work` is spent, and return how many.

    Returns -1 if H is not positive definite on them.
    """
    work = 0.0
    for count in range(len(entering)):
        if work > max_work:
            return count
        if not _add_variable(block, variables, free_set, ridge, entering[count]):
            return -1
        work += free_set.size[0] ** 2 / 2
    return len(entering)


@compiled
def _take_steps(
    block: Floats2D,
    variables: Variables,
    free_set: FreeSet,
    ridge: float,
    tol: float,
    max_steps: int,
    max_work: float,
) -> tuple[int, int]:
    """Alternate between minimising over the free set and adding the maximal violating pair to it.

    Returns the steps taken, and PAUSED, STATIONARY or INDEFINITE.
    """
    steps = work = 0
    while steps < max_steps and work < max_work:
        _load_gradient(variables, free_set)
        blocked = True
        while blocked and steps < max_steps and work < max_work:
            work += (free_set.size[0] + 1) * (free_set.size[0] + len(variables.a))
            blocked = _step(variables, free_set)
            steps += 1
        _update_gradient(block, variables, free_set)
        if blocked:
            break
        i, j, violation = _maximal_violating_pair(variables)
        if not violation >= tol or (free_set.is_member[i] and free_set.is_member[j]):
            return steps, STATIONARY
        for new in (i, j):
            if free_set.is_member[new]:
                continue
            if not _add_variable(block, variables, free_set, ridge, new):
                return steps, INDEFINITE
    return steps, PAUSED


@inlined
def _add_variable(
    block: Floats, variables: Variables, free_set: FreeSet, ridge: float, new: int
) -> bool:
    """Add variable `new` to the free set. False if H would not be positive definite."""
    size = free_set.size[0]
    column = free_set.scratch
    in_second = new >= variables.split
    free_set.members[size] = new
    for at in range(size + 1):
        member = free_set.members[at]
        same_group = (member >= variables.split) == in_second
        column[at] = block[new, member] + free_set.weight * same_group
    own_ridge = ridge * (abs(block[new, new]) + free_set.weight)
    column[size] += own_ridge
    right_sides = free_set.factor.right_sides
    right_sides[FIRST_GROUP, size] = not in_second
    right_sides[SECOND_GROUP, size] = in_second
    right_sides[GRADIENT, size] = 0
    # For a semidefinite K the pivot is at least the ridge, but for rounding.
    if not cholesky.append(free_set.factor, size, column, own_ridge / 4):
        return False
    free_set.size[0] = size + 1
    free_set.is_member[new] = True
    return True


@inlined
def _remove_variable(free_set: FreeSet, position: int) -> None:
    """Remove members[position] from the free set."""
    cholesky.remove(free_set.factor, free_set.size[0], position)
    free_set.is_member[free_set.members[position]] = False
    free_set.size[0] -= 1
    for at in range(position, free_set.size[0]):
        free_set.members[at] = free_set.members[at + 1]


@inlined
def _load_gradient(variables: Variables, free_set: FreeSet) -> None:
    """Set the gradient's right-hand side to U^-T g, on the free set.

    In each group the g of its first member is subtracted. A constant there does not change the
    direction, and would only add rounding error.
    """
    size, members = free_set.size[0], free_set.members
    z = free_set.factor.right_sides[GRADIENT]
    first_offset = second_offset = 0.0
    for at in range(size - 1, -1, -1):
        if members[at] < variables.split:
            first_offset = variables.g[members[at]]
        else:
            second_offset = variables.g[members[at]]
    for at in range(size):
        offset = first_offset if members[at] < variables.split else second_offset
        z[at] = variables.g[members[at]] - offset
    cholesky.solve_transposed(free_set.factor.upper, size, z)


@inlined
def _newton_direction(variables: Variables, free_set: FreeSet) -> None:
    """Put in `scratch` the d with H d = g - bias whose sum in each group is zero.

    With z = U^-T (g - bias), d is U^-1 z. Its sum over a group with indicator e is (U^-T e)'z. So
    the right biases are those that make z orthogonal to both groups' U^-T e.
    """
    size = free_set.size[0]
    right_sides, d = free_set.factor.right_sides, free_set.scratch
    first, second, z = right_sides[FIRST_GROUP], right_sides[SECOND_GROUP], right_sides[GRADIENT]
    # Gram-Schmidt, with d as room for the second vector. That of a group without members is zero.
    overlap = _projection(second, first, size)
    for at in range(size):
        d[at] = second[at] - overlap * first[at]
    counts = _group_sizes(variables, free_set)
    if counts[0] > 0:
        add_scaled(-_projection(z, first, size), first, 0, z, 0, size)
    if counts[1] > 0:
        add_scaled(-_projection(z, d, size), d, 0, z, 0, size)
    for at in range(size):
        d[at] = z[at]
    cholesky.solve(free_set.factor.upper, size, d)
    # Remove what rounding has left of the sums.
    sums = _group_sums(variables, free_set, d)
    for at in range(size):
        group = int(free_set.members[at] >= variables.split)
        d[at] -= sums[group] / counts[group]


@inlined
def _projection(x: Floats, onto: Floats, size: int) -> float:
    """x'onto / onto'onto over the first `size` entries, or 0 if `onto` is zero."""
    squared_length = dot(onto, 0, onto, 0, size)
    return dot(x, 0, onto, 0, size) / squared_length if squared_length > 0 else 0.0


@inlined
def _group_sizes(variables: Variables, free_set: FreeSet) -> tuple[int, int]:
    """How many members of the free set each group has."""
    in_first = 0
    for at in range(free_set.size[0]):
        in_first += free_set.members[at] < variables.split
    return in_first, free_set.size[0] - in_first


@inlined
def _group_sums(variables: Variables, free_set: FreeSet, d: Floats) -> tuple[float, float]:
    """The sum over each group of d, which has an entry per member of the free set."""
    first = second = 0.0
    for at in range(free_set.size[0]):
        first += d[at] if free_set.members[at] < variables.split else 0.0
        second += d[at] if free_set.members[at] >= variables.split else 0.0
    return first, second


@inlined
def _step(variables: Variables, free_set: FreeSet) -> bool:
    """Take the Newton step, or as much of it as the bounds allow. Return whether one blocked it.

    The blocking variable leaves the free set.
    """
    a, _, low, high, _ = variables
    size, members, d = free_set.size[0], free_set.members, free_set.scratch
    _newton_direction(variables, free_set)
    length = 1.0
    blocking = -1
    for at in range(size):
        member = members[at]
        room = high[member] - a[member] if d[at] > 0 else a[member] - low[member]
        if room < length * abs(d[at]):
            length = room / abs(d[at])
            blocking = at
    for at in range(size):
        member = members[at]
        new = min(max(a[member] + length * d[at], low[member]), high[member])
        if at == blocking:
            new = high[member] if d[at] > 0 else low[member]
        free_set.pending[member] += new - a[member]
        a[member] = new
        # Along a Newton direction, g - bias on the free set falls linearly to zero.
        free_set.factor.right_sides[GRADIENT, at] *= 1 - length
    if blocking >= 0:
        _remove_variable(free_set, blocking)
    return blocking >= 0


@inlined
def _update_gradient(block: Floats, variables: Variables, free_set: FreeSet) -> None:
    """Apply the pending change of a to every variable's gradient: g -= K pending."""
    g, pending = variables.g, free_set.pending
    for at in range(len(g)):
        if pending[at] != 0:
            add_scaled(-pending[at], block, at * block.shape[1], g, 0, len(g))
            pending[at] = 0


@inlined
def _maximal_violating_pair(variables: Variables) -> tuple[int, int, float]:
    """The i in I_up with g_i = m, the j in I_low with g_j = M, and m - M, for the worst group.

    Returns (0, 0, 0.0) if no pair violates the KKT conditions.
    """
    a, g, low, high, split = variables
    worst = 0, 0, 0.0
    zero = split - split  # a literal 0 would give the two spans different Numba types
    for first, last in ((zero, split), (split, len(a))):
        i = j = -1
        for at in range(first, last):
            i = at if a[at] < high[at] and (i < 0 or g[at] > g[i]) else i
            j = at if a[at] > low[at] and (j < 0 or g[at] < g[j]) else j
        if i >= 0 and j >= 0 and g[i] - g[j] > worst[2]:
            worst = i, j, g[i] - g[j]
    return worst
