"""On a real cluster of worker processes, on loopback."""

import gc
import os
import pickle
import signal
import subprocess
import sys
import time
from itertools import count

import dask
import dask.array as da
import dask.dataframe as dd
import distributed
import joblib
import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp

import widemargin as wm
from benchmarks.workloads import WORKLOADS
from tests.operators import test_operators as shared
from tests.tables import run
from tests.truth import DATA, needs_data, noisy_classes, noisy_curve
from widemargin.backends.base import FitRequest
from widemargin.backends.dask import cluster
from widemargin.backends.dask.backend import DaskBackend
from widemargin.backends.remote import RemoteOperator
from widemargin.backends.selection import backend_for
from widemargin.kernels.precision import Precision
from widemargin.kernels.records import KERNELS

# Dask's own threads and sockets are not ours to close.
pytestmark = [
    pytest.mark.filterwarnings(
        "ignore::ResourceWarning", "ignore::pytest.PytestUnraisableExceptionWarning"
    ),
    pytest.mark.xdist_group("cluster"),
]
X, Y = noisy_classes(0, 1500)
# So little memory makes working sets much smaller than these problems.
SMALL = {"cache_size": 3}


@pytest.fixture(scope="module")
def workers():
    options = {"threads_per_worker": 1, "host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    with distributed.LocalCluster(n_workers=2, **options) as local:
        yield local


@pytest.fixture
def client(workers):
    with distributed.Client(workers) as client:
        client.wait_for_workers(2)
        yield client


def uneven(X):
    return da.from_array(
        X, ((7, 0, X.shape[0] // 3, 0, X.shape[0] - 7 - X.shape[0] // 3), X.shape[1])
    )


def assert_same_optimum(model, X, y, spread=None, weights=None):
    local = type(model)(**model.get_params()).fit(X, y, weights).certificate_.dual
    model.fit(uneven(X) if spread is None else spread, da.from_array(y, 400), weights)
    assert model.certificate_.dual == pytest.approx(local, rel=1e-4)
    assert wm.verify(model, X, y, weights).optimal


def test_the_shared_operator_tests(client):
    request = FitRequest("rbf", validate=lambda X: X, threads=1, memory=0)
    with backend_for(spread := uneven(shared.X)).hold(spread, request) as data:
        source = data.kernel_source(KERNELS["rbf"](*shared.PARAMETERS))
        operator = source.operator(np.arange(shared.SIZE), Precision.SINGLE)
        case = shared.with_tolerance(operator, shared.RBF)
        shared.test_blocks_and_diagonal_match_the_formula(case)
        shared.test_products_are_within_their_stated_error_in_any_order_of_use(case)
        shared.test_a_restriction_at_its_finest_is_the_same_matrix_in_float64(case)


def test_every_machine_reaches_the_local_optimum(client, kernel_svm):
    # The dual of a NuSVC is divided by its margin, and so is only as exact as `tol`.
    assert_same_optimum(kernel_svm(tol=1e-4, **SMALL), X, Y, weights=np.arange(1500) % 3)


def test_several_classes_of_sparse_rows_with_probabilities(client):
    X, y = noisy_classes(1, 900, features=30, classes=3)
    X = sp.csr_array(X * (np.abs(X) > 1.3))
    spread = da.from_array(X.toarray(), (350, 30)).map_blocks(sp.csr_array)
    model = wm.SVC(probability=True, **SMALL)
    assert_same_optimum(model, X, y, spread)
    np.testing.assert_array_equal(model.predict_proba(spread).compute(), model.predict_proba(X))


def test_a_frame_and_lazy_prediction(client):
    frame = pd.DataFrame(X, columns=[*"abcd"]).assign(y=np.array(["u", "v"])[Y])
    spread = dd.from_pandas(frame, 5)
    model = wm.SVC().fit(spread[[*"abcd"]], spread.y)
    assert model.gamma_ == pytest.approx(1 / (4 * X.var()))
    lazy = model.predict(spread[[*"abcd"]])
    assert isinstance(lazy, da.Array)
    np.testing.assert_array_equal(
        lazy.compute(), pickle.loads(pickle.dumps(model)).predict(frame[[*"abcd"]])
    )


def test_kernel_regression(client):
    X, y = noisy_curve(0, 900)
    spread, local = (wm.KernelRegressor(tol=1e-7, **SMALL).fit(rows, y) for rows in (uneven(X), X))
    np.testing.assert_allclose(spread.predict(uneven(X)).compute(), local.predict(X), atol=1e-5)


def test_a_gap_is_named_by_its_row_in_the_whole(client):
    with pytest.raises(ValueError, match="NaN at row 1234, column 2"):
        wm.SVC().fit(uneven(np.where(X[1234, 2] == X, np.nan, X)), Y)


def on_rounds(monkeypatch, action):
    """Call `action` with the number of each round, before its gradient update."""
    rounds = count(1)
    monkeypatch.setattr(RemoteOperator, "focus", lambda *_: action(next(rounds)))


def test_a_round_makes_two_round_trips_and_moves_two_numbers_for_each_row(client, monkeypatch):
    call, sizes, rounds = cluster.ClusterRows.call, [], []

    def counted_call(rows, calls):
        results = call(rows, calls)
        sent = [[a for a in each[2:] if not isinstance(a, distributed.Future)] for each in calls]
        sizes.append(len(pickle.dumps((sent, results))))
        return results

    monkeypatch.setattr(cluster.ClusterRows, "call", counted_call)
    on_rounds(monkeypatch, lambda _: rounds.append(len(sizes)))
    X, y = noisy_classes(0, 40_000, noise=0.05)
    assert wm.SVC(cache_size=6).fit(uneven(X), y).certificate_.optimal
    assert np.median(np.diff(rounds)) <= 2
    assert sum(sizes[rounds[0] : rounds[1]]) < 1.1 * 16 * len(y)


def test_a_fit_outlives_a_worker(client, monkeypatch):
    process, kills = min(client.run(os.getpid).values()), []
    on_rounds(monkeypatch, lambda n: n == 3 and kills.append(os.kill(process, signal.SIGKILL)))
    assert_same_optimum(wm.SVC(C=10, **SMALL), X, Y)
    assert kills


def kill_those_with_data(client):
    holders = [worker for worker, keys in client.has_what().items() if keys]
    assert holders
    for process in client.run(os.getpid, workers=holders).values():
        os.kill(process, signal.SIGKILL)


def test_local_rows_outlive_every_worker_that_has_them(client):
    """Dask's memory manager soon leaves only one copy, so one death can be all of them."""
    spread = DaskBackend().scatter(X)
    np.testing.assert_array_equal(spread.compute(), X)
    kill_those_with_data(client)
    assert wm.verify(wm.SVC().fit(spread, Y), X, Y).optimal


def test_the_data_of_a_search_outlives_every_worker_that_has_it(client):
    def slow_sum(rows, column):
        time.sleep(0.2)
        return rows[:, column].sum()

    results = DaskBackend().run_tasks(slow_sum, X, [(column,) for column in [0, 1, 2, 3] * 2])
    first = next(results)
    kill_those_with_data(client)
    sums = [value for _, value in sorted([first, *results])]
    np.testing.assert_allclose(sums, np.tile(X.sum(axis=0), 2))


CORES_AROUND_A_CLUSTER = """
import distributed
from widemargin.core.resources import usable_cores

if __name__ == "__main__":
    before = usable_cores()
    options = {"threads_per_worker": 1, "host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    with distributed.Client(n_workers=1, **options) as client:
        on_worker = client.submit(usable_cores).result()
    print(before, on_worker, usable_cores())
"""


def test_a_cluster_of_processes_leaves_its_parent_all_the_cores(tmp_path):
    (script := tmp_path / "cores.py").write_text(CORES_AROUND_A_CLUSTER)
    clean = {k: v for k, v in os.environ.items() if not k.startswith(("OMP_", "MALLOC_"))}
    output = subprocess.check_output([sys.executable, script], env=clean)
    assert list(map(int, output.split())) == [joblib.cpu_count(), 1, joblib.cpu_count()]


def test_an_interrupted_fit_frees_the_workers(client, monkeypatch):
    # Not the signal itself, which a process that was started in the background ignores.
    on_rounds(monkeypatch, lambda n: n == 2 and signal.default_int_handler(signal.SIGINT, None))
    gc.collect()
    with pytest.raises(KeyboardInterrupt) as interruption:
        wm.SVC(**SMALL).fit(uneven(X), Y)
    for _ in range(100):
        if not (held := [key for keys in client.has_what().values() for key in keys]):
            break
        time.sleep(0.05)
    assert not held, interruption


def test_a_search_runs_on_the_workers(workers):
    def scoring(model, X, y):
        return {"score": model.score(X, y), "process": os.getpid()}

    search = wm.SearchCV(
        wm.SVC(tol=1e-7), {"C": [1, 10], "gamma": [0.1, 1]}, scoring=scoring, refit="score", cv=3
    )
    with distributed.Client(workers) as client:
        spread = search.fit(uneven(X), Y).cv_results_
        assert set(spread["split0_test_process"]) <= set(client.run(os.getpid).values())
    np.testing.assert_array_equal(
        spread["mean_test_score"], search.fit(X, Y).cv_results_["mean_test_score"]
    )


def test_the_command_line_takes_a_scheduler(workers):
    code, out, _ = run("train", "example:breast_cancer", "--scheduler", workers.scheduler_address)
    assert code == 0
    assert out.splitlines()[4] == run("train", "example:breast_cancer").out.splitlines()[4]


def test_without_a_client_the_cure_is_named():
    with pytest.raises(ValueError, match=r"distributed\.Client"):
        wm.SVC().fit(uneven(X), Y)


def test_a_round_of_wide_rows_brings_no_warning_from_dask(client):
    wide = da.random.default_rng(0).normal(size=(len(Y), 200), chunks=(300, 200))
    with dask.config.set({"distributed.admin.large-graph-warning-threshold": "100 kB"}):
        assert wm.SVC(**SMALL).fit(wide, Y).certificate_.optimal


@needs_data
@pytest.mark.filterwarnings("ignore:Sending large graph")
@pytest.mark.parametrize("name", ["cod-rna", "cadata", "usps"])
def test_real_data(client, name):
    workload = WORKLOADS[name]
    X, y, *_ = workload.load(DATA)
    assert_same_optimum(getattr(wm, workload.estimator)(**workload.parameters), X, y)
