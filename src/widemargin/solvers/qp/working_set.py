"""Choosing the working set."""

import numpy as np

from widemargin.core.arrays import Array, Indices, Mask
from widemargin.core.jit import compiled
from widemargin.solvers.qp.kkt import Group
from widemargin.solvers.qp.problem import Variables

# A histogram of this many bins ranks violators nearly as well as sorting, in two passes.
BINS = 1024


def working_set(
    variables: Variables, groups: list[Group], kept: Indices, size: int, spread: float
) -> Indices:
    """`kept`, and violators from both sides of each group: up to `size` in all, ascending.

    The worst violators tend to be neighbours, all cured by moving a few. So a share `spread` of
    the room goes to an even sample of those beyond the middle of their group.
    """
    taken, counts = np.zeros(len(variables.a), np.bool_), np.empty(BINS, np.intp)
    taken[kept] = True
    bins = np.empty(len(taken), np.int16)
    sides = [(group, sign) for group in groups if group.violation > 0 for sign in (1.0, -1.0)]
    room = size - len(kept)
    for done, (group, sign) in enumerate(sides):
        span, quota = slice(group.first, group.last), room // (len(sides) - done)
        _rank(variables, group, sign, bins)
        worst = _take(bins[span], 0, quota - int(quota * spread), counts, taken[span])
        room -= worst
        if spread:
            room -= _take(bins[span], BINS // 2, quota - worst, counts, taken[span])
    return np.flatnonzero(taken)


@compiled
def _rank(variables: Variables, group: Group, sign: float, bins: Array) -> None:
    """Bin 0 is the worst violators of one side, and bin BINS those that do not violate."""
    span = slice(group.first, group.last)
    a, g, out = variables.a[span], variables.g[span], bins[span]
    bound = variables.high[span] if sign > 0 else variables.low[span]
    extreme, width = group.m if sign > 0 else group.M, sign * (group.m - group.M)
    for at in range(len(a)):
        distance = (extreme - g[at]) / width * BINS
        out[at] = np.int32(distance if (a[at] != bound[at]) & (distance < BINS) else BINS)


@compiled
def _take(bins: Array, floor: int, quota: int, counts: Indices, taken: Mask) -> int:
    """Mark up to `quota` more from the lowest bins, and return how many.

    Bins under `floor` count as that one. In the last bin needed, the choice is spread evenly.
    """
    for at in range(BINS):
        counts[at] = 0
    for at in range(len(bins)):
        if bins[at] < BINS and not taken[at]:
            counts[np.uintp(max(bins[at], floor))] += 1
    edge = below = 0
    while edge < BINS - 1 and below + counts[edge] < quota:
        below += counts[edge]
        edge += 1
    wanted, credit = min(quota - below, counts[edge]), 0
    for at in range(len(bins)):
        if bins[at] <= edge and not taken[at] and quota > 0:
            on_edge = max(bins[at], floor) == edge
            credit += wanted * on_edge
            if not on_edge or credit >= counts[edge]:
                taken[at] = True
                credit -= counts[edge] * on_edge
    return int(below + wanted)
