"""Users' text, made safe to show."""

from collections.abc import Iterable

LONGEST_QUOTE, MOST_LISTED = 40, 8


def printable(text: object) -> str:
    """Control characters spelled out, so that they cannot steer a terminal or break a page."""
    text = str(text)
    return (
        text
        if text.isprintable()
        else "".join(c if c.isprintable() else repr(c)[1:-1] for c in text)
    )


def shortened(text: object) -> str:
    shown = printable(str(text)[: LONGEST_QUOTE + 1])
    return shown if len(shown) <= LONGEST_QUOTE else shown[: LONGEST_QUOTE - 3] + "..."


def quoted(text: object) -> str:
    return f"'{shortened(text)}'"


def listed(texts: Iterable[object]) -> str:
    texts = list(texts)
    more = f" and {len(texts) - MOST_LISTED} more" if len(texts) > MOST_LISTED else ""
    return ", ".join(map(quoted, texts[:MOST_LISTED])) + more


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"
