"""From the caller's rows to the samples of a table's problems, and back.

Rows of weight zero are left out. Within a subset, equal rows with equal targets are merged into one
*entry* with their total weight, which has the same optimum and fewer variables.
"""

import math
from typing import NamedTuple

import numpy as np

from widemargin.core.arena import Arena, fill, mark, new_indices, new_mask, release, with_arena
from widemargin.core.arrays import EPS, Array, Floats, Floats2D, Indices, Indices2D
from widemargin.core.jit import compiled, inlined, record, subroutine

# An odd multiplier near 2^64 over the golden ratio, whose products spread a key over the high bits.
HASH_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)


@record
class Entries(NamedTuple):
    """The rows of all subsets, one subset after the other, and the entries that they make.

    Attributes
    ----------
    starts : (n_subsets + 1,)
        Where each subset's rows begin in the list.
    rows, keys, weights, entry_of : (n_listed,)
        Each listed row's number in X; its class, or the bits of its target; its weight; and its
        entry, or -1 if it has no weight.
    leaders, totals : (n_entries,)
        The position in the list of each entry's first row, and the weight of all its rows.
    bounds : (n_subsets, n_classes + 1)
        Class i of subset s is the entries from bounds[s, i] to bounds[s, i + 1].
    """

    starts: Indices
    rows: Indices
    keys: Indices
    weights: Floats
    entry_of: Indices
    leaders: Indices
    totals: Floats
    bounds: Indices2D

    @classmethod
    def merge(
        cls,
        groups: Indices,
        starts: Indices,
        listed: tuple[Indices, Array, Floats],
        n_classes: int,
    ) -> "Entries":
        """`listed` is the rows, their targets and their weights. `n_classes` is 1 without classes.

        `groups` has, for each row of X, a number that equal rows have in common.
        """
        rows, targets, weights = listed
        # Adding zero turns -0.0 into 0.0, so that equal targets have equal bits.
        keys = targets if n_classes > 1 else (targets + 0.0).view(np.intp)
        entry_of, leaders, totals = np.empty_like(rows), np.empty_like(rows), np.zeros(len(rows))
        bounds = np.zeros((len(starts) - 1, n_classes + 1), np.intp)
        by_row = starts, rows, keys, weights, entry_of
        count = with_arena(_merge, groups, cls(*by_row, leaders, totals, bounds))
        return cls(*by_row, leaders[:count], totals[:count], bounds)

    def share_out(
        self, subset: int, coefficients: Floats, C: Floats
    ) -> tuple[Indices, Indices, Floats]:
        """A subset's support vectors, their number in each class, and their coefficients.

        The first are positions among the subset's rows, sorted by class. `coefficients` is in
        LIBSVM's layout, with a column per entry, and `C` has each class pair's. An entry's rows
        share its column in proportion to their weights. Where a coefficient is at its bound,
        C * weight, each row lands exactly on its own bound.
        """
        first, last = self.starts[subset], self.starts[subset + 1]
        support = np.empty(last - first, np.intp)
        n_support = np.zeros(self.bounds.shape[1] - 1, np.intp)
        count = with_arena(_find_support, self, subset, coefficients, support, n_support)
        shares = np.empty((len(coefficients), count))
        _share_out(self, coefficients, C, support[:count], n_support, shares)
        return support[:count] - first, n_support, shares

    def add_up(self, by_row: Floats) -> Floats:
        """The reverse of `share_out`: a column for each entry, from one for each row of X."""
        places, size = self.entry_of + 1, len(self.leaders) + 1
        return np.array([np.bincount(places, each[self.rows], size)[1:] for each in by_row])

    def add_up_by_subset(self, by_row: Floats) -> Floats:
        """The same in one row, in which subset s has the sums of by_row[s]."""
        own = by_row[np.arange(len(by_row)).repeat(np.diff(self.starts)), self.rows]
        return np.array([np.bincount(self.entry_of + 1, own, len(self.leaders) + 1)[1:]])


