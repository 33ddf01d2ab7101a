"""A training set together with its kernel: the one place that chooses an operator for it."""

from abc import ABC, abstractmethod
from typing import Any

import joblib
import numpy as np

from widemargin.core.arrays import Floats, Indices, Matrix
from widemargin.core.lazy import Memo, cached_property
from widemargin.data.checks import all_finite
from widemargin.data.products import row_norms
from widemargin.data.rows import RowFormat, Rows
from widemargin.data.statistics import first_duplicates
from widemargin.kernels.base import Kernel
from widemargin.kernels.combined import ColumnKernel, CombinedKernel
from widemargin.kernels.precision import NO_CENTRE, SINGLE_RANGE, Precision, prepare_rows
from widemargin.operators.base import Operator
from widemargin.operators.callable import (
    VALUES_PER_CALL,
    CallableOperator,
    KernelFunction,
    gram_matrix,
    take_samples,
)
from widemargin.operators.combined import CombinedOperator
from widemargin.operators.computed import ComputedOperator
from widemargin.operators.linear import LinearKernelOperator, linear_origin
from widemargin.operators.precomputed import PrecomputedOperator

# Sums of squares of larger kernel values or norms would overflow float64.
LARGEST_VALUE = 1e150


class KernelSource(ABC):
    """Makes operators on chosen samples of a training set, and finds its duplicates.

    Attributes
    ----------
    memo : Memo or None
        Set it where sources of other kernels on the same rows may keep work for each other.
    """

    memo: Memo | None = None

    def __init__(self, threads: int) -> None:
        self.threads = threads

    def first_duplicates(self, n_samples: int) -> Indices:
        """For each sample, the first that equals it; or itself, where that is not cheap to find."""
        return np.arange(n_samples)

    def duplicate_groups(self, n_samples: int) -> Indices:
        """For each sample, the first that equals it, even where finding that out is expensive."""
        return self.first_duplicates(n_samples)

    def operator(self, chosen: Indices, lowest: Precision) -> Operator:
        """K on the chosen samples, at the precision `lowest` or higher."""
        with np.errstate(over="ignore", invalid="ignore"):
            operator = self._operator(chosen, lowest)
            refuse_overflow(operator.diagonal(), chosen)
        return operator

    def shared_operator(self, chosen: Indices, lowest: Precision, memory: int) -> Operator:
        """The same, for several problems to share. It may keep values in `memory` bytes."""
        return self.operator(chosen, lowest)

    def uncentred_operator(self, chosen: Indices) -> Operator:
        """K in float64 and with no `origin`, so that it suits coefficients of any sum."""
        return self.operator(chosen, Precision.DOUBLE)

    @property
    def origin(self) -> Floats:
        """For the linear kernel on rows with a large offset, a point amid them all. Else empty."""
        return NO_CENTRE

    def centred_operator(self, chosen: Indices) -> Operator:
        """K in float64, about `origin` whichever samples are chosen."""
        return self.uncentred_operator(chosen)

    @abstractmethod
    def _operator(self, chosen: Indices, lowest: Precision) -> Operator: ...


class FeatureSource(KernelSource):
    """A built-in kernel on rows in this process's memory."""

    def __init__(self, row_format: RowFormat, rows: Rows, kernel: Kernel, threads: int) -> None:
        super().__init__(threads)
        self._row_format, self._rows, self._kernel = row_format, rows, kernel

    def first_duplicates(self, n_samples: int) -> Indices:
        return first_duplicates(self._rows, self.threads)

    def uncentred_operator(self, chosen: Indices) -> Operator:
        operator = super().uncentred_operator(chosen)
        if not len(operator.origin):
            return operator
        return LinearKernelOperator.on(self._rows.take(chosen), np.empty(0), self.threads)

    @cached_property
    def origin(self) -> Floats:
        return self._origin_for(self._rows) if self._kernel.is_linear else NO_CENTRE

    def centred_operator(self, chosen: Indices) -> Operator:
        if not len(self.origin):
            return self.uncentred_operator(chosen)
        return LinearKernelOperator.on(self._rows.take(chosen), self.origin, self.threads)

    def _origin_for(self, rows: Rows) -> Floats:
        if self._row_format.used_columns is not None:  # its columns are not those of the model's w
            return NO_CENTRE
        with np.errstate(over="ignore", invalid="ignore"):
            return linear_origin(rows, self.threads)

    def _operator(self, chosen: Indices, lowest: Precision) -> Operator:
        rows = self._rows.take(chosen)
        if self._kernel.is_linear:
            if len(origin := self._origin_for(rows)):  # the diagonal will be that of centred rows
                refuse_overflow(row_norms(rows, np.empty(0), False, self.threads), chosen)
            return LinearKernelOperator.on(rows, origin, self.threads)
        # With more features than rows, the dot products cost far more than what gamma does to them.
        if self.memo and not rows.sparse and rows.n_features > self._rows.n_samples:
            prepared = prepare_rows(self._kernel, self._rows, lowest, self.threads)
            operator = ComputedOperator(prepared, self.threads, self.memo).restrict(chosen)
        else:
            prepared = prepare_rows(self._kernel, rows, lowest, self.threads)
            operator = ComputedOperator(prepared, self.threads)
        if not self._kernel.is_local:
            refuse_overflow(operator.prepared.sensitivity, chosen)
        return operator


