"""The active set of a problem whose gradient is kept with its rows, elsewhere."""

import math

import numpy as np

from widemargin.core.arrays import Floats, Indices
from widemargin.operators.base import Operator
from widemargin.operators.distributed import BoundStatus, GradientLostError, Move, Request
from widemargin.solvers.qp.kkt import Group, groups_of
from widemargin.solvers.qp.problem import Variables
from widemargin.solvers.qp.shrinking import ActiveSet

# Each loss is a worker's death, or a part that Dask has spilled to disk.
MOST_LOSSES_IN_A_ROW = 5


class DistributedActiveSet(ActiveSet):
    """`variables` are only the candidates: the last working set, and the worst violators.

    The extremes of each group are among them, so they show the violation of all `size` variables.
    """

    def __init__(self, whole: Variables, operator: Operator, set_size: int) -> None:
        super().__init__(whole, operator)
        self._all, self._keeper, self._set_size = self.rows, operator.keeper(self.rows), set_size
        self._slack = math.inf
        # The variables that each move changed, and by how much, since the keeper was started.
        self._moves: list[tuple[Indices, Floats]] = []
        self._keeper.start(self._standing(self._all), whole.g)
        self._step(self._all[:0], self._all[:0], np.empty(0))

    def move(self, chosen: Indices, new: Floats) -> float:
        change, numbers = new - self.variables.a[chosen], self.rows[chosen]
        before, moved = self.variables.g[chosen], change != 0
        self._whole.a[numbers] = new
        self._step(numbers, numbers[moved], change[moved])
        return (
            float((change * (before + self.variables.g[np.searchsorted(self.rows, numbers)])).sum())
            / 2
        )

    def shrink(self, groups: list[Group], slack: float) -> bool:
        """The keeper does it, with the next move."""
        self._slack = slack
        return False

    def restore(self) -> None:
        try:
            numbers, g, seen = self._keeper.collect()
        except GradientLostError:
            self._catch_up(self._all, 0)
            return
        self._whole.g[numbers] = g
        for moves in np.unique(seen):
            self._catch_up(np.sort(numbers[seen == moves]), moves)

    def _standing(self, numbers: Indices) -> BoundStatus:
        a, _, low, high, _ = self._whole.take(numbers)
        return BoundStatus(numbers, a < high, a > low)

    def _step(self, chosen: Indices, moved: Indices, change: Floats) -> None:
        middles = [group.middle for group in groups_of(self.variables)]
        middles *= 1 + (len(middles) == 1 and self._whole.split < len(self._all))
        request = Request(
            self._whole.split, middles, self._slack, self._set_size // (2 * len(middles))
        )
        for _ in range(MOST_LOSSES_IN_A_ROW):
            self._moves.append((moved, change))
            try:
                numbers, g, self.size = self._keeper.step(
                    Move(self._standing(chosen), moved, change, request)
                )
                break
            except GradientLostError:
                self._rebuild()
                moved, change = moved[:0], change[:0]
        else:
            raise MemoryError(
                "Workers keep losing their rows. Give them more memory, or add workers."
            )
        order, self._slack = np.argsort(numbers), math.inf
        self.rows = numbers[order]
        self.variables = self._whole.take(self.rows)._replace(g=g[order])

    def _rebuild(self) -> None:
        """From the gradient that the keeper was started with, and the change of a since."""
        self._catch_up(self._all, 0)
        self._moves.clear()
        self._keeper.start(self._standing(self._all), self._whole.g)

    def _catch_up(self, rows: Indices, seen: int) -> None:
        if seen < len(self._moves):
            moved, changes = map(np.concatenate, zip(*self._moves[seen:], strict=True))
            moved, positions = np.unique(moved, return_inverse=True)
            net = np.bincount(positions, changes, len(moved)).astype(np.float64)
            self._whole.g[rows] -= self._operator.matvec(rows, moved, net)
