"""Helper threads that stay awake for a moment after their work, in case more follows.

A fit is hundreds of short parallel passes. Waking a thread for each takes as long as many of them
do, and the system may then put it on the caller's own core. So a helper that has finished lingers
in compiled code, without the GIL. It yields its core all the while, so other processes lose little.
No work ever waits for a helper to arrive.
"""

import threading
from collections import deque
from collections.abc import Callable
from concurrent.futures import Executor

import numpy as np

from widemargin.core.arrays import Indices
from widemargin.core.jit import compiled, intrinsic

# A caller watches this long for a helper to finish its last part, before it sleeps.
WATCH_SECONDS = 2e-4


@intrinsic
def wall_clock() -> float:
    """Return the seconds since 1970. That clock alone has the same number on every system."""


@intrinsic
def yield_core() -> None:
    """Let any other thread that is waiting for this core run first."""


class _Job:
    """One helper's part in a call of `Crew.run`.

    `running` is held until the work has ended. `finished` is [1] from when the helper has let go of
    the GIL after that, so that the caller can take it without sleeping.
    """

    def __init__(self, work: Callable[[], object], stop: Callable[[], object]) -> None:
        self._work, self._stop = work, stop
        self.is_taken = False
        self.error: BaseException | None = None
        self.running, self.finished = threading.Lock(), np.zeros(1, np.intp)
        self.running.acquire()

    def run(self) -> None:
        try:
            self._work()
        except BaseException as error:
            self.error = error
            self._stop()
        finally:
            del self._work, self._stop  # a lingering helper must not keep the caller's arrays alive
            self.running.release()

    def wait(self) -> None:
        _watch(self.finished, WATCH_SECONDS)
        with self.running:
            pass


class Crew:
    """Helpers on the threads of an executor, each of which lingers for `patience` seconds."""

    def __init__(self, executor: Executor, patience: float) -> None:
        self._executor, self._patience, self._lock = executor, patience, threading.Lock()
        # Compiled code reads the number of jobs that no helper has taken from `_n_waiting`.
        self._waiting, self._n_waiting = deque[_Job](), np.zeros(1, np.intp)
        # The helpers that are lingering or on their way.
        self._n_free = 0

    def run(self, work: Callable[[], object], n_helpers: int, stop: Callable[[], object]) -> None:
        """Run `work` here, and on those of `n_helpers` that arrive before it has returned here."""
        jobs = [_Job(work, stop) for _ in range(n_helpers)]
        try:
            self._post(jobs)
            work()
            self._finish(jobs)
        except BaseException:
            stop()
            self._finish(jobs)
            raise
        for job in jobs:
            if job.error:
                raise job.error

    def _post(self, jobs: list[_Job]) -> None:
        with self._lock:
            self._waiting.extend(jobs)
            self._n_waiting[0] = len(self._waiting)
            while self._n_free < len(self._waiting):
                self._executor.submit(self._serve)
                self._n_free += 1

    def _finish(self, jobs: list[_Job]) -> None:
        """Withdraw the jobs that no helper has taken, and wait for the others."""
        with self._lock:
            for job in jobs:
                if job in self._waiting:
                    self._waiting.remove(job)
            self._n_waiting[0] = len(self._waiting)
        for job in jobs:
            if job.is_taken:
                job.wait()

    def _serve(self) -> None:
        """A helper's life: take jobs until none has come for a while, or others have taken them.

        Otherwise a stream of small jobs would keep all the helpers of one large job awake.
        """
        finished = np.zeros(1, np.intp)
        while True:
            _linger(finished, self._n_waiting, self._patience)
            if job := self._take():
                job.run()
                finished = job.finished
                with self._lock:
                    self._n_free += 1
            elif self._retire():
                return

    def _take(self) -> _Job | None:
        with self._lock:
            if not self._waiting:
                return None
            job = self._waiting.popleft()
            job.is_taken, self._n_waiting[0] = True, len(self._waiting)
            self._n_free -= 1
            return job

    def _retire(self) -> bool:
        """Stop counting as free, unless a job has just come that counts on this helper."""
        with self._lock:
            self._n_free -= not self._waiting
            return not self._waiting


@compiled
def _linger(finished: Indices, n_waiting: Indices, seconds: float) -> None:
    """Mark the last job as finished, and wait for another to come within the time."""
    finished[0], start = 1, wall_clock()
    while not n_waiting[0] and abs(wall_clock() - start) < seconds:
        yield_core()


@compiled
def _watch(finished: Indices, seconds: float) -> None:
    """It does not yield, since the caller would then get its core back too late."""
    start = wall_clock()
    while not finished[0] and abs(wall_clock() - start) < seconds:
        pass
