"""`verify`: state the problem that a model claims to solve, and check its optimality."""

import math
from collections.abc import Iterator
from dataclasses import fields, replace
from typing import Any

import numpy as np
import scipy.sparse as sp
from sklearn.base import is_classifier, is_regressor

from widemargin.core.arrays import Floats, Indices
from widemargin.core.certificate import Certificate, Status, combined
from widemargin.diagnostics.conditions import COEFFICIENT_TOL, Conditions, Constraints, Verification
from widemargin.diagnostics.functions import LinearFunction
from widemargin.diagnostics.linear import is_linear_machine, linear_parts
from widemargin.diagnostics.models import (
    Output,
    class_numbers,
    count_samples,
    final_step,
    outputs_of,
    signed_rows,
)


def verify(model: Any, X: Any, y: Any = None, sample_weight: Any = None) -> Verification:
    """Recompute a fitted model's certificate in float64, in blocks, with no solver code.

    `model` is an SVM, ours or scikit-learn's, alone or at the end of a pipeline. X, y and
    `sample_weight` must be those that it was fitted on; a one-class model needs no y.
    It is `optimal` if all four KKT conditions hold to the model's own `tol`; a linear machine is
    if its duality gap is within `tol`.
    """
    model, X = final_step(model, X)
    weights = _weights(sample_weight, count_samples(X))
    if y is None and (is_classifier(model) or is_regressor(model)):
        raise ValueError(f"verify needs the y that this {type(model).__name__} was fitted on.")
    is_linear = is_linear_machine(model)
    if not (is_linear or hasattr(model, "support_")):
        raise TypeError(f"verify cannot check a {type(model).__name__}: it is not an SVM.")
    targets = _targets(model, y, len(weights))
    parts = list((linear_parts if is_linear else _kernel_parts)(model, X, targets, weights))
    conditions = {f.name: max(getattr(part, f.name) for part in parts) for f in fields(Conditions)}
    result = Verification(**conditions, **vars(combined(parts)))
    if result.status == "stalled":
        result = replace(result, status=_reason_given(model))
    return replace(result, convex=is_linear or not _is_indefinite(model))


def _kernel_parts(model: Any, X: Any, targets: Any, weights: Floats) -> Iterator[Verification]:
    support = _support_rows(model, X, weights)
    return (_verify_one(model, out, X, targets, weights, support) for out in outputs_of(model, X))


def _reason_given(model: Any) -> Status:
    """Why the fit itself says that it is not optimal; "stalled" if it does not."""
    own: Certificate | None = getattr(model, "certificate_", None)
    if own:
        return "stalled" if own.optimal else own.status
    at_limit = (
        model.fit_status_ if hasattr(model, "fit_status_") else model.n_iter_ >= model.max_iter
    )
    return "max_iter" if at_limit else "stalled"


def _weights(sample_weight: Any, n_samples: int) -> Floats:
    weights = np.asarray(1.0 if sample_weight is None else sample_weight, np.float64)
    if weights.shape not in ((), (n_samples,)) or not (weights >= 0).all():
        raise ValueError(
            f"sample_weight must be {n_samples} numbers, one per row, and none negative."
        )
    return np.broadcast_to(weights, n_samples)


def _targets(model: Any, y: Any, n_samples: int) -> Any:
    if is_classifier(model):
        return class_numbers(model.classes_, y, n_samples)
    if is_regressor(model) and np.size(y) != n_samples:
        raise ValueError(f"X has {n_samples} rows and y has {np.size(y)}.")
    return np.asarray(y, np.float64).ravel() if is_regressor(model) else None


def _support_rows(model: Any, X: Any, weights: Floats) -> Indices:
    """Where the support vectors are in X. scikit-learn counts only the rows that have weight."""
    support, vectors = model.support_.astype(np.intp), model.support_vectors_
    if len(weights) == model.shape_fit_[0]:
        candidates: list[Indices] = [support]
        weighted = np.flatnonzero(weights)
        if not hasattr(model, "certificate_") and support.max(initial=0) < len(weighted):
            candidates.insert(0, weighted[support])
        for rows in candidates:
            if not vectors.size or _are_equal(X[rows], vectors):
                return rows
    raise ValueError("X is not the data that this model was fitted on, in the same order.")


