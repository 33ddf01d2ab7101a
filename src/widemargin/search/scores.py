"""scikit-learn's common scores, for all the cells of a table at once.

Its own metrics check their arguments for longer than a small fit takes. Here a score is NaN
wherever scikit-learn would warn or raise, as for a precision without any predicted positive. The
caller then asks the scorer itself.

A *segment* is the rows of one score, such as a split's test rows. `answers` has shape (n_values,
n_rows, ...), with one segment after another, and scores have shape (n_values, n_segments).
"""

import math
from collections.abc import Callable
from functools import partial
from inspect import unwrap
from typing import Any, NamedTuple

import numpy as np
from sklearn import metrics
from sklearn.base import is_classifier, is_regressor
from sklearn.metrics._scorer import _PassthroughScorer, _Scorer

from widemargin.core.arrays import EPS, Array, Floats, Indices, Mask
from widemargin.estimators.scoring import ScoreMixin


class Truth(NamedTuple):
    """Each row's target, or its position in `classes`; its weight; and its segment."""

    y: Array
    weights: Floats
    segments: Indices
    n_segments: int
    classes: Array | None

    @classmethod
    def of(cls, y: Any, weights: Any, sizes: list[int], classes: Array | None) -> "Truth | None":
        """None if only the scorer can judge: for a label that is no class, or an empty segment."""
        y = np.asarray(y)
        if y.size != sum(sizes) or not all(sizes):
            return None
        if classes is None:
            y = y.ravel().astype(np.float64)
        else:
            code_of = {label: code for code, label in enumerate(classes.tolist())}
            y = np.array([code_of.get(label, -1) for label in y.ravel().tolist()])
        if classes is not None and y.min() < 0:
            return None
        weights = np.ones(len(y)) if weights is None else np.asarray(weights, np.float64)
        return cls(y, weights, np.arange(len(sizes)).repeat(sizes), len(sizes), classes)

    def cells(self, n_values: int) -> Indices:
        """A number for each value and segment, given for each of its rows."""
        return np.arange(n_values)[:, None] * self.n_segments + self.segments

    def sums(self, terms: Array) -> Floats:
        """The weighted sum over each segment."""
        starts = self.segments.searchsorted(np.arange(self.n_segments))
        return np.asarray(np.add.reduceat(terms * self.weights, starts, axis=-1))

    def means(self, terms: Array) -> Floats:
        return self.sums(terms) / self.sums(np.ones(len(self.y)))


class CommonScore(NamedTuple):
    """`of_cells` takes the truth, and the answers of the estimator's `method`."""

    method: str
    of_cells: Callable[..., Floats | float]
    sign: int = 1

    def __call__(self, truth: Truth, answers: Array) -> Floats:
        if self.method == "predict":
            answers = answers.reshape(len(answers), -1)
            answers = answers if truth.classes is None else truth.classes.searchsorted(answers)
        with np.errstate(all="ignore"):
            scores = np.full((len(answers), truth.n_segments), self.of_cells(truth, answers))
        return np.where(np.isfinite(scores), self.sign * scores, np.nan)


def common_score(scorer: Any, svm: Any) -> CommonScore | None:
    """How to compute this scorer's scores of the SVM at once, if it is a common one."""
    known = OF_CLASSIFIERS if is_classifier(svm) else OF_REGRESSORS if is_regressor(svm) else {}
    if type(scorer) is _PassthroughScorer and known and unwrap(type(svm).score) is ScoreMixin.score:
        return CommonScore("predict", _accuracy if known is OF_CLASSIFIERS else _r2)
    if type(scorer) is not _Scorer or scorer._score_func not in known:
        return None
    of_cells, methods, options = known[scorer._score_func]
    wanted = scorer._response_method
    wanted = [wanted] if isinstance(wanted, str) else wanted
    method = next((name for name in wanted if hasattr(svm, name)), "")
    if method not in methods or not set(scorer._kwargs) <= set(options):
        return None
    return CommonScore(method, partial(of_cells, **scorer._kwargs), scorer._sign)


