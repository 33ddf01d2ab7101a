"""Working-set selection: which variables the next round of the decomposition optimises.

The rule is first-order, and extends the maximal violating pair to many variables: take members of
I_up with a large g and members of I_low with a small g. It needs no kernel values. The second-order
selection of each pair inside the working set is in smo.py.
"""

import math

import numpy as np

from widemargin.core.arena import (
    Arena,
    mark,
    new_array,
    new_indices,
    new_mask,
    new_range,
    nonzero,
    release,
)
from widemargin.core.arrays import Indices, Int16s, Mask, round_up
from widemargin.core.jit import compiled, inlined, subroutine
from widemargin.operators.base import BLOCK_PADDING
from widemargin.operators.matrix import is_single
from widemargin.solvers.qp.iterate import Iterate, n_variables
from widemargin.solvers.qp.kkt import Group, Groups
from widemargin.solvers.qp.options import DEFAULT_OPTIONS, QPOptions
from widemargin.solvers.qp.problem import Variables, free_variables


@inlined
def select_working_set(
    iterate: Iterate, active: Variables, groups: Groups, is_for_newton: bool
) -> Indices:
    """The next working set, as ascending indices into `active`: all of them if they fit.

    Otherwise free variables take some of the places, and `select_violators` fills the others.
    """
    arena, options = iterate.arena, iterate.settings.options
    free = free_variables(arena, active)
    size = _set_size(iterate, len(free))
    if size >= len(active.a):
        return new_range(arena, len(active.a))
    share = options.newton_free_share if is_for_newton else options.free_share
    selected, count = new_mask(arena, len(active.a)), min(len(free), int(size * share))
    for at in range(count):  # an even sample, which differs from round to round
        selected[free[(at * len(free) // count - iterate.steps) % len(free)]] = True
    select_violators(arena, active, groups, size - count, options.spread, options, selected)
    return nonzero(arena, selected)


@inlined
def is_one_working_set(iterate: Iterate) -> bool:
    """Whether every working set is the whole problem."""
    return n_variables(iterate) <= _set_size(iterate, 0)


@subroutine
def _set_size(iterate: Iterate, n_free: int) -> int:
    """The most variables that a working set may have, given how many are free."""
    options, whole = iterate.settings.options, n_variables(iterate)
    size = max(options.working_set, int(options.places_per_free_variable * n_free))
    size = whole if whole <= options.largest_single_set else size
    entry_bytes = options.blocks_in_memory * (4 if is_single(iterate.matrix) else 8)
    fitting = max(int(math.sqrt(iterate.settings.memory // entry_bytes)) // BLOCK_PADDING, 1)
    panels = min((size + BLOCK_PADDING - 1) // BLOCK_PADDING, fitting)
    return min(panels * BLOCK_PADDING, options.max_working_set)


def memory_wanted(size: int, options: QPOptions = DEFAULT_OPTIONS) -> int:
    """The bytes with which memory never limits the working set of a problem of `size` variables."""
    side = round_up(min(size, options.max_working_set), BLOCK_PADDING)
    return options.blocks_in_memory * 8 * side**2


@compiled
def select_violators(
    arena: Arena,
    variables: Variables,
    groups: Groups,
    places: int,
    spread: float,
    options: QPOptions,
    selected: Mask,
) -> None:
    """Mark up to `places` violators as `selected`, beside the variables that already are.

    A violator is a member of I_up with g > M, or of I_low with g < m. The places
    are divided equally among these two sides of each group that has m > M, and what one side
    cannot fill passes to the next.

    A side gives the share 1 - `spread` of its places to its worst violators, those nearest to m in
    I_up or to M in I_low. But the worst tend to be neighbours, all cured by moving a few. So the
    rest go to an even sample of its violators beyond (m + M) / 2, and if those run out, to the next
    worst. Violators are ranked by a histogram, so within one bin their order is ignored.
    """
    start, n_bins = mark(arena), options.histogram_bins
    all_bins, counts = new_array(arena, len(selected), np.int16), new_indices(arena, n_bins)
    sides_left = 2 * (groups[0].m > groups[0].M) + 2 * (groups[1].m > groups[1].M)
    for group in groups:
        bins, marks = all_bins[group.first : group.last], selected[group.first : group.last]
        for side in range(2 * (group.m > group.M)):
            quota = places // sides_left
            _bin_by_violation(variables, group, side == 0, n_bins, bins)
            taken = _select_lowest(bins, 0, quota - int(quota * spread), counts, marks)
            if spread:
                taken += _select_lowest(bins, n_bins // 2, quota - taken, counts, marks)
            places, sides_left = places - taken, sides_left - 1
    release(arena, start)


@inlined
def _bin_by_violation(
    variables: Variables, group: Group, is_up: bool, n_bins: int, bins: Int16s
) -> None:
    """Write a bin for each of the group's variables, ranking its I_up or else its I_low.

    The bins divide the range from m to M evenly. Bin 0 has the worst violators, and the value
    `n_bins` marks variables that are not in the set or do not violate.
    """
    span = slice(group.first, group.last)
    a, g = variables.a[span], variables.g[span]
    if is_up:
        bound, worst, extent = variables.high[span], group.m, group.m - group.M
    else:
        bound, worst, extent = variables.low[span], group.M, group.M - group.m
    for at in range(len(a)):
        position = (worst - g[at]) / extent * n_bins
        bins[at] = np.int32(position if (a[at] != bound[at]) & (position < n_bins) else n_bins)


@subroutine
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
