"""Keeps the pickles of release 0.1.0 loadable. They name private modules that have since moved.

When pickle imports such a module, `_OldModuleImporter` supplies one that looks its names up here.
Later pickles name only `widemargin` itself, so nothing is ever added to this file.
"""

import sys
from enum import Enum
from importlib import import_module
from importlib.machinery import ModuleSpec
from types import ModuleType, SimpleNamespace
from typing import Any

OLD_MODULES = """
    core.certificate core.errors diagnostics.conditions diagnostics.geometry diagnostics.proof
    estimators.bases estimators.classifiers estimators.decision estimators.least_squares
    estimators.linear estimators.outliers estimators.regressors io io.options io.values
    kernels.definitions report report.boundary report.page report.plots saving.files
    search.searchcv workflow workflow.applying workflow.converting workflow.dataset
    workflow.description workflow.encoder workflow.metrics workflow.model workflow.recipe
    workflow.schema workflow.training
"""

# A kernel was link(scale * measure(x, z) + offset), and these two were its enumerations.
_OldMeasure = Enum("_OldMeasure", "DOT_PRODUCT SQUARED_DISTANCE ABSOLUTE_DISTANCE")
_OldLink = Enum("_OldLink", "POWER EXP TANH")
OLD_KERNEL_NAMES = {
    (_OldMeasure.DOT_PRODUCT, _OldLink.POWER): "poly",
    (_OldMeasure.DOT_PRODUCT, _OldLink.TANH): "sigmoid",
    (_OldMeasure.SQUARED_DISTANCE, _OldLink.EXP): "rbf",
    (_OldMeasure.ABSOLUTE_DISTANCE, _OldLink.EXP): "laplacian",
}


class _OldKernel(SimpleNamespace):
    def record(self) -> Any:
        from widemargin.kernels.records import KERNELS

        kernel = KERNELS[OLD_KERNEL_NAMES[self.measure, self.link]]
        record = kernel(abs(self.scale), self.offset, self.degree)
        return KERNELS["linear"]() if record.is_linear else record


def _decision_function(kernel: Any, vectors: Any, weights: Any, *arguments: Any) -> Any:
    from widemargin.kernels.evaluator import weight_matrix
    from widemargin.prediction.decision import DecisionFunction

    kernel = kernel.record() if isinstance(kernel, _OldKernel) else kernel
    return DecisionFunction(kernel, vectors, weight_matrix(weights), *arguments)


REPLACED = {
    "Decision": _decision_function,
    "Kernel": _OldKernel,
    "Link": _OldLink,
    "Measure": _OldMeasure,
}


def _current_object(name: str) -> Any:
    """What an old pickle means by this name."""
    if name.startswith("__"):
        raise AttributeError(name)
    if name in REPLACED:
        return REPLACED[name]
    package = import_module("widemargin")
    if name in ("Answers", "Column", "Encoder", "Habits", "Schema"):
        return package.TableModel._part_class(name)
    return getattr(package, "SearchCV" if name == "_Search" else name)


class _OldModuleImporter:
    """Python asks this finder last, so only for a module that does not really exist."""

    def find_spec(self, name: str, *_: object) -> ModuleSpec | None:
        package, _dot, module = name.partition(".")
        is_old = package == "widemargin" and module in OLD_MODULES.split()
        return ModuleSpec(name, self, is_package=True) if is_old else None  # type: ignore[arg-type]

    def create_module(self, _spec: ModuleSpec) -> None:
        """None asks for an ordinary, empty module."""

    def exec_module(self, module: ModuleType) -> None:
        vars(module)["__getattr__"] = _current_object


def make_old_modules_importable() -> None:
    sys.meta_path.append(_OldModuleImporter())
