"""Splits rows into folds: at random, with each group kept together, or forward in time."""

import warnings

import numpy as np
from sklearn.model_selection import (
    GroupKFold,
    KFold,
    StratifiedGroupKFold,
    StratifiedKFold,
    TimeSeriesSplit,
)

from widemargin.app.workflow.annotations import Annotations, time_blocks
from widemargin.app.workflow.schema import Schema
from widemargin.core.arrays import Array, Floats, Indices
from widemargin.core.errors import DataError
from widemargin.core.text import quoted

# The rows to train on, and the rows to test on.
Fold = tuple[Indices, Indices]
# Stratifying takes a Python loop over the groups, and with more than this chance does as well.
MOST_STRATIFIED_GROUPS = 2000


def split(classes: Indices, annotations: Annotations, n_folds: int, seed: int) -> list[Fold]:
    """Return up to `n_folds` folds. `classes` is all 0 where there are none to stratify by.

    With both groups and times, a fold tests on some groups in one period, and trains on the other
    groups before it. Such a fold is left out if it has too little to train on.
    """
    groups, times, _ = annotations
    if groups is None and times is None:
        return random_folds(classes, n_folds, seed)
    by_time = [] if times is None else _time_folds(times, n_folds)
    by_group = [] if groups is None else _group_folds(classes, groups, n_folds, seed)
    folds = by_time or by_group
    if times is not None and groups is not None:
        folds = [
            (np.intersect1d(one[0], other[0]), np.intersect1d(one[1], other[1]))
            for one, other in zip(by_time, by_group, strict=False)
        ]
    least_classes = min(2, len(np.unique(classes)))
    usable = [
        (train, test)
        for train, test in folds
        if len(test) and len(train) > 1 and len(np.unique(classes[train])) >= least_classes
    ]
    if not usable:
        raise DataError(
            "There are too few groups or times to hold any out, and still train on two classes or "
            "two rows. Check --group and --time. Each of scoring, --tune, --probability and "
            "--threshold auto splits the rows again, so leave some out; --folds 0 only fits."
        )
    return usable


def random_folds(classes: Indices, n_folds: int, seed: int) -> list[Fold]:
    n_folds = max(2, min(n_folds, int(np.bincount(classes).max())))
    splitter = (StratifiedKFold if classes.any() else KFold)(
        n_folds, shuffle=True, random_state=seed
    )
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "The least populated class")
        return list(splitter.split(classes, classes))


def _group_folds(classes: Indices, groups: Array, n_folds: int, seed: int) -> list[Fold]:
    names, codes = np.unique(groups, return_inverse=True)
    n_folds = min(n_folds, len(names), int(np.bincount(classes).max()))
    if n_folds < 2:
        return []
    is_stratified = classes.any() and len(names) <= MOST_STRATIFIED_GROUPS
    cls = StratifiedGroupKFold if is_stratified else GroupKFold
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "The least populated class")
        return list(cls(n_folds, shuffle=True, random_state=seed).split(codes, classes, codes))


def _time_folds(times: Floats, n_folds: int) -> list[Fold]:
    """Each period but the first is tested on, by a model of all the periods before it."""
    periods = time_blocks(times, n_folds + 1)
    n_periods = int(periods.max()) + 1
    splits = [([0], [1])] * (n_periods == 2)  # the splitter makes no fewer than two folds
    if n_periods > 2:
        splits = list(TimeSeriesSplit(n_periods - 1).split(np.arange(n_periods)))
    return [
        (np.flatnonzero(np.isin(periods, train)), np.flatnonzero(np.isin(periods, test)))
        for train, test in splits
    ]


def split_sentence(schema: Schema) -> str:
    """Say how `split` treats the rows of such a table."""
    rules = []
    if schema.group is not None:
        rules.append(f"no {quoted(schema.group)} is on both sides of a split")
    if schema.time is not None:
        rules.append(
            f"each model is tested on a later {quoted(schema.time)} than it was trained on"
        )
    if not rules:
        return "Rows were split at random, which assumes that they are independent."
    units = "blocks of time" if schema.group is None else "whole groups"
    few = " A fold scores only some groups in one period." if len(rules) == 2 else ""
    return f"Rows were split so that {', and '.join(rules)}.{few} The spread resamples {units}."
