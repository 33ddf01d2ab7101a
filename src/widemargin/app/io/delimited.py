"""CSV, TSV and their like."""

import csv
import io
import re
from collections.abc import Collection, Iterator
from contextlib import suppress

import numpy as np
import pyarrow as pa
from pyarrow import csv as arrow_csv

from widemargin.app.io.chunks import Chunk, Reader, chunk_of, chunk_of_records
from widemargin.app.io.layout import (
    SAMPLED_LINES,
    SEPARATORS,
    Record,
    choose_separator,
    find_layout,
    sampled_records,
    split_lines,
)
from widemargin.app.io.options import ReadOptions
from widemargin.core.errors import DataError
from widemargin.core.streams import Text


def read_delimited(text: Text, options: ReadOptions, expected: Collection[str]) -> Reader:
    skipped = options.skip_rows or 0
    lines = text.first_lines(skipped + SAMPLED_LINES)[skipped:]
    # Excel reads and writes this line above a table.
    hint = re.fullmatch(r'"?sep=([ -!#-~\t])"?\s*', lines[0]) if lines else None
    skipped, lines = skipped + bool(hint), lines[bool(hint) :]
    separator = options.sep or (hint[1] if hint else choose_separator(lines))
    layout = find_layout(
        text.name, sampled_records(lines, separator, skipped + 1), options, expected
    )
    text.skip(layout.above)
    how = f"separated by {SEPARATORS.get(separator, repr(separator))}"
    decisions, chunks = (
        [text.encoding, how, *layout.decisions],
        _chunks(text, separator, layout.names),
    )
    return Reader(text.name, layout.names, layout.has_header, chunks, decisions, separator)


def _chunks(text: Text, separator: str, names: list[str]) -> Iterator[Chunk]:
    while True:
        first, block = text.line, text.block()
        if not block:
            return
        table = _regular_table(block, text.line - first, separator, names)
        if table is None:
            yield chunk_of_records(text.name, names, list(_records(block, first, text, separator)))
        else:
            yield chunk_of(text.name, names, table.columns, np.arange(first, text.line))


def _regular_table(block: str, lines: int, separator: str, names: list[str]) -> pa.Table | None:
    """Arrow splits a block ten times as fast as `csv`, where each line is one whole row."""
    if (
        separator == " "
        or len(names) == 1
        or ('"' in block and (' "' in block or block.count('"') % 2))
    ):
        return None
    content = block.encode()
    with suppress(pa.ArrowInvalid):
        table = arrow_csv.read_csv(
            pa.BufferReader(content),
            arrow_csv.ReadOptions(column_names=names, block_size=len(content) // 4 + 2**16),
            arrow_csv.ParseOptions(delimiter=separator, newlines_in_values='"' in block),
            arrow_csv.ConvertOptions(
                column_types=dict.fromkeys(names, pa.string()), check_utf8=False
            ),
        )
        return table if len(table) == lines else None
    return None


def _records(block: str, first: int, text: Text, separator: str) -> Iterator[Record]:
    """The rows that start in the block. The last may take more lines from the text."""
    count, used = text.line - first, []

    def lines() -> Iterator[str]:
        for source in (io.StringIO(block), iter(text.next_line, "")):
            for line in source:
                used.append(line)
                yield line
        used.append('"' * (1 - "".join(used).count('"') % 2))  # only an open quote reads this far

    reader = split_lines(lines(), separator)
    while reader.line_num < count:
        line, cells = first + reader.line_num, None
        used.clear()
        with suppress(csv.Error):
            cells = next(reader)
        if cells is None or (len(used) > 1 and "".join(used).count('"') % 2):
            raise DataError(
                f"{text.name}, line {line}: a quote is never closed, or a cell is longer than "
                f'{csv.field_size_limit():,} characters. Within quotes, write a quote as "".'
            )
        if len(cells) > 1 or used[0].strip():
            yield line, cells
