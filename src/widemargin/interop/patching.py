"""`patch_sklearn`, which puts our classes in `sklearn.svm` for code that imports them itself.

That code may save its models with skops, or with MLflow, which uses skops by default. skops loads
scikit-learn's SVMs without being told to trust them, so under the patch it does the same for ours.
"""

import functools
import inspect
import sys
from importlib import import_module
from typing import Any

import joblib
from joblib.parallel import BACKENDS, LokyBackend

from widemargin.core.import_hooks import when_imported
from widemargin.core.public import public
from widemargin.estimators.subclassing import SVM_MODULE
from widemargin.interop.parts import find_parts

SVM_NAMES = "SVC", "NuSVC", "SVR", "NuSVR", "OneClassSVM", "LinearSVC", "LinearSVR"
# All the classes of ours that a fitted SVM is made of, as skops names them.
SVM_TYPES = tuple(f"widemargin.{name}" for name in (*SVM_NAMES, "Certificate"))
SKOPS_DEFAULTS_MODULE = "skops.io._trusted_types"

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


def _update_skops_defaults(module: Any) -> None:
    """Have our SVMs among the types that skops trusts, for as long as the patch is in place.

    skops lists what it finds in `sklearn.svm` when it is imported, so the patch may also have
    hidden scikit-learn's own SVMs from it.
    """
    trusted = getattr(module, "SKLEARN_ESTIMATOR_TYPE_NAMES", [])
    theirs = [f"{SVM_MODULE}.{name}" for name in SVM_NAMES]
    others = [name for name in trusted if name not in (*theirs, *SVM_TYPES)]
    trusted[:] = [*others, *theirs, *(SVM_TYPES if _replaced else ())]  # other modules hold it


def _wrap_mlflow(module: Any) -> None:
    if getattr(save := module.save_model, "func", None) is not _save_with_our_types:
        module.save_model = functools.wraps(save)(functools.partial(_save_with_our_types, save))


def _save_with_our_types(save: Any, /, *arguments: Any, **options: Any) -> Any:
    """MLflow stores the types to trust beside a model, so that it also loads without the patch."""
    if _replaced and "skops_trusted_types" in inspect.signature(save).parameters:
        call = inspect.signature(save).bind(*arguments, **options).arguments
        if ours := _our_types_in(call["sk_model"]):
            call["skops_trusted_types"] = [*(call.get("skops_trusted_types") or ()), *ours]
            return save(**call)
    return save(*arguments, **options)


def _our_types_in(model: Any) -> list[str]:
    """Those of SVM_TYPES that a model holds."""
    svms = find_parts(model, lambda part: _type_name(part) in SVM_TYPES, set())
    names = {_type_name(part) for svm in svms for part in (svm, *vars(svm).values())}
    return [name for name in SVM_TYPES if name in names]


def _type_name(value: Any) -> str:
    return f"{type(value).__module__}.{type(value).__name__}"


@public
def patch_sklearn() -> None:
    """Make `sklearn.svm` give our seven SVMs and `l1_min_c`, here and in joblib's workers.

    Call it before importing a library that uses them: a name that was already imported from
    `sklearn.svm` keeps its meaning. `widemargin run script.py` does so for a whole script.
    Until `unpatch_sklearn`, skops and MLflow trust those SVMs as they do scikit-learn's.
    """
    if _replaced:
        return
    svm, ours = import_module("sklearn.svm"), import_module("widemargin")
    replacements = {name: getattr(ours, name) for name in (*SVM_NAMES, "l1_min_c")}
    _replaced.update({name: getattr(svm, name) for name in replacements}, loky=BACKENDS["loky"])
    vars(svm).update(replacements)
    joblib.register_parallel_backend("loky", _PatchingBackend)
    when_imported(SKOPS_DEFAULTS_MODULE, _update_skops_defaults)
    when_imported("mlflow.sklearn", _wrap_mlflow)


@public
def unpatch_sklearn() -> None:
    """Undo `patch_sklearn`. Models and names that were made under it stay ours."""
    if _replaced:
        joblib.register_parallel_backend("loky", _replaced.pop("loky"))
        vars(import_module("sklearn.svm")).update(_replaced)
        _replaced.clear()
        _update_skops_defaults(sys.modules.get(SKOPS_DEFAULTS_MODULE))
