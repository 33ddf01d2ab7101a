"""The cores and memory that a fit may use."""

from unittest import mock

import joblib
import pytest

from widemargin.core import resources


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


def test_the_slow_query_for_the_cores_is_made_once():
    resources.usable_cores()
    with mock.patch.object(joblib, "cpu_count", return_value=1) as query:
        resources.usable_cores()
    assert not query.called
