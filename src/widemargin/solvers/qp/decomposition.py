"""The decomposition method: optimise a working set of variables while the others stay fixed.

One *round* selects a working set, solves its subproblem on its own dense block of K, and updates
the gradient of the active variables with one kernel product. One *run* repeats rounds, shrinking
as it goes, and ends by reconstructing the gradient of the shrunk variables.

LIBSVM's working set is a single pair. Here it has hundreds of variables or more, as in Joachims,
"Making large-scale SVM learning practical", 1999, and SMO selects its pairs inside that set. So
kernel values are computed in large blocks, which suits SIMD and threads.
"""

import math
from enum import Enum, auto

import numpy as np

from widemargin.core.arrays import Array, Indices, round_up
from widemargin.operators.base import BLOCK_PADDING, Operator
from widemargin.operators.cache import is_worth_caching
from widemargin.solvers.qp.cost_model import CostModel
from widemargin.solvers.qp.distributed import DistributedActiveSet
from widemargin.solvers.qp.iterate import Iterate
from widemargin.solvers.qp.kkt import Group, groups_of, kkt_violation
from widemargin.solvers.qp.newton import newton
from widemargin.solvers.qp.options import DEFAULT_OPTIONS, QPOptions, QPSettings
from widemargin.solvers.qp.problem import Variables
from widemargin.solvers.qp.shrinking import ActiveSet
from widemargin.solvers.qp.smo import smo
from widemargin.solvers.qp.working_set import working_set


def memory_wanted(size: int, options: QPOptions = DEFAULT_OPTIONS) -> int:
    """The bytes with which memory never limits the working set of a problem of `size` variables."""
    side = round_up(min(size, options.max_working_set), BLOCK_PADDING)
    return options.blocks_in_memory * 8 * side**2


class Outcome(Enum):
    """Why a run ended. Whether the point is optimal is for the stopping test to say."""

    TARGET_REACHED = auto()  # the violation among the active variables reached the run's target
    SLOW = auto()  # the cost model says that another method would be cheaper
    STALLED = auto()  # neither the violation nor the objective improves
    LIMIT_REACHED = auto()  # out of steps or time, or cancelled


