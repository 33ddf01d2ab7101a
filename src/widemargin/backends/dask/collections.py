"""Dask's arrays and frames, seen without importing Dask unless the caller has."""

import sys
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import numpy as np

from widemargin.core.arrays import Array, Matrix


def is_dask(value: Any) -> bool:
    return hasattr(type(value), "__dask_graph__")


def computed(value: Any) -> Any:
    return value.compute() if is_dask(value) else value


def current_client() -> Any:
    """The `distributed` client, or None. A worker does its own work, and has none."""
    if (distributed := sys.modules.get("distributed")) is None:
        return None
    with suppress(ValueError):
        distributed.get_worker()
        return None
    with suppress(ValueError):
        client = distributed.Client.current()
        return client if client.status == "running" else None
    return None


def row_chunks(X: Any) -> list[Any]:
    """A delayed object for each run of whole rows."""
    if X.ndim != 2:
        raise ValueError(f"Expected a 2D array or a frame, and got {X.ndim} dimensions.")
    if hasattr(X, "columns"):
        return list(X.to_delayed())
    return list((X if X.numblocks[1] == 1 else X.rechunk({1: -1})).to_delayed().ravel())


def spread(X: Matrix, client: Any) -> Any:
    """Local rows as a Dask array. Each worker gets a copy, so that none's death loses any."""
    import dask.array

    future = client.scatter([X], broadcast=True, hash=False)[0]
    return dask.array.from_delayed(future, X.shape, meta=X[:0])


def lazily(method: Callable[[Any], Array], X: Any, example: Array) -> Any:
    """A Dask array of method(chunk). `example` is its result for some rows."""
    import dask.array

    chunks, nothing, shared = row_chunks(X), example[:0], dask.delayed(method, traverse=False)
    heights = [np.nan] * len(chunks) if hasattr(X, "columns") else X.chunks[0]
    parts = [
        dask.array.from_delayed(
            dask.delayed(_apply)(shared, chunk, nothing),
            (n_samples, *nothing.shape[1:]),
            meta=nothing,
        )
        for chunk, n_samples in zip(chunks, heights, strict=True)
    ]
    return dask.array.concatenate(parts, allow_unknown_chunksizes=True)


def _apply(method: Callable[[Any], Array], chunk: Any, nothing: Array) -> Array:
    return method(chunk) if chunk.shape[0] else nothing
