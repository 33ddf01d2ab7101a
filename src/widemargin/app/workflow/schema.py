"""The columns that a model reads (`Schema`), and how they are found and converted in a new file."""

import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np
import scipy.sparse as sp

from widemargin.app.io.chunks import LABEL_COLUMN, Cells, Chunk, Reader
from widemargin.app.io.layout import name_key
from widemargin.app.io.options import ReadOptions
from widemargin.app.io.values import CellParser, Habits, factorise
from widemargin.core.arrays import Floats, Indices, Matrix
from widemargin.core.errors import DataError
from widemargin.core.persistence import table_part
from widemargin.core.text import counted, listed, quoted
from widemargin.saving.checks import require
from widemargin.saving.libsvm_rows import with_n_columns

# Only this many of a column's unseen categories are kept for the notes, so memory stays bounded.
MAX_UNSEEN_CATEGORIES = 20
WHOLE_NUMBER = re.compile(r"([-+]?)0{0,20}([0-9]+)([.,]00?)?")
DECIMAL_COMMA_NUMBER = re.compile(r"-?[0-9]+,[0-9]+")
# As a `first_index`: the LIBSVM file holds a kernel matrix, and index 0 is a row's serial number.
PRECOMPUTED_INDEX = -1
# A kernel's values may have been written with as few as four digits.
SYMMETRY_TOLERANCE = 1e-3


def word_key(word: str) -> str:
    """Normalise a category or a label, so that its spellings compare equal.

    Examples are Yes and yes; +1, 01 and 1.0; 2.5 and 2,5. Single letters keep their case, because
    codes often tell a from A.
    """
    word = unicodedata.normalize("NFKC", word)
    if whole := WHOLE_NUMBER.fullmatch(word):
        return whole[1].strip("+") + whole[2]
    if DECIMAL_COMMA_NUMBER.fullmatch(word):
        return word.replace(",", ".")
    return word.casefold() if len(word) > 1 else word


@table_part
@dataclass(frozen=True)
class Column:
    """One input column of a model. `kind` is "number", "date" or "category"."""

    name: str
    kind: str = "number"
    categories: list[str] = field(default_factory=list)

    def _check_loaded(self) -> None:
        """Raise a ModelFileError if a model file gave this column impossible fields."""
        are_strings = all(isinstance(text, str) for text in [self.name, *self.categories])
        require(self.kind in ("number", "date", "category") and are_strings, "a column")


@table_part
@dataclass(frozen=True)
class Schema:
    """The input that a model takes, before its preprocessing.

    Attributes
    ----------
    columns : list of Column
        The columns of X. Empty for a model of LIBSVM rows or of an array without names.
    width : int
        The number of columns of X.
    target : str or None
        The name of the target column.
    file_names : list of str
        All the columns of the training file, by whose order a file without a header is read.
        Empty if that was a LIBSVM file.
    habits : Habits
        The conventions of the training file.
    first_index : int
        The index of the first feature in a LIBSVM file, or -1 for a precomputed kernel.
    sparse : bool
        Whether LIBSVM rows stay sparse.
    """

    columns: list[Column]
    width: int
    target: str | None = LABEL_COLUMN
    file_names: list[str] = field(default_factory=list)
    habits: Habits = field(default_factory=Habits)
    first_index: int = 1
    sparse: bool = False

    @property
    def names(self) -> list[str]:
        """The names of the columns of X, or "feature 1" and so on if they have none."""
        numbered = (f"feature {k + self.first_index}" for k in range(self.width))
        return [column.name for column in self.columns] or list(numbered)

    @property
    def takes_file_as_it_is(self) -> bool:
        """Whether every column of the training file but the target is used, and as a number."""
        numeric = [column.name for column in self.columns if column.kind == "number"]
        return numeric == [name for name in self.file_names if name != self.target]

    @property
    def has_libsvm_indices(self) -> bool:
        """Whether the features were named by indices in a LIBSVM file, and not by position."""
        return not self.file_names

    @property
    def expected(self) -> list[str]:
        """The names that the header of a file for this model is likely to have."""
        return [*self.file_names, *([self.target] if self.target else [])]


def find_column(names: Sequence[str], wanted: str) -> int | None:
    """Return the index of the exact name, else of the only one with that `name_key`, else None."""
    if wanted in names:
        return names.index(wanted)
    similar = [k for k, name in enumerate(names) if name_key(name) == name_key(wanted)]
    return similar[0] if len(similar) == 1 else None