class Decomposition:
    """Improves an iterate by rounds: of SMO, or of Newton steps once `cost_model` says so."""

    def __init__(self, iterate: Iterate, settings: QPSettings) -> None:
        self._iterate = iterate
        self._settings = settings
        self._options = settings.options
        self.cost_model = CostModel(iterate, settings.factor_memory, settings.options)
        self._newton_rounds = 0
        self._last_block: tuple[Operator, Indices, Array] | None = None

    def run(self, tol_share: float) -> Outcome:
        """Make one run: start with all variables active, and end with all of g up to date.

        Its target is a violation among the active variables of `tol_share` times the tolerance,
        or of `run_reduction` times that at the start if this is larger.
        """
        active = self._active_set()
        outcome = self._rounds(active, tol_share)
        active.reconstruct_gradient()
        return outcome

    def _active_set(self) -> ActiveSet:
        """All variables, with their gradient here or, if the operator offers that, on a cluster."""
        variables, operator = self._iterate.variables, self._iterate.operator
        size = self._working_set_size()
        if operator.is_remote and operator.size > size:
            gradient = operator.distributed_gradient(np.arange(operator.size))
            if gradient:
                return DistributedActiveSet(variables, operator, self._options, gradient, size)
        return ActiveSet(variables, operator, self._options)

    def _rounds(self, active: ActiveSet, tol_share: float) -> Outcome:
        """The loop: test, shrink, select a working set, solve its subproblem, update g."""
        progress = _RunProgress(self._options)
        last_free = np.empty(0, np.intp)  # the rows that the last working set left free
        groups = groups_of(active.variables)
        lowest_target = self._options.run_reduction * kkt_violation(groups)
        while True:
            violation = kkt_violation(groups)
            tol = self._iterate.scaled_tol(groups)
            target = max(tol_share * tol, lowest_target, self._iterate.problem.floor)
            self._settings.report(violation / tol if tol else math.inf)
            if violation <= target:
                return Outcome.TARGET_REACHED
            if outcome := self._reason_to_stop(active.variables, progress, violation):
                return outcome
            slack = self._options.shrink_slack * violation
            if self._is_time_to_shrink(active, progress.rounds) and active.shrink(groups, slack):
                groups = groups_of(active.variables)
                last_free = last_free[:0]
            carried = np.searchsorted(active.rows, last_free)
            chosen = self._select_working_set(active.variables, groups, carried)
            subproblem, rows = active.variables.take(chosen), active.rows[chosen]
            inner_tol = self._subproblem_tol(len(chosen) == active.size, violation, target)
            self._iterate.operator.focus(active.rows)
            self._solve_subproblem(subproblem, rows, groups, inner_tol)
            progress.record(active.update(chosen, subproblem.a))
            groups = groups_of(active.variables)
            last_free = rows[subproblem.free()]

    def _reason_to_stop(
        self, variables: Variables, progress: "_RunProgress", violation: float
    ) -> Outcome | None:
        """Why the run must end short of its target, or None to go on."""
        if self._settings.limit_reached(self._iterate.steps):
            return Outcome.LIMIT_REACHED
        if progress.has_stalled(violation):
            return Outcome.STALLED
        return Outcome.SLOW if self.cost_model.should_escalate(variables) else None

    def _is_time_to_shrink(self, active: ActiveSet, rounds_done: int) -> bool:
        """Whether to try shrinking in this round. A problem that is one working set never does."""
        return (
            self._settings.shrinking
            and (rounds_done + 1) % self._options.shrink_interval == 0
            and self._iterate.operator.size > self._working_set_size()
            and active.size >= self._options.min_active_to_shrink
        )

    def _working_set_size(self, n_free: int = 0) -> int:
        """The most variables that a working set may have, given the number of free variables."""
        operator, options = self._iterate.operator, self._options
        for_free = int(options.places_per_free_variable * n_free)
        share = min(int(options.working_set_share * operator.size), options.usual_working_set)
        size = max(options.min_working_set, share, for_free)
        is_one_set = operator.size <= (
            options.max_working_set if is_worth_caching(operator) else options.usual_working_set
        )
        if self.cost_model.uses_newton and operator.size > options.min_working_set:
            doublings = min(self._newton_rounds, options.newton_set_doublings)
            size = max(options.first_newton_set << doublings, for_free)
        elif is_one_set or operator.is_remote:  # each remote round costs a round trip
            size = options.max_working_set
        entry_bytes = options.blocks_in_memory * np.dtype(operator.dtype).itemsize
        side = math.isqrt(self._settings.memory // entry_bytes)
        fitting = max(side // BLOCK_PADDING, 1) * BLOCK_PADDING
        return min(round_up(size, BLOCK_PADDING), options.max_working_set, fitting)

    def _select_working_set(
        self, variables: Variables, groups: list[Group], carried: Indices
    ) -> Indices:
        """The next working set: all active variables if they fit, and else `working_set`'s choice.

        SMO keeps `carried`, the free variables of the last set. Newton keeps all free variables.
        """
        free = variables.free()
        size = self._working_set_size(len(free))
        if size >= len(variables.a):
            return np.arange(len(variables.a))
        max_carried = int(size * self._options.kept_share)
        if self.cost_model.uses_newton:
            carried = free
            max_carried = int(size * self._options.newton_kept_share)
        if len(carried) > max_carried:  # an even sample, which differs from round to round
            carried = np.roll(carried, self._iterate.steps)[
                np.arange(max_carried) * len(carried) // max_carried
            ]
        # Where kernel rows are cached, each variable that ever moves costs one. So take the worst.
        spread = 0 if is_worth_caching(self._iterate.operator) else self._options.spread
        return working_set(variables, groups, carried, size, spread, self._options)

    def _subproblem_tol(self, holds_all_active: bool, violation: float, target: float) -> float:
        """The violation to which a round solves its subproblem."""
        options = self._options
        if self.cost_model.uses_newton or holds_all_active:
            return options.final_round_share * target
        return max(options.round_floor * target, options.round_reduction * violation)

    def _solve_subproblem(
        self, subproblem: Variables, rows: Indices, groups: list[Group], tol: float
    ) -> None:
        """Improve `subproblem.a` in place, by SMO or Newton steps, and count the work."""
        iterate, settings, options = self._iterate, self._settings, self._options
        block = self._block(rows)
        if self.cost_model.uses_newton:
            steps_before = iterate.steps
            n_free = len(subproblem.free())
            iterate.steps = newton(block, subproblem, tol, settings, steps_before, options)
            self._newton_rounds += 1
            self.cost_model.add_newton(iterate.steps - steps_before, n_free, len(rows))
            return
        max_steps = max(options.smo_steps_per_variable * len(rows), options.smo_min_step_limit)
        max_steps = min(max_steps, settings.max_steps - iterate.steps)
        steps = smo(block, subproblem, [group.middle for group in groups], tol, max_steps, options)
        iterate.steps += steps
        self.cost_model.add_smo(steps, len(rows))

    def _block(self, rows: Indices) -> Array:
        """K[rows, rows], padded. It is reused while the rows and the precision stay the same."""
        operator, last = self._iterate.operator, self._last_block
        if not (last and last[0] is operator and np.array_equal(last[1], rows)):
            self._last_block = last = None  # so that the buffer can grow without holding both
            self._last_block = last = operator, rows, operator.square(rows, self._settings.buffer)
        return last[2]

    def finish_exactly(self) -> None:
        """Take Newton steps to the exact optimum, if all of K is one float64 block."""
        iterate = self._iterate
        size = iterate.operator.size
        if iterate.operator.dtype == np.float64 and size <= self._working_set_size():
            block = self._block(np.arange(size))
            tol = iterate.gradient_resolution()
            iterate.steps = newton(
                block, iterate.variables, tol, self._settings, iterate.steps, self._options
            )


class _RunProgress:
    """Makes sure that a run ends, by noticing when neither violation nor objective improves."""

    def __init__(self, options: QPOptions) -> None:
        self._options = options
        self.rounds = self._round_of_last_progress = 0
        self._best_violation = math.inf
        self._decrease = self._decrease_at_last_progress = 0.0
        self._last_round_helped = True

    def record(self, decrease: float) -> None:
        """Count a round, which lowered the objective by `decrease`."""
        self.rounds += 1
        self._decrease += decrease
        self._last_round_helped = decrease > 0

    def has_stalled(self, violation: float) -> bool:
        """Whether g is not finite, the last round achieved nothing, or many achieved little."""
        options = self._options
        if (
            violation < options.violation_progress * self._best_violation
            or self._decrease > options.objective_progress * self._decrease_at_last_progress
        ):
            self._best_violation = min(violation, self._best_violation)
            self._round_of_last_progress = self.rounds
            self._decrease_at_last_progress = self._decrease
        is_idle = self.rounds - self._round_of_last_progress > options.max_idle_rounds
        return math.isnan(violation) or not self._last_round_helped or is_idle
