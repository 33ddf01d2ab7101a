"""`train`: fit a model to a dataset, and judge it on rows that neither fitting nor tuning saw."""

import warnings
from collections.abc import Collection
from dataclasses import dataclass
from typing import Any

import numpy as np
from sklearn.base import clone, is_classifier, is_regressor

from widemargin.app.io.options import ReadOptions
from widemargin.app.workflow.applying import read_like
from widemargin.app.workflow.dataset import Dataset
from widemargin.app.workflow.encoder import SCALINGS
from widemargin.app.workflow.importance import has_few_columns, leak_warnings, permutation_losses
from widemargin.app.workflow.metrics import (
    Evaluation,
    checked_metric,
    evaluation_of,
    has_rare_class,
)
from widemargin.app.workflow.model import Answers, TableModel
from widemargin.app.workflow.plan import TrainingPlan
from widemargin.app.workflow.schema import PRECOMPUTED
from widemargin.app.workflow.targets import CLASSIFICATION, ONE_CLASS, REGRESSION
from widemargin.core.arrays import Array, Indices, Matrix
from widemargin.core.errors import DataError
from widemargin.core.text import counted, listed, quoted
from widemargin.estimators.classifiers import SVC
from widemargin.estimators.outliers import OneClassSVM
from widemargin.estimators.regressors import SVR
from widemargin.search.searchcv import SearchCV

# Up to this many rows, each is held out once. With more, a fifth of them is score enough.
MOST_CROSS_VALIDATED = 5000
FEWEST_ROWS = 4
USUAL_NU = 0.05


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


def usual_estimator(task: str) -> Any:
    return (
        SVC()
        if task == CLASSIFICATION
        else SVR()
        if task == REGRESSION
        else OneClassSVM(nu=USUAL_NU)
    )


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
    """Fill gaps, encode, scale, tune and fit; and score the result on held-out rows.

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
        standardise a regression target, so C and epsilon are in units of its spread.
    test : path or data frame, optional
        Rows to score on, read with `options`. The default holds out rows of `data`.
    seed : int
        For the splits.
    verbose : bool
        Whether to show progress bars.
    """
    machine = clone(usual_estimator(data.task) if estimator is None else estimator)
    machine.set_params(verbose=verbose)
    if getattr(machine, "random_state", 0) is None:
        machine.set_params(random_state=seed)
    if data.schema.first_index == PRECOMPUTED:
        machine, scale = machine.set_params(kernel="precomputed"), "none"
    _refuse_mismatch(data, machine, tune, threshold, scale)
    notes = [*data.notes, _task_sentence(data)]
    if metric is None and data.labels and data.y is not None and has_rare_class(data.y):
        metric = "balanced-accuracy"
        notes.append("A class is rare, so the metric is balanced accuracy; --metric changes that.")
    metric = checked_metric(metric, data.task, len(data.labels))
    plan = TrainingPlan(
        data, machine, scale, metric, tune, frozenset(fixed), threshold, seed, verbose
    )
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        fits = _HeldOutFits(plan)
        model, search = fits.on_own_rows() if test is None else fits.on_file(test, options, notes)
    said = [*leak_warnings(data, seed), *dict.fromkeys(str(each.message) for each in caught)]
    evaluation, importance = fits.evaluation(), fits.importance()
    model.summary = {
        "evaluation": evaluation.as_dict(),
        "trivial": fits.trivial,
        "importance": importance,
        "notes": notes,
        "warnings": said,
    }
    return Training(model, evaluation, importance, search, notes, said, data)


def _task_sentence(data: Dataset) -> str:
    features, target = counted(data.schema.width, "column"), quoted(data.schema.target)
    if data.task == ONE_CLASS:
        return f"One-class training on {features}."
    if data.task == REGRESSION:
        return f"Regression of {target} on {features}; --task changes that."
    classes = f"{len(data.labels)} classes: {listed(data.labels)}"
    positive = f" The positive one is {quoted(data.labels[1])}." if len(data.labels) == 2 else ""
    return f"Classification of {target} from {features}; {classes}.{positive}"


