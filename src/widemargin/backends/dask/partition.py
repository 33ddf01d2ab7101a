"""What one Dask worker holds: a run of the rows, and its shard of the gradient."""

from typing import Any

import numpy as np
import scipy.sparse as sp

from widemargin.backends.dask.gradient import PartitionGradient, Place
from widemargin.core.arrays import Array, Floats, Indices, Matrix
from widemargin.data.rows import RowFormat
from widemargin.data.statistics import first_duplicates, mean_and_variance
from widemargin.kernels.evaluator import Evaluator
from widemargin.kernels.precision import EvaluationPlan, PreparedRows
from widemargin.operators.base import empty_block
from widemargin.operators.distributed import BoundStatus, Candidates, Gradient, Move


class Partition:
    """Dask may move it, or make it anew after a worker's death, and either loses the shard. So each
    call on the shard names the state that it expects, and gets None if that is not here."""

    def __init__(self, matrix: Matrix, sparse: bool, threads: int) -> None:
        self._row_format, self.threads = RowFormat(sparse), threads
        self._rows = self._row_format.rows(matrix, threads)
        self._points: dict[Any, tuple[PreparedRows, Evaluator]] = {}
        self._shard: tuple[str, PartitionGradient] | None = None

    def __reduce__(self) -> tuple[Any, ...]:
        return Partition, (self._rows.to_matrix(), self._row_format.sparse, self.threads)

    def __sizeof__(self) -> int:
        """Dask moves a task to its data, and not the reverse, only if it knows the data's size."""
        return int(self._rows.values.nbytes + 64 * self._rows.n_samples)

    def _prepared(self, plan: EvaluationPlan) -> tuple[PreparedRows, Evaluator]:
        if (key := (plan.kernel, plan.precision)) not in self._points:
            points = plan.points(self._rows, self.threads)
            self._points[key] = points, Evaluator(plan.formula(), points.rows)
        return self._points[key]

    def _sides(self, plan: EvaluationPlan, rows: Indices, vectors: Matrix) -> tuple[Any, Any]:
        others = plan.points(self._row_format.rows(vectors), self.threads)
        return self._prepared(plan)[0].side(np.array(rows)), others.side(
            np.arange(vectors.shape[0])
        )

    def take(self, rows: Indices) -> Matrix:
        return self._rows.take(rows).to_matrix()

    def moments(self, weights: Floats) -> tuple[float, float]:
        return (
            mean_and_variance(self._rows, np.array(weights), self._rows.n_features)
            if weights.any()
            else (0, 0)
        )

    def first_duplicates(self, labels: Floats) -> Indices:
        return first_duplicates(self._rows, np.array(labels), self.threads)

    def sizes(self, plan: EvaluationPlan) -> tuple[Floats, Floats]:
        points = self._prepared(plan)[0]
        return points.norms, points.sensitivity

    def block(self, plan: EvaluationPlan, rows: Indices, vectors: Matrix) -> Array:
        block = empty_block(len(rows), vectors.shape[0], plan.precision.dtype)
        self._prepared(plan)[1].fill(block, *self._sides(plan, rows, vectors), self.threads)
        return block[: len(rows), : vectors.shape[0]]

    def products(
        self, plan: EvaluationPlan, rows: Indices, vectors: Matrix, weights: Floats
    ) -> Floats:
        sides = self._sides(plan, rows, vectors)
        return self._prepared(plan)[1].matmat(*sides, weights, self.threads)

    def start(
        self, name: str, plan: EvaluationPlan, own: BoundStatus, rows: Indices, g: Floats
    ) -> None:
        self._shard = name, PartitionGradient(_Worker(self, plan), own, rows, g)

    def step(self, name: str, moves: int, move: Move, vectors: Matrix) -> Candidates | None:
        shard = self._shard_if(name, moves)
        return shard.step(move, vectors) if shard else None

    def collect(self, name: str, moves: int) -> Gradient | None:
        shard, self._shard = self._shard_if(name, moves), None
        return shard.collect() if shard else None

    def _shard_if(self, name: str, moves: int) -> PartitionGradient | None:
        own_name, shard = self._shard or ("", None)
        return shard if shard and (own_name, shard.moves) == (name, moves) else None


class _Worker(Place):
    xp = np

    def __init__(self, part: Partition, plan: EvaluationPlan) -> None:
        self._part, self._plan = part, plan

    def put(self, array: Array) -> Array:
        return array

    def get(self, array: Array) -> Array:
        return array

    def largest(self, values: Array, count: int) -> Indices:
        return np.argpartition(values, -count)[-count:]

    def products(self, rows: Indices, vectors: Matrix, weights: Floats) -> Floats:
        return self._part.products(self._plan, rows, vectors, weights[:, None])[:, 0]


def as_matrix(chunk: Any) -> Matrix:
    if not sp.issparse(chunk):
        return np.asarray(chunk, np.float64)
    matrix = sp.csr_array(chunk, dtype=np.float64, copy=True)
    matrix.check_format(full_check=True)
    matrix.sum_duplicates()
    return matrix


def joined(pieces: list[Matrix]) -> Matrix:
    if any(map(sp.issparse, pieces)):
        return sp.vstack([sp.csr_array(piece) for piece in pieces], format="csr")
    return np.concatenate(pieces)
