"""Judges from a sample of its cells whether a column holds numbers, dates, times or categories."""

import re
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from widemargin.app.io.chunks import Cells, concatenate, to_mask
from widemargin.app.io.dates import has_short_year, is_real_date, looks_like_date
from widemargin.app.io.numbers import MISSING_WORDS, is_number, parse_plain_numbers
from widemargin.app.io.times import seconds_in
from widemargin.core.arrays import Indices, Mask

# A column's kind is inferred from this many cells, taken in this many runs spread over it.
SAMPLED_CELLS = 2000
SAMPLED_RUNS = 50
# A column is numeric in spite of stray words if they are at most this share of its cells,
MAX_STRAY_SHARE = 0.1
# or if a few distinct words stand among more distinct numbers than categories usually have.
MAX_STRAY_WORDS = 2
MAX_NUMERIC_CATEGORIES = 20
CODE = re.compile(r"[A-Za-z]+-?[0-9][0-9.]*[A-Za-z]?")


def judge_kind(cells: Cells, missing_words: frozenset[str]) -> str:
    """Return "number", "date", "time" or "category"."""
    if cells.is_numeric:
        return "number"
    if cells.is_time:
        return "time"
    if _declares_equal_numbers(cells):
        return "category"
    text = sample_cells(cells)
    text = text.filter(~is_among(text, missing_words))
    plain = parse_plain_numbers(text)  # which spares two regular expressions
    if (plain is not None and len(plain) and np.isfinite(plain).all()) or _are_numbers(text):
        return "number"
    texts, codes = factorise(text)
    if _are_dates(texts, codes):
        return "date"
    return "time" if _are_times(texts) else "category"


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


def is_among(text: Any, words: frozenset[str]) -> Mask:
    """Return which strings of an Arrow array are one of these words, in any letter case."""
    return to_mask(pc.is_in(pc.utf8_lower(text), pa.array(words, pa.string())))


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


def _nearly_all(flags: Mask) -> bool:
    """Whether most flags are set, with at most one exception or MAX_STRAY_SHARE of them."""
    n_strays = len(flags) - int(flags.sum())
    return n_strays <= max(1, MAX_STRAY_SHARE * len(flags)) and 2 * n_strays < len(flags)
