"""Decomposition: improve a working set on its own block, update the gradient, and repeat."""

import math
from enum import Enum, auto

import numpy as np

from widemargin.core.arrays import Array, Indices, round_up
from widemargin.kernels.operator import BLOCK_PADDING, BlockBuffer, Operator
from widemargin.solvers.active import ActiveSet
from widemargin.solvers.iterate import Iterate
from widemargin.solvers.newton import newton
from widemargin.solvers.problem import Settings, Variables
from widemargin.solvers.smo import smo
from widemargin.solvers.violation import (
    Group,
    groups_of,
    within_reach,
    worst_violation,
    worst_violators,
)

import os
T = lambda n, d: type(d)(os.environ.get(n, d))
WORKING_SET = T("WS", 512)
WORKING_SET_KEPT = T("WSK", 256)
WHOLE_SET = T("WHOLE", 1280)
KEPT_SHARE = T("KEPT", 0.25)
REDUCTION = T("RED", 0.2)
STEPS_PER_VARIABLE = T("SPV", 20)
SHRINK_EVERY = T("SE", 2)
SHRINK_SLACK = T("SS", 0.25)
SHRINK_WHEN_KEPT = T("SW", 0.75)
NEWTON_SET = T("NS", 2048)
NEWTON_COST = T("NC", 2.0)
PATIENCE_ROUNDS = 100
STATS = {}


def memory_wanted(size: int) -> int:
    """Bytes with which a problem of this size never has its working set cut."""
    return 3 * 8 * round_up(min(size, NEWTON_SET), BLOCK_PADDING) ** 2


class Outcome(Enum):
    REACHED = auto()
    SLOW = auto()
    STUCK = auto()
    OUT_OF_BUDGET = auto()


