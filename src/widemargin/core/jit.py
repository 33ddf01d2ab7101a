"""The decorators that mark code for compiling. The compiler is in `tools/widemargin_build`.

    compiled    an entry point, which Python calls. Compiled code may call it too.
    unit        the same, but only compiled code calls it
    subroutine  a function that is compiled as a part of each unit or entry point that calls it
    inlined     the same, copied into each caller: for small helpers and inner loops
    outlined    the same, never copied: for a loop that needs every SIMD register to itself
    one_of      a call of one of several units, which its first argument chooses by number
    callback    a Python function that compiled code calls
    record      a class whose instances compiled code passes by reference
    intrinsic   an operation that the compiler implements directly in LLVM IR

Compiled code is the subset of Python that Numba understands, without Numba's runtime. So it cannot
call `np.empty`. It takes its work arrays from an `Arena`, or from its caller.

A unit or an entry point has an object file of its own, so that large code is compiled only once.
It is compiled for its annotations, and accepts nothing else: int, float, bool, the C-contiguous
arrays of `core/arrays.py`, tuples and records of those, and any other class as an object to pass on
to callbacks. One whose annotations include `Reals` is compiled for float32 and for float64. An
entry point releases the GIL, and returns None, a number or a plain tuple of numbers.
"""

import inspect
import os
import threading
from collections.abc import Callable
from typing import Any, TypeVar, cast

import numpy as np

from widemargin.core.lazy import cached_property
from widemargin.core.machine_code import python_function

Function = TypeVar("Function", bound=Callable[..., Any])
Class = TypeVar("Class", bound=type)

RECORD_CLASSES: list[type] = []
CALLBACKS: list["Callback"] = []

# Held while machine code is loaded or compiled. A fork waits for it, since a child could not finish
# what another thread had begun.
_LOADING = threading.RLock()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=_LOADING.acquire, after_in_parent=_LOADING.release, after_in_child=_LOADING.release
    )


class Marked:
    """A function under one of the decorators."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self.__module__, self.__doc__ = function.__module__, function.__doc__
        self.function = function
        self.name = f"{function.__module__}.{function.__qualname__}"


class Subroutine(Marked):
    """Compiled code, which is compiled as a part of each unit that reaches it."""


class Inlined(Subroutine):
    """A subroutine whose body replaces each call."""


class Outlined(Subroutine):
    """A subroutine that stays a function, so that its callers' variables cost it no registers."""


class Intrinsic(Marked):
    """An operation with no Python body. The compiler has a function of the same name."""


class Unit(Marked):
    """Compiled code with an object file of its own."""

    def symbol(self, variant: int) -> str:
        """The name by which machine code calls it. Variant 0 is for float64, and 1 for float32."""
        return f"widemargin.unit.{self.name}.{variant}"


class EntryPoint(Unit):
    """A unit that Python calls. The first call loads its machine code."""

    def __call__(self, *arguments: Any) -> Any:
        return self._machine_code(*arguments)

    @cached_property
    def _machine_code(self) -> Callable[..., Any]:
        # This function's module has by now imported every callback that it can reach.
        with _LOADING:
            return python_function(self, {each.name: each for each in CALLBACKS})


class Choice(Marked):
    """A call of `units[number]` with the other arguments. The function gives only the signature."""

    def __init__(self, function: Callable[..., Any], units: list[Any]) -> None:
        super().__init__(function)
        self.units: list[Unit] = units


class Callback(Marked):
    """A Python function that compiled code calls, taking the GIL for as long as it runs.

    Its array arguments are views of the caller's memory, and must not outlive the call. An array
    that it returns must be kept alive by some Python object. If it raises, so does the entry point.
    """

    def __call__(self, *packed: Any) -> Any:
        return self.function(*map(_unpacked, self._annotations, packed))

    @cached_property
    def _annotations(self) -> list[Any]:
        return [each.annotation for each in inspect.signature(self.function).parameters.values()]


def _unpacked(annotation: Any, packed: Any) -> Any:
    """A callback's argument. Compiled code sends an array as (memory, dtype, shape)."""
    if hasattr(annotation, "_fields"):
        return annotation(*map(_unpacked, annotation.__annotations__.values(), packed))
    if type(packed) is tuple and type(packed[0]) is memoryview:
        memory, dtype, shape = packed
        return np.ndarray(shape, dtype, memory)
    return packed


def compiled(function: Function) -> Function:
    return cast(Function, EntryPoint(function))


def unit(function: Function) -> Function:
    return cast(Function, Unit(function))


def subroutine(function: Function) -> Function:
    return cast(Function, Subroutine(function))


def inlined(function: Function) -> Function:
    return cast(Function, Inlined(function))


def outlined(function: Function) -> Function:
    return cast(Function, Outlined(function))


def one_of(units: list[Any]) -> Callable[[Function], Function]:
    def mark(function: Function) -> Function:
        return cast(Function, Choice(function, units))

    return mark


def callback(function: Function) -> Function:
    CALLBACKS.append(Callback(function))
    return cast(Function, CALLBACKS[-1])


def intrinsic(function: Function) -> Function:
    return cast(Function, Intrinsic(function))


def record(cls: Class) -> Class:
    """Have compiled code pass this dataclass or NamedTuple by reference, like a C struct.

    Compiled code can assign to the fields of a dataclass. It can also make one, if the first field
    is the `Arena` that is to hold it. An entry point works on a copy of a record from Python.
    """
    RECORD_CLASSES.append(cls)
    return cls
