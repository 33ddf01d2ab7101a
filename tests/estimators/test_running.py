"""Threads, processes, limits, interruption, progress and memory."""

import multiprocessing
import os
import pickle
import signal
import threading
import time
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from sklearn.exceptions import ConvergenceWarning
from sklearn.model_selection import GridSearchCV

import widemargin as wm
from tests.truth import noisy_classes
from widemargin.prediction import precision

X, Y = noisy_classes(0, 3000)


def coefficients(_=None):
    return wm.SVC(n_jobs=2).fit(X, Y).dual_coef_


@pytest.mark.parametrize(
    ("shape", "options"),
    [
        ((4000, 4, 2), {}),
        ((4000, 4, 5), {}),
        ((3000, 130, 2), {"cache_size": 10}),
        ((3000, 130, 5), {}),
        ((3000, 130, 5), {"cache_size": 20}),
        ((3000, 6, 4), {"kernel": "linear", "C": 1e3}),
    ],
    ids=str,
)
def test_the_model_is_the_same_for_any_n_jobs(shape, options):
    X, y = noisy_classes(0, *shape)
    one, *others = (wm.SVC(n_jobs=n_jobs, **options).fit(X, y) for n_jobs in (1, 2, 5))
    assert wm.verify(one, X, y).optimal
    for other in others:
        np.testing.assert_array_equal(other.dual_coef_, one.dual_coef_)
        np.testing.assert_array_equal(other.decision_function(X), one.decision_function(X))


def test_fits_and_predictions_from_several_threads_at_once():
    model, expected = wm.SVC().fit(X, Y), coefficients()
    with ThreadPoolExecutor(4) as pool:
        fits, values = pool.map(coefficients, range(4)), pool.map(model.decision_function, [X] * 8)
    for result in fits:
        np.testing.assert_array_equal(result, expected)
    for result in values:
        np.testing.assert_array_equal(result, model.decision_function(X))


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
@pytest.mark.filterwarnings("ignore:.*multi-threaded:DeprecationWarning")
def test_a_fit_after_a_fork():
    expected = coefficients()
    with multiprocessing.get_context("fork").Pool(1) as pool:
        np.testing.assert_array_equal(pool.apply_async(coefficients).get(120), expected)


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
@pytest.mark.filterwarnings("ignore:.*multi-threaded:DeprecationWarning")
def test_a_fork_while_another_thread_makes_a_models_first_prediction(monkeypatch):
    expected, model = wm.SVC().fit(X, Y).predict(X), wm.SVC().fit(X, Y)
    has_begun, has_forked = threading.Event(), threading.Event()
    prepare_rows, parent = precision.prepare_rows, os.getpid()

    def held_up(*arguments):
        if os.getpid() == parent:
            has_begun.set()
            has_forked.wait()
        return prepare_rows(*arguments)

    monkeypatch.setattr(precision, "prepare_rows", held_up)
    with ThreadPoolExecutor(1) as thread:
        thread.submit(model.predict, X)
        assert has_begun.wait(60)
        with multiprocessing.get_context("fork").Pool(1) as pool:
            has_forked.set()
            np.testing.assert_array_equal(pool.apply_async(model.predict, [X]).get(30), expected)


def test_a_grid_search_in_worker_processes():
    searches = [GridSearchCV(wm.SVC(), {"C": [0.1, 1]}, cv=2, n_jobs=n).fit(X, Y) for n in (1, 2)]
    np.testing.assert_array_equal(*(search.cv_results_["mean_test_score"] for search in searches))


def test_a_used_model_survives_pickling(kernel_svm):
    model = kernel_svm().fit(X, Y)
    expected = model.predict(X)
    copy = pickle.loads(pickle.dumps(model))
    np.testing.assert_array_equal(copy.predict(X), expected)
    assert copy.certificate_ == model.certificate_


@pytest.mark.skipif(not hasattr(signal, "pthread_kill"), reason="needs POSIX signals")
@pytest.mark.parametrize("classes", [2, 5])
def test_ctrl_c_ends_a_fit_and_its_threads(classes):
    coefficients()  # so that compilation is not what gets interrupted
    endless = noisy_classes(0, 200_000, 10, classes, noise=3)
    model, main = wm.SVC(C=1e3, n_jobs=2), threading.main_thread().ident
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    threading.Timer(0.7, signal.pthread_kill, (main, signal.SIGINT)).start()
    with pytest.raises(KeyboardInterrupt):
        model.fit(*endless)
    signal.signal(signal.SIGINT, previous)
    assert vars(model).keys() == vars(wm.SVC()).keys()
    busy = time.process_time()
    time.sleep(0.3)
    assert time.process_time() - busy < 0.15


def test_max_time_leaves_a_usable_model_and_a_true_certificate(kernel_svm):
    with pytest.warns(ConvergenceWarning, match="max_time"):
        model = kernel_svm(max_time=1e-9).fit(X, Y)
    assert (model.certificate_.status, model.fit_status_) == ("max_time", 1)
    assert np.isfinite(model.predict(X)).all()
    assert wm.verify(model, X, Y).status == "max_time"


def test_an_early_stop_reports_the_violation_of_all_rows():
    X, y = noisy_classes(0, 6000, noise=0.2)
    with pytest.warns(ConvergenceWarning):
        model = wm.SVC(C=100, max_iter=9000).fit(X, y)
    assert model.n_iter_ == 9000
    assert model.certificate_.kkt_violation == pytest.approx(
        wm.verify(model, X, y).kkt_violation, abs=1e-3
    )


def test_only_verbose_shows_progress(kernel_svm, capsys):
    kernel_svm().fit(X, Y)
    assert capsys.readouterr() == ("", "")
    kernel_svm(verbose=True).fit(X, Y)
    shown = capsys.readouterr()
    assert (shown.out, "100%" in shown.err) == ("", True)


@pytest.mark.parametrize("classes", [2, 4])
def test_cache_size_caps_the_memory(classes):
    X, y = noisy_classes(0, 5000, 130, classes)
    wm.SVC(cache_size=8).fit(X, y)  # compilation allocates too
    tracemalloc.start()
    wm.SVC(cache_size=8).fit(X, y)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 10 * 2**20 + 2 * X.nbytes  # the whole matrix would take 100 MB
