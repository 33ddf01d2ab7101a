"""Training of linear SVMs: from X and a list of losses to coefficients and intercepts.

X is prepared once, as a design matrix. Each loss, such as one class against the rest, makes a
`LinearProblem` on it. Those are solved side by side, and mapped back to the caller's features.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse as sp

from widemargin.core.arrays import EPS, Floats, Indices, Matrix
from widemargin.core.certificate import Certificate, merge_certificates
from widemargin.core.progress import ProgressCallback, convergence
from widemargin.core.threads import parallel_map
from widemargin.data.design import DesignMatrix
from widemargin.data.rows import RowFormat, Rows, select_columns
from widemargin.data.statistics import centre, centre_of_full_columns
from widemargin.formulations.linear import LinearFormulation
from widemargin.operators.sources import refuse_overflow
from widemargin.solvers.linear.bounds import PrimalDualBounds
from widemargin.solvers.linear.options import DEFAULT_LINEAR_OPTIONS, LinearOptions
from widemargin.solvers.linear.problem import LinearProblem
from widemargin.solvers.linear.solve import solve_linear
from widemargin.solvers.stopping import Stopping

# A solve holds about this many arrays with an entry per sample.
ARRAYS_PER_SOLVE = 16

# Builds one problem's loss when its turn comes, so that not all classes' are held at once.
LossBuilder = Callable[[], LinearFormulation]


@dataclass(frozen=True)
class LinearModel:
    """The result of training.

    Attributes
    ----------
    coefficients : array of shape (n_outputs, n_features)
    intercepts : array of shape (n_outputs,)
    multipliers : CSR array of shape (n_outputs, n_samples)
    steps : int
        The most that any one problem took.
    certificate : Certificate
    """

    coefficients: Floats
    intercepts: Floats
    multipliers: Any
    steps: int
    certificate: Certificate


class LinearWarmStart(NamedTuple):
    """The arrays of an earlier `LinearModel` of the same samples."""

    coefficients: Floats
    intercepts: Floats
    multipliers: Any


class LinearTrainer:
    """Holds X in the form that the solvers want, and fits losses to it.

    Sparse X with more columns than entries loses its unused columns. With a free intercept X is
    centred, which improves conditioning and leaves the optimum the same.

    `intercept_scaling` is the constant feature of a penalised intercept, as in LIBLINEAR; 0 for no
    intercept; or None for a free one.
    """

    def __init__(
        self,
        X: Matrix,
        weights: Floats,
        intercept_scaling: float | None,
        threads: int,
        options: LinearOptions = DEFAULT_LINEAR_OPTIONS,
    ) -> None:
        self._n_samples, self._n_features = X.shape
        self._free_intercept = intercept_scaling is None
        self._options = options
        self._used_columns: Indices | slice = slice(None)
        if sp.issparse(X) and X.shape[1] > X.nnz:
            self._used_columns = np.union1d(X.indices, [0])  # never none at all
            X = select_columns(X, self._used_columns)
        rows = RowFormat(sp.issparse(X)).rows(X)
        self._origin = np.zeros(X.shape[1])
        with np.errstate(over="ignore", invalid="ignore"):
            if self._free_intercept:
                rows = self._centred(X, rows, np.flatnonzero(weights))
            self._design = DesignMatrix(rows, intercept_scaling or 0.0, threads)
            squared_norms = self._design.squared_norms
        refuse_overflow(np.where(weights > 0, squared_norms, 0), np.arange(self._n_samples))
        if self._free_intercept:
            typical_norm = math.sqrt(squared_norms[weights > 0].mean())
            self._design.intercept_scaling = options.free_intercept_scaling * typical_norm or 1.0
            squared_norms += self._design.intercept_scaling**2  # the design's own, cached array

    def _centred(self, X: Matrix, rows: Rows, weighted: Indices) -> Rows:
        """Return the rows less a central point, which is kept as `_origin`.

        Of sparse X, only columns without zeros are centred, so that it stays as sparse.
        """
        origin = centre_of_full_columns(rows) if rows.sparse else centre(rows.take(weighted))
        if not len(origin):
            return rows
        self._origin = origin
        if rows.sparse:
            X = sp.csr_array((X.data - origin[X.indices], X.indices, X.indptr), X.shape)
        return RowFormat(rows.sparse).rows(X if rows.sparse else X - origin)

    def fit(
        self,
        losses: Sequence[LossBuilder],
        l1_penalty: bool,
        stopping: Stopping,
        report: ProgressCallback,
        warm_start: LinearWarmStart | None,
    ) -> LinearModel:
        """Solve a problem for each loss, and stack their outputs in that order.

        Problems run side by side while their working arrays fit in the size of the data, though two
        always may. They share the threads.
        """
        design = self._design
        affordable = int(design.entries / (ARRAYS_PER_SOLVE * design.n_samples + design.n_columns))
        at_once = min(design.threads, len(losses), max(affordable, 2))
        design.threads //= at_once
        solve = partial(self._fit_one, losses, l1_penalty, stopping, report, warm_start)
        models = parallel_map(solve, range(len(losses)), at_once, stopping.cancelled.set)
        intercepts = np.concatenate([model.intercepts for model in models])
        coefficients = np.zeros((len(intercepts), self._n_features))
        for outputs, model in zip(np.split(coefficients, len(models)), models, strict=True):
            outputs[:, self._used_columns] = model.coefficients
        return LinearModel(
            coefficients,
            intercepts,
            multipliers=sp.vstack([model.multipliers for model in models], format="csr"),
            steps=max(model.steps for model in models),
            certificate=merge_certificates([model.certificate for model in models]),
        )

    def _fit_one(
        self,
        losses: Sequence[LossBuilder],
        l1_penalty: bool,
        stopping: Stopping,
        report: ProgressCallback,
        warm_start: LinearWarmStart | None,
        index: int,
    ) -> LinearModel:
        """Solve the problem of losses[index]. Its coefficients are for the used columns only."""
        loss, samples, _ = formulation = losses[index]()
        design = self._design if len(samples) == self._n_samples else self._design.take(samples)
        problem = LinearProblem(design, loss, l1_penalty, self._free_intercept)
        stopping = replace(stopping, report=convergence(report, index))
        outputs = slice(index * loss.n_outputs, (index + 1) * loss.n_outputs)
        start = None
        if warm_start and len(warm_start.intercepts) >= outputs.stop:
            start = self._solver_start(warm_start, outputs, formulation)
        bounds = solve_linear(problem, stopping, start, self._options)
        report(index, 1.0)
        return self._recover_model(bounds, formulation)

    def _solver_start(
        self, warm_start: LinearWarmStart, outputs: slice, formulation: LinearFormulation
    ) -> tuple[Floats, Floats]:
        """Return some outputs of an earlier model as the solver's weights and multipliers."""
        w = warm_start.coefficients[outputs][:, self._used_columns]
        intercepts = warm_start.intercepts[outputs] + w @ self._origin - formulation.offset
        scaling = self._design.intercept_scaling
        u = np.column_stack([w, intercepts / scaling if scaling else 0 * intercepts])
        return u, warm_start.multipliers[outputs].toarray()[:, formulation.samples]

    def _recover_model(
        self, bounds: PrimalDualBounds, formulation: LinearFormulation
    ) -> LinearModel:
        """Return the solver's result, with the centring of X and of the targets undone."""
        _, samples, offset = formulation
        w = bounds.u[:, :-1]
        intercepts = self._design.intercept_scaling * bounds.u[:, -1] + offset - w @ self._origin
        # Going back to the caller's origin rounds the intercept, and so moves every decision value.
        shift_error = EPS * (abs(offset) + (np.abs(w) @ np.abs(self._origin)).max())
        rounding = shift_error * np.abs(bounds.a).sum() / bounds.primal if bounds.primal else 0.0
        certificate = bounds.certificate().with_rounding(float(rounding), bounds.stopping.tol)
        outputs, support = np.nonzero(bounds.a != 0)
        pointers = np.searchsorted(outputs, np.arange(len(w) + 1))
        arrays = bounds.a[outputs, support], samples[support], pointers
        multipliers = sp.csr_array(arrays, (len(w), self._n_samples))
        return LinearModel(w, intercepts, multipliers, max(bounds.steps, 1), certificate)
