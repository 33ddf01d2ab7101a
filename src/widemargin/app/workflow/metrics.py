"""Scores predictions on held-out rows, with a bootstrap standard error and a constant baseline."""

import warnings
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from sklearn import metrics

from widemargin.app.workflow.annotations import Annotations
from widemargin.app.workflow.targets import (
    CLASSIFICATION,
    MULTI_LABEL,
    ONE_CLASS,
    REGRESSION,
    task_of,
)
from widemargin.core.arrays import Array, Floats, Indices
from widemargin.core.persistence import table_part
from widemargin.core.public import public

N_BOOTSTRAP_SAMPLES = 100
# A model beats a constant if it does so in at least this share of the bootstrap samples.
CONVINCING_SHARE = 0.95


@table_part
class Answers(NamedTuple):
    """A model's outputs for some rows.

    Attributes
    ----------
    predictions : array of shape (n_samples,)
        Regression values, indices into the labels, or for one class 1 (inlier) and -1 (outlier).
    scores : array of shape (n_samples,) or None
        For two classes or one: the decision value, or the positive class's probability if the
        model has probabilities. A threshold applies to this.
    probabilities : array of shape (n_samples, n_classes) or None
    bounds : array of shape (n_samples, 2) or None
        The lower and the upper end of a regression's interval.

    For several targets or labels, each of these has a column for each. A label is 0 or 1.
    """

    predictions: Array
    scores: Floats | None = None
    probabilities: Floats | None = None
    bounds: Floats | None = None


class Metric(NamedTuple):
    """A metric: `function` takes y and the predictions, or their scores if `needs_scores`.

    It also takes `sample_weight`. `scoring` is scikit-learn's name for it, if it has one. `sign`
    is -1 where lower values are better.
    """

    task: str
    title: str
    scoring: str
    function: Callable[..., float]
    sign: int = 1
    needs_scores: bool = False


# These three take a hundredth of the time of scikit-learn's, which the bootstrap would repeat.
def _accuracy(y: Array, predictions: Array, sample_weight: Floats | None) -> float:
    return float(np.average(y == predictions, weights=sample_weight))


def _balanced_accuracy(y: Array, predictions: Array, sample_weight: Floats | None) -> float:
    """Return the mean recall of the classes that occur in y."""
    weights = np.ones(len(y)) if sample_weight is None else sample_weight
    totals, right = np.bincount(y, weights), np.bincount(y, weights * (y == predictions))
    return float(np.mean(right[totals > 0] / totals[totals > 0]))


def _f1(y: Array, predictions: Array, sample_weight: Floats | None) -> float:
    """Return 2 TP / (2 TP + FP + FN), for labels 0 and 1. Over a matrix, that is micro F1."""
    weights = np.ones(len(y)) if sample_weight is None else sample_weight
    both, either = (y * predictions).T, np.add(y, predictions, dtype=np.int8).T
    return float(2 * (weights * both).sum() / ((weights * either).sum() or 1))


def _alarm_rate(_: Array, predictions: Array, sample_weight: Floats | None) -> float:
    return float(np.average(predictions < 0, weights=sample_weight))


_macro_f1 = partial(metrics.f1_score, average="macro", zero_division=0)

