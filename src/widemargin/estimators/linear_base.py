"""What `LinearSVC` and `LinearSVR` share: their fit, their table of fits, and decision values.

The losses are in `formulations/linear.py`, and `training/linear.py` fits them.
"""

import copy
from abc import abstractmethod
from functools import partial
from typing import Any, ClassVar, Self

import numpy as np
import scipy.sparse as sp
from sklearn.base import BaseEstimator, is_classifier
from sklearn.utils._param_validation import StrOptions
from sklearn.utils.validation import check_is_fitted

from widemargin.core.arrays import Array, Floats, Matrix
from widemargin.core.certificate import Certificate
from widemargin.core.dask_rows import in_memory
from widemargin.core.persistence import Persistent
from widemargin.core.progress import ignore_progress, progress_bar
from widemargin.core.resources import cache_bytes, thread_count
from widemargin.core.threads import parallel_map
from widemargin.data.rows import sampling_step
from widemargin.diagnostics.functions import dense
from widemargin.estimators.fitting import (
    POSITIVE,
    RUN_CONSTRAINTS,
    all_or_nothing,
    stopping_rule,
    warn_unless_optimal,
)
from widemargin.estimators.labels import encode_labels, target_vector
from widemargin.estimators.outputs import has_many_columns
from widemargin.estimators.table import (
    FittedTable,
    Split,
    Table,
    TableEstimator,
    TablePlan,
    has_every_class,
)
from widemargin.estimators.validation import (
    feature_matrix,
    fingerprint,
    refuse_huge_bounds,
    sample_weights,
)
from widemargin.formulations.linear import LossTable
from widemargin.prediction.expansion import linear_expansion
from widemargin.solvers.stopping import Stopping
from widemargin.training.linear import LinearModel, LinearTrainer, LinearWarmStart
from widemargin.training.linear_outputs import ColumnLosses, fit_columns

# The private attributes that are saved. An imported model has neither.
KEPT = "fingerprint", "feature_sizes"


