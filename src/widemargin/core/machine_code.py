"""Finds an entry point in the package's shared library, and makes a Python function of it.

A wheel has one library for each instruction set. A checkout has none: there `widemargin_build`, in
the folder `tools`, builds what is called.
"""

import ctypes
import functools
import pickle
import sys
from collections.abc import Callable, Mapping
from contextlib import suppress
from importlib.util import find_spec
from pathlib import Path
from typing import Any, NoReturn

import numpy as np

from widemargin.core.instruction_sets import INSTRUCTION_SET, refuse_unsupported_instruction_set

# The library has a variable for each Python object that it needs, which is filled in here. These
# are the names of three, and each callback has its own.
OBJECT_PREFIX = "widemargin.object."
ARRAY_CLASS_SYMBOL = f"{OBJECT_PREFIX}ndarray"
TYPE_ERROR_SYMBOL = f"{OBJECT_PREFIX}TypeError"
RAISE_SYMBOL = f"{OBJECT_PREFIX}raise"
# CPython's flag for a C function that takes a tuple of arguments.
METH_VARARGS = 1


def library_name(suffix: str) -> str:
    return f"libwidemargin-{INSTRUCTION_SET.name}{suffix}"


SHIPPED_LIBRARY = (
    Path(__file__).parents[1]
    / "libraries"
    / library_name({"darwin": ".dylib", "win32": ".dll"}.get(sys.platform, ".so"))
)


def python_function(entry: Any, callbacks: Mapping[str, object]) -> Callable[..., Any]:
    """An `EntryPoint` as a built-in function. Only one thread at a time may call this.

    `callbacks` has, by name, every callback that the entry point can reach.
    """
    refuse_unsupported_instruction_set()
    library = _library_with(entry)
    _fill_in_objects(library, callbacks)
    address = ctypes.cast(library[entry.name], ctypes.c_void_p)
    definition = _MethodDefinition(entry.name.encode(), address, METH_VARARGS)
    prototype = ctypes.PYFUNCTYPE(ctypes.py_object, ctypes.c_void_p, *[ctypes.py_object] * 2)
    new_function = prototype(("PyCFunction_NewEx", ctypes.pythonapi))
    # The function holds its `self` argument, and so keeps its definition alive.
    function: Callable[..., Any] = new_function(ctypes.addressof(definition), definition, __name__)
    return function


@functools.cache
def _opened(path: Path) -> ctypes.CDLL:
    return ctypes.CDLL(str(path))


def _library_with(entry: Any) -> ctypes.CDLL:
    if SHIPPED_LIBRARY.exists():
        return _opened(SHIPPED_LIBRARY)
    if not find_spec("widemargin_build"):
        raise ImportError(
            f"This copy of widemargin lacks its machine code, {SHIPPED_LIBRARY}. Install it again "
            "with pip, which builds that. For a checkout that you will edit, use pip install -e."
        )
    from widemargin_build.checkout import library_for

    return _opened(library_for(entry))


def _fill_in_objects(library: ctypes.CDLL, callbacks: Mapping[str, object]) -> None:
    objects = {OBJECT_PREFIX + name: callback for name, callback in callbacks.items()}
    objects |= {ARRAY_CLASS_SYMBOL: np.ndarray, TYPE_ERROR_SYMBOL: TypeError, RAISE_SYMBOL: _raise}
    for symbol, value in objects.items():
        with suppress(ValueError):  # this library has no use for it
            ctypes.c_void_p.in_dll(library, symbol).value = id(value)


def _raise(description: bytes) -> NoReturn:
    """Raise what a `raise` statement in compiled code stands for. Numba stores it as a pickle."""
    error_class, arguments, _location = pickle.loads(description)
    raise error_class(*arguments or ())


class _MethodDefinition(ctypes.Structure):
    """CPython's PyMethodDef."""

    _fields_ = (
        ("name", ctypes.c_char_p),
        ("function", ctypes.c_void_p),
        ("flags", ctypes.c_int),
        ("doc", ctypes.c_char_p),
    )
