"""All that widemargin knows of the private attributes of scikit-learn's fitted estimators.

scikit-learn may change these in any release. `make test-interop` tests them on the lowest version
that we support, and `make test` on the newest.
"""

from typing import Any

import numpy as np
import scipy.sparse as sp
from sklearn.base import is_classifier, is_outlier_detector
from sklearn.utils import _safe_indexing

from widemargin.core.arrays import Array, Floats
from widemargin.diagnostics.functions import dense

# What `OneVsRestClassifier` holds for a label that is the same in all rows.
CONSTANT_PREDICTOR = "sklearn.multiclass:_ConstantPredictor"
# Under this name a model with a kernel function keeps the rows that `support_` refers to.
CALLABLE_KERNEL_ROWS = "_BaseLibSVM__Xfit"


def read_kernel_svm(theirs: Any) -> tuple[dict[str, Any], dict[str, Any]]:
    """Return our fitted attributes that scikit-learn keeps privately, and our extras."""
    n_support = len(theirs.support_)
    attributes = {"gamma_": float(theirs._gamma), "n_support_": np.array([n_support], np.int32)}
    if is_classifier(theirs):
        attributes |= {
            "n_support_": theirs._n_support.copy(),
            "probA_": theirs._probA.copy(),
            "probB_": theirs._probB.copy(),
        }
    if not n_support:  # its sparse form is then malformed
        attributes["dual_coef_"] = np.empty((1, 0))
    if not callable(theirs.kernel):
        return attributes, {}
    rows = getattr(theirs, CALLABLE_KERNEL_ROWS)
    return attributes, {"samples": _safe_indexing(rows, theirs.support_)}


def write_kernel_svm(theirs: Any, ours: Any, n_support: Array) -> None:
    """Give `theirs`, whose public attributes are set from `ours`, what its predictions read."""
    theirs._gamma, theirs._sparse = ours.gamma_, sp.issparse(theirs.support_vectors_)
    # These two have LIBSVM's sign. For two classes the public ones have the opposite.
    sign, coefficients = getattr(ours, "_sign", 1.0), dense(theirs.dual_coef_)
    theirs._dual_coef_, theirs._intercept_ = sign * coefficients, sign * ours.intercept_
    if theirs._sparse:
        theirs.support_vectors_ = _with_int32_indices(theirs.support_vectors_)
        theirs._dual_coef_ = _with_every_entry(theirs._dual_coef_)
        theirs.dual_coef_ = _with_every_entry(coefficients)
    theirs._n_support = np.resize(n_support, max(len(n_support), 2))
    theirs._probA = theirs._probB = np.empty(0)
    if is_classifier(ours):
        theirs._probA, theirs._probB = ours.probA_.copy(), ours.probB_.copy()
    theirs._effective_probability = bool(len(theirs._probA))
    if is_outlier_detector(ours):
        theirs.offset_ = -ours.intercept_
    if theirs.kernel == "precomputed":  # it takes the number of columns from the rows of the fit
        theirs.shape_fit_ = ours.n_features_in_, ours.n_features_in_
    if callable(theirs.kernel):  # we keep only the support vectors, so they are all of its rows
        setattr(theirs, CALLABLE_KERNEL_ROWS, ours._decision.vectors)
        theirs.support_ = np.arange(len(ours.support_), dtype=np.int32)
        theirs.shape_fit_ = (len(ours.support_), *ours.shape_fit_[1:])


def _with_int32_indices(matrix: Any) -> Any:
    copy = sp.csr_matrix(matrix, copy=True)
    copy.indices, copy.indptr = copy.indices.astype(np.int32), copy.indptr.astype(np.int32)
    return copy


def _with_every_entry(values: Floats) -> Any:
    """A sparse matrix that stores its zeros too, because LIBSVM reads `data` as a dense array."""
    matrix = sp.csr_matrix(np.ones(values.shape))
    matrix.data = values.flatten()
    return matrix


def extras_of_step(step: Any) -> dict[str, Any]:
    """What a model file needs of one of scikit-learn's steps, besides its public attributes."""
    name = type(step).__name__
    if name == "TfidfVectorizer" and hasattr(step, "_tfidf"):
        return {"transformer": step._tfidf}
    if name == "SimpleImputer" and hasattr(step, "_fit_dtype"):
        return {"fit_dtype": step._fit_dtype}
    return {}


def restore_step(step: Any, state: dict[str, Any]) -> None:
    """Derive the private attributes of a fitted step, whose public ones are set."""
    name = type(step).__name__
    if name == "TfidfVectorizer":
        step._tfidf = state["transformer"]
    elif name == "SimpleImputer":
        step._fit_dtype = step._fill_dtype = np.dtype(state["fit_dtype"])
        if step.indicator_ is not None:
            step.indicator_._precomputed = True  # the imputer hands it a mask
    elif name == "MissingIndicator":
        step._n_features, step._precomputed = step.n_features_in_, False
    elif name == "TunedThresholdClassifierCV":
        step._curve_scorer = step._get_curve_scorer()
