"""Shrinking: work on the variables that may still move, and catch the others up later."""

import numpy as np

from widemargin.backends.dask.gradient import SHRINK_WORTHWHILE
from widemargin.core.arrays import Floats, Indices
from widemargin.operators.base import Operator
from widemargin.solvers.qp.kkt import Group, near_violation
from widemargin.solvers.qp.problem import Variables


class ActiveSet:
    """`variables` are those of `whole` at `rows`. `whole` is current again after `restore`."""

    def __init__(self, whole: Variables, operator: Operator) -> None:
        self._whole, self._operator = whole, operator
        self.rows, self.variables = np.arange(len(whole.a)), whole
        self.size = len(whole.a)
        # For each shrinking: the rows dropped, the rows kept, and the kept rows' a at the time.
        self._dropped: list[tuple[Indices, Indices, Floats]] = []

    def move(self, chosen: Indices, new: Floats) -> float:
        """Set a[chosen], update the gradient, and return by how much the objective fell."""
        a, g = self.variables.a, self.variables.g
        change = new - a[chosen]
        changed = change != 0
        moved, change = chosen[changed], change[changed]
        a[chosen] = new
        if not len(moved):
            return 0.0
        before = g[moved]
        g -= self._operator.matvec(self.rows, self.rows[moved], change)
        return float((change * (before + g[moved])).sum()) / 2

    def shrink(self, groups: list[Group], slack: float) -> bool:
        """Drop the variables further than `slack` from violating, if they are many."""
        keep = near_violation(self.variables, groups, slack)
        if np.count_nonzero(keep) > SHRINK_WORTHWHILE * len(keep):
            return False
        self._write_back()
        dropped, kept = self.rows[~keep], np.flatnonzero(keep)
        self.rows, self.variables = self.rows[kept], self.variables.take(kept)
        self._dropped.append((dropped, self.rows, self.variables.a.copy()))
        self.size = len(kept)
        return True

    def restore(self) -> None:
        """Update each dropped row from the net change of a since it was dropped."""
        self._write_back()
        for dropped, kept, then in self._dropped:
            change = self._whole.a[kept] - then
            moved = np.flatnonzero(change)
            self._whole.g[dropped] -= self._operator.matvec(dropped, kept[moved], change[moved])

    def _write_back(self) -> None:
        if self._dropped:
            self._whole.a[self.rows], self._whole.g[self.rows] = self.variables.a, self.variables.g