METRICS = {
    "accuracy": Metric(CLASSIFICATION, "accuracy", "accuracy", _accuracy),
    "balanced-accuracy": Metric(
        CLASSIFICATION, "balanced accuracy", "balanced_accuracy", _balanced_accuracy
    ),
    "f1": Metric(CLASSIFICATION, "F1", "f1", _f1),
    "macro-f1": Metric(CLASSIFICATION, "macro F1", "f1_macro", _macro_f1),
    "roc-auc": Metric(
        CLASSIFICATION, "ROC AUC", "roc_auc", metrics.roc_auc_score, needs_scores=True
    ),
    "average-precision": Metric(
        CLASSIFICATION,
        "average precision",
        "average_precision",
        metrics.average_precision_score,
        needs_scores=True,
    ),
    "micro-f1": Metric(MULTI_LABEL, "micro F1", "f1_micro", _f1),
    "hamming-loss": Metric(MULTI_LABEL, "Hamming loss", "", metrics.hamming_loss, -1),
    "exact-match": Metric(MULTI_LABEL, "exact match", "accuracy", metrics.accuracy_score),
    "r2": Metric(REGRESSION, "R²", "r2", metrics.r2_score),
    "mae": Metric(
        REGRESSION,
        "mean absolute error",
        "neg_mean_absolute_error",
        metrics.mean_absolute_error,
        -1,
    ),
    "rmse": Metric(
        REGRESSION,
        "root mean squared error",
        "neg_root_mean_squared_error",
        metrics.root_mean_squared_error,
        -1,
    ),
    "alarm-rate": Metric(ONE_CLASS, "alarm rate", "", _alarm_rate, -1),
}
BINARY_METRICS = "f1", "roc-auc", "average-precision"
LABEL_METRICS = "micro-f1", "macro-f1", "hamming-loss", "exact-match"
DEFAULT_METRICS = {
    CLASSIFICATION: "accuracy",
    MULTI_LABEL: "micro-f1",
    REGRESSION: "r2",
    ONE_CLASS: "alarm-rate",
}


def checked_metric(name: str | None, task: str, n_classes: int, has_many_outputs: bool) -> str:
    """Return the key in METRICS for a user's choice or the default. Refuse one that is unsuited."""
    name = (name or DEFAULT_METRICS[task]).lower().replace("_", "-")
    name = "macro-f1" if name == "f1" and n_classes > 2 else name
    suited = [
        key
        for key, metric in METRICS.items()
        if metric.task == task and (n_classes == 2 or key not in BINARY_METRICS)
    ]
    if task == MULTI_LABEL:
        suited, task = list(LABEL_METRICS), "multi-label classification"
    elif has_many_outputs and name in suited and name != "r2":
        raise ValueError(
            f"The metric {name!r} would add up errors in the units of different targets. Leave "
            "--metric out: the score is then the mean R², and a table has each target's errors."
        )
    elif has_many_outputs:
        suited = ["r2"]
    if name not in suited:
        raise ValueError(
            f"The metric {name!r} does not suit this {task}. Choose from {', '.join(suited)}."
        )
    return name


def score_of(name: str, y: Array, answers: Answers, weights: Floats | None) -> float:
    """Return the named metric, or NaN where it is undefined, as ROC AUC is on one class."""
    metric = METRICS[name]
    outputs = answers.scores if metric.needs_scores else answers.predictions
    assert outputs is not None
    if weights is not None and not weights.any():
        return np.nan
    with warnings.catch_warnings(action="ignore"):
        return float(metric.function(y, outputs, sample_weight=weights))


def baseline_of(estimator: Any, y: Array, weights: Floats | None) -> Any:
    """Return the best constant prediction: the commonest class or the mean. For one class, ν.

    A y of several columns gives a list of their means.
    """
    task = task_of(estimator, y.ndim == 2)
    if task == ONE_CLASS:
        return float(estimator.nu)
    if task == CLASSIFICATION:
        return float(np.bincount(y, weights).argmax())
    return np.average(y, axis=0, weights=weights).tolist()


