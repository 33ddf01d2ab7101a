"""Dual coordinate descent with shrinking: the fastest method on wide, well-scaled data like text.

It maximises the dual of the L2 problem in one sample's multipliers a at a time, and keeps the
weights u = a Z up to date, so a step reads one row of Z. This file has the outer loops; the step
itself is each loss's `coordinate_pass`. See Hsieh, Chang, Lin, Keerthi and Sundararajan, "A dual
coordinate descent method for large-scale linear SVM", ICML 2008.

A free intercept asks for sum(a) = 0, which a step in one variable cannot keep. So a pass penalises
the intercept's distance from a centre, and after each pass the centre moves to the intercept. That
is an augmented Lagrangian for the constraint.
"""

import math

import numpy as np

from widemargin.core.arrays import Mask
from widemargin.data.design import ENTRIES_PER_CALL
from widemargin.solvers.linear.bounds import PrimalDualBounds
from widemargin.solvers.linear.options import DEFAULT_LINEAR_OPTIONS, LinearOptions
from widemargin.solvers.linear.problem import CoordinatePass


class DualCoordinateDescent:
    """Improves `bounds`, starting from its multipliers.

    It gives up after the work of `max_passes` passes over the data, so that a method that does not
    depend on conditioning can take over.
    """

    def __init__(
        self,
        bounds: PrimalDualBounds,
        max_passes: float,
        options: LinearOptions = DEFAULT_LINEAR_OPTIONS,
    ) -> None:
        self._bounds = bounds
        self._problem = bounds.problem
        self._max_passes = max_passes
        self._options = options
        self.u, self.a = np.zeros(bounds.u.shape), bounds.a.copy()
        if self.a.any():
            self.u = self._problem.design.transposed_times(self.a)
            self.u[:, -1] += self._problem.free_intercept * bounds.u[:, -1]
        # All the work so far, in passes; and the mean number of visits to a multiplier.
        self._passes = self._visits = 0.0
        self._shrinking_threshold = math.inf
        self._random = np.random.default_rng(0)

    def run(self, tol: float) -> None:
        """Alternate passes over the active set with checks of all samples, which rebuild it."""
        bounds, options = self._bounds, self._options
        active = np.ones(self.a.shape, np.bool_)
        primal, gap = bounds.primal, bounds.gap
        while not bounds.gap_is_within(tol) and self._may_go_on():
            final_target = min(options.loss_gap_share * tol * primal, gap / 2)
            self._descend_until(max(options.gap_reduction_per_check * gap, final_target), active)
            f = bounds.update_primal(self.u)
            primal, gap = self._problem.primal_and_loss_gap(self.u, f, self.a)
            # The dual bound costs another pass, so it waits until it may end the solve.
            if gap <= tol * primal or not self._may_go_on():
                bounds.update_dual(self.a)
            bounds.report(gap, primal)
            active = self._problem.loss.active_mask(f, self.a, self._shrinking_threshold)
            self._passes += 1

    def _may_go_on(self) -> bool:
        return self._passes < self._max_passes and not self._bounds.limit_reached()

    def _descend_until(self, target_gap: float, active: Mask) -> None:
        """Make passes until the duality gap of the active multipliers is at most `target_gap`."""
        gap = math.inf
        while gap > target_gap and self._may_go_on():
            gap = self._pass(active)
            if self._problem.free_intercept:  # the update of the augmented Lagrangian
                self.u[:, -1] += self._problem.design.intercept_scaling * self.a.sum(axis=1)

    def _pass(self, active: Mask) -> float:
        """Visit the active samples in random order, shrink `active`, and return their gap."""
        design, options = self._problem.design, self._options
        n_active, n_outputs = int(np.count_nonzero(active)), len(active)
        order = self._random.permutation(np.flatnonzero(active.any(axis=0)))
        per_call = max(1, int(design.n_samples * ENTRIES_PER_CALL / design.entries / n_outputs))
        totals = np.zeros(2)
        for first in range(0, len(order), per_call):
            samples = order[first : first + per_call]
            state = CoordinatePass(samples, self.u, self.a, active, self._shrinking_threshold)
            totals += self._problem.loss.coordinate_pass(design, state)
            if self._bounds.stopping.is_out_of_time():
                break
        gap, squared_changes = totals
        typical_change = math.sqrt(squared_changes / max(n_active, 1))
        self._shrinking_threshold = options.shrinking_margin * typical_change
        active_share = n_active / active.size
        # A step reads its row twice: for f, and to update u.
        self._passes += 2 * active_share + options.pass_overhead / design.entries / n_outputs
        self._visits += active_share
        self._bounds.steps = math.ceil(self._visits)
        return float(gap)
