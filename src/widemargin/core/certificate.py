"""The certificate that every fit carries: its objectives, KKT violation and status."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Literal, TypeAlias, get_args

from widemargin.core.public import public

# Ordered from best to worst. A model of several class pairs reports the worst of their statuses.
Status: TypeAlias = Literal[
    "optimal", "precision_limit", "stalled", "max_iter", "max_time", "unknown"
]


@public
@dataclass(frozen=True)
class Certificate:
    """How close a fitted model is to the optimum of its problem.

    Attributes
    ----------
    primal, dual : float
        The primal and dual objective values. The optimal value lies between them. With C=inf the
        primal is a first-order estimate, since the model may miss its margin by `tol`.
    kkt_violation : float
        The maximal violation of the KKT conditions, as in LIBSVM's stopping test, in the units of
        `decision_function`. For a kernel SVM, `tol` bounds this; for a linear one, `gap`.
    rounding : float
        An estimate of the rounding error in the quantity that `tol` bounds.
    status : {"optimal", "precision_limit", "stalled", "max_iter", "max_time", "unknown"}
        "precision_limit" means that float64 rounding takes over half of `tol`, and "stalled" that
        the solver stopped making progress. "unknown" is for a model from another library.
    convex : bool
        False for an indefinite kernel. Then "optimal" means stationary, and `gap` is NaN.
    restricted : bool
        True for a fit on a `budget`. All else here is then about the problem in which w must lie in
        the span of the model's support vectors.
    """

    primal: float
    dual: float
    kkt_violation: float
    rounding: float
    status: Status
    convex: bool = True
    restricted: bool = field(default=False, repr=False)

    @property
    def optimal(self) -> bool:
        """Whether the fit met `tol`."""
        return self.status == "optimal"

    @property
    def gap(self) -> float:
        """The relative duality gap, (primal - dual) / max(|primal|, |dual|); 0 if both are 0."""
        if not self.convex:
            return math.nan
        size = max(abs(self.primal), abs(self.dual))
        return (self.primal - self.dual) / size if size else 0.0

    def with_rounding(self, more: float, tol: float) -> "Certificate":
        """Return a copy with `more` added to `rounding`, for a step made after the solver's.

        That step shifts the intercept, which leaves the violation as it is. If it may have moved
        by more than tol / 2, the status "optimal" becomes "precision_limit".
        """
        status = "precision_limit" if self.optimal and more > tol / 2 else self.status
        return replace(self, rounding=self.rounding + more, status=status)

    def __str__(self) -> str:
        if self.status == "unknown":
            return "unknown: the model was not fitted here"
        problem = ", restricted to its budget" if self.restricted else ""
        return (
            f"{self.status}{problem}: KKT violation {self.kkt_violation:.2g}, "
            f"duality gap {self.gap:.2g} (primal {self.primal:.8g}, dual {self.dual:.8g})"
        )


# That of a model from another library or its files.
UNKNOWN_CERTIFICATE = Certificate(math.nan, math.nan, math.nan, 0.0, "unknown")


def merge_certificates(parts: Sequence[Certificate]) -> Certificate:
    """Merge the certificates of a model's subproblems, such as its class pairs.

    The objectives add up. The KKT violation, the rounding error and the status are the worst.
    """
    return Certificate(
        primal=sum(part.primal for part in parts),
        dual=sum(part.dual for part in parts),
        kkt_violation=max(part.kkt_violation for part in parts),
        rounding=max(part.rounding for part in parts),
        status=max((part.status for part in parts), key=get_args(Status).index),
        convex=all(part.convex for part in parts),
        restricted=any(part.restricted for part in parts),
    )
