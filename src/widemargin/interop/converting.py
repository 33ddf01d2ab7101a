"""`to_sklearn` and `from_sklearn`, which swap the SVMs in a model for the other library's."""

import copy
import inspect
from collections.abc import Callable
from importlib import import_module
from typing import Any

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.model_selection import GridSearchCV
from sklearn.utils.validation import check_is_fitted

from widemargin.core.certificate import UNKNOWN_CERTIFICATE
from widemargin.core.public import public, standard_class
from widemargin.estimators.subclassing import SVM_MODULE
from widemargin.estimators.svm import SupportVectorMachine
from widemargin.interop.outputs import as_holder
from widemargin.interop.parts import find_parts
from widemargin.interop.patching import SVM_NAMES
from widemargin.interop.plain_sums import exported_attributes, parameters_of_fit
from widemargin.interop.private_state import read_kernel_svm, write_kernel_svm
from widemargin.search.searchcv import SearchCV

SCIKIT_LEARN_KERNELS = "linear", "poly", "rbf", "sigmoid", "precomputed"
# The fitted attributes that both libraries store alike, where a model has them.
LINEAR_ATTRIBUTES = """
    classes_ coef_ feature_names_in_ intercept_ n_features_in_ n_iter_
""".split()  # noqa: SIM905
KERNEL_ATTRIBUTES = """
    class_weight_ classes_ dual_coef_ feature_names_in_ fit_status_ intercept_ n_features_in_
    n_iter_ shape_fit_ support_ support_vectors_
""".split()  # noqa: SIM905


@public
def to_sklearn(model: Any) -> Any:
    """Return a copy of a fitted model that is made of scikit-learn's classes alone.

    `model` is one of the seven SVMs, or anything of scikit-learn's that holds them, such as a
    pipeline. A `SearchCV` becomes a `GridSearchCV`, and an SVM of several columns of y becomes a
    `OneVsRestClassifier` or a `MultiOutputRegressor`. The copy predicts the same, and its pickle
    loads without widemargin. A part that scikit-learn lacks raises a ValueError that names it.
    """
    converted = _with_parts_replaced(model, _is_ours, _as_theirs)
    while wrappers := list(find_parts(converted, _is_our_wrapper, set())):
        for wrapper in wrappers:
            wrapper.__class__ = standard_class(type(wrapper))
    return converted


@public
def from_sklearn(model: Any) -> Any:
    """Return a copy of a fitted model, with each of scikit-learn's SVMs in it replaced by ours.

    Nothing is fitted again, so `certificate_` has the status "unknown". `verify` can check it.
    """
    return _with_parts_replaced(model, _is_their_svm, _as_ours)


def _is_ours(value: Any) -> bool:
    """Subclasses count, so that they are refused and not passed over."""
    classes = standard_class(type(value)).__mro__
    return any(cls.__module__.partition(".")[0] == "widemargin" for cls in classes)


def _is_our_wrapper(value: Any) -> bool:
    return standard_class(type(value)) is not type(value)


def _is_their_svm(value: Any) -> bool:
    return not _is_ours(value) and any(cls.__module__ == SVM_MODULE for cls in type(value).__mro__)


def _with_parts_replaced(
    model: Any, is_part: Callable[[Any], bool], convert: Callable[[Any], Any]
) -> Any:
    if not any(find_parts(model, lambda value: _is_ours(value) or _is_their_svm(value), set())):
        raise TypeError(f"Expected an SVM or a model that holds one, and got {_name_of(model)}.")
    if isinstance(model, BaseEstimator):
        check_is_fitted(model)
    return _copy_with(model, is_part, convert)


def _copy_with(value: Any, is_part: Callable[[Any], bool], convert: Callable[[Any], Any]) -> Any:
    # `deepcopy` takes whatever its memo has under an object's id as that object's copy.
    memo = {id(part): convert(part) for part in find_parts(value, is_part, set())}
    for array in find_parts(
        value, np.ma.isMaskedArray, set(memo)
    ):  # whose own copy ignores the memo
        memo[id(array)] = np.ma.MaskedArray(copy.deepcopy(array.data, memo), array.mask.copy())
    return copy.deepcopy(value, memo)


