"""What a kernel SVM with `warm_start=True` keeps of one fit for the next.

The coefficients are always a valid start. Their products with K spare a pass over all the support
vectors, but are right only for the same rows and kernel, and the certificate rests on them.
"""

import zlib
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse as sp

from widemargin.backends.base import TrainingData
from widemargin.core.arrays import Array, Floats
from widemargin.core.resources import thread_count
from widemargin.data.rows import RowFormat
from widemargin.data.statistics import row_hashes
from widemargin.diagnostics.functions import dense
from widemargin.estimators.validation import fingerprint, starts_with
from widemargin.kernels.base import Kernel
from widemargin.training.context import FitContext, InitialPoint
from widemargin.training.model import KernelModel


class KeptProducts(NamedTuple):
    """`point.products` holds for this kernel, and for rows whose first `n_rows` have `digest`."""

    point: InitialPoint
    kernel: Kernel
    n_rows: int
    digest: tuple[int, int]


def resumed(
    svm: Any,
    earlier: dict[str, Any],
    data: TrainingData,
    by_row: tuple[Array | None, Floats],
    context: FitContext,
) -> FitContext:
    """The context with the last fit as its start, if X begins with that fit's rows.

    `earlier` has the last fit's attributes, and `by_row` is this one's targets and weights. It
    records this fit's fingerprint on `svm`, for the next.
    """
    X, (targets, weights) = data.in_memory(), by_row
    svm._fingerprint = fingerprint(data.shape, X, targets)
    if not earlier:
        return context
    by_subset = targets is not None and targets.ndim == 2
    kernel, kept = svm._kernel(), earlier.get("_kept_products")
    # The linear kernel's products depend on an origin, which moves with the rows. They are cheap.
    keeps_products = isinstance(kernel, Kernel) and not kernel.is_linear and X is not None
    keeps_products &= not hasattr(svm, "n_outputs_")
    context = context._replace(keeps_products=keeps_products)
    has_same_classes = np.array_equal(earlier.get("classes_", 0), vars(svm).get("classes_", 0))
    if not (has_same_classes and starts_with(earlier.get("_fingerprint"), data.shape, X, targets)):
        return context
    if (
        kept is not None
        and keeps_products
        and kernel == kept.kernel
        and weights[kept.point.support].all()
        and _rows_digest(svm, X, targets, kept.n_rows) == kept.digest
    ):
        return context._replace(initial=kept.point)
    support, dual_coef = earlier["support_"].astype(np.intp), dense(earlier["dual_coef_"])
    # A table has class 0 of a label on the positive side, and the model has class 1.
    sign = -1.0 if by_subset and hasattr(svm, "classes_") else svm._sign
    return context._replace(initial=InitialPoint(support, sign * dual_coef, None, by_subset))


def keep_products(svm: Any, model: KernelModel, data: TrainingData, targets: Array | None) -> None:
    """Leave the model's products on `svm` for the next fit, if it has them."""
    if model.products is not None:
        point, n_rows = InitialPoint(model.support, model.dual_coef, model.products), data.shape[0]
        digest = _rows_digest(svm, data.in_memory(), targets, n_rows)
        svm._kept_products = KeptProducts(point, svm._kernel(), n_rows, digest)


def _rows_digest(svm: Any, X: Any, targets: Array | None, n_rows: int) -> tuple[int, int]:
    """A digest of every entry and target of the first rows."""
    rows = RowFormat(sp.issparse(X)).rows(X).take(slice(n_rows))
    hashes = row_hashes(rows, thread_count(svm.n_jobs))
    of_targets = zlib.crc32(b"" if targets is None else targets[:n_rows].tobytes())
    return zlib.crc32(hashes.data, of_targets), int(hashes.sum())
