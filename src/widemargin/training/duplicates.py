"""From the caller's rows to a problem's samples, and back.

Rows of weight zero are left out. Equal rows with equal targets are merged into one sample with
their total weight, which has the same optimum and fewer variables.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from widemargin.core.arena import Arena, fill, new_indices, new_mask, new_zeros, with_arena
from widemargin.core.arrays import EPS, Floats, Floats2D, Indices, Mask
from widemargin.core.jit import compiled


def is_support(coefficients: Floats) -> Mask:
    """Whether each column has a coefficient other than 0."""
    return np.asarray(np.logical_or.reduce(coefficients))


class LabelledClasses(NamedTuple):
    """Each row's class, as a position in `labels`, and its weight times its class's."""

    codes: Indices
    labels: list[Any]
    weights: Floats


class DistinctRows(NamedTuple):
    """Distinct samples, each standing for one or more of the caller's rows: its members.

    Attributes
    ----------
    rows, weights : arrays of shape (n_samples,)
        One member of each sample, and the total weight of all its members.
    members, member_weights, sample_of_member : arrays of shape (n_members,)
        Each row that has weight, that weight, and the sample that it belongs to.
    bounds : array of shape (n_classes + 1,)
        The samples of class i are those from bounds[i] to bounds[i + 1].
    """

    rows: Indices
    weights: Floats
    members: Indices
    member_weights: Floats
    sample_of_member: Indices
    bounds: Indices

    @classmethod
    def merge(
        cls, first: Indices, codes: Indices, n_classes: int, weights: Floats
    ) -> "DistinctRows":
        """Samples and members are sorted by class, and then by row.

        `first` has each row's first duplicate, which may itself have no weight. Without classes,
        `codes` is all 0.
        """
        (rows, members, samples), (totals, own) = (
            np.empty((3, len(first)), np.intp),
            np.empty((2, len(first))),
        )
        merged = cls(rows, totals, members, own, samples, np.empty(n_classes + 1, np.intp))
        n, m = with_arena(_merge, first, codes, np.ascontiguousarray(weights), merged)
        return cls(rows[:n], totals[:n], members[:m], own[:m], samples[:m], merged.bounds)

    def share_out(self, coefficients: Floats, C: Floats) -> tuple[Indices, Indices, Floats]:
        """The rows that are support vectors, their number in each class, and their coefficients.

        `coefficients` is in LIBSVM's layout, with a column per sample. `C` has each class pair's.
        Members share a column in proportion to their weights. Where a coefficient is at its bound,
        C * weight, each member lands exactly on its own bound.
        """
        support, n_support = (
            np.empty(len(self.members), np.intp),
            np.zeros(len(self.bounds) - 1, np.intp),
        )
        support = support[: with_arena(_find_support, self, coefficients, support, n_support)]
        shares = np.empty((len(coefficients), len(support)))
        _share_out(self, coefficients, C, support, n_support, shares)
        return self.members[support], n_support, shares

    def add_up(self, support: Indices, coefficients: Floats) -> Floats:
        """The reverse of `share_out`: a column per sample. Rows that are no member drop out."""
        n_samples = len(self.rows)
        sample_of_row = np.full(max(self.members.max(), support.max(initial=0)) + 1, n_samples)
        sample_of_row[self.members] = self.sample_of_member
        samples = sample_of_row[support]
        return np.array([np.bincount(samples, row, n_samples + 1)[:-1] for row in coefficients])

    def from_rows(self, by_row: Floats) -> Floats:
        """A column per sample, from one for each of the first rows. It is NaN for the others."""
        padded = np.pad(by_row, [(0, 0), (0, 1)], constant_values=np.nan)
        return padded.take(np.minimum(self.rows, by_row.shape[1]), axis=1)

    def to_rows(self, by_sample: Floats, n_rows: int) -> Floats:
        """The reverse. A row that is no member gets NaN."""
        by_row = np.full((len(by_sample), n_rows), np.nan)
        by_row[:, self.members] = by_sample.take(self.sample_of_member, axis=1)
        return by_row

    def on_all_rows(self, values: Floats, n_rows: int) -> Floats:
        """A value for each sample, shared out over an array with an entry per caller's row."""
        by_row, samples = np.zeros(n_rows), self.sample_of_member
        by_row[self.members] = values[samples] * (self.member_weights / self.weights[samples])
        return by_row


@compiled
def _find_support(
    arena: Arena, merged: DistinctRows, coefficients: Floats2D, support: Indices, n_support: Indices
) -> int:
    """List the members whose sample has a coefficient, and count them by class and in all."""
    has_coefficient, count, code = new_mask(arena, len(merged.rows)), 0, 0
    for row in range(len(coefficients)):
        for sample in range(len(has_coefficient)):
            has_coefficient[sample] |= coefficients[row, sample] != 0
    for member in range(len(merged.members)):
        sample = merged.sample_of_member[member]
        while sample >= merged.bounds[code + 1]:
            code += 1
        support[count] = member
        count += has_coefficient[sample]
        n_support[code] += has_coefficient[sample]
    return count


@compiled
def _share_out(
    merged: DistinctRows,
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
                sample, weight = (
                    merged.sample_of_member[support[at]],
                    merged.member_weights[support[at]],
                )
                a, total = coefficients[row, sample], merged.weights[sample]
                is_at_bound = abs(a) >= bound * total * (1 - 4 * EPS)
                shares[row, at] = (
                    math.copysign(bound * weight, a) if is_at_bound else a * (weight / total)
                )


@compiled
def _merge(
    arena: Arena, first: Indices, codes: Indices, weights: Floats, out: DistinctRows
) -> tuple[int, int]:
    """Fill `out` by a counting sort, and return the numbers of samples and of members."""
    totals, sample_of_row = new_zeros(arena, len(first)), new_indices(arena, len(first))
    next_sample, next_member = (
        new_indices(arena, len(out.bounds)),
        new_indices(arena, len(out.bounds)),
    )
    fill(next_sample, 0)
    fill(next_member, 0)
    for row in range(len(first)):
        next_sample[codes[row] + 1] += totals[first[row]] == 0 and weights[row] > 0
        next_member[codes[row] + 1] += weights[row] > 0
        totals[first[row]] += weights[row]
    out.bounds[0] = 0
    for code in range(1, len(out.bounds)):
        out.bounds[code] = next_sample[code] = next_sample[code] + next_sample[code - 1]
        next_member[code] += next_member[code - 1]
    for row in range(len(first)):
        if totals[row] > 0:
            sample_of_row[row] = at = next_sample[codes[row]]
            out.rows[at], out.weights[at], next_sample[codes[row]] = row, totals[row], at + 1
        if weights[row] > 0:
            at = next_member[codes[row]]
            out.members[at], out.member_weights[at] = row, weights[row]
            out.sample_of_member[at], next_member[codes[row]] = sample_of_row[first[row]], at + 1
    return next_sample[-1], next_member[-1]
