"""Reads delimited text: CSV, TSV and the like.

Each block of lines is split by Arrow if it is regular, and otherwise by Python's `csv`, which is
slower but copes with blank lines and cells that span lines, and can say where a fault is.
"""

import io
import re
from collections.abc import Collection, Iterator
from contextlib import suppress
from itertools import chain, takewhile

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv as arrow_csv

from widemargin.app.io.chunks import (
    WIDE_COLUMNS,
    Chunk,
    Reader,
    Record,
    chunk_from_arrays,
    chunk_from_records,
)
from widemargin.app.io.escaping import ESCAPED, MAY_BE_ESCAPED, unescape_formula
from widemargin.app.io.layout import SAMPLED_LINES, TableLayout, find_layout, is_header
from widemargin.app.io.notes import MOST_NOTE_LINES
from widemargin.app.io.numbers import looks_like_number
from widemargin.app.io.options import ReadOptions
from widemargin.app.io.separators import (
    SEPARATORS,
    choose_separator,
    commonest_length,
    split_sample,
)
from widemargin.app.io.splitting import BLANKS, COMMENT, Dialect, QuoteError, split_line, split_rows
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
    uncommented = [line for line in lines if not COMMENT.match(line)] or lines
    separator = options.sep or (hint[1] if hint else choose_separator(uncommented, options.quotes))
    dialect = Dialect(separator, options.quotes)
    n_columns = commonest_length(cells for _, cells in split_sample(uncommented, dialect, 1))
    lines = _without_comments(lines, dialect, n_columns, options.header)
    sample = _unescaped(split_sample(lines, dialect, n_skipped + 1))
    layout = find_layout(text.name, sample, options, expected)
    text.skip_through(layout.lines_above)
    separated = f"separated by {SEPARATORS.get(separator, repr(separator))}"
    decisions = [text.encoding, separated, *layout.decisions]
    chunks = _chunks(text, dialect._replace(n_columns=len(layout.names)), layout, decisions)
    return layout.reader(text.name, chunks, decisions, separator)


def _unescaped(records: list[Record]) -> list[Record]:
    return [(line, list(map(unescape_formula, cells))) for line, cells in records]


def _without_comments(
    lines: list[str], dialect: Dialect, n_columns: int, has_header: bool | None
) -> list[str]:
    """Empty the lines of comments, but keep a header that NumPy wrote as the last of the first."""
    kept = ["\n" if _is_comment(line, dialect, n_columns) else line for line in lines]
    n_leading = len(list(takewhile(COMMENT.match, lines)))
    rows = [cells for _, cells in split_sample(lines[n_leading:], dialect, 1) if cells]
    if not (n_leading and rows):
        return kept
    has_own_header = is_header(rows[0], rows[1:], set())
    for at in range(n_leading if has_own_header else n_leading - 1):
        if not any(map(looks_like_number, split_line(lines[at], dialect))):
            kept[at] = "\n"  # a remark, whose commas happen to give a cell for each column
    if has_header is not False and not has_own_header:
        header = lines[n_leading - 1].removeprefix("# ")
        names = split_line(header, dialect)
        # "# of rooms" is a name, and "# columns: 3" is Octave's remark.
        if len(names) == n_columns and re.fullmatch(r"[^\s#%]*[^\s#%:]", names[0]):
            kept[n_leading - 1] = header
    return kept


def _is_comment(line: str, dialect: Dialect, n_columns: int) -> bool:
    """A line with a cell for each column is a row, however it starts, unless blanks make them."""
    return bool(COMMENT.match(line)) and (
        dialect.separator == BLANKS or len(split_line(line, dialect)) != n_columns
    )


