"""Rows prepared for a kernel at one precision, and how far off their kernel values may be.

float32 only accelerates. Everything that uses it estimates its error from the `RowNorms`, and moves
up through `EvaluationPlan.at_higher_precision` where that error comes near the tolerance.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from enum import IntEnum
from typing import Any

import numpy as np

from widemargin.core.arrays import (
    Array,
    Floats,
    Indices,
    Reals,
)
from widemargin.core.jit import compiled
from widemargin.core.simd import SQUARE_BYTES, element
from widemargin.data.products import norm_of, row_norms
from widemargin.data.rows import DoubleRows, Rows, compressed, consecutive_rows, for_row_ranges
from widemargin.data.statistics import centre
from widemargin.kernels.base import Kernel, RoundingInputs
from widemargin.kernels.bits import BIT_PRODUCT, bits_pay_off, packed
from widemargin.kernels.lattice import as_bytes, as_integers, lattice_step, suits_bytes
from widemargin.kernels.tiles.shapes import (
    BYTE_PRODUCT,
    PAIR_PRODUCT,
    SHORT_SUM_ERROR,
    Operand,
    TileFormula,
)


class Precision(IntEnum):
    """float32, float64, and float64 with distances from differences and not from norms."""

    SINGLE = 0
    DOUBLE = 1
    DIRECT = 2

    @property
    def dtype(self) -> Any:
        return np.float32 if self is Precision.SINGLE else np.float64

    @property
    def roundoff(self) -> float:
        return 2.0**-24 if self is Precision.SINGLE else 2.0**-53


# A precision is worth starting at while it keeps a local kernel's values this accurate. Larger
# errors would send the solver the wrong way, and not just blur its result.
WORST_USEFUL_ERROR = {Precision.SINGLE: 1e-4, Precision.DOUBLE: 1e-12, Precision.DIRECT: np.inf}
# Norms, factors and kernel values in this range neither overflow nor underflow in float32.
SINGLE_RANGE = 1e-12, 1e12
NO_CENTRE = np.empty(0)
# Integers add up exactly. What is left is the rounding of the sum, of the scale and of the terms.
LATTICE_SUMMATION, WORST_LATTICE_SENSITIVITY = 2.0, 100


@dataclass
class EvaluationPlan:
    """How a kernel is computed. The rows and the columns of a block must share one plan.

    A `sparse` plan takes dense rows too, and compresses them unless it packs them into bits.
    `centre`, of shape (n_features,), is subtracted from every row. It is empty for none.
    With `as_bits`, a row that has other values than 0 and 1 gets an infinite norm and error.
    With a `step`, so does a row that is not made of its multiples, or with `in_bytes` of the
    first 256 of them.
    """

    kernel: Kernel
    precision: Precision
    sparse: bool
    centre: Floats
    as_bits: bool = False
    step: float = 0.0
    in_bytes: bool = False

    @property
    def key(self) -> tuple[Any, ...]:
        """Tells apart the plans for one set of rows, which has one centre or none."""
        return self.kernel, self.precision, len(self.centre)

    @property
    def is_expanded(self) -> bool:
        """Whether the kernel's measure is formed from norms. See `Measure`."""
        measure = self.kernel.measure
        if self.precision is Precision.DIRECT or measure.expanded_combine is None:
            return False
        return self.sparse or measure.expands_dense_rows

    def at_higher_precision(self) -> "EvaluationPlan | None":
        """The next plan up, or None if there is none that is more accurate."""
        if self.precision is not Precision.SINGLE and not self.is_expanded:
            return None
        return EvaluationPlan(self.kernel, Precision(self.precision + 1), self.sparse, self.centre)

    def formula(self) -> TileFormula:
        formula = self.kernel.tile_formula(self.is_expanded)
        if self.step:
            combine = BYTE_PRODUCT if self.in_bytes else PAIR_PRODUCT
            return formula._replace(combine=combine, scale=formula.scale * self.step**2)
        return formula._replace(combine=BIT_PRODUCT) if self.as_bits else formula

    @np.errstate(over="ignore", invalid="ignore")
    def operand(self, source: Rows, threads: int = 1) -> Operand:
        """All the rows as `prepare` makes them, without the estimates of their errors."""
        rows, norms, terms = self._for_tiles(source, threads)
        return Operand(rows, terms, np.arange(len(norms)))

    @np.errstate(over="ignore", invalid="ignore")
    def prepare(self, source: Rows, threads: int = 1) -> "PreparedRows":
        """Centre and round float64 rows. Values too large for the precision become infinite."""
        rows, norms, terms = self._for_tiles(source, threads)
        # The rounding errors of a sum mostly cancel, and so grow as the root of its length.
        root = np.sqrt(rows.ends - rows.starts) if rows.sparse else math.sqrt(rows.n_features)
        summation = LATTICE_SUMMATION if self.step or self.as_bits else 1 + root / 4
        inputs = RoundingInputs(norms, summation, self.is_expanded, terms.itemsize == 4)
        sensitivity = self.kernel.sensitivity(inputs)
        if self.precision is Precision.SINGLE:
            sensitivity = self._with_short_sums(sensitivity, norms)
        return PreparedRows(self, norms, sensitivity, source, rows, terms)

    def _with_short_sums(self, sensitivity: Floats, norms: Floats) -> Floats:
        """Add the error of a product's float32 sums. Each |K(x, z)|^2 <= K(x, x) K(z, z)."""
        if self.kernel.is_local:
            return sensitivity + SHORT_SUM_ERROR
        return np.sqrt(sensitivity**2 + SHORT_SUM_ERROR * np.abs(self.kernel.diagonal(norms)))

    def _for_tiles(self, source: Rows, threads: int) -> tuple[Rows, Floats, Array]:
        """The centred and rounded rows, their norms, and their terms in the tile formula."""
        kernel, dtype = self.kernel, self.precision.dtype
        convert = self._sparse_rows_and_norms if self.sparse else self._dense_rows_and_norms
        if self.as_bits:
            rows, norms = packed(source, threads)
        elif self.step:
            rows, norms = (as_bytes if self.in_bytes else as_integers)(source, self.step, threads)
        else:
            source = compressed(source, threads) if self.sparse and not source.sparse else source
            rows, norms = convert(kernel.transformed(source), dtype, threads)
        return rows, norms, np.asarray(kernel.tile_terms(norms, self.is_expanded), dtype)

    def _sparse_rows_and_norms(self, source: Rows, dtype: Any, threads: int) -> tuple[Rows, Floats]:
        values = source.values
        if len(self.centre):
            values = values - self.centre[source.features]
        rows = source._replace(values=np.ascontiguousarray(values, dtype))
        return rows, row_norms(rows, NO_CENTRE, self.kernel.measure.has_l1_norm, threads)

    def _dense_rows_and_norms(self, source: Rows, dtype: Any, threads: int) -> tuple[Rows, Floats]:
        n_samples, n_features = len(source.starts), source.n_features
        # Differences in float64 need no centring, and subtracting the centre would round the rows.
        takes_differences = self.kernel.allows_centring and not self.is_expanded
        shift = NO_CENTRE if takes_differences and dtype == np.float64 else self.centre
        is_l1 = self.kernel.measure.has_l1_norm
        # Packing reads whole squares, and so past the last row if that is shorter than a side.
        if dtype == np.float64 and not len(shift) and 8 * n_features >= SQUARE_BYTES:
            return source, row_norms(source, NO_CENTRE, is_l1, threads)
        values, norms = np.empty(n_samples * n_features + SQUARE_BYTES, dtype), np.empty(n_samples)
        for_row_ranges(_subtract, source, shift, is_l1, values, norms, threads=threads)
        return consecutive_rows(values, n_samples, n_features), norms