def column_index(file: str, names: Sequence[str], wanted: str | int) -> int:
    """Return the index of a column that the user gave by name, or by its number from 1."""
    wanted = str(wanted)
    index = find_column(names, wanted)
    if index is not None:
        return index
    if wanted.isascii() and wanted.isdecimal() and 0 < int(wanted) <= len(names):
        return int(wanted) - 1
    raise DataError(f"{file} has no column {quoted(wanted)}. Its columns are {listed(names)}.")


def column_values(column: Column, cells: Cells, parser: CellParser) -> Floats:
    """Convert cells to numbers, days since 1970 or category codes, with NaN for missing values."""
    if column.kind == "category":
        codes = category_codes(column.categories, cells)
        return np.where(parser.is_missing(cells), np.nan, codes)
    return parser.parse_dates(cells) if column.kind == "date" else parser.parse_numbers(cells)


def category_codes(categories: Sequence[str], cells: Cells) -> Indices:
    """Return each cell's index among the categories, or -1 if it is none of them."""
    known = {word_key(category): code for code, category in enumerate(categories)}
    texts, text_of_cell = factorise(cells.text)
    return np.array([known.get(word_key(text), -1) for text in texts], np.intp)[text_of_cell]


class SchemaMatcher:
    """Finds a schema's columns in a file, and converts the file's chunks to the model's X.

    It counts missing values, unseen categories and ignored features, for `notes`.

    Attributes
    ----------
    names : list of str
        The file's column names, taken from the training file if it has no header.
    target_index : int or None
        Which of them is the target, if any.
    """

    def __init__(self, schema: Schema, reader: Reader, options: ReadOptions) -> None:
        self._schema = schema
        self._reader = reader
        self._options = options
        self.parser = CellParser(options, reader.separator, schema.habits)
        self.names = reader.names if reader.has_header else self._names_by_position()
        target = LABEL_COLUMN if reader.is_libsvm else schema.target
        self.target_index = find_column(self.names, target or "")
        self._n_missing = Counter[str]()
        self._n_ignored = 0
        self._unseen: dict[str, Counter[str]] = defaultdict(Counter)
        self._matches = [] if reader.is_libsvm else self._match_columns()

    def _names_by_position(self) -> list[str]:
        """Name the columns of a file without a header, which may or may not have the target."""
        schema = self._schema
        n_columns = len(self._reader.names)
        if not schema.columns:
            if n_columns == schema.width + 1 and schema.target:
                return [*self._reader.names[:-1], schema.target]
            return self._reader.names
        without_target = [name for name in schema.file_names if name != schema.target]
        for names in (schema.file_names, without_target):
            if len(names) == n_columns:
                self._reader.decisions.append("columns in the order of the training file")
                return names
        raise DataError(
            f"{self._reader.file} has no header and {counted(n_columns, 'column')}, where the "
            f"training file had {len(schema.file_names)}. Add a header, so that they can be "
            "matched by name."
        )

    def _match_columns(self) -> list[tuple[Column, int]]:
        """Pair each column of the model with its index in the file."""
        file = self._reader.file
        if not self._schema.columns:
            indices = [k for k in range(len(self.names)) if k != self.target_index]
            if len(indices) != self._schema.width:
                raise DataError(
                    f"{file} has {counted(len(indices), 'feature')}, and the model takes "
                    f"{self._schema.width}. Name any label column {quoted(self._schema.target)}."
                )
            first = self.names[indices[0]]
            if (
                self._schema.has_libsvm_indices
                and first == f"feature {1 - self._schema.first_index}"
            ):
                raise DataError(
                    f"{file} starts at {quoted(first)}, and the model at index "
                    f"{self._schema.first_index}. Use the LIBSVM file itself."
                )
            return [(Column(self.names[k]), k) for k in indices]
        found = [(column, find_column(self.names, column.name)) for column in self._schema.columns]
        if absent := [column.name for column, index in found if index is None]:
            raise DataError(
                f"{file} lacks {listed(absent)}, which the model needs. Its columns are "
                f"{listed(self.names)}."
            )
        return [(column, index) for column, index in found if index is not None]

    def features(self, chunk: Chunk, keep_extra_features: bool = False) -> Matrix:
        """Return the chunk as X, of shape (n_rows, schema.width).

        With `keep_extra_features`, LIBSVM rows keep the features that the model lacks, at the end.
        """
        if chunk.pairs is not None:
            return self._libsvm_features(chunk, keep_extra_features)
        self.parser.infer_decimal_mark(
            chunk.columns[index] for column, index in self._matches if column.kind == "number"
        )
        X = np.empty((len(chunk.lines), len(self._matches)))
        for k, (column, index) in enumerate(self._matches):
            cells = chunk.columns[index]
            X[:, k] = values = column_values(column, cells, self.parser)
            self._n_missing[column.name] += int(np.isnan(values).sum())
            if column.kind == "category":
                self._count_unseen(column.name, cells.text.filter(values < 0).to_pylist())
        return X

    def _count_unseen(self, name: str, categories: list[str]) -> None:
        counts = self._unseen[name]
        for category in categories:
            has_room = category in counts or len(counts) < MAX_UNSEEN_CATEGORIES
            counts[category if has_room else "..."] += 1

    def _libsvm_features(self, chunk: Chunk, keep_extra_features: bool) -> Matrix:
        schema = self._schema
        if schema.columns and not schema.takes_file_as_it_is:
            raise DataError(
                f"{self._reader.file} is LIBSVM text, and the model needs named columns."
            )
        X, outside = self._known_and_other_features(chunk)
        if keep_extra_features:
            return sp.hstack([X, outside], format="csr") if outside.nnz else X
        self._n_ignored += outside.nnz
        return X if schema.sparse else X.toarray()

    def _known_and_other_features(self, chunk: Chunk) -> tuple[Matrix, Matrix]:
        """The model's columns, and those with an index before its first or after its last."""
        schema, given = self._schema, self._options.first_index
        if schema.has_libsvm_indices and schema.first_index == 1:
            others, X = with_n_columns(chunk.pairs, 1), sp.csr_array(chunk.pairs[:, 1:])
        else:
            is_fixed = schema.has_libsvm_indices or schema.first_index == PRECOMPUTED_INDEX
            X = libsvm_features(chunk, schema.first_index if is_fixed or given is None else given)
            others = sp.csr_array((X.shape[0], 0))
        if X.shape[1] > schema.width:
            others = sp.hstack([X[:, schema.width :], others], format="csr")
        return with_n_columns(X, schema.width), others

    def notes(self) -> list[str]:
        """Report the missing values, unseen categories and ignored features so far."""
        notes = [
            f"{quoted(name)}: {counted(n_missing, 'missing value')} filled."
            for name, n_missing in self._n_missing.items()
            if n_missing
        ]
        notes += [
            f"{quoted(name)}: {counted(seen.total(), 'cell')} of unseen categories: {listed(seen)}."
            for name, seen in self._unseen.items()
            if seen
        ]
        if self._n_ignored:
            ignored = counted(self._n_ignored, "value")
            notes.append(f"{ignored} ignored, of features that the model does not have.")
        given = self._options.first_index
        if self._schema.has_libsvm_indices and given not in (None, self._schema.first_index):
            notes.append("--first-index changed nothing: an index is one feature in every file.")
        return notes


