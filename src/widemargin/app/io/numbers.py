"""Parses numbers as people write them: with either decimal mark, grouped digits, currency or %."""

import re
from contextlib import suppress
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from widemargin.app.io.chunks import to_mask
from widemargin.core.arrays import Floats, Mask

# Words for a missing value, in lower case.
MISSING_WORDS = frozenset({"", "na", "n/a", "#n/a", "<na>", "nan", "null", "?"})
# Among numbers and dates there are more, which elsewhere could be categories.
NUMERIC_MISSING_WORDS = MISSING_WORDS | {
    "none",
    "nat",
    "-",
    "--",
    ".",
    "\N{EN DASH}",
    "\N{EM DASH}",
}

SPACES = " \N{NO-BREAK SPACE}\N{NARROW NO-BREAK SPACE}\N{THIN SPACE}"
THOUSANDS_SEPARATORS = SPACES + "'\N{RIGHT SINGLE QUOTATION MARK}"
CURRENCIES = "$€£¥"
# Whichever of the two is not the decimal mark may separate thousands.
OTHER_MARK = {".": ",", ",": "."}


def _number_pattern(mark: str) -> str:
    """Return a regular expression, for both `re` and Arrow, of numbers with this decimal mark."""
    grouped = rf"[1-9][0-9]{{0,2}}([{OTHER_MARK[mark]}{THOUSANDS_SEPARATORS}][0-9]{{3}})+"
    digits = rf"(({grouped}|[0-9]+)([{mark}][0-9]*)?|[{mark}][0-9]+)([eE][-+]?[0-9]+)?"
    with_unit = rf"([{CURRENCIES}][{SPACES}]?-?)?{digits}([{SPACES}]?[%{CURRENCIES}])?"
    # Ledgers put the sign last. But 12,- is twelve, and 3+ is three or more.
    amount = rf"([{CURRENCIES}][{SPACES}]?)?({grouped}|[0-9]+)"
    cents, unit = rf"[{mark}][0-9]+", rf"([{SPACES}]?[%{CURRENCIES}])?"
    sign_last = rf"{amount}(({cents})?({unit}[{SPACES}]?[-−]|[-−]{unit})|{cents}\+)"
    return rf"^([-+−]?{with_unit}|\({with_unit}\)|{sign_last})$"


NUMBER_PATTERNS = {mark: _number_pattern(mark) for mark in OTHER_MARK}
ANY_NUMBER = re.compile("|".join(NUMBER_PATTERNS.values()))


def looks_like_number(text: str) -> bool:
    return bool(ANY_NUMBER.match(text))


def is_number(text: Any, mark: str) -> Mask:
    """Return which strings of an Arrow array are numbers with this decimal mark."""
    return to_mask(pc.match_substring_regex(text, NUMBER_PATTERNS[mark]))


def parse_plain_numbers(text: Any) -> Floats | None:
    """Convert an Arrow array whose strings are all like "-1.5e3", and otherwise return None.

    This needs no regular expression, so it is much the fastest way and is tried first.
    """
    with suppress(pa.ArrowInvalid):
        return np.asarray(pc.cast(text, pa.float64()))
    return None


def read_numbers(text: Any, mark: str) -> Floats:
    """Convert an Arrow array of strings. A null gives NaN, and any text but a number infinity."""
    if mark == "." and (values := parse_plain_numbers(text)) is not None:
        return values
    is_readable = is_number(text.fill_null(""), mark)
    values = np.where(to_mask(text.is_null()), np.nan, np.inf)
    values[is_readable] = _formatted_numbers(text.filter(is_readable), mark)
    return values


def with_decimal_point(text: Any, mark: str) -> Any:
    """Rewrite numbers that have this decimal mark: 1.234,5 becomes 1234.5."""
    ungrouped = pc.replace_substring(text, OTHER_MARK[mark], "")
    return ungrouped if mark == "." else pc.replace_substring(ungrouped, mark, ".")


def _formatted_numbers(text: Any, mark: str) -> Floats:
    """Convert strings that satisfy `is_number`: "(3)" and "3-" are -3, and "5%" is 0.05."""
    plain = with_decimal_point(text, mark)
    if (values := parse_plain_numbers(plain)) is not None:
        return values
    plain = pc.replace_substring_regex(plain, rf"[{THOUSANDS_SEPARATORS}{CURRENCIES}%()]|^\+", "")
    plain = pc.replace_substring(plain, "−", "-")
    values = parse_plain_numbers(pc.replace_substring_regex(plain, r"^(.*)(?:(-)|\+)$", r"\2\1"))
    assert values is not None
    in_brackets, in_percent = (to_mask(pc.match_substring(text, c)) for c in "(%")
    return np.asarray(np.where(in_brackets, -values, values) / np.where(in_percent, 100, 1))
