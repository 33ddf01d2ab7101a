"""What a fit is given besides its data: limits, memory, progress, and a model to start from."""

import threading
from dataclasses import dataclass, field, replace

import numpy as np

from widemargin.core.arrays import Floats, Indices
from widemargin.core.progress import Report, convergence
from widemargin.kernels.cached import CachedOperator, keeping_pays
from widemargin.kernels.factor import largest_factor
from widemargin.kernels.operator import BlockBuffer, Operator, block_shape
from widemargin.solvers.descent import memory_wanted
from widemargin.solvers.problem import Settings, Trail

# Of the memory for one problem, the most that goes to the solver's own blocks beside a row cache.
SOLVER_SHARE = 0.25


class Buffers(threading.local):
    """A thread's problems take turns at the same two buffers, because fresh pages are slow."""

    def __init__(self) -> None:
        self.for_solver, self.for_cache = BlockBuffer(), BlockBuffer()


@dataclass(frozen=True)
class Job:
    """`earlier` is the support and the coefficients of a `Model` of the same rows, if any."""

    settings: Settings
    buffers: Buffers = field(default_factory=Buffers)
    report: Report = lambda _part, _fraction: None
    earlier: tuple[Indices, Floats] | None = None


class Allowance:
    """How each problem divides its memory. It never depends on the number of threads."""

    def __init__(self, memory: int, operator: Operator, size: int) -> None:
        self.solver, self.cache = min(int((1 - SOLVER_SHARE) * memory), memory_wanted(size)), 0
        if keeping_pays(operator):
            self.solver = min(self.solver, int(SOLVER_SHARE * memory))
            self.cache = min(memory - self.solver, 8 * int(np.prod(block_shape(size, size))))
        self.spare = min(memory - self.solver - self.cache, largest_factor(operator, size))

    @property
    def total(self) -> int:
        return self.solver + self.cache + self.spare

    def apply(
        self, operator: Operator, job: Job, start: Floats | None, part: int = 0
    ) -> tuple[Operator, Settings]:
        """For one problem, or a run of them that each start from the last."""
        if self.cache:
            operator = CachedOperator(operator, self.cache, job.buffers.for_cache)
        return operator, replace(
            job.settings,
            memory=self.solver,
            spare_memory=self.spare,
            buffer=job.buffers.for_solver,
            trail=Trail(start),
            report=convergence(job.report, part),
        )
