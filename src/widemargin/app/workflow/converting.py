"""Data files from one format to another."""

from typing import Any

import numpy as np

from widemargin.app.io.chunks import LABEL, Reader
from widemargin.app.io.libsvm import pair_texts
from widemargin.app.io.numbers import number_text
from widemargin.app.io.opening import open_data
from widemargin.app.io.options import MOST_COLUMNS, ReadOptions
from widemargin.app.io.writing import table_output
from widemargin.app.workflow.dataset import Dataset, read_dataset
from widemargin.app.workflow.encoder import Encoder
from widemargin.app.workflow.schema import PRECOMPUTED, features_of_pairs
from widemargin.core.errors import DataError
from widemargin.core.streams import PathLike, plain_suffix, text_output
from widemargin.core.text import quoted

FORMATS = {"csv": ",", "tsv": "\t", "libsvm": " "}
ROWS_AT_ONCE = 1000


def convert_data(
    source: Any,
    output: PathLike,
    *,
    to: str | None = None,
    target: str | None = None,
    raw: bool = False,
    options: ReadOptions | None = None,
) -> list[str]:
    """Write a data file as "csv", "tsv" or "libsvm", and return notes on what changed.

    The default follows the output's suffix. For LIBSVM text, a table's categories become columns of
    0 and 1, its gaps are filled, and labels that are not whole numbers are numbered.
    """
    suffix, options = plain_suffix(output)[1:], options or ReadOptions()
    to = to or (
        "csv" if suffix in ("xlsx", "xls", "parquet") else suffix if suffix in FORMATS else "libsvm"
    )
    if to not in FORMATS:
        raise ValueError(f"Data can be written as {', '.join(FORMATS)}, and not as {to!r}.")
    if to == "libsvm":
        return _write_libsvm(read_dataset(source, target, options=options), output)
    with open_data(source, options) as reader, table_output(output, FORMATS[to], raw) as write:
        count = (
            _write_pairs(reader, options, write)
            if reader.has_pairs
            else _write_cells(reader, write)
        )
    return [reader.summary(count)]


def _write_cells(reader: Reader, write: Any) -> int:
    count = 0
    write([reader.names] * reader.has_header)
    for chunk in reader.chunks:
        chunk = chunk.only(chunk.is_filled())
        write(zip(*(cells.text.to_pylist() for cells in chunk.columns), strict=True))
        count += len(chunk.lines)
    return count


def _write_pairs(reader: Reader, options: ReadOptions, write: Any) -> int:
    chunk = reader.whole()
    first = int(chunk.pairs.indices.all()) if options.first_index is None else options.first_index
    X, labels = features_of_pairs(chunk, first), chunk.columns[0].text.to_pylist()
    if X.shape[1] >= MOST_COLUMNS:
        raise DataError(f"{reader.file} has {X.shape[1]:,} features: too many for a table.")
    write([[*(f"feature {k + first}" for k in range(X.shape[1])), LABEL]])
    for start in range(0, len(labels), ROWS_AT_ONCE):
        rows = X[start : start + ROWS_AT_ONCE].toarray().tolist()
        write([*map(number_text, row), labels[at]] for at, row in enumerate(rows, start))
    return len(labels)


def _write_libsvm(data: Dataset, output: PathLike) -> list[str]:
    assert data.y is not None
    X, notes, labels = data.X, list(data.notes), data.labels
    if data.schema.first_index == PRECOMPUTED:
        raise DataError("This precomputed kernel is LIBSVM text already.")
    sizes = [len(column.categories) for column in data.schema.columns]
    if sizes and (any(sizes) or np.isnan(X).any()):
        X = Encoder(sizes, "none").fit_transform(X)
        notes.append(
            "Categories and gaps were encoded from this file alone, so another would differ."
        )
    if not all(label.lstrip("+-").isdecimal() for label in labels):
        notes.append(
            "Labels: "
            + ", ".join(f"{k} is {quoted(label)}" for k, label in enumerate(labels))
            + "."
        )
        labels = list(map(str, range(len(labels))))
    with text_output(output) as file:
        for y, pairs in zip(data.y.tolist(), pair_texts(X), strict=True):
            file.write(f"{labels[y] if labels else number_text(y)}{pairs}\n")
    return notes
