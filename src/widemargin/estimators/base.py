"""What the kernel estimators share: kernel parameters, fitted attributes and prediction."""

import functools
from abc import ABC
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager
from typing import Any, ClassVar, TypeVar, cast

import scipy.sparse as sp
from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_is_fitted

from widemargin.backends.base import FitRequest, TrainingData
from widemargin.backends.selection import backend_for
from widemargin.core.arrays import Floats, Indices
from widemargin.core.persistence import Persistent
from widemargin.core.resources import cache_bytes, thread_count
from widemargin.estimators.kernel_parameters import (
    fitted_combination,
    fitted_gamma,
    refuse_negative_input,
)
from widemargin.estimators.validation import (
    feature_matrix,
)
from widemargin.kernels.base import Kernel
from widemargin.kernels.combined import CombinedKernel
from widemargin.kernels.records import KERNELS
from widemargin.kernels.tiles.sweep import SparseWeights
from widemargin.prediction.decision import AnyKernel, DecisionFunction
from widemargin.prediction.expansion import Expansion

Method = TypeVar("Method", bound=Callable[..., Any])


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
    _predicts_in_float64 = False

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.pairwise = self.kernel == "precomputed"
        tags.input_tags.sparse = True
        return tags

    def __sklearn_is_fitted__(self) -> bool:
        return "certificate_" in vars(self)

    @property
    def _coefficients_sum_to_zero(self) -> bool:
        """Whether those of each output do."""
        return False

    @property
    def _gamma(self) -> float:
        """scikit-learn's private name for `gamma_`, which programs have come to read."""
        return self.gamma_

    def _hold(self, X: Any, *by_row: Any, threads: int = 0) -> AbstractContextManager[TrainingData]:
        """X, checked and on its back end for the length of a fit. It sets `n_features_in_`.

        `by_row`, such as y and the weights, comes back in memory as the data's `by_row`. Any
        `threads` take the place of `n_jobs`.
        """
        kernel = None if self.kernel == "precomputed" else self.kernel
        validate = functools.partial(self._checked_samples, kernel=kernel, reset=True)
        threads, memory = threads or thread_count(self.n_jobs), cache_bytes(self.cache_size)
        return backend_for(X, self.device).hold(
            X, FitRequest(self.kernel, validate, threads, memory, by_row)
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
        take: Callable[[Indices], Any],
        support: Indices,
        weights: SparseWeights,
        intercepts: Floats,
        tol: float,
    ) -> DecisionFunction:
        """`take` gives the training rows at some positions."""
        kernel = self._kernel()
        vectors = support if kernel is None else take(support)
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
