"""Training data with its kernel: the one place that chooses an operator."""

from abc import ABC, abstractmethod
from typing import Any

import joblib
import numpy as np

from widemargin.core.arrays import Floats, Indices
from widemargin.data.products import row_norms
from widemargin.data.rows import Layout, Rows
from widemargin.data.statistics import centre, centre_of_full_columns, first_copies
from widemargin.kernels.precision import Precision
from widemargin.kernels.records import LINEAR, Kernel
from widemargin.operators.base import Operator
from widemargin.operators.cache import keeping_pays
from widemargin.operators.callable import (
    VALUES_PER_CALL,
    CalledOperator,
    KernelFunction,
    kernel_blocks,
    take_samples,
)
from widemargin.operators.computed import ComputedOperator, usable_points
from widemargin.operators.distance_cache import Measures
from widemargin.operators.linear import LinearOperator
from widemargin.operators.precomputed import PrecomputedOperator

# Sums of squares of larger kernel values or norms would overflow float64.
LARGEST_VALUE = 1e150


class Source(ABC):
    def __init__(self, threads: int) -> None:
        self.threads = threads

    def first_copies(self, labels: Floats) -> Indices:
        """For each row, the first that is known to be the same and has the same label."""
        return np.arange(len(labels))

    def copy_groups(self, height: int) -> Indices:
        """For each row, the first that is the same, even where finding that out takes effort."""
        return self.first_copies(np.zeros(height))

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
        self, layout: Layout, rows: Rows, kernel: Kernel, threads: int, measures: Measures | None
    ) -> None:
        super().__init__(threads)
        self._layout, self._rows, self._kernel, self._measures = layout, rows, kernel, measures

    def first_copies(self, labels: Floats) -> Indices:
        return first_copies(self._rows, labels, self.threads)

    def precise_operator(self, chosen: Indices) -> Operator:
        operator = super().precise_operator(chosen)
        if not len(operator.origin):
            return operator
        return LinearOperator.on(self._rows.take(chosen), np.empty(0), self.threads)

    def _origin(self, rows: Rows) -> Floats:
        if self._layout.used_columns is not None:  # its columns are not those of the model's w
            return np.empty(0)
        return centre_of_full_columns(rows) if rows.sparse else centre(rows)

    def _operator(self, chosen: Indices, small: bool) -> Operator:
        rows = self._rows.take(chosen)
        if self._kernel == LINEAR:
            refuse_overflow(row_norms(rows, np.empty(0), False, self.threads), chosen)
            return LinearOperator.on(rows, self._origin(rows), self.threads)
        lowest = Precision.DOUBLE if small else Precision.SINGLE
        points = usable_points(self._kernel, rows, lowest, self.threads)
        if not self._kernel.is_distance:
            refuse_overflow(points.sensitivity, chosen)
        operator = ComputedOperator(points, self.threads)
        if self._measures and keeping_pays(operator):
            return self._measures.behind(operator, chosen)
        return operator


class PrecomputedSource(Source):
    def __init__(self, matrix: Floats, threads: int) -> None:
        super().__init__(threads)
        self._matrix = matrix

    def copy_groups(self, height: int) -> Indices:
        return first_copies(Layout(False).rows(self._matrix), np.zeros(height), self.threads)

    def _operator(self, chosen: Indices, small: bool) -> Operator:
        return PrecomputedOperator(self._matrix, self.threads).restrict(chosen)


class CalledSource(Source):
    def __init__(self, function: KernelFunction, samples: Any, threads: int) -> None:
        super().__init__(threads)
        self._function, self._samples = function, samples

    def copy_groups(self, height: int) -> Indices:
        samples = getattr(self._samples, "values", self._samples)  # without a frame's index
        digests = [joblib.hash(take_samples(samples, row)) for row in np.arange(height)[:, None]]
        _, first, inverse = np.unique(digests, return_index=True, return_inverse=True)
        return np.asarray(first[inverse])

    def _operator(self, chosen: Indices, small: bool) -> Operator:
        if len(chosen) ** 2 > VALUES_PER_CALL:
            return CalledOperator(self._function, self._samples, chosen)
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