@public
@dataclass(frozen=True)
class Evaluation:
    """A model's score on rows that it has not seen.

    Attributes
    ----------
    metric : str
    score, spread : float
        The spread is the score's standard deviation over bootstrap samples of the rows; or of whole
        groups, or blocks of time.
    baseline : float
        The score of always giving the commonest label, or the mean. For one class, ν. For a
        multi-label model, that of the one set of labels that scores best on these rows.
    classes : list of dict
        Each label's precision, recall and rows; and for a multi-label model its F1.
    y, answers
        The true targets, and the model's predictions, scores and probabilities.
    weights : array or None
        Those of the rows, which all the scores take into account.
    alert : str or None
        If the model is no better than a constant, the sentence that says so.
    scores : list of dict or None
        For a multi-label model: each of its four metrics, with its score and its baseline.
    targets : list of dict or None
        For several regression targets: each one's R², its errors in its own units, and the root
        mean squared error of its mean. `score` is the mean of their R².
    mae, rmse : float or None
        For one regression target: the mean absolute and the root mean squared error, in its units.
    interval : dict or None
        The `level` that the intervals were trained for, their `coverage` of these rows, and their
        mean `width`. Several targets have their own coverage and width in `targets`.
    """

    metric: str
    score: float
    spread: float
    baseline: float
    classes: list[dict[str, Any]]
    y: Array = field(repr=False)
    answers: Answers = field(repr=False)
    method: str = ""
    notes: list[str] = field(default_factory=list)
    weights: Floats | None = field(default=None, repr=False)
    alert: str | None = None
    scores: list[dict[str, Any]] | None = None
    targets: list[dict[str, Any]] | None = None
    mae: float | None = None
    rmse: float | None = None
    interval: dict[str, float] | None = None

    def as_dict(self) -> dict[str, Any]:
        names = "metric", "score", "spread", "baseline", "method", "classes"
        optional = "scores", "targets", "mae", "rmse", "interval"
        more = {name: own for name in optional if (own := getattr(self, name)) is not None}
        alert = {"alert": self.alert} if self.alert else {}
        figures = {name: getattr(self, name) for name in names}
        return {**alert, **figures, **more, "rows": len(self.y)}

    def __str__(self) -> str:
        return " ".join(filter(None, [self.alert, score_sentence(self.as_dict())]))


def score_sentence(figures: dict[str, Any]) -> str:
    """Turn `Evaluation.as_dict()` into sentences on the score and on the baseline."""
    metric = METRICS[figures["metric"]]
    baseline = {
        CLASSIFICATION: "Always giving the commonest label scores",
        MULTI_LABEL: "The best constant set of labels scores",
        REGRESSION: "Always giving the mean scores",
        ONE_CLASS: "On rows like the training rows these are false alarms, and ν allows about",
    }[MULTI_LABEL if "scores" in figures else metric.task]
    title = f"Mean {metric.title}" if "targets" in figures else metric.title
    title = title[0].upper() + title[1:]
    baseline_score = round(figures["baseline"], 4) + 0.0  # adding 0 turns -0 into 0
    return (
        f"{title} {figures['score']:.4g} ± {figures['spread']:.2g} on {figures['rows']:,} rows "
        f"{figures['method']}. {baseline} {baseline_score:.4g}.{_errors_sentence(figures)}"
    )


def _errors_sentence(figures: dict[str, Any]) -> str:
    """What there is to say of a regression's errors and intervals, after a space."""
    text = ""
    if "mae" in figures:
        errors = f"MAE is {figures['mae']:.4g} and RMSE {figures['rmse']:.4g}"
        text = f" In the target's units, {errors}."
    if interval := figures.get("interval"):
        width = f", and are {interval['width']:.4g} wide on average" if "width" in interval else ""
        level = f"{100 * interval['level']:g}%"
        text += f" The {level} intervals cover {interval['coverage']:.1%} of the rows{width}."
    return text


