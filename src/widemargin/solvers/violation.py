"""How far variables are from the KKT conditions, and which of them are furthest."""

import math
from typing import NamedTuple

import numpy as np

from widemargin.core.arrays import Floats, Indices, Mask
from widemargin.core.jit import compiled, inlined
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
from widemargin.solvers.problem import Variables

# Violators are ranked by a histogram of this many bins: nearly as well as by sorting, in two passes.
BINS = 1024


class Group(NamedTuple):
    """Variables first..last, with the largest g that can rise and the least that can fall."""

    first: int
    last: int
    top: float
    bottom: float

    @property
    def violation(self) -> float:
        return self.top - self.bottom

    @property
    def middle(self) -> float:
        """The middle of the interval for the bias, or its one finite end."""
        ends = [end for end in (self.top, self.bottom) if math.isfinite(end)]
        return sum(ends) / max(len(ends), 1)


def groups_of(variables: Variables) -> list[Group]:
    split, size = variables.split, len(variables.a)
    spans = [(0, split), (split, size)] if split < size else [(0, size)]
    return [Group(first, last, *_extremes(variables, first, last)) for first, last in spans]


def worst_violation(groups: list[Group]) -> float:
    """LIBSVM's measure, or 0 where that is negative. A gradient that is not finite gives NaN."""
    violations = [group.violation for group in groups]
    return math.nan if any(map(math.isnan, violations)) else max(0.0, *violations)


def within_reach(variables: Variables, groups: list[Group], slack: Floats | float) -> Mask:
    """The variables that would violate the conditions against the middle, were g off by `slack`."""
    excess = variables.g.copy()
    for group in groups:
        excess[group.first : group.last] -= group.middle
    rising = (variables.a < variables.high) & (excess >= -slack)
    return rising | ((variables.a > variables.low) & (excess <= slack))


def worst_violators(variables: Variables, groups: list[Group], kept: Indices, size: int) -> Indices:
    """`kept`, and the worst of each side of each group that violates, up to `size` in all."""
    taken, counts = np.zeros(len(variables.a), np.bool_), np.empty(BINS + 1, np.intp)
    taken[kept] = True
    bins = np.empty(len(taken), np.int16)
    sides = [(group, sign) for group in groups if group.violation > 0 for sign in (1.0, -1.0)]
    room = size - len(kept)
    for done, (group, sign) in enumerate(sides):
        _rank(variables, group, sign, bins)
        span = slice(group.first, group.last)
        room -= _take_best(bins[span], room // (len(sides) - done), counts, taken[span])
    return np.flatnonzero(taken)


@inlined
def extremes(variables: Variables, first: int, last: int) -> tuple[float, float]:
    a, g, low, high, _ = variables
    tops, bottoms, zeros = filled(g, -np.inf, 2), filled(g, np.inf, 2), filled(g, 0, 2)
    whole = last - (last - first) % lanes(g, 2)
    for at in range(first, whole, lanes(g, 2)):
        value, gradient = load(a, at, 2), load(g, at, 2)
        tops = maximum(where_greater(load(high, at, 2), value, gradient, -np.inf), tops)
        bottoms = minimum(where_greater(value, load(low, at, 2), gradient, np.inf), bottoms)
        zeros = zeros + gradient * 0  # NaN unless every gradient is finite
    top, bottom, zero = largest(tops), smallest(bottoms), total(zeros)
    for at in range(whole, last):
        top = max(top, g[at]) if a[at] < high[at] else top
        bottom = min(bottom, g[at]) if a[at] > low[at] else bottom
        zero += g[at] * 0
    return top + zero, bottom


@compiled
def _extremes(variables: Variables, first: int, last: int) -> tuple[float, float]:
    return extremes(variables, first, last)


@compiled
def _rank(variables: Variables, group: Group, sign: float, bins: Indices) -> None:
    """Bin 0 is the worst violators of one side, and bin BINS those that do not violate."""
    span = slice(group.first, group.last)
    a, g, out = variables.a[span], variables.g[span], bins[span]
    bound = variables.high[span] if sign > 0 else variables.low[span]
    extreme = group.top if sign > 0 else group.bottom
    per_unit = sign * BINS / (group.top - group.bottom)
    for at in range(len(a)):
        distance = (extreme - g[at]) * per_unit
        out[at] = np.int32(distance if (a[at] != bound[at]) & (distance < BINS) else BINS)


@compiled
def _take_best(bins: Indices, quota: int, counts: Indices, taken: Mask) -> int:
    """Mark up to `quota` more from the lowest bins. In the last bin, spread the choice evenly."""
    for at in range(len(counts)):
        counts[at] = 0
    for at in range(len(bins)):
        if bins[at] < BINS and not taken[at]:
            counts[np.uintp(bins[at])] += 1
    edge = below = 0
    while edge < BINS - 1 and below + counts[edge] < quota:
        below += counts[edge]
        edge += 1
    wanted, credit = min(quota - below, counts[edge]), 0
    for at in range(len(bins)):
        if bins[at] <= edge and not taken[at]:
            credit += wanted if bins[at] == edge else 0
            if bins[at] < edge or credit >= counts[edge]:
                taken[at] = True
                credit -= counts[edge] if bins[at] == edge else 0
    return int(below + wanted)
