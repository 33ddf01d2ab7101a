"""All that widemargin knows of the private attributes of scikit-learn's fitted estimators.

scikit-learn may change these in any release, so the tests run on the lowest version that we
support and on the newest.
"""

import functools
from typing import Any

import numpy as np
import scipy.sparse as sp
from sklearn.base import is_classifier, is_outlier_detector
from sklearn.metrics import get_scorer, get_scorer_names
from sklearn.metrics._scorer import _Scorer
from sklearn.model_selection._search import BaseSearchCV
from sklearn.utils import _safe_indexing

from widemargin.core.arrays import Array, Floats
from widemargin.diagnostics.functions import dense

# What `OneVsRestClassifier` holds for a label that is the same in all rows.
CONSTANT_PREDICTOR = "sklearn.multiclass:_ConstantPredictor"
# By module, the classes that a model file may hold and that no public module exports.
PRIVATE_CLASSES = {
    "sklearn.calibration": "_CalibratedClassifier _SigmoidCalibration _TemperatureScaling",
    "sklearn.model_selection._search_successive_halving": """
        HalvingGridSearchCV HalvingRandomSearchCV
    """,
    "sklearn.multiclass": "_ConstantPredictor",
}
# Where `set_output` keeps its choice.
OUTPUT_CONFIG = "_sklearn_output_config"
# The attributes that `_derive_attributes` makes again, a cache, and what only a fit would read.
NOT_SAVED = {
    "scorer_",
    "_curve_scorer",
    "f_",
    "_stop_words_id",
    "_metadata_request",
    "_skl_callbacks",
}
# Model files up to format 2 had names of their own for these.
FORMAT_2_NAMES = {
    ("TfidfVectorizer", "transformer"): "_tfidf",
    ("SimpleImputer", "fit_dtype"): "_fit_dtype",
}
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


def parameter_of(value: Any, name: str) -> Any:
    """A parameter of the constructor. A repeated splitter keeps some of its own in a dict."""
    return value.cvargs[name] if name in vars(value).get("cvargs", ()) else getattr(value, name)


def attributes_of_step(step: Any) -> dict[str, Any]:
    """The fitted and the private attributes of one of scikit-learn's estimators."""
    return {
        name: value
        for name, value in vars(step).items()
        if (name.endswith("_") or name.startswith("_")) and name not in NOT_SAVED
    }


def restore_step(step: Any, state: dict[str, Any]) -> None:
    """Set the private attributes of one of scikit-learn's objects, whose public ones are set."""
    for key, value in state.items():
        name = FORMAT_2_NAMES.get((type(step).__name__, key), key)
        if name.startswith("_") and not hasattr(type(step), name):  # no method can be replaced
            vars(step)[name] = value
    if any(name.endswith("_") for name in state):
        _derive_attributes(step)


def _derive_attributes(step: Any) -> None:
    """Make those that are NOT_SAVED, and those that an earlier format or scikit-learn lacks."""
    name, attributes = type(step).__name__, vars(step)
    if isinstance(step, BaseSearchCV):
        scorer = step._get_scorers()[0]
        step.scorer_ = getattr(scorer, "_scorers", scorer)  # for several metrics, a dict of them
    elif name == "TunedThresholdClassifierCV":
        step._curve_scorer = step._get_curve_scorer()
    elif name == "IsotonicRegression":
        step._build_f(step.X_thresholds_, step.y_thresholds_)
    elif name == "SimpleImputer":
        step._fit_dtype = np.dtype(step._fit_dtype)
        attributes.setdefault("_fill_dtype", step._fit_dtype)
        if step.indicator_ is not None:
            step.indicator_._precomputed = True  # the imputer hands it a mask
    elif name == "MissingIndicator":
        attributes.setdefault("_n_features", step.n_features_in_)
        attributes.setdefault("_precomputed", False)


def scorer_arguments(scorer: Any) -> dict[str, Any] | None:
    """The arguments with which `make_scorer` makes this object, or None if it does not."""
    if type(scorer) is not _Scorer:
        return None
    return {
        "score_func": scorer._score_func,
        "response_method": scorer._response_method,
        "greater_is_better": scorer._sign > 0,
        **scorer._kwargs,
    }


@functools.cache
def named_metrics() -> dict[str, Any]:
    """The function behind each of scikit-learn's named scorers, by the function's name."""
    metrics = (get_scorer(name)._score_func for name in get_scorer_names())
    return {metric.__name__: metric for metric in metrics}
