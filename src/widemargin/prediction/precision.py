"""Prediction with a built-in kernel, each row at the cheapest precision that is enough for it.

A row is recomputed one precision up while its estimated error exceeds `tol` or one of its decision
values. That depends on the model and the row alone, never on the rest of the batch. A class label
needs only signs, so those are first screened in 16-bit integers or float32.
"""

import numpy as np

from widemargin.core.arrays import Floats, Indices, Matrix
from widemargin.core.lazy import cached_property
from widemargin.data.rows import MAX_FEATURES_UNSQUEEZED, RowFormat, Rows
from widemargin.kernels.base import Kernel
from widemargin.kernels.combined import CombinedKernel, combine
from widemargin.kernels.precision import NO_CENTRE, EvaluationPlan, Precision, prepare_rows
from widemargin.kernels.tiles.sweep import SparseWeights
from widemargin.prediction.copies import distinct_vectors
from widemargin.prediction.expansion import (
    DENSE,
    Expansion,
    batch_slices,
    refuse_non_finite_values,
    rows_of,
)
from widemargin.prediction.integers import (
    IntegerLevel,
    Quantiser,
    integer_error_growth,
    suits_integers,
)
from widemargin.prediction.levels import ExpansionLevel, FloatLevel
from widemargin.prediction.products import block_products
from widemargin.prediction.voting import UNDECIDED, most_voted

# With fewer support vectors than this, anything under float64 saves too little for its error.
FEWEST_FOR_SINGLE = 256
# With dense rows this narrow as well, the highest precision costs less than estimating errors.
MOST_FEATURES_FOR_DIRECT = 16
# Values start in float32 unless its estimated error is typically this many times the tolerance.
HOPELESS_ERROR = 30
# Nor do they start at a precision that would leave some sign in doubt on this share of the rows.
HOPELESS_SHARE = 0.25
# A precision can screen signs while its estimated error is under this share of the margin, 1.
SCREENING_ERROR = 0.5
# Each call of the sparse tiles clears a table with an entry per feature. For one row that is most
# of the time, unless there are few features, or few for each stored entry of the support vectors.
FEW_FEATURES, FEATURES_PER_ENTRY = 2**16, 16


