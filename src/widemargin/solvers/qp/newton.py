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
from dataclasses import dataclass

import numpy as np

from widemargin.core.arena import (
    Arena,
    fill,
    mark,
    new_array,
    new_floats,
    new_indices,
    new_mask,
    new_zeros,
    release,
)
from widemargin.core.arrays import EPS, Floats, Floats2D, Indices, Mask
from widemargin.core.blas import add_scaled, dot
from widemargin.core.jit import compiled, inlined, record, subroutine
from widemargin.core.simd import element
from widemargin.data.triangles import TILE_COLUMNS, factorise, new_triangle
from widemargin.solvers.qp import cholesky
from widemargin.solvers.qp.cholesky import Cholesky
from widemargin.solvers.qp.kkt import groups_of, kkt_violation
from widemargin.solvers.qp.options import QPOptions
from widemargin.solvers.qp.problem import Variables, free_variables
from widemargin.solvers.stopping import Clock, count_work

# Rows of `Cholesky.right_sides`: the indicator vector of each group, and the gradient.
FIRST_GROUP, SECOND_GROUP, GRADIENT = range(3)
# For a semidefinite K a pivot is at least its ridge, but for rounding. It must be this share of it.
LEAST_PIVOT = 0.25


@record
@dataclass
class FreeSet:
    """The variables over which Newton steps minimise, with the Cholesky factor of H on them.

    Attributes
    ----------
    members : (n_variables,)
        members[:size] are their indices, in the order of the factor.
    is_member : (n_variables,)
    pending : (n_variables,)
        The change in a that has not been applied to g yet.
    scratch : (n_variables,)
        Room for a new column of H, or for the Newton direction.
    weight : float
        The weight of the group term in H, on the scale of K's diagonal.
    ridge : float
        The ridge, relative to H's diagonal.
    """

    arena: Arena
    factor: Cholesky
    members: Indices
    is_member: Mask
    pending: Floats
    scratch: Floats
    weight: float
    ridge: float
    size: int = 0


@compiled
def newton_steps(
    arena: Arena,
    block: Floats2D,
    variables: Variables,
    tol: float,
    max_steps: int,
    clock: Clock,
    options: QPOptions,
) -> int:
    """Improve a and g of `variables` in place, until m - M is under `tol` or stops falling.

    `block` has K on these variables in its top left corner. Returns the steps taken.
    """
    start, steps = mark(arena), 0
    max_steps = min(max_steps, options.newton_steps_per_variable * len(variables.a))
    free_set = _new_free_set(arena, block, variables)
    _factorise(block, variables, free_set, clock, options)
    best_violation, idle_refinements = math.inf, 0
    while steps < max_steps and not clock.is_out_of_time:
        steps += _minimise(block, variables, free_set, max_steps - steps, clock, options)
        i, j, violation = _maximal_violating_pair(variables)
        if violation >= tol and not (free_set.is_member[i] and free_set.is_member[j]):
            if not (
                _add_variable(block, variables, free_set, i)
                and _add_variable(block, variables, free_set, j)
            ):
                free_set.ridge *= options.ridge_growth
                _factorise(block, variables, free_set, clock, options)
            continue
        violation = kkt_violation(groups_of(variables))
        idle_refinements += not violation < options.required_reduction * best_violation
        best_violation = min(best_violation, violation)
        if violation < tol or idle_refinements >= options.max_idle_refinements:
            break
    release(arena, start)
    return steps


