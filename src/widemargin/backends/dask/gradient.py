"""One worker's part of the gradient. It shrinks and selects by the solver's own rules."""

from collections.abc import Callable

import numpy as np

from widemargin.core.arena import with_arena
from widemargin.core.arrays import Floats, Indices, Mask, Matrix
from widemargin.operators.distributed import (
    BoundStatus,
    Candidates,
    CollectedGradient,
    GradientUpdate,
    SelectionRequest,
)
from widemargin.solvers.qp.kkt import Group, Groups, groups_of
from widemargin.solvers.qp.options import DEFAULT_OPTIONS
from widemargin.solvers.qp.problem import Variables
from widemargin.solvers.qp.shrinking import mark_shrinkable
from widemargin.solvers.qp.working_set import select_violators


class PartitionGradient:
    """Its arrays hold the active variables only, by ascending index.

    `matvec(rows, vectors, weights)` is K(rows of the partition, vectors) @ weights.
    """

    def __init__(
        self,
        matvec: Callable[[Indices, Matrix, Floats], Floats],
        status: BoundStatus,
        rows: Indices,
        g: Floats,
    ) -> None:
        self._matvec, self.n_updates = matvec, 0
        self._indices, self._rows = np.array(status.indices), np.array(rows)
        # The rules ask only which way a variable can move, so it is 0 with bounds of -1, 0 or 1.
        low, high = np.where(status.in_low, -1.0, 0.0), np.where(status.in_up, 1.0, 0.0)
        self._variables = Variables(np.zeros(len(g)), np.array(g), low, high, len(g))
        # Regression has two variables for a row, which share their kernel values.
        self._distinct_rows = np.unique(self._rows, return_inverse=True)
        self._shrunk: list[CollectedGradient] = []

    def update(self, update: GradientUpdate, moved_rows: Matrix) -> Candidates:
        """As `DistributedGradient.update`. `moved_rows` has a row of X for each moved variable."""
        split = int(np.searchsorted(self._indices, update.request.split))
        self._variables = self._variables._replace(split=split)
        in_working_set = self._shrink(self._set_status(update.working_set), update.request)
        g = self._variables.g
        if len(update.change) and len(g):
            rows, positions = self._distinct_rows
            g -= self._matvec(rows, moved_rows, update.change)[positions]
        self.n_updates += 1
        chosen = np.union1d(np.flatnonzero(in_working_set), self._violators(update.request))
        return Candidates(self._indices[chosen], g[chosen], len(g))

    def collect(self) -> CollectedGradient:
        parts = zip(*self._shrunk, self._snapshot(slice(None)), strict=True)
        return CollectedGradient(*map(np.concatenate, parts))

    def _snapshot(self, some: Mask | slice) -> CollectedGradient:
        g = self._variables.g[some]
        return CollectedGradient(self._indices[some], g, np.full(len(g), self.n_updates))

    def _set_status(self, status: BoundStatus) -> Mask:
        """Record the status of those variables that are here, and return which they are."""
        is_given = np.isin(self._indices, status.indices)
        at = np.searchsorted(status.indices, self._indices[is_given])
        self._variables.low[is_given] = -1.0 * status.in_low[at]
        self._variables.high[is_given] = 1.0 * status.in_up[at]
        return is_given

    def _groups_around(self, biases: list[float]) -> Groups:
        """The groups of this partition, with m and M equally far from the whole problem's bias.

        Its own m and M would not do: it may hold one class only, and so no violating pair.
        """
        groups = []
        for (first, last, m, M), bias in zip(
            groups_of(self._variables), (biases[0], biases[-1]), strict=True
        ):
            reach = max(0.0, m - bias, bias - M)
            groups.append(Group(first, last, bias + reach, bias - reach))
        return groups[0], groups[1]

    def _shrink(self, in_working_set: Mask, request: SelectionRequest) -> Mask:
        """Shrink, and return `in_working_set` for the variables that are left."""
        if np.isinf(request.shrinking_slack):
            return in_working_set
        groups = self._groups_around(request.biases)
        shrunk = np.empty(len(in_working_set), np.bool_)
        mark_shrinkable(self._variables, groups, request.shrinking_slack, shrunk)
        keep = in_working_set | ~shrunk
        if np.count_nonzero(keep) >= request.shrink_threshold * len(keep):
            return in_working_set
        self._shrunk.append(self._snapshot(~keep))
        kept = np.flatnonzero(keep)
        self._indices, self._rows = self._indices[kept], self._rows[kept]
        a, g, low, high, split = self._variables
        split = int(np.searchsorted(kept, split))
        self._variables = Variables(a[kept], g[kept], low[kept], high[kept], split)
        self._distinct_rows = np.unique(self._rows, return_inverse=True)
        return in_working_set[kept]

    def _violators(self, request: SelectionRequest) -> Indices:
        """A working set of this partition alone, and always the variables at each group's m and M.

        From those the solver learns the violation of the whole problem. So a gradient that is not
        finite must reach it too.
        """
        _, g, low, high, _ = self._variables
        if not np.isfinite(g).all():
            return np.flatnonzero(~np.isfinite(g))[:1]
        groups = self._groups_around(request.biases)
        extremes = np.array(
            [
                first + int(scores[first:last].argmax())
                for scores in (np.where(high > 0, g, -np.inf), np.where(low < 0, -g, -np.inf))
                for first, last, *_ in groups
                if first < last
            ],
            np.intp,
        )
        selected, places = np.zeros(len(g), np.bool_), 2 * len(request.biases) * request.quota
        selected[extremes] = True
        selection = places, request.spread, DEFAULT_OPTIONS, selected
        with_arena(select_violators, self._variables, groups, *selection)
        return np.flatnonzero(selected)
