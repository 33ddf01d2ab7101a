"""`Evaluator`: the entry point from Python to the compiled kernel tiles.

It checks the formula, estimates the work, and shares the panels of rows among threads.
`kernels/tiles/__init__.py` explains panels, packing and strips.
"""

from typing import Any

import numpy as np

from widemargin.core.arena import with_arena
from widemargin.core.arrays import Array, Floats, Indices
from widemargin.core.instruction_sets import counts_bits, multiplies_bytes
from widemargin.core.threads import run_from_queue
from widemargin.data.rows import Rows
from widemargin.kernels.tiles.shapes import (
    ABSOLUTE_DIFFERENCE,
    BYTE_PRODUCT,
    CHI_SQUARED,
    COMMON_BITS,
    COUNTED_BITS,
    EXP2,
    HALF_HARMONIC_MEAN,
    INTEGER_COMBINES,
    MINIMUM,
    OVERLAP,
    PAIR_PRODUCT,
    PANEL_BYTES,
    POWER,
    PRODUCT,
    RATIO,
    SQUARED_DIFFERENCE,
    TANH2,
    Operand,
    TileFormula,
)
from widemargin.kernels.tiles.sweep import SparseWeights, TileOutput, sweep

# The cost of a kernel value, in float32 multiply-adds, is LINK_WORK for the link and the use of the
# value, plus a cost for each stored entry of a row.
LINK_WORK = 24
# That cost per entry, for each combine code that the tiles implement. A sparse entry also needs its
# slot looked up, and the differences of sparse rows are scalar code.
DENSE_ENTRY_WORK = {
    **dict.fromkeys([PRODUCT, SQUARED_DIFFERENCE, ABSOLUTE_DIFFERENCE, PAIR_PRODUCT, MINIMUM], 1),
    **dict.fromkeys([BYTE_PRODUCT] if multiplies_bytes() else [], 1),
    **dict.fromkeys([COUNTED_BITS] if counts_bits() else [], 2),
    COMMON_BITS: 8,
    CHI_SQUARED: 6,
}
SPARSE_ENTRY_WORK = {
    **dict.fromkeys([PRODUCT, OVERLAP, MINIMUM], 2),
    **dict.fromkeys([SQUARED_DIFFERENCE, ABSOLUTE_DIFFERENCE, CHI_SQUARED], 100),
    HALF_HARMONIC_MEAN: 6,
}
IMPLEMENTED_LINKS = (POWER, EXP2, TANH2, RATIO)
# Packing a row takes about as long as evaluating it against this many columns.
PACKING_COLUMNS = 16
# Every panel reads all the columns. Taken this many bytes at a time, they stay in the CPU's cache.
COLUMN_BYTES = 2**22

NO_WEIGHTS = SparseWeights(np.zeros(1, np.intp), np.empty(0, np.intp), np.empty(0))
NO_PRODUCTS = np.empty((0, 0))


def _dense_weights(matrix: Floats) -> SparseWeights:
    """Convert an array of shape (n_columns, n_outputs) to `SparseWeights`."""
    n_columns, n_outputs = matrix.shape
    positions = np.arange(n_columns)
    if n_outputs != 1:
        positions = np.tile(positions, n_outputs)
    return SparseWeights(np.arange(n_outputs + 1) * n_columns, positions, matrix.T.flatten())


def weight_matrix(matrix: Any) -> SparseWeights:
    """Convert a CSC matrix of shape (n_columns, n_outputs), whose indices must be sorted."""
    return SparseWeights(
        matrix.indptr.astype(np.intp), matrix.indices.astype(np.intp), matrix.data.copy()
    )