class Descent:
    """Working-set rounds on an iterate: by SMO at first, by Newton steps once that is slow."""

    def __init__(self, iterate: Iterate, settings: Settings) -> None:
        self._iterate, self._settings = iterate, settings
        self.uses_newton = False
        self._smo_work = 0.0
        self._buffer = BlockBuffer()
        self._last_block: tuple[Operator, Indices, Array] | None = None

    def reach(self, target: float, goal: float) -> Outcome:
        """Lower the violation among the active variables to `target`, and refresh the others."""
        active = ActiveSet(self._iterate.variables, self._iterate.operator)
        outcome = self._rounds(active, target, goal)
        active.restore()
        return outcome

    def _rounds(self, active: ActiveSet, target: float, goal: float) -> Outcome:
        watch, kept = ProgressWatch(), np.empty(0, np.intp)
        while True:
            groups = groups_of(active.variables)
            violation = worst_violation(groups)
            self._settings.report(violation / goal)
            if violation < target:
                return Outcome.REACHED
            if self._settings.limit_reached(self._iterate.steps):
                return Outcome.OUT_OF_BUDGET
            if watch.is_stuck(violation):
                return Outcome.STUCK
            if self._smo_is_slow(active.variables):
                return Outcome.SLOW
            if watch.rounds % SHRINK_EVERY == 1 and self._shrink(active, groups, violation):
                groups, kept = groups_of(active.variables), kept[:0]
            self._iterate.operator.focus(active.rows)
            chosen = self._choose(active.variables, groups, kept)
            part = active.variables.take(chosen)
            whole = len(chosen) == len(active.rows)
            tol = 0.9 * target if whole else max(target / 2, REDUCTION * violation)
            self._improve(part, active.rows[chosen], groups, tol)
            STATS["values"] = STATS.get("values", 0) + len(active.rows) * (part.a != active.variables.a[chosen]).sum()
            STATS["rounds"] = STATS.get("rounds", 0) + 1
            watch.record(active.move(chosen, part.a))
            kept = chosen[part.free()]

    def _shrink(self, active: ActiveSet, groups: list[Group], violation: float) -> bool:
        if not self._settings.shrinking or len(active.rows) <= self._set_size(len(active.rows)):
            return False
        keep = within_reach(active.variables, groups, SHRINK_SLACK * violation)
        if np.count_nonzero(keep) > SHRINK_WHEN_KEPT * len(keep):
            return False
        active.shrink(keep)
        return True

    def _set_size(self, candidates: int) -> int:
        """All candidates where they are few, else the method's usual size, within the memory."""
        itemsize = np.dtype(self._iterate.operator.dtype).itemsize
        # Beside the block, a cache needs a second one and Newton a factor of the same size.
        fitting = math.isqrt(self._settings.memory // (3 * itemsize)) // BLOCK_PADDING
        wanted = WORKING_SET if self._iterate.operator.value_work < 128 else WORKING_SET_KEPT
        if self.uses_newton:
            wanted = NEWTON_SET
        elif candidates <= WHOLE_SET:
            wanted = candidates
        return min(wanted, max(fitting, 1) * BLOCK_PADDING)

    def _choose(self, variables: Variables, groups: list[Group], kept: Indices) -> Indices:
        size = self._set_size(len(variables.a))
        if size >= len(variables.a):
            return np.arange(len(variables.a))
        most = int(size * (0.75 if self.uses_newton else KEPT_SHARE))
        if self.uses_newton:
            kept = variables.free()
        if len(kept) > most:
            kept = np.roll(kept, self._iterate.steps)[np.arange(most) * len(kept) // most]
        return worst_violators(variables, groups, kept, size)

    def _improve(self, part: Variables, rows: Indices, groups: list[Group], tol: float) -> None:
        iterate, settings, block = self._iterate, self._settings, self._block(rows)
        if self.uses_newton:
            iterate.steps = newton(block, part, tol, settings, iterate.steps)
            return
        most = min(STEPS_PER_VARIABLE * len(rows), settings.max_steps - iterate.steps)
        steps = smo(block, part, [group.middle for group in groups], tol, most)
        iterate.steps += steps
        self._smo_work += steps * (len(rows) + 128)

    def _block(self, rows: Indices) -> Array:
        operator, last = self._iterate.operator, self._last_block
        if last and last[0] is operator and np.array_equal(last[1], rows):
            return last[2]
        del last
        self._last_block = None
        block = self._buffer.block(len(rows), len(rows), operator.dtype)
        operator.fill(block, rows, rows)
        self._last_block = operator, rows, block
        return block

    def _smo_is_slow(self, variables: Variables) -> bool:
        """Whether SMO has by now cost as much as Newton steps on the free variables would."""
        if self.uses_newton or self._iterate.steps < 10 * len(variables.a):
            return False
        return self._smo_work > NEWTON_COST * len(variables.free()) ** 3

    def finish_exactly(self) -> None:
        """Replace a solution within tolerance by the exact one."""
        iterate, rows = self._iterate, np.arange(self._iterate.operator.size)
        if iterate.operator.dtype == np.float64 and self._set_size(len(rows)) >= len(rows):
            tol = iterate.granularity()
            iterate.steps = newton(self._block(rows), iterate.variables, tol, self._settings, iterate.steps)


class ProgressWatch:
    """Sees that a descent ends: it is stuck when neither violation nor objective improves."""

    def __init__(self) -> None:
        self.rounds = self._last_progress = 0
        self._best_violation, self._gain, self._gain_then = math.inf, 0.0, 0.0
        self._moved = True

    def record(self, gain: float) -> None:
        self.rounds += 1
        self._gain += gain
        self._moved = gain > 0

    def is_stuck(self, violation: float) -> bool:
        if violation < 0.9 * self._best_violation or self._gain > 1.01 * self._gain_then:
            self._best_violation = min(violation, self._best_violation)
            self._last_progress, self._gain_then = self.rounds, self._gain
        idle = self.rounds - self._last_progress
        return math.isnan(violation) or not self._moved or idle > PATIENCE_ROUNDS
