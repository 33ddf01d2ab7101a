"""What the kernel SVMs share: their fit, and scikit-learn's attributes of its model."""

from abc import abstractmethod
from collections.abc import Sequence
from typing import Any, ClassVar, Self, cast

import numpy as np
import scipy.sparse as sp
from sklearn import get_config
from sklearn.utils.validation import check_is_fitted

from widemargin.backends.base import TrainingData
from widemargin.core.arrays import Floats, Indices, Matrix
from widemargin.core.progress import progress_bar
from widemargin.core.resources import cache_bytes, thread_count
from widemargin.diagnostics.functions import dense
from widemargin.estimators.base import KernelEstimator
from widemargin.estimators.fitting import (
    BUDGET_HINT,
    RUN_CONSTRAINTS,
    all_or_nothing,
    certificate_after_rounding,
    stopping_rule,
    warn_unless_optimal,
)
from widemargin.estimators.kernel_parameters import (
    KERNEL_CONSTRAINTS,
)
from widemargin.estimators.validation import (
    fingerprint,
    refuse_huge_bounds,
    sample_weights,
    starts_with,
)
from widemargin.estimators.warm_start import (
    KeptProducts,
    can_keep_products,
    initial_point,
    rows_digest,
)
from widemargin.formulations.base import Formulation
from widemargin.kernels.base import Kernel
from widemargin.operators.sources import KernelSource
from widemargin.prediction.decision import BuiltInKernel, DecisionFunction
from widemargin.prediction.weights import weights_by_output
from widemargin.solvers.stopping import Stopping
from widemargin.training.context import FitContext, InitialPoint
from widemargin.training.model import KernelModel
from widemargin.training.single_output import single_output
from widemargin.training.tasks import Path

# `n_iter_` is int32, as in scikit-learn.
MOST_STEPS = np.iinfo(np.int32).max


