"""`TrainingPlan`: the steps from some rows of a dataset to a fitted `TableModel`.

The steps are preprocessing, tuning, fitting, calibrating and choosing a threshold. Every fold
and the final fit go through all of them, so that none of these steps sees held-out rows.
"""

import math
import warnings
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from sklearn import config_context
from sklearn.base import clone
from sklearn.metrics import get_scorer
from sklearn.pipeline import Pipeline

from widemargin.app.workflow.calibration import pair_values, set_sigmoids
from widemargin.app.workflow.dataset import Dataset
from widemargin.app.workflow.encoder import Encoder
from widemargin.app.workflow.folds import Fold, random_folds, split
from widemargin.app.workflow.kernel_text import columns_of_counts
from widemargin.app.workflow.metrics import METRICS, score_of
from widemargin.app.workflow.model import Answers, TableModel
from widemargin.app.workflow.schema import PRECOMPUTED_INDEX
from widemargin.app.workflow.targets import CLASSIFICATION, REGRESSION
from widemargin.backends.selection import default_backend
from widemargin.core.arrays import Array, Floats, Indices, Matrix
from widemargin.diagnostics.models import final_step
from widemargin.kernels.records import KERNELS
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

    def folds(self, rows: Indices, n_folds: int = HOLD_OUT_FOLDS) -> list[Fold]:
        """Return (train, test) splits that respect any groups and times, as positions in `rows`."""
        return split(self._classes(rows), self.data.annotations.take(rows), n_folds, self.seed)

    def _classes(self, rows: Indices) -> Indices:
        y = self.data.y if self.data.task == CLASSIFICATION else None
        return np.zeros(len(rows), np.intp) if y is None else y[rows]

    def _weights(self, rows: Indices) -> Floats | None:
        return None if self.data.weights is None else self.data.weights[rows]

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
        can_scatter = str(getattr(self.estimator, "kernel", None)) in KERNELS
        # The estimator's own folds for probabilities know nothing of groups and times.
        are_dependent = self.data.groups is not None or self.data.times is not None
        calibrates_here = are_dependent and hasattr(self.estimator, "predict_proba")
        if calibrates_here:
            model.machine.set_params(probability=False)
        X = default_backend().scatter(X) if can_scatter else X
        model.machine.fit(X, y, sample_weight=self._weights(rows))
        if calibrates_here:
            self._calibrate(model.machine, rows)
        model.threshold = (
            self._best_threshold(rows) if isinstance(self.threshold, str) else self.threshold
        )
        return model

    def _calibrate(self, svm: Any, rows: Indices) -> None:
        """Give a classifier of these rows its probabilities, from the plan's own folds."""
        estimator = clone(self.estimator).set_params(probability=False)
        plain, held_out = replace(self, estimator=estimator, threshold=None), []
        for train, test in self.folds(rows):
            model = plain.fit_without_tuning(rows[train])
            fold_svm, X = final_step(model.estimator, self.features(rows[test], rows[train]))
            weights = self._weights(rows[test])
            held_out.append(pair_values(fold_svm, X, self._classes(rows[test]), weights))
        set_sigmoids(svm, held_out)

    def _unfitted_model(self, rows: Indices) -> tuple[TableModel, Array | None]:
        """Return the model, with an `Encoder` if it needs one, and the y to fit it on."""
        data = self.data
        estimator = clone(self.estimator)
        if self.scaling != "none" or data.needs_encoding:
            unscaled = columns_of_counts(getattr(estimator, "kernel", None), data.schema)
            encoder = Encoder.of(data.schema, self.scaling, unscaled)
            estimator = Pipeline([("encoder", encoder), ("machine", estimator)])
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
            n_folds = math.ceil(len(rows) / MAX_TUNING_ROWS) * HOLD_OUT_FOLDS
            folds = random_folds(self._classes(rows), n_folds, self.seed)
            rows = rows[np.sort(np.concatenate([test for _, test in folds[:HOLD_OUT_FOLDS]]))]
        model, y = self._unfitted_model(rows)
        model.machine.set_params(verbose=False)
        if hasattr(model.machine, "predict_proba"):  # no metric needs them
            model.machine.set_params(probability=False)
        options: dict[str, Any] = {"cv": self.folds(rows), "refit": False, "verbose": self.verbose}
        search = SearchCV(model.estimator, scoring=METRICS[self.metric].scoring, **options)
        search._fixed = self.fixed
        search.n_jobs = self.estimator.n_jobs
        # A candidate that fails or stops early just scores badly. The best one is fitted again,
        # and its warnings are reported then.
        with warnings.catch_warnings(action="ignore"):
            if self.data.weights is None:
                return search.fit(self.features(rows, rows), y)
            with config_context(enable_metadata_routing=True):  # to the scorer and past the encoder
                model.machine.set_fit_request(sample_weight=True)
                search.scoring = get_scorer(search.scoring).set_score_request(sample_weight=True)
                search.fit(self.features(rows, rows), y, sample_weight=self._weights(rows))
        search.scoring = METRICS[self.metric].scoring  # which a model file can hold
        return search

    def _best_threshold(self, rows: Indices) -> float:
        """Return the threshold with the best cross-validated score; of ties, the middle one."""
        assert self.data.y is not None
        without_threshold = replace(self, threshold=None)
        scores = np.full(len(rows), np.nan)
        for train, test in self.folds(rows):
            model = without_threshold.fit_without_tuning(rows[train])
            X = self.features(rows[test], rows[train])
            scores[test] = model.answers(X, with_scores=True).scores
        rows, scores = rows[~np.isnan(scores)], scores[~np.isnan(scores)]  # the earliest have none
        y, weights = self.data.y[rows], self._weights(rows)
        quantiles = np.linspace(0, 1, N_THRESHOLD_QUANTILES)
        levels = np.unique(np.quantile(scores, quantiles, method="nearest"))
        candidates = (levels[1:] + levels[:-1]) / 2 if len(levels) > 1 else levels
        # A ranking metric, such as ROC AUC, is the same for every threshold.
        metric = "balanced-accuracy" if METRICS[self.metric].needs_scores else self.metric
        results = np.array(
            [score_of(metric, y, Answers((scores >= t) * 1), weights) for t in candidates]
        )
        best = candidates[results == results.max()]
        return float(best[len(best) // 2])
