"""The thread pool: how it cuts work up, when it wakes threads, and how it stops them."""

import threading
from concurrent.futures import ThreadPoolExecutor
from unittest import mock

import pytest
from threadpoolctl import threadpool_info

from widemargin.core import threads
from widemargin.core.threads import (
    WORK_PER_CALL,
    for_ranges,
    one_blas_thread,
    parallel_map,
    run_from_queue,
    run_on_threads,
    team_map,
)


@pytest.mark.parametrize("spread", [for_ranges, run_from_queue])
@pytest.mark.parametrize(("item_work", "helpers"), [(1e3, 0), (1e7, 3)])
def test_only_large_work_leaves_the_calling_thread(spread, item_work, helpers):
    crew = threads._crew()
    with mock.patch.object(crew, "run", wraps=crew.run) as run:
        spread(lambda *_: None, 100, item_work, threads=4)
    assert sum(call.args[1] for call in run.call_args_list) == helpers


def test_long_work_is_cut_into_ranges_that_let_ctrl_c_through():
    sizes = []
    for_ranges(lambda first, last: sizes.append(last - first), 1000, WORK_PER_CALL / 10, threads=1)
    assert sizes == [10] * 100


def test_long_work_is_cut_into_queues_that_let_ctrl_c_through():
    queues = []
    run_from_queue(lambda queue: queues.append(queue.tolist()), 25, WORK_PER_CALL / 10, threads=1)
    assert queues == [[0, 10], [10, 20], [20, 25]]


def test_ranges_cover_everything_once():
    seen = []
    for_ranges(lambda first, last: seen.extend(range(first, last)), 1001, 1e6, threads=3)
    assert sorted(seen) == list(range(1001))


def test_an_error_on_one_thread_stops_the_others():
    stop = threading.Event()

    def work(item):
        if item == 1:
            raise KeyError(item)
        assert stop.wait(30)

    with pytest.raises(KeyError):
        parallel_map(work, range(100), 2, stop.set)


def blas_threads():
    return [pool["num_threads"] for pool in threadpool_info() if pool["user_api"] == "blas"]


def test_blas_gets_its_threads_back_after_nested_limits():
    before = blas_threads()
    with one_blas_thread():
        with one_blas_thread():
            pass
        assert set(blas_threads()) == {1}
    assert blas_threads() == before


@pytest.mark.parametrize("items", [[1, 0, 0], [0, 1, 0], [0, 0, 1]], ids=str)
def test_a_team_lends_idle_threads_to_the_last_item_and_never_runs_more(items):
    seen, both_in = set(), threading.Barrier(2, timeout=60)

    def work():
        seen.add(threading.get_ident())
        both_in.wait()

    team_map(lambda item: item and run_on_threads(work, 2, lambda: None), items, 2, 2, lambda: None)
    assert len(seen) == 2
    assert threading.get_ident() not in seen


def test_blas_gets_its_threads_back_when_the_first_to_limit_them_leaves_first():
    before, steps = blas_threads(), threading.Barrier(2, timeout=60)

    def overlap():
        with one_blas_thread():
            steps.wait()
            steps.wait()
            return blas_threads()

    with ThreadPoolExecutor(1) as pool:
        with one_blas_thread():
            later = pool.submit(overlap)
            steps.wait()
        steps.wait()
        assert set(later.result()) == {1}
        assert blas_threads() == before
