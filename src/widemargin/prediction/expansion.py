"""The kernel expansion f(x) = sum_j a_j K(x, z_j) + b, for all of a model's outputs in one pass.

The z_j are the support vectors. An output is a class pair, a label, or a regressor's target.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import scipy.sparse as sp

from widemargin.core.arrays import EPS, Array, Floats, Indices, Matrix
from widemargin.core.lazy import cached_property
from widemargin.data.checks import all_finite
from widemargin.data.products import affine_map, row_norms
from widemargin.data.rows import MAX_FEATURES_UNSQUEEZED, RowFormat, select_columns
from widemargin.kernels.precision import NO_CENTRE
from widemargin.kernels.tiles.sweep import SparseWeights
from widemargin.operators.callable import KernelFunction, kernel_blocks
from widemargin.prediction.products import block_products
from widemargin.prediction.tournament import ClassPairs, sure_winners
from widemargin.prediction.voting import UNDECIDED, most_voted

# Rows are predicted in batches of about this many entries, in and out, to bound the memory.
ENTRIES_PER_BATCH = 2**21
# Each batch reads the whole model, so it has at least this many rows, however wide they are.
SMALLEST_BATCH = 256
# But with many classes it has fewer, down to this number, to keep the results within that bound.
SMALLEST_BATCH_OF_MANY_OUTPUTS = 32
# With fewer classes, SIMD computes all pairs of a linear kernel faster than a tournament does some.
FEWEST_CLASSES_FOR_TOURNAMENT = 48
DENSE, SPARSE = RowFormat(sparse=False), RowFormat(sparse=True)


def count_rows(X: Any) -> int:
    """The length of a matrix, dense or sparse, or of any sequence of samples."""
    return int(X.shape[0]) if hasattr(X, "shape") else len(X)


def rows_of(X: Matrix, batch: slice) -> Matrix:
    """X[batch]. SciPy would copy a sparse matrix even for all of its rows."""
    return X if batch.stop - batch.start == X.shape[0] else X[batch]


def batch_slices(n_samples: int, entries_per_row: int, results_per_row: int) -> list[slice]:
    """Cut range(n_samples) into batches of about equal size."""
    if n_samples <= SMALLEST_BATCH_OF_MANY_OUTPUTS:
        return [slice(0, n_samples)] if n_samples else []
    size = max(SMALLEST_BATCH, ENTRIES_PER_BATCH // (entries_per_row + results_per_row))
    size = min(size, max(SMALLEST_BATCH_OF_MANY_OUTPUTS, ENTRIES_PER_BATCH // results_per_row))
    count = -(-n_samples // size)
    return [slice(n_samples * k // count, n_samples * (k + 1) // count) for k in range(count)]


def refuse_non_finite_values(values: Floats, row_numbers: Indices | range) -> None:
    if not all_finite(values):
        row = row_numbers[np.argwhere(~np.isfinite(values))[0, 0]]
        raise ValueError(
            f"The kernel overflows on row {row} of X. Scale it like the training data."
        )


class Expansion(ABC):
    """Evaluates f on batches of rows. `intercepts` has shape (n_outputs,)."""

    def __init__(self, intercepts: Floats) -> None:
        self._intercepts = intercepts

    def batches(self, X: Any, threads: int) -> Iterator[Floats]:
        """Yield f, of shape (n_rows, n_outputs), for consecutive batches of X's rows."""
        for batch in self._batch_slices(X):
            yield self._finite_values(X, batch, threads)

    def values(self, X: Any, threads: int) -> Floats:
        """f(X), of shape (n_samples, n_outputs)."""
        return self.mapped(X, lambda f: f, threads)

    def mapped(self, X: Any, function: Callable[[Floats], Array], threads: int) -> Array:
        """function(f(X)) for a function that works row by row, with one batch of f at a time."""
        first, *others = self._batch_slices(X)
        part = function(self._finite_values(X, first, threads))
        if not others:
            return part
        whole = np.empty((others[-1].stop, *part.shape[1:]), part.dtype)
        whole[first] = part
        for batch in others:
            whole[batch] = function(self._finite_values(X, batch, threads))
        return whole

    def classify(self, X: Any, n_classes: int, threads: int) -> Indices:
        """The number of the `most_voted` class for each row of X."""
        return self.mapped(X, lambda f: most_voted(f, n_classes, threads), threads)

    def _finite_values(self, X: Any, batch: slice, threads: int) -> Floats:
        values = self._values(X, batch, threads)
        refuse_non_finite_values(values, range(batch.start, batch.stop))
        return values

    def _batch_slices(self, X: Any) -> list[slice]:
        return batch_slices(count_rows(X), self._entries_per_row(X), len(self._intercepts))

    def _entries_per_row(self, X: Any) -> int:
        """How many numbers one row of a batch holds in memory, besides its results."""
        return 0

    @abstractmethod
    def _values(self, X: Any, batch: slice, threads: int) -> Floats:
        """f(X[batch]), of shape (n_rows, n_outputs)."""


class ConstantExpansion(Expansion):
    """A model without support vectors: f(x) = b."""

    def _values(self, X: Any, batch: slice, threads: int) -> Floats:
        return np.tile(self._intercepts, (batch.stop - batch.start, 1))