def _name_of(value: Any) -> str:
    return type(value).__name__


def _counterpart(svm: Any, source: str, target: str) -> Any:
    """The class of the same name in the module `target`. A subclass has code that would be lost."""
    name = _name_of(svm)
    if name not in SVM_NAMES or type(svm) is not getattr(import_module(source), name):
        cure = "Export it as ONNX" if name == "TableModel" else "Keep it as it is"
        raise ValueError(
            f"Cannot convert a {name}: only {', '.join(SVM_NAMES)} are in both libraries. {cure}."
        )
    return getattr(import_module(target), name)


def _with_parameters(cls: Any, parameters: dict[str, Any]) -> Any:
    """An instance with those of the parameters that it has."""
    names = inspect.signature(cls).parameters
    return cls(**{name: value for name, value in parameters.items() if name in names})


def _copy_attributes(source: dict[str, Any], target: Any) -> None:
    names = KERNEL_ATTRIBUTES if "kernel" in source else LINEAR_ATTRIBUTES
    vars(target).update(copy.deepcopy({name: source[name] for name in names if name in source}))


def _as_theirs(ours: Any) -> Any:
    if type(ours) is SearchCV:
        return _as_grid_search(ours)
    cls = _counterpart(ours, "widemargin", SVM_MODULE)
    if hasattr(ours, "n_outputs_"):
        return as_holder(ours, _as_theirs)
    if hasattr(ours, "predict_proba") and not hasattr(cls, "predict_proba"):
        raise ValueError(
            "scikit-learn has no probabilities for a LinearSVC. Drop them with "
            "set_params(probability=False), or export the model as ONNX."
        )
    theirs = _with_parameters(cls, _their_parameters(ours))
    kernel = getattr(theirs, "kernel", "linear")
    if not callable(kernel) and str(kernel) not in SCIKIT_LEARN_KERNELS:
        raise ValueError(
            f"scikit-learn has no {kernel!r} kernel. Fit with one of "
            f"{', '.join(SCIKIT_LEARN_KERNELS)}, or keep the model as it is."
        )
    if isinstance(ours, SupportVectorMachine) and ours.__sklearn_is_fitted__():
        attributes = exported_attributes(ours)
        _copy_attributes(attributes, theirs)
        write_kernel_svm(theirs, ours, attributes["n_support_"])
    else:
        _copy_attributes(vars(ours), theirs)
    return theirs


def _their_parameters(ours: Any) -> dict[str, Any]:
    """Those of the fit, less each value that scikit-learn refuses or warns of."""
    ours_alone = {"cache_size": None, "intercept_scaling": None, "probability": False}
    if not isinstance(ours, SupportVectorMachine):
        ours_alone["max_iter"] = -1  # type: ignore[assignment]
    return {
        name: value
        for name, value in parameters_of_fit(ours).items()
        if name not in ours_alone or value != ours_alone[name]
    }


def _as_grid_search(search: SearchCV) -> Any:
    """An automatic grid becomes the list of the cells that it tried."""
    state = _copy_with(dict(vars(search)), _is_ours, _as_theirs)
    if search.param_grid is None:
        cells = state.get("cv_results_", {}).get("params", [])
        state["param_grid"] = [{name: [cell[name]] for name in cell} for cell in cells]
    grid_search = _with_parameters(GridSearchCV, state)
    vars(grid_search).update({name: state[name] for name in state if name.endswith("_")})
    return grid_search


def _as_ours(theirs: Any) -> Any:
    parameters = theirs.get_params()
    if parameters.get("probability") == "deprecated":
        parameters["probability"] = False
    ours = _with_parameters(_counterpart(theirs, SVM_MODULE, "widemargin"), parameters)
    if "intercept_" not in vars(theirs):
        return ours
    _copy_attributes(vars(theirs), ours)
    ours.certificate_ = UNKNOWN_CERTIFICATE
    extras: dict[str, Any] = {}
    if hasattr(ours, "kernel"):
        attributes, extras = read_kernel_svm(theirs)
        vars(ours).update(attributes)
    ours._restore(extras)
    return ours
