"""What every file format is read into: a `Reader` that yields `Chunk`s of uninterpreted rows."""

import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence, Set
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from typing import Any, TypeAlias

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from widemargin.app.io.times import NANOSECONDS_PER, time_text
from widemargin.core.arrays import Indices, Mask
from widemargin.core.errors import DataError
from widemargin.core.lazy import cached_property
from widemargin.core.text import counted, printable, quoted
from widemargin.saving.libsvm_rows import stack_rows

# A row's line number and its cells.
Record: TypeAlias = tuple[int, list[str]]

# The name under which a LIBSVM file's labels appear as a column.
LABEL_COLUMN = "label"
# Conventions that hold for a whole table are inferred from about three times this many columns.
SAMPLED_COLUMNS = 30
CELLS_PER_CHUNK = 2**18
# Each column of a chunk is an object, which a wide table must not have for every few cells.
FEWEST_ROWS_PER_CHUNK = 256
NESTED = "lists or records"


def rows_per_chunk(names: list[str]) -> int:
    return max(CELLS_PER_CHUNK // len(names), FEWEST_ROWS_PER_CHUNK)


@contextmanager
def as_data_error(file: str, kind: str) -> Iterator[None]:
    """Turn any error of the library that reads this kind of file into a DataError."""
    try:
        with warnings.catch_warnings(action="ignore", category=UserWarning):
            yield
    except (DataError, KeyboardInterrupt, SystemExit):
        raise
    except BaseException as error:  # a damaged file can raise anything, even a panic of Rust
        raise DataError(f"{file} is not a readable {kind}: {printable(error)}") from None


def to_mask(flags: Any) -> Mask:
    """Convert an Arrow array of booleans to NumPy."""
    return np.asarray(flags, np.bool_)


@dataclass(frozen=True)
class Cells:
    """The cells of one column.

    Attributes
    ----------
    raw : Arrow array
        Of strings, or of the type that a Parquet file or a frame gives the column.
    lines : array of int
        Each cell's line number.
    is_typed : array of bool, or None
        Where a column has cells of several types, as in a workbook, `raw` has them all as text.
        This marks those that were numbers, and so are in Python's spelling and not the file's.
    declared : set of str
        The values that the source lists for the column, as ARFF and a pandas categorical do.
    unreadable : str
        What the cells are, such as "complex numbers", if using them is an error.
    """

    file: str
    name: str
    raw: Any
    lines: Indices
    is_typed: Mask | None = None
    declared: frozenset[str] = frozenset()
    unreadable: str = ""

    @property
    def is_text(self) -> bool:
        return bool(self.raw.type == pa.string()) and not self.unreadable

    @property
    def is_numeric(self) -> bool:
        kind = self.raw.type
        return bool(
            pa.types.is_integer(kind) or pa.types.is_floating(kind) or pa.types.is_decimal(kind)
        )

    @property
    def is_stored_as_number(self) -> Mask:
        """For each cell, whether it has a value but no spelling of its own."""
        return np.full(len(self.lines), self.is_numeric) if self.is_typed is None else self.is_typed

    @property
    def is_time(self) -> bool:
        """Whether the column's type is that of durations or of times of day."""
        return bool(pa.types.is_duration(self.raw.type) or pa.types.is_time(self.raw.type))

    @property
    def ticks(self) -> Any:
        """For a column that `is_time`: each cell as a count of its type's unit."""
        return self.raw.cast(pa.int32() if self.raw.type.bit_width == 32 else pa.int64())

    @cached_property
    def as_written(self) -> Any:
        """The cells as strings. Only a column that is used is converted, so any other may fail."""
        if self.is_time:  # Arrow's own text depends on the unit, and for a duration omits it
            ticks, unit = pc.unique(self.ticks).drop_null(), NANOSECONDS_PER[self.raw.type.unit]
            texts = pa.array([time_text(n * unit) for n in ticks.to_pylist()], pa.string())
            return texts.take(pc.index_in(self.ticks, ticks)).fill_null("")
        if not self.unreadable:
            with suppress(pa.ArrowException):
                return pc.cast(self.raw, pa.string()).fill_null("")
        content = NESTED if pa.types.is_nested(self.raw.type) else "not text or numbers"
        raise self.column_error(f"its cells are {self.unreadable or content}. Drop it.")

    @cached_property
    def text(self) -> Any:
        """The cells as strings, without surrounding whitespace."""
        return pc.utf8_trim_whitespace(self.as_written)

    def error(self, row: int, problem: str) -> DataError:
        """Return an error that names the file, line, column and content of a cell."""
        location = f"{self.file}, line {self.lines[row]}, column {quoted(self.name)}"
        return DataError(f"{location}: {quoted(self.text[int(row)].as_py())} {problem}")

    def column_error(self, problem: str) -> DataError:
        return DataError(f"{self.file}, column {quoted(self.name)}: {problem}")

    def is_filled(self) -> Mask:
        if self.unreadable:
            return np.ones(len(self.lines), np.bool_)
        return to_mask(pc.not_equal(self.text, "") if self.is_text else self.raw.is_valid())

    def take(self, rows: Indices) -> "Cells":
        is_typed = None if self.is_typed is None else self.is_typed[rows]
        return replace(self, raw=self.raw.take(rows), lines=self.lines[rows], is_typed=is_typed)


@dataclass(frozen=True)
class Chunk:
    """Consecutive rows of a file, by column.

    For a LIBSVM file the one column is the label, and `pairs` holds the features: a CSR matrix
    whose columns are the file's own indices.
    """

    columns: Sequence[Cells]
    pairs: Any = None

    @property
    def lines(self) -> Indices:
        return self.columns[0].lines

    def has_data(self) -> Mask:
        """Return a mask that is False for each row whose cells are all empty."""
        has_data = np.full(len(self.lines), self.pairs is not None)
        for cells in self.columns:
            if has_data.all():
                break
            has_data |= cells.is_filled()
        return has_data

    def first_columns(self, count: int) -> "Chunk":
        return self if count == len(self.columns) else Chunk(self.columns[:count])

    def declaring(self, values: Mapping[int, frozenset[str]]) -> "Chunk":
        """The same rows, with the `declared` values of the columns at these indices."""
        columns = enumerate(self.columns)
        return Chunk([replace(c, declared=values[k]) if k in values else c for k, c in columns])

    def rewritten(self, rewrite: Callable[[Any], Any]) -> "Chunk":
        """For a chunk of text. `rewrite` maps an Arrow array of strings to another."""
        return Chunk([replace(cells, raw=rewrite(cells.raw)) for cells in self.columns])

    def filter(self, is_kept: Mask) -> "Chunk":
        return self if is_kept.all() else self.take(np.flatnonzero(is_kept))

    def sampled_columns(self) -> list[int]:
        """All the columns' indices; or of a wide table those at either end, and a few between."""
        n_columns = len(self.columns)
        if n_columns <= 3 * SAMPLED_COLUMNS:
            return list(range(n_columns))
        ends = *range(SAMPLED_COLUMNS), *range(n_columns - SAMPLED_COLUMNS, n_columns)
        return sorted({*ends, *range(0, n_columns, n_columns // SAMPLED_COLUMNS)})

    def take(self, rows: Indices) -> "Chunk":
        pairs = None if self.pairs is None else self.pairs[rows]
        return Chunk([cells.take(rows) for cells in self.columns], pairs)

    def followed_by(self, others: Sequence["Chunk"]) -> "Chunk":
        parts = [self, *others]
        lines = np.concatenate([part.lines for part in parts])
        columns = [join_cells(own, lines) for own in zip(*(p.columns for p in parts), strict=True)]
        return Chunk(columns, None if self.pairs is None else stack_rows([p.pairs for p in parts]))


@dataclass
class Reader:
    """An open data file: its column names, and an iterator over its rows that runs once.

    Attributes
    ----------
    decisions : list of str
        What was detected, for the user, such as "header on line 3". Reading the rows may add to it.
    row_labels, categorical : sets of int
        The columns that the file itself marks as the names of its rows, and as categories.
    n_spare : int
        How many of the last columns have no name, and nothing in the first rows. They come from a
        separator at the end of each line, unless later rows fill them.
    """

    file: str
    names: list[str]
    has_header: bool
    chunks: Iterator[Chunk]
    decisions: list[str] = field(default_factory=list)
    separator: str = ","
    is_libsvm: bool = False
    row_labels: Set[int] = frozenset()
    categorical: Set[int] = frozenset()
    n_spare: int = 0

    def summary(self, n_rows: int, more_decisions: Sequence[str] = ()) -> str:
        """Return a sentence on what was read, and how."""
        decisions = ", ".join([*self.decisions, *more_decisions])
        how = f": {decisions}" if decisions else ""
        return f"Read {counted(n_rows, 'row')} from {self.file}{how}."

    def read_all(self) -> Chunk:
        """Return all the rows that are not empty, as one chunk."""
        parts = [chunk.filter(chunk.has_data()) for chunk in self.chunks]
        if not sum(len(part.lines) for part in parts):
            raise DataError(f"{self.file} has no rows of data.")
        return parts[0].followed_by(parts[1:])

    def read_filled(self) -> Chunk:
        """`read_all`, without any last spare columns that stay empty. They leave `names` too."""
        chunk, n_columns = self.read_all(), len(self.names)
        while self.n_spare and not chunk.columns[n_columns - 1].is_filled().any():
            self.n_spare, n_columns = self.n_spare - 1, n_columns - 1
        self.names = self.names[:n_columns]
        return chunk.first_columns(n_columns)


def join_cells(parts: Sequence[Cells], lines: Indices) -> Cells:
    """Join the consecutive pieces of a column."""
    masks = [part.is_typed for part in parts if part.is_typed is not None]
    return replace(
        max(parts, key=lambda part: part.unreadable),
        raw=concatenate([part.raw for part in parts]),
        lines=lines,
        is_typed=np.concatenate(masks) if masks else None,
        declared=frozenset[str]().union(*(part.declared for part in parts)),
    )


def concatenate(arrays: list[Any]) -> Any:
    """Join Arrow arrays of one type, chunked or not, without copying them."""
    pieces = [piece for array in arrays for piece in getattr(array, "chunks", [array])]
    return pa.chunked_array(pieces, arrays[0].type)


def columns_of(rows: list[list[str]], names: list[str]) -> list[Sequence[str]]:
    return list(zip(*rows, strict=True)) if rows else [()] * len(names)


def whole_rows(file: str, names: list[str], records: list[Record]) -> list[list[str]]:
    """A row of the wrong length is an error, unless it is all empty or its extra cells are."""
    n_columns = len(names)
    rows = []
    for line, cells in records:
        if len(cells) != n_columns:
            must_be_empty = cells[n_columns:] or cells
            if "".join(must_be_empty).strip():
                raise _row_length_error(file, names, line, cells)
            cells = (cells + [""] * n_columns)[:n_columns]
        rows.append(cells)
    return rows


def _row_length_error(file: str, names: list[str], line: int, cells: list[str]) -> DataError:
    if len(cells) > len(names):
        location = f"after column {quoted(names[-1])}"
    else:
        location = f"column {quoted(names[len(cells)])}"
    return DataError(
        f"{file}, line {line}, {location}: the row has {len(cells)} cells, and the table has "
        f"{len(names)} columns. Correct or delete the row; put quotes around a cell that holds the "
        "separator; or pass --sep or --skip-rows if the table was misread."
    )
