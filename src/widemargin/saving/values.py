"""Converts a model's state to JSON values and arrays, and back.

The state of our own objects is the constructor's parameters, the public fitted attributes and the
extras of `core/persistence.py`, so that a file outlives changes to the private attributes.
scikit-learn's need their private ones too.

Decoding reaches only the classes and functions that `allowed.py` lists, so a file cannot make it
run code of its own.
"""

import inspect
import math
from collections.abc import Callable
from functools import cache, partial
from typing import Any

import numpy as np
import scipy.sparse as sp
import scipy.stats
from sklearn.base import BaseEstimator
from sklearn.metrics import make_scorer
from sklearn.utils import Bunch

from widemargin.core.arrays import Array
from widemargin.core.errors import ModelFileError
from widemargin.core.persistence import Persistent
from widemargin.core.public import standard_class
from widemargin.core.text import quoted
from widemargin.interop.private_state import (
    OUTPUT_CONFIG,
    attributes_of_step,
    parameter_of,
    restore_step,
    scorer_arguments,
)
from widemargin.saving.allowed import DISTRIBUTIONS, class_named, function_named
from widemargin.saving.checks import check_consistency, require

# The parameters that a state's `fitted_with` may give another value at the time of the fit.
KERNEL_PARAMETERS = {"kernel", "degree", "coef0", "tol"}
# The types that a step's `dtype` may be, or by which it may choose columns, besides NumPy's own.
GENERAL_TYPES = {
    each.__name__: each for each in (float, int, object, str, np.floating, np.integer, np.number)
}


class StateEncoder:
    """Encodes values as JSON, and collects their arrays in `arrays`.

    None, booleans, finite numbers, strings and lists stand for themselves. Anything else becomes
    an object whose key is a tag, such as {"tuple": [...]}, or {"array": 3} for `arrays[3]`.
    """

    def __init__(self) -> None:
        self.arrays: list[Array] = []

    def encode(self, value: Any) -> Any:
        if isinstance(value, np.generic):
            value = value.item()
        if isinstance(value, float) and not math.isfinite(value):
            return {"float": repr(value)}
        if value is None or isinstance(value, bool | int | float | str):
            return value
        if isinstance(value, list | tuple | range):
            items = [self.encode(item) for item in value]
            return {"tuple": items} if isinstance(value, tuple) else items
        if isinstance(value, slice):
            return {"slice": self.encode([value.start, value.stop, value.step])}
        if isinstance(value, dict):
            pairs = [[self.encode(key), self.encode(item)] for key, item in value.items()]
            return {"bunch" if isinstance(value, Bunch) else "dict": pairs}
        if isinstance(value, np.ndarray) or sp.issparse(value):
            return self._encode_array(value)
        return self._encode_object(value)

    def _encode_object(self, value: Any) -> Any:
        if isinstance(value, np.random.RandomState):
            return None  # a generator's position means nothing in another process
        if type(value).__module__.startswith("pandas") and getattr(value, "ndim", 0) == 1:
            return self._encode_array(np.asarray(value))  # such as the names of some columns
        if tagged := _as_tagged(value):
            return {tagged[0]: self.encode(tagged[1])}
        name, state = _state_of(value)
        return {"class": name, "state": {key: self.encode(item) for key, item in state.items()}}

    def _encode_array(self, value: Any) -> Any:
        if sp.issparse(value):
            rows = value.tocsr().sorted_indices()
            parts = rows.data, rows.indices, rows.indptr, list(rows.shape), sp.isspmatrix(value)
            return {"sparse": [self.encode(part) for part in parts]}
        if np.ma.isMaskedArray(value):
            return {
                "masked": [
                    self._encode_array(value.filled(0)),
                    self._encode_array(np.ma.getmaskarray(value)),
                ]
            }
        if value.dtype.kind in "OT":
            return {"objects": self.encode(list(value))}
        self.arrays.append(value)
        return {"array": len(self.arrays) - 1}


