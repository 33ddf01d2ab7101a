"""Parses dates as people write them, into days since 1970.

The patterns here decide what counts as a date, because dateutil would accept almost any text.
"""

import re
import warnings
from contextlib import suppress
from datetime import UTC, datetime

from dateutil import parser

TIME = r"([T ,]+\d\d?:\d\d(:\d\d(\.\d+)?)? ?([AP]M)? ?(Z|UTC|[-+]\d\d(:?\d\d)?)?)?"
MONTH = r"(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\.?"
DAY = r"\d\d?(st|nd|rd|th|\.)?"
YEAR = r"(\d{4}|\d\d)"
WEEKDAY = r"([a-z]{3,9},? )?"
# Such as 01/02/2024, in which either the day or the month may come first.
YEAR_LAST_DATE = re.compile(rf"(\d\d?)([-/.])(\d\d?)\2{YEAR}{TIME}", re.IGNORECASE)
NAMED_MONTH = rf"{WEEKDAY}({DAY}[- /]{MONTH}|{MONTH}[- /]{DAY}),?[- /]{YEAR}"
UNAMBIGUOUS_DATE = re.compile(
    rf"(\d{{4}}([-/.])\d\d?\2\d\d?|{NAMED_MONTH}){TIME}",
    re.IGNORECASE,
)
SECONDS_PER_DAY = 86400
# A year of two digits is the first from this one on that ends in them. Models of release 0.1.0 were
# trained with this window, so it must not move.
FIRST_SHORT_YEAR = 1976


class _FixedCentury(parser.parserinfo):
    """dateutil's own window follows today's date."""

    def convertyear(self, year: int, century_specified: bool = False) -> int:
        if year >= 100 or century_specified:
            return year
        return FIRST_SHORT_YEAR + (year - FIRST_SHORT_YEAR) % 100


_PARSER = parser.parser(_FixedCentury())


def has_short_year(text: str) -> bool:
    return looks_like_date(text) and not re.search(r"\d{4}", text.partition(":")[0])


def looks_like_date(text: str) -> bool:
    return bool(UNAMBIGUOUS_DATE.fullmatch(text) or YEAR_LAST_DATE.fullmatch(text))


def is_real_date(text: str) -> bool:
    """Whether text of a date's shape names a day of the calendar, in some order.

    Only a year of four digits makes 10.15.30 a date, since times and versions are written so too.
    """
    if not looks_like_date(text):
        return False
    orders = possible_orders(text)
    if orders == {"mdy"} and "." in text[:3] and has_short_year(text):
        return False
    return days_since_1970(text, min(orders, default=None)) is not None


def possible_orders(text: str) -> set[str]:
    """Return which of "dmy" and "mdy" can read this date, or neither if order does not matter."""
    match = YEAR_LAST_DATE.fullmatch(text)
    if not match or int(match[1]) == int(match[3]):
        return set()
    if int(match[3]) > 12:
        return {"mdy"}
    # Nobody writes month.day.year with dots.
    return {"dmy"} if int(match[1]) > 12 or match[2] == "." else {"dmy", "mdy"}


def days_since_1970(text: str, order: str | None) -> float | None:
    """Parse a date, or return None if it is none in this order. A time without a zone is UTC."""
    moment = None
    orders = possible_orders(text)
    # Python would find a date and a time in a count such as 1704061200000.
    if not text.isdecimal() or len(text) == len("20240131"):
        with suppress(ValueError):
            moment = datetime.fromisoformat(text)
    if moment is None and looks_like_date(text) and (not orders or order in orders):
        with suppress(ValueError, OverflowError), warnings.catch_warnings(action="ignore"):
            moment = _PARSER.parse(text, dayfirst=bool(orders) and order == "dmy")
    if moment is None:
        return None
    try:
        return moment.replace(tzinfo=moment.tzinfo or UTC).timestamp() / SECONDS_PER_DAY
    except (ValueError, OverflowError):  # a UTC offset of more than a day
        return None


def with_year_first(text: str, order: str) -> str:
    """Rewrite a date such as 01/02/2024 so that it needs no order. Other text stays as it is."""
    match = YEAR_LAST_DATE.fullmatch(text)
    if not match or days_since_1970(text, order) is None:
        return text
    day, month = (match[1], match[3]) if order == "dmy" else (match[3], match[1])
    year = _PARSER.info.convertyear(int(match[4]), century_specified=len(match[4]) == 4)
    return f"{year:04}-{month:0>2}-{day:0>2}{text[match.end(4) :]}"


def start_of_period(text: str) -> float | None:
    """The first day of a month or a week: of 2024-05, 5/2024, May 2024 or 2024-W19. Else None."""
    if match := re.fullmatch(r"(\d\d?)[-/](\d{4})", text):
        text = f"{match[2]}-{match[1]}"
    for date in (f"{text}-1", f"{text}/1", f"1 {text}"):
        if not possible_orders(date) and (days := days_since_1970(date, None)) is not None:
            return days
    return None
