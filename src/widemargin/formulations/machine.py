"""What every formulation is given, and what it returns."""

from dataclasses import dataclass, replace

import numpy as np

from widemargin.core.arrays import Floats, Indices
from widemargin.core.certificate import Certificate
from widemargin.core.progress import Report, convergence
from widemargin.kernels.cached import CachedOperator, keeping_pays
from widemargin.kernels.operator import Operator, block_shape
from widemargin.solvers.descent import memory_wanted
from widemargin.solvers.problem import Settings

# Of the memory for one problem, the most that goes to the solver's own blocks beside a row cache.
SOLVER_SHARE = 0.25


@dataclass(frozen=True)
class Machine:
    """One solved problem: f(x) = sum_i coefficients[i] K(x, x_i) + intercept.

    A coefficient is at most `bound` times its sample's weight.
    """

    coefficients: Floats
    intercept: float
    bound: float
    steps: int
    certificate: Certificate


@dataclass(frozen=True)
class Model:
    """A fitted model in scikit-learn's layout: `coefficients` has a column per `support` row.

    For the linear kernel the intercepts are those of x - `origin`, as in `Operator.origin`.
    """

    support: Indices
    coefficients: Floats
    intercepts: Floats
    steps: Indices
    certificate: Certificate
    origin: Floats


@dataclass(frozen=True)
class Allowance:
    """How one problem divides its memory. It never depends on the number of threads."""

    solver: int
    cache: int

    @classmethod
    def within(cls, memory: int, operator: Operator, size: int) -> "Allowance":
        if not keeping_pays(operator):
            return cls(min(memory, memory_wanted(size)), 0)
        solver = min(int(SOLVER_SHARE * memory), memory_wanted(size))
        return cls(solver, min(memory - solver, 8 * int(np.prod(block_shape(size, size)))))

    def apply(
        self, operator: Operator, settings: Settings, report: Report, part: int = 0
    ) -> tuple[Operator, Settings]:
        settings = replace(settings, memory=self.solver, report=convergence(report, part))
        return CachedOperator(operator, self.cache) if self.cache else operator, settings
