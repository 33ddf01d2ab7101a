"""Finds a model's columns in a new file, and converts its rows to the model's X."""

from collections import Counter, defaultdict

import numpy as np
import scipy.sparse as sp

from widemargin.app.io.chunks import LABEL_COLUMN, Chunk, Reader
from widemargin.app.io.options import ReadOptions
from widemargin.app.io.values import CellParser
from widemargin.app.workflow.schema import (
    PRECOMPUTED_INDEX,
    Column,
    Schema,
    column_values,
    find_columns,
    kernel_columns,
    libsvm_features,
    with_texts,
)
from widemargin.core.arrays import Matrix
from widemargin.core.errors import DataError
from widemargin.core.text import MAX_LISTED_ITEMS, counted, listed, quoted
from widemargin.saving.libsvm_rows import with_n_columns

# Only this many of a column's unseen categories are kept for the notes, so memory stays bounded.
MAX_UNSEEN_CATEGORIES = 20


class SchemaMatcher:
    """Finds a schema's columns in a file, and converts the file's chunks to the model's X.

    It counts missing values, unseen categories and ignored features, for `notes`.

    Attributes
    ----------
    names : list of str
        The file's column names, taken from the training file if it has no header.
    target_indices : list of int or None
        For each of the schema's `target_names`, its place among them if it is there.
    """

    def __init__(self, schema: Schema, reader: Reader, options: ReadOptions) -> None:
        self._schema = schema
        self._reader = reader
        self._options = options
        self.parser = CellParser(options, reader.separator, schema.habits)
        self.names = reader.names if reader.has_header else self._names_by_position()
        targets = [LABEL_COLUMN] if reader.is_libsvm and schema.target else schema.target_names
        self.target_indices = find_columns(self.names, targets)
        self._n_ignored = 0
        self._unseen: dict[str, Counter[str]] = defaultdict(Counter)
        self._matches = [] if reader.is_libsvm else self._match_columns()
        self._indices = np.array([index for _, index in self._matches], np.intp)
        self._is_number = np.array([column.kind == "number" for column, _ in self._matches], bool)
        self._text_positions = schema.text_positions
        self._n_missing = np.zeros(len(self._matches), np.intp)

    def _names_by_position(self) -> list[str]:
        """Name the columns of a file without a header, which may or may not have the target."""
        schema, own = self._schema, self._reader.names
        n_columns = len(own) - self._reader.n_spare
        # A spare column is one whose first values are missing, or only a separator at the end.
        widths = range(n_columns, len(own) + 1)
        if not schema.columns:
            if n_columns == schema.width + len(schema.target_names):
                return [*own[: schema.width], *schema.target_names]
            return own[: schema.width if schema.width in widths else n_columns]
        without_target = schema.non_target_names
        fitting = [names for names in (schema.file_names, without_target) if len(names) in widths]
        are_alike = schema.file_names[: len(without_target)] == without_target
        if len(fitting) == 2 and not (are_alike or schema.has_late_column):
            raise DataError(
                f"{self._reader.file} has no header, and its last column is empty. So it may lack "
                f"the target, {listed(schema.target_names)}, or the values of "
                f"{quoted(schema.file_names[-1])}. Add a header."
            )
        if fitting:
            self._reader.decisions.append("columns in the order of the training file")
            return fitting[0]
        raise DataError(
            f"{self._reader.file} has no header and {counted(n_columns, 'column')}, where the "
            f"training file had {len(schema.file_names)}. Add a header, so that they can be "
            "matched by name."
        )

    def _match_columns(self) -> list[tuple[Column, int]]:
        """Pair each column of the model with its index in the file."""
        file = self._reader.file
        if not self._schema.columns:
            n_spare = self._reader.n_spare * self._reader.has_header
            indices = [k for k in range(len(self.names) - n_spare) if k not in self.target_indices]
            if len(indices) != self._schema.width:
                raise DataError(
                    f"{file} has {counted(len(indices), 'feature')}, and the model takes "
                    f"{self._schema.width}. Name any label column "
                    f"{listed(self._schema.target_names)}."
                )
            first = self.names[indices[0]]
            if (
                self._schema.has_libsvm_indices
                and first == f"feature {1 - self._schema.first_index}"
            ):
                raise DataError(
                    f"{file} starts at {quoted(first)}, and the model at index "
                    f"{self._schema.first_index}. Use the LIBSVM file itself."
                )
            return [(Column(self.names[k]), k) for k in indices]
        indices_or_none = find_columns(self.names, self._schema.names)
        found = list(zip(self._schema.columns, indices_or_none, strict=True))
        if absent := [column.name for column, index in found if index is None]:
            raise DataError(
                f"{file} lacks {listed(absent)}, which the model needs. Its columns are "
                f"{listed(self.names)}."
            )
        return [(column, index) for column, index in found if index is not None]

    def features(self, chunk: Chunk, keep_extra_features: bool = False) -> Matrix:
        """Return the chunk as X, of shape (n_rows, schema.width).

        With `keep_extra_features`, LIBSVM rows keep the features that the model lacks, at the end.
        """
        if chunk.pairs is not None:
            return self._libsvm_features(chunk, keep_extra_features)
        sampled = np.intersect1d(self._indices[self._is_number], chunk.sampled_columns())
        self.parser.infer_decimal_mark(chunk.columns[index] for index in sampled.tolist())
        X, is_done = self.parser.parse_wide_numbers(chunk, self._indices)
        for at in np.flatnonzero(~(is_done & self._is_number)).tolist():
            column, index = self._matches[at]
            cells = chunk.columns[index]
            X[:, at] = values = column_values(column, cells, self.parser)
            if column.kind == "category":
                self._count_unseen(column.name, cells.text.filter(values < 0).to_pylist())
        self._n_missing += np.isnan(X).sum(axis=0)
        return with_texts(
            X, {at: chunk.columns[self._matches[at][1]] for at in self._text_positions}
        )

    def _count_unseen(self, name: str, categories: list[str]) -> None:
        counts = self._unseen[name]
        for category in categories:
            has_room = category in counts or len(counts) < MAX_UNSEEN_CATEGORIES
            counts[category if has_room else "..."] += 1

    def _libsvm_features(self, chunk: Chunk, keep_extra_features: bool) -> Matrix:
        schema = self._schema
        if schema.columns and not schema.takes_file_as_it_is:
            raise DataError(
                f"{self._reader.file} is LIBSVM text, and the model needs named columns."
            )
        if schema.first_index == PRECOMPUTED_INDEX:
            return kernel_columns(chunk, schema.serials or range(1, schema.width + 1))
        X, outside = self._known_and_other_features(chunk)
        if keep_extra_features:
            return sp.hstack([X, outside], format="csr") if outside.nnz else X
        self._n_ignored += outside.nnz
        return X if schema.sparse else X.toarray()

    def _known_and_other_features(self, chunk: Chunk) -> tuple[Matrix, Matrix]:
        """The model's columns, and those with an index before its first or after its last."""
        schema, given = self._schema, self._options.first_index
        if schema.has_libsvm_indices and schema.first_index == 1:
            others, X = with_n_columns(chunk.pairs, 1), sp.csr_array(chunk.pairs[:, 1:])
        else:
            is_fixed = schema.has_libsvm_indices
            X = libsvm_features(chunk, schema.first_index if is_fixed or given is None else given)
            others = sp.csr_array((X.shape[0], 0))
        if X.shape[1] > schema.width:
            others = sp.hstack([X[:, schema.width :], others], format="csr")
        return with_n_columns(X, schema.width), others

    def notes(self) -> list[str]:
        """Report the missing values, unseen categories and ignored features so far."""
        gaps = {
            self._matches[at][0].name: self._n_missing[at] for at in self._n_missing.nonzero()[0]
        }
        notes = [
            f"{quoted(name)}: {counted(n, 'missing value')} filled." for name, n in gaps.items()
        ]
        if len(gaps) > 3 * MAX_LISTED_ITEMS:
            notes = [f"{listed(gaps)}: {counted(sum(gaps.values()), 'missing value')} filled."]
        notes += [
            f"{quoted(name)}: {counted(seen.total(), 'cell')} of unseen categories: {listed(seen)}."
            for name, seen in self._unseen.items()
            if seen
        ]
        if self._n_ignored:
            ignored = counted(self._n_ignored, "value")
            notes.append(f"{ignored} ignored, of features that the model does not have.")
        given = self._options.first_index
        if self._schema.has_libsvm_indices and given not in (None, self._schema.first_index):
            notes.append("--first-index changed nothing: an index is one feature in every file.")
        return notes
