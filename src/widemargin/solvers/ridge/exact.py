"""The exact minimum: by a direct solve when small, else by preconditioned conjugate gradients."""

import math
import warnings
from collections.abc import Iterator

import numpy as np
import scipy.linalg
import scipy.sparse as sp
from sklearn.utils.extmath import safe_sparse_dot

from widemargin.core.arrays import EPS, Floats, Matrix
from widemargin.core.certificate import Certificate, Status
from widemargin.data.rows import RowFormat
from widemargin.operators.base import Operator
from widemargin.operators.linear import LinearKernelOperator
from widemargin.solvers.ridge.forms import DualForm, PrimalForm, RidgeProblem, RidgeSolution
from widemargin.solvers.ridge.options import RidgeSettings
from widemargin.solvers.ridge.preconditioner import Preconditioner

# The largest side for a direct solve, and how many matrices of that side it holds.
LARGEST_DIRECT, DIRECT_COPIES = 2500, 3
# Conjugate gradients have stalled when this many steps do not lower the residual by a tenth.
PATIENCE = 200


def solve_exactly(problem: RidgeProblem, settings: RidgeSettings, threads: int) -> RidgeSolution:
    form = problem.form
    if isinstance(form, DualForm):
        return _KernelSystem(problem, form.operator, settings).solve()
    assert isinstance(form, PrimalForm)
    features, steps, limit = form.features, 1, None
    if features.shape[1] <= min(features.shape[0], 2 * LARGEST_DIRECT):
        theta = _least_squares(problem, features)
    else:
        rows = RowFormat(sp.issparse(features)).rows(features)
        operator = LinearKernelOperator.on(rows, np.empty(0), threads)
        beta, steps, dual = _KernelSystem(problem, operator, settings).solve()
        theta, limit = form.combination(beta), None if dual.optimal else dual.status
    slope, first = problem.slope(theta, form.values(theta)), problem.slope(0 * theta, 0 * problem.y)
    certificate = problem.certificate(slope, first, settings.tol, limit or "precision_limit")
    return RidgeSolution(theta, steps, certificate)


def _least_squares(problem: RidgeProblem, features: Matrix) -> Floats:
    """By the normal equations, refined once; or by SVD where those would lose too many digits."""
    roots, width = np.sqrt(problem.weights), features.shape[1]
    scaled, y = sp.diags_array(roots) @ features, roots[:, None] * problem.y
    normal = safe_sparse_dot(scaled.T, scaled, dense_output=True) + problem.alpha * np.eye(width)
    units = 1 / np.sqrt(normal.diagonal() + (normal.diagonal() == 0))[:, None]
    normal *= units * units.T
    factor, failed = scipy.linalg.lapack.dpotrf(normal)
    if failed or scipy.linalg.lapack.dpocon(factor, np.abs(normal).sum(axis=0).max())[0] < 1e-11:
        scaled = scaled.toarray() if sp.issparse(scaled) else scaled
        stacked = np.vstack([scaled, math.sqrt(problem.alpha) * np.eye(width)]) * units.T
        solved = scipy.linalg.lstsq(stacked, np.pad(y, [(0, width), (0, 0)]), cond=EPS * width)
        return np.asarray(units * solved[0])
    theta = np.zeros((width, y.shape[1]))
    for _ in range(2):
        descent = scaled.T @ (y - scaled @ theta) - problem.alpha * theta
        theta += units * scipy.linalg.lapack.dpotrs(factor, units * descent)[0]
    return theta


