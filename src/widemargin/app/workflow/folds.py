"""Splits rows into folds: at random, by groups or forward in time, and never between copies."""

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


def split(
    classes: Indices, annotations: Annotations, n_folds: int, seed: int, ties: Indices | None = None
) -> list[Fold]:
    """Return up to `n_folds` folds. `classes` is all 0 where there are none to stratify by.

    With both groups and times, a fold tests on some groups in one period, and trains on the other
    groups before it. Rows with the same number in `ties` are copies, and are never on both sides.
    A fold is left out if it has too little to train on.
    """
    groups, times, _ = annotations
    by_time = [] if times is None else _time_folds(times, n_folds)
    by_group = [] if groups is None else _group_folds(classes, groups, n_folds, seed)
    folds = by_time or by_group
    if times is not None and groups is not None:
        folds = [
            (np.intersect1d(one[0], other[0]), np.intersect1d(one[1], other[1]))
            for one, other in zip(by_time, by_group, strict=False)
        ]
    if groups is None and times is None:
        folds = _folds_of_ties(classes, ties, n_folds, seed)
    elif ties is not None:
        folds = _with_ties_on_one_side(folds, ties, seed)
    least_classes = min(2, len(np.unique(classes)))
    usable = [
        (train, test)
        for train, test in folds
        if len(test) and len(train) > 1 and len(np.unique(classes[train])) >= least_classes
    ]
    if not usable:
        what, cure = "groups or times", "Check --group and --time, or pass --independent-rows"
        if groups is None and times is None:
            what, cure = "distinct rows", "Add rows"
        raise DataError(
            f"There are too few {what} to hold any out, and still train on two classes or "
            f"two rows. {cure}. Each of scoring, --tune, --probability, --interval and "
            "--threshold auto splits the rows again, so leave some out; --folds 0 only fits."
        )
    return usable


def rarest_labels(y: Array) -> Indices:
    """For an indicator matrix: classes to stratify by, which spread a rare label over the folds."""
    # The last column stands for no label, so that it is the choice only of a row without any.
    rarity = np.append(np.argsort(np.argsort(-y.sum(axis=0), kind="stable")) + 2, 1)
    return np.asarray((np.column_stack([y, np.ones(len(y), y.dtype)]) * rarity).argmax(axis=1))


def _folds_of_ties(classes: Indices, ties: Indices | None, n_folds: int, seed: int) -> list[Fold]:
    """Split one row of each set of copies at random, and send the others after it."""
    rows = np.arange(len(classes))
    _, first, sets = np.unique(
        rows if ties is None else ties, return_index=True, return_inverse=True
    )
    if np.bincount(classes[first]).max() < 2:
        return []
    are_tested = (np.isin(sets, test) for _, test in random_folds(classes[first], n_folds, seed))
    return [(rows[~is_tested], rows[is_tested]) for is_tested in are_tested]


def _with_ties_on_one_side(folds: list[Fold], ties: Indices, seed: int) -> list[Fold]:
    """Where copies span groups or periods, leave out those on one side of each fold.

    Each set of copies may be tested in one fold, drawn at random, and is trained on in the others.
    To merge the groups that share a row instead could well join them all into one.
    """
    turns = np.random.default_rng(seed).permutation(ties.max() + 1)[ties] % max(len(folds), 2)
    separated = []
    for number, (train, test) in enumerate(folds):
        test = test[(turns[test] == number) | ~np.isin(ties[test], ties[train])]
        separated.append((train[~np.isin(ties[train], ties[test])], test))
    return separated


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
