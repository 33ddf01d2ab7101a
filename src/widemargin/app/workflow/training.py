"""`train`: fits a model to a dataset, and scores it on rows that neither fitting nor tuning saw."""

import warnings
from collections.abc import Collection
from dataclasses import dataclass
from typing import Any

import numpy as np
from sklearn.base import clone

from widemargin.app.io.options import ReadOptions
from widemargin.app.workflow.applying import read_labelled_rows
from widemargin.app.workflow.dataset import Dataset
from widemargin.app.workflow.encoder import SCALINGS
from widemargin.app.workflow.importance import can_assess_columns, column_importances, leak_warnings
from widemargin.app.workflow.metrics import (
    Evaluation,
    baseline_of,
    checked_metric,
    evaluation_of,
    has_rare_class,
)
from widemargin.app.workflow.model import Answers, TableModel
from widemargin.app.workflow.plan import TrainingPlan
from widemargin.app.workflow.schema import PRECOMPUTED_INDEX
from widemargin.app.workflow.targets import CLASSIFICATION, ONE_CLASS, REGRESSION, task_of
from widemargin.core.arrays import Array, Indices, Matrix
from widemargin.core.errors import DataError
from widemargin.core.public import public
from widemargin.core.text import counted, listed, quoted
from widemargin.estimators.classifiers import SVC
from widemargin.estimators.outliers import OneClassSVM
from widemargin.estimators.regressors import SVR
from widemargin.search.searchcv import SearchCV

# Up to this many rows, the score is cross-validated. With more, one held-out fold is enough.
MAX_CROSS_VALIDATED_ROWS = 5000
MIN_TRAINING_ROWS = 4
DEFAULT_ONE_CLASS_NU = 0.05


@public
@dataclass(frozen=True)
class Training:
    """The result of `train`.

    Attributes
    ----------
    model : TableModel
        Fitted on all the rows.
    evaluation : Evaluation
    importance : dict
        For each column, most important first: how much worse the held-out score gets when it is
        shuffled. Empty for sparse data, or for more than 200 columns.
    search : SearchCV or None
    notes, warnings : list of str
    data : Dataset
    """

    model: TableModel
    evaluation: Evaluation
    importance: dict[str, float]
    search: SearchCV | None
    notes: list[str]
    warnings: list[str]
    data: Dataset


def default_estimator(task: str) -> Any:
    if task == CLASSIFICATION:
        return SVC()
    return SVR() if task == REGRESSION else OneClassSVM(nu=DEFAULT_ONE_CLASS_NU)


@public
def train(
    data: Dataset,
    estimator: Any = None,
    *,
    tune: bool = False,
    fixed: Collection[str] = (),
    metric: str | None = None,
    threshold: float | str | None = None,
    scale: str = "standard",
    test: Any = None,
    options: ReadOptions | None = None,
    seed: int = 0,
    verbose: bool = False,
) -> Training:
    """Impute, encode, scale, tune and fit, and score the result on held-out rows.

    Where there is a current Dask `distributed` client, tuning and kernel fits run on it.

    Parameters
    ----------
    data : Dataset
        From `read_dataset`.
    estimator : estimator, optional
        Any of widemargin's. The default is `SVC()`, `SVR()` or `OneClassSVM(nu=0.05)`.
    tune : bool
        Whether to search for C or ν, gamma and epsilon, other than those named in `fixed`.
    metric : str, optional
        To tune by and to report. The default is accuracy, balanced accuracy where a class is rare,
        or R².
    threshold : float or "auto", optional
        For two classes. See `TableModel`. "auto" chooses it by the metric, on held-out folds.
    scale : {"standard", "range", "none"}
        Features to mean 0 and variance 1, to [-1, 1], or as they are. All but "none" also
        standardise a regression target, so C and epsilon are in its standard deviations.
    test : path or data frame, optional
        Rows to score on, read with `options`. The default holds out rows of `data`.
    seed : int
        For the splits.
    verbose : bool
        Whether to show progress bars.
    """
    estimator = clone(default_estimator(data.task) if estimator is None else estimator)
    estimator.set_params(verbose=verbose)
    if getattr(estimator, "random_state", 0) is None:
        estimator.set_params(random_state=seed)
    if data.schema.first_index == PRECOMPUTED_INDEX:
        estimator.set_params(kernel="precomputed")
        scale = "none"
    _check_arguments(data, estimator, tune, threshold, scale)
    notes = [*data.notes, _task_sentence(data)]
    if metric is None and data.labels and data.y is not None and has_rare_class(data.y):
        metric = "balanced-accuracy"
        notes.append("A class is rare, so the metric is balanced accuracy; --metric changes that.")
    metric = checked_metric(metric, data.task, len(data.labels))
    plan = TrainingPlan(
        data, estimator, scale, metric, tune, frozenset(fixed), threshold, seed, verbose
    )
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        fits = _HeldOutFits(plan)
        if test is None:
            model, search = fits.fit_with_hold_out()
        else:
            model, search = fits.fit_with_test_file(test, options, notes)
    messages = [*leak_warnings(data, seed), *dict.fromkeys(str(each.message) for each in caught)]
    evaluation = fits.evaluation()
    importance = fits.importance()
    model.summary = {
        "evaluation": evaluation.as_dict(),
        "trivial": fits.baseline,
        "importance": importance,
        "notes": notes,
        "warnings": messages,
    }
    return Training(model, evaluation, importance, search, notes, messages, data)


