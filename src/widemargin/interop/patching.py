"""`patch_sklearn`, which puts our classes in `sklearn.svm` for code that imports them itself."""

from collections.abc import Iterator
from contextlib import contextmanager
from importlib import import_module
from typing import Any

import joblib
from joblib.parallel import BACKENDS, LokyBackend

from widemargin.core.public import public

SVM_NAMES = "SVC", "NuSVC", "SVR", "NuSVR", "OneClassSVM", "LinearSVC", "LinearSVR"

# What the patch has replaced in `sklearn.svm`, and joblib's back end under the key "loky".
_replaced: dict[str, Any] = {}


class _PatchingBackend(LokyBackend):  # type: ignore[misc]
    """joblib's worker processes import everything anew, so each must begin with the patch.

    joblib replaces the workers that it keeps whenever their initialiser changes.
    """

    def configure(self, *arguments: Any, **options: Any) -> int:
        options = getattr(self, "backend_kwargs", {}) | options
        own = options.get("initializer"), options.get("initargs", ())
        options |= {"initializer": _start_worker, "initargs": own}
        return int(super().configure(*arguments, **options))


def _start_worker(initializer: Any, arguments: tuple[Any, ...]) -> None:
    patch_sklearn()
    if initializer:
        initializer(*arguments)


@public
def patch_sklearn() -> None:
    """Make `sklearn.svm` give our seven SVMs and `l1_min_c`, here and in joblib's workers.

    Call it before importing a library that uses them: a name that was already imported from
    `sklearn.svm` keeps its meaning. `widemargin run script.py` does so for a whole script.
    """
    if _replaced:
        return
    svm, ours = import_module("sklearn.svm"), import_module("widemargin")
    replacements = {name: getattr(ours, name) for name in (*SVM_NAMES, "l1_min_c")}
    _replaced.update({name: getattr(svm, name) for name in replacements}, loky=BACKENDS["loky"])
    vars(svm).update(replacements)
    joblib.register_parallel_backend("loky", _PatchingBackend)


@public
def unpatch_sklearn() -> None:
    """Undo `patch_sklearn`. Models and names that were made under it stay ours."""
    if _replaced:
        joblib.register_parallel_backend("loky", _replaced.pop("loky"))
        vars(import_module("sklearn.svm")).update(_replaced)
        _replaced.clear()


@contextmanager
def unpatched() -> Iterator[None]:
    """For importing a library that must know scikit-learn's own classes."""
    was_patched = bool(_replaced)
    unpatch_sklearn()
    try:
        yield
    finally:
        if was_patched:
            patch_sklearn()
