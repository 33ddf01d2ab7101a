"""Reads delimited text: CSV, TSV and the like.

Each block of lines is split by Arrow if it is regular, and otherwise by Python's `csv`, which is
slower but copes with blank lines and cells that span lines, and can say where a fault is.
"""

import csv
import io
import re
from collections.abc import Collection, Iterator
from contextlib import suppress

import numpy as np
import pyarrow as pa
from pyarrow import csv as arrow_csv

from widemargin.app.io.chunks import Chunk, Reader, Record, chunk_from_arrays, chunk_from_records
from widemargin.app.io.layout import (
    SAMPLED_LINES,
    SEPARATORS,
    choose_separator,
    csv_reader,
    find_layout,
    split_sample,
)
from widemargin.app.io.options import ReadOptions
from widemargin.core.errors import DataError
from widemargin.core.streams import TextStream

# Excel reads and writes a line such as `sep=;` above a table.
SEPARATOR_HINT = re.compile(r'"?sep=([ -!#-~\t])"?\s*')


def read_delimited(text: TextStream, options: ReadOptions, expected: Collection[str]) -> Reader:
    """Detect the separator and the header from the first lines, and return a reader of the rest."""
    n_skipped = options.skip_rows or 0
    lines = text.first_lines(n_skipped + SAMPLED_LINES)[n_skipped:]
    hint = SEPARATOR_HINT.fullmatch(lines[0]) if lines else None
    if hint:
        n_skipped += 1
        lines = lines[1:]
    separator = options.sep or (hint[1] if hint else choose_separator(lines))
    sample = split_sample(lines, separator, n_skipped + 1)
    layout = find_layout(text.name, sample, options, expected)
    text.skip_through(layout.lines_above)
    separated = f"separated by {SEPARATORS.get(separator, repr(separator))}"
    decisions = [text.encoding, separated, *layout.decisions]
    chunks = _chunks(text, separator, layout.names)
    return Reader(text.name, layout.names, layout.has_header, chunks, decisions, separator)


def _chunks(text: TextStream, separator: str, names: list[str]) -> Iterator[Chunk]:
    while True:
        first_line = text.line
        block = text.next_block()
        if not block:
            return
        table = _split_with_arrow(block, text.line - first_line, separator, names)
        if table is None:
            records = list(_split_with_csv(block, first_line, text, separator))
            yield chunk_from_records(text.name, names, records)
        else:
            lines = np.arange(first_line, text.line)
            yield chunk_from_arrays(text.name, names, table.columns, lines)


def _split_with_arrow(
    block: str, n_lines: int, separator: str, names: list[str]
) -> pa.Table | None:
    """Split a block in which each line is one whole row, ten times as fast as `csv` does.

    Return None for any other block, and wherever the two libraries might disagree.
    """
    has_quotes = '"' in block
    has_irregular_quotes = has_quotes and (' "' in block or block.count('"') % 2)
    if separator == " " or len(names) == 1 or has_irregular_quotes:
        return None
    content = block.encode()
    with suppress(pa.ArrowInvalid):
        table = arrow_csv.read_csv(
            pa.BufferReader(content),
            arrow_csv.ReadOptions(column_names=names, block_size=len(content) // 4 + 2**16),
            arrow_csv.ParseOptions(delimiter=separator, newlines_in_values=has_quotes),
            arrow_csv.ConvertOptions(
                column_types=dict.fromkeys(names, pa.string()), check_utf8=False
            ),
        )
        return table if len(table) == n_lines else None
    return None


def _split_with_csv(
    block: str, first_line: int, text: TextStream, separator: str
) -> Iterator[Record]:
    """Yield the rows that start in the block. A quoted cell in the last may read on in `text`."""
    n_lines = text.line - first_line
    row_lines: list[str] = []

    def lines() -> Iterator[str]:
        for source in (io.StringIO(block), iter(text.next_line, "")):
            for line in source:
                row_lines.append(line)
                yield line
        # Only an open quote reads past the end. Make the count of quotes odd, to report it below.
        row_lines.append('"' * (1 - "".join(row_lines).count('"') % 2))

    reader = csv_reader(lines(), separator)
    while reader.line_num < n_lines:
        line = first_line + reader.line_num
        cells = None
        row_lines.clear()
        with suppress(csv.Error):
            cells = next(reader)
        if cells is None or (len(row_lines) > 1 and "".join(row_lines).count('"') % 2):
            raise DataError(
                f"{text.name}, line {line}: a quote is never closed, or a cell is longer than "
                f'{csv.field_size_limit():,} characters. Within quotes, write a quote as "".'
            )
        if len(cells) > 1 or row_lines[0].strip():
            yield line, cells
