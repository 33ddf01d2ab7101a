"""The solver's main loop: descend, check in float64, and change means when progress stops."""

import math

import numpy as np

from widemargin.core.certificate import Status
from widemargin.operators.base import Operator
from widemargin.operators.low_rank import low_rank_factor
from widemargin.solvers.qp.cost_model import SMALL_PROBLEM
from widemargin.solvers.qp.crossover import vertex_near_optimum
from widemargin.solvers.qp.decomposition import Descent, Outcome
from widemargin.solvers.qp.iterate import NEGLIGIBLE_ERROR, Iterate, Reading
from widemargin.solvers.qp.problem import Problem, Settings, Solution, Trail

# Descents aim under the goal by what a negligible error can add at both ends of the violation.
AIM = 1 - 2 * NEGLIGIBLE_ERROR
# Descents in a row that may end without halving the best violation. Each works on a shrunken
# set and may leave the dropped rows worse, so a few say nothing.
PATIENCE = 12


def solve(problem: Problem, operator: Operator, settings: Settings) -> Solution:
    """Minimise until the violation meets `tol` in float64, or say in the status why not."""
    trail = settings.trail or Trail()
    iterate = Iterate(problem, operator, settings.tol, trail)
    means, aim = _Means(iterate, settings), AIM
    while True:
        outcome = means.descend(aim)
        if outcome is Outcome.REACHED and operator.size <= SMALL_PROBLEM:
            means.descent.finish_exactly()
        reading = iterate.settle()
        if reading.violation + reading.rounding <= reading.goal:
            iterate.leave(trail)
            return iterate.solution(reading, "optimal")
        if limit := settings.limit_reached(iterate.steps):
            return iterate.solution(reading, limit)
        if not means.can_go_on(outcome, reading):
            return iterate.solution(reading, _obstacle(iterate, reading))
        aim = AIM * max(1 - reading.rounding / reading.goal, 0.1) if reading.goal else AIM


def _obstacle(iterate: Iterate, reading: Reading) -> Status:
    noise = max(reading.rounding, iterate.granularity(), iterate.problem.floor)
    return "precision_limit" if 2 * noise > reading.goal else "stalled"


class _Means:
    """What the solver can try, cheapest first: float32 SMO, float64, and Newton steps.

    Where K has low rank, the Newton steps start from an interior-point solution.
    """

    def __init__(self, iterate: Iterate, settings: Settings) -> None:
        self.descent, self._iterate, self._settings = Descent(iterate, settings), iterate, settings
        self._best_settled = math.inf

    def descend(self, aim: float) -> Outcome:
        """Descend until all variables, and not only the active ones, look optimal."""
        iterate, best, failures = self._iterate, math.inf, 0
        while True:
            before = iterate.variables.a.copy()
            with np.errstate(over="ignore", invalid="ignore"):
                outcome = self.descent.run(aim)
            reading = iterate.read()
            if math.isnan(reading.violation):
                iterate.restart(before)
                return Outcome.STUCK
            if outcome is not Outcome.REACHED or iterate.looks_optimal(reading, aim):
                return outcome
            failures = 0 if reading.violation < best / 2 else failures + 1
            best = min(best, reading.violation)
            if failures >= PATIENCE:
                return Outcome.STUCK

    def can_go_on(self, outcome: Outcome, reading: Reading) -> bool:
        """Change means unless the present ones still work. False if none is left."""
        if outcome is Outcome.REACHED and reading.violation < self._best_settled / 2:
            self._best_settled = reading.violation
            return True
        self._best_settled = math.inf
        if outcome is not Outcome.SLOW and self._iterate.raise_precision():
            return True
        effort = self.descent.effort
        was_smo, effort.uses_newton = not effort.uses_newton, True
        if self._iterate.operator.dtype == np.float32:
            self._iterate.raise_precision()
        if not effort.interior_is_due():
            return was_smo
        effort.has_used_interior = True
        self._jump_by_interior_point()
        return True

    def _jump_by_interior_point(self) -> None:
        iterate, settings = self._iterate, self._settings
        factor = low_rank_factor(iterate.operator, settings.spare_memory, settings.is_out_of_time)
        if factor is not None:
            a, iterate.steps = vertex_near_optimum(iterate.problem, factor, settings, iterate.steps)
            if a is not None:
                iterate.restart(a)