@dataclass
class RowNorms:
    """Each row's norm and `Kernel.sensitivity`: enough for K's diagonal and its rounding errors."""

    plan: EvaluationPlan
    norms: Floats
    sensitivity: Floats

    def diagonal(self) -> Floats:
        return self.plan.kernel.diagonal(self.norms)

    def row_error(self, chosen: Indices | slice) -> Floats:
        """A computed K(x, z) is off by about row_error(x) * column_error(z)."""
        return self.plan.precision.roundoff * self.sensitivity[chosen]

    def column_error(self, chosen: Indices | slice) -> Floats | float:
        """A local kernel vanishes unless z is near x, so there the norm of x alone decides."""
        return 1.0 if self.plan.kernel.is_local else self.sensitivity[chosen]

    def has_useful_precision(self) -> bool:
        """Whether the plan can represent these rows' kernel well enough for a solver to start."""
        kernel, precision = self.plan.kernel, self.plan.precision
        worst = _largest(self.sensitivity)
        if precision is Precision.SINGLE:
            gamma = kernel.gamma if "gamma" in kernel.parameters else 1.0
            sizes = _largest(self.norms), gamma, worst
            if not all(SINGLE_RANGE[0] < size < SINGLE_RANGE[1] for size in sizes):
                return False
        return not kernel.is_local or worst * precision.roundoff < WORST_USEFUL_ERROR[precision]


