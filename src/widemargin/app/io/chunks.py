"""What every reader yields: some rows, with each cell still as it was typed."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import scipy.sparse as sp

from widemargin.core.arrays import Floats, Indices, Mask
from widemargin.core.errors import DataError
from widemargin.core.text import counted, quoted

# The name of a LIBSVM file's one column of text.
LABEL = "label"


def mask(flags: Any) -> Mask:
    return np.asarray(flags, np.bool_)


def plain_numbers(text: Any) -> Floats | None:
    """The values, if all are written as programs write them. That is much the fastest way."""
    with suppress(pa.ArrowInvalid):
        return np.asarray(pc.cast(text, pa.float64()))
    return None


@dataclass(frozen=True)
class Cells:
    """One column. `typed` is an Arrow array of strings, and `lines` has each one's place."""

    file: str
    name: str
    typed: Any
    lines: Indices

    @cached_property
    def text(self) -> Any:
        return pc.utf8_trim_whitespace(self.typed)

    def error(self, row: int, problem: str) -> DataError:
        place = f"{self.file}, line {self.lines[row]}, column {quoted(self.name)}"
        return DataError(f"{place}: {quoted(self.text[int(row)].as_py())} {problem}")

    def take(self, rows: Indices) -> "Cells":
        return Cells(self.file, self.name, self.typed.take(rows), self.lines[rows])


@dataclass(frozen=True)
class Chunk:
    """Rows of a LIBSVM file also have `pairs`: a CSR matrix with the file's indices."""

    columns: list[Cells]
    pairs: Any = None

    @property
    def lines(self) -> Indices:
        return self.columns[0].lines

    def is_filled(self) -> Mask:
        """False for a line of separators alone."""
        filled = np.full(len(self.lines), self.pairs is not None)
        for cells in self.columns:
            if filled.all():
                break
            filled |= mask(pc.not_equal(cells.text, ""))
        return filled

    def only(self, kept: Mask) -> "Chunk":
        if kept.all():
            return self
        rows = np.flatnonzero(kept)
        pairs = None if self.pairs is None else self.pairs[rows]
        return Chunk([cells.take(rows) for cells in self.columns], pairs)


@dataclass
class Reader:
    """An open data file. `decisions` says in words how it is being read."""

    file: str
    names: list[str]
    has_header: bool
    chunks: Iterator[Chunk]
    decisions: list[str] = field(default_factory=list)
    separator: str = ","
    has_pairs: bool = False

    def summary(self, rows: int, more: Sequence[str] = ()) -> str:
        decisions = ", ".join([*self.decisions, *more])
        return f"Read {counted(rows, 'row')} from {self.file}{': ' * bool(decisions)}{decisions}."

    def whole(self) -> Chunk:
        """All the rows that hold anything."""
        parts = [chunk.only(chunk.is_filled()) for chunk in self.chunks]
        if not sum(len(part.lines) for part in parts):
            raise DataError(f"{self.file} has no rows of data.")
        lines = np.concatenate([part.lines for part in parts])
        columns = [
            Cells(self.file, name, joined([part.columns[at].typed for part in parts]), lines)
            for at, name in enumerate(self.names)
        ]
        if parts[0].pairs is None:
            return Chunk(columns)
        return Chunk(columns, stacked([part.pairs for part in parts]))


def joined(arrays: list[Any]) -> Any:
    pieces = [piece for array in arrays for piece in getattr(array, "chunks", [array])]
    return pa.chunked_array(pieces, pa.string())


def stacked(matrices: Sequence[Any]) -> Any:
    width = max(matrix.shape[1] for matrix in matrices)
    return sp.vstack([with_width(matrix, width) for matrix in matrices], format="csr")


def with_width(matrix: Any, width: int) -> Any:
    """A CSR matrix with empty columns added, or its last ones dropped."""
    arrays = matrix.data, matrix.indices, matrix.indptr
    if width < matrix.shape[1]:
        kept = matrix.indices < width
        arrays = matrix.data[kept], matrix.indices[kept], np.append(0, kept.cumsum())[matrix.indptr]
    return sp.csr_array(arrays, (matrix.shape[0], width))


def chunk_of(file: str, names: list[str], arrays: Sequence[Any], lines: Indices) -> Chunk:
    return Chunk([Cells(file, *both, lines) for both in zip(names, arrays, strict=True)])


def chunk_of_records(file: str, names: list[str], records: list[tuple[int, list[str]]]) -> Chunk:
    """From each row's line and cells. Empty cells past the last column are no fault."""
    width, rows = len(names), []
    for line, cells in records:
        if len(cells) != width:
            is_empty = not "".join(cells[width if len(cells) > width else 0 :]).strip()
            if not is_empty:
                raise _ragged(file, names, line, cells)
            cells = (cells + [""] * width)[:width]
        rows.append(cells)
    columns = zip(*rows, strict=True) if rows else [()] * width
    lines = np.array([line for line, _ in records], np.intp)
    return chunk_of(file, names, [pa.array(column, pa.string()) for column in columns], lines)


def _ragged(file: str, names: list[str], line: int, cells: list[str]) -> DataError:
    place = (
        f"after column {quoted(names[-1])}"
        if len(cells) > len(names)
        else f"column {quoted(names[len(cells)])}"
    )
    return DataError(
        f"{file}, line {line}, {place}: the row has {len(cells)} cells, and the table has "
        f"{len(names)} columns. Mend or delete the row; put quotes around a cell that holds the "
        "separator; or pass --sep or --skip-rows if the table was misread."
    )
