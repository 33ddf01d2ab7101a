"""Numbers as people type them: either decimal mark, grouped digits, currency signs and percent."""

import re
from typing import Any

import numpy as np
import pyarrow.compute as pc

from widemargin.app.io.chunks import mask, plain_numbers
from widemargin.core.arrays import Floats, Mask

# Words for a missing value, in lower case. Among numbers and dates there are a few more.
MISSING = frozenset({"", "na", "n/a", "#n/a", "<na>", "nan", "null", "?"})
GAPS = MISSING | {"none", "nat", "-", "--", ".", "\N{EN DASH}", "\N{EM DASH}"}

SPACES = " \N{NO-BREAK SPACE}\N{NARROW NO-BREAK SPACE}\N{THIN SPACE}"
GROUPERS = SPACES + "'\N{RIGHT SINGLE QUOTATION MARK}"
CURRENCIES = "$€£¥"
OTHER_MARK = {".": ",", ",": "."}


def _pattern(mark: str) -> str:
    grouped = rf"[1-9][0-9]{{0,2}}([{OTHER_MARK[mark]}{GROUPERS}][0-9]{{3}})+"
    digits = rf"(({grouped}|[0-9]+)([{mark}][0-9]*)?|[{mark}][0-9]+)([eE][-+]?[0-9]+)?"
    size = rf"([{CURRENCIES}][{SPACES}]?-?)?{digits}([{SPACES}]?[%{CURRENCIES}])?"
    return rf"^([-+−]?{size}|\({size}\))$"


PATTERNS = {mark: _pattern(mark) for mark in OTHER_MARK}
ANY_NUMBER = re.compile("|".join(PATTERNS.values()))


def looks_like_number(text: str) -> bool:
    return bool(ANY_NUMBER.match(text))


def is_number(text: Any, mark: str) -> Mask:
    """For each of an Arrow array's strings."""
    return mask(pc.match_substring_regex(text, PATTERNS[mark]))


def typed_numbers(text: Any, mark: str) -> Floats:
    """The values of strings that match the mark's pattern, and NaN for nulls."""
    plain = pc.replace_substring(pc.replace_substring(text, OTHER_MARK[mark], ""), mark, ".")
    if (values := plain_numbers(plain)) is not None:
        return values
    plain = pc.replace_substring_regex(plain, rf"[{GROUPERS}{CURRENCIES}%()]|^\+", "")
    values = plain_numbers(pc.replace_substring(plain, "−", "-"))
    assert values is not None
    in_brackets, in_percent = (mask(pc.match_substring(text, c).fill_null(False)) for c in "(%")
    return np.asarray(np.where(in_brackets, -values, values) / np.where(in_percent, 100, 1))


def number_text(value: float, mark: str = ".") -> str:
    """The shortest text that reads back as the same number."""
    return repr(float(value)).removesuffix(".0").replace(".", mark)
