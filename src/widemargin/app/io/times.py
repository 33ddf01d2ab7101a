"""Parses and writes times of day and durations. Both count in seconds, the first since midnight."""

import re

# By Arrow's name of a unit.
NANOSECONDS_PER = {"s": 10**9, "ms": 10**6, "us": 10**3, "ns": 1}
_SIXTIETHS = r"[0-5][0-9]"
_SECONDS = rf"(?P<seconds>{_SIXTIETHS}([.,][0-9]+)?)"
_HOUR_OF_DAY = r"(?P<hours>[01]?[0-9]|2[0-3])"
MAY_BE_TIME = re.compile(r"-?([0-9]+(:|\.[0-9]+\.| day)|P)", re.IGNORECASE)
PATTERNS = [
    re.compile(pattern, re.IGNORECASE)
    for pattern in (
        # 26:03:04, and as pandas and Python print it: 1 days 02:03:04, or -1 day, 23:59:00.
        r"((?P<days>-?[0-9]{1,9}) days?,? \+?|(?P<minus>-))?"
        rf"(?P<hours>[0-9]{{1,12}}):(?P<minutes>{_SIXTIETHS}):{_SECONDS}",
        r"(?P<days>-?[0-9]{1,9}) days?",
        rf"{_HOUR_OF_DAY}:(?P<minutes>{_SIXTIETHS})",
        rf"{_HOUR_OF_DAY}\.(?P<minutes>{_SIXTIETHS})\.{_SECONDS}",
        rf"(?P<hours>0?[1-9]|1[0-2]):(?P<minutes>{_SIXTIETHS})(:{_SECONDS})?\s?(?P<half>[AP])M",
        # ISO 8601, as pandas writes JSON: P1DT2H3M4S.
        r"(?P<minus>-)?P((?P<days>-?[0-9]{1,9})D)?T(?=[0-9])((?P<hours>[0-9]{1,12})H)?"
        r"((?P<minutes>[0-9]{1,12})M)?((?P<seconds>[0-9]{1,12}(\.[0-9]+)?)S)?",
    )
]


def seconds_in(text: str) -> float | None:
    """Parse a time of day or a duration, or return None. 12:30 is hours and minutes."""
    if not MAY_BE_TIME.match(text):
        return None
    match = next(filter(None, (pattern.fullmatch(text) for pattern in PATTERNS)), None)
    if match is None:
        return None
    parts = match.groupdict("")
    days, hours, minutes = (int(parts.get(name) or 0) for name in ("days", "hours", "minutes"))
    if half := parts.get("half"):
        hours = hours % 12 + 12 * (half in "Pp")
    whole, _, fraction = parts.get("seconds", "").replace(",", ".").partition(".")
    seconds = ((24 * days + hours) * 60 + minutes) * 60 + int(whole or 0) + float(f"0.{fraction}")
    return -seconds if parts.get("minus") else seconds


def time_text(nanoseconds: int) -> str:
    """Such as 26:03:04.5, which spreadsheets read too. Equal times give equal text."""
    seconds, fraction = divmod(abs(nanoseconds), NANOSECONDS_PER["s"])
    clock = f"{seconds // 3600:02}:{seconds // 60 % 60:02}:{seconds % 60:02}"
    return "-" * (nanoseconds < 0) + clock + f".{fraction:09}".rstrip("0").rstrip(".")
