"""The solver's outer loop: optimise, recompute the gradient, test, and escalate if need be.

The work is done by `Decomposition`, and the stopping test is `kkt.passes_stopping_test`.
"""

import math

import numpy as np

from widemargin.core.certificate import Status
from widemargin.operators.base import Operator
from widemargin.operators.low_rank import low_rank_factor
from widemargin.solvers.qp.crossover import interior_point_vertex
from widemargin.solvers.qp.decomposition import Decomposition, Outcome
from widemargin.solvers.qp.iterate import Iterate
from widemargin.solvers.qp.kkt import KKTResidual, passes_stopping_test
from widemargin.solvers.qp.options import QPOptions, QPSettings
from widemargin.solvers.qp.problem import Problem, Solution, WarmStart


def solve(
    problem: Problem, operator: Operator, settings: QPSettings, warm_start: WarmStart | None = None
) -> Solution:
    """Solve the problem, with K given by `operator`, until the KKT violation is within `tol`.

    If that cannot be reached, the solution is still feasible, and its status says why: "max_iter",
    "max_time", "precision_limit" or "stalled". To solve a series of problems on the same rows, pass
    each solution's `warm_start` to the next solve. No warm start is ever changed.
    """
    options = settings.options
    iterate = Iterate(problem, operator, settings.tol, warm_start or WarmStart(), options)
    strategy = _Strategy(iterate, settings)
    tol_share = _tol_share(0.0, settings.tol, options)
    while True:
        outcome = strategy.optimise(tol_share)
        if outcome is Outcome.TARGET_REACHED and operator.size <= options.small_problem:
            strategy.decomposition.finish_exactly()
        residual = iterate.recompute_gradient()
        if passes_stopping_test(residual):
            return iterate.solution(residual, "optimal", iterate.as_warm_start())
        if limit := settings.limit_reached(iterate.steps):
            return iterate.solution(residual, limit, warm_start)
        if not strategy.continue_or_escalate(outcome, residual):
            return iterate.solution(residual, _failure_status(iterate, residual), warm_start)
        tol_share = _tol_share(residual.rounding, residual.tol, options)


def _tol_share(rounding: float, tol: float, options: QPOptions) -> float:
    """The share of the tolerance to aim at, so that the stopping test passes despite rounding.

    It leaves room for a negligible error in both m and M, and for the rounding last measured.
    """
    share = 1 - 2 * options.negligible_error
    return share * max(1 - rounding / tol, options.min_tol_share) if tol else share


def _failure_status(iterate: Iterate, residual: KKTResidual) -> Status:
    """Why no method got further: "precision_limit" if rounding explains it, else "stalled"."""
    noise = max(residual.rounding, iterate.gradient_resolution(), iterate.problem.floor)
    return "precision_limit" if 2 * noise > residual.tol else "stalled"


class _Strategy:
    """Runs the decomposition method, and escalates when it stops making progress.

    The order is cheapest first: SMO on float32 kernel values, SMO at higher precision, and
    active-set Newton. Where K has low rank, Newton may restart from an interior-point solution.
    """

    def __init__(self, iterate: Iterate, settings: QPSettings) -> None:
        self.decomposition = Decomposition(iterate, settings)
        self._iterate = iterate
        self._settings = settings
        self._best_violation = math.inf

    def optimise(self, tol_share: float) -> Outcome:
        """Repeat runs of the decomposition until all variables, shrunk ones too, look optimal.

        Each run starts with every variable active, so this is where shrinking is undone.
        """
        iterate, options = self._iterate, self._settings.options
        best_violation = math.inf
        idle_runs = 0
        while True:
            before = iterate.variables.a.copy()
            with np.errstate(over="ignore", invalid="ignore"):
                outcome = self.decomposition.run(tol_share)
            residual = iterate.kkt_residual()
            if math.isnan(residual.violation):  # the gradient overflowed at this precision
                iterate.restart(before)
                return Outcome.STALLED
            if outcome is not Outcome.TARGET_REACHED or iterate.looks_optimal(residual, tol_share):
                return outcome
            has_improved = residual.violation < options.required_reduction * best_violation
            idle_runs = 0 if has_improved else idle_runs + 1
            best_violation = min(best_violation, residual.violation)
            if idle_runs >= options.max_idle_runs:
                return Outcome.STALLED

    def continue_or_escalate(self, outcome: Outcome, residual: KKTResidual) -> bool:
        """After a failed stopping test, choose how to go on. Return False if no way is left.

        If the last attempt converged and halved the KKT violation, nothing changes. Otherwise
        escalate: a higher precision, then active-set Newton, then the interior point. An attempt
        that was only slow goes straight to Newton, because precision is not what it lacks.
        """
        required = self._settings.options.required_reduction * self._best_violation
        if outcome is Outcome.TARGET_REACHED and residual.violation < required:
            self._best_violation = residual.violation
            return True
        self._best_violation = math.inf
        if outcome is not Outcome.SLOW and self._iterate.raise_precision():
            return True
        cost_model = self.decomposition.cost_model
        was_smo = not cost_model.uses_newton
        cost_model.uses_newton = True
        if self._iterate.operator.dtype == np.float32:  # Newton needs float64 blocks
            self._iterate.raise_precision()
        if not cost_model.interior_point_is_due():
            return was_smo
        cost_model.has_used_interior_point = True
        self._restart_from_interior_point()
        return True

    def _restart_from_interior_point(self) -> None:
        """Move to the interior-point solution, if K has a low-rank factor and the method works."""
        iterate, settings = self._iterate, self._settings
        factor = low_rank_factor(iterate.operator, settings.factor_memory, settings.is_out_of_time)
        if factor is not None:
            a, iterate.steps = interior_point_vertex(
                iterate.problem, factor, settings, iterate.steps, settings.options
            )
            if a is not None:
                iterate.restart(a)
