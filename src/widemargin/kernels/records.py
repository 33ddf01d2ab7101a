"""The built-in kernels. To add one, write its record and list it in `KERNELS`."""

import math
from typing import Any, ClassVar

import numpy as np

from widemargin.core.arrays import Floats
from widemargin.data.products import row_norms
from widemargin.data.rows import RowFormat, Rows
from widemargin.kernels.base import (
    CHI_SQUARED_DISTANCE,
    DOT_PRODUCT,
    INTERSECTION,
    MANHATTAN_DISTANCE,
    SQUARED_DISTANCE,
    Kernel,
    MeasuredBlock,
    RoundingInputs,
)
from widemargin.kernels.tiles import shapes
from widemargin.kernels.tiles.shapes import TileFormula

# The tiles' exponentials work in base 2.
LOG2_E = math.log2(math.e)
# By the bytes of a float: exp stops at this argument, as it does in the tiles, so that later
# products meet no slow subnormal numbers.
LEAST_EXPONENT = {4: -41.0, 8: -332.0}
# Under this squared norm, a row's products lose digits to underflow in float32.
LEAST_SINGLE_NORM = 1e-30


class _DotProductKernel(Kernel):
    """A function of x.z. It depends on the origin, so its rows must never be centred."""

    measure = DOT_PRODUCT
    allows_centring = False
    is_local = False

    def _argument(self, block: MeasuredBlock) -> Any:
        """gamma x.z + coef0, in place."""
        values = block.values
        values *= self.gamma
        values += self.coef0
        return values

    def _argument_size(self, norms: Floats) -> Floats:
        return self.gamma * norms + abs(self.coef0)


class Linear(_DotProductKernel):
    """K(x, z) = x.z

    Where sum(a) = 0 a shift of the rows changes only the intercept. `LinearKernelOperator` uses
    that, and centres the rows itself.
    """

    name = "linear"
    parameters = ()
    is_definite = True
    is_linear = True
    over_features: ClassVar[str | None] = "sum"

    def from_measure(self, block: MeasuredBlock) -> Any:
        return block.values

    def tile_formula(self, expanded: bool) -> TileFormula:
        return self.measure.tile_formula(expanded, shapes.POWER, 1.0)

    def tile_terms(self, norms: Floats, expanded: bool) -> Floats:
        return np.zeros(len(norms))

    def diagonal(self, norms: Floats) -> Floats:
        return norms.copy()

    def sensitivity(self, inputs: RoundingInputs) -> Floats:
        """The terms of x.z add up to at most |x| |z|."""
        return np.sqrt(inputs.summation) * inputs.norms**0.5


class Cosine(Linear):
    """K(x, z) = x.z / (|x| |z|), and 0 if either row is 0

    It is the linear kernel of the rows scaled to unit length.
    """

    name = "cosine"
    is_linear = False
    over_features = None

    def transformed(self, rows: Rows) -> Rows:
        """The L1 norm is divided out first, so that no square overflows or underflows."""
        row_format, matrix = RowFormat(rows.sparse), rows.to_matrix()
        for is_l1 in (True, False):
            norms = row_norms(row_format.rows(matrix), np.empty(0), is_l1, threads=1)
            lengths = np.where(norms > 0, norms if is_l1 else np.sqrt(norms), 1)
            if rows.sparse:
                matrix.data /= np.repeat(lengths, np.diff(matrix.indptr))
            else:
                matrix /= lengths[:, None]
        return row_format.rows(matrix)


class Polynomial(_DotProductKernel):
    """K(x, z) = (gamma x.z + coef0) ^ degree"""

    name = "poly"
    parameters = "gamma", "degree", "coef0"
    takes_integers = packs_bits = True

    @property
    def is_definite(self) -> bool:
        return self.coef0 >= 0 or self.degree <= 1

    @property
    def is_linear(self) -> bool:
        return (self.gamma, self.coef0, self.degree) == (1, 0, 1)

    def from_measure(self, block: MeasuredBlock) -> Any:
        values = self._argument(block)
        values **= self.degree
        return values

    def tile_formula(self, expanded: bool) -> TileFormula:
        return self.measure.tile_formula(expanded, shapes.POWER, self.gamma, self.degree)

    def tile_terms(self, norms: Floats, expanded: bool) -> Floats:
        return np.full(len(norms), self.coef0 / 2)

    def diagonal(self, norms: Floats) -> Floats:
        return (self.gamma * norms + self.coef0) ** self.degree

    def sensitivity(self, inputs: RoundingInputs) -> Floats:
        """The power multiplies its argument's relative error by the degree."""
        size = self._argument_size(inputs.norms) ** (self.degree / 2)
        return np.asarray(np.sqrt(inputs.summation * max(self.degree, 1)) * size)


