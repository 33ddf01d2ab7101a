"""Working-set selection: which variables the next round of the decomposition optimises.

The rule is first-order, and extends the maximal violating pair to many variables: take members of
I_up with a large g and members of I_low with a small g. It needs no kernel values. The second-order
selection of each pair inside the working set is in smo.py.
"""

import math
from typing import NamedTuple

import numpy as np

from widemargin.core.arena import (
    Arena,
    fill,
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
from widemargin.core.simd import element, put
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
    sides_left = 2 * (groups[0].m > groups[0].M) + 2 * (groups[1].m > groups[1].M)
    for group in groups:
        for side in range(2 * (group.m > group.M)):
            quota = places // sides_left
            violators = _ranked_violators(arena, variables, group, side == 0, selected, n_bins)
            taken = _select_lowest(violators, 0, quota - int(quota * spread), selected)
            if spread:
                taken += _select_lowest(violators, n_bins // 2, quota - taken, selected)
            places, sides_left = places - taken, sides_left - 1
            release(arena, start)


class Violators(NamedTuple):
    """One side's violators that are not yet selected, ranked by a histogram.

    The bins divide the range from m to M evenly, and bin 0 has the worst violators. `bins` has the
    bin of each variable from `first` on, or n_bins for none. `counts` has the size of each bin.
    """

    first: int
    bins: Int16s
    counts: Indices
    listed: Indices


@inlined
def _ranked_violators(
    arena: Arena, variables: Variables, group: Group, is_up: bool, selected: Mask, n_bins: int
) -> Violators:
    """Those of the group's I_up, or else of its I_low."""
    span = slice(group.first, group.last)
    a, g, is_selected = variables.a[span], variables.g[span], selected[span]
    if is_up:
        bound, worst, extent = variables.high[span], group.m, group.m - group.M
    else:
        bound, worst, extent = variables.low[span], group.M, group.M - group.m
    bins, counts = new_array(arena, len(a), np.int16), new_indices(arena, n_bins)
    for at in range(len(a)):
        position = (worst - g[at]) / extent * n_bins
        is_ranked = (a[at] != bound[at]) & (position < n_bins) & ~is_selected[at]
        bins[at] = np.int32(position if is_ranked else n_bins)
    listed, count = new_indices(arena, len(a) + 1), 0
    for at in range(len(a)):
        put(listed, count, at)
        count += bins[at] < n_bins
    fill(counts, 0)
    for at in range(count):
        counts[np.uintp(element(bins, listed[at]))] += 1
    return Violators(group.first, bins, counts, listed[:count])


@subroutine
def _select_lowest(violators: Violators, first_bin: int, quota: int, selected: Mask) -> int:
    """Select up to `quota` violators, lowest bins first, take them out of the histogram, and count.

    The bins under `first_bin` are merged into it. The last bin needed is sampled evenly.
    """
    first, bins, counts, listed = violators
    last_bin, from_full_bins, in_last_bin = first_bin, 0, 0
    for size in counts[: first_bin + 1]:
        in_last_bin += size
    while last_bin < len(counts) - 1 and from_full_bins + in_last_bin < quota:
        from_full_bins, last_bin = from_full_bins + in_last_bin, last_bin + 1
        in_last_bin = counts[last_bin]
    from_last_bin = min(quota - from_full_bins, in_last_bin)
    # Each member of the last bin adds its share of a place, and takes one when a whole has accrued.
    accrued = 0
    for at in listed[: len(listed) * (quota > 0)]:
        own = element(bins, at)
        is_last = max(own, first_bin) == last_bin
        accrued += from_last_bin * is_last
        if (max(own, first_bin) < last_bin) | (is_last & (accrued >= in_last_bin)):
            selected[first + at], bins[at] = True, len(counts)
            counts[own] -= 1
            accrued -= in_last_bin * is_last
    return int(from_full_bins + from_last_bin)
