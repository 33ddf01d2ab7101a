import threading

import joblib
import pytest
from threadpoolctl import threadpool_info

from widemargin.core import resources
from widemargin.core.threads import for_ranges, one_blas_thread, parallel_map


@pytest.mark.parametrize(("n_jobs", "threads"), [(None, 8), (-1, 8), (-3, 6), (-99, 1), (3, 3)])
def test_n_jobs_counts_as_in_scikit_learn(monkeypatch, n_jobs, threads):
    monkeypatch.setattr(resources, "usable_cores", lambda: 8)
    assert resources.thread_count(n_jobs) == threads


def test_a_joblib_worker_takes_only_its_share_of_the_cores(monkeypatch):
    monkeypatch.delenv("OMP_NUM_THREADS", raising=False)
    counts = joblib.Parallel(n_jobs=2)(
        joblib.delayed(resources.thread_count)(None) for _ in range(2)
    )
    assert counts == [max(joblib.cpu_count() // 2, 1)] * 2


def test_a_container_limit_lowers_the_total_memory(tmp_path):
    for name, text in [("limited", "1000000\n"), ("unlimited", "max\n")]:
        (tmp_path / name).mkdir()
        (tmp_path / name / "memory.max").write_text(text)
    assert resources.total_memory(tmp_path / "limited") == 1_000_000
    assert resources.total_memory(tmp_path / "unlimited") > 1_000_000


@pytest.mark.parametrize(("total", "cache"), [(2**30, 2**28), (2**36, 2**31)])
def test_the_default_cache_is_a_quarter_of_the_memory_up_to_2_gb(monkeypatch, total, cache):
    monkeypatch.setattr(resources, "total_memory", lambda: total)
    assert resources.cache_bytes(None) == cache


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


def test_blas_gets_its_threads_back_after_nested_holds():
    def counts():
        return [pool["num_threads"] for pool in threadpool_info() if pool["user_api"] == "blas"]

    before = counts()
    with one_blas_thread():
        with one_blas_thread():
            pass
        assert set(counts()) == {1}
    assert counts() == before
