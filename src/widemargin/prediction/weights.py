"""A model's coefficients by output, as `SparseWeights` of shape (n_support_vectors, n_outputs)."""

from typing import Any

import numpy as np
import scipy.sparse as sp

from widemargin.core.arena import Arena, new_indices, with_arena
from widemargin.core.arrays import Array, Floats, Floats2D, Indices
from widemargin.core.jit import compiled, inlined
from widemargin.data.rows import count_nonzero
from widemargin.kernels.tiles.sweep import SparseWeights


def weights_by_output(dual_coef: Floats, n_support: Array) -> SparseWeights:
    """The nonzero coefficients of each output, from LIBSVM's layout.

    `dual_coef` has shape (n_classes - 1, n_support_vectors), with the vectors sorted by class. A
    vector of class i has its coefficient against class j in row j if j < i, and else in row j - 1.
    The outputs are the pairs (0, 1), (0, 2) and so on.
    """
    dual_coef = np.ascontiguousarray(dual_coef, np.float64)
    n_rows, n_vectors = dual_coef.shape
    sizes = np.ascontiguousarray((n_vectors, 0) if n_rows == 1 else n_support, np.intp)
    count, n_pairs = count_nonzero(dual_coef), n_rows * (n_rows + 1) // 2
    pointers = np.empty(n_pairs + 1, np.intp)
    weights = SparseWeights(pointers, np.empty(count, np.intp), np.empty(count))
    with_arena(_gather_pairs, dual_coef, sizes, weights)
    return weights


def weights_by_row(dual_coef: Floats) -> SparseWeights:
    """The nonzero coefficients of an array of shape (n_outputs, n_support_vectors)."""
    is_nonzero = dual_coef != 0
    pointers = np.append(0, np.count_nonzero(is_nonzero, axis=1).cumsum())
    positions = np.flatnonzero(is_nonzero) % max(dual_coef.shape[1], 1)
    return SparseWeights(pointers, positions, dual_coef[is_nonzero])


def as_csc(weights: SparseWeights, n_vectors: int) -> Any:
    """The same weights as a SciPy matrix, which shares their memory."""
    pointers, positions, values = weights
    return sp.csc_array((values, positions, pointers), (n_vectors, len(pointers) - 1))


@compiled
def _gather_pairs(
    arena: Arena, dual_coef: Floats2D, n_support: Indices, weights: SparseWeights
) -> None:
    n_classes, is_consistent = len(n_support), len(n_support) == len(dual_coef) + 1
    starts = new_indices(arena, n_classes + 1)
    starts[0] = 0
    for i in range(n_classes):
        starts[i + 1] = starts[i] + n_support[i]
        is_consistent &= 0 <= n_support[i] <= dual_coef.shape[1]
    if not is_consistent or starts[n_classes] != dual_coef.shape[1]:
        raise ValueError("n_support_ does not fit the shape of dual_coef_.")
    weights.pointers[0] = pair = count = 0
    for i in range(n_classes):
        for j in range(i + 1, n_classes):
            count = _append_nonzeros(dual_coef[j - 1], starts[i], starts[i + 1], weights, count)
            count = _append_nonzeros(dual_coef[i], starts[j], starts[j + 1], weights, count)
            pair += 1
            weights.pointers[pair] = count


@inlined
def _append_nonzeros(row: Floats, first: int, last: int, weights: SparseWeights, count: int) -> int:
    """Append those of row[first:last] to the `count` weights so far, and return the new count."""
    for vector in range(first, last):
        if row[vector] != 0:
            weights.positions[count], weights.values[count] = vector, row[vector]
            count += 1
    return count
