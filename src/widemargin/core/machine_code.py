"""Finds a unit's machine code, or has it compiled, and loads it.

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
from widemargin.core.jit import CALLBACKS, EntryPoint, Unit

DIGEST_BYTES = hashlib.sha256().digest_size
# The names by which machine code refers to three Python objects.
ARRAY_CLASS_SYMBOL = "widemargin.ndarray"
TYPE_ERROR_SYMBOL = "widemargin.TypeError"
RAISE_SYMBOL = "widemargin.raise"
# CPython's flag for a C function that takes a tuple of arguments.
METH_VARARGS = 1

_LOCK = threading.RLock()


def python_function(entry: EntryPoint) -> Callable[..., Any]:
    """The entry point as a built-in function."""
    with _LOCK:
        address = _load(entry).get_function_address(entry.name)
    definition = _MethodDefinition(entry.name.encode(), address, METH_VARARGS)
    prototype = ctypes.PYFUNCTYPE(ctypes.py_object, ctypes.c_void_p, *[ctypes.py_object] * 2)
    new_function = prototype(("PyCFunction_NewEx", ctypes.pythonapi))
    # The function holds its `self` argument, and so keeps its definition alive.
    function: Callable[..., Any] = new_function(ctypes.addressof(definition), definition, __name__)
    return function


@functools.cache
def _load(unit: Unit) -> Any:
    """Load the unit and those that it calls, and return the LLVM engine that holds its code."""
    dependencies = Dependencies(unit)
    for callee in dependencies.units:
        _load(callee)
    engine = _link(object_code(unit, dependencies))
    for symbol in map(unit.symbol, range(2)):
        if address := engine.get_function_address(symbol):
            llvm.add_symbol(symbol, address)
    return engine


def object_code(unit: Unit, dependencies: Dependencies) -> bytes:
    """The unit's object file: from the cache, or else compiled now."""
    key = f"{llvm.get_process_triple()} {INSTRUCTION_SET} {dependencies.digest()}".encode()
    path = _cache_folder() / f"{unit.name}.o"
    code = _read(path, key)
    if code is None:
        _announce_compilation()
        from widemargin.core.compiler.build import compile_unit

        code = compile_unit(unit)
        _write(path, key, code)
    return code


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


def _link(code: bytes) -> Any:
    """Put an object file in memory, with the addresses of all that it refers to."""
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
    return engine
