"""What the kernel estimators share: kernel parameters, fitted attributes and prediction."""

import functools
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager
from typing import Any, ClassVar, Self, TypeVar, cast

import numpy as np
import scipy.sparse as sp
from sklearn import get_config
from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_is_fitted

from widemargin.backends.base import FitRequest, TrainingData
from widemargin.backends.selection import backend_for, in_memory
from widemargin.core.arrays import Floats, Indices, Matrix
from widemargin.core.persistence import Persistent
from widemargin.core.progress import progress_bar
from widemargin.core.resources import cache_bytes, thread_count
from widemargin.diagnostics.functions import dense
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
    fitted_combination,
    fitted_gamma,
    refuse_negative_input,
)
from widemargin.estimators.validation import (
    feature_matrix,
    fingerprint,
    refuse_huge_bounds,
    sample_weights,
    starts_with,
)
from widemargin.formulations.base import Formulation
from widemargin.kernels.base import Kernel
from widemargin.kernels.combined import CombinedKernel
from widemargin.kernels.records import KERNELS
from widemargin.kernels.tiles.sweep import SparseWeights
from widemargin.operators.sources import KernelSource
from widemargin.prediction.decision import AnyKernel, BuiltInKernel, DecisionFunction
from widemargin.prediction.expansion import Expansion
from widemargin.prediction.weights import weights_by_output
from widemargin.solvers.stopping import Stopping
from widemargin.training.context import FitContext
from widemargin.training.model import KernelModel
from widemargin.training.single_output import single_output
from widemargin.training.tasks import Path

Method = TypeVar("Method", bound=Callable[..., Any])

# `n_iter_` is int32, as in scikit-learn.
MOST_STEPS = np.iinfo(np.int32).max


# The undecorated methods, by name. Pickle cannot find them, and workers must be sent them.
_ROW_WISE_METHODS: dict[str, Callable[[Any, Any], Any]] = {}


def _call_row_wise(name: str, estimator: Any, X: Any) -> Any:
    return _ROW_WISE_METHODS[name](estimator, X)


def row_wise(method: Method) -> Method:
    """Mark a method with a result for each row of X, so that X's back end may apply it to parts.

    It then is lazy for a Dask collection, and never converts a large array whole.
    """
    _ROW_WISE_METHODS[method.__qualname__] = method

    @functools.wraps(method)
    def on_backend(estimator: Any, X: Any) -> Any:
        on_part = functools.partial(_call_row_wise, method.__qualname__, estimator)
        return backend_for(X).map_rows(on_part, X)

    return cast(Method, on_backend)


class KernelEstimator(Persistent, BaseEstimator, ABC):  # type: ignore[misc]
    """Hands X and the kernel to a back end, and evaluates a `DecisionFunction` on new rows."""

    _decision: DecisionFunction
    _derived_attributes: ClassVar[tuple[str, ...]] = ("_decision",)
    # Whether the coefficients of each output sum to 0.
    _coefficients_sum_to_zero = True
    _predicts_in_float64 = False

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.pairwise = self.kernel == "precomputed"
        tags.input_tags.sparse = True
        return tags

    def __sklearn_is_fitted__(self) -> bool:
        return "certificate_" in vars(self)

    @property
    def _gamma(self) -> float:
        """scikit-learn's private name for `gamma_`, which programs have come to read."""
        return self.gamma_

    def _hold(self, X: Any) -> AbstractContextManager[TrainingData]:
        """X, checked and on its back end for the length of a fit. It sets `n_features_in_`."""
        kernel = None if self.kernel == "precomputed" else self.kernel
        validate = functools.partial(self._checked_samples, kernel=kernel, reset=True)
        threads, memory = thread_count(self.n_jobs), cache_bytes(self.cache_size)
        return backend_for(X, self.device).hold(
            X, FitRequest(self.kernel, validate, threads, memory)
        )

    def _checked_samples(self, X: Any, kernel: Any, reset: bool) -> Any:
        """X as float64, and dense if the kernel is precomputed (None).

        A kernel function gets its samples as they came.
        """
        if not callable(kernel):
            names, X = getattr(X, "columns", None), feature_matrix(self, X, reset)
            refuse_negative_input(self, kernel, X, names)
            return X.toarray() if kernel is None and sp.issparse(X) else X
        X = X.tocsr() if sp.issparse(X) else X
        if not (X.shape[0] if hasattr(X, "shape") else len(X)):
            raise ValueError("X has 0 samples, and at least 1 is required.")
        if reset and len(getattr(X, "shape", ())) == 2:
            self.n_features_in_ = X.shape[1]
        return X

    def _resolve_gamma(self, data: TrainingData, weights: Floats) -> None:
        """Set `gamma_`; and for a sum or product of kernels, `kernel_`, which has their gammas."""
        self.gamma_ = 0.0
        if isinstance(self.kernel, CombinedKernel):
            names = getattr(self, "feature_names_in_", None)
            self.kernel_ = fitted_combination(self.kernel, data.in_memory(), names, weights)
        elif self.kernel != "precomputed" and not callable(self.kernel):
            moments = functools.partial(data.moments, weights)
            self.gamma_ = fitted_gamma(self.kernel, self.gamma, data.shape[1], moments)

    def _kernel(self, fitted_with: dict[str, Any] | None = None) -> AnyKernel:
        """The kernel that the parameters describe, with those of `fitted_with` in their place."""
        parameters = vars(self) | fitted_with if fitted_with else vars(self)
        kernel: Any = parameters.get("kernel_", parameters["kernel"])
        if not isinstance(kernel, str):
            return cast(AnyKernel, kernel)
        if kernel == "precomputed":
            return None
        return KERNELS[kernel](self.gamma_, float(parameters["coef0"]), int(parameters["degree"]))

    def _decision_function(
        self,
        data: TrainingData,
        support: Indices,
        weights: SparseWeights,
        intercepts: Floats,
        tol: float,
    ) -> DecisionFunction:
        kernel = self._kernel()
        vectors = support if kernel is None else data.take(support)
        sum_to_zero = self._coefficients_sum_to_zero
        decision = DecisionFunction(kernel, vectors, weights, intercepts, tol, sum_to_zero)
        decision.in_float64 = self._predicts_in_float64
        return decision

    def _prepare_prediction(
        self, X: Any, decision: DecisionFunction | None = None
    ) -> tuple[Expansion, Any, int]:
        """The expansion of `decision`, or else of the fitted one; X checked; and the threads."""
        if decision is None:
            if not self.__sklearn_is_fitted__():
                check_is_fitted(self)
            decision = self._decision
        X, threads = (
            self._checked_samples(X, decision.kernel, reset=False),
            thread_count(self.n_jobs),
        )
        return backend_for(X, self.device).expansion(decision, threads), X, threads

    def _batches(self, X: Any, decision: DecisionFunction | None = None) -> Iterator[Floats]:
        """Decision values, of shape (n_rows, n_outputs), for consecutive batches of X's rows."""
        expansion, X, threads = self._prepare_prediction(X, decision)
        return expansion.batches(X, threads)

    def _decision_values(self, X: Any) -> Floats:
        """f(X), of shape (n_samples, n_outputs)."""
        expansion, X, threads = self._prepare_prediction(X)
        return expansion.values(X, threads)

    def _extras(self) -> dict[str, Any]:
        """`fitted_with` has any parameter of the kernel that `set_params` changed since the fit."""
        if not hasattr(self, "_decision"):
            return {}
        kernel = self._decision.kernel
        if isinstance(kernel, CombinedKernel) and isinstance(self.kernel, CombinedKernel):
            return {}  # `kernel_` is saved
        at_fit: dict[str, Any] = {"kernel": "precomputed" if kernel is None else kernel}
        if isinstance(kernel, Kernel):
            own = {name: getattr(kernel, name) for name in kernel.parameters if name != "gamma"}
            at_fit = {"kernel": kernel.name, **own}
        changed = {name: value for name, value in at_fit.items() if value != getattr(self, name)}
        return {"fitted_with": changed} if changed else {}


