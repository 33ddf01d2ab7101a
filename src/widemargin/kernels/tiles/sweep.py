"""The outer loops over panels and strips, which store a block of K or multiply it by weights.

The package's docstring has the scheme.
"""

from typing import NamedTuple

import numpy as np

from widemargin.core.arena import (
    Arena,
    array_at,
    mark,
    new_array,
    new_floats,
    new_indices,
    new_range,
    release,
)
from widemargin.core.arrays import (
    Floats,
    Floats2D,
    Indices,
    Reals2D,
)
from widemargin.core.blas import extremes
from widemargin.core.jit import compiled, inlined, subroutine
from widemargin.core.simd import (
    SQUARE_BYTES,
    add_to_doubles,
    claim,
    element,
    filled,
    fma,
    load,
    put,
    store,
    transpose,
)
from widemargin.kernels.tiles.dense import measure_dense, pack_dense
from widemargin.kernels.tiles.links import apply_link
from widemargin.kernels.tiles.shapes import (
    ABSOLUTE_DIFFERENCE,
    CHI_SQUARED,
    PANEL_REGISTERS,
    SHORT_SUM_TERMS,
    SQUARED_DIFFERENCE,
    STRIP_COLUMNS,
    Operand,
    Scratch,
    TileFormula,
    new_scratch,
    panel_rows,
)
from widemargin.kernels.tiles.sparse import (
    clear_sparse,
    measure_sparse,
    measure_sparse_directly,
    pack_sparse,
)


class SparseWeights(NamedTuple):
    """The right factor of K @ weights: a CSC matrix of shape (n_columns, n_outputs).

    For `at` in range(pointers[k], pointers[k + 1]), output k has the weight values[at] on column
    positions[at] of K. Positions ascend within an output.
    """

    pointers: Indices
    positions: Indices
    values: Floats

    def with_output(self, column: Floats) -> "SparseWeights":
        """Return these weights with one more output, given densely with shape (n_columns,)."""
        pointers = np.append(self.pointers, len(self.values) + len(column))
        positions = np.append(self.positions, np.arange(len(column)))
        return SparseWeights(pointers, positions, np.append(self.values, column))


class TileOutput(NamedTuple):
    """Where a sweep puts its results.

    If `weights` has outputs, products = K @ weights, of shape (n_rows, n_outputs). Otherwise
    block[column, row] = K(row, column). Whole vectors are stored, so the block must be padded as
    `operators.base.empty_block` pads it. A `mirrored` block is symmetric: only its lower triangle
    is computed, and the rest is copied from that.
    """

    block: Reals2D
    mirrored: bool
    weights: SparseWeights
    products: Floats2D


@compiled
def sweep(
    arena: Arena,
    formula: TileFormula,
    rows: Operand,
    columns: Operand,
    destination: TileOutput,
    queue: Indices,
) -> None:
    """Evaluate panels of `rows` against all `columns`, until the queue of panels is empty.

    `queue` is [next panel, end]. Several threads may share it.
    """
    n_outputs = len(destination.weights.pointers) - 1
    scratch = new_scratch(arena, rows, n_outputs, len(destination.weights.values))
    multiplying, scale = n_outputs > 0, _scale_weights(destination.weights, scratch)
    while True:
        panel_number = claim(queue)
        if panel_number >= queue[1]:
            return
        first_row = panel_number * panel_rows(scratch.strip)
        panel = _slice(rows, first_row, panel_rows(scratch.strip))
        _pack_panel(formula.combine, panel, scratch)
        _reset_products(destination.weights, scratch)
        skipped = first_row if destination.mirrored else 0
        for first_column in range(skipped, len(columns.chosen), STRIP_COLUMNS):
            strip = _slice(columns, first_column, STRIP_COLUMNS)
            _measure(formula.combine, panel, strip, scratch)
            apply_link(formula, len(panel.chosen), strip, scratch)
            if multiplying:
                _accumulate_products(destination.weights, first_column, scratch)
            else:
                _store_strip(destination, first_row, first_column, len(strip.chosen), scratch)
        if multiplying:
            last_row = first_row + len(panel.chosen)
            _store_products(destination.products[first_row:last_row], scale, scratch)
        if rows.rows.sparse:
            clear_sparse(rows.rows, panel.chosen, scratch)


@subroutine
def store_square(arena: Arena, formula: TileFormula, samples: Operand, block: Reals2D) -> None:
    """Set a padded block to K(samples, samples), on this thread alone."""
    weights = SparseWeights(new_range(arena, 1), samples.chosen[:0], new_floats(arena, 0))
    destination = TileOutput(block, True, weights, new_array(arena, (0, 0), np.float64))
    _sweep_all(arena, formula, samples, samples, destination)


@subroutine
def multiply_by_vector(
    arena: Arena, formula: TileFormula, rows: Operand, columns: Operand, vector: Floats, out: Floats
) -> None:
    """Set out = K(rows, columns) @ vector, on this thread alone."""
    pointers = new_indices(arena, 2)
    pointers[0], pointers[1] = 0, len(vector)
    weights = SparseWeights(pointers, new_range(arena, len(vector)), vector)
    products = array_at(out.ctypes.data, (len(out), 1), np.float64)
    destination = TileOutput(new_array(arena, (0, 0), rows.terms.dtype), False, weights, products)
    _sweep_all(arena, formula, rows, columns, destination)


@inlined
def _sweep_all(
    arena: Arena, formula: TileFormula, rows: Operand, columns: Operand, destination: TileOutput
) -> None:
    start, queue, size = mark(arena), new_indices(arena, 2), panel_rows(rows.terms)
    queue[0], queue[1] = 0, (len(rows.chosen) + size - 1) // size
    sweep(arena, formula, rows, columns, destination, queue)
    release(arena, start)


