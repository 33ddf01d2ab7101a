"""How to get from a dataset's rows to a fitted `TableModel`. Every fold follows the same recipe."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from sklearn.base import clone
from sklearn.model_selection import KFold, StratifiedKFold
from sklearn.pipeline import Pipeline

from widemargin.app.workflow.dataset import Dataset
from widemargin.app.workflow.encoder import Encoder
from widemargin.app.workflow.metrics import METRICS, score_of
from widemargin.app.workflow.model import Answers, TableModel
from widemargin.app.workflow.schema import PRECOMPUTED
from widemargin.app.workflow.targets import CLASSIFICATION, REGRESSION
from widemargin.backends.dask.collections import current_client, spread
from widemargin.core.arrays import Array, Indices, Matrix
from widemargin.search.folds import CrossValidationContext
from widemargin.search.grids import Axis, axes_for
from widemargin.search.searchcv import SearchCV

FOLDS = 5
# Tuning looks at a sample of at most this many rows. The chosen model is fitted on all.
MOST_TUNING_ROWS = 10_000
THRESHOLDS_TRIED = 200


@dataclass(frozen=True)
class TrainingPlan:
    """`fixed` names the parameters that tuning must leave alone."""

    data: Dataset
    machine: Any
    scaling: str
    metric: str
    tunes: bool
    fixed: frozenset[str]
    threshold: float | str | None
    seed: int
    verbose: bool

    def features(self, rows: Indices, training: Indices) -> Matrix:
        X = self.data.X if len(rows) == self.data.X.shape[0] else self.data.X[rows]
        return X[:, training] if self.data.schema.first_index == PRECOMPUTED else X

    def folds(self, rows: Indices, count: int = FOLDS) -> list[tuple[Indices, Indices]]:
        """Shuffled, and stratified for classes; as positions among the rows."""
        y, splitter = np.zeros(len(rows), np.intp), KFold
        if self.data.task == CLASSIFICATION:
            assert self.data.y is not None
            y, splitter = self.data.y[rows], StratifiedKFold
        count = max(2, min(count, int(np.bincount(y).max())))
        with _quietly("The least populated class"):
            return list(splitter(count, shuffle=True, random_state=self.seed).split(y, y))

    def fit(self, rows: Indices) -> tuple[TableModel, SearchCV | None]:
        """Tune on these rows if that is asked for, and then fit on them."""
        search = self._search(rows) if self.tunes else None
        return self.settled(search).fit_as_is(rows), search

    def settled(self, search: SearchCV | None) -> "TrainingPlan":
        """With the parameters that a search found."""
        if search is None:
            return self
        best = {name.rpartition("__")[2]: value for name, value in search.best_params_.items()}
        return replace(self, machine=clone(self.machine).set_params(**best), tunes=False)

    def fit_as_is(self, rows: Indices) -> TableModel:
        model, y = self._unfitted(rows)
        X, client = self.features(rows, rows), current_client()
        if isinstance(model.estimator, Pipeline):
            X = model.estimator[0].fit_transform(X)
        can_spread = getattr(self.machine, "kernel", "precomputed") != "precomputed"
        model.machine.fit(spread(X, client) if client and can_spread else X, y)
        model.threshold = (
            self._best_threshold(rows) if isinstance(self.threshold, str) else self.threshold
        )
        return model

    def _unfitted(self, rows: Indices) -> tuple[TableModel, Array | None]:
        data, estimator = self.data, clone(self.machine)
        sizes = [len(column.categories) for column in data.schema.columns]
        if self.scaling != "none" or any(sizes) or (data.schema.columns and np.isnan(data.X).any()):
            estimator = Pipeline(
                [("encoder", Encoder(sizes, self.scaling)), ("machine", estimator)]
            )
        model = TableModel(data.schema, estimator, data.labels, np.arange(len(data.labels)))
        y = None if data.y is None else data.y[rows]
        if y is not None and data.task == REGRESSION and self.scaling != "none":
            model.target_centre, model.target_spread = float(y.mean()), float(y.std()) or 1.0
            y = (y - model.target_centre) / model.target_spread
        return model, y

    def _search(self, rows: Indices) -> SearchCV:
        if len(rows) > MOST_TUNING_ROWS:
            parts = self.folds(rows, -(-len(rows) // MOST_TUNING_ROWS) * FOLDS)
            rows = rows[np.sort(np.concatenate([held for _, held in parts[:FOLDS]]))]
        model, y = self._unfitted(rows)
        model.machine.set_params(verbose=False)
        options: dict[str, Any] = {"cv": self.folds(rows), "refit": False, "verbose": self.verbose}
        search = _Search(model.estimator, scoring=METRICS[self.metric].scoring, **options)
        search.fixed, search.n_jobs = self.fixed, self.machine.n_jobs
        # A cell that fails or stops early only loses. The chosen one is fitted again, aloud.
        with _quietly(""):
            return search.fit(self.features(rows, rows), y)

    def _best_threshold(self, rows: Indices) -> float:
        """That with the best score on held-out folds of these rows; of equals, the middle one."""
        assert self.data.y is not None
        plain, scores = replace(self, threshold=None), np.empty(len(rows))
        for kept, held in self.folds(rows):
            X = self.features(rows[held], rows[kept])
            scores[held] = plain.fit_as_is(rows[kept]).answers(X, with_scores=True).scores
        levels = np.unique(
            np.quantile(scores, np.linspace(0, 1, THRESHOLDS_TRIED), method="nearest")
        )
        tried = (levels[1:] + levels[:-1]) / 2 if len(levels) > 1 else levels
        metric = "balanced-accuracy" if METRICS[self.metric].ranks else self.metric
        results = np.array(
            [score_of(metric, self.data.y[rows], Answers((scores >= t) * 1)) for t in tried]
        )
        best = tried[results == results.max()]
        return float(best[len(best) // 2])


class _Search(SearchCV):
    fixed: frozenset[str] = frozenset()

    def _axes(self, context: CrossValidationContext) -> list[Axis]:
        return [
            axis for axis in axes_for(context) if axis.name.rpartition("__")[2] not in self.fixed
        ]


@contextmanager
def _quietly(message: str) -> Iterator[None]:
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", message)
        yield
