"""Keeps the pickles of release 0.1.0 loadable, although the modules that they name have moved."""

import sys
from importlib import import_module
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

# The modules that those pickles name. Public names in them are looked up in `widemargin`.
OLD_MODULES = """
    core.certificate core.errors diagnostics.conditions diagnostics.geometry diagnostics.proof
    estimators.bases estimators.classifiers estimators.decision estimators.least_squares
    estimators.linear estimators.outliers estimators.regressors io io.options io.values
    kernels.definitions report report.boundary report.page report.plots saving.files
    search.searchcv workflow workflow.applying workflow.converting workflow.dataset
    workflow.description workflow.encoder workflow.metrics workflow.model workflow.recipe
    workflow.schema workflow.training
"""
# Where each private class that they name is today.
PRIVATE_CLASSES = {
    "Answers": "app.workflow.model:Answers",
    "Column": "app.workflow.schema:Column",
    "Decision": "prediction.decision:DecisionFunction",
    "Encoder": "app.workflow.encoder:Encoder",
    "Habits": "app.io.values:Habits",
    "Kernel": "kernels.records:Kernel",
    "Link": "kernels.records:Link",
    "Measure": "kernels.records:Measure",
    "Schema": "app.workflow.schema:Schema",
    "_Search": "app.workflow.plan:_Search",
}


def _current_object(name: str) -> Any:
    """What an old pickle means by this name."""
    if name.startswith("__"):
        raise AttributeError(name)
    if name not in PRIVATE_CLASSES:
        return getattr(import_module("widemargin"), name)
    module, class_name = PRIVATE_CLASSES[name].split(":")
    return getattr(import_module(f"widemargin.{module}"), class_name)


class _OldModuleImporter:
    """Supplies an old module when pickle imports it. Python asks only if no real one exists."""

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
