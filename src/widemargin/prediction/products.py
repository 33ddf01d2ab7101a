"""K @ weights from a stored block of kernel values, with a row for each sample to predict.

The tiles fuse this product with the kernel, and visit every output for each strip of support
vectors. With many classes nearly all of those visits find no weight. From a stored block, the work
is that of the nonzero weights alone.
"""

import numpy as np

from widemargin.core.arena import Arena, new_floats, with_arena
from widemargin.core.arrays import Array, Floats, Floats2D, Indices, Reals2D
from widemargin.core.jit import compiled, inlined
from widemargin.core.simd import REGISTER_BYTES, claim, element, filled, fma, load, put, store
from widemargin.core.threads import run_from_queue
from widemargin.kernels.tiles.sweep import SparseWeights

# A panel has a SIMD lane for each row, in enough registers to hide the latency of a multiply-add.
SUM_REGISTERS = 4
PANEL_ROWS = SUM_REGISTERS * REGISTER_BYTES // 8
# The cost for one row, in float32 multiply-adds: of a weight, and of moving a number in or out.
WEIGHT_WORK, MOVE_WORK = 4, 16


def block_products(
    block: Array, n_rows: int, columns: Indices, weights: SparseWeights, threads: int
) -> Floats:
    """Return block[:n_rows, columns] @ weights in float64, of shape (n_rows, n_outputs)."""
    products = np.empty((n_rows, len(weights.pointers) - 1))

    def work(queue: Indices) -> None:
        with_arena(_multiply_panels, block, columns, weights, products, queue)

    row_work = WEIGHT_WORK * len(weights.values) + MOVE_WORK * (len(columns) + products.shape[1])
    run_from_queue(work, -(-n_rows // PANEL_ROWS), PANEL_ROWS * row_work, threads)
    return products


@compiled
def _multiply_panels(
    arena: Arena,
    block: Reals2D,
    columns: Indices,
    weights: SparseWeights,
    products: Floats2D,
    queue: Indices,
) -> None:
    panel, sums = new_floats(arena, len(columns) * PANEL_ROWS), new_floats(arena, PANEL_ROWS)
    n_outputs = products.shape[1]
    while True:
        first = claim(queue) * PANEL_ROWS
        if first >= queue[1] * PANEL_ROWS:
            return
        n_rows = min(PANEL_ROWS, len(products) - first)
        _pack(block[first : first + n_rows], columns, panel)
        for output in range(n_outputs):
            _weighted_sums(panel, weights, output, sums)
            for lane in range(n_rows):
                put(products, (first + lane) * n_outputs + output, element(sums, lane))


@inlined
def _pack(rows: Array, columns: Indices, panel: Floats) -> None:
    """panel[k * PANEL_ROWS + i] = rows[i, columns[k]], and 0 in the lanes past the last row."""
    for position in range(len(columns)):
        store(panel, position * PANEL_ROWS, filled(panel, 0, SUM_REGISTERS))
        column = element(columns, position)
        for lane in range(len(rows)):
            value = np.float64(element(rows, lane * rows.shape[1] + column))
            put(panel, position * PANEL_ROWS + lane, value)


@inlined
def _weighted_sums(panel: Floats, weights: SparseWeights, output: int, out: Floats) -> None:
    """One output's product for each row of the panel."""
    sums = filled(panel, 0, SUM_REGISTERS)
    for at in range(element(weights.pointers, output), element(weights.pointers, output + 1)):
        values = load(panel, element(weights.positions, at) * PANEL_ROWS, SUM_REGISTERS)
        sums = fma(values, element(weights.values, at), sums)
    store(out, 0, sums)
