"""When to escalate from SMO to active-set Newton, and from either to the interior-point method.

The rule is to switch once the work spent equals the estimated whole cost of the next method. So a
solve never takes much more than twice as long as with the better of the two. Work is counted, not
timed, to keep results reproducible. Its unit is one variable's share of an SMO step.
"""

from functools import cached_property

import numpy as np

from widemargin.operators.low_rank import estimate_rank
from widemargin.solvers.qp.iterate import Iterate
from widemargin.solvers.qp.options import QPOptions
from widemargin.solvers.qp.problem import Variables


class CostModel:
    """Counts the work of one solve, and records how far it has escalated.

    Attributes
    ----------
    uses_newton : bool
        Whether subproblems are solved by Newton steps and not by SMO. It is never reset.
    has_used_interior_point : bool
        Whether the interior-point method has been tried. It gets one try.
    """

    def __init__(self, iterate: Iterate, factor_memory: int, options: QPOptions) -> None:
        self.uses_newton = self.has_used_interior_point = False
        self._iterate = iterate
        self._factor_memory = factor_memory
        self._options = options
        self._spent = 0.0
        self._working_set_size = 0

    def add_smo(self, steps: int, size: int) -> None:
        """Count a round of SMO on a working set of `size` variables."""
        self._spent += steps * (size + self._options.step_overhead)
        self._working_set_size = size

    def add_newton(self, steps: int, n_free: int, size: int) -> None:
        """Count a round of Newton: a Cholesky factorisation, the steps, and the block of K."""
        overhead = self._options.step_overhead
        self._spent += n_free**3 / 6 + (steps * (n_free + overhead) + size) * size

    def should_escalate(self, active: Variables) -> bool:
        """Whether the work spent has reached the estimated cost of a method not yet tried."""
        if self.uses_newton:
            return self.interior_point_is_due()
        if self._iterate.steps <= self._options.smo_trial_steps * self._working_set_size:
            return False
        return self._spent > self._newton_cost(active) or self.interior_point_is_due()

    def interior_point_is_due(self) -> bool:
        """Whether K has low rank, and the work spent exceeds that of an interior-point solve."""
        operator, options = self._iterate.operator, self._options
        spent = self._spent * (options.newton_work_weight if self.uses_newton else 1)
        if self.has_used_interior_point or operator.size <= options.small_problem:
            return False
        if not (operator.rank or spent > options.rank_test_after) or not self._rank:
            return False
        per_row = options.interior_matrix_cost * self._rank**2 + options.interior_vector_cost
        return spent > operator.size * per_row

    def _newton_cost(self, active: Variables) -> float:
        """The estimated work to finish by Newton steps, with a float64 gradient to start from."""
        operator, options = self._iterate.operator, self._options
        n_support = np.count_nonzero(self._iterate.variables.a)
        # A float64 kernel value costs twice what a float32 one does.
        multiply_adds = 2 * operator.size * n_support * operator.cost_per_value
        new_gradient = multiply_adds * options.multiply_add_cost
        return float(options.newton_cost * len(active.free()) ** 3 + new_gradient)

    @cached_property
    def _rank(self) -> int | None:
        """The estimated rank of K, or None if it is too high for the interior-point method."""
        return estimate_rank(self._iterate.operator, self._factor_memory)
