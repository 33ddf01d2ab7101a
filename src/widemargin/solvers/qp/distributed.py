"""The active set of a problem whose gradient is kept on a cluster, beside the rows."""

import math

import numpy as np

from widemargin.core.arrays import Floats, Indices
from widemargin.operators.base import Operator
from widemargin.operators.distributed import (
    BoundStatus,
    Candidates,
    DistributedGradient,
    GradientLostError,
    GradientUpdate,
    SelectionRequest,
)
from widemargin.solvers.qp.kkt import Group, groups_of
from widemargin.solvers.qp.options import QPOptions
from widemargin.solvers.qp.problem import Variables
from widemargin.solvers.qp.shrinking import ActiveSet

# Each loss of the gradient is a worker's death, or a partition that Dask has spilled to disk.
MOST_LOSSES_IN_A_ROW = 5


class DistributedActiveSet(ActiveSet):
    """`variables` holds only the candidates: the last working set, and the worst violators.

    The variables at each group's m and M are among them, so they show the KKT violation of all
    `size` active variables. The workers shrink. `set_size` is the size of a working set.
    """

    def __init__(
        self,
        whole: Variables,
        operator: Operator,
        options: QPOptions,
        gradient: DistributedGradient,
        set_size: int,
    ) -> None:
        super().__init__(whole, operator, options)
        self._all, self._gradient, self._set_size = self.rows, gradient, set_size
        self._shrinking_slack = math.inf
        # The variables that each update moved, and by how much, since the gradient was started.
        self._updates: list[tuple[Indices, Floats]] = []
        gradient.start(self._bound_status(self._all), whole.g)
        self._next_candidates(self._all[:0], self._all[:0], np.empty(0))

    def update(self, chosen: Indices, new: Floats) -> float:
        indices, change = self.rows[chosen], new - self.variables.a[chosen]
        g_before, moved = self.variables.g[chosen], change != 0
        self._whole.a[indices] = new
        self._next_candidates(indices, indices[moved], change[moved])
        g_after = self.variables.g[np.searchsorted(self.rows, indices)]
        return float((change * (g_before + g_after)).sum()) / 2

    def shrink(self, groups: list[Group], slack: float) -> bool:
        """The workers do it, with the next update."""
        self._shrinking_slack = slack
        return False

    def reconstruct_gradient(self) -> None:
        try:
            indices, g, n_updates = self._gradient.collect()
        except GradientLostError:
            self._apply_updates(self._all, 0)
            return
        self._whole.g[indices] = g
        for seen in np.unique(n_updates):
            self._apply_updates(np.sort(indices[n_updates == seen]), seen)

    def _bound_status(self, indices: Indices) -> BoundStatus:
        a, _, low, high, _ = self._whole.take(indices)
        return BoundStatus(indices, a < high, a > low)

    def _next_candidates(self, working_set: Indices, moved: Indices, change: Floats) -> None:
        update = GradientUpdate(self._bound_status(working_set), moved, change, self._request())
        indices, g, self.size = self._send(update)
        order = np.argsort(indices)
        self.rows, self._shrinking_slack = indices[order], math.inf
        self.variables = self._whole.take(self.rows)._replace(g=g[order])

    def _request(self) -> SelectionRequest:
        biases = [group.middle for group in groups_of(self.variables)]
        if len(biases) == 1 and self._whole.split < len(self._all):  # no candidate in the second
            biases *= 2
        return SelectionRequest(
            split=self._whole.split,
            biases=biases,
            shrinking_slack=self._shrinking_slack,
            shrink_threshold=self._options.shrink_threshold,
            quota=self._set_size // (2 * len(biases)),
            spread=self._options.spread,
        )

    def _send(self, update: GradientUpdate) -> Candidates:
        for _ in range(MOST_LOSSES_IN_A_ROW):
            self._updates.append((update.moved, update.change))
            try:
                return self._gradient.update(update)
            except GradientLostError:
                self._restart_gradient()
                update = update._replace(moved=update.moved[:0], change=update.change[:0])
        raise MemoryError("Workers keep losing their rows. Give them more memory, or add workers.")

    def _restart_gradient(self) -> None:
        """Rebuild the gradient from the one that it was started with, and the change of a since."""
        self._apply_updates(self._all, 0)
        self._updates.clear()
        self._gradient.start(self._bound_status(self._all), self._whole.g)

    def _apply_updates(self, rows: Indices, first_update: int) -> None:
        """Reconstruct g[rows] from the net change of a over the updates that it has not seen."""
        if first_update < len(self._updates):
            moved, changes = map(np.concatenate, zip(*self._updates[first_update:], strict=True))
            moved, positions = np.unique(moved, return_inverse=True)
            net_change = np.bincount(positions, changes, len(moved)).astype(np.float64)
            self._whole.g[rows] -= self._operator.matvec(rows, moved, net_change)
