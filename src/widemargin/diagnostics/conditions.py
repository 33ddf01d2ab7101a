"""The KKT conditions and both objectives of one kernel machine, from its coefficients and f."""

import math
from dataclasses import dataclass, replace

import numpy as np

from widemargin.core.arrays import Floats, Mask
from widemargin.core.certificate import Certificate

# Sums and bounds of coefficients count as met to this relative error.
COEFFICIENT_TOL = 1e-9


@dataclass(frozen=True)
class Conditions:
    """How far each KKT condition is from holding. Zero is exact.

    Attributes
    ----------
    stationarity : float
        The error in the coefficients' sums, relative to sum(|a|). w = sum(a φ(x)) holds by
        construction, and this is what the Lagrangian's other derivatives ask.
    primal_feasibility : float
        The worst slack, in the units of f, of a model that allows none. Otherwise 0.
    dual_feasibility : float
        The most by which a coefficient passes a bound, relative to the largest.
    complementarity : float
        In the units of f, the most by which a row is on the wrong side of its margin for its
        coefficient: outside with α > 0, or inside with α < C. A wrong intercept shows here.
    """

    stationarity: float
    primal_feasibility: float
    dual_feasibility: float
    complementarity: float


@dataclass(frozen=True)
class Verification(Certificate, Conditions):
    """A `Certificate` recomputed from a model's attributes, with each of the four KKT conditions.

    Where they fail, `status` repeats the fit's own reason, or is "stalled" if it gave none.
    """

    def __str__(self) -> str:
        return (
            f"{super().__str__()}\n  stationarity {self.stationarity:.2g}, primal feasibility "
            f"{self.primal_feasibility:.2g}, dual feasibility {self.dual_feasibility:.2g}, "
            f"complementarity {self.complementarity:.2g}"
        )


@dataclass(frozen=True)
class Constraints:
    """Constraints y f(x) >= target - slack, each with its multiplier 0 <= α <= limit.

    Every machine here is such a list, with w = sum(α y φ(x)) and sum(α y) = `total`.
    Regression has two per row. `constant` is added to the primal: the ν forms' own term.
    """

    y: Floats
    target: Floats
    f: Floats
    errors: Floats
    alpha: Floats
    limit: Floats
    total: float = 0.0
    constant: float = 0.0

    @property
    def shortfall(self) -> Floats:
        return self.target - self.y * self.f

    @property
    def can_grow(self) -> Mask:
        return self.alpha < self.limit * (1 - COEFFICIENT_TOL)

    def violation(self, errors: Floats | float = 0.0) -> float:
        """LIBSVM's measure: the largest g that can rise less the least that can fall."""
        g, positive = self.y * self.shortfall, self.y > 0
        grows, shrinks = self.can_grow, self.alpha > 0
        m = (g + errors)[np.where(positive, grows, shrinks)].max(initial=-np.inf)
        M = (g - errors)[np.where(positive, shrinks, grows)].min(initial=np.inf)
        return max(float(m - M), 0.0)

    def verified(self, squared_norm: float, tol: float, dual_constant: float) -> Verification:
        slack, hard = np.maximum(self.shortfall, 0), np.isinf(self.limit)
        worst_forbidden, mass = float(slack[hard].max(initial=0)), float(np.abs(self.alpha).sum())
        # Forbidden slack is priced at sum(α), which is to first order what removing it costs.
        price = float(slack[~hard] @ self.limit[~hard]) + mass * worst_forbidden
        misplaced = np.maximum(self.shortfall * self.can_grow, -self.shortfall * (self.alpha > 0))
        excess = np.maximum(self.alpha - self.limit, -self.alpha).max(initial=0)
        deciding = (misplaced + self.errors >= 0) & (np.abs(self.shortfall) <= tol + self.errors)
        result = Verification(
            stationarity=abs(math.fsum(self.alpha * self.y) - self.total) / (mass or 1.0),
            primal_feasibility=worst_forbidden,
            dual_feasibility=float(abs(excess) / (np.abs(self.alpha).max(initial=0) or 1.0)),
            complementarity=float(misplaced.max(initial=0)),
            primal=squared_norm / 2 + price + self.constant,
            dual=math.fsum(self.alpha * self.target) - squared_norm / 2 + dual_constant,
            kkt_violation=self.violation(),
            rounding=2 * float(self.errors[deciding].max(initial=0)),
            status="optimal",
        )
        return judged(result, tol)


def judged(result: Verification, tol: float) -> Verification:
    if result.rounding > 2 * tol:
        return replace(result, status="precision_limit")
    in_units_of_f = max(result.kkt_violation, result.complementarity)
    relative = max(result.stationarity, result.dual_feasibility)
    holds = in_units_of_f <= tol + result.rounding and relative <= COEFFICIENT_TOL
    return result if holds else replace(result, status="stalled")
