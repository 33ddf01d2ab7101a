"""Reads tables whose columns have types: data frames and Parquet files."""

from collections.abc import Iterator, Mapping
from typing import IO, Any

import numpy as np
import pyarrow as pa

from widemargin.app.io.chunks import Chunk, Reader, as_data_error, rows_per_chunk
from widemargin.app.io.layout import column_names
from widemargin.app.io.typed import arrow_cells, column_cells
from widemargin.core.errors import DataError
from widemargin.core.text import printable

# pandas stores a frame's unnamed index in columns with this prefix.
PANDAS_INDEX_PREFIX = "__index_level_"


def read_parquet(file: str, content: IO[bytes]) -> Reader:
    from pyarrow import parquet

    with as_data_error(file, "Parquet file"):
        table = parquet.ParquetFile(content)
        schema = table.schema_arrow
        index = (schema.pandas_metadata or {}).get("index_columns", [])
        stored = [name for name in schema.names if not name.startswith(PANDAS_INDEX_PREFIX)]
    labels = [name for name in stored if name in index]
    stored = labels + [name for name in stored if name not in labels]
    names = column_names(file, stored)
    batches = table.iter_batches(rows_per_chunk(names), columns=stored)
    chunks = _batch_chunks(file, names, batches)
    return Reader(file, names, True, chunks, ["Parquet"], row_labels=set(range(len(labels))))


def _batch_chunks(file: str, names: list[str], batches: Iterator[Any]) -> Iterator[Chunk]:
    """Convert Arrow record batches to chunks. Row numbers stand in for line numbers."""
    first = 1
    while True:
        with as_data_error(file, "Parquet file"):
            batch = next(batches, None)
            if batch is None:
                return
            batch.validate(full=True)
            chunk = _table_chunk(file, names, batch, first)
        yield chunk
        first += len(batch)


def _table_chunk(file: str, names: list[str], table: Any, first_line: int) -> Chunk:
    lines = first_line + np.arange(len(table))
    columns = zip(names, table.columns, table.schema, strict=True)
    return Chunk(
        [arrow_cells(file, n, array, lines, field.metadata) for n, array, field in columns]
    )


def read_frame(frame: Any, file: str = "the data frame") -> Reader:
    """Read a pandas frame, a dict of columns, or anything else that `pyarrow.table` takes.

    The named levels of a pandas index come first, as row labels.
    """
    labels = []
    if hasattr(frame, "iloc") and hasattr(frame, "columns"):
        levels = [name for name in frame.index.names if name is not None and name not in frame]
        labels = [(name, frame.index.get_level_values(name)) for name in levels]
        columns = [*labels, *frame.items()]
    elif isinstance(frame, Mapping) and _are_equally_long(list(frame.values())):
        columns = list(frame.items())
    else:
        return _read_table(frame, file)
    columns = [each for each in columns if not str(each[0]).startswith(PANDAS_INDEX_PREFIX)]
    names = column_names(file, [str(name) for name, _ in columns])
    lines = 1 + np.arange(len(columns[0][1]))
    cells = [column_cells(file, n, own, lines) for n, (_, own) in zip(names, columns, strict=True)]
    return Reader(file, names, True, iter([Chunk(cells)]), row_labels=set(range(len(labels))))


def _are_equally_long(columns: list[Any]) -> bool:
    try:
        return len(set(map(len, columns))) == 1 and not any(isinstance(c, str) for c in columns)
    except TypeError:
        return False


def _read_table(frame: Any, file: str) -> Reader:
    try:
        table = pa.table(frame)
    except (pa.ArrowException, TypeError, ValueError) as error:
        raise DataError(f"Expected a file's path or a data frame: {printable(error)}") from None
    table = table.drop_columns([n for n in table.column_names if n.startswith(PANDAS_INDEX_PREFIX)])
    names = column_names(file, table.column_names)
    return Reader(file, names, True, iter([_table_chunk(file, names, table, 1)]))
