"""The columns that a model reads (`Schema`), and how their cells become numbers."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np
import pyarrow as pa
import scipy.sparse as sp

from widemargin.app.io.chunks import LABEL_COLUMN, Cells, Chunk
from widemargin.app.io.layout import name_key
from widemargin.app.io.values import CellParser, Habits
from widemargin.app.workflow.spellings import KEYS, Vocabulary
from widemargin.core.arrays import Array, Floats, Indices, Matrix
from widemargin.core.errors import DataError
from widemargin.core.persistence import table_part
from widemargin.core.text import listed, quoted
from widemargin.data.rows import select_columns
from widemargin.saving.checks import require
from widemargin.saving.libsvm_rows import MAX_FEATURE_INDEX

KINDS = "number", "date", "time", "category", "text"
# As a `first_index`: the LIBSVM file holds a kernel matrix, and index 0 is a row's serial number.
PRECOMPUTED_INDEX = -1
# A kernel's values may have been written with as few as four digits.
SYMMETRY_TOLERANCE = 1e-3


@table_part
@dataclass(frozen=True)
class Column:
    """One column of a model's input.

    Attributes
    ----------
    kind : {"number", "date", "time", "category", "text"}
        A date counts in days since 1970. A time, which is one of day or a duration, in seconds.
    case, strays
        How other spellings are matched to the categories: see `Vocabulary`.
    """

    name: str
    kind: str = "number"
    categories: list[str] = field(default_factory=list)
    case: str | None = None
    strays: dict[str, str] | None = None

    @property
    def takes_bare_numbers(self) -> bool:
        """Models of formats 1 and 2 took durations and periods so, without recording the unit."""
        are_counts = (category.lstrip("-").isdecimal() for category in self.categories)
        return self.kind == "number" or (bool(self.categories) and all(are_counts))

    def vocabulary(self, case: str | None = None) -> Vocabulary:
        """A `case` that the user gives for a later file replaces that of the training file."""
        is_own = case in (None, self.case)
        return Vocabulary(self.categories, case or self.case, self.strays if is_own else None)

    def _check_loaded(self) -> None:
        """Raise a ModelFileError if a model file gave this column impossible fields."""
        strays = self.strays or {}
        texts = [self.name, *self.categories, *strays, *strays.values()]
        are_strings = all(isinstance(text, str) for text in texts)
        require(self.kind in KINDS and self.case in KEYS and are_strings, "a column")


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
        The name of the target column. None if there is none, or there are several.
    file_names : list of str
        All the columns of the training file, by whose order a file without a header is read.
        Empty if that was a LIBSVM file.
    habits : Habits
        The conventions of the training file.
    first_index : int
        The index of the first feature in a LIBSVM file, or -1 for a precomputed kernel.
    sparse : bool
        Whether LIBSVM rows stay sparse.
    group, time, weight : str or None
        The names of the columns with each row's group, time and weight.
    serials : list of int or None
        For a precomputed kernel that was not trained on its lines 1 to n: the serial number of
        each training row, which is the index of its column in every file.
    has_late_column : bool
        Whether the training file's last column had no name, and nothing in its first rows.
    target_column : Column or None
        How the target was read, if it came from a file. Its `categories` are left to the model.
    outputs : list of Column or None
        For several targets or labels: one for each column of y. A label's categories are the values
        of a row without it and with it.
    """

    columns: list[Column]
    width: int
    target: str | None = LABEL_COLUMN
    file_names: list[str] = field(default_factory=list)
    habits: Habits = field(default_factory=Habits)
    first_index: int = 1
    sparse: bool = False
    group: str | None = None
    time: str | None = None
    weight: str | None = None
    serials: list[int] | None = None
    has_late_column: bool = False
    target_column: Column | None = None
    outputs: list[Column] | None = None

    def _check_loaded(self) -> None:
        """Raise a ModelFileError if a model file gave this schema impossible fields."""
        require(isinstance(self.target_column, Column | None), "the target's column")
        require(all(isinstance(each, Column) for each in self.outputs or ()), "a target's column")
        if self.serials is not None:
            are_indices = all(type(n) is int and 0 < n <= MAX_FEATURE_INDEX for n in self.serials)
            require(are_indices and len(self.serials) == self.width, "a serial number")

    def target_with(self, labels: list[str]) -> Column:
        """The target as a column: of these labels, or without any, of a regression's values."""
        column = self.target_column or Column(self.target or "", "category" if labels else "number")
        return replace(column, categories=labels)

    @property
    def output_names(self) -> list[str]:
        """The names of the columns of y. Empty if y is a vector."""
        return [column.name for column in self.outputs or ()]

    @property
    def target_names(self) -> list[str]:
        """The columns of a file that hold its targets."""
        return [self.target] if self.target else self.output_names

    @property
    def lists_labels(self) -> bool:
        """Whether one column lists each row's labels, as in LIBSVM's multi-label files."""
        return bool(self.target and self.outputs)

    @property
    def non_target_names(self) -> list[str]:
        """The other columns of the training file."""
        targets = set(self.target_names)
        return [name for name in self.file_names if name not in targets]

    @property
    def names(self) -> list[str]:
        """The names of the columns of X, or "feature 1" and so on if they have none."""
        numbered = (f"feature {k + self.first_index}" for k in range(self.width))
        return [column.name for column in self.columns] or list(numbered)

    @property
    def text_positions(self) -> list[int]:
        """The columns of X that hold free text. With any, X is an array of objects."""
        return [at for at, column in enumerate(self.columns) if column.kind == "text"]

    def blank_rows(self, n_rows: int) -> Array:
        """An X of zeros and empty texts."""
        texts = self.text_positions
        X = np.zeros((n_rows, self.width), object if texts else np.float64)
        if texts:
            X[:, texts] = ""
        return X

    @property
    def takes_file_as_it_is(self) -> bool:
        """Whether every column of the training file but the target is used, and as a number."""
        numeric = [column.name for column in self.columns if column.kind == "number"]
        return numeric == self.non_target_names and self.serials is None

    @property
    def has_libsvm_indices(self) -> bool:
        """Whether the features were named by indices in a LIBSVM file, and not by position."""
        return not self.file_names

    @property
    def expected(self) -> list[str]:
        """The names that the header of a file for this model is likely to have."""
        return [*self.file_names, *self.target_names]


