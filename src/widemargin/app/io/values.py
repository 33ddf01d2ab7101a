"""Interprets cells of text: each column's kind, its missing values, its numbers and its dates."""

import copy
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from widemargin.app.io.chunks import Cells, Chunk, WideColumns, concatenate, to_mask
from widemargin.app.io.dates import (
    FIRST_SHORT_YEAR,
    days_since_1970,
    has_short_year,
    is_real_date,
    looks_like_date,
    possible_orders,
)
from widemargin.app.io.numbers import (
    MISSING_WORDS,
    NUMERIC_MISSING_WORDS,
    OTHER_MARK,
    is_number,
    parse_any_plain_numbers,
    parse_formatted_numbers,
    parse_plain_numbers,
)
from widemargin.app.io.options import ReadOptions
from widemargin.app.io.times import NANOSECONDS_PER, seconds_in
from widemargin.core.arrays import Floats, Indices, Mask
from widemargin.core.persistence import table_part
from widemargin.core.resources import usable_cores
from widemargin.core.threads import parallel_map

# A column's kind is inferred from this many cells, taken in this many runs spread over it.
SAMPLED_CELLS = 2000
SAMPLED_RUNS = 50
# A column is numeric in spite of stray words if they are at most this share of its cells,
MAX_STRAY_SHARE = 0.1
# or if a few distinct words stand among more distinct numbers than categories usually have.
MAX_STRAY_WORDS = 2
MAX_NUMERIC_CATEGORIES = 20
CODE = re.compile(r"[A-Za-z]+-?[0-9][0-9.]*[A-Za-z]?")
# Arrow compiles a regular expression on each call, so a wide table's rows go in batches this large.
CELLS_PER_CALL = 2**18


@table_part
@dataclass(frozen=True)
class Habits:
    """The conventions of a training file: separator, decimal mark, date order and missing values.

    A model keeps them, to resolve what is ambiguous in a later file with the same separator.
    """

    separator: str = ","
    decimal: str | None = None
    dates: str | None = None
    na: list[str] | None = None


def factorise(text: Any) -> tuple[list[str], Indices]:
    """Return an Arrow array's distinct strings, by first use, and each cell's index among them."""
    words = pc.unique(text)
    return words.to_pylist(), np.asarray(pc.index_in(text, words), np.intp)


