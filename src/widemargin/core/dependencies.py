"""Everything in the source that an entry point's machine code depends on."""

import functools
import hashlib
import itertools
import sys
from pathlib import Path
from types import ModuleType
from typing import Any, get_args

import numpy as np

from widemargin.core.jit import RECORD_CLASSES, Marked, Subroutine, Unit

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
        self._modules: set[str] = set()
        self._constants: set[str] = set()
        self._seen: set[Any] = set()
        self._add(unit)
        self.units.remove(unit)
        self._add_globals(unit.function)

    def digest(self) -> str:
        """A hash of the files of those functions and classes, and of the constants that they read.

        Constants are compiled in, and may come from any file.
        """
        files = [Path(str(sys.modules[name].__file__)) for name in sorted(self._modules)]
        parts = [*map(_file_digest, (*_compiler_files(), *files)), *sorted(self._constants)]
        return hashlib.sha256("\n".join(parts).encode()).hexdigest()

    def _add(self, value: Any) -> None:
        """Add a function, a class or an annotation."""
        if not isinstance(value, Marked | type) or get_args(value):
            for part in get_args(value):
                self._add(part)
        elif value not in self._seen and (isinstance(value, Marked) or _is_structure(value)):
            self._seen.add(value)
            self._modules.add(value.__module__)
            definition = value.function if isinstance(value, Marked) else value
            for annotation in definition.__annotations__.values():
                self._add(annotation)
            if isinstance(value, Unit):
                self.units.append(value)
            elif isinstance(value, Subroutine):
                self._add_globals(value.function)

    def _add_globals(self, function: Any) -> None:
        """A name may also be an attribute of one of our modules, as in `cholesky.solve`."""
        names, namespaces = function.__code__.co_names, [function.__globals__]
        for value in map(function.__globals__.get, names):
            if isinstance(value, ModuleType) and value.__name__.startswith("widemargin."):
                namespaces.append(vars(value))
        for namespace, name in itertools.product(namespaces, names):
            value = namespace.get(name)
            if isinstance(value, int | float | tuple | np.generic):
                self._constants.add(f"{namespace['__name__']}.{name} = {value!r}")
            else:
                self._add(value)


def _is_structure(cls: Any) -> bool:
    """Whether compiled code can see the fields of this class."""
    return hasattr(cls, "_fields") or cls in RECORD_CLASSES


@functools.cache
def _compiler_files() -> list[Path]:
    return [path for pattern in COMPILER_FILES for path in sorted(PACKAGE_FOLDER.glob(pattern))]


@functools.cache
def _file_digest(path: Path) -> str:
    return hashlib.sha256(path.read_bytes()).hexdigest()