def find_columns(names: Sequence[str], wanted: Sequence[str]) -> list[int | None]:
    """For each, the index of the exact name, else of the only one with that `name_key`, or None."""
    exact = {name: index for index, name in enumerate(names)}
    similar: dict[str, int | None] = {}
    if not all(name in exact for name in wanted):
        for index, key in enumerate(map(name_key, names)):
            similar[key] = None if key in similar else index
    return [exact[name] if name in exact else similar.get(name_key(name)) for name in wanted]


def find_column(names: Sequence[str], wanted: str) -> int | None:
    return names.index(wanted) if wanted in names else find_columns(names, [wanted])[0]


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
    """Convert cells to numbers, days, seconds or category codes, with NaN for missing values.

    A category that the column lacks gives -1. Free text gives zeros, which `with_texts` replaces.
    """
    if column.kind == "text":
        return np.zeros(len(cells.lines))
    if pa.types.is_temporal(cells.raw.type) and column.takes_bare_numbers:
        raise cells.column_error(
            "its cells are dates or durations, and the model takes plain numbers here, whose unit "
            "it does not know. Give numbers in the unit of the training data, or train again."
        )
    if column.kind == "time":
        return parser.parse_times(cells)
    if column.kind == "category":
        missing = parser.is_missing(replace(cells, declared=frozenset(column.categories)))
        return np.where(missing, np.nan, column.vocabulary(parser.case).codes(cells))
    return parser.parse_dates(cells) if column.kind == "date" else parser.parse_numbers(cells)


def with_texts(X: Floats, texts: Mapping[int, Cells]) -> Array:
    """Put free text into these columns of X, which makes it an array of objects."""
    rows = X.astype(object) if texts else X
    for at, cells in texts.items():
        rows[:, at] = cells.text.to_pylist()
    return rows


def libsvm_features(chunk: Chunk, first_index: int) -> Matrix:
    """Return LIBSVM rows as a CSR matrix whose column 0 is the file's index `first_index`."""
    pairs = chunk.pairs
    if first_index and not pairs.indices.all():
        row = np.searchsorted(pairs.indptr, pairs.indices.argmin(), side="right") - 1
        raise DataError(
            f"{chunk.columns[0].file}, line {chunk.lines[row]}: there is an index 0, and features "
            "are counted from 1 here. Pass --first-index 0 if this file counts from 0."
        )
    shape = pairs.shape[0], max(pairs.shape[1] - first_index, 1)
    return sp.csr_array((pairs.data, pairs.indices - first_index, pairs.indptr), shape)


def kernel_columns(chunk: Chunk, serials: Sequence[int]) -> Floats:
    """Each row's kernel values with the training rows of these serial numbers."""
    pairs, n_columns = chunk.pairs, chunk.pairs.shape[1] - 1
    # A sparse file leaves out zeros. One that writes every value has simply too few.
    is_dense = np.count_nonzero(pairs.indices) == n_columns * pairs.shape[0]
    if is_dense and 1 < n_columns < max(serials):
        raise DataError(
            f"{chunk.columns[0].file} has kernel values for {n_columns:,} training rows, and the "
            f"model needs that of row {max(serials):,}."
        )
    distinct, copy_of = np.unique(serials, return_inverse=True)
    return np.asarray(select_columns(pairs, distinct).toarray()[:, copy_of])


def kernel_rows(chunk: Chunk) -> tuple[Chunk, Indices] | None:
    """The rows of a precomputed kernel by their serial numbers, at index 0, and those. Else None.

    LIBSVM trains on any of a kernel's lines, in any order. Unless they are all there and in order,
    only symmetry tells them from rows of features.
    """
    pairs, n_columns = chunk.pairs, chunk.pairs.shape[1] - 1
    numbers = pairs.data[pairs.indices == 0]
    is_serial = (numbers == np.round(numbers)) & (numbers >= 1) & (numbers <= n_columns)
    if is_serial.sum() != len(chunk.lines):
        return None
    serials = numbers.astype(np.intp)
    if len(serials) == n_columns and (np.diff(serials) > 0).all():
        return chunk, serials
    distinct, firsts, copy_of = np.unique(serials, return_index=True, return_inverse=True)
    if len(distinct) < len(serials) and (pairs != pairs[firsts[copy_of]]).nnz:
        return None
    kernel = select_columns(pairs[firsts], distinct)
    asymmetry, size = abs(kernel - kernel.T).max(), abs(kernel).max()
    if len(distinct) < 2 or not kernel.diagonal().any() or asymmetry > SYMMETRY_TOLERANCE * size:
        return None
    order = np.argsort(serials, kind="stable")
    return chunk.take(order), serials[order]
