"""Reads a sheet of a workbook: xlsx, xls or ods. Formulas give their saved values."""

from collections.abc import Collection, Iterator
from itertools import chain, islice
from typing import IO, Any

import numpy as np
from python_calamine import CalamineWorkbook, SheetTypeEnum

from widemargin.app.io.chunks import (
    Chunk,
    Reader,
    Record,
    as_data_error,
    columns_of,
    rows_per_chunk,
)
from widemargin.app.io.layout import SAMPLED_LINES, TableLayout, find_layout
from widemargin.app.io.notes import MOST_NOTE_LINES
from widemargin.app.io.options import ReadOptions
from widemargin.app.io.typed import cell_text, mixed_cells
from widemargin.core.errors import DataError
from widemargin.core.text import listed, quoted


def read_workbook(
    file: str, content: IO[bytes], options: ReadOptions, expected: Collection[str]
) -> Reader:
    """Read the first sheet, or the one in `options`."""
    with as_data_error(file, "workbook"):
        book = CalamineWorkbook.from_filelike(content)
        titles = [each.name for each in book.sheets_metadata if each.typ == SheetTypeEnum.WorkSheet]
        title = options.sheet or titles[0]
        if title not in titles:
            raise DataError(f"{file} has no sheet {quoted(title)}, only {listed(titles)}.")
        records = islice(_records(book.get_sheet_by_name(title)), options.skip_rows, None)
        sample = list(islice(records, SAMPLED_LINES))
    layout = find_layout(file, sample, options, expected)
    data = (record for record in chain(sample, records) if record[0] > layout.lines_above)
    decisions = [f"sheet {quoted(title)}", *layout.decisions]
    return layout.reader(file, _chunks(file, layout, data, decisions), decisions)


def _records(sheet: Any) -> Iterator[Record]:
    """Each row from the first, with a cell for each column from A to the last that is used."""
    margin = [""] * sheet.start[1] if sheet.start else []
    for line, row in enumerate(sheet.iter_rows(), 1):
        yield line, margin + list(map(cell_text, row))


def _chunks(
    file: str, layout: TableLayout, records: Iterator[Record], decisions: list[str]
) -> Iterator[Chunk]:
    """The last rows that were read wait for the next batch, since they may be notes."""
    names, waiting, is_last = layout.names, list[Record](), False
    while not is_last:
        size = rows_per_chunk(names) + MOST_NOTE_LINES
        with as_data_error(file, "workbook"):
            batch = waiting + list(islice(records, size - len(waiting)))
        if is_last := len(batch) < size:
            batch = layout.shape.without_notes_below(batch, decisions)
        else:
            batch, waiting = batch[:-MOST_NOTE_LINES], batch[-MOST_NOTE_LINES:]
        lines = np.array([line for line, _ in batch], np.intp)
        columns = zip(names, columns_of(file, names, batch), strict=True)
        yield Chunk([mixed_cells(file, name, texts, lines) for name, texts in columns])