def _accuracy(truth: Truth, predicted: Indices) -> Floats:
    return truth.means(predicted == truth.y)


def _by_class(truth: Truth, predicted: Indices) -> tuple[Floats, Floats, Floats]:
    """The weight of each class's hits, of its predictions and of its rows, in a last axis."""
    assert truth.classes is not None
    shape = len(predicted), truth.n_segments, len(truth.classes)
    firsts = truth.cells(len(predicted)) * len(truth.classes)

    def totals(codes: Indices, weights: Floats) -> Floats:
        weights = np.broadcast_to(weights, firsts.shape).ravel()
        sums = np.bincount((firsts + codes).ravel(), weights, math.prod(shape))
        return np.asarray(sums, np.float64).reshape(shape)

    hits = totals(truth.y, truth.weights * (predicted == truth.y))
    return hits, totals(predicted, truth.weights), totals(truth.y, truth.weights)


def _balanced_accuracy(truth: Truth, predicted: Indices) -> Floats | float:
    return _recall(truth, predicted, average="macro")


def _averaged(
    share_of_predictions: float,
    truth: Truth,
    predicted: Indices,
    average: str | None = "binary",
    pos_label: Any = 1,
    zero_division: Any = None,
) -> Floats | float:
    """Hits over a mix of a class's predictions and its rows: precision, recall or F1."""
    assert truth.classes is not None
    hits, predictions, rows = _by_class(truth, predicted)
    mix = share_of_predictions * predictions + (1 - share_of_predictions) * rows
    labels = truth.classes.tolist()
    if average == "binary":
        is_binary = len(labels) == 2 and pos_label in labels
        return (hits / mix)[..., labels.index(pos_label)] if is_binary else np.nan
    if pos_label not in (None, 1) or average not in ("micro", "macro", "weighted"):
        return np.nan
    shares = mix if average == "micro" else rows if average == "weighted" else np.ones(rows.shape)
    return np.asarray((hits / mix * shares).sum(axis=-1) / shares.sum(axis=-1))


_precision, _f1, _recall = (partial(_averaged, share) for share in (1, 0.5, 0))


class _Thresholds(NamedTuple):
    """Each distinct decision value of each cell, ascending, with the weight of the rows at it."""

    cells: Indices
    positives: Floats
    negatives: Floats

    @classmethod
    def of(cls, truth: Truth, is_positive: Mask, f: Floats) -> "_Thresholds":
        cells, f = truth.cells(len(f)).ravel(), f.ravel()
        order = np.lexsort((f, cells))
        cells, f, rows = cells[order], f[order], order % len(truth.y)
        firsts = np.flatnonzero(np.append(True, (f[1:] != f[:-1]) | (cells[1:] != cells[:-1])))
        positives, negatives = (
            np.add.reduceat((truth.weights * side)[rows], firsts)
            for side in (is_positive, ~is_positive)
        )
        return cls(cells[firsts], positives, negatives)

    def below(self, weights: Floats) -> Floats:
        """The sum over the cell's lower thresholds."""
        sums = np.cumsum(weights) - weights
        return np.asarray(sums - sums[self.cells.searchsorted(self.cells)])

    def sums(self, weights: Floats) -> Floats:
        """The sum over each cell."""
        return np.asarray(np.bincount(self.cells, weights), np.float64)


def _binary_roc_auc(truth: Truth, is_positive: Mask, f: Floats) -> Floats:
    """The share of (positive, negative) pairs that f puts in order, with half for a tie."""
    at = _Thresholds.of(truth, is_positive, f)
    in_order = at.sums(at.positives * (at.below(at.negatives) + at.negatives / 2))
    return (in_order / (at.sums(at.positives) * at.sums(at.negatives))).reshape(len(f), -1)


