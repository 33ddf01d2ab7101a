"""Prediction with a sum or product of kernels, in float64."""

import numpy as np

from widemargin.core.arrays import Floats, Matrix
from widemargin.kernels.combined import CombinedKernel, combine
from widemargin.kernels.tiles.sweep import SparseWeights
from widemargin.prediction.expansion import Expansion, rows_of
from widemargin.prediction.precision import AdaptiveExpansion
from widemargin.prediction.products import block_products


class CombinedExpansion(Expansion):
    """A part's kernel values are its expansion with the identity matrix for weights."""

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
