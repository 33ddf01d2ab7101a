"""The linear machines as `LinearProblem`s: their data, their losses, and the model read off."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse as sp

from widemargin.core.arrays import EPS, Floats, Indices, Matrix
from widemargin.core.certificate import Certificate, combined
from widemargin.core.progress import Report, convergence
from widemargin.core.threads import parallel_map
from widemargin.data.design import DesignMatrix
from widemargin.data.rows import RowFormat, Rows, only_columns
from widemargin.data.statistics import centre, centre_of_full_columns
from widemargin.operators.sources import refuse_overflow
from widemargin.solvers.linear.problem import LinearProblem, Loss
from widemargin.solvers.linear.solve import solve_linear
from widemargin.solvers.stopping import Stopping

# A free intercept's constant feature, as a share of a typical row's length. Only coordinate
# descent feels it: a longer one holds sum(a) nearer to 0, and makes every step shorter.
FREE_INTERCEPT_SCALING = 0.3
# Classes run side by side while their working arrays, this many per row, fit in the data's size.
ARRAYS_PER_ROW = 16

# Makes one problem's loss, and gives the rows that it is about and the level that it adds to f.
Task = Callable[[], tuple[Loss, Indices, float]]


@dataclass(frozen=True)
class LinearModel:
    """`multipliers` is a CSR matrix, with a row per output and a column per training row."""

    coefficients: Floats
    intercepts: Floats
    multipliers: Any
    steps: int
    certificate: Certificate


class Start(NamedTuple):
    """The first three parts of an earlier `LinearModel` of the same rows."""

    coefficients: Floats
    intercepts: Floats
    multipliers: Any


class LinearData:
    """X as the solvers want it: without unused columns, and centred where that changes nothing.

    `intercept_scaling` is the constant feature of a penalised intercept, 0 for none, and None for a
    free one.
    """

    def __init__(
        self, X: Matrix, weights: Floats, intercept_scaling: float | None, threads: int
    ) -> None:
        self._shape, self._is_free = X.shape, intercept_scaling is None
        self._used: Indices | slice = slice(None)
        if sp.issparse(X) and X.shape[1] > X.nnz:
            self._used = np.union1d(X.indices, [0])
            X = only_columns(X, self._used)
        rows, self._origin = RowFormat(sp.issparse(X)).rows(X), np.zeros(X.shape[1])
        with np.errstate(over="ignore", invalid="ignore"):
            if intercept_scaling is None:
                rows = self._centred(X, rows, np.flatnonzero(weights))
            self._design = DesignMatrix(rows, intercept_scaling or 0.0, threads)
            norms = self._design.squared_norms
        refuse_overflow(np.where(weights > 0, norms, 0), np.arange(len(norms)))
        if intercept_scaling is None:
            self._design.intercept_scaling = (
                FREE_INTERCEPT_SCALING * math.sqrt(norms[weights > 0].mean()) or 1.0
            )
            norms += self._design.intercept_scaling**2

    def _centred(self, X: Matrix, rows: Rows, weighted: Indices) -> Rows:
        origin = centre_of_full_columns(rows) if rows.sparse else centre(rows.take(weighted))
        if not len(origin):
            return rows
        self._origin = origin
        if rows.sparse:
            X = sp.csr_array((X.data - origin[X.indices], X.indices, X.indptr), X.shape)
        return RowFormat(rows.sparse).rows(X if rows.sparse else X - origin)

    def fit(
        self,
        tasks: Sequence[Task],
        lasso: bool,
        stopping: Stopping,
        report: Report,
        start: Start | None,
    ) -> LinearModel:
        design = self._design
        affordable = max(
            1, int(design.entries / (ARRAYS_PER_ROW * design.n_samples + design.n_features))
        )
        at_once = min(design.threads, len(tasks), max(affordable, 2))
        design.threads //= at_once
        solve = partial(self._fit_one, tasks, lasso, stopping, report, start)
        parts = parallel_map(solve, range(len(tasks)), at_once, stopping.cancelled.set)
        coefficients = np.zeros((sum(len(part.intercepts) for part in parts), self._shape[1]))
        for rows, part in zip(np.split(coefficients, len(parts)), parts, strict=True):
            rows[:, self._used] = part.coefficients
        return LinearModel(
            coefficients,
            intercepts=np.concatenate([part.intercepts for part in parts]),
            multipliers=sp.vstack([part.multipliers for part in parts], format="csr"),
            steps=max(part.steps for part in parts),
            certificate=combined([part.certificate for part in parts]),
        )

    def _as_solved(self, start: Start, outputs: slice, level: float) -> Floats:
        """u, for the centred columns in use."""
        w, intercept_scaling = (
            start.coefficients[outputs][:, self._used],
            self._design.intercept_scaling,
        )
        intercepts = start.intercepts[outputs] + w @ self._origin - level
        return np.column_stack(
            [w, intercepts / intercept_scaling if intercept_scaling else 0 * intercepts]
        )

    def _fit_one(
        self,
        tasks: Sequence[Task],
        lasso: bool,
        stopping: Stopping,
        report: Report,
        start: Start | None,
        number: int,
    ) -> LinearModel:
        loss, rows, level = tasks[number]()
        design = self._design if len(rows) == self._shape[0] else self._design.take(rows)
        problem = LinearProblem(design, loss, lasso, self._is_free)
        stopping = replace(stopping, report=convergence(report, number))
        own = slice(number * loss.outputs, (number + 1) * loss.outputs)
        guess = None
        if start and len(start.intercepts) >= own.stop:
            guess = self._as_solved(start, own, level), start.multipliers[own].toarray()[:, rows]
        bounds = solve_linear(problem, stopping, guess)
        report(number, 1.0)
        w, intercepts = bounds.u[:, :-1], design.intercept_scaling * bounds.u[:, -1] + level
        # Going back to the caller's origin rounds the intercept, and so moves every f.
        shift_error = EPS * (abs(level) + (np.abs(w) @ np.abs(self._origin)).max())
        rounding = shift_error * np.abs(bounds.a).sum() / bounds.primal if bounds.primal else 0.0
        certificate = bounds.certificate().with_rounding(float(rounding), stopping.tol)
        outputs, columns = np.nonzero(bounds.a != 0)
        pointers = np.searchsorted(outputs, np.arange(len(w) + 1))
        arrays = bounds.a[outputs, columns], rows[columns], pointers
        multipliers = sp.csr_array(arrays, (len(w), self._shape[0]))
        steps = max(bounds.steps, 1)
        return LinearModel(w, intercepts - w @ self._origin, multipliers, steps, certificate)
