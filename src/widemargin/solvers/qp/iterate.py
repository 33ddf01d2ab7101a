"""The solver's current point, and the rounding error of its gradient.

The gradient is updated step by step, often from float32 kernel values, so it drifts from p - Ka.
At a large C that error can exceed `tol`, and the stopping test would pass at a point that is not
optimal. So the error is estimated, and before the test each entry of g that could decide it is
recomputed at whatever precision that takes.
"""

import numpy as np

from widemargin.core.arrays import EPS, Floats, Indices, scattered_order
from widemargin.core.blas import two_sum
from widemargin.core.certificate import Status
from widemargin.core.jit import compiled
from widemargin.operators.base import Operator, error_growth, precise_matvec
from widemargin.operators.low_rank import looks_definite
from widemargin.solvers.qp.kkt import (
    Group,
    KKTResidual,
    groups_of,
    kkt_violation,
    near_violation,
)
from widemargin.solvers.qp.options import QPOptions
from widemargin.solvers.qp.problem import Problem, Solution, Variables, WarmStart
from widemargin.solvers.qp.warm_start import feasible_start


class Iterate:
    """A feasible point of a problem, with its gradient. The solvers change it in place.

    Attributes
    ----------
    variables : Variables
        All of the problem's variables.
    operator : Operator
        K at the precision in use.
    errors : (n_variables,)
        An estimate of how far each entry of g was from p - Ka when g was last recomputed.
    steps : int
        SMO, Newton and interior-point steps so far.
    """

    def __init__(
        self,
        problem: Problem,
        operator: Operator,
        tol: float,
        warm_start: WarmStart,
        options: QPOptions,
    ) -> None:
        self.problem = problem
        self.operator = warm_start.operator or operator
        self.tol = tol
        self.steps = 0
        self._options = options
        self._all_rows = np.arange(len(problem.p))
        # An indefinite kernel has many stationary points, and the start would choose among them.
        if warm_start.a is None or operator.definite is False:
            self.restart(problem.start)
            return
        a, products, self.errors = feasible_start(problem, self.operator, warm_start, options)
        self.variables = Variables(
            a, problem.p - products, problem.low, problem.high, problem.split
        )
        self._a_when_recomputed = a.copy()

    def as_warm_start(self) -> WarmStart:
        """a and Ka, for the next solve to start from. Needs a recomputed gradient."""
        return WarmStart(
            a=self.variables.a,
            products=self.problem.p - self.variables.g,
            errors=self.errors + EPS * np.abs(self.problem.p),
            operator=self.operator,
        )

    def restart(self, a: Floats) -> None:
        """Move to `a`, and compute its gradient from scratch at the present precision."""
        problem = self.problem
        self.variables = Variables(
            a.copy(), problem.p.copy(), problem.low, problem.high, problem.split
        )
        # The error of the product below counts as drift from a = 0, where g = p.
        self._a_when_recomputed = np.zeros(len(a))
        self.errors = EPS * np.abs(problem.p)
        support = np.flatnonzero(a)
        if len(support):
            self.variables.g[:] -= self.operator.matvec(self._all_rows, support, a[support])

    def raise_precision(self) -> bool:
        """Switch to K at the next precision up, with a new gradient. False if there is none."""
        more_precise = self.operator.at_higher_precision()
        if more_precise is None:
            return False
        self.operator = more_precise
        self.restart(self.variables.a)
        return True

    def scaled_tol(self, groups: list[Group]) -> float:
        """The tolerance in the units of g: `tol`, times the margin if the problem is `rescaled`."""
        if not self.problem.rescaled:
            return self.tol
        return self.tol * max(groups[1].middle - groups[0].middle, 0.0) / 2

    def kkt_residual(self) -> KKTResidual:
        """The KKT violation of all variables by the gradient as it stands, ignoring its error."""
        groups = groups_of(self.variables)
        return KKTResidual(groups, kkt_violation(groups), self.scaled_tol(groups))

    def looks_optimal(self, residual: KKTResidual, tol_share: float) -> bool:
        """Whether it is time to recompute the gradient and apply the stopping test.

        It is when the violation is within `tol_share` of the tolerance, or so small that the
        gradient's own error may be all of it.
        """
        if residual.violation <= max(tol_share * residual.tol, self.problem.floor):
            return True
        drift = self._drift(self.variables.free()).max(initial=0)
        return bool(residual.violation <= self._options.noise_share * drift)

    def _drift(self, rows: Indices) -> Floats:
        """An estimate of the error that g[rows] has gathered since g was last recomputed."""
        change = self.variables.a - self._a_when_recomputed
        moved = np.flatnonzero(change)
        return self.operator.error(rows, moved, change[moved])

    def recompute_gradient(self) -> KKTResidual:
        """Recompute each entry of g that could decide the stopping test, and return the residual.

        First each group's sum is restored, which may nudge a. The entries in doubt are those within
        their error, plus the tolerance, of violating; but float32 ones whose estimated error is
        negligible are trusted. New values can move m and M and so bring others into doubt.
        """
        options = self._options
        for span in self.problem.spans:
            _restore_sum(self.variables, self.problem.start, span.start, span.stop)
        self.errors += self._drift(self._all_rows)
        self._a_when_recomputed = self.variables.a.copy()
        residual = self.kkt_residual()
        trusted = np.zeros(len(self._all_rows), np.bool_)
        if self.operator.dtype == np.float32:
            trusted = self.errors <= options.negligible_error * residual.tol
        while True:
            doubtful = near_violation(self.variables, residual.groups, self.errors + residual.tol)
            is_support = self.variables.a != 0
            doubtful |= is_support & (self.errors > options.max_support_error * residual.tol)
            rows = np.flatnonzero(doubtful & ~trusted)
            if not len(rows):
                return residual._replace(rounding=self._rounding(residual))
            self._recompute(rows, options.negligible_error * residual.tol)
            trusted[rows] = True
            residual = self.kkt_residual()

    def _recompute(self, rows: Indices, negligible: float) -> None:
        """Set g[rows] = p - Ka, at the lowest precision at which the error is negligible."""
        # Mixed in sign, the terms keep their partial sums small, and with them the rounding.
        support = np.flatnonzero(self.variables.a)
        support = support[scattered_order(len(support))]
        weights = self.variables.a[support]
        p = self.problem.p[rows]
        products, errors = precise_matvec(self.operator, rows, support, weights, negligible)
        self.variables.g[rows] = p - products
        self.errors[rows] = errors + EPS * (np.abs(p) + np.abs(products) * len(support) ** 0.5 / 4)

    def _rounding(self, residual: KKTResidual) -> float:
        """By how much m - M would grow if every entry of g were off by its error, the worst way."""
        raised = groups_of(self.variables._replace(g=self.variables.g + self.errors))
        lowered = groups_of(self.variables._replace(g=self.variables.g - self.errors))
        worst = max(up.m - down.M for up, down in zip(raised, lowered, strict=True))
        return max(worst - residual.violation, 0.0)

    def gradient_resolution(self) -> float:
        """About how far g moves when the free variables change by their last bit.

        No float64 point can be expected to have a smaller violation.
        """
        free = self.variables.free()
        lengths = np.sqrt(np.abs(self.operator.diagonal()[free]))
        return EPS * float(lengths.max(initial=0)) * error_growth(lengths * self.variables.a[free])

    def solution(
        self, residual: KKTResidual, status: Status, warm_start: WarmStart | None
    ) -> Solution:
        """The present point as a `Solution`, with its biases.

        With one group, the bias is the mean g of the free variables, as in LIBSVM. Without free
        variables, and with two groups, it is (m + M) / 2. That keeps every variable of two groups
        within `tol` of its conditions even when the groups are combined in one model.
        """
        a, g, *_ = self.variables
        biases = tuple(group.middle for group in residual.groups)
        free = self.variables.free()
        if len(biases) == 1 and len(free):
            biases = (float(g[free].sum()) / len(free),)
        convex = self.operator.definite
        if convex is None:
            convex = looks_definite(self.operator, np.flatnonzero(a))
        return Solution(
            a=a,
            g=g,
            errors=self.errors,
            biases=biases,
            violation=residual.violation,
            rounding=residual.rounding,
            status=status,
            steps=max(self.steps, 1),
            convex=convex,
            warm_start=warm_start,
        )


@compiled
def _restore_sum(variables: Variables, start: Floats, first: int, last: int) -> None:
    """Give a[first:last] the sum that `start` has there, which steps keep only to rounding.

    The difference is found by compensated summation. It is added to the smallest free variable
    that has room for it, because that one has the finest last bit.
    """
    a, _, low, high, _ = variables
    missing = compensation = 0.0
    for at in range(first, last):
        if start[at] != a[at]:
            missing, lost_in_start = two_sum(missing, start[at])
            missing, lost_in_a = two_sum(missing, -a[at])
            compensation += lost_in_start + lost_in_a
    missing += compensation
    smallest = -1
    for at in range(first, last):
        has_room = min(a[at] - low[at], high[at] - a[at]) > abs(missing)
        if has_room and (smallest < 0 or abs(a[at]) < abs(a[smallest])):
            smallest = at
    if smallest >= 0:
        a[smallest] += missing
