"""Where a table is in a file: its separator, the title rows above it, and its header."""

import csv
import re
import unicodedata
from collections import Counter
from collections.abc import Collection, Iterable
from contextlib import suppress
from dataclasses import dataclass
from itertools import pairwise
from typing import Any, TypeAlias

from widemargin.app.io.dates import looks_like_date
from widemargin.app.io.numbers import GAPS, looks_like_number
from widemargin.app.io.options import MOST_COLUMNS, ReadOptions
from widemargin.core.errors import DataError
from widemargin.core.text import counted, quoted

# The number of a row's last line, and its cells.
Record: TypeAlias = tuple[int, list[str]]

SAMPLED_LINES = 200
# Of equally consistent separators the first wins: a comma may be a decimal mark.
SEPARATORS = {"\t": "tabs", ";": "semicolons", "|": "bars", ",": "commas", " ": "spaces"}


@dataclass(frozen=True)
class TableLayout:
    """The data starts after line `above`."""

    names: list[str]
    has_header: bool
    above: int
    decisions: list[str]


def name_key(name: str) -> str:
    """Equal for names that differ only in letter case, or in spaces for underscores."""
    return re.sub(r"[\s_-]+", " ", unicodedata.normalize("NFKC", name)).strip().casefold()


def split_lines(lines: Iterable[str], separator: str) -> Any:
    return csv.reader(lines, delimiter=separator, skipinitialspace=True)


def sampled_records(lines: list[str], separator: str, first: int) -> list[Record]:
    records, reader = [], split_lines(lines, separator)
    with suppress(csv.Error):  # the reader itself will say where
        for cells in reader:
            records.append((first + reader.line_num - 1, cells))
    return records


def choose_separator(lines: list[str]) -> str:
    """The one that gives most rows the same number of cells, more than one."""

    def consistency(separator: str) -> int:
        widths = [len(cells) for _, cells in sampled_records(lines, separator, 1) if _filled(cells)]
        width, count = _commonest(widths)
        return count if width > 1 else 0

    best = max(list(SEPARATORS)[:-1], key=consistency)
    if consistency(best):
        return best
    # Spaces also stand within cells, so only rows of numbers are taken to be split by them.
    words = next((line.split() for line in reversed(lines) if line.strip()), [])
    return " " if consistency(" ") and 2 * sum(map(looks_like_number, words)) >= len(words) else ","


def find_layout(
    file: str, records: list[Record], options: ReadOptions, expected: Collection[str]
) -> TableLayout:
    """`expected` has names that the caller will look for, which give a header away."""
    records = [(line, [c.strip() for c in cells]) for line, cells in records if _filled(cells)]
    if not records:
        raise DataError(f"{file} has no rows of data.")
    width = _width(records)
    if width > MOST_COLUMNS:
        raise DataError(f"{file} has {width:,} columns. Past {MOST_COLUMNS:,}, use a LIBSVM file.")
    titles = 0 if options.skip_rows is not None else _title_count(records, width)
    (line, first), body = records[titles], [cells for _, cells in records[titles + 1 :]]
    has_header = options.header
    if has_header is None:
        has_header = _is_header(first[:width], body, {name_key(name) for name in expected})
    if not has_header:  # then a row with a number in it is data, however short
        titles = next((k for k in range(titles) if any(map(_is_value, records[k][1]))), titles)
    decisions = [f"{counted(titles, 'title row')} skipped"] if titles else []
    if not has_header:
        above = records[titles - 1][0] if titles else records[0][0] - 1 - _extra_lines(records[0])
        return TableLayout(
            column_names(file, [""] * width), False, above, [*decisions, "no header"]
        )
    width = max(width, len(first)) if _filled(first[width:]) else min(width, len(first))
    return TableLayout(
        column_names(file, first[:width]), True, line, [*decisions, f"header on line {line}"]
    )


def column_names(file: str, header: list[str]) -> list[str]:
    names = [name.strip() or f"column{at}" for at, name in enumerate(header, 1)]
    name, count = Counter(names).most_common(1)[0] if names else ("", 0)
    if count != 1:
        problem = f"{count} columns named {quoted(name)}. Rename them, or pass --no-header"
        raise DataError(f"{file} has {problem if count else 'no columns'}.")
    return names


def _extra_lines(record: Record) -> int:
    return sum(cell.count("\n") for cell in record[1])


def _filled(cells: list[str]) -> int:
    return sum(bool(cell.strip()) for cell in cells)


def _commonest(widths: list[int]) -> tuple[int, int]:
    """Of equally common widths the greatest, because titles are narrow."""
    return max(Counter(widths).items(), key=lambda item: item[::-1], default=(0, 0))


def _width(records: list[Record]) -> int:
    """Without columns at the end that are empty in every row, the header too."""
    width = _commonest([len(cells) for _, cells in records])[0]
    while width > 1 and not any(_filled(cells[width - 1 : width]) for _, cells in records):
        width -= 1
    return width


def _title_count(records: list[Record], width: int) -> int:
    """A title is much shorter than the table, or is padded to its width with empty cells."""
    for count, (_, cells) in enumerate(records[:-1]):
        filled, is_padded = _filled(cells), len(cells) >= width
        most = (1 if width < 5 else 2) if is_padded else max(2, width // 2)
        if filled > most or filled >= width or not cells[0]:
            return count
    return len(records) - 1


def _is_value(cell: str) -> bool:
    return looks_like_number(cell) or looks_like_date(cell)


def _is_header(first: list[str], body: list[list[str]], expected: set[str]) -> bool:
    """A header has words above columns of numbers, or else words that recur nowhere below."""
    values = [cell for cell in first if _is_value(cell)]
    if sum(name_key(cell) in expected for cell in first) > (len(first) // 2 if values else 0):
        return True
    columns = [[row[at] for row in body[:20] if at < len(row)] for at in range(len(first))]
    above_numbers = sum(
        cell.casefold() not in GAPS
        and not _is_value(cell)
        and 2 * sum(map(_is_value, below)) > len(below)
        for cell, below in zip(first, columns, strict=True)
    )
    if not values:
        recurs = any(cell and cell in below for cell, below in zip(first, columns, strict=True))
        return bool(above_numbers) or not recurs
    if values == [str(k) for k in range(max(len(values), 3))]:  # a data frame's default names
        return True
    # Years or wavelengths can be names too.
    in_order = all((len(a), a) < (len(b), b) for a, b in pairwise(values))
    return above_numbers >= (1 if in_order and len(values) > 3 else len(values))
