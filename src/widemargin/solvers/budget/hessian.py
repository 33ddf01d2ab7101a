"""The loss's part of the Newton system: Z' diag(weights) Z over the free rows, where Z = [K, 1]."""

import numpy as np
import scipy.linalg

from widemargin.core.arrays import EPS, Floats, Mask
from widemargin.operators.span import Span

# It takes a sample of the free rows: at first, at most this many for each landmark.
ROWS_PER_LANDMARK, FEWEST_ROWS = 100, 10_000
# A sample can miss the few rows near an isolated landmark, and then every step is cut short. So a
# step under this length makes the sample larger by this factor.
SHORT_LENGTH, SAMPLE_GROWTH = 0.25, 4
# It is updated while the rows that came or went are fewer than this share of the free ones.
UPDATE_SHARE = 0.7
# Each update leaves its rounding behind, so it is formed afresh after this many.
MOST_UPDATES = 30


class FreeRowsGram:
    """Keeps the matrix from one Newton step to the next."""

    def __init__(self, span: Span, weights: Floats) -> None:
        self._span, self._weights, self._updates_left = span, weights, 0
        self._members, self._matrix = np.empty(0, np.bool_), np.empty((0, 0))
        self._sample_size = max(ROWS_PER_LANDMARK * len(span.gram), FEWEST_ROWS)

    def note_step(self, length: float) -> None:
        """Adapt the sample to the length that the line search gave to the last Newton step."""
        if length < SHORT_LENGTH and np.count_nonzero(self._members) >= self._sample_size:
            self._sample_size *= SAMPLE_GROWTH

    def of(self, is_free: Mask) -> Floats:
        """Of shape (m + 1, m + 1). The caller must not change it."""
        span, weights, n_free = self._span, self._weights, np.count_nonzero(is_free)
        if self._updates_left and np.count_nonzero(is_free ^ self._members) < UPDATE_SHARE * n_free:
            came, went = map(np.flatnonzero, (is_free > self._members, is_free < self._members))
            self._matrix += span.normal_matrix(came, weights[came])
            self._matrix -= span.normal_matrix(went, weights[went])
            self._updates_left -= 1
        else:
            step = n_free // self._sample_size + 1
            sample = np.flatnonzero(is_free)[::step]
            self._matrix = span.normal_matrix(sample, step * weights[sample])
            self._updates_left = MOST_UPDATES if step == 1 else 0
        self._members = is_free.copy()
        return self._matrix


def solve_definite(matrix: Floats, right_side: Floats) -> Floats:
    """Where rounding has made the matrix indefinite, its diagonal is raised until it is not."""
    ridge, diagonal = EPS, matrix.diagonal().copy()
    while True:
        # The transpose is the same matrix in LAPACK's order.
        factor, failed = scipy.linalg.lapack.dpotrf(matrix.T, clean=False)
        if not failed or ridge > 1:
            return np.asarray(scipy.linalg.lapack.dpotrs(factor, right_side)[0])
        ridge *= 100
        np.fill_diagonal(matrix, diagonal * (1 + ridge))
