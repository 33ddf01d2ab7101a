"""What the kernel SVMs share: their fit, and scikit-learn's attributes of its model."""

import functools
import math
from abc import abstractmethod
from collections.abc import Callable, Mapping
from typing import Any, ClassVar, Self

import numpy as np
import scipy.sparse as sp
from sklearn import get_config
from sklearn.utils.validation import check_is_fitted

from widemargin.backends.base import TrainingData
from widemargin.backends.selection import uses_device
from widemargin.core.arrays import Array, Floats, Indices, Matrix
from widemargin.core.progress import progress_bar
from widemargin.core.resources import cache_bytes
from widemargin.diagnostics.functions import dense
from widemargin.estimators.base import KernelEstimator
from widemargin.estimators.fitting import (
    BUDGET_HINT,
    RUN_CONSTRAINTS,
    all_or_nothing,
    recertify_as_stored,
    stopping_rule,
    warn_unless_optimal,
)
from widemargin.estimators.kernel_outputs import train_outputs
from widemargin.estimators.kernel_parameters import KERNEL_CONSTRAINTS, has_gamma_from_data
from widemargin.estimators.kernel_table import KernelTable
from widemargin.estimators.table import FittedTable, Table, TableEstimator, TablePlan
from widemargin.estimators.validation import refuse_huge_bounds, sample_weights
from widemargin.estimators.warm_start import keep_products, resumed
from widemargin.formulations.base import Hyperparameters
from widemargin.formulations.records import Formulation
from widemargin.kernels.base import Kernel
from widemargin.kernels.tiles.sweep import SparseWeights
from widemargin.operators.sources import KernelSource
from widemargin.prediction.decision import BuiltInKernel, DecisionFunction
from widemargin.prediction.weights import weights_by_output, weights_by_row
from widemargin.training.calibration import Calibration
from widemargin.training.context import FitContext
from widemargin.training.memory import tables_at_once
from widemargin.training.model import KernelModel
from widemargin.training.table import Subset, SubsetTable, solve_table

# `n_iter_` is int32, as in scikit-learn.
MOST_STEPS = np.iinfo(np.int32).max


