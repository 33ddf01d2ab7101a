"""The target column: which task it implies, and its class labels as they were written."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
from sklearn.base import is_classifier, is_regressor

from widemargin.app.io.chunks import Cells
from widemargin.app.io.kinds import factorise, sample_cells
from widemargin.app.io.values import CellParser
from widemargin.app.workflow.schema import Column, column_values
from widemargin.app.workflow.spellings import Vocabulary, Words, collect_words, word_key
from widemargin.core.arrays import Array, Floats, Indices, Mask
from widemargin.core.errors import DataError
from widemargin.core.text import counted, listed, quoted
from widemargin.saving.libsvm import MAX_CLASSES

CLASSIFICATION, REGRESSION, ONE_CLASS = "classification", "regression", "one-class"
MULTI_LABEL = "multi-label"
TASKS = CLASSIFICATION, MULTI_LABEL, REGRESSION, ONE_CLASS
CLASSIFIER_TASKS = CLASSIFICATION, MULTI_LABEL
# Up to this many distinct whole numbers are taken for classes.
FEW_CLASSES = 10
# More are too, if each has this many rows and the commonest has at most this many times as many.
# Counts and prices fail that test, because they are rare in their tails.
MIN_ROWS_PER_CLASS = 5
MAX_CLASS_IMBALANCE = 12
# Of two labels, one of these is the positive class. Without one, the rarer label is.
POSITIVE_WORDS = frozenset(map(word_key, ["1", "yes", "y", "Y", "true", "T", "t", "positive", "+"]))


class TargetReading(NamedTuple):
    """What a training file's target columns hold. y has only the rows that `is_kept` marks.

    `column` is the target if there is only one, and `outputs` is as in a `Schema`.
    """

    task: str
    y: Array
    is_kept: Mask
    column: Column | None
    notes: list[str]
    outputs: list[Column] | None = None


def task_of(estimator: Any, has_many_outputs: bool = False) -> str:
    """Return the task that an estimator solves."""
    if is_classifier(estimator):
        return MULTI_LABEL if has_many_outputs else CLASSIFICATION
    return REGRESSION if is_regressor(estimator) else ONE_CLASS


def missing_targets(cells: Cells, parser: CellParser) -> Mask:
    """Which cells of a target column are missing values. Raise if all are."""
    missing = parser.is_missing(cells, numeric=parser.infer_kind(cells) in ("number", "time"))
    if missing.all():
        raise DataError(f"{cells.file} has no values in the target, {quoted(cells.name)}.")
    return missing


def left_out_notes(cells: Cells, missing: Mask) -> list[str]:
    if not missing.any():
        return []
    return [
        f"Left out {counted(int(missing.sum()), 'row')} without a target, from line "
        f"{cells.lines[missing.argmax()]} on."
    ]


def read_target(
    cells: Cells, is_nominal: bool, parser: CellParser, task: str | None, positive: str | None
) -> TargetReading:
    """Read a single target. It `is_nominal` if its file declares that it holds categories."""
    missing = missing_targets(cells, parser)
    notes = left_out_notes(cells, missing)
    cells = cells.take(np.flatnonzero(~missing)) if missing.any() else cells
    task = task or (CLASSIFICATION if is_nominal else infer_task(cells, parser))
    if task == CLASSIFICATION:
        words = collect_words(cells, parser.case)
        labels = class_labels(cells, words, positive)
        column = Column(cells.name, "category", labels, words.case, words.strays or None)
        codes = target_values(column, cells, parser).astype(np.intp)
        notes += label_notes(words, labels, codes)
        return TargetReading(task, codes, ~missing, column, notes)
    column = Column(cells.name, "time" if parser.infer_kind(cells) == "time" else "number")
    if column.kind == "time":
        notes.append(f"The target, {quoted(cells.name)}, is predicted in seconds.")
    y = target_values(column, cells, parser)
    if np.isnan(y).any():
        raise cells.error(int(np.isnan(y).argmax()), "is not a number.")
    return TargetReading(task, y, ~missing, column, notes)


def infer_task(cells: Cells, parser: CellParser) -> str:
    """Decide from a target column's values between classification and regression."""
    kind = parser.infer_kind(cells)
    if kind == "date":
        raise DataError(f"The target, {quoted(cells.name)}, holds dates. Choose another --target.")
    if kind == "category" or _has_at_most_two_texts(cells):
        return CLASSIFICATION
    values = parser.parse_times(cells) if kind == "time" else parser.parse_numbers(cells)
    levels, counts = np.unique(values[~np.isnan(values)], return_counts=True)
    if len(levels) <= 2:
        return CLASSIFICATION
    if (levels != np.round(levels)).any() or counts.mean() < 2:
        return REGRESSION
    is_balanced = counts.min() >= max(MIN_ROWS_PER_CLASS, counts.max() / MAX_CLASS_IMBALANCE)
    are_classes = len(levels) <= FEW_CLASSES or (is_balanced and len(levels) <= MAX_CLASSES)
    return CLASSIFICATION if are_classes else REGRESSION


