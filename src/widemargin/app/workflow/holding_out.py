"""Scores a training plan on rows that its models have not seen: folds, or a test file."""

import warnings
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse as sp

from widemargin.app.io.options import ReadOptions
from widemargin.app.workflow.annotations import Annotations
from widemargin.app.workflow.applying import LabelledRows, read_labelled_rows
from widemargin.app.workflow.copies import find_copies
from widemargin.app.workflow.folds import Fold
from widemargin.app.workflow.importance import can_assess_columns, column_importances
from widemargin.app.workflow.metrics import Answers, Evaluation, baseline_of
from widemargin.app.workflow.model import TableModel
from widemargin.app.workflow.output_scores import ScoredRows, evaluation_for
from widemargin.app.workflow.plan import HOLD_OUT_FOLDS, TrainingPlan
from widemargin.app.workflow.tuning import Tuning
from widemargin.core.arrays import Array, Floats, Indices, Matrix
from widemargin.core.text import counted, quoted

# Up to this many rows, not counting copies, the score is cross-validated. With more, one held-out
# fold is enough.
MAX_CROSS_VALIDATED_ROWS = 5000
AS_GIVEN = "--copies apart takes both files as they are."


class _FoldResult(NamedTuple):
    y: Array
    answers: Answers
    annotations: Annotations
    importances: Floats | None
    training_rows: Indices


