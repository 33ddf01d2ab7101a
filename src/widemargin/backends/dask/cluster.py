"""Rows spread over a Dask cluster, an equal run of them on each worker."""

import uuid
from collections.abc import Callable, Iterator, Sequence
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse as sp

from widemargin.backends.dask.collections import current_client, row_chunks
from widemargin.backends.dask.partition import Partition, as_matrix, joined
from widemargin.backends.operator import Store
from widemargin.core.arrays import Array, Floats, Indices, Matrix
from widemargin.data.rows import SAMPLED_ROWS, RowFormat
from widemargin.kernels.precision import EvaluationPlan, RowNorms
from widemargin.operators.computed import ComputedOperator
from widemargin.operators.distributed import (
    BoundStatus,
    Candidates,
    DistributedGradient,
    Gradient,
    GradientLostError,
    Move,
)

SECONDS_FOR_A_WORKER = 60


class _Run(NamedTuple):
    """Rows first..last are in the future `part`, which should stay on `worker`."""

    first: int
    last: int
    part: Any
    worker: str


class ClusterStore(Store):
    """It stands in for X in a fit: it has a `shape`, and indexing fetches rows.

    `check(matrix, first_row)` runs on the workers, and raises for values that cannot be fitted.
    """

    def __init__(self, X: Any, check: Callable[[Matrix, int], None], threads: int) -> None:
        self._client, self._threads = current_client(), threads
        if self._client is None:
            raise ValueError(
                "Fitting a Dask collection needs a client. Start one with "
                "`distributed.Client()`, or pass X.compute()."
            )
        self.columns, self._X, self._check = getattr(X, "columns", None), X, check
        self._runs: list[_Run] = []
        self._pending: list[Any] = []
        self._sizes: dict[Any, RowNorms] = {}
        self._fetched: tuple[Indices, Matrix] | None = None

    def __enter__(self) -> "ClusterStore":
        try:
            self._spread()
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        """A traceback keeps futures alive, so they are let go explicitly."""
        for future in [*self._pending, *(run.part for run in self._runs)]:
            future.release()

    def _spread(self) -> None:
        client = self._client
        client.wait_for_workers(1, timeout=SECONDS_FOR_A_WORKER)
        self._pending = chunks = client.compute(row_chunks(self._X))
        self._pending = chunks + (surveys := client.map(_survey, chunks, pure=False))
        heights, samples = zip(*client.gather(surveys), strict=True)
        starts, sample, workers = np.cumsum([0, *heights]), joined(list(samples)), client.nthreads()
        self.shape = int(starts[-1]), int(sample.shape[1])
        if 0 in self.shape:
            raise ValueError(
                f"X has shape {self.shape}, and at least 1 sample and 1 feature are required."
            )
        self.sparse = sp.issparse(sample) and RowFormat.suiting(sample).sparse
        self.centre = np.empty(0) if self.sparse else np.asarray(sample.mean(axis=0))
        ends = np.unique(np.linspace(0, self.shape[0], len(workers) + 1).astype(np.intp)).tolist()
        for (first, last), (worker, threads) in zip(pairwise(ends), workers.items(), strict=False):
            pieces = [
                client.submit(
                    _piece,
                    chunk,
                    max(first - start, 0),
                    last - start,
                    start,
                    self._check,
                    pure=False,
                )
                for chunk, (start, end) in zip(chunks, pairwise(starts.tolist()), strict=True)
                if max(start, first) < min(end, last)
            ]
            part = self._submit(worker, _part, pieces, self.sparse, threads)
            self._runs.append(_Run(first, last, part, worker))
        self.ask([(run, Partition.take, np.arange(0)) for run in self._runs])

    def _submit(self, worker: str, *call: Any) -> Any:
        return self._client.submit(*call, workers=[worker], allow_other_workers=True, pure=False)

    def ask(self, calls: Sequence[tuple[Any, ...]]) -> list[Any]:
        """For each (run, method, *arguments), that method's result on the run's part."""
        earlier = self._pending
        futures = [
            self._submit(run.worker, method, run.part, *rest) for run, method, *rest in calls
        ]
        self._pending = earlier + futures
        results: list[Any] = self._client.gather(futures)
        self._pending = []
        return results

    def divided(self, rows: Indices) -> Iterator[tuple[_Run, Indices, Indices]]:
        """Each run that has some of the rows, their positions in `rows`, and those in the run."""
        for run in self._runs:
            if len(at := np.flatnonzero((rows >= run.first) & (rows < run.last))):
                yield run, at, rows[at] - run.first

    def __getitem__(self, rows: Indices) -> Matrix:
        """The rows of the last call are kept, because half of a working set stays for the next."""
        known, matrix = self._fetched or (rows[:0], None)
        missing = np.setdiff1d(rows, known)
        if len(missing) or matrix is None:
            calls = [(run, Partition.take, own) for run, _, own in self.divided(missing)]
            pieces = self.ask(calls or [(self._runs[0], Partition.take, missing)])
            if matrix is not None:
                kept = np.flatnonzero(np.isin(known, rows))
                known, pieces = known[kept], [matrix[kept], *pieces]
            self._fetched = known, matrix = np.append(known, missing), joined(pieces)
        order = np.argsort(known)
        return matrix[order[np.searchsorted(known, rows, sorter=order)]]

    def variance(self, weights: Floats) -> float:
        """Within the runs, plus between them."""
        owns = [weights[run.first : run.last] for run in self._runs]
        calls = [(run, Partition.moments, own) for run, own in zip(self._runs, owns, strict=True)]
        (means, variances), totals = np.array(self.ask(calls)).T, [own.sum() for own in owns]
        means -= means[np.argmax(totals)]  # so that constant data has exactly none
        spreads = variances + (means - np.average(means, weights=totals)) ** 2
        return float(np.average(spreads, weights=totals))

    def first_duplicates(self, labels: Floats) -> Indices:
        """Copies are found within each run only."""
        firsts = self.ask(
            [(run, Partition.first_duplicates, labels[run.first : run.last]) for run in self._runs]
        )
        return np.concatenate(
            [own + run.first for run, own in zip(self._runs, firsts, strict=True)]
        )

    def sizes(self, plan: EvaluationPlan) -> RowNorms:
        if (key := (plan.kernel, plan.precision)) not in self._sizes:
            parts = zip(
                *self.ask([(run, Partition.sizes, plan) for run in self._runs]), strict=True
            )
            self._sizes[key] = RowNorms(plan, *map(np.concatenate, parts))
        return self._sizes[key]

    def block(self, plan: EvaluationPlan, rows: Indices, columns: Indices) -> Array:
        """A working set's is computed here. Of any other, only the shorter side travels."""
        if rows is columns:
            points, own = plan.points(RowFormat(self.sparse).rows(self[rows])), np.arange(len(rows))
            return ComputedOperator(points, self._threads).block(own, own)
        if len(rows) < len(columns):
            return self.block(plan, columns, rows).T
        block, vectors = np.empty((len(rows), len(columns)), plan.precision.dtype), self[columns]
        parts = list(self.divided(rows))
        values = self.ask([(run, Partition.block, plan, own, vectors) for run, _, own in parts])
        for (_, at, _), own_values in zip(parts, values, strict=True):
            block[at] = own_values
        return block

    def products(
        self, plan: EvaluationPlan, rows: Indices, columns: Indices, weights: Floats
    ) -> Floats:
        """The columns' rows go from worker to worker, one run's at a time."""
        products, parts = np.zeros((len(rows), weights.shape[1])), list(self.divided(rows))
        for holder, among, theirs in self.divided(columns):
            self._pending = [
                vectors := self._submit(holder.worker, Partition.take, holder.part, theirs)
            ]
            calls = [
                (run, Partition.products, plan, own, vectors, weights[among])
                for run, _, own in parts
            ]
            for (_, at, _), values in zip(parts, self.ask(calls), strict=True):
                products[at] += values
        return products

    def keeper(self, plan: EvaluationPlan, rows: Indices) -> DistributedGradient:
        return _ClusterKeeper(self, plan, rows)


