"""The kernel expansion f(x) = sum_j a_j K(x, z_j) + b, for all of a model's outputs in one pass.

The z_j are the support vectors. An output is a class pair, or the one function of a regressor.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import scipy.sparse as sp

from widemargin.core.arrays import Floats, Indices, Matrix
from widemargin.data.products import project
from widemargin.data.rows import RowFormat, select_columns
from widemargin.operators.callable import KernelFunction, kernel_blocks

# Rows are predicted in batches of about this many entries, in and out, to bound the memory.
ENTRIES_PER_BATCH = 2**21
SMALLEST_BATCH = 256

# From f, of shape (n_samples, n_outputs), to a class number for each row, using only signs.
# f is NaN where its sign is not known yet. The rule answers -1 for a row that depends on that.
VotingRule = Callable[[Floats], Indices]


def count_rows(X: Any) -> int:
    """The length of a matrix, dense or sparse, or of any sequence of samples."""
    return int(X.shape[0]) if hasattr(X, "shape") else len(X)


def refuse_non_finite_values(values: Floats, row_numbers: Indices | range) -> None:
    if not np.isfinite(values).all():
        row = row_numbers[np.argwhere(~np.isfinite(values))[0, 0]]
        raise ValueError(
            f"The kernel overflows on row {row} of X. Scale it like the training data."
        )


class Expansion(ABC):
    """`weights` is a SciPy CSC matrix of shape (n_support_vectors, n_outputs)."""

    def __init__(self, weights: Any, intercepts: Floats) -> None:
        self._weights, self._intercepts = weights, intercepts

    def batches(self, X: Any, threads: int) -> Iterator[Floats]:
        """Yield f, of shape (n_rows, n_outputs), for consecutive batches of X's rows."""
        for batch in self._batch_slices(X):
            values = self._values(X, batch, threads)
            refuse_non_finite_values(values, range(batch.start, batch.stop))
            yield values

    def classify(self, X: Any, rule: VotingRule, threads: int) -> Indices:
        """The class number of each row of X."""
        return np.concatenate([rule(values) for values in self.batches(X, threads)])

    def _batch_slices(self, X: Any) -> Iterator[slice]:
        n_samples = count_rows(X)
        entries = self._entries_per_row(X) + len(self._intercepts)
        count = -(-n_samples // max(SMALLEST_BATCH, ENTRIES_PER_BATCH // entries))
        return (slice(n_samples * k // count, n_samples * (k + 1) // count) for k in range(count))

    def _entries_per_row(self, X: Any) -> int:
        """How many numbers one row of a batch holds in memory while it is evaluated."""
        return int(self._weights.shape[0])

    @abstractmethod
    def _values(self, X: Any, batch: slice, threads: int) -> Floats:
        """f(X[batch]), of shape (n_rows, n_outputs)."""


class ConstantExpansion(Expansion):
    """A model without support vectors: f(x) = b."""

    def _entries_per_row(self, X: Any) -> int:
        return 0

    def _values(self, X: Any, batch: slice, threads: int) -> Floats:
        return np.tile(self._intercepts, (batch.stop - batch.start, 1))


class PrecomputedExpansion(Expansion):
    """X holds K against all training samples, of which `support` picks the support vectors."""

    def __init__(self, support: Indices, weights: Any, intercepts: Floats) -> None:
        super().__init__(weights, intercepts)
        self._support = support

    def _values(self, X: Floats, batch: slice, threads: int) -> Floats:
        return np.asarray(X[batch][:, self._support] @ self._weights + self._intercepts, order="C")


class CallableExpansion(Expansion):
    """K comes from a Python function, given rows of X and the support vectors."""

    def __init__(
        self, function: KernelFunction, vectors: Any, weights: Any, intercepts: Floats
    ) -> None:
        super().__init__(weights, intercepts)
        self._function, self._vectors = function, vectors

    def _values(self, X: Any, batch: slice, threads: int) -> Floats:
        rows, columns = np.arange(batch.start, batch.stop), np.arange(self._weights.shape[0])
        values = np.tile(self._intercepts, (len(rows), 1))
        for span, block in kernel_blocks(self._function, X, rows, self._vectors, columns):
            values[span] += block @ self._weights
        return values


class LinearExpansion(Expansion):
    """f(x) = w.x + b, for `coef` of shape (n_outputs, n_features), dense or CSR."""

    def __init__(self, coef: Matrix, intercepts: Floats) -> None:
        # A sparse w may have billions of columns, so only those that it uses are kept.
        self._used = np.unique(coef.indices) if sp.issparse(coef) else None
        compact = coef if self._used is None else select_columns(coef, self._used)
        super().__init__(compact.T, intercepts)

    def _entries_per_row(self, X: Matrix) -> int:
        return int(X.size // X.shape[0])

    def _values(self, X: Matrix, batch: slice, threads: int) -> Floats:
        X = X if batch.stop - batch.start == X.shape[0] else X[batch]
        if self._used is not None:
            products = (select_columns(sp.csr_array(X), self._used) @ self._weights).toarray()
        elif sp.issparse(X):
            products = X @ self._weights
        else:
            rows = RowFormat(sparse=False).rows(X)
            products = np.column_stack([project(rows, w, threads) for w in self._weights.T])
        return np.asarray(products + self._intercepts, order="C")