class Sigmoid(_DotProductKernel):
    """K(x, z) = tanh(gamma x.z + coef0)"""

    name = "sigmoid"
    parameters = "gamma", "coef0"
    is_definite = False
    takes_integers = packs_bits = True

    def from_measure(self, block: MeasuredBlock) -> Any:
        return block.xp.tanh(self._argument(block), out=block.values)

    def tile_formula(self, expanded: bool) -> TileFormula:
        """tanh(t) = 1 - 2 / (2^(2 t log2(e)) + 1)."""
        return self.measure.tile_formula(expanded, shapes.TANH2, self.gamma * (2 * LOG2_E))

    def tile_terms(self, norms: Floats, expanded: bool) -> Floats:
        return np.full(len(norms), self.coef0 / 2 * (2 * LOG2_E))

    def diagonal(self, norms: Floats) -> Floats:
        return np.tanh(self.gamma * norms + self.coef0)

    def sensitivity(self, inputs: RoundingInputs) -> Floats:
        """The slope of tanh is at most 1, so the argument's error carries over.

        The tile formula adds about four roundings of numbers near 1, however small the result.
        """
        return np.sqrt(4 + inputs.summation * self._argument_size(inputs.norms))


class _DistanceKernel(Kernel):
    """K(x, z) = exp(-gamma d(x, z)), for a distance d."""

    parameters = ("gamma",)
    allows_centring = True
    is_local = True
    is_definite = True
    over_features = "product"

    def from_measure(self, block: MeasuredBlock) -> Any:
        values, xp = block.values, block.xp
        values *= -self.gamma
        xp.clip(values, LEAST_EXPONENT[values.itemsize], None, out=values)
        return xp.exp(values, out=values)

    def tile_formula(self, expanded: bool) -> TileFormula:
        return self.measure.tile_formula(expanded, shapes.EXP2, -self.gamma * LOG2_E)

    def tile_terms(self, norms: Floats, expanded: bool) -> Floats:
        return norms * (-self.gamma * LOG2_E) if expanded else np.zeros(len(norms))

    def diagonal(self, norms: Floats) -> Floats:
        return np.ones(len(norms))

    def sensitivity(self, inputs: RoundingInputs) -> Floats:
        """In the expanded form, the exponent has the absolute error of its terms, gamma * norm.

        From differences it has only a relative error, which costs little: t exp(-t) <= 1 / e.
        """
        if inputs.expanded:
            return inputs.norms * (self.gamma * inputs.summation) + 1.0
        if inputs.rows_are_rounded:
            return inputs.norms * self.gamma + inputs.summation
        return np.zeros(len(inputs.norms)) + inputs.summation


class RBF(_DistanceKernel):
    """K(x, z) = exp(-gamma |x - z|^2)"""

    name = "rbf"
    measure = SQUARED_DISTANCE
    takes_integers = packs_bits = True


class Laplacian(_DistanceKernel):
    """K(x, z) = exp(-gamma sum|x_k - z_k|)"""

    name = "laplacian"
    measure = MANHATTAN_DISTANCE


class ChiSquared(_DistanceKernel):
    """K(x, z) = exp(-gamma sum((x_k - z_k)^2 / (x_k + z_k))), for histograms"""

    name = "chi2"
    measure = CHI_SQUARED_DISTANCE
    allows_centring = False
    takes_counts = needs_non_negative = True

    @staticmethod
    def spread(mean: float, variance: float) -> float:
        """The distance is proportional to the rows, so gamma is 1 over the mean sum of a row."""
        return mean


class Intersection(Linear):
    """K(x, z) = sum(min(x_k, z_k)), for histograms. With L1 norms, the rest is as for x.z."""

    name = "intersection"
    measure = INTERSECTION
    is_linear = False
    takes_counts = needs_non_negative = True


class Tanimoto(_DotProductKernel):
    """K(x, z) = x.z / (x.x + z.z - x.z), and 1 if both rows are 0"""

    name = "tanimoto"
    parameters = ()
    is_definite = True
    takes_counts = packs_bits = True

    def from_measure(self, block: MeasuredBlock) -> Any:
        values, terms = block.values, block.row_norms + block.column_norms
        denominators = terms - values + (terms == 0)
        values += terms == 0
        values /= denominators
        return values

    def tile_formula(self, expanded: bool) -> TileFormula:
        return self.measure.tile_formula(expanded, shapes.RATIO, 1.0)

    def tile_terms(self, norms: Floats, expanded: bool) -> Floats:
        return norms

    def diagonal(self, norms: Floats) -> Floats:
        return np.where(np.isfinite(norms), 1.0, np.inf)

    def sensitivity(self, inputs: RoundingInputs) -> Floats:
        """The denominator is at least half of x.x + z.z, so it never cancels. It can underflow."""
        norms = inputs.norms
        underflows = inputs.rows_are_rounded & (norms > 0) & (norms < LEAST_SINGLE_NORM)
        return np.where(underflows | ~np.isfinite(norms), np.inf, np.sqrt(3 * inputs.summation))


KERNELS: dict[str, type[Kernel]] = {
    record.name: record
    for record in (
        *(Linear, Polynomial, RBF, Laplacian, Sigmoid, Cosine),
        *(Tanimoto, ChiSquared, Intersection),
    )
}