class AdaptiveExpansion(Expansion):
    """Each decision value is within `tol` of the float64 one, and has its sign."""

    def __init__(
        self,
        kernel: Kernel,
        vectors: Matrix,
        weights: SparseWeights,
        intercepts: Floats,
        tol: float,
        threads: int,
    ) -> None:
        super().__init__(intercepts)
        self._kernel, self._tol, self._threads = kernel, tol, threads
        most_features = min(
            FEATURES_PER_ENTRY * vectors.size + FEW_FEATURES, MAX_FEATURES_UNSQUEEZED
        )
        self._row_format = RowFormat.for_matrix(vectors, most_features)
        rows = self._row_format.rows(vectors, threads)
        is_narrow = not rows.sparse and rows.n_features <= MOST_FEATURES_FOR_DIRECT
        self._is_tiny = is_narrow and len(rows.starts) < FEWEST_FOR_SINGLE
        if len(rows.starts) < FEWEST_FOR_SINGLE:  # in float64 the worst case is affordable
            copies = np.full(len(rows.starts), float(len(rows.starts)))
        else:
            rows, weights, copies = distinct_vectors(kernel, rows, weights, threads)
        self._vectors, self._weights, self._copies = rows, weights, copies

    def classify(self, X: Matrix, n_classes: int, threads: int) -> Indices:
        if len(self._vectors.starts) < FEWEST_FOR_SINGLE or self._screen is None:
            return super().classify(X, n_classes, threads)
        screen, winners = self._screen, np.empty(X.shape[0], np.intp)
        results_per_row = self._vectors.n_samples if screen.stores_kernel else len(self._intercepts)
        for batch in batch_slices(len(winners), self._entries_per_row(X), results_per_row):
            rows = self._rows(X, batch)
            winners[batch] = screen.sure_winners(rows, n_classes, threads)
            if np.count_nonzero(winners[batch] == UNDECIDED):
                self._decide(winners[batch], rows, batch.start, n_classes, threads)
        return winners

    def _decide(
        self, winners: Indices, rows: Rows, first_row: int, n_classes: int, threads: int
    ) -> None:
        """Replace each UNDECIDED among the winners of a batch, which starts at `first_row`."""
        undecided = (winners == UNDECIDED).nonzero()[0]
        # With many classes a second screen costs far less than the values of all pairs.
        if isinstance(self._screen, IntegerLevel) and self._screen.stores_kernel:
            winners[undecided] = self._lowest.sure_winners(rows.take(undecided), n_classes, threads)
            undecided = (winners == UNDECIDED).nonzero()[0]
        for part in batch_slices(len(undecided), 0, len(self._intercepts)):
            values = self._values_within_tol(rows.take(undecided[part]), threads)
            refuse_non_finite_values(values, first_row + undecided[part])
            winners[undecided[part]] = most_voted(values, n_classes, threads)

    @cached_property
    def _lowest(self) -> FloatLevel:
        """The lowest floating-point precision that is useful for this model."""
        kernel, vectors, threads = self._kernel, self._vectors, self._threads
        if self._is_tiny:
            prepared = EvaluationPlan(kernel, Precision.DIRECT, False, NO_CENTRE).prepare(vectors)
        else:
            is_large = vectors.n_samples >= FEWEST_FOR_SINGLE
            lowest = Precision.SINGLE if is_large else Precision.DOUBLE
            prepared = prepare_rows(kernel, vectors, lowest, threads)
        return FloatLevel(prepared, self._copies, self._weights, self._intercepts, threads)

    @cached_property
    def _screen(self) -> ExpansionLevel | None:
        """The cheapest precision that can tell most signs, if there is one."""
        vectors, threads = self._vectors, self._threads
        if suits_integers(self._kernel, vectors):
            quantiser = Quantiser(self._kernel.gamma, vectors, threads)
            growth = integer_error_growth(self._weights, self._copies)
            if quantiser.error * growth.max() < SCREENING_ERROR:
                integers = quantiser.quantise(vectors, threads)[0]
                return IntegerLevel(quantiser, integers, self._weights, self._intercepts, growth)
        return self._lowest if self._lowest.typical_error < SCREENING_ERROR else None

    def _entries_per_row(self, X: Matrix) -> int:
        return int(X.size // X.shape[0] if self._row_format.sparse else X.shape[1])

    def _values(self, X: Matrix, batch: slice, threads: int) -> Floats:
        return self._values_within_tol(self._rows(X, batch), threads)

    def _rows(self, X: Matrix, batch: slice) -> Rows:
        """An array stays dense. A level that wants sparse rows compresses those that reach it."""
        is_ready = isinstance(X, np.ndarray) and self._row_format.used_columns is None
        return (DENSE if is_ready else self._row_format).rows(rows_of(X, batch))

    def _values_within_tol(self, rows: Rows, threads: int) -> Floats:
        level = self._lowest
        if not level.is_highest and self._is_hopeless(level):
            level = level.next_level
        values, doubtful = level.values(rows, self._tol, threads)
        while len(doubtful):
            level = level.next_level
            values[doubtful], still_doubtful = level.values(rows.take(doubtful), self._tol, threads)
            doubtful = doubtful[still_doubtful]
        return values

    def _is_hopeless(self, level: FloatLevel) -> bool:
        """Values spread over about the margin, 1, so an error is also the chance of a doubt."""
        doubts_per_row = level.typical_error * len(self._intercepts) if level.stores_kernel else 0
        return level.typical_error > HOPELESS_ERROR * self._tol or doubts_per_row > HOPELESS_SHARE


class CombinedExpansion(Expansion):
    """A sum or product of built-in kernels, in float64.

    A part's kernel values are its expansion with the identity matrix for weights.
    """

    def __init__(
        self,
        kernel: CombinedKernel,
        vectors: Matrix,
        weights: SparseWeights,
        intercepts: Floats,
        threads: int,
    ) -> None:
        super().__init__(intercepts)
        count = vectors.shape[0]
        self._kernel, self._weights, self._columns = kernel, weights, np.arange(count)
        identity = SparseWeights(np.arange(count + 1), self._columns, np.ones(count))
        self._parts = {
            part: AdaptiveExpansion(
                part._record(), part._columns_of(vectors), identity, np.zeros(count), 0.0, threads
            )
            for part in kernel._parts()
        }

    def _entries_per_row(self, X: Matrix) -> int:
        return len(self._columns)

    def _values(self, X: Matrix, batch: slice, threads: int) -> Floats:
        rows = rows_of(X, batch)
        block = combine(
            self._kernel, lambda part: self._parts[part].values(part._columns_of(rows), threads)
        )
        products = block_products(block, len(block), self._columns, self._weights, threads)
        return products + self._intercepts