@inlined
def _slice(operand: Operand, begin: int, size: int) -> Operand:
    return Operand(operand.rows, operand.terms, operand.chosen[begin : begin + size])


@inlined
def _pack_panel(combine: int, panel: Operand, scratch: Scratch) -> None:
    """Pack a panel's rows and terms into the scratch arrays.

    Within a register tile, dense lanes past the last row repeat it, and sparse ones stay zero.
    """
    n_rows = len(panel.chosen)
    for lane in range(len(scratch.starts)):
        row = panel.chosen[min(lane, n_rows - 1)]
        scratch.starts[lane] = panel.rows.starts[row]
        scratch.terms[lane] = panel.terms[row]
    if panel.rows.sparse:
        pack_sparse(panel.rows, panel.chosen, scratch)
    else:
        pack_dense(combine, panel.rows, n_rows, scratch)


@inlined
def _measure(combine: int, panel: Operand, strip: Operand, scratch: Scratch) -> None:
    """Fill `scratch.strip` with sum_k combine(x_k, z_k), by the routine for this kind of rows."""
    if not panel.rows.sparse:
        measure_dense(combine, len(panel.chosen), strip, scratch)
    elif combine == SQUARED_DIFFERENCE or combine == ABSOLUTE_DIFFERENCE or combine == CHI_SQUARED:
        measure_sparse_directly(combine, panel, strip, scratch)
    else:
        measure_sparse(combine, strip, scratch)


@inlined
def _store_strip(
    destination: TileOutput, first_row: int, first_column: int, n_columns: int, scratch: Scratch
) -> None:
    """Copy the strip into the block, and into its mirror image if the block is symmetric."""
    strip, block = scratch.strip, destination.block
    panel_size = panel_rows(strip)
    stride = block.shape[1]
    for column in range(n_columns):
        values = load(strip, column * panel_size, PANEL_REGISTERS)
        store(block, (first_column + column) * stride + first_row, values)
    if destination.mirrored:
        side = SQUARE_BYTES // strip.itemsize
        # The panel's square on the diagonal is computed in full, and needs no mirror image.
        on_diagonal = max(first_row + panel_size - first_column, 0)
        for lane in range(0, panel_size, side):
            for column in range(on_diagonal, n_columns, side):
                place = ((first_row + lane) * stride + first_column + column, stride)
                transpose(strip, lane, scratch.strip_starts, column, block, place)


@inlined
def _reset_products(weights: SparseWeights, scratch: Scratch) -> None:
    """Zero the sums of K @ weights for a new panel, and rewind each output's cursor."""
    n_outputs = len(weights.pointers) - 1
    for output in range(n_outputs):
        scratch.cursors[output] = weights.pointers[output]
    for at in range(n_outputs * panel_rows(scratch.strip)):
        scratch.sums[at] = 0


@inlined
def _scale_weights(weights: SparseWeights, scratch: Scratch) -> float:
    """Set `scratch.weights` to the weights over a scale, and return that scale.

    In float32 it is their largest size, so that none overflows.
    """
    scale = 1.0
    if scratch.weights.itemsize == 4 and len(weights.values):
        lowest, highest = extremes(weights.values)
        scale = max(highest, -lowest) or 1.0
    for at in range(len(weights.values)):
        put(scratch.weights, at, element(weights.values, at) / scale)
    return scale


@inlined
def _accumulate_products(weights: SparseWeights, first_column: int, scratch: Scratch) -> None:
    """Add strip @ weights[the strip's columns] to the panel's sums."""
    for output in range(len(weights.pointers) - 1):
        # This output's weights on the strip's columns are those from `begin` to `end`.
        begin, last = element(scratch.cursors, output), element(weights.pointers, output + 1)
        end = _first_past(weights.positions, begin, last, first_column + STRIP_COLUMNS)
        put(scratch.cursors, output, end)
        for first in range(begin, end, SHORT_SUM_TERMS):
            terms = first, min(first + SHORT_SUM_TERMS, end)
            _add_short_sum(weights.positions, terms, first_column, output, scratch)


@inlined
def _first_past(positions: Indices, begin: int, last: int, column: int) -> int:
    """The first index from `begin` whose position is `column` or more, or else `last`."""
    end = min(begin + STRIP_COLUMNS, last)
    if end == begin or element(positions, end - 1) < column:  # as where every column has a weight
        return end
    while element(positions, begin) < column:
        begin += 1
    return begin


@inlined
def _add_short_sum(
    positions: Indices, terms: tuple[int, int], first_column: int, output: int, scratch: Scratch
) -> None:
    """Sum a range of the weighted columns in the strip's precision, and add that in float64."""
    strip, panel_size = scratch.strip, panel_rows(scratch.strip)
    short_sum = filled(strip, 0, PANEL_REGISTERS)
    for at in range(terms[0], terms[1]):
        values = load(strip, (element(positions, at) - first_column) * panel_size, PANEL_REGISTERS)
        short_sum = fma(values, element(scratch.weights, at), short_sum)
    add_to_doubles(scratch.sums, output * panel_size, short_sum)


@inlined
def _store_products(products: Floats, scale: float, scratch: Scratch) -> None:
    """Copy the panel's finished sums, times the weights' scale, into its rows of the products."""
    for lane in range(len(products)):
        row = products[lane]
        for output in range(len(row)):
            row[output] = scale * element(scratch.sums, output * panel_rows(scratch.strip) + lane)
