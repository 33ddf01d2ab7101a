"""The solver's main loop: descend, check in float64, and change means when progress stops."""

import math

import numpy as np

from widemargin.core.certificate import Status
from widemargin.operators.base import Operator
from widemargin.operators.low_rank import low_rank_factor
from widemargin.solvers.qp.cost_model import SMALL_PROBLEM
from widemargin.solvers.qp.crossover import interior_point_vertex
from widemargin.solvers.qp.decomposition import Decomposition, Outcome
from widemargin.solvers.qp.iterate import NEGLIGIBLE_ERROR, Iterate, KKTResidual
from widemargin.solvers.qp.options import QPSettings
from widemargin.solvers.qp.problem import Problem, Solution, WarmStart

# Descents aim under the goal by what a negligible error can add at both ends of the violation.
AIM = 1 - 2 * NEGLIGIBLE_ERROR
# Descents in a row that may end without halving the best violation. Each works on a shrunken
# set and may leave the dropped rows worse, so a few say nothing.
PATIENCE = 12


def solve(problem: Problem, operator: Operator, settings: QPSettings) -> Solution:
    """Minimise until the violation meets `tol` in float64, or say in the status why not."""
    warm_start = settings.warm_start or WarmStart()
    iterate = Iterate(problem, operator, settings.tol, warm_start)
    strategy, aim = _Strategy(iterate, settings), AIM
    while True:
        outcome = strategy.descend(aim)
        if outcome is Outcome.REACHED and operator.size <= SMALL_PROBLEM:
            strategy.decomposition.finish_exactly()
        residual = iterate.recompute_gradient()
        if residual.violation + residual.rounding <= residual.goal:
            iterate.leave(warm_start)
            return iterate.solution(residual, "optimal")
        if limit := settings.limit_reached(iterate.steps):
            return iterate.solution(residual, limit)
        if not strategy.can_go_on(outcome, residual):
            return iterate.solution(residual, _obstacle(iterate, residual))
        aim = AIM * max(1 - residual.rounding / residual.goal, 0.1) if residual.goal else AIM


def _obstacle(iterate: Iterate, residual: KKTResidual) -> Status:
    noise = max(residual.rounding, iterate.granularity(), iterate.problem.floor)
    return "precision_limit" if 2 * noise > residual.goal else "stalled"


class _Strategy:
    """What the solver can try, cheapest first: float32 SMO, float64, and Newton steps.

    Where K has low rank, the Newton steps start from an interior-point solution.
    """

    def __init__(self, iterate: Iterate, settings: QPSettings) -> None:
        self.decomposition, self._iterate, self._settings = (
            Decomposition(iterate, settings),
            iterate,
            settings,
        )
        self._best_violation = math.inf

    def descend(self, aim: float) -> Outcome:
        """Descend until all variables, and not only the active ones, look optimal."""
        iterate, best, failures = self._iterate, math.inf, 0
        while True:
            before = iterate.variables.a.copy()
            with np.errstate(over="ignore", invalid="ignore"):
                outcome = self.decomposition.run(aim)
            residual = iterate.read()
            if math.isnan(residual.violation):
                iterate.restart(before)
                return Outcome.STUCK
            if outcome is not Outcome.REACHED or iterate.looks_optimal(residual, aim):
                return outcome
            failures = 0 if residual.violation < best / 2 else failures + 1
            best = min(best, residual.violation)
            if failures >= PATIENCE:
                return Outcome.STUCK

    def can_go_on(self, outcome: Outcome, residual: KKTResidual) -> bool:
        """Change means unless the present ones still work. False if none is left."""
        if outcome is Outcome.REACHED and residual.violation < self._best_violation / 2:
            self._best_violation = residual.violation
            return True
        self._best_violation = math.inf
        if outcome is not Outcome.SLOW and self._iterate.raise_precision():
            return True
        cost_model = self.decomposition.cost_model
        was_smo, cost_model.uses_newton = not cost_model.uses_newton, True
        if self._iterate.operator.dtype == np.float32:
            self._iterate.raise_precision()
        if not cost_model.interior_is_due():
            return was_smo
        cost_model.has_used_interior = True
        self._jump_by_interior_point()
        return True

    def _jump_by_interior_point(self) -> None:
        iterate, settings = self._iterate, self._settings
        factor = low_rank_factor(iterate.operator, settings.factor_memory, settings.is_out_of_time)
        if factor is not None:
            a, iterate.steps = interior_point_vertex(
                iterate.problem, factor, settings, iterate.steps
            )
            if a is not None:
                iterate.restart(a)
