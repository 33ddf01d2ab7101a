"""`convert_data`, which rewrites a data file as CSV, TSV or LIBSVM text."""

import re
from collections.abc import Iterable, Sequence
from typing import Any

from widemargin.app.io.chunks import LABEL_COLUMN, Chunk, Reader
from widemargin.app.io.opening import open_data
from widemargin.app.io.options import MAX_TABLE_COLUMNS, ReadOptions
from widemargin.app.io.values import CellParser
from widemargin.app.io.wide import WideChunk
from widemargin.app.io.writing import BINARY_SUFFIXES, RowWriter, table_output
from widemargin.app.workflow.dataset import Dataset, Targets, build_dataset
from widemargin.app.workflow.encoder import Encoder
from widemargin.app.workflow.label_lists import as_lists
from widemargin.app.workflow.schema import PRECOMPUTED_INDEX, libsvm_features
from widemargin.app.workflow.targets import REGRESSION
from widemargin.core.arrays import Array
from widemargin.core.errors import DataError
from widemargin.core.public import public
from widemargin.core.streams import PathLike, format_suffix, text_output
from widemargin.core.text import listed, number_text, quoted
from widemargin.saving.libsvm_rows import first_index_of, format_pairs

# Each output format, and its separator.
OUTPUT_FORMATS = {"csv": ",", "tsv": "\t", "libsvm": " "}
# Sparse rows are made dense about this many values at a time.
VALUES_PER_WRITE = 2**20


@public
def convert_data(
    source: Any,
    output: PathLike,
    *,
    to: str | None = None,
    target: Targets = None,
    raw: bool = False,
    options: ReadOptions | None = None,
) -> list[str]:
    """Write a data file as "csv", "tsv" or "libsvm", and return notes on what changed.

    The default follows the output's suffix. For LIBSVM text, a table's categories become columns of
    0 and 1, its missing values are filled, and labels other than whole numbers are numbered.
    Several targets of two values each become a list of labels for each row.
    """
    options = options or ReadOptions()
    to = to or _format_of(output)
    if to not in OUTPUT_FORMATS:
        raise ValueError(f"Data can be written as {', '.join(OUTPUT_FORMATS)}, and not as {to!r}.")
    if to == "libsvm":
        # Leaving out a constant column would give the later ones other indices than in other files.
        return _write_libsvm(
            build_dataset(source, target, options, keeps_constants=True), output, options
        )
    with (
        open_data(source, options) as reader,
        table_output(output, OUTPUT_FORMATS[to], raw) as write,
    ):
        if reader.is_libsvm:
            return _write_libsvm_as_table(reader, options, write)
        return [reader.summary(_copy_table(reader, options, write))]


def _format_of(output: PathLike) -> str:
    suffix = format_suffix(output)[1:]
    if f".{suffix}" in BINARY_SUFFIXES:
        return "csv"  # so that `table_output` refuses the name, and says why
    return suffix if suffix in OUTPUT_FORMATS else "libsvm"


def _copy_table(reader: Reader, options: ReadOptions, write: RowWriter) -> int:
    """Write the cells as text, and return the number of rows."""
    chunks = [reader.read_filled()] if reader.n_spare else reader.chunks
    if reader.has_header:
        write([reader.names])
    n_rows, parser = 0, CellParser(options, reader.separator)
    for chunk in chunks:
        chunk = chunk.filter(chunk.has_data())
        n_rows += len(chunk.lines)
        write(_rows_of_text(chunk, parser))
    return n_rows


def _rows_of_text(chunk: Chunk, parser: CellParser) -> Iterable[Sequence[str]]:
    if isinstance(chunk, WideChunk):
        return map(parser.spelt_out, chunk.rows())
    if any(cells.is_numeric or cells.is_typed is not None for cells in chunk.columns):
        parser.infer_decimal_mark(chunk.columns)
    columns = (parser.spelt_out(parser.with_own_mark(cells)) for cells in chunk.columns)
    return zip(*columns, strict=True)


def _write_libsvm_as_table(reader: Reader, options: ReadOptions, write: RowWriter) -> list[str]:
    """Write a column for each feature, and then the label. Return the notes."""
    chunk = reader.read_all()
    first_index = first_index_of(chunk.pairs, options.first_index)
    X = libsvm_features(chunk, first_index)
    # Without the space, a table's reader could take the list 1,3 for a number.
    labels = [text.replace(",", ", ") for text in chunk.columns[0].text.to_pylist()]
    if X.shape[1] >= MAX_TABLE_COLUMNS:
        raise DataError(f"{reader.file} has {X.shape[1]:,} features: too many for a table.")
    write([[*(f"feature {k + first_index}" for k in range(X.shape[1])), LABEL_COLUMN]])
    step = VALUES_PER_WRITE // X.shape[1] + 1
    for start in range(0, len(labels), step):
        rows = X[start : start + step].toarray().tolist()
        write([*map(number_text, row), labels[k]] for k, row in enumerate(rows, start))
    hint = f"The column {quoted(LABEL_COLUMN)} lists labels. Train on it with --task multi-label."
    return [reader.summary(len(labels)), *[hint] * any("," in text for text in labels)]


def _are_distinct_integers(labels: list[str]) -> bool:
    """Whether LIBSVM would read these as so many labels. To it, 1 and 01 are the same."""
    are_integers = all(re.fullmatch("[-+]?[0-9]+", label) for label in labels)
    return are_integers and len(set(map(int, labels))) == len(labels)


def _label_texts(y: Array, labels: list[str]) -> list[str]:
    if y.ndim == 2:
        return as_lists(labels, y)
    return [labels[value] if labels else number_text(value) for value in y.tolist()]


def _write_libsvm(data: Dataset, output: PathLike, options: ReadOptions) -> list[str]:
    """Write a dataset as LIBSVM text, and return notes on what had to be encoded."""
    assert data.y is not None
    X, notes, outputs = data.X, list(data.notes), data.schema.output_names
    if data.schema.first_index == PRECOMPUTED_INDEX:
        raise DataError("This precomputed kernel is LIBSVM text already.")
    if outputs and data.task == REGRESSION:
        raise DataError(
            f"LIBSVM text holds one number for each row, and {listed(outputs)} are several. Write "
            "a file for each --target."
        )
    if data.needs_encoding:
        X = Encoder.of(data.schema, "none").fit_transform(X)
        notes.append(
            "Categories, text and missing values were encoded from this file alone, so another "
            "file's encoding would differ."
        )
    labels = outputs or data.labels
    if not _are_distinct_integers(labels):
        numbering = ", ".join(f"{k} is {quoted(label)}" for k, label in enumerate(labels))
        notes.append(f"Labels: {numbering}.")
        labels = list(map(str, range(len(labels))))
    first_index = data.schema.first_index if options.first_index is None else options.first_index
    with text_output(output) as file:
        for text, pairs in zip(
            _label_texts(data.y, labels), format_pairs(X, first_index), strict=True
        ):
            # A row with neither labels nor features would be a blank line, which readers skip.
            file.write(f"{text}{pairs}\n" if text or pairs else f" {first_index}:0\n")
    return notes
