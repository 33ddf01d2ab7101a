"""The state that a model file holds of an object, and the object that a state gives.

Of our own objects that is the constructor's parameters, the public fitted attributes and the extras
of `core/persistence.py`, so that a file outlives changes to the private attributes. scikit-learn's
need their private ones too. Loading constructs no class that `allowed.py` does not list.
"""

import functools
import inspect
from pkgutil import resolve_name
from typing import Any

from sklearn.base import BaseEstimator

from widemargin.core.errors import ModelFileError
from widemargin.core.persistence import Persistent
from widemargin.core.text import quoted
from widemargin.interop.private_state import (
    OUTPUT_CONFIG,
    attributes_of_step,
    parameter_of,
    restore_step,
)
from widemargin.saving.allowed import CLASSES
from widemargin.saving.checks import check_consistency, require

# The parameters that a state's `fitted_with` may give another value at the time of the fit.
KERNEL_PARAMETERS = {"kernel", "degree", "coef0", "tol"}


@functools.lru_cache  # a wide table has an object for each column
def class_named(name: str) -> Any:
    """Return the class that a model file means by this name, or None if it may hold no such."""
    try:
        return resolve_name(CLASSES[name])
    except (KeyError, AttributeError):  # the second is for a class of a later scikit-learn
        return None


@functools.cache
def _parameter_names(name: str) -> list[str]:
    return list(inspect.signature(class_named(name)).parameters)


def _is_scikit_learns(cls: type) -> bool:
    return cls.__module__.startswith("sklearn.")


def state_of(value: Any) -> tuple[str, dict[str, Any]]:
    """Return the name of an object's class, and the state to save for it."""
    cls, name = type(value), type(value).__name__
    if class_named(name) is not cls:
        is_their_svm = cls.__module__.startswith("sklearn.svm")
        raise ModelFileError(
            f"Cannot save a {cls.__module__}.{name}. A model file holds widemargin's estimators, "
            "and scikit-learn's usual holders, searches, selectors and transformers. "
            + (
                "Convert the model first: widemargin.from_sklearn(model)."
                if is_their_svm
                else "For others, use skops: skops.io.dump(model, path)."
            )
        )
    state = {key: parameter_of(value, key) for key in _parameter_names(name)}
    if isinstance(value, BaseEstimator) and _is_scikit_learns(cls):
        return name, state | attributes_of_step(value)
    if isinstance(value, BaseEstimator):
        saved = value._saved_attributes() if isinstance(value, Persistent) else vars(value)
        state |= {key: saved[key] for key in saved if key.endswith("_") or key == OUTPUT_CONFIG}
    return name, state | (value._extras() if isinstance(value, Persistent) else {})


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
    if OUTPUT_CONFIG in state:
        setattr(value, OUTPUT_CONFIG, state[OUTPUT_CONFIG])
    # scikit-learn's defaults change, and one of another version's is no damage.
    if fitted and hasattr(value, "_parameter_constraints") and not _is_scikit_learns(cls):
        value._validate_params()
    check_consistency(value, state)
    if isinstance(value, Persistent):
        value._restore(state)
    elif _is_scikit_learns(cls):
        restore_step(value, state)
    vars(value).update({key: parameters[key] for key in fitted_with})
    return value
