"""`TrainingPlan`: the steps from some rows of a dataset to a fitted `TableModel`.

The steps are preprocessing, tuning, fitting and choosing a threshold. Every cross-validation fold
and the final fit go through all of them, so that none of these steps sees held-out rows.
"""

import math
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
from widemargin.app.workflow.schema import PRECOMPUTED_INDEX
from widemargin.app.workflow.targets import CLASSIFICATION, REGRESSION
from widemargin.backends.selection import default_backend
from widemargin.core.arrays import Array, Indices, Matrix
from widemargin.search.searchcv import SearchCV

HOLD_OUT_FOLDS = 5
# Tuning uses a sample of at most this many rows. The chosen model is fitted on all.
MAX_TUNING_ROWS = 10_000
N_THRESHOLD_QUANTILES = 200


@dataclass(frozen=True)
class TrainingPlan:
    """The arguments of `train`, and the fits that follow from them.

    `estimator` is unfitted and has no preprocessing. `fixed` names the parameters that tuning must
    leave alone. In the methods, `rows` are indices into `data.X`.
    """

    data: Dataset
    estimator: Any
    scaling: str
    metric: str
    tune: bool
    fixed: frozenset[str]
    threshold: float | str | None
    seed: int
    verbose: bool

    def features(self, rows: Indices, training_rows: Indices) -> Matrix:
        """Return these rows of X. A precomputed kernel keeps only the training rows' columns."""
        X = self.data.X if len(rows) == self.data.X.shape[0] else self.data.X[rows]
        return X[:, training_rows] if self.data.schema.first_index == PRECOMPUTED_INDEX else X

    def folds(self, rows: Indices, n_folds: int = HOLD_OUT_FOLDS) -> list[tuple[Indices, Indices]]:
        """Return shuffled (train, test) splits, stratified by class, as positions in `rows`."""
        if self.data.task == CLASSIFICATION:
            assert self.data.y is not None
            y = self.data.y[rows]
            splitter = StratifiedKFold
        else:
            y = np.zeros(len(rows), np.intp)
            splitter = KFold
        n_folds = max(2, min(n_folds, int(np.bincount(y).max())))
        with _ignoring_warnings("The least populated class"):
            return list(splitter(n_folds, shuffle=True, random_state=self.seed).split(y, y))

    def fit(self, rows: Indices) -> tuple[TableModel, SearchCV | None]:
        """Tune on these rows if that is asked for, and then fit on them."""
        search = self._search(rows) if self.tune else None
        return self.with_best_parameters(search).fit_without_tuning(rows), search

    def with_best_parameters(self, search: SearchCV | None) -> "TrainingPlan":
        if search is None:
            return self
        best = {name.rpartition("__")[2]: value for name, value in search.best_params_.items()}
        return replace(self, estimator=clone(self.estimator).set_params(**best), tune=False)

    def fit_without_tuning(self, rows: Indices) -> TableModel:
        """Fit the preprocessing and the estimator on these rows, and set the threshold."""
        model, y = self._unfitted_model(rows)
        X = self.features(rows, rows)
        if isinstance(model.estimator, Pipeline):
            X = model.estimator[0].fit_transform(X)
        can_scatter = getattr(self.estimator, "kernel", "precomputed") != "precomputed"
        model.machine.fit(default_backend().scatter(X) if can_scatter else X, y)
        model.threshold = (
            self._best_threshold(rows) if isinstance(self.threshold, str) else self.threshold
        )
        return model

    def _unfitted_model(self, rows: Indices) -> tuple[TableModel, Array | None]:
        """Return the model, with an `Encoder` if it needs one, and the y to fit it on."""
        data = self.data
        estimator = clone(self.estimator)
        sizes = [len(column.categories) for column in data.schema.columns]
        if self.scaling != "none" or any(sizes) or (data.schema.columns and np.isnan(data.X).any()):
            steps = [("encoder", Encoder(sizes, self.scaling)), ("machine", estimator)]
            estimator = Pipeline(steps)
        model = TableModel(data.schema, estimator, data.labels, np.arange(len(data.labels)))
        y = None if data.y is None else data.y[rows]
        if y is not None and data.task == REGRESSION and self.scaling != "none":
            model.target_centre = float(y.mean())
            model.target_spread = float(y.std()) or 1.0
            y = (y - model.target_centre) / model.target_spread
        return model, y

    def _search(self, rows: Indices) -> SearchCV:
        """Cross-validate the default parameter grid on these rows, or on a sample of them."""
        if len(rows) > MAX_TUNING_ROWS:  # a few of many small folds make a stratified sample
            folds = self.folds(rows, math.ceil(len(rows) / MAX_TUNING_ROWS) * HOLD_OUT_FOLDS)
            rows = rows[np.sort(np.concatenate([test for _, test in folds[:HOLD_OUT_FOLDS]]))]
        model, y = self._unfitted_model(rows)
        model.machine.set_params(verbose=False)
        options: dict[str, Any] = {"cv": self.folds(rows), "refit": False, "verbose": self.verbose}
        search = SearchCV(model.estimator, scoring=METRICS[self.metric].scoring, **options)
        search._fixed = self.fixed
        search.n_jobs = self.estimator.n_jobs
        # A candidate that fails or stops early just scores badly. The best one is fitted again,
        # and its warnings are reported then.
        with _ignoring_warnings(""):
            return search.fit(self.features(rows, rows), y)

    def _best_threshold(self, rows: Indices) -> float:
        """Return the threshold with the best cross-validated score; of ties, the middle one."""
        assert self.data.y is not None
        without_threshold = replace(self, threshold=None)
        scores = np.empty(len(rows))
        for train, test in self.folds(rows):
            model = without_threshold.fit_without_tuning(rows[train])
            X = self.features(rows[test], rows[train])
            scores[test] = model.answers(X, with_scores=True).scores
        quantiles = np.linspace(0, 1, N_THRESHOLD_QUANTILES)
        levels = np.unique(np.quantile(scores, quantiles, method="nearest"))
        candidates = (levels[1:] + levels[:-1]) / 2 if len(levels) > 1 else levels
        # A ranking metric, such as ROC AUC, is the same for every threshold.
        metric = "balanced-accuracy" if METRICS[self.metric].needs_scores else self.metric
        results = np.array(
            [score_of(metric, self.data.y[rows], Answers((scores >= t) * 1)) for t in candidates]
        )
        best = candidates[results == results.max()]
        return float(best[len(best) // 2])


@contextmanager
def _ignoring_warnings(message_start: str) -> Iterator[None]:
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", message_start)
        yield
