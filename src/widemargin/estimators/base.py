"""What the kernel machines share: kernel parameters, fitted attributes and prediction."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import replace
from numbers import Integral, Real
from typing import Any, ClassVar, Self

import numpy as np
import scipy.sparse as sp
from sklearn import get_config
from sklearn.base import BaseEstimator
from sklearn.utils._param_validation import Interval, StrOptions
from sklearn.utils.validation import check_is_fitted

from widemargin.backends.dask.cluster import ClusterStore
from widemargin.backends.dask.collections import computed
from widemargin.backends.operator import RemoteSource
from widemargin.backends.torch.devices import device_store, uses_torch
from widemargin.core.arrays import Floats, Indices, Matrix
from widemargin.core.progress import progress_bar
from widemargin.core.resources import cache_bytes, thread_count
from widemargin.data.rows import RowFormat, Rows
from widemargin.diagnostics.functions import dense
from widemargin.estimators.fitting import (
    NOT_NEGATIVE,
    POSITIVE,
    RUN_CONSTRAINTS,
    all_or_nothing,
    run_settings,
    warn_unless_optimal,
)
from widemargin.estimators.large import held, refuse_too_large
from widemargin.estimators.validation import (
    feature_matrix,
    fingerprint,
    gram_matrix,
    refuse_huge_bounds,
    resolved_gamma,
    sample_weights,
)
from widemargin.formulations.model import KernelModel
from widemargin.kernels.records import KERNELS, Kernel
from widemargin.operators.callable import take_samples
from widemargin.operators.distance_cache import DistanceCache
from widemargin.operators.sources import CallableSource, FeatureSource, PrecomputedSource, Source
from widemargin.prediction.decision import DecisionFunction, pair_weights
from widemargin.training.context import FitContext
from widemargin.training.single_output import Formulation, single_machine

KERNEL_CONSTRAINTS: dict[str, list[Any]] = {
    "kernel": [StrOptions({*KERNELS, "precomputed"}), callable],
    "degree": [Interval(Integral, 0, None, closed="left")],
    "gamma": [StrOptions({"scale", "auto"}), NOT_NEGATIVE],
    "coef0": [Interval(Real, None, None, closed="neither")],
    "cache_size": [POSITIVE, None],
    "device": [str, None],
}


class KernelEstimator(BaseEstimator, ABC):  # type: ignore[misc]
    """Turns X and the kernel parameters into a `Source`, and predicts new rows."""

    _decision: DecisionFunction
    # Whether the coefficients of each output sum to 0.
    _coefficients_balance = True
    # A search sets this on the twins that it fits to one fold.
    _measures: DistanceCache | None = None

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.pairwise = self.kernel == "precomputed"
        tags.input_tags.sparse = True
        return tags

    def __sklearn_is_fitted__(self) -> bool:
        return "certificate_" in vars(self)

    def _training_samples(self, X: Any) -> tuple[Any, int]:
        if not callable(self.kernel):
            refuse_too_large(X, copies_rows=self.kernel != "precomputed")
        if not isinstance(X, ClusterStore):
            return self._samples(
                X, None if self.kernel == "precomputed" else self.kernel, reset=True
            )
        self.n_features_in_ = X.shape[1]
        if X.columns is not None and all(isinstance(name, str) for name in X.columns):
            self.feature_names_in_ = np.array(X.columns, object)
        return X, X.shape[0]

    def _samples(self, X: Any, kernel: Any, reset: bool) -> tuple[Any, int]:
        """X checked, and its number of rows. A kernel function gets its samples as they came."""
        if not callable(kernel):
            X = feature_matrix(self, X, reset)
            return X.toarray() if kernel is None and sp.issparse(X) else X, X.shape[0]
        X = X.tocsr() if sp.issparse(X) else X
        n_samples = X.shape[0] if hasattr(X, "shape") else len(X)
        if not n_samples:
            raise ValueError("X has 0 samples, and at least 1 is required.")
        if reset and len(getattr(X, "shape", ())) == 2:
            self.n_features_in_ = X.shape[1]
        return X, n_samples

    def _source(self, X: Any, weights: Floats) -> Source:
        """Also sets `gamma_`."""
        threads, self.gamma_ = thread_count(self.n_jobs), 0.0
        if isinstance(X, ClusterStore) or uses_torch(self.device):
            return self._remote_source(X, weights, threads)
        if callable(self.kernel):
            return CallableSource(self.kernel, X, threads)
        if self.kernel == "precomputed":
            return PrecomputedSource(gram_matrix(X), threads)
        row_format = RowFormat.suiting(X)
        rows = row_format.rows(X, threads)
        return FeatureSource(
            row_format, rows, self._resolved_kernel(X, weights, rows), threads, self._measures
        )

    def _remote_source(self, X: Any, weights: Floats, threads: int) -> Source:
        if callable(self.kernel) or self.kernel == "precomputed":
            raise ValueError(f"device={self.device!r} needs a built-in kernel. Pass device=None.")
        memory = cache_bytes(self.cache_size)
        store = X if isinstance(X, ClusterStore) else device_store(X, self.device, memory, threads)
        return RemoteSource(store, self._resolved_kernel(X, weights, None))

    def _resolved_kernel(self, X: Any, weights: Floats, rows: Rows | None) -> Kernel:
        gamma = "auto" if self.kernel == "linear" and self.gamma == "scale" else self.gamma
        self.gamma_ = resolved_gamma(gamma, X, weights, rows)
        kernel = self._built_in_kernel()
        assert kernel
        return kernel

    def _built_in_kernel(self) -> Kernel | None:
        if callable(self.kernel) or self.kernel == "precomputed":
            return None
        return KERNELS[self.kernel](self.gamma_, float(self.coef0), int(self.degree))

    def _decision_on(
        self, X: Any, support: Indices, weights: Any, intercepts: Floats, tol: float
    ) -> DecisionFunction:
        rest = weights, intercepts, tol, self._coefficients_balance
        if self.kernel == "precomputed":
            return DecisionFunction(None, support, *rest)
        return DecisionFunction(
            self._built_in_kernel() or self.kernel, take_samples(X, support), *rest
        )

    def _batches(self, X: Any) -> Iterator[Floats]:
        """Decision values for consecutive batches of rows, a column per output."""
        X, threads = self._to_predict(X)
        return self._decision.expansion(threads, self.device).batches(X, threads)

    def _to_predict(self, X: Any) -> tuple[Any, int]:
        """X checked, and the number of threads to use."""
        if not self.__sklearn_is_fitted__():
            check_is_fitted(self)
        return self._samples(X, self._decision.kernel, reset=False)[0], thread_count(self.n_jobs)

    @property
    def _gamma(self) -> float:
        """scikit-learn's private name for `gamma_`, which programs have come to read."""
        return self.gamma_