class CombinedSource(KernelSource):
    """A fitted sum or product of kernels, on a matrix in this process's memory."""

    def __init__(self, kernel: CombinedKernel, X: Matrix, whole: Rows, threads: int) -> None:
        super().__init__(threads)
        self._kernel, self._whole, self._rows = kernel, whole, {}
        for part in kernel._parts():
            own = part._columns_of(X)
            self._rows[part] = RowFormat.for_matrix(own).rows(own, threads)

    def first_duplicates(self, n_samples: int) -> Indices:
        return first_duplicates(self._whole, self.threads)

    def _operator(self, chosen: Indices, lowest: Precision) -> Operator:
        parts: dict[ColumnKernel, Operator] = {}
        for part, rows in self._rows.items():
            prepared = prepare_rows(part._record(), rows.take(chosen), lowest, self.threads)
            parts[part] = ComputedOperator(prepared, self.threads)
        operator = CombinedOperator(self._kernel, parts)
        if (
            lowest is Precision.SINGLE
            and not SINGLE_RANGE[0] < operator.diagonal().max() < SINGLE_RANGE[1]
        ):
            return self._operator(chosen, Precision.DOUBLE)
        return operator


class PrecomputedSource(KernelSource):
    """A symmetric kernel matrix of shape (n_samples, n_samples)."""

    def __init__(self, matrix: Floats, threads: int) -> None:
        super().__init__(threads)
        self._matrix = matrix

    def duplicate_groups(self, n_samples: int) -> Indices:
        kernel_rows = RowFormat(sparse=False).rows(self._matrix)
        return first_duplicates(kernel_rows, self.threads)

    def _operator(self, chosen: Indices, lowest: Precision) -> Operator:
        return PrecomputedOperator(self._matrix, self.threads).restrict(chosen)


class CallableSource(KernelSource):
    """A kernel function, and a sequence of samples of any type."""

    def __init__(self, function: KernelFunction, samples: Any, threads: int) -> None:
        super().__init__(threads)
        self._function, self._samples = function, samples

    def duplicate_groups(self, n_samples: int) -> Indices:
        samples = getattr(self._samples, "values", self._samples)  # without a frame's index
        if isinstance(samples, np.ndarray) and samples.ndim == 2 and samples.dtype.kind in "biuf":
            rows = RowFormat(sparse=False).rows(samples)
            return first_duplicates(rows, self.threads)
        digests = [joblib.hash(take_samples(samples, row)) for row in np.arange(n_samples)[:, None]]
        _, first, inverse = np.unique(digests, return_index=True, return_inverse=True)
        return np.asarray(first[inverse])

    def shared_operator(self, chosen: Indices, lowest: Precision, memory: int) -> Operator:
        if 8 * len(chosen) ** 2 > memory:
            return self.operator(chosen, lowest)
        matrix = gram_matrix(self._function, self._samples, chosen)
        refuse_overflow(matrix.diagonal(), chosen)
        return PrecomputedOperator(matrix, self.threads)

    def _operator(self, chosen: Indices, lowest: Precision) -> Operator:
        if len(chosen) ** 2 > VALUES_PER_CALL:
            return CallableOperator(self._function, self._samples, chosen)
        # One call, as scikit-learn makes it, spares a slow function every repeated value.
        return PrecomputedOperator(gram_matrix(self._function, self._samples, chosen), self.threads)


def refuse_overflow(sizes: Floats, row_numbers: Indices) -> None:
    """Raise if a kernel value or norm is too large to square. The message names its row."""
    if not all_finite(sizes, LARGEST_VALUE):
        fits = np.abs(sizes) < LARGEST_VALUE
        raise ValueError(
            f"The kernel overflows on row {row_numbers[~fits].min()}: its values are too large or "
            "not finite. Scale the features, or lower gamma or degree."
        )
