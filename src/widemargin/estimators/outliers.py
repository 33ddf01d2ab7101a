"""Novelty detection, by the one-class SVM or by the smallest enclosing sphere."""

import math
from collections.abc import Callable
from typing import Any, ClassVar, Self

import numpy as np
from sklearn.base import OutlierMixin

from widemargin.core.arrays import Floats, Indices
from widemargin.core.public import public
from widemargin.diagnostics.functions import dense
from widemargin.estimators.base import row_wise
from widemargin.estimators.fitting import FRACTION
from widemargin.estimators.subclassing import counts_as_scikit_learns
from widemargin.estimators.svm import SupportVectorMachine
from widemargin.formulations.base import Hyperparameters
from widemargin.formulations.records import ONE_CLASS, SPHERE
from widemargin.kernels.base import Kernel
from widemargin.operators.callable import KernelFunction
from widemargin.prediction.decision import kernel_diagonal
from widemargin.prediction.sphere import squared_distances
from widemargin.training.model import KernelModel


class NoveltyDetector(OutlierMixin, SupportVectorMachine):  # type: ignore[misc]
    """A region that holds all but a fraction ν of the training rows, where f(x) >= 0."""

    _parameter_constraints: ClassVar[dict[str, list[Any]]] = {
        **SupportVectorMachine._parameter_constraints,
        "nu": [FRACTION],
    }

    def __init__(
        self,
        *,
        kernel: str | KernelFunction = "rbf",
        degree: int = 3,
        gamma: str | float = "scale",
        coef0: float = 0.0,
        tol: float = 1e-3,
        nu: float = 0.5,
        shrinking: bool = True,
        cache_size: float | None = None,
        verbose: bool = False,
        max_iter: int = -1,
        n_jobs: int | None = None,
        max_time: float | None = None,
        warm_start: bool = False,
        device: str | None = None,
    ) -> None:
        self.kernel = kernel
        self.degree = degree
        self.gamma = gamma
        self.coef0 = coef0
        self.tol = tol
        self.nu = nu
        self.shrinking = shrinking
        self.cache_size = cache_size
        self.verbose = verbose
        self.max_iter = max_iter
        self.n_jobs = n_jobs
        self.max_time = max_time
        self.warm_start = warm_start
        self.device = device

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Fit to X. y is ignored."""
        return super().fit(X, y, sample_weight)

    def _targets(self, y: Any, weights: Floats) -> None:
        return None

    @row_wise
    def score_samples(self, X: Any) -> Floats:
        """f(x) without the offset. Lower is more unusual."""
        return np.asarray(self.decision_function(X) + self.offset_)

    @row_wise
    def predict(self, X: Any) -> Indices:
        """1 for an inlier, where f(x) >= 0, and -1 for an outlier."""
        return np.where(self.decision_function(X) >= 0, 1, -1)


@public
@counts_as_scikit_learns
class OneClassSVM(NoveltyDetector):
    """Finds a region that holds most of the training rows, to tell new rows that fall outside it.

    Parameters
    ----------
    nu : float, default=0.5
        At most this fraction of the total weight is on rows called outliers, and at least this
        fraction is on support vectors.

    Attributes
    ----------
    offset_ : array of one float
        `score_samples` less `decision_function`.

    The other parameters and attributes are those of `SVC`, less the ones about classes.
    """

    _formulation = ONE_CLASS

    @property
    def offset_(self) -> Floats:
        return -self.intercept_

    @row_wise
    def decision_function(self, X: Any) -> Floats:
        """f(x), which is negative for an outlier."""
        return self._decision_values(X)[:, 0]


@public
class SVDD(NoveltyDetector):
    """Support vector data description: the smallest sphere around most rows, in feature space.

    It has the boundary of `OneClassSVM` where K(x, x) is constant, as for "rbf". With "linear" or
    "poly" it encloses the rows, where that only cuts them off from the origin. It cannot take a
    precomputed kernel, which lacks K(x, x) for new rows.

    The centre is sum(a φ(x)) / sum(a), where a is `dual_coef_` and sums to ν times the total
    weight, as in `OneClassSVM`. So `tol` is in the units of `decision_function` times sum(a) / 2,
    and the certificate's objectives are Tax and Duin's times sum(a)^2 / 2.

    Attributes
    ----------
    radius_ : float
    offset_ : array of one float
        -radius_^2, so that `score_samples` is minus the squared distance from the centre.

    The parameters and the other attributes are those of `OneClassSVM`.
    """

    _formulation = SPHERE
    # float32 would keep the sign of the expansion, but not that of its difference from K(x, x).
    _predicts_in_float64 = True
    _derived_attributes = *NoveltyDetector._derived_attributes, "_squared_radius"

    def _refuse_unusable(self, hyper: Hyperparameters, weights: Floats) -> None:
        super()._refuse_unusable(hyper, weights)
        if self.kernel == "precomputed":
            raise ValueError(
                "SVDD needs K(x, x) of each new row, which a precomputed kernel does not give. "
                "Pass the kernel as a function."
            )

    def _set_fitted_attributes(
        self, model: KernelModel, shape: tuple[int, ...], take: Callable[[Indices], Any]
    ) -> None:
        """Rows that training has centred give the same sphere, so only the intercept must move."""
        super()._set_fitted_attributes(model._replace(origin=np.empty(0)), shape, take)
        self._squared_radius = self._implied_squared_radius()
        if len(model.origin):
            total, w = self.dual_coef_.sum(), self._decision.coef
            self._squared_norms = np.array([(w * w).sum()])
            self.intercept_[:] = (total * self._squared_radius - self._squared_norms / total) / 2

    def _implied_squared_radius(self) -> float:
        """R^2 from the intercept. On rows with a large offset, its terms cancel."""
        total = self.dual_coef_.sum()
        return float((2 * self.intercept_[0] + self._squared_norms[0] / total) / total)

    def _extras(self) -> dict[str, Any]:
        own = {"squared_radius": self._squared_radius} if self.__sklearn_is_fitted__() else {}
        return super()._extras() | own

    def _restore(self, extras: dict[str, Any]) -> None:
        super()._restore(extras)
        if self.__sklearn_is_fitted__():  # format 2 has no squared radius
            self._squared_radius = float(
                extras.get("squared_radius", self._implied_squared_radius())
            )

    @property
    def radius_(self) -> float:
        return math.sqrt(max(self._squared_radius, 0.0))

    @property
    def offset_(self) -> Floats:
        return np.array([-self._squared_radius])

    @row_wise
    def decision_function(self, X: Any) -> Floats:
        """The squared radius less the squared distance from the centre: negative for an outlier."""
        expansion, X, threads = self._prepare_prediction(X)
        kernel, vectors = self._decision.kernel, self._decision.vectors
        if isinstance(kernel, Kernel) and kernel.is_linear:
            return self._squared_radius - squared_distances(X, vectors, dense(self.dual_coef_)[0])
        scores = expansion.values(X, threads)[:, 0] * (2 / self.dual_coef_.sum())
        return np.asarray(scores - kernel_diagonal(kernel, X, threads))
