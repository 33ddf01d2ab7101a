"""Dual coordinate descent with shrinking: the fastest means on wide, well-scaled data like text.

A free intercept asks for sum(a) = 0, which steps in one variable cannot keep. So the sweeps
treat it as a penalised one, about a centre that follows it: an augmented Lagrangian.
"""

import math

import numpy as np

from widemargin.core.arrays import Mask
from widemargin.data.design import ENTRIES_PER_CALL
from widemargin.solvers.linear.bounds import PrimalDualBounds
from widemargin.solvers.linear.problem import Sweep

# Between checks of all rows, the gap among the active ones falls by this factor.
ROUND_REDUCTION = 0.03
# A multiplier is set aside when it is held at a bound by this many typical moves of f.
SLACK = 1.0
# A sweep costs at least this many entries, in Python's own time.
SWEEP_OVERHEAD = 2e4


class CoordinateDescent:
    def __init__(self, bounds: PrimalDualBounds, budget: float) -> None:
        """`budget` is the passes over the data after which another method is the better bet."""
        self._bounds, self._problem, self._budget = bounds, bounds.problem, budget
        self.u, self.a = np.zeros(bounds.u.shape), bounds.a.copy()
        if self.a.any():
            self.u = self._problem.design.transposed_times(self.a)
            self.u[:, -1] += self._problem.free_intercept * bounds.u[:, -1]
        self._passes = self._visits = 0.0
        self._slack, self._random = math.inf, np.random.default_rng(0)

    def run(self, tol: float) -> None:
        bounds, active = self._bounds, np.ones(self.a.shape, np.bool_)
        primal, gap = bounds.primal, bounds.gap
        while not bounds.is_closed(tol) and self._may_go_on():
            self._sweep_until(max(ROUND_REDUCTION * gap, min(0.7 * tol * primal, gap / 2)), active)
            f = bounds.offer_primal(self.u)
            primal, gap = self._problem.row_gap(self.u, f, self.a)
            if gap <= tol * primal or not self._may_go_on():
                bounds.offer_dual(self.a)
            bounds.report(gap, primal)
            active = self._problem.loss.may_move(f, self.a, self._slack)
            self._passes += 1

    def _may_go_on(self) -> bool:
        return self._passes < self._budget and not self._bounds.is_out_of_budget()

    def _sweep_until(self, target: float, active: Mask) -> None:
        gap = math.inf
        while gap > target and self._may_go_on():
            gap = self._sweep(active)
            if self._problem.free_intercept:
                self.u[:, -1] += self._problem.design.intercept_scaling * self.a.sum(axis=1)

    def _sweep(self, active: Mask) -> float:
        design, count = self._problem.design, np.count_nonzero(active)
        order = self._random.permutation(np.flatnonzero(active.any(axis=0)))
        share, totals = count / active.size, np.zeros(2)
        step = max(1, int(design.n_samples * ENTRIES_PER_CALL / design.entries / len(active)))
        for first in range(0, len(order), step):
            sweep = Sweep(order[first : first + step], self.u, self.a, active, self._slack)
            totals += self._problem.loss.sweep(design, sweep)
            if self._bounds.stopping.is_out_of_time():
                break
        self._slack = SLACK * math.sqrt(totals[1] / max(count, 1))
        self._passes += 2 * share + SWEEP_OVERHEAD / design.entries / len(active)
        self._visits += share
        self._bounds.steps = math.ceil(self._visits)
        return float(totals[0])
