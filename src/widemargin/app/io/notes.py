"""Tells a table's own rows from the notes that people write above and below it."""

import re
from collections import Counter
from itertools import pairwise

from widemargin.app.io.chunks import SAMPLED_COLUMNS, Record
from widemargin.app.io.dates import looks_like_date
from widemargin.app.io.numbers import NUMERIC_MISSING_WORDS, looks_like_number

# Notes are looked for in this many lines at either end of a table.
MOST_NOTE_LINES = 30
# How a note starts: "Exported by:", "Source: ONS", "Notes", "* provisional", "(60 rows)", "---".
REMARK = re.compile(
    r"[^\W\d][^:]{0,40}:(\s|$)|(notes?|sources?|end)$|[*†©]+\s?\w|\(?\d+ (rows?|records?)\b"
    r"|[-=_*~`]{3,}$",
    re.IGNORECASE,
)
# A later part of a sentence that its commas have split into cells.
CLAUSE = re.compile(r"(and|or|but|as|by|with|which|from) .*|.* \w+\.")
FEWEST_SENTENCE_WORDS = 3
# A column holds prose if over this share of its cells are sentences.
PROSE_SHARE = 0.1


def is_value(cell: str) -> bool:
    return looks_like_number(cell) or looks_like_date(cell)


def n_filled(cells: list[str]) -> int:
    return sum(map(bool, map(str.strip, cells)))


def has_gap(above: Record, below: Record) -> bool:
    """Whether an empty line lies between two rows."""
    n_between = below[0] - above[0] - 1
    return n_between > 0 and n_between > "".join([*above[1], *below[1]]).count("\n")


def starts_as_remark(cells: list[str]) -> bool:
    return bool(REMARK.match(next(filter(None, map(str.strip, cells)), "")))


def typical_fill(counts: list[int]) -> int:
    """From each row's `n_filled`, that of a whole row. Notes and spilt text may fill more."""
    return sorted(counts)[3 * len(counts) // 4]


def _is_sentence(cell: str) -> bool:
    return len(cell.split()) >= FEWEST_SENTENCE_WORDS


class RowShape:
    """What a table's rows look like, by a sample that may include its header and some notes.

    Of a wide table, only the first columns are looked at.
    """

    def __init__(self, records: list[Record], width: int) -> None:
        self._width = width
        rows = [self._head(cells) for _, cells in records if len(cells) == width]
        whole = typical_fill(list(map(n_filled, rows)))
        rows = [row for row in rows if 2 * n_filled(row) > whole]
        columns = [list(filter(None, column)) for column in zip(*rows, strict=True)]
        # The columns that most rows fill, and those of them that hold numbers or dates.
        self._usual = [k for k, cells in enumerate(columns) if 2 * len(cells) > len(rows)]
        self._of_values = [
            k for k in self._usual if 2 * sum(map(is_value, columns[k])) > len(columns[k])
        ]
        self._is_prose = [
            sum(map(_is_sentence, cells)) > max(1, PROSE_SHARE * len(rows)) for cells in columns
        ]
        words = Counter(cell for cells in columns for cell in cells)
        fewest = 3 if len(rows) > MOST_NOTE_LINES else 2  # a note may stand both above and below
        self._categories = {
            word for word, count in words.items() if count >= fewest and not is_value(word)
        } - NUMERIC_MISSING_WORDS
        # Every e-mail of a table may start with "Subject:".
        self._rows_are_remarks = 2 * sum(map(starts_as_remark, rows)) > len(rows)
        self._has_gaps = 2 * sum(has_gap(*pair) for pair in pairwise(records)) > len(records)

    def _head(self, cells: list[str]) -> list[str]:
        """A cell for each column that is looked at, even if the row is too short."""
        n_columns = min(self._width, 2 * SAMPLED_COLUMNS)
        return [cell.strip() for cell in (cells[:n_columns] + [""] * n_columns)[:n_columns]]

    def _is_remark(self, cells: list[str]) -> bool:
        return not self._rows_are_remarks and starts_as_remark(cells)

    def is_set_apart(self, above: Record, below: Record) -> bool:
        return has_gap(above, below) and not self._has_gaps

    def _n_usual_filled(self, cells: list[str]) -> int:
        head = self._head(cells)
        return sum(bool(head[k]) for k in self._usual)

    def could_be_header(self, cells: list[str]) -> bool:
        """False for a remark, a sentence that its commas have split, or a row with few names."""
        first = cells[0]
        if REMARK.match(first) and ":" in first and not all(":" in c for c in cells if c):
            return False
        if " " in first and (
            any(map(CLAUSE.fullmatch, cells[1:])) or n_filled(cells[self._width :])
        ):
            return False
        if n_filled(cells) < 2 <= len(self._usual):
            return False
        n_names = self._n_usual_filled([first or "the row labels", *cells[1:]])
        # Among words alone, the row below a header with a gap could pass for a better one.
        return n_names == len(self._usual) if self._of_values else 2 * n_names > len(self._usual)

    def is_better_header(self, lower: list[str], upper: list[str]) -> bool:
        """Whether the upper row starts as a sentence, and the lower has names above the numbers."""
        return (
            bool(self._of_values) and _is_sentence(upper[0]) and not any(map(_is_sentence, lower))
        )

    def looks_like_row(self, cells: list[str]) -> bool:
        """Whether it has one of the table's categories, or values in most columns of values."""
        head = self._head(cells)
        if not self._categories.isdisjoint(head):
            return True
        n_values = sum(is_value(head[k]) for k in self._of_values)
        return 2 * n_values > len(self._of_values) and not self._is_remark(cells)

    def without_notes_below(self, records: list[Record], decisions: list[str]) -> list[Record]:
        """Cut any notes off a table's last rows, and say so in `decisions`.

        They start at a remark or after an empty line, so a last row that is cut short stays a row.
        """
        filled = [at for at, (_, cells) in enumerate(records) if any(map(str.strip, cells))]
        end, are_all_notes = None, True
        for above, at in reversed(list(pairwise(filled[-MOST_NOTE_LINES:]))):
            cells = records[at][1]
            if len(self._usual) < 2 or self.looks_like_row(cells):
                break
            is_note = self._could_be_note(cells)
            are_all_notes = are_all_notes and is_note
            first = next(filter(None, map(str.strip, cells)))
            is_apart = self.is_set_apart(records[above], records[at]) and not is_value(first)
            is_evident = self._is_remark(cells) or self._has_sentence(cells)
            if (is_note and is_apart) or (are_all_notes and is_evident):
                end = at
        if end is None:
            return records
        decisions.append(f"notes from line {records[end][0]} on skipped")
        return records[:end]

    def _could_be_note(self, cells: list[str]) -> bool:
        """Whether a row has the wrong length, many gaps, or words in the place of its values."""
        head, n_usual = self._head(cells), self._n_usual_filled(cells)
        if (
            len(cells) != self._width
            or 2 * n_usual <= len(self._usual)
            or n_filled(head) > len(self._usual)
        ):
            return True
        words = [head[k] for k in self._of_values if head[k].lower() not in NUMERIC_MISSING_WORDS]
        if self._is_remark(cells) and (n_usual < len(self._usual) or head[0].endswith(":")):
            return True
        return bool(words) and not any(map(is_value, words))

    def _has_sentence(self, cells: list[str]) -> bool:
        """Whether one stands in a column that does not hold prose."""
        columns = zip(self._head(cells), self._is_prose, strict=True)
        return any(_is_sentence(cell) and not is_prose for cell, is_prose in columns)
