"""`TrainingPlan`: the steps from some rows of a dataset to a fitted `TableModel`.

The steps are preprocessing, tuning, fitting, calibrating and placing the boundary. Every fold
and the final fit go through all of them, so that none of these steps sees held-out rows.
"""

import math
import warnings
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from sklearn import config_context
from sklearn.base import clone
from sklearn.metrics import get_scorer, make_scorer
from sklearn.pipeline import Pipeline

from widemargin.app.workflow.calibration import (
    HeldOutValues,
    RankingScorer,
    balancing_shifts,
    held_out_values,
    set_sigmoids,
)
from widemargin.app.workflow.copies import Copies
from widemargin.app.workflow.dataset import Dataset
from widemargin.app.workflow.encoder import Encoder
from widemargin.app.workflow.folds import Fold, random_folds, rarest_labels, split
from widemargin.app.workflow.intervals import (
    ErrorBand,
    HeldOutErrors,
    fit_interval,
    refuse_too_few_rows,
    rows_needed,
)
from widemargin.app.workflow.kernel_text import columns_of_counts
from widemargin.app.workflow.metrics import METRICS, Answers, score_of
from widemargin.app.workflow.model import TableModel
from widemargin.app.workflow.schema import PRECOMPUTED_INDEX
from widemargin.app.workflow.targets import CLASSIFIER_TASKS, ONE_CLASS, REGRESSION
from widemargin.app.workflow.tuning import Choices, Tuning, tuned
from widemargin.backends.selection import default_backend
from widemargin.core.arrays import Array, Floats, Indices, Matrix
from widemargin.core.errors import DataError
from widemargin.diagnostics.models import final_step
from widemargin.kernels.records import KERNELS
from widemargin.search.boundaries import alarm_shift, closeness
from widemargin.search.searchcv import SearchCV

HOLD_OUT_FOLDS = 5
# Tuning uses a sample of at most this many rows. The chosen model is fitted on all.
MAX_TUNING_ROWS = 10_000
N_THRESHOLD_QUANTILES = 200
# So many held-out rows of each class place a boundary well, and spare the remaining folds.
ENOUGH_ROWS_TO_SHIFT = 200
# With a smaller share of repeated rows, it hardly matters to probabilities how those are split.
NEGLIGIBLE_REPEATS = 0.02
# So many held-out errors fix an interval's coverage to half a percent, and are quick to fit.
MOST_INTERVAL_ROWS = 5000


