"""What one Dask worker holds: consecutive rows of X."""

from typing import Any

import numpy as np
import scipy.sparse as sp
from sklearn.utils import check_array

from widemargin.core.arrays import Array, Floats, Indices, Matrix
from widemargin.data.checks import refuse_negative_features
from widemargin.data.rows import RowFormat
from widemargin.data.statistics import first_duplicates, mean_and_variance
from widemargin.kernels.evaluator import Evaluator
from widemargin.kernels.precision import EvaluationPlan, PreparedRows
from widemargin.kernels.tiles.shapes import Operand
from widemargin.operators.base import empty_block
from widemargin.operators.linear import LinearKernelOperator, linear_origin


class Partition:
    """Its methods run as tasks on its worker. `rows` are positions in it, and `vectors` any rows.

    Arrays that arrive are copied, because Dask's are read-only and would be compiled for again.
    """

    def __init__(self, matrix: Matrix, sparse: bool, threads: int) -> None:
        self._row_format, self._threads = RowFormat(sparse), threads
        self._rows = self._row_format.rows(matrix, threads)
        self._prepared: dict[Any, tuple[PreparedRows, Evaluator]] = {}

    def __reduce__(self) -> tuple[Any, ...]:
        return Partition, (self._rows.to_matrix(), self._row_format.sparse, self._threads)

    def __sizeof__(self) -> int:
        """Dask moves a task to its data, and not the reverse, only if it knows the data's size."""
        return int(self._rows.values.nbytes + 64 * self._rows.n_samples)

    def take(self, rows: Indices) -> Matrix:
        return self._rows.take(rows).to_matrix()

    def refuse_negative(self, kernel: str, first_row: int) -> None:
        refuse_negative_features(self._rows.to_matrix(), kernel, first_row)

    def moments(self, weights: Floats) -> tuple[float, float]:
        """The weighted mean and variance of all entries."""
        if not weights.any():
            return 0, 0
        return mean_and_variance(self._rows, np.array(weights), self._rows.n_features)

    def linear_origin(self) -> Floats:
        return linear_origin(self._rows, self._threads)

    def origin_products(self, origin: Floats) -> Floats:
        operator = LinearKernelOperator.on(self._rows, np.array(origin), self._threads)
        return operator.origin_products()

    def first_duplicates(self) -> Indices:
        return first_duplicates(self._rows, self._threads)

    def norms(self, plan: EvaluationPlan) -> tuple[Floats, Floats]:
        """The two arrays of its `RowNorms`."""
        prepared = self._prepare(plan)[0]
        return prepared.norms, prepared.sensitivity

    def block(self, plan: EvaluationPlan, rows: Indices, vectors: Matrix) -> Array:
        """K(rows, vectors)."""
        block = empty_block(len(rows), vectors.shape[0], plan.precision.dtype)
        self._prepare(plan)[1].fill(block, *self._operands(plan, rows, vectors), self._threads)
        return block[: len(rows), : vectors.shape[0]]

    def products(
        self, plan: EvaluationPlan, rows: Indices, vectors: Matrix, weights: Floats
    ) -> Floats:
        """K(rows, vectors) @ weights, for a matrix of weights."""
        operands = self._operands(plan, rows, vectors)
        return self._prepare(plan)[1].matmat(*operands, weights, self._threads)

    def _prepare(self, plan: EvaluationPlan) -> tuple[PreparedRows, Evaluator]:
        if (key := plan.key) not in self._prepared:
            prepared = plan.prepare(self._rows, self._threads)
            self._prepared[key] = prepared, Evaluator(plan.formula(), prepared.rows)
        return self._prepared[key]

    def _operands(
        self, plan: EvaluationPlan, rows: Indices, vectors: Matrix
    ) -> tuple[Operand, Operand]:
        columns = plan.prepare(self._row_format.rows(vectors), self._threads)
        own = self._prepare(plan)[0]
        return own.operand(np.array(rows)), columns.operand(np.arange(vectors.shape[0]))


def as_matrix(chunk: Any) -> Matrix:
    """A chunk of a Dask collection as a float64 array or a canonical CSR matrix."""
    if not sp.issparse(chunk):
        lenient = {"ensure_all_finite": False, "ensure_min_samples": 0, "ensure_min_features": 0}
        return np.asarray(check_array(chunk, dtype=np.float64, input_name="X", **lenient))
    matrix = sp.csr_array(chunk, dtype=np.float64, copy=True)
    matrix.check_format(full_check=True)
    matrix.sum_duplicates()
    return matrix


def stack_rows(pieces: list[Matrix]) -> Matrix:
    """The pieces' rows in one matrix, which is sparse if any piece is."""
    if any(map(sp.issparse, pieces)):
        return sp.vstack([sp.csr_array(piece) for piece in pieces], format="csr")
    return np.concatenate(pieces)
