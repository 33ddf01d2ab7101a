"""What LIBSVM predicts and reports beyond our estimators' own results."""

import warnings
from collections.abc import Iterator
from typing import Any

import numpy as np
from sklearn.base import is_classifier, is_regressor

from widemargin.core.arrays import Floats
from widemargin.diagnostics.models import pair_coefficients
from widemargin.estimators.class_order import file_order

LAPLACE_NOTE = (
    "Prob. model for test data: target value = predicted value + z,\n"
    "z: Laplace distribution e^(-|z|/sigma)/(2sigma),sigma="
)
# One-class probabilities come in this many steps on either side of the boundary.
MARKS_PER_SIDE = 5
LEAST_ONE_CLASS_PROBABILITY = 0.001
# A coefficient within this share of its bound counts as at the bound.
AT_BOUND = 1e-12


def predictions(svm: Any, X: Any, with_probabilities: bool) -> tuple[Floats, Floats | None]:
    """Each row's label or value, and its probabilities if they are asked for and exist.

    With probabilities, LIBSVM's label is the most probable class, and not the one with most votes.
    The columns of the probabilities are in the order of the model file's labels.
    """
    if is_regressor(svm) or (is_classifier(svm) and not with_probabilities):
        return svm.predict(X), None
    if is_classifier(svm):
        p = svm.predict_proba(X) if len(svm.classes_) > 1 else np.ones((X.shape[0], 1))
        order = file_order(svm)
        return svm.classes_[order][p[:, order].argmax(axis=1)], p[:, order]
    f = svm.decision_function(X)
    labels = np.where(f > 0, 1.0, -1.0)
    if not with_probabilities:
        return labels, None
    share = np.searchsorted(svm.prob_density_marks_, f) / len(svm.prob_density_marks_)
    normal = np.clip(share, LEAST_ONE_CLASS_PROBABILITY, 1 - LEAST_ONE_CLASS_PROBABILITY)
    return labels, np.column_stack([normal, 1 - normal])


def density_marks(f: Floats) -> Floats:
    """The decision values at which a one-class model's probability rises by a tenth.

    They lie midway between the quintiles of the training rows on each side of the boundary.
    """
    outside, inside, steps = np.sort(f[f < 0]), np.sort(f[f >= 0]), np.arange(MARKS_PER_SIDE)
    if min(len(outside), len(inside)) < MARKS_PER_SIDE:
        warnings.warn(
            f"The model has no probabilities: they need {MARKS_PER_SIDE} training rows on each "
            "side of the boundary.",
            stacklevel=1,
        )
        return np.empty(0)
    lower = outside[steps * len(outside) // MARKS_PER_SIDE]
    upper = inside[(steps + 1) * len(inside) // MARKS_PER_SIDE - 1]
    quantiles = np.concatenate([lower, [0.0], upper])
    return np.asarray((quantiles[:-1] + quantiles[1:]) / 2)


def laplace_scale(residuals: Floats) -> float:
    """The mean absolute residual, without those beyond five standard deviations of that fit."""
    sizes = np.abs(residuals)
    return float(sizes[sizes <= 5 * np.sqrt(2) * sizes.mean()].mean())


def regression_scores(predicted: Floats, y: Floats) -> tuple[float, float]:
    """The mean squared error and the squared correlation, which is NaN for a constant."""
    u, v = predicted - predicted.mean(), y - y.mean()
    with np.errstate(invalid="ignore", divide="ignore"):
        return float(np.mean((predicted - y) ** 2)), float((u @ v) ** 2 / ((u @ u) * (v @ v)))


def summary_lines(svm: Any, X: Any, y: Floats) -> Iterator[str]:
    """The lines that `svm-train` prints for each problem that it solves.

    X and y are the training rows. `obj` is the dual objective, as LIBSVM minimises it.
    """
    steps, sign = np.atleast_1d(svm.n_iter_), getattr(svm, "_sign", 1.0)
    for number, (i, j, _, a) in enumerate(pair_coefficients(svm) if len(steps) else ()):
        if is_classifier(svm):
            extra, linear_term, bounds = _of_class_pair(svm, y, i, j, a)
        elif is_regressor(svm):
            extra, linear_term, bounds = _of_regression(svm, X, y, a)
        else:
            extra, linear_term, bounds = [], 0.0, 1.0
        objective = svm._squared_norms[number] / 2 + linear_term
        n_at_bound = np.count_nonzero(np.abs(a) >= bounds * (1 - AT_BOUND))
        yield from ("*", f"optimization finished, #iter = {steps[number]}", *extra)
        yield f"obj = {objective:f}, rho = {-sign * svm.intercept_[number]:f}"
        yield f"nSV = {np.count_nonzero(a)}, nBSV = {n_at_bound}"
    if is_classifier(svm):
        yield f"Total nSV = {len(svm.support_)}"


def _of_class_pair(svm: Any, y: Floats, i: int, j: int, a: Floats) -> tuple[list[str], float, Any]:
    """The line with the other of ν and C, the objective's linear term, and the bounds on |a|."""
    total, n_samples = np.abs(a).sum(), np.isin(np.trunc(y), svm.classes_[[i, j]]).sum()
    if hasattr(svm, "nu"):
        C = total / (svm.nu * n_samples)
        return [f"C = {C:f}"], 0.0, C
    C_i, C_j = svm.C * svm.class_weight_[[i, j]]
    extra = [f"nu = {total / (C_i * n_samples):f}"] if C_i == C_j else []
    return extra, -total, np.where(a > 0, C_i, C_j)


def _of_regression(svm: Any, X: Any, y: Floats, a: Floats) -> tuple[list[str], float, Any]:
    total, targets = np.abs(a).sum(), y[svm.support_]
    if not hasattr(svm, "nu"):
        return [f"nu = {total / (svm.C * len(y)):f}"], svm.epsilon * total - a @ targets, svm.C
    # Support vectors lie on the tube's edge or outside it.
    epsilon = np.abs(targets - svm.predict(X[svm.support_])).min() if len(a) else 0.0
    return [f"epsilon = {epsilon:f}"], -(a @ targets), svm.C
