"""Reads LIBSVM data files, whose lines are `label index:value index:value ...`.

The parser is in `saving/libsvm_rows.py`, because model files have the same syntax.
"""

import re
from collections.abc import Iterator

import pyarrow as pa
import pyarrow.compute as pc

from widemargin.app.io.chunks import LABEL_COLUMN, Cells, Chunk, Reader, to_mask
from widemargin.core.streams import TextStream
from widemargin.saving.libsvm_rows import read_row_blocks

# An optional label, and then only pairs. Malformed pairs match too, so that the parser sees them
# and names the fault.
LIBSVM_ROW = re.compile(r"\s*+([^\s:;]++\s++)?((qid|-?\d++):[^\s:;,]*+(,\d++)?(\s++|$))++")


def looks_like_libsvm(lines: list[str]) -> bool:
    """Whether at least half of the lines that hold more than a label are LIBSVM rows."""
    without_comments = (line.partition("#")[0] for line in lines)
    rows = [row for row in without_comments if len(row.split()) > 1 or ":" in row]
    return 2 * sum(bool(LIBSVM_ROW.fullmatch(row)) for row in rows) >= max(len(rows), 1)


def read_libsvm(text: TextStream) -> Reader:
    return Reader(text.name, [LABEL_COLUMN], True, _chunks(text), ["LIBSVM text"], is_libsvm=True)


def _chunks(text: TextStream) -> Iterator[Chunk]:
    for rows in read_row_blocks(text, 1):
        labels = Cells(text.name, LABEL_COLUMN, pa.array(rows.leading, pa.string()), rows.lines)
        is_multilabel = to_mask(pc.match_substring(labels.raw, ","))
        if is_multilabel.any():
            raise labels.error(int(is_multilabel.argmax()), "is several labels. Give each row one.")
        yield Chunk([labels], rows.pairs)
