"""`read_dataset`: finds a training file's target, each column's kind, and the columns to drop."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from widemargin.app.io.chunks import Cells, Reader
from widemargin.app.io.layout import name_key
from widemargin.app.io.opening import open_data
from widemargin.app.io.options import ReadOptions
from widemargin.app.io.values import CellParser
from widemargin.app.workflow.schema import (
    PRECOMPUTED_INDEX,
    Column,
    Schema,
    column_index,
    column_values,
    in_serial_order,
    libsvm_features,
)
from widemargin.app.workflow.summaries import without_summary_rows
from widemargin.app.workflow.targets import (
    CLASSIFICATION,
    FEW_CLASSES,
    ONE_CLASS,
    REGRESSION,
    class_labels,
    count_categories,
    infer_task,
    label_notes,
    target_values,
)
from widemargin.core.arrays import Array, Floats, Matrix
from widemargin.core.errors import DataError
from widemargin.core.public import public
from widemargin.core.resources import usable_cores
from widemargin.core.text import counted, quoted
from widemargin.core.threads import parallel_map
from widemargin.saving.libsvm_rows import first_index_of

# A text column is an identifier or free text if its distinct values exceed both this count and
# this share of its cells.
FREE_TEXT_MIN_DISTINCT = 20
FREE_TEXT_MIN_SHARE = 0.4
# A column that counts from 0 or 1 past this is taken for row numbers.
ROW_NUMBERS_MIN_RANGE = 20
# LIBSVM rows with at least this density are made dense, and so centred and scaled like a table.
MIN_DENSE_SHARE = 0.5
# With more rows than this, columns are converted in parallel.
MAX_SERIAL_ROWS = 50_000
NUMBER_WITH_UNIT = re.compile(r"[-+]?[0-9][0-9.,]* ?[^\s0-9]{1,6}")
IDENTIFIER_NAME = re.compile(r"(.* )?(id|index|key|no|nr|number)|unnamed: \d+")


@public
@dataclass(frozen=True)
class Dataset:
    """A file's rows as numbers, before any scaling or one-hot encoding.

    Attributes
    ----------
    X : array or sparse matrix of shape (n_samples, n_columns)
        A column for each of `names`. A date is days since 1970, a category is its index among the
        column's categories, and a missing value is NaN.
    y : array of shape (n_samples,) or None
        Regression targets, or indices into `labels`.
    task : {"classification", "regression", "one-class"}
    labels : list of str
        The classes as they were written. Of two, the second is the positive one.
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


@public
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
    selections = drop, use, categorical
    return build_dataset(source, target, options or ReadOptions(), task, positive, selections)


def build_dataset(
    source: Any,
    target: str | int | None,
    options: ReadOptions,
    task: str | None = None,
    positive: str | None = None,
    named: Sequence[Sequence[str]] = ((), (), ()),
    keeps_constants: bool = False,
) -> Dataset:
    """The work of `read_dataset`. `named` has its `drop`, `use` and `categorical`."""
    with open_data(source, options, [target] if isinstance(target, str) else ()) as reader:
        builder = _DatasetBuilder(reader, options, keeps_constants)
    selections = [builder.column_indices(names) for names in named]
    target_index = builder.find_target(target, task)
    y = None
    labels: list[str] = []
    if target_index is not None and task != ONE_CLASS:
        task, y, labels = builder.read_target(target_index, task, positive)
    target_name = None if target_index is None else reader.names[target_index]
    if reader.is_libsvm:
        X, schema = builder.read_libsvm_features(target_name)
    else:
        X, schema = builder.read_table_features(target_name, *selections)
    notes = [reader.summary(X.shape[0], builder.parser.decisions()), *builder.notes]
    return Dataset(X, y, task or ONE_CLASS, labels, notes, schema)


