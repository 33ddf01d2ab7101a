"""Each optimisation of the kernel machines saves work that can be counted.

A bound here lies between the count with the optimisation and the count without it.
"""

import numpy as np
import pytest
from sklearn.model_selection import GridSearchCV

import widemargin as wm
from tests.truth import noisy_classes, noisy_curve
from tests.work import counted_work, work_of
from widemargin.core.instruction_sets import INSTRUCTION_SET
from widemargin.training import sharing

# With this many features a kernel value costs more to compute than to read from a cache.
WIDE = 140


def test_shrinking_saves_kernel_values():
    X, y = noisy_classes(0, 20_000, noise=0.1)
    shrunk, whole = (work_of(wm.SVC(C=100, shrinking=on).fit, X, y) for on in (True, False))
    assert shrunk.values() < 0.8 * whole.values()


def test_the_row_cache_computes_each_kernel_row_about_once():
    X, y = noisy_classes(0, 4000, WIDE)
    assert work_of(wm.SVC(C=10).fit, X, y).values("float32") < 1.5 * len(y) ** 2


def test_class_pairs_share_their_kernel_values():
    X, y = noisy_classes(0, 2400, 400, classes=6)
    assert work_of(wm.SVC().fit, X, y).values() <= 0.55 * len(y) ** 2


@pytest.mark.skipif(
    "AVX2" not in INSTRUCTION_SET.features, reason="the integer tiles are for AVX2 and later"
)
def test_integer_tiles_decide_nearly_every_label():
    X, y = noisy_classes(0, 3000, features=20)
    work = work_of(wm.SVC().fit(X, y).predict, X)
    assert work.values("int16") > 0.95 * work.values()


def test_rows_of_0_and_1_are_multiplied_as_bits():
    X, y = noisy_classes(0, 3000, features=96)
    with counted_work() as work:
        wm.SVC().fit(X > 0.8, y).predict(X > 0.8)
    assert work.values("bit") > 0.95 * work.values()


def test_a_lone_task_reads_its_gram_matrix_as_one_working_set(monkeypatch):
    X, y = noisy_classes(0, 1000, features=60)
    steps = wm.NuSVC(nu=0.3).fit(X, y).n_iter_
    monkeypatch.setattr(sharing, "STORED_OPTIONS", sharing.DIRECT_OPTIONS)
    assert steps < wm.NuSVC(nu=0.3).fit(X, y).n_iter_


def test_many_small_linear_problems_stop_at_tol():
    X, y = noisy_classes(0, 600, features=3, classes=20)
    many, one = (wm.LinearSVC(C=0.01, loss="hinge").fit(X, each) for each in (y, y == y[0]))
    assert one.certificate_.gap < 1e-12 < many.certificate_.gap <= many.tol


def test_a_large_fit_and_its_decision_values_run_in_float32():
    X, y = noisy_classes(0, 3000)
    with counted_work() as work:
        wm.SVC().fit(X, y).decision_function(X)
    assert work.values("float32") > 0.95 * work.values()


def test_a_square_block_is_computed_by_symmetry():
    X, y = noisy_classes(0, 1000, WIDE)
    assert work_of(wm.SVC().fit, X, y).values() <= 0.55 * len(y) ** 2


def test_duplicate_rows_are_merged_in_a_fit_and_in_prediction():
    X, y = noisy_classes(0, 1000)
    model = wm.SVC()
    assert work_of(model.fit, np.tile(X, (5, 1)), np.tile(y, 5)).values() < 1.2 * len(y) ** 2
    assert work_of(model.decision_function, X).values() < 0.3 * len(X) * len(model.support_)


def test_a_dense_array_of_mostly_zeros_goes_to_the_sparse_tiles():
    X, y = noisy_classes(0, 600, features=40)
    work = work_of(wm.SVC().fit, X * (np.abs(X) > 1.6), y)
    assert {sweep.sparse for sweep in work} == {True}


def test_the_linear_kernel_updates_its_gradient_through_w():
    X, y = noisy_classes(0, 6000)
    assert work_of(wm.SVC(kernel="linear").fit, X, y).values() < 0.1 * len(y) ** 2


def test_the_two_variables_of_a_regression_row_share_their_kernel_values():
    X, y = noisy_curve(0, 4000)
    assert work_of(wm.SVR().fit, X, y).values() < 2.3 * len(y) ** 2


def test_a_long_product_takes_its_columns_in_runs_that_stay_in_the_processor_cache():
    X, y = noisy_curve(0, 3000, features=700)
    work = work_of(wm.KernelRegressor(tol=0.1, cache_size=1).fit, X, y)
    assert max(sweep.column_bytes for sweep in work) < X.nbytes / 3


def test_calibration_folds_reuse_the_kernel_rows_of_the_fit():
    X, y = noisy_classes(0, 1500, WIDE)
    plain, calibrated = (work_of(wm.SVC(probability=on).fit, X, y) for on in (False, True))
    assert calibrated.values() < 1.5 * plain.values()


def test_a_search_shares_each_gammas_kernel_values_among_its_cells():
    X, y = noisy_classes(0, 1200, WIDE)
    grid = {"C": [0.5, 1, 2, 4], "gamma": [0.001, 0.002, 0.004]}
    ours, plain = (
        work_of(search(wm.SVC(), grid, cv=3, refit=False).fit, X, y)
        for search in (wm.SearchCV, GridSearchCV)
    )
    assert ours.values() < 0.25 * plain.values()


def test_a_small_problem_calls_a_kernel_function_once():
    X, y = noisy_classes(0, 300, classes=3)
    calls = []
    wm.SVC(kernel=lambda A, B: calls.append(len(A)) or A @ B.T).fit(X, y)
    assert calls == [300]
