"""Converts cells to numbers, days and seconds, by conventions that hold for a whole file."""

import copy
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from widemargin.app.io.chunks import Cells, Chunk, concatenate, to_mask
from widemargin.app.io.dates import (
    FIRST_SHORT_YEAR,
    days_since_1970,
    has_short_year,
    possible_orders,
    with_year_first,
)
from widemargin.app.io.kinds import factorise, is_among, judge_kind, sample_cells
from widemargin.app.io.numbers import (
    MISSING_WORDS,
    NUMERIC_MISSING_WORDS,
    OTHER_MARK,
    is_number,
    parse_plain_numbers,
    read_numbers,
    with_decimal_point,
)
from widemargin.app.io.options import ReadOptions
from widemargin.app.io.times import NANOSECONDS_PER, seconds_in
from widemargin.app.io.wide import WideChunk
from widemargin.core.arrays import Floats, Indices, Mask
from widemargin.core.errors import DataError
from widemargin.core.persistence import table_part
from widemargin.core.resources import usable_cores
from widemargin.core.threads import parallel_map

# Arrow compiles a regular expression on each call, so a wide table's rows go in batches this large.
CELLS_PER_CALL = 2**18
NOT_FINITE = "is not finite. Correct or empty it."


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
        self._options, self._separator = options, separator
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
            self._kinds[cells.name] = judge_kind(cells, self._numeric_missing_words)
        return self._kinds[cells.name]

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
        missing = is_among(cells.text, words)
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
            raise cells.error(int(np.isinf(values).argmax()), NOT_FINITE)
        return values

    def parse_wide_numbers(
        self, chunk: Chunk, indices: Sequence[int] | Indices
    ) -> tuple[Floats, Mask]:
        """Convert at once those of a wide table's columns that have only numbers and gaps.

        Returns an array with a column for each of `indices`, and a mask of those that are filled.
        """
        shape = len(chunk.lines), len(indices)
        if not isinstance(chunk, WideChunk):
            return np.empty(shape, order="F"), np.zeros(len(indices), np.bool_)
        X, chosen, width = np.empty(shape), np.array(indices, np.intp), len(chunk.columns)
        step, cells = CELLS_PER_CALL // width + 1, chunk.columns.cells

        def convert(row: int) -> None:
            values = self._numbers_of_rows(cells.slice(row * width, step * width))
            X[row : row + step] = values.reshape(-1, width)[:, chosen]

        parallel_map(convert, range(0, len(X), step), usable_cores(), lambda: None)
        return X, np.asarray(~np.isinf(X).any(axis=0))

    def _numbers_of_rows(self, raw: Any) -> Floats:
        """NaN for a missing value, and infinity for a cell that only its column can explain."""
        text, mark = pc.utf8_trim_whitespace(raw), self.decimal or self._defaults.decimal
        values = read_numbers(text, mark or ".").copy()
        if not mark:
            values[self._is_ambiguous(text)] = np.inf
        # The user's own words may be numbers, such as -999.
        others = np.flatnonzero(~np.isfinite(values) | (self._na is not None))
        words = text.take(others).cast(pa.string())
        is_missing = is_among(words, self._numeric_missing_words)
        self._missing_words_seen.update(pc.unique(words.filter(is_missing)).to_pylist())
        values[others[is_missing]] = np.nan
        return values

    def _parse_text(self, cells: Cells) -> Floats:
        may_be_plain = self.decimal == "." and self._na is None
        if may_be_plain and (values := parse_plain_numbers(cells.as_written)) is not None:
            return values  # without a search for missing values, which takes longer than this
        missing = self.is_missing(cells, numeric=True)
        text = pc.if_else(missing, pa.scalar(None, pa.string()), cells.text)
        mark = self.decimal or self._mark_of(cells, missing)
        values = read_numbers(text, mark)
        if np.isinf(values).any():
            raise _number_error(cells, int(np.isinf(values).argmax()), mark)
        return values

    def _mark_of(self, cells: Cells, missing: Mask) -> str:
        """Choose the decimal mark where no cell has yet shown it, or raise if that is a guess."""
        by_point, by_comma = (is_number(cells.text, mark) & ~missing for mark in ".,")
        if (by_point != by_comma).any():
            self.decimal = "." if by_point.sum() >= by_comma.sum() else ","
            return self.decimal
        has_mark = to_mask(pc.match_substring_regex(cells.text, "[.,]")) & by_point
        if has_mark.any() and self._defaults.decimal:
            self._took_training_mark = True
            return self._defaults.decimal
        if (self._is_ambiguous(cells.text) & by_point).any():
            raise cells.error(
                int(has_mark.argmax()),
                "may have decimals or thousands. Pass --decimal . or --decimal , to say which mark "
                "starts the decimals.",
            )
        return "."

    def _is_ambiguous(self, text: Any) -> Mask:
        """1,234 needs a known decimal mark. 1.234 does only in a file that semicolons separate."""
        return to_mask(pc.match_substring_regex(text, "[.,]" if self._separator == ";" else ","))

    def with_own_mark(self, cells: Cells) -> Any:
        """The cells as written, but typed numbers with the decimal mark of the file's text."""
        text = cells.as_written
        if self.decimal != ",":
            return text
        return pc.if_else(cells.is_stored_as_number, pc.replace_substring(text, ".", ","), text)

    def spelt_out(self, raw: Any) -> list[str]:
        """Rewrite cells of text as the options read them, for a copy that is read without those."""
        options, text = self._options, pc.utf8_trim_whitespace(raw).cast(pa.string())
        if options.na:
            text = pc.if_else(is_among(text, self._missing_words), "", text)
        if mark := options.decimal:
            text = pc.if_else(is_number(text, mark), with_decimal_point(text, mark), text)
        texts: list[str] = text.to_pylist()
        return [with_year_first(each, options.dates) for each in texts] if options.dates else texts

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


def _number_error(cells: Cells, row: int, mark: str) -> DataError:
    cell = cells.text.slice(row, 1)
    if is_number(cell, mark)[0] or cell[0].as_py().lower().lstrip("+-") in ("inf", "infinity"):
        return cells.error(row, NOT_FINITE)
    if is_number(cell, OTHER_MARK[mark])[0]:
        return cells.error(
            row, f"is not a number with the decimal mark {mark!r}. Use one mark throughout."
        )
    return cells.error(
        row,
        "is not a number. Correct it; if it means missing, pass it to --na; or if the column "
        "holds categories, train with --categorical.",
    )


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
