"""What a kernel SVM with `warm_start=True` keeps of one fit for the next.

The coefficients are always a valid start. Their products with K spare a pass over all the support
vectors, but are right only for the same rows and kernel, and the certificate rests on them.
"""

import zlib
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse as sp

from widemargin.core.arrays import Array, Floats, Indices
from widemargin.data.rows import RowFormat
from widemargin.data.statistics import row_hashes
from widemargin.kernels.base import Kernel
from widemargin.training.context import InitialPoint


class KeptProducts(NamedTuple):
    """`point.products` holds for this kernel, and for rows whose first `n_rows` have `digest`."""

    point: InitialPoint
    kernel: Kernel
    n_rows: int
    digest: tuple[int, int]


def can_keep_products(kernel: Any, X: Any) -> bool:
    """The linear kernel's depend on an origin, which moves with the rows. They are cheap anyway."""
    return isinstance(kernel, Kernel) and not kernel.is_linear and X is not None


def rows_digest(X: Any, targets: Array | None, n_rows: int, threads: int) -> tuple[int, int]:
    """A digest of every entry and target of the first rows."""
    rows = RowFormat(sp.issparse(X)).rows(X).take(slice(n_rows))
    labels = np.zeros(n_rows) if targets is None else targets[:n_rows].astype(np.float64)
    hashes = row_hashes(rows, labels, 1, threads)
    return zlib.crc32(hashes.data), int(hashes.sum())


def initial_point(
    coefficients: tuple[Indices, Floats],
    kept: KeptProducts | None,
    kernel: Any,
    data: tuple[Any, Array | None, Floats],
    threads: int,
) -> InitialPoint:
    """The last fit's `coefficients`, with products if they hold. `data` is (X, y, weights)."""
    X, targets, weights = data
    is_valid = (
        kept is not None
        and can_keep_products(kernel, X)
        and kernel == kept.kernel
        and weights[kept.point.support].all()
        and rows_digest(X, targets, kept.n_rows, threads) == kept.digest
    )
    return kept.point if kept and is_valid else InitialPoint(*coefficients)
