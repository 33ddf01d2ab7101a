"""Parses dates as people write them, into days since 1970.

Each is rewritten in ISO 8601, which Python reads. A lenient parser would accept almost any text,
and would put the day and the month in whichever order works for each cell.
"""

import re
from contextlib import suppress
from datetime import UTC, datetime

TIME = (
    r"(?P<time>[T ,]+(?P<hour>\d\d?)(?P<minutes>:\d\d(:\d\d(\.\d+)?)?)"
    r" ?(?P<half>[AP]M)? ?(?P<zone>Z|UTC|[-+]\d\d(:?\d\d)?)?)?"
)
MONTH = r"(?P<month>(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*)\.?"
DAY = r"(?P<day>\d\d?)(st|nd|rd|th|\.)?"
YEAR = r"(?P<year>\d{4}|\d\d)"
WEEKDAY = r"((?P<weekday>[a-z]{3,9}),? )?"
# Such as 01/02/2024, in which either the day or the month may come first.
YEAR_LAST_DATE = re.compile(rf"(\d\d?)([-/.])(\d\d?)\2{YEAR}{TIME}", re.IGNORECASE)
UNAMBIGUOUS_DATES = [
    re.compile(date + TIME, re.IGNORECASE)
    for date in (
        r"(?P<year>\d{4})([-/.])(?P<month>\d\d?)\2(?P<day>\d\d?)",
        rf"{WEEKDAY}{DAY}[- /]{MONTH},?[- /]{YEAR}",
        rf"{WEEKDAY}{MONTH}[- /]{DAY},?[- /]{YEAR}",
    )
]
# Python's own lists of these follow the locale.
MONTHS = "january february march april may june july august september october november december"
WEEKDAYS = "monday tuesday wednesday thursday friday saturday sunday"
SECONDS_PER_DAY = 86400
# A year of two digits is the first from this one on that ends in them. Models of release 0.1.0 were
# trained with this window, so it must not move.
FIRST_SHORT_YEAR = 1976


def has_short_year(text: str) -> bool:
    return looks_like_date(text) and not re.search(r"\d{4}", text.partition(":")[0])


def looks_like_date(text: str) -> bool:
    return bool(_match(text))


def _match(text: str) -> re.Match[str] | None:
    for pattern in (YEAR_LAST_DATE, *UNAMBIGUOUS_DATES):
        if match := pattern.fullmatch(text):
            return match
    return None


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
    # Python would find a date and a time in a count such as 1704061200000.
    if not text.isdecimal() or len(text) == len("20240131"):
        with suppress(ValueError):
            return _days_of_iso(text)
    orders = possible_orders(text)
    if (match := _match(text)) and (not orders or order in orders):
        with suppress(ValueError):
            return _days_of_iso(_iso_date(match, order) + _iso_time(match))
    return None


def _days_of_iso(text: str) -> float:
    moment = datetime.fromisoformat(text)
    return moment.replace(tzinfo=moment.tzinfo or UTC).timestamp() / SECONDS_PER_DAY


def _iso_date(match: re.Match[str], order: str | None) -> str:
    """Raise a ValueError for a word that names no month or weekday."""
    if match.re is YEAR_LAST_DATE:
        day, month = match.group(1, 3) if order == "dmy" else match.group(3, 1)
    else:
        day, month = match.group("day", "month")
    if weekday := match.groupdict().get("weekday"):
        _number_among(WEEKDAYS, weekday)
    year = int(match["year"])
    if len(match["year"]) == 2:
        year = FIRST_SHORT_YEAR + (year - FIRST_SHORT_YEAR) % 100
    number = int(month) if month.isdecimal() else _number_among(MONTHS, month)
    return f"{year:04}-{number:02}-{int(day):02}"


def _number_among(names: str, word: str) -> int:
    """The number, from 1, of the name that the word is or shortens. Else raise a ValueError."""
    return [name.startswith(word.lower()) for name in names.split()].index(True) + 1


def _iso_time(match: re.Match[str]) -> str:
    if not match["time"]:
        return ""
    hour = int(match["hour"])
    if match["half"]:
        if hour > 12:
            raise ValueError("AM and PM go with hours up to 12.")
        hour = hour % 12 + 12 * (match["half"].upper() == "PM")
    zone = (match["zone"] or "").upper().replace("UTC", "Z")
    return f"T{hour:02}{match['minutes']}{zone}"


def with_year_first(text: str, order: str) -> str:
    """Rewrite a date such as 01/02/2024 so that it needs no order. Other text stays as it is."""
    match = YEAR_LAST_DATE.fullmatch(text)
    if not match or days_since_1970(text, order) is None:
        return text
    return _iso_date(match, order) + (match["time"] or "")


def start_of_period(text: str) -> float | None:
    """The first day of a month or a week: of 2024-05, 5/2024, May 2024 or 2024-W19. Else None."""
    if match := re.fullmatch(r"(\d\d?)[-/](\d{4})", text):
        text = f"{match[2]}-{match[1]}"
    for date in (f"{text}-1", f"{text}/1", f"1 {text}"):
        if not possible_orders(date) and (days := days_since_1970(date, None)) is not None:
            return days
    return None
