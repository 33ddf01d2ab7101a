"""Detects a table's layout from its first rows: any title rows, the header and row labels."""

import re
import unicodedata
from collections import Counter
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from itertools import compress, count, pairwise

from widemargin.app.io.chunks import SAMPLED_COLUMNS, Chunk, Reader, Record
from widemargin.app.io.escaping import unescape_formula
from widemargin.app.io.notes import (
    MOST_NOTE_LINES,
    RowShape,
    is_value,
    n_filled,
    starts_as_remark,
    typical_fill,
)
from widemargin.app.io.numbers import NUMERIC_MISSING_WORDS, looks_like_number
from widemargin.app.io.options import MAX_TABLE_COLUMNS, ReadOptions
from widemargin.app.io.separators import commonest_length
from widemargin.app.io.wide import WIDE_COLUMNS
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
    shape: RowShape
    row_labels: frozenset[int] = frozenset()
    n_spare: int = 0

    def reader(
        self, file: str, chunks: Iterator[Chunk], decisions: list[str], separator: str = ","
    ) -> Reader:
        return Reader(
            file, self.names, self.has_header, chunks, decisions, separator,
            row_labels=self.row_labels, n_spare=self.n_spare,
        )  # fmt: skip


def name_key(name: str) -> str:
    """Normalise a column name, so that "Size cm", "size_cm" and "SIZE-CM" compare equal."""
    name = unicodedata.normalize("NFKC", unescape_formula(name))
    return re.sub(r"^# |[\s_-]+", " ", name).strip().casefold()


def find_layout(
    file: str, records: list[Record], options: ReadOptions, expected: Collection[str]
) -> TableLayout:
    """Find the title rows and the header among a file's first rows.

    `expected` has the column names that the caller will look for, which help to recognise a header.
    """
    records = [(line, [c.strip() for c in cells]) for line, cells in records if n_filled(cells)]
    if not records:
        raise DataError(f"{file} has no rows of data.")
    width = commonest_length(cells for _, cells in records)
    if width > MAX_TABLE_COLUMNS:
        raise DataError(
            f"{file} has {width:,} columns. Past {MAX_TABLE_COLUMNS:,}, use a LIBSVM file."
        )
    shape, keys, n_titles = RowShape(records, width), set(map(name_key, expected)), 0
    if options.skip_rows is None:
        n_titles = _count_titles(records, width)
        if options.header is not False:
            n_titles = _header_below_notes(records, n_titles, shape, keys)
    if options.header is not False and (
        layout := _row_names_layout(file, records, n_titles, shape)
    ):
        return layout
    (line, first_row), body = records[n_titles], records[n_titles + 1 :]
    n_used = _count_used_columns(records[n_titles:], width)
    has_header = options.header
    if has_header is None:
        has_header = is_header(first_row[:n_used], [cells for _, cells in body], keys)
    if not has_header:
        return _layout_without_header(file, records, n_titles, shape, width, width - n_used)
    header = first_row if n_filled(first_row[width:]) else first_row[:width]
    if len(header) >= n_used:  # the header may lack the separator at the end of each row
        header = header + [""] * (width - len(header))
    n_spare = width - n_used if len(header) == width else 0
    decisions = [*_title_decision(n_titles), f"header on line {line}"]
    # pandas and R's write.csv leave the name of the row labels empty.
    labels = frozenset([0] if not header[0] and _can_be_row_labels(body) else [])
    return TableLayout(column_names(file, header), True, line, decisions, shape, labels, n_spare)


def _row_names_layout(
    file: str, records: list[Record], n_titles: int, shape: RowShape
) -> TableLayout | None:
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
        or any(map(is_value, header))
        or is_header(rows[0], rows[1:], set())
    ):
        return None
    decisions = [*_title_decision(at), f"header on line {line}", "row names first"]
    names = column_names(file, ["", *header])
    return TableLayout(names, True, line, decisions, shape, frozenset([0]))


def _can_be_row_labels(body: list[Record]) -> bool:
    """Whether the first cells are all different, and are whole numbers or no numbers at all."""
    labels = [cells[0] for _, cells in body]
    are_measured = any(looks_like_number(label) and not label.isdecimal() for label in labels)
    return len(set(labels)) == len(labels) > 1 and not are_measured


