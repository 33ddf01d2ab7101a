"""Finds the parts of a model, such as its SVMs or its columns, inside scikit-learn's holders."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from sklearn.base import BaseEstimator


def find_parts(value: Any, is_part: Callable[[Any], bool], seen: set[int]) -> Iterator[Any]:
    """Yield the outermost parts that are in `value`, or are `value`."""
    if id(value) in seen:
        return
    seen.add(id(value))
    if is_part(value):
        yield value
    else:
        for child in _children(value):
            yield from find_parts(child, is_part, seen)


def _children(value: Any) -> list[Any]:
    if isinstance(value, list | tuple):
        return list(value)
    if isinstance(value, dict):
        return list(value.values())
    if isinstance(value, np.ndarray):
        return list(np.asarray(value).flat) if value.dtype == object else []
    is_holder = isinstance(value, BaseEstimator) or type(value).__module__.startswith("sklearn.")
    return list(getattr(value, "__dict__", {}).values()) if is_holder else []


def selected_positions(step: Any, selection: Any) -> Any:
    """The column numbers that a `ColumnTransformer` means by names, numbers, a mask or a slice."""
    names = {name: at for at, name in enumerate(getattr(step, "feature_names_in_", []))}
    width = step.n_features_in_
    if not isinstance(selection, slice):
        selection = [names.get(each, each) for each in np.atleast_1d(selection).tolist()]
    elif isinstance(selection.start, str) or isinstance(selection.stop, str):
        selection = slice(names.get(selection.start), names.get(selection.stop, width) + 1)
    return np.arange(width)[selection]


def is_scikit_learns_svm(estimator: Any) -> bool:
    return type(estimator).__module__.startswith("sklearn.svm.")