def sample_cells(cells: Cells) -> Any:
    """Return the text of up to SAMPLED_CELLS cells from all over the column.

    They are taken in runs, because Arrow would copy the whole column to pick single cells.
    """
    n_cells = len(cells.lines)
    if n_cells <= SAMPLED_CELLS:
        return cells.text
    runs = [
        cells.raw.slice(n_cells * k // SAMPLED_RUNS, SAMPLED_CELLS // SAMPLED_RUNS)
        for k in range(SAMPLED_RUNS)
    ]
    return replace(cells, raw=concatenate(runs).combine_chunks()).text


class CellParser:
    """Converts the cells of one file to numbers.

    The decimal mark and the date order hold for the whole file. Unless `options` gives them, each
    is None until some cells reveal it. `training` has the conventions of a model's training file.
    """

    def __init__(
        self, options: ReadOptions, separator: str, training: Habits | None = None
    ) -> None:
        training = training or Habits(separator)
        self._defaults = training if training.separator == separator else Habits(separator)
        self._separator = separator
        self.decimal = options.decimal
        self.dates = options.dates
        self.case = options.case
        na = training.na if options.na is None else options.na
        self._na = None if na is None else [word.strip().lower() for word in na]
        self._missing_words, self._numeric_missing_words = MISSING_WORDS, NUMERIC_MISSING_WORDS
        if self._na is not None:
            self._missing_words = self._numeric_missing_words = frozenset(["", *self._na])
        self._missing_words_seen: set[str] = set()
        self._has_short_years = self._took_training_mark = False
        self._kinds: dict[str, str] = {}

    def trial(self) -> "CellParser":
        """A copy, whose findings do not change this parser."""
        other = copy.copy(self)
        other._missing_words_seen = set()
        return other

    def habits(self) -> Habits:
        return Habits(self._separator, self.decimal, self.dates, self._na)

    def output_mark(self) -> str:
        """Return the decimal mark for output: the file's, or else the usual for its separator."""
        return self.decimal or self._defaults.decimal or ("," if self._separator == ";" else ".")

    def decisions(self) -> list[str]:
        """Describe, for the user, the conventions that were found."""
        decisions = []
        if self.decimal:
            decisions.append("decimal point" if self.decimal == "." else "decimal comma")
        elif self._took_training_mark:
            decisions.append(f"{self._defaults.decimal!r} as the decimal mark, as in training")
        if self.dates:
            decisions.append(f"dates with the {'day' if self.dates == 'dmy' else 'month'} first")
        if self._has_short_years:
            decisions.append(f"two-digit years as {FIRST_SHORT_YEAR} to {FIRST_SHORT_YEAR + 99}")
        if self._missing_words_seen:
            words = ", ".join(sorted(map(repr, self._missing_words_seen)))
            decisions.append(f"missing values as {words}")
        return decisions

    def infer_kind(self, cells: Cells) -> str:
        """Return "number", "date", "time" or "category", judged once on a sample of the column."""
        if cells.name not in self._kinds:
            self._kinds[cells.name] = self._judge_kind(cells)
        return self._kinds[cells.name]

    def _judge_kind(self, cells: Cells) -> str:
        if cells.is_numeric:
            return "number"
        if cells.is_time:
            return "time"
        if _declares_equal_numbers(cells):
            return "category"
        text = sample_cells(cells)
        text = text.filter(~_is_among(text, self._numeric_missing_words))
        plain = parse_plain_numbers(text)  # which spares two regular expressions
        if plain is not None and len(plain) and np.isfinite(plain).all():
            return "number"
        if _are_numbers(text):
            return "number"
        texts, codes = factorise(text)
        if _are_dates(texts, codes):
            return "date"
        return "time" if _are_times(texts) else "category"

    def infer_decimal_mark(self, columns: Iterable[Cells]) -> None:
        """Set the mark by a vote of the sampled cells that only one mark can read, unlike 1,234."""
        if self.decimal:
            return
        samples = [sample_cells(_untyped(cells)) for cells in columns if cells.is_text]
        text = concatenate([pa.array([], pa.string()), *samples]).combine_chunks()
        if lead_of_point := int(is_number(text, ".").sum()) - int(is_number(text, ",").sum()):
            self.decimal = "." if lead_of_point > 0 else ","

    def is_missing(self, cells: Cells, numeric: bool = False) -> Mask:
        """Return which cells are missing values. In a `numeric` column, more words mean that."""
        words = self._numeric_missing_words if numeric else self._missing_words
        missing = _is_among(cells.text, words)
        if missing.any() and not numeric and self._na is None:
            missing = missing & ~to_mask(pc.is_in(cells.text, _meant_as_values(cells)))
        if missing.any():
            self._missing_words_seen.update(pc.unique(cells.text.filter(missing)).to_pylist())
        return missing

    def parse_numbers(self, cells: Cells) -> Floats:
        """Return the column's numbers, with NaN for missing values."""
        if cells.is_numeric:
            # Arrow rounds a decimal's text correctly, and its own value only roughly.
            raw = cells.raw.cast(pa.string()) if pa.types.is_decimal(cells.raw.type) else cells.raw
            values = np.asarray(pc.cast(raw, pa.float64(), safe=False), np.float64)
        elif cells.is_typed is None:
            values = self._parse_text(cells)
        else:
            values = np.empty(len(cells.lines))
            values[~cells.is_typed] = self._parse_text(_untyped(cells))
            values[cells.is_typed] = pc.cast(cells.raw.filter(cells.is_typed), pa.float64())
        if self._na is not None:  # the user's own words may be numbers, such as -999
            values = np.where(self.is_missing(cells), np.nan, values)
        if np.isinf(values).any():
            raise cells.error(int(np.isinf(values).argmax()), "is not finite. Correct or empty it.")
        return values

    def parse_plain_columns(
        self, chunk: Chunk, indices: Sequence[int] | Indices
    ) -> tuple[Floats, Mask]:
        """Convert at once those of a wide table's columns that have only plain numbers and gaps.

        Returns an array with a column for each of `indices`, and a mask of those that are filled.
        """
        shape = len(chunk.lines), len(indices)
        if not isinstance(chunk.columns, WideColumns):
            return np.empty(shape, order="F"), np.zeros(len(indices), np.bool_)
        X, chosen, width = np.empty(shape), np.array(indices, np.intp), len(chunk.columns)
        step, cells = CELLS_PER_CALL // width + 1, chunk.columns.cells

        def convert(row: int) -> None:
            values = self._plain_values(cells.slice(row * width, step * width))
            X[row : row + step] = values.reshape(-1, width)[:, chosen]

        parallel_map(convert, range(0, len(X), step), usable_cores(), lambda: None)
        return X, np.asarray(~np.isinf(X).any(axis=0))

    def _plain_values(self, raw: Any) -> Floats:
        """NaN for a missing value, and infinity for any other cell that is not a plain number."""
        text = pc.utf8_trim_whitespace(raw)
        mark = self.decimal or self._defaults.decimal or (None if self._separator == ";" else ".")
        values = parse_any_plain_numbers(text, mark)
        # The user's own words may be numbers, such as -999.
        others = np.flatnonzero(np.isinf(values) | (self._na is not None))
        words = text.take(others).cast(pa.string())
        is_missing = _is_among(words, self._numeric_missing_words)
        self._missing_words_seen.update(pc.unique(words.filter(is_missing)).to_pylist())
        values[others[is_missing]] = np.nan
        return values

    def _parse_text(self, cells: Cells) -> Floats:
        may_be_plain = self.decimal == "." and self._na is None
        values = parse_plain_numbers(cells.as_written) if may_be_plain else None
        if values is None:
            missing = self.is_missing(cells, numeric=True)
            text = pc.if_else(missing, pa.scalar(None, pa.string()), cells.text)
            values = parse_plain_numbers(text) if self.decimal == "." else None
            if values is None:
                values = parse_formatted_numbers(text, self._checked_mark(cells, missing))
        return values

    def with_own_mark(self, cells: Cells) -> list[str]:
        """The cells as written, but typed numbers with the decimal mark of the file's text."""
        texts: list[str] = cells.as_written.to_pylist()
        if self.decimal == ",":
            is_typed = (
                np.full(len(texts), cells.is_numeric) if cells.is_typed is None else cells.is_typed
            )
            for row in np.flatnonzero(is_typed):
                texts[row] = texts[row].replace(".", ",")
        return texts

    def _checked_mark(self, cells: Cells, missing: Mask) -> str:
        """Return the column's decimal mark, or raise at the first cell that it cannot read."""
        readable = {mark: is_number(cells.text, mark) | missing for mark in OTHER_MARK}
        if not self.decimal and (readable["."] != readable[","]).any():
            self.decimal = "." if readable["."].sum() >= readable[","].sum() else ","
        mark = self.decimal or "."
        if readable[mark].all():
            return self.decimal or self._default_mark(cells, missing)
        row = int(readable[mark].argmin())
        if readable[OTHER_MARK[mark]][row]:
            raise cells.error(
                row, f"is not a number with the decimal mark {mark!r}. Use one mark throughout."
            )
        raise cells.error(
            row,
            "is not a number. Correct it; if it means missing, pass it to --na; or if the column "
            "holds categories, train with --categorical.",
        )

    def _default_mark(self, cells: Cells, missing: Mask) -> str:
        """Choose the mark for a column that both can read, or raise if that would be a guess.

        1,234 is always ambiguous. 1.234 is so only in a file that semicolons separate.
        """
        has_mark = to_mask(pc.match_substring_regex(cells.text, "[.,]")) & ~missing
        if not has_mark.any():
            return "."
        if self._defaults.decimal:
            self._took_training_mark = True
            return self._defaults.decimal
        has_commas = to_mask(pc.match_substring(cells.text, ","))[has_mark].any()
        if not has_commas and self._separator != ";":
            return "."
        raise cells.error(
            int(has_mark.argmax()),
            "may have decimals or thousands. Pass --decimal . or --decimal , to say which mark "
            "starts the decimals.",
        )

    def parse_times(self, cells: Cells) -> Floats:
        """Return the column's durations or times of day in seconds, with NaN for missing values."""
        if cells.is_time:
            per_second = NANOSECONDS_PER["s"] // NANOSECONDS_PER[cells.raw.type.unit]
            whole, rest = np.divmod(np.asarray(cells.ticks.fill_null(0)), per_second)
            return np.where(cells.is_filled(), whole + rest / per_second, np.nan)
        missing = self.is_missing(cells, numeric=True)
        texts, codes = factorise(cells.text)
        seconds = np.array(list(map(seconds_in, texts)), np.float64)[codes]
        if (failed := np.isnan(seconds) & ~missing).any():
            raise cells.error(
                int(failed.argmax()),
                "is not a time or a duration like the others. Write it as 01:30:00, or pass it to "
                "--na.",
            )
        return np.where(missing, np.nan, seconds)

    def parse_dates(self, cells: Cells) -> Floats:
        """Return the column's dates as days since 1970, with NaN for missing values."""
        missing = self.is_missing(cells, numeric=True)
        texts, codes = factorise(cells.text)
        orders = [possible_orders(text) for text in texts]
        self.dates = self.dates or next((min(each) for each in orders if len(each) == 1), None)
        order = self.dates or self._defaults.dates
        days = np.array([days_since_1970(text, order) for text in texts], np.float64)[codes]
        failed = np.isnan(days) & ~missing
        if not failed.any():
            self._has_short_years |= any(map(has_short_year, texts))
            return np.where(missing, np.nan, days)
        row = int(failed.argmax())
        if orders[codes[row]] and not order:
            raise cells.error(
                row,
                "may have the day or the month first. Pass --dates dmy or --dates mdy; or if "
                "the column holds codes, train with --categorical.",
            )
        raise cells.error(
            row, "is not a date like the others. Write it as 2024-01-31, or pass it to --na."
        )


def _are_numbers(text: Any) -> bool:
    """Whether these cells are numbers, so that any word among them is a mistake."""
    is_numeric = is_number(text, ".") | is_number(text, ",")
    n_numbers = len(pc.unique(text.filter(is_numeric)))
    words, word_of_cell = factorise(text.filter(~is_numeric))
    if n_numbers > MAX_NUMERIC_CATEGORIES and len(words) <= MAX_STRAY_WORDS:
        return True
    # Such as 0, 1, 2 and 3+; and such as 250.83, 428 and V45.
    are_levels = n_numbers <= MAX_NUMERIC_CATEGORIES and len(word_of_cell) - len(words) >= 2
    are_codes = len(words) > MAX_STRAY_WORDS and all(map(CODE.fullmatch, words))
    return _nearly_all(is_numeric) and not (are_levels or are_codes)


def _are_dates(texts: list[str], codes: Indices) -> bool:
    """Times, versions and codes can have the shape of dates, so they must be real days too."""
    if not _nearly_all(np.array(list(map(looks_like_date, texts)), np.bool_)[codes]):
        return False
    is_real = np.array(list(map(is_real_date, texts)), np.bool_)[codes]
    has_long_years = not any(map(has_short_year, texts))
    return _nearly_all(is_real) or (has_long_years and bool(is_real.mean() > 0.5))


def _are_times(texts: list[str]) -> bool:
    """Beside 1:02:03, 19:30 may be minutes and seconds. So all must have as many parts."""
    if not texts or not all(seconds_in(text) is not None for text in texts):
        return False
    return len({text.count(":") for text in texts if ":" in text}) <= 1


def _declares_equal_numbers(cells: Cells) -> bool:
    """Whether the source lists such as 1 and 01 as two values, which makes them codes."""
    numbers = parse_plain_numbers(pa.array(cells.declared - MISSING_WORDS, pa.string()))
    return numbers is not None and len(np.unique(numbers)) < len(numbers)


def _meant_as_values(cells: Cells) -> Any:
    """The words that are values in this column, even if they look missing: NA may be Namibia."""
    words = {word for word in cells.declared if word.lower() not in ("", "?", "nan")}
    if not cells.declared and pc.any(pc.equal(cells.text, "Na")).as_py():
        others = set(pc.unique(cells.text).to_pylist()) - {"Na", "No"}
        if any(len(word) == 2 and word.isalpha() and word.istitle() for word in others):
            words = {"Na"}  # sodium, beside such as Ca and Fe
    return pa.array(words, pa.string())


def _untyped(cells: Cells) -> Cells:
    """The cells that were stored as text."""
    return cells if cells.is_typed is None else cells.take(np.flatnonzero(~cells.is_typed))


def _is_among(text: Any, words: frozenset[str]) -> Mask:
    return to_mask(pc.is_in(pc.ascii_lower(text), pa.array(words, pa.string())))


def _nearly_all(flags: Mask) -> bool:
    """Whether most flags are set, with at most one exception or MAX_STRAY_SHARE of them."""
    n_strays = len(flags) - int(flags.sum())
    return n_strays <= max(1, MAX_STRAY_SHARE * len(flags)) and 2 * n_strays < len(flags)