def _chunks(
    text: TextStream, dialect: Dialect, layout: TableLayout, decisions: list[str]
) -> Iterator[Chunk]:
    """Whatever makes rows fewer than lines is added to `decisions`, once it has been met."""
    names = layout.names
    while True:
        first_line = text.line
        block = text.next_block()
        if not block:
            return
        rest = text.rest_if_short(MOST_NOTE_LINES)  # so that any notes are in one block
        block += rest or ""
        may_have_notes = rest is not None and _may_end_in_notes(block, dialect, layout)
        is_escaped = bool(MAY_BE_ESCAPED.search(block))
        n_lines = text.line - first_line
        table = None if may_have_notes else _split_with_arrow(block, n_lines, dialect, names)
        if table is not None:
            arrays = table.columns
            if is_escaped:
                arrays = [pc.replace_substring_regex(a, ESCAPED.pattern, r"\1") for a in arrays]
            yield chunk_from_arrays(text.name, names, arrays, np.arange(first_line, text.line))
            continue
        records = list(_split_with_csv(block, first_line, text, dialect, len(names), decisions))
        if may_have_notes:
            records = layout.shape.without_notes_below(records, decisions)
        records = _unescaped(records) if is_escaped else records
        yield chunk_from_records(text.name, names, _with_spare_cells(records, layout))


def _may_end_in_notes(block: str, dialect: Dialect, layout: TableLayout) -> bool:
    last_line = block.rstrip(f"{dialect.separator} \t\n").rpartition("\n")[2]
    last_rows = split_sample([last_line + "\n"], dialect, 1)
    return not any(layout.shape.looks_like_row(cells) for _, cells in last_rows)


def _with_spare_cells(records: list[Record], layout: TableLayout) -> list[Record]:
    """Where most lines end in a separator, some may lack it."""
    width = len(layout.names)
    for _, cells in records if layout.n_spare else ():
        if len(cells) >= width - layout.n_spare:
            cells += [""] * (width - len(cells))
    return records


def _split_with_arrow(
    block: str, n_lines: int, dialect: Dialect, names: list[str]
) -> pa.Table | None:
    """Split a block in which each line is one whole row, ten times as fast as `csv` does.

    Return None for any other block, and wherever the two libraries might disagree.
    """
    has_quotes, quote = '"' in block, dialect.quotes is not False and '"'
    has_irregular_quotes = has_quotes and (' "' in block or block.count('"') % 2)
    if dialect.separator == BLANKS or not 1 < len(names) < WIDE_COLUMNS or has_irregular_quotes:
        return None
    content = block.encode()
    with suppress(pa.ArrowInvalid):
        table = arrow_csv.read_csv(
            pa.BufferReader(content),
            arrow_csv.ReadOptions(column_names=names, block_size=len(content) // 4 + 2**16),
            arrow_csv.ParseOptions(
                delimiter=dialect.separator, quote_char=quote, newlines_in_values=has_quotes
            ),
            arrow_csv.ConvertOptions(
                column_types=dict.fromkeys(names, pa.string()), check_utf8=False
            ),
        )
        return table if len(table) == n_lines else None
    return None


def _split_with_csv(
    block: str,
    first_line: int,
    text: TextStream,
    dialect: Dialect,
    n_columns: int,
    decisions: list[str],
) -> Iterator[Record]:
    """Yield the rows that start in the block. A quoted cell in the last may read on in `text`."""
    lines = chain(io.StringIO(block), iter(text.next_line, ""))
    try:
        for offset, own_lines, cells in split_rows(lines, dialect):
            line = first_line + offset
            if len(own_lines) > 1:
                _note_once(decisions, "cells that span lines", line)
            if len(own_lines) == 1 and _is_comment(own_lines[0], dialect, n_columns):
                _note_once(decisions, "comments", line)
            elif len(cells) > 1 or own_lines[0].strip():
                yield line, cells
            if line + len(own_lines) >= text.line:
                return
    except QuoteError as fault:
        raise DataError(f"{text.name}, line {first_line + fault.offset}: {fault}") from None


def _note_once(decisions: list[str], finding: str, line: int) -> None:
    if not any(decision.startswith(finding) for decision in decisions):
        decisions.append(f"{finding} from line {line} on")
