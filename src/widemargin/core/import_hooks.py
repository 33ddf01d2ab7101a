"""Acts on another library's module once it has been imported, without importing it."""

import sys
from collections.abc import Callable
from importlib import import_module
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

Action = Callable[[ModuleType], object]


def when_imported(name: str, action: Action) -> None:
    """Call `action` with the module of this name: now if it is imported, and else once it is."""
    if name in sys.modules:
        action(import_module(name))  # which waits for another thread that is still importing it
        return
    _FINDER.waiting.setdefault(name, []).append(action)
    if _FINDER not in sys.meta_path:
        sys.meta_path.insert(0, _FINDER)


class _Finder:
    """Lets Python's other finders find a module that is waited for, and wraps their loader."""

    def __init__(self) -> None:
        self.waiting: dict[str, list[Action]] = {}

    def find_spec(self, name: str, *place: Any) -> ModuleSpec | None:
        others = (
            [each for each in sys.meta_path if each is not self] if name in self.waiting else []
        )
        for finder in others:
            if spec := finder.find_spec(name, *place):
                spec.loader = _Loader(spec.loader)  # type: ignore[assignment]
                return spec
        return None


class _Loader:
    def __init__(self, loader: Any) -> None:
        self._loader = loader

    def __getattr__(self, name: str) -> Any:
        return getattr(self._loader, name)

    def exec_module(self, module: Any) -> None:
        module.__loader__ = module.__spec__.loader = self._loader
        self._loader.exec_module(module)
        for action in _FINDER.waiting.pop(module.__name__, ()):
            action(module)


_FINDER = _Finder()
