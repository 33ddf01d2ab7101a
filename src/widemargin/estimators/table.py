"""The protocol by which a search, or any other loop of fits, has an SVM share their work.

A *task* here is one fit: some rows of X, a target, and parameters. A `Table` lists tasks that
differ in their rows and targets, and in the one parameter of the SVM's regularisation path. Tasks
on different columns are given rows of their own: see `search/stacking.py`.
"""

from abc import ABC, abstractmethod
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from sklearn.utils import _safe_indexing, get_tags

from widemargin.core.arrays import Array, Floats, Indices
from widemargin.core.certificate import Certificate
from widemargin.core.lazy import Memo
from widemargin.estimators.fitting import stopping_rule
from widemargin.operators.callable import take_samples
from widemargin.solvers.stopping import Cancellation, Stopping


class Split(NamedTuple):
    """The rows to fit on, the rows to predict, and the target of every labelled row."""

    train: Indices
    test: Indices
    y: Any


class Table(NamedTuple):
    """A task for each split at each of the path's `values`, which are in the order of solving.

    Attributes
    ----------
    n_labelled : int
        The targets and `sample_weight` are those of this many first rows. The rest are only tested.
    needs_probabilities : bool
        If not, an SVM with `probability=True` may skip its calibration.
    deadline : float
        A reading of `time.monotonic()`.
    cancelled : Event
        Another thread sets it to end the fits early.
    memo : Memo or None
        Common to the tables on the same X, if there are several.
    scratch : Memo or None
        Common to all the tables of one loop, which may leave memory there for the next.
    is_for_scores : bool
        Whether the models are only scored, so that `tol` is all the accuracy that they need.
    """

    X: Any
    n_labelled: int
    sample_weight: Any
    splits: list[Split]
    values: list[float]
    needs_probabilities: bool
    threads: int
    deadline: float
    cancelled: Cancellation
    memo: Memo | None = None
    scratch: Memo | None = None
    is_for_scores: bool = False

    def stopping(self, svm: Any) -> Stopping:
        """Each task may take the SVM's own `max_time`, within the table's deadline."""
        own = stopping_rule(svm, n_fits=len(self.splits) * len(self.values))
        return replace(own, deadline=min(own.deadline, self.deadline), cancelled=self.cancelled)


class TablePlan(NamedTuple):
    """How to divide an SVM's tasks into tables.

    Attributes
    ----------
    path_parameter, path_direction
        The parameter that `Table.values` sets, and the sign on it that puts the easiest first.
    depends_on_rows : bool
        Whether only splits with the same training rows can share a table, as with gamma="scale".
    model_size : int
        About how many numbers a table keeps for each class of each task.
    most_at_once : int
        How many tables may be fitted side by side.
    """

    path_parameter: str
    path_direction: int
    depends_on_rows: bool
    model_size: int
    most_at_once: int


class FittedTable(ABC):
    """The models of a table. A task is named by its positions in `table.values` and in `splits`.

    Attributes
    ----------
    splits : list of int
        The positions in `table.splits` that were fitted. A split that lacks a class is left out,
        because its answers would have another shape.
    classes : array, or None without classes
    """

    table: Table
    splits: list[int]
    classes: Array | None

    @abstractmethod
    def estimator(self, value: int, split: int) -> Any:
        """What an ordinary fit of this task gives."""

    @abstractmethod
    def unfinished(self) -> dict[tuple[int, int], Certificate]:
        """The certificate of each task that is not optimal."""

    def answers(self, method: str) -> Array:
        """What this method of the estimators gives for their test rows.

        The first axis is the value, and the second has the rows of one split after another.
        """
        X = self.table.X
        by_value: list[list[Array]] = [[] for _ in self.table.values]
        for split, position in enumerate(self.splits):
            train, test, _ = self.table.splits[position]
            rows = take_samples(X, test)
            for value, answers in enumerate(by_value if len(test) else ()):
                estimator = self.estimator(value, split)
                if not value and get_tags(estimator).input_tags.pairwise:
                    rows = _safe_indexing(rows, train, axis=1)
                answers.append(getattr(estimator, method)(rows))
        return np.array([np.concatenate(answers) for answers in by_value])


class TableEstimator(ABC):
    """An estimator that fits tables. Neither method changes it."""

    @abstractmethod
    def _table_plan(self, n_rows: int, n_features: int) -> TablePlan | None:
        """None if these parameters need ordinary fits."""

    @abstractmethod
    def _fit_table(self, table: Table) -> FittedTable:
        """It raises as an ordinary fit does, if any one task fails."""


def fits_tables(estimator: Any) -> bool:
    """A subclass of one of our SVMs does not, because it may have a `fit` of its own."""
    return isinstance(estimator, TableEstimator) and type(estimator).__module__ == "widemargin"


def has_every_class(codes: Indices, weights: Floats, n_classes: int) -> bool:
    """Whether each class has some weight."""
    return bool(np.count_nonzero(np.bincount(codes, weights, n_classes)) == n_classes)
