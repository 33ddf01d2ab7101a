"""When a solver stops: at its tolerance, at a limit on steps or time, or when it is cancelled."""

import math
import sys
import time
from collections.abc import Callable
from dataclasses import dataclass, field

from widemargin.core.certificate import Status
from widemargin.core.jit import callback, record, subroutine

NO_STEP_LIMIT = sys.maxsize
# Compiled code looks at the clock after this many multiply-adds, which take about 10 ms.
WORK_PER_POLL = 5e8
WORK_PER_SECOND = 100 * WORK_PER_POLL


class Cancellation:
    """A flag that any thread may set. Nothing waits for it, so it needs no `threading.Event`."""

    is_set = False

    def set(self) -> None:
        self.is_set = True


@dataclass(frozen=True, kw_only=True)
class Stopping:
    """The tolerance that a solver must reach, and the limits that end it sooner.

    Attributes
    ----------
    tol : float
        The bound on the solver's own measure of optimality: KKT violation, gap or residual.
    max_steps : int
    deadline : float
        A reading of `time.monotonic()`.
    cancelled : Cancellation
        Set by another thread after an error or Ctrl-C. It acts like a deadline that has passed.
    report : function
        Called now and then with the measure of optimality divided by `tol`, for a progress bar.
    """

    tol: float
    max_steps: int = NO_STEP_LIMIT
    deadline: float = float("inf")
    cancelled: Cancellation = field(default_factory=Cancellation)
    report: Callable[[float], None] = lambda _: None

    def limit_reached(self, steps: int) -> Status | None:
        """The status with which to stop after this many steps, or None to go on."""
        if steps >= self.max_steps:
            return "max_iter"
        return "max_time" if self.is_out_of_time() else None

    def work_left(self) -> float:
        """About how many multiply-adds one thread can do before the deadline."""
        return WORK_PER_SECOND * (self.deadline - time.monotonic())

    def is_out_of_time(self) -> bool:
        return time.monotonic() >= self.deadline or self.cancelled.is_set


@record
@dataclass
class Clock:
    """How one call of compiled code sees the time limit, cancellation and Ctrl-C.

    Attributes
    ----------
    is_out_of_time : bool
        What `stopping` last said.
    progress : float
        What the next poll passes to `stopping.report`.
    work : float
        The multiply-adds since the last poll.
    """

    stopping: Stopping
    is_out_of_time: bool
    progress: float = math.inf
    work: float = 0.0

    @classmethod
    def of(cls, stopping: Stopping) -> "Clock":
        return cls(stopping, stopping.is_out_of_time())


@subroutine
def count_work(clock: Clock, multiply_adds: float) -> None:
    """Count work that has been done, and poll Python if enough has. On Ctrl-C this raises."""
    clock.work += multiply_adds
    if clock.work > WORK_PER_POLL:
        clock.work = 0.0
        clock.is_out_of_time = _poll(clock.stopping, clock.progress)


@callback
def _poll(stopping: Stopping, progress: float) -> bool:
    stopping.report(progress)
    return stopping.is_out_of_time()
