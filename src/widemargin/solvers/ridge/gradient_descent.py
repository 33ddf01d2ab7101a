"""Gradient descent for ridge regression, from zero: on all samples at once, or on one at a time.

η is the learning rate, W the diagonal of sample weights, and K the kernel matrix. The steps are
those of the weights θ, whether the problem holds θ itself or β, with θ = sum(β_i φ(x_i)).
"""

import math

import numpy as np
import scipy.linalg
from scipy.sparse.linalg import LinearOperator, eigsh

from widemargin.core.arrays import GOLDEN_RATIO, Floats, Indices
from widemargin.solvers.ridge.options import DEFAULT_RIDGE_OPTIONS, RidgeOptions, RidgeSettings
from widemargin.solvers.ridge.problem import (
    ObjectiveAndGradient,
    OutOfTimeError,
    RidgeProblem,
    RidgeSolution,
)


class BatchDescent:
    """Batch gradient descent: θ += η (sum(weight_i (y_i - f_i) φ(x_i)) - alpha θ).

    In the dual form that is β += η (W (y - Kβ) - alpha β). With λ the top eigenvalue of WK, it is
    stable for η < 2 / (λ + alpha). A rate that diverges raises a ValueError.

    Attributes
    ----------
    rate : float
        η: the rate that was given, or for None a safe one.
    losses : list of float
        The objective after each step of `run`.
    """

    def __init__(
        self,
        problem: RidgeProblem,
        rate: float | None,
        options: RidgeOptions = DEFAULT_RIDGE_OPTIONS,
    ) -> None:
        self._problem = problem
        self._options = options
        self.losses: list[float] = []
        self.rate = rate or self._default_rate()
        if rate and self._is_sure_to_diverge():
            raise self._divergence_error()

    def _default_rate(self) -> float:
        return self._max_stable_rate() / 2

    def _max_stable_rate(self) -> float:
        return 2 / (top_eigenvalue(self._problem, self._options) + self._problem.alpha or 1.0)

    def _is_sure_to_diverge(self) -> bool:
        return self.rate > self._max_stable_rate()

    def _divergence_error(self) -> ValueError:
        if self.rate <= (stable := self._max_stable_rate()):
            return ValueError(
                "Gradient descent diverges at any learning_rate: the kernel is not positive "
                'semidefinite. Use solver="auto", or another kernel.'
            )
        return ValueError(
            f"learning_rate={self.rate:g} diverges on this data. The largest stable rate is "
            f"{stable:.6g}: stay under it, or leave learning_rate=None."
        )

    def run(self, settings: RidgeSettings, stops_early: bool) -> RidgeSolution:
        """Take steps up to the limits; if `stops_early`, only until the gradient is within `tol`.

        `tol` is a share of the gradient's norm at zero.
        """
        problem = self._problem
        parameters, f = problem.zero_parameters(), 0 * problem.y
        point = zero = problem.evaluate(parameters, f)
        while not (limit := settings.limit_reached(len(self.losses))):
            try:
                with np.errstate(over="ignore", invalid="ignore"):
                    stepped = self._step(parameters, f, point)
                    point = problem.evaluate(*stepped)
            except OutOfTimeError:
                limit = "max_time"
                break
            parameters, f = stepped
            if self._has_diverged(point.objective, zero.objective):
                raise self._divergence_error()
            self.losses.append(point.objective)
            # The progress bar is logarithmic in this value, so it shows the share of steps taken.
            settings.report(2 ** (1 - len(self.losses) / settings.max_steps))
            if stops_early and point.gradient_norm <= settings.tol * zero.gradient_norm:
                break
        certificate = problem.certificate(point, zero, settings.tol, limit or "stalled")
        return RidgeSolution(parameters, max(len(self.losses), 1), certificate)

    def _has_diverged(self, objective: float, at_zero: float) -> bool:
        return not abs(objective) <= self._options.divergence_factor * at_zero

    def _step(
        self, parameters: Floats, f: Floats, point: ObjectiveAndGradient
    ) -> tuple[Floats, Floats]:
        """Return the parameters and f after one step, which is a whole pass if stochastic."""
        return parameters + self.rate * point.negative_gradient, f + self.rate * point.f_change


