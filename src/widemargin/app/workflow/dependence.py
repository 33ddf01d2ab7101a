"""Finds columns that show the rows to be dependent, so that a random split would flatter the score.

Both signs are measured by the intraclass correlation of the target: among rows that share an
identifier, or that fall in one period.
"""

import re
from collections.abc import Iterator
from contextlib import suppress
from typing import NamedTuple

import numpy as np

from widemargin.app.io.chunks import Cells, Chunk
from widemargin.app.io.kinds import factorise
from widemargin.app.io.values import CellParser
from widemargin.app.workflow.annotations import time_blocks
from widemargin.app.workflow.columns import IDENTIFIER_NAME, spaced_name
from widemargin.core.arrays import Array, Floats, Indices
from widemargin.core.errors import DataError
from widemargin.core.text import quoted

FEWEST_ROWS, MOST_ROWS = 30, 20_000
# An identifier has at least this many values, and none on more than this share of the rows.
FEWEST_GROUPS, LARGEST_GROUP_SHARE = 8, 0.25
# It repeats in at least this share of the rows, and explains at least this share of the target.
REPEATED_SHARE, GROUP_CORRELATION = 0.6, 0.5
# Of several labels, one with fewer rows than this could fill a few small groups by chance.
FEWEST_UNUSUAL_ROWS = 10
# Merging this many neighbouring values loses most of what an arbitrary number explains, and little
# of what a measurement does.
NEIGHBOURS, ARBITRARY_SHARE = 5, 0.5
# The target drifts if this many periods explain this share of it, and far more than chance does.
PERIODS, DRIFT_CORRELATION, TIMES_CHANCE = 20, 0.05, 2
SUBJECT_NAME = re.compile(
    r".*(subject|patient|participant|person|user|customer|client|speaker|donor|animal|household)s?"
    r"|(.* )?([psu]id|subj|session|batch|family|group|site)"
)
TIME_NAME = re.compile(r"(.* )?(date|datetime|timestamp|time|t|day|week|month|year|step|period)")


class Dependence(NamedTuple):
    """A column along which the rows depend on each other. `role` is "group" or "time"."""

    name: str
    role: str

    @property
    def names_subjects(self) -> bool:
        return _names_subjects(self.name)

    def message(self, is_followed: bool) -> str:
        """`is_followed` says whether the splits keep to it."""
        name, is_time = quoted(self.name), self.role == "time"
        finding = (
            f"The target drifts along {name}"
            if is_time
            else f"Rows with the same {name} have much the same target"
        )
        if is_followed:
            rule = "tests on later rows than it trains on" if is_time else "keeps them together"
            others = "rows of the same period" if is_time else "more rows of the same ones"
            return (
                f"{finding}, so every split {rule}, as under --{self.role} {name}. "
                f"If the model is for {others}, pass --independent-rows."
            )
        others = "later rows" if is_time else f"new values of {name}"
        return (
            f"{finding}. The score does not hold for {others}: for that, pass --{self.role} {name}."
        )


def find_dependence(
    chunk: Chunk, indices: list[int], y: Array, parser: CellParser, wanted: set[str]
) -> Iterator[Dependence]:
    """Among these columns. `wanted` has "group", "time" or both."""
    for cells in (chunk.columns[index] for index in indices if len(y) >= FEWEST_ROWS):
        with suppress(DataError):  # the column may have been dropped because it cannot be read
            kind = parser.infer_kind(cells)
            if "time" in wanted and _shows_drift(cells, kind, y, parser.trial()):
                yield Dependence(cells.name, "time")
            elif "group" in wanted and kind != "date" and _is_group(cells, kind, y, parser.trial()):
                yield Dependence(cells.name, "group")


def _names_subjects(column_name: str) -> bool:
    name = spaced_name(column_name)
    return bool(IDENTIFIER_NAME.fullmatch(name) or SUBJECT_NAME.fullmatch(name))


def _shows_drift(cells: Cells, kind: str, y: Array, parser: CellParser) -> bool:
    """A number counts as a time only if its name says so, and the file is in its order."""
    if kind != "date" and not (kind == "number" and TIME_NAME.fullmatch(spaced_name(cells.name))):
        return False
    rows = np.arange(0, len(y), len(y) // MOST_ROWS + 1)
    times = (parser.parse_dates if kind == "date" else parser.parse_numbers)(cells.take(rows))
    times, y = times[~np.isnan(times)], y[rows][~np.isnan(times)]
    is_in_order = (np.diff(times) >= 0).all() or (np.diff(times) <= 0).all()
    if len(times) < FEWEST_ROWS or not (kind == "date" or is_in_order):
        return False
    least = max(DRIFT_CORRELATION, TIMES_CHANCE * PERIODS / len(times))
    return intraclass_correlation(time_blocks(times, min(PERIODS, len(times) // 3)), y) >= min(
        least, GROUP_CORRELATION
    )


def _is_group(cells: Cells, kind: str, y: Array, parser: CellParser) -> bool:
    """The first rows are taken, because a random sample would miss the repeats."""
    if (
        kind == "number"
        and (parser.parse_numbers(cells.take(np.arange(FEWEST_ROWS))) % 1 > 0).any()
    ):
        return False
    cells = cells.take(np.arange(min(len(y), MOST_ROWS)))
    is_filled = ~parser.is_missing(cells, numeric=kind == "number")
    cells, y = cells.take(np.flatnonzero(is_filled)), y[: len(is_filled)][is_filled]
    codes = factorise(cells.text)[1]
    sizes = np.bincount(codes)
    if (
        len(sizes) < FEWEST_GROUPS
        or sizes.max() > LARGEST_GROUP_SHARE * len(y)
        or sizes[sizes > 1].sum() < REPEATED_SHARE * len(is_filled)
    ):
        return False
    correlation = intraclass_correlation(codes, y)
    if correlation < GROUP_CORRELATION:
        return False
    if kind != "number" or _names_subjects(cells.name):
        return True
    return _are_arbitrary(parser.parse_numbers(cells), y, correlation)


def _are_arbitrary(values: Floats, y: Array, correlation: float) -> bool:
    ranks = np.unique(values, return_inverse=True)[1]
    merged = intraclass_correlation(ranks // NEIGHBOURS, y)
    return merged < ARBITRARY_SHARE * correlation


def intraclass_correlation(groups: Indices, y: Array) -> float:
    """1 - (variance of y within the groups) / (variance of y), which is about 0 by chance.

    Integer y are classes, whose variance is that of their indicator columns. `groups` has every
    number from 0 to its largest. Of several targets the highest counts, since any may be flattered.
    """
    if y.ndim == 2:
        columns = (own for own in y.T if (own != np.median(own)).sum() >= FEWEST_UNUSUAL_ROWS)
        return max((intraclass_correlation(groups, 1.0 * own) for own in columns), default=0.0)
    if groups.max() + 1 == len(y):
        return 0.0
    total = _variance_within(np.zeros_like(groups), y)
    return 1 - _variance_within(groups, y) / total if total > 0 else 0.0


def _variance_within(groups: Indices, y: Array) -> float:
    sizes = np.bincount(groups)
    if y.dtype.kind == "i":
        cells, counts = np.unique(groups * (y.max() + 1) + y, return_counts=True)
        squares = len(y) - (counts**2 / sizes[cells // (y.max() + 1)]).sum()
    else:
        squares = np.square(y - (np.bincount(groups, y) / sizes)[groups]).sum()
    return float(squares / (len(y) - len(sizes)))
