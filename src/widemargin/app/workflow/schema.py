"""Which columns a model reads, and how a file's cells become its numbers."""

import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np
import scipy.sparse as sp

from widemargin.app.io.chunks import LABEL, Cells, Chunk, Reader, with_width
from widemargin.app.io.layout import name_key
from widemargin.app.io.options import ReadOptions
from widemargin.app.io.values import Habits, Interpreter, distinct
from widemargin.core.arrays import Floats, Indices, Matrix
from widemargin.core.errors import DataError
from widemargin.core.text import counted, listed, quoted

MOST_REMEMBERED = 20
WHOLE_NUMBER = re.compile(r"([-+]?)0{0,20}([0-9]+)([.,]00?)?")
DECIMAL_NUMBER = re.compile(r"-?[0-9]+,[0-9]+")
# In the place of a first index: the file holds a kernel matrix, and index 0 numbers its rows.
PRECOMPUTED = -1


def word_key(word: str) -> str:
    """Equal for one category or label in other spellings: Yes and yes; +1, 01 and 1.0; 2.5 and 2,5.

    Single letters keep their case, which codes use.
    """
    word = unicodedata.normalize("NFKC", word)
    if whole := WHOLE_NUMBER.fullmatch(word):
        return whole[1].strip("+") + whole[2]
    if DECIMAL_NUMBER.fullmatch(word):
        return word.replace(",", ".")
    return word.casefold() if len(word) > 1 else word


@dataclass(frozen=True)
class Column:
    """`kind` is "number", "date" or "category"."""

    name: str
    kind: str = "number"
    categories: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class Schema:
    """A model's input has a value for each of `columns`, and a category as its position.

    A model of LIBSVM rows, or of a bare array, has no `columns` but a `width`. `file_names` has all
    the columns of the training file, by which one without a header is read.
    """

    columns: list[Column]
    width: int
    target: str | None = LABEL
    file_names: list[str] = field(default_factory=list)
    habits: Habits = field(default_factory=Habits)
    first_index: int = 1
    sparse: bool = False

    @property
    def names(self) -> list[str]:
        numbered = (f"feature {k + self.first_index}" for k in range(self.width))
        return [column.name for column in self.columns] or list(numbered)

    @property
    def takes_file_as_it_is(self) -> bool:
        """Whether every column but the target is used, and as a number."""
        numbers = [column.name for column in self.columns if column.kind == "number"]
        return numbers == [name for name in self.file_names if name != self.target]

    @property
    def expected(self) -> list[str]:
        return [*self.file_names, *([self.target] if self.target else [])]


def find_column(names: Sequence[str], wanted: str) -> int | None:
    if wanted in names:
        return names.index(wanted)
    alike = [at for at, name in enumerate(names) if name_key(name) == name_key(wanted)]
    return alike[0] if len(alike) == 1 else None


def column_at(file: str, names: Sequence[str], wanted: str | int) -> int:
    """By name, or by number from 1."""
    at = find_column(names, wanted := str(wanted))
    if at is None and wanted.isascii() and wanted.isdecimal() and 0 < int(wanted) <= len(names):
        return int(wanted) - 1
    if at is None:
        raise DataError(f"{file} has no column {quoted(wanted)}. Its columns are {listed(names)}.")
    return at


def column_values(column: Column, cells: Cells, interpreter: Interpreter) -> Floats:
    """NaN where a cell is missing, and -1 for a category that the column does not have."""
    if column.kind != "category":
        return interpreter.days(cells) if column.kind == "date" else interpreter.numbers(cells)
    codes = codes_among(column.categories, cells)
    return np.where(interpreter.is_missing(cells), np.nan, codes)


def codes_among(words: Sequence[str], cells: Cells) -> Indices:
    """Each cell's position among the words, or -1."""
    known, (texts, codes) = (
        {word_key(word): k for k, word in enumerate(words)},
        distinct(cells.text),
    )
    return np.array([known.get(word_key(text), -1) for text in texts], np.intp)[codes]


