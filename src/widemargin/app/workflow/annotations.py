"""The columns that say how rows are split and counted: their group, their time and their weight."""

import re
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from widemargin.app.io.chunks import Cells, Chunk
from widemargin.app.io.dates import start_of_period
from widemargin.app.io.kinds import factorise
from widemargin.app.io.values import CellParser
from widemargin.app.workflow.schema import Column, Schema, column_values, find_column
from widemargin.app.workflow.spellings import collect_words, word_key
from widemargin.core.arrays import Array, Floats, Indices, Mask
from widemargin.core.text import quoted

# The score's spread resamples this many blocks of time. Few and long ones keep slow drifts whole.
TIME_BLOCKS = 10
# Such as 05.2022 and 31012022; and such as 20120119, which may also match that.
YEAR_LAST_NUMBER = re.compile(r"([01]?\d\.|[0-3]?\d[0-3]\d)(19|20)\d\d")
YEAR_FIRST_NUMBER = re.compile(r"(19|20)\d\d(0[1-9]|1[0-2])\d\d")


class Annotations(NamedTuple):
    """Each is None, or has an entry per row. A time is a number, or days since 1970."""

    groups: Array | None = None
    times: Floats | None = None
    weights: Floats | None = None

    def take(self, rows: Indices | Mask) -> "Annotations":
        return Annotations(*(None if each is None else each[rows] for each in self))

    def dependent_rows(self) -> Indices | None:
        """A number for each row, shared by rows that are not independent. None if all are."""
        if self.groups is not None:
            return np.unique(self.groups, return_inverse=True)[1]
        return None if self.times is None else time_blocks(self.times, TIME_BLOCKS)


def time_blocks(times: Floats, n_blocks: int) -> Indices:
    """Number the rows by consecutive periods of about equal size. Equal times stay together."""
    n_earlier = np.searchsorted(np.sort(times), times)
    return np.unique(n_earlier * n_blocks // len(times), return_inverse=True)[1]


def read_annotations(
    schema: Schema, names: Sequence[str], chunk: Chunk, parser: CellParser
) -> Annotations:
    """Those that the schema names, and that are among the chunk's columns, which have `names`."""
    found = []
    for name, read in (schema.group, _groups), (schema.time, _times), (schema.weight, _weights):
        index = None if name is None else find_column(names, name)
        found.append(None if index is None else read(chunk.columns[index], parser))
    return Annotations(*found)


def _groups(cells: Cells, parser: CellParser) -> Array:
    _refuse(cells, parser.is_missing(cells), "names no group. Fill it in, or delete the row.")
    texts, codes = factorise(cells.text)
    words = collect_words(cells, parser.case)
    # A key names a group alike in every file. Groups that share one keep their own spellings.
    n_groups = Counter(map(word_key, words.counts))
    names = {
        word: word if n_groups[word_key(word)] > 1 else word_key(word) for word in words.counts
    }
    return np.array([names[words.strays.get(text, text)] for text in texts], object)[codes]


def _times(cells: Cells, parser: CellParser) -> Floats:
    texts, codes = factorise(cells.text)
    if all(map(YEAR_LAST_NUMBER.fullmatch, texts)) and not all(map(YEAR_FIRST_NUMBER.match, texts)):
        raise cells.error(0, "looks like a date, but sorts as a number. Write it as 2024-01-31.")
    kind = parser.infer_kind(cells)
    if kind == "category":
        times = np.array(list(map(start_of_period, texts)), np.float64)[codes]
        if np.isnan(times).all():
            raise cells.column_error(
                "--time needs dates, such as 2024-01-31, or numbers. The first cell is "
                f"{quoted(texts[0])}."
            )
    else:
        times = column_values(Column(cells.name, kind), cells, parser)
    _refuse(cells, np.isnan(times), "is no time. Fill it in, or delete the row.")
    return times


def _weights(cells: Cells, parser: CellParser) -> Floats:
    if cells.is_time:
        raise cells.column_error("a weight has no unit. Convert these durations to numbers.")
    weights = parser.parse_numbers(cells)
    _refuse(cells, ~(weights >= 0), "is no weight. Write 0 or more; 0 leaves the row out.")
    if not weights.any():
        raise cells.column_error("every weight is 0.")
    return weights


def _refuse(cells: Cells, is_faulty: Mask, problem: str) -> None:
    if is_faulty.any():
        raise cells.error(int(is_faulty.argmax()), problem)
