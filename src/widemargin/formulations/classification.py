"""C-SVC, the soft-margin classifier (Cortes and Vapnik, "Support-vector networks", 1995)."""

from dataclasses import dataclass

import numpy as np

from widemargin.core.arrays import Floats
from widemargin.formulations.base import BinaryModel, Formulation, TrainingSet
from widemargin.solvers.qp.problem import Problem, Solution


@dataclass(frozen=True)
class SoftMargin(Formulation):
    """min |w|^2 / 2 + C sum(weight * slack), with y f(x) >= 1 - slack and slack >= 0.

    In the signed coefficients a = y α, the dual has p = y, 0 <= y a <= C weight and sum(a) = 0.
    """

    C: float
    scales_with_c = True

    def build(self, data: TrainingSet) -> Problem:
        n_samples = len(data.y)
        low, high = signed_box(data.y, self.C * data.weights)
        return Problem(p=data.y, low=low, high=high, start=np.zeros(n_samples), split=n_samples)

    def recover(self, data: TrainingSet, problem: Problem, solution: Solution) -> BinaryModel:
        return BinaryModel.of(problem, solution, self.C)


def signed_box(y: Floats, limits: Floats | float) -> tuple[Floats, Floats]:
    """The bounds on a = y α, for 0 <= α <= limits and y = ±1."""
    ends = y * limits
    return np.minimum(ends, 0), np.maximum(ends, 0)
