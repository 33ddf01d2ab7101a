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
from widemargin.core.progress import convergence
from widemargin.core.threads import side_by_side
from widemargin.data.design import Design
from widemargin.data.rows import Layout, Rows, only_columns
from widemargin.data.statistics import centre, centre_of_full_columns
from widemargin.operators.sources import refuse_overflow
from widemargin.solvers.linear.problem import LinearProblem, Loss
from widemargin.solvers.linear.solve import solve_linear
from widemargin.training.context import Job

# A free intercept's constant feature, as a share of a typical row's length. Only coordinate
# descent feels it: a longer one holds sum(a) nearer to 0, and makes every step shorter.
FREE_LIFT = 0.3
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

    `lift` is the constant feature of a penalised intercept, 0 for none, and None for a free one.
    """

    def __init__(self, X: Matrix, weights: Floats, lift: float | None, threads: int) -> None:
        self._shape, self._is_free = X.shape, lift is None
        self._used: Indices | slice = slice(None)
        if sp.issparse(X) and X.shape[1] > X.nnz:
            self._used = np.union1d(X.indices, [0])
            X = only_columns(X, self._used)
        rows, self._origin = Layout(sp.issparse(X)).rows(X), np.zeros(X.shape[1])
        with np.errstate(over="ignore", invalid="ignore"):
            if lift is None:
                rows = self._centred(X, rows, np.flatnonzero(weights))
            self._design = Design(rows, lift or 0.0, threads)
            norms = self._design.squared_norms
        refuse_overflow(np.where(weights > 0, norms, 0), np.arange(len(norms)))
        if lift is None:
            self._design.lift = FREE_LIFT * math.sqrt(norms[weights > 0].mean()) or 1.0
            norms += self._design.lift**2

    def _centred(self, X: Matrix, rows: Rows, weighted: Indices) -> Rows:
        origin = centre_of_full_columns(rows) if rows.sparse else centre(rows.take(weighted))
        if not len(origin):
            return rows
        self._origin = origin
        if rows.sparse:
            X = sp.csr_array((X.data - origin[X.indices], X.indices, X.indptr), X.shape)
        return Layout(rows.sparse).rows(X if rows.sparse else X - origin)

    def fit(self, tasks: Sequence[Task], lasso: bool, job: Job, start: Start | None) -> LinearModel:
        design = self._design
        affordable = max(1, int(design.entries / (ARRAYS_PER_ROW * design.height + design.width)))
        at_once = min(design.threads, len(tasks), max(affordable, 2))
        design.threads //= at_once
        solve = partial(self._fit_one, tasks, lasso, job, start)
        parts = side_by_side(solve, range(len(tasks)), at_once, job.settings.cancelled.set)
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
        w, lift = start.coefficients[outputs][:, self._used], self._design.lift
        intercepts = start.intercepts[outputs] + w @ self._origin - level
        return np.column_stack([w, intercepts / lift if lift else 0 * intercepts])

    def _fit_one(
        self, tasks: Sequence[Task], lasso: bool, job: Job, start: Start | None, number: int
    ) -> LinearModel:
        loss, rows, level = tasks[number]()
        design = self._design if len(rows) == self._shape[0] else self._design.take(rows)
        problem = LinearProblem(design, loss, lasso, self._is_free)
        settings = replace(job.settings, report=convergence(job.report, number))
        own = slice(number * loss.outputs, (number + 1) * loss.outputs)
        guess = None
        if start and len(start.intercepts) >= own.stop:
            guess = self._as_solved(start, own, level), start.multipliers[own].toarray()[:, rows]
        bracket = solve_linear(problem, settings, guess)
        job.report(number, 1.0)
        w, intercepts = bracket.u[:, :-1], design.lift * bracket.u[:, -1] + level
        # Going back to the caller's origin rounds the intercept, and so moves every f.
        shift_error = EPS * (abs(level) + (np.abs(w) @ np.abs(self._origin)).max())
        rounding = shift_error * np.abs(bracket.a).sum() / bracket.primal if bracket.primal else 0.0
        certificate = bracket.certificate().with_rounding(float(rounding), settings.tol)
        outputs, columns = np.nonzero(bracket.a != 0)
        pointers = np.searchsorted(outputs, np.arange(len(w) + 1))
        arrays = bracket.a[outputs, columns], rows[columns], pointers
        multipliers = sp.csr_array(arrays, (len(w), self._shape[0]))
        steps = max(bracket.steps, 1)
        return LinearModel(w, intercepts - w @ self._origin, multipliers, steps, certificate)