def _layout_without_header(
    file: str, records: list[Record], n_titles: int, shape: RowShape, width: int, n_spare: int
) -> TableLayout:
    # Without a header, a row that holds a number or a date is data, however short it is.
    titles = (cells for _, cells in records[:n_titles])
    is_data = (any(map(is_value, cells)) and not starts_as_remark(cells) for cells in titles)
    n_titles = next(compress(count(), is_data), n_titles)
    if n_titles:
        lines_above = records[n_titles - 1][0]
    else:
        last_line, cells = records[0]
        lines_above = last_line - 1 - sum(cell.count("\n") for cell in cells)
    decisions = [*_title_decision(n_titles), "no header"]
    names = column_names(file, [""] * width)
    return TableLayout(names, False, lines_above, decisions, shape, n_spare=n_spare)


def _title_decision(n_titles: int) -> list[str]:
    return [f"{counted(n_titles, 'title row')} skipped"] if n_titles else []


def column_names(file: str, header: list[str]) -> list[str]:
    """Return the header's names, with "column3" and so on for empty ones. Refuse duplicates."""
    names = [name.strip() or f"column{number}" for number, name in enumerate(header, 1)]
    if not names:
        raise DataError(f"{file} has no columns.")
    name, n_copies = Counter(names).most_common(1)[0]
    if n_copies > 1:
        raise DataError(
            f"{file} has {n_copies} columns named {quoted(name)}. Rename them, or pass --no-header."
        )
    return names


def _count_used_columns(records: list[Record], width: int) -> int:
    """Return the width, less any last columns that are empty in every row."""
    while width > 1 and not any(n_filled(cells[width - 1 : width]) for _, cells in records):
        width -= 1
    return width


def _count_titles(records: list[Record], width: int) -> int:
    """Count the leading rows that are much shorter than the table, or padded with empty cells."""
    counts = [n_filled(cells) for _, cells in records]
    n_columns = typical_fill(counts)
    margin = min(next(compress(count(), cells)) for _, cells in records)
    max_padded = 1 if n_columns < 5 else 2
    max_unpadded = max(2, n_columns // 2)
    for at, (_, cells) in enumerate(records[:-1]):
        max_filled = max_padded if len(cells) >= width else max_unpadded
        if counts[at] > max_filled or counts[at] >= n_columns or not cells[margin]:
            return at
    return len(records) - 1


def _header_below_notes(
    records: list[Record], start: int, shape: RowShape, expected: set[str]
) -> int:
    """Find a header below notes that may be as wide as the table, or else return `start`."""
    rows = [cells for _, cells in records]
    are_notes = True
    for at in range(start + 1, min(len(rows) - 1, MOST_NOTE_LINES)):
        above, row = rows[at - 1], rows[at]
        if shape.looks_like_row(above) or (
            _n_expected(above, expected) and shape.could_be_header(above)
        ):
            break
        is_outdone = shape.is_better_header(row, above) or _n_expected(row, expected) > 0
        are_notes = are_notes and (is_outdone or not shape.could_be_header(above))
        if (
            (are_notes or shape.is_set_apart(records[at - 1], records[at]))
            and shape.could_be_header(row)
            and not shape.looks_like_row(row)
            and is_header(row, rows[at + 1 :], expected)
        ):
            return at
    return start


def _n_expected(row: list[str], expected: set[str]) -> int:
    return sum(name_key(cell) in expected for cell in row) if expected else 0


def is_header(row: list[str], body: list[list[str]], expected: set[str]) -> bool:
    """Whether the row has expected names, words above numbers, or words that never recur below."""
    if len(row) >= WIDE_COLUMNS:  # the last column is often the only one of words
        first, last = (slice(SAMPLED_COLUMNS), slice(len(row) - SAMPLED_COLUMNS, len(row)))
        return any(is_header(row[s], [cells[s] for cells in body], expected) for s in (first, last))
    values = [cell for cell in row if is_value(cell)]
    if _n_expected(row, expected) > (len(row) // 2 if values else 0):
        return True
    columns = [[cells[k] for cells in body[:20] if k < len(cells)] for k in range(len(row))]
    n_words_above_numbers = sum(
        cell.casefold() not in NUMERIC_MISSING_WORDS
        and not is_value(cell)
        and 2 * sum(map(is_value, below)) > len(below)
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
