"""From the caller's rows to a problem's: no zero weights, and equal rows merged into one."""

from dataclasses import dataclass

import numpy as np

from widemargin.core.arrays import EPS, Floats, Indices
from widemargin.operators.sources import Source


@dataclass(frozen=True)
class DistinctRows:
    """Distinct samples, each standing for one or more of the caller's rows.

    `rows` has one such row for each, and `weights` the total of theirs. Row `members[k]`, of
    weight `member_weights[k]`, belongs to sample `owners[k]`.
    """

    rows: Indices
    weights: Floats
    members: Indices
    member_weights: Floats
    owners: Indices

    @classmethod
    def merge(
        cls, source: Source, targets: Floats, weights: Floats, order: Indices
    ) -> "DistinctRows":
        """Samples and members both follow `order`, a permutation of the rows."""
        first = source.first_duplicates(targets)
        totals = np.bincount(first, weights, len(first)).astype(np.float64)
        rows, members = order[totals[order] > 0], order[weights[order] > 0]
        position = np.empty(len(first), np.intp)
        position[rows] = np.arange(len(rows))
        return cls(rows, totals[rows], members, weights[members], position[first[members]])

    def share_out(self, coefficients: Floats, bound: Floats | float) -> tuple[Indices, Floats]:
        """The caller's rows that are support vectors, and their coefficients.

        Members share a sample's column of `coefficients` in proportion to their weights. Where it
        is at its limit, `bound` times its weight, each lands exactly on its own.
        """
        kept = np.flatnonzero(np.count_nonzero(coefficients, axis=0)[self.owners])
        owners, weights = self.owners[kept], self.member_weights[kept]
        whole, totals = coefficients[:, owners], self.weights[owners]
        limit = bound[:, owners] if isinstance(bound, np.ndarray) else bound
        at_limit = np.abs(whole) >= limit * totals * (1 - 4 * EPS)
        shares = np.where(at_limit, np.copysign(limit * weights, whole), whole * (weights / totals))
        return self.members[kept], np.ascontiguousarray(shares)

    def pooled(self, support: Indices, coefficients: Floats) -> Floats:
        """The reverse of `share_out`: a column per sample. Rows that are no member drop out."""
        owner_of = np.full(max(self.members.max(), support.max(initial=0)) + 1, len(self.rows))
        owner_of[self.members] = self.owners
        count = len(self.rows) + 1
        return np.array([np.bincount(owner_of[support], row, count)[:-1] for row in coefficients])

    def on_rows(self, chosen: Indices, values: Floats, n_samples: int) -> Floats:
        """Values of the chosen samples, shared out over all the caller's rows."""
        by_sample, by_row = np.zeros((1, len(self.rows))), np.zeros(n_samples)
        by_sample[0, chosen] = values
        rows, shares = self.share_out(by_sample, np.inf)
        by_row[rows] = shares[0]
        return by_row
