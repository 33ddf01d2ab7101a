"""Decomposition: improve a working set on its own block, update the gradient, and repeat."""

import math
from enum import Enum, auto

import numpy as np

from widemargin.core.arrays import Array, Indices, round_up
from widemargin.operators.base import BLOCK_PADDING, Operator
from widemargin.operators.cache import is_worth_caching
from widemargin.solvers.qp.cost_model import CostModel
from widemargin.solvers.qp.distributed import DistributedActiveSet
from widemargin.solvers.qp.iterate import Iterate
from widemargin.solvers.qp.kkt import Group, groups_of, worst_violation
from widemargin.solvers.qp.newton import newton
from widemargin.solvers.qp.options import QPSettings
from widemargin.solvers.qp.problem import Variables
from widemargin.solvers.qp.shrinking import ActiveSet
from widemargin.solvers.qp.smo import smo
from widemargin.solvers.qp.working_set import working_set

# SMO steps are cheap beside kernel values, so large sets pay: they waste fewer moves. But past
# an eighth of the problem, a set's own block costs more than the gradient's update.
SMALLEST_SET, WORKING_SET, SET_SHARE = 768, 1536, 1 / 8
# The most that a set grows to, for Newton steps or to hold the free variables. A symmetric
# block costs half, so a whole problem is one set up to WORKING_SET, or this where values are dear.
LARGEST_SET = 2560
# A block, a second one for the cache, and Newton's factor.
BLOCKS_IN_MEMORY = 3
# The most of a set that goes to free variables of the last one. Without them, rounds zigzag.
KEPT_SHARE = 0.5
# See `working_set`. Where rows are cached it is 0: each variable that ever moves costs a row.
SPREAD = 0.75
# A round lowers its set's violation by this factor. More is wasted on a gradient about to change.
ROUND_REDUCTION = 0.2
# One descent lowers the violation by at most this factor, which float32 can still resolve.
DESCENT_REDUCTION = 1e-4
# Bounds the length of one compiled call.
SMO_STEPS_PER_VARIABLE = 20
# Shrinking keeps the variables within this share of the violation from the bias.
SHRINK_SLACK = 0.5
# With fewer active variables than this, a round costs more in Python than in its steps.
FEWEST_TO_SHRINK = 192
# Rounds without real progress after which a descent is stuck.
PATIENCE = 100


def memory_wanted(size: int) -> int:
    """Bytes with which a problem of this size never has its working set cut."""
    return BLOCKS_IN_MEMORY * 8 * round_up(min(size, LARGEST_SET), BLOCK_PADDING) ** 2


class Outcome(Enum):
    REACHED = auto()
    SLOW = auto()
    STUCK = auto()
    OUT_OF_BUDGET = auto()