class StochasticDescent(BatchDescent):
    """Stochastic gradient descent: θ += η (weight_i (y_i - f_i) φ(x_i) - alpha θ / n).

    A pass takes each of the n samples i in turn, shuffled by `random` unless that is None. Every
    step is stable while η < 2 / (max(weight_i K_ii) + alpha / n). A larger rate may still converge,
    so it is refused only once the objective has grown.
    """

    def __init__(
        self,
        problem: RidgeProblem,
        rate: float | None,
        random: np.random.RandomState | None,
        options: RidgeOptions = DEFAULT_RIDGE_OPTIONS,
    ) -> None:
        super().__init__(problem, rate, options)
        self._random = random

    def _max_stable_rate(self) -> float:
        problem = self._problem
        max_curvature = float((problem.weights * problem.form.diagonal()).max())
        return 2 / (max_curvature + problem.alpha / len(problem.y) or 1.0)

    def _default_rate(self) -> float:
        """Return half the geometric mean of the largest stable rates, batch and stochastic.

        At the first, a pass does no better than a batch step. At the second, it follows the noise.
        """
        return math.sqrt(super()._max_stable_rate() * self._max_stable_rate()) / 2

    def _is_sure_to_diverge(self) -> bool:
        return False

    def _has_diverged(self, objective: float, at_zero: float) -> bool:
        grew = objective > at_zero and self.rate > self._max_stable_rate()
        return grew or super()._has_diverged(objective, at_zero)

    def _step(
        self, parameters: Floats, f: Floats, point: ObjectiveAndGradient
    ) -> tuple[Floats, Floats]:
        order = self._random.permutation(len(f)) if self._random else np.arange(len(f))
        block = self._options.samples_per_block
        for first in range(0, len(f), block):
            parameters = self._block_of_steps(order[first : first + block], parameters)
        return parameters, self._problem.form.values(parameters)

    def _block_of_steps(self, rows: Indices, parameters: Floats) -> Floats:
        """Return the parameters after a step on each of these samples, worked out all at once.

        Step i multiplies θ by the weight decay ρ = 1 - η alpha / n, and adds δ_i φ(x_i). With f the
        values before the block, the δ solve the triangular system

            δ_i = η weight_i (y_i - ρ^i f_i - sum over j < i of ρ^(i - 1 - j) K_ij δ_j).
        """
        problem, form = self._problem, self._problem.form
        decay = 1 - self.rate * problem.alpha / len(problem.y)
        powers = decay ** np.arange(len(rows))
        rates = self.rate * problem.weights[rows, None]
        decay_between = scipy.linalg.toeplitz(np.append(0, powers[:-1]), np.zeros(len(rows)))
        deltas = scipy.linalg.solve_triangular(
            rates * decay_between * form.gram(rows),
            rates * (problem.y[rows] - powers[:, None] * form.values(parameters, rows)),
            lower=True,
            unit_diagonal=True,
            check_finite=False,
        )
        added = form.combination(powers[::-1, None] * deltas, rows)
        return decay ** len(rows) * parameters + added


def top_eigenvalue(problem: RidgeProblem, options: RidgeOptions = DEFAULT_RIDGE_OPTIONS) -> float:
    """Return the largest eigenvalue of WK, which is that of the symmetric sqrt(W) K sqrt(W)."""
    form, roots = problem.form, np.sqrt(problem.weights)[:, None]
    n_samples, max_dense = len(roots), options.max_dense_eigenvalue_samples
    # Lanczos fails on a matrix of zeros, for which any block gives the answer.
    if n_samples <= max_dense or not form.diagonal().any():
        rows = np.arange(n_samples)[:max_dense]
        return float(np.linalg.eigvalsh(roots[rows] * form.gram(rows) * roots[rows].T)[-1])

    def times(vector: Floats) -> Floats:
        return roots * form.values(form.combination(roots * vector.reshape(-1, 1)))

    matrix = LinearOperator((n_samples, n_samples), times, dtype=np.float64)
    start = 1 + np.arange(n_samples) * GOLDEN_RATIO % 1  # fixed, so that fits repeat
    return float(eigsh(matrix, 1, which="LA", v0=start, ncv=12, tol=1e-10)[0][0])
