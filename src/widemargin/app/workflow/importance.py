"""Permutation importance of the columns, and warnings about a column that leaks the target."""

import math
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np
from sklearn.inspection import permutation_importance
from sklearn.tree import DecisionTreeClassifier, DecisionTreeRegressor

from widemargin.app.workflow.dataset import Dataset
from widemargin.app.workflow.metrics import METRICS, score_of
from widemargin.app.workflow.model import TableModel
from widemargin.app.workflow.schema import PRECOMPUTED_INDEX
from widemargin.core.arrays import Array, Floats, Indices, Matrix
from widemargin.core.text import quoted

# Each column costs one prediction of the held-out rows, so both are limited.
MAX_SHUFFLED_COLUMNS = 200
MAX_SHUFFLED_ROWS = 2000
# Fewer held-out rows than this are repeated, which averages over several shuffles in one call.
MIN_SHUFFLED_ROWS = 500
# A column may leak if it alone removes this share of the baseline's errors,
CLASSIFICATION_LEAK_SHARE = 0.9
# or this share of a regression target's variance.
REGRESSION_LEAK_SHARE = 0.98
MIN_ROWS_FOR_LEAKS = 40
# Each target costs a tree for every column, so of many only the first are looked at.
MAX_TARGETS_FOR_LEAKS = 10


def can_assess_columns(data: Dataset) -> bool:
    """Whether X holds dense features, and few enough of them to assess one by one."""
    schema = data.schema
    is_dense = not schema.sparse and schema.first_index != PRECOMPUTED_INDEX
    is_one_text = schema.width == len(schema.text_positions) == 1
    return is_dense and not is_one_text and schema.width <= MAX_SHUFFLED_COLUMNS


def column_importances(
    model: TableModel, X: Matrix, y: Array, weights: Floats | None, metric: str, seed: int
) -> Floats:
    """Return how much the score on held-out rows worsens when each column of X is shuffled."""

    def scorer(estimator: Any, X: Matrix, y: Array) -> float:
        answers = replace(model, estimator=estimator).answers(X, METRICS[metric].needs_scores)
        return METRICS[metric].sign * score_of(
            metric, y, answers, None if weights is None else weights[rows]
        )

    sample = np.random.default_rng(seed).permutation(len(y))[:MAX_SHUFFLED_ROWS]
    rows = np.tile(sample, math.ceil(MIN_SHUFFLED_ROWS / len(y)))
    result = permutation_importance(
        model.estimator, X[rows], y[rows], scoring=scorer, n_repeats=1, n_jobs=1, random_state=seed
    )
    return np.asarray(result.importances_mean)


def leak_warnings(data: Dataset, ties: Indices | None, seed: int) -> list[str]:
    """Warn of each column from which a small decision tree predicts the target almost perfectly.

    The tree is fitted on one half of a sample of the rows, and scored on the other. The sample has
    one row of each set of copies, which `ties` numbers.
    """
    rows = np.arange(data.X.shape[0]) if ties is None else np.unique(ties, return_index=True)[1]
    if data.y is None or len(rows) < MIN_ROWS_FOR_LEAKS or not can_assess_columns(data):
        return []
    rows = np.random.default_rng(seed).permutation(rows)[: 2 * MAX_SHUFFLED_ROWS]
    return [text for own in _single_targets(data) for text in _leaks_of(*own, rows)]


def _single_targets(data: Dataset) -> Iterator[tuple[Dataset, str]]:
    """The data with one target at a time, and what to call that in a warning."""
    if data.y is None or data.schema.outputs is None:
        yield data, "the target"
        return
    for column, y in zip(data.schema.outputs[:MAX_TARGETS_FOR_LEAKS], data.y.T, strict=False):
        yield replace(data, y=y, labels=column.categories), f"the target {quoted(column.name)}"


def _leaks_of(data: Dataset, target: str, rows: Indices) -> list[str]:
    # Dropping an identifier or a time cures nothing, and those have warnings of their own.
    texts = data.schema.text_positions
    shares = {
        name: _share_explained(data, column, rows[::2], rows[1::2])
        for column, name in enumerate(data.names)
        if name not in dict(data.warnings) and column not in texts
    }
    what = "a baseline's errors" if data.labels else "the variance"
    return [
        f"{quoted(name)} alone removes {share:.0%} of {what}, so it may leak {target}. If it is "
        "not known before the target is, --drop it."
        for name, share in shares.items()
        if share >= (CLASSIFICATION_LEAK_SHARE if data.labels else REGRESSION_LEAK_SHARE)
    ]


def _share_explained(data: Dataset, column: int, train: Indices, test: Indices) -> float:
    """Return 1 - (error of a tree on this column) / (error of the best constant), on `test`."""
    assert data.y is not None
    # Trees work in float32, which holds any column's ranks. Missing values share the last rank.
    values = data.X[np.append(train, test), column].astype(np.float64)
    ranks = np.unique(values, return_inverse=True)[1][:, None]
    tree_class = DecisionTreeClassifier if data.labels else DecisionTreeRegressor
    tree = tree_class(min_samples_leaf=3, max_leaf_nodes=32 + len(data.labels), random_state=0)
    predictions = tree.fit(ranks[: len(train)], data.y[train]).predict(ranks[len(train) :])
    y = data.y[test]
    if data.labels:
        error = np.mean(y != predictions)
        baseline_error = 1 - np.bincount(y).max() / len(y)
    else:
        error = np.mean((y - predictions) ** 2)
        baseline_error = y.var()
    return float(1 - error / baseline_error) if baseline_error else 0.0
