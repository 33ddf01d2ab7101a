"""The textbook formula of each named kernel, for `verify`, `margins` and `distance`.

To add a kernel to the diagnostics, add one entry to `NAIVE_KERNELS`. The formulas share no code
with `widemargin.kernels`, which they are there to check.
"""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np
import scipy.sparse as sp
from scipy.spatial.distance import cdist
from sklearn.utils.extmath import row_norms, safe_sparse_dot

from widemargin.core.arrays import EPS, Floats, Matrix

# The RBF kernel forms distances from norms and dot products while the error of that is under this
# fraction of the allowance, and otherwise from differences, which is slower.
MAX_EXPANSION_ERROR = 1e-3
# To take their differences, sparse rows are made dense this many features at a time.
DENSIFIED_FEATURES = 2048


@dataclass(frozen=True)
class NaiveParameters:
    """scikit-learn's kernel parameters, and the error in a kernel value that would matter."""

    gamma: float
    coef0: float
    degree: int
    allowance: float


@dataclass(frozen=True)
class NaiveKernel:
    """All that the diagnostics know of a kernel.

    Attributes
    ----------
    formula : (x, z, parameters) -> (values, error_sizes)
        x and z are float64 matrices, each dense or CSR, of shapes (n, n_features) and
        (m, n_features). Both results are dense, of shape (n, m): K(x, z), and the approximate
        rounding error of each value in units of float64's epsilon.
    is_indefinite : (coef0, degree) -> bool
        Whether the dual problem can be non-convex at these parameters, so that its duality gap
        proves nothing.
    rejects_negative_norm : bool
        Whether `margins` and `distance` raise where |w|^2 = a'Ka is negative. Otherwise they take
        it for w = 0.
    """

    formula: Callable[[Matrix, Matrix, NaiveParameters], tuple[Floats, Floats]]
    is_indefinite: Callable[[float, int], bool] = lambda coef0, degree: False
    rejects_negative_norm: bool = False


def _linear(x: Matrix, z: Matrix, _: NaiveParameters) -> tuple[Floats, Floats]:
    """x.z, whose rounding error scales with |x| |z|."""
    return safe_sparse_dot(x, z.T, dense_output=True), np.outer(row_norms(x), row_norms(z))


def _cosine(x: Matrix, z: Matrix, parameters: NaiveParameters) -> tuple[Floats, Floats]:
    """x.z / (|x| |z|), and 0 if either row is 0."""

    def unit_rows(rows: Matrix) -> Matrix:
        # With the largest entry at 1, the squares neither overflow nor underflow.
        for size in (lambda m: abs(m).max(axis=1), row_norms):
            sizes = size(rows)
            sizes = np.ravel(sizes.toarray() if sp.issparse(sizes) else sizes)
            rows = sp.diags_array(1 / np.where(sizes > 0, sizes, 1)) @ rows
        return rows

    return _linear(unit_rows(x), unit_rows(z), parameters)


def _affine(x: Matrix, z: Matrix, parameters: NaiveParameters) -> tuple[Floats, Floats]:
    """Return gamma x.z + coef0, and a bound on the size of its terms."""
    products, sizes = _linear(x, z, parameters)
    gamma, coef0 = parameters.gamma, parameters.coef0
    return gamma * products + coef0, gamma * sizes + abs(coef0)


def _poly(x: Matrix, z: Matrix, parameters: NaiveParameters) -> tuple[Floats, Floats]:
    """(gamma x.z + coef0)^degree."""

    def power(base: Floats) -> Floats:
        # NumPy's power is many times slower than repeated products.
        return math.prod([base] * parameters.degree, start=np.ones_like(base))

    argument, size = _affine(x, z, parameters)
    return power(argument), parameters.degree / 2 * power(size)


def _sigmoid(x: Matrix, z: Matrix, parameters: NaiveParameters) -> tuple[Floats, Floats]:
    """tanh(gamma x.z + coef0). The argument's error passes through the slope, 1 - tanh^2."""
    argument, size = _affine(x, z, parameters)
    values = np.tanh(argument)
    return values, np.abs(values) + size * (1 - values**2) / 2


def _rbf(x: Matrix, z: Matrix, parameters: NaiveParameters) -> tuple[Floats, Floats]:
    """exp(-gamma |x - z|^2).

    The expansion |x|^2 + |z|^2 - 2 x.z cancels where the norms are large, so dense rows are centred
    first. If that is not enough, the distances come from differences.
    """
    gamma = parameters.gamma
    x, z = _same_format(x, z)
    centred_x, centred_z = (x, z) if sp.issparse(x) else (x - z.mean(axis=0), z - z.mean(axis=0))
    with np.errstate(over="ignore", invalid="ignore"):
        x_norms, z_norms = row_norms(centred_x, squared=True), row_norms(centred_z, squared=True)
        norms = gamma * (x_norms[:, None] + z_norms)
    if EPS * norms.max() < MAX_EXPANSION_ERROR * parameters.allowance:
        products = safe_sparse_dot(centred_x, centred_z.T, dense_output=True)
        values = np.exp(2 * gamma * products - norms)
        return values, values * (1 + norms)
    values = np.exp(-gamma * _squared_distances(x, z))
    return values, values


