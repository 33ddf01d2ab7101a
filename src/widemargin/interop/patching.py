"""`patch_sklearn`: our SVMs, and our ways to loop over them, for code that imports scikit-learn's.

That code may save its models with skops, or with MLflow, which uses skops by default. skops loads
scikit-learn's SVMs without being told to trust them, so under the patch it does the same for ours.
"""

import functools
import inspect
import sys
from collections.abc import Callable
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
WRAPPER_NAMES = """
    CalibratedClassifierCV GridSearchCV MultiOutputClassifier MultiOutputRegressor
    OneVsRestClassifier RandomizedSearchCV RFE RFECV
""".split()  # noqa: SIM905
FUNCTION_NAMES = """
    cross_val_predict cross_val_score cross_validate permutation_test_score validation_curve
""".split()  # noqa: SIM905
SKOPS_DEFAULTS_MODULE = "skops.io._trusted_types"

# For each attribute that the patch has set: its owner, its name, and its value before, if any.
_replaced: list[tuple[Any, str, Any]] = []


class _PatchingBackend(LokyBackend):  # type: ignore[misc]
    """joblib's worker processes import everything anew, so each must begin with the patch.

    joblib replaces the workers that it keeps whenever their initialiser changes.
    """

    replaced: Any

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


def _replace(owner: Any, name: str, value: Any) -> None:
    _replaced.append((owner, name, vars(owner).get(name)))
    setattr(owner, name, value)


def _for_our_svms(ours: Callable[..., Any], theirs: Callable[..., Any]) -> Callable[..., Any]:
    """scikit-learn's function, which hands over to ours where that gives the same and is faster."""
    from widemargin.search.faster import holds_our_svm

    known = set(inspect.signature(ours).parameters)

    @functools.wraps(theirs)
    def function(*arguments: Any, **options: Any) -> Any:
        estimator = arguments[0] if arguments else options.get("estimator")
        is_ours = holds_our_svm(estimator) and set(options) <= known and not options.get("verbose")
        return (ours if is_ours else theirs)(*arguments, **options)

    function.__module__ = "sklearn.model_selection"  # where pickle finds it
    return function


@public
def patch_sklearn() -> None:
    """Make scikit-learn use our SVMs, and loop over them as we do, here and in joblib's workers.

    `sklearn.svm` then gives our seven SVMs and `l1_min_c`. Around one of them, scikit-learn's
    searches, cross-validation functions, `CalibratedClassifierCV`, one-vs-rest and multi-output
    wrappers, `RFE` and `RFECV` work as our versions of those do. They stay scikit-learn's classes,
    and with any other estimator they run its own code.

    Call it before importing a library that uses them: an SVM or a function that was already
    imported keeps its meaning. `widemargin run script.py` does so for a whole script.
    Until `unpatch_sklearn`, skops and MLflow trust those SVMs as they do scikit-learn's.
    """
    from widemargin.search.faster import OWN_METHODS

    if _replaced:
        return
    ours, selection = import_module("widemargin"), import_module("sklearn.model_selection")
    # Their modules import scikit-learn's SVMs, so they are loaded first.
    wrappers = [getattr(ours, name) for name in WRAPPER_NAMES]
    for name in (*SVM_NAMES, "l1_min_c"):
        _replace(import_module("sklearn.svm"), name, getattr(ours, name))
    _replace(import_module("sklearn.calibration"), "LinearSVC", ours.LinearSVC)  # its default
    for name in FUNCTION_NAMES:
        _replace(selection, name, _for_our_svms(getattr(ours, name), getattr(selection, name)))
    for wrapper in wrappers:
        for name in OWN_METHODS[wrapper]:
            _replace(wrapper.__base__, name, vars(wrapper)[name])
    _PatchingBackend.replaced = BACKENDS["loky"]
    joblib.register_parallel_backend("loky", _PatchingBackend)
    when_imported(SKOPS_DEFAULTS_MODULE, _update_skops_defaults)
    when_imported("mlflow.sklearn", _wrap_mlflow)


@public
def unpatch_sklearn() -> None:
    """Undo `patch_sklearn`. Models and names that were made under it stay ours."""
    if not _replaced:
        return
    joblib.register_parallel_backend("loky", _PatchingBackend.replaced)
    while _replaced:
        owner, name, value = _replaced.pop()
        if value is None:  # the class had inherited it
            delattr(owner, name)
        else:
            setattr(owner, name, value)
    _update_skops_defaults(sys.modules.get(SKOPS_DEFAULTS_MODULE))
