"""What makes pickles and model files outlive changes to the package's private parts.

A pickle names only classes in the top-level `widemargin` namespace. Like a model file, it holds an
object's parameters, its fitted attributes and a few `extras`, under the version `FORMAT_VERSION`.
Everything else is derived from those when it is loaded.
"""

from importlib import import_module
from typing import Any, ClassVar, TypeVar

from widemargin.core.errors import ModelFileError

# Raise it with any change to what is saved, and convert older states on loading.
FORMAT_VERSION = 3
# A pickle's state is flat, because subclasses override `__getstate__` to remove entries by name.
VERSION_KEY, EXTRAS_KEY = "_widemargin_format", "_widemargin_extras"

Class = TypeVar("Class", bound=type)


class Persistent:
    """An object whose saved state is its attributes, less the derived ones, plus its extras."""

    # The attributes that are not saved, because `_restore` makes them again.
    _derived_attributes: ClassVar[tuple[str, ...]] = ()

    def _extras(self) -> dict[str, Any]:
        """What `_restore` needs besides the public attributes, as plain values and arrays."""
        return {}

    def _restore(self, extras: dict[str, Any]) -> None:
        """Make the derived attributes, once the saved ones are set. It may not be fitted."""

    def _saved_attributes(self) -> dict[str, Any]:
        derived = self._derived_attributes
        return {name: value for name, value in vars(self).items() if name not in derived}

    def __getstate__(self) -> dict[str, Any]:
        return {**self._saved_attributes(), VERSION_KEY: FORMAT_VERSION, EXTRAS_KEY: self._extras()}

    def __setstate__(self, state: dict[str, Any]) -> None:
        attributes = dict(state)
        version, extras = attributes.pop(VERSION_KEY, None), attributes.pop(EXTRAS_KEY, {})
        if version is not None and version > FORMAT_VERSION:
            raise ModelFileError(
                f"This pickle has format {version}, and this widemargin reads up to "
                f"{FORMAT_VERSION}. Upgrade widemargin."
            )
        vars(self).update(attributes)
        # A pickle of format 1 has no version. It has the derived attributes, which hold the extras.
        self._restore(self._extras() if version is None else extras)


def table_part(cls: Class) -> Class:
    """Have pickles name this private class through `TableModel`, by its name in a model file."""

    def reduce(self: Any) -> tuple[Any, ...]:
        new_part = import_module("widemargin").TableModel._new_part
        if isinstance(self, tuple):
            return new_part, (cls.__name__, *self)
        return new_part, (cls.__name__,), vars(self)

    cls.__reduce__ = reduce  # type: ignore[method-assign,assignment]
    return cls
