"""Gradient descent from zero, on all rows at once or on one at a time."""

import math

import numpy as np
import scipy.linalg
from scipy.sparse.linalg import LinearOperator, eigsh

from widemargin.core.arrays import GOLDEN_RATIO, Floats, Indices
from widemargin.solvers.ridge.forms import RidgeProblem, RidgeSolution, Slope
from widemargin.solvers.ridge.options import RidgeSettings

# Up to this many rows the top eigenvalue comes from the whole matrix.
DENSE_EIGENVALUES = 200
# Stochastic steps are worked out this many rows at a time.
ROWS_PER_BLOCK = 128


class BatchDescent:
    """θ += η (sum(weight_i (y_i - f_i) φ(x_i)) - alpha θ), which is β += η (W (y - Kβ) - alpha β).

    With λ the top eigenvalue of WK, it is stable for η < 2 / (λ + alpha).
    """

    def __init__(self, problem: RidgeProblem, rate: float | None) -> None:
        self._problem, self.losses = problem, list[float]()
        self.rate = rate or self._safe_rate()
        if rate and self._diverges_for_sure():
            raise self._divergence()

    def _safe_rate(self) -> float:
        return self._stable_rate() / 2

    def _stable_rate(self) -> float:
        return 2 / (top_eigenvalue(self._problem) + self._problem.alpha or 1.0)

    def _diverges_for_sure(self) -> bool:
        return self.rate > self._stable_rate()

    def _divergence(self) -> ValueError:
        if self.rate <= (stable := self._stable_rate()):
            return ValueError(
                "Gradient descent diverges at any learning_rate: the kernel is not positive "
                'semidefinite. Use solver="auto", or another kernel.'
            )
        return ValueError(
            f"learning_rate={self.rate:g} diverges on this data. The largest stable rate is "
            f"{stable:.6g}: stay under it, or leave learning_rate=None."
        )

    def run(self, settings: RidgeSettings, stops_early: bool) -> RidgeSolution:
        problem, parameters, f = self._problem, self._problem.zero(), 0 * self._problem.y
        slope = first = problem.slope(parameters, f)
        while not (limit := settings.limit_reached(len(self.losses))):
            with np.errstate(over="ignore", invalid="ignore"):
                parameters, f = self._advance(parameters, f, slope)
                slope = problem.slope(parameters, f)
            if self._has_diverged(slope, first):
                raise self._divergence()
            self.losses.append(slope.objective)
            settings.report(2 ** (1 - len(self.losses) / settings.max_steps))
            if stops_early and slope.length <= settings.tol * first.length:
                break
        certificate = problem.certificate(slope, first, settings.tol, limit or "stalled")
        return RidgeSolution(parameters, max(len(self.losses), 1), certificate)

    def _has_diverged(self, slope: Slope, first: Slope) -> bool:
        return not abs(slope.objective) <= 1e6 * first.objective

    def _advance(self, parameters: Floats, f: Floats, slope: Slope) -> tuple[Floats, Floats]:
        return parameters + self.rate * slope.descent, f + self.rate * slope.change


class StochasticDescent(BatchDescent):
    """For each of the n rows in turn, θ += η (weight_i (y_i - f_i) φ(x_i) - alpha θ / n).

    No step can overshoot while η < 2 / (max(weight_i K_ii) + alpha / n).
    """

    def __init__(
        self, problem: RidgeProblem, rate: float | None, random: np.random.RandomState | None
    ) -> None:
        super().__init__(problem, rate)
        self._random = random

    def _stable_rate(self) -> float:
        problem = self._problem
        steepest = float((problem.weights * problem.form.diagonal()).max())
        return 2 / (steepest + problem.alpha / len(problem.y) or 1.0)

    def _safe_rate(self) -> float:
        """Between the batch rate, which gains nothing, and the stable one, which chases noise."""
        return math.sqrt(super()._stable_rate() * self._stable_rate()) / 2

    def _diverges_for_sure(self) -> bool:
        return False

    def _has_diverged(self, slope: Slope, first: Slope) -> bool:
        grew = slope.objective > first.objective and self.rate > self._stable_rate()
        return grew or super()._has_diverged(slope, first)

    def _advance(self, parameters: Floats, f: Floats, slope: Slope) -> tuple[Floats, Floats]:
        order = self._random.permutation(len(f)) if self._random else np.arange(len(f))
        for first in range(0, len(f), ROWS_PER_BLOCK):
            parameters = self._steps_on(order[first : first + ROWS_PER_BLOCK], parameters)
        return parameters, self._problem.form.values(parameters)

    def _steps_on(self, rows: Indices, parameters: Floats) -> Floats:
        """Step i adds δ_i φ(x_i) and shrinks the rest by ρ. That makes a triangular system:

        δ_i = η weight_i (y_i - ρ^i f_i - sum over j < i of ρ^(i - 1 - j) K_ij δ_j).
        """
        problem, form = self._problem, self._problem.form
        shrink = 1 - self.rate * problem.alpha / len(problem.y)
        powers, gains = shrink ** np.arange(len(rows)), self.rate * problem.weights[rows, None]
        delays = scipy.linalg.toeplitz(np.append(0, powers[:-1]), np.zeros(len(rows)))
        amounts = scipy.linalg.solve_triangular(
            gains * delays * form.gram(rows),
            gains * (problem.y[rows] - powers[:, None] * form.values(parameters, rows)),
            lower=True,
            unit_diagonal=True,
            check_finite=False,
        )
        return shrink ** len(rows) * parameters + form.combination(
            powers[::-1, None] * amounts, rows
        )


def top_eigenvalue(problem: RidgeProblem) -> float:
    """Of WK, which is that of the symmetric sqrt(W) K sqrt(W)."""
    form, roots = problem.form, np.sqrt(problem.weights)[:, None]
    if len(roots) <= DENSE_EIGENVALUES or not form.diagonal().any():
        rows = np.arange(len(roots))[:DENSE_EIGENVALUES]
        return float(np.linalg.eigvalsh(roots[rows] * form.gram(rows) * roots[rows].T)[-1])

    def times(vector: Floats) -> Floats:
        return roots * form.values(form.combination(roots * vector.reshape(-1, 1)))

    matrix = LinearOperator((len(roots),) * 2, times, dtype=np.float64)
    start = 1 + np.arange(len(roots)) * GOLDEN_RATIO % 1
    return float(eigsh(matrix, 1, which="LA", v0=start, ncv=12, tol=1e-10)[0][0])
