"""Attributes that are computed when they are first read."""

from collections.abc import Callable
from typing import Any, Generic, TypeVar

Value = TypeVar("Value")


class cached_property(Generic[Value]):
    """Like that of `functools`, but with no lock. Threads that race each compute the value.

    Python 3.11's holds one lock for all instances. If a process forks while another thread holds
    it, the child waits for that lock for ever.
    """

    def __init__(self, method: Callable[[Any], Value]) -> None:
        self._method, self.__doc__ = method, method.__doc__

    def __get__(self, instance: Any, _owner: type | None = None) -> Value:
        if instance is None:
            return self  # type: ignore[return-value]
        value: Value = vars(instance).setdefault(self._method.__name__, self._method(instance))
        return value