def _as_tagged(value: Any) -> tuple[str, Any] | None:
    """The tag and the content for what a parameter can be, other than data or an estimator."""
    if isinstance(value, set | frozenset):
        return "set", sorted(value, key=repr)
    if isinstance(value, np.dtype):
        return "array_dtype", value.str
    if isinstance(value, type) and value in GENERAL_TYPES.values():
        return "type", value.__name__
    if isinstance(value, type) and (value is bool or issubclass(value, np.number | np.bool_)):
        return "dtype", np.dtype(value).name
    if isinstance(value, partial):
        return "partial", [value.func, value.args, value.keywords]
    if arguments := scorer_arguments(value):
        return "scorer", arguments
    if type(value).__module__.startswith("scipy.stats") and hasattr(value, "dist"):
        name = value.dist.name
        return ("distribution", [name, value.args, value.kwds]) if name in DISTRIBUTIONS else None
    return ("function", _function_name(value)) if hasattr(value, "__name__") else None


def _function_name(function: Any) -> str:
    name: str = function.__name__
    if function_named(name) is not function:
        raise ModelFileError(
            f"Cannot save the function {name}: a model file holds no code. For a kernel, use a "
            'built-in one or "precomputed"; or use skops.'
        )
    return name


class StateDecoder:
    """The inverse of `StateEncoder`. `read_array` returns the array with a given number."""

    def __init__(self, read_array: Callable[[int], Array]) -> None:
        self._decoders: dict[str, Callable[[Any], Any]] = {
            "float": float,
            "dtype": lambda name: np.dtype(name).type,
            "array_dtype": np.dtype,
            "type": GENERAL_TYPES.__getitem__,
            "function": _decode_function,
            "partial": lambda parts: partial(parts[0], *parts[1], **parts[2]),
            "scorer": lambda arguments: make_scorer(**arguments),
            "distribution": lambda parts: _decode_distribution(*parts),
            "set": frozenset,
            "bunch": lambda pairs: Bunch(**dict(pairs)),
            "tuple": tuple,
            "slice": lambda parts: slice(*parts),
            "dict": dict,
            "array": read_array,
            "objects": lambda items: np.fromiter(items, object),
            "masked": lambda parts: np.ma.MaskedArray(*parts[:2]),
            "sparse": lambda parts: _decode_sparse(*parts),
        }

    def decode(self, value: Any) -> Any:
        if isinstance(value, list):
            return [self.decode(item) for item in value]
        if not isinstance(value, dict):
            return value
        if "class" in value:
            return _rebuilt(
                value["class"], {key: self.decode(item) for key, item in value["state"].items()}
            )
        ((tag, content),) = value.items()
        return self._decoders[tag](self.decode(content))


def _decode_function(name: str) -> Any:
    if (function := function_named(name)) is None:
        raise ModelFileError(f"is damaged, or too new: it holds the function {quoted(name)}.")
    return function


def _decode_distribution(name: str, arguments: tuple[Any, ...], keywords: dict[str, Any]) -> Any:
    if name not in DISTRIBUTIONS:
        raise ModelFileError(f"is damaged, or too new: it holds the distribution {quoted(name)}.")
    return getattr(scipy.stats, name)(*arguments, **keywords)


def _decode_sparse(
    data: Array, indices: Array, indptr: Array, shape: list[int], is_matrix: bool
) -> Any:
    """Build a CSR matrix, and check its indices, which compiled code will trust."""
    rows = (sp.csr_matrix if is_matrix else sp.csr_array)((data, indices, indptr), tuple(shape))
    rows.check_format(full_check=True)
    if rows.ndim != 2 or (np.diff(rows.indptr) < 0).any() or not rows.has_canonical_format:
        raise ModelFileError("is damaged: a sparse matrix is out of order.")
    return rows


@cache
def _parameter_names(name: str) -> list[str]:
    return list(inspect.signature(class_named(name)).parameters)


def _is_scikit_learns(cls: type) -> bool:
    return cls.__module__.startswith("sklearn.")


def _state_of(value: Any) -> tuple[str, dict[str, Any]]:
    """Return the name of an object's class, and the state to save for it."""
    cls, name = standard_class(type(value)), type(value).__name__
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


def _rebuilt(name: str, state: dict[str, Any]) -> Any:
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