class _KernelSystem:
    """(K + alpha / weights) β = y, to a residual of `tol` times each target's typical size."""

    def __init__(self, problem: RidgeProblem, operator: Operator, settings: RidgeSettings) -> None:
        self._problem, self._operator, self._settings = problem, operator, settings
        self._all, self._ridge = np.arange(operator.size), problem.alpha / problem.weights
        spreads, sizes = problem.y.std(axis=0), np.abs(problem.y).max(axis=0)
        self._scales = np.where(spreads > 1e-6 * sizes, spreads, sizes + (sizes == 0))
        self._steps = 0

    def solve(self) -> RidgeSolution:
        size = self._operator.size
        fits = size <= LARGEST_DIRECT and DIRECT_COPIES * 8 * size**2 <= self._settings.memory
        beta, residual = self._directly() if fits else self._iteratively()
        return RidgeSolution(beta, max(self._steps, 1), self._certificate(beta, residual))

    def _times(self, beta: Floats) -> Floats:
        return self._operator.matmat(self._all, self._all, beta) + self._ridge[:, None] * beta

    def _violation(self, residual: Floats) -> float:
        return float((np.abs(residual).max(axis=0) / self._scales).max())

    def _directly(self) -> tuple[Floats, Floats]:
        y, roots = self._problem.y, np.sqrt(self._problem.weights)[:, None]
        matrix = self._operator.block(self._all, self._all) * roots * roots.T
        matrix[np.diag_indices_from(matrix)] += self._problem.alpha
        try:
            with warnings.catch_warnings(action="error", category=scipy.linalg.LinAlgWarning):
                beta = roots * scipy.linalg.solve(matrix, roots * y, assume_a="pos")
        except (scipy.linalg.LinAlgError, scipy.linalg.LinAlgWarning):
            beta = roots * (scipy.linalg.pinvh(matrix) @ (roots * y))
        return beta, y - self._times(beta)

    def _iteratively(self) -> tuple[Floats, Floats]:
        """The recurrence's own residual drifts, so restart from the true one while that helps."""
        inverse = Preconditioner(self._operator, self._ridge, self._settings)
        beta, residual = 0 * self._problem.y, self._problem.y
        while self._violation(residual) > self._settings.tol:
            moved = beta + self._correction(residual, inverse)
            left = self._problem.y - self._times(moved)
            halved = self._violation(left) < self._violation(residual) / 2
            if halved or np.linalg.norm(left) < np.linalg.norm(residual) or not beta.any():
                beta, residual = moved, left
            if not halved or self._settings.limit_reached(self._steps):
                break
        return beta, residual

    def _correction(self, residual: Floats, inverse: Preconditioner) -> Floats:
        best, best_violation, last_progress = 0 * residual, math.inf, self._steps
        for correction, left in self._conjugate_gradients(residual, inverse):
            self._steps += 1
            self._settings.report(
                (violation := self._violation(left)) / (self._settings.tol or EPS)
            )
            if violation < 0.9 * best_violation or violation <= self._settings.tol:
                best, best_violation, last_progress = correction, violation, self._steps
            stalled = math.isnan(violation) or self._steps > last_progress + PATIENCE
            reached = violation <= max(0.9 * self._settings.tol, EPS)
            if reached or stalled or self._settings.limit_reached(self._steps):
                break
        return best

    def _conjugate_gradients(
        self, residual: Floats, inverse: Preconditioner
    ) -> Iterator[tuple[Floats, Floats]]:
        """Each target has its own step lengths, and all share one product with K."""
        solution, direction, last = 0 * residual, 0 * residual, np.zeros(residual.shape[1])
        while True:
            eased = inverse(residual)
            size = (residual * eased).sum(axis=0)
            direction, last = eased + _ratio(size, last) * direction, size
            product = self._times(direction)
            length = _ratio(size, (direction * product).sum(axis=0))
            solution, residual = solution + length * direction, residual - length * product
            yield solution, residual

    def _certificate(self, beta: Floats, residual: Floats) -> Certificate:
        """With β as the dual point, the gap is sum(weight * residual^2) / 2."""
        problem, tol, violation = self._problem, self._settings.tol, self._violation(residual)
        f = problem.y - residual - self._ridge[:, None] * beta
        primal, gap = (
            problem.objective(beta, f),
            float(problem.weights @ np.square(residual).sum(1)) / 2,
        )
        errors = [self._operator.error(self._all, self._all, column).max() for column in beta.T]
        rounding = float((errors / self._scales).max())
        status: Status = "optimal" if 2 * rounding <= tol else "precision_limit"
        if not violation <= tol:
            at_limit = 2 * rounding > tol or not self._steps
            status = self._settings.limit_reached(self._steps) or (
                "precision_limit" if at_limit else "stalled"
            )
        convex = self._operator.definite is not False
        return Certificate(primal, primal - gap, violation, rounding, status, convex)


def _ratio(above: Floats, below: Floats) -> Floats:
    return np.divide(above, below, out=np.zeros(len(above)), where=below != 0)
