"""The two decorators that compile our functions, and the disk cache behind them."""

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

Function = TypeVar("Function", bound=Callable[..., Any])

# Without its runtime, Numba code cannot allocate, and so counts no references to arrays.
# Those counts are atomic, and threads that share an array would fight over them.
OPTIONS = {"nogil": True, "error_model": "numpy", "_nrt": False, "no_cfunc_wrapper": True}


def compiled(function: Function) -> Function:
    """Compile a function that Python calls. It releases the GIL, and is cached on disk."""
    dispatcher = njit(**OPTIONS)(function)
    dispatcher._cache = _PackageCache(function)
    return cast(Function, dispatcher)


def inlined(function: Function) -> Function:
    """Compile a helper into each compiled function that calls it. Python cannot call it."""
    options = {**OPTIONS, "forceinline": True, "no_cpython_wrapper": True}
    return cast(Function, njit(pipeline_class=_HelperCompiler, **options)(function))


class _HelperLibrary(JITCodeLibrary):  # type: ignore[misc]
    """Keeps a helper as plain LLVM code for its callers to link.

    Numba would optimise each helper, and make machine code that nothing runs, at every level of
    calls. That is a third of the time to compile.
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
    def compile_extra(self, function: Any) -> Any:
        self.state.library = _HelperLibrary(self.state.targetctx.codegen(), function.__qualname__)
        return super().compile_extra(function)


class _PackageCache:
    """Numba's cache, without three of its faults.

    Numba's own misses a change to a callee in another file, raises where no folder is writable,
    and lets processes that compile two signatures at once write both to one file.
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
        """A cache with files of its own for this signature, processor and source.

        Numba unpickles an index before it looks at its stamp, so the index of another release,
        which may name modules that are gone, must never be opened.
        """
        cache = FunctionCache(self._function)
        key = signature, context.codegen().magic_tuple(), _source_digest()
        variant = _digest(repr(key).encode())
        name = f"{self._function.__name__}-{variant}-{sys.implementation.cache_tag}"
        cache._cache_file = IndexDataCacheFile(cache.cache_path, name, _source_digest())
        return cache


@functools.cache
def _source_digest() -> str:
    """A digest of every file with compiled code. Constants that it reads must live in one too."""
    sources = (path.read_bytes() for path in sorted(Path(__file__).parents[1].rglob("*.py")))
    marks = (b"@compiled", b"@inlined", b"from numba")
    return _digest(b"".join(text for text in sources if any(mark in text for mark in marks)))


def _digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:16]


@functools.cache
def _announce_compilation() -> None:
    if sys.stderr is not None and sys.stderr.isatty():
        print("widemargin: compiling for this processor; later runs skip this.", file=sys.stderr)
