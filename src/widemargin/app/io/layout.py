"""Detects a table's layout from its first rows: any title rows, the header and row labels."""

import re
import unicodedata
from collections import Counter
from collections.abc import Collection
from dataclasses import dataclass
from itertools import pairwise

from widemargin.app.io.chunks import SAMPLED_COLUMNS, WIDE_COLUMNS, Record
from widemargin.app.io.dates import looks_like_date
from widemargin.app.io.numbers import NUMERIC_MISSING_WORDS, looks_like_number
from widemargin.app.io.options import MAX_TABLE_COLUMNS, ReadOptions
from widemargin.app.io.separators import commonest_length
from widemargin.core.errors import DataError
from widemargin.core.text import counted, quoted

SAMPLED_LINES = 200


@dataclass(frozen=True)
class TableLayout:
    """A table's column names, the number of lines above its data, and how both were decided."""

    names: list[str]
    has_header: bool
    lines_above: int
    decisions: list[str]
    row_labels: frozenset[int] = frozenset()


def name_key(name: str) -> str:
    """Normalise a column name, so that "Size cm", "size_cm" and "SIZE-CM" compare equal."""
    return re.sub(r"^# |[\s_-]+", " ", unicodedata.normalize("NFKC", name)).strip().casefold()


def find_layout(
    file: str, records: list[Record], options: ReadOptions, expected: Collection[str]
) -> TableLayout:
    """Find the title rows and the header among a file's first rows.

    `expected` has the column names that the caller will look for, which help to recognise a header.
    """
    records = [(line, [c.strip() for c in cells]) for line, cells in records if _n_filled(cells)]
    if not records:
        raise DataError(f"{file} has no rows of data.")
    n_columns = _count_columns(records)
    if n_columns > MAX_TABLE_COLUMNS:
        raise DataError(
            f"{file} has {n_columns:,} columns. Past {MAX_TABLE_COLUMNS:,}, use a LIBSVM file."
        )
    n_titles = 0 if options.skip_rows is not None else _count_titles(records, n_columns)
    if options.header is not False and (with_labels := _row_names_layout(file, records, n_titles)):
        return with_labels
    line, first_row = records[n_titles]
    has_header = options.header
    if has_header is None:
        body = [cells for _, cells in records[n_titles + 1 :]]
        has_header = is_header(first_row[:n_columns], body, set(map(name_key, expected)))
    if not has_header:
        return _layout_without_header(file, records, n_titles, n_columns)
    header = first_row if _n_filled(first_row[n_columns:]) else first_row[:n_columns]
    decisions = [*_title_decision(n_titles), f"header on line {line}"]
    # pandas and R's write.csv leave the name of the row labels empty.
    has_labels = not header[0] and _can_be_row_labels(records[n_titles + 1 :])
    labels = frozenset([0] if has_labels else [])
    return TableLayout(column_names(file, header), True, line, decisions, labels)


def _row_names_layout(file: str, records: list[Record], n_titles: int) -> TableLayout | None:
    """That of R's write.table, whose header has no cell for the first column; if this is one."""
    n_columns = commonest_length(cells for _, cells in records)
    at = next(k for k, (_, cells) in enumerate(records) if len(cells) == n_columns) - 1
    if not 0 <= at <= n_titles or n_columns < 3:
        return None
    (line, header), body = records[at], records[at + 1 :]
    rows = [cells for _, cells in body]
    if (
        len(header) != n_columns - 1
        or not (all(header) and any(cells[-1] for cells in rows) and _can_be_row_labels(body))
        or any(map(_is_value, header))
        or is_header(rows[0], rows[1:], set())
    ):
        return None
    decisions = [*_title_decision(at), f"header on line {line}", "row names first"]
    return TableLayout(column_names(file, ["", *header]), True, line, decisions, frozenset([0]))