def _largest(sizes: Floats) -> float:
    """NaN if any size is. On a short array `argmax` is several times faster than `max`."""
    return float(sizes[sizes.argmax()]) if len(sizes) else 0.0


@dataclass
class PreparedRows(RowNorms):
    """`rows` and `terms` as the tiles read them, and the float64 `source` that they came from."""

    source: Rows
    rows: Rows
    terms: Array

    def take(self, indices: Indices) -> "PreparedRows":
        return PreparedRows(
            self.plan,
            self.norms[indices],
            self.sensitivity[indices],
            self.source.take(indices),
            self.rows.take(indices),
            self.terms[indices],
        )

    def operand(self, chosen: Indices) -> Operand:
        """The chosen rows, as the rows or the columns of a block."""
        return Operand(self.rows, self.terms, chosen)


def _integer_plans(kernel: Kernel, rows: Rows) -> Iterator[EvaluationPlan]:
    """The plans in integers that suit a sample of the rows, fastest first."""
    if kernel.packs_bits and bits_pay_off(rows):
        yield EvaluationPlan(kernel, Precision.SINGLE, rows.sparse, NO_CENTRE, as_bits=True)
    if kernel.takes_integers and (step := lattice_step(rows)) ** 2 > SINGLE_RANGE[0]:
        for in_bytes in (True, False) if suits_bytes(rows, step) else (False,):
            yield EvaluationPlan(kernel, Precision.SINGLE, False, NO_CENTRE, False, step, in_bytes)


def prepare_rows(kernel: Kernel, rows: Rows, lowest: Precision, threads: int) -> PreparedRows:
    """Prepare the rows at the first precision, from `lowest` up, that is useful for them.

    Integers take the place of float32, if the rows are such and that is as accurate.
    """
    for exact in _integer_plans(kernel, rows) if lowest is Precision.SINGLE else ():
        prepared = exact.prepare(rows, threads)
        # These rows are not centred, so an offset could cost more digits than exact sums save.
        is_offset = kernel.is_local and _largest(prepared.sensitivity) > WORST_LATTICE_SENSITIVITY
        if prepared.has_useful_precision() and not is_offset:
            return prepared
    origin = centre(rows) if kernel.allows_centring else NO_CENTRE
    prepared = EvaluationPlan(kernel, lowest, rows.sparse, origin).prepare(rows, threads)
    while not prepared.has_useful_precision() and (plan := prepared.plan.at_higher_precision()):
        del prepared  # so that two copies of the rows are never held at once
        prepared = plan.prepare(rows, threads)
    return prepared


@compiled
def _subtract(
    source: DoubleRows, shift: Floats, is_l1: bool, out: Reals, norms: Floats, first: int, last: int
) -> None:
    """out[row] = source[row] - shift, rounded once to the type of `out`, and the norm of that.

    The rows are dense. An empty `shift` stands for zero.
    """
    n_features = source.n_features
    for row in range(first, last):
        start, target = source.starts[row], out[row * n_features : (row + 1) * n_features]
        for column in range(n_features):
            offset = element(shift, column) if len(shift) else 0.0
            target[column] = element(source.values, start + column) - offset
        norms[row] = norm_of(target, shift[:0], is_l1)
