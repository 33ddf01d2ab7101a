"""What every estimator's `fit` does around its own work: limits, rollback and warnings."""

import time
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from numbers import Integral, Real
from typing import Any

import numpy as np
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils._param_validation import Interval

from widemargin.core.arrays import EPS, Floats
from widemargin.core.blas import dot, extremes
from widemargin.core.certificate import Certificate
from widemargin.core.jit import compiled
from widemargin.estimators.parameters import check_parameters
from widemargin.solvers.stopping import NO_STEP_LIMIT, Stopping

POSITIVE = Interval(Real, 0, None, closed="neither")
POSITIVE_OR_INFINITE = Interval(Real, 0, None, closed="right")
FRACTION = Interval(Real, 0, 1, closed="right")
NOT_NEGATIVE = Interval(Real, 0, None, closed="left")
RUN_CONSTRAINTS: dict[str, list[Any]] = {
    "tol": [POSITIVE],
    "verbose": ["verbose"],
    "max_iter": [Interval(Integral, -1, None, closed="left")],
    "max_time": [POSITIVE_OR_INFINITE, None],
    "n_jobs": [
        Interval(Integral, 1, None, closed="left"),
        Interval(Integral, None, -1, closed="right"),
        None,
    ],
}

# Rounding that can move a decision value by no more than this share of `tol` is ignored.
NEGLIGIBLE_SHARE_OF_TOL = 0.01
# The fitted attributes that an earlier fit or a model file may have left, and that the next fit may
# not set. Any other is overwritten, or is not ours: a subclass may have set it.
STALE = frozenset(
    """
    best_estimator_ best_index_ best_params_ best_score_ certificate_ feature_names_in_ first_index_
    kernel_ learning_rate_ loss_curve_ n_features_in_ n_outputs_ probA_ probB_ prob_density_marks_
    quantiles_ refit_time_ _kept_products
    """.split()  # noqa: SIM905
)

BUDGET_HINT = "This looks slow. A budget, such as 1000, limits the support vectors and the time."
# The warning for each status of a fit that is not optimal.
ADVICE = {
    "max_iter": "Solver terminated early (max_iter={max_iter}). Raise max_iter, or scale the data.",
    "max_time": "Solver terminated early (max_time={max_time}). Raise max_time, or scale the data.",
    "precision_limit": (
        "float64 rounding alone exceeds tol={tol} on this problem. "
        "Scale the features, {cure} or raise tol."
    ),
    "stalled": "The solver stalled before reaching tol={tol}. Scale the features, or {cure}.",
}


@contextmanager
def all_or_nothing(estimator: Any) -> Iterator[None]:
    """Drop stale attributes and check the parameters. After an error or Ctrl-C, roll back."""
    before = estimator.__dict__
    try:
        estimator.__dict__ = before.copy()
        for name in STALE.intersection(before):
            del estimator.__dict__[name]
        check_parameters(estimator)
        yield
    except BaseException:
        estimator.__dict__ = before
        raise


def deadline(max_time: float | None) -> float:
    """The reading of `time.monotonic()` at which `max_time` seconds from now are over."""
    return float("inf") if max_time is None else time.monotonic() + max_time


def stopping_rule(estimator: Any, n_fits: int = 1) -> Stopping:
    """From an SVM's `tol`, `max_iter` and `max_time` for each fit. The clock starts now."""
    max_steps = NO_STEP_LIMIT if estimator.max_iter < 0 else int(estimator.max_iter)
    end = deadline(estimator.max_time and n_fits * estimator.max_time)
    return Stopping(tol=float(estimator.tol), max_steps=max_steps, deadline=end)


def recertify_as_stored(svm: Any, training_data: Callable[[], tuple[Any, Any, Any]]) -> None:
    """Make a linear-kernel SVM's certificate true of its coefficients as they are stored.

    The solver sums w exactly, so it can certify an optimum that lies in the coefficients' last
    bits. Sharing them out among duplicates, or dividing by the margin, then rounds those bits.
    Where that could matter, the model is verified on `training_data()`: X, y and the weights.
    """
    certificate: Certificate = svm.certificate_
    if svm.kernel != "linear" or not certificate.optimal or certificate.restricted:
        return
    a, vectors = (
        each.ravel() if isinstance(each, np.ndarray) else each.data
        for each in (svm.dual_coef_, svm.support_vectors_)
    )
    if _last_bits(a, vectors) <= NEGLIGIBLE_SHARE_OF_TOL * svm.tol:
        return
    from widemargin.diagnostics.proof import verify  # it loads modules that most fits never need

    if not (stored := verify(svm, *training_data())).optimal:
        svm.fit_status_ = 1
        svm.certificate_ = replace(
            certificate, kkt_violation=stored.kkt_violation, status="precision_limit"
        )


@compiled
def _last_bits(a: Floats, vectors: Floats) -> float:
    """A bound on how far rounding each coefficient could move f: eps max|a| sum(|x_j|^2)."""
    lowest, highest = extremes(a) if len(a) else (0.0, 0.0)
    return EPS * max(highest, -lowest) * dot(vectors, 0, vectors, 0, len(vectors))


def warn_unless_optimal(estimator: Any, certificate: Certificate, **overrides: Any) -> None:
    """Issue the `ConvergenceWarning` for the certificate's status, on behalf of `fit`'s caller.

    `overrides` fills fields of `ADVICE` in the place of the estimator's parameters.
    """
    if not certificate.optimal:
        cure = getattr(estimator, "_cures", {}).get(certificate.status, "lower C")
        advice = ADVICE[certificate.status].format(**{"cure": cure, **vars(estimator), **overrides})
        warnings.warn(f"{advice} The fit ended at {certificate}.", ConvergenceWarning, stacklevel=3)
