"""Splits delimited text into cells, for every reader of it.

Python's `csv` says what the cells are. Arrow only accelerates: it takes the blocks in which each
line is one whole row.

`csv` takes a quote at the start of a cell to open it, however many lines later the next one comes.
So a stray quote in a file whose writer did not quote would swallow rows without a word, and each
cell that spans lines is checked for that.
"""

import csv
import io
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import chain
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
from pyarrow import csv as arrow_csv

from widemargin.app.io.chunks import Cells, Chunk, Record, columns_of, whole_rows
from widemargin.app.io.numbers import looks_like_number
from widemargin.app.io.wide import WIDE_COLUMNS, WideChunk
from widemargin.core.arrays import Indices
from widemargin.core.errors import DataError
from widemargin.core.streams import TextStream

# The separator that stands for any run of spaces and tabs.
BLANKS = " "


class Dialect(NamedTuple):
    """`quotes` says whether a quote can enclose a cell, or is None if the lines must tell.

    `n_columns` is 0 until it is known.
    """

    separator: str
    quotes: bool | None = None
    n_columns: int = 0


class _QuoteError(ValueError):
    """A fault in the row that starts on this line."""

    def __init__(self, line: int, problem: str) -> None:
        super().__init__(problem)
        self.line = line


class Row(NamedTuple):
    """A row's cells, the lines that hold them, and the number of the first of those."""

    line: int
    lines: list[str]
    cells: list[str]

    @property
    def is_blank(self) -> bool:
        """A line of separators alone is not blank: it is a row of empty cells."""
        return len(self.cells) <= 1 and not self.lines[0].strip()


def split_line(line: str, dialect: Dialect) -> list[str]:
    return next(_reader([line], dialect), [])


def split_sample(lines: list[str], dialect: Dialect, first_line: int = 1) -> list[Record]:
    """Split lines into rows, each under the number of its last line.

    A row with a faulty quote ends the sample, with its quotes taken for text. Reading the whole
    file reports the fault.
    """
    records: list[Record] = []
    try:
        for row in _split_rows(lines, dialect, first_line):
            records.append((row.line + len(row.lines) - 1, row.cells))
    except _QuoteError as fault:
        with suppress(csv.Error):
            line = lines[fault.line - first_line]
            records.append((fault.line, split_line(line, dialect._replace(quotes=False))))
    return records


def split_block(text: TextStream, block: str, first_line: int, dialect: Dialect) -> Iterator[Row]:
    """Yield the rows of the block that `text` has just read. An open quote reads on past it."""
    lines = chain(io.StringIO(block), iter(text.next_line, ""))
    try:
        for row in _split_rows(lines, dialect, first_line):
            yield row
            if row.line + len(row.lines) >= text.line:
                return
    except _QuoteError as fault:
        raise DataError(f"{text.name}, line {fault.line}: {fault}") from None


def chunk_from_records(file: str, names: list[str], records: list[Record]) -> Chunk:
    rows, lines = whole_rows(file, names, records), np.array([line for line, _ in records], np.intp)
    if len(names) >= WIDE_COLUMNS:
        return WideChunk.of(file, names, rows, lines)
    arrays = [pa.array(column, pa.string()) for column in columns_of(rows, names)]
    return _chunk_from_arrays(file, names, arrays, lines)


