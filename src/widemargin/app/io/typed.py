"""Reads sources whose cells have types: xlsx workbooks, Parquet files and data frames.

Their cells are converted to text, so that the same rules interpret them as for CSV.
"""

import io
import warnings
from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager
from itertools import chain, islice
from typing import IO, Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from widemargin.app.io.chunks import Chunk, Reader, Record, chunk_from_arrays, chunk_from_records
from widemargin.app.io.layout import SAMPLED_LINES, column_names, find_layout
from widemargin.app.io.options import ReadOptions
from widemargin.core.errors import DataError
from widemargin.core.text import listed, printable, quoted

CELLS_PER_CHUNK = 2**18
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
    return Reader(file, layout.names, layout.has_header, chunks, decisions)


def _cell_text(value: object) -> str:
    if isinstance(value, bool):
        return str(value).upper()  # as Excel shows it
    return "" if value is None else str(value)


def _padded(records: Iterable[Record], n_columns: int) -> list[Record]:
    """Restore the empty cells at the end of each row, which a sheet does not store."""
    return [(line, cells + [""] * (n_columns - len(cells))) for line, cells in records]


def _sheet_chunks(file: str, names: list[str], records: Iterator[Record]) -> Iterator[Chunk]:
    while True:
        with _as_data_error(file, "xlsx"):
            batch = _padded(islice(records, CELLS_PER_CHUNK // len(names) + 1), len(names))
        if not batch:
            return
        yield chunk_from_records(file, names, batch)


def read_parquet(file: str, content: IO[bytes] | io.BufferedReader) -> Reader:
    from pyarrow import parquet

    with _as_data_error(file, "Parquet"):
        table = parquet.ParquetFile(content)
        stored = [
            name for name in table.schema_arrow.names if not name.startswith(PANDAS_INDEX_PREFIX)
        ]
    names = column_names(file, stored)
    batches = table.iter_batches(CELLS_PER_CHUNK // len(names) + 1, columns=stored)
    return Reader(file, names, True, _batch_chunks(file, names, batches), ["Parquet"])


def read_frame(frame: Any, file: str = "the data frame") -> Reader:
    """Read anything that `pyarrow.table` takes: a pandas or Polars frame, or a dict of columns."""
    try:
        table = pa.table(frame)
    except (pa.ArrowException, TypeError, ValueError) as error:
        raise DataError(f"Expected a file's path or a data frame: {printable(error)}") from None
    table = table.drop_columns([n for n in table.column_names if n.startswith(PANDAS_INDEX_PREFIX)])
    names = column_names(file, table.column_names)
    return Reader(file, names, True, _batch_chunks(file, names, iter(table.to_batches())))


def _batch_chunks(file: str, names: list[str], batches: Iterator[Any]) -> Iterator[Chunk]:
    """Convert Arrow record batches to chunks. Row numbers stand in for line numbers."""
    first = 1
    while True:
        with _as_data_error(file, "Parquet"):
            batch = next(batches, None)
            if batch is None:
                return
            batch.validate(full=True)
            arrays = [
                _as_text(file, *named_column)
                for named_column in zip(names, batch.columns, strict=True)
            ]
        yield chunk_from_arrays(file, names, arrays, first + np.arange(len(batch)))
        first += len(batch)


def _as_text(file: str, name: str, column: Any) -> Any:
    if pa.types.is_nested(column.type):
        raise DataError(f"{file}, column {quoted(name)}: its cells are lists or records. Drop it.")
    return pc.cast(column, pa.string()).fill_null("")