class PrecomputedExpansion(Expansion):
    """X holds K against all training samples, of which `support` picks the support vectors."""

    def __init__(self, support: Indices, weights: SparseWeights, intercepts: Floats) -> None:
        super().__init__(intercepts)
        self._support, self._weights = np.ascontiguousarray(support, np.intp), weights
        self._fewest_columns = int(self._support.max()) + 1

    def _values(self, X: Floats, batch: slice, threads: int) -> Floats:
        if X.shape[1] < self._fewest_columns:  # compiled code checks no bounds
            raise ValueError(f"X has {X.shape[1]} columns, too few for the support vectors.")
        block = X[batch]
        values = block_products(block, len(block), self._support, self._weights, threads)
        values += self._intercepts
        return values


class CallableExpansion(Expansion):
    """K comes from a Python function, given rows of X and the support vectors."""

    def __init__(
        self, function: KernelFunction, vectors: Any, weights: SparseWeights, intercepts: Floats
    ) -> None:
        super().__init__(intercepts)
        self._function, self._vectors, self._weights = function, vectors, weights
        self._columns = np.arange(count_rows(vectors))

    def _values(self, X: Any, batch: slice, threads: int) -> Floats:
        rows, columns = np.arange(batch.start, batch.stop), self._columns
        values = np.empty((len(rows), len(self._intercepts)))
        for span, block in kernel_blocks(self._function, X, rows, self._vectors, columns):
            contiguous = np.ascontiguousarray(block)
            products = block_products(contiguous, len(block), columns, self._weights, threads)
            np.add(products, self._intercepts, out=values[span])
        return values


class LinearExpansion(Expansion):
    """f(x) = w.x + b. It reads `coef`, of shape (n_outputs, n_features), in place."""

    def __init__(self, coef: Floats, intercepts: Floats) -> None:
        super().__init__(intercepts)
        self._coef = coef

    def values(self, X: Matrix, threads: int) -> Floats:
        """One batch is enough, because nothing but the result takes memory."""
        return self._finite_values(X, slice(0, X.shape[0]), threads)

    def classify(self, X: Matrix, n_classes: int, threads: int) -> Indices:
        """Among many classes, a tournament finds the winner from few of the pairs."""
        if n_classes < FEWEST_CLASSES_FOR_TOURNAMENT or not isinstance(X, np.ndarray):
            return super().classify(X, n_classes, threads)
        self._refuse_other_width(X)
        lengths = np.sqrt(row_norms(DENSE.rows(X), NO_CENTRE, False, threads))
        pairs = ClassPairs(n_classes, self._weights, self._intercepts, self._errors_per_length)
        winners = sure_winners(X, lengths, pairs, threads)
        if len(undecided := (winners == UNDECIDED).nonzero()[0]):
            if not all_finite(lengths):  # so that an overflow is reported on its own row
                return super().classify(X, n_classes, threads)
            winners[undecided] = super().classify(X[undecided], n_classes, threads)
        return winners

    @cached_property
    def _weights(self) -> SparseWeights:
        pointers = np.arange(len(self._coef) + 1) * self._coef.shape[1]
        return SparseWeights(pointers, np.empty(0, np.intp), self._coef.ravel())

    @cached_property
    def _errors_per_length(self) -> Floats:
        """For each w, how far w.x / |x| can depend on the order of its sum."""
        lengths = np.sqrt(row_norms(DENSE.rows(self._coef), NO_CENTRE, False, threads=1))
        return np.asarray(EPS * self._coef.shape[1] * lengths)

    def _refuse_other_width(self, X: Matrix) -> None:
        """Compiled code checks no bounds."""
        if self._coef.shape != (len(self._intercepts), X.shape[1]):
            raise ValueError(f"coef_ has shape {self._coef.shape}, and X {X.shape[1]} features.")

    def _values(self, X: Matrix, batch: slice, threads: int) -> Floats:
        self._refuse_other_width(X)
        rows = (DENSE if isinstance(X, np.ndarray) else SPARSE).rows(rows_of(X, batch))
        return affine_map(rows, self._coef, self._intercepts, threads)


class SparseLinearExpansion(Expansion):
    """f(x) = w.x + b, for a CSR `coef` of shape (n_outputs, n_features)."""

    def __init__(self, coef: Matrix, intercepts: Floats) -> None:
        super().__init__(intercepts)
        # SciPy's product takes memory for every column, and a sparse w may have billions.
        is_too_wide = coef.shape[1] > MAX_FEATURES_UNSQUEEZED
        self._used = np.unique(coef.indices) if is_too_wide else None
        self._coef = coef if self._used is None else select_columns(coef, self._used)

    def _entries_per_row(self, X: Matrix) -> int:
        return int(X.size // X.shape[0])

    def _values(self, X: Matrix, batch: slice, threads: int) -> Floats:
        rows = sp.csr_array(rows_of(X, batch))
        if self._used is not None:
            rows = select_columns(rows, self._used)
        # In this order SciPy transposes the rows, and reads `coef` in place.
        return np.asarray((self._coef @ rows.T).toarray().T + self._intercepts, order="C")


def linear_expansion(coef: Matrix, intercepts: Floats) -> Expansion:
    """f(x) = w.x + b, for a float64 array or a CSR matrix of shape (n_outputs, n_features)."""
    is_dense = isinstance(coef, np.ndarray)
    return (LinearExpansion if is_dense else SparseLinearExpansion)(coef, intercepts)
