"""Data that is large or elsewhere: Dask collections, memory maps, and fits that cannot fit."""

import functools
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from typing import Any, TypeVar, cast

import numpy as np
import scipy.sparse as sp

from widemargin.backends.dask.cluster import ClusterStore
from widemargin.backends.dask.collections import is_dask, lazily
from widemargin.core.errors import TooLargeError
from widemargin.core.resources import thread_count, total_memory
from widemargin.estimators.validation import refuse_non_finite_features

Method = TypeVar("Method", bound=Callable[..., Any])

# The solver's vectors for one row: its targets, bounds, coefficient, gradient and their copies.
BYTES_PER_ROW = 300
ENTRIES_PER_BLOCK = 2**23


def held(estimator: Any, X: Any) -> AbstractContextManager[Any]:
    """X for the length of a fit. A Dask collection is put on the workers, and freed afterwards."""
    if not is_dask(X):
        return nullcontext(X)
    if (
        callable(estimator.kernel)
        or estimator.kernel == "precomputed"
        or estimator.device not in (None, "cpu")
    ):
        raise ValueError("A Dask collection needs a built-in kernel, and device=None.")
    names = list(X.columns) if hasattr(X, "columns") else None
    check = functools.partial(refuse_non_finite_features, names=names)
    return ClusterStore(X, check, thread_count(estimator.n_jobs))


def refuse_too_large(X: Any, copies_rows: bool) -> None:
    """Besides X itself and the kernel cache, a fit holds its vectors, X in float64 unless it is so
    already, and if it `copies_rows`, X in float32."""
    if len(getattr(X, "shape", ())) != 2:
        return
    entries = (
        0 if isinstance(X, ClusterStore) else X.nnz if sp.issparse(X) else X.shape[0] * X.shape[1]
    )
    is_ready = getattr(X, "dtype", None) == np.float64 and (
        sp.issparse(X) or np.asarray(X).flags.c_contiguous
    )
    needed = BYTES_PER_ROW * X.shape[0] + entries * (4 * copies_rows + 8 * (not is_ready))
    if needed > total_memory():
        raise TooLargeError(
            f"A fit on {X.shape[0]:,} rows of {X.shape[1]:,} features needs "
            f"{needed / 2**30:.3g} GB beside its cache, and there are {total_memory() / 2**30:.3g} "
            "GB. Pass a Dask array on a cluster, or fewer rows."
        )


def in_blocks(method: Method) -> Method:
    """A method of rows becomes lazy for a Dask collection, and converts a large array by parts."""

    @functools.wraps(method)
    def wrapped(estimator: Any, X: Any) -> Any:
        if is_dask(X):
            zeros = np.zeros((1, X.shape[1]))
            row = type(X._meta)(zeros, columns=X.columns) if hasattr(X, "columns") else zeros
            return lazily(getattr(estimator, method.__name__), X, method(estimator, row))
        if (
            isinstance(X, np.ndarray)
            and X.size > ENTRIES_PER_BLOCK
            and X.ndim == 2
            and X.dtype.kind in "biuf"
        ):
            step = ENTRIES_PER_BLOCK // X.shape[1] + 1
            return np.concatenate(
                [_on_rows(method, estimator, X, first, step) for first in range(0, len(X), step)]
            )
        return method(estimator, X)

    return cast(Method, wrapped)


def _on_rows(method: Callable[..., Any], estimator: Any, X: Any, first: int, count: int) -> Any:
    rows = np.ascontiguousarray(X[first : first + count], np.float64)
    try:
        return method(estimator, rows)
    except ValueError as error:
        refuse_non_finite_features(rows, first)
        error.add_note(f"Rows are counted from row {first:,} here.")
        raise
