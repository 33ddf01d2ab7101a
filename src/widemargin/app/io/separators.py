"""Detects the separator of delimited text from its first lines."""

from collections import Counter
from collections.abc import Iterable
from itertools import pairwise

from widemargin.app.io.chunks import SAMPLED_COLUMNS, Record
from widemargin.app.io.notes import MOST_NOTE_LINES
from widemargin.app.io.numbers import looks_like_number
from widemargin.app.io.splitting import BLANKS, Dialect, split_sample

# Of equally consistent separators the first wins, because a comma may be a decimal mark.
SEPARATORS = {"\t": "tabs", ";": "semicolons", "|": "bars", ",": "commas", BLANKS: "spaces"}


def choose_separator(lines: list[str], quotes: bool | None) -> str:
    """Return the separator that splits the most rows into equally many cells, at least two."""
    rows = {
        separator: _commonest_rows(split_sample(lines, Dialect(separator, quotes)))
        for separator in SEPARATORS
    }
    best = max((each for each in SEPARATORS if each != BLANKS), key=lambda each: len(rows[each]))
    # Spaces also occur within cells, so they separate only where nothing else explains them.
    if not rows[best]:
        return BLANKS if rows[BLANKS] and _has_no_bare_prose(lines) else ","
    needs_more = 2 * sum(map(_has_unsplit_numbers, rows[best])) > len(rows[best])
    # Tabs that align columns come singly or doubled, and so seem to make rows of several lengths.
    if best == "\t" and len(rows[BLANKS]) > len(rows[best]):
        needs_more |= any("\t\t" in line.strip() for line in lines)
    return BLANKS if needs_more and len(rows[BLANKS]) >= len(rows[best]) else best


def commonest_length(rows: Iterable[list[str]]) -> int:
    """The longest wins a tie, because titles are short. Notes may even outnumber a few rows."""
    rows = [cells for cells in rows if cells]
    lengths = Counter(map(len, rows))
    if lengths[1] and _is_table_among_notes(rows):
        del lengths[1]
    return max(lengths.items(), key=lambda item: item[::-1], default=(0, 0))[0]


def _is_table_among_notes(rows: list[list[str]]) -> bool:
    """Whether a header above numbers has only a few lines of words around it."""
    single = [cells[0].strip() for cells in rows if len(cells) == 1]
    if len(single) > MOST_NOTE_LINES or any(map(looks_like_number, single)):
        return False
    table = [cells for cells in rows if len(cells) > 1]
    has_numbers = (
        any(looks_like_number(c.strip()) for c in cells[:SAMPLED_COLUMNS]) for cells in table
    )
    return (
        len(set(map(len, table))) == 1 < len(table) and not next(has_numbers) and all(has_numbers)
    )


def _commonest_rows(records: list[Record]) -> list[list[str]]:
    """The rows of the commonest length, or none if that is one cell."""
    rows = [cells for _, cells in records if "".join(cells).strip()]
    length = commonest_length(rows)
    return [cells for cells in rows if len(cells) == length > 1]


def _has_no_bare_prose(lines: list[str]) -> bool:
    """Whether at least half of the last row's fields are numbers, or are quoted as R does."""
    last = next(line for line in reversed(lines) if line.strip())
    parts = last.split('"')
    bare, n_quoted = " ".join(parts[::2]).split(), len(parts[1::2])
    return 2 * (sum(map(looks_like_number, bare)) + n_quoted) >= len(bare) + n_quoted


def _has_unsplit_numbers(cells: list[str]) -> bool:
    """Whether a cell has two numbers with blanks between them, and is not one such as 1 234."""
    return any(
        looks_like_number(first) and looks_like_number(second)
        for cell in cells[:SAMPLED_COLUMNS]
        if not looks_like_number(cell.strip())
        for first, second in pairwise(cell.split())
    )
