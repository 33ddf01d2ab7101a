"""Checks that the parts of a loaded model fit together.

Compiled code does no bounds checking, so the shapes and indices in a file are verified before any
prediction uses them.
"""

import math
from typing import Any, get_args

import numpy as np
import scipy.sparse as sp
from sklearn.base import is_classifier, is_regressor

from widemargin.core.certificate import Certificate, Status
from widemargin.core.errors import ModelFileError
from widemargin.estimators.bases import PolynomialBasis
from widemargin.estimators.classifier_base import KernelClassifier
from widemargin.estimators.least_squares import KernelRegressor
from widemargin.estimators.linear import LinearSVC
from widemargin.estimators.linear_base import LinearEstimator
from widemargin.estimators.svm import SupportVectorMachine
from widemargin.estimators.validation import MOST_FEATURES
from widemargin.kernels.combined import CombinedKernel


def check_consistency(value: Any, state: dict[str, Any]) -> None:
    """Raise a ModelFileError unless `value`, just built from a file's `state`, is usable.

    The classes of `widemargin.app` check themselves, in a `_check_loaded` method.
    """
    if hasattr(value, "_check_loaded"):
        value._check_loaded()
    elif any(key.endswith("_") for key in state):
        _check_estimator(value, state)
    elif isinstance(value, Certificate):
        figures = value.primal, value.dual, value.kkt_violation, value.rounding
        are_numbers = all(isinstance(figure, int | float) for figure in figures)
        require(are_numbers and value.status in get_args(Status), "the certificate")


def require(is_consistent: Any, part: str) -> None:
    """Raise a ModelFileError that names the part. `load` puts the file's name in front."""
    if not is_consistent:
        raise ModelFileError(f"is damaged: {part} does not fit the rest.")


def _are_floats(array: Any, *shape: int) -> bool:
    """Whether this is a finite float64 array or sparse matrix of the given shape."""
    values = array.data if sp.issparse(array) else array
    return bool(array.shape == shape and array.dtype == np.float64 and np.isfinite(values).all())


def _are_indices(array: Any, count: int, limit: int) -> bool:
    """Whether this is a vector of `count` integers in [0, limit)."""
    return bool(
        array.shape == (count,)
        and array.dtype.kind == "i"
        and ((array >= 0) & (array < limit)).all()
    )


def _check_estimator(value: Any, state: dict[str, Any]) -> None:
    if isinstance(value, SupportVectorMachine | KernelRegressor | LinearEstimator):
        n_features = value.n_features_in_
        require(isinstance(n_features, int) and 0 < n_features <= MOST_FEATURES, "n_features_in_")
        require(isinstance(value.certificate_, Certificate), "the certificate")
        require(math.isfinite(getattr(value, "gamma_", 0)), "gamma_")
        if hasattr(value, "kernel_") or isinstance(getattr(value, "kernel", ""), CombinedKernel):
            _check_combined_kernel(value)
    if hasattr(value, "class_order_"):
        order, n_classes = value.class_order_, len(value.classes_)
        is_order = _are_indices(order, n_classes, n_classes) and len(set(order)) == n_classes
        require(is_order and len(set(value.classes_)) == n_classes, "the list of labels")
    if hasattr(value, "quantiles_") and isinstance(value, SupportVectorMachine):
        require(_are_floats(value.quantiles_, len(value.intercept_)), "quantiles_")
    if isinstance(value, SupportVectorMachine | LinearEstimator) and hasattr(value, "n_outputs_"):
        _check_many_outputs(value)
    elif isinstance(value, SupportVectorMachine):
        _check_kernel_svm(value)
    elif isinstance(value, KernelRegressor):
        vectors, weights, _ = state["expansion"]
        require(_are_floats(weights, *weights.shape[:2]) and weights.shape[1], "dual_coef_")
        _check_support_vectors(value, vectors, len(weights))
    elif isinstance(value, LinearEstimator):
        _check_linear_svm(value)
    elif isinstance(value, PolynomialBasis):
        # Loading enumerates the monomials, so their number must be bounded by the file's size.
        require(max(value.n_features_in_, value.degree) <= len(value.scales_) + 1000, "the basis")


def _check_combined_kernel(model: Any) -> None:
    require(isinstance(model.kernel, CombinedKernel), "kernel_")
    for part in model.kernel_._mapped(lambda part: part)._parts():
        columns, has_number = part.columns, not isinstance(part.gamma, str)
        is_within = _are_indices(columns, len(columns), model.n_features_in_)
        require(
            has_number and is_within and len(columns) and (np.diff(columns) > 0).all(), "kernel_"
        )


def _check_support_vectors(model: Any, vectors: Any, n_support: int) -> None:
    """Check rows of features or, for a precomputed kernel, indices of training rows."""
    check = _are_indices if model.kernel == "precomputed" else _are_floats
    require(check(vectors, n_support, model.n_features_in_), "the array of support vectors")


def _check_kernel_svm(model: SupportVectorMachine) -> None:
    """Check LIBSVM's layout, in which regression and one-class models count as two classes."""
    n_support = len(model.support_)
    n_classes, n_groups = 2, 1
    if isinstance(model, KernelClassifier):
        n_classes = n_groups = len(model.classes_)
        require(model.classes_.ndim == 1 and n_classes >= 1, "classes_")
        _check_sigmoids(model, math.comb(n_classes, 2))
    _check_support(model)
    sizes = model.n_support_
    require(_are_indices(sizes, n_groups, n_support + 1) and sizes.sum() == n_support, "n_support_")
    require(_are_floats(model.dual_coef_, n_classes - 1, n_support), "dual_coef_")
    require(_are_floats(model.intercept_, math.comb(n_classes, 2)), "intercept_")


def _check_support(model: Any) -> None:
    vectors = model.support_ if model.kernel == "precomputed" else model.support_vectors_
    _check_support_vectors(model, vectors, len(model.support_))


def _check_sigmoids(model: Any, n_functions: int) -> None:
    """Without probabilities a kernel classifier has empty arrays, and a `LinearSVC` has none."""
    if hasattr(model, "support_") or hasattr(model, "probA_"):
        count = n_functions if len(model.probA_) else 0
        require(all(_are_floats(each, count) for each in (model.probA_, model.probB_)), "probA_")


def _check_many_outputs(model: Any) -> None:
    """Check a model of a y with several columns, which has a row of coefficients for each."""
    count, may_have_many = model.n_outputs_, is_classifier(model) or is_regressor(model)
    is_own = may_have_many and not hasattr(model, "class_order_")
    require(is_own and isinstance(count, int) and count > 1, "n_outputs_")
    require(_are_floats(model.intercept_, count), "intercept_")
    if is_classifier(model):
        require(np.array_equal(model.classes_, np.arange(count)), "classes_")
        require(_are_floats(model.class_weight_, count, 2), "class_weight_")
        _check_sigmoids(model, count)
    if isinstance(model, LinearEstimator):
        require(_are_floats(model.coef_, count, model.n_features_in_), "coef_")
        return
    _check_support(model)
    require(_are_indices(model.n_support_, count, len(model.support_) + 1), "n_support_")
    require(_are_floats(model.dual_coef_, count, len(model.support_)), "dual_coef_")


def _check_linear_svm(model: LinearEstimator) -> None:
    output_shape = []
    if isinstance(model, LinearSVC):
        output_shape = [1 if len(model.classes_) == 2 else len(model.classes_)]
        _check_sigmoids(model, *output_shape)
    require(_are_floats(model.coef_, *output_shape, model.n_features_in_), "coef_")
    require(np.isfinite(np.broadcast_to(model.intercept_, output_shape or 1)).all(), "intercept_")