def _task_sentence(data: Dataset) -> str:
    features = counted(data.schema.width, "column")
    target = quoted(data.schema.target)
    if data.task == ONE_CLASS:
        return f"One-class training on {features}."
    if data.task == REGRESSION:
        return f"Regression of {target} on {features}; --task changes that."
    classes = f"{len(data.labels)} classes: {listed(data.labels)}"
    positive = f" The positive one is {quoted(data.labels[1])}." if len(data.labels) == 2 else ""
    return f"Classification of {target} from {features}; {classes}.{positive}"


def _check_arguments(data: Dataset, estimator: Any, tune: bool, threshold: Any, scale: str) -> None:
    """Raise, before any fit, if the arguments of `train` do not suit the data or each other."""
    task = task_of(estimator)
    if task != data.task:
        raise ValueError(
            f"{type(estimator).__name__} is for {task}, and the data was read for {data.task}."
        )
    if tune and task == ONE_CLASS:
        raise ValueError(
            "Tuning needs labels to score by, and one-class data has none. Set nu and gamma."
        )
    if threshold is not None and len(data.labels) != 2:
        raise ValueError("A threshold is for two classes.")
    if threshold not in (None, "auto") and (
        isinstance(threshold, str) or not np.isfinite(threshold)
    ):
        raise ValueError('The threshold must be a number or "auto".')
    if scale not in SCALINGS:
        raise ValueError(f"scale must be one of {', '.join(SCALINGS)}.")
    if (
        getattr(estimator, "kernel", "") == "precomputed"
        and data.schema.first_index != PRECOMPUTED_INDEX
    ):
        raise DataError(
            "A precomputed kernel needs a square LIBSVM file with rows 0:1, 0:2 and so on."
        )
    counts = np.bincount(data.y) if data.labels and data.y is not None else np.array([2, 2])
    if data.X.shape[0] < MIN_TRAINING_ROWS or np.count_nonzero(counts > 1) < 2:
        raise DataError(
            f"Scoring on held-out rows needs at least {MIN_TRAINING_ROWS} rows, and for "
            "classification two classes with two rows each. Add rows, or check the --target."
        )


class _HeldOutFits:
    """Fits models by a plan, and keeps each with the rows that it has not seen, to score it on."""

    def __init__(self, plan: TrainingPlan) -> None:
        self._plan = plan
        self._data = plan.data
        self._all_rows = np.arange(plan.data.X.shape[0])
        self._y = np.zeros(len(self._all_rows)) if plan.data.y is None else plan.data.y
        self._held_out: list[tuple[TableModel, Matrix, Array]] = []
        self._method = ""
        self.baseline = baseline_of(plan.estimator, self._y)

    def fit_with_hold_out(self) -> tuple[TableModel, SearchCV | None]:
        """Fit a model for each held-out fold, and return one that is fitted on all the rows."""
        plan = self._plan
        folds = plan.folds(self._all_rows)
        if len(self._all_rows) > MAX_CROSS_VALIDATED_ROWS:
            self._method = "held out"
            search = self._fit_fold(*folds[0])
            return plan.with_best_parameters(search).fit_without_tuning(self._all_rows), search
        self._method = f"held out in turn, in {len(folds)} folds"
        for fold in folds:
            self._fit_fold(*fold)
        return plan.fit(self._all_rows)

    def _fit_fold(self, train: Indices, test: Indices) -> SearchCV | None:
        model, search = self._plan.fit(train)
        self._held_out.append((model, self._plan.features(test, train), self._y[test]))
        return search

    def fit_with_test_file(
        self, source: Any, options: ReadOptions | None, notes: list[str]
    ) -> tuple[TableModel, SearchCV | None]:
        """Fit on all the rows, and keep the test file to score on. Add to `notes` how it was read.

        The file is read first, so that a fault in it is reported before a long fit.
        """
        unfitted = TableModel(self._data.schema, self._plan.estimator, self._data.labels)
        rows = read_labelled_rows(unfitted, source, options)
        notes += rows.notes
        model, search = self._plan.fit(self._all_rows)
        self._method = f"of {rows.file}"
        self._held_out.append((model, rows.X, rows.y))
        return model, search

    def evaluation(self) -> Evaluation:
        """Score the predictions of all the folds together."""
        parts = [model.answers(X, with_scores=True) for model, X, _ in self._held_out]
        fields: list[Any] = [
            None if each[0] is None else np.concatenate(each) for each in zip(*parts, strict=True)
        ]
        y = np.concatenate([y for *_, y in self._held_out])
        return evaluation_of(
            self._plan.metric, y, Answers(*fields), self._data.labels, self.baseline, self._method
        )

    def importance(self) -> dict[str, float]:
        """Return each column's permutation importance, averaged over the folds, largest first."""
        if not can_assess_columns(self._data):
            return {}
        by_fold = [
            column_importances(*fold, self._plan.metric, self._plan.seed) for fold in self._held_out
        ]
        means = np.nan_to_num(by_fold).mean(axis=0)
        return {self._data.names[k]: float(means[k]) for k in np.argsort(-means, kind="stable")}
