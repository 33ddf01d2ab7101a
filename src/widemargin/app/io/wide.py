"""A wide table of text, held as one Arrow array of all its cells, row after row.

An array for each column would cost more than its few cells do, so one is made only on demand.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, cast

import numpy as np
import pyarrow as pa

from widemargin.app.io.chunks import Cells, Chunk
from widemargin.core.arrays import Indices, Mask

# From this many columns on, a table is wide.
WIDE_COLUMNS = 1024


@dataclass(frozen=True)
class WideColumns(Sequence[Cells]):
    """`declared` has the values that the source lists for a column, by the column's index."""

    file: str
    names: list[str]
    cells: Any
    lines: Indices
    declared: Mapping[int, frozenset[str]] = field(default_factory=dict)
    _made: dict[int, Cells] = field(default_factory=dict, init=False)

    def __len__(self) -> int:
        return len(self.names)

    def __getitem__(self, index: Any) -> Any:
        name = self.names[index]
        if index not in self._made:
            raw = self.cells.take(np.arange(index, len(self.cells), len(self))).cast(pa.string())
            declared = self.declared.get(index, frozenset())
            self._made[index] = Cells(self.file, name, raw, self.lines, None, declared)
        return self._made[index]


@dataclass(frozen=True)
class WideChunk(Chunk):
    """A chunk whose methods work on whole rows, and so make no column."""

    columns: WideColumns

    @classmethod
    def of(cls, file: str, names: list[str], rows: list[list[str]], lines: Indices) -> "WideChunk":
        cells = _joined([pa.array(row, pa.large_string()) for row in rows])
        return cls(WideColumns(file, names, cells, lines))

    def _with(self, **changes: Any) -> "WideChunk":
        return WideChunk(replace(self.columns, **changes))

    def rows(self) -> list[Any]:
        """An Arrow array for each row."""
        cells, width = self.columns.cells, len(self.columns)
        return [cells.slice(start, width) for start in range(0, len(cells), width)]

    def has_data(self) -> Mask:
        are_filled = [any(cell.as_py().strip() for cell in row) for row in self.rows()]
        return np.array(are_filled, np.bool_)

    def first_columns(self, count: int) -> Chunk:
        if count == len(self.columns):
            return self
        cells = _joined([row[:count] for row in self.rows()])
        return self._with(names=self.columns.names[:count], cells=cells)

    def declaring(self, values: Mapping[int, frozenset[str]]) -> Chunk:
        return self._with(declared=values)

    def rewritten(self, rewrite: Callable[[Any], Any]) -> Chunk:
        return self._with(cells=rewrite(self.columns.cells))

    def take(self, rows: Indices) -> Chunk:
        every = self.rows()
        return self._with(cells=_joined([every[row] for row in rows]), lines=self.lines[rows])

    def followed_by(self, others: Sequence[Chunk]) -> Chunk:
        parts = [cast(WideChunk, part).columns for part in (self, *others)]
        lines = np.concatenate([part.lines for part in parts])
        return self._with(cells=_joined([part.cells for part in parts]), lines=lines)


def _joined(arrays: list[Any]) -> Any:
    return pa.concat_arrays([pa.array([], pa.large_string()), *arrays])