def regular_chunk(
    text: TextStream, block: str, first_line: int, dialect: Dialect, names: list[str]
) -> Chunk | None:
    """The chunk of a block in which each line is one whole row, several times as fast as by `csv`.

    Return None for any other block, and wherever the two libraries might disagree.
    """
    has_quotes, quote = '"' in block, dialect.quotes is not False and '"'
    has_irregular_quotes = has_quotes and (' "' in block or block.count('"') % 2)
    if dialect.separator == BLANKS or not 1 < len(names) < WIDE_COLUMNS or has_irregular_quotes:
        return None
    content, lines = block.encode(), np.arange(first_line, text.line)
    try:
        table = arrow_csv.read_csv(
            pa.BufferReader(content),
            arrow_csv.ReadOptions(column_names=names, block_size=len(content) // 4 + 2**16),
            arrow_csv.ParseOptions(
                delimiter=dialect.separator, quote_char=quote, newlines_in_values=has_quotes
            ),
            arrow_csv.ConvertOptions(
                column_types=dict.fromkeys(names, pa.string()), check_utf8=False
            ),
        )
    except pa.ArrowInvalid:
        return None
    is_regular = len(table) == len(lines)
    return _chunk_from_arrays(text.name, names, table.columns, lines) if is_regular else None


def _chunk_from_arrays(file: str, names: list[str], arrays: Sequence[Any], lines: Indices) -> Chunk:
    return Chunk([Cells(file, name, raw, lines) for name, raw in zip(names, arrays, strict=True)])


def _split_rows(lines: Iterable[str], dialect: Dialect, first_line: int) -> Iterator[Row]:
    """Yield each row, reading no further than its last line. Raise a _QuoteError at a fault."""
    own_lines: list[str] = []
    is_exhausted = False

    def recorded() -> Iterator[str]:
        nonlocal is_exhausted
        for line in lines:
            own_lines.append(line)
            yield line
        is_exhausted = True

    reader = _reader(recorded(), dialect)
    while True:
        try:
            cells = next(reader)
        except StopIteration:
            return
        except csv.Error:
            cells = None
        if cells is not None and len(own_lines) == 1 and not is_exhausted:
            yield Row(first_line, own_lines.copy(), cells)
        else:
            closed_cells = None if is_exhausted else cells  # only an open quote reads past the end
            yield from _rows_of_open_quote(first_line, own_lines.copy(), closed_cells, dialect)
        first_line += len(own_lines)
        own_lines.clear()


def _reader(lines: Iterable[str], dialect: Dialect) -> Iterator[list[str]]:
    if dialect.separator == BLANKS:
        lines = (line.replace("\t", " ").strip() + "\n" for line in lines)
    quote = None if dialect.quotes is False else '"'
    return csv.reader(lines, delimiter=dialect.separator, skipinitialspace=True, quotechar=quote)


def _rows_of_open_quote(
    first_line: int, lines: list[str], cells: list[str] | None, dialect: Dialect
) -> list[Row]:
    """The lines that a quote holds together: one row of these `cells`, or else a row each."""
    plain = _as_plain_rows(first_line, lines, dialect) if dialect.quotes is None else []
    # A cell hardly ever holds tabs, and many writers of tab-separated text never quote.
    if plain and dialect.separator == "\t":
        return plain
    if cells is None or "".join(lines).count('"') % 2:
        raise _QuoteError(
            first_line,
            f"a quote is never closed, or a cell is longer than {csv.field_size_limit():,} "
            'characters. Within quotes, write a quote as "". If quotes are only text here, pass '
            "--no-quotes.",
        )
    if len(plain) > 1 and any(map(looks_like_number, plain[0].cells)):
        raise _QuoteError(
            first_line,
            f"a quoted cell spans {len(lines):,} lines that each look like a row. Pass --no-quotes "
            "if they are rows, or --quotes if they are one cell.",
        )
    return [Row(first_line, lines, cells)]


def _as_plain_rows(first_line: int, lines: list[str], dialect: Dialect) -> list[Row]:
    """A row for each line, if quotes are taken for text and all then have one shape; else none.

    The shape is the number of cells, and whether there is a number among them.
    """
    plain = dialect._replace(quotes=False)
    try:
        rows = [
            Row(first_line + at, [line], split_line(line, plain))
            for at, line in enumerate(lines)
            if line.strip()
        ]
    except csv.Error:
        return []
    is_tabs = dialect.separator == "\t"
    shapes = {(len(row.cells), is_tabs or any(map(looks_like_number, row.cells))) for row in rows}
    are_whole = len(rows[0].cells) >= max(2, dialect.n_columns)
    return rows if len(shapes) == 1 and are_whole else []
