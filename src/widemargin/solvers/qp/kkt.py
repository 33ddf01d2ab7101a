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
from typing import NamedTuple

import numpy as np

from widemargin.core.arrays import Floats, Mask
from widemargin.core.jit import compiled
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

    @property
    def violation(self) -> float:
        """m - M, the violation of the maximal violating pair. At most 0 at the optimum."""
        return self.m - self.M

    @property
    def middle(self) -> float:
        """(m + M) / 2, an estimate of the bias. If only one is finite, that one; if none, 0."""
        ends = [end for end in (self.m, self.M) if math.isfinite(end)]
        return sum(ends) / max(len(ends), 1)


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

    groups: list[Group]
    violation: float
    tol: float
    rounding: float = 0.0


def passes_stopping_test(residual: KKTResidual) -> bool:
    """The stopping test: whether m - M <= tol in every group, even allowing for rounding in g.

    This is LIBSVM's test, plus the rounding term. It alone grants the status "optimal", and is
    applied to all variables, shrunk ones included, after `Iterate.recompute_gradient`.
    """
    return residual.violation + residual.rounding <= residual.tol


def groups_of(variables: Variables) -> list[Group]:
    """The one or two groups of these variables, each with its m and M."""
    split, size = variables.split, len(variables.a)
    spans = [(0, split), (split, size)] if split < size else [(0, size)]
    return [Group(first, last, *_m_and_M(variables, first, last)) for first, last in spans]


def kkt_violation(groups: list[Group]) -> float:
    """The KKT violation: the largest m - M, or 0 if that is negative. NaN if g is not finite."""
    violations = [group.violation for group in groups]
    return math.nan if any(map(math.isnan, violations)) else max(0.0, *violations)


def near_violation(variables: Variables, groups: list[Group], slack: Floats | float) -> Mask:
    """Mark the variables that violate the KKT conditions, or would if g were off by `slack`.

    With b = (m + M) / 2 as the bias of each group, those are the members of I_up with
    g >= b - slack, and those of I_low with g <= b + slack. A free variable is always marked.
    `slack` is one number or one per variable. Shrinking keeps exactly the marked variables.
    """
    excess = variables.g.copy()
    for group in groups:
        excess[group.first : group.last] -= group.middle
    in_I_up = variables.a < variables.high
    in_I_low = variables.a > variables.low
    return (in_I_up & (excess >= -slack)) | (in_I_low & (excess <= slack))


@compiled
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
