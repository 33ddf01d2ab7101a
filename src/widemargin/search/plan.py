"""Which cells of a grid can share their work."""

from collections.abc import Hashable
from dataclasses import dataclass, field
from numbers import Real
from typing import Any

from widemargin.estimators.classifiers import SVC, NuSVC
from widemargin.estimators.outliers import OneClassSVM
from widemargin.estimators.regressors import SVR, NuSVR
from widemargin.search.folds import CrossValidationContext, Parameters
from widemargin.search.wrappers import innermost

# The parameter that each machine walks, and the sign that puts the easiest problem first.
WALKS: dict[type, tuple[str, int]] = {
    SVC: ("C", 1),
    SVR: ("C", 1),
    NuSVR: ("C", 1),
    NuSVC: ("nu", -1),
    OneClassSVM: ("nu", 1),
}


@dataclass
class PathCells:
    """Cells that differ only in C or ν. `outer` has the parameters of what surrounds `machine`."""

    outer: Parameters
    machine: Any
    cells: list[int] = field(default_factory=list)
    steps: list[Parameters] = field(default_factory=list)


def plan(
    context: CrossValidationContext, grid: list[Parameters]
) -> tuple[list[PathCells], list[int]]:
    """The walks, and the cells that need ordinary fits. A cell is its position in `grid`."""
    walks: dict[Hashable, PathCells] = {}
    wholes: dict[Hashable, Any] = {}
    ordinary, prefix = [], innermost(context.estimator)[0]
    for cell, parameters in enumerate(grid):
        outer = {k: v for k, v in parameters.items() if not k.startswith(prefix)}
        if (outer_key := identity(outer)) not in wholes:
            wholes[outer_key] = innermost(context.with_parameters(outer))
        inner = {k.removeprefix(prefix): v for k, v in parameters.items() if k not in outer}
        own_prefix, machine = wholes[outer_key]
        name = WALKS.get(type(machine), ("", 0))[0]
        value = inner.pop(name, getattr(machine, name, None))
        if own_prefix != prefix or not isinstance(value, Real) or not _can_set(machine, inner):
            ordinary.append(cell)
            continue
        walk = walks.setdefault(
            (outer_key, identity(inner)), PathCells(outer, machine._with(inner))
        )
        walk.cells.append(cell)
        walk.steps.append({name: value})
    return [_in_order(walk) for walk in walks.values()], ordinary


def _can_set(machine: Any, parameters: Parameters) -> bool:
    return set(parameters) <= set(vars(machine))


def _in_order(walk: PathCells) -> PathCells:
    name, sign = WALKS[type(walk.machine)]
    order = sorted(range(len(walk.cells)), key=lambda at: sign * walk.steps[at][name])
    cells, steps = [walk.cells[at] for at in order], [walk.steps[at] for at in order]
    return PathCells(walk.outer, walk.machine, cells, steps)


def identity(parameters: Parameters) -> Hashable:
    """A grid hands out the same objects again and again, so these need not be comparable."""
    return frozenset(
        (name, type(value), value if isinstance(value, Real | str) else id(value))
        for name, value in parameters.items()
    )
