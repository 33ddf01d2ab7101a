"""When to change method: once the present one has cost as much as the next one would in all.

So a fit never takes much more than twice as long as with the better of the two. Work is counted,
not timed, to keep results reproducible. Its unit is one variable's share of an SMO step.
"""

from functools import cached_property

import numpy as np

from widemargin.operators.low_rank import low_rank
from widemargin.solvers.qp.iterate import Iterate
from widemargin.solvers.qp.problem import Variables

# Problems of at most this many variables run in float64, and end on an exact solve.
SMALL_PROBLEM = 512
# An SMO step costs at least this much, and a kernel value this share of its multiply-adds.
SMO_STEP, KERNEL_SHARE = 128, 1 / 32
# SMO has not had its chance before this many steps per variable of its set.
FAIR_STEPS_PER_VARIABLE = 20
# Newton steps in all, per cube of the free variables.
NEWTON = 0.3
# The interior-point method per row: this times the squared rank, plus its vector operations.
INTERIOR, INTERIOR_VECTORS = 0.5, 500
# Finding the rank costs a tenth of this.
RANK_TEST = 1e8


class CostModel:
    def __init__(self, iterate: Iterate, memory: int) -> None:
        self._iterate, self._memory = iterate, memory
        self.uses_newton = self.has_used_interior = False
        self._spent, self._set_size = 0.0, 0

    def add_smo(self, steps: int, size: int) -> None:
        self._spent += steps * (size + SMO_STEP)
        self._set_size = size

    def add_newton(self, steps: int, free: int, size: int) -> None:
        self._spent += free**3 / 6 + (steps * (free + SMO_STEP) + size) * size

    def calls_for_change(self, active: Variables) -> bool:
        if self.uses_newton:
            return self.interior_is_due()
        if self._iterate.steps <= FAIR_STEPS_PER_VARIABLE * self._set_size:
            return False
        return self._spent > self._newton_cost(active) or self.interior_is_due()

    def interior_is_due(self) -> bool:
        """Newton steps count twice, because each round commits to much work at once."""
        operator, spent = self._iterate.operator, self._spent * (1 + self.uses_newton)
        if self.has_used_interior or operator.size <= SMALL_PROBLEM:
            return False
        if not (operator.rank or spent > RANK_TEST) or not self._rank:
            return False
        return spent > operator.size * (INTERIOR * self._rank**2 + INTERIOR_VECTORS)

    def _newton_cost(self, active: Variables) -> float:
        """With a float64 gradient to start from."""
        operator, support = self._iterate.operator, np.count_nonzero(self._iterate.variables.a)
        new_gradient = 2 * operator.size * support * operator.cost_per_value * KERNEL_SHARE
        return float(NEWTON * len(active.free()) ** 3 + new_gradient)

    @cached_property
    def _rank(self) -> int | None:
        return low_rank(self._iterate.operator, self._memory)
