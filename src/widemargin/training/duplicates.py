"""From the caller's rows to a problem's samples, and back.

Rows of weight zero are left out. Equal rows with equal targets are merged into one sample with
their total weight, which has the same optimum and fewer variables.
"""

from dataclasses import dataclass

import numpy as np

from widemargin.core.arrays import EPS, Floats, Indices
from widemargin.operators.sources import KernelSource


@dataclass(frozen=True)
class DistinctRows:
    """Distinct samples, each standing for one or more of the caller's rows: its members.

    Attributes
    ----------
    rows, weights : arrays of shape (n_samples,)
        One member of each sample, and the total weight of all its members.
    members, member_weights, sample_of_member : arrays of shape (n_members,)
        Each row that has weight, that weight, and the sample that it belongs to.
    """

    rows: Indices
    weights: Floats
    members: Indices
    member_weights: Floats
    sample_of_member: Indices

    @classmethod
    def merge(
        cls, source: KernelSource, targets: Floats, weights: Floats, order: Indices
    ) -> "DistinctRows":
        """Samples and members both follow `order`, a permutation of the rows."""
        first = source.first_duplicates(targets)
        totals = np.bincount(first, weights, len(first)).astype(np.float64)
        rows, members = order[totals[order] > 0], order[weights[order] > 0]
        sample_of_row = np.empty(len(first), np.intp)
        sample_of_row[rows] = np.arange(len(rows))
        return cls(rows, totals[rows], members, weights[members], sample_of_row[first[members]])

    def share_out(self, coefficients: Floats, C: Floats | float) -> tuple[Indices, Floats]:
        """The caller's rows that are support vectors, and their columns of coefficients.

        `coefficients` has a column per sample, and so has `C` if it is an array. Members share a
        column in proportion to their weights. Where a coefficient is at its bound, C * weight, each
        member lands exactly on its own bound.
        """
        support = np.flatnonzero(np.count_nonzero(coefficients, axis=0)[self.sample_of_member])
        samples, weights = self.sample_of_member[support], self.member_weights[support]
        merged, totals = coefficients[:, samples], self.weights[samples]
        C = C[:, samples] if isinstance(C, np.ndarray) else C
        at_bound = np.abs(merged) >= C * totals * (1 - 4 * EPS)
        shares = np.where(at_bound, np.copysign(C * weights, merged), merged * (weights / totals))
        return self.members[support], np.ascontiguousarray(shares)

    def add_up(self, support: Indices, coefficients: Floats) -> Floats:
        """The reverse of `share_out`: a column per sample. Rows that are no member drop out."""
        n_samples = len(self.rows)
        sample_of_row = np.full(max(self.members.max(), support.max(initial=0)) + 1, n_samples)
        sample_of_row[self.members] = self.sample_of_member
        samples = sample_of_row[support]
        return np.array([np.bincount(samples, row, n_samples + 1)[:-1] for row in coefficients])

    def on_all_rows(self, samples: Indices, values: Floats, n_rows: int) -> Floats:
        """The values of some samples, shared out over an array with an entry per caller's row."""
        by_sample, by_row = np.zeros((1, len(self.rows))), np.zeros(n_rows)
        by_sample[0, samples] = values
        rows, shares = self.share_out(by_sample, np.inf)
        by_row[rows] = shares[0]
        return by_row
