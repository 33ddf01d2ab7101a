"""What a formulation is given, and what it returns."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from functools import cached_property
from typing import ClassVar

import numpy as np

from widemargin.core.arrays import Floats
from widemargin.core.certificate import Certificate
from widemargin.formulations.objectives import certify
from widemargin.operators.base import Operator
from widemargin.solvers.qp.problem import Problem, Solution

# The data's radius is measured from the mean of about this many samples.
CENTRE_SAMPLES = 32


@dataclass(frozen=True)
class TrainingSet:
    """The samples of one problem.

    Attributes
    ----------
    operator : Operator
        Their kernel matrix.
    y : array of shape (n_samples,)
        Regression targets; or for two classes, first all the +1 and then all the -1.
    weights : array of shape (n_samples,)
        Each is above zero.
    """

    operator: Operator
    y: Floats
    weights: Floats

    @classmethod
    def of_two_classes(cls, operator: Operator, n_positive: int, weights: Floats) -> "TrainingSet":
        y = np.ones(len(weights))
        y[n_positive:] = -1
        return cls(operator, y, weights)

    @property
    def n_positive(self) -> int:
        return int(np.count_nonzero(self.y > 0))

    @cached_property
    def squared_radius(self) -> float:
        """max |φ(x) - c|^2 in the kernel's feature space, with c the mean of some samples."""
        operator, everything = self.operator, np.arange(self.operator.size)
        some = everything[:: operator.size // CENTRE_SAMPLES + 1].copy()
        products = operator.matvec(everything, some, np.full(len(some), 1 / len(some)))
        return max(float((operator.diagonal() - 2 * products).max() + products[some].mean()), 0.0)


@dataclass(frozen=True)
class BinaryModel:
    """The model of one problem: f(x) = sum_i coefficients[i] K(x, x_i) + intercept.

    That is one class pair of a classifier, or the whole of a regressor or a one-class model.

    Attributes
    ----------
    coefficients : array of shape (n_samples,)
    C : float
        The size of a coefficient is at most C times its sample's weight. For a ν form, it is the C
        that gives the same model.
    squared_norm : float
        |w|^2.
    sigmoid : tuple
        Platt's A and B, once calibrated: P(positive) = 1 / (1 + exp(A f + B)).
    """

    coefficients: Floats
    intercept: float
    C: float
    squared_norm: float
    steps: int
    certificate: Certificate
    sigmoid: tuple[float, float] = (0.0, 0.0)

    @classmethod
    def of(cls, problem: Problem, solution: Solution, C: float) -> "BinaryModel":
        """For a problem whose variables are the coefficients. |w|^2 = a'Ka = a'(p - g)."""
        intercept = sum(solution.biases) / len(solution.biases)
        squared_norm = float((solution.a * (problem.p - solution.g)).sum())
        certificate = certify(problem, solution)
        return cls(solution.a, intercept, C, squared_norm, solution.steps, certificate)


class Formulation(ABC):
    """One kind of SVM with its parameters, as a `Problem`: min a'Ka / 2 - p'a within a box."""

    # Whether the box and the start are proportional to a parameter C.
    scales_with_c: ClassVar[bool] = False

    @abstractmethod
    def build(self, data: TrainingSet) -> Problem:
        """The dual problem."""

    @abstractmethod
    def recover(self, data: TrainingSet, problem: Problem, solution: Solution) -> BinaryModel:
        """The model, from the solution of the problem that `build` gave."""

    def kernel_matrix(self, data: TrainingSet) -> Operator:
        """K between the problem's variables. Unless overridden, there is one for each sample."""
        return data.operator
