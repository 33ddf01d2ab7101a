"""Runs the tiles: gives each thread its scratch memory and its share of the panels."""

import threading
from typing import Any

import numpy as np

from widemargin.core.arrays import Array, Floats, aligned, round_up
from widemargin.core.simd import SQUARE_BYTES
from widemargin.core.threads import share
from widemargin.data.rows import Rows
from widemargin.kernels.tiles.shapes import (
    NARROW,
    OVERLAP,
    PANEL_BYTES,
    PRODUCT,
    STRIP_COLUMNS,
    Operand,
    Scratch,
    TileFormula,
)
from widemargin.kernels.tiles.sweep import TileOutput, Weights, sweep

# A kernel value's cost in float32 multiply-adds: this much for the link and the sum, plus its
# features. A sparse entry also needs its index looked up, and the direct sparse form is scalar.
LINK_WORK = 24
SPARSE_ENTRY_WORK = 2
SPARSE_DIRECT_ENTRY_WORK = 100
# Packing a row takes about as long as this many columns.
PACKING_COLUMNS = 16
# Every panel reads all the columns. Taken this many bytes at a time, they stay in the cache.
COLUMN_BYTES = 2**22

NO_WEIGHTS = Weights(np.zeros(1, np.intp), np.empty(0, np.intp), np.empty(0))
NO_PRODUCTS = np.empty((0, 0))


def _dense_weights(matrix: Floats) -> Weights:
    """From an array with a column per output."""
    count, outputs = matrix.shape
    positions = np.arange(count) if outputs == 1 else np.tile(np.arange(count), outputs)
    return Weights(np.arange(outputs + 1) * count, positions, matrix.T.flatten())


def weight_matrix(matrix: Any) -> Weights:
    """From a SciPy CSC matrix with sorted indices, a column per output."""
    return Weights(
        matrix.indptr.astype(np.intp), matrix.indices.astype(np.intp), matrix.data.copy()
    )


class Evaluator:
    """Kernel values by one recipe, between rows of the type and width of `rows`.

    Any thread may call it.
    """

    def __init__(self, formula: TileFormula, rows: Rows) -> None:
        self._formula, self._dtype = formula, rows.values.dtype
        self._line = PANEL_BYTES // rows.values.itemsize
        self._no_block = np.empty((0, 0), self._dtype)
        self._local = threading.local()
        entries, entry_work = rows.entries_per_row, 1
        if rows.sparse:
            direct = formula.combine not in (PRODUCT, OVERLAP)
            entry_work = SPARSE_DIRECT_ENTRY_WORK if direct else SPARSE_ENTRY_WORK
        fitting = int(COLUMN_BYTES / (rows.values.itemsize * max(entries, 1)))
        self._columns_at_once = max(fitting, 32 * PACKING_COLUMNS)
        self.cost_per_value = (LINK_WORK + entry_work * entries) * rows.values.itemsize / 4

    def fill(self, block: Array, rows: Operand, columns: Operand, threads: int) -> None:
        """block[i, j] = K(rows[i], columns[j]), using symmetry where both are the same indices."""
        destination = TileOutput(block, rows.chosen is columns.chosen, NO_WEIGHTS, NO_PRODUCTS)
        self._sweep(columns, rows, destination, threads)

    def products(self, rows: Operand, columns: Operand, weights: Weights, threads: int) -> Floats:
        """K(rows, columns) @ weights, a column per output."""
        products = np.empty((len(rows.chosen), len(weights.pointers) - 1))
        self._sweep(rows, columns, TileOutput(self._no_block, False, weights, products), threads)
        return products

    def matmat(self, rows: Operand, columns: Operand, weights: Floats, threads: int) -> Floats:
        """`products` for an array of weights, a run of the columns at a time."""
        step = self._columns_at_once
        if len(weights) <= step:
            return self.products(rows, columns, _dense_weights(weights), threads)
        products = np.zeros((len(rows.chosen), weights.shape[1]))
        for first in range(0, len(weights), step):
            run = columns._replace(chosen=columns.chosen[first : first + step])
            products += self.matmat(rows, run, weights[first : first + step], threads)
        return products

    def _sweep(
        self, rows: Operand, columns: Operand, destination: TileOutput, threads: int
    ) -> None:
        lines, outputs = self._panel_lines(rows), destination.products.shape[1]

        def work(queue: Array) -> None:
            scratch = self._scratch(lines, rows.rows.n_features if rows.rows.sparse else 0, outputs)
            sweep(self._formula, rows, columns, destination, scratch, queue)

        panel_work = self._line * (len(columns.chosen) + PACKING_COLUMNS) * self.cost_per_value
        share(work, -(-len(rows.chosen) // self._line), panel_work, threads)

    def _panel_lines(self, side: Operand) -> int:
        """How many features a panel of these rows can use."""
        rows = side.rows
        if not rows.sparse:
            return round_up(rows.n_features, SQUARE_BYTES)
        if rows.n_features < NARROW:
            return rows.n_features + 1
        longest = int((rows.ends[side.chosen] - rows.starts[side.chosen]).max(initial=0))
        return min(rows.n_features, longest * min(self._line, len(side.chosen))) + 1

    def _scratch(self, lines: int, slots: int, outputs: int) -> Scratch:
        """This thread's scratch, kept between calls because fresh pages are slow."""
        kept: Scratch | None = getattr(self._local, "scratch", None)
        line, dtype = self._line, self._dtype
        if kept is not None:
            if len(kept.panel) >= lines * line and len(kept.cursors) >= outputs:
                return kept
            lines, outputs = max(lines, len(kept.panel) // line), max(outputs, len(kept.cursors))
        fixed_slots = np.arange(1, min(slots, NARROW) + 1, dtype=np.int32) * line
        self._local.scratch = scratch = Scratch(
            panel=aligned(lines * line, dtype, np.zeros),
            slots=np.zeros(slots, np.int32) if slots >= NARROW else fixed_slots,
            starts=aligned(line, np.intp),
            terms=aligned(line, dtype),
            strip=aligned(STRIP_COLUMNS * line, dtype, np.zeros),
            strip_starts=np.arange(STRIP_COLUMNS) * line,
            sums=aligned(max(outputs, 1) * line, np.float64),
            cursors=aligned(max(outputs, 1), np.intp),
        )
        return scratch
