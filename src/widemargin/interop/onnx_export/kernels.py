"""K(x, z) between each row and each support vector, of shape (rows, n_vectors)."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from widemargin.core.arrays import EPS, Floats
from widemargin.interop.onnx_export.graph import Tensor
from widemargin.kernels import records
from widemargin.kernels.base import Kernel, RoundingInputs

# RBF takes differences where the error of its faster form would pass this share of `tol`.
EXPANDED_SHARE = 1e-3


class KernelValues(NamedTuple):
    """K(x, z); K(x, x), unless it is always 1; and about the largest rounding error of K."""

    values: Tensor
    diagonal: Tensor | None = None
    error: float = EPS


def unit_rows(x: Tensor, norms: Tensor, least: float = 0.0) -> Tensor:
    """x / norms, but rows whose norm is no more than `least` stay as they are."""
    return x / norms.replaced((norms > least).op("Not"), 1.0)


def squared_norms(Z: Floats) -> Floats:
    return np.asarray(np.einsum("ij,ij->i", Z, Z))


def _dot_product_kernel(link: Callable[[Kernel, Tensor], Tensor]) -> Callable[..., KernelValues]:
    """For K = link(gamma x.z + coef0)."""

    def convert(kernel: Kernel, x: Tensor, Z: Floats, allowance: float) -> KernelValues:
        products = x @ Z.T, x.reduce("SumSquare")
        values, diagonal = (link(kernel, each * kernel.gamma + kernel.coef0) for each in products)
        inputs = RoundingInputs(squared_norms(Z), 1.0, expanded=False, rows_are_rounded=False)
        return KernelValues(values, diagonal, EPS * float(kernel.sensitivity(inputs).max()) ** 2)

    return convert


def _cosine(kernel: Kernel, x: Tensor, Z: Floats, allowance: float) -> KernelValues:
    """The L1 norm is divided out first, so that no square overflows or underflows."""
    for order in (1, 2):
        lengths = np.linalg.norm(Z, order, axis=1, keepdims=True)
        x, Z = unit_rows(x, x.reduce(f"L{order}")), Z / np.where(lengths > 0, lengths, 1)
    return KernelValues(x @ Z.T, x.reduce("SumSquare"), EPS * Z.shape[1] ** 0.5)


def _tanimoto(kernel: Kernel, x: Tensor, Z: Floats, allowance: float) -> KernelValues:
    products, norms = x @ Z.T, x.reduce("SumSquare") + squared_norms(Z)
    return KernelValues((products / (norms - products)).replaced(norms.equals(0), 1.0))


def _paired(x: Tensor, Z: Floats) -> Tensor:
    """x with shape (rows, 1, n_features), which broadcasts against Z."""
    x.graph.holds_per_row(Z.size)
    return x.op("Unsqueeze", [1])


def _decayed(kernel: Kernel, distances: Tensor) -> Tensor:
    """exp(-gamma d). It has our own floor, so that far rows tie where ours do."""
    return (distances * -kernel.gamma).op("Max", records.LEAST_EXPONENT[8]).op("Exp")


def _rbf(kernel: Kernel, x: Tensor, Z: Floats, allowance: float) -> KernelValues:
    """|x - z|^2 = |x|^2 + |z|^2 - 2 x.z, about the middle of Z, unless that cancels too much.

    A feature whose range includes 0 has no offset to remove, so sparse vectors stay sparse.
    """
    low, high = Z.min(axis=0), Z.max(axis=0)
    origin = np.where((low > 0) | (high < 0), low / 2 + high / 2, 0.0)
    centred = Z - origin if origin.any() else Z
    norms = squared_norms(centred)
    error = EPS * (1 + 4 * kernel.gamma * float(norms.max()))
    if error > max(EXPANDED_SHARE * allowance, 100 * EPS):
        distances = (_paired(x, Z) - Z).reduce("SumSquare", axis=2, keepdims=False)
        return KernelValues(_decayed(kernel, distances))
    x = x - origin
    distances = (x.reduce("SumSquare") + norms) - (x * 2) @ centred.T
    return KernelValues(_decayed(kernel, distances), error=error)


def _laplacian(kernel: Kernel, x: Tensor, Z: Floats, allowance: float) -> KernelValues:
    return KernelValues(_decayed(kernel, (_paired(x, Z) - Z).reduce("L1", axis=2, keepdims=False)))


def _chi_squared(kernel: Kernel, x: Tensor, Z: Floats, allowance: float) -> KernelValues:
    """(x - z)^2 / (x + z), with the difference written so that the file holds Z once."""
    sums = _paired(x, Z) + Z
    differences = _paired(x * 2, Z) - sums
    terms = differences * unit_rows(differences, sums)
    return KernelValues(_decayed(kernel, terms.reduce(axis=2, keepdims=False)))


def _intersection(kernel: Kernel, x: Tensor, Z: Floats, allowance: float) -> KernelValues:
    values = _paired(x, Z).op("Min", Z).reduce(axis=2, keepdims=False)
    return KernelValues(values, x.reduce(), EPS * float(Z.sum(axis=1).max()))


# Each takes the record, the rows, the support vectors, and the error in K that would cost `tol`.
# The linear kernel is not here, because its model is a product with w.
KERNEL_CONVERTERS: dict[Any, Callable[[Kernel, Tensor, Floats, float], KernelValues]] = {
    records.Polynomial: _dot_product_kernel(lambda kernel, t: t**kernel.degree),
    records.Sigmoid: _dot_product_kernel(lambda kernel, t: t.op("Tanh")),
    records.Cosine: _cosine,
    records.Tanimoto: _tanimoto,
    records.RBF: _rbf,
    records.Laplacian: _laplacian,
    records.ChiSquared: _chi_squared,
    records.Intersection: _intersection,
}
