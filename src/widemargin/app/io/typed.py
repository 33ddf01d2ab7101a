"""Workbooks, Parquet files and data frames. Their cells become text, under the same rules."""

import io
import warnings
from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager
from itertools import chain, islice
from typing import IO, Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from widemargin.app.io.chunks import Chunk, Reader, chunk_of, chunk_of_records
from widemargin.app.io.layout import SAMPLED_LINES, Record, column_names, find_layout
from widemargin.app.io.options import ReadOptions
from widemargin.core.errors import DataError
from widemargin.core.text import listed, printable, quoted

CELLS_PER_CHUNK = 2**18
LAST_SHEET_ROW = 2**20


@contextmanager
def _or_damaged(file: str, kind: str) -> Iterator[None]:
    try:
        with warnings.catch_warnings(action="ignore", category=UserWarning):
            yield
    except DataError:
        raise
    except Exception as error:  # these libraries raise whatever a damaged file trips over
        raise DataError(f"{file} is not a readable {kind} file: {printable(error)}") from None


def read_workbook(
    file: str, content: IO[bytes], options: ReadOptions, expected: Collection[str]
) -> Reader:
    from openpyxl import load_workbook

    with _or_damaged(file, "xlsx"):
        sheets = {
            s.title: s for s in load_workbook(content, read_only=True, data_only=True).worksheets
        }
        title = options.sheet or next(iter(sheets))
        if title not in sheets:
            raise DataError(f"{file} has no sheet {quoted(title)}, only {listed(sheets)}.")
        sheets[title].reset_dimensions()  # writers often get them wrong
        rows = enumerate(islice(sheets[title].iter_rows(values_only=True), LAST_SHEET_ROW), 1)
        records = (
            (n, [_cell_text(c) for c in row]) for n, row in islice(rows, options.skip_rows, None)
        )
        sample = list(islice(records, SAMPLED_LINES))
    widest = max((len(cells) for _, cells in sample), default=0)
    layout = find_layout(file, _padded(sample, widest), options, expected)
    data = (record for record in chain(sample, records) if record[0] > layout.above)
    decisions = [f"sheet {quoted(title)}", *layout.decisions]
    return Reader(
        file, layout.names, layout.has_header, _sheet_chunks(file, layout.names, data), decisions
    )


def _cell_text(value: object) -> str:
    return "" if value is None else str(value).upper() if isinstance(value, bool) else str(value)


def _padded(records: Iterable[Record], width: int) -> list[Record]:
    """A sheet stores no empty cells at the end of a row."""
    return [(line, cells + [""] * (width - len(cells))) for line, cells in records]


def _sheet_chunks(file: str, names: list[str], records: Iterator[Record]) -> Iterator[Chunk]:
    while True:
        with _or_damaged(file, "xlsx"):
            some = _padded(islice(records, CELLS_PER_CHUNK // len(names) + 1), len(names))
        if not some:
            return
        yield chunk_of_records(file, names, some)


def read_parquet(file: str, content: IO[bytes] | io.BufferedReader) -> Reader:
    from pyarrow import parquet

    with _or_damaged(file, "Parquet"):
        table = parquet.ParquetFile(content)
        # pandas stores a frame's index under such a name.
        stored = [
            name for name in table.schema_arrow.names if not name.startswith("__index_level_")
        ]
    names = column_names(file, stored)
    batches = table.iter_batches(CELLS_PER_CHUNK // len(names) + 1, columns=stored)
    return Reader(file, names, True, _batch_chunks(file, names, batches), ["Parquet"])


def read_frame(frame: Any, file: str = "the data frame") -> Reader:
    """Anything that `pyarrow.table` takes: a pandas or Polars frame, or a dict of columns."""
    try:
        table = pa.table(frame)
    except (pa.ArrowException, TypeError, ValueError) as error:
        raise DataError(f"Expected a file's path or a data frame: {printable(error)}") from None
    table = table.drop_columns([n for n in table.column_names if n.startswith("__index_level_")])
    names = column_names(file, table.column_names)
    return Reader(file, names, True, _batch_chunks(file, names, iter(table.to_batches())))


def _batch_chunks(file: str, names: list[str], batches: Iterator[Any]) -> Iterator[Chunk]:
    first = 1
    while True:
        with _or_damaged(file, "Parquet"):
            batch = next(batches, None)
            if batch is None:
                return
            batch.validate(full=True)
            arrays = [_as_text(file, *both) for both in zip(names, batch.columns, strict=True)]
        yield chunk_of(file, names, arrays, first + np.arange(len(batch)))
        first += len(batch)


def _as_text(file: str, name: str, column: Any) -> Any:
    if pa.types.is_nested(column.type):
        raise DataError(f"{file}, column {quoted(name)}: its cells are lists or records. Drop it.")
    return pc.cast(column, pa.string()).fill_null("")
