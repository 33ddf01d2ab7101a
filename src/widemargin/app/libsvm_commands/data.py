"""Reads a LIBSVM data file whole and as it is: column k of X is the file's index k."""

import math
from typing import Any, NamedTuple

import numpy as np

from widemargin.core.arrays import Floats, Indices
from widemargin.core.errors import DataError
from widemargin.core.streams import ByteStream, TextStream
from widemargin.core.text import quoted
from widemargin.saving.libsvm_rows import read_row_blocks, stack_rows


class DataFile(NamedTuple):
    """`X` is a CSR matrix of shape (n_samples, largest index + 1). `lines` are line numbers."""

    file: str
    X: Any
    y: Floats
    lines: Indices


def read_rows(path: str) -> DataFile:
    with ByteStream(path) as content:
        blocks = list(read_row_blocks(TextStream(content, None), max_leading=1))
    if not blocks:
        raise DataError(f"{content.name} has no rows.")
    lines = np.concatenate([block.lines for block in blocks])
    labels = [label for block in blocks for label in block.leading]
    y = np.array(list(map(_number_or_nan, labels)))
    if not np.isfinite(y).all():
        row = np.isfinite(y).argmin()
        raise DataError(
            f"{content.name}, line {lines[row]}: the label {quoted(labels[row])} is not a number. "
            "Each line is `label index:value ...`; `widemargin convert` writes that from a table."
        )
    return DataFile(content.name, stack_rows([block.pairs for block in blocks]), y, lines)


def _number_or_nan(text: str) -> float:
    try:
        return float(text)
    except ValueError:
        return math.nan


def serial_numbers(rows: DataFile) -> Indices:
    """For a precomputed kernel: the index that holds each row's own column, given at index 0."""
    serials = rows.X[:, [0]].toarray().ravel()
    is_valid = (serials >= 1) & (serials < rows.X.shape[1])
    if not is_valid.all():
        raise DataError(
            f"{rows.file}, line {rows.lines[is_valid.argmin()]}: a precomputed kernel's row must "
            f"start with 0:N, where N is its serial number from 1 to {rows.X.shape[1] - 1}."
        )
    return np.asarray(serials, np.intp)
