"""The caller's handle on rows that are spread over a cluster, a `Partition` on each worker.

All calls are plain Dask tasks. Those cost more than direct messages, but survive a worker's death.
"""

import warnings
import zlib
from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse as sp

from widemargin.backends.base import TrainingData
from widemargin.backends.dask.partition import Partition, as_matrix, stack_rows
from widemargin.backends.remote import RemoteRows, RemoteSource
from widemargin.core.arrays import Array, Floats, Indices, Matrix
from widemargin.data.checks import refuse_non_finite_features
from widemargin.data.rows import SAMPLED_ROWS, RowFormat
from widemargin.kernels.base import Kernel
from widemargin.kernels.precision import EvaluationPlan, RowNorms
from widemargin.operators.computed import ComputedOperator
from widemargin.operators.sources import KernelSource
from widemargin.prediction.decision import AnyKernel

SECONDS_FOR_A_WORKER = 60


class _PartitionHandle(NamedTuple):
    """The rows from `first` up to `last` are in `future`, which should stay on `worker`."""

    first: int
    last: int
    future: Any
    worker: str


class _ChunkSurvey(NamedTuple):
    """A chunk's number of rows, some of them, and a checksum of them all in their order."""

    length: int
    sample: Matrix
    digest: int


class ClusterRows(TrainingData, RemoteRows):
    """Call `distribute` first, and `close` in the end."""

    def __init__(self, client: Any, threads: int) -> None:
        self._client, self._threads = client, threads
        self._partitions: list[_PartitionHandle] = []
        # Futures that are in use, for `close` to release after an error.
        self._pending: list[Any] = []
        self._norms: dict[Any, RowNorms] = {}
        self._fetched: tuple[Indices, Matrix] | None = None

    def distribute(self, delayed_chunks: list[Any], names: list[Any] | None) -> None:
        """Give each worker an equal share of the rows, which it checks. `names` is for messages."""
        client = self._client
        client.wait_for_workers(1, timeout=SECONDS_FOR_A_WORKER)
        self._pending = chunks = client.compute(delayed_chunks)
        surveys, workers = self._survey(chunks), client.nthreads()
        chunk_starts = np.cumsum([0, *(survey.length for survey in surveys)]).tolist()
        spans = list(zip(chunks, surveys, pairwise(chunk_starts), strict=True))
        ends = np.unique(np.linspace(0, self.shape[0], len(workers) + 1).astype(np.intp)).tolist()
        for (first, last), (worker, threads) in zip(pairwise(ends), workers.items(), strict=False):
            pieces = [
                client.submit(
                    _checked_piece, chunk, survey.digest, start, first, last, names, pure=False
                )
                for chunk, survey, (start, end) in spans
                if max(start, first) < min(end, last)
            ]
            future = self._submit(worker, _new_partition, pieces, self.sparse, threads)
            self._partitions.append(_PartitionHandle(first, last, future, worker))
        # This waits for the partitions, and raises their errors.
        self.call([(partition, Partition.take, np.arange(0)) for partition in self._partitions])

    def close(self) -> None:
        """Free the workers' memory. A traceback would keep the futures alive otherwise."""
        for future in [*self._pending, *(partition.future for partition in self._partitions)]:
            future.release()

    def call(self, calls: Sequence[tuple[Any, ...]]) -> list[Any]:
        """For each (partition, method, *arguments), that method's result on its worker."""
        futures = [
            self._submit(partition.worker, method, partition.future, *arguments)
            for partition, method, *arguments in calls
        ]
        self._pending = self._pending + futures
        results: list[Any] = self._client.gather(futures)
        self._pending = []
        return results

    def locate(self, rows: Indices) -> Iterator[tuple[_PartitionHandle, Indices, Indices]]:
        """Each partition that has some of the rows, with their positions in `rows` and in it."""
        for partition in self._partitions:
            if len(at := np.flatnonzero((rows >= partition.first) & (rows < partition.last))):
                yield partition, at, rows[at] - partition.first

    def take(self, rows: Indices) -> Matrix:
        """The rows of the last call are kept, because half of a working set stays for the next."""
        known, matrix = self._fetched or (rows[:0], None)
        missing = np.setdiff1d(rows, known)
        if len(missing) or matrix is None:
            calls = [(partition, Partition.take, own) for partition, _, own in self.locate(missing)]
            pieces = self.call(calls or [(self._partitions[0], Partition.take, missing)])
            if matrix is not None:
                kept = np.flatnonzero(np.isin(known, rows))
                known, pieces = known[kept], [matrix[kept], *pieces]
            self._fetched = known, matrix = np.append(known, missing), stack_rows(pieces)
        order = np.argsort(known)
        return matrix[order[np.searchsorted(known, rows, sorter=order)]]

    def moments(self, weights: Floats) -> tuple[float, float]:
        """The variance is that within the partitions, plus that between their means."""
        calls = [(p, Partition.moments, weights[p.first : p.last]) for p in self._partitions]
        means, variances = np.array(self.call(calls)).T
        totals = [own_weights.sum() for *_, own_weights in calls]
        mean = float(np.average(means, weights=totals))
        means -= means[np.argmax(totals)]  # so that constant data has a variance of exactly 0
        spreads = variances + (means - np.average(means, weights=totals)) ** 2
        return mean, float(np.average(spreads, weights=totals))

    def kernel_source(self, kernel: AnyKernel) -> KernelSource:
        assert isinstance(kernel, Kernel)
        if kernel.needs_non_negative:
            self.call(
                [(p, Partition.refuse_negative, kernel.name, p.first) for p in self._partitions]
            )
        return RemoteSource(self, kernel)

    def linear_origin(self) -> Floats:
        """That of the first partition, in the columns that every partition would centre."""
        origins = self.call([(each, Partition.linear_origin) for each in self._partitions])
        if not all(map(len, origins)):
            return np.empty(0)
        return np.where(np.all(origins, axis=0), origins[0], 0)

    def origin_products(self, origin: Floats) -> Floats:
        calls = [(each, Partition.origin_products, origin) for each in self._partitions]
        return np.concatenate(self.call(calls))

    def first_duplicates(self) -> Indices:
        """Duplicates are found within each partition only."""
        firsts = self.call([(each, Partition.first_duplicates) for each in self._partitions])
        both = zip(self._partitions, firsts, strict=True)
        return np.concatenate([partition.first + own for partition, own in both])

    def norms(self, plan: EvaluationPlan) -> RowNorms:
        if (key := plan.key) not in self._norms:
            parts = self.call([(each, Partition.norms, plan) for each in self._partitions])
            self._norms[key] = RowNorms(plan, *map(np.concatenate, zip(*parts, strict=True)))
        return self._norms[key]

    def block(self, plan: EvaluationPlan, rows: Indices, columns: Indices) -> Array:
        """A working set's block is computed here. Of any other, only the shorter side travels."""
        if rows is columns:
            prepared = plan.prepare(RowFormat(self.sparse).rows(self.take(rows)))
            everything = np.arange(len(rows))
            return ComputedOperator(prepared, self._threads).block(everything, everything)
        if len(rows) < len(columns):
            return self.block(plan, columns, rows).T
        vectors, located = self.take(columns), list(self.locate(rows))
        parts = self.call([(each, Partition.block, plan, own, vectors) for each, _, own in located])
        block = np.empty((len(rows), len(columns)), plan.precision.dtype)
        for (_, at, _), values in zip(located, parts, strict=True):
            block[at] = values
        return block

    def products(
        self, plan: EvaluationPlan, rows: Indices, columns: Indices, weights: Floats
    ) -> Floats:
        products, located = np.zeros((len(rows), weights.shape[1])), list(self.locate(rows))
        for vectors, among_columns in self._vectors_in_parts(columns):
            calls = [
                (partition, Partition.products, plan, own, vectors, weights[among_columns])
                for partition, _, own in located
            ]
            for (_, at, _), values in zip(located, self.call(calls), strict=True):
                products[at] += values
        return products

    def _vectors_in_parts(self, columns: Indices) -> Iterator[tuple[Any, Indices]]:
        """These rows, or futures of them, each part with its positions in `columns`.

        Those of the last working set are here, and go out in one round trip. Others go from worker
        to worker, one partition's at a time.
        """
        if self._fetched and np.isin(columns, self._fetched[0]).all():
            yield self.take(columns), np.arange(len(columns))
            return
        for holder, among_columns, in_holder in self.locate(columns):
            self._pending = [self._submit(holder.worker, Partition.take, holder.future, in_holder)]
            yield self._pending[0], among_columns

    def _survey(self, chunks: list[Any]) -> list[_ChunkSurvey]:
        """Look at each chunk, and set the shape, format and centre from their samples."""
        futures = self._client.map(_surveyed, chunks, pure=False)
        self._pending = chunks + futures
        surveys: list[_ChunkSurvey] = self._client.gather(futures)
        sample = stack_rows([survey.sample for survey in surveys])
        self.shape = sum(survey.length for survey in surveys), int(sample.shape[1])
        if 0 in self.shape:
            raise ValueError(
                f"X has shape {self.shape}, and at least 1 sample and 1 feature are required."
            )
        self.sparse = sp.issparse(sample) and RowFormat.for_matrix(sample).sparse
        self.centre = np.empty(0) if self.sparse else np.asarray(sample.mean(axis=0))
        return surveys

    def _submit(self, worker: str, *call: Any) -> Any:
        return submit_with_data(self._client, *call, workers=[worker], allow_other_workers=True)


