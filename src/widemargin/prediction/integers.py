"""The RBF kernel on dense rows rounded to 16-bit integers: rough, and nearly twice as fast.

Most rows lie far from a classifier's boundary, and for those this is enough to tell the side.
"""

import math

import numpy as np

from widemargin.core.arrays import Array, Floats, read_only
from widemargin.core.jit import compiled
from widemargin.core.simd import FEATURES, SQUARE_BYTES, element
from widemargin.data.products import row_norms
from widemargin.data.rows import NO_FEATURES, Rows, for_row_ranges
from widemargin.data.statistics import centre
from widemargin.kernels.precision import LOG2_E
from widemargin.kernels.records import Kernel, Link, Measure
from widemargin.kernels.tiles.shapes import EXP2, PAIR_PRODUCT, Operand, TileFormula

# Rows no longer than this have entries that fit 16 bits, and dot products that fit 32.
LONGEST_ROW = 2**15 - 1
# The length of the longest support vector. The rest of the range is for rows further out.
LONGEST_VECTOR = 24_000
# With fewer features the exponential takes most of the time, and rounding rows would not pay.
FEWEST_FEATURES = 12


def integers_pay(kernel: Kernel, rows: Rows) -> bool:
    is_rbf = (kernel.measure, kernel.link) == (Measure.SQUARED_DISTANCE, Link.EXP)
    return is_rbf and not rows.sparse and rows.n_features >= FEWEST_FEATURES and "+avx2" in FEATURES


class Grid:
    """Integer coordinates around some support vectors: x = centre + step * integers."""

    def __init__(self, kernel: Kernel, vectors: Rows, threads: int) -> None:
        self._centre = centre(vectors)
        radius = math.sqrt(row_norms(vectors, self._centre, False, threads).max())
        self._step = radius / LONGEST_VECTOR or 1.0
        self._exponent = kernel.scale * self._step * self._step * LOG2_E
        self.formula = TileFormula(PAIR_PRODUCT, EXP2, -2 * self._exponent, 1)
        # Rounding moves x - z by 0.41 steps, as a standard deviation along any line, and the slope
        # of K is at most 0.86 sqrt(gamma). Float32's own errors, on the exponent, come on top.
        reach = math.sqrt(-kernel.scale) * radius
        self.error = 0.5 * reach / LONGEST_VECTOR + 2.0**-22 * (1 + reach * reach)

    def place(self, source: Rows, threads: int) -> tuple[Operand, Floats]:
        """The rows for the tiles, and the error of each one's kernel values."""
        n_samples, pairs = source.n_samples, (source.n_features + 1) // 2
        integers = np.empty(2 * (n_samples * pairs + SQUARE_BYTES), np.int16)
        norms = np.empty(n_samples)
        for_row_ranges(
            _round, source, self._centre, 1 / self._step, integers, norms, threads=threads
        )
        starts = np.arange(n_samples) * pairs
        values = read_only(integers.view(np.float32), np.float32)
        rows = Rows(values, NO_FEATURES, starts, starts + pairs, pairs, False)
        side = Operand(rows, (norms * self._exponent).astype(np.float32), np.arange(n_samples))
        return side, np.where(norms < LONGEST_ROW**2, self.error, np.inf)


@compiled
def _round(
    source: Rows, origin: Floats, scale: float, out: Array, norms: Floats, first: int, last: int
) -> None:
    """An entry that does not fit is clipped, which makes its row too long to be trusted."""
    n_features, even_features = source.n_features, source.n_features + source.n_features % 2
    for row in range(first, last):
        start, target, norm = source.starts[row], out[row * even_features :], 0
        target[even_features - 1] = 0
        for column in range(n_features):
            exact = (element(source.values, start + column) - origin[column]) * scale
            rounded = np.int32(np.rint(min(max(exact, -LONGEST_ROW), LONGEST_ROW)))
            target[column] = rounded
            norm += int(np.int32(rounded * rounded))
        norms[row] = norm
