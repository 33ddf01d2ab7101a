"""Reads sources whose cells have types: xlsx workbooks, Parquet files and data frames.

A cell that is stored as a number stays that number. Cells of text follow the same rules as in CSV.
"""

import io
import warnings
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager
from itertools import chain, islice
from numbers import Number
from typing import IO, Any

import numpy as np
import pyarrow as pa

from widemargin.app.io.chunks import Cells, Chunk, Reader, Record, columns_of
from widemargin.app.io.layout import SAMPLED_LINES, column_names, find_layout
from widemargin.app.io.options import ReadOptions
from widemargin.core.arrays import Indices
from widemargin.core.errors import DataError
from widemargin.core.text import listed, printable, quoted

CELLS_PER_CHUNK = 2**18
# Each column of a chunk is an object, which a wide table must not have for every few cells.
FEWEST_ROWS_PER_CHUNK = 256
# Excel's own limit.
MAX_SHEET_ROWS = 2**20
# pandas stores a frame's unnamed index in columns with this prefix.
PANDAS_INDEX_PREFIX = "__index_level_"


@contextmanager
def _as_data_error(file: str, kind: str) -> Iterator[None]:
    """Turn any error of the library that reads this kind of file into a DataError."""
    try:
        with warnings.catch_warnings(action="ignore", category=UserWarning):
            yield
    except DataError:
        raise
    except Exception as error:  # these libraries can raise anything on a damaged file
        raise DataError(f"{file} is not a readable {kind} file: {printable(error)}") from None


def read_workbook(
    file: str, content: IO[bytes], options: ReadOptions, expected: Collection[str]
) -> Reader:
    """Read the first sheet, or the one in `options`. Formulas give their saved values."""
    from openpyxl import load_workbook

    with _as_data_error(file, "xlsx"):
        workbook = load_workbook(content, read_only=True, data_only=True)
        sheets = {sheet.title: sheet for sheet in workbook.worksheets}
        title = options.sheet or next(iter(sheets))
        if title not in sheets:
            raise DataError(f"{file} has no sheet {quoted(title)}, only {listed(sheets)}.")
        sheets[title].reset_dimensions()  # writers often get them wrong
        rows = enumerate(islice(sheets[title].iter_rows(values_only=True), MAX_SHEET_ROWS), 1)
        records = (
            (n, [_cell_text(c) for c in row]) for n, row in islice(rows, options.skip_rows, None)
        )
        sample = list(islice(records, SAMPLED_LINES))
    n_columns = max((len(cells) for _, cells in sample), default=0)
    layout = find_layout(file, _padded(sample, n_columns), options, expected)
    data = (record for record in chain(sample, records) if record[0] > layout.lines_above)
    decisions = [f"sheet {quoted(title)}", *layout.decisions]
    chunks = _sheet_chunks(file, layout.names, data)
    return Reader(
        file, layout.names, layout.has_header, chunks, decisions, row_labels=layout.row_labels
    )


class _NumberText(str):
    """Python's spelling of a cell that is stored as a number."""


def _cell_text(value: object) -> str:
    if isinstance(value, bool):
        return str(value).upper()  # as Excel shows it
    if isinstance(value, Number):
        return _NumberText(value)
    return "" if value is None else str(value)


def _mixed_cells(file: str, name: str, texts: Sequence[str], lines: Indices) -> Cells:
    is_typed = np.array([type(text) is _NumberText for text in texts], np.bool_)
    return Cells(file, name, pa.array(texts, pa.string()), lines, is_typed)


def _padded(records: Iterable[Record], n_columns: int) -> list[Record]:
    """Restore the empty cells at the end of each row, which a sheet does not store."""
    return [(line, cells + [""] * (n_columns - len(cells))) for line, cells in records]


