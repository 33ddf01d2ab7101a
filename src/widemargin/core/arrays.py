"""Names for the array types that pass between layers."""

from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

Array: TypeAlias = NDArray[Any]
Floats: TypeAlias = NDArray[np.float64]
Indices: TypeAlias = NDArray[np.intp]
Mask: TypeAlias = NDArray[np.bool_]
# A float64 NumPy array or a SciPy CSR matrix. SciPy ships no types.
Matrix: TypeAlias = Any

EPS = float(np.finfo(np.float64).eps)
GOLDEN_RATIO = (1 + 5**0.5) / 2
MEGABYTE = 2**20
CACHE_LINE_BYTES = 64


def read_only(array: Array, dtype: Any) -> Array:
    """A contiguous view that cannot be written to.

    Numba compiles again for every layout and read-only flag, so users' arrays all take this form.
    """
    view = np.ascontiguousarray(array, dtype).view()
    view.flags.writeable = False
    return view


def aligned(size: int, dtype: Any, allocate: Callable[..., Array] = np.empty) -> Array:
    """An array that starts on a cache line and shares none, so that no vector straddles two."""
    spare = allocate(size + CACHE_LINE_BYTES, dtype)
    start = -spare.ctypes.data % CACHE_LINE_BYTES // spare.itemsize
    return spare[start : start + size]


def scattered_order(count: int) -> Indices:
    """A fixed permutation of range(count), any run of which is spread evenly over the range."""
    return np.argsort(np.arange(count) * GOLDEN_RATIO % 1, kind="stable")


def round_up(count: int, multiple: int) -> int:
    return -(-count // multiple) * multiple


def union(size: int, *parts: Array) -> Indices:
    """The distinct values of index arrays within range(size), ascending. Sorting is slower."""
    used = np.zeros(size, np.bool_)
    for part in parts:
        used[part] = True
    return used.nonzero()[0]