@inlined
def _new_free_set(arena: Arena, block: Floats2D, variables: Variables) -> FreeSet:
    """A free set without members, with room for all the variables."""
    size, logarithms, n_nonzero = len(variables.a), 0.0, 0
    for at in range(size):
        logarithms += math.log(abs(block[at, at]) or 1.0)
        n_nonzero += block[at, at] != 0
    # An odd number of tiles in a row keeps the entries of a column in different sets of the cache.
    upper = new_triangle(arena, (size // TILE_COLUMNS + 1 | 1) * TILE_COLUMNS)
    return FreeSet(
        arena,
        factor=Cholesky(upper, new_array(arena, (GRADIENT + 1, size), np.float64)),
        members=new_indices(arena, size),
        is_member=new_mask(arena, size),
        pending=new_zeros(arena, size),
        scratch=new_floats(arena, size),
        # The geometric mean, so that a few far rows do not set the ridge of all the others.
        weight=math.exp(logarithms / max(n_nonzero, 1)),
        ridge=4 * EPS * math.sqrt(len(free_variables(arena, variables)) + 4),
    )


@subroutine
def _factorise(
    block: Floats2D, variables: Variables, free_set: FreeSet, clock: Clock, options: QPOptions
) -> None:
    """Make the free variables the members. The ridge grows until H on them has a factor."""
    start, (upper, right_sides) = mark(free_set.arena), free_set.factor
    free, free_set.size = free_variables(free_set.arena, variables), 0
    fill(free_set.is_member, False)
    while free_set.size < len(free) and free_set.ridge < math.inf and not clock.is_out_of_time:
        count_work(clock, options.factor_work * len(free) ** 3 / 6)
        if _has_factor(block, variables.split, free_set, free):
            free_set.size = len(free)
        else:
            free_set.ridge *= options.ridge_growth
    for at in range(free_set.size):
        free_set.members[at], free_set.is_member[free[at]] = free[at], True
        right_sides[FIRST_GROUP, at] = free[at] < variables.split
        right_sides[SECOND_GROUP, at] = free[at] >= variables.split
    for group in (FIRST_GROUP, SECOND_GROUP):
        cholesky.solve_transposed(upper, free_set.size, right_sides[group])
    release(free_set.arena, start)


@inlined
def _has_factor(block: Floats2D, split: int, free_set: FreeSet, free: Indices) -> bool:
    """Factorise H on these variables, and return whether it is safely positive definite."""
    upper, size = free_set.factor.upper, len(free)
    for row in range(size):
        fill(upper[row, row - row % TILE_COLUMNS : size + TILE_COLUMNS], 0.0)
        for column in range(row, size):
            upper[row, column] = _entry_of_H(block, split, free_set, free[row], free[column])
        upper[row, row] += _own_ridge(block, free_set, free[row])
    is_definite = factorise(upper, size)
    for row in range(size * is_definite):
        is_definite &= upper[row, row] ** 2 > LEAST_PIVOT * _own_ridge(block, free_set, free[row])
    return is_definite


@inlined
def _entry_of_H(block: Floats2D, split: int, free_set: FreeSet, i: int, j: int) -> float:
    """Without the ridge."""
    same_group = (i >= split) == (j >= split)
    return float(element(block, i * block.shape[1] + j) + free_set.weight * same_group)


@inlined
def _own_ridge(block: Floats2D, free_set: FreeSet, i: int) -> float:
    return float(free_set.ridge * (abs(block[i, i]) + free_set.weight))


@inlined
def _minimise(
    block: Floats2D,
    variables: Variables,
    free_set: FreeSet,
    max_steps: int,
    clock: Clock,
    options: QPOptions,
) -> int:
    """Take steps until no bound blocks one, which is the minimum over the free set. Count them."""
    _load_gradient(variables, free_set)
    blocked, steps = True, 0
    while blocked and steps < max_steps and not clock.is_out_of_time:
        entries = (free_set.size + 1) * (free_set.size + len(variables.a))
        blocked = _step(variables, free_set)
        steps += 1
        count_work(clock, float(options.newton_work_per_entry * entries))
    _update_gradient(block, variables, free_set)
    return steps


@subroutine
def _add_variable(block: Floats2D, variables: Variables, free_set: FreeSet, new: int) -> bool:
    """Make variable `new` a member. False if H would not be positive definite."""
    if free_set.is_member[new]:
        return True
    size = free_set.size
    column = free_set.scratch
    in_second = new >= variables.split
    free_set.members[size] = new
    for at in range(size + 1):
        column[at] = _entry_of_H(block, variables.split, free_set, new, free_set.members[at])
    own_ridge = _own_ridge(block, free_set, new)
    column[size] += own_ridge
    right_sides = free_set.factor.right_sides
    right_sides[FIRST_GROUP, size] = not in_second
    right_sides[SECOND_GROUP, size] = in_second
    right_sides[GRADIENT, size] = 0
    if not cholesky.append(free_set.factor, size, column, LEAST_PIVOT * own_ridge):
        return False
    free_set.size = size + 1
    free_set.is_member[new] = True
    return True


@inlined
def _remove_variable(free_set: FreeSet, position: int) -> None:
    """Remove members[position] from the free set."""
    cholesky.remove(free_set.factor, free_set.size, position)
    free_set.is_member[free_set.members[position]] = False
    free_set.size -= 1
    for at in range(position, free_set.size):
        free_set.members[at] = free_set.members[at + 1]


@inlined
def _load_gradient(variables: Variables, free_set: FreeSet) -> None:
    """Set the gradient's right-hand side to U^-T g, on the free set.

    In each group the g nearest to 0 is subtracted. A constant there does not change the direction,
    and would only add rounding error.
    """
    size, members = free_set.size, free_set.members
    z = free_set.factor.right_sides[GRADIENT]
    first_offset = second_offset = math.inf
    for at in range(size):
        g = variables.g[members[at]]
        if members[at] < variables.split:
            first_offset = g if abs(g) < abs(first_offset) else first_offset
        else:
            second_offset = g if abs(g) < abs(second_offset) else second_offset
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
    size = free_set.size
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
    _balance(variables, free_set, d)


@inlined
def _projection(x: Floats, onto: Floats, size: int) -> float:
    """x'onto / onto'onto over the first `size` entries, or 0 if `onto` is zero."""
    squared_length = dot(onto, 0, onto, 0, size)
    return dot(x, 0, onto, 0, size) / squared_length if squared_length > 0 else 0.0


@inlined
def _group_sizes(variables: Variables, free_set: FreeSet) -> tuple[int, int]:
    """How many members of the free set each group has."""
    in_first = 0
    for at in range(free_set.size):
        in_first += free_set.members[at] < variables.split
    return in_first, free_set.size - in_first


@inlined
def _balance(variables: Variables, free_set: FreeSet, d: Floats) -> None:
    """Remove what rounding has left of d's sum in each group, by scaling its rises and its falls.

    Subtracting an equal share would swamp the step of a far row, which is tiny.
    """
    for in_second in (False, True):
        rises = falls = 0.0
        for at in range(free_set.size):
            if (free_set.members[at] >= variables.split) == in_second:
                rises, falls = rises + max(d[at], 0.0), falls + max(-d[at], 0.0)
        for at in range(free_set.size):
            if (free_set.members[at] >= variables.split) == in_second:
                d[at] *= 2 * (falls if d[at] > 0 else rises) / (rises + falls or 1.0)


@inlined
def _step(variables: Variables, free_set: FreeSet) -> bool:
    """Take the Newton step, or as much of it as the bounds allow. Return whether one blocked it.

    The blocking variable leaves the free set.
    """
    a, _, low, high, _ = variables
    size, members, d = free_set.size, free_set.members, free_set.scratch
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
