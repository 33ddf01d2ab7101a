"""The loss's part of the Newton system: Z' diag(weights) Z over the free rows, where Z = [K, 1]."""

import numpy as np

from widemargin.core.arrays import Floats, Mask
from widemargin.operators.span import Span

# It is updated while the rows that came or went are fewer than this share of the free ones.
UPDATE_SHARE = 0.7
# Each update leaves its rounding behind, so it is formed afresh after this many.
MOST_UPDATES = 30


class FreeRowsGram:
    """Keeps the matrix from one Newton step to the next."""

    def __init__(self, span: Span, weights: Floats) -> None:
        self._span, self._weights, self._updates_left = span, weights, 0
        self._members, self._matrix = np.empty(0, np.bool_), np.empty((0, 0))

    def of(self, is_free: Mask) -> Floats:
        """Of shape (m + 1, m + 1). The caller must not change it."""
        most_changes = UPDATE_SHARE * np.count_nonzero(is_free)
        if self._updates_left and np.count_nonzero(is_free ^ self._members) < most_changes:
            self._matrix += self._sum_over(is_free & ~self._members)
            self._matrix -= self._sum_over(self._members & ~is_free)
            self._updates_left -= 1
        else:
            self._matrix, self._updates_left = self._sum_over(is_free), MOST_UPDATES
        self._members = is_free.copy()
        return self._matrix

    def _sum_over(self, is_chosen: Mask) -> Floats:
        rows = np.flatnonzero(is_chosen)
        return self._span.normal_matrix(rows, self._weights[rows])
