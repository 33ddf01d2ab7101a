"""Splits lines of delimited text into cells, with Python's `csv`.

That module takes a quote at the start of a cell to open it, however many lines later the next one
comes. So a stray quote in a file whose writer did not quote would swallow rows without a word.
"""

import csv
import re
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from widemargin.app.io.numbers import looks_like_number

# The separator that stands for any run of spaces and tabs.
BLANKS = " "
# As NumPy, Octave and Weka write them. Without the space, it could be a cell such as #ff0000.
COMMENT = re.compile(r"[#%]+(\s|$)")


class Dialect(NamedTuple):
    """`quotes` says whether a quote can enclose a cell, or is None if the lines must tell.

    `n_columns` is 0 until it is known.
    """

    separator: str
    quotes: bool | None = None
    n_columns: int = 0


class QuoteError(ValueError):
    """A fault in the row that starts `offset` lines after the first."""

    def __init__(self, offset: int, problem: str) -> None:
        super().__init__(problem)
        self.offset = offset


class Row(NamedTuple):
    """`offset` counts the lines before it, and `lines` are its own."""

    offset: int
    lines: list[str]
    cells: list[str]


def split_line(line: str, dialect: Dialect) -> list[str]:
    return next(_reader([line], dialect), [])


def split_rows(lines: Iterable[str], dialect: Dialect) -> Iterator[Row]:
    """Yield each row, reading no further than its last line. Raise a QuoteError at a fault."""
    own_lines: list[str] = []
    is_exhausted = False

    def recorded() -> Iterator[str]:
        nonlocal is_exhausted
        for line in lines:
            own_lines.append(line)
            yield line
        is_exhausted = True

    reader, offset = _reader(recorded(), dialect), 0
    while True:
        try:
            cells = next(reader)
        except StopIteration:
            return
        except csv.Error:
            cells = None
        if cells is not None and len(own_lines) == 1 and not is_exhausted:
            yield Row(offset, own_lines.copy(), cells)
        else:
            closed_cells = None if is_exhausted else cells  # only an open quote reads past the end
            yield from _rows_of_open_quote(offset, own_lines.copy(), closed_cells, dialect)
        offset += len(own_lines)
        own_lines.clear()


def _reader(lines: Iterable[str], dialect: Dialect) -> Iterator[list[str]]:
    if dialect.separator == BLANKS:
        lines = (line.replace("\t", " ").strip() + "\n" for line in lines)
    quote = None if dialect.quotes is False else '"'
    return csv.reader(lines, delimiter=dialect.separator, skipinitialspace=True, quotechar=quote)


def _rows_of_open_quote(
    offset: int, lines: list[str], cells: list[str] | None, dialect: Dialect
) -> list[Row]:
    """The lines that a quote holds together: one row of these `cells`, or else a row each."""
    plain = _as_plain_rows(offset, lines, dialect) if dialect.quotes is None else []
    # A cell hardly ever holds tabs, and many writers of tab-separated text never quote.
    if plain and dialect.separator == "\t":
        return plain
    if cells is None or "".join(lines).count('"') % 2:
        raise QuoteError(
            offset,
            f"a quote is never closed, or a cell is longer than {csv.field_size_limit():,} "
            'characters. Within quotes, write a quote as "". If quotes are only text here, pass '
            "--no-quotes.",
        )
    if len(plain) > 1 and any(map(looks_like_number, plain[0].cells)):
        raise QuoteError(
            offset,
            f"a quoted cell spans {len(lines):,} lines that each look like a row. Pass --no-quotes "
            "if they are rows, or --quotes if they are one cell.",
        )
    return [Row(offset, lines, cells)]


def _as_plain_rows(offset: int, lines: list[str], dialect: Dialect) -> list[Row]:
    """A row for each line, if quotes are taken for text and all then have one shape; else none.

    The shape is the number of cells, and whether there is a number among them.
    """
    plain = dialect._replace(quotes=False)
    try:
        rows = [
            Row(offset + at, [line], split_line(line, plain))
            for at, line in enumerate(lines)
            if line.strip()
        ]
    except csv.Error:
        return []
    is_tabs = dialect.separator == "\t"
    shapes = {(len(row.cells), is_tabs or any(map(looks_like_number, row.cells))) for row in rows}
    are_whole = len(rows[0].cells) >= max(2, dialect.n_columns)
    return rows if len(shapes) == 1 and are_whole else []
