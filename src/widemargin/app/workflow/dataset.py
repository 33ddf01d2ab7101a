"""Reading a file to train on: the target, each column's kind, and the columns to leave out."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from widemargin.app.io.chunks import Cells, Chunk, Reader
from widemargin.app.io.layout import name_key
from widemargin.app.io.opening import open_data
from widemargin.app.io.options import ReadOptions
from widemargin.app.io.values import Interpreter
from widemargin.app.workflow.schema import (
    PRECOMPUTED,
    Column,
    Schema,
    column_at,
    column_values,
    features_of_pairs,
)
from widemargin.app.workflow.targets import (
    CLASSIFICATION,
    FEW_CLASSES,
    ONE_CLASS,
    REGRESSION,
    class_labels,
    commonest_spellings,
    infer_task,
    label_notes,
    target_values,
)
from widemargin.core.arrays import Array, Floats, Matrix
from widemargin.core.errors import DataError
from widemargin.core.resources import usable_cores
from widemargin.core.text import counted, quoted
from widemargin.core.threads import parallel_map

# Text is an identifier or free text if it has more distinct values than both of these: a count,
# and a share of its cells.
MANY_WORDS, DISTINCT_SHARE = 20, 0.4
# Rarer categories than this many are read as unseen.
MOST_CATEGORIES = 100
# LIBSVM rows at least this full are centred and scaled like a table.
DENSE_FROM = 0.5
# With more rows than this, columns are converted side by side.
MANY_ROWS = 50_000
WITH_UNIT = re.compile(r"[-+]?[0-9][0-9.,]* ?[^\s0-9]{1,6}")
IDENTIFIER = re.compile(r"(.* )?(id|index|key|no|nr|number)|unnamed: \d+")


@dataclass(frozen=True)
class Dataset:
    """A file's rows as numbers.

    Attributes
    ----------
    X : array or sparse matrix
        A column for each of `names`: NaN for a gap, days for a date, a position for a category.
    y : array or None
        Amounts, or positions among `labels`.
    task : {"classification", "regression", "one-class"}
    labels : list of str
    notes : list of str
        How the file was read, and what was left out.
    """

    X: Matrix
    y: Array | None
    task: str
    labels: list[str]
    notes: list[str]
    schema: Schema

    @property
    def names(self) -> list[str]:
        return self.schema.names


def read_dataset(
    source: Any,
    target: str | int | None = None,
    *,
    task: str | None = None,
    drop: Sequence[str] = (),
    use: Sequence[str] = (),
    categorical: Sequence[str] = (),
    positive: str | None = None,
    options: ReadOptions | None = None,
) -> Dataset:
    """Read a table or a LIBSVM file for `train`.

    Parameters
    ----------
    source : path, "-", "example:NAME" or data frame
    target : str or int, optional
        A column's name, or its number from 1. The default is the last, or none for one class.
    task : {"classification", "regression", "one-class"}, optional
        The default follows from the target.
    drop, use, categorical : sequences of column names
        To leave out; to keep although they look like identifiers; to read as categories.
    positive : str, optional
        Of two labels, the one that precision, recall and thresholds are about.
    options : ReadOptions, optional
    """
    if task not in (None, CLASSIFICATION, REGRESSION, ONE_CLASS):
        raise ValueError(f"task must be {CLASSIFICATION}, {REGRESSION} or {ONE_CLASS}.")
    options = options or ReadOptions()
    with open_data(source, options, [target] if isinstance(target, str) else ()) as reader:
        table = _TableReader(reader, options)
    chosen = [table.places(names) for names in (drop, use, categorical)]
    at = table.target_place(target, task)
    y, labels = None, list[str]()
    if at is not None and task != ONE_CLASS:
        task, y, labels = table.target(at, task, positive)
    name = None if at is None else reader.names[at]
    X, schema = table.pairs(name) if reader.has_pairs else table.columns(name, *chosen)
    notes = [reader.summary(X.shape[0], table.interpreter.decisions()), *table.notes]
    return Dataset(X, y, task or ONE_CLASS, labels, notes, schema)


class _TableReader:
    def __init__(self, reader: Reader, options: ReadOptions) -> None:
        self._reader, self._options, self._chunk = reader, options, reader.whole()
        self.interpreter, self.notes = Interpreter(options, reader.separator), list[str]()
        self._kinds = [self.interpreter.kind(cells) for cells in self._chunk.columns]
        both = zip(self._chunk.columns, self._kinds, strict=True)
        self.interpreter.settle_decimal(cells for cells, kind in both if kind == "number")

    def places(self, names: Sequence[str]) -> set[int]:
        if names and self._reader.has_pairs:
            raise DataError(f"{self._reader.file} is LIBSVM text, which has no named columns.")
        names = [names] if isinstance(names, str) else names
        return {column_at(self._reader.file, self._reader.names, name) for name in names}

    def target_place(self, target: str | int | None, task: str | None) -> int | None:
        names = self._reader.names
        if target is not None:
            return column_at(self._reader.file, names, target)
        if self._reader.has_pairs:
            return 0
        if task != ONE_CLASS:
            self.notes.append(
                f"The target is the last column, {quoted(names[-1])}; --target changes that."
            )
        return None if task == ONE_CLASS else len(names) - 1

    def target(
        self, at: int, task: str | None, positive: str | None
    ) -> tuple[str, Array, list[str]]:
        """Also leaves out the rows that have none."""
        cells = self._chunk.columns[at]
        missing = self.interpreter.is_missing(cells, among_numbers=self._kinds[at] == "number")
        if missing.all():
            raise DataError(f"{cells.file} has no values in the target, {quoted(cells.name)}.")
        if missing.any():
            self.notes.append(
                f"Left out {counted(int(missing.sum()), 'row')} without a target, from line "
                f"{cells.lines[missing.argmax()]} on."
            )
        self._chunk = self._chunk.only(~missing)
        cells = self._chunk.columns[at]
        task = task or infer_task(cells, self.interpreter)
        labels = class_labels(cells, positive) if task == CLASSIFICATION else []
        y = target_values(cells, labels, self.interpreter)
        if np.isnan(y).any():
            raise cells.error(int(np.isnan(y).argmax()), "is not a number.")
        if not labels:
            return task, y, labels
        self.notes += label_notes(cells, labels, y.astype(np.intp))
        return task, y.astype(np.intp), labels

    def pairs(self, target: str | None) -> tuple[Matrix, Schema]:
        first = self._options.first_index
        if first is None:
            first = PRECOMPUTED if _is_kernel(self._chunk) else int(self._chunk.pairs.indices.all())
        X = features_of_pairs(self._chunk, first)
        sparse = first != PRECOMPUTED and X.nnz < DENSE_FROM * X.shape[0] * X.shape[1]
        how = "a precomputed kernel" if first == PRECOMPUTED else f"features counted from {first}"
        self._reader.decisions.append(how)
        schema = Schema([], int(X.shape[1]), target, first_index=first, sparse=bool(sparse))
        return X if sparse else X.toarray(), schema

    def columns(
        self, target: str | None, drop: set[int], use: set[int], categorical: set[int]
    ) -> tuple[Matrix, Schema]:
        columns, values, names = [], [], self._reader.names
        places = [at for at, name in enumerate(names) if at not in drop and name != target]
        kinds = {at: "category" if at in categorical else self._kinds[at] for at in places}
        # While the decimal mark or the order of dates is open, earlier columns settle it for later.
        is_settled = self.interpreter.decimal and "date" not in kinds.values()
        threads = usable_cores() if is_settled and len(self._chunk.lines) > MANY_ROWS else 1
        found = parallel_map(
            lambda at: self._column(self._chunk.columns[at], kinds[at]),
            places,
            threads,
            lambda: None,
        )
        for at, (column, own, flaw) in zip(places, found, strict=True):
            is_only = len(places) == 1
            if flaw and not (flaw != "constant" and (is_only or at in use | categorical)):
                self.notes.append(f"Dropped {quoted(column.name)}: {flaw}.")
            else:
                columns.append(column)
                values.append(own)
        if not columns:
            raise DataError(
                " ".join([f"{self._reader.file} has no column to learn from.", *self.notes])
            )
        return np.array(values).T, Schema(
            columns, len(columns), target, names, self.interpreter.habits()
        )

    def _column(self, cells: Cells, kind: str) -> tuple[Column, Floats, str | None]:
        """The column, its values, and why it should be dropped if it should."""
        column, flaw = Column(cells.name, kind), None
        if kind == "category":
            counts = commonest_spellings(
                cells.take(np.flatnonzero(~self.interpreter.is_missing(cells)))
            )
            column.categories.extend(
                sorted(word for word, _ in counts.most_common(MOST_CATEGORIES))
            )
            if len(counts) > max(MANY_WORDS, DISTINCT_SHARE * counts.total()) or len(counts) == len(
                cells.lines
            ):
                flaw = f"an identifier or free text, with {len(counts):,} distinct values"
            if len(counts) > FEW_CLASSES and all(map(WITH_UNIT.fullmatch, counts)):
                flaw = f"numbers with a unit, such as {quoted(min(counts))}. Remove the unit"
        values = column_values(column, cells, self.interpreter)
        if (values == values[0]).all() or np.isnan(values).all():
            flaw = "constant"
        elif kind == "number" and _is_identifier(cells.name, values):
            flaw = "an identifier, with another whole number in each row"
        return column, values, flaw


def _is_identifier(name: str, values: Floats) -> bool:
    """A count of the rows from 0 or 1, or distinct whole numbers under a name such as id."""
    is_named = IDENTIFIER.fullmatch(name_key(re.sub("(?<=[a-z])(?=[A-Z])", " ", name)))
    is_count = values.min() in (0, 1) and np.ptp(values) == len(values) - 1 > MANY_WORDS
    if not (is_named or is_count) or (values != np.round(values)).any():
        return False
    return len(np.unique(values)) == len(values)


def _is_kernel(chunk: Chunk) -> bool:
    """Whether the rows are square, with their serial numbers 1, 2, 3 at index 0."""
    pairs, height = chunk.pairs, len(chunk.lines)
    serials = pairs.data[pairs.indices == 0]
    return pairs.shape[1] == height + 1 and np.array_equal(serials, np.arange(1, height + 1))
