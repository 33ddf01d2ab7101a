"""Prediction: f(x) = sum_j weights[j] K(x, z_j) + b, for all of a model's outputs in one pass."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import scipy.sparse as sp

from widemargin.core.arrays import Floats, Indices, Matrix
from widemargin.data.products import project
from widemargin.data.rows import RowFormat, only_columns
from widemargin.operators.callable import KernelFunction, kernel_blocks

# Rows are predicted in batches of about this many entries, in and out, to bound the memory.
ENTRIES_PER_BATCH = 2**21
SMALLEST_BATCH = 256


def refuse_overflow(values: Floats, row_numbers: Indices | range) -> None:
    if not np.isfinite(values).all():
        row = row_numbers[np.argwhere(~np.isfinite(values))[0, 0]]
        raise ValueError(
            f"The kernel overflows on row {row} of X. Scale it like the training data."
        )


class Expansion(ABC):
    """`weights` is a SciPy CSC matrix, with a row per support vector and a column per output."""

    def __init__(self, weights: Any, intercepts: Floats) -> None:
        self._weights, self._intercepts = weights, intercepts

    def batches(self, X: Any, threads: int) -> Iterator[Floats]:
        """f for consecutive batches of X's rows."""
        for batch in self._slices(X):
            values = self._values(X, batch, threads)
            refuse_overflow(values, range(batch.start, batch.stop))
            yield values

    def decide(self, X: Any, rule: Callable[[Floats], Indices], threads: int) -> Indices:
        """rule(f), for a rule that reads only signs. It gets NaN for a sign that is not known yet,
        and answers -1 for a row that it cannot decide without."""
        return np.concatenate([rule(values) for values in self.batches(X, threads)])

    def _slices(self, X: Any) -> Iterator[slice]:
        n_samples = X.shape[0] if hasattr(X, "shape") else len(X)
        entries = self._entries_per_row(X) + len(self._intercepts)
        count = -(-n_samples // max(SMALLEST_BATCH, ENTRIES_PER_BATCH // entries))
        return (slice(n_samples * k // count, n_samples * (k + 1) // count) for k in range(count))

    def _entries_per_row(self, X: Any) -> int:
        return int(self._weights.shape[0])

    @abstractmethod
    def _values(self, X: Any, batch: slice, threads: int) -> Floats: ...


class ConstantExpansion(Expansion):
    """A model without support vectors."""

    def _values(self, X: Any, batch: slice, threads: int) -> Floats:
        return np.tile(self._intercepts, (batch.stop - batch.start, 1))


class PrecomputedExpansion(Expansion):
    def __init__(self, support: Indices, weights: Any, intercepts: Floats) -> None:
        super().__init__(weights, intercepts)
        self._support = support

    def _values(self, X: Floats, batch: slice, threads: int) -> Floats:
        return np.asarray(X[batch][:, self._support] @ self._weights + self._intercepts, order="C")


class CallableExpansion(Expansion):
    def __init__(
        self, function: KernelFunction, samples: Any, weights: Any, intercepts: Floats
    ) -> None:
        super().__init__(weights, intercepts)
        self._function, self._samples = function, samples

    def _values(self, X: Any, batch: slice, threads: int) -> Floats:
        rows, columns = np.arange(batch.start, batch.stop), np.arange(self._weights.shape[0])
        values = np.tile(self._intercepts, (len(rows), 1))
        for span, block in kernel_blocks(self._function, X, rows, self._samples, columns):
            values[span] += block @ self._weights
        return values


class LinearExpansion(Expansion):
    """f(x) = w.x + b. Here `weights` has a row per feature, and may be dense."""

    def __init__(self, directions: Matrix, intercepts: Floats) -> None:
        self._used = np.unique(directions.indices) if sp.issparse(directions) else None
        compact = directions if self._used is None else only_columns(directions, self._used)
        super().__init__(compact.T, intercepts)

    def _entries_per_row(self, X: Matrix) -> int:
        return int(X.size // X.shape[0])

    def _values(self, X: Matrix, batch: slice, threads: int) -> Floats:
        X = X if batch.stop - batch.start == X.shape[0] else X[batch]
        if self._used is not None:
            products = (only_columns(sp.csr_array(X), self._used) @ self._weights).toarray()
        elif sp.issparse(X):
            products = X @ self._weights
        else:
            rows = RowFormat(sparse=False).rows(X)
            products = np.column_stack([project(rows, w, threads) for w in self._weights.T])
        return np.asarray(products + self._intercepts, order="C")
