"""Prints the commands' results, as text or JSON. Control characters are escaped in both."""

import io
import json
import math
import sys
from collections.abc import Iterable
from typing import Any

import numpy as np
from rich.console import Console
from rich.table import Table
from rich.text import Text

from widemargin.core.text import printable, shortened

MAX_SHOWN_IMPORTANCES = 10
MAX_SHOWN_CLASSES = 30
# Wider than any table, so that none is wrapped or cut to fit a terminal.
CONSOLE_WIDTH = 1000


def print_lines(lines: Iterable[str], to_stderr: bool = False) -> None:
    for line in lines:
        print(printable(line), file=sys.stderr if to_stderr else sys.stdout)


def print_json(facts: dict[str, Any]) -> None:
    print(json.dumps(_for_json(facts), indent=2, default=str))


def _for_json(value: Any) -> Any:
    """Replace NumPy scalars by Python's, and NaN and infinity, which JSON lacks, by None."""
    value = value.item() if isinstance(value, np.generic) else value
    if isinstance(value, dict):
        return {str(key): _for_json(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_for_json(item) for item in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value


def print_table(header: list[str], rows: list[list[Any]], max_rows: int) -> None:
    """Print the first rows in aligned columns: a name on the left, and figures on the right."""
    if not rows:
        return
    table = Table(header[0], box=None, pad_edge=False)
    for title in header[1:]:
        table.add_column(title, justify="right")
    for name, *values in rows[:max_rows]:
        # In a `Text`, brackets are not markup.
        table.add_row(Text(shortened(name)), *(Text(_cell_text(value)) for value in values))
    text = io.StringIO()
    Console(file=text, width=CONSOLE_WIDTH, force_terminal=False, force_jupyter=False).print(table)
    print_lines(["", *text.getvalue().splitlines()])
    if len(rows) > max_rows:
        print_lines([f"and {len(rows) - max_rows} more; --json has all"])


def _cell_text(value: Any) -> str:
    if isinstance(value, float):
        return "-" if math.isnan(value) else f"{value:.3f}"
    return str(value)


def print_score_tables(evaluation: dict[str, Any]) -> None:
    from widemargin.app.workflow.description import score_tables  # it needs scikit-learn

    for _, header, rows in score_tables(evaluation):
        print_table(header, rows, MAX_SHOWN_CLASSES)


def print_model(facts: dict[str, Any]) -> None:
    """Print the result of `describe`: its sentences, its tables and its warnings."""
    from widemargin.app.workflow.description import description_lines  # it needs scikit-learn

    print_lines(description_lines(facts))
    print_score_tables(facts.get("evaluation", {}))
    if words := facts.get("words"):
        shown = list(words.items())[:MAX_SHOWN_CLASSES]
        lines = (f"  {shortened(label)}: {', '.join(map(shortened, own))}" for label, own in shown)
        print_lines(["", "The words that speak most for:", *lines])
    importance = [list(item) for item in facts.get("importance", {}).items()]
    print_table(["column", "score lost when shuffled"], importance, MAX_SHOWN_IMPORTANCES)
    print_lines(
        line for warning in facts.get("warnings", []) for line in ("", f"Warning: {warning}")
    )