class SupportVectorMachine(KernelEstimator, TableEstimator):
    """A kernel SVM. A subclass names its formulation, and reads y."""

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
    _formulation: ClassVar[Formulation]

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Fit to X and y. A row of weight 2 counts as two rows, and one of weight 0 as none.

        X is an array, a sparse matrix or a data frame; the square kernel matrix for
        `kernel="precomputed"`; or any sequence for a kernel function. A Dask array or frame is
        fitted on the current `distributed` client.

        y may have several columns: a regressor's targets, or for a classifier a label indicator
        matrix, dense or sparse. Each column gets a model of its own, and all share one kernel.
        """
        earlier = dict(vars(self)) if self.warm_start else {}
        with all_or_nothing(self), self._hold(X, y, sample_weight) as data:
            y, sample_weight = data.by_row
            model = self._fit_held(data, y, sample_weights(sample_weight, data.shape[0]), earlier)
            self._set_fitted_attributes(model, data.shape, data.take)
            if data.in_memory() is not None:
                recertify_as_stored(self, lambda: (X, y, sample_weight))
        warn_unless_optimal(self, self.certificate_)
        return self

    def _fit_held(
        self, data: TrainingData, y: Any, weights: Floats, earlier: dict[str, Any]
    ) -> KernelModel:
        """`earlier` has the attributes of the last fit, if this one is to start from it."""
        context = FitContext(
            stopping_rule(self), cache_bytes(self.cache_size), bool(self.shrinking)
        )
        targets = self._targets(y, weights)
        row_weights = self._row_weights(targets, weights)
        self._resolve_gamma(data, weights)
        self._refuse_unusable(self._hyperparameters(), weights)
        source = data.kernel_source(self._kernel())
        context = resumed(self, earlier, data, (targets, row_weights), context)
        hint = BUDGET_HINT if getattr(self, "budget", 0) is None else ""
        train = self._train
        if targets is not None and targets.ndim == 2:
            train, hint = functools.partial(train_outputs, self), ""
        with progress_bar(type(self).__name__, 1, bool(self.verbose), hint_if_slow=hint) as report:
            context = context._replace(report=report) if self.verbose else context
            model = train(source, targets, row_weights, context)
        keep_products(self, model, data, targets)
        return model

    def _train(
        self, source: KernelSource, targets: Any, weights: Floats, context: FitContext
    ) -> KernelModel:
        """An ordinary fit is a table with one subset, which has all the rows."""
        rows = np.arange(len(weights))
        subset = Subset(rows, np.zeros(len(rows)) if targets is None else targets, weights)
        if self._calibrates:
            groups = source.duplicate_groups(len(rows))
            subset = subset._replace(calibration=self._calibration(groups, targets, weights))
        problem = self._formulation, [self._hyperparameters()]
        table = SubsetTable(source, len(rows), self._labels, [subset], *problem)
        return solve_table(table, context).model(0, 0)

    def _table_plan(self, n_rows: int, n_features: int) -> TablePlan | None:
        if getattr(self, "budget", None) is not None:
            return None
        # A kernel function may not be thread-safe, and a device's memory is for one fit.
        is_alone = callable(self.kernel) or uses_device(self.device)
        at_once = (
            1 if is_alone else tables_at_once(n_rows, n_features, cache_bytes(self.cache_size))
        )
        path = self._formulation.path_parameter, self._formulation.path_direction
        return TablePlan(*path, has_gamma_from_data(self), n_rows, at_once)

    def _fit_table(self, table: Table) -> FittedTable:
        return KernelTable(self, table)

    @property
    def coef_(self) -> Matrix:
        """w, for the linear kernel: a row per class pair, or per column of y. Read-only."""
        if self.kernel != "linear":
            raise AttributeError("coef_ is only available when using a linear kernel")
        check_is_fitted(self)
        coef = _as_configured(self._decision.coef.copy())
        (coef.data if sp.issparse(coef) else coef).flags.writeable = False
        return coef

    @abstractmethod
    def _targets(self, y: Any, weights: Floats) -> Any:
        """y, checked and as numbers; or None for an SVM that has no y.

        If y has several columns, so has the result, and this sets `n_outputs_`.
        """

    def _row_weights(self, targets: Any, weights: Floats) -> Floats:
        """Each row's weight in the problem, given its sample weight."""
        return weights

    @property
    def _labels(self) -> list[Any]:
        """The classes, if it has any."""
        return []

    @property
    def _calibrates(self) -> bool:
        return False

    def _calibration(self, groups: Indices, targets: Any, weights: Floats) -> Calibration | None:
        """The folds, for an SVM that `_calibrates`. Equal rows have one number in `groups`."""
        return None

    @property
    def _sign(self) -> float:
        """`dual_coef_` over the coefficients that training gives."""
        return 1.0

    @property
    def _coefficients_sum_to_zero(self) -> bool:
        return self._formulation.sums_to_zero

    @property
    def _cures(self) -> Mapping[str, str]:
        return self._formulation.cures

    def _hyperparameters(self) -> Hyperparameters:
        names = Hyperparameters._fields
        return Hyperparameters(**{n: float(getattr(self, n)) for n in names if hasattr(self, n)})

    def _refuse_unusable(self, hyper: Hyperparameters, weights: Floats) -> None:
        """Raise where the parameters do not go together, or not with these sample weights."""
        refuse_huge_bounds(hyper.C, weights)
        if math.isinf(hyper.C) and isinstance(k := self._kernel(), Kernel) and not k.is_definite:
            raise ValueError(
                f"C=inf needs a positive semidefinite kernel, and {self.kernel!r} with "
                f"coef0={self.coef0:g} is not one. Use a finite C, or another kernel."
            )

    def _set_fitted_attributes(
        self, model: KernelModel, shape: tuple[int, ...], take: Callable[[Indices], Any]
    ) -> None:
        """Give the model scikit-learn's attributes, with their types and shapes.

        `shape` is that of the training rows, and `take` gives those at some positions.
        """
        if self._sign < 0:  # subtracting from zero gives no -0.0
            model = model._replace(dual_coef=0 - model.dual_coef, intercepts=0 - model.intercepts)
        self.shape_fit_ = shape
        weights, tol = self._weights_by_output(model.dual_coef, model.n_support), float(self.tol)
        decision = self._decision_function(take, model.support, weights, model.intercepts, tol)
        certificate = model.certificate
        if len(model.origin):
            certificate = certificate.with_rounding(decision.uncentre(model.origin), self.tol)
        steps = np.minimum(model.steps, MOST_STEPS).astype(np.int32)
        self.n_support_ = model.n_support.astype(np.int32)
        self.n_iter_ = steps if hasattr(self, "classes_") or len(steps) > 1 else int(steps[0])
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

    def _weights_by_output(self, dual_coef: Floats, n_support: Array) -> SparseWeights:
        if hasattr(self, "n_outputs_"):
            return weights_by_row(dual_coef)
        return weights_by_output(dual_coef, n_support)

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
            self._weights_by_output(dense(self.dual_coef_), self.n_support_),
            self.intercept_,
            float(fitted_with.get("tol", self.tol)),
            self._coefficients_sum_to_zero,
        )
        self._decision.in_float64 = self._predicts_in_float64


def _as_configured(matrix: Matrix) -> Matrix:
    """scikit-learn returns SciPy's sparse matrices, or its sparse arrays on request."""
    if sp.issparse(matrix) and get_config().get("sparse_interface") != "sparray":
        return sp.csr_matrix(matrix)
    return matrix