def _check_implemented(formula: TileFormula, rows: Rows) -> None:
    """Raise ValueError unless the tiles can evaluate this formula on rows of this kind."""
    dtype = rows.values.dtype
    combines = SPARSE_ENTRY_WORK if rows.sparse else DENSE_ENTRY_WORK
    holds_integers = formula.combine in INTEGER_COMBINES
    if formula.combine not in combines or (holds_integers and dtype != np.float32):
        missing = (
            f"combine={formula.combine} for {'sparse' if rows.sparse else 'dense'} {dtype} rows"
        )
    elif formula.link not in IMPLEMENTED_LINKS:
        missing = f"link={formula.link}"
    elif formula.link == POWER and formula.degree < 0:
        missing = f"degree={formula.degree}, which is negative"
    else:
        return
    raise ValueError(
        f"The kernel tiles do not implement {missing}. "
        "widemargin.kernels.tiles.shapes lists the formulas that they can evaluate."
    )


class Evaluator:
    """Computes blocks of K, and products with them, for one formula. Any thread may call it.

    All operands must have the dtype, the format (dense or sparse) and the n_features of `rows`.
    It raises ValueError if the tiles do not implement the formula for such rows.

    Attributes
    ----------
    cost_per_value : float
        The estimated work for one kernel value, in float32 multiply-adds.
    """

    def __init__(self, formula: TileFormula, rows: Rows) -> None:
        _check_implemented(formula, rows)
        itemsize = rows.values.itemsize
        self._formula = formula
        self._dtype = rows.values.dtype
        self._panel_size = PANEL_BYTES // itemsize
        self._no_block = np.empty((0, 0), self._dtype)
        entries = rows.entries_per_row
        columns_in_cache = int(COLUMN_BYTES / (itemsize * max(entries, 1)))
        # Each batch of columns packs the rows again, which must stay a small part of its work.
        self._columns_per_batch = max(columns_in_cache, 32 * PACKING_COLUMNS)
        entry_work = (SPARSE_ENTRY_WORK if rows.sparse else DENSE_ENTRY_WORK)[formula.combine]
        self.cost_per_value = (LINK_WORK + entry_work * entries) * itemsize / 4

    def fill(self, block: Array, rows: Operand, columns: Operand, threads: int) -> None:
        """Set block[i, j] = K(rows[i], columns[j]), in a block padded by `empty_block`.

        If both operands have the same `chosen` array object, only one triangle is computed.
        """
        destination = TileOutput(block, rows.chosen is columns.chosen, NO_WEIGHTS, NO_PRODUCTS)
        # A vector's lanes are stored side by side, so it is the block's columns that get packed.
        self._sweep(columns, rows, destination, threads)

    def products(
        self, rows: Operand, columns: Operand, weights: SparseWeights, threads: int
    ) -> Floats:
        """Return K(rows, columns) @ weights, of shape (n_rows, n_outputs), without storing K."""
        products = np.empty((len(rows.chosen), len(weights.pointers) - 1))
        self._sweep(rows, columns, TileOutput(self._no_block, False, weights, products), threads)
        return products

    def matmat(self, rows: Operand, columns: Operand, weights: Floats, threads: int) -> Floats:
        """Like `products`, for a dense array of weights of shape (n_columns, n_outputs).

        The columns are taken in batches that fit the CPU's cache.
        """
        step = self._columns_per_batch
        if len(weights) <= step:
            return self.products(rows, columns, _dense_weights(weights), threads)
        products = np.zeros((len(rows.chosen), weights.shape[1]))
        for first in range(0, len(weights), step):
            batch = columns._replace(chosen=columns.chosen[first : first + step])
            products += self.matmat(rows, batch, weights[first : first + step], threads)
        return products

    def _sweep(
        self, rows: Operand, columns: Operand, destination: TileOutput, threads: int
    ) -> None:
        """Run the compiled `sweep` over all panels of `rows`, on up to `threads` threads."""

        def work(queue: Indices) -> None:
            with_arena(sweep, self._formula, rows, columns, destination, queue)

        size = self._panel_size
        n_panels = -(-len(rows.chosen) // size)
        panel_work = size * (len(columns.chosen) + PACKING_COLUMNS) * self.cost_per_value
        run_from_queue(work, n_panels, panel_work, threads)