class _DatasetBuilder:
    """Holds a whole file's cells, converts its target and then its features, and collects notes."""

    def __init__(self, reader: Reader, options: ReadOptions, keeps_constants: bool) -> None:
        self._reader, self._options, self._keeps_constants = reader, options, keeps_constants
        self._chunk = reader.read_all()
        self.parser = CellParser(options, reader.separator)
        texts = {k: cells for k, cells in enumerate(self._chunk.columns) if cells.is_text}
        self._kinds = {k: self.parser.infer_kind(cells) for k, cells in texts.items()}
        self.parser.infer_decimal_mark(texts[k] for k in texts if self._kinds[k] == "number")
        self._chunk, self.notes = without_summary_rows(self._chunk, self.parser)
        can_be_kernel = reader.is_libsvm and options.first_index is None
        kernel = in_serial_order(self._chunk) if can_be_kernel else None
        self._chunk, self._is_kernel = kernel or self._chunk, kernel is not None

    def _kind(self, index: int) -> str:
        """A typed column is looked at only now, since it may be one that cannot be read."""
        return self._kinds.get(index) or self.parser.infer_kind(self._chunk.columns[index])

    def column_indices(self, names: Sequence[str]) -> set[int]:
        if names and self._reader.is_libsvm:
            raise DataError(f"{self._reader.file} is LIBSVM text, which has no named columns.")
        names = [names] if isinstance(names, str) else names
        return {column_index(self._reader.file, self._reader.names, name) for name in names}

    def find_target(self, target: str | int | None, task: str | None) -> int | None:
        """Return the index of the target column, or None if a one-class table has none."""
        names = self._reader.names
        if target is not None:
            return column_index(self._reader.file, names, target)
        if self._reader.is_libsvm:
            return 0
        if task == ONE_CLASS:
            return None
        self.notes.append(
            f"The target is the last column, {quoted(names[-1])}; --target changes that."
        )
        return len(names) - 1

    def read_target(
        self, index: int, task: str | None, positive: str | None
    ) -> tuple[str, Array, list[str]]:
        """Drop the rows whose target is missing, and return the task, y and any class labels."""
        cells = self._chunk.columns[index]
        missing = self.parser.is_missing(cells, numeric=self._kind(index) == "number")
        if missing.all():
            raise DataError(f"{cells.file} has no values in the target, {quoted(cells.name)}.")
        if missing.any():
            self.notes.append(
                f"Left out {counted(int(missing.sum()), 'row')} without a target, from line "
                f"{cells.lines[missing.argmax()]} on."
            )
        if missing.any() and self._is_kernel:
            raise cells.error(
                int(missing.argmax()), "is no label, and each row of a kernel needs one."
            )
        self._chunk = self._chunk.filter(~missing)
        cells = self._chunk.columns[index]
        is_nominal = index in self._reader.categorical
        task = task or (CLASSIFICATION if is_nominal else infer_task(cells, self.parser))
        labels = class_labels(cells, positive) if task == CLASSIFICATION else []
        y = target_values(cells, labels, self.parser)
        if np.isnan(y).any():
            raise cells.error(int(np.isnan(y).argmax()), "is not a number.")
        if not labels:
            return task, y, labels
        self.notes += label_notes(cells, labels, y.astype(np.intp))
        return task, y.astype(np.intp), labels

    def read_libsvm_features(self, target: str | None) -> tuple[Matrix, Schema]:
        """Return X, which is sparse unless it is a kernel matrix or at least half full."""
        first_index = self._options.first_index
        if self._is_kernel:
            first_index = PRECOMPUTED_INDEX
        elif first_index is None:
            first_index = first_index_of(self._chunk.pairs)
        X = libsvm_features(self._chunk, first_index)
        is_kernel = first_index == PRECOMPUTED_INDEX
        sparse = not is_kernel and X.nnz < MIN_DENSE_SHARE * X.shape[0] * X.shape[1]
        self._reader.decisions.append(
            "a precomputed kernel" if is_kernel else f"features counted from {first_index}"
        )
        schema = Schema([], int(X.shape[1]), target, first_index=first_index, sparse=bool(sparse))
        return X if sparse else X.toarray(), schema

    def read_table_features(
        self, target: str | None, drop: set[int], use: set[int], categorical: set[int]
    ) -> tuple[Matrix, Schema]:
        """Return X, without the columns in `drop` and those that nothing can be learnt from."""
        names = self._reader.names
        indices = [k for k, name in enumerate(names) if k not in drop and name != target]
        for index in sorted(self._reader.row_labels & set(indices) - use - categorical):
            if len(indices) > 1:
                indices.remove(index)
                self.notes.append(f"Dropped {quoted(names[index])}: the labels of the rows.")
        nominal = categorical | self._reader.categorical
        kinds = {k: "category" if k in nominal else self._kind(k) for k in indices}
        # While the decimal mark or the date order is unknown, one column may decide it for the
        # next, so the columns must be converted in order.
        has_text = any(self._chunk.columns[k].is_text for k in kinds if kinds[k] == "number")
        are_independent = (self.parser.decimal or not has_text) and "date" not in kinds.values()
        is_large = len(self._chunk.lines) > MAX_SERIAL_ROWS
        converted = parallel_map(
            lambda k: self._convert_column(self._chunk.columns[k], kinds[k]),
            indices,
            usable_cores() if are_independent and is_large else 1,
            lambda: None,
        )
        columns, arrays = [], []
        for index, (column, values, why_drop) in zip(indices, converted, strict=True):
            is_wanted = len(indices) == 1 or index in use | categorical
            if why_drop == "constant" or (why_drop and not is_wanted):
                self.notes.append(f"Dropped {quoted(column.name)}: {why_drop}.")
            else:
                columns.append(column)
                arrays.append(values)
        if not columns:
            raise DataError(
                " ".join([f"{self._reader.file} has no column to learn from.", *self.notes])
            )
        schema = Schema(columns, len(columns), target, names, self.parser.habits())
        return np.array(arrays).T, schema

    def _convert_column(self, cells: Cells, kind: str) -> tuple[Column, Floats, str | None]:
        """Return the column, its values, and any reason to drop it."""
        column = Column(cells.name, kind)
        why_drop = None
        if kind == "category":
            counts = count_categories(cells.take(np.flatnonzero(~self.parser.is_missing(cells))))
            column.categories.extend(sorted(counts))
            why_drop = _why_not_categories(counts, len(cells.lines))
        values = column_values(column, cells, self.parser)
        if (values == values[0]).all() or np.isnan(values).all():
            why_drop = None if self._keeps_constants else "constant"
        elif kind == "number" and _is_identifier(cells.name, values):
            why_drop = "an identifier, with a different whole number in each row"
        return column, values, why_drop


def _why_not_categories(counts: Counter[str], n_rows: int) -> str | None:
    """Return the reason why a text column with these counts is not categorical, if there is one."""
    n_distinct = len(counts)
    if n_distinct > FEW_CLASSES and all(map(NUMBER_WITH_UNIT.fullmatch, counts)):
        return f"numbers with a unit, such as {quoted(min(counts))}. Remove the unit"
    max_distinct = max(FREE_TEXT_MIN_DISTINCT, FREE_TEXT_MIN_SHARE * counts.total())
    if n_distinct > max_distinct or n_distinct == n_rows:
        return f"an identifier or free text, with {n_distinct:,} distinct values"
    return None


def _is_identifier(name: str, values: Floats) -> bool:
    """Whether these are row numbers from 0 or 1, or distinct integers under a name such as id."""
    is_named = IDENTIFIER_NAME.fullmatch(name_key(re.sub("(?<=[a-z])(?=[A-Z])", " ", name)))
    counts_rows = (
        values.min() in (0, 1) and np.ptp(values) == len(values) - 1 > ROW_NUMBERS_MIN_RANGE
    )
    if not (is_named or counts_rows) or (values != np.round(values)).any():
        return False
    return len(np.unique(values)) == len(values)
