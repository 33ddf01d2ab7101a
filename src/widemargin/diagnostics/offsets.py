"""Restates two linear-kernel models about one of their own support vectors.

Neither depends on the origin. But on rows with a large offset, x.z has no digits left to show that.
"""

from typing import Any

import numpy as np
import scipy.sparse as sp

from widemargin.core.arrays import Floats, Matrix
from widemargin.diagnostics.functions import BlockFormula, NaiveKernelFunction, dense, kernel_block
from widemargin.diagnostics.sums import exact_direction


def sphere_function(vectors: Matrix, a: Floats, squared_radius: float) -> NaiveKernelFunction:
    """For `SVDD`. With T = sum(a), its intercept is (T R^2 - |w|^2 / T) / 2."""
    kernel, total = _kernel_about(vectors[[0]]), float(a.sum())
    squared_norm = NaiveKernelFunction(kernel, vectors, a, 0.0).squared_norm()
    intercept = (total * squared_radius - squared_norm / total) / 2
    return NaiveKernelFunction(kernel, vectors, a, intercept)


def differences_function(
    vectors: Matrix, mean: Floats, a: Floats, intercept: float
) -> NaiveKernelFunction:
    """For a budget's coefficients that sum to 0: w is in the span of the vectors' differences."""
    terms = exact_direction(vectors, a, mean) * dense(vectors[[0]])[0]
    return NaiveKernelFunction(
        _kernel_about(vectors[[0]]),
        vectors[1:],
        a[1:],
        intercept + float(terms.sum()),
        cancelled=float(np.abs(terms).sum()),
    )


def _kernel_about(origin: Matrix) -> BlockFormula:
    """K(x, z) = (x - origin).(z - origin), for an origin of shape (1, n_features)."""
    linear = kernel_block("linear", 1.0, 0.0, 1, allowance=0.0)

    def shifted(rows: Any) -> Any:
        if not (sp.issparse(rows) and sp.issparse(origin)):
            return dense(rows) - dense(origin)
        return sp.csr_array(rows) - sp.csr_array(origin)[np.zeros(rows.shape[0], np.intp)]

    return lambda x, z: linear(shifted(x), shifted(z))
