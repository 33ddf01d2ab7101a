"""The back end of Dask arrays and frames. Dask is imported only once the caller has done so."""

import sys
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass
from typing import Any

import numpy as np

from widemargin.backends.base import Backend, FitRequest, TrainingData
from widemargin.backends.dask.cluster import ClusterRows, submit_with_data
from widemargin.core.arrays import Array, Matrix
from widemargin.core.dask_rows import in_memory, is_dask_collection, persisted
from widemargin.training.memory import refuse_too_large


def current_client() -> Any:
    """The running `distributed` client, or None. A worker does its own work, and has none."""
    if (distributed := sys.modules.get("distributed")) is None:
        return None
    with suppress(ValueError):
        distributed.get_worker()
        return None
    with suppress(ValueError):
        client = distributed.Client.current()
        return client if client.status == "running" else None
    return None


@dataclass(frozen=True)
class DaskBackend(Backend):
    has_workers = True

    @contextmanager
    def hold(self, X: Any, request: FitRequest) -> Iterator[TrainingData]:
        """The rows are spread evenly over the workers, and freed when the fit ends or fails."""
        if not request.has_built_in_kernel:
            raise ValueError("A Dask collection needs a single built-in kernel, and device=None.")
        if (client := current_client()) is None:
            raise ValueError(
                "Fitting a Dask collection needs a client. Start one with "
                "`distributed.Client()`, or pass X.compute()."
            )
        request.validate(_row_of_zeros(X))
        with closing(ClusterRows(client, request.threads)) as rows:
            with _computed_once(X, *request.by_row) as (X, *by_row):
                rows.distribute(_row_chunks(X), list(getattr(X, "columns", ())) or None)
                rows.by_row = in_memory(*by_row)
            refuse_too_large(rows.shape, bytes_for_copies=0)
            yield rows

    def map_rows(self, method: Callable[[Any], Array], X: Any) -> Any:
        """A lazy Dask array, with a chunk for each of X's."""
        import dask.array

        no_rows = method(_row_of_zeros(X))[:0]  # has the result's type and columns
        chunks, shared_method = _row_chunks(X), dask.delayed(method, traverse=False)
        lengths = [np.nan] * len(chunks) if hasattr(X, "columns") else X.chunks[0]
        parts = [
            dask.array.from_delayed(
                dask.delayed(_apply_unless_empty)(shared_method, chunk, no_rows),
                (length, *no_rows.shape[1:]),
                meta=no_rows,
            )
            for chunk, length in zip(chunks, lengths, strict=True)
        ]
        return dask.array.concatenate(parts, allow_unknown_chunksizes=True)

    def scatter(self, X: Matrix) -> Any:
        """The scheduler keeps a copy, so that no worker's death loses any rows."""
        import dask.array

        return dask.array.from_delayed(_lasting_future(X), X.shape, meta=X[:0])

    def run_tasks(
        self, function: Callable[..., Any], shared: Any, tasks: Sequence[tuple[Any, ...]]
    ) -> Generator[tuple[int, Any], None, None]:
        """Each worker gets `shared` once. Closing the generator cancels the tasks that are left."""
        from distributed import as_completed

        client, shared_future = current_client(), _lasting_future(shared)
        numbers = {
            client.submit(function, shared_future, *task, pure=False): number
            for number, task in enumerate(tasks)
        }
        try:
            for future in as_completed(numbers):
                yield numbers[future], future.result()
        finally:
            client.cancel([*numbers, shared_future])


@contextmanager
def _computed_once(*by_row: Any) -> Iterator[tuple[Any, ...]]:
    """The collections `persisted` on the cluster, and freed on leaving, even after an error."""
    from distributed import futures_of

    held = persisted(*by_row)
    try:
        yield held
    finally:
        for future in futures_of(list(filter(is_dask_collection, held))):
            future.release()


def _lasting_future(value: Any) -> Any:
    """A future of the value that outlives any worker, because the value is part of its task.

    Scattered data cannot be computed again, and Dask's memory manager removes all copies but one.
    """
    return submit_with_data(current_client(), _Constant(value))


class _Constant:
    """A function that returns a value. Unlike an argument, Dask does not look inside it."""

    def __init__(self, value: Any) -> None:
        self._value = value

    def __call__(self) -> Any:
        return self._value


def _row_chunks(X: Any) -> list[Any]:
    """A delayed object for each chunk of whole rows."""
    if hasattr(X, "columns"):
        return list(X.to_delayed())
    return list((X if X.numblocks[1] == 1 else X.rechunk({1: -1})).to_delayed().ravel())


def _row_of_zeros(X: Any) -> Any:
    """A local stand-in for X, with its number of columns and their names."""
    if X.ndim != 2:
        raise ValueError(f"Expected a 2D array or a frame, and got {X.ndim} dimensions.")
    zeros = np.zeros((1, X.shape[1]))
    return type(X._meta)(zeros, columns=X.columns) if hasattr(X, "columns") else zeros


def _apply_unless_empty(method: Callable[[Any], Array], chunk: Any, no_rows: Array) -> Array:
    return method(chunk) if chunk.shape[0] else no_rows
