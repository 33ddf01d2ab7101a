"""A solver's current point, and how far its gradient can be trusted."""

from typing import NamedTuple

import numpy as np

from widemargin.core.arrays import EPS, Floats, Indices, scattered_order
from widemargin.core.blas import exact_sum
from widemargin.core.certificate import Status
from widemargin.core.jit import compiled
from widemargin.operators.base import Operator, error_growth, precise_matvec
from widemargin.operators.low_rank import looks_definite
from widemargin.solvers.qp.kkt import Group, groups_of, within_reach, worst_violation
from widemargin.solvers.qp.problem import Problem, Solution, Trail, Variables
from widemargin.solvers.qp.warm_start import warm_start

# An error under this fraction of the goal is not worth a pass at higher precision.
NEGLIGIBLE_ERROR = 0.1


class Reading(NamedTuple):
    groups: list[Group]
    violation: float
    goal: float
    rounding: float = 0.0


class Iterate:
    """`errors` estimates, for each variable, how far g was off when last settled."""

    def __init__(self, problem: Problem, operator: Operator, tol: float, trail: Trail) -> None:
        self.problem, self.operator = problem, trail.operator or operator
        self.tol, self.steps, self._all = tol, 0, np.arange(len(problem.p))
        # An indefinite kernel has many stationary points, and the start would choose among them.
        if trail.a is None or operator.definite is False:
            self.restart(problem.start)
            return
        a, products, self.errors = warm_start(problem, self.operator, trail)
        self.variables = Variables(
            a, problem.p - products, problem.low, problem.high, problem.split
        )
        self._settled = a.copy()

    def leave(self, trail: Trail) -> None:
        """Only after `settle`."""
        trail.a, trail.products = self.variables.a, self.problem.p - self.variables.g
        trail.errors, trail.operator = self.errors + EPS * np.abs(self.problem.p), self.operator

    def restart(self, a: Floats) -> None:
        """Move to `a`, and compute the gradient afresh."""
        problem, support = self.problem, np.flatnonzero(a)
        self.variables = Variables(
            a.copy(), problem.p.copy(), problem.low, problem.high, problem.split
        )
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

    def goal(self, groups: list[Group]) -> float:
        """`tol`, in the units of g."""
        if not self.problem.rescaled:
            return self.tol
        return self.tol * max(groups[1].middle - groups[0].middle, 0.0) / 2

    def read(self) -> Reading:
        groups = groups_of(self.variables)
        return Reading(groups, worst_violation(groups), self.goal(groups))

    def looks_optimal(self, reading: Reading, aim: float) -> bool:
        """Whether the violation is at its aim, or so small that g's own error may be all of it."""
        if reading.violation <= max(aim * reading.goal, self.problem.floor):
            return True
        free = self.variables.free()
        return bool(reading.violation <= self._drift(free).max(initial=0) / 4)

    def _drift(self, rows: Indices) -> Floats:
        """The error that g has gathered since it was last settled."""
        change = self.variables.a - self._settled
        moved = np.flatnonzero(change)
        return self.operator.error(rows, moved, change[moved])

    def settle(self) -> Reading:
        """Recompute each gradient that could decide the violation, as finely as the goal needs."""
        for span in self.problem.spans:
            _restore_sum(self.variables, self.problem.start, span.start, span.stop)
        self.errors += self._drift(self._all)
        self._settled, reading = self.variables.a.copy(), self.read()
        fresh = np.zeros(len(self._all), np.bool_)
        if self.operator.dtype == np.float32:
            fresh = self.errors <= NEGLIGIBLE_ERROR * reading.goal
        while True:
            doubtful = within_reach(self.variables, reading.groups, self.errors + reading.goal)
            # Support vectors at a bound do not decide the violation, but do enter the objectives.
            doubtful |= (self.variables.a != 0) & (self.errors > 10 * reading.goal)
            rows = np.flatnonzero(doubtful & ~fresh)
            if not len(rows):
                return reading._replace(rounding=self._rounding(reading))
            self._recompute(rows, NEGLIGIBLE_ERROR * reading.goal)
            fresh[rows], reading = True, self.read()

    def _recompute(self, rows: Indices, negligible: float) -> None:
        # Mixed in sign, the terms keep their partial sums small, and with them the rounding.
        support = np.flatnonzero(self.variables.a)
        support = support[scattered_order(len(support))]
        weights, p = self.variables.a[support], self.problem.p[rows]
        products, errors = precise_matvec(self.operator, rows, support, weights, negligible)
        self.variables.g[rows] = p - products
        self.errors[rows] = errors + EPS * (np.abs(p) + np.abs(products) * len(support) ** 0.5 / 4)

    def _rounding(self, reading: Reading) -> float:
        """By how much the violation would grow if each settled error fell the worst way."""
        raised = groups_of(self.variables._replace(g=self.variables.g + self.errors))
        lowered = groups_of(self.variables._replace(g=self.variables.g - self.errors))
        worst = max(up.top - down.bottom for up, down in zip(raised, lowered, strict=True))
        return max(worst - reading.violation, 0.0)

    def granularity(self) -> float:
        """About how far g moves when the free variables change by their last bit."""
        free = self.variables.free()
        lengths = np.sqrt(np.abs(self.operator.diagonal()[free]))
        return EPS * float(lengths.max(initial=0)) * error_growth(lengths * self.variables.a[free])

    def solution(self, reading: Reading, status: Status) -> Solution:
        """With one group, the bias is the mean g of the free variables, if there are any.

        Otherwise it is the middle, which keeps two groups within `tol` of each other too.
        """
        a, g, *_ = self.variables
        biases, free = tuple(group.middle for group in reading.groups), self.variables.free()
        if len(biases) == 1 and len(free):
            biases = (float(g[free].sum()) / len(free),)
        convex = self.operator.definite
        if convex is None:
            convex = looks_definite(self.operator, np.flatnonzero(a))
        figures = reading.violation, reading.rounding, status, max(self.steps, 1), convex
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
