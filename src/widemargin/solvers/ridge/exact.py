"""Ridge regression solved as a linear system: directly when small, else by conjugate gradients.

With Φ the features, W the diagonal of sample weights and K = ΦΦ', the optimum solves either of

    (Φ'WΦ + alpha I) θ = Φ'W y     the normal equations, of order n_functions
    (K + alpha / W) β = y          the kernel system, of order n_samples, with θ = Φ'β
"""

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
from widemargin.solvers.ridge.options import DEFAULT_RIDGE_OPTIONS, RidgeOptions, RidgeSettings
from widemargin.solvers.ridge.preconditioner import LowRankPreconditioner
from widemargin.solvers.ridge.problem import (
    DualForm,
    OutOfTimeError,
    PrimalForm,
    RidgeProblem,
    RidgeSolution,
    kernel_product,
)


def solve_exactly(
    problem: RidgeProblem,
    settings: RidgeSettings,
    threads: int,
    options: RidgeOptions = DEFAULT_RIDGE_OPTIONS,
) -> RidgeSolution:
    """Return the optimum: θ for a problem in primal form, and β for one in dual form."""
    form = problem.form
    if isinstance(form, DualForm):
        return _KernelSystem(problem, form.operator, settings, options).solve()
    assert isinstance(form, PrimalForm)
    features = form.features
    n_samples, n_functions = features.shape
    failure: Status = "precision_limit"
    if n_functions <= min(n_samples, options.max_direct_features):
        theta, steps = _solve_normal_equations(problem, features, options), 1
    else:
        rows = RowFormat(sp.issparse(features)).rows(features)
        operator = LinearKernelOperator.on(rows, np.empty(0), threads)
        beta, steps, of_system = _KernelSystem(problem, operator, settings, options).solve()
        theta = form.combination(beta)
        if not of_system.optimal:
            failure = of_system.status
    point = problem.evaluate(theta, form.values(theta))
    zero = problem.evaluate(0 * theta, 0 * problem.y)
    return RidgeSolution(theta, steps, problem.certificate(point, zero, settings.tol, failure))


def _solve_normal_equations(
    problem: RidgeProblem, features: Matrix, options: RidgeOptions
) -> Floats:
    """Return θ by Cholesky, refined once; or by the SVD where that would lose too many digits."""
    n_functions, alpha = features.shape[1], problem.alpha
    roots = np.sqrt(problem.weights)
    scaled, y = sp.diags_array(roots) @ features, roots[:, None] * problem.y
    normal = safe_sparse_dot(scaled.T, scaled, dense_output=True) + alpha * np.eye(n_functions)
    # With a unit diagonal, the scale of a feature does not count as ill-conditioning.
    units = 1 / np.sqrt(normal.diagonal() + (normal.diagonal() == 0))[:, None]
    normal *= units * units.T
    factor, failed = scipy.linalg.lapack.dpotrf(normal)
    one_norm = np.abs(normal).sum(axis=0).max()
    if failed or scipy.linalg.lapack.dpocon(factor, one_norm)[0] < options.min_reciprocal_condition:
        scaled = scaled.toarray() if sp.issparse(scaled) else scaled
        stacked = np.vstack([scaled, math.sqrt(alpha) * np.eye(n_functions)]) * units.T
        padded_y = np.pad(y, [(0, n_functions), (0, 0)])
        return np.asarray(units * scipy.linalg.lstsq(stacked, padded_y, cond=EPS * n_functions)[0])
    theta = np.zeros((n_functions, y.shape[1]))
    for _ in range(2):  # the solve, and a step of iterative refinement
        negative_gradient = scaled.T @ (y - scaled @ theta) - alpha * theta
        theta += units * scipy.linalg.lapack.dpotrs(factor, units * negative_gradient)[0]
    return theta


