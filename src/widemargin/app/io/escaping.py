"""The apostrophe that keeps a spreadsheet from running text as a formula, and taking it off."""

import re
from typing import Any

import pyarrow.compute as pc

from widemargin.app.io.numbers import looks_like_number

# A spreadsheet runs a cell that starts with = + - or @. Where such text starts with apostrophes of
# its own, it gets one more too, so that taking one off always restores it.
FORMULA = re.compile(r"'*\s*[-+=@]")
# Text with an apostrophe at each end, such as '+', was quoted by its writer and is not escaped.
# This pattern is for Arrow too. Its first group is the cell without the apostrophe.
ESCAPED = re.compile(r"(?s)^\s*'('*\s*[-+=@](?:.*[^'])?)$")
# Much faster than ESCAPED, on a whole block of lines.
MAY_BE_ESCAPED = re.compile(r"'\s*[-+=@]")


def escape_formula(cell: str) -> str:
    """Put an apostrophe before text that a spreadsheet would run. Numbers such as -1 stay."""
    if not FORMULA.match(cell.lstrip()) or looks_like_number(cell.strip()):
        return cell
    return "'" + cell.lstrip() + (" " if cell.endswith("'") else "")  # so as not to seem quoted


def unescape_formula(cell: str) -> str:
    return ESCAPED.sub(r"\1", cell) if "'" in cell else cell


def unescape_formulas(text: Any) -> Any:
    """For an Arrow array of strings."""
    return pc.replace_substring_regex(text, ESCAPED.pattern, r"\1")
