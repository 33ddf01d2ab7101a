"""Finds the rows under a table that sum it up, such as a total or a mean. They are not samples."""

import re

import numpy as np
import pyarrow.compute as pc

from widemargin.app.io.chunks import Cells, Chunk
from widemargin.app.io.numbers import looks_like_number
from widemargin.app.io.values import CellParser
from widemargin.core.errors import DataError

SUMMARY_WORD = re.compile(
    r"((grand|sub|overall)[ -]?)?(totals?|sums?|means?|averages?|avg|median)\W*", re.IGNORECASE
)
MOST_SUMMARY_ROWS = 5
# A sum of fewer numbers than this can equal the last by chance.
FEWEST_TERMS = 5
# A total may have been computed before its terms were rounded.
SUM_TOLERANCE = 1e-3


def without_summary_rows(chunk: Chunk, parser: CellParser) -> tuple[Chunk, list[str]]:
    """Return the other rows, and a note for each that was left out."""
    notes: list[str] = []
    while chunk.pairs is None and len(notes) < MOST_SUMMARY_ROWS and len(chunk.lines) > 1:
        if not (_is_named_summary(chunk) or _is_sum(chunk, parser)):
            break
        notes.append(f"Left out line {chunk.lines[-1]}, which sums up the rows above it.")
        chunk = chunk.take(np.arange(len(chunk.lines) - 1))
    return chunk, notes[::-1]


def _is_named_summary(chunk: Chunk) -> bool:
    """Whether the last row has a word such as Total, in a column that has it nowhere else."""
    for cells in map(chunk.columns.__getitem__, chunk.sampled_columns()):
        word = (cells.raw[-1].as_py() or "").strip() if cells.is_text else ""
        if SUMMARY_WORD.fullmatch(word) and pc.sum(pc.equal(cells.text, word)).as_py() == 1:
            # In a column of names or free text, any word occurs once. There it must stand first.
            is_varied = 2 * len(pc.unique(cells.text)) > len(cells.lines)
            if not is_varied or cells is chunk.columns[0]:
                return True
    return False


def _is_sum(chunk: Chunk, parser: CellParser) -> bool:
    """Whether each number of the last row is the sum of those above, whatever the row is called."""
    has_a_sum = False
    for cells in map(chunk.columns.__getitem__, chunk.sampled_columns()):
        values = _numbers_or_none(cells, parser)
        if values is not None and not np.isnan(values[-1]):
            terms = np.nan_to_num(values[:-1])
            if not np.isclose(values[-1], terms.sum(), rtol=SUM_TOLERANCE, atol=0):
                return False
            has_a_sum |= bool(np.count_nonzero(terms) >= FEWEST_TERMS and values[-1])
    return has_a_sum


def _numbers_or_none(cells: Cells, parser: CellParser) -> np.ndarray | None:
    last = cells.raw[-1].as_py() if cells.is_text else None
    if not (cells.is_numeric or (last and looks_like_number(last.strip()))):
        return None
    try:
        return parser.trial().parse_numbers(cells)
    except DataError:  # it is reported later, if the column is used
        return None
