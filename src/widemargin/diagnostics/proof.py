"""`verify`: restates the problem that a model claims to solve, and checks its optimality.

`formulations.py` writes each kernel SVM as `MarginConstraints`. Linear SVMs go to `linear.py`.
"""

import math
from collections.abc import Iterator
from dataclasses import fields, replace
from typing import Any

import numpy as np
import scipy.sparse as sp
from sklearn.base import is_classifier, is_regressor

from widemargin.core.arrays import EPS, Floats, Indices
from widemargin.core.certificate import Certificate, Status, merge_certificates
from widemargin.core.dask_rows import in_memory
from widemargin.core.public import public
from widemargin.diagnostics.conditions import (
    Conditions,
    MarginConstraints,
    Verification,
)
from widemargin.diagnostics.formulations import EvaluatedProblem, naive_formulation
from widemargin.diagnostics.functions import NaiveLinearFunction
from widemargin.diagnostics.linear import is_linear_svm, verify_linear
from widemargin.diagnostics.models import (
    ModelOutput,
    checked_columns,
    class_numbers,
    count_samples,
    final_step,
    is_restricted,
    named_kernel,
    outputs_of,
    signed_rows,
)
from widemargin.diagnostics.restricted import verify_restricted


@public
def verify(model: Any, X: Any, y: Any = None, sample_weight: Any = None) -> Verification:
    """Recompute a fitted model's certificate in float64, in blocks, with no solver code.

    `model` is an SVM, ours or scikit-learn's, alone or at the end of a pipeline. X, y and
    `sample_weight` must be those that it was fitted on; a one-class model needs no y.
    A kernel SVM is `optimal` if all four KKT conditions hold to its own `tol`, and a linear SVM if
    its relative duality gap is within `tol`.
    """
    X, y, sample_weight = in_memory(X, y, sample_weight)
    model, X = final_step(model, X)
    weights = _checked_weights(sample_weight, count_samples(X))
    if y is None and (is_classifier(model) or is_regressor(model)):
        raise ValueError(f"verify needs the y that this {type(model).__name__} was fitted on.")
    is_linear = is_linear_svm(model)
    if not (is_linear or hasattr(model, "support_")):
        raise TypeError(f"verify cannot check a {type(model).__name__}: it is not an SVM.")
    targets = _checked_targets(model, y, len(weights))
    verify_problems = verify_linear if is_linear else _verify_kernel
    parts = list(verify_problems(model, X, targets, weights))
    conditions = {f.name: max(getattr(part, f.name) for part in parts) for f in fields(Conditions)}
    result = Verification(**conditions, **vars(merge_certificates(parts)))
    if result.restricted:
        result = replace(result, exact_dual=sum(part.exact_dual or 0.0 for part in parts))
    if result.status == "stalled":
        result = replace(result, status=_reported_status(model))
    return replace(result, convex=is_linear or not _is_indefinite(model))


def _verify_kernel(model: Any, X: Any, targets: Any, weights: Floats) -> Iterator[Verification]:
    """Verify each problem that a kernel SVM solved: one per class pair or column of y, or one."""
    support, formulation = _support_rows(model, X, weights), naive_formulation(model)
    # scikit-learn's NuSVC ignores class weights.
    has_class_weights = is_classifier(model) and getattr(model, "_impl", None) != "nu_svc"
    for output in outputs_of(model, X):
        y = output.own(targets)
        factors = output.own(model.class_weight_.T)[y] if has_class_weights else 1.0
        problem = _evaluated(output, X, y, weights * factors, support)
        constraints = formulation.constraints(model, problem)
        if is_restricted(model):
            yield verify_restricted(output.function, X, problem.rows, constraints, model.tol)
        else:
            yield constraints.verify(_squared_norm(problem), model.tol)


def _reported_status(model: Any) -> Status:
    """Return the fit's own reason for not being optimal, or "stalled" if it gave none."""
    certificate: Certificate | None = getattr(model, "certificate_", None)
    if certificate:
        return "stalled" if certificate.optimal else certificate.status
    if hasattr(model, "fit_status_"):
        at_limit = model.fit_status_
    else:
        at_limit = model.n_iter_ >= model.max_iter
    return "max_iter" if at_limit else "stalled"


def _checked_weights(sample_weight: Any, n_samples: int) -> Floats:
    weights = np.asarray(1.0 if sample_weight is None else sample_weight, np.float64)
    if weights.shape not in ((), (n_samples,)) or not (weights >= 0).all():
        raise ValueError(
            f"sample_weight must be {n_samples} numbers, one per row, and none negative."
        )
    return np.broadcast_to(weights, n_samples)


def _checked_targets(model: Any, y: Any, n_samples: int) -> Any:
    """Return positions in `classes_`, float targets, or zeros for a one-class model."""
    if hasattr(model, "n_outputs_") and not hasattr(model, "quantiles_"):
        return checked_columns(model, y, n_samples)
    if is_classifier(model):
        return class_numbers(model.classes_, y, n_samples)
    if not is_regressor(model):
        return np.zeros(n_samples)
    if np.size(y) != n_samples:
        raise ValueError(f"X has {n_samples} rows and y has {np.size(y)}.")
    y = np.asarray(y, np.float64).ravel()
    return np.tile(y[:, None], model.n_outputs_) if hasattr(model, "n_outputs_") else y


def _support_rows(model: Any, X: Any, weights: Floats) -> Indices:
    """Return the rows of X that are the support vectors, or raise if X is not the training data.

    scikit-learn's `support_` may count only the rows of nonzero weight, so both are tried.
    """
    support = model.support_.astype(np.intp)
    vectors = model.support_vectors_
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
    """But for the last bits, in which a step's `transform` may differ from its `fit_transform`."""
    rows = rows.astype(vectors.dtype, copy=False)
    if sp.issparse(rows) or sp.issparse(vectors):
        rows, vectors = sp.csr_array(rows), sp.csr_array(vectors)
    return rows.shape == vectors.shape and not (abs(rows - vectors) > 64 * EPS * abs(vectors)).sum()


def _is_indefinite(model: Any) -> bool:
    """Whether the kernel is indefinite, by its formula or else by what the fit found."""
    kernel = named_kernel(model)
    if kernel and kernel.is_indefinite(model.coef0, model.degree):
        return True
    certificate = getattr(model, "certificate_", None)
    return bool(certificate and not certificate.convex)


def _evaluated(
    output: ModelOutput, X: Any, targets: Any, weights: Floats, support: Indices
) -> EvaluatedProblem:
    """`targets` is from `_checked_targets`, and `support` from `_support_rows`."""
    is_pair = targets.dtype.kind == "i"
    rows, signs = signed_rows(output, targets if is_pair else np.ones(len(targets), np.intp))
    a = np.zeros(len(targets))
    a[support[output.positions]] = output.a
    # Coefficients on rows that should have none stay in, so that they count against the model.
    relevant = (weights[rows] > 0) | (a[rows] != 0)
    rows, signs = rows[relevant], signs[relevant]
    f, errors = output.function.scores(X, rows)
    unit = MarginConstraints(signs, np.ones(len(rows)), f, errors, a[rows] * signs, weights[rows])
    return EvaluatedProblem(output.function, X, rows, targets[rows], unit, output.column)


def _squared_norm(problem: EvaluatedProblem) -> float:
    """|w|^2."""
    function, unit = problem.function, problem.unit
    if isinstance(function, NaiveLinearFunction):
        return function.squared_norm()
    return math.fsum(unit.alpha * unit.y * (unit.f - function.intercept))