def _refuse_mismatch(data: Dataset, machine: Any, tune: bool, threshold: Any, scale: str) -> None:
    task = (
        CLASSIFICATION
        if is_classifier(machine)
        else REGRESSION
        if is_regressor(machine)
        else ONE_CLASS
    )
    if task != data.task:
        raise ValueError(
            f"{type(machine).__name__} is for {task}, and the data was read for {data.task}."
        )
    if tune and task == ONE_CLASS:
        raise ValueError(
            "Tuning needs labels to judge by, and one class has none. Set nu and gamma."
        )
    if threshold is not None and len(data.labels) != 2:
        raise ValueError("A threshold is for two classes.")
    if threshold not in (None, "auto") and (
        isinstance(threshold, str) or not np.isfinite(threshold)
    ):
        raise ValueError('The threshold must be a number or "auto".')
    if scale not in SCALINGS:
        raise ValueError(f"scale must be one of {', '.join(SCALINGS)}.")
    if getattr(machine, "kernel", "") == "precomputed" and data.schema.first_index != PRECOMPUTED:
        raise DataError(
            "A precomputed kernel needs a square LIBSVM file with rows 0:1, 0:2 and so on."
        )
    counts = np.bincount(data.y) if data.labels and data.y is not None else np.array([2, 2])
    if data.X.shape[0] < FEWEST_ROWS or np.count_nonzero(counts > 1) < 2:
        raise DataError(
            f"Holding rows out takes at least {FEWEST_ROWS}, and two classes with two rows each. "
            "Add rows, or check the --target."
        )


class _HeldOutFits:
    """Fits models, and gathers their answers on the rows that each has not seen."""

    def __init__(self, plan: TrainingPlan) -> None:
        self._plan, self._data, self._method = plan, plan.data, ""
        self._all = np.arange(plan.data.X.shape[0])
        self._y = np.zeros(len(self._all)) if plan.data.y is None else plan.data.y
        self._held: list[tuple[TableModel, Matrix, Array]] = []
        self.trivial = float(np.bincount(self._y).argmax() if self._data.labels else self._y.mean())
        if self._data.task == ONE_CLASS:
            self.trivial = float(plan.machine.nu)

    def on_own_rows(self) -> tuple[TableModel, SearchCV | None]:
        plan, folds = self._plan, self._plan.folds(self._all)
        if len(self._all) > MOST_CROSS_VALIDATED:
            self._method, search = "held out", self._hold_out(*folds[0])
            return plan.settled(search).fit_as_is(self._all), search
        self._method = f"held out in turn, in {len(folds)} folds"
        for fold in folds:
            self._hold_out(*fold)
        return plan.fit(self._all)

    def _hold_out(self, kept: Indices, held: Indices) -> SearchCV | None:
        model, search = self._plan.fit(kept)
        self._held.append((model, self._plan.features(held, kept), self._y[held]))
        return search

    def on_file(
        self, source: Any, options: ReadOptions | None, notes: list[str]
    ) -> tuple[TableModel, SearchCV | None]:
        """The file is read first, so that a fault in it does not wait for the fit."""
        data = self._data
        rows = read_like(
            TableModel(data.schema, self._plan.machine, data.labels), source, options, False
        )
        notes += rows.notes
        model, search = self._plan.fit(self._all)
        self._method = f"of {rows.file}"
        self._held.append((model, rows.X, rows.y))
        return model, search

    def evaluation(self) -> Evaluation:
        parts = [model.answers(X, with_scores=True) for model, X, _ in self._held]
        joined = (
            None if each[0] is None else np.concatenate(each) for each in zip(*parts, strict=True)
        )
        y, answers = np.concatenate([y for *_, y in self._held]), Answers(*joined)  # type: ignore[arg-type]
        return evaluation_of(
            self._plan.metric, y, answers, self._data.labels, self.trivial, self._method
        )

    def importance(self) -> dict[str, float]:
        if not has_few_columns(self._data):
            return {}
        losses = [
            permutation_losses(*held, self._plan.metric, self._plan.seed) for held in self._held
        ]
        means = np.nan_to_num(losses).mean(axis=0)
        return {self._data.names[at]: float(means[at]) for at in np.argsort(-means, kind="stable")}
