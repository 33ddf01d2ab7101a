"""The lines that `svm-train` prints for each problem that it solves."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from sklearn.base import is_classifier, is_regressor

from widemargin.core.arrays import Floats
from widemargin.diagnostics.models import pair_coefficients

# A coefficient within this share of its bound counts as at the bound.
AT_BOUND = 1e-12


def summary_lines(svm: Any, X: Any, y: Floats) -> Iterator[str]:
    """X and y are the training rows. `obj` is the dual objective, as LIBSVM minimises it."""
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
