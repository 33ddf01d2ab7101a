"""The active set of a problem whose gradient is kept on a cluster, beside the rows."""

import math

import numpy as np

from widemargin.core.arrays import Floats, Indices
from widemargin.core.jit import callback
from widemargin.operators.base import Operator
from widemargin.operators.distributed import (
    BoundStatus,
    Candidates,
    DistributedGradient,
    GradientLostError,
    GradientUpdate,
    SelectionRequest,
)
from widemargin.operators.requests import TaskOperators
from widemargin.solvers.qp.kkt import biases_of, groups_of
from widemargin.solvers.qp.options import QPOptions
from widemargin.solvers.qp.problem import Variables

# Each loss of the gradient is a worker's death, or a partition that Dask has spilled to disk.
MOST_LOSSES_IN_A_ROW = 5


class DistributedActiveSet:
    """The Python side of an `ActiveSet`. It holds views of the solver's variables for one run.

    The solver sees only the candidates: the last working set, and the worst violators. The
    variables at each group's m and M are among them, so they show the KKT violation of all active
    variables. The workers shrink. `set_size` is the size of a working set.

    Attributes
    ----------
    candidates : Candidates
        In ascending order.
    """

    def __init__(
        self,
        whole: Variables,
        operator: Operator,
        options: QPOptions,
        gradient: DistributedGradient,
        set_size: int,
    ) -> None:
        self._whole, self._operator, self._options = whole, operator, options
        self._all, self._gradient, self._set_size = np.arange(len(whole.a)), gradient, set_size
        # The variables that each update moved, and by how much, since the gradient was started.
        self._updates: list[tuple[Indices, Floats]] = []
        gradient.start(self._bound_status(self._all), whole.g.copy())
        self.update(self._all[:0], np.empty(0), biases_of(groups_of(whole)), math.inf)

    def update(
        self, working_set: Indices, new: Floats, biases: tuple[float, float], slack: float
    ) -> None:
        """Set a[working_set] = new, have the workers shrink by `slack`, and get new candidates."""
        change = new - self._whole.a[working_set]
        self._whole.a[working_set] = new
        status, request = self._bound_status(working_set), self._request(biases, slack)
        update = GradientUpdate(status, working_set[change != 0], change[change != 0], request)
        indices, g, n_active = self._send(update)
        order = np.argsort(indices)
        self.candidates = Candidates(indices[order], g[order], n_active)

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
        a, _, low, high, _ = self._whole
        return BoundStatus(indices, a[indices] < high[indices], a[indices] > low[indices])

    def _request(
        self, both_biases: tuple[float, float], shrinking_slack: float
    ) -> SelectionRequest:
        biases = list(both_biases[: 1 + (self._whole.split < len(self._all))])
        return SelectionRequest(
            split=self._whole.split,
            biases=biases,
            shrinking_slack=shrinking_slack,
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
        self._gradient.start(self._bound_status(self._all), self._whole.g.copy())

    def _apply_updates(self, rows: Indices, first_update: int) -> None:
        """Reconstruct g[rows] from the net change of a over the updates that it has not seen."""
        if first_update < len(self._updates):
            moved, changes = map(np.concatenate, zip(*self._updates[first_update:], strict=True))
            moved, positions = np.unique(moved, return_inverse=True)
            net_change = np.bincount(positions, changes, len(moved)).astype(np.float64)
            self._whole.g[rows] -= self._operator.matvec(rows, moved, net_change)


@callback
def distribute_gradient(
    operators: TaskOperators, samples: Indices, whole: Variables, set_size: int, options: QPOptions
) -> bool:
    """Hand the gradient to the workers, if the operator has any."""
    operator = operators.between(samples)
    gradient = operator.distributed_gradient(np.arange(len(samples)))
    if gradient:
        operators.solver_state = DistributedActiveSet(whole, operator, options, gradient, set_size)
    return bool(gradient)


@callback
def request_candidates(operators: TaskOperators) -> Candidates:
    candidates: Candidates = operators.solver_state.candidates
    return candidates


@callback
def send_update(
    operators: TaskOperators,
    working_set: Indices,
    new: Floats,
    biases: tuple[float, float],
    shrinking_slack: float,
) -> None:
    operators.solver_state.update(working_set.copy(), new, biases, shrinking_slack)


@callback
def collect_gradient(operators: TaskOperators) -> None:
    operators.solver_state.reconstruct_gradient()
    del operators.solver_state
