"""Reads and writes LIBSVM's sparse rows: a few leading fields, then `index:value` pairs.

Data files and model files share this syntax. The leading fields are the label in a data file, and
the dual coefficients of a support vector in a model file. Comments and `qid` are ignored.

A compiled loop splits the text and checks its syntax, and SciPy converts the values. Arrow is not
used, so that models load without it, and scikit-learn's reader takes only one leading field.
"""

import io
import re
from collections.abc import Iterator, Sequence
from itertools import compress, pairwise
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse as sp
from scipy.io import mmread

from widemargin.core.arrays import (
    Array,
    Bytes,
    Floats,
    Indices,
)
from widemargin.core.errors import DataError
from widemargin.core.jit import compiled, inlined
from widemargin.core.streams import TextStream
from widemargin.core.text import number_text, quoted

# One more than the largest index must still fit in int32.
MAX_FEATURE_INDEX = 2**31 - 2
TAB, LINE_END, FORM_FEED, SPACE = b"\t\n\f "
COLON, PLUS, MINUS, POINT, DIGIT_0, DIGIT_9, LOWER_E, UPPER_E = b":+-.09eE"
NOT_FINITE_PAIR = re.compile(r"\+?[0-9]+:[-+]?(nan|inf|infinity)", re.IGNORECASE)
# The blanks in a list of labels such as "1, 3", which is one field.
BLANKS_IN_LIST = re.compile(r",[ \t]++(?=[^\s:]++(?!:))")
NOT_FINITE = "is not finite. Correct the value, or leave the pair out."


class RowBlock(NamedTuple):
    """Consecutive rows of a file.

    `leading` has each row's text before its first pair, and `lines` its line number. `pairs` is a
    CSR matrix of shape (n_rows, largest index + 1), whose columns are the file's own indices.
    """

    leading: list[str]
    pairs: Any
    lines: Indices


class _Scan(NamedTuple):
    """The arrays that `_scan` fills. They start as zeros."""

    leading_text: Array  # bytes: each line's leading fields, and a line end
    value_text: Array  # bytes: each pair's value, and a line end
    n_pairs: Indices  # for each line
    starts: Indices  # for each pair, its position in the block
    indices: Floats  # for each pair; floats, so that a huge one cannot overflow


def read_row_blocks(text: TextStream, max_leading: int) -> Iterator[RowBlock]:
    """Parse the rest of the text, whose rows have up to `max_leading` fields before their pairs.

    A fault raises a `DataError` that names the line and the field.
    """
    for first_line, block in text.blocks():
        if "#" in block or "qid:" in block:
            block = re.sub(r"#.*|\bqid:\S*", "", block)
        if "," in block:
            block = BLANKS_IN_LIST.sub(",", block)
        parser = _BlockParser(text.name, block.encode(), first_line, text.line - first_line)
        rows = parser.parse(max_leading)
        if rows.leading:
            yield rows


