"""The ridge regression problem, in its primal and its dual form.

    min over θ    sum(weight_i (y_i - f_i)^2) / 2 + alpha |θ|^2 / 2,    with f_i = θ.φ(x_i)

The primal form holds θ itself. The dual form holds β, with θ = sum(β_i φ(x_i)), and needs only the
kernel K_ij = φ(x_i).φ(x_j). A method written on the operations of `Parametrisation` takes the same
steps in both. y, f and the parameters all have a column per target.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from sklearn.utils.extmath import row_norms, safe_sparse_dot

from widemargin.core.arrays import Floats, Indices, Matrix
from widemargin.core.certificate import Certificate, Status
from widemargin.operators.base import Operator

# The clock is read between pieces of a product with K. Each has about this many multiply-adds, and
# enough columns for packing the rows to be a small part of them.
WORK_PER_PIECE, FEWEST_COLUMNS = 5e9, 512


class OutOfTimeError(Exception):
    """A product with K was given up."""


def kernel_product(
    operator: Operator, rows: Indices, weights: Floats, is_out_of_time: Callable[[], bool]
) -> Floats:
    """K[rows] @ weights. Where all of K is more than one piece, it may raise `OutOfTimeError`."""
    size, cost = operator.size, operator.cost_per_value
    step = max(FEWEST_COLUMNS, int(WORK_PER_PIECE / (len(rows) * cost + 1)))
    product = np.zeros((len(rows), weights.shape[1]))
    for first in range(0, size, step):
        if size**2 * cost > WORK_PER_PIECE and is_out_of_time():
            raise OutOfTimeError
        columns = np.arange(first, min(first + step, size))
        product += operator.matmat(rows, columns, weights[columns])
    return product


class Parametrisation(ABC):
    """A way to hold θ as an array of parameters. `rows` picks samples, and None means all."""

    @abstractmethod
    def combination(self, coefficients: Floats, rows: Indices | None = None) -> Floats:
        """Return the parameters of θ = sum(coefficients_i φ(x_i))."""

    @abstractmethod
    def values(self, parameters: Floats, rows: Indices | None = None) -> Floats:
        """Return f_i = θ.φ(x_i)."""

    @abstractmethod
    def squared_norm(self, parameters: Floats, values: Floats) -> float:
        """Return |θ|^2, given f on all samples too."""

    @abstractmethod
    def gram(self, rows: Indices) -> Floats:
        """Return K[rows, rows]."""

    @abstractmethod
    def diagonal(self) -> Floats:
        """Return K_ii for all samples."""


class PrimalForm(Parametrisation):
    """The parameters are θ, of shape (n_functions, n_targets).

    `features` is φ(X), dense or sparse, of shape (n_samples, n_functions).
    """

    def __init__(self, features: Matrix) -> None:
        self.features = features

    def _features_of(self, rows: Indices | None) -> Matrix:
        return self.features if rows is None else self.features[rows]

    def combination(self, coefficients: Floats, rows: Indices | None = None) -> Floats:
        return np.asarray(self._features_of(rows).T @ coefficients)

    def values(self, parameters: Floats, rows: Indices | None = None) -> Floats:
        return np.asarray(self._features_of(rows) @ parameters)

    def squared_norm(self, parameters: Floats, values: Floats) -> float:
        return float(np.vdot(parameters, parameters))

    def gram(self, rows: Indices) -> Floats:
        features = self._features_of(rows)
        return np.asarray(safe_sparse_dot(features, features.T, dense_output=True))

    def diagonal(self) -> Floats:
        return np.asarray(row_norms(self.features, squared=True))


class DualForm(Parametrisation):
    """The parameters are β, of shape (n_samples, n_targets). Then f = Kβ and |θ|^2 = β'Kβ."""

    def __init__(
        self, operator: Operator, is_out_of_time: Callable[[], bool] = lambda: False
    ) -> None:
        self.operator, self._is_out_of_time = operator, is_out_of_time
        self._all = np.arange(operator.size)

    def combination(self, coefficients: Floats, rows: Indices | None = None) -> Floats:
        parameters = np.zeros((len(self._all), coefficients.shape[1]))
        parameters[self._all if rows is None else rows] = coefficients
        return parameters

    def values(self, parameters: Floats, rows: Indices | None = None) -> Floats:
        rows = self._all if rows is None else rows
        return kernel_product(self.operator, rows, parameters, self._is_out_of_time)

    def squared_norm(self, parameters: Floats, values: Floats) -> float:
        return float(np.vdot(parameters, values))

    def gram(self, rows: Indices) -> Floats:
        return self.operator.block(rows, rows)

    def diagonal(self) -> Floats:
        return self.operator.diagonal()


class ObjectiveAndGradient(NamedTuple):
    """The objective at some θ, and its negative gradient there, as parameters.

    `f_change` is what a unit step along that does to f, and `gradient_norm` is its norm as a θ.
    """

    objective: float
    negative_gradient: Floats
    f_change: Floats
    gradient_norm: float


class RidgeSolution(NamedTuple):
    """θ or β, whichever the problem's form holds, and how the solve went."""

    parameters: Floats
    steps: int
    certificate: Certificate


@dataclass(frozen=True)
class RidgeProblem:
    """y has the shape (n_samples, n_targets), and `weights` (n_samples,), all above zero."""

    form: Parametrisation
    y: Floats
    weights: Floats
    alpha: float

    def objective(self, parameters: Floats, f: Floats) -> float:
        squared_error = float(self.weights @ np.square(self.y - f).sum(axis=1))
        return (squared_error + self.alpha * self.form.squared_norm(parameters, f)) / 2

    def evaluate(self, parameters: Floats, f: Floats) -> ObjectiveAndGradient:
        """Return the objective, and its negative gradient sum(weight (y - f) φ(x)) - alpha θ."""
        weighted_residuals = self.weights[:, None] * (self.y - f)
        negative_gradient = self.form.combination(weighted_residuals) - self.alpha * parameters
        f_change = self.form.values(negative_gradient)
        norm = math.sqrt(abs(self.form.squared_norm(negative_gradient, f_change)))
        objective = self.objective(parameters, f)
        return ObjectiveAndGradient(objective, negative_gradient, f_change, norm)

    def zero_parameters(self) -> Floats:
        return self.form.combination(0 * self.y)

    def unstarted(self) -> RidgeSolution:
        """θ = 0, for a solve that ran out of time before its first step."""
        zero = self.zero_parameters()
        objective = self.objective(zero, 0 * self.y)
        return RidgeSolution(zero, 1, Certificate(objective, 0.0, 1.0, 0.0, "max_time"))

    def certificate(
        self, point: ObjectiveAndGradient, zero: ObjectiveAndGradient, tol: float, otherwise: Status
    ) -> Certificate:
        """Call a point optimal if its gradient g is within `tol` times the one at θ = 0, in norm.

        By strong convexity the optimum is at most |g|^2 / (2 alpha) lower, which gives the dual.
        """
        violation = point.gradient_norm / zero.gradient_norm if zero.gradient_norm else 0.0
        dual = math.nan
        if self.alpha:
            dual = max(point.objective - point.gradient_norm**2 / (2 * self.alpha), 0)
        status: Status = "optimal" if violation <= tol else otherwise
        return Certificate(point.objective, dual, violation, 0.0, status)
