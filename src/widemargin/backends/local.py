"""The usual back end: rows in this process's memory, or mapped into it, and its own cores."""

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from typing import Any

import numpy as np
import scipy.sparse as sp

from widemargin.backends.base import Backend, FitRequest, TrainingData
from widemargin.core.arrays import Array, Floats, Indices
from widemargin.core.dask_rows import in_memory
from widemargin.core.lazy import cached_property
from widemargin.data.checks import refuse_non_finite_features, symmetric_kernel_matrix
from widemargin.data.rows import RowFormat, Rows
from widemargin.data.statistics import mean_and_variance
from widemargin.kernels.base import Kernel
from widemargin.kernels.combined import CombinedKernel
from widemargin.operators.callable import take_samples
from widemargin.operators.sources import (
    CallableSource,
    CombinedSource,
    FeatureSource,
    KernelSource,
    PrecomputedSource,
)
from widemargin.prediction.decision import AnyKernel
from widemargin.training.memory import refuse_too_large

# An array to predict is converted to float64 in parts of at most about this many entries.
ENTRIES_PER_CONVERSION = 2**23


@dataclass(frozen=True)
class LocalBackend(Backend):
    def hold(self, X: Any, request: FitRequest) -> AbstractContextManager[TrainingData]:
        data = LocalData(validated(X, request), request.threads)
        data.by_row = in_memory(X, *request.by_row)[1:]
        return nullcontext(data)

    def map_rows(self, method: Callable[[Any], Array], X: Any) -> Array:
        """A large array, such as a float32 memory map, is never converted whole."""
        is_large = isinstance(X, np.ndarray) and X.size > ENTRIES_PER_CONVERSION
        if not (is_large and X.ndim == 2 and X.dtype.kind in "biuf"):
            return method(X)
        step = ENTRIES_PER_CONVERSION // X.shape[1] + 1
        parts = [_on_rows(method, X, first, step) for first in range(0, len(X), step)]
        return np.concatenate(parts)


def _on_rows(method: Callable[[Any], Array], X: Array, first: int, count: int) -> Array:
    """method(X[first : first + count]), with errors that name rows of the whole X."""
    rows = np.ascontiguousarray(X[first : first + count], np.float64)
    try:
        return method(rows)
    except ValueError as error:
        refuse_non_finite_features(rows, first)
        error.add_note(f"Rows are counted from row {first:,} here.")
        raise


def validated(X: Any, request: FitRequest) -> Any:
    """X checked, once it is clear that the copies which a fit makes of it fit in memory.

    Those are X in float64, unless it is so already, and in float32 for a built-in kernel.
    """
    if not callable(request.kernel) and len(getattr(X, "shape", ())) == 2:
        is_sparse = not isinstance(X, np.ndarray) and sp.issparse(X)
        n_entries = X.nnz if is_sparse else X.shape[0] * X.shape[1]
        is_float64 = getattr(X, "dtype", None) == np.float64
        is_ready = is_float64 and (is_sparse or np.asarray(X).flags.c_contiguous)
        bytes_per_entry = 4 * request.has_built_in_kernel + 8 * (not is_ready)
        refuse_too_large(X.shape, n_entries * bytes_per_entry)
    return request.validate(X)


class LocalData(TrainingData):
    """A float64 array or CSR matrix; or for a kernel function, any sequence of samples."""

    def __init__(self, X: Any, threads: int) -> None:
        self._X, self._threads = X, threads
        self.shape = X.shape if hasattr(X, "shape") else (len(X),)

    @cached_property
    def _formatted(self) -> tuple[RowFormat, Rows]:
        row_format = RowFormat.for_matrix(self._X)
        return row_format, row_format.rows(self._X, self._threads)

    def moments(self, weights: Floats) -> tuple[float, float]:
        return mean_and_variance(self._formatted[1], weights, self.shape[1])

    def kernel_source(self, kernel: AnyKernel) -> KernelSource:
        if kernel is None:
            return PrecomputedSource(symmetric_kernel_matrix(self._X), self._threads)
        if isinstance(kernel, CombinedKernel):
            return CombinedSource(kernel, self._X, self._formatted[1], self._threads)
        if not isinstance(kernel, Kernel):
            return CallableSource(kernel, self._X, self._threads)
        return FeatureSource(*self._formatted, kernel, self._threads)

    def take(self, rows: Indices) -> Any:
        X = self._X
        return X.take(rows, axis=0) if type(X) is np.ndarray else take_samples(X, rows)

    def in_memory(self) -> Any:
        return self._X
