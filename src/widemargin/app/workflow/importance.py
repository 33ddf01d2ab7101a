"""Which columns a model relies on, and whether one of them gives the target away."""

import numpy as np
from sklearn.tree import DecisionTreeClassifier, DecisionTreeRegressor

from widemargin.app.workflow.dataset import Dataset
from widemargin.app.workflow.metrics import METRICS, score_of
from widemargin.app.workflow.model import TableModel
from widemargin.app.workflow.schema import PRECOMPUTED
from widemargin.core.arrays import Array, Floats, Indices, Matrix
from widemargin.core.text import quoted

# Each column costs a prediction of the held-out rows, so both are limited.
MOST_COLUMNS, MOST_ROWS = 200, 2000
# A small sample is shuffled again until this many rows are predicted, to steady the figure.
FEWEST_ROWS = 500
# A column leaks if it alone removes this share of a baseline's errors, or of the target's variance.
LEAK_FOR_CLASSES, LEAK_FOR_AMOUNTS = 0.9, 0.98
FEWEST_ROWS_FOR_LEAKS = 40


def has_few_columns(data: Dataset) -> bool:
    schema = data.schema
    return not schema.sparse and schema.first_index != PRECOMPUTED and schema.width <= MOST_COLUMNS


def permutation_losses(model: TableModel, X: Matrix, y: Array, metric: str, seed: int) -> Floats:
    """By how much the score gets worse when each column is shuffled among held-out rows."""
    random, (_, _, _, _, sign, ranks) = np.random.default_rng(seed), METRICS[metric]
    rows = np.tile(random.permutation(len(y))[:MOST_ROWS], -(-FEWEST_ROWS // len(y)))
    X, y, losses = X[rows], y[rows], np.empty(X.shape[1])
    whole = score_of(metric, y, model.answers(X, ranks))
    for column in range(X.shape[1]):
        own = X[:, column].copy()
        X[:, column] = random.permutation(own)
        losses[column] = sign * (whole - score_of(metric, y, model.answers(X, ranks)))
        X[:, column] = own
    return losses


def leak_warnings(data: Dataset, seed: int) -> list[str]:
    """Judged by a small tree on each column alone, fitted on half of a sample of the rows."""
    if data.y is None or len(data.y) < FEWEST_ROWS_FOR_LEAKS or not has_few_columns(data):
        return []
    rows = np.random.default_rng(seed).permutation(len(data.y))[: 2 * MOST_ROWS]
    shares = [
        _share_explained(data, column, rows[::2], rows[1::2]) for column in range(data.schema.width)
    ]
    what = "a baseline's errors" if data.labels else "the variance"
    return [
        f"{quoted(name)} alone removes {share:.0%} of {what}, so it may leak the target. If it is "
        "not known before the target is, --drop it."
        for name, share in zip(data.names, shares, strict=True)
        if share >= (LEAK_FOR_CLASSES if data.labels else LEAK_FOR_AMOUNTS)
    ]


def _share_explained(data: Dataset, column: int, fitted: Indices, held: Indices) -> float:
    assert data.y is not None
    # Trees work in float32, which ranks always fit. Gaps rank last, together.
    ranks = np.unique(data.X[np.append(fitted, held), column], return_inverse=True)[1][:, None]
    kind = DecisionTreeClassifier if data.labels else DecisionTreeRegressor
    tree = kind(min_samples_leaf=3, max_leaf_nodes=32 + len(data.labels), random_state=0)
    y, f = (
        data.y[held],
        tree.fit(ranks[: len(fitted)], data.y[fitted]).predict(ranks[len(fitted) :]),
    )
    if data.labels:
        error, trivial = np.mean(y != f), 1 - np.bincount(y).max() / len(y)
    else:
        error, trivial = np.mean((y - f) ** 2), y.var()
    return float(1 - error / trivial) if trivial else 0.0
