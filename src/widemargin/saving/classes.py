"""The classes that a model file may hold, and the state that is saved for each.

The state is the constructor's parameters, the public fitted attributes and the extras of
`core/persistence.py`, so that a file outlives changes to the private attributes.
Loading constructs no class that is not listed here.
"""

import functools
import inspect
from pkgutil import resolve_name
from typing import Any

import numpy as np
from sklearn.base import BaseEstimator

from widemargin.core.certificate import Certificate
from widemargin.core.errors import ModelFileError
from widemargin.core.persistence import Persistent
from widemargin.core.text import quoted
from widemargin.estimators.bases import GaussianBasis, PolynomialBasis
from widemargin.estimators.classifiers import SVC, NuSVC
from widemargin.estimators.least_squares import BasisRegressor, KernelRegressor
from widemargin.estimators.linear import LinearSVC, LinearSVR
from widemargin.estimators.outliers import SVDD, OneClassSVM
from widemargin.estimators.regressors import SVR, NuSVR
from widemargin.interop.private_state import CONSTANT_PREDICTOR, extras_of_step, restore_step
from widemargin.kernels.combined import ColumnKernel, KernelProduct, KernelSum
from widemargin.saving.checks import check_consistency, require
from widemargin.search.searchcv import SearchCV

OWN_CLASSES = (
    *(SVC, NuSVC, SVR, NuSVR, OneClassSVM, LinearSVC, LinearSVR, KernelRegressor, BasisRegressor),
    *(PolynomialBasis, GaussianBasis, SearchCV, Certificate, SVDD),
    *(ColumnKernel, KernelSum, KernelProduct),
)
# Of each module, the classes that are imported only when one is saved or loaded. The application's
# belong to the layer above and need Arrow.
OTHER_CLASSES = {
    "sklearn.decomposition": "PCA TruncatedSVD",
    "sklearn.feature_extraction.text": (
        "CountVectorizer HashingVectorizer TfidfTransformer TfidfVectorizer"
    ),
    "sklearn.impute": "MissingIndicator SimpleImputer",
    "sklearn.model_selection": (
        "GroupKFold KFold LeaveOneGroupOut LeaveOneOut ShuffleSplit StratifiedGroupKFold "
        "StratifiedKFold StratifiedShuffleSplit TimeSeriesSplit TunedThresholdClassifierCV"
    ),
    "sklearn.multiclass": "OneVsRestClassifier",
    "sklearn.pipeline": "Pipeline",
    "sklearn.preprocessing": (
        "LabelBinarizer MaxAbsScaler MinMaxScaler Normalizer RobustScaler StandardScaler"
    ),
    "widemargin.app.io.values": "Habits",
    "widemargin.app.workflow.encoder": "Encoder",
    "widemargin.app.workflow.model": "TableModel",
    "widemargin.app.workflow.schema": "Column Schema",
}
# Where to find each class, under its name in the file.
CLASSES = {
    **{cls.__name__: f"widemargin:{cls.__name__}" for cls in OWN_CLASSES},
    **{n: f"{module}:{n}" for module, names in OTHER_CLASSES.items() for n in names.split()},
    "_ConstantPredictor": CONSTANT_PREDICTOR,
}
# The parameters that a state's `fitted_with` may give another value at the time of the fit.
KERNEL_PARAMETERS = {"kernel", "degree", "coef0", "tol"}


@functools.lru_cache  # a wide table has an object for each column
def class_named(name: str) -> Any:
    """Return the class that a model file means by this name, or None if it may hold no such."""
    return resolve_name(CLASSES[name]) if name in CLASSES else None


@functools.cache
def _parameter_names(name: str) -> list[str]:
    return list(inspect.signature(class_named(name)).parameters)


def state_of(value: Any) -> tuple[str, dict[str, Any]]:
    """Return the name of an object's class, and the state to save for it."""
    name = type(value).__name__
    if class_named(name) is not type(value):
        raise ModelFileError(
            f"Cannot save the function {getattr(value, '__name__', name)}: a model file holds no "
            'code. For a kernel, use a built-in one or "precomputed"; or use skops.'
            if callable(value)
            else f"Cannot save a {type(value).__module__}.{name}. A model file holds widemargin's "
            "estimators, and scikit-learn's pipelines, scalers, text vectorisers, SimpleImputer, "
            "PCA, OneVsRestClassifier and TunedThresholdClassifierCV. For others, use skops: "
            "skops.io.dump(model, path)."
        )
    state = {key: getattr(value, key) for key in _parameter_names(name)}
    if isinstance(state.get("random_state"), np.random.RandomState):
        state["random_state"] = None  # a generator's position means nothing in another process
    if isinstance(value, BaseEstimator):
        attributes = value._saved_attributes() if isinstance(value, Persistent) else vars(value)
        state |= {key: item for key, item in attributes.items() if key.endswith("_")}
    return name, state | (
        value._extras() if isinstance(value, Persistent) else extras_of_step(value)
    )


def rebuilt(name: str, state: dict[str, Any]) -> Any:
    """Construct an object from its saved state, check it, and derive its private attributes."""
    cls = class_named(name)
    if cls is None:
        raise ModelFileError(f"is damaged, or too new: it holds a {quoted(name)}.")
    names = _parameter_names(name)
    parameters = {key: item for key, item in state.items() if key in names}
    # The arrays must be checked against the kernel that will read them, which is that of the fit.
    fitted_with = state.get("fitted_with", {})
    require(set(fitted_with) <= KERNEL_PARAMETERS & set(parameters), "fitted_with")
    value = cls(**(parameters | fitted_with))
    fitted = {key: item for key, item in state.items() if key.endswith("_") and key[0] != "_"}
    vars(value).update(fitted)
    if fitted and hasattr(value, "_parameter_constraints"):
        value._validate_params()
    check_consistency(value, state)
    if fitted and isinstance(value, Persistent):
        value._restore(state)
    elif fitted:
        restore_step(value, state)
    vars(value).update({key: parameters[key] for key in fitted_with})
    return value
