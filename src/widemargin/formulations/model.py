"""What formulations return."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from widemargin.core.arrays import Floats, Indices
from widemargin.core.certificate import Certificate, combined
from widemargin.formulations.objectives import certify
from widemargin.solvers.qp.problem import Problem, Solution


@dataclass(frozen=True)
class BinaryModel:
    """One solved problem: f(x) = sum_i coefficients[i] K(x, x_i) + intercept.

    A coefficient is at most `bound` times its sample's weight.
    """

    coefficients: Floats
    intercept: float
    bound: float
    squared_norm: float
    steps: int
    certificate: Certificate
    # Platt's A and B, if it was calibrated: P(positive) = 1 / (1 + exp(A f + B)).
    sigmoid: tuple[float, float] = (0.0, 0.0)

    @classmethod
    def of(cls, problem: Problem, solution: Solution, bound: float) -> "BinaryModel":
        intercept = sum(solution.biases) / len(solution.biases)
        squared_norm = float((solution.a * (problem.p - solution.g)).sum())
        return cls(
            solution.a, intercept, bound, squared_norm, solution.steps, certify(problem, solution)
        )


@dataclass(frozen=True)
class KernelModel:
    """A fitted model in scikit-learn's layout: `coefficients` has a column per `support` row.

    For the linear kernel the intercepts are those of x - `origin`, as in `Operator.origin`.
    """

    support: Indices
    class_sizes: Indices
    coefficients: Floats
    intercepts: Floats
    squared_norms: Floats
    steps: Indices
    certificate: Certificate
    origin: Floats
    sigmoids: Floats

    @classmethod
    def of(
        cls,
        machines: Sequence[BinaryModel],
        support: Indices,
        class_sizes: Indices,
        coefficients: Floats,
        origin: Floats,
    ) -> "KernelModel":
        return cls(
            support,
            class_sizes,
            coefficients,
            intercepts=np.array([machine.intercept for machine in machines]),
            squared_norms=np.array([machine.squared_norm for machine in machines]),
            steps=np.array([machine.steps for machine in machines]),
            certificate=combined([machine.certificate for machine in machines]),
            origin=origin,
            sigmoids=np.array([machine.sigmoid for machine in machines]),
        )
