"""Divides a search into tables: cells into regularisation paths, and splits by what they share."""

import copy
import math
from collections.abc import Hashable, Iterator
from dataclasses import dataclass, field
from numbers import Real
from typing import Any, NamedTuple

from sklearn.base import clone

from widemargin.estimators.parameters import check_parameters
from widemargin.estimators.table import TablePlan, fits_tables
from widemargin.search.features import SharedFeatures
from widemargin.search.folds import CrossValidationContext, Parameters
from widemargin.search.wrappers import ignores_targets, innermost

# The models of one table hold at most about this many numbers.
ENTRIES_PER_TABLE = 2**22


@dataclass
class PathCells:
    """Cells that differ only in the parameter of their SVM's path, such as C.

    Attributes
    ----------
    outer : dict
        Their parameters of the pipeline around the SVM.
    svm : estimator
        The unfitted SVM, with their other parameters.
    cells, values : lists
        Each cell's position in the grid, and its value of that parameter.
    """

    outer: Parameters
    svm: Any
    plan: TablePlan
    cells: list[int] = field(default_factory=list)
    values: list[Any] = field(default_factory=list)

    def in_solving_order(self) -> "PathCells":
        sign = self.plan.path_direction
        order = sorted(range(len(self.cells)), key=lambda at: sign * self.values[at])
        cells, values = [self.cells[at] for at in order], [self.values[at] for at in order]
        setattr(self.svm, self.plan.path_parameter, values[0])
        return PathCells(self.outer, self.svm, self.plan, cells, values)


class Job(NamedTuple):
    """One table: a path, on some splits that have the same features and the same kernel."""

    path: PathCells
    features: SharedFeatures
    splits: list[int]


def plan_paths(
    context: CrossValidationContext, grid: list[Parameters]
) -> tuple[list[PathCells], list[int]]:
    """The paths, and the positions of the cells that are on none and need ordinary fits."""
    paths: dict[Hashable, PathCells] = {}
    ordinary, prefix = [], innermost(context.estimator)[0]
    svms: dict[Hashable, Any] = {}
    for cell, parameters in enumerate(grid):
        outer = {k: v for k, v in parameters.items() if not k.startswith(prefix)}
        inner = {k.removeprefix(prefix): v for k, v in parameters.items() if k not in outer}
        if (outer_key := parameters_key(outer)) not in svms:
            estimator = context.with_parameters(outer) if outer else context.estimator
            own_prefix, svm = innermost(estimator)
            svms[outer_key] = svm if own_prefix == prefix and fits_tables(svm) else None
        svm = _with_valid_parameters(svms[outer_key], inner)
        if svm is None or not (plan := _table_plan(context, svm, is_wrapped=bool(prefix))):
            ordinary.append(cell)
            continue
        inner.pop(plan.path_parameter, None)
        path = paths.setdefault((outer_key, parameters_key(inner)), PathCells(outer, svm, plan))
        path.cells.append(cell)
        path.values.append(getattr(svm, plan.path_parameter))
    return [path.in_solving_order() for path in paths.values()], ordinary


def _with_valid_parameters(svm: Any, parameters: Parameters) -> Any:
    """An unfitted SVM with these parameters. None if one is bad: an ordinary fit says which."""
    if svm is None or not set(parameters) <= set(vars(svm)):
        return None
    is_fitted = any(name.endswith("_") for name in vars(svm))
    svm = clone(svm) if is_fitted else copy.copy(svm)
    vars(svm).update(parameters)
    try:
        check_parameters(svm)
    except (TypeError, ValueError):
        return None
    return svm


def _table_plan(context: CrossValidationContext, svm: Any, is_wrapped: bool) -> TablePlan | None:
    # Steps before a precomputed kernel give no K between test rows, so there is no matrix to share.
    # And scikit-learn refuses one that is a list.
    is_unusual = is_wrapped or not hasattr(context.X, "shape")
    if not context.has_one_target or (is_unusual and getattr(svm, "kernel", "") == "precomputed"):
        return None
    n_features = math.prod(getattr(context.X, "shape", ())[1:])
    plan: TablePlan | None = svm._table_plan(context.n_rows, n_features)
    return plan


def plan_jobs(context: CrossValidationContext, paths: list[PathCells], is_timed: bool) -> list[Job]:
    """The jobs that use the same features are together, so that few of those are held at once.

    If the search `is_timed` they go path by path, so that cells get all their scores early.
    """
    known: dict[Hashable, list[tuple[SharedFeatures, list[int]]]] = {}
    jobs = []
    for path in paths:
        if (key := parameters_key(path.outer)) not in known:
            groups = _splits_by_features(context, path.outer)
            known[key] = [(SharedFeatures(context, path.outer, each[0]), each) for each in groups]
        for features, splits in known[key]:
            for batch in _splits_by_table(context, path, splits):
                features.n_users += 1
                jobs.append(Job(path, features, batch))
    everything = (features for groups in known.values() for features, _ in groups)
    order = {features: place for place, features in enumerate(everything)}
    return jobs if is_timed else sorted(jobs, key=lambda job: order[job.features])


def _splits_by_features(context: CrossValidationContext, outer: Parameters) -> list[list[int]]:
    """The splits, in groups whose SVM sees the same features."""
    numbers = range(len(context.splits))
    if not innermost(context.estimator)[0]:
        return [list(numbers)]
    if not ignores_targets(context.with_parameters(outer) if outer else context.estimator):
        return [[number] for number in numbers]
    groups: dict[Hashable, list[int]] = {}
    for number, (train, test, _) in enumerate(context.splits):
        groups.setdefault((train.tobytes(), test.tobytes()), []).append(number)
    return list(groups.values())


def _splits_by_table(
    context: CrossValidationContext, path: PathCells, splits: list[int]
) -> Iterator[list[int]]:
    """Those that can share a kernel, in batches of a bounded size."""
    groups = {b"": splits}
    if path.plan.depends_on_rows:
        groups = {}
        for split in splits:
            groups.setdefault(context.splits[split].train.tobytes(), []).append(split)
    entries = path.plan.model_size * len(path.values) * context.n_classes
    step = max(1, ENTRIES_PER_TABLE // max(entries, 1))
    for group in groups.values():
        yield from (group[first : first + step] for first in range(0, len(group), step))


def parameters_key(parameters: Parameters) -> Hashable:
    """Equal for equal parameters. A grid hands out the same objects, so others go by identity."""
    return frozenset(
        (name, type(value), value if isinstance(value, Real | str) else id(value))
        for name, value in parameters.items()
    )