def _has_at_most_two_texts(cells: Cells) -> bool:
    # The sample goes first, because the distinct values of a whole column are slow to list.
    return len(factorise(sample_cells(cells))[0]) <= 2 and len(factorise(cells.text)[0]) <= 2


def class_labels(cells: Cells, words: Words, positive: str | None) -> list[str]:
    """Return the labels, sorted, and numerically where possible. Of two, the positive is last."""
    counts = words.counts
    name = quoted(cells.name)
    if len(counts) > MAX_CLASSES:
        raise DataError(
            f"The target, {name}, has {len(counts):,} classes, and the limit is {MAX_CLASSES:,}. "
            "Choose another --target, or pass --task regression."
        )
    if len(counts) < 2:
        raise DataError(
            f"The target, {name}, has only the label {listed(counts)}. Choose another --target, "
            "or pass --task one-class."
        )
    labels = sorted(counts, key=numbers_first)
    if positive is None and len(labels) == 2:
        rarer = min(labels[::-1], key=counts.__getitem__)
        positive = next((label for label in labels if word_key(label) in POSITIVE_WORDS), rarer)
    if positive is None:
        return labels
    code = Vocabulary(labels, strays=words.strays).code(positive)
    if len(labels) > 2 or code < 0:
        raise DataError(f"--positive needs one of two labels, and they are {listed(labels)}.")
    return [labels[1 - code], labels[code]]


def numbers_first(label: str) -> tuple[float, str]:
    try:
        return float(np.nan_to_num(float(label), nan=np.inf)), label
    except ValueError:
        return np.inf, label


def label_notes(words: Words, labels: list[str], y: Indices) -> list[str]:
    """Point out likely typing errors: merged spellings, and labels that occur only once."""
    notes = words.notes("labels")
    if singletons := [labels[code] for code in np.flatnonzero(np.bincount(y) == 1)]:
        notes.append(f"Only one row has the label {listed(singletons)}. Check its spelling.")
    return notes


def target_values(column: Column, cells: Cells, parser: CellParser) -> Floats:
    """Return indices into the labels, or regression targets. NaN marks a missing one."""
    values = column_values(column, cells, parser)
    if column.categories and (is_unknown := values < 0).any():
        unknown = collect_words(cells.take(np.flatnonzero(is_unknown))).counts
        raise cells.error(
            int(is_unknown.argmax()),
            f"is not a label that the model knows. It has {listed(column.categories)}, and "
            f"{counted(unknown.total(), 'row')} here have {listed(unknown)}. Spell them alike.",
        )
    return values


def class_factors(class_weight: Mapping[Any, float] | str, labels: list[str]) -> Any:
    """An estimator's `class_weight`, whose keys are indices into `labels`, from one by label."""
    if class_weight == "balanced":
        return class_weight
    if isinstance(class_weight, str):
        raise ValueError('The class weight must be "balanced", or a dict of a factor by label.')
    vocabulary, factors = Vocabulary(labels), dict.fromkeys(range(len(labels)), 1.0)
    for label, factor in class_weight.items():
        if (code := vocabulary.code(str(label))) < 0:
            raise DataError(
                f"--class-weight names {quoted(label)}. The labels are {listed(labels)}."
            )
        if not 0 <= factor < np.inf:
            raise ValueError(f"The weight of {quoted(label)} must be a number of 0 or more.")
        factors[code] = float(factor)
    return factors


def label_factors(class_weight: Mapping[Any, float] | str, names: list[str]) -> Any:
    """The same for a multi-label model, where a factor is for the rows that have that label."""
    factors = class_factors(class_weight, names)
    if isinstance(factors, str):
        return factors
    return [None if factor == 1 else {1: factor} for factor in factors.values()]
