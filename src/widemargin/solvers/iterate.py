"""A solver's current point, and how far its gradient can be trusted."""

import numpy as np

from widemargin.core.arrays import EPS, Floats, Indices
from widemargin.kernels.operator import Operator, error_growth
from widemargin.solvers.problem import Problem, Variables
from widemargin.solvers.violation import Group, groups_of, within_reach, worst_violation

# An error under this fraction of the goal is not worth a pass at higher precision.
NEGLIGIBLE_ERROR = 0.04


class Iterate:
    """`errors` estimates, for each variable, how far g was off when last settled."""

    def __init__(self, problem: Problem, operator: Operator) -> None:
        self.problem, self.operator, self.steps = problem, operator, 0
        self._all = np.arange(len(problem.p))
        self.restart(problem.start)

    def restart(self, a: Floats) -> None:
        """Move to `a`, and compute the gradient afresh."""
        problem, support = self.problem, np.flatnonzero(a)
        self.variables = Variables(a.copy(), problem.p.copy(), problem.low, problem.high, problem.split)
        self._settled, self.errors = np.zeros(len(a)), EPS * np.abs(problem.p)
        if len(support):
            self.variables.g[:] -= self.operator.matvec(self._all, support, a[support])

    def raise_precision(self) -> bool:
        """Go on with a finer operator, if there is one."""
        finer = self.operator.finer()
        if finer is None:
            return False
        self.operator = finer
        self.restart(self.variables.a)
        return True

    def drift(self, rows: Indices) -> Floats:
        """The error that g has gathered since it was last settled."""
        change = self.variables.a - self._settled
        moved = np.flatnonzero(change)
        return self.operator.error(rows, moved, change[moved])

    def settle(self, goal: float) -> None:
        """Recompute, precisely enough for `goal`, each gradient that could decide the violation."""
        self.errors += self.drift(self._all)
        self._settled = self.variables.a.copy()
        fresh = np.zeros(len(self._all), np.bool_)
        if self.operator.dtype == np.float32:
            fresh = self.errors <= NEGLIGIBLE_ERROR * goal
        while True:
            doubtful = within_reach(self.variables, groups_of(self.variables), self.errors + goal)
            # Support vectors at a bound do not decide the violation, but do enter the objectives.
            doubtful |= (self.variables.a != 0) & (self.errors > 10 * goal)
            rows = np.flatnonzero(doubtful & ~fresh)
            if not len(rows):
                return
            self._recompute(rows, NEGLIGIBLE_ERROR * goal)
            fresh[rows] = True

    def _recompute(self, rows: Indices, negligible: float) -> None:
        support = np.flatnonzero(self.variables.a)
        operator, weights, at = self.operator, self.variables.a[support], rows
        errors = operator.error(rows, support, weights)
        if operator.dtype == np.float32 or errors.max() > negligible:
            # A finer operator copies its rows, so give it only those that it needs.
            needed = np.union1d(rows, support)
            operator = operator.restrict(needed)
            at, support = np.searchsorted(needed, rows), np.searchsorted(needed, support)
            while errors.max() > negligible and (finer := operator.finer()):
                operator = finer
                errors = operator.error(at, support, weights)
        p = self.problem.p[rows]
        self.variables.g[rows] = p - operator.matvec(at, support, weights)
        self.errors[rows] = errors + EPS * np.abs(p)

    def rounding(self, groups: list[Group]) -> float:
        """By how much the violation would grow if each settled error fell the worst way."""
        raised = groups_of(self.variables._replace(g=self.variables.g + self.errors))
        lowered = groups_of(self.variables._replace(g=self.variables.g - self.errors))
        worst = max(up.top - down.bottom for up, down in zip(raised, lowered, strict=True))
        return max(worst - worst_violation(groups), 0.0)

    def granularity(self) -> float:
        """About how far g moves when the free variables change by their last bit."""
        free = self.variables.free()
        lengths = np.sqrt(np.abs(self.operator.diagonal()[free]))
        return EPS * float(lengths.max(initial=0)) * error_growth(lengths * self.variables.a[free])