def _are_equal(rows: Any, vectors: Any) -> bool:
    rows = rows.astype(vectors.dtype, copy=False)
    if sp.issparse(rows) or sp.issparse(vectors):
        return not (sp.csr_array(rows) != sp.csr_array(vectors)).nnz
    return np.array_equal(rows, vectors)


def _is_indefinite(model: Any) -> bool:
    if model.kernel == "poly":
        return bool(model.coef0 < 0 and model.degree > 1)
    own = getattr(model, "certificate_", None)
    return bool(model.kernel == "sigmoid" or (own and not own.convex))


def _verify_one(
    model: Any, output: Output, X: Any, targets: Any, weights: Floats, support: Indices
) -> Verification:
    rows, signs = np.arange(len(weights)), np.ones(len(weights))
    if is_classifier(model):
        rows, signs = signed_rows(output, targets)
        # scikit-learn's NuSVC ignores class weights.
        if hasattr(model, "certificate_") or "nu" not in model.get_params():
            weights = weights * model.class_weight_[targets]
    a = np.zeros(len(weights))
    a[support[output.positions]] = output.a
    # Coefficients on rows that should have none stay in, so that they count against the model.
    relevant = (weights[rows] > 0) | (a[rows] != 0)
    rows, signs = rows[relevant], signs[relevant]
    f, errors = output.function.scores(X, rows)
    if isinstance(output.function, LinearFunction):
        squared_norm = output.function.squared_norm()
    else:
        squared_norm = math.fsum(a[rows] * (f - output.function.intercept))
    known = Constraints(signs, np.ones(len(rows)), f, errors, a[rows] * signs, weights[rows])
    if is_classifier(model):
        constraints = _classification(model.get_params(), known)
    elif is_regressor(model):
        constraints = _regression(model.get_params(), known, targets[rows])
    else:
        total = model.nu * float(known.limit.sum())
        offset_term = total * output.function.intercept
        constraints = replace(known, target=0 * f, total=total, constant=offset_term)
    dual_constant = constraints.constant if is_regressor(model) else 0.0
    return constraints.verified(squared_norm, model.tol, dual_constant)


def _classification(parameters: dict[str, Any], known: Constraints) -> Constraints:
    """A ν machine, scaled to a margin of 1, is the soft margin whose C makes sum(α) = ν C W."""
    if "nu" in parameters:
        C = float(known.alpha.sum()) / (parameters["nu"] * float(known.limit.sum()) or 1.0)
    else:
        C = parameters["C"]
    return replace(known, limit=_limits(C, known.limit))


def _limits(C: float, weights: Floats) -> Floats:
    return np.multiply(C, weights, out=np.zeros(len(weights)), where=weights > 0)


def _regression(parameters: dict[str, Any], known: Constraints, y: Floats) -> Constraints:
    """f >= y - ε and -f >= -y - ε. A ν machine does not keep its ε, so take the one that fits."""
    a, limit, level = known.alpha, _limits(parameters["C"], known.limit), float(np.median(y))
    tube = Constraints(
        y=np.repeat([1.0, -1.0], len(y)),
        target=np.concatenate([y - level, level - y]),
        f=np.tile(known.f - level, 2),
        errors=np.tile(known.errors, 2),
        alpha=np.concatenate([np.maximum(a, 0), np.maximum(-a, 0)]),
        limit=np.tile(limit, 2),
    )
    if "nu" not in parameters:
        return replace(tube, target=tube.target - parameters["epsilon"])
    budget, spent, epsilon = parameters["nu"] * float(limit.sum()), float(tube.alpha.sum()), 0.0
    if spent > budget * (1 - COEFFICIENT_TOL):
        widest = tube.shortfall[tube.alpha > 0].min()
        epsilon = max(float(tube.shortfall[tube.can_grow].max(initial=0) + widest) / 2, 0.0)
    overspent = max(spent - budget, 0.0)  # shows as an error in the sum
    return replace(tube, target=tube.target - epsilon, total=overspent, constant=budget * epsilon)
