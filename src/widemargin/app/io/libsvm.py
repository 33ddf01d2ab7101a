"""Reads LIBSVM data files, whose lines are `label index:value index:value ...`.

The label may be a list such as `1,3`, or absent.

The parser is in `saving/libsvm_rows.py`, because model files have the same syntax.
"""

import re
from collections.abc import Iterator
from itertools import islice

import pyarrow as pa

from widemargin.app.io.chunks import LABEL_COLUMN, Cells, Chunk, Reader
from widemargin.app.io.layout import SAMPLED_LINES
from widemargin.core.streams import TextStream
from widemargin.saving.libsvm_rows import read_row_blocks

# A label may be anything but a date, since 2024-01-31 12:30 is a table's cell.
_LABEL = r"(?![^\s:]*\d[-/.]\d+[-/.]\d)[^\s:;]++\s++"
_SPACED_LIST = r"\d++(?:,[ \t]*+\d++)++\s++"
# Malformed pairs match too, so that the parser sees them and names the fault.
_PAIR = r"(?:qid|[-+]?\d++):[ \t]*+[^\s:;,]*+(?:,\d++)?(?:\s++|$)"
LABEL_ALONE = re.compile(r"\s*+[^\s:,;|]*+\s*+")
LIBSVM_START = re.compile(rf"\s*+(?:{_SPACED_LIST}|{_LABEL})?(?P<pairs>(?:{_PAIR})++)")
CLOCK_TIMES = re.compile(r"(?:[0-2]?\d:[0-5]\d(?:\s++|$))++")


def looks_like_libsvm(lines: list[str]) -> bool:
    """Whether at least half of the first lines that hold more than a label are LIBSVM rows."""
    without_comments = (line.partition("#")[0] for line in lines)
    longer = (row for row in without_comments if not LABEL_ALONE.fullmatch(row))
    rows = list(islice(longer, SAMPLED_LINES))
    return 2 * sum(map(_is_libsvm_row, rows)) >= max(len(rows), 1)


def _is_libsvm_row(row: str) -> bool:
    """Pairs may be followed by a word, such as the row's name. Times of day are a table's."""
    match = LIBSVM_START.match(row)
    if match is None or match.end() == len(row):
        return match is not None
    return match["pairs"].count(":") > 1 and not CLOCK_TIMES.fullmatch(match["pairs"])


def read_libsvm(text: TextStream) -> Reader:
    return Reader(text.name, [LABEL_COLUMN], True, _chunks(text), ["LIBSVM text"], is_libsvm=True)


def _chunks(text: TextStream) -> Iterator[Chunk]:
    for rows in read_row_blocks(text, max_leading=1):
        labels = Cells(text.name, LABEL_COLUMN, pa.array(rows.leading, pa.string()), rows.lines)
        yield Chunk([labels], rows.pairs)
