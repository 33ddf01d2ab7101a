"""The RBF kernel on dense rows quantised to 16-bit integers: rough, but faster than float32.

Most rows lie far from a classifier's boundary, and for those this is enough to tell the side. The
gain grows with the number of features. Standardised data needs this, since it lies on no lattice.
"""

import math

import numpy as np

from widemargin.core.arrays import Floats, Int16s
from widemargin.core.instruction_sets import AVX2, AVX512, INSTRUCTION_SET
from widemargin.core.jit import compiled
from widemargin.core.simd import SQUARE_BYTES, element
from widemargin.data.products import row_norms
from widemargin.data.rows import DoubleRows, Rows, consecutive_rows, for_row_ranges
from widemargin.data.statistics import centre
from widemargin.kernels.base import Kernel
from widemargin.kernels.lattice import LONGEST_ROW, lattice_step
from widemargin.kernels.records import LOG2_E, RBF
from widemargin.kernels.tiles.shapes import EXP2, PAIR_PRODUCT, Operand, TileFormula
from widemargin.kernels.tiles.sweep import SparseWeights
from widemargin.prediction.levels import EQUAL_ERRORS, ExpansionLevel, error_growth

# The quantised length of the longest support vector. The rest of the range is for rows further out.
LONGEST_VECTOR = 24_000
# With fewer features the exponential takes most of the time, and quantising would save nothing.
FEWEST_FEATURES = 12


def suits_integers(kernel: Kernel, vectors: Rows) -> bool:
    """Whether the integer tiles can evaluate this kernel, and faster than float32."""
    is_wide = not vectors.sparse and vectors.n_features >= FEWEST_FEATURES
    has_tiles = isinstance(kernel, RBF) and INSTRUCTION_SET in (AVX2, AVX512)
    # Rows on a lattice are integers already in the place of float32, and exact ones.
    return has_tiles and is_wide and not lattice_step(vectors)


class Quantiser:
    """Rounds rows to x = centre + step * integers, on a scale that suits the support vectors.

    `formula` is the RBF kernel of such rows, and `error` the typical error of its values.
    """

    def __init__(self, gamma: float, vectors: Rows, threads: int) -> None:
        self._centre = centre(vectors)
        radius = math.sqrt(row_norms(vectors, self._centre, False, threads).max())
        self._step = radius / LONGEST_VECTOR or 1.0
        self._exponent = -gamma * self._step * self._step * LOG2_E
        self.formula = TileFormula(PAIR_PRODUCT, EXP2, -2 * self._exponent, 1)
        # Rounding moves x - z by 0.41 steps, as a standard deviation along any line, and the slope
        # of K is at most 0.86 sqrt(gamma). Float32's own errors, on the exponent, come on top.
        scaled_radius = math.sqrt(gamma) * radius
        float32_error = 2.0**-22 * (1 + scaled_radius * scaled_radius)
        self.error = 0.5 * scaled_radius / LONGEST_VECTOR + float32_error

    def quantise(self, source: Rows, threads: int) -> tuple[Operand, Floats]:
        """The rows for the tiles, and the error of each one's kernel values.

        Two integers take the place of each float32. A row that is too long has an infinite error.
        """
        n_samples, n_pairs = source.n_samples, (source.n_features + 1) // 2
        integers = np.empty(2 * (n_samples * n_pairs + SQUARE_BYTES), np.int16)
        norms = np.empty(n_samples)
        scale = 1 / self._step
        for_row_ranges(_round, source, self._centre, scale, integers, norms, threads=threads)
        rows = consecutive_rows(integers.view(np.float32), n_samples, n_pairs)
        operand = Operand(rows, (norms * self._exponent).astype(np.float32), np.arange(n_samples))
        return operand, np.where(norms < LONGEST_ROW**2, self.error, np.inf)


class IntegerLevel(ExpansionLevel):
    """The support vectors as 16-bit integers."""

    def __init__(
        self,
        quantiser: Quantiser,
        vectors: Operand,
        weights: SparseWeights,
        intercepts: Floats,
        growth: Floats,
    ) -> None:
        super().__init__(quantiser.formula, vectors, weights, intercepts)
        self._quantiser, self.growth = quantiser, growth

    def _operand_and_errors(self, rows: Rows, threads: int) -> tuple[Operand, Floats]:
        return self._quantiser.quantise(rows, threads)


def integer_error_growth(weights: SparseWeights, copies: Floats) -> Floats:
    """For each output, the factor from the error of a quantised kernel value to that of f.

    Quantising the row itself moves all its terms together, by the slope of f. That is at most
    |w| sqrt(2 gamma), and a classifier has |w|^2 <= sum(|a|).
    """
    growth, sizes = error_growth(weights, EQUAL_ERRORS, copies)
    return np.asarray(growth + 4 * np.minimum(sizes, np.sqrt(sizes)))


@compiled
def _round(
    source: DoubleRows,
    origin: Floats,
    scale: float,
    out: Int16s,
    norms: Floats,
    first: int,
    last: int,
) -> None:
    """out = round((x - origin) * scale), padded to an even length, and its squared norm.

    An entry that does not fit is clipped, which makes its row too long to be trusted.
    """
    n_features, stride = source.n_features, source.n_features + source.n_features % 2
    for row in range(first, last):
        start, target, norm = source.starts[row], out[row * stride :], 0
        target[stride - 1] = 0
        for column in range(n_features):
            exact = (element(source.values, start + column) - origin[column]) * scale
            rounded = np.int32(np.rint(min(max(exact, -LONGEST_ROW), LONGEST_ROW)))
            target[column] = rounded
            norm += int(np.int32(rounded * rounded))
        norms[row] = norm