def evaluation_of(
    metric: str,
    y: Array,
    answers: Answers,
    annotations: Annotations,
    labels: list[str],
    baseline: Floats | float,
    method: str,
) -> Evaluation:
    """`baseline` is from `baseline_of`, for all rows or each. `method` says which rows they are."""
    weights = annotations.weights
    score = score_of(metric, y, answers, weights)
    is_one_class, alert = METRICS[metric].task == ONE_CLASS, None
    rival = _constant(y, _best_constant(metric, y, weights, baseline))
    resampled = np.array(
        [
            [_score_on(rows, metric, y, each, weights) for each in (answers, rival)]
            for rows in _bootstrap_samples(len(y), annotations)
        ]
    ).reshape(-1, 2)
    resampled = resampled[np.isfinite(resampled).all(axis=1)]
    spread = float(np.std(resampled[:, 0])) if len(resampled) else np.nan
    if is_one_class:
        baseline_score = float(np.mean(baseline))
    else:
        baseline_score = score_of(metric, y, _constant(y, baseline), weights)
        alert = _constant_alert(metric, score, score_of(metric, y, rival, weights), resampled)
    classes = _per_class_scores(y, answers.predictions, labels, weights)
    method += "" if weights is None else ", by their weights"
    return Evaluation(
        metric, score, spread, baseline_score, classes, y, answers, method, [], weights, alert
    )


def _constant(y: Array, prediction: Floats | float) -> Answers:
    return Answers(np.full(y.shape, prediction).astype(y.dtype), np.zeros(len(y)))


def _best_constant(
    metric: str, y: Array, weights: Floats | None, baseline: Floats | float
) -> Floats | float:
    """The baseline, except under the two metrics for which another constant scores better."""
    if metric == "f1":
        return 1.0
    if metric == "mae" and np.ndim(baseline) == 0 and (weights is None or weights.any()):
        order = np.argsort(y)
        totals = np.cumsum(np.ones(len(y)) if weights is None else weights[order])
        return float(y[order[np.searchsorted(totals, totals[-1] / 2)]])
    return baseline


def _constant_alert(metric: str, score: float, constant: float, resampled: Floats) -> str | None:
    """`resampled` has the model's and the constant's score, in a row for each bootstrap sample."""
    sign, title = METRICS[metric].sign, METRICS[metric].title
    wins = sign * (resampled[:, 0] - resampled[:, 1]) > 0
    is_worse = sign * (score - constant) <= 0
    if not is_worse and wins.sum() >= CONVINCING_SHARE * len(wins):
        return None
    return (
        f"The model is no better than a constant: its {title} is {score:.4g}, and a constant's is "
        f"{round(constant, 4) + 0.0:.4g}.{'' if is_worse else ' The difference may be chance.'}"
    )


def _bootstrap_samples(n_rows: int, annotations: Annotations) -> Iterator[Indices]:
    """Yield resamplings with replacement; none if all the rows depend on each other.

    Rows that depend on each other are drawn together, or the spread would be too small.
    """
    random, units = np.random.default_rng(0), annotations.dependent_rows()
    n_units = n_rows if units is None else int(units.max()) + 1
    for _ in range(N_BOOTSTRAP_SAMPLES if units is None or n_units > 1 else 0):
        rows = random.integers(n_units, size=n_units)
        if units is not None:
            rows = np.repeat(np.arange(n_rows), np.bincount(rows, minlength=n_units)[units])
        yield rows


def _score_on(
    rows: Indices, metric: str, y: Array, answers: Answers, weights: Floats | None
) -> float:
    scores, weights = (None if each is None else each[rows] for each in (answers.scores, weights))
    return score_of(metric, y[rows], Answers(answers.predictions[rows], scores), weights)


def _per_class_scores(
    y: Array, predictions: Array, labels: list[str], weights: Floats | None
) -> list[dict[str, Any]]:
    """Return each label's precision, recall and number of rows. An undefined ratio is NaN."""
    if not labels:
        return []
    weights = np.ones(len(y)) if weights is None else weights
    correct = np.bincount(y, weights * (y == predictions), len(labels))
    predicted, true = (np.bincount(codes, weights, len(labels)) for codes in (predictions, y))
    with np.errstate(invalid="ignore"):
        precisions, recalls = correct / predicted, correct / true
    columns = (
        labels,
        precisions.tolist(),
        recalls.tolist(),
        np.bincount(y, minlength=len(labels)).tolist(),
    )
    names = "label", "precision", "recall", "rows"
    return [dict(zip(names, row, strict=True)) for row in zip(*columns, strict=True)]
