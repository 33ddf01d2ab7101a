"""Everything in the source that an entry point's machine code depends on."""

import functools
import hashlib
import itertools
from pathlib import Path
from types import ModuleType
from typing import Any, get_args

import numpy as np

from widemargin.core.jit import RECORD_CLASSES, Marked, Subroutine, Unit, file_digest, module_digest

PACKAGE_FOLDER = Path(__file__).parents[1]
# These decide how any function is compiled.
COMPILER_FILES = "core/arena.py", "core/arrays.py", "core/jit.py", "core/compiler/*.py"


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
        self._constants: set[str] = set()
        self._follow(unit, has_body=True)

    @property
    def n_definitions(self) -> int:
        """The functions and classes that it reaches: a rough measure of its time to compile."""
        return len(self._seen)

    def digest(self) -> str:
        """A hash of the files of those functions and classes, and of the constants that they read.

        Constants are compiled in, and may come from any file.
        """
        modules = map(module_digest, sorted({each.__module__ for each in self._seen}))
        parts = [*map(file_digest, _compiler_files()), *modules, *sorted(self._constants)]
        return hashlib.sha256("\n".join(parts).encode()).hexdigest()

    def _follow(self, definition: Any, has_body: bool) -> None:
        reached = _in_annotations(definition)
        if has_body:
            in_body, constants = _in_body(definition)
            reached = reached + in_body
            self._constants.update(constants)
        for each in reached:
            if each not in self._seen:
                self._seen.add(each)
                if isinstance(each, Unit):
                    self.units.append(each)
                self._follow(each, has_body=isinstance(each, Subroutine))


@functools.cache
def _in_annotations(definition: Any) -> list[Any]:
    """The structures that a function's signature or a class's fields name."""
    annotated = definition.function if isinstance(definition, Marked) else definition
    return [each for value in annotated.__annotations__.values() for each in _definitions(value)]


@functools.cache
def _in_body(marked: Marked) -> tuple[list[Any], list[str]]:
    """The functions and structures that a function uses, and its constants with their values.

    A name may also be an attribute of one of our modules, as in `cholesky.solve`.
    """
    names, namespaces = marked.function.__code__.co_names, [marked.function.__globals__]
    for value in map(namespaces[0].get, names):
        if isinstance(value, ModuleType) and value.__name__.startswith("widemargin."):
            namespaces.append(vars(value))
    definitions, constants = [], []
    for namespace, name in itertools.product(namespaces, names):
        value = namespace.get(name)
        if isinstance(value, int | float | tuple | np.generic):
            constants.append(f"{namespace['__name__']}.{name} = {value!r}")
        elif value is not None:
            definitions += _definitions(value)
    return definitions, constants


def _definitions(value: Any) -> list[Any]:
    """The value if it is a marked function or a structure; or those in an annotation's parts."""
    if isinstance(value, Marked) or (isinstance(value, type) and _is_structure(value)):
        return [value]
    return [each for part in get_args(value) for each in _definitions(part)]


def _is_structure(cls: Any) -> bool:
    """Whether compiled code can see the fields of this class."""
    return hasattr(cls, "_fields") or cls in RECORD_CLASSES


@functools.cache
def _compiler_files() -> list[Path]:
    return [path for pattern in COMPILER_FILES for path in sorted(PACKAGE_FOLDER.glob(pattern))]
