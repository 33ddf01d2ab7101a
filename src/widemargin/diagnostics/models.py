"""Reads the decision functions off a fitted model, ours or scikit-learn's."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import combinations
from typing import Any

import numpy as np
import scipy.sparse as sp
from sklearn.base import is_classifier
from sklearn.pipeline import Pipeline
from sklearn.utils import _safe_indexing, check_array
from sklearn.utils.validation import check_is_fitted, validate_data

from widemargin.core.arrays import EPS, Array, Floats, Indices
from widemargin.diagnostics.formulations import naive_formulation
from widemargin.diagnostics.functions import (
    NaiveFunction,
    NaiveKernelFunction,
    NaiveLinearFunction,
    dense,
    kernel_block,
    take_rows,
)
from widemargin.diagnostics.kernels import NaiveKernel, naive_kernel
from widemargin.diagnostics.offsets import differences_function, sphere_function
from widemargin.diagnostics.sums import exact_direction

# Coefficients sum to 0 but for rounding if their sum is at most this share of that of their sizes.
ROUNDED_SUM = 16 * EPS


@dataclass(frozen=True)
class ModelOutput:
    """One of a model's decision functions, and the classes that it separates.

    `positive` and `negative` are positions in `classes_`; None stands for all other classes. For a
    kernel model, `a` has the nonzero dual coefficients, on the support vectors at `positions`.
    If y has several columns, the function is that of `column`, whose classes are 0 and 1.
    """

    function: NaiveFunction
    positive: int
    negative: int | None
    positions: Indices = field(default_factory=lambda: np.empty(0, np.intp))
    a: Floats = field(default_factory=lambda: np.empty(0))
    column: int | None = None

    def own(self, values: Array) -> Array:
        """Of values that have a column for each of y's, this function's."""
        return values if self.column is None else values[:, self.column]


def final_step(model: Any, X: Any) -> tuple[Any, Any]:
    """Return the SVM inside any pipelines and searches, and X transformed and validated for it."""
    while isinstance(model, Pipeline) or hasattr(model, "best_estimator_"):
        if isinstance(model, Pipeline):
            if len(model) > 1:
                X = model[:-1].transform(X)
            model = model[-1]
        else:
            model = model.best_estimator_
    if not hasattr(model, "fit"):
        raise TypeError(
            f"Expected a fitted support vector machine, and got {type(model).__name__}."
        )
    check_is_fitted(model)
    if not (hasattr(model, "dual_coef_") or hasattr(model, "coef_")):
        raise TypeError(
            f"{type(model).__name__} is not a support vector machine or a linear model."
        )
    if callable(getattr(model, "kernel", None)):
        return model, X.tocsr() if sp.issparse(X) else X
    return model, validate_data(model, X, reset=False, accept_sparse="csr", dtype=np.float64)


def hyperplane(pair: Sequence[Any], X: Any) -> tuple[NaiveLinearFunction, Any]:
    """Return the function for a bare (w, b), and X validated against it."""
    w, b = pair
    X = check_array(X, accept_sparse="csr", dtype=np.float64)
    w = dense(w).ravel()
    if len(w) != X.shape[1] or np.size(b) != 1:
        raise ValueError(
            f"(w, b) must be {X.shape[1]} weights, one per feature of X, and a number."
        )
    return NaiveLinearFunction(w, dense(b).item()), X


def count_samples(X: Any) -> int:
    return int(X.shape[0]) if hasattr(X, "shape") else len(X)


def is_restricted(model: Any) -> bool:
    """Whether it was fitted on a budget, so that its coefficients are not the multipliers."""
    return hasattr(model, "certificate_") and bool(model.certificate_.restricted)


def named_kernel(model: Any) -> NaiveKernel | None:
    """Return the entry for a kernel model's kernel, or None if it has no name."""
    if not isinstance(model.kernel, str) or model.kernel == "precomputed":
        return None
    return naive_kernel(model.kernel)


def outputs_of(model: Any, X_train: Any = None) -> Iterator[ModelOutput]:
    """Yield the model's decision functions: one per class pair, class or column of y; or one.

    Their order is that of `intercept_`. `X_train` is the X of the fit, if it is at hand.
    """
    outputs = _functions_of(model, X_train)
    if not hasattr(model, "n_outputs_"):
        return outputs
    return (replace(each, positive=1, negative=0, column=k) for k, each in enumerate(outputs))


def _functions_of(model: Any, X_train: Any) -> Iterator[ModelOutput]:
    intercepts = np.atleast_1d(model.intercept_).astype(np.float64)
    if not hasattr(model, "support_"):
        yield from _linear_outputs(np.atleast_2d(dense(model.coef_)), intercepts)
        return
    vectors, mean = _support_vectors(model, X_train), np.empty(0)
    if model.kernel == "linear":
        mean = np.asarray(vectors.sum(axis=0)).ravel() / max(vectors.shape[0], 1)
    for number, (positive, negative, positions, a) in enumerate(pair_coefficients(model)):
        positions, a = positions[a != 0], a[a != 0]
        own_vectors = take_rows(vectors, positions)
        function = _decision_function(model, own_vectors, mean, a, float(intercepts[number]))
        if model.kernel == "precomputed" and hasattr(model, "_squared_norms"):
            function = replace(function, known_squared_norm=float(model._squared_norms[number]))
        yield ModelOutput(function, positive, negative, positions, a)


