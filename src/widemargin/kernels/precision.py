"""Rows made ready for one kernel at one precision, and how far off their kernel values may be."""

import math
from dataclasses import dataclass
from enum import IntEnum
from typing import Any

import numpy as np

from widemargin.core.arrays import Array, Floats, Indices, read_only
from widemargin.core.jit import compiled
from widemargin.core.simd import SQUARE_BYTES, element
from widemargin.data.products import row_norms
from widemargin.data.rows import NO_FEATURES, Rows, for_row_ranges
from widemargin.kernels.records import Kernel, Link, Measure
from widemargin.kernels.tiles import shapes
from widemargin.kernels.tiles.shapes import Operand, TileFormula

LOG2_E = math.log2(math.e)
# The tile's link for each of ours, and the factor that turns its argument to base 2.
TILE_LINKS = {
    Link.POWER: (shapes.POWER, 1.0),
    Link.EXP: (shapes.EXP2, LOG2_E),
    Link.TANH: (shapes.TANH2, 2 * LOG2_E),
}


class Precision(IntEnum):
    """Distances come from norms and dot products, except at DIRECT: float64 differences."""

    SINGLE = 0
    DOUBLE = 1
    DIRECT = 2

    @property
    def dtype(self) -> Any:
        return np.float32 if self is Precision.SINGLE else np.float64

    @property
    def roundoff(self) -> float:
        return 2.0**-24 if self is Precision.SINGLE else 2.0**-53


@dataclass(frozen=True)
class EvaluationPlan:
    """A kernel as the tiles evaluate it. Both sides of a block must be in the same form."""

    kernel: Kernel
    precision: Precision
    sparse: bool
    centre: Floats

    @property
    def expands(self) -> bool:
        """Whether a distance is formed from norms, which cancel where rows are far from 0."""
        if self.precision is Precision.DIRECT:
            return False
        return self.kernel.measure is Measure.SQUARED_DISTANCE or (
            self.kernel.is_distance and self.sparse
        )

    def at_higher_precision(self) -> "EvaluationPlan | None":
        if self.precision is not Precision.SINGLE and not self.expands:
            return None
        return EvaluationPlan(self.kernel, Precision(self.precision + 1), self.sparse, self.centre)

    def formula(self) -> TileFormula:
        link, factor = TILE_LINKS[self.kernel.link]
        scale, combine = self.kernel.scale * factor, shapes.PRODUCT
        if self.kernel.measure is Measure.ABSOLUTE_DISTANCE:
            combine = shapes.OVERLAP if self.expands else shapes.ABSOLUTE_DIFFERENCE
        elif self.expands:
            scale *= -2  # |x - z|^2 = |x|^2 + |z|^2 - 2 x.z
        elif self.kernel.is_distance:
            combine = shapes.SQUARED_DIFFERENCE
        return TileFormula(combine, link, scale, self.kernel.degree)

    def points(self, source: Rows, threads: int = 1) -> "PreparedRows":
        """Centre and round the rows. Values too large for the precision become infinite."""
        kernel, dtype = self.kernel, self.precision.dtype
        with np.errstate(over="ignore", invalid="ignore"):
            rows, absolute = (
                self._rounded(source, threads),
                kernel.measure is Measure.ABSOLUTE_DISTANCE,
            )
            norms = row_norms(rows, np.empty(0), absolute, threads)
            terms = norms * kernel.scale if self.expands else np.zeros(len(norms))
            terms = (terms + kernel.offset / 2) * TILE_LINKS[kernel.link][1]
            sensitivity = self._sensitivity(norms, source.ends - source.starts)
            return PreparedRows(self, norms, sensitivity, source, rows, terms.astype(dtype))

    def _rounded(self, source: Rows, threads: int) -> Rows:
        if source.sparse:
            values = (
                source.values - self.centre[source.features] if len(self.centre) else source.values
            )
            return source._replace(values=read_only(values, self.precision.dtype))
        n_samples, n_features = source.shape
        centred = len(self.centre) and self.precision is not Precision.DIRECT
        # Packing reads whole squares, and so a little past the last row.
        values = np.empty(n_samples * n_features + SQUARE_BYTES, self.precision.dtype)
        shift = self.centre if centred else np.zeros(n_features)
        for_row_ranges(_subtract, source, shift, values, threads=threads)
        starts = np.arange(n_samples) * n_features
        return Rows(
            read_only(values, None), NO_FEATURES, starts, starts + n_features, n_features, False
        )

    def _sensitivity(self, norms: Floats, entries: Indices) -> Floats:
        """Per row, the error of its kernel values in units of roundoff. See `row_error`."""
        kernel = self.kernel
        summing = 1 + np.sqrt(entries) / 4
        size = abs(kernel.scale) * norms + abs(kernel.offset)
        if kernel.link is Link.POWER:
            return np.sqrt(summing * max(kernel.degree, 1)) * size ** (kernel.degree / 2)
        if kernel.link is Link.TANH:
            return np.sqrt(1 + summing * size)
        if self.expands:
            return 1 + summing * size
        # Differences lose little: t * exp(-t) is at most 1/e. Rounding a row to float32 moves it.
        return summing + size if self.precision is Precision.SINGLE else summing


@dataclass(frozen=True)
class RowNorms:
    """All that a kernel's diagonal and its rounding errors depend on."""

    plan: EvaluationPlan
    norms: Floats
    sensitivity: Floats

    def diagonal(self) -> Floats:
        kernel = self.plan.kernel
        if kernel.is_distance:
            return np.ones(len(self.norms))
        argument = kernel.scale * self.norms + kernel.offset
        return argument**kernel.degree if kernel.link is Link.POWER else np.tanh(argument)

    def row_error(self, chosen: Indices | slice) -> Floats:
        """K(x, z) is off by about row_error(x) * column_error(z)."""
        return self.plan.precision.roundoff * self.sensitivity[chosen]

    def column_error(self, chosen: Indices | slice) -> Floats | float:
        """A distance kernel vanishes unless z is near x, so there the norm of x alone decides."""
        return 1.0 if self.plan.kernel.is_distance else self.sensitivity[chosen]


@dataclass(frozen=True)
class PreparedRows(RowNorms):
    source: Rows
    rows: Rows
    terms: Array

    def take(self, indices: Indices) -> "PreparedRows":
        sizes, rows = (self.norms[indices], self.sensitivity[indices]), self.rows.take(indices)
        return PreparedRows(self.plan, *sizes, self.source.take(indices), rows, self.terms[indices])

    def side(self, chosen: Indices) -> Operand:
        return Operand(self.rows, self.terms, chosen)


@compiled
def _subtract(source: Rows, shift: Floats, out: Array, first: int, last: int) -> None:
    n_features = source.n_features
    for row in range(first, last):
        start, target = source.starts[row], out[row * n_features :]
        for column in range(n_features):
            target[column] = element(source.values, start + column) - shift[column]
