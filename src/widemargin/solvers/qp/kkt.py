"""How far variables are from the KKT conditions."""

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
    """Variables first..last, with the largest g that can rise and the least that can fall."""

    first: int
    last: int
    m: float
    M: float

    @property
    def violation(self) -> float:
        return self.m - self.M

    @property
    def middle(self) -> float:
        """The middle of the interval for the bias, or its one finite end."""
        ends = [end for end in (self.m, self.M) if math.isfinite(end)]
        return sum(ends) / max(len(ends), 1)


def groups_of(variables: Variables) -> list[Group]:
    split, size = variables.split, len(variables.a)
    spans = [(0, split), (split, size)] if split < size else [(0, size)]
    return [Group(first, last, *_extremes(variables, first, last)) for first, last in spans]


def worst_violation(groups: list[Group]) -> float:
    """LIBSVM's measure, or 0 where that is negative. A gradient that is not finite gives NaN."""
    violations = [group.violation for group in groups]
    return math.nan if any(map(math.isnan, violations)) else max(0.0, *violations)


def near_violation(variables: Variables, groups: list[Group], slack: Floats | float) -> Mask:
    """The variables that would violate the conditions against the middle, were g off by `slack`."""
    excess = variables.g.copy()
    for group in groups:
        excess[group.first : group.last] -= group.middle
    rising = (variables.a < variables.high) & (excess >= -slack)
    return rising | ((variables.a > variables.low) & (excess <= slack))


@compiled
def _extremes(variables: Variables, first: int, last: int) -> tuple[float, float]:
    a, g, low, high, _ = variables
    tops, bottoms, zeros = filled(g, -np.inf, 2), filled(g, np.inf, 2), filled(g, 0, 2)
    whole = last - (last - first) % lanes(g, 2)
    for at in range(first, whole, lanes(g, 2)):
        value, gradient = load(a, at, 2), load(g, at, 2)
        tops = maximum(where_greater(load(high, at, 2), value, gradient, -np.inf), tops)
        bottoms = minimum(where_greater(value, load(low, at, 2), gradient, np.inf), bottoms)
        zeros = zeros + gradient * 0  # NaN unless every gradient is finite
    m, M, zero = largest(tops), smallest(bottoms), total(zeros)
    for at in range(whole, last):
        m = max(m, g[at]) if a[at] < high[at] else m
        M = min(M, g[at]) if a[at] > low[at] else M
        zero += g[at] * 0
    return m + zero, M
