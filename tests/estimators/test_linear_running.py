"""The linear estimators' limits, progress, threads, memory and diagnostics."""

import signal
import threading
import time
import tracemalloc

import numpy as np
import pytest
import scipy.sparse as sp
from sklearn.exceptions import ConvergenceWarning

import widemargin as wm
from tests.truth import noisy_classes

X, Y = noisy_classes(0, 3000, 20)


def text_like(n_samples, classes):
    words = sp.random_array((n_samples, 20_000), density=0.003, format="csr", rng=0)
    return words, (words @ np.random.default_rng(0).normal(size=(20_000, classes))).argmax(axis=1)


@pytest.mark.parametrize(
    "data",
    [
        noisy_classes(0, 40_000, 30, 3),
        noisy_classes(0, 40_000, 30),
        noisy_classes(0, 600, 16, 26),
        text_like(3000, 4),
    ],
)
@pytest.mark.parametrize("loss", ["hinge", "squared_hinge"])
def test_the_model_is_the_same_for_any_n_jobs(data, loss):
    one, other = (wm.LinearSVC(loss=loss, n_jobs=n_jobs).fit(*data) for n_jobs in (1, 3))
    np.testing.assert_array_equal(one.coef_, other.coef_)
    np.testing.assert_array_equal(one.intercept_, other.intercept_)
    np.testing.assert_array_equal(one.dual_coef_.toarray(), other.dual_coef_.toarray())
    assert one.certificate_ == other.certificate_


@pytest.mark.parametrize("data", [noisy_classes(0, 20_000, 60), text_like(20_000, 3)])
@pytest.mark.parametrize("loss", ["hinge", "squared_hinge"])
def test_memory_stays_within_three_times_the_data_and_the_model(data, loss):
    X, y = data
    model = wm.LinearSVC(loss=loss, n_jobs=2).fit(X, y)  # compilation allocates too
    tracemalloc.start()
    model.fit(X, y)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    size = X.data.nbytes + X.indices.nbytes if sp.issparse(X) else X.nbytes
    assert peak < 3 * size + model.coef_.nbytes


@pytest.mark.parametrize("estimator", [wm.LinearSVC, wm.LinearSVR])
def test_max_time_leaves_a_usable_model_and_a_true_certificate(estimator):
    with pytest.warns(ConvergenceWarning, match="max_time"):
        model = estimator(max_time=1e-9, tol=1e-9).fit(X, Y)
    assert model.certificate_.status == wm.verify(model, X, Y).status == "max_time"
    assert np.isfinite(model.predict(X)).all()


@pytest.mark.parametrize("options", [{}, {"penalty": "l1"}, {"multi_class": "crammer_singer"}])
@pytest.mark.parametrize("shape", [(20_000, 100), (2000, 2000)])
def test_max_time_ends_a_running_fit_within_a_second(shape, options):
    model = wm.LinearSVC(loss="hinge", **options).fit(X[:300], Y[:300])  # which compiles
    model.set_params(C=1e3, tol=1e-12, max_time=0.3, n_jobs=2)
    endless = noisy_classes(0, *shape, 40, noise=3)
    # The first of these may also compile what only large problems use.
    for _ in range(2):
        start = time.monotonic()
        with pytest.warns(ConvergenceWarning, match="max_time"):
            model.fit(*endless)
    assert time.monotonic() - start < 1.3


def test_verbose_shows_progress(capsys):
    wm.LinearSVC(verbose=True).fit(X, Y)
    assert "100%" in capsys.readouterr().err


def test_margins_and_distance_follow_from_w():
    model = wm.LinearSVC().fit(X, Y)
    distances = model.decision_function(X) / np.linalg.norm(model.coef_)
    np.testing.assert_allclose(wm.distance(model, X), distances)
    np.testing.assert_allclose(wm.margins(model, X, Y).geometric, (2 * Y - 1) * distances)


@pytest.mark.skipif(not hasattr(signal, "pthread_kill"), reason="needs POSIX signals")
def test_ctrl_c_ends_a_fit_and_its_threads():
    model = wm.LinearSVC(loss="hinge", C=1e3, tol=1e-12, n_jobs=2)
    wm.LinearSVC(loss="hinge").fit(X, Y)  # so that compilation is not what gets interrupted
    endless = noisy_classes(0, 100_000, 100, 40, noise=3)
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    threading.Timer(
        0.5, signal.pthread_kill, (threading.main_thread().ident, signal.SIGINT)
    ).start()
    with pytest.raises(KeyboardInterrupt):
        model.fit(*endless)
    signal.signal(signal.SIGINT, previous)
    assert not hasattr(model, "coef_")
    busy = time.process_time()
    time.sleep(0.3)
    assert time.process_time() - busy < 0.15
