"""Formats numbers, and text from users' files, for messages and output."""

from collections.abc import Iterable

MAX_QUOTED_CHARACTERS = 40
MAX_LISTED_ITEMS = 8


def printable(text: object) -> str:
    """Escape control characters, so that they cannot steer a terminal or break a page."""
    text = str(text)
    if text.isprintable():
        return text
    return "".join(c if c.isprintable() else repr(c)[1:-1] for c in text)


def shortened(text: object) -> str:
    """Return the printable text, cut to MAX_QUOTED_CHARACTERS with an ellipsis."""
    shown = printable(str(text)[: MAX_QUOTED_CHARACTERS + 1])
    if len(shown) <= MAX_QUOTED_CHARACTERS:
        return shown
    return shown[: MAX_QUOTED_CHARACTERS - 3] + "..."


def quoted(text: object) -> str:
    return f"'{shortened(text)}'"


def listed(texts: Iterable[object]) -> str:
    """Quote the first few texts and count the rest, as in "'a', 'b' and 3 more"."""
    texts = list(texts)
    n_more = len(texts) - MAX_LISTED_ITEMS
    more = f" and {n_more} more" if n_more > 0 else ""
    return ", ".join(map(quoted, texts[:MAX_LISTED_ITEMS])) + more


def counted(count: int, noun: str) -> str:
    """Return "1 row" or "2,000 rows"."""
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def number_text(value: float, decimal_mark: str = ".") -> str:
    """Return the shortest text that reads back as the same float."""
    return repr(float(value)).removesuffix(".0").replace(".", decimal_mark)
