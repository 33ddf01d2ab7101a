"""A plain thread pool over functions that release the GIL.

Numba's own threading layers abort on fork or on concurrent use, and their spinning workers run
several times slower than one thread when another process takes a core.
"""

import functools
import os
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import ExitStack, contextmanager
from typing import TypeVar

import numpy as np
from threadpoolctl import ThreadpoolController

from widemargin.core.arrays import Indices

Item = TypeVar("Item")
Result = TypeVar("Result")

# Work is counted in multiply-adds. Waking a thread takes about as long as this many.
WORK_PER_THREAD = 3e6
# Compiled code does not see Ctrl-C, so one call gets at most about 50 ms of work per thread.
WORK_PER_CALL = 1e9
MOST_THREADS = 1024


@functools.cache
def _pool() -> ThreadPoolExecutor:
    """Threads start on demand, so the limit costs nothing."""
    return ThreadPoolExecutor(MOST_THREADS, thread_name_prefix="widemargin")


class _BlasHold:
    """Counts the threads inside `one_blas_thread`: the limit itself is for the whole process."""

    def __init__(self) -> None:
        self.lock, self.holders, self.controller = threading.Lock(), 0, ThreadpoolController()
        self.limit = ExitStack()


@functools.cache
def _blas_hold() -> _BlasHold:
    return _BlasHold()


@contextmanager
def one_blas_thread() -> Iterator[None]:
    """BLAS's own threads would fight with ours, and make sums depend on their number."""
    hold = _blas_hold()
    with hold.lock:
        if not hold.holders:
            hold.limit.enter_context(hold.controller.limit(limits=1, user_api="blas"))
        hold.holders += 1
    try:
        yield
    finally:
        with hold.lock:
            hold.holders -= 1
            if not hold.holders:
                hold.limit.close()


if hasattr(os, "register_at_fork"):  # A child has none of its parent's threads.
    os.register_at_fork(after_in_child=_pool.cache_clear)
    os.register_at_fork(after_in_child=_blas_hold.cache_clear)


def together(work: Callable[[], object], threads: int, stop: Callable[[], object]) -> None:
    """Run `work` on this thread and on helpers. The first error calls `stop` and is raised.

    `work` must go on until nothing is left to do, so a helper that starts late is not needed.
    """

    def work_or_stop() -> None:
        try:
            work()
        except BaseException:
            stop()
            raise

    helpers = [_pool().submit(work_or_stop) for _ in range(threads - 1)]
    try:
        work()
        for helper in helpers:
            if not helper.cancel():
                helper.result()
    except BaseException:
        stop()
        wait([helper for helper in helpers if not helper.cancel()])
        raise


def share(work: Callable[[Indices], object], parts: int, part_work: float, threads: int) -> None:
    """Spread `parts` equal parts over threads, in calls short enough to let Ctrl-C through.

    `work(queue)` must take parts with `simd.claim(queue)` until it draws queue[1] or more.
    """
    threads = max(1, min(threads, parts, int(parts * part_work / WORK_PER_THREAD)))
    step = threads * max(1, int(WORK_PER_CALL / max(part_work, 1)))
    for first in range(0, parts, step):
        queue = np.array([first, min(first + step, parts)], np.intp)
        if threads == 1:
            work(queue)
        else:
            together(functools.partial(work, queue), threads, stop=lambda: None)


def for_ranges(
    work: Callable[[int, int], object], count: int, item_work: float, threads: int
) -> None:
    """Run `work(first, last)` on ranges that cover range(count): a few for each thread."""
    total = count * item_work
    if total < 2 * WORK_PER_THREAD:
        work(0, count)
        return
    parts = max(min(2 * threads, int(total / WORK_PER_THREAD)), int(total / WORK_PER_CALL))
    ends = [(count * part // parts, count * (part + 1) // parts) for part in range(parts)]
    parallel_map(lambda pair: work(*pair), ends, threads, stop=lambda: None)


def parallel_map(
    function: Callable[[Item], Result],
    items: Sequence[Item],
    threads: int,
    stop: Callable[[], object],
) -> list[Result]:
    """Map `function` over `items`. After an error, `stop` must make running calls return soon."""
    results: dict[int, Result] = {}
    waiting = list(enumerate(items))[::-1]

    def drain() -> None:
        while True:
            try:
                position, item = waiting.pop()
            except IndexError:
                return
            results[position] = function(item)

    def abandon() -> None:
        waiting.clear()
        stop()

    together(drain, min(threads, len(items)), abandon)
    return [results[position] for position in range(len(items))]
