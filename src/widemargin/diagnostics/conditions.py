"""The KKT conditions and both objectives of one kernel SVM, from its multipliers and f."""

import math
from dataclasses import dataclass, field, replace

import numpy as np

from widemargin.core.arrays import Floats, Mask
from widemargin.core.certificate import Certificate
from widemargin.core.public import public

# The equality constraints and the bounds on the multipliers count as met to this relative error.
COEFFICIENT_TOL = 1e-9


@dataclass(frozen=True)
class Conditions:
    """How far each KKT condition is from holding. Zero is exact.

    Attributes
    ----------
    stationarity : float
        The error in the dual's equality constraints, such as sum(α y) = 0, relative to sum(α).
        They set the Lagrangian's other derivatives to zero; w = sum(α y φ(x)) holds by definition.
    primal_feasibility : float
        The largest slack, in the units of f, of a model that allows none (C = inf). Otherwise 0.
    dual_feasibility : float
        The most by which a multiplier is outside [0, C], relative to the largest multiplier.
    complementarity : float
        In the units of f, the most by which a row is on the wrong side of its margin for its
        multiplier: outside with α > 0, or inside with α < C. A wrong intercept shows here.
    """

    stationarity: float
    primal_feasibility: float
    dual_feasibility: float
    complementarity: float


@public
@dataclass(frozen=True)
class Verification(Certificate, Conditions):
    """A `Certificate` recomputed from a model's attributes, with each of the four KKT conditions.

    Where they fail, `status` repeats the fit's own reason, or is "stalled" if it gave none.

    Attributes
    ----------
    exact_dual : float or None
        If `restricted`, a lower bound on the optimum without the budget. `primal` is an upper one.
    """

    exact_dual: float | None = field(default=None, repr=False)

    def __str__(self) -> str:
        exact = ""
        if self.exact_dual is not None:
            exact = f"\n  without the budget, the optimum is at least {self.exact_dual:.8g}"
        return (
            f"{super().__str__()}\n  stationarity {self.stationarity:.2g}, primal feasibility "
            f"{self.primal_feasibility:.2g}, dual feasibility {self.dual_feasibility:.2g}, "
            f"complementarity {self.complementarity:.2g}{exact}"
        )


@dataclass(frozen=True)
class MarginConstraints:
    """Any kernel SVM in one form, with the solution that a model claims for it.

        minimise |w|^2 / 2 + sum(upper * slack) + constant
        subject to y f(x) >= target - slack and slack >= 0

    Each constraint has a multiplier 0 <= α <= upper, with w = sum(α y φ(x)) and
    sum(α y) = `signed_sum`. The arrays have an entry per constraint: one for each row, or two in
    regression. `errors` has the rounding errors of f. `constant` is the extra primal term of ν-SVR
    and the one-class SVM, and `dual_constant` the dual's.
    """

    y: Floats
    target: Floats
    f: Floats
    errors: Floats
    alpha: Floats
    upper: Floats
    signed_sum: float = 0.0
    constant: float = 0.0
    dual_constant: float = 0.0

    @property
    def shortfall(self) -> Floats:
        """target - y f: the slack where it is positive, and negative outside the margin."""
        return self.target - self.y * self.f

    @property
    def below_upper(self) -> Mask:
        return self.alpha < self.upper * (1 - COEFFICIENT_TOL)

    def kkt_violation(self) -> float:
        """Return max(m - M, 0), the measure of LIBSVM's stopping test.

        g is -y times the gradient of the dual, up to the intercept. m is its maximum over I_up,
        where α y can increase, and M its minimum over I_low, where α y can decrease.
        """
        g = self.y * self.shortfall
        below_upper, above_zero = self.below_upper, self.alpha > 0
        in_up = np.where(self.y > 0, below_upper, above_zero)
        in_low = np.where(self.y > 0, above_zero, below_upper)
        m = g[in_up].max(initial=-np.inf)
        M = g[in_low].min(initial=np.inf)
        return max(float(m - M), 0.0)

    def verify(self, squared_norm: float, tol: float) -> Verification:
        """Measure the KKT conditions and both objectives, given |w|^2, and judge them by `tol`."""
        shortfall, alpha = self.shortfall, self.alpha
        slack = np.maximum(shortfall, 0)
        hard = np.isinf(self.upper)
        alpha_sum = float(np.abs(alpha).sum())
        infeasibility = float(slack[hard].max(initial=0))
        # A hard margin allows no slack. Removing it would cost sum(α) times the largest, to first
        # order, so that is charged to the primal.
        loss = float(slack[~hard] @ self.upper[~hard]) + alpha_sum * infeasibility
        wrong_side = np.maximum(shortfall * self.below_upper, -shortfall * (alpha > 0))
        out_of_bounds = np.maximum(alpha - self.upper, -alpha).max(initial=0)
        # Rounding matters only in the constraints that are near enough to their margin.
        borderline = (wrong_side + self.errors >= 0) & (np.abs(shortfall) <= tol + self.errors)
        result = Verification(
            stationarity=abs(math.fsum(alpha * self.y) - self.signed_sum) / (alpha_sum or 1.0),
            primal_feasibility=infeasibility,
            dual_feasibility=float(abs(out_of_bounds) / (np.abs(alpha).max(initial=0) or 1.0)),
            complementarity=float(wrong_side.max(initial=0)),
            primal=squared_norm / 2 + loss + self.constant,
            dual=math.fsum(alpha * self.target) - squared_norm / 2 + self.dual_constant,
            kkt_violation=self.kkt_violation(),
            rounding=2 * float(self.errors[borderline].max(initial=0)),
            status="optimal",
        )
        return _with_status(result, tol)


def _with_status(result: Verification, tol: float) -> Verification:
    """Keep the status "optimal" if the conditions hold to `tol`, and otherwise change it."""
    if result.rounding > 2 * tol:
        return replace(result, status="precision_limit")
    in_units_of_f = max(result.kkt_violation, result.complementarity)
    relative = max(result.stationarity, result.dual_feasibility)
    holds = in_units_of_f <= tol + result.rounding and relative <= COEFFICIENT_TOL
    return result if holds else replace(result, status="stalled")
