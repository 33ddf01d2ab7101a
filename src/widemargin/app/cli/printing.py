"""What commands print. All of it passes through `printable`."""

import json
import math
import sys
from collections.abc import Iterable
from typing import Any

import numpy as np

from widemargin.app.workflow.description import description_lines
from widemargin.core.text import printable, shortened

SHOWN_COLUMNS, SHOWN_CLASSES = 10, 30


def say(lines: Iterable[str], aside: bool = False) -> None:
    """`aside` is for standard error."""
    for line in lines:
        print(printable(line), file=sys.stderr if aside else sys.stdout)


def say_json(facts: dict[str, Any]) -> None:
    print(json.dumps(_finite(facts), indent=2, default=str))


def _finite(value: Any) -> Any:
    """JSON has no NaN or infinity, so they become null."""
    value = value.item() if isinstance(value, np.generic) else value
    if isinstance(value, dict):
        return {str(key): _finite(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_finite(item) for item in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value


def say_table(header: list[str], rows: list[list[Any]], most: int) -> None:
    if not rows:
        return
    table = [header, *([shortened(row[0]), *map(_cell, row[1:])] for row in rows[:most])]
    first, *rest = (max(map(len, column)) for column in zip(*table, strict=True))
    say(["", *("  ".join([row[0].ljust(first), *map(str.rjust, row[1:], rest)]) for row in table)])
    say([f"and {len(rows) - most} more; --json has all"] * (len(rows) > most))


def _cell(value: Any) -> str:
    if isinstance(value, float):
        return "-" if math.isnan(value) else f"{value:.3f}"
    return str(value)


def say_classes(evaluation: dict[str, Any]) -> None:
    header = ["label", "precision", "recall", "rows"]
    say_table(
        header,
        [[row[name] for name in header] for row in evaluation.get("classes", [])],
        SHOWN_CLASSES,
    )


def say_model(facts: dict[str, Any]) -> None:
    say(description_lines(facts))
    say_classes(facts.get("evaluation", {}))
    importance = [list(item) for item in facts.get("importance", {}).items()]
    say_table(["column", "score lost when shuffled"], importance, SHOWN_COLUMNS)
    say(line for warning in facts.get("warnings", []) for line in ("", f"Warning: {warning}"))
