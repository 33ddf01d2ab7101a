"""The classes that a model file may hold, and the state that is kept of each.

That state is parameters and public attributes, so that a file outlives changes to the private ones.
"""

import inspect
from typing import Any

import numpy as np
import scipy.sparse as sp
from sklearn import model_selection, preprocessing
from sklearn.base import BaseEstimator
from sklearn.pipeline import Pipeline

from widemargin.app.io.values import Habits
from widemargin.app.workflow.encoder import Encoder
from widemargin.app.workflow.model import TableModel
from widemargin.app.workflow.schema import Column, Schema
from widemargin.core.certificate import Certificate
from widemargin.core.errors import ModelFileError
from widemargin.core.text import quoted
from widemargin.estimators.base import SupportVectorMachine
from widemargin.estimators.bases import GaussianBasis, PolynomialBasis
from widemargin.estimators.classifiers import SVC, NuSVC
from widemargin.estimators.least_squares import BasisRegressor, KernelRegressor
from widemargin.estimators.linear import LinearSVC, LinearSVR
from widemargin.estimators.outliers import OneClassSVM
from widemargin.estimators.regressors import SVR, NuSVR
from widemargin.prediction.decision import DecisionFunction
from widemargin.saving.checks import check_consistency
from widemargin.search.searchcv import SearchCV

OURS = SVC, NuSVC, SVR, NuSVR, OneClassSVM, LinearSVC, LinearSVR, KernelRegressor, BasisRegressor
PARTS = (
    PolynomialBasis,
    GaussianBasis,
    SearchCV,
    Encoder,
    TableModel,
    Schema,
    Column,
    Habits,
    Certificate,
)
SCALERS = "StandardScaler", "MinMaxScaler", "MaxAbsScaler", "RobustScaler", "Normalizer"
SPLITTERS = "KFold", "StratifiedKFold", "GroupKFold", "StratifiedGroupKFold", "TimeSeriesSplit"
SHUFFLERS = "ShuffleSplit", "StratifiedShuffleSplit", "LeaveOneOut", "LeaveOneGroupOut"
CLASSES: dict[str, Any] = {
    **{kind.__name__: kind for kind in (*OURS, *PARTS, Pipeline)},
    **{name: getattr(preprocessing, name) for name in SCALERS},
    **{name: getattr(model_selection, name) for name in SPLITTERS + SHUFFLERS},
}
# Fitted attributes that are made again from the others.
DERIVED = "scorer_", "monomials_"


def state_of(value: Any) -> tuple[str, dict[str, Any]]:
    name = type(value).__name__
    if CLASSES.get(name) is not type(value):
        raise ModelFileError(
            f"Cannot save the function {getattr(value, '__name__', name)}: a model file holds no "
            'code. For a kernel, use a built-in one or "precomputed"; or use pickle.'
            if callable(value)
            else f"Cannot save a {type(value).__module__}.{name}. A model file holds widemargin's "
            f"estimators, Pipeline, splitters, and {', '.join(SCALERS)}. For others, use pickle."
        )
    state = {key: getattr(value, key) for key in inspect.signature(type(value)).parameters}
    if isinstance(state.get("random_state"), np.random.RandomState):
        state["random_state"] = None  # a generator's position means nothing in another process
    if isinstance(value, BaseEstimator):
        state |= {k: v for k, v in vars(value).items() if k.endswith("_") and k not in DERIVED}
    if isinstance(value, SupportVectorMachine) and hasattr(value, "_squared_norms"):
        state["squared_norms"] = value._squared_norms
    if isinstance(value, KernelRegressor) and hasattr(value, "certificate_"):
        own = value._decision
        state["expansion"] = own.vectors, own.weights.toarray(), own.tol
    return name, state


def rebuilt(name: str, state: dict[str, Any]) -> Any:
    if name not in CLASSES:
        raise ModelFileError(f"is damaged, or too new: it holds a {quoted(name)}.")
    parameters = inspect.signature(CLASSES[name]).parameters
    value = CLASSES[name](**{key: item for key, item in state.items() if key in parameters})
    fitted = {key: item for key, item in state.items() if key.endswith("_") and key[0] != "_"}
    vars(value).update(fitted)
    if fitted and hasattr(value, "_parameter_constraints"):
        value._validate_params()
    check_consistency(value, state)
    if fitted:
        _derive(value, state)
    return value


def _derive(value: Any, state: dict[str, Any]) -> None:
    if isinstance(value, SupportVectorMachine):
        value._restore()
        if "squared_norms" in state:
            value._squared_norms = state["squared_norms"]
    elif isinstance(value, KernelRegressor):
        vectors, weights, tol = state["expansion"]
        rest = sp.csc_array(weights), np.zeros(weights.shape[1]), float(tol), False
        value._decision = DecisionFunction(value._built_in_kernel(), vectors, *rest)
    elif isinstance(value, PolynomialBasis):
        value._fit_monomials()
    elif isinstance(value, SearchCV):
        scorer = value._get_scorers()[0]
        value.scorer_ = getattr(scorer, "_scorers", scorer)
