"""Writing tables that a spreadsheet can open safely."""

import csv
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager

from widemargin.app.io.numbers import looks_like_number
from widemargin.core.errors import DataError
from widemargin.core.streams import PathLike, plain_suffix, text_output
from widemargin.core.text import printable

# A spreadsheet runs a cell that starts with one of these as a formula.
FORMULA_STARTS = "=", "+", "-", "@"


def harmless(cell: str) -> str:
    is_formula = cell.lstrip().startswith(FORMULA_STARTS) and not looks_like_number(cell.strip())
    return "'" + cell if is_formula else cell


@contextmanager
def table_output(
    path: PathLike, separator: str, raw: bool
) -> Iterator[Callable[[Iterable[Sequence[str]]], None]]:
    """A function that writes rows. Unless `raw`, a would-be formula gets an apostrophe."""
    if plain_suffix(path) in (".xlsx", ".xls", ".parquet"):
        raise DataError(f"Cannot write {path}: tables are written as text. Name it .csv or .tsv.")
    with text_output(path) as file:
        writer, on_terminal = (
            csv.writer(file, delimiter=separator, lineterminator="\n"),
            file.isatty(),
        )

        def write(rows: Iterable[Sequence[str]]) -> None:
            rows = rows if raw else (list(map(harmless, row)) for row in rows)
            writer.writerows((list(map(printable, row)) for row in rows) if on_terminal else rows)

        yield write
