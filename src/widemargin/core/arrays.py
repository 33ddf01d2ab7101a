"""Type aliases for the arrays that pass between layers, and small helpers to make them."""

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
    """Return `array` as a C-contiguous, read-only array of `dtype`, copying only if it must.

    Numba compiles a function again for every layout and read-only flag of its arguments, so all
    arrays that come from the user are put in this one form.
    """
    view = np.ascontiguousarray(array, dtype).view()
    view.flags.writeable = False
    return view


def aligned(size: int, dtype: Any, allocate: Callable[..., Array] = np.empty) -> Array:
    """Allocate a 1-D array that starts on a cache line and shares no line with another array.

    A SIMD load at a multiple of its own size then never straddles two lines.
    `allocate` is `np.empty` or `np.zeros`.
    """
    padded = allocate(size + CACHE_LINE_BYTES, dtype)
    start = -padded.ctypes.data % CACHE_LINE_BYTES // padded.itemsize
    return padded[start : start + size]


def scattered_order(count: int) -> Indices:
    """Return a fixed permutation of range(count) whose every run is spread over the range.

    It stands in for a random shuffle where results must repeat. Indices are sorted by the
    fractional part of index * golden ratio, a low-discrepancy sequence.
    """
    return np.argsort(np.arange(count) * GOLDEN_RATIO % 1, kind="stable")


def round_up(count: int, multiple: int) -> int:
    return -(-count // multiple) * multiple


def union(size: int, *parts: Array) -> Indices:
    """Return the distinct values of index arrays, ascending. All must lie in range(size).

    Marking them in a mask is faster than the sort in `np.unique`.
    """
    used = np.zeros(size, np.bool_)
    for part in parts:
        used[part] = True
    return used.nonzero()[0]
