"""The evidence that a fit is, or is not, at its optimum."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Literal, TypeAlias, get_args

# From best to worst: of several class pairs, the worst speaks for the model.
Status: TypeAlias = Literal[
    "optimal", "precision_limit", "stalled", "max_iter", "max_time", "unknown"
]


@dataclass(frozen=True)
class Certificate:
    """How close a fitted model is to the optimum of its problem.

    Attributes
    ----------
    primal, dual : float
        The two objectives. The optimum lies between them.
    kkt_violation : float
        LIBSVM's measure, in the units of `decision_function`. It is what `tol` bounds.
    rounding : float
        How far rounding may have moved `kkt_violation`.
    status : {"optimal", "precision_limit", "stalled", "max_iter", "max_time", "unknown"}
        "precision_limit" means that float64 rounding alone exceeds `tol`. "unknown" is for a model
        that was read from LIBSVM's format.
    convex : bool
        False for an indefinite kernel. Then "optimal" means stationary, and `gap` is NaN.
    """

    primal: float
    dual: float
    kkt_violation: float
    rounding: float
    status: Status
    convex: bool = True

    @property
    def optimal(self) -> bool:
        return self.status == "optimal"

    @property
    def gap(self) -> float:
        """(primal - dual) / max(|primal|, |dual|), and 0 where both vanish."""
        if not self.convex:
            return math.nan
        size = max(abs(self.primal), abs(self.dual))
        return (self.primal - self.dual) / size if size else 0.0

    def with_rounding(self, more: float, tol: float) -> "Certificate":
        """This certificate, once a later step has added rounding error of its own."""
        status = "precision_limit" if self.optimal and more > tol / 2 else self.status
        return replace(self, rounding=self.rounding + more, status=status)

    def __str__(self) -> str:
        if self.status == "unknown":
            return "unknown: the model was not fitted here"
        return (
            f"{self.status}: KKT violation {self.kkt_violation:.2g}, duality gap {self.gap:.2g} "
            f"(primal {self.primal:.8g}, dual {self.dual:.8g})"
        )


def combined(parts: Sequence[Certificate]) -> Certificate:
    """Over class pairs, objectives add up and the violation is the worst."""
    return Certificate(
        primal=sum(part.primal for part in parts),
        dual=sum(part.dual for part in parts),
        kkt_violation=max(part.kkt_violation for part in parts),
        rounding=max(part.rounding for part in parts),
        status=max((part.status for part in parts), key=get_args(Status).index),
        convex=all(part.convex for part in parts),
    )
