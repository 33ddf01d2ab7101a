"""Loads a unit's machine code, and has it compiled first if there is none."""

import ctypes
import functools
import pickle
import sys
from collections.abc import Callable
from contextlib import suppress
from typing import Any, NoReturn

import numpy as np
from llvmlite import binding as llvm

from widemargin.core.instruction_sets import refuse_unsupported_instruction_set
from widemargin.core.jit import CALLBACKS, EntryPoint, Unit
from widemargin.core.object_files import ObjectFile, cache_folder

# The names by which machine code refers to three Python objects.
ARRAY_CLASS_SYMBOL = "widemargin.ndarray"
TYPE_ERROR_SYMBOL = "widemargin.TypeError"
RAISE_SYMBOL = "widemargin.raise"
# CPython's flag for a C function that takes a tuple of arguments.
METH_VARARGS = 1


def python_function(entry: EntryPoint) -> Callable[..., Any]:
    """The entry point as a built-in function. Only one thread at a time may call this."""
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
    refuse_unsupported_instruction_set()
    file = ObjectFile(unit)
    for callee in file.dependencies.units:
        _load(callee)
    engine = _link(file.find() or _compile_and_keep(file))
    for symbol in map(unit.symbol, range(2)):
        if address := engine.get_function_address(symbol):
            llvm.add_symbol(symbol, address)
    return engine


def _compile_and_keep(file: ObjectFile) -> bytes:
    _announce_compilation()
    code = file.compile()
    with suppress(OSError):  # without a writable cache, the next process compiles again
        file.write(cache_folder(), code)
    return code


@functools.cache
def _announce_compilation() -> None:
    """Explain the wait, once per process and only on a terminal."""
    if sys.stderr is not None and sys.stderr.isatty():
        message = "widemargin: compiling for this processor, for about a minute. It is done once."
        print(message, file=sys.stderr)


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


@functools.cache
def _start_llvm() -> None:
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()


@functools.cache
def _define(symbol: str, target: object) -> None:
    llvm.add_symbol(symbol, id(target))


def _link(code: bytes) -> Any:
    """Put an object file in memory, with the addresses of all that it refers to."""
    _start_llvm()
    _define(ARRAY_CLASS_SYMBOL, np.ndarray)
    _define(TYPE_ERROR_SYMBOL, TypeError)
    _define(RAISE_SYMBOL, _raise_pickled)
    for each in CALLBACKS:
        _define(each.symbol, each)
    machine = llvm.Target.from_triple(llvm.get_process_triple()).create_target_machine(jit=True)
    empty = llvm.parse_assembly("")
    engine = llvm.create_mcjit_compiler(empty, machine, use_lmm=True)
    engine.remove_module(empty)  # an engine must start with a module, but would compile it
    engine.add_object_file(llvm.ObjectFileRef.from_data(code))
    engine.finalize_object()
    return engine