class HeldOutFits:
    """Fits models by a plan, and keeps their answers for the rows that they have not seen."""

    def __init__(self, plan: TrainingPlan) -> None:
        self._plan = plan
        self._data = plan.data
        self._all_rows = np.arange(plan.data.X.shape[0])
        self._held_out: list[_FoldResult] = []
        self._method = ""
        self._unknown_labels: dict[str, Indices] = {}

    def fit_with_folds(self, n_folds: int | None) -> tuple[TableModel, Tuning | None]:
        """Fit a model for each held-out fold, and return one that is fitted on all the rows."""
        plan, rows = self._plan, self._all_rows
        if n_folds == 0:
            return plan.fit(rows)
        folds = plan.folds(rows, n_folds or HOLD_OUT_FOLDS)
        # A fold's groups, or its period, may be too few to stand for all, however many its rows.
        are_independent = self._data.groups is None and self._data.times is None
        n_records = len(rows) if plan.copies.ties is None else plan.copies.ties.max() + 1
        if n_folds is None and are_independent and n_records > MAX_CROSS_VALIDATED_ROWS:
            self._method = "held out"
            tuning = self._fit_fold(*folds[0])
            return plan.after(tuning).fit_without_tuning(rows), tuning
        self._method = f"held out in turn, in {counted(len(folds), 'fold')}"
        for fold in folds:
            self._fit_fold(*fold)
        return plan.fit(rows)

    def _fit_fold(self, train: Indices, test: Indices) -> Tuning | None:
        model, tuning = self._plan.fit(train)
        X, y = self._plan.features(test, train), self._data.y
        y = np.zeros(len(test)) if y is None else y[test]
        annotations = _resampling_copies(self._data.annotations, self._plan.copies.ties)
        self._assess(model, X, y, annotations.take(test), train)
        return tuning

    def _assess(
        self, model: TableModel, X: Matrix, y: Array, annotations: Annotations, train: Indices
    ) -> None:
        """The model is not kept, since for a wide table it is as large as the data."""
        plan, importances = self._plan, None
        if can_assess_columns(self._data):
            importances = column_importances(
                model, X, y, annotations.weights, plan.metric, plan.seed
            )
        answers = model.answers(X, with_scores=True)
        self._held_out.append(_FoldResult(y, answers, annotations, importances, train))

    def fit_with_test_file(
        self, source: Any, options: ReadOptions | None, notes: list[str]
    ) -> tuple[TableModel, Tuning | None]:
        """Fit on all the rows, and keep the test file to score on. Add to `notes` how it was read.

        The file is read first, so that a fault in it is reported before a long fit.
        """
        plan = self._plan
        unfitted = TableModel(self._data.schema, plan.estimator, self._data.labels)
        rows = read_labelled_rows(unfitted, source, options)
        notes += rows.notes
        self._warn_of_overlap(rows)
        own_ties, test_ties = self._ties_with(rows)
        train, test = self._without_shared_copies(own_ties, test_ties, rows.file, notes)
        model, tuning = plan.fit(train)
        self._method = f"of {rows.file}"
        self._unknown_labels = {name: own[test] for name, own in rows.unknown_labels.items()}
        has_copies = len(np.unique(test_ties)) < len(test_ties)
        annotations = _resampling_copies(rows.annotations, test_ties if has_copies else None)
        X = rows.X if len(test) == len(rows.y) else rows.X[test]
        self._assess(
            model, plan.as_seen_from(X, train), rows.y[test], annotations.take(test), train
        )
        if len(train) < len(self._all_rows):
            model = plan.after(tuning).fit_without_tuning(self._all_rows)
        return model, tuning

    def _ties_with(self, rows: LabelledRows) -> list[Indices]:
        """Number the sets of copies over both files. Return the training rows', and the others'."""
        data, X = self._data, [self._data.X, rows.X]
        if sp.issparse(data.X):
            both = sp.vstack(list(map(sp.csr_array, X)), "csr")
        else:
            both = np.vstack([each.toarray() if sp.issparse(each) else each for each in X])
        y = None if data.y is None else np.concatenate([data.y, rows.y])
        kernel, rule = getattr(self._plan.estimator, "kernel", None), self._plan.copies.rule
        ties = find_copies(replace(data, X=both, y=y), kernel, rule).ties
        return np.split(np.arange(both.shape[0]) if ties is None else ties, [data.X.shape[0]])

    def _without_shared_copies(
        self, own_ties: Indices, test_ties: Indices, file: str, notes: list[str]
    ) -> Fold:
        """Return the training rows and the test rows to score by, which share no copies.

        The test file stays whole if it can, so that its score compares with other models'.
        """
        train = np.flatnonzero(~np.isin(own_ties, test_ties))
        test = np.flatnonzero(~np.isin(test_ties, own_ties))
        every_test_row, y = np.arange(len(test_ties)), self._data.y
        if len(test) == len(test_ties):
            return train, test
        n_shared = counted(len(test_ties) - len(test), "row")
        note = f"Copies of training rows make up {n_shared} of {file}, so "
        has_classes = y is None or not self._data.labels or set(y[train]) == set(y)
        if 2 * len(train) >= len(own_ties) and has_classes:
            left_out = counted(len(own_ties) - len(train), "training row")
            notes.append(f"{note}the scored model was fitted without {left_out}; {AS_GIVEN}")
            return train, every_test_row
        if len(test):
            notes.append(f"{note}the score leaves them out; {AS_GIVEN}")
            return self._all_rows, test
        message = f"Every row of {file} is a training row, so its score says nothing of new rows."
        warnings.warn(message, stacklevel=1)
        return self._all_rows, every_test_row

    def _warn_of_overlap(self, rows: LabelledRows) -> None:
        """The user's own split may break the rule that ours would keep."""
        data, (groups, times, _), faults = self._data, rows.annotations, []
        if groups is not None and data.groups is not None and set(groups) & set(data.groups):
            faults.append(f"shares a {quoted(data.schema.group)} with")
        if times is not None and data.times is not None and times.min() <= data.times.max():
            faults.append(f"has a {quoted(data.schema.time)} that is not later than all in")
        for fault in faults:
            message = f"{rows.file} {fault} the training rows, so its score may be too high."
            warnings.warn(message, stacklevel=1)

    def evaluation(self, baseline: float) -> Evaluation | None:
        """Score the predictions of all the folds together."""
        if not self._held_out:
            return None
        answers = _joined([rows.answers for rows in self._held_out])
        annotations = Annotations(*_joined([rows.annotations for rows in self._held_out]))
        data, y = self._data, np.concatenate([rows.y for rows in self._held_out])
        baselines = baseline if data.times is None else self._earlier_baselines()
        unfitted = TableModel(
            data.schema, self._plan.estimator, data.labels, coverage=self._plan.coverage
        )
        rows = ScoredRows(y, Answers(*answers), annotations, self._unknown_labels, self._method)
        return evaluation_for(unfitted, self._plan.metric, rows, baselines)

    def _earlier_baselines(self) -> Floats | float:
        """For each scored row, the baseline of its model's rows. That of all knows the future."""
        y, weights, parts = self._data.y, self._data.weights, []
        if y is None:
            return float(baseline_of(self._plan.estimator, np.zeros(0), None))
        for fold in self._held_out:
            rows = fold.training_rows
            own = baseline_of(
                self._plan.estimator, y[rows], None if weights is None else weights[rows]
            )
            parts.append(np.full(fold.y.shape, own))
        return np.concatenate(parts)

    def importance(self) -> dict[str, float]:
        """Return each column's permutation importance, averaged over the folds, largest first."""
        by_fold = [fold.importances for fold in self._held_out if fold.importances is not None]
        if not by_fold:
            return {}
        means = np.nan_to_num(by_fold).mean(axis=0)
        return {self._data.names[k]: float(means[k]) for k in np.argsort(-means, kind="stable")}


def _resampling_copies(annotations: Annotations, ties: Indices | None) -> Annotations:
    """For the spread, each set of copies is a group, unless there are groups or times already."""
    are_independent = annotations.groups is None and annotations.times is None
    return annotations._replace(groups=ties) if are_independent else annotations


def _joined(parts: list[Any]) -> list[Any]:
    """Concatenate each field of these tuples of arrays. A field of None stays None."""
    return [None if own[0] is None else np.concatenate(own) for own in zip(*parts, strict=True)]
