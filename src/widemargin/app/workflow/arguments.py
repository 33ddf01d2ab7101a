"""Checks the arguments of `train` against the data and each other, before any fit."""

from numbers import Integral, Real
from typing import Any

import numpy as np

from widemargin.app.workflow.copies import Copies
from widemargin.app.workflow.dataset import Dataset
from widemargin.app.workflow.encoder import SCALINGS
from widemargin.app.workflow.intervals import refuse_too_few_rows
from widemargin.app.workflow.schema import PRECOMPUTED_INDEX
from widemargin.app.workflow.targets import MULTI_LABEL, REGRESSION, task_of
from widemargin.core.errors import DataError
from widemargin.estimators.quantiles import QuantileSVR

MIN_TRAINING_ROWS = 4


def check_arguments(data: Dataset, estimator: Any, threshold: Any, scale: str) -> None:
    task = task_of(estimator, bool(data.schema.outputs))
    if task != data.task:
        raise ValueError(
            f"{type(estimator).__name__} is for {task}, and the data was read for {data.task}."
        )
    if isinstance(estimator, QuantileSVR):
        raise ValueError(
            "train scores and tunes by the error around the middle, which a QuantileSVR does not "
            "aim at. For a range around each prediction, pass interval=0.9."
        )
    if data.schema.outputs:
        _refuse_what_needs_one_target(estimator, threshold, task)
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
            "A precomputed kernel needs a LIBSVM file with its rows' serial numbers at index 0."
        )


def check_interval(data: Dataset, interval: Any) -> None:
    if interval is None:
        return
    if data.task != REGRESSION:
        raise ValueError(
            f"An interval is for a regression, and the task is {data.task}. If the target is a "
            "number, pass --task regression; for classes, there is --probability."
        )
    if not (isinstance(interval, Real) and 0 < float(interval) < 1):
        raise ValueError("The interval must be a share between 0 and 1, such as 0.9 for 90%.")
    refuse_too_few_rows(float(interval), data.X.shape[0])


def _refuse_what_needs_one_target(estimator: Any, threshold: Any, task: str) -> None:
    if getattr(estimator, "budget", None) is not None:
        raise ValueError(
            "A budget chooses its support vectors for one target or label, and there are several. "
            "Leave --budget out, or train a model for each."
        )
    if threshold is not None and task == MULTI_LABEL:
        raise ValueError(
            "A threshold is for one target of two classes, and there are several labels. Leave "
            "--threshold out; `predict --scores` gives each label's decision value, to cut at will."
        )


def check_splitting(
    data: Dataset, copies: Copies, folds: int | None, test: Any, needs_splits: bool
) -> None:
    if folds is not None and not (isinstance(folds, Integral) and (folds == 0 or folds > 1)):
        raise ValueError("--folds must be 2 or more, or 0 to fit without scoring.")
    if folds is not None and test is not None:
        raise ValueError("--test and --folds are two ways to score. Pass one of them.")
    if folds == 0 and not needs_splits:
        return
    counts = np.bincount(data.y) if data.labels and data.y is not None else np.array([2, 2])
    if data.X.shape[0] < MIN_TRAINING_ROWS or np.count_nonzero(counts > 1) < 2:
        raise DataError(
            f"Scoring on held-out rows needs at least {MIN_TRAINING_ROWS} rows, and for "
            "classification two classes with two rows each. Add rows, or check the --target."
        )
    if copies.ties is not None and data.y is not None and data.labels and test is None:
        records = np.unique(copies.ties * len(data.labels) + data.y)
        if np.count_nonzero(np.bincount(records % len(data.labels)) > 1) < 2:
            raise DataError(
                "Scoring on held-out rows needs two classes with two distinct rows each, and here "
                "the rows of a class are all copies of one. Add rows; or, if new rows will repeat "
                "the known ones, pass --copies apart."
            )