class LinearEstimator(Persistent, BaseEstimator, TableEstimator):  # type: ignore[misc]
    """The fit and the decision values that `LinearSVC` and `LinearSVR` share."""

    _parameter_constraints: ClassVar[dict[str, list[Any]]] = {
        **RUN_CONSTRAINTS,
        "C": [POSITIVE],
        "dual": ["boolean", StrOptions({"auto"})],
        "fit_intercept": ["boolean"],
        "warm_start": ["boolean"],
        "intercept_scaling": [POSITIVE, None],
        "random_state": ["random_state"],
    }

    C: float
    _derived_attributes = "_fingerprint", "_feature_sizes", "dual_coef_"

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Fit to X and y. A row of weight 2 counts as two rows, and one of weight 0 as none.

        y may have several columns: a regressor's targets, or for a classifier a label indicator
        matrix, dense or sparse. Each column gets a model of its own.
        """
        earlier = dict(vars(self)) if self.warm_start else {}
        with all_or_nothing(self):
            stopping = stopping_rule(self)
            X, y, sample_weight = in_memory(X, y, sample_weight)
            X = feature_matrix(self, X, reset=True)
            weights = sample_weights(sample_weight, X.shape[0])
            refuse_huge_bounds(self.C, weights)
            losses, targets = self._checked_losses(y, weights)
            self._fingerprint = *fingerprint(X.shape, X, targets), losses.n_losses
            self._feature_sizes = _sampled_sizes(X)
            is_same_data = earlier.get("_fingerprint") == self._fingerprint
            warm_start = _warm_start_from(earlier) if is_same_data else None
            threads = thread_count(self.n_jobs)
            trainer = LinearTrainer(X, weights, self._constant_feature, threads, losses.n_losses)
            solve = partial(fit_columns, trainer) if hasattr(self, "n_outputs_") else trainer.fit
            with progress_bar(type(self).__name__, losses.n_losses, self.verbose) as report:
                model = solve(losses, self._has_l1_penalty, stopping, report, warm_start)
                self._calibrate(trainer, losses, model, weights, stopping)
            self._set_fitted_attributes(model)
        warn_unless_optimal(self, self.certificate_)
        return self

    def _checked_losses(self, y: Any, weights: Floats) -> tuple[Any, Array]:
        """Return a `LossTable` or `ColumnLosses`, and numbers that stand for y."""
        if not has_many_columns(y):
            return self._losses(target_vector(self, y, len(weights)), weights)
        losses, targets = self._column_losses(y, weights)
        self.n_outputs_ = losses.n_losses
        return losses, targets

    def _calibrate(
        self,
        trainer: LinearTrainer,
        losses: Any,
        model: LinearModel,
        weights: Floats,
        stopping: Stopping,
    ) -> None:
        """Set what probabilities need, for an SVM that has them. `losses` gave the model."""

    def _set_fitted_attributes(self, model: LinearModel) -> None:
        self.coef_, self.intercept_ = model.coefficients, model.intercepts
        self.dual_coef_, self.n_iter_ = model.multipliers, model.steps
        self.certificate_ = model.certificate
        if not hasattr(self, "n_outputs_"):
            self._reshape_attributes()

    def _table_plan(self, n_rows: int, n_features: int) -> TablePlan:
        """Each table may hold a centred copy of X. One at a time, it uses the threads itself."""
        at_once = max(1, cache_bytes(None) // (8 * n_rows * n_features + 1))
        return TablePlan("C", 1, False, n_rows + n_features, at_once)

    def _fit_table(self, table: Table) -> FittedTable:
        return LinearTable(self, table)

    def _extras(self) -> dict[str, Any]:
        """`multipliers` is `dual_coef_` as plain arrays, because skops trusts no sparse type."""
        extras = {name: getattr(self, f"_{name}") for name in KEPT if hasattr(self, f"_{name}")}
        if not hasattr(self, "dual_coef_"):
            return extras
        a = sp.csr_array(self.dual_coef_)
        return {**extras, "multipliers": (a.data, a.indices, a.indptr, a.shape)}

    def _restore(self, extras: dict[str, Any]) -> None:
        self.__dict__.update({f"_{name}": extras[name] for name in KEPT if name in extras})
        if "multipliers" in extras:  # up to format 2, `dual_coef_` itself was saved
            *arrays, shape = extras["multipliers"]
            self.dual_coef_ = sp.csr_array(tuple(arrays), shape)
            self.dual_coef_.check_format(full_check=True)

    @abstractmethod
    def _losses(self, y: Array, weights: Floats) -> tuple[LossTable, Array]:
        """Return the loss of each problem to solve, and y as numbers."""

    @abstractmethod
    def _column_losses(self, y: Any, weights: Floats) -> tuple[ColumnLosses, Array]:
        """The same for a y of several columns, which is not yet checked."""

    @abstractmethod
    def _reshape_attributes(self) -> None:
        """Give the fitted attributes the shapes that scikit-learn has for a y of one column."""

    @property
    def _has_l1_penalty(self) -> bool:
        return False

    @property
    def _constant_feature(self) -> float | None:
        """The intercept scaling if the intercept is penalised, 0 without one, and None if free."""
        if not self.fit_intercept:
            return 0.0
        return None if self.intercept_scaling is None else float(self.intercept_scaling)

    def _decision_values(self, X: Any) -> Floats:
        """Return X coef_' + intercept_, of shape (n_samples, n_outputs)."""
        if "coef_" not in vars(self):
            check_is_fitted(self)
        X, coef = feature_matrix(self, X, reset=False), self.coef_
        is_sparse = sp.issparse(coef)
        coef = (
            sp.csr_array(coef, dtype=np.float64)
            if is_sparse
            else np.array(coef, np.float64, copy=None, ndmin=2)
        )
        if coef.ndim != 2 or coef.shape[1] != X.shape[1]:  # `coef_` may have been set by hand
            raise ValueError(f"X has {X.shape[1]} features, and coef_ has shape {coef.shape}.")
        intercepts = np.empty(coef.shape[0])
        intercepts[:] = self.intercept_
        return linear_expansion(coef, intercepts).values(X, thread_count(self.n_jobs))


