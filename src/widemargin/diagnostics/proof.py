"""`verify`: restates the problem that a model claims to solve, and checks its optimality.

Each kernel formulation is written as `MarginConstraints`. Linear SVMs go to `linear.py`.
"""

import math
from collections.abc import Iterator
from dataclasses import fields, replace
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse as sp
from sklearn.base import is_classifier, is_regressor

from widemargin.core.arrays import EPS, Floats, Indices
from widemargin.core.certificate import Certificate, Status, merge_certificates
from widemargin.core.dask_rows import in_memory
from widemargin.core.public import public
from widemargin.diagnostics.conditions import (
    COEFFICIENT_TOL,
    Conditions,
    MarginConstraints,
    Verification,
)
from widemargin.diagnostics.functions import NaiveLinearFunction
from widemargin.diagnostics.linear import is_linear_svm, verify_linear
from widemargin.diagnostics.models import (
    ModelOutput,
    class_numbers,
    count_samples,
    final_step,
    is_restricted,
    naive_diagonal,
    named_kernel,
    outputs_of,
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
    """Verify each problem that a kernel SVM solved: one per class pair, or a single one."""
    support, parameters = _support_rows(model, X, weights), model.get_params()
    if not is_classifier(model):
        (output,) = outputs_of(model, X)
        rows, signs = np.arange(len(weights)), np.ones(len(weights))
        problem = _evaluated(output, X, rows, signs, weights, support)
        if is_restricted(model):
            tube = _regression_constraints(parameters, problem.unit, targets[problem.rows])
            yield verify_restricted(output.function, X, problem.rows, tube, model.tol)
            return
        if hasattr(model, "radius_"):
            targets = naive_diagonal(output.function, X, problem.rows)
        yield _verify_single_output(model, problem, targets, output.function.intercept)
        return
    # scikit-learn's NuSVC ignores class weights.
    if hasattr(model, "certificate_") or "nu" not in parameters:
        weights = weights * model.class_weight_[targets]
    members = [np.flatnonzero(targets == number) for number in range(len(model.classes_))]
    for output in outputs_of(model, X):
        assert output.negative is not None
        rows = np.sort(np.concatenate([members[output.positive], members[output.negative]]))
        signs = np.where(targets[rows] == output.positive, 1.0, -1.0)
        problem = _evaluated(output, X, rows, signs, weights, support)
        constraints = _classification_constraints(parameters, problem.unit)
        if is_restricted(model):
            yield verify_restricted(output.function, X, problem.rows, constraints, model.tol)
        else:
            yield constraints.verify(problem.squared_norm, model.tol, dual_constant=0.0)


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
    """Return positions in `classes_`, float targets, or None for a one-class model."""
    if is_classifier(model):
        return class_numbers(model.classes_, y, n_samples)
    if not is_regressor(model):
        return None
    if np.size(y) != n_samples:
        raise ValueError(f"X has {n_samples} rows and y has {np.size(y)}.")
    return np.asarray(y, np.float64).ravel()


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


class _EvaluatedProblem(NamedTuple):
    """One decision function on the `rows` of X that it was fitted to.

    `unit` has the constraints of a classifier with C = 1. Each formulation's derive from them.
    """

    rows: Indices
    unit: MarginConstraints
    squared_norm: float


def _evaluated(
    output: ModelOutput, X: Any, rows: Indices, signs: Floats, weights: Floats, support: Indices
) -> _EvaluatedProblem:
    """`signs` has y = ±1 for each of `rows`. `support` is from `_support_rows`."""
    coefficient_of_row = dict(
        zip(support[output.positions].tolist(), output.a.tolist(), strict=True)
    )
    a = np.array([coefficient_of_row.get(row, 0.0) for row in rows.tolist()])
    # Coefficients on rows that should have none stay in, so that they count against the model.
    relevant = (weights[rows] > 0) | (a != 0)
    rows, signs, a = rows[relevant], signs[relevant], a[relevant]
    f, errors = output.function.scores(X, rows)
    if isinstance(output.function, NaiveLinearFunction):
        squared_norm = output.function.squared_norm()
    else:
        squared_norm = math.fsum(a * (f - output.function.intercept))
    unit = MarginConstraints(signs, np.ones(len(rows)), f, errors, a * signs, weights[rows])
    return _EvaluatedProblem(rows, unit, squared_norm)


def _verify_single_output(
    model: Any, problem: _EvaluatedProblem, targets: Any, intercept: float
) -> Verification:
    """Check the KKT conditions of a regressor or a one-class model. SVDD's targets are K(x, x)."""
    if not is_regressor(model):
        constraints = _one_class_constraints(model.nu, problem.unit, intercept)
        if targets is not None:
            constraints = replace(constraints, target=constraints.signed_sum * targets / 2)
        return constraints.verify(problem.squared_norm, model.tol, dual_constant=0.0)
    constraints = _regression_constraints(model.get_params(), problem.unit, targets[problem.rows])
    return constraints.verify(problem.squared_norm, model.tol, constraints.constant)


def _classification_constraints(
    parameters: dict[str, Any], unit: MarginConstraints
) -> MarginConstraints:
    """Return the constraints y f >= 1 - slack, with α <= C * weight.

    A ν-SVC, scaled to a margin of 1, is the C-SVC whose C makes sum(α) = ν C W, where W is the
    total weight.
    """
    if "nu" in parameters:
        C = float(unit.alpha.sum()) / (parameters["nu"] * float(unit.upper.sum()) or 1.0)
    else:
        C = parameters["C"]
    return replace(unit, upper=_upper_bounds(C, unit.upper))


def _one_class_constraints(
    nu: float, unit: MarginConstraints, intercept: float
) -> MarginConstraints:
    """Return the constraints f >= -slack, with sum(α) = ν W for the total weight W.

    The primal has the term -ν W ρ, where the offset ρ is minus the intercept.
    """
    alpha_sum = nu * float(unit.upper.sum())
    return replace(unit, target=0 * unit.f, signed_sum=alpha_sum, constant=alpha_sum * intercept)


def _upper_bounds(C: float, weights: Floats) -> Floats:
    """Return C * weights, with 0 for a weight of 0 even if C is infinite."""
    return np.multiply(C, weights, out=np.zeros(len(weights)), where=weights > 0)


def _regression_constraints(
    parameters: dict[str, Any], unit: MarginConstraints, y: Floats
) -> MarginConstraints:
    """Return the constraints f >= y - ε - slack and -f >= -y - ε - slack, two for each row.

    ν-SVR has the bound sum(α) <= ν C W, for the total weight W, and does not keep its ε. That is 0
    if the bound is not reached, and else the middle of the range that the multipliers allow.
    """
    a = unit.alpha
    upper = _upper_bounds(parameters["C"], unit.upper)
    shift = float(np.median(y))  # Centred targets cancel less in the dual objective.
    tube = MarginConstraints(
        y=np.repeat([1.0, -1.0], len(y)),
        target=np.concatenate([y - shift, shift - y]),
        f=np.tile(unit.f - shift, 2),
        errors=np.tile(unit.errors, 2),
        alpha=np.concatenate([np.maximum(a, 0), np.maximum(-a, 0)]),
        upper=np.tile(upper, 2),
    )
    if "nu" not in parameters:
        return replace(tube, target=tube.target - parameters["epsilon"])
    max_sum = parameters["nu"] * float(upper.sum())
    alpha_sum = float(tube.alpha.sum())
    epsilon = 0.0
    if alpha_sum > max_sum * (1 - COEFFICIENT_TOL):
        narrowest = tube.shortfall[tube.below_upper].max(initial=0)
        widest = tube.shortfall[tube.alpha > 0].min()
        epsilon = max(float(narrowest + widest) / 2, 0.0)
    excess = max(alpha_sum - max_sum, 0.0)  # Given as `signed_sum`, it shows in `stationarity`.
    target = tube.target - epsilon
    return replace(tube, target=target, signed_sum=excess, constant=max_sum * epsilon)
