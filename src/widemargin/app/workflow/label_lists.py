"""A target whose cells list each row's labels, such as `1,3`, as in LIBSVM's multi-label files."""

from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from widemargin.app.io.chunks import Cells, to_mask
from widemargin.app.io.values import CellParser
from widemargin.app.workflow.schema import Column, Schema
from widemargin.app.workflow.spellings import collect_words
from widemargin.app.workflow.targets import (
    MULTI_LABEL,
    REGRESSION,
    TargetReading,
    left_out_notes,
    numbers_first,
)
from widemargin.core.arrays import Array, Floats, Indices, Mask
from widemargin.core.errors import DataError
from widemargin.core.text import counted, listed, quoted
from widemargin.saving.libsvm import MAX_CLASSES


def lists_labels(cells: Cells, task: str | None) -> bool:
    """Whether the labels of a LIBSVM training file are lists. Raise if they cannot be meant so."""
    if task == REGRESSION:
        refuse_label_lists(cells, "A regression needs one number, with a decimal point.")
    if task == REGRESSION or not _has_comma(cells).any():
        return False
    _refuse_decimal_commas(cells)
    return True


def refuse_label_lists(cells: Cells, cure: str) -> None:
    """For a single target, which would take 1,3 for one label or for the number 1.3."""
    if (is_list := _has_comma(cells)).any():
        raise cells.error(int(is_list.argmax()), f"is several labels. {cure}")


def _has_comma(cells: Cells) -> Mask:
    return to_mask(pc.match_substring(cells.text, ","))


def _refuse_decimal_commas(cells: Cells) -> None:
    """3,5 may be two labels or one number. But nobody lists labels as 3,05 or as 5,5."""
    if pc.any(pc.match_substring_regex(cells.text, ",.*,")).as_py():
        return
    for row in np.flatnonzero(_has_comma(cells)).tolist():
        whole, _, fraction = cells.text[row].as_py().partition(",")
        is_padded = fraction.startswith("0") and len(fraction) > len(whole)
        if fraction.isdecimal() and (is_padded or whole == fraction):
            raise cells.error(
                row,
                "looks like a number with a decimal comma. Write such numbers with a point; or if "
                "these are lists of labels, pass --task multi-label.",
            )


def listed_label(name: str) -> Column:
    """The output for one label. A row that does not list it has 0."""
    return Column(name, "category", ["0", "1"])


def read_label_lists(cells: Cells, parser: CellParser, positive: str | None) -> TargetReading:
    if positive is not None:
        raise DataError("--positive is for a target of two values, and this one lists labels.")
    items, rows, missing = _items(cells, parser)
    words = collect_words(items, parser.case)
    names = sorted(words.counts, key=numbers_first)
    if not 2 <= len(names) <= MAX_CLASSES:
        raise DataError(
            f"The target, {quoted(cells.name)}, lists {counted(len(names), 'label')}, and a "
            f"multi-label model takes from 2 to {MAX_CLASSES:,}. Check the target, and that commas "
            "separate its labels."
        )
    column = Column(cells.name, "category", names, words.case, words.strays or None)
    y = _indicators(rows, column.vocabulary().codes(items), len(missing), len(names))[~missing]
    notes = left_out_notes(cells, missing) + words.notes("labels")
    if n_bare := np.count_nonzero(~y.any(axis=1)):
        notes.append(f"Kept {counted(int(n_bare), 'row')} with an empty list, as having no label.")
    outputs = list(map(listed_label, names))
    return TargetReading(MULTI_LABEL, y, ~missing, replace(column, categories=[]), notes, outputs)


def listed_values(
    schema: Schema, cells: Cells, parser: CellParser
) -> tuple[Floats, dict[str, Indices]]:
    """Return y for the model's labels, and a column of 0 and 1 for each label that it lacks.

    A row of y is NaN if its target is missing. So are all, if no row lists anything: such a file
    is one to predict.
    """
    names, (items, rows, missing) = schema.output_names, _items(cells, parser)
    codes = schema.target_with(names).vocabulary(parser.case).codes(items)
    is_known = codes >= 0
    y = _indicators(rows[is_known], codes[is_known], len(missing), len(names)).astype(np.float64)
    y[missing | (len(rows) == 0)] = np.nan
    others = items.take(np.flatnonzero(~is_known))
    return y, _unknown_labels(others, rows[~is_known], len(missing), parser.case)


def _unknown_labels(
    items: Cells, rows: Indices, n_rows: int, case: str | None
) -> dict[str, Indices]:
    words = collect_words(items, case)
    names = sorted(words.counts, key=numbers_first)
    if len(names) > MAX_CLASSES:
        raise items.column_error(
            f"it lists {len(names):,} labels that the model does not know, such as "
            f"{listed(names[:2])}. Check that this file is meant for this model."
        )
    codes = Column("", "category", names, words.case, words.strays).vocabulary().codes(items)
    return dict(zip(names, _indicators(rows, codes, n_rows, len(names)).T, strict=True))


def _items(cells: Cells, parser: CellParser) -> tuple[Cells, Indices, Mask]:
    """Return a cell for each listed label, the row of each, and which rows lack their target.

    An empty cell is an empty list. Only a word such as NA is a missing one.
    """
    is_filled = to_mask(pc.not_equal(cells.text, ""))
    missing = np.zeros(len(is_filled), np.bool_)
    missing[is_filled] = parser.is_missing(cells.take(np.flatnonzero(is_filled)))
    lists = pc.split_pattern(cells.text, ",")
    rows = np.repeat(np.arange(len(missing)), np.asarray(pc.list_value_length(lists)))
    texts = pc.list_flatten(lists).cast(pa.string())
    items = Cells(cells.file, cells.name, texts, cells.lines[rows])
    kept = np.flatnonzero(items.is_filled() & ~missing[rows])
    return items.take(kept), rows[kept], missing


def _indicators(rows: Indices, codes: Indices, n_rows: int, n_labels: int) -> Indices:
    y = np.zeros((n_rows, n_labels), np.intp)
    y[rows, codes] = 1
    return y


def as_lists(names: list[str], y: Array) -> list[str]:
    """Each row of an indicator matrix as LIBSVM writes it, such as "1,3"."""
    labels = np.array(names, object)
    return [",".join(labels[row]) for row in y.astype(np.bool_)]