class Matcher:
    """Reads a file as a schema says, and keeps count of what it had to make do with."""

    def __init__(self, schema: Schema, reader: Reader, options: ReadOptions) -> None:
        self._schema, self._reader, self._options = schema, reader, options
        self.interpreter = Interpreter(options, reader.separator, schema.habits)
        self.names = reader.names if reader.has_header else self._names_by_position()
        self.target = find_column(self.names, LABEL if reader.has_pairs else schema.target or "")
        self._gaps, self._beyond = Counter[str](), 0
        self._unseen: dict[str, Counter[str]] = defaultdict(Counter)
        self._places = [] if reader.has_pairs else self._matched()

    def _names_by_position(self) -> list[str]:
        schema, count = self._schema, len(self._reader.names)
        if not schema.columns:
            labelled = count == schema.width + 1 and schema.target
            return [*self._reader.names[:-1], labelled] if labelled else self._reader.names
        unlabelled = [name for name in schema.file_names if name != schema.target]
        for names in (schema.file_names, unlabelled):
            if len(names) == count:
                self._reader.decisions.append("columns in the order of the training file")
                return names
        raise DataError(
            f"{self._reader.file} has no header and {counted(count, 'column')}, where the training "
            f"file had {len(schema.file_names)}. Add a header, so that they can be matched by name."
        )

    def _matched(self) -> list[tuple[Column, int]]:
        columns, file = self._schema.columns, self._reader.file
        if not columns:
            places = [at for at in range(len(self.names)) if at != self.target]
            if len(places) != self._schema.width:
                raise DataError(
                    f"{file} has {counted(len(places), 'feature')}, and the model takes "
                    f"{self._schema.width}. Name any label column {quoted(self._schema.target)}."
                )
            return [(Column(self.names[at]), at) for at in places]
        found = [(column, find_column(self.names, column.name)) for column in columns]
        if lacking := [column.name for column, at in found if at is None]:
            raise DataError(
                f"{file} lacks {listed(lacking)}, which the model needs. Its columns are "
                f"{listed(self.names)}."
            )
        return [(column, at) for column, at in found if at is not None]

    def features(self, chunk: Chunk, any_width: bool = False) -> Matrix:
        if chunk.pairs is not None:
            return self._from_pairs(chunk, any_width)
        self.interpreter.settle_decimal(
            chunk.columns[at] for column, at in self._places if column.kind == "number"
        )
        X = np.empty((len(chunk.lines), len(self._places)))
        for k, (column, at) in enumerate(self._places):
            X[:, k] = values = column_values(column, chunk.columns[at], self.interpreter)
            self._gaps[column.name] += int(np.isnan(values).sum())
            if column.kind == "category":
                self._remember(column.name, chunk.columns[at].text.filter(values < 0).to_pylist())
        return X

    def _remember(self, name: str, words: list[str]) -> None:
        seen = self._unseen[name]
        for word in words:
            seen[word if word in seen or len(seen) < MOST_REMEMBERED else "..."] += 1

    def _from_pairs(self, chunk: Chunk, any_width: bool) -> Matrix:
        schema, first = self._schema, self._options.first_index
        if schema.columns and not schema.takes_file_as_it_is:
            raise DataError(
                f"{self._reader.file} is LIBSVM text, and the model needs named columns."
            )
        X = features_of_pairs(chunk, schema.first_index if first is None else first)
        if any_width:
            return with_width(X, max(schema.width, X.shape[1]))
        self._beyond += int((X.indices >= schema.width).sum())
        X = with_width(X, schema.width)
        return X if schema.sparse else X.toarray()

    def notes(self) -> list[str]:
        notes = [
            f"{quoted(name)}: {counted(n, 'gap')} filled." for name, n in self._gaps.items() if n
        ]
        notes += [
            f"{quoted(name)}: {counted(seen.total(), 'cell')} of unseen categories: {listed(seen)}."
            for name, seen in self._unseen.items()
            if seen
        ]
        beyond = f"{counted(self._beyond, 'value')} ignored, of features past the model's last."
        return notes + [beyond] * bool(self._beyond)


def features_of_pairs(chunk: Chunk, first_index: int) -> Matrix:
    """A CSR matrix whose first column is that index. Index 0 of a precomputed kernel, the row's
    serial number, is dropped: pass PRECOMPUTED for such a file."""
    pairs = chunk.pairs
    if first_index == PRECOMPUTED:
        return sp.csr_array(pairs[:, 1:])
    if first_index and not pairs.indices.all():
        row = np.searchsorted(pairs.indptr, pairs.indices.argmin(), side="right") - 1
        raise DataError(
            f"{chunk.columns[0].file}, line {chunk.lines[row]}: there is an index 0, and features "
            "are counted from 1 here. Pass --first-index 0 if this file counts from 0."
        )
    shape = pairs.shape[0], max(pairs.shape[1] - first_index, 1)
    return sp.csr_array((pairs.data, pairs.indices - first_index, pairs.indptr), shape)
