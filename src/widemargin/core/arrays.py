"""Type aliases for the arrays that pass between layers, and small helpers to make them."""

import math
from collections.abc import Callable
from typing import Annotated, Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray


class ArrayLayout(NamedTuple):
    """What an entry point is compiled for. A dtype of None stands for float32 and float64."""

    dtype: type | None
    ndim: int = 1


Array: TypeAlias = NDArray[Any]
# Python code may use these for any number of dimensions. Compiled code takes them at their word.
Floats: TypeAlias = Annotated[NDArray[np.float64], ArrayLayout(np.float64)]
Floats2D: TypeAlias = Annotated[NDArray[np.float64], ArrayLayout(np.float64, 2)]
Singles: TypeAlias = Annotated[NDArray[np.float32], ArrayLayout(np.float32)]
Singles2D: TypeAlias = Annotated[NDArray[np.float32], ArrayLayout(np.float32, 2)]
Indices: TypeAlias = Annotated[NDArray[np.intp], ArrayLayout(np.intp)]
Indices2D: TypeAlias = Annotated[NDArray[np.intp], ArrayLayout(np.intp, 2)]
Mask: TypeAlias = Annotated[NDArray[np.bool_], ArrayLayout(np.bool_)]
Bytes: TypeAlias = Annotated[NDArray[np.uint8], ArrayLayout(np.uint8)]
UInt8s: TypeAlias = Annotated[NDArray[np.uint8], ArrayLayout(np.uint8)]
Int16s: TypeAlias = Annotated[NDArray[np.int16], ArrayLayout(np.int16)]
Int32s: TypeAlias = Annotated[NDArray[np.int32], ArrayLayout(np.int32)]
UInt64s: TypeAlias = Annotated[NDArray[np.uint64], ArrayLayout(np.uint64)]
# float32 or float64. `Annotated[T, np.float64]` fixes the choice for all the Reals inside T.
Reals: TypeAlias = Annotated[NDArray[Any], ArrayLayout(None)]
Reals2D: TypeAlias = Annotated[NDArray[Any], ArrayLayout(None, 2)]
# A float64 NumPy array or a SciPy CSR matrix. SciPy ships no types.
Matrix: TypeAlias = Any

EPS = float(np.finfo(np.float64).eps)
GOLDEN_RATIO = (1 + 5**0.5) / 2
MEGABYTE = 2**20
CACHE_LINE_BYTES = 64


def aligned(size: int, dtype: Any, allocate: Callable[..., Array] = np.empty) -> Array:
    """Allocate a 1-D array that starts on a cache line and shares no line with another array.

    A SIMD load at a multiple of its own size then never straddles two lines.
    `allocate` is `np.empty` or `np.zeros`.
    """
    padded = allocate(size + CACHE_LINE_BYTES, dtype)
    start = -padded.ctypes.data % CACHE_LINE_BYTES // padded.itemsize
    return padded[start : start + size]


def scattered_sample(size: int, count: int) -> Indices:
    """Return `count` numbers of range(size), or all, in an order whose every run is spread over it.

    It stands in for a random sample where results must repeat. It takes steps of about
    size / golden ratio, which give a low-discrepancy sequence.
    """
    step = int(size / GOLDEN_RATIO) + 1
    while math.gcd(step, size) != 1:
        step += 1
    return np.arange(min(count, size)) * step % size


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
