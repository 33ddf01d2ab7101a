"""Scores any model by one metric, as `metrics.py` does, and adds what suits its outputs."""

import warnings
from collections.abc import Mapping
from dataclasses import replace
from statistics import mean
from typing import Any, NamedTuple

import numpy as np
from sklearn import metrics

from widemargin.app.workflow.annotations import Annotations
from widemargin.app.workflow.metrics import (
    LABEL_METRICS,
    Answers,
    Evaluation,
    evaluation_of,
    score_of,
)
from widemargin.app.workflow.model import TableModel
from widemargin.app.workflow.targets import MULTI_LABEL, REGRESSION
from widemargin.core.arrays import Array, Floats, Indices


class ScoredRows(NamedTuple):
    """Some rows' targets, and a model's answers for them. `method` says which rows they are.

    `unknown_labels` has a further column of y for each label that the model lacks, and so misses.
    """

    y: Array
    answers: Answers
    annotations: Annotations
    unknown_labels: Mapping[str, Indices]
    method: str


def evaluation_for(
    model: TableModel, metric: str, rows: ScoredRows, baseline: Floats | float
) -> Evaluation:
    """Score any kind of model, which need not be fitted. `baseline` is as in `evaluation_of`."""
    y, answers, annotations, _, method = rows
    if model.task == MULTI_LABEL:
        return _evaluation_of_labels(metric, rows, model.schema.output_names)
    found = evaluation_of(metric, y, answers, annotations, model.labels, baseline, method)
    if model.task != REGRESSION:
        return found
    table = _target_table(rows, model.schema.target_names, baseline)
    if model.coverage:
        interval = {"level": model.coverage, "coverage": mean(own["coverage"] for own in table)}
        width = {} if model.schema.outputs else {"width": table[0]["width"]}
        found = replace(found, interval=interval | width)
    if model.schema.outputs:
        return replace(found, targets=table)
    return replace(found, mae=table[0]["mae"], rmse=table[0]["rmse"])


def _target_table(
    rows: ScoredRows, names: list[str], baseline: Floats | float
) -> list[dict[str, Any]]:
    y, answers, annotations, _, _ = rows
    each = {"sample_weight": annotations.weights, "multioutput": "raw_values"}
    with warnings.catch_warnings(action="ignore"):  # for a single row it is NaN
        r2 = metrics.r2_score(y, answers.predictions, **each)
    return _records(
        target=names,
        r2=np.broadcast_to(r2, len(names)),
        mae=metrics.mean_absolute_error(y, answers.predictions, **each),
        rmse=metrics.root_mean_squared_error(y, answers.predictions, **each),
        baseline_rmse=metrics.root_mean_squared_error(y, np.full(y.shape, baseline), **each),
        **(
            {}
            if answers.bounds is None
            else _interval_scores(y, answers.bounds, annotations.weights)
        ),
    )


def _interval_scores(y: Floats, bounds: Floats, weights: Floats | None) -> dict[str, Floats]:
    """Each target's share of rows within their bounds, and the mean distance between those."""
    y, (lower, upper) = y.reshape(len(y), -1), np.moveaxis(bounds.reshape(len(y), -1, 2), 2, 0)
    by_row: dict[str, Array] = {"coverage": (lower <= y) & (y <= upper), "width": upper - lower}
    return {name: np.average(own, axis=0, weights=weights) for name, own in by_row.items()}


def _evaluation_of_labels(metric: str, rows: ScoredRows, names: list[str]) -> Evaluation:
    y, answers, annotations, unknown, method = rows
    names, weights = [*names, *unknown], annotations.weights
    # Each bootstrap sample copies these matrices, which is fastest for booleans.
    y, answers = np.column_stack([y, *unknown.values()]) > 0, _never_giving(answers, len(unknown))
    constants = {name: _best_constant_labels(name, y, weights) for name in LABEL_METRICS}
    found = evaluation_of(metric, y, answers, annotations, [], constants[metric], method)
    scores = _records(
        metric=list(constants),
        score=[score_of(name, y, answers, weights) for name in constants],
        baseline=[
            score_of(name, y, Answers(np.full(y.shape, constant)), weights)
            for name, constant in constants.items()
        ],
    )
    precision, recall, f1, _ = metrics.precision_recall_fscore_support(
        y, answers.predictions, sample_weight=weights, zero_division=np.nan
    )
    table = _records(label=names, precision=precision, recall=recall, f1=f1, rows=y.sum(axis=0))
    return replace(found, classes=table, scores=scores)


def _never_giving(answers: Answers, n_more: int) -> Answers:
    """With further labels, whose score is that of a label that no training row had."""

    def padded(values: Any, fill: float) -> Any:
        return (
            None if values is None else np.pad(values, ((0, 0), (0, n_more)), constant_values=fill)
        )

    predictions, scores, probabilities, _ = answers
    least = -1.0 if probabilities is None else 0.0
    return Answers(padded(predictions, 0) > 0, padded(scores, least), padded(probabilities, 0))


def _best_constant_labels(metric: str, y: Array, weights: Floats | None) -> Array:
    """The one set of labels that scores best on the rows of this indicator matrix.

    To predict no label is often right by the Hamming loss, but has an F1 of 0, which any model
    would beat. So each metric has a constant of its own.
    """
    weights = np.ones(len(y)) if weights is None or not weights.any() else weights
    shares = weights @ y / weights.sum()
    if metric == "hamming-loss":
        return np.asarray(shares > 0.5)
    if metric == "macro-f1":
        return np.asarray(shares > 0)
    if metric == "exact-match":
        _, firsts, sets = np.unique(
            np.packbits(y, axis=1), axis=0, return_index=True, return_inverse=True
        )
        return np.asarray(y[firsts[np.bincount(sets.ravel(), weights).argmax()]])
    # The k commonest labels have a micro F1 of 2 (their shares) / (k + all the shares).
    order = np.argsort(-shares, kind="stable")
    scores = shares[order].cumsum() / (np.arange(1, len(order) + 1) + shares.sum())
    return np.isin(np.arange(len(order)), order[: scores.argmax() + 1])


def _records(**columns: Any) -> list[dict[str, Any]]:
    values = (own if isinstance(own, list) else own.tolist() for own in columns.values())
    return [dict(zip(columns, row, strict=True)) for row in zip(*values, strict=True)]
