"""The best primal and dual points so far. The optimum lies between their objectives."""

import math

import numpy as np

from widemargin.core.arrays import EPS, Floats
from widemargin.core.certificate import Certificate, Status
from widemargin.solvers.linear.problem import LinearProblem, Smoothing
from widemargin.solvers.stopping import Stopping


class PrimalDualBounds:
    """Both objectives are computed afresh from the points, so no solver's drift reaches them."""

    def __init__(self, problem: LinearProblem, stopping: Stopping) -> None:
        self.problem, self.stopping, self.steps = problem, stopping, 0
        self.u, self.a = (
            np.zeros(problem.shape),
            np.zeros((problem.shape[0], problem.design.n_samples)),
        )
        self.f, self.dual = np.zeros(self.a.shape), 0.0
        self.primal = problem.loss.values(self.f, self.a)[0]

    @property
    def gap(self) -> float:
        return self.primal - self.dual

    def offer_primal(self, u: Floats) -> Floats:
        """Keep u unless it is worse than the best. Returns its f."""
        f = self.problem.design.times(u)
        primal = self.problem.penalty(u) + self.problem.loss.values(f, self.a)[0]
        if primal <= self.primal * (1 + 32 * EPS):
            self.u, self.f, self.primal = u.copy(), f, primal
        return f

    def offer_dual(self, a: Floats) -> None:
        """Make a feasible, and keep it unless it is worse than the best."""
        problem = self.problem
        a = problem.loss.balanced(a) if problem.free_intercept else a.copy()
        negative_gradient = problem.design.transposed_times(a)
        if problem.lasso:  # whose dual asks for |a Z| <= 1
            a /= max(np.abs(negative_gradient * problem.penalised).max(), 1)
        dual = problem.loss.values(self.f, a)[1] - (
            0 if problem.lasso else problem.penalty(negative_gradient)
        )
        if dual >= self.dual:
            self.a, self.dual = a, dual

    def is_closed(self, tol: float) -> bool:
        """Whether the gap is within `tol`, with room for rounding unless that takes all of it."""
        if not self.gap <= tol * self.primal:
            return False
        return self.gap <= max(tol - self.rounding(), tol / 2) * self.primal

    def is_out_of_budget(self) -> bool:
        return self.stopping.limit_reached(self.steps) is not None

    def report(self, gap: float, primal: float) -> None:
        self.stopping.report(gap / (self.stopping.tol * primal) if primal else 0.0)

    def rounding(self) -> float:
        """How far rounding, of f and of a Z, may move the relative gap."""
        problem, sizes = self.problem, np.abs(self.a).sum(axis=0)
        lengths, norm = np.sqrt(problem.design.squared_norms), float(np.linalg.norm(self.u))
        in_pull = EPS * float(np.linalg.norm(sizes * lengths))
        in_dual = in_pull * (np.abs(self.u).sum() if problem.lasso else norm + in_pull)
        prices = sizes if problem.loss.is_smooth else problem.loss.costs * (sizes > 0)
        in_primal = EPS * np.linalg.norm(prices * (np.abs(self.f).max(axis=0) + problem.loss.scale))
        return float(in_primal + in_dual) / self.primal if self.primal else 0.0

    def certificate(self) -> Certificate:
        tol, rounding, loss = self.stopping.tol, self.rounding(), self.problem.loss
        status: Status = "precision_limit" if not 2 * rounding <= tol else "optimal"
        if not self.is_closed(tol):
            obstacle: Status = "stalled" if 100 * rounding <= tol else "precision_limit"
            status = self.stopping.limit_reached(self.steps) or obstacle
        # How far a unit step along the dual's gradient would move a / cost, within its bounds.
        stepped = loss.multipliers(self.f, Smoothing(self.a, 1.0))[0]
        violation = float((np.abs(stepped - self.a) / loss.costs).max()) / (1 + loss.is_smooth)
        violation = math.inf if math.isnan(violation) else violation
        return Certificate(self.primal, self.dual, violation, rounding, status)
