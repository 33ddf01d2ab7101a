"""Training data with its kernel: the one place that chooses an operator."""

from abc import ABC, abstractmethod
from typing import Any

import joblib
import numpy as np

from widemargin.core.arrays import Floats, Indices
from widemargin.data.products import row_norms
from widemargin.data.rows import RowFormat, Rows
from widemargin.data.statistics import centre, centre_of_full_columns, first_duplicates
from widemargin.kernels.precision import Precision
from widemargin.kernels.records import LINEAR, Kernel
from widemargin.operators.base import Operator
from widemargin.operators.cache import is_worth_caching
from widemargin.operators.callable import (
    VALUES_PER_CALL,
    CallableOperator,
    KernelFunction,
    kernel_blocks,
    take_samples,
)
from widemargin.operators.computed import ComputedOperator, usable_points
from widemargin.operators.distance_cache import DistanceCache
from widemargin.operators.linear import LinearKernelOperator
from widemargin.operators.precomputed import PrecomputedOperator

# Sums of squares of larger kernel values or norms would overflow float64.
LARGEST_VALUE = 1e150


class Source(ABC):
    def __init__(self, threads: int) -> None:
        self.threads = threads

    def first_duplicates(self, labels: Floats) -> Indices:
        """For each row, the first that is known to be the same and has the same label."""
        return np.arange(len(labels))

    def duplicate_groups(self, n_samples: int) -> Indices:
        """For each row, the first that is the same, even where finding that out takes effort."""
        return self.first_duplicates(np.zeros(n_samples))

    def operator(self, chosen: Indices, small: bool) -> Operator:
        """K on the chosen rows; in float64 if the problems to solve on it are small."""
        with np.errstate(over="ignore", invalid="ignore"):
            operator = self._operator(chosen, small)
            refuse_overflow(operator.diagonal(), chosen)
        return operator

    def precise_operator(self, chosen: Indices) -> Operator:
        """K in float64, for coefficients of any sum."""
        return self.operator(chosen, small=True)

    @abstractmethod
    def _operator(self, chosen: Indices, small: bool) -> Operator: ...


class FeatureSource(Source):
    def __init__(
        self,
        row_format: RowFormat,
        rows: Rows,
        kernel: Kernel,
        threads: int,
        measures: DistanceCache | None,
    ) -> None:
        super().__init__(threads)
        self._row_format, self._rows, self._kernel, self._measures = (
            row_format,
            rows,
            kernel,
            measures,
        )

    def first_duplicates(self, labels: Floats) -> Indices:
        return first_duplicates(self._rows, labels, self.threads)

    def precise_operator(self, chosen: Indices) -> Operator:
        operator = super().precise_operator(chosen)
        if not len(operator.origin):
            return operator
        return LinearKernelOperator.on(self._rows.take(chosen), np.empty(0), self.threads)

    def _origin(self, rows: Rows) -> Floats:
        if self._row_format.used_columns is not None:  # its columns are not those of the model's w
            return np.empty(0)
        return centre_of_full_columns(rows) if rows.sparse else centre(rows)

    def _operator(self, chosen: Indices, small: bool) -> Operator:
        rows = self._rows.take(chosen)
        if self._kernel == LINEAR:
            refuse_overflow(row_norms(rows, np.empty(0), False, self.threads), chosen)
            return LinearKernelOperator.on(rows, self._origin(rows), self.threads)
        lowest = Precision.DOUBLE if small else Precision.SINGLE
        points = usable_points(self._kernel, rows, lowest, self.threads)
        if not self._kernel.is_distance:
            refuse_overflow(points.sensitivity, chosen)
        operator = ComputedOperator(points, self.threads)
        if self._measures and is_worth_caching(operator):
            return self._measures.behind(operator, chosen)
        return operator


class PrecomputedSource(Source):
    def __init__(self, matrix: Floats, threads: int) -> None:
        super().__init__(threads)
        self._matrix = matrix

    def duplicate_groups(self, n_samples: int) -> Indices:
        return first_duplicates(
            RowFormat(False).rows(self._matrix), np.zeros(n_samples), self.threads
        )

    def _operator(self, chosen: Indices, small: bool) -> Operator:
        return PrecomputedOperator(self._matrix, self.threads).restrict(chosen)


class CallableSource(Source):
    def __init__(self, function: KernelFunction, samples: Any, threads: int) -> None:
        super().__init__(threads)
        self._function, self._samples = function, samples

    def duplicate_groups(self, n_samples: int) -> Indices:
        samples = getattr(self._samples, "values", self._samples)  # without a frame's index
        digests = [joblib.hash(take_samples(samples, row)) for row in np.arange(n_samples)[:, None]]
        _, first, inverse = np.unique(digests, return_index=True, return_inverse=True)
        return np.asarray(first[inverse])

    def _operator(self, chosen: Indices, small: bool) -> Operator:
        if len(chosen) ** 2 > VALUES_PER_CALL:
            return CallableOperator(self._function, self._samples, chosen)
        # One call, as scikit-learn makes it, spares a slow function every repeated value.
        ((_, matrix),) = kernel_blocks(self._function, self._samples, chosen, self._samples, chosen)
        return PrecomputedOperator(matrix, self.threads)


def refuse_overflow(sizes: Floats, chosen: Indices) -> None:
    fits = np.abs(sizes) < LARGEST_VALUE
    if not fits.all():
        raise ValueError(
            f"The kernel overflows on row {chosen[~fits].min()}: its values are too large or not "
            "finite. Scale the features, or lower gamma or degree."
        )
