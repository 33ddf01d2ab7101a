"""The two decorators that compile functions with Numba, and the disk cache behind them.

`compiled` marks an entry point that Python calls, and `inlined` a helper of such functions.
Neither kind can allocate: the caller passes in every output and work array.
"""

import copy
import functools
import hashlib
import sys
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any, TypeVar, cast

from numba import njit
from numba.core.caching import FunctionCache, IndexDataCacheFile
from numba.core.codegen import JITCodeLibrary
from numba.core.compiler import Compiler

Decorated = TypeVar("Decorated", bound=Callable[..., Any])

# "_nrt": False turns Numba's runtime off. Compiled code then cannot allocate, and keeps no
# reference counts of arrays. Those are atomic, so threads that share an array would contend.
NUMBA_OPTIONS = {"nogil": True, "error_model": "numpy", "_nrt": False, "no_cfunc_wrapper": True}


def compiled(function: Decorated) -> Decorated:
    """Compile a function that Python calls. It releases the GIL, and is cached on disk."""
    dispatcher = njit(**NUMBA_OPTIONS)(function)
    dispatcher._cache = _PackageCache(function)
    return cast(Decorated, dispatcher)


def inlined(function: Decorated) -> Decorated:
    """Compile a helper into each compiled function that calls it. Python cannot call it."""
    options = {**NUMBA_OPTIONS, "forceinline": True, "no_cpython_wrapper": True}
    return cast(Decorated, njit(pipeline_class=_HelperCompiler, **options)(function))


class _HelperLibrary(JITCodeLibrary):  # type: ignore[misc]
    """Keeps an inlined helper as unoptimised LLVM IR, for its callers to link.

    By default Numba optimises each helper and emits machine code for it that nothing runs, at
    every level of calls. That takes a third of the compile time.
    """

    def _optimize_final_module(self) -> None:
        pass

    def _finalize_final_module(self) -> None:
        self._finalized = True

    @property
    def codegen(self) -> Any:
        codegen = copy.copy(self._codegen)
        codegen.set_env = lambda *_: None  # there is no machine code to give an environment
        return codegen


class _HelperCompiler(Compiler):  # type: ignore[misc]
    """Numba's usual pipeline, compiling into a `_HelperLibrary`."""

    def compile_extra(self, function: Any) -> Any:
        self.state.library = _HelperLibrary(self.state.targetctx.codegen(), function.__qualname__)
        return super().compile_extra(function)


class _PackageCache:
    """A replacement for Numba's disk cache that avoids three of its faults.

    Numba's cache misses a change to a callee in another file, raises where no folder is writable,
    and lets two processes that compile different signatures at once write to the same file.
    """

    cache_path = None

    def __init__(self, function: Callable[..., Any]) -> None:
        self._function = function

    def load_overload(self, signature: Any, context: Any) -> Any:
        context.refresh()
        result = None
        with suppress(OSError, RuntimeError):
            result = self._cache_for(signature, context).load_overload(signature, context)
        if result is None:
            _announce_compilation()
        return result

    def save_overload(self, signature: Any, result: Any) -> None:
        with suppress(OSError, RuntimeError):
            self._cache_for(signature, result.target_context).save_overload(signature, result)

    def _cache_for(self, signature: Any, context: Any) -> Any:
        """Return a Numba cache whose files belong to this signature, processor and source alone.

        Numba unpickles an index before it checks its stamp, so the index of another release, which
        may name modules that do not exist, must never be opened.
        """
        cache = FunctionCache(self._function)
        key = signature, context.codegen().magic_tuple(), _source_digest()
        variant = _digest(repr(key).encode())
        name = f"{self._function.__name__}-{variant}-{sys.implementation.cache_tag}"
        cache._cache_file = IndexDataCacheFile(cache.cache_path, name, _source_digest())
        return cache


@functools.cache
def _source_digest() -> str:
    """Return a hash of every source file that holds compiled code, and of all of `core`.

    Numba freezes global constants into the code, so a constant that compiled code reads must be
    defined in one of these files. Otherwise a change to it would leave stale code in the cache.
    """
    core = Path(__file__).parent
    marks = (b"@compiled", b"@inlined", b"from numba")
    sources = []
    for path in sorted(core.parent.rglob("*.py")):
        text = path.read_bytes()
        if path.parent == core or any(mark in text for mark in marks):
            sources.append(text)
    return _digest(b"".join(sources))


def _digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:16]


@functools.cache
def _announce_compilation() -> None:
    """Explain the wait, once per process and only on a terminal."""
    if sys.stderr is not None and sys.stderr.isatty():
        print("widemargin: compiling for this processor; later runs skip this.", file=sys.stderr)
