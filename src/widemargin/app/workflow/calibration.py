"""Sets a model's probabilities and its boundary, from decision values on held-out rows."""

from itertools import combinations
from typing import Any

import numpy as np
from sklearn.utils.metadata_routing import MetadataRequest

from widemargin.core.arrays import Floats, Indices, Matrix
from widemargin.diagnostics.models import final_step
from widemargin.training.platt import fit_sigmoid

# A decision function, named by the class on its positive side and that on its negative side. None
# stands for all the other classes.
Sides = tuple[int, int | None]
# For each function, an array whose rows are f, whether the class is the positive one, and weight.
HeldOutValues = dict[Sides, Floats]
# A boundary stays where it is unless each side has this many held-out rows.
FEWEST_ROWS_TO_SHIFT = 5


def _functions(svm: Any) -> list[Sides]:
    """Those of a kernel SVM or a `LinearSVC`, in the order of `intercept_`."""
    classes = svm.classes_.tolist()
    if hasattr(svm, "n_outputs_"):
        return [(label, None) for label in classes]
    if len(classes) == 2:
        return [(classes[1], classes[0])]
    if hasattr(svm, "support_"):
        return list(combinations(classes, 2))
    return [(code, None) for code in classes]


def held_out_values(svm: Any, X: Matrix, y: Indices, weights: Floats | None) -> HeldOutValues:
    """The decision values of held-out rows, for each function that has their class on a side."""
    f, weights = svm._decision_values(X), np.ones(len(y)) if weights is None else weights
    values = {}
    for number, (positive, negative) in enumerate(_functions(svm)):
        is_positive = y[:, positive] == 1 if y.ndim == 2 else y == positive
        rows = (weights > 0) & (negative is None or is_positive | (y == negative))
        own = np.array([f[rows, number], is_positive[rows], weights[rows]])
        values[positive, negative] = own
        if negative is not None:  # a fold that lacks a class may have the pair the other way round
            values[negative, positive] = np.array([-own[0], 1 - own[1], own[2]])
    return values


def _gathered(folds: list[HeldOutValues], sides: Sides) -> tuple[Floats, int, Floats]:
    """The arguments of `fit_sigmoid`: f with the positive rows first, their number, and weights."""
    values = np.hstack([np.empty((3, 0)), *(fold[sides] for fold in folds if sides in fold)])
    f, is_positive, weights = values[:, np.argsort(-values[1], kind="stable")].copy()
    return f, int(is_positive.sum()), weights


def set_sigmoids(svm: Any, folds: list[HeldOutValues]) -> None:
    """Give an SVM probabilities. A pair of which no row was held out gets even odds."""
    has_pairs = hasattr(svm, "support_") and not hasattr(svm, "n_outputs_")
    sides = combinations(svm.classes_.tolist(), 2) if has_pairs else _functions(svm)
    pairs = (_gathered(folds, pair) for pair in sides)
    sigmoids = [fit_sigmoid(*pair) if len(pair[0]) else (0.0, 0.0) for pair in pairs]
    svm.probability = True
    svm.probA_, svm.probB_ = np.array(sigmoids).T.copy()


def balancing_shifts(svm: Any, folds: list[HeldOutValues]) -> Floats:
    """For each decision function, the f at which its two sides, weighted alike, are as likely.

    A boundary there has the best balanced accuracy. Class weights alone do not put it there: a
    model fits the few rows of a rare class closely, and its new rows fall well short of those.
    Platt's sigmoid finds the point with less noise than a search over the rows' own values.
    """
    shifts = []
    for sides in _functions(svm):
        f, n_positive, weights = _gathered(folds, sides)
        slope = offset = 0.0
        if min(n_positive, len(f) - n_positive) >= FEWEST_ROWS_TO_SHIFT:
            for side in weights[:n_positive], weights[n_positive:]:
                side *= len(f) / side.sum()
            slope, offset = fit_sigmoid(f, n_positive, weights)
        shifts.append(-offset / slope if slope else 0.0)
    return np.array(shifts)


class RankingScorer:
    """Scores a classifier whose boundaries will be shifted: the mean ROC AUC of its functions.

    Its labels would tell only where the boundaries happen to lie before that.
    """

    def __call__(self, model: Any, X: Matrix, y: Indices, sample_weight: Any = None) -> float:
        svm, X = final_step(model, X)
        values = [held_out_values(svm, X, y, sample_weight)]
        areas = [_area_under_curve(*_gathered(values, sides)) for sides in _functions(svm)]
        return float(np.mean(areas))

    def get_metadata_routing(self) -> Any:
        request = MetadataRequest(owner=type(self).__name__)
        request.score.add_request(param="sample_weight", alias=True)
        return request


def _area_under_curve(f: Floats, n_positive: int, weights: Floats) -> float:
    """P(a positive row outranks a negative one), or ½ without both. It is called for each fit."""
    if not 0 < n_positive < len(f):
        return 0.5
    levels, ranks = np.unique(f, return_inverse=True)
    positive = np.bincount(ranks[:n_positive], weights[:n_positive], len(levels))
    negative = np.bincount(ranks[n_positive:], weights[n_positive:], len(levels))
    return float(positive @ (negative.cumsum() - negative / 2) / (positive.sum() * negative.sum()))