def _linear_outputs(coef: Floats, intercepts: Floats) -> Iterator[ModelOutput]:
    """Yield a function per row of `coef_`: binary for one row, and else one-vs-rest."""
    for number, (w, b) in enumerate(zip(coef, np.broadcast_to(intercepts, len(coef)), strict=True)):
        positive, negative = (1, 0) if len(coef) == 1 else (number, None)
        yield ModelOutput(NaiveLinearFunction(w, float(b)), positive, negative)


def pair_coefficients(model: Any) -> Iterator[tuple[int, int, Indices, Floats]]:
    """Yield (i, j, positions among the support vectors, dual coefficients) for each class pair.

    `dual_coef_` has LIBSVM's layout: the coefficients of class i's support vectors against class j
    are in row j - 1 if i < j, and else in row j. Any other model yields (1, 0, ...) for each row.
    """
    coefficients = dense(model.dual_coef_)
    if len(getattr(model, "classes_", ())) <= 2 or hasattr(model, "n_outputs_"):
        yield from ((1, 0, np.arange(len(row)), row) for row in coefficients)
        return
    members = np.split(np.arange(coefficients.shape[1]), np.cumsum(model.n_support_)[:-1])
    for i, j in combinations(range(len(members)), 2):
        a = np.concatenate([coefficients[j - 1, members[i]], coefficients[i, members[j]]])
        yield i, j, np.concatenate([members[i], members[j]]), a


def _support_vectors(model: Any, X_train: Any) -> Any:
    """Return the support vectors, or their column numbers for a precomputed kernel."""
    if model.kernel == "precomputed":
        return model.support_
    if not callable(model.kernel):
        return model.support_vectors_.astype(np.float64, copy=False)
    if X_train is None and hasattr(model, "_decision"):
        return model._decision.vectors
    # For a callable kernel, neither library has the support vectors in a public attribute.
    return _safe_indexing(model._BaseLibSVM__Xfit if X_train is None else X_train, model.support_)


def _decision_function(model: Any, vectors: Any, mean: Floats, a: Floats, intercept: float) -> Any:
    """Return f(x) = sum_j a[j] K(x, vectors[j]) + intercept.

    `mean` is that of all the model's support vectors, if its kernel is linear.
    """
    is_sphere = naive_formulation(model).is_sphere
    if model.kernel == "linear":
        if is_sphere:
            return sphere_function(vectors, a, -float(model.offset_[0]))
        # The coefficients sum to 0 only up to rounding, which an offset in the data would magnify.
        # So centre the vectors, unless the sum is no rounding error, as in a one-class SVM.
        sums_to_zero = abs(a.sum()) <= ROUNDED_SUM * np.abs(a).sum()
        if not is_restricted(model):
            return NaiveLinearFunction(exact_direction(vectors, a, mean * sums_to_zero), intercept)
        if sums_to_zero and len(a):
            return differences_function(vectors, mean, a, intercept)
    gamma = float(model.gamma_ if hasattr(model, "gamma_") else model._gamma)
    # In SVDD, K(x, x) counts as much as all the other kernel values together.
    allowance = 0.0 if is_sphere else model.tol / max(float(np.abs(a).sum()), 1.0)
    kernel = kernel_block(_kernel_of(model), gamma, model.coef0, model.degree, allowance)
    return NaiveKernelFunction(kernel, vectors, a, intercept)


def _kernel_of(model: Any) -> Any:
    return getattr(model, "kernel_", model.kernel)


def class_numbers(classes: Any, y: Any, n_samples: int) -> Indices:
    """Return the position in `classes` of each label in y, or raise ValueError."""
    y = np.asarray(y).ravel()
    if len(y) != n_samples:
        raise ValueError(f"X has {n_samples} rows and y has {len(y)}.")
    labels, inverse = np.unique(y, return_inverse=True)
    known = np.asarray(classes).tolist()
    if unknown := [label for label in labels.tolist() if label not in known]:
        raise ValueError(f"y has labels {unknown} that are not among the model's classes, {known}.")
    return np.array([known.index(label) for label in labels.tolist()], np.intp)[inverse]


def checked_columns(model: Any, y: Any, n_samples: int) -> Array:
    """Return the y of a model with `n_outputs_` as floats, or as a classifier's integers."""
    values, shape = dense(y), (n_samples, model.n_outputs_)
    if values.shape != shape:
        raise ValueError(f"y must have shape {shape} for this X and model, and has {values.shape}.")
    if not is_classifier(model):
        return values
    if not np.isin(values, (0, 1)).all():
        raise ValueError("y must be an indicator matrix for this model, and hold only 0 and 1.")
    return values.astype(np.intp)


def signed_rows(output: ModelOutput, numbers: Indices) -> tuple[Indices, Floats]:
    """Return the rows of the classes that an output separates, and their y = ±1."""
    rows = np.arange(len(numbers))
    if output.negative is not None:
        rows = rows[(numbers == output.positive) | (numbers == output.negative)]
    return rows, np.where(numbers[rows] == output.positive, 1.0, -1.0)
