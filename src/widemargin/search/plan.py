"""Groups the cells of a grid into regularisation paths, along which fits can share their work."""

import copy
from collections.abc import Hashable
from dataclasses import dataclass, field
from numbers import Real
from typing import Any

from sklearn.base import clone

from widemargin.estimators.classifiers import SVC, NuSVC
from widemargin.estimators.outliers import OneClassSVM
from widemargin.estimators.parameters import check_parameters
from widemargin.estimators.regressors import SVR, NuSVR
from widemargin.search.folds import CrossValidationContext, Parameters
from widemargin.search.wrappers import innermost

# The estimators that have a path, each with the sign on C or ν that puts the easiest problem first.
# A subclass has none, because it may have a `fit` of its own.
PATH_DIRECTIONS: dict[type, int] = {SVC: 1, SVR: 1, NuSVR: 1, NuSVC: -1, OneClassSVM: 1}


@dataclass
class PathCells:
    """Cells that differ only in C or ν.

    Attributes
    ----------
    outer : dict
        Their parameters of the pipeline around the SVM.
    svm : estimator
        The unfitted SVM, with their other parameters.
    cells, values : lists
        Each cell's position in the grid, and its C or ν.
    """

    outer: Parameters
    svm: Any
    cells: list[int] = field(default_factory=list)
    values: list[Any] = field(default_factory=list)

    def in_solving_order(self) -> "PathCells":
        sign = PATH_DIRECTIONS[type(self.svm)]
        order = sorted(range(len(self.cells)), key=lambda at: sign * self.values[at])
        cells, values = [self.cells[at] for at in order], [self.values[at] for at in order]
        svm = self.svm.set_params(**{self.svm._path_parameter: values[0]})
        return PathCells(self.outer, svm, cells, values)


def plan_paths(
    context: CrossValidationContext, grid: list[Parameters]
) -> tuple[list[PathCells], list[int]]:
    """The paths, and the positions of the cells that are on none and need ordinary fits."""
    paths: dict[Hashable, PathCells] = {}
    innermost_of: dict[Hashable, tuple[str, Any]] = {}
    ordinary, prefix = [], innermost(context.estimator)[0]
    for cell, parameters in enumerate(grid):
        outer = {k: v for k, v in parameters.items() if not k.startswith(prefix)}
        inner = {k.removeprefix(prefix): v for k, v in parameters.items() if k not in outer}
        if (outer_key := parameters_key(outer)) not in innermost_of:
            innermost_of[outer_key] = innermost(context.with_parameters(outer))
        own_prefix, svm = innermost_of[outer_key]
        value = None
        if own_prefix == prefix and type(svm) in PATH_DIRECTIONS and set(inner) <= set(vars(svm)):
            value = inner.pop(svm._path_parameter, getattr(svm, svm._path_parameter))
        if not isinstance(value, Real):
            ordinary.append(cell)
            continue
        if (key := (outer_key, parameters_key(inner))) not in paths:
            paths[key] = PathCells(outer, clone(svm).set_params(**inner))
        if getattr(paths[key].svm, "budget", None) is None and _is_valid(paths[key].svm, value):
            paths[key].cells.append(cell)
            paths[key].values.append(value)
        else:
            ordinary.append(cell)  # for a bad value its fit says what is wrong
    return [path.in_solving_order() for path in paths.values() if path.cells], ordinary


def _is_valid(svm: Any, value: Any) -> bool:
    """Whether all the SVM's parameters are, with this C or ν."""
    svm = copy.copy(svm)
    setattr(svm, svm._path_parameter, value)
    try:
        check_parameters(svm)
    except (TypeError, ValueError):
        return False
    return True


def parameters_key(parameters: Parameters) -> Hashable:
    """Equal for equal parameters. A grid hands out the same objects, so others go by identity."""
    return frozenset(
        (name, type(value), value if isinstance(value, Real | str) else id(value))
        for name, value in parameters.items()
    )
