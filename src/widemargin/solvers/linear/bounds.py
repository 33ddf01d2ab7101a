"""Primal and dual bounds on the optimum of a linear SVM: the stopping test and the certificate.

By weak duality, the optimum lies between the dual objective of any feasible multipliers a and the
primal objective of any weights u. f = u Z' are the decision values, as in `problem.py`.
"""

import math

import numpy as np

from widemargin.core.arrays import EPS, Floats
from widemargin.core.certificate import Certificate, Status
from widemargin.solvers.linear.problem import LinearProblem, Smoothing
from widemargin.solvers.stopping import Stopping


class PrimalDualBounds:
    """The best primal point and the best dual point that any method has found. Both start at 0.

    Their objectives are computed afresh from the points, so the rounding errors that build up in a
    method's running sums cannot reach them.

    Attributes
    ----------
    u, f, primal
        The best weights, their decision values and their objective.
    a, dual
        The best feasible multipliers and their objective.
    steps : int
        Passes of coordinate descent and Newton steps so far. The methods keep it up to date.
    """

    def __init__(self, problem: LinearProblem, stopping: Stopping) -> None:
        self.problem = problem
        self.stopping = stopping
        self.steps = 0
        self.u = np.zeros(problem.shape)
        self.a = np.zeros((problem.loss.n_outputs, problem.design.n_samples))
        self.f = np.zeros(self.a.shape)
        self.primal, self.dual = problem.loss.objective_terms(self.f, self.a)[0], 0.0

    @property
    def gap(self) -> float:
        return self.primal - self.dual

    def update_primal(self, u: Floats) -> Floats:
        """Keep u unless its objective is worse than the best. Either way, return its f."""
        f = self.problem.design.times(u)
        primal = self.problem.penalty(u) + self.problem.loss.objective_terms(f, self.a)[0]
        # In a tie within rounding the later point wins: it is the more refined one.
        if primal <= self.primal * (1 + 32 * EPS):
            self.u, self.f, self.primal = u.copy(), f, primal
        return f

    def update_dual(self, a: Floats) -> None:
        """Make a feasible, and keep it unless its objective is worse than the best.

        a must be within the loss's own bounds. This enforces the other constraints of the dual:
        sum(a) = 0 for a free intercept, and max|a Z| <= 1 for the L1 penalty.
        """
        problem = self.problem
        a = problem.loss.with_zero_sum(a) if problem.free_intercept else a.copy()
        negative_gradient = problem.design.transposed_times(a)
        if problem.l1_penalty:
            a /= max(np.abs(negative_gradient * problem.penalised).max(), 1)
            conjugate = 0.0
        else:
            conjugate = problem.penalty(negative_gradient)
        dual = problem.loss.objective_terms(self.f, a)[1] - conjugate
        if dual >= self.dual:
            self.a, self.dual = a, dual

    def gap_is_within(self, tol: float) -> bool:
        """The stopping test: gap <= tol * primal, with up to half of `tol` left for rounding."""
        if not self.gap <= tol * self.primal:
            return False
        return self.gap <= max(tol - self.rounding(), tol / 2) * self.primal

    def limit_reached(self) -> bool:
        """Whether the steps or the time have run out."""
        return self.stopping.limit_reached(self.steps) is not None

    def report(self, gap: float, primal: float) -> None:
        """Pass a method's estimate of the gap to the progress bar."""
        self.stopping.report(gap / (self.stopping.tol * primal) if primal else 0.0)

    def rounding(self) -> float:
        """Estimate how far the rounding errors of f and of a Z may move the relative gap."""
        problem, loss = self.problem, self.problem.loss
        a_sizes = np.abs(self.a).sum(axis=0)
        sample_norms = np.sqrt(problem.design.squared_norms)
        gradient_error = EPS * float(np.linalg.norm(a_sizes * sample_norms))
        if problem.l1_penalty:
            dual_error = gradient_error * np.abs(self.u).sum()
        else:
            dual_error = gradient_error * (float(np.linalg.norm(self.u)) + gradient_error)
        # At a kink, an error in f meets the full slope of the loss, whatever the multiplier is.
        slopes = a_sizes if loss.is_smooth else loss.costs * (a_sizes > 0)
        primal_error = EPS * np.linalg.norm(slopes * (np.abs(self.f).max(axis=0) + loss.scale))
        return float(primal_error + dual_error) / self.primal if self.primal else 0.0

    def certificate(self) -> Certificate:
        """Return the two objectives, with the status that their gap and its rounding justify."""
        rounding = self.rounding()
        return Certificate(
            self.primal, self.dual, self._kkt_violation(), rounding, self._status(rounding)
        )

    def _status(self, rounding: float) -> Status:
        tol = self.stopping.tol
        if self.gap_is_within(tol):
            return "optimal" if 2 * rounding <= tol else "precision_limit"
        # `rounding` is only an estimate, so it is cleared of blame only when far under tol.
        cause: Status = "stalled" if 100 * rounding <= tol else "precision_limit"
        return self.stopping.limit_reached(self.steps) or cause

    def _kkt_violation(self) -> float:
        """Return the most that a unit projected gradient step on the dual would move a / cost."""
        loss = self.problem.loss
        stepped = loss.multipliers(self.f, Smoothing(self.a, 1.0))[0]
        # A squared loss has a = 2 cost * distance, so halving gives the units of f.
        violation = float((np.abs(stepped - self.a) / loss.costs).max()) / (1 + loss.is_smooth)
        return math.inf if math.isnan(violation) else violation
