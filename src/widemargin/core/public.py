"""Marks the public classes and functions."""

import copy
import functools
import inspect
from types import FunctionType
from typing import Any, TypeVar

Public = TypeVar("Public")


def public(value: Public) -> Public:
    """Say that it lives in `widemargin`, so that pickles and errors never name a private part."""
    value.__module__ = "widemargin"
    if isinstance(value, type):
        _adopt_methods(value)
    return value


def standard_class(cls: type) -> type:
    """scikit-learn's class for one of ours that only speeds it up, such as `RFE`; else `cls`."""
    base = cls.__base__
    is_namesake = base is not None and base.__name__ == cls.__name__
    return base if base and is_namesake and cls.__module__ == "widemargin" else cls


def _adopt_methods(cls: type) -> None:
    """Give the class its own copy of each public method that it inherits from a private class.

    Python's error for a wrong argument names the class that defined the method.
    """
    bases = [base for base in cls.__mro__[1:] if base.__module__.startswith("widemargin.")]
    for name in {name for base in bases for name in vars(base)} - set(vars(cls)):
        owner = next(base for base in cls.__mro__ if name in vars(base))
        if owner not in bases or (name.startswith("_") and name != "__init__"):
            continue
        method, qualified_name = vars(owner)[name], f"{cls.__name__}.{name}"
        if inspect.isfunction(method):
            setattr(cls, name, _renamed(method, qualified_name))
        elif inspect.isfunction(getattr(method, "fn", None)):  # under scikit-learn's `available_if`
            method = copy.copy(method)
            method.fn = _renamed(method.fn, qualified_name)
            setattr(cls, name, method)


def _renamed(function: Any, qualified_name: str) -> Any:
    parts = function.__globals__, function.__name__, function.__defaults__, function.__closure__
    twin: Any = functools.update_wrapper(FunctionType(function.__code__, *parts), function)
    twin.__kwdefaults__ = function.__kwdefaults__
    twin.__module__, twin.__qualname__ = "widemargin", qualified_name
    return twin
