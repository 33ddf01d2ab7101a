"""The two things done with kernel values: store them, or sum them under weights."""

from typing import NamedTuple

import numpy as np

from widemargin.core.arrays import Array, Floats, Indices
from widemargin.core.jit import compiled, inlined
from widemargin.core.simd import (
    SQUARE_BYTES,
    claim,
    element,
    fma,
    lanes,
    load,
    load_double,
    store,
    transpose,
)
from widemargin.kernels.tiles.dense import measure_dense, pack_dense
from widemargin.kernels.tiles.links import apply_link
from widemargin.kernels.tiles.shapes import (
    OVERLAP,
    PANEL_REGISTERS,
    PRODUCT,
    STRIP_COLUMNS,
    Operand,
    Scratch,
    TileFormula,
    panel_rows,
)
from widemargin.kernels.tiles.sparse import (
    clear_sparse,
    measure_sparse,
    measure_sparse_directly,
    spread_sparse,
)


class Weights(NamedTuple):
    """A sparse matrix by output: output k has values[at] on column positions[at], ascending,
    for `at` from pointers[k] to pointers[k + 1]."""

    pointers: Indices
    positions: Indices
    values: Floats

    def and_output(self, column: Floats) -> "Weights":
        pointers = np.append(self.pointers, len(self.values) + len(column))
        positions = np.append(self.positions, np.arange(len(column)))
        return Weights(pointers, positions, np.append(self.values, column))


class TileOutput(NamedTuple):
    """Where values go. With no weights, block[column, row] = K; else products = K @ weights.

    A block is padded, as `operator.empty_block` makes it. A mirrored one is computed below its
    diagonal only.
    """

    block: Array
    mirrored: bool
    weights: Weights
    products: Floats


@compiled
def sweep(
    formula: TileFormula,
    rows: Operand,
    columns: Operand,
    destination: TileOutput,
    scratch: Scratch,
    queue: Indices,
) -> None:
    """Evaluate each claimed panel of rows against all columns."""
    summing = len(destination.weights.pointers) > 1
    while True:
        claimed = claim(queue)
        if claimed >= queue[1]:
            return
        first = claimed * panel_rows(scratch.strip)
        panel = _part(rows, first, panel_rows(scratch.strip))
        _load_panel(panel, scratch)
        _start_sums(destination.weights, scratch)
        for start in range(
            first if destination.mirrored else 0, len(columns.chosen), STRIP_COLUMNS
        ):
            strip = _part(columns, start, STRIP_COLUMNS)
            _measure(formula.combine, panel, strip, scratch)
            apply_link(formula, len(panel.chosen), strip, scratch)
            if summing:
                _add_to_sums(destination.weights, start, scratch)
            else:
                _store(destination, first, start, len(strip.chosen), scratch)
        if summing:
            _finish_sums(destination.products, first, len(panel.chosen), scratch)
        if rows.rows.sparse:
            clear_sparse(rows.rows, panel.chosen, scratch)


@inlined
def _part(side: Operand, first: int, count: int) -> Operand:
    return Operand(side.rows, side.terms, side.chosen[first : first + count])


@inlined
def _load_panel(panel: Operand, scratch: Scratch) -> None:
    """Lanes past the last row repeat it, so that they too hold finite values."""
    count = len(panel.chosen)
    for lane in range(len(scratch.starts)):
        row = panel.chosen[min(lane, count - 1)]
        scratch.starts[lane], scratch.terms[lane] = panel.rows.starts[row], panel.terms[row]
    if panel.rows.sparse:
        spread_sparse(panel.rows, panel.chosen, scratch)
    else:
        pack_dense(panel.rows.values, panel.rows.n_features, count, scratch)


@inlined
def _measure(combine: int, panel: Operand, strip: Operand, scratch: Scratch) -> None:
    if not panel.rows.sparse:
        measure_dense(combine, len(panel.chosen), strip, scratch)
    elif combine == PRODUCT or combine == OVERLAP:
        measure_sparse(combine, strip, scratch)
    else:
        measure_sparse_directly(combine, panel, strip, scratch)


@inlined
def _store(destination: TileOutput, first: int, start: int, count: int, scratch: Scratch) -> None:
    strip, block = scratch.strip, destination.block
    line, stride, side = panel_rows(strip), block.shape[1], SQUARE_BYTES // strip.itemsize
    for column in range(count):
        store(block, (start + column) * stride + first, load(strip, column * line, PANEL_REGISTERS))
    if destination.mirrored:
        for lane in range(0, line, side):
            for column in range(max(first + line - start, 0), count, side):
                place = ((first + lane) * stride + start + column, stride)
                transpose(strip, lane, scratch.strip_starts, column, block, place)


@inlined
def _start_sums(weights: Weights, scratch: Scratch) -> None:
    outputs = len(weights.pointers) - 1
    for output in range(outputs):
        scratch.cursors[output] = weights.pointers[output]
    for at in range(outputs * panel_rows(scratch.strip)):
        scratch.sums[at] = 0


@inlined
def _add_to_sums(weights: Weights, start: int, scratch: Scratch) -> None:
    """Sums are float64 at any precision. So the error of K @ a depends on a alone, and not on the
    steps by which a solver got there."""
    strip, sums, line = scratch.strip, scratch.sums, panel_rows(scratch.strip)
    for output in range(len(weights.pointers) - 1):
        begin = end = element(scratch.cursors, output)
        last = element(weights.pointers, output + 1)
        while end < last and element(weights.positions, end) < start + STRIP_COLUMNS:
            end += 1
        if begin == end:
            continue
        scratch.cursors[output] = end
        for lane in range(0, line, lanes(sums, PANEL_REGISTERS)):
            so_far = load(sums, output * line + lane, PANEL_REGISTERS)
            for at in range(begin, end):
                column = element(weights.positions, at) - start
                values = load_double(strip, column * line + lane, PANEL_REGISTERS)
                so_far = fma(values, element(weights.values, at), so_far)
            store(sums, output * line + lane, so_far)


@inlined
def _finish_sums(products: Floats, first: int, count: int, scratch: Scratch) -> None:
    for lane in range(count):
        row = products[first + lane]
        for output in range(len(row)):
            row[output] = element(scratch.sums, output * panel_rows(scratch.strip) + lane)
