"""Checks an estimator's parameters against its class's `_parameter_constraints`.

scikit-learn inspects the constructor and builds every constraint on each fit, which takes longer
than solving a small problem. Here that happens once for each class.
"""

import functools
import inspect
from typing import Any, NamedTuple

from sklearn.base import BaseEstimator
from sklearn.utils._param_validation import make_constraint, validate_parameter_constraints

# Stands for a parameter that is not set, and for a default that is missing or invalid.
_UNSET, _NO_DEFAULT = object(), object()


class _Parameter(NamedTuple):
    name: str
    valid_default: Any
    constraints: list[Any]


def check_parameters(estimator: Any) -> None:
    """Raise scikit-learn's `InvalidParameterError` for a value that no constraint allows."""
    if not _is_clearly_valid(estimator):
        estimator._validate_params()


def check_arguments(function: Any, arguments: dict[str, Any]) -> None:
    """The same for the arguments of one of scikit-learn's functions."""
    known = _constraints_of(function)
    if not all(_allows(known[name], value) for name, value in arguments.items() if name in known):
        listed = function._skl_parameter_constraints
        validate_parameter_constraints(listed, arguments, function.__name__)


@functools.cache
def _constraints_of(function: Any) -> dict[str, list[Any]]:
    listed = function._skl_parameter_constraints.items()
    return {name: list(map(make_constraint, own)) for name, own in listed if own != "no_validation"}


def _is_clearly_valid(estimator: Any) -> bool:
    parameters, values = _parameters_of(estimator.__class__), vars(estimator)
    if parameters is None or "_parameter_constraints" in values:
        return False
    for name, valid_default, constraints in parameters:
        value = values.get(name, _UNSET)
        if value is not valid_default and (value is _UNSET or not _allows(constraints, value)):
            return False
    return True


def _allows(constraints: list[Any], value: Any) -> bool:
    return any(constraint.is_satisfied_by(value) for constraint in constraints)


@functools.lru_cache(maxsize=256)
def _parameters_of(cls: Any) -> list[_Parameter] | None:
    """The constrained parameters, or None for a subclass that reads or checks them its own way."""
    methods = "get_params", "_validate_params"
    if any(getattr(cls, name) is not getattr(BaseEstimator, name) for name in methods):
        return None
    signature, parameters = inspect.signature(cls.__init__).parameters, []
    for name in cls._get_param_names():
        listed = cls._parameter_constraints.get(name, "no_validation")
        if listed != "no_validation":
            constraints, default = list(map(make_constraint, listed)), signature[name].default
            is_valid = _allows(constraints, default)
            parameters.append(_Parameter(name, default if is_valid else _NO_DEFAULT, constraints))
    return parameters