class _ClusterKeeper(DistributedGradient):
    def __init__(self, store: ClusterStore, plan: EvaluationPlan, rows: Indices) -> None:
        self._store, self._plan, self._rows, self._parts = (
            store,
            plan,
            rows,
            list(store.divided(rows)),
        )
        self._name, self._moves = "", 0

    def start(self, everything: BoundStatus, g: Floats) -> None:
        self._name, self._moves = uuid.uuid4().hex, 0
        self._store.ask(
            [
                (
                    run,
                    Partition.start,
                    self._name,
                    self._plan,
                    everything.take(at),
                    own,
                    g[at],
                )
                for run, at, own in self._parts
            ]
        )

    def step(self, move: Move) -> Candidates:
        # All the parts together offer about twice what is wanted.
        quota = min(move.request.quota, 2 * move.request.quota // len(self._parts) + 1)
        move = move._replace(request=move.request._replace(quota=quota))
        numbers, g, active = zip(
            *self._ask(Partition.step, move, self._store[self._rows[move.moved]]), strict=True
        )
        self._moves += 1
        return Candidates(np.concatenate(numbers), np.concatenate(g), sum(active))

    def collect(self) -> Gradient:
        return Gradient(*map(np.concatenate, zip(*self._ask(Partition.collect), strict=True)))

    def _ask(self, method: Callable[..., Any], *arguments: Any) -> list[Any]:
        results = self._store.ask(
            [(run, method, self._name, self._moves, *arguments) for run, *_ in self._parts]
        )
        if any(result is None for result in results):
            raise GradientLostError
        return results


def _survey(chunk: Any) -> tuple[int, Matrix]:
    """Its height, and a few of its rows."""
    rows = chunk.tocsr() if sp.issparse(chunk) else chunk
    return chunk.shape[0], as_matrix(rows[:: 16 * chunk.shape[0] // SAMPLED_ROWS + 1])


def _piece(
    chunk: Any, first: int, last: int, start: int, check: Callable[[Matrix, int], None]
) -> Matrix:
    check(piece := as_matrix(chunk)[first:last], start + first)
    return piece


def _part(pieces: list[Matrix], sparse: bool, threads: int) -> Partition:
    return Partition(joined(pieces), sparse, threads)
