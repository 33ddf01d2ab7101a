"""What every formulation is given, and what it returns."""

import threading
from dataclasses import dataclass, replace

import numpy as np

from widemargin.core.arrays import Floats, Indices
from widemargin.core.certificate import Certificate, combined
from widemargin.core.progress import Report, convergence
from widemargin.formulations.objectives import certify
from widemargin.kernels.cached import CachedOperator, keeping_pays
from widemargin.kernels.factor import largest_factor
from widemargin.kernels.operator import BlockBuffer, Operator, block_shape
from widemargin.solvers.descent import memory_wanted
from widemargin.solvers.problem import Problem, Settings, Solution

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
    squared_norm: float
    steps: int
    certificate: Certificate

    @classmethod
    def of(cls, problem: Problem, solution: Solution, bound: float) -> "Machine":
        intercept = sum(solution.biases) / len(solution.biases)
        squared_norm = float((solution.a * (problem.p - solution.g)).sum())
        return cls(
            solution.a, intercept, bound, squared_norm, solution.steps, certify(problem, solution)
        )


@dataclass(frozen=True)
class Model:
    """A fitted model in scikit-learn's layout: `coefficients` has a column per `support` row.

    For the linear kernel the intercepts are those of x - `origin`, as in `Operator.origin`.
    """

    support: Indices
    coefficients: Floats
    intercepts: Floats
    squared_norms: Floats
    steps: Indices
    certificate: Certificate
    origin: Floats

    @classmethod
    def of(
        cls, machines: list[Machine], support: Indices, coefficients: Floats, origin: Floats
    ) -> "Model":
        return cls(
            support,
            coefficients,
            intercepts=np.array([machine.intercept for machine in machines]),
            squared_norms=np.array([machine.squared_norm for machine in machines]),
            steps=np.array([machine.steps for machine in machines]),
            certificate=combined([machine.certificate for machine in machines]),
            origin=origin,
        )


class Allowance:
    """How each problem divides its memory. It never depends on the number of threads."""

    def __init__(self, memory: int, operator: Operator, size: int) -> None:
        self.solver, self.cache = min(int((1 - SOLVER_SHARE) * memory), memory_wanted(size)), 0
        if keeping_pays(operator):
            self.solver = min(self.solver, int(SOLVER_SHARE * memory))
            self.cache = min(memory - self.solver, 8 * int(np.prod(block_shape(size, size))))
        self.spare = min(memory - self.solver - self.cache, largest_factor(operator, size))
        # A thread's problems take turns at the same two buffers.
        self._buffers: dict[int, tuple[BlockBuffer, BlockBuffer]] = {}

    @property
    def total(self) -> int:
        return self.solver + self.cache + self.spare

    def apply(
        self, operator: Operator, settings: Settings, report: Report, part: int = 0
    ) -> tuple[Operator, Settings]:
        new = BlockBuffer(), BlockBuffer()
        for_solver, for_cache = self._buffers.setdefault(threading.get_ident(), new)
        if self.cache:
            operator = CachedOperator(operator, self.cache, for_cache)
        settings = replace(settings, memory=self.solver, spare_memory=self.spare, buffer=for_solver)
        return operator, replace(settings, report=convergence(report, part))
