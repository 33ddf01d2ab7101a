"""Reads the decision functions off a fitted model, ours or scikit-learn's."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import combinations
from typing import Any

import numpy as np
import scipy.sparse as sp
from sklearn.pipeline import Pipeline
from sklearn.utils import _safe_indexing, check_array
from sklearn.utils.validation import check_is_fitted, validate_data

from widemargin.core.arrays import Floats, Indices
from widemargin.diagnostics.functions import (
    Function,
    KernelExpansion,
    LinearFunction,
    dense,
    kernel_block,
)
from widemargin.diagnostics.sums import exact_direction


@dataclass(frozen=True)
class Output:
    """One of a model's functions. It tells class number `positive` from `negative`, or from the
    rest if that is None. `a` is its coefficients on the model's support vectors at `positions`."""

    function: Function
    positive: int
    negative: int | None
    positions: Indices = field(default_factory=lambda: np.empty(0, np.intp))
    a: Floats = field(default_factory=lambda: np.empty(0))


def final_step(model: Any, X: Any) -> tuple[Any, Any]:
    """The SVM at the end of any pipelines and searches, and X as it receives it."""
    while isinstance(model, Pipeline) or hasattr(model, "best_estimator_"):
        if isinstance(model, Pipeline):
            X, model = model[:-1].transform(X) if len(model) > 1 else X, model[-1]
        else:
            model = model.best_estimator_
    if not hasattr(model, "fit"):
        raise TypeError(
            f"Expected a fitted support vector machine, and got {type(model).__name__}."
        )
    check_is_fitted(model)
    if not (hasattr(model, "dual_coef_") and hasattr(model, "support_")) and not hasattr(
        model, "coef_"
    ):
        raise TypeError(
            f"{type(model).__name__} is not a support vector machine or a linear model."
        )
    if callable(getattr(model, "kernel", None)):
        return model, X.tocsr() if sp.issparse(X) else X
    return model, validate_data(model, X, reset=False, accept_sparse="csr", dtype=np.float64)


def hyperplane(pair: Sequence[Any], X: Any) -> tuple[LinearFunction, Any]:
    """A bare (w, b), and X checked against it."""
    w, b = pair
    X, w = check_array(X, accept_sparse="csr", dtype=np.float64), dense(w).ravel()
    if len(w) != X.shape[1] or np.size(b) != 1:
        raise ValueError(
            f"(w, b) must be {X.shape[1]} weights, one per feature of X, and a number."
        )
    return LinearFunction(w, dense(b).item()), X


def count_samples(X: Any) -> int:
    return int(X.shape[0]) if hasattr(X, "shape") else len(X)


def outputs_of(model: Any, training: Any = None) -> Iterator[Output]:
    """In the order of `decision_function`. `training` is the X of the fit, if it is at hand."""
    intercepts = np.atleast_1d(model.intercept_).astype(np.float64)
    if not hasattr(model, "support_"):
        yield from _linear_outputs(np.atleast_2d(dense(model.coef_)), intercepts)
        return
    vectors, coefficients = _support_vectors(model, training), dense(model.dual_coef_)
    for number, (positive, negative, positions, a) in enumerate(_dual_layout(model, coefficients)):
        positions, a = positions[a != 0], a[a != 0]
        function = _function(model, vectors, positions, a, float(intercepts[number]))
        if model.kernel == "precomputed" and hasattr(model, "_squared_norms"):
            function = replace(function, known_squared_norm=float(model._squared_norms[number]))
        yield Output(function, positive, negative, positions, a)


def _linear_outputs(coef: Floats, intercepts: Floats) -> Iterator[Output]:
    for number, (w, b) in enumerate(zip(coef, np.broadcast_to(intercepts, len(coef)), strict=True)):
        positive, negative = (1, 0) if len(coef) == 1 else (number, None)
        yield Output(LinearFunction(w, float(b)), positive, negative)


def _dual_layout(model: Any, coefficients: Floats) -> Iterator[tuple[int, int, Indices, Floats]]:
    """LIBSVM keeps class i's coefficients against j in row j - 1 if i < j, and else in row j."""
    if len(getattr(model, "classes_", ())) <= 2:
        yield 1, 0, np.arange(coefficients.shape[1]), coefficients[0]
        return
    members = np.split(np.arange(coefficients.shape[1]), np.cumsum(model.n_support_)[:-1])
    for i, j in combinations(range(len(members)), 2):
        a = np.concatenate([coefficients[j - 1, members[i]], coefficients[i, members[j]]])
        yield i, j, np.concatenate([members[i], members[j]]), a


def _support_vectors(model: Any, training: Any) -> Any:
    if model.kernel == "precomputed":
        return model.support_
    if not callable(model.kernel):
        return model.support_vectors_.astype(np.float64, copy=False)
    if training is None and hasattr(model, "_decision"):
        return model._decision.vectors
    # Neither library has the samples of a kernel function in a public attribute.
    return _safe_indexing(model._BaseLibSVM__Xfit if training is None else training, model.support_)


def _function(model: Any, vectors: Any, positions: Indices, a: Floats, intercept: float) -> Any:
    own = _safe_indexing(vectors, positions)
    if model.kernel == "linear":
        # Coefficients sum to 0 only up to rounding, which an offset in the data would magnify.
        mean = np.asarray(vectors.sum(axis=0)).ravel() / max(vectors.shape[0], 1)
        return LinearFunction(exact_direction(own, a, mean * (a < 0).any()), intercept)
    gamma = float(model.gamma_ if hasattr(model, "gamma_") else model._gamma)
    allowance = model.tol / max(float(np.abs(a).sum()), 1.0)
    kernel = kernel_block(model.kernel, gamma, model.coef0, model.degree, allowance)
    return KernelExpansion(kernel, own, a, intercept)


def class_numbers(classes: Any, y: Any, n_samples: int) -> Indices:
    """Each label's position in `classes`."""
    y = np.asarray(y).ravel()
    if len(y) != n_samples:
        raise ValueError(f"X has {n_samples} rows and y has {len(y)}.")
    labels, inverse = np.unique(y, return_inverse=True)
    known = np.asarray(classes).tolist()
    if unknown := [label for label in labels.tolist() if label not in known]:
        raise ValueError(f"y has labels {unknown} that are not among the model's classes, {known}.")
    return np.array([known.index(label) for label in labels.tolist()], np.intp)[inverse]


def signed_rows(output: Output, numbers: Indices) -> tuple[Indices, Floats]:
    """The rows that an output is about, and their y = ±1."""
    rows = np.arange(len(numbers))
    if output.negative is not None:
        rows = rows[(numbers == output.positive) | (numbers == output.negative)]
    return rows, np.where(numbers[rows] == output.positive, 1.0, -1.0)