class _KernelSystem:
    """Solves (K + alpha / weights) β = y, where y and β have the shape (n_samples, n_targets).

    `tol` bounds the largest residual, as a share of its target's standard deviation; or of its
    largest value, for a target that is nearly constant.
    """

    def __init__(
        self,
        problem: RidgeProblem,
        operator: Operator,
        settings: RidgeSettings,
        options: RidgeOptions,
    ) -> None:
        self._problem = problem
        self._operator = operator
        self._settings = settings
        self._options = options
        self._all = np.arange(operator.size)
        self._ridge = problem.alpha / problem.weights
        deviations, sizes = problem.y.std(axis=0), np.abs(problem.y).max(axis=0)
        self._scales = np.where(deviations > 1e-6 * sizes, deviations, sizes + (sizes == 0))
        self._steps, self._has_true_residual = 0, True

    def solve(self) -> RidgeSolution:
        size = self._operator.size
        direct_bytes = 3 * 8 * size**2  # K in float64, and two working copies
        if size <= self._options.max_direct_samples and direct_bytes <= self._settings.memory:
            beta, residual = self._solve_directly()
        else:
            beta, residual = self._solve_iteratively()
        return RidgeSolution(beta, max(self._steps, 1), self._certificate(beta, residual))

    def _times(self, beta: Floats) -> Floats:
        """(K + alpha / weights) β. It may raise `OutOfTimeError`."""
        product = kernel_product(self._operator, self._all, beta, self._settings.is_out_of_time)
        return product + self._ridge[:, None] * beta

    def _violation(self, residual: Floats) -> float:
        return float((np.abs(residual).max(axis=0) / self._scales).max())

    def _solve_directly(self) -> tuple[Floats, Floats]:
        """Return β and its residual, by Cholesky; or by the pseudo-inverse where that fails."""
        y, roots = self._problem.y, np.sqrt(self._problem.weights)[:, None]
        matrix = self._operator.block(self._all, self._all) * roots * roots.T
        matrix[np.diag_indices_from(matrix)] += self._problem.alpha
        try:
            with warnings.catch_warnings(action="error", category=scipy.linalg.LinAlgWarning):
                beta = roots * scipy.linalg.solve(matrix, roots * y, assume_a="pos")
        except (scipy.linalg.LinAlgError, scipy.linalg.LinAlgWarning):
            beta = roots * (scipy.linalg.pinvh(matrix) @ (roots * y))
        f = self._operator.matmat(self._all, self._all, beta)
        return beta, y - f - self._ridge[:, None] * beta

    def _solve_iteratively(self) -> tuple[Floats, Floats]:
        """Return β and its residual, by conjugate gradients, which never store K.

        Their running residual drifts, so they restart from the true one while that halves it.
        """
        settings, y = self._settings, self._problem.y
        preconditioner = LowRankPreconditioner(self._operator, self._ridge, settings, self._options)
        beta, residual = 0 * y, y
        while self._violation(residual) > settings.tol:
            correction, new_residual = self._correction(residual, preconditioner)
            new_beta = beta + correction
            try:
                new_residual = y - self._times(new_beta)
            except OutOfTimeError:
                self._has_true_residual = False
            halved = self._violation(new_residual) < self._violation(residual) / 2
            if halved or np.linalg.norm(new_residual) < np.linalg.norm(residual) or not beta.any():
                beta, residual = new_beta, new_residual
            if not halved or settings.limit_reached(self._steps):
                break
        return beta, residual

    def _correction(
        self, residual: Floats, preconditioner: LowRankPreconditioner
    ) -> tuple[Floats, Floats]:
        """Run conjugate gradients until they stop. Return their best iterate and its residual."""
        settings, options = self._settings, self._options
        best, best_violation, last_progress = (0 * residual, residual), math.inf, self._steps
        for correction, remaining in self._conjugate_gradients(residual, preconditioner):
            self._steps += 1
            violation = self._violation(remaining)
            settings.report(violation / (settings.tol or EPS))
            if violation < options.progress_ratio * best_violation or violation <= settings.tol:
                best, best_violation, last_progress = (
                    (correction, remaining),
                    violation,
                    self._steps,
                )
            converged = violation <= max(options.tol_share * settings.tol, EPS)
            stalled = self._steps > last_progress + options.max_stalled_steps
            if converged or stalled or math.isnan(violation) or settings.limit_reached(self._steps):
                break
        return best

    def _conjugate_gradients(
        self, residual: Floats, preconditioner: LowRankPreconditioner
    ) -> Iterator[tuple[Floats, Floats]]:
        """Yield each iterate and its residual, from zero (Hestenes and Stiefel, 1952).

        Each target has its own step lengths, and all share one product with K.
        """
        solution, direction = 0 * residual, 0 * residual
        last_rho = np.zeros(residual.shape[1])
        while True:
            preconditioned = preconditioner(residual)
            rho = (residual * preconditioned).sum(axis=0)
            direction = preconditioned + _ratio_or_zero(rho, last_rho) * direction
            try:
                product = self._times(direction)
            except OutOfTimeError:
                return
            length = _ratio_or_zero(rho, (direction * product).sum(axis=0))
            solution = solution + length * direction
            residual = residual - length * product
            last_rho = rho
            yield solution, residual

    def _certificate(self, beta: Floats, residual: Floats) -> Certificate:
        """Judge β by its residual. With β as the dual point, the gap is sum(weight * r^2) / 2."""
        problem = self._problem
        f = problem.y - residual - self._ridge[:, None] * beta
        primal = problem.objective(beta, f)
        gap = float(problem.weights @ np.square(residual).sum(1)) / 2
        errors = [self._operator.error(self._all, self._all, column).max() for column in beta.T]
        rounding = float((errors / self._scales).max())
        violation = self._violation(residual)
        status = self._status(violation, rounding)
        convex = self._operator.definite is not False
        return Certificate(primal, primal - gap, violation, rounding, status, convex)

    def _status(self, violation: float, rounding: float) -> Status:
        tol = self._settings.tol
        if violation <= tol and self._has_true_residual:
            return "optimal" if 2 * rounding <= tol else "precision_limit"
        was_direct = not self._steps
        cause: Status = "precision_limit" if 2 * rounding > tol or was_direct else "stalled"
        return self._settings.limit_reached(self._steps) or cause


def _ratio_or_zero(numerators: Floats, denominators: Floats) -> Floats:
    return np.divide(
        numerators, denominators, out=np.zeros(len(numerators)), where=denominators != 0
    )