class SupportVectorMachine(KernelEstimator):
    _parameter_constraints: ClassVar[dict[str, list[Any]]] = {
        **RUN_CONSTRAINTS,
        **KERNEL_CONSTRAINTS,
        "shrinking": ["boolean"],
        "warm_start": ["boolean"],
    }

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Fit to X and y. A row of weight 2 counts as two rows, and one of weight 0 as none.

        X is an array, a sparse matrix or a data frame; the square kernel matrix for
        `kernel="precomputed"`; or any sequence for a kernel function. A Dask array or frame is
        fitted on the current `distributed` client.
        """
        earlier = dict(vars(self)) if self.warm_start else {}
        with all_or_nothing(self), held(self, X) as X:
            y, sample_weight = computed(y), computed(sample_weight)
            settings = run_settings(self, cache_bytes(self.cache_size))
            X, (model,) = self._fit_path(X, y, sample_weight, [{}], FitContext(settings), earlier)
            self._keep(X, model)
        warn_unless_optimal(self, self.certificate_)
        return self

    def _fit_path(
        self,
        X: Any,
        y: Any,
        sample_weight: Any,
        steps: Sequence[dict[str, Any]],
        context: FitContext,
        earlier: dict[str, Any],
    ) -> tuple[Any, list[KernelModel]]:
        """X checked, and a model for each step, which is a value for C or ν or none.

        Sets the attributes that all share. `earlier` has those of a fit to start from, if any.
        """
        X, n_samples = self._training_samples(X)
        weights = sample_weights(sample_weight, n_samples)
        for step in steps:
            refuse_huge_bounds(step.get("C", getattr(self, "C", 1.0)), weights)
        self.shape_fit_, targets = getattr(X, "shape", (n_samples,)), self._targets(y, weights)
        self._fingerprint = fingerprint(X, targets)
        start = (
            self._start_from(earlier) if earlier.get("_fingerprint") == self._fingerprint else None
        )
        with progress_bar(type(self).__name__, self._problem_count, self.verbose) as report:
            source, context = (
                self._source(X, weights),
                replace(context, report=report, earlier=start),
            )
            variants = [self._with(step) for step in steps]
            return X, self._solve(variants, source, targets, weights, context)

    def _with(self, parameters: dict[str, Any]) -> Self:
        """A twin with other parameters, which shares the fitted attributes so far."""
        twin = object.__new__(type(self))
        twin.__dict__ = vars(self) | parameters
        return twin

    def _start_from(self, earlier: dict[str, Any]) -> tuple[Indices, Floats]:
        return earlier["support_"].astype(np.intp), dense(earlier["dual_coef_"])

    @property
    def _problem_count(self) -> int:
        return 1

    @abstractmethod
    def _targets(self, y: Any, weights: Floats) -> Any: ...

    @abstractmethod
    def _solve(
        self,
        variants: list[Self],
        source: Source,
        targets: Any,
        weights: Floats,
        context: FitContext,
    ) -> list[KernelModel]: ...

    def _keep(self, X: Any, model: KernelModel) -> None:
        self.n_support_ = model.class_sizes.astype(np.int32)
        steps = np.minimum(model.steps, np.iinfo(np.int32).max).astype(np.int32)
        self.n_iter_ = steps if hasattr(self, "classes_") else int(steps[0])
        weights = pair_weights(model.coefficients, model.class_sizes)
        decision = self._decision_on(X, model.support, weights, model.intercepts, float(self.tol))
        self.support_ = model.support.astype(np.int32)
        self.support_vectors_, self.dual_coef_ = np.empty((0, 0)), model.coefficients
        if isinstance(decision.kernel, Kernel):
            self.support_vectors_ = _as_configured(decision.vectors)
            if sp.issparse(decision.vectors):
                self.dual_coef_ = _as_configured(sp.csr_array(model.coefficients))
        certificate = model.certificate
        if len(model.origin):
            certificate = certificate.with_rounding(decision.uncentre(model.origin), self.tol)
        self._decision, self.intercept_ = decision, decision.intercepts
        # |w|^2 for each output. With a precomputed kernel, nothing else that is kept can give it.
        self._squared_norms = model.squared_norms
        self.fit_status_, self.certificate_ = int(not certificate.optimal), certificate

    def _restore(self) -> None:
        """Make the decision function from the public attributes, as after loading."""
        kernel, weights = (
            self._built_in_kernel(),
            pair_weights(dense(self.dual_coef_), self.n_support_),
        )
        vectors = self.support_vectors_ if kernel else self.support_.astype(np.intp)
        vectors = sp.csr_array(vectors) if sp.issparse(vectors) else vectors
        rest = self.intercept_, float(self.tol), self._coefficients_balance
        self._decision = DecisionFunction(kernel, vectors, weights, *rest)

    def _refuse_indefinite_kernel(self) -> None:
        kernel = self._built_in_kernel()
        if kernel and not kernel.is_definite:
            raise ValueError(
                f"C=inf needs a positive semidefinite kernel, and {self.kernel!r} with "
                f"coef0={self.coef0:g} is not one. Use a finite C, or another kernel."
            )

    @property
    def coef_(self) -> Matrix:
        """w, for the linear kernel: a row per class pair. Read-only."""
        if self.kernel != "linear":
            raise AttributeError("coef_ is only available when using a linear kernel")
        check_is_fitted(self)
        coef = _as_configured(self._decision.directions.copy())
        (coef.data if sp.issparse(coef) else coef).flags.writeable = False
        return coef


class SingleMachine(SupportVectorMachine):
    """A model with one output, from one problem on all the rows."""

    @abstractmethod
    def _formulation(self, source: Source, targets: Any, weights: Floats) -> Formulation: ...

    def _solve(
        self,
        variants: list[Self],
        source: Source,
        targets: Any,
        weights: Floats,
        context: FitContext,
    ) -> list[KernelModel]:
        path = [variant._formulation(source, targets, weights) for variant in variants]
        return single_machine(path, source, targets, weights, context)


def _as_configured(matrix: Matrix) -> Matrix:
    """scikit-learn returns SciPy's sparse matrices, or its sparse arrays on request."""
    if sp.issparse(matrix) and get_config().get("sparse_interface") != "sparray":
        return sp.csr_matrix(matrix)
    return matrix
