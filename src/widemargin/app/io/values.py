"""What the cells of one file mean: which are missing, and how its numbers and dates are written."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from widemargin.app.io.chunks import Cells, joined, mask, plain_numbers
from widemargin.app.io.dates import days_since_1970, looks_like_date, possible_orders
from widemargin.app.io.numbers import (
    GAPS,
    MISSING,
    OTHER_MARK,
    is_number,
    typed_numbers,
)
from widemargin.app.io.options import ReadOptions
from widemargin.core.arrays import Floats, Indices, Mask

# A column's kind is judged on this many cells, in runs spread over it.
SAMPLED_CELLS, SAMPLED_RUNS = 2000, 50
# Among numbers, words are strays while they are at most this share; or while there are at most
# so many distinct ones among more distinct numbers than categories usually have.
STRAY_SHARE, STRAY_WORDS, MANY_NUMBERS = 0.1, 2, 20


@dataclass(frozen=True)
class Habits:
    """How a file was written. Another with the same separator is read so where it is ambiguous."""

    separator: str = ","
    decimal: str | None = None
    dates: str | None = None
    na: list[str] | None = None


def distinct(text: Any) -> tuple[list[str], Indices]:
    """An Arrow array's strings in the order of their first use, and each cell's number."""
    words = pc.unique(text)
    return words.to_pylist(), np.asarray(pc.index_in(text, words), np.intp)


class Interpreter:
    """It settles the decimal mark and the date order once, at the first cell that shows them."""

    def __init__(self, options: ReadOptions, separator: str, earlier: Habits | None = None) -> None:
        earlier = earlier or Habits(separator)
        self._usual = earlier if earlier.separator == separator else Habits(separator)
        self.decimal, self.dates, self._separator = options.decimal, options.dates, separator
        na = earlier.na if options.na is None else options.na
        self._na = None if na is None else [word.strip().lower() for word in na]
        self.missing_words = MISSING if self._na is None else frozenset(["", *self._na])
        self._gap_words = GAPS if self._na is None else self.missing_words
        self.gaps_seen: set[str] = set()

    def habits(self) -> Habits:
        return Habits(self._separator, self.decimal, self.dates, self._na)

    def output_mark(self) -> str:
        """Where the file has shown none, that which goes with its separator."""
        return self.decimal or self._usual.decimal or ("," if self._separator == ";" else ".")

    def decisions(self) -> list[str]:
        marks, orders = {".": "point", ",": "comma"}, {"dmy": "day", "mdy": "month"}
        words = ", ".join(sorted(repr(word) for word in self.gaps_seen))
        return [
            *([f"decimal {marks[self.decimal]}"] if self.decimal else []),
            *([f"dates with the {orders[self.dates]} first"] if self.dates else []),
            *([f"missing values as {words}"] if words else []),
        ]

    def kind(self, cells: Cells) -> str:
        """ "number", "date" or "category"."""
        text = self.sample(cells)
        text = text.filter(~_is_among(text, self._gap_words))
        numeric = is_number(text, ".") | is_number(text, ",")
        numbers, words = (len(pc.unique(text.filter(side))) for side in (numeric, ~numeric))
        if _mostly(numeric) or (numbers > MANY_NUMBERS and words <= STRAY_WORDS):
            return "number"
        texts, codes = distinct(text)
        is_date = np.array([looks_like_date(each) for each in texts], np.bool_)[codes]
        return "date" if _mostly(is_date) else "category"

    def settle_decimal(self, columns: Iterable[Cells]) -> None:
        """Each cell that only one mark can read is a vote. 1,234 and 1.234 abstain."""
        if self.decimal:
            return
        lead = 0
        for text in map(self.sample, columns):
            lead += int(is_number(text, ".").sum()) - int(is_number(text, ",").sum())
        self.decimal = "." if lead > 0 else "," if lead < 0 else None

    def is_missing(self, cells: Cells, among_numbers: bool = False) -> Mask:
        missing = _is_among(cells.text, self._gap_words if among_numbers else self.missing_words)
        if missing.any():
            self.gaps_seen.update(pc.unique(cells.text.filter(missing)).to_pylist())
        return missing

    def numbers(self, cells: Cells) -> Floats:
        """NaN where a cell is missing."""
        values = plain_numbers(cells.typed) if self.decimal == "." and self._na is None else None
        if values is None:
            missing = self.is_missing(cells, among_numbers=True)
            text = pc.if_else(missing, pa.scalar(None, pa.string()), cells.text)
            values = plain_numbers(text) if self.decimal == "." else None
            if values is None:
                values = typed_numbers(text, self._mark_for(cells, missing))
        if np.isinf(values).any():
            raise cells.error(int(np.isinf(values).argmax()), "is not finite. Correct or empty it.")
        return values

    def _mark_for(self, cells: Cells, missing: Mask) -> str:
        readable = {mark: is_number(cells.text, mark) | missing for mark in OTHER_MARK}
        if not self.decimal and (readable["."] != readable[","]).any():
            self.decimal = "." if readable["."].sum() >= readable[","].sum() else ","
        mark = self.decimal or "."
        if not readable[mark].all():
            row = int(readable[mark].argmin())
            raise cells.error(
                row,
                f"is not a number with the decimal mark {mark!r}. Use one mark throughout."
                if readable[OTHER_MARK[mark]][row]
                else "is not a number. Correct it; if it means missing, pass it to --na; or if the "
                "column holds categories, train with --categorical.",
            )
        return self.decimal or self._mark_without_evidence(cells, missing)

    def _mark_without_evidence(self, cells: Cells, missing: Mask) -> str:
        """Only where semicolons separate may a point group digits."""
        doubtful = mask(pc.match_substring_regex(cells.text, "[.,]")) & ~missing
        if not doubtful.any():
            return "."
        has_commas = mask(pc.match_substring(cells.text, ","))[doubtful].any()
        if mark := self._usual.decimal or (None if has_commas or self._separator == ";" else "."):
            return mark
        raise cells.error(
            int(doubtful.argmax()),
            "may have decimals or thousands. Pass --decimal . or --decimal , to say which mark "
            "starts the decimals.",
        )

    def days(self, cells: Cells) -> Floats:
        """Days since 1970, and NaN where a cell is missing."""
        missing, (texts, codes) = self.is_missing(cells, among_numbers=True), distinct(cells.text)
        orders = [possible_orders(text) for text in texts]
        self.dates = self.dates or next((min(each) for each in orders if len(each) == 1), None)
        order = self.dates or self._usual.dates
        days = np.array([days_since_1970(text, order) for text in texts], np.float64)[codes]
        if (unread := np.isnan(days) & ~missing).any():
            row = int(unread.argmax())
            raise cells.error(
                row,
                "may have the day or the month first. Pass --dates dmy or --dates mdy."
                if orders[codes[row]] and not order
                else "is not a date like the others. Write it as 2024-01-31, or pass it to --na.",
            )
        return np.where(missing, np.nan, days)

    @staticmethod
    def sample(cells: Cells) -> Any:
        """Runs of cells, because Arrow would copy a whole column to pick single ones."""
        count = len(cells.lines)
        if count <= SAMPLED_CELLS:
            return cells.text
        runs = [
            cells.typed.slice(count * k // SAMPLED_RUNS, SAMPLED_CELLS // SAMPLED_RUNS)
            for k in range(SAMPLED_RUNS)
        ]
        return pc.utf8_trim_whitespace(joined(runs).combine_chunks())


def _is_among(text: Any, words: frozenset[str]) -> Mask:
    return mask(pc.is_in(pc.ascii_lower(text), pa.array(words, pa.string())))


def _mostly(flags: Mask) -> bool:
    strays = len(flags) - int(flags.sum())
    return strays <= max(1, STRAY_SHARE * len(flags)) and 2 * strays < len(flags)
