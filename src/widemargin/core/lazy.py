"""Attributes that are computed when they are first read."""

import threading
from collections.abc import Callable, Hashable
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


class Memo:
    """Values by key. Each is made by the first thread that asks, while the others wait for it."""

    def __init__(self) -> None:
        self._lock, self._values = threading.RLock(), dict[Hashable, Any]()

    def get(self, key: Hashable, make: Callable[[], Any]) -> Any:
        with self._lock:
            if key not in self._values:
                self._values[key] = make()
            return self._values[key]

    def clear(self) -> None:
        self._values.clear()