class Decomposition:
    """Working-set rounds on an iterate: by SMO, or by Newton steps once `cost_model` says so."""

    def __init__(self, iterate: Iterate, settings: QPSettings) -> None:
        self._iterate, self._settings = iterate, settings
        self.cost_model = CostModel(iterate, settings.factor_memory)
        # SMO often leaves Newton only a few steps to take, so its sets start small, and double.
        self._newton_rounds = 0
        self._last_block: tuple[Operator, Indices, Array] | None = None

    def run(self, aim: float) -> Outcome:
        """Lower the violation among the active variables to `aim` times the goal, or by much."""
        variables, operator, size = (
            self._iterate.variables,
            self._iterate.operator,
            self._set_size(),
        )
        is_remote = operator.is_remote and operator.size > size
        active = (
            DistributedActiveSet(variables, operator, size)
            if is_remote
            else ActiveSet(variables, operator)
        )
        outcome = self._rounds(active, aim)
        active.restore()
        return outcome

    def _rounds(self, active: ActiveSet, aim: float) -> Outcome:
        watch, kept, groups = ProgressWatch(), np.empty(0, np.intp), groups_of(active.variables)
        enough = DESCENT_REDUCTION * worst_violation(groups)
        while True:
            violation, goal = worst_violation(groups), self._iterate.goal(groups)
            target = max(aim * goal, enough, self._iterate.problem.floor)
            self._settings.report(violation / goal if goal else math.inf)
            if violation <= target:
                return Outcome.REACHED
            if outcome := self._reason_to_stop(active.variables, watch, violation):
                return outcome
            if watch.rounds % 2 and self._shrink(active, groups, violation):
                groups, kept = groups_of(active.variables), kept[:0]
            chosen = self._choose(active.variables, groups, np.searchsorted(active.rows, kept))
            part, rows = active.variables.take(chosen), active.rows[chosen]
            exactly = self.cost_model.uses_newton or len(chosen) == active.size
            tol = 0.95 * target if exactly else max(target / 2, ROUND_REDUCTION * violation)
            self._iterate.operator.focus(active.rows)
            self._improve(part, rows, groups, tol)
            watch.record(active.move(chosen, part.a))
            groups, kept = groups_of(active.variables), rows[part.free()]

    def _reason_to_stop(
        self, variables: Variables, watch: "ProgressWatch", violation: float
    ) -> Outcome | None:
        if self._settings.limit_reached(self._iterate.steps):
            return Outcome.OUT_OF_BUDGET
        if watch.is_stuck(violation):
            return Outcome.STUCK
        return Outcome.SLOW if self.cost_model.calls_for_change(variables) else None

    def _shrink(self, active: ActiveSet, groups: list[Group], violation: float) -> bool:
        is_large = (
            self._iterate.operator.size > self._set_size() and active.size >= FEWEST_TO_SHRINK
        )
        return (
            self._settings.shrinking
            and is_large
            and active.shrink(groups, SHRINK_SLACK * violation)
        )

    def _set_size(self, free: int = 0) -> int:
        operator = self._iterate.operator
        size = max(SMALLEST_SET, min(int(SET_SHARE * operator.size), WORKING_SET), 3 * free // 2)
        is_one_set = operator.size <= (LARGEST_SET if is_worth_caching(operator) else WORKING_SET)
        if self.cost_model.uses_newton and operator.size > SMALLEST_SET:
            size = max(SMALLEST_SET // 2 << min(self._newton_rounds, 3), 3 * free // 2)
        elif is_one_set or operator.is_remote:  # whose every round costs a round trip
            size = LARGEST_SET
        entries = self._settings.memory // (BLOCKS_IN_MEMORY * np.dtype(operator.dtype).itemsize)
        fitting = max(math.isqrt(entries) // BLOCK_PADDING, 1) * BLOCK_PADDING
        return min(round_up(size, BLOCK_PADDING), LARGEST_SET, fitting)

    def _choose(self, variables: Variables, groups: list[Group], kept: Indices) -> Indices:
        free = variables.free()
        size = self._set_size(len(free))
        if size >= len(variables.a):
            return np.arange(len(variables.a))
        most = int(size * KEPT_SHARE)
        if self.cost_model.uses_newton:
            kept, most = free, size * 7 // 8
        if len(kept) > most:
            kept = np.roll(kept, self._iterate.steps)[np.arange(most) * len(kept) // most]
        spread = 0 if is_worth_caching(self._iterate.operator) else SPREAD
        return working_set(variables, groups, kept, size, spread)

    def _improve(self, part: Variables, rows: Indices, groups: list[Group], tol: float) -> None:
        iterate, settings, block = self._iterate, self._settings, self._block(rows)
        if self.cost_model.uses_newton:
            before, free = iterate.steps, len(part.free())
            iterate.steps = newton(block, part, tol, settings, before)
            self._newton_rounds += 1
            self.cost_model.add_newton(iterate.steps - before, free, len(rows))
            return
        most = SMO_STEPS_PER_VARIABLE * max(len(rows), FEWEST_TO_SHRINK)
        most = min(most, settings.max_steps - iterate.steps)
        steps = smo(block, part, [group.middle for group in groups], tol, most)
        iterate.steps += steps
        self.cost_model.add_smo(steps, len(rows))

    def _block(self, rows: Indices) -> Array:
        operator, last = self._iterate.operator, self._last_block
        if not (last and last[0] is operator and np.array_equal(last[1], rows)):
            self._last_block = last = None  # so that the buffer can grow without holding both
            self._last_block = last = operator, rows, operator.square(rows, self._settings.buffer)
        return last[2]

    def finish_exactly(self) -> None:
        """Go on from a solution within tolerance to the exact one, if all of K is one block."""
        iterate, size = self._iterate, self._iterate.operator.size
        if iterate.operator.dtype == np.float64 and size <= self._set_size():
            block, tol = self._block(np.arange(size)), iterate.granularity()
            iterate.steps = newton(block, iterate.variables, tol, self._settings, iterate.steps)


class ProgressWatch:
    """Sees that a descent ends: it is stuck when neither violation nor objective improves."""

    def __init__(self) -> None:
        self.rounds = self._last_progress = 0
        self._best_violation, self._gain, self._gain_then = math.inf, 0.0, 0.0
        self._gained = True

    def record(self, gain: float) -> None:
        self.rounds += 1
        self._gain += gain
        self._gained = gain > 0

    def is_stuck(self, violation: float) -> bool:
        if violation < 0.9 * self._best_violation or self._gain > 1.01 * self._gain_then:
            self._best_violation = min(violation, self._best_violation)
            self._last_progress, self._gain_then = self.rounds, self._gain
        idle = self.rounds - self._last_progress
        return math.isnan(violation) or not self._gained or idle > PATIENCE