def _surveyed(chunk: Any) -> _ChunkSurvey:
    rows = as_matrix(chunk)
    length = int(rows.shape[0])
    return _ChunkSurvey(length, rows[:: 16 * length // SAMPLED_ROWS + 1].copy(), _digest(rows))


def _digest(rows: Matrix) -> int:
    digest = 0
    for part in (rows.data, rows.indices, rows.indptr) if sp.issparse(rows) else (rows,):
        digest = zlib.crc32(np.ascontiguousarray(part).data, digest)
    return digest


def _checked_piece(
    chunk: Any, digest: int, start: int, first: int, last: int, names: Any
) -> Matrix:
    """Those of the rows from `first` up to `last` that are in a chunk which begins at `start`."""
    rows = as_matrix(chunk)
    if _digest(rows) != digest:
        raise RuntimeError(
            "A worker was lost, and when Dask computed its rows of X again they were not the same "
            "rows in the same order, so they no longer match y. Fit again. To outlive a worker, "
            "write a shuffled or random X to files first, and fit on those."
        )
    piece = rows[max(first - start, 0) : last - start]
    refuse_non_finite_features(piece, max(first, start), names)
    return piece


def _new_partition(pieces: list[Matrix], sparse: bool, threads: int) -> Partition:
    return Partition(stack_rows(pieces), sparse, threads)


def submit_with_data(client: Any, *call: Any, **options: Any) -> Any:
    """Submit a task that carries its data on purpose, without Dask's advice against that."""
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Sending large graph")
        return client.submit(*call, pure=False, **options)