class SupportVectorMachine(KernelEstimator):
    """The five kernel SVMs. A subclass reads y, states its formulation and chooses the training."""

    _parameter_constraints: ClassVar[dict[str, list[Any]]] = {
        **RUN_CONSTRAINTS,
        **KERNEL_CONSTRAINTS,
        "shrinking": ["boolean"],
        "warm_start": ["boolean"],
    }
    _derived_attributes: ClassVar[tuple[str, ...]] = (
        "_decision",
        "_squared_norms",
        "_fingerprint",
        "_kept_products",
    )
    # The parameter along which a regularisation path runs: "C" or "nu".
    _path_parameter: ClassVar[str]

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Fit to X and y. A row of weight 2 counts as two rows, and one of weight 0 as none.

        X is an array, a sparse matrix or a data frame; the square kernel matrix for
        `kernel="precomputed"`; or any sequence for a kernel function. A Dask array or frame is
        fitted on the current `distributed` client.
        """
        earlier = dict(vars(self)) if self.warm_start else {}
        with all_or_nothing(self), self._hold(X, y, sample_weight) as data:
            context = self._fit_context(stopping_rule(self), cache_bytes(self.cache_size))
            values = [getattr(self, self._path_parameter)]
            y, sample_weight = data.by_row
            (model,) = self._fit_path(data, y, sample_weight, values, context, earlier)
            self._set_fitted_attributes(data, model)
            if self.kernel == "linear" and data.in_memory() is not None:
                self.certificate_ = certificate_after_rounding(self, X, y, sample_weight)
                self.fit_status_ = int(not self.certificate_.optimal)
        warn_unless_optimal(self, self.certificate_)
        return self

    @property
    def coef_(self) -> Matrix:
        """w, for the linear kernel: a row per class pair. Read-only."""
        if self.kernel != "linear":
            raise AttributeError("coef_ is only available when using a linear kernel")
        check_is_fitted(self)
        coef = _as_configured(self._decision.coef.copy())
        (coef.data if sp.issparse(coef) else coef).flags.writeable = False
        return coef

    @abstractmethod
    def _targets(self, y: Any, weights: Floats) -> Any:
        """y, checked and as numbers."""

    @abstractmethod
    def _formulation(self) -> Formulation: ...

    @abstractmethod
    def _train(
        self, path: Path, source: KernelSource, targets: Any, weights: Floats, context: FitContext
    ) -> list[KernelModel]:
        """A model for each value on the path."""

    def _may_be_unsolvable(self, value: float) -> bool:
        """Whether some data has no solution at this value of the path parameter."""
        return value == np.inf

    def _refuse_unsolvable(
        self, value: float, source: KernelSource, targets: Any, weights: Floats
    ) -> None:
        """Raise if this data is such."""

    def _row_weights(self, targets: Any, weights: Floats) -> Floats:
        """Each row's weight in the problem, given its sample weight."""
        return weights

    def _path(self, values: Sequence[float]) -> Path:
        return Path(self._formulation(), np.array(values, np.float64))

    def _fit_context(self, stopping: Stopping, memory: int) -> FitContext:
        return FitContext(stopping, memory, bool(self.shrinking))

    def _fit_path(
        self,
        data: TrainingData,
        y: Any,
        sample_weight: Any,
        values: Sequence[float],
        context: FitContext,
        earlier: dict[str, Any],
    ) -> list[KernelModel]:
        """A model for each of these values of C or ν. It sets the attributes that all share.

        `earlier` has the attributes of the last fit, which is the start if X begins with its rows.
        """
        weights = sample_weights(sample_weight, data.shape[0])
        for value in values:
            refuse_huge_bounds(value if self._path_parameter == "C" else 1.0, weights)
        self.shape_fit_, targets = data.shape, self._targets(y, weights)
        row_weights = self._row_weights(targets, weights)
        self._fingerprint = fingerprint(data.shape, data.in_memory(), targets)
        is_known = starts_with(earlier.get("_fingerprint"), data.shape, data.in_memory(), targets)
        is_known = is_known and np.array_equal(
            *(each.get("classes_", 0) for each in (earlier, vars(self)))
        )
        self._resolve_gamma(data, weights)
        kernel, X, threads = self._kernel(), data.in_memory(), thread_count(self.n_jobs)
        source = data.kernel_source(kernel)
        for value in filter(self._may_be_unsolvable, values):
            self._refuse_unsolvable(value, source, targets, row_weights)
        if is_known:
            last = self._initial_model(earlier), earlier.get("_kept_products")
            start = initial_point(*last, kernel, (X, targets, row_weights), threads)
            context = context._replace(initial=start)
        if earlier and can_keep_products(kernel, X):
            context = context._replace(keeps_products=True)
        models = self._train_with_progress(values, source, targets, row_weights, context)
        if models[0].products is not None:
            support, dual_coef = models[0].support, self._sign * models[0].dual_coef
            point, n_rows = InitialPoint(support, dual_coef, models[0].products), data.shape[0]
            digest = rows_digest(X, targets, n_rows, threads)
            self._kept_products = KeptProducts(point, cast(Kernel, kernel), n_rows, digest)
        return models

    def _train_with_progress(
        self,
        values: Sequence[float],
        source: KernelSource,
        targets: Any,
        weights: Floats,
        context: FitContext,
    ) -> list[KernelModel]:
        if not self.verbose:
            return self._train(self._path(values), source, targets, weights, context)
        hint = BUDGET_HINT if getattr(self, "budget", 0) is None else ""
        with progress_bar(type(self).__name__, 1, shown=True, hint_if_slow=hint) as report:
            context = context._replace(report=report)
            return self._train(self._path(values), source, targets, weights, context)

    @property
    def _sign(self) -> float:
        """`dual_coef_` over the coefficients that training gives."""
        return 1.0

    def _initial_model(self, earlier: dict[str, Any]) -> tuple[Indices, Floats]:
        return earlier["support_"].astype(np.intp), self._sign * dense(earlier["dual_coef_"])

    def _set_fitted_attributes(self, data: TrainingData, model: KernelModel) -> None:
        """Give the model scikit-learn's attributes, with their types and shapes."""
        weights, tol = weights_by_output(model.dual_coef, model.n_support), float(self.tol)
        decision = self._decision_function(data, model.support, weights, model.intercepts, tol)
        certificate = model.certificate
        if len(model.origin):
            certificate = certificate.with_rounding(decision.uncentre(model.origin), self.tol)
        steps = np.minimum(model.steps, MOST_STEPS).astype(np.int32)
        self.n_support_ = model.n_support.astype(np.int32)
        self.n_iter_ = steps if hasattr(self, "classes_") else int(steps[0])
        self.support_ = model.support.astype(np.int32)
        self.support_vectors_, self.dual_coef_ = np.empty((0, 0)), model.dual_coef
        if isinstance(decision.kernel, BuiltInKernel):
            self.support_vectors_ = decision.vectors
            if not isinstance(decision.vectors, np.ndarray):
                self.support_vectors_ = _as_configured(decision.vectors)
                self.dual_coef_ = _as_configured(sp.csr_array(model.dual_coef))
        self._decision, self.intercept_ = decision, decision.intercepts
        # |w|^2 for each output. With a precomputed kernel, nothing else that is kept can give it.
        self._squared_norms = model.squared_norms
        self.fit_status_, self.certificate_ = int(not certificate.optimal), certificate

    def _refuse_indefinite_kernel(self) -> None:
        kernel = self._kernel()
        if isinstance(kernel, Kernel) and not kernel.is_definite:
            raise ValueError(
                f"C=inf needs a positive semidefinite kernel, and {self.kernel!r} with "
                f"coef0={self.coef0:g} is not one. Use a finite C, or another kernel."
            )

    def _extras(self) -> dict[str, Any]:
        extras = super()._extras()
        for name in ("squared_norms", "fingerprint"):
            if hasattr(self, f"_{name}"):
                extras[name] = getattr(self, f"_{name}")
        if hasattr(self, "_decision"):
            if self._decision.tol != self.tol:
                extras["fitted_with"] = {**extras.get("fitted_with", {}), "tol": self._decision.tol}
            if callable(self._decision.kernel):  # whose `support_vectors_` is empty
                extras["samples"] = self._decision.vectors
        return extras

    def _restore(self, extras: dict[str, Any]) -> None:
        for name in ("squared_norms", "fingerprint"):
            if name in extras:
                setattr(self, f"_{name}", extras[name])
        if not self.__sklearn_is_fitted__():
            return
        fitted_with = extras.get("fitted_with", {})
        kernel, vectors = self._kernel(fitted_with), self.support_vectors_
        if not isinstance(kernel, BuiltInKernel):
            vectors = self.support_.astype(np.intp) if kernel is None else extras["samples"]
        self._decision = DecisionFunction(
            kernel,
            sp.csr_array(vectors)
            if isinstance(kernel, BuiltInKernel) and sp.issparse(vectors)
            else vectors,
            weights_by_output(dense(self.dual_coef_), self.n_support_),
            self.intercept_,
            float(fitted_with.get("tol", self.tol)),
            self._coefficients_sum_to_zero,
        )
        self._decision.in_float64 = self._predicts_in_float64


class SingleOutputSVM(SupportVectorMachine):
    """A regressor or a one-class model: one problem on all the samples."""

    def _train(
        self, path: Path, source: KernelSource, targets: Any, weights: Floats, context: FitContext
    ) -> list[KernelModel]:
        return single_output(path, source, targets, weights, context)


def _as_configured(matrix: Matrix) -> Matrix:
    """scikit-learn returns SciPy's sparse matrices, or its sparse arrays on request."""
    if sp.issparse(matrix) and get_config().get("sparse_interface") != "sparray":
        return sp.csr_matrix(matrix)
    return matrix
