"""Converts a training table's feature columns, and drops those that nothing can be learnt from."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Set
from itertools import islice
from typing import NamedTuple

import numpy as np

from widemargin.app.io.chunks import Cells, Chunk
from widemargin.app.io.layout import name_key
from widemargin.app.io.values import CellParser
from widemargin.app.workflow.schema import Column, column_values, with_texts
from widemargin.app.workflow.spellings import collect_words
from widemargin.app.workflow.targets import FEW_CLASSES
from widemargin.app.workflow.text import is_prose
from widemargin.core.arrays import Array, Floats, Mask
from widemargin.core.resources import usable_cores
from widemargin.core.text import MAX_LISTED_ITEMS, listed, quoted
from widemargin.core.threads import parallel_map

# A text column is an identifier or free text if its distinct values exceed both this count and
# this share of its cells.
FREE_TEXT_MIN_DISTINCT = 20
FREE_TEXT_MIN_SHARE = 0.4
# A column that counts from 0 or 1 past this is taken for row numbers.
ROW_NUMBERS_MIN_RANGE = 20
# With more rows than this, columns are converted in parallel.
MAX_SERIAL_ROWS = 50_000
# The group is the unit. A leading zero or a hyphen belongs to a code, such as 7590-VHVEG.
NUMBER_WITH_UNIT = re.compile(r"[-+]?(?!0[0-9])[0-9][0-9.,]* ?((?![-_.,#])[^\s0-9]{1,6}[23]?)")
# With more distinct endings than this, the letters are part of a code.
MOST_UNITS = 4
IDENTIFIER_NAME = re.compile(r"(.* )?(id|index|key|no|nr|number)|unnamed: \d+")
CONSTANT = "constant"


class FeatureRequest(NamedTuple):
    """The columns to convert, any `kinds` that are given, and those `wanted` however they look."""

    indices: list[int]
    kinds: Mapping[int, str]
    wanted: Set[int]
    keeps_constants: bool


class FeatureTable:
    """The columns of a request, each with its values and any reason to drop it."""

    def __init__(
        self, chunk: Chunk, names: list[str], parser: CellParser, request: FeatureRequest
    ) -> None:
        self._chunk, self._parser, self._request = chunk, parser, request
        self._columns = [Column(names[index]) for index in request.indices]
        # Each by a column's position in the request.
        self._reasons: dict[int, str] = {}
        self._prose: set[int] = set()
        self._spelling_notes: dict[int, list[str]] = {}
        self._X, is_done = parser.parse_wide_numbers(chunk, request.indices)
        is_done &= ~np.isin(request.indices, list(request.kinds))
        self._convert_singly(np.flatnonzero(~is_done).tolist())
        self._find_useless_columns()

    def result(self) -> tuple[Array, list[Column], list[str]]:
        """Return X, its columns, and notes on those that were dropped or read as text."""
        kept = [at for at in range(len(self._columns)) if at not in self._reasons]
        notes = []
        if self._prose and self._prose.issuperset(kept):
            kept = sorted(self._prose)
            for at in kept:
                self._columns[at] = Column(self._columns[at].name, "text")
                self._reasons.pop(at, None)
            names = listed(self._columns[at].name for at in kept)
            notes.append(f"Read {names} as free text, since there is no other feature.")
        else:
            spelling_notes = (note for at in kept for note in self._spelling_notes.get(at, ()))
            notes += islice(spelling_notes, MAX_LISTED_ITEMS)
        X = self._X[:, kept] if self._reasons else self._X
        texts = {
            position: self._cells(at)
            for position, at in enumerate(kept)
            if self._columns[at].kind == "text"
        }
        columns = [self._columns[at] for at in kept]
        return with_texts(X, texts), columns, [*self._dropping_notes(), *notes]

    def _cells(self, at: int) -> Cells:
        return self._chunk.columns[self._request.indices[at]]

    def _is_wanted(self, at: int) -> bool:
        return self._request.indices[at] in self._request.wanted

    def _convert_singly(self, positions: list[int]) -> None:
        given, indices = self._request.kinds, self._request.indices
        kinds = {
            at: given.get(indices[at]) or self._parser.infer_kind(self._cells(at))
            for at in positions
        }
        # While the decimal mark or the date order is unknown, one column may decide it for the
        # next, so the columns must be converted in order.
        has_text = any(self._cells(at).is_text for at in kinds if kinds[at] == "number")
        are_independent = (self._parser.decimal or not has_text) and "date" not in kinds.values()
        threads = usable_cores() if are_independent and len(self._X) > MAX_SERIAL_ROWS else 1
        parallel_map(lambda at: self._convert(at, kinds[at]), positions, threads, lambda: None)

    def _convert(self, at: int, kind: str) -> None:
        cells = self._cells(at)
        column = Column(cells.name, kind)
        if kind == "category":
            filled = cells.take(np.flatnonzero(~self._parser.is_missing(cells)))
            words = collect_words(filled, self._parser.case)
            column = Column(
                cells.name, kind, sorted(words.counts), words.case, words.strays or None
            )
            self._spelling_notes[at] = words.notes(f"categories of {quoted(cells.name)}")
            if not self._is_wanted(at):
                self._judge_categories(at, words.counts)
        self._columns[at] = column
        self._X[:, at] = column_values(column, cells, self._parser)

    def _judge_categories(self, at: int, counts: Counter[str]) -> None:
        n_rows = len(self._X)
        if len(counts) > min(FREE_TEXT_MIN_DISTINCT, n_rows - 1) and is_prose(counts):
            self._prose.add(at)
        if len(self._columns) > 1 and (
            reason := _why_not_categories(self._cells(at).name, counts, n_rows)
        ):
            self._reasons[at] = reason

    def _find_useless_columns(self) -> None:
        X = self._X
        is_constant = (X[0] == X).all(axis=0) | np.isnan(X).all(axis=0)
        for at in np.flatnonzero(is_constant).tolist():
            self._reasons.pop(at, None)
            if not self._request.keeps_constants and self._columns[at].kind != "text":
                self._reasons[at] = CONSTANT
        for at in np.flatnonzero(_start_as_distinct_integers(X) & ~is_constant).tolist():
            column, may_go = self._columns[at], len(self._columns) > 1 and not self._is_wanted(at)
            if may_go and column.kind == "number" and _is_identifier(column.name, X[:, at]):
                self._reasons[at] = "an identifier, with a different whole number in each row"

    def _dropping_notes(self) -> list[str]:
        """A note for each column, or one for all where very many have the same reason."""
        dropped = [(self._columns[at].name, self._reasons[at]) for at in sorted(self._reasons)]
        names_by_reason = defaultdict(list)
        for name, reason in dropped:
            names_by_reason[reason].append(name)
        many = {r: names for r, names in names_by_reason.items() if len(names) > MAX_LISTED_ITEMS}
        return [
            *(f"Dropped {quoted(name)}: {r}." for name, r in dropped if r not in many),
            *(f"Dropped {listed(names)}: {reason}." for reason, names in many.items()),
        ]


def _why_not_categories(name: str, counts: Counter[str], n_rows: int) -> str | None:
    """Return the reason why a text column with these counts is not categorical, if there is one."""
    n_distinct = len(counts)
    if n_distinct > FEW_CLASSES and _are_measurements(name, counts):
        return f"numbers with a unit, such as {quoted(min(counts))}. Remove the unit"
    max_distinct = max(FREE_TEXT_MIN_DISTINCT, FREE_TEXT_MIN_SHARE * counts.total())
    if n_distinct > max_distinct or n_distinct == n_rows:
        return (
            f"an identifier or free text, with {n_distinct:,} distinct values. --text learns from "
            "its words"
        )
    return None


def _are_measurements(name: str, texts: Iterable[str]) -> bool:
    """Whether all are numbers with one of a few units, in a column not named as an identifier."""
    units = set()
    for text in texts:
        if not (match := NUMBER_WITH_UNIT.fullmatch(text)):
            return False
        units.add(match[1].casefold())
    return len(units) <= MOST_UNITS and not IDENTIFIER_NAME.fullmatch(spaced_name(name))


def _start_as_distinct_integers(X: Floats) -> Mask:
    """For each column, whether its first rows could be an identifier's."""
    head = np.sort(X[:100], axis=0)
    return np.asarray((head == np.round(head)).all(axis=0) & np.diff(head, axis=0).all(axis=0))


def spaced_name(name: str) -> str:
    """A column's name in lower case, with a space between the words of patientID or patient_id."""
    return name_key(re.sub("(?<=[a-z])(?=[A-Z])", " ", name))


def _is_identifier(name: str, values: Floats) -> bool:
    """Whether these are row numbers from 0 or 1, or distinct integers under a name such as id."""
    counts_rows = (
        values.min() in (0, 1) and np.ptp(values) == len(values) - 1 > ROW_NUMBERS_MIN_RANGE
    )
    if not (counts_rows or IDENTIFIER_NAME.fullmatch(spaced_name(name))):
        return False
    return bool((values == np.round(values)).all()) and len(np.unique(values)) == len(values)
