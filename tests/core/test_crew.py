"""Helper threads: that they linger, retire, and never lose work, errors or memory."""

import threading
import time
import weakref
from concurrent.futures import ThreadPoolExecutor
from unittest import mock

import numpy as np
import pytest

from widemargin.core.crew import Crew


def meeting(n_threads):
    """Work that ends only once this many threads are in it."""
    return threading.Barrier(n_threads, timeout=60).wait


@pytest.mark.parametrize(("patience", "n_woken"), [(1.0, 1), (0.0, 5)])
def test_a_lingering_helper_needs_no_waking(patience, n_woken):
    with (
        ThreadPoolExecutor(4) as pool,
        mock.patch.object(pool, "submit", wraps=pool.submit) as wake,
    ):
        crew = Crew(pool, patience)
        for _ in range(5):
            crew.run(meeting(2), 1, int)
            while not patience and crew._n_free:
                time.sleep(0.001)
    assert wake.call_count == n_woken


def test_work_never_waits_for_a_helper_that_has_not_arrived():
    done, calls = threading.Event(), []
    with ThreadPoolExecutor(1) as pool:
        busy, crew = pool.submit(done.wait, 60), Crew(pool, 0.0)
        for _ in range(3):
            crew.run(lambda: calls.append(threading.get_ident()), 2, int)
        done.set()
    assert busy.result()
    assert calls == [threading.get_ident()] * 3


@pytest.mark.parametrize("patience", [0.0, 1e-5, 1e-2])
def test_callers_on_several_threads_each_get_their_helpers(patience):
    """With little patience, helpers retire just as jobs come."""
    with ThreadPoolExecutor(64) as pool, ThreadPoolExecutor(3) as callers:
        crew = Crew(pool, patience)
        list(callers.map(lambda n: crew.run(meeting(2 + n % 3), 1 + n % 3, int), range(300)))
    assert crew._n_free == 0


@pytest.mark.parametrize("fails_on_caller", [True, False])
def test_an_error_is_raised_once_all_threads_have_stopped(fails_on_caller):
    caller, meet, stop, ended = threading.get_ident(), meeting(2), threading.Event(), []

    def work():
        meet()
        if (threading.get_ident() == caller) == fails_on_caller:
            raise KeyError
        ended.append(stop.wait(60))

    with ThreadPoolExecutor(1) as pool:
        with pytest.raises(KeyError):
            Crew(pool, 0.0).run(work, 1, stop.set)
        assert ended == [True]


def test_a_lingering_helper_keeps_no_array_alive():
    array, meet = np.zeros(3), meeting(2)
    reference = weakref.ref(array)
    with ThreadPoolExecutor(1) as pool:
        Crew(pool, 0.2).run(lambda held=array: meet(), 1, int)
        del array
        assert reference() is None