def _can_be_row_labels(body: list[Record]) -> bool:
    """Whether the first cells are all different, and are whole numbers or no numbers at all."""
    labels = [cells[0] for _, cells in body]
    are_measured = any(looks_like_number(label) and not label.isdecimal() for label in labels)
    return len(set(labels)) == len(labels) > 1 and not are_measured


def _layout_without_header(
    file: str, records: list[Record], n_titles: int, n_columns: int
) -> TableLayout:
    # Without a header, a row that holds a number or a date is data, however short it is.
    n_titles = next((k for k in range(n_titles) if any(map(_is_value, records[k][1]))), n_titles)
    if n_titles:
        lines_above = records[n_titles - 1][0]
    else:
        last_line, cells = records[0]
        lines_above = last_line - 1 - sum(cell.count("\n") for cell in cells)
    decisions = [*_title_decision(n_titles), "no header"]
    return TableLayout(column_names(file, [""] * n_columns), False, lines_above, decisions)


def _title_decision(n_titles: int) -> list[str]:
    return [f"{counted(n_titles, 'title row')} skipped"] if n_titles else []


def column_names(file: str, header: list[str]) -> list[str]:
    """Return the header's names, with "column3" and so on for empty ones. Refuse duplicates."""
    names = [name.strip() or f"column{number}" for number, name in enumerate(header, 1)]
    if not names:
        raise DataError(f"{file} has no columns.")
    name, count = Counter(names).most_common(1)[0]
    if count > 1:
        raise DataError(
            f"{file} has {count} columns named {quoted(name)}. Rename them, or pass --no-header."
        )
    return names


def _n_filled(cells: list[str]) -> int:
    return sum(map(bool, map(str.strip, cells)))


def _count_columns(records: list[Record]) -> int:
    """Return the commonest row length, less any last columns that are empty in every row."""
    n = commonest_length(cells for _, cells in records)
    while n > 1 and not any(_n_filled(cells[n - 1 : n]) for _, cells in records):
        n -= 1
    return n


def _count_titles(records: list[Record], n_columns: int) -> int:
    """Count the leading rows that are much shorter than the table, or padded with empty cells."""
    max_padded = 1 if n_columns < 5 else 2
    max_unpadded = max(2, n_columns // 2)
    for n_titles, (_, cells) in enumerate(records[:-1]):
        n_filled = _n_filled(cells)
        max_filled = max_padded if len(cells) >= n_columns else max_unpadded
        if n_filled > max_filled or n_filled >= n_columns or not cells[0]:
            return n_titles
    return len(records) - 1


def _is_value(cell: str) -> bool:
    return looks_like_number(cell) or looks_like_date(cell)


def is_header(row: list[str], body: list[list[str]], expected: set[str]) -> bool:
    """Whether the row has expected names, words above numbers, or words that never recur below."""
    if len(row) >= WIDE_COLUMNS:  # the last column is often the only one of words
        first, last = (slice(SAMPLED_COLUMNS), slice(len(row) - SAMPLED_COLUMNS, len(row)))
        return any(is_header(row[s], [cells[s] for cells in body], expected) for s in (first, last))
    values = [cell for cell in row if _is_value(cell)]
    if sum(name_key(cell) in expected for cell in row) > (len(row) // 2 if values else 0):
        return True
    columns = [[cells[k] for cells in body[:20] if k < len(cells)] for k in range(len(row))]
    n_words_above_numbers = sum(
        cell.casefold() not in NUMERIC_MISSING_WORDS
        and not _is_value(cell)
        and 2 * sum(map(_is_value, below)) > len(below)
        for cell, below in zip(row, columns, strict=True)
    )
    if not values:
        recurs = any(cell and cell in below for cell, below in zip(row, columns, strict=True))
        return bool(n_words_above_numbers) or not recurs
    if values == [str(k) for k in range(max(len(values), 3))]:  # a data frame's default names
        return True
    # Ascending numbers, such as years or wavelengths, can be names too.
    ascend = all((len(a), a) < (len(b), b) for a, b in pairwise(values))
    return n_words_above_numbers >= (1 if ascend and len(values) > 3 else len(values))