def _sampled_sizes(X: Matrix) -> Floats:
    """The largest |x| of each feature, in a sample. An ONNX export chooses its types by them.

    For sparse X it is one number for all features, of which there may be billions.
    """
    values = X if isinstance(X, np.ndarray) else X.data[:, None]
    return np.asarray(np.abs(values[:: sampling_step(*values.shape)]).max(axis=0, initial=0.0))


def _warm_start_from(fitted: dict[str, Any]) -> LinearWarmStart:
    """Read the last solution from an estimator's fitted attributes."""
    coefficients = np.atleast_2d(dense(fitted["coef_"]))
    intercepts = np.broadcast_to(fitted["intercept_"], len(coefficients))
    return LinearWarmStart(coefficients, intercepts, fitted["dual_coef_"])


class LinearTable(FittedTable):
    """Fits the table. X is checked and prepared once, and each C starts from the last solution."""

    def __init__(self, svm: LinearEstimator, table: Table) -> None:
        self.table, self._svm, self.classes = table, copy.copy(svm), None
        X = feature_matrix(self._svm, table.X, reset=True)
        self._weights = sample_weights(table.sample_weight, table.n_labelled)
        self._svm._feature_sizes, self._stopping = _sampled_sizes(X), table.stopping(svm)
        refuse_huge_bounds(max(table.values), self._weights)
        if is_classifier(svm):
            self.classes = encode_labels(self._targets(table.splits[0]))[0]
        self.splits = [at for at, split in enumerate(table.splits) if self._has_all_classes(split)]
        is_used = np.zeros(X.shape[0])
        for split in table.splits:
            is_used[split.train] = self._weights[split.train]
        in_use = sample_weights(is_used, len(is_used))
        per_fit = len(self.classes) if self.classes is not None and len(self.classes) > 2 else 1
        n_problems = per_fit * len(self.splits) * len(table.values)
        self._trainer = LinearTrainer(X, in_use, svm._constant_feature, table.threads, n_problems)
        # The problems of many classes keep the threads busy. Otherwise the splits must.
        at_once = 1 if per_fit > 1 else max(1, min(table.threads, len(self.splits)))
        self._threads, splits = table.threads // at_once, [table.splits[at] for at in self.splits]
        self._fitted = parallel_map(self._fit_path, splits, at_once, table.cancelled.set)

    def _targets(self, split: Split) -> Array:
        return target_vector(self._svm, split.y, self.table.n_labelled)

    def _has_all_classes(self, split: Split) -> bool:
        if self.classes is None:
            return True
        classes, codes = encode_labels(self._targets(split)[split.train])
        is_same = np.array_equal(classes, self.classes)
        return is_same and has_every_class(codes, self._weights[split.train], len(classes))

    def _fit_path(self, split: Split) -> list[LinearEstimator]:
        trainer, y = self._trainer.on_rows(split.train, self._threads), self._targets(split)
        weights = sample_weights(self._weights[split.train], len(split.train))
        fitted, start = [], None
        for C in self.table.values:
            svm = copy.copy(self._svm)
            svm.C = C
            losses = svm._losses(y[split.train], weights)[0]
            model = trainer.fit(losses, svm._has_l1_penalty, self._stopping, ignore_progress, start)
            start = model.solution
            if self.table.needs_probabilities:
                svm._calibrate(trainer, losses, model, weights, self._stopping)
            svm._set_fitted_attributes(model)
            fitted.append(svm)
        return fitted

    def estimator(self, value: int, split: int) -> Any:
        return self._fitted[split][value]

    def unfinished(self) -> dict[tuple[int, int], Certificate]:
        return {
            (value, split): svm.certificate_
            for split, path in enumerate(self._fitted)
            for value, svm in enumerate(path)
            if not svm.certificate_.optimal
        }
