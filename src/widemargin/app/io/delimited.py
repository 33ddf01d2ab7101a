"""Reads delimited text: CSV, TSV and the like, with the comments and notes that people add."""

import re
from collections.abc import Collection, Iterable, Iterator
from itertools import takewhile

from widemargin.app.io.chunks import Chunk, Reader, Record
from widemargin.app.io.escaping import MAY_BE_ESCAPED, unescape_formula, unescape_formulas
from widemargin.app.io.layout import SAMPLED_LINES, TableLayout, find_layout, is_header
from widemargin.app.io.notes import MOST_NOTE_LINES
from widemargin.app.io.numbers import looks_like_number
from widemargin.app.io.options import ReadOptions
from widemargin.app.io.separators import SEPARATORS, choose_separator, commonest_length
from widemargin.app.io.splitting import (
    BLANKS,
    Dialect,
    Row,
    chunk_from_records,
    regular_chunk,
    split_block,
    split_line,
    split_sample,
)
from widemargin.core.streams import TextStream

# Excel reads and writes a line such as `sep=;` above a table.
SEPARATOR_HINT = re.compile(r'"?sep=([ -!#-~\t])"?\s*')
# As NumPy, Octave and Weka write them. Without the space, it could be a cell such as #ff0000.
COMMENT = re.compile(r"[#%]+(\s|$)")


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
    n_columns = commonest_length(cells for _, cells in split_sample(uncommented, dialect))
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
    rows = [cells for _, cells in split_sample(lines[n_leading:], dialect) if cells]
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
    for first_line, block in text.blocks():
        rest = text.rest_if_short(MOST_NOTE_LINES)  # so that any notes are in one block
        block += rest or ""
        may_have_notes = rest is not None and _may_end_in_notes(block, dialect, layout)
        chunk = None if may_have_notes else regular_chunk(text, block, first_line, dialect, names)
        if chunk is None:
            rows = split_block(text, block, first_line, dialect)
            records = list(_without_blanks_and_comments(rows, dialect, decisions))
            if may_have_notes:
                records = layout.shape.without_notes_below(records, decisions)
            chunk = chunk_from_records(text.name, names, _with_spare_cells(records, layout))
        yield chunk.rewritten(unescape_formulas) if MAY_BE_ESCAPED.search(block) else chunk


def _may_end_in_notes(block: str, dialect: Dialect, layout: TableLayout) -> bool:
    last_line = block.rstrip(f"{dialect.separator} \t\n").rpartition("\n")[2]
    last_rows = split_sample([last_line + "\n"], dialect)
    return not any(layout.shape.looks_like_row(cells) for _, cells in last_rows)


def _with_spare_cells(records: list[Record], layout: TableLayout) -> list[Record]:
    """Where most lines end in a separator, some may lack it."""
    width = len(layout.names)
    for _, cells in records if layout.n_spare else ():
        if len(cells) >= width - layout.n_spare:
            cells += [""] * (width - len(cells))
    return records


def _without_blanks_and_comments(
    rows: Iterable[Row], dialect: Dialect, decisions: list[str]
) -> Iterator[Record]:
    for row in rows:
        if len(row.lines) > 1:
            _note_once(decisions, "cells that span lines", row.line)
        if len(row.lines) == 1 and _is_comment(row.lines[0], dialect, dialect.n_columns):
            _note_once(decisions, "comments", row.line)
        elif not row.is_blank:
            yield row.line, row.cells


def _note_once(decisions: list[str], finding: str, line: int) -> None:
    if not any(decision.startswith(finding) for decision in decisions):
        decisions.append(f"{finding} from line {line} on")
