"""A kernel SVM of many outputs: the subsets of one table, gathered into one model.

Each subset has all the rows, and the targets of one column of y. So they share one kernel.
"""

import math
from dataclasses import replace

import numpy as np

from widemargin.core.arrays import union
from widemargin.core.certificate import merge_certificates
from widemargin.core.errors import NotSeparableError, TooLargeError
from widemargin.core.resources import total_memory
from widemargin.formulations.records import NU_SVC, TrainingRows
from widemargin.solvers.stopping import Cancellation
from widemargin.training.context import FitContext
from widemargin.training.model import KernelModel
from widemargin.training.table import SubsetTable, solve_table

# What a table holds for each row of each subset: its target, weights, positions and coefficient.
BYTES_PER_ENTRY = 120


def refuse_too_many_outputs(n_rows: int, n_outputs: int) -> None:
    needed = BYTES_PER_ENTRY * n_rows * n_outputs
    if needed > total_memory():
        raise TooLargeError(
            f"A fit of {n_outputs:,} columns of y on {n_rows:,} rows needs {needed / 2**30:.3g} GB "
            f"beside its cache, and there are {total_memory() / 2**30:.3g} GB. Fit some of the "
            "columns at a time, or use LinearSVC or LinearSVR."
        )


def solve_outputs(table: SubsetTable, context: FitContext) -> KernelModel:
    """The model of a table with one value on its path. For a label, f >= 0 means class 1."""
    try:
        solved = solve_table(table, context)
    except ValueError as error:
        may_lack_solution = math.isinf(table.path[0].C) or table.formulation is NU_SVC
        failure = may_lack_solution and (_refused_column(table) or _failed_column(table, context))
        raise _naming_column(*failure) if failure else error from None
    models = [solved.model(0, subset) for subset in range(len(table.subsets))]
    model = gathered(models, table.n_rows)
    return _with_sides_swapped(model) if table.labels else model


def gathered(models: list[KernelModel], n_rows: int) -> KernelModel:
    """One model whose outputs are these models of the same rows."""
    support = union(n_rows, *(model.support for model in models))
    position_of, dual_coef = np.empty(n_rows, np.intp), np.zeros((len(models), len(support)))
    position_of[support] = np.arange(len(support))
    for coefficients, model in zip(dual_coef, models, strict=True):
        coefficients[position_of[model.support]] = model.dual_coef[0]
    return KernelModel(
        support=support,
        n_support=np.array([len(model.support) for model in models]),
        dual_coef=dual_coef,
        intercepts=np.concatenate([model.intercepts for model in models]),
        squared_norms=np.concatenate([model.squared_norms for model in models]),
        steps=np.concatenate([model.steps for model in models]),
        certificate=merge_certificates([model.certificate for model in models]),
        origin=models[0].origin,
        sigmoids=np.concatenate([model.sigmoids for model in models]),
    )


def _with_sides_swapped(model: KernelModel) -> KernelModel:
    """A table has class 0 on the positive side. With f negated, Platt's A stays and B is negated.

    Subtracting from zero gives no -0.0.
    """
    return model._replace(
        dual_coef=0 - model.dual_coef,
        intercepts=0 - model.intercepts,
        sigmoids=model.sigmoids * [1, -1],
    )


def _refused_column(table: SubsetTable) -> tuple[int, ValueError] | None:
    """The first column that shows without a solve that it has no solution, and its error."""
    groups = table.source.first_duplicates(table.n_rows)
    for column, subset in enumerate(table.subsets):
        data = TrainingRows(groups, subset.targets, subset.weights, table.labels)
        try:
            table.formulation.refuse_unsolvable(table.path[0], data)
        except ValueError as error:
            return column, error
    return None


def _failed_column(table: SubsetTable, context: FitContext) -> tuple[int, ValueError] | None:
    """The first column whose solve raises, and its error. None if time runs out before that.

    A table does not say which of its subsets failed, so this bisects them.
    """

    def error_among(first: int, last: int) -> ValueError | None:
        stopping = replace(context.stopping, cancelled=Cancellation())
        some = table._replace(subsets=table.subsets[first:last])
        try:
            solve_table(some, FitContext(stopping, context.memory, context.shrinking))
        except ValueError as error:
            return error
        return None

    first, last = 0, len(table.subsets)
    while last - first > 1:
        middle = (first + last) // 2
        first, last = (first, middle) if error_among(first, middle) else (middle, last)
    return (first, error) if (error := error_among(first, last)) else None


def _naming_column(column: int, error: ValueError) -> ValueError:
    if isinstance(error, NotSeparableError):
        return NotSeparableError(error.weights, error.classes, error.distance, column)
    return ValueError(f"Column {column} of y: {error}")
