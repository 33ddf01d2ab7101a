"""Finds the parts of a model, such as its SVMs, inside whatever of scikit-learn's holds them."""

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