def _laplacian(x: Matrix, z: Matrix, parameters: NaiveParameters) -> tuple[Floats, Floats]:
    """exp(-gamma |x - z|_1)."""
    from sklearn.metrics.pairwise import manhattan_distances  # too slow to import for every fit

    values = np.exp(-parameters.gamma * manhattan_distances(*_same_format(x, z)))
    return values, values


def _tanimoto(x: Matrix, z: Matrix, parameters: NaiveParameters) -> tuple[Floats, Floats]:
    """x.z / (x.x + z.z - x.z), and 1 if both rows are 0."""
    products = _linear(x, z, parameters)[0]
    unions = row_norms(x, squared=True)[:, None] + row_norms(z, squared=True) - products
    ones = np.ones_like(products)
    return np.divide(products, unions, out=ones.copy(), where=unions > 0), ones


def _chi2(x: Matrix, z: Matrix, parameters: NaiveParameters) -> tuple[Floats, Floats]:
    """exp(-gamma sum((x - z)^2 / (x + z)))."""
    from sklearn.metrics.pairwise import additive_chi2_kernel  # too slow to import for every fit

    distances = np.zeros((x.shape[0], z.shape[0]))
    for parts in _dense_parts(x, z):
        distances -= additive_chi2_kernel(*parts)
    values = np.exp(-parameters.gamma * distances)
    return values, values


def _intersection(x: Matrix, z: Matrix, _: NaiveParameters) -> tuple[Floats, Floats]:
    """sum(min(x, z))."""
    values = np.zeros((x.shape[0], z.shape[0]))
    for x_part, z_part in _dense_parts(x, z):
        values += [np.minimum(row, z_part).sum(axis=1) for row in x_part]
    return values, values


NAIVE_KERNELS = {
    "linear": NaiveKernel(_linear),
    # At degree 1, coef0 adds a constant to K, which has no effect while sum(a) is fixed.
    "poly": NaiveKernel(_poly, lambda coef0, degree: coef0 < 0 and degree > 1),
    "sigmoid": NaiveKernel(_sigmoid, lambda coef0, degree: True, rejects_negative_norm=True),
    "rbf": NaiveKernel(_rbf),
    "laplacian": NaiveKernel(_laplacian),
    "cosine": NaiveKernel(_cosine),
    "tanimoto": NaiveKernel(_tanimoto),
    "chi2": NaiveKernel(_chi2),
    "intersection": NaiveKernel(_intersection),
}


def naive_kernel(name: str) -> NaiveKernel:
    """Return the entry of `NAIVE_KERNELS` for this name, or raise ValueError."""
    if name not in NAIVE_KERNELS:
        raise ValueError(
            f"The diagnostics have no formula for the kernel {name!r}. "
            f"They know {', '.join(NAIVE_KERNELS)}, and also take a precomputed or callable kernel."
        )
    return NAIVE_KERNELS[name]


def _same_format(x: Matrix, z: Matrix) -> tuple[Matrix, Matrix]:
    """Make both sparse if either is, with the 32-bit indices that scikit-learn's routines need."""
    if not (sp.issparse(x) or sp.issparse(z)):
        return x, z
    x, z = (sp.csr_array(m) for m in (x, z))
    return tuple(sp.csr_matrix((m.data, m.indices, m.indptr), m.shape) for m in (x, z))


def _squared_distances(x: Matrix, z: Matrix) -> Floats:
    """Return |x - z|^2 for all pairs of rows, summed from the differences so nothing cancels."""
    distances = np.zeros((x.shape[0], z.shape[0]))
    for parts in _dense_parts(x, z):
        distances += cdist(*parts, "sqeuclidean")
    return distances


def _dense_parts(x: Matrix, z: Matrix) -> Iterator[tuple[Floats, Floats]]:
    """Both as arrays. Sparse ones come a few features at a time, without those that are unused."""
    x, z = _same_format(x, z)
    if not sp.issparse(x):
        yield np.array(x), np.array(z)
        return
    used_features = np.union1d(x.indices, z.indices)
    for first in range(0, len(used_features), DENSIFIED_FEATURES):
        features = used_features[first : first + DENSIFIED_FEATURES]
        yield x[:, features].toarray(), z[:, features].toarray()
