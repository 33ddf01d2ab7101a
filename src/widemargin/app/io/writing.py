"""Writes delimited text that is safe to open in a spreadsheet."""

import csv
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import TypeAlias

from widemargin.app.io.escaping import escape_formula
from widemargin.core.errors import DataError
from widemargin.core.streams import PathLike, format_suffix, text_output
from widemargin.core.text import printable

RowWriter: TypeAlias = Callable[[Iterable[Sequence[str]]], None]

# The suffixes of tables that can be read, but not written.
BINARY_SUFFIXES = ".xlsx", ".xls", ".ods", ".parquet"


@contextmanager
def table_output(path: PathLike, separator: str, raw: bool) -> Iterator[RowWriter]:
    """Open a table, and yield a function that writes rows. Unless `raw`, formulas are escaped."""
    if format_suffix(path) in BINARY_SUFFIXES:
        raise DataError(f"Cannot write {path}: tables are written as text. Name it .csv or .tsv.")
    with text_output(path) as file:
        writer = csv.writer(file, delimiter=separator, lineterminator="\n")
        on_terminal = file.isatty()

        def write(rows: Iterable[Sequence[str]]) -> None:
            rows = rows if raw else (list(map(escape_formula, row)) for row in rows)
            writer.writerows((list(map(printable, row)) for row in rows) if on_terminal else rows)

        yield write