@dataclass(frozen=True)
class TrainingPlan:
    """The arguments of `train`, and the fits that follow from them.

    `estimator` is unfitted and has no preprocessing. `choices` is None without tuning.
    `shifts_boundary` asks for `balancing_shifts`, `keeps_alarm_rate` for `alarm_shift`, and
    `coverage` for intervals. In the methods, `rows` are indices into `data.X`.
    """

    data: Dataset
    estimator: Any
    scaling: str
    metric: str
    choices: Choices | None
    threshold: float | str | None
    shifts_boundary: bool
    copies: Copies
    seed: int
    verbose: bool
    coverage: float | None = None
    keeps_alarm_rate: bool = False

    def features(self, rows: Indices, training_rows: Indices) -> Matrix:
        """Return these rows of X, for a model of the training rows."""
        X = self.data.X if len(rows) == self.data.X.shape[0] else self.data.X[rows]
        return self.as_seen_from(X, training_rows)

    def as_seen_from(self, X: Matrix, training_rows: Indices) -> Matrix:
        """A precomputed kernel keeps only the training rows' columns."""
        return X[:, training_rows] if self.data.schema.first_index == PRECOMPUTED_INDEX else X

    def folds(
        self, rows: Indices, n_folds: int = HOLD_OUT_FOLDS, keeps_to_time: bool = True
    ) -> list[Fold]:
        """Return (train, test) that respect groups, times and copies, as positions in `rows`."""
        ties = None if self.copies.ties is None else self.copies.ties[rows]
        annotations = self.data.annotations.take(rows)
        annotations = annotations if keeps_to_time else annotations._replace(times=None)
        return split(self.classes(rows), annotations, n_folds, self.seed, ties)

    def classes(self, rows: Indices) -> Indices:
        """What the folds are stratified by."""
        y = self.data.y if self.data.task in CLASSIFIER_TASKS else None
        if y is None:
            return np.zeros(len(rows), np.intp)
        return rarest_labels(y[rows]) if y.ndim == 2 else y[rows]

    def _weights(self, rows: Indices) -> Floats | None:
        return None if self.data.weights is None else self.data.weights[rows]

    def fit(self, rows: Indices) -> tuple[TableModel, Tuning | None]:
        """Tune on these rows if that is asked for, and then fit on them."""
        tuning = None if self.choices is None else self._tune(rows, self.choices)
        return self.after(tuning).fit_without_tuning(rows), tuning

    def after(self, tuning: Tuning | None) -> "TrainingPlan":
        return self if tuning is None else replace(self, estimator=tuning.estimator, choices=None)

    def fit_without_tuning(self, rows: Indices) -> TableModel:
        """Fit the preprocessing and the estimator on these rows, and place the boundary."""
        model, y = self._unfitted_model(rows)
        X = self.features(rows, rows)
        if isinstance(model.estimator, Pipeline):
            X = model.estimator[0].fit_transform(X)
        can_scatter = str(getattr(self.estimator, "kernel", None)) in KERNELS
        held_out = self._held_out_values(rows)
        calibrates_here = bool(held_out) and hasattr(self.estimator, "predict_proba")
        if calibrates_here:
            model.machine.set_params(probability=False)
        X = default_backend().scatter(X) if can_scatter else X
        model.machine.fit(X, y, sample_weight=self._weights(rows))
        if calibrates_here:
            set_sigmoids(model.machine, held_out)
        if self.shifts_boundary and held_out:
            model.shifts = balancing_shifts(model.machine, held_out)
        if self.keeps_alarm_rate:
            model.shifts = self._alarm_shift(model.machine, rows)
        model.threshold = (
            self._best_threshold(rows) if isinstance(self.threshold, str) else self.threshold
        )
        if self.coverage:
            model.coverage, model.intervals = self.coverage, self._intervals(rows, self.coverage)
        return model

    def _alarm_shift(self, svm: Any, rows: Indices) -> Floats:
        """The shift with which a one-class model flags a share ν of held-out rows."""
        plain, tests, scores = replace(self, keeps_alarm_rate=False), [], []
        for train, test in self.folds(rows):
            model = plain.fit_without_tuning(rows[train])
            scores.append(closeness(*final_step(model.estimator, self.data.X[rows[test]])))
            tests.append(rows[test])
        return alarm_shift(svm, np.concatenate(scores), self._weights(np.concatenate(tests)))

    def _intervals(self, rows: Indices, coverage: float) -> list[ErrorBand]:
        """One for each target, from the errors of models that are fitted on the plan's folds."""
        data, most_rows = self.data, max(MOST_INTERVAL_ROWS, 10 * rows_needed(coverage))
        assert data.y is not None
        held_out, predictions = self._held_out_predictions(rows, most_rows)
        some = np.random.default_rng(self.seed).permutation(len(held_out))[:most_rows]
        held_out, predictions = held_out[some], predictions[some].reshape(len(some), -1)
        refuse_too_few_rows(coverage, len(held_out))
        # To split by both groups and times once more would leave hardly any rows.
        folds = self.folds(held_out, keeps_to_time=data.groups is None)
        weights = np.ones(len(some)) if data.weights is None else data.weights[held_out]
        X, errors = data.X[held_out], data.y[held_out].reshape(len(some), -1) - predictions
        running = {"n_jobs": self.estimator.n_jobs, "max_time": self.estimator.max_time}
        return [
            fit_interval(HeldOutErrors(X, *own, weights), folds, data.schema, coverage, **running)
            for own in zip(predictions.T, errors.T, strict=True)
        ]

    def _held_out_predictions(self, rows: Indices, enough: int) -> tuple[Indices, Floats]:
        """Rows of some weight, and their predictions. Of independent ones, it stops at `enough`."""
        plain, tests, predictions = replace(self, coverage=None), [], []
        are_independent = self.data.groups is None and self.data.times is None
        for train, test in self.folds(rows):
            X = self.features(rows[test], rows[train])
            predictions.append(plain.fit_without_tuning(rows[train]).answers(X).predictions)
            tests.append(rows[test])
            if are_independent and sum(map(len, tests)) >= enough:
                break
        held_out = np.concatenate(tests)
        kept = slice(None) if self.data.weights is None else self.data.weights[held_out] > 0
        return held_out[kept], np.concatenate(predictions)[kept]

    def _held_out_values(self, rows: Indices) -> list[HeldOutValues]:
        """Those of the plan's own folds, if the boundary or the probabilities need them.

        The estimator's folds for probabilities are faster. But they know nothing of groups and
        times, and keep equal rows together even where those are separate records.
        """
        calibrates = hasattr(self.estimator, "predict_proba")
        are_dependent = self.data.groups is not None or self.data.times is not None
        has_repeats = self.copies.n_repeats > NEGLIGIBLE_REPEATS * self.data.X.shape[0]
        folds = self.folds(rows) if calibrates and are_dependent else []
        if not folds and (self.shifts_boundary or (calibrates and has_repeats)):
            with suppress(DataError):  # rows that are too few to split can still be fitted
                folds = self.folds(rows)
        estimator = clone(self.estimator)
        if calibrates:
            estimator.set_params(probability=False)
        plain = replace(self, estimator=estimator, threshold=None, shifts_boundary=False)
        values, n_held_out = [], np.zeros(len(self.data.labels))
        for train, test in reversed(folds):  # in time, the last has the most to train on
            assert self.data.y is not None
            model, y = plain.fit_without_tuning(rows[train]), self.data.y[rows[test]]
            svm, X = final_step(model.estimator, self.features(rows[test], rows[train]))
            values.append(held_out_values(svm, X, y, self._weights(rows[test])))
            if not calibrates:
                n_held_out += np.bincount(y, minlength=len(n_held_out))
                if n_held_out.min() >= ENOUGH_ROWS_TO_SHIFT:
                    break
        return values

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
            model.target_centre, model.target_spread = _centre_and_spread(y)
            y = (y - model.target_centre) / model.target_spread
        return model, y

    def _tune(self, rows: Indices, choices: Choices) -> Tuning:
        """Cross-validate the choices on these rows, or on a sample of them."""
        if len(rows) > MAX_TUNING_ROWS:  # a few of many small folds make a stratified sample
            n_folds = math.ceil(len(rows) / MAX_TUNING_ROWS) * HOLD_OUT_FOLDS
            folds = random_folds(self.classes(rows), n_folds, self.seed)
            rows = rows[np.sort(np.concatenate([test for _, test in folds[:HOLD_OUT_FOLDS]]))]
        if self.data.task == ONE_CLASS and self.data.weights is not None:
            rows = rows[self.data.weights[rows] > 0]  # the search takes no other account of them
        folds = self.folds(rows)

        def search(estimator: Any, fixed: frozenset[str]) -> SearchCV:
            return replace(self, estimator=estimator)._search(rows, folds, fixed)

        return tuned(self.estimator, choices, self._tuning_metric, search)

    @property
    def _tuning_metric(self) -> str:
        """Where the boundary is placed afterwards, only the order of the decision values counts."""
        is_by_labels = not METRICS[self.metric].needs_scores
        return "roc-auc" if self.shifts_boundary and is_by_labels else self.metric

    def _search(self, rows: Indices, folds: list[Fold], fixed: frozenset[str]) -> SearchCV:
        """Cross-validate the estimator's automatic grid, without the `fixed` parameters."""
        model, y = self._unfitted_model(rows)
        model.machine.set_params(verbose=False)
        if hasattr(model.machine, "predict_proba"):  # no metric needs them
            model.machine.set_params(probability=False)
        options: dict[str, Any] = {"cv": folds, "refit": False, "verbose": self.verbose}
        metric, weights = METRICS[self._tuning_metric], self._weights(rows)
        scoring = metric.scoring or make_scorer(metric.function, greater_is_better=metric.sign > 0)
        scorer = get_scorer(scoring) if self._tuning_metric == self.metric else RankingScorer()
        if self.data.task == ONE_CLASS:  # `SearchCV` has a score that needs no labels
            scoring = scorer = weights = None
        search = SearchCV(model.estimator, scoring=scorer, **options)
        search._fixed = fixed
        search.n_jobs = self.estimator.n_jobs
        # A candidate that fails or stops early just scores badly. The best one is fitted again,
        # and its warnings are reported then.
        with warnings.catch_warnings(action="ignore"):
            if weights is None:
                search.fit(self.features(rows, rows), y)
            else:  # routing takes them to the scorer, and past the encoder
                with config_context(enable_metadata_routing=True):
                    model.machine.set_fit_request(sample_weight=True)
                    if not isinstance(scorer, RankingScorer):
                        scorer.set_score_request(sample_weight=True)
                    search.fit(self.features(rows, rows), y, sample_weight=weights)
        search.scoring = scoring  # which a model file can hold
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


def _centre_and_spread(y: Floats) -> tuple[float, float] | tuple[Floats, Floats]:
    """Each of several targets has its own, so that one C and one epsilon suit them all."""
    if y.ndim == 1:
        return float(y.mean()), float(y.std()) or 1.0
    centres, spreads = np.array([_centre_and_spread(column) for column in y.T]).T.copy()
    return centres, spreads
