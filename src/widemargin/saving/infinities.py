"""The infinities and NaNs in the models of LIBSVM and LIBLINEAR.

Their training programs write those for a problem that has no finite solution: a class of weight 0,
ν = 1, or a ν-SVC without any margin. Their prediction programs read them, and such an output then
gives every row the same answer. Here it becomes a finite constant that gives that answer too, so
that scorers, model files and exports need know nothing of it.
"""

import re
from typing import Any

import numpy as np
from sklearn.base import is_classifier, is_regressor

from widemargin.core.arrays import Floats
from widemargin.core.errors import ModelFileError
from widemargin.estimators.classifiers import NuSVC
from widemargin.saving.checks import require

# Stands for an infinite decision value. It fits in float32, and so do sums over all class pairs.
CERTAIN = 1e30


def with_plain_nans(line: str) -> str:
    """On Windows, C writes a NaN as `-nan(ind)`."""
    return re.sub(r"nan\(\w*\)", "nan", line) if "(" in line else line


def settle_outputs(svm: Any, coefficients: Floats, intercepts: Floats) -> tuple[Floats, Floats]:
    """Return LIBSVM's coefficients and intercepts, all finite. Adjust `probA_` and `probB_` too.

    LIBSVM tests f > 0, so a NaN acts as -inf. Among probabilities, it acts as the least.
    """
    if isinstance(svm, NuSVC) and not np.isfinite(coefficients).all():
        # They were divided by a margin of 0. Infinite terms of both signs then add up to NaN.
        require((len(svm.n_support_) - 1, svm.n_support_.sum()) == coefficients.shape, "nr_sv")
        pairs = _pair_of_each_coefficient(svm.n_support_)
        intercepts[pairs[~np.isfinite(coefficients)]] = np.nan
        coefficients = np.where(np.isnan(intercepts)[pairs], 0.0, coefficients)
    is_constant = ~np.isfinite(intercepts)
    if is_regressor(svm) and is_constant.any():
        raise ModelFileError(f"predicts {intercepts[0]} for every row. Train it again.")
    if is_classifier(svm) and len(svm.probA_):
        with np.errstate(invalid="ignore"):
            exponents = svm.probA_ * intercepts + svm.probB_
        is_settled = ~np.isfinite(exponents)
        svm.probA_[is_settled] = 0
        svm.probB_[is_settled] = np.where(exponents[is_settled] < 0, -CERTAIN, CERTAIN)
    return coefficients, np.nan_to_num(intercepts, nan=-CERTAIN, posinf=CERTAIN, neginf=-CERTAIN)


def _pair_of_each_coefficient(n_support: Any) -> Any:
    """The number of the class pair to which each entry of `dual_coef_` belongs."""
    n_classes = len(n_support)
    numbers = np.zeros((n_classes, n_classes), np.intp)
    numbers[np.triu_indices(n_classes, 1)] = np.arange(n_classes * (n_classes - 1) // 2)
    by_opponent = (numbers + numbers.T)[~np.eye(n_classes, dtype=bool)].reshape(n_classes, -1)
    return np.repeat(by_opponent.T, n_support, axis=1)


def settle_linear_outputs(
    coef: Floats, intercepts: Floats, n_classes: int
) -> tuple[Floats, Floats]:
    """Return LIBLINEAR's weights and intercepts, with a constant for each output that is all NaN.

    No comparison with a NaN holds. So that output never wins, unless it is the first of three or
    more: the search for the highest starts there, and then never moves on.
    """
    weights = np.column_stack([coef, intercepts])
    is_lost = np.isnan(weights).any(axis=1) & (np.isnan(weights) | (weights == 0)).all(axis=1)
    constants = np.full(len(coef), -CERTAIN)
    constants[0] = CERTAIN if n_classes > 2 else -CERTAIN
    return np.where(is_lost[:, None], 0.0, coef), np.where(is_lost, constants, intercepts)
