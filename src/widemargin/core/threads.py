"""A plain thread pool for compiled functions, which release the GIL.

Numba's own threading layers abort on fork or on concurrent use, and their spinning workers run
several times slower than one thread when another process takes a core.
The calling thread always works too, and small work stays on it alone. Its helpers are in crew.py.
"""

import functools
import os
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed
from contextlib import ExitStack, contextmanager
from typing import Generic, TypeVar

import numpy as np
from threadpoolctl import ThreadpoolController

from widemargin.core.arrays import Indices
from widemargin.core.crew import Crew

Item = TypeVar("Item")
Result = TypeVar("Result")

# Work is counted in multiply-adds. Waking a thread takes about as long as this many.
WORK_PER_THREAD = 3e6
# Python sees Ctrl-C only between compiled calls, so each gets about 50 ms of work per thread.
WORK_PER_CALL = 1e9
MAX_POOL_THREADS = 1024
# A helper stays awake this long for more work, which covers most gaps between a fit's passes.
LINGER_SECONDS = 5e-3


@functools.cache
def _crew() -> Crew:
    """Return the process's helpers. Threads start on demand, so a high limit costs nothing."""
    return Crew(ThreadPoolExecutor(MAX_POOL_THREADS, "widemargin"), LINGER_SECONDS)


# On a thread of `team_map`, `crew` has the team's helpers.
_TEAM = threading.local()


class _BlasLimit:
    """Keeps a BLAS whose limit is for the whole process on one thread, while anyone holds this.

    threadpoolctl lets only the thread that set such a limit lift it. The first holder may not be
    the last, so a thread of its own does both.
    """

    def __init__(self) -> None:
        self.controller = ThreadpoolController().select(user_api="blas")
        self._lock, self._holders, self._limit = threading.Lock(), 0, ExitStack()
        self._keeper = ThreadPoolExecutor(1, thread_name_prefix="widemargin-blas")

    def __enter__(self) -> None:
        with self._lock:
            if not self._holders:
                self._keeper.submit(self._set_limit).result()
            self._holders += 1

    def __exit__(self, *_: object) -> None:
        with self._lock:
            self._holders -= 1
            if not self._holders:
                self._keeper.submit(self._limit.close).result()

    def _set_limit(self) -> None:
        self._limit.enter_context(self.controller.limit(limits=1))


# The process's one `_BlasLimit`. `setdefault` gives two first callers the same one.
_BLAS_LIMITS: dict[None, _BlasLimit] = {}


@contextmanager
def one_blas_thread() -> Iterator[None]:
    """Limit BLAS to one thread until the last caller, on any thread, has left this context.

    BLAS's threads would compete with ours, and make sums depend on how many there are.
    """
    shared = _BLAS_LIMITS.get(None) or _BLAS_LIMITS.setdefault(None, _BlasLimit())
    # The second limit is for a BLAS that has one for each thread, as MKL does.
    with shared, shared.controller.limit(limits=1):
        yield


if hasattr(os, "register_at_fork"):  # A forked child has none of its parent's threads.
    os.register_at_fork(after_in_child=_crew.cache_clear)
    os.register_at_fork(after_in_child=_BLAS_LIMITS.clear)


def run_on_threads(work: Callable[[], object], threads: int, stop: Callable[[], object]) -> None:
    """Run `work` on the calling thread and on threads - 1 helpers, and wait for them.

    `work` must take tasks from a shared queue until none is left, because helpers that have not
    started when the caller finishes are cancelled. On an error, `stop` is called to make the other
    threads return, and the error is raised once they have.
    """
    if threads <= 1:
        work()
    else:
        (getattr(_TEAM, "crew", None) or _crew()).run(work, threads - 1, stop)


def run_from_queue(
    work: Callable[[Indices], object], parts: int, part_work: float, threads: int
) -> None:
    """Spread `parts` tasks, of `part_work` multiply-adds each, over threads by a shared counter.

    `work(queue)` gets queue = [next part, end]. It must take part numbers with `simd.claim(queue)`
    until it draws `end` or more. Long work is cut into several queues, to let Ctrl-C through.
    """
    threads = max(1, min(threads, parts, int(parts * part_work / WORK_PER_THREAD)))
    parts_per_call = threads * max(1, int(WORK_PER_CALL / max(part_work, 1)))
    for first in range(0, parts, parts_per_call):
        queue = np.array([first, min(first + parts_per_call, parts)], np.intp)
        if threads == 1:
            work(queue)
        else:
            run_on_threads(functools.partial(work, queue), threads, stop=lambda: None)


def for_ranges(
    work: Callable[[int, int], object], count: int, item_work: float, threads: int
) -> None:
    """Run `work(first, last)` on disjoint half-open ranges that cover range(count).

    `item_work` is the multiply-adds per item. Small work is one call on the calling thread. Larger
    work gets up to two ranges per thread, or more if that is needed to let Ctrl-C through.
    """
    total_work = count * item_work
    if total_work < 2 * WORK_PER_THREAD:
        work(0, count)
        return
    parts = max(
        min(2 * threads, int(total_work / WORK_PER_THREAD)), int(total_work / WORK_PER_CALL)
    )
    ranges = [(count * part // parts, count * (part + 1) // parts) for part in range(parts)]
    parallel_map(lambda bounds: work(*bounds), ranges, threads, stop=lambda: None)


class _ItemQueue(Generic[Item, Result]):
    """Items that any number of threads take in order, and their results by position."""

    def __init__(
        self, function: Callable[[Item], Result], items: Sequence[Item], stop: Callable[[], object]
    ) -> None:
        self._function, self._waiting, self._stop = function, list(enumerate(items))[::-1], stop
        self.results: dict[int, Result] = {}

    def work(self) -> None:
        while True:
            try:
                position, item = self._waiting.pop()
            except IndexError:
                return
            self.results[position] = self._function(item)

    def cancel(self) -> None:
        self._waiting.clear()
        self._stop()


def parallel_map(
    function: Callable[[Item], Result],
    items: Sequence[Item],
    threads: int,
    stop: Callable[[], object],
) -> list[Result]:
    """Return [function(item) for item in items], computed on up to `threads` threads.

    Items start in order. After an error no more start, and `stop` is called: it must make the
    running calls return soon.
    """
    queue = _ItemQueue(function, items, stop)
    run_on_threads(queue.work, min(threads, len(items)), queue.cancel)
    return [queue.results[position] for position in range(len(items))]


def team_map(
    function: Callable[[Item], object],
    items: Sequence[Item],
    at_once: int,
    threads: int,
    stop: Callable[[], object],
) -> None:
    """Like `parallel_map` on `at_once` threads, where each call may ask for `threads` itself.

    No more than `threads` ever run. A call gets its helpers as they run out of items, so the last
    and longest items do not leave cores idle.
    """
    if min(at_once, len(items)) <= 1:
        parallel_map(function, items, 1, stop)
        return
    queue = _ItemQueue(function, items, stop)
    crew: Crew
    with ThreadPoolExecutor(threads, "widemargin", lambda: setattr(_TEAM, "crew", crew)) as pool:
        crew = Crew(pool, patience=0.0)  # the pool's end would wait for a lingering helper
        # Only the caller waits for the others, so a thread without an item is free to help.
        try:
            for worker in as_completed([pool.submit(queue.work) for _ in range(at_once)]):
                worker.result()
        except BaseException:
            queue.cancel()
            raise
