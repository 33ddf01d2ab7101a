"""The target column: whether it holds classes or amounts, and its labels as they were typed."""

from collections import Counter

import numpy as np

from widemargin.app.io.chunks import Cells
from widemargin.app.io.options import MOST_CLASSES
from widemargin.app.io.values import Interpreter, distinct
from widemargin.app.workflow.schema import codes_among, word_key
from widemargin.core.arrays import Floats, Indices
from widemargin.core.errors import DataError
from widemargin.core.text import counted, listed, quoted

CLASSIFICATION, REGRESSION, ONE_CLASS = "classification", "regression", "one-class"
# Up to this many whole numbers are classes. More are if each is frequent and none is far rarer
# than the commonest, as counts and prices are in their tails.
FEW_CLASSES, FEWEST_ROWS, MOST_IMBALANCE = 10, 5, 12
# Of two labels, these mean yes. Without one, the rarer is the positive class.
AFFIRMATIVE = frozenset(map(word_key, ["1", "yes", "y", "Y", "true", "T", "t", "positive", "+"]))


def infer_task(cells: Cells, interpreter: Interpreter) -> str:
    kind = interpreter.kind(cells)
    if kind == "date":
        raise DataError(f"The target, {quoted(cells.name)}, holds dates. Choose another --target.")
    is_few = (
        len(distinct(interpreter.sample(cells))[0]) <= 2
    )  # only then look at all, which is slow
    if kind == "category" or (is_few and len(distinct(cells.text)[0]) <= 2):
        return CLASSIFICATION
    values = interpreter.numbers(cells)
    levels, counts = np.unique(values[~np.isnan(values)], return_counts=True)
    if len(levels) <= 2:
        return CLASSIFICATION
    if (levels != np.round(levels)).any() or counts.mean() < 2:
        return REGRESSION
    is_even = counts.min() >= max(FEWEST_ROWS, counts.max() / MOST_IMBALANCE)
    is_few = len(levels) <= FEW_CLASSES or (is_even and len(levels) <= MOST_CLASSES)
    return CLASSIFICATION if is_few else REGRESSION


def commonest_spellings(cells: Cells) -> Counter[str]:
    """How often each word occurs, under the commonest of its spellings."""
    texts, codes = distinct(cells.text)
    counts, spellings, totals = np.bincount(codes), dict[str, str](), Counter[str]()
    for at in np.argsort(-counts, kind="stable"):
        totals[spellings.setdefault(word_key(texts[at]), texts[at])] += int(counts[at])
    return totals


def class_labels(cells: Cells, positive: str | None) -> list[str]:
    """In order: by value if they are numbers, and of two with the positive one last."""
    counts, name = commonest_spellings(cells), quoted(cells.name)
    if len(counts) > MOST_CLASSES:
        raise DataError(
            f"The target, {name}, has {len(counts):,} classes, and the limit is {MOST_CLASSES:,}. "
            "Choose another --target, or pass --task regression."
        )
    if len(counts) < 2:
        raise DataError(
            f"The target, {name}, has only the label {listed(counts)}. Choose another --target, "
            "or pass --task one-class."
        )
    labels = sorted(counts, key=_sort_key)
    if positive is None and len(labels) == 2:
        yes = [label for label in labels if word_key(label) in AFFIRMATIVE]
        positive = yes[0] if yes else min(labels[::-1], key=counts.__getitem__)
    if positive is None:
        return labels
    if len(labels) > 2 or word_key(positive) not in map(word_key, labels):
        raise DataError(f"--positive needs one of two labels, and they are {listed(labels)}.")
    return sorted(labels, key=lambda label: word_key(label) == word_key(positive))


def label_notes(cells: Cells, labels: list[str], y: Indices) -> list[str]:
    """What may be a slip of the pen."""
    others = [text for text in distinct(cells.text)[0] if text not in labels]
    single = [labels[code] for code in np.flatnonzero(np.bincount(y) == 1)]
    return [
        *[f"Read {listed(others)} as other spellings of the same labels."] * bool(others),
        *[f"Only one row has the label {listed(single)}. Check its spelling."] * bool(single),
    ]


def _sort_key(label: str) -> tuple[float, str]:
    try:
        return float(np.nan_to_num(float(label), nan=np.inf)), label
    except ValueError:
        return np.inf, label


def target_values(cells: Cells, labels: list[str], interpreter: Interpreter) -> Floats:
    """Amounts, or positions among the labels if there are any. NaN where the target is missing."""
    if not labels:
        return interpreter.numbers(cells)
    codes, missing = codes_among(labels, cells), interpreter.is_missing(cells)
    if (unknown := (codes < 0) & ~missing).any():
        words = commonest_spellings(cells.take(np.flatnonzero(unknown)))
        raise cells.error(
            int(unknown.argmax()),
            f"is not a label that the model knows. It has {listed(labels)}, and "
            f"{counted(words.total(), 'row')} here have {listed(words)}. Spell them alike.",
        )
    return np.where(codes < 0, np.nan, codes)
