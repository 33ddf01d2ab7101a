"""Moves a fitted SVM's boundary, and finds where a one-class model's belongs for new rows."""

import copy
from typing import Any

import numpy as np
from sklearn.pipeline import Pipeline

from widemargin.core.arrays import Floats, Matrix
from widemargin.diagnostics.models import final_step
from widemargin.estimators.outliers import SVDD
from widemargin.search.folds import CrossValidationContext, Parameters
from widemargin.search.wrappers import innermost

# A row that is this far from all support vectors stays an outlier, wherever the boundary moves.
LEAST_CLOSENESS = 1e-12


def with_shifts(model: Any, shifts: Floats) -> Any:
    """A shallow copy whose decision values are f - shifts, with the same probabilities.

    `model` is a fitted SVM, or a `Pipeline` that ends in one.
    """
    shifted = copy.copy(model)
    if isinstance(model, Pipeline):
        *steps, (name, last) = model.steps
        shifted.steps = [*steps, (name, with_shifts(last, shifts))]
        return shifted
    shifted.intercept_ = model.intercept_ - shifts
    if len(getattr(model, "probA_", ())):
        shifted.probB_ = model.probB_ + getattr(model, "_sign", 1.0) * model.probA_ * shifts
    shifted._restore(model._extras())
    return shifted


def closeness(svm: Any, X: Matrix) -> Floats:
    """sum(a K(x, z)) / sum(a), which is comparable among one-class models of different rows."""
    return np.asarray((svm._decision_values(X)[:, 0] - svm.intercept_) / svm.dual_coef_.sum())


def alarm_shift(svm: Any, held_out: Floats, weights: Floats | None) -> Floats:
    """The shift that leaves a share ν of these values of `closeness` outside, where K(x, x) = 1.

    A narrow kernel ranks rows well, but draws its boundary so tightly around the training rows that
    far more than ν of new ones fall outside.
    """
    least = np.quantile(held_out, svm.nu, method="inverted_cdf", weights=weights)
    least = max(least, LEAST_CLOSENESS)
    # A sphere's boundary is not at 0, but where its expansion is sum(a) K(x, x) / 2.
    boundary = 0.5 if isinstance(svm, SVDD) else 0.0
    return np.asarray(svm.intercept_ + (least - boundary) * svm.dual_coef_.sum())


def with_alarm_rate(best: Any, parameters: Parameters, context: CrossValidationContext) -> Any:
    """A search's refitted one-class model, moved so that it flags a share ν of held-out rows."""
    scores, weights = [], []
    for split, (train, test, _) in enumerate(context.splits):
        fitted, held_out = (context.side(split, rows, context.fit_params) for rows in (train, test))
        model = context.with_parameters(parameters).fit(fitted.X, **fitted.params)
        scores.append(closeness(*final_step(model, held_out.X)))
        given = [each for name, each in held_out.params.items() if name.endswith("sample_weight")]
        weights.append(given[-1] if given and np.ndim(given[-1]) else np.ones(len(test)))
    shift = alarm_shift(innermost(best)[1], np.concatenate(scores), np.concatenate(weights))
    return with_shifts(best, shift)
