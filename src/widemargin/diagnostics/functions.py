"""One decision function f(x) = <w, φ(x)> + b, evaluated in blocks with an error estimate."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import scipy.sparse as sp
from scipy.spatial.distance import cdist
from sklearn.metrics.pairwise import manhattan_distances
from sklearn.utils import _safe_indexing
from sklearn.utils.extmath import row_norms, safe_sparse_dot

from widemargin.core.arrays import EPS, Floats, Indices, Matrix

# Blocks have at most this many rows and columns, and take their rows' entries up to this many.
BLOCK_SIDE, BLOCK_ENTRIES = 512, 2**20
# Distances come from differences once the faster form, from norms, may be off by this share of tol.
EXPANSION_ERROR = 1e-3


class Function(ABC):
    intercept: float

    @abstractmethod
    def scores(self, X: Any, rows: Indices) -> tuple[Floats, Floats]:
        """f on the given rows of X, and how far rounding may have moved each value."""

    @abstractmethod
    def squared_norm(self) -> float:
        """|w|^2."""


@dataclass(frozen=True)
class LinearFunction(Function):
    w: Floats
    intercept: float

    def scores(self, X: Matrix, rows: Indices) -> tuple[Floats, Floats]:
        values, sizes = np.empty((2, len(rows)))
        for span in _spans(len(rows), _rows_per_block(X)):
            block = X[rows[span]]
            values[span], sizes[span] = block @ self.w, abs(block) @ np.abs(self.w)
        return values + self.intercept, EPS * (sizes + abs(self.intercept))

    def squared_norm(self) -> float:
        return float(self.w @ self.w)


# Given two blocks of samples, K between them and the size of its errors in units of EPS.
Block = Callable[[Any, Any], tuple[Floats, Floats | float]]


@dataclass(frozen=True)
class KernelExpansion(Function):
    """With a precomputed kernel, `vectors` holds column numbers and |w|^2 must be given."""

    kernel: Block
    vectors: Any
    a: Floats
    intercept: float
    known_squared_norm: float | None = None

    def scores(self, X: Any, rows: Indices) -> tuple[Floats, Floats]:
        values, variances = np.zeros((2, len(rows)))
        for columns in _spans(len(self.a), _rows_per_block(self.vectors)):
            vectors = _safe_indexing(self.vectors, np.arange(columns.start, columns.stop))
            for span in _spans(len(rows), _rows_per_block(X)):
                block, sizes = self.kernel(_safe_indexing(X, rows[span]), vectors)
                values[span] += (block * self.a[columns]).sum(axis=1)
                variances[span] += np.square(sizes) @ np.square(self.a[columns])
        return values + self.intercept, EPS * (
            np.sqrt(variances) + np.abs(values) + abs(self.intercept)
        )

    def squared_norm(self) -> float:
        if self.known_squared_norm is not None:
            return self.known_squared_norm
        values = self.scores(self.vectors, np.arange(len(self.a)))[0]
        return math.fsum(self.a * (values - self.intercept))


def _spans(count: int, step: int) -> list[slice]:
    return [slice(first, min(first + step, count)) for first in range(0, count, step)]


def _rows_per_block(X: Any) -> int:
    entries = X.size / max(X.shape[0], 1) if isinstance(X, np.ndarray) or sp.issparse(X) else 1
    return max(1, min(BLOCK_SIDE, int(BLOCK_ENTRIES / max(entries, 1))))


def dense(values: Any) -> Floats:
    return np.asarray(values.toarray() if sp.issparse(values) else values, np.float64)


def kernel_block(name: Any, gamma: float, coef0: float, degree: int, allowance: float) -> Block:
    """The textbook formula of a kernel. `allowance` is the error in a value that would matter."""

    def exact(values: Any) -> tuple[Floats, Floats]:
        return (values := dense(values)), np.abs(values)

    def of_product(x: Matrix, z: Matrix) -> tuple[Floats, Floats]:
        argument = gamma * safe_sparse_dot(x, z.T, dense_output=True) + coef0
        size = gamma * np.outer(row_norms(x), row_norms(z)) + abs(coef0)
        if name == "poly":
            # NumPy's power is many times slower than repeated products.
            values, sizes = (
                math.prod([v] * degree, start=np.ones_like(v)) for v in (argument, size)
            )
            return values, degree / 2 * sizes
        return (values := np.tanh(argument)), np.abs(values) + size * (1 - values**2) / 2

    if callable(name):
        return lambda x, z: exact(name(x, z))
    blocks: dict[str, Block] = {
        "precomputed": lambda x, columns: exact(x[:, columns]),
        "poly": of_product,
        "sigmoid": of_product,
        "rbf": lambda x, z: _rbf(x, z, gamma, allowance),
        "laplacian": lambda x, z: exact(np.exp(-gamma * manhattan_distances(*_alike(x, z)))),
    }
    return blocks[name]


def _alike(x: Matrix, z: Matrix) -> tuple[Matrix, Matrix]:
    """Both sparse if either is, with the 32-bit indices that scikit-learn's routines want."""
    if not (sp.issparse(x) or sp.issparse(z)):
        return x, z
    x, z = (sp.csr_array(m) for m in (x, z))
    return tuple(sp.csr_matrix((m.data, m.indices, m.indptr), m.shape) for m in (x, z))


def _rbf(x: Matrix, z: Matrix, gamma: float, allowance: float) -> tuple[Floats, Floats]:
    x, z = _alike(x, z)
    near_x, near_z = (x, z) if sp.issparse(x) else (x - z.mean(axis=0), z - z.mean(axis=0))
    with np.errstate(over="ignore", invalid="ignore"):
        norms = gamma * (row_norms(near_x, squared=True)[:, None] + row_norms(near_z, squared=True))
    if EPS * norms.max() < EXPANSION_ERROR * allowance:
        values = np.exp(2 * gamma * safe_sparse_dot(near_x, near_z.T, dense_output=True) - norms)
        return values, values * (1 + norms)
    values = np.exp(-gamma * _squared_differences(x, z))
    return values, values


def _squared_differences(x: Matrix, z: Matrix) -> Floats:
    if not sp.issparse(x):
        return np.asarray(cdist(x, z, "sqeuclidean"))
    used, total = np.union1d(x.indices, z.indices), np.zeros((x.shape[0], z.shape[0]))
    for span in _spans(len(used), BLOCK_ENTRIES // BLOCK_SIDE):
        total += cdist(x[:, used[span]].toarray(), z[:, used[span]].toarray(), "sqeuclidean")
    return total
