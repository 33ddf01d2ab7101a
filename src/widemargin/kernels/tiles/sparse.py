"""Sparse rows against sparse columns.

A panel's rows are spread out into one SIMD line per feature that any of them uses. A column then
costs one vector operation per stored entry, however wide the data is.
"""

from widemargin.core.arrays import Indices
from widemargin.core.jit import inlined
from widemargin.core.simd import element, filled, fma, load, put, store
from widemargin.data.rows import Rows
from widemargin.kernels.tiles.shapes import (
    NARROW,
    PANEL_REGISTERS,
    PRODUCT,
    SQUARED_DIFFERENCE,
    Operand,
    Scratch,
    panel_rows,
)


@inlined
def spread_sparse(rows: Rows, chosen: Indices, scratch: Scratch) -> None:
    """Give each feature in use a line of the panel. Line 0 stays zero, for all other features."""
    panel, slots = scratch.panel, scratch.slots
    line, used = panel_rows(panel), 0
    for lane in range(len(chosen)):
        for at in range(rows.starts[chosen[lane]], rows.ends[chosen[lane]]):
            feature = element(rows.features, at)
            if element(slots, feature) == 0:
                used += line
                put(slots, feature, used)
            put(panel, element(slots, feature) + lane, element(rows.values, at))


@inlined
def clear_sparse(rows: Rows, chosen: Indices, scratch: Scratch) -> None:
    panel, slots, last = scratch.panel, scratch.slots, len(scratch.panel) - 1
    if rows.n_features >= NARROW:
        last = 0
        for row in chosen:
            for at in range(rows.starts[row], rows.ends[row]):
                feature = element(rows.features, at)
                last = max(last, element(slots, feature))
                put(slots, feature, 0)
    for slot in range(0, last + 1, panel_rows(panel)):
        store(panel, slot, filled(panel, 0, PANEL_REGISTERS))


@inlined
def measure_sparse(combine: int, columns: Operand, scratch: Scratch) -> None:
    """Fill the strip with the PRODUCT or OVERLAP sums of the panel against the chosen columns."""
    rows, panel, slots = columns.rows, scratch.panel, scratch.slots
    for position in range(len(columns.chosen)):
        column = element(columns.chosen, position)
        sums = filled(panel, 0, PANEL_REGISTERS)
        entries = range(element(rows.starts, column), element(rows.ends, column))
        if combine == PRODUCT:
            for at in entries:
                x = load(panel, element(slots, element(rows.features, at)), PANEL_REGISTERS)
                sums = fma(x, element(rows.values, at), sums)
        else:
            for at in entries:
                x = load(panel, element(slots, element(rows.features, at)), PANEL_REGISTERS)
                z = element(rows.values, at)
                sums = sums + (abs(x - z) - (abs(x) + abs(z)))
        store(scratch.strip, position * panel_rows(panel), sums)


@inlined
def measure_sparse_directly(
    combine: int, rows: Operand, columns: Operand, scratch: Scratch
) -> None:
    """Fill the strip with true differences, one pair at a time: slow, but nothing cancels."""
    for position in range(len(columns.chosen)):
        for lane in range(len(rows.chosen)):
            scratch.strip[position * panel_rows(scratch.strip) + lane] = _distance(
                combine, rows.rows, rows.chosen[lane], columns.rows, columns.chosen[position]
            )


@inlined
def _distance(combine: int, left: Rows, row: int, right: Rows, column: int) -> float:
    """Walk two sorted rows together."""
    i, j, distance = left.starts[row], right.starts[column], 0.0
    while i < left.ends[row] or j < right.ends[column]:
        in_left = element(left.features, i) if i < left.ends[row] else left.n_features
        in_right = element(right.features, j) if j < right.ends[column] else left.n_features
        x = element(left.values, i) if in_left <= in_right else 0.0
        z = element(right.values, j) if in_right <= in_left else 0.0
        distance += (x - z) * (x - z) if combine == SQUARED_DIFFERENCE else abs(x - z)
        i += in_left <= in_right
        j += in_right <= in_left
    return distance