@compiled
def _merge(arena: Arena, groups: Indices, out: Entries) -> int:
    """Number the entries of each subset by class and then by their first row. Return how many."""
    n_entries = 0
    for subset in range(len(out.bounds)):
        start, first, bounds = mark(arena), out.starts[subset], out.bounds[subset]
        leader_of = _leaders(arena, groups, out, first, out.starts[subset + 1])
        for at in range(len(leader_of)):
            bounds[_class_of(out, first + at) + 1] += leader_of[at] == first + at
        next_entry, bounds[0] = new_indices(arena, len(bounds)), n_entries
        for code in range(len(bounds) - 1):
            next_entry[code] = bounds[code]
            bounds[code + 1] += bounds[code]
        for at in range(first, first + len(leader_of)):
            leader, code = leader_of[at - first], _class_of(out, at)
            if leader == at:
                out.entry_of[at], out.leaders[next_entry[code]] = next_entry[code], at
                next_entry[code] += 1
            out.entry_of[at] = out.entry_of[leader] if leader >= 0 else -1
            if leader >= 0:
                out.totals[out.entry_of[at]] += out.weights[at]
        n_entries = bounds[-1]
        release(arena, start)
    return int(n_entries)


@subroutine
def _leaders(arena: Arena, groups: Indices, listed: Entries, first: int, last: int) -> Indices:
    """For each of these listed rows, the first with its group and its key; -1 if it has no weight.

    A hash table with linear probing has the leaders so far.
    """
    n_bits = 1
    while 1 << n_bits < 2 * (last - first):
        n_bits += 1
    leader_of, table = new_indices(arena, last - first), new_indices(arena, 1 << n_bits)
    fill(leader_of, -1)
    fill(table, -1)
    for at in range(first, last):
        if listed.weights[at] > 0:
            group, key = groups[listed.rows[at]], listed.keys[at]
            mixed = (np.uint64(key) * HASH_MULTIPLIER + np.uint64(group)) * HASH_MULTIPLIER
            slot = np.intp(mixed >> np.uint64(64 - n_bits))
            while table[slot] >= 0 and not (
                groups[listed.rows[table[slot]]] == group and listed.keys[table[slot]] == key
            ):
                slot = (slot + 1) & (len(table) - 1)
            leader_of[at - first] = table[slot] = at if table[slot] < 0 else table[slot]
    return leader_of


@inlined
def _class_of(entries: Entries, listed_row: int) -> int:
    return int(entries.keys[listed_row] if entries.bounds.shape[1] > 2 else 0)


@compiled
def _find_support(
    arena: Arena,
    entries: Entries,
    subset: int,
    coefficients: Floats2D,
    support: Indices,
    n_support: Indices,
) -> int:
    """List the rows whose entry has a coefficient, and count them by class and in all."""
    first, last = entries.starts[subset], entries.starts[subset + 1]
    offset = entries.bounds[subset, 0]
    has_coefficient = new_mask(arena, entries.bounds[subset, -1] - offset)
    for row in range(len(coefficients)):
        for at in range(len(has_coefficient)):
            has_coefficient[at] |= coefficients[row, offset + at] != 0
    unsorted, count = new_indices(arena, last - first), 0
    for at in range(first, last):
        if entries.entry_of[at] >= 0 and has_coefficient[entries.entry_of[at] - offset]:
            unsorted[count], count = at, count + 1
            n_support[_class_of(entries, at)] += 1
    next_place, total = new_indices(arena, len(n_support)), 0
    for code in range(len(n_support)):
        next_place[code], total = total, total + n_support[code]
    for at in unsorted[:count]:
        support[next_place[_class_of(entries, at)]] = at
        next_place[_class_of(entries, at)] += 1
    return count


@compiled
def _share_out(
    entries: Entries,
    coefficients: Floats2D,
    C: Floats,
    support: Indices,
    n_support: Indices,
    shares: Floats2D,
) -> None:
    n_classes = len(n_support)
    for row in range(len(coefficients)):
        last = 0
        for own in range(n_classes):
            i, j = (own, row + 1) if own <= row else (row, own)
            bound, last = C[i * (2 * n_classes - i - 1) // 2 + j - i - 1], last + n_support[own]
            for at in range(last - n_support[own], last):
                entry, weight = entries.entry_of[support[at]], entries.weights[support[at]]
                a, total = coefficients[row, entry], entries.totals[entry]
                is_at_bound = abs(a) >= bound * total * (1 - 4 * EPS)
                shares[row, at] = (
                    math.copysign(bound * weight, a) if is_at_bound else a * (weight / total)
                )
