"""Converts a model's state to JSON values and arrays, and back.

Decoding constructs only the classes that `classes.py` lists, so a file cannot make it run code.
"""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
import scipy.sparse as sp

from widemargin.core.arrays import Array
from widemargin.core.errors import ModelFileError
from widemargin.saving.classes import rebuilt, state_of

# What a step's parameter `dtype` may be.
NUMBER_TYPES = bool, int, float, np.bool_, np.int32, np.int64, np.float32, np.float64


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
            return {"dict": [[self.encode(key), self.encode(item)] for key, item in value.items()]}
        if isinstance(value, np.ndarray) or sp.issparse(value):
            return self._encode_array(value)
        if isinstance(value, np.dtype) or (isinstance(value, type) and value in NUMBER_TYPES):
            return {"dtype": np.dtype(value).name}
        name, state = state_of(value)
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


class StateDecoder:
    """The inverse of `StateEncoder`. `read_array` returns the array with a given number."""

    def __init__(self, read_array: Callable[[int], Array]) -> None:
        self._decoders: dict[str, Callable[[Any], Any]] = {
            "float": float,
            "dtype": lambda name: np.dtype(name).type,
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
            return rebuilt(
                value["class"], {key: self.decode(item) for key, item in value["state"].items()}
            )
        ((tag, content),) = value.items()
        return self._decoders[tag](self.decode(content))


def _decode_sparse(
    data: Array, indices: Array, indptr: Array, shape: list[int], is_matrix: bool
) -> Any:
    """Build a CSR matrix, and check its indices, which compiled code will trust."""
    rows = (sp.csr_matrix if is_matrix else sp.csr_array)((data, indices, indptr), tuple(shape))
    rows.check_format(full_check=True)
    if rows.ndim != 2 or (np.diff(rows.indptr) < 0).any() or not rows.has_canonical_format:
        raise ModelFileError("is damaged: a sparse matrix is out of order.")
    return rows