def _roc_auc(
    truth: Truth, f: Floats, multi_class: str = "raise", average: str = "macro"
) -> Floats | float:
    assert truth.classes is not None
    if len(truth.classes) == 2:
        return _binary_roc_auc(truth, truth.y == 1, f if f.ndim == 2 else f[..., 1])
    are_probabilities = np.allclose(f.sum(axis=-1), 1)
    if not (are_probabilities and multi_class == "ovr" and average in ("macro", "weighted")):
        return np.nan
    members = truth.y == np.arange(len(truth.classes))[:, None]
    areas = np.array([_binary_roc_auc(truth, own, f[..., k]) for k, own in enumerate(members)])
    if average == "macro":
        return np.asarray(areas.mean(axis=0))
    return np.asarray((areas * truth.means(members)[:, None]).sum(axis=0))


def _average_precision(truth: Truth, f: Floats) -> Floats | float:
    """The mean, over the positive rows, of the precision at each one's own threshold."""
    assert truth.classes is not None
    if truth.classes.tolist()[1:] != [1]:
        return np.nan
    at = _Thresholds.of(truth, truth.y == 1, f if f.ndim == 2 else f[..., 1])
    hits, misses = (at.sums(each)[at.cells] - at.below(each) for each in at[1:])
    precisions = np.where(at.positives > 0, hits / (hits + misses), 0)
    return (at.sums(at.positives * precisions) / at.sums(at.positives)).reshape(len(f), -1)


def _log_loss(truth: Truth, probabilities: Floats) -> Floats:
    members = truth.y == np.arange(probabilities.shape[2])[:, None]
    of_true_class = probabilities[:, np.arange(len(truth.y)), truth.y]
    losses = truth.means(-np.log(np.clip(of_true_class, EPS, 1 - EPS)))
    return np.where(truth.sums(members).all(axis=0), losses, np.nan)


def _mean_squared_error(truth: Truth, predicted: Floats) -> Floats:
    return truth.means((truth.y - predicted) ** 2)


def _root_mean_squared_error(truth: Truth, predicted: Floats) -> Floats:
    return np.sqrt(_mean_squared_error(truth, predicted))


def _mean_absolute_error(truth: Truth, predicted: Floats) -> Floats:
    return truth.means(np.abs(truth.y - predicted))


def _r2(truth: Truth, predicted: Floats) -> Floats:
    variances = _mean_squared_error(truth, truth.means(truth.y)[truth.segments])
    # For constant targets, the variance is only the rounding of their mean.
    is_varied = variances > 1e3 * EPS**2 * truth.means(truth.y**2)
    return 1 - _mean_squared_error(truth, predicted) / np.where(is_varied, variances, np.nan)


# For each metric: our function, the methods whose answers it takes, and the options that it knows.
Metrics = dict[Any, tuple[Callable[..., Floats | float], tuple[str, ...], tuple[str, ...]]]
LABELS, RANKS = ("predict",), ("decision_function", "predict_proba")
AVERAGING = "average", "pos_label", "zero_division"
OF_CLASSIFIERS: Metrics = {
    metrics.accuracy_score: (_accuracy, LABELS, ()),
    metrics.balanced_accuracy_score: (_balanced_accuracy, LABELS, ()),
    metrics.precision_score: (_precision, LABELS, AVERAGING),
    metrics.recall_score: (_recall, LABELS, AVERAGING),
    metrics.f1_score: (_f1, LABELS, AVERAGING),
    metrics.roc_auc_score: (_roc_auc, RANKS, ("multi_class", "average")),
    metrics.average_precision_score: (_average_precision, RANKS, ()),
    metrics.log_loss: (_log_loss, ("predict_proba",), ()),
}
OF_REGRESSORS: Metrics = {
    metrics.r2_score: (_r2, LABELS, ()),
    metrics.mean_squared_error: (_mean_squared_error, LABELS, ()),
    metrics.root_mean_squared_error: (_root_mean_squared_error, LABELS, ()),
    metrics.mean_absolute_error: (_mean_absolute_error, LABELS, ()),
}
