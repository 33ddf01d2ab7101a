"""Several target columns of a table: numbers for one regression, or a label in each."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from widemargin.app.io.chunks import Cells
from widemargin.app.io.values import CellParser
from widemargin.app.workflow.schema import Column
from widemargin.app.workflow.spellings import Vocabulary, Words, collect_words, word_key
from widemargin.app.workflow.targets import (
    MULTI_LABEL,
    REGRESSION,
    TargetReading,
    class_labels,
    missing_targets,
    target_values,
)
from widemargin.core.arrays import Mask
from widemargin.core.errors import DataError
from widemargin.core.text import MAX_LISTED_ITEMS, counted, listed, quoted


class _Candidate(NamedTuple):
    """A target column's filled `cells`. `words` is None for over two distinct numbers."""

    cells: Cells
    kind: str
    words: Words | None

    @property
    def is_number(self) -> bool:
        return self.kind in ("number", "time")

    @property
    def is_label(self) -> bool:
        return self.words is not None and len(self.words.counts) == 2

    def content(self) -> str:
        """For a message."""
        name = quoted(self.cells.name)
        if self.words is None:
            return f"{name} has over two different numbers"
        return f"{name} has {counted(len(self.words.counts), 'value')}: {listed(self.words.counts)}"


def read_target_columns(
    columns: Sequence[Cells],
    are_nominal: Sequence[bool],
    parser: CellParser,
    task: str | None,
    positive: str | None,
) -> TargetReading:
    """The task and the labels follow from all of a column's cells, also in rows that are left out.

    Those are the rows that lack any target, since the outputs of a model share their rows.
    """
    gaps = np.column_stack([missing_targets(cells, parser) for cells in columns])
    candidates = [
        _candidate(cells.take(np.flatnonzero(~missing)), parser, is_nominal and task != REGRESSION)
        for cells, missing, is_nominal in zip(columns, gaps.T, are_nominal, strict=True)
    ]
    task, is_kept = _task_of_all(candidates, task), ~np.asarray(gaps.any(axis=1))
    if task == REGRESSION:
        outputs, notes = _number_columns(candidates)
    else:
        outputs, notes = _label_columns(candidates, positive)
    notes = _gap_notes(columns, gaps) + notes
    kept = (cells.take(np.flatnonzero(is_kept)) for cells in columns)
    y = np.column_stack([target_values(*pair, parser) for pair in zip(outputs, kept, strict=True)])
    y = y if task == REGRESSION else y.astype(np.intp)
    return TargetReading(task, y, is_kept, None, notes, outputs)


def _candidate(cells: Cells, parser: CellParser, is_nominal: bool) -> _Candidate:
    kind = "category" if is_nominal else parser.infer_kind(cells)
    if kind == "date":
        raise DataError(f"The target {quoted(cells.name)} holds dates. Leave that --target out.")
    if kind != "category":
        values = parser.parse_times(cells) if kind == "time" else parser.parse_numbers(cells)
        if np.isnan(values).any():
            raise cells.error(int(np.isnan(values).argmax()), "is not a number.")
        if len(np.unique(values)) > 2:
            return _Candidate(cells, kind, None)
    return _Candidate(cells, kind, collect_words(cells, parser.case))


def _task_of_all(candidates: list[_Candidate], task: str | None) -> str:
    """Raise unless one model can predict them all, by the user's `task` if there is one."""
    for each in candidates if task != REGRESSION else ():
        if each.words is not None and len(each.words.counts) == 1:
            raise DataError(
                f"The target {quoted(each.cells.name)} has only the value "
                f"{listed(each.words.counts)}, so there is nothing to learn. Leave that --target "
                "out; or if an empty cell means no, fill it in."
            )
    not_labels = [each for each in candidates if not each.is_label]
    not_numbers = [each for each in candidates if not each.is_number]
    if task != REGRESSION and not not_labels:
        return MULTI_LABEL
    if task in (None, REGRESSION) and not not_numbers:
        return REGRESSION
    # Numbers are at fault only beside words, so then the message shows both.
    words = not_numbers[:1] if all(each.is_number for each in not_labels) else []
    rule, faulty = "all be numbers, or each have two values", words + not_labels
    if task is not None:
        rule = "all be numbers" if task == REGRESSION else "each have two values"
        rule, faulty = f"{rule}, for {task}", not_numbers if task == REGRESSION else not_labels
    contents = list(dict.fromkeys(each.content() for each in faulty))[:MAX_LISTED_ITEMS]
    raise DataError(
        f"The targets {listed(each.cells.name for each in candidates)} cannot share a model: they "
        f"must {rule}. But {'; and '.join(contents)}. Train a model for each, and --drop the other "
        "targets; or correct any misspelt value."
    )


def _gap_notes(columns: Sequence[Cells], gaps: Mask) -> list[str]:
    is_lacking = gaps.any(axis=1)
    names = listed(
        cells.name for cells, missing in zip(columns, gaps.T, strict=True) if missing.any()
    )
    if is_lacking.all():
        raise DataError(
            f"{columns[0].file} has no row with every target: there are gaps in {names}. Train a "
            "model for each, and --drop the other targets."
        )
    if not is_lacking.any():
        return []
    return [
        f"Left out {counted(int(is_lacking.sum()), 'row')} without every target, from line "
        f"{columns[0].lines[is_lacking.argmax()]} on. The gaps are in {names}."
    ]


def _number_columns(candidates: list[_Candidate]) -> tuple[list[Column], list[str]]:
    notes = []
    if times := [each.cells.name for each in candidates if each.kind == "time"]:
        notes.append(f"Predicted in seconds: {listed(times)}.")
    if pairs := [each.cells.name for each in candidates if each.is_label]:
        notes.append(f"Predicted as numbers, although they have only two values: {listed(pairs)}.")
    return [Column(each.cells.name, each.kind) for each in candidates], notes


def _label_columns(
    candidates: list[_Candidate], positive: str | None
) -> tuple[list[Column], list[str]]:
    """Each column's categories are its negative value and its positive one."""
    spellings = [each.words for each in candidates if each.words is not None]
    columns, notes = [], []
    for each, words in zip(candidates, _with_pooled_counts(spellings), strict=True):
        values = class_labels(each.cells, words, positive if _has(words, positive) else None)
        columns.append(
            Column(each.cells.name, "category", values, words.case, words.strays or None)
        )
        notes += words.notes(f"values of {quoted(each.cells.name)}")
    if positive is not None and not any(_has(words, positive) for words in spellings):
        values = list(dict.fromkeys(value for words in spellings for value in words.counts))
        raise DataError(f"--positive needs a value of the targets, and they are {listed(values)}.")
    positives = listed(dict.fromkeys(column.categories[1] for column in columns))
    meaning = f"These values count as having a label: {positives}; --positive changes that."
    return columns, [*notes[:MAX_LISTED_ITEMS], meaning]


def _has(words: Words, value: str | None) -> bool:
    return value is not None and Vocabulary([*words.counts], strays=words.strays).code(value) >= 0


def _with_pooled_counts(spellings: list[Words]) -> list[Words]:
    """Count together the columns that have the same two values.

    The rarer value may become the positive one, which must not differ between such columns.
    """
    pools = defaultdict[frozenset[str], Counter[str]](Counter)
    own_pools = [pools[frozenset(map(word_key, words.counts))] for words in spellings]
    for words, pool in zip(spellings, own_pools, strict=True):
        pool.update({word_key(word): count for word, count in words.counts.items()})
    return [
        words._replace(counts=Counter({word: pool[word_key(word)] for word in words.counts}))
        for words, pool in zip(spellings, own_pools, strict=True)
    ]
