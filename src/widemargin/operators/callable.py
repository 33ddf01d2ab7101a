"""A kernel given as a Python function of two sequences of samples, which need not be numbers."""

import copy
from collections.abc import Callable, Iterator
from itertools import combinations_with_replacement
from typing import Any

import numpy as np
import scipy.sparse as sp

from widemargin.core.arrays import Array, Floats, Indices
from widemargin.data.checks import all_finite
from widemargin.operators.base import Operator
from widemargin.operators.precomputed import summation_error

# kernel(A, B) returns the matrix of shape (len(A), len(B)).
KernelFunction = Callable[[Any, Any], Any]

# The function is asked for at most this many values at a time, which bounds its memory.
VALUES_PER_CALL = 2**22
# A matrix too large for one call comes in square blocks of about this side.
GRAM_BLOCK = 1024
# The diagonal is read off square blocks of this side: fewer calls than one for each sample.
DIAGONAL_BLOCK = 128
# The function's cost is unknown. This much is enough to have its rows cached.
ASSUMED_COST = 1000


def take_samples(samples: Any, indices: Indices) -> Any:
    """Some rows of an array, a sparse matrix, a data frame or a list, in the same container."""
    if hasattr(samples, "iloc"):
        return samples.iloc[indices]
    if type(samples) is np.ndarray:
        return samples.take(indices, axis=0)
    return samples[indices] if hasattr(samples, "shape") else [samples[i] for i in indices]


def kernel_blocks(
    function: KernelFunction, left: Any, rows: Indices, right: Any, columns: Indices
) -> Iterator[tuple[slice, Floats]]:
    """Yield function(left[rows], right[columns]) in parts: a slice of `rows`, and its values."""
    if not len(columns):
        return
    column_samples = _part(right, columns)
    step = max(1, VALUES_PER_CALL // len(columns))
    for first in range(0, len(rows), step):
        some_rows = rows[first : first + step]
        values = _values(function(_part(left, some_rows), column_samples), some_rows, columns)
        yield slice(first, first + len(some_rows)), values


def _part(samples: Any, indices: Indices) -> Any:
    """As `take_samples`, but a run of an array's rows is not copied."""
    if type(samples) is np.ndarray and len(indices) and (np.diff(indices) == 1).all():
        return samples[indices[0] : indices[-1] + 1]
    return take_samples(samples, indices)


def gram_matrix(function: KernelFunction, samples: Any, chosen: Indices) -> Floats:
    """K on samples[chosen], from the square blocks of one triangle.

    For a block on the diagonal both arguments are one object, which lets NumPy use the symmetry.
    """
    n_parts = -(-len(chosen) // GRAM_BLOCK) if len(chosen) ** 2 > VALUES_PER_CALL else 1
    spans = [
        slice(len(chosen) * k // n_parts, len(chosen) * (k + 1) // n_parts) for k in range(n_parts)
    ]
    parts = [_part(samples, chosen[span]) for span in spans]
    if n_parts == 1:
        return _values(function(parts[0], parts[0]), chosen, chosen)
    matrix = np.empty((len(chosen), len(chosen)))
    for i, j in combinations_with_replacement(range(n_parts), 2):
        values = _values(function(parts[i], parts[j]), chosen[spans[i]], chosen[spans[j]])
        matrix[spans[i], spans[j]] = values
        if i != j:
            matrix[spans[j], spans[i]] = values.T
    return matrix


def _values(result: Any, rows: Indices, columns: Indices) -> Floats:
    """The function's result, checked."""
    values = np.asarray(result.toarray() if sp.issparse(result) else result, np.float64, order="C")
    if values.shape != (len(rows), len(columns)):
        raise ValueError(
            f"The kernel function returned shape {values.shape} for {len(rows)} and "
            f"{len(columns)} samples. kernel(A, B) must return an array of shape (len(A), len(B))."
        )
    if not all_finite(values):
        row, column = np.argwhere(~np.isfinite(values))[0]
        raise ValueError(
            f"The kernel function returned {values[row, column]} for row {rows[row]}. "
            "It must return finite values, without NaN or infinity."
        )
    return values


class CallableOperator(Operator):
    """K = function(samples[chosen], samples[chosen]), called for whatever part is asked for."""

    cost_per_value = ASSUMED_COST
    thread_safe = False

    def __init__(self, function: KernelFunction, samples: Any, chosen: Indices) -> None:
        self._function, self._samples = function, samples
        self._chosen, self.size = chosen, len(chosen)
        runs = np.split(np.arange(self.size), range(DIAGONAL_BLOCK, self.size, DIAGONAL_BLOCK))
        self._diagonal = np.concatenate([self.block(run, run).diagonal() for run in runs])

    def diagonal(self) -> Floats:
        return self._diagonal

    def fill(self, block: Array, rows: Indices, columns: Indices) -> None:
        for span, values in self._blocks(rows, columns):
            block[span, : len(columns)] = values

    def matvec(self, rows: Indices, columns: Indices, weights: Floats) -> Floats:
        products = np.zeros(len(rows))
        for span, values in self._blocks(rows, columns):
            products[span] = (values * weights).sum(axis=1)
        return products

    def error(self, rows: Indices, columns: Indices, weights: Floats) -> Floats:
        return summation_error(self._diagonal, rows, columns, weights)

    def restrict(self, rows: Indices) -> "CallableOperator":
        restricted = copy.copy(self)
        restricted._chosen, restricted._diagonal = self._chosen[rows], self._diagonal[rows]
        restricted.size = len(rows)
        return restricted

    def _blocks(self, rows: Indices, columns: Indices) -> Iterator[tuple[slice, Floats]]:
        samples, chosen = self._samples, self._chosen
        return kernel_blocks(self._function, samples, chosen[rows], samples, chosen[columns])