def libsvm_features(chunk: Chunk, first_index: int) -> Matrix:
    """Return LIBSVM rows as a CSR matrix whose column 0 is the file's index `first_index`.

    With PRECOMPUTED_INDEX, index 0 holds each row's serial number and is dropped.
    """
    pairs = chunk.pairs
    if first_index == PRECOMPUTED_INDEX:
        return sp.csr_array(pairs[:, 1:])
    if first_index and not pairs.indices.all():
        row = np.searchsorted(pairs.indptr, pairs.indices.argmin(), side="right") - 1
        raise DataError(
            f"{chunk.columns[0].file}, line {chunk.lines[row]}: there is an index 0, and features "
            "are counted from 1 here. Pass --first-index 0 if this file counts from 0."
        )
    shape = pairs.shape[0], max(pairs.shape[1] - first_index, 1)
    return sp.csr_array((pairs.data, pairs.indices - first_index, pairs.indptr), shape)


def in_serial_order(chunk: Chunk) -> Chunk | None:
    """The rows of a precomputed kernel, sorted by the serial numbers at index 0. Else None.

    LIBSVM allows its lines in any order. Out of order, only symmetry tells them from features.
    """
    pairs, n_samples = chunk.pairs, len(chunk.lines)
    serials, n_columns = pairs.data[pairs.indices == 0], pairs.shape[1] - 1
    is_serial = (serials == np.round(serials)) & (serials >= 1) & (serials <= n_columns)
    if len(np.unique(serials[is_serial])) != n_samples:
        return None
    if n_columns == n_samples and (np.diff(serials) > 0).all():
        return chunk
    kernel = pairs[:, serials.astype(np.intp)]
    if (
        not kernel.diagonal().any()
        or abs(kernel - kernel.T).max() > SYMMETRY_TOLERANCE * abs(kernel).max()
    ):
        return None
    if n_columns > n_samples:
        raise DataError(
            f"{chunk.columns[0].file} is a precomputed kernel with only {n_samples:,} of its "
            f"{n_columns:,} rows. Training needs them all, or a kernel of these rows alone."
        )
    return chunk.take(np.argsort(serials))
