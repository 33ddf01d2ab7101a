"""Support vector regression.

A sample has two variables, α >= 0 for errors above the tube and -α* <= 0 for errors below it. Their
sum is its coefficient. The problem has all the α first, so its K is [[K, K], [K, K]].
"""

import math
from dataclasses import dataclass, replace

import numpy as np

from widemargin.core.arrays import Floats
from widemargin.formulations.base import BinaryModel, Formulation, TrainingSet
from widemargin.formulations.feasible import vertex_with_sum
from widemargin.formulations.hulls import BELIEVABLE, TOUCHING
from widemargin.operators.base import Operator
from widemargin.operators.subset import SubsetOperator
from widemargin.solvers.qp.problem import Problem, Solution

# The hard tube's box grows by this factor whenever a coefficient reaches it.
BOX_GROWTH = 100


class _Tube(Formulation):
    def kernel_matrix(self, data: TrainingSet) -> Operator:
        return SubsetOperator(data.operator, np.tile(np.arange(data.operator.size), 2))


@dataclass(frozen=True)
class SoftTube(_Tube):
    """ε-SVR: min |w|^2 / 2 + C sum(weight * max(0, |y - f(x)| - ε)).

    The dual has p = (y - ε, y + ε), α and α* up to C weight, and sum(α - α*) = 0.
    """

    C: float
    epsilon: float
    scales_with_c = True

    def build(self, data: TrainingSet) -> Problem:
        return _tube_problem(data.y, self.epsilon, self.C * data.weights)

    def recover(self, data: TrainingSet, problem: Problem, solution: Solution) -> BinaryModel:
        return _tube_model(data.y, problem, solution, self.C)


@dataclass(frozen=True)
class NuTube(_Tube):
    """ν-SVR: the objective of ε-SVR plus C ν W ε, with ε free and W the total weight.

    In the dual, α and α* are two groups that each sum to C ν W / 2, and p = (y, y).
    """

    C: float
    nu: float
    scales_with_c = True

    def build(self, data: TrainingSet) -> Problem:
        limits = self.C * data.weights
        alpha = vertex_with_sum(limits, self.C * self.nu * float(data.weights.sum()) / 2)
        problem = _tube_problem(data.y, 0, limits)
        return replace(problem, start=np.concatenate([alpha, -alpha]), split=len(data.y))

    def recover(self, data: TrainingSet, problem: Problem, solution: Solution) -> BinaryModel:
        return _tube_model(data.y, problem, solution, self.C)


@dataclass(frozen=True)
class HardTube(_Tube):
    """min |w|^2 / 2, with |y - f(x)| <= ε.

    Its dual is unbounded where no tube exists, so it is solved within a box that grows. A solution
    that touches no side of the box is the true one.
    """

    epsilon: float

    def build(self, data: TrainingSet) -> Problem:
        """The problem in the first box, which is on the scale of targets over kernel values."""
        box = BOX_GROWTH * (float(np.ptp(data.y)) or 1.0) / (data.squared_radius or 1.0)
        return _tube_problem(data.y, self.epsilon, np.full(len(data.y), box))

    def in_larger_box(
        self, data: TrainingSet, problem: Problem, solution: Solution
    ) -> Problem | None:
        """The next problem to solve, or None if this solution is final.

        Any feasible a proves that a tube would have |w| >= p'a / |sum(a φ(x))|. It raises once that
        is steeper than the range of the targets over the least distance that counts.
        """
        a, radius = solution.a, math.sqrt(data.squared_radius)
        if not np.abs(a).max() >= problem.high.max():
            return None
        steepest = float(np.ptp(data.y)) / (TOUCHING * radius) if radius else 0.0
        if solution.status == "precision_limit":  # the noise in |w| must not hide the evidence
            steepest /= BELIEVABLE
        squared_norm = (a * (problem.p - solution.g) + np.abs(a) * solution.errors).sum()
        if (a * problem.p).sum() > steepest * math.sqrt(max(squared_norm, 0)):
            raise no_tube_error(self.epsilon)
        if solution.status != "optimal":
            return None
        return replace(
            problem, low=BOX_GROWTH * problem.low, high=BOX_GROWTH * problem.high, start=a
        )

    def recover(self, data: TrainingSet, problem: Problem, solution: Solution) -> BinaryModel:
        unbounded = _tube_problem(data.y, self.epsilon, np.full(len(data.y), np.inf))
        return _tube_model(data.y, unbounded, solution, np.inf)


def no_tube_error(epsilon: float, reason: str = "") -> ValueError:
    return ValueError(
        f"No function of this kernel stays within epsilon={epsilon:g} of every target{reason}, so "
        "C=inf has no solution. Use a finite C, such as C=1, or a larger epsilon."
    )


def _midrange(y: Floats) -> float:
    """This is subtracted from the targets for the solve, so that an offset costs them no digits."""
    return float(y.min() / 2 + y.max() / 2)


def _tube_problem(y: Floats, epsilon: float, limits: Floats) -> Problem:
    centred, zeros = y - _midrange(y), np.zeros(len(y))
    p = np.concatenate([centred - epsilon, centred + epsilon])
    low, high = np.concatenate([zeros, -limits]), np.concatenate([limits, zeros])
    return Problem(p=p, low=low, high=high, start=np.zeros(len(p)), split=len(p))


def _tube_model(y: Floats, problem: Problem, solution: Solution, C: float) -> BinaryModel:
    model = BinaryModel.of(problem, solution, C)
    coefficients = solution.a[: len(y)] + solution.a[len(y) :]
    return replace(model, coefficients=coefficients, intercept=model.intercept + _midrange(y))