class _BlockParser:
    """Parses one block of whole lines, without comments, of which the first is `first_line`."""

    def __init__(self, file: str, content: bytes, first_line: int, n_lines: int) -> None:
        self._file = file
        self._content = content
        self._lines = first_line + np.arange(n_lines)

    def parse(self, max_leading: int) -> RowBlock:
        scan, leading, values = self._split(max_leading)
        too_large = scan.indices > MAX_FEATURE_INDEX
        if too_large.any():
            problem = f"has an index past {MAX_FEATURE_INDEX:,}."
            raise self._field_error(scan.starts[too_large.argmax()], problem)
        if np.isinf(values).any():
            raise self._field_error(scan.starts[np.isinf(values).argmax()], NOT_FINITE)
        is_row = (scan.n_pairs > 0) | np.fromiter(map(bool, leading), np.bool_)
        lines = self._lines[is_row]
        indptr = np.append(0, scan.n_pairs[is_row].cumsum()).astype(np.int32)
        shape = len(lines), int(scan.indices.max(initial=0)) + 1
        pairs = sp.csr_array((values, scan.indices.astype(np.int32), indptr), shape)
        pairs.sort_indices()
        if not pairs.has_canonical_format:
            self._refuse_repeated_index(pairs, lines)
        return RowBlock(list(compress(leading, is_row.tolist())), pairs, lines)

    def _split(self, max_leading: int) -> tuple[_Scan, list[str], Floats]:
        """Return the scan, each line's leading text, and each pair's value."""
        chars = np.frombuffer(self._content, np.uint8)
        n_colons = np.count_nonzero(chars == COLON)
        scan = _Scan(
            leading_text=np.zeros(len(chars), np.uint8),
            value_text=np.zeros(len(chars), np.uint8),
            n_pairs=np.zeros(len(self._lines), np.intp),
            starts=np.zeros(n_colons, np.intp),
            indices=np.zeros(n_colons),
        )
        stop, n_leading_bytes, n_value_bytes = _scan(chars, max_leading, *scan)
        if stop < len(chars):
            raise self._field_error(stop)
        leading = scan.leading_text[:n_leading_bytes].tobytes().decode().split("\n")[:-1]
        return scan, leading, _to_floats(scan.value_text[:n_value_bytes].tobytes(), int(n_colons))

    def _field_error(self, start: int, problem: str | None = None) -> DataError:
        """Describe the field at a position. Without a `problem`, its syntax is wrong."""
        before = self._content[:start].split(b"\n")
        location = f"line {self._lines[len(before) - 1]}, column {len(before[-1].split()) + 1}"
        field = self._content[start:].split(maxsplit=1)[0].decode()
        if NOT_FINITE_PAIR.fullmatch(field):
            problem = NOT_FINITE
        elif ":" not in field:
            problem = "is not index:value."
        problem = problem or "is not index:value, a whole number and a number."
        return DataError(f"{self._file}, {location}: {quoted(field)} {problem}")

    def _refuse_repeated_index(self, pairs: Any, lines: Indices) -> None:
        for line, (start, end) in zip(lines, pairwise(pairs.indptr), strict=True):
            indices = pairs.indices[start:end]
            if len(repeated := indices[1:][np.diff(indices) == 0]):
                raise DataError(f"{self._file}, line {line}: index {repeated[0]} appears twice.")


def _to_floats(text: bytes, count: int) -> Floats:
    """Convert numbers, one to a line, that have valid syntax and no leading plus sign.

    Under a header they are a Matrix Market file. SciPy's reader of those rounds correctly, and is
    about five times as fast as `np.loadtxt`.
    """
    if not count:
        return np.empty(0)
    header = f"%%MatrixMarket matrix array real general\n{count} 1\n".encode()
    return np.ravel(mmread(io.BytesIO(header + text)))


@compiled
def _scan(
    chars: Bytes,
    max_leading: int,
    leading_text: Bytes,
    value_text: Bytes,
    n_pairs: Indices,
    starts: Indices,
    indices: Floats,
) -> tuple[int, int, int]:
    """Split text into the arrays of a `_Scan`. Its last line end keeps every loop within bounds.

    Return the position of the first malformed field, or len(chars) if there is none, and the
    numbers of bytes written to `leading_text` and `value_text`.
    """
    at = pair = n_leading_bytes = n_value_bytes = 0
    for line in range(len(n_pairs)):
        n_leading = 0
        at = _skip_blanks(chars, at)
        while chars[at] != LINE_END:
            end = at
            while not (_is_space(chars[end]) or chars[end] == COLON):
                end += 1
            if chars[end] == COLON:
                starts[pair] = at
                indices[pair] = _read_index(chars, at, end)
                value = _skip_blanks(chars, end + 1)  # as after printf("%d:%8.4f")
                end = _number_end(chars, value)
                if indices[pair] < 0 or end == value or not _is_space(chars[end]):
                    return at, 0, 0
                value += chars[value] == PLUS
                n_value_bytes = _append(chars, value, end, LINE_END, value_text, n_value_bytes)
                n_pairs[line] += 1
                pair += 1
            elif n_pairs[line] == 0 and n_leading < max_leading:
                n_leading_bytes = _append(chars, at, end, SPACE, leading_text, n_leading_bytes)
                n_leading += 1
            else:
                return at, 0, 0
            at = _skip_blanks(chars, end)
        n_leading_bytes += n_leading == 0  # otherwise the line end replaces the last space
        leading_text[n_leading_bytes - 1] = LINE_END
        at += 1
    return at, n_leading_bytes, n_value_bytes


