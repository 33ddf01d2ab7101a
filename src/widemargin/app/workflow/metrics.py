"""Scores on held-out rows, with their spread and a trivial baseline's."""

import warnings
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
from sklearn import metrics

from widemargin.app.workflow.model import Answers
from widemargin.app.workflow.targets import CLASSIFICATION, ONE_CLASS, REGRESSION
from widemargin.core.arrays import Array, Floats

RESAMPLES = 100
# A class is rare if the commonest has more than this many times its rows.
RARE = 4


class Metric(NamedTuple):
    """`scoring` is scikit-learn's name for it. Where `ranks`, it takes decision scores."""

    task: str
    title: str
    scoring: str
    function: Callable[[Array, Array], float]
    sign: int = 1
    ranks: bool = False


def _recalls(y: Array, predictions: Array) -> Floats:
    counts = np.bincount(y)
    return np.asarray(np.bincount(y, y == predictions)[counts > 0] / counts[counts > 0])


def _f1(y: Array, predictions: Array) -> float:
    return float(2 * (y * predictions).sum() / max(y.sum() + predictions.sum(), 1))


def _macro_f1(y: Array, predictions: Array) -> float:
    return float(metrics.f1_score(y, predictions, average="macro", zero_division=0))


METRICS = {
    "accuracy": Metric(CLASSIFICATION, "accuracy", "accuracy", lambda y, f: float(np.mean(y == f))),
    "balanced-accuracy": Metric(
        CLASSIFICATION, "balanced accuracy", "balanced_accuracy", lambda y, f: _recalls(y, f).mean()
    ),
    "f1": Metric(CLASSIFICATION, "F1", "f1", _f1),
    "macro-f1": Metric(CLASSIFICATION, "macro F1", "f1_macro", _macro_f1),
    "roc-auc": Metric(CLASSIFICATION, "ROC AUC", "roc_auc", metrics.roc_auc_score, ranks=True),
    "average-precision": Metric(
        CLASSIFICATION,
        "average precision",
        "average_precision",
        metrics.average_precision_score,
        ranks=True,
    ),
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
    "alarm-rate": Metric(ONE_CLASS, "alarm rate", "", lambda _, f: float(np.mean(f < 0)), -1),
}
TWO_CLASSES_ONLY = "f1", "roc-auc", "average-precision"
USUAL = {CLASSIFICATION: "accuracy", REGRESSION: "r2", ONE_CLASS: "alarm-rate"}


def has_rare_class(y: Array) -> bool:
    counts = np.bincount(y)
    return bool(counts.max() > RARE * counts[counts > 0].min())


def checked_metric(name: str | None, task: str, classes: int) -> str:
    name = (name or USUAL[task]).lower().replace("_", "-")
    name = "macro-f1" if name == "f1" and classes > 2 else name
    suited = [
        n
        for n, m in METRICS.items()
        if m.task == task and (classes == 2 or n not in TWO_CLASSES_ONLY)
    ]
    if name not in suited:
        raise ValueError(
            f"The metric {name!r} does not suit this {task}. Choose from {', '.join(suited)}."
        )
    return name


def score_of(name: str, y: Array, answers: Answers) -> float:
    """NaN where the rows cannot give one, such as a ROC AUC on one class."""
    metric = METRICS[name]
    f = answers.scores if metric.ranks else answers.predictions
    assert f is not None
    with warnings.catch_warnings(action="ignore"):
        return float(metric.function(y, f))


@dataclass(frozen=True)
class Evaluation:
    """A model's score on rows that it has not seen.

    Attributes
    ----------
    metric : str
    score, spread : float
        The spread is the score's standard deviation when the rows are resampled.
    baseline : float
        The score of always giving the commonest label, or the mean. For one class, ν.
    classes : list of dict
        Each label's precision, recall and rows.
    y, answers
        The truth, and the model's predictions, scores and probabilities.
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

    def as_dict(self) -> dict[str, Any]:
        names = "metric", "score", "spread", "baseline", "method", "classes"
        return {**{name: getattr(self, name) for name in names}, "rows": len(self.y)}

    def __str__(self) -> str:
        return score_sentence(self.as_dict())


def score_sentence(figures: dict[str, Any]) -> str:
    metric = METRICS[figures["metric"]]
    baseline = {
        CLASSIFICATION: "Always giving the commonest label scores",
        REGRESSION: "Always giving the mean scores",
        ONE_CLASS: "On rows like the training rows these are false alarms, and ν allows about",
    }[metric.task]
    title, trivial = metric.title[0].upper() + metric.title[1:], round(figures["baseline"], 4) + 0.0
    return (
        f"{title} {figures['score']:.4g} ± {figures['spread']:.2g} on {figures['rows']:,} rows "
        f"{figures['method']}. {baseline} {trivial:.4g}."
    )


def evaluation_of(
    metric: str, y: Array, answers: Answers, labels: list[str], trivial: float, method: str
) -> Evaluation:
    """`trivial` is the baseline's constant answer, or ν for one class."""
    random, resampled = np.random.default_rng(0), []
    for _ in range(RESAMPLES):
        rows = random.integers(len(y), size=len(y))
        scores = None if answers.scores is None else answers.scores[rows]
        resampled.append(score_of(metric, y[rows], Answers(answers.predictions[rows], scores)))
    finite = [score for score in resampled if np.isfinite(score)] or [np.nan]
    constant = Answers(np.full(len(y), trivial).astype(y.dtype), np.zeros(len(y)))
    baseline = trivial if METRICS[metric].task == ONE_CLASS else score_of(metric, y, constant)
    figures = score_of(metric, y, answers), float(np.std(finite)), baseline
    return Evaluation(
        metric, *figures, _by_class(y, answers.predictions, labels), y, answers, method
    )


def _by_class(y: Array, predictions: Array, labels: list[str]) -> list[dict[str, Any]]:
    if not labels:
        return []
    right, said, rows = (
        np.bincount(v, minlength=len(labels)) for v in (y[y == predictions], predictions, y)
    )
    with np.errstate(invalid="ignore"):
        columns = labels, (right / said).tolist(), (right / rows).tolist(), rows.tolist()
    names = "label", "precision", "recall", "rows"
    return [dict(zip(names, row, strict=True)) for row in zip(*columns, strict=True)]
