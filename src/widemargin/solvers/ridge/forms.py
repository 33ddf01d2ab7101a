"""min sum(weight * (y - f)^2) / 2 + alpha |θ|^2 / 2, with f = θ.φ(x), in two forms.

The explicit form holds θ. The kernel form holds β, with θ = sum(β_i φ(x_i)). A method written on
these few operations takes the same steps in both. Arrays have a column per target.
"""

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from sklearn.utils.extmath import row_norms, safe_sparse_dot

from widemargin.core.arrays import Floats, Indices, Matrix
from widemargin.core.certificate import Certificate, Status
from widemargin.operators.base import Operator


class Parametrisation(ABC):
    @abstractmethod
    def combination(self, amounts: Floats, rows: Indices | None = None) -> Floats:
        """The parameters of sum(amounts_i φ(x_i)), over the given rows or all."""

    @abstractmethod
    def values(self, parameters: Floats, rows: Indices | None = None) -> Floats:
        """f on the given rows, or on all."""

    @abstractmethod
    def squared_norm(self, parameters: Floats, values: Floats) -> float:
        """|θ|^2, given f on all rows too."""

    @abstractmethod
    def gram(self, rows: Indices) -> Floats: ...

    @abstractmethod
    def diagonal(self) -> Floats: ...


class PrimalForm(Parametrisation):
    def __init__(self, features: Matrix) -> None:
        self.features = features

    def _on(self, rows: Indices | None) -> Matrix:
        return self.features if rows is None else self.features[rows]

    def combination(self, amounts: Floats, rows: Indices | None = None) -> Floats:
        return np.asarray(self._on(rows).T @ amounts)

    def values(self, parameters: Floats, rows: Indices | None = None) -> Floats:
        return np.asarray(self._on(rows) @ parameters)

    def squared_norm(self, parameters: Floats, values: Floats) -> float:
        return float(np.vdot(parameters, parameters))

    def gram(self, rows: Indices) -> Floats:
        some = self._on(rows)
        return np.asarray(safe_sparse_dot(some, some.T, dense_output=True))

    def diagonal(self) -> Floats:
        return np.asarray(row_norms(self.features, squared=True))


class DualForm(Parametrisation):
    def __init__(self, operator: Operator) -> None:
        self.operator, self._all = operator, np.arange(operator.size)

    def combination(self, amounts: Floats, rows: Indices | None = None) -> Floats:
        parameters = np.zeros((len(self._all), amounts.shape[1]))
        parameters[self._all if rows is None else rows] = amounts
        return parameters

    def values(self, parameters: Floats, rows: Indices | None = None) -> Floats:
        return self.operator.matmat(self._all if rows is None else rows, self._all, parameters)

    def squared_norm(self, parameters: Floats, values: Floats) -> float:
        return float(np.vdot(parameters, values))

    def gram(self, rows: Indices) -> Floats:
        return self.operator.block(rows, rows)

    def diagonal(self) -> Floats:
        return self.operator.diagonal()


class Slope(NamedTuple):
    """At some parameters: the objective, minus its gradient, that one's f, and its length."""

    objective: float
    descent: Floats
    change: Floats
    length: float


class RidgeSolution(NamedTuple):
    parameters: Floats
    steps: int
    certificate: Certificate


@dataclass(frozen=True)
class RidgeProblem:
    """Every weight is above zero."""

    form: Parametrisation
    y: Floats
    weights: Floats
    alpha: float

    def objective(self, parameters: Floats, f: Floats) -> float:
        squared_error = float(self.weights @ np.square(self.y - f).sum(axis=1))
        return (squared_error + self.alpha * self.form.squared_norm(parameters, f)) / 2

    def slope(self, parameters: Floats, f: Floats) -> Slope:
        pulls = self.weights[:, None] * (self.y - f)
        descent = self.form.combination(pulls) - self.alpha * parameters
        change = self.form.values(descent)
        length = math.sqrt(abs(self.form.squared_norm(descent, change)))
        return Slope(self.objective(parameters, f), descent, change, length)

    def zero(self) -> Floats:
        return self.form.combination(0 * self.y)

    def certificate(self, slope: Slope, first: Slope, tol: float, otherwise: Status) -> Certificate:
        """Judged by the gradient g, as a share of that at zero. The gap is |g|^2 / (2 alpha)."""
        violation = slope.length / first.length if first.length else 0.0
        dual = (
            max(slope.objective - slope.length**2 / (2 * self.alpha), 0) if self.alpha else math.nan
        )
        status: Status = "optimal" if violation <= tol else otherwise
        return Certificate(slope.objective, dual, violation, 0.0, status)
