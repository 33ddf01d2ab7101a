"""`read_dataset`: finds a training file's target, each column's kind, and the columns to drop."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from widemargin.app.io.chunks import Reader
from widemargin.app.io.kinds import factorise, sample_cells
from widemargin.app.io.opening import open_data
from widemargin.app.io.options import ReadOptions
from widemargin.app.io.values import CellParser
from widemargin.app.workflow.annotations import Annotations, read_annotations
from widemargin.app.workflow.columns import (
    FREE_TEXT_MIN_DISTINCT,
    FREE_TEXT_MIN_SHARE,
    FeatureRequest,
    FeatureTable,
)
from widemargin.app.workflow.dependence import find_dependence
from widemargin.app.workflow.label_lists import lists_labels, read_label_lists
from widemargin.app.workflow.schema import (
    PRECOMPUTED_INDEX,
    Schema,
    column_index,
    kernel_columns,
    kernel_rows,
    libsvm_features,
)
from widemargin.app.workflow.summaries import without_summary_rows
from widemargin.app.workflow.target_columns import read_target_columns
from widemargin.app.workflow.targets import (
    MULTI_LABEL,
    ONE_CLASS,
    TASKS,
    TargetReading,
    read_target,
)
from widemargin.app.workflow.text import is_prose
from widemargin.core.arrays import Array, Floats, Indices, Matrix
from widemargin.core.errors import DataError
from widemargin.core.public import public
from widemargin.core.text import quoted
from widemargin.saving.libsvm_rows import first_index_of

# LIBSVM rows with at least this density are made dense, and so centred and scaled like a table.
MIN_DENSE_SHARE = 0.5
# Among this many last columns, one of text without a name is dropped if so few rows fill it.
MOST_SPILT_COLUMNS, MAX_SPILT_SHARE = 30, 0.05

Targets: TypeAlias = str | int | Sequence[str | int] | None


@public
@dataclass(frozen=True)
class Dataset:
    """A file's rows as numbers, before any scaling or one-hot encoding.

    Attributes
    ----------
    X : array or sparse matrix of shape (n_samples, n_columns)
        A column for each of `names`. A date is days since 1970, a category is its index among the
        column's categories, and a missing value is NaN. With free text it is an array of objects.
    y : array of shape (n_samples,) or (n_samples, n_outputs), or None
        Regression targets, or indices into `labels`. With several targets or labels it has a column
        for each of `schema.output_names`, and a label's holds 0 and 1.
    task : {"classification", "multi-label", "regression", "one-class"}
    labels : list of str
        The classes as they were written. Of two, the second is the positive one. Empty for
        any other task than classification.
    notes : list of str
        How the file was read, and what was left out.
    groups, times, weights : arrays of shape (n_samples,), or None
    warnings : sequence of pairs of str
        A column's name, and why it seems to be a `group` or a `time`.
    """

    X: Matrix
    y: Array | None
    task: str
    labels: list[str]
    notes: list[str]
    schema: Schema
    groups: Array | None = None
    times: Floats | None = None
    weights: Floats | None = None
    warnings: Sequence[tuple[str, str]] = ()

    @property
    def names(self) -> list[str]:
        return self.schema.names

    @property
    def annotations(self) -> Annotations:
        return Annotations(self.groups, self.times, self.weights)

    @property
    def needs_encoding(self) -> bool:
        """Whether X has categories, text or missing values."""
        kinds = {column.kind for column in self.schema.columns}
        return bool(kinds & {"category", "text"} or (kinds and np.isnan(self.X).any()))


class NamedColumns(NamedTuple):
    """The arguments of `read_dataset` that name columns."""

    drop: Sequence[str] = ()
    use: Sequence[str] = ()
    categorical: Sequence[str] = ()
    text: Sequence[str] = ()
    group: str | None = None
    time: str | None = None
    weight: str | None = None


NONE_NAMED = NamedColumns()


@public
def read_dataset(
    source: Any,
    target: Targets = None,
    *,
    task: str | None = None,
    drop: Sequence[str] = (),
    use: Sequence[str] = (),
    categorical: Sequence[str] = (),
    text: Sequence[str] = (),
    group: str | None = None,
    time: str | None = None,
    independent_rows: bool = False,
    weight: str | None = None,
    positive: str | None = None,
    options: ReadOptions | None = None,
) -> Dataset:
    """Read a table or a LIBSVM file for `train`.

    Parameters
    ----------
    source : path, "-", "example:NAME" or data frame
    target : str, int or a list of them, optional
        A column's name, or its number from 1. The default is the last that has no other role
        and is not free text, or none for one class. Several must all be numbers, or each have
        two values.
    task : {"classification", "multi-label", "regression", "one-class"}, optional
        The default follows from the target. Under "multi-label", one target lists labels, as "1,3".
    drop, use, categorical : sequences of column names
        To leave out; to keep although they look like identifiers; to read as categories.
    text : sequence of column names
        Free text, to learn from by the tf-idf of its words.
    group, time : column names, optional
        Every split keeps a group's rows together, and tests on later times than it trains on.
        Neither column is a feature unless `use` names it. By default, a column that shows itself to
        be one is followed in the splits too.
    independent_rows : bool
        Whether to look for no such column.
    weight : column name, optional
        Each row's sample weight, in the fit and in the score.
    positive : str, optional
        Of two labels, the one that precision, recall and thresholds are about.
    options : ReadOptions, optional
    """
    if task not in (None, *TASKS):
        raise ValueError(f"task must be one of {', '.join(TASKS)}.")
    named = NamedColumns(drop, use, categorical, text, group, time, weight)
    options = options or ReadOptions()
    return build_dataset(source, target, options, task, positive, named, independent_rows)


def build_dataset(
    source: Any,
    target: Targets,
    options: ReadOptions,
    task: str | None = None,
    positive: str | None = None,
    named: NamedColumns = NONE_NAMED,
    independent_rows: bool = True,
    keeps_constants: bool = False,
) -> Dataset:
    """The work of `read_dataset`."""
    targets: list[Any] = [] if target is None else np.ravel(np.array(target, object)).tolist()
    with open_data(source, options, [name for name in targets if isinstance(name, str)]) as reader:
        builder = _DatasetBuilder(reader, options, named)
    indices = builder.find_targets(targets, task)
    y = column = outputs = None
    if task != ONE_CLASS:
        task, y, _, column, _, outputs = builder.read_targets(indices, task, positive)
    if reader.is_libsvm:
        X, schema = builder.read_libsvm_features(reader.names[0])
    else:
        X, schema = builder.read_table_features(indices, keeps_constants)
    labels, column = (column.categories, replace(column, categories=[])) if column else ([], None)
    schema = replace(schema, target_column=column, outputs=outputs)
    schema, warnings = builder.with_named_roles(schema), list[tuple[str, str]]()
    if y is not None and not (reader.is_libsvm or independent_rows):
        schema, warnings = builder.follow_dependence(schema, indices, y)
    schema, annotations = builder.read_annotations(schema)
    notes = [reader.summary(X.shape[0], builder.parser.decisions()), *builder.notes]
    return Dataset(X, y, task, labels, notes, schema, *annotations, warnings)


class _DatasetBuilder:
    """Holds a whole file's cells, converts its target and then its features, and collects notes."""

    def __init__(self, reader: Reader, options: ReadOptions, named: NamedColumns) -> None:
        self._reader, self._options = reader, options
        self._named = {role: self._column_indices(names) for role, names in named._asdict().items()}
        self._chunk = reader.read_filled()
        self.parser = self._new_parser()
        self._chunk, self.notes = without_summary_rows(self._chunk, self.parser)
        can_be_kernel = reader.is_libsvm and options.first_index is None
        kernel = kernel_rows(self._chunk) if can_be_kernel else None
        self._serials: Indices | None
        self._chunk, self._serials = kernel or (self._chunk, None)

    def _new_parser(self, list_index: int | None = None) -> CellParser:
        """The commas of a column that lists labels say nothing of the decimal mark."""
        parser, chunk = CellParser(self._options, self._reader.separator), self._chunk
        # A typed column may be one that cannot be read, so it is looked at only if it is used.
        sampled = (chunk.columns[k] for k in chunk.sampled_columns() if k != list_index)
        parser.infer_decimal_mark(
            cells for cells in sampled if cells.is_text and parser.infer_kind(cells) == "number"
        )
        return parser

    def _column_indices(self, names: Sequence[str] | str | None) -> set[int]:
        names = [names] if isinstance(names, str | int) else names or []
        if names and self._reader.is_libsvm:
            raise DataError(f"{self._reader.file} is LIBSVM text, which has no named columns.")
        return {column_index(self._reader.file, self._reader.names, name) for name in names}

    def _with_role(self, *roles: str) -> set[int]:
        return set().union(*(self._named[role] for role in roles))

    def find_targets(self, targets: list[str | int], task: str | None) -> list[int]:
        """Return the indices of the target columns. A one-class table may have none."""
        names, taken = self._reader.names, self._with_role("text", "group", "time", "weight")
        indices = [column_index(self._reader.file, names, target) for target in targets]
        for at, index in enumerate(indices):
            name = quoted(names[index])
            if index in taken:
                raise DataError(f"{name} is the target, and can have no other role.")
            if index in indices[:at]:
                raise DataError(f"{name} is given twice as a --target. Give it once.")
        if task == ONE_CLASS and len(indices) > 1:
            raise DataError("One-class training has no targets. Leave columns out with --drop.")
        if indices or self._reader.is_libsvm:
            return indices or [0]
        if task == ONE_CLASS:
            return []
        others = (k for k in reversed(range(len(names) - self._reader.n_spare)) if k not in taken)
        index = next(
            (k for k in others if not (self._is_spill(k) or self._is_free_text(k))), len(names) - 1
        )
        which = "the last column" if index == len(names) - 1 else "the last column that can be one"
        self.notes.append(f"The target is {which}, {quoted(names[index])}; --target changes that.")
        return [index]

    def _is_spill(self, index: int) -> bool:
        """Whether the header leaves a column out, and it holds only what a few rows spilt over."""
        if not (self._reader.has_header and self._reader.names[index] == f"column{index + 1}"):
            return False
        cells = self._chunk.columns[index]
        if not cells.is_text or self.parser.infer_kind(cells) != "category":
            return False
        return bool(cells.is_filled().mean() < MAX_SPILT_SHARE)

    def _is_free_text(self, index: int) -> bool:
        cells = self._chunk.columns[index]
        if not cells.is_text or self.parser.infer_kind(cells) != "category":
            return False
        texts, codes = factorise(sample_cells(cells))
        least = min(max(FREE_TEXT_MIN_DISTINCT, FREE_TEXT_MIN_SHARE * len(codes)), len(codes) - 1)
        return len(texts) > least and is_prose(texts)

    def read_targets(
        self, indices: list[int], task: str | None, positive: str | None
    ) -> TargetReading:
        """Read the target columns, and drop the rows that lack a target."""
        columns = [self._chunk.columns[index] for index in indices]
        are_nominal = [index in self._reader.categorical for index in indices]
        if len(columns) > 1:
            found = read_target_columns(columns, are_nominal, self.parser, task, positive)
        elif task == MULTI_LABEL or (self._reader.is_libsvm and lists_labels(columns[0], task)):
            self.parser = self._new_parser(indices[0])
            found = read_label_lists(columns[0], self.parser, positive)
        else:
            found = read_target(columns[0], are_nominal[0], self.parser, task, positive)
        if self._serials is not None:
            self._serials = self._serials[found.is_kept]
        self._chunk = self._chunk.filter(found.is_kept)
        self.notes += found.notes
        return found

    def read_libsvm_features(self, target: str | None) -> tuple[Matrix, Schema]:
        """Return X, which is sparse unless it is a kernel matrix or at least half full."""
        if self._serials is not None:
            return self._read_kernel(target, self._serials)
        first_index = first_index_of(self._chunk.pairs, self._options.first_index)
        X = libsvm_features(self._chunk, first_index)
        sparse = X.nnz < MIN_DENSE_SHARE * X.shape[0] * X.shape[1]
        self._reader.decisions.append(f"features counted from {first_index}")
        schema = Schema([], int(X.shape[1]), target, first_index=first_index, sparse=bool(sparse))
        return X if sparse else X.toarray(), schema

    def _read_kernel(self, target: str | None, serials: Indices) -> tuple[Matrix, Schema]:
        """Return the square matrix of the rows that are there, without the columns of others."""
        self._reader.decisions.append("a precomputed kernel")
        numbers = serials.tolist()
        listed = None if numbers == list(range(1, len(numbers) + 1)) else numbers
        schema = Schema([], len(numbers), target, first_index=PRECOMPUTED_INDEX, serials=listed)
        return kernel_columns(self._chunk, numbers), schema

    def read_table_features(
        self, targets: list[int], keeps_constants: bool
    ) -> tuple[Array, Schema]:
        """Return X, without the columns that are dropped and those that have another role."""
        names, wanted = self._reader.names, self._with_role("use", "categorical", "text")
        left_out = self._named["drop"].union(targets) | (
            self._with_role("group", "time", "weight") - self._named["use"]
        )
        indices = [k for k in range(len(names)) if k not in left_out]
        for index in sorted(self._reader.row_labels & set(indices) - wanted):
            if len(indices) > 1:
                indices.remove(index)
                self.notes.append(f"Dropped {quoted(names[index])}: the labels of the rows.")
        for index in [
            k for k in indices[-MOST_SPILT_COLUMNS:] if k not in wanted and self._is_spill(k)
        ]:
            indices.remove(index)
            self.notes.append(f"Dropped {quoted(names[index])}: no name, and nearly empty.")
        kinds = dict.fromkeys(self._named["categorical"] | self._reader.categorical, "category")
        kinds |= dict.fromkeys(self._named["text"], "text")
        request = FeatureRequest(indices, kinds, wanted, keeps_constants)
        X, columns, notes = FeatureTable(self._chunk, names, self.parser, request).result()
        self.notes += notes
        if not columns:
            raise DataError(
                " ".join([f"{self._reader.file} has no column to learn from.", *self.notes])
            )
        target_name = names[targets[0]] if len(targets) == 1 else None
        is_late = self._reader.n_spare > 0
        return X, Schema(columns, len(columns), target_name, names, has_late_column=is_late)

    def with_named_roles(self, schema: Schema) -> Schema:
        group, time, weight = (
            next((self._reader.names[k] for k in self._named[role]), None)
            for role in ("group", "time", "weight")
        )
        return replace(schema, group=group, time=time, weight=weight)

    def read_annotations(self, schema: Schema) -> tuple[Schema, Annotations]:
        """Those that the schema names; and the schema, with the conventions of all columns."""
        if self._reader.is_libsvm:
            return schema, Annotations()
        annotations = read_annotations(schema, self._reader.names, self._chunk, self.parser)
        return replace(schema, habits=self.parser.habits()), annotations

    def follow_dependence(
        self, schema: Schema, targets: list[int], y: Array
    ) -> tuple[Schema, list[tuple[str, str]]]:
        """Make a group or a time of the first column that shows itself to be one, and say so.

        Dropped columns count too: the rows are as dependent without them. A feature that is not
        named like an identifier is an ordinary category, whose values new rows are taken to share.
        A caller who names a group or a time has said how to split, and is only told of the other.
        """
        taken = self._with_role("text", "group", "time", "weight").union(targets)
        indices = [index for index in self._chunk.sampled_columns() if index not in taken]
        wanted = {role for role in ("group", "time") if not self._named[role]}
        messages, features, has_own_rule = {}, set(schema.names), len(wanted) < 2
        for found in list(find_dependence(self._chunk, indices, y, self.parser, wanted)):
            is_category = (
                found.role == "group" and found.name in features and not found.names_subjects
            )
            is_followed = False
            if found.role in wanted and not (is_category or has_own_rule):
                with suppress(DataError):  # some of its cells are empty
                    extended = replace(schema, **{found.role: found.name})  # type: ignore[arg-type]
                    read_annotations(extended, self._reader.names, self._chunk, self.parser.trial())
                    schema, is_followed = extended, True
                    wanted.remove(found.role)
            if is_followed or found.role in wanted:
                messages[found.name] = found.message(is_followed)
        return schema, list(messages.items())
