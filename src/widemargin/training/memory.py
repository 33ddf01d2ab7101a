"""What a fit is given besides its data: limits, memory, progress, and a model to start from."""

from dataclasses import replace

import numpy as np

from widemargin.core.arrays import Floats
from widemargin.core.progress import convergence
from widemargin.operators.base import Operator, block_shape
from widemargin.operators.cache import CachedOperator, is_worth_caching
from widemargin.operators.low_rank import largest_factor
from widemargin.solvers.qp.decomposition import memory_wanted
from widemargin.solvers.qp.options import QPSettings
from widemargin.solvers.qp.problem import WarmStart
from widemargin.training.context import FitContext

# Of the memory for one problem, the most that goes to the solver's own blocks beside a row cache.
SOLVER_SHARE = 0.25


class MemoryBudget:
    """How each problem divides its memory. It never depends on the number of threads."""

    def __init__(self, memory: int, operator: Operator, size: int) -> None:
        self.solver, self.cache = min(int((1 - SOLVER_SHARE) * memory), memory_wanted(size)), 0
        if is_worth_caching(operator):
            self.solver = min(self.solver, int(SOLVER_SHARE * memory))
            self.cache = min(memory - self.solver, 8 * int(np.prod(block_shape(size, size))))
        self.spare = min(memory - self.solver - self.cache, largest_factor(operator, size))

    @property
    def total(self) -> int:
        return self.solver + self.cache + self.spare

    def apply(
        self, operator: Operator, context: FitContext, start: Floats | None, part: int = 0
    ) -> tuple[Operator, QPSettings]:
        """For one problem, or a run of them that each start from the last."""
        if self.cache:
            operator = CachedOperator(operator, self.cache, context.buffers.for_cache)
        return operator, replace(
            context.settings,
            memory=self.solver,
            factor_memory=self.spare,
            buffer=context.buffers.for_solver,
            warm_start=WarmStart(start),
            report=convergence(context.report, part),
        )
