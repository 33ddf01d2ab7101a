"""The KKT conditions, how far a point is from them, and the stopping test.

With g = p - Ka, which is LIBSVM's -y * grad f, define in each group of variables

    I_up  = {i : a_i < high_i}, which may rise,     m = the largest g in I_up,
    I_low = {i : a_i > low_i},  which may fall,     M = the smallest g in I_low.

A free variable is in both sets. A feasible point is optimal exactly when m <= M in each group: then
any bias between them is a multiplier for the group's sum. Otherwise the two variables that attain
m and M are the maximal violating pair, and m - M is the KKT violation. The notation is that of Fan,
Chen and Lin, "Working set selection using second order information", JMLR 6, 2005.
"""

import math
from typing import NamedTuple, TypeAlias

import numpy as np

from widemargin.core.jit import compiled, inlined, subroutine
from widemargin.core.simd import (
    filled,
    lanes,
    largest,
    load,
    maximum,
    minimum,
    smallest,
    total,
    where_greater,
)
from widemargin.solvers.qp.problem import Variables


class Group(NamedTuple):
    """The variables first <= i < last, which share an equality constraint, with their m and M.

    m is the largest g in I_up, or -inf if I_up is empty. M is the smallest g in I_low, or +inf.
    """

    first: int
    last: int
    m: float
    M: float


# A problem with one group has an empty second one.
Groups: TypeAlias = tuple[Group, Group]


class KKTResidual(NamedTuple):
    """All that the stopping test needs to know about a point.

    Attributes
    ----------
    violation : float
        The largest m - M of the groups, or 0 if that is negative.
    tol : float
        The tolerance in the units of g. See `Problem.rescaled`.
    rounding : float
        By how much rounding errors in g may understate the violation; 0 if not estimated.
    """

    groups: Groups
    violation: float
    tol: float
    rounding: float


@inlined
def passes_stopping_test(residual: KKTResidual) -> bool:
    """The stopping test: whether m - M <= tol in every group, even allowing for rounding in g.

    This is LIBSVM's test, plus the rounding term. Within the solver, it alone grants the status
    "optimal". It is applied to all variables, shrunk ones included, after `recompute_gradient`.
    """
    return residual.violation + residual.rounding <= residual.tol


@compiled
def groups_of(variables: Variables) -> Groups:
    """The two groups of these variables, each with its m and M."""
    split, size = variables.split, len(variables.a)
    first, second = _m_and_M(variables, 0, split), _m_and_M(variables, split, size)
    return Group(0, split, first[0], first[1]), Group(split, size, second[0], second[1])


@inlined
def kkt_violation(groups: Groups) -> float:
    """The KKT violation: the largest m - M, or 0 if that is negative. NaN if g is not finite."""
    first, second = groups[0].m - groups[0].M, groups[1].m - groups[1].M
    return math.nan if math.isnan(first) or math.isnan(second) else max(0.0, first, second)


@inlined
def middle(group: Group) -> float:
    """(m + M) / 2, an estimate of the bias. If only one is finite, that one; if none, 0."""
    if math.isfinite(group.m):
        return (group.m + group.M) / 2 if math.isfinite(group.M) else group.m
    return group.M if math.isfinite(group.M) else 0.0


@compiled
def biases_of(groups: Groups) -> tuple[float, float]:
    return middle(groups[0]), middle(groups[1])


@inlined
def is_near_violation(variables: Variables, at: int, bias: float, slack: float) -> bool:
    """Whether a variable violates the KKT conditions, or would if its g were off by `slack`.

    With b = (m + M) / 2 as the bias of its group, that is a member of I_up with g >= b - slack, or
    one of I_low with g <= b + slack. A free variable always is. Shrinking keeps exactly these.
    """
    a, excess = variables.a[at], variables.g[at] - bias
    in_I_up, in_I_low = a < variables.high[at], a > variables.low[at]
    return bool((in_I_up & (excess >= -slack)) | (in_I_low & (excess <= slack)))


@subroutine
def _m_and_M(variables: Variables, first: int, last: int) -> tuple[float, float]:
    """The largest g in I_up and the smallest in I_low. m is NaN if any g is not finite."""
    a, g, low, high, _ = variables
    maxima = filled(g, -np.inf, 2)
    minima = filled(g, np.inf, 2)
    zeros = filled(g, 0, 2)
    vector_end = last - (last - first) % lanes(g, 2)
    for at in range(first, vector_end, lanes(g, 2)):
        value, gradient = load(a, at, 2), load(g, at, 2)
        maxima = maximum(where_greater(load(high, at, 2), value, gradient, -np.inf), maxima)
        minima = minimum(where_greater(value, load(low, at, 2), gradient, np.inf), minima)
        zeros = zeros + gradient * 0  # NaN unless every gradient is finite
    m, M = largest(maxima), smallest(minima)
    zero_or_nan = total(zeros)
    for at in range(vector_end, last):
        m = max(m, g[at]) if a[at] < high[at] else m
        M = min(M, g[at]) if a[at] > low[at] else M
        zero_or_nan += g[at] * 0
    return m + zero_or_nan, M
