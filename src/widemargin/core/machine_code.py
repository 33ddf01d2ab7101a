"""Finds an entry point's machine code, or has it compiled, and loads it as a Python function.

The code is an object file, kept in the user's cache. The file starts with a digest of the code and
of all the source that went into it. So one that is damaged, stale or for another system does not
match, and is compiled again.
"""

import ctypes
import functools
import hashlib
import pickle
import sys
import threading
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any, NoReturn

import numpy as np
import platformdirs
from llvmlite import binding as llvm

from widemargin.core.atomic import atomic_output
from widemargin.core.dependencies import PACKAGE_FOLDER, Dependencies
from widemargin.core.instruction_sets import INSTRUCTION_SET
from widemargin.core.jit import CALLBACKS, EntryPoint

DIGEST_BYTES = hashlib.sha256().digest_size
# The names by which machine code refers to three Python objects.
ARRAY_CLASS_SYMBOL = "widemargin.ndarray"
TYPE_ERROR_SYMBOL = "widemargin.TypeError"
RAISE_SYMBOL = "widemargin.raise"
# CPython's flag for a C function that takes a tuple of arguments.
METH_VARARGS = 1

_LOCK = threading.RLock()


def load(entry: EntryPoint) -> Callable[..., Any]:
    """The entry point as a built-in function."""
    with _LOCK:
        source = Dependencies(entry).digest()
        key = f"{llvm.get_process_triple()} {INSTRUCTION_SET} {source}".encode()
        path = _cache_folder() / f"{entry.name}.o"
        code = _read(path, key)
        if code is None:
            _announce_compilation()
            from widemargin.core.compiler.build import object_code

            code = object_code(entry)
            _write(path, key, code)
        return _link(entry.name, code)


def _cache_folder() -> Path:
    """Each installation has its own, so that two versions do not keep replacing each other's."""
    installation = hashlib.sha256(bytes(PACKAGE_FOLDER)).hexdigest()[:16]
    return platformdirs.user_cache_path("widemargin") / installation / INSTRUCTION_SET.name


def _read(path: Path, key: bytes) -> bytes | None:
    """The file's code, if it is whole and was written with this key."""
    with suppress(OSError):
        content = path.read_bytes()
        digest, code = content[:DIGEST_BYTES], content[DIGEST_BYTES:]
        if digest == hashlib.sha256(key + code).digest():
            return code
    return None


def _write(path: Path, key: bytes, code: bytes) -> None:
    """Without a writable cache, the next process compiles again."""
    with suppress(OSError):
        path.parent.mkdir(parents=True, exist_ok=True)
        with atomic_output(path) as temporary:
            temporary.write_bytes(hashlib.sha256(key + code).digest() + code)


@functools.cache
def _announce_compilation() -> None:
    """Explain the wait, once per process and only on a terminal."""
    if sys.stderr is not None and sys.stderr.isatty():
        print("widemargin: compiling for this processor; later runs skip this.", file=sys.stderr)


def _raise_pickled(description: bytes) -> NoReturn:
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


def _link(name: str, code: bytes) -> Callable[..., Any]:
    """Load an object file, and return its function `name`."""
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    llvm.add_symbol(ARRAY_CLASS_SYMBOL, id(np.ndarray))
    llvm.add_symbol(TYPE_ERROR_SYMBOL, id(TypeError))
    llvm.add_symbol(RAISE_SYMBOL, id(_raise_pickled))
    for each in CALLBACKS:
        llvm.add_symbol(each.symbol, id(each))
    machine = llvm.Target.from_triple(llvm.get_process_triple()).create_target_machine(jit=True)
    engine = llvm.create_mcjit_compiler(llvm.parse_assembly(""), machine, use_lmm=True)
    engine.add_object_file(llvm.ObjectFileRef.from_data(code))
    engine.finalize_object()
    definition = _MethodDefinition(name.encode(), engine.get_function_address(name), METH_VARARGS)
    prototype = ctypes.PYFUNCTYPE(ctypes.py_object, ctypes.c_void_p, *[ctypes.py_object] * 2)
    new_function = prototype(("PyCFunction_NewEx", ctypes.pythonapi))
    # The function holds its `self` argument, and so keeps its definition and its code alive.
    function: Callable[..., Any] = new_function(
        ctypes.addressof(definition), (definition, engine), __name__
    )
    return function
