"""Everything in the source that a unit's machine code depends on.

It is read off the functions as they were imported, and not off their files. So an edit to a
comment, or to another function in the same file, rebuilds nothing.
"""

import functools
import hashlib
import inspect
import itertools
from importlib import metadata
from pathlib import Path
from types import CodeType, ModuleType
from typing import Any, get_args

import numpy as np

from widemargin.core import arena, simd
from widemargin.core.jit import RECORD_CLASSES, Choice, Marked, Subroutine, Unit

# The types of the global values that are compiled into a function.
CONSTANT_TYPES = int, float, str, bytes, tuple, type, np.generic, np.ndarray


class Dependencies:
    """Follows the global names and the annotations of a unit, and of all that is compiled into it.

    Attributes
    ----------
    units : list
        The other units that it calls. Only their signatures are compiled into it.
    """

    def __init__(self, unit: Unit) -> None:
        self.units: list[Unit] = []
        self._seen: set[Any] = {unit}
        self._facts: set[str] = set()
        self._follow(unit, has_body=True)

    @property
    def n_definitions(self) -> int:
        """The functions and classes that it reaches: a rough measure of its time to compile."""
        return len(self._seen)

    def digest(self) -> str:
        """A hash of those functions and classes, of their constants, and of the compiler."""
        return short_digest(_compiler_digest(), *sorted(self._facts))

    def _follow(self, definition: Any, has_body: bool) -> None:
        reached, signature = _in_signature(definition)
        self._facts.add(signature)
        if has_body:
            in_body, facts = _in_body(definition)
            reached = reached + in_body
            self._facts.update(facts)
        if isinstance(definition, Choice):
            reached = reached + definition.units
            self._facts.add(f"{definition.name} {[unit.name for unit in definition.units]}")
        for each in reached:
            if each not in self._seen:
                self._seen.add(each)
                if isinstance(each, Unit):
                    self.units.append(each)
                self._follow(each, has_body=isinstance(each, Subroutine))


def short_digest(*parts: str) -> str:
    return hashlib.sha256("\n".join(parts).encode()).hexdigest()[:20]


@functools.cache
def _in_signature(definition: Any) -> tuple[list[Any], str]:
    """The structures that a function's signature or a class's fields name, and all that as text."""
    annotated = definition.function if isinstance(definition, Marked) else definition
    named = [each for value in annotated.__annotations__.values() for each in _definitions(value)]
    kind = type(definition).__name__, definition in RECORD_CLASSES
    name = f"{annotated.__module__}.{annotated.__qualname__}"
    return named, f"{kind} {name}{inspect.signature(annotated)} {annotated.__annotations__}"


@functools.cache
def _in_body(marked: Marked) -> tuple[list[Any], list[str]]:
    """The functions and structures that a function uses, and as text its code and its globals.

    A name may also be an attribute of one of our modules, as in `cholesky.solve`.
    """
    code, namespaces = marked.function.__code__, [marked.function.__globals__]
    for value in map(namespaces[0].get, code.co_names):
        if isinstance(value, ModuleType) and value.__name__.startswith("widemargin."):
            namespaces.append(vars(value))
    definitions, facts = [], [f"{marked.name}: {_code_text(code, marked.__doc__)}"]
    for namespace, name in itertools.product(namespaces, code.co_names):
        value = namespace.get(name)
        if isinstance(value, (Marked, *CONSTANT_TYPES)):
            facts.append(f"{namespace['__name__']}.{name} = {_constant_text(value)}")
        definitions += _definitions(value)
    return definitions, facts


def _code_text(code: CodeType, docstring: str | None) -> str:
    constants = [
        _code_text(each, None) if isinstance(each, CodeType) else repr(each)
        for each in code.co_consts
        if each is not docstring or docstring is None
    ]
    return f"{code.co_code.hex()} {code.co_names} {code.co_varnames} {constants}"


def _constant_text(value: Any) -> str:
    """NumPy's own `repr` rounds, and follows the program's print options."""
    if isinstance(value, Marked):
        return value.name
    if isinstance(value, np.generic | np.ndarray):
        return f"{value.dtype} {value.tolist()!r}"
    if isinstance(value, tuple):
        return f"{type(value).__name__}({', '.join(map(_constant_text, value))})"
    return repr(value)


def _definitions(value: Any) -> list[Any]:
    """The value if it is a marked function or a structure; or those in an annotation's parts."""
    if isinstance(value, Marked) or (isinstance(value, type) and _is_structure(value)):
        return [value]
    return [each for part in get_args(value) for each in _definitions(part)]


def _is_structure(cls: Any) -> bool:
    """Whether compiled code can see the fields of this class."""
    return hasattr(cls, "_fields") or cls in RECORD_CLASSES


@functools.cache
def _compiler_digest() -> str:
    """Of what decides how any function is compiled."""
    folder = Path(__file__).parent
    files = [folder / "targets.py", *sorted(folder.glob("compiler/*.py"))]
    allocation = Dependencies(arena.allocate)  # type: ignore[arg-type]
    return short_digest(
        *(path.read_text("utf-8") for path in files),
        *map(metadata.version, ("numba", "llvmlite")),
        *sorted(allocation._facts),  # the compiler's own code for a new array calls it
        # The code reads fields of Python objects, whose header is larger in a free-threaded build.
        f"{object.__basicsize__} {simd.REGISTER_BYTES} {simd.SQUARE_BYTES}",
    )