@inlined
def _is_space(char: int) -> bool:
    return char == SPACE or TAB <= char <= FORM_FEED  # the range includes the line end


@inlined
def _skip_blanks(chars: Array, at: int) -> int:
    while _is_space(chars[at]) and chars[at] != LINE_END:
        at += 1
    return at


@inlined
def _skip_digits(chars: Array, at: int) -> int:
    while DIGIT_0 <= chars[at] <= DIGIT_9:
        at += 1
    return at


@inlined
def _skip_sign(chars: Array, at: int) -> int:
    return at + 1 if chars[at] == PLUS or chars[at] == MINUS else at


@inlined
def _read_index(chars: Array, start: int, end: int) -> float:
    """Return the whole number in chars[start:end], or -1 if that is anything else."""
    start += chars[start] == PLUS
    if start == end or _skip_digits(chars, start) != end:
        return -1.0
    index = 0.0
    for at in range(start, end):
        index = 10 * index + (chars[at] - DIGIT_0)
    return index


@inlined
def _number_end(chars: Array, start: int) -> int:
    """Return the end of a number such as -1.5e+3 at `start`, or `start` if there is none."""
    digits = _skip_sign(chars, start)
    end = _skip_digits(chars, digits)
    has_point = chars[end] == POINT
    if has_point:
        end = _skip_digits(chars, end + 1)
    if end - digits == has_point:  # no digit
        return start
    if chars[end] == LOWER_E or chars[end] == UPPER_E:
        exponent = _skip_sign(chars, end + 1)
        end = _skip_digits(chars, exponent)
        if end == exponent:
            return start
    return end


@inlined
def _append(chars: Array, start: int, end: int, separator: int, out: Array, size: int) -> int:
    """Write chars[start:end] and the separator to `out` at `size`, and return the new size."""
    for k in range(end - start):
        out[size + k] = chars[start + k]
    out[size + end - start] = separator
    return size + end - start + 1


def format_pairs(X: Any, first_index: int = 1) -> Iterator[str]:
    """Yield each row of X as " index:value index:value ...", without its zeros."""
    X = sp.csr_array(X)
    for start, end in pairwise(X.indptr):
        pairs = zip(X.indices[start:end].tolist(), X.data[start:end].tolist(), strict=True)
        yield "".join(f" {k + first_index}:{number_text(value)}" for k, value in pairs if value)


def first_index_of(pairs: Any, given: int | None = None) -> int:
    """The index that becomes column 0. Unless one is given, it is 0 if that occurs, and else 1."""
    return int(pairs.indices.all()) if given is None else given


def stack_rows(matrices: Sequence[Any]) -> Any:
    """Stack CSR matrices whose numbers of columns differ, as those of a file's blocks do."""
    n_columns = max(matrix.shape[1] for matrix in matrices)
    return sp.vstack([with_n_columns(matrix, n_columns) for matrix in matrices], format="csr")


def with_n_columns(matrix: Any, n_columns: int) -> Any:
    """Return the CSR matrix with empty columns appended, or with its last columns dropped."""
    arrays = matrix.data, matrix.indices, matrix.indptr
    if n_columns < matrix.shape[1]:
        kept = matrix.indices < n_columns
        arrays = matrix.data[kept], matrix.indices[kept], np.append(0, kept.cumsum())[matrix.indptr]
    return sp.csr_array(arrays, (matrix.shape[0], n_columns))
