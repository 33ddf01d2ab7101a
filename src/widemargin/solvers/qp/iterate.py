"""A solver's current point, and how far its gradient can be trusted."""

from typing import NamedTuple

import numpy as np

from widemargin.core.arrays import EPS, Floats, Indices, scattered_order
from widemargin.core.blas import exact_sum
from widemargin.core.certificate import Status
from widemargin.core.jit import compiled
from widemargin.operators.base import Operator, error_growth, precise_matvec
from widemargin.operators.low_rank import looks_definite
from widemargin.solvers.qp.kkt import Group, groups_of, near_violation, worst_violation
from widemargin.solvers.qp.problem import Problem, Solution, Variables, WarmStart
from widemargin.solvers.qp.warm_start import feasible_start

# An error under this fraction of the goal is not worth a pass at higher precision.
NEGLIGIBLE_ERROR = 0.1


class KKTResidual(NamedTuple):
    groups: list[Group]
    violation: float
    goal: float
    rounding: float = 0.0


class Iterate:
    """`errors` estimates, for each variable, how far g was off when last settled."""

    def __init__(
        self, problem: Problem, operator: Operator, tol: float, warm_start: WarmStart
    ) -> None:
        self.problem, self.operator = problem, warm_start.operator or operator
        self.tol, self.steps, self._all = tol, 0, np.arange(len(problem.p))
        # An indefinite kernel has many stationary points, and the start would choose among them.
        if warm_start.a is None or operator.definite is False:
            self.restart(problem.start)
            return
        a, products, self.errors = feasible_start(problem, self.operator, warm_start)
        self.variables = Variables(
            a, problem.p - products, problem.low, problem.high, problem.split
        )
        self._a_when_recomputed = a.copy()

    def leave(self, warm_start: WarmStart) -> None:
        """Only after `recompute_gradient`."""
        warm_start.a, warm_start.products = self.variables.a, self.problem.p - self.variables.g
        warm_start.errors, warm_start.operator = (
            self.errors + EPS * np.abs(self.problem.p),
            self.operator,
        )

    def restart(self, a: Floats) -> None:
        """Move to `a`, and compute the gradient afresh."""
        problem, support = self.problem, np.flatnonzero(a)
        self.variables = Variables(
            a.copy(), problem.p.copy(), problem.low, problem.high, problem.split
        )
        self._a_when_recomputed, self.errors = np.zeros(len(a)), EPS * np.abs(problem.p)
        if len(support):
            self.variables.g[:] -= self.operator.matvec(self._all, support, a[support])

    def raise_precision(self) -> bool:
        """Go on with a finer operator, if there is one."""
        more_precise = self.operator.at_higher_precision()
        if more_precise is None:
            return False
        self.operator = more_precise
        self.restart(self.variables.a)
        return True

    def goal(self, groups: list[Group]) -> float:
        """`tol`, in the units of g."""
        if not self.problem.rescaled:
            return self.tol
        return self.tol * max(groups[1].middle - groups[0].middle, 0.0) / 2

    def read(self) -> KKTResidual:
        groups = groups_of(self.variables)
        return KKTResidual(groups, worst_violation(groups), self.goal(groups))

    def looks_optimal(self, residual: KKTResidual, aim: float) -> bool:
        """Whether the violation is at its aim, or so small that g's own error may be all of it."""
        if residual.violation <= max(aim * residual.goal, self.problem.floor):
            return True
        free = self.variables.free()
        return bool(residual.violation <= self._drift(free).max(initial=0) / 4)

    def _drift(self, rows: Indices) -> Floats:
        """The error that g has gathered since it was last settled."""
        change = self.variables.a - self._a_when_recomputed
        moved = np.flatnonzero(change)
        return self.operator.error(rows, moved, change[moved])

    def recompute_gradient(self) -> KKTResidual:
        """Recompute each gradient that could decide the violation, as finely as the goal needs."""
        for span in self.problem.spans:
            _restore_sum(self.variables, self.problem.start, span.start, span.stop)
        self.errors += self._drift(self._all)
        self._a_when_recomputed, residual = self.variables.a.copy(), self.read()
        fresh = np.zeros(len(self._all), np.bool_)
        if self.operator.dtype == np.float32:
            fresh = self.errors <= NEGLIGIBLE_ERROR * residual.goal
        while True:
            doubtful = near_violation(self.variables, residual.groups, self.errors + residual.goal)
            # Support vectors at a bound do not decide the violation, but do enter the objectives.
            doubtful |= (self.variables.a != 0) & (self.errors > 10 * residual.goal)
            rows = np.flatnonzero(doubtful & ~fresh)
            if not len(rows):
                return residual._replace(rounding=self._rounding(residual))
            self._recompute(rows, NEGLIGIBLE_ERROR * residual.goal)
            fresh[rows], residual = True, self.read()

    def _recompute(self, rows: Indices, negligible: float) -> None:
        # Mixed in sign, the terms keep their partial sums small, and with them the rounding.
        support = np.flatnonzero(self.variables.a)
        support = support[scattered_order(len(support))]
        weights, p = self.variables.a[support], self.problem.p[rows]
        products, errors = precise_matvec(self.operator, rows, support, weights, negligible)
        self.variables.g[rows] = p - products
        self.errors[rows] = errors + EPS * (np.abs(p) + np.abs(products) * len(support) ** 0.5 / 4)

    def _rounding(self, residual: KKTResidual) -> float:
        """By how much the violation would grow if each settled error fell the worst way."""
        raised = groups_of(self.variables._replace(g=self.variables.g + self.errors))
        lowered = groups_of(self.variables._replace(g=self.variables.g - self.errors))
        worst = max(up.m - down.M for up, down in zip(raised, lowered, strict=True))
        return max(worst - residual.violation, 0.0)

    def granularity(self) -> float:
        """About how far g moves when the free variables change by their last bit."""
        free = self.variables.free()
        lengths = np.sqrt(np.abs(self.operator.diagonal()[free]))
        return EPS * float(lengths.max(initial=0)) * error_growth(lengths * self.variables.a[free])

    def solution(self, residual: KKTResidual, status: Status) -> Solution:
        """With one group, the bias is the mean g of the free variables, if there are any.

        Otherwise it is the middle, which keeps two groups within `tol` of each other too.
        """
        a, g, *_ = self.variables
        biases, free = tuple(group.middle for group in residual.groups), self.variables.free()
        if len(biases) == 1 and len(free):
            biases = (float(g[free].sum()) / len(free),)
        convex = self.operator.definite
        if convex is None:
            convex = looks_definite(self.operator, np.flatnonzero(a))
        figures = residual.violation, residual.rounding, status, max(self.steps, 1), convex
        return Solution(a, g, self.errors, biases, *figures)


@compiled
def _restore_sum(variables: Variables, start: Floats, first: int, last: int) -> None:
    """Steps keep a group's sum only to rounding. The smallest free variable mends it."""
    a, _, low, high, _ = variables
    missing = lost = 0.0
    for at in range(first, last):
        if start[at] != a[at]:
            missing, lost_in_start = exact_sum(missing, start[at])
            missing, lost_in_a = exact_sum(missing, -a[at])
            lost += lost_in_start + lost_in_a
    missing, mender = missing + lost, -1
    for at in range(first, last):
        if min(a[at] - low[at], high[at] - a[at]) > abs(missing):
            mender = at if mender < 0 or abs(a[at]) < abs(a[mender]) else mender
    if mender >= 0:
        a[mender] += missing
