"""Working-set selection: which variables the next round of the decomposition optimises.

The rule is first-order, and extends the maximal violating pair to many variables: take members of
I_up with a large g and members of I_low with a small g. It needs no kernel values. The second-order
selection of each pair inside the working set is in smo.py.
"""

import numpy as np

from widemargin.core.arrays import (
    Indices,
    Int16s,
    Mask,
)
from widemargin.core.jit import compiled
from widemargin.solvers.qp.kkt import Group
from widemargin.solvers.qp.options import DEFAULT_OPTIONS, QPOptions
from widemargin.solvers.qp.problem import Variables


def working_set(
    variables: Variables,
    groups: list[Group],
    carried: Indices,
    size: int,
    spread: float,
    options: QPOptions = DEFAULT_OPTIONS,
) -> Indices:
    """Select up to `size` variables, in ascending order: those in `carried`, and violators.

    A violator is a member of I_up with g > M, or of I_low with g < m. The other places
    are divided equally among these two sides of each group that has m > M, and what one side
    cannot fill passes to the next.

    A side gives the share 1 - `spread` of its places to its worst violators, those nearest to m in
    I_up or to M in I_low. But the worst tend to be neighbours, all cured by moving a few. So the
    rest go to an even sample of its violators beyond (m + M) / 2, and if those run out, to the next
    worst. Violators are ranked by a histogram, so within one bin their order is ignored.
    """
    n_bins = options.histogram_bins
    selected = np.zeros(len(variables.a), np.bool_)
    selected[carried] = True
    bins = np.empty(len(selected), np.int16)
    counts = np.empty(n_bins, np.intp)
    sides = [(group, is_up) for group in groups if group.violation > 0 for is_up in (True, False)]
    places = size - len(carried)
    for done, (group, is_up) in enumerate(sides):
        span = slice(group.first, group.last)
        quota = places // (len(sides) - done)
        _bin_by_violation(variables, group, is_up, n_bins, bins)
        taken = _select_lowest(bins[span], 0, quota - int(quota * spread), counts, selected[span])
        if spread:
            taken += _select_lowest(bins[span], n_bins // 2, quota - taken, counts, selected[span])
        places -= taken
    return np.flatnonzero(selected)


@compiled
def _bin_by_violation(
    variables: Variables, group: Group, is_up: bool, n_bins: int, bins: Int16s
) -> None:
    """Write a bin for each of the group's variables, ranking its I_up or else its I_low.

    The bins divide the range from m to M evenly. Bin 0 has the worst violators, and the value
    `n_bins` marks variables that are not in the set or do not violate.
    """
    span = slice(group.first, group.last)
    a, g, out = variables.a[span], variables.g[span], bins[span]
    if is_up:
        bound, worst, extent = variables.high[span], group.m, group.m - group.M
    else:
        bound, worst, extent = variables.low[span], group.M, group.M - group.m
    for at in range(len(a)):
        position = (worst - g[at]) / extent * n_bins
        out[at] = np.int32(position if (a[at] != bound[at]) & (position < n_bins) else n_bins)


@compiled
def _select_lowest(
    bins: Int16s, first_bin: int, quota: int, counts: Indices, selected: Mask
) -> int:
    """Mark up to `quota` more variables as selected, lowest bins first, and return how many.

    The bins under `first_bin` are merged into it. The last bin needed is sampled evenly. `counts`
    is scratch space, with one entry per bin.
    """
    n_bins = len(counts)
    for at in range(n_bins):
        counts[at] = 0
    for at in range(len(bins)):
        if bins[at] < n_bins and not selected[at]:
            counts[np.uintp(max(bins[at], first_bin))] += 1
    last_bin = from_full_bins = 0
    while last_bin < n_bins - 1 and from_full_bins + counts[last_bin] < quota:
        from_full_bins += counts[last_bin]
        last_bin += 1
    from_last_bin = min(quota - from_full_bins, counts[last_bin])
    # Each member of the last bin adds its share of a place, and takes one when a whole has accrued.
    accrued = 0
    for at in range(len(bins)):
        if bins[at] <= last_bin and not selected[at] and quota > 0:
            in_last_bin = max(bins[at], first_bin) == last_bin
            accrued += from_last_bin * in_last_bin
            if not in_last_bin or accrued >= counts[last_bin]:
                selected[at] = True
                accrued -= counts[last_bin] * in_last_bin
    return int(from_full_bins + from_last_bin)