def _rows_per_chunk(names: list[str]) -> int:
    return max(CELLS_PER_CHUNK // len(names), FEWEST_ROWS_PER_CHUNK)


def _sheet_chunks(file: str, names: list[str], records: Iterator[Record]) -> Iterator[Chunk]:
    while True:
        with _as_data_error(file, "xlsx"):
            batch = _padded(islice(records, _rows_per_chunk(names)), len(names))
        if not batch:
            return
        lines = np.array([line for line, _ in batch], np.intp)
        columns = zip(names, columns_of(file, names, batch), strict=True)
        yield Chunk([_mixed_cells(file, name, texts, lines) for name, texts in columns])


def read_parquet(file: str, content: IO[bytes] | io.BufferedReader) -> Reader:
    from pyarrow import parquet

    with _as_data_error(file, "Parquet"):
        table = parquet.ParquetFile(content)
        schema = table.schema_arrow
        index = (schema.pandas_metadata or {}).get("index_columns", [])
        stored = [name for name in schema.names if not name.startswith(PANDAS_INDEX_PREFIX)]
    labels = [name for name in stored if name in index]
    stored = labels + [name for name in stored if name not in labels]
    names = column_names(file, stored)
    batches = table.iter_batches(_rows_per_chunk(names), columns=stored)
    chunks = _batch_chunks(file, names, batches)
    return Reader(file, names, True, chunks, ["Parquet"], row_labels=set(range(len(labels))))


def _batch_chunks(file: str, names: list[str], batches: Iterator[Any]) -> Iterator[Chunk]:
    """Convert Arrow record batches to chunks. Row numbers stand in for line numbers."""
    first = 1
    while True:
        with _as_data_error(file, "Parquet"):
            batch = next(batches, None)
            if batch is None:
                return
            batch.validate(full=True)
        lines = first + np.arange(len(batch))
        columns = zip(names, batch.columns, strict=True)
        yield Chunk([_arrow_cells(file, name, array, lines) for name, array in columns])
        first += len(batch)


def _arrow_cells(file: str, name: str, array: Any, lines: Indices) -> Cells:
    """Undo a dictionary encoding, and give all strings one type, with "" for a missing one."""
    is_listed = pa.types.is_dictionary(array.type)
    array = array.cast(array.type.value_type) if is_listed else array
    if array.type not in (pa.string(), pa.large_string(), pa.string_view(), pa.null()):
        return Cells(file, name, array, lines)
    array = array.cast(pa.string()).fill_null("")
    declared = frozenset(map(str.strip, array.unique().to_pylist() if is_listed else ()))
    return Cells(file, name, array, lines, declared=declared)


def read_frame(frame: Any, file: str = "the data frame") -> Reader:
    """Read a pandas frame, or anything that `pyarrow.table` takes, such as a dict of columns.

    The named levels of a pandas index come first, as row labels.
    """
    labels = []
    if hasattr(frame, "iloc") and hasattr(frame, "columns"):
        levels = [name for name in frame.index.names if name is not None and name not in frame]
        labels = [(name, frame.index.get_level_values(name)) for name in levels]
        columns = [*labels, *frame.items()]
    elif isinstance(frame, dict) and _are_equal_lists(list(frame.values())):
        columns = list(frame.items())
    else:
        try:
            table = pa.table(frame)
        except (pa.ArrowException, TypeError, ValueError) as error:
            raise DataError(f"Expected a file's path or a data frame: {printable(error)}") from None
        columns = list(zip(table.column_names, table.columns, strict=True))
    columns = [each for each in columns if not str(each[0]).startswith(PANDAS_INDEX_PREFIX)]
    names = column_names(file, [str(name) for name, _ in columns])
    lines = 1 + np.arange(len(columns[0][1]))
    cells = [_frame_cells(file, n, own, lines) for n, (_, own) in zip(names, columns, strict=True)]
    return Reader(file, names, True, iter([Chunk(cells)]), row_labels=set(range(len(labels))))


def _are_equal_lists(columns: list[Any]) -> bool:
    return all(type(each) is list for each in columns) and len(set(map(len, columns))) == 1


def _frame_cells(file: str, name: str, column: Any, lines: Indices) -> Cells:
    """A list or a pandas column may mix types, as a workbook's column does."""
    try:
        array = (
            column if isinstance(column, pa.ChunkedArray) else pa.array(column, from_pandas=True)
        )
    except (pa.ArrowException, TypeError, OverflowError):
        gaps = column.isna() if hasattr(column, "isna") else [v is None or v != v for v in column]
        values = zip(column, gaps, strict=True)
        texts = ["" if is_missing else _cell_text(value) for value, is_missing in values]
        return _mixed_cells(file, name, texts, lines)
    return _arrow_cells(file, name, array, lines)
