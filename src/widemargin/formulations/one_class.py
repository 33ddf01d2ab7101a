"""The one-class SVM (Schölkopf and others, "Estimating the support of a high-dimensional
distribution", 2001)."""

from dataclasses import dataclass, replace

import numpy as np

from widemargin.core.arrays import EPS
from widemargin.formulations.base import BinaryModel, Formulation, TrainingSet
from widemargin.formulations.feasible import vertex_with_sum
from widemargin.solvers.qp.problem import Problem, Solution

# The offset stays under the lowest inlier's score by at least this share of tol.
CLEARANCE = 1e-7


@dataclass(frozen=True)
class OneClass(Formulation):
    """min |w|^2 / 2 - ν W ρ + sum(weight * slack), with w.φ(x) >= ρ - slack and slack >= 0.

    W is the total weight. The dual has 0 <= a <= weight and sum(a) = ν W.

    For the linear kernel on rows centred on c, w = sum(a (x - c)) + sum(a) c. So |w|^2 / 2 gains a
    linear term, which is p, and a constant.
    """

    nu: float
    tol: float

    def build(self, data: TrainingSet) -> Problem:
        start = vertex_with_sum(data.weights, self.nu * float(data.weights.sum()))
        p = -start.sum() * data.operator.origin_products()
        return Problem(p=p, low=np.zeros(len(p)), high=data.weights, start=start, split=len(p))

    def recover(self, data: TrainingSet, problem: Problem, solution: Solution) -> BinaryModel:
        with_offset = replace(solution, biases=(self._intercept(data, solution),))
        model = BinaryModel.of(problem, with_offset, 1.0)
        constant = float(np.square(problem.start.sum() * data.operator.origin).sum())
        certificate = replace(
            model.certificate,
            primal=model.certificate.primal - constant / 2,
            dual=model.certificate.dual - constant / 2,
        )
        squared_norm = model.squared_norm - 2 * float((solution.a * problem.p).sum()) + constant
        return replace(model, certificate=certificate, squared_norm=squared_norm)

    def _intercept(self, data: TrainingSet, solution: Solution) -> float:
        """-ρ. A sample with a under its bound is an inlier, and rounding must not say otherwise.

        So ρ goes just below the lowest score among them.
        """
        inliers, intercept = solution.a < data.weights, solution.biases[0]
        if inliers.any():
            intercept = float((solution.g + solution.errors)[inliers].max())
        return intercept + (CLEARANCE * self.tol + 4 * EPS * abs(intercept))
