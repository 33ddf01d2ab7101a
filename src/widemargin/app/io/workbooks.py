"""Reads a sheet of a workbook: xlsx, xls or ods. Formulas give their saved values."""

from collections.abc import Collection, Iterator
from functools import partial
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
    whole_rows,
)
from widemargin.app.io.layout import SAMPLED_LINES, TableLayout, find_layout, name_key
from widemargin.app.io.notes import MOST_NOTE_LINES
from widemargin.app.io.options import ReadOptions
from widemargin.app.io.typed import cell_text, mixed_cells
from widemargin.core.errors import DataError
from widemargin.core.text import listed, quoted


def read_workbook(
    file: str, content: IO[bytes], options: ReadOptions, expected: Collection[str]
) -> Reader:
    """Read the sheet in `options`, or else the first that is no cover."""
    with as_data_error(file, "workbook"):
        book = CalamineWorkbook.from_filelike(content)
        titles = [each.name for each in book.sheets_metadata if each.typ == SheetTypeEnum.WorkSheet]
        if options.sheet and options.sheet not in titles:
            raise DataError(f"{file} has no sheet {quoted(options.sheet)}, only {listed(titles)}.")
        read_sheet = partial(book.get_sheet_by_name, load_merged_cells=False)
        sheets = map(read_sheet, [options.sheet] if options.sheet else titles)
        first = next(sheets)
        sheet = next((s for s in chain([first], sheets) if not _is_cover(s, expected)), first)
        records = islice(_records(sheet), options.skip_rows, None)
        sample = list(islice(records, SAMPLED_LINES))
    layout = find_layout(file, sample, options, expected)
    data = (record for record in chain(sample, records) if record[0] > layout.lines_above)
    decisions = [f"sheet {quoted(sheet.name)}", *layout.decisions]
    return layout.reader(file, _chunks(file, layout, data, decisions), decisions)


def _is_cover(sheet: Any, expected: Collection[str]) -> bool:
    """Whether a sheet is empty, or has only a few lines of text in a column that nobody expects."""
    if sheet.width > 1 or sheet.height > MOST_NOTE_LINES:
        return False
    cells, names = [row[0] for row in sheet.to_python()], set(map(name_key, expected))
    return all(isinstance(cell, str) and name_key(cell) not in names for cell in cells)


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
        columns = zip(names, columns_of(whole_rows(file, names, batch), names), strict=True)
        yield Chunk([mixed_cells(file, name, texts, lines) for name, texts in columns])