class SupportVectorMachine(KernelEstimator):
    """The five kernel SVMs. A subclass reads y, states its formulation and chooses the training."""

    _parameter_constraints: ClassVar[dict[str, list[Any]]] = {
        **RUN_CONSTRAINTS,
        **KERNEL_CONSTRAINTS,
        "shrinking": ["boolean"],
        "warm_start": ["boolean"],
    }
    _derived_attributes = "_decision", "_squared_norms", "_fingerprint"
    # The parameter along which a regularisation path runs: "C" or "nu".
    _path_parameter: ClassVar[str]

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Fit to X and y. A row of weight 2 counts as two rows, and one of weight 0 as none.

        X is an array, a sparse matrix or a data frame; the square kernel matrix for
        `kernel="precomputed"`; or any sequence for a kernel function. A Dask array or frame is
        fitted on the current `distributed` client.
        """
        earlier = dict(vars(self)) if self.warm_start else {}
        with all_or_nothing(self), self._hold(X) as data:
            context = self._fit_context(stopping_rule(self), cache_bytes(self.cache_size))
            values = [getattr(self, self._path_parameter)]
            y, sample_weight = in_memory(y), in_memory(sample_weight)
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
        initial = self._initial_model(earlier) if is_known else None
        self._resolve_gamma(data, weights)
        source = data.kernel_source(self._kernel(), context.distance_cache)
        for value in filter(self._may_be_unsolvable, values):
            self._refuse_unsolvable(value, source, targets, row_weights)
        context = context._replace(initial=initial) if initial else context
        if not self.verbose:
            return self._train(self._path(values), source, targets, row_weights, context)
        hint = BUDGET_HINT if getattr(self, "budget", 0) is None else ""
        with progress_bar(type(self).__name__, 1, shown=True, hint_if_slow=hint) as report:
            context = context._replace(report=report)
            return self._train(self._path(values), source, targets, row_weights, context)

    def _initial_model(self, earlier: dict[str, Any]) -> tuple[Indices, Floats]:
        return earlier["support_"].astype(np.intp), dense(earlier["dual_coef_"])

    def _set_fitted_attributes(self, data: TrainingData, model: KernelModel) -> None:
        """Give the model scikit-learn's attributes, with their types and shapes."""
        weights, tol = weights_by_output(model.dual_coef, model.n_support), float(self.tol)
        decision = self._decision_function(data, model.support, weights, model.intercepts, tol)
        certificate = model.certificate
        decision.weights_sum_to_zero &= not certificate.restricted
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
            self._coefficients_sum_to_zero and not self.certificate_.restricted,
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
