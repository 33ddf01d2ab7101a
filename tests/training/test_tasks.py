"""The task table: its results against separate fits, and the Python that it saves."""

import sys
from itertools import combinations

import numpy as np
import pytest

import widemargin as wm
from tests.solvers.calls import recorded_calls
from tests.truth import naive_kernel, noisy_classes
from tests.work import work_of
from widemargin.operators.requests import TaskOperators


def clusters(n_classes, rows_per_class, n_features, spread=1):
    rng, y = np.random.default_rng(0), np.repeat(np.arange(n_classes), rows_per_class)
    centres = spread * rng.normal(size=(n_classes, n_features))
    return centres[y] + rng.normal(size=(len(y), n_features)), y


def python_calls(function, *arguments):
    function(*arguments)  # loads the compiled code
    events = []
    sys.setprofile(lambda _frame, event, _: events.append(event))
    try:
        function(*arguments)
    finally:
        sys.setprofile(None)
    return events.count("call")


@pytest.mark.parametrize(
    ("rows_per_class", "n_features", "options"),
    [
        (20, 3, {}),
        (20, 300, {}),
        (400, 3, {"C": 1e4}),
        (400, 300, {}),
        (400, 300, {"cache_size": 8}),
        (400, 3, {"kernel": "linear"}),
        (2100, 3, {}),
    ],
    ids=str,
)
def test_each_pair_has_the_model_of_its_two_classes_alone(rows_per_class, n_features, options):
    X, y = clusters(4, rows_per_class, n_features)
    options = {"gamma": 0.5 / n_features, "tol": 1e-5, **options}
    model = wm.SVC(decision_function_shape="ovo", **options).fit(X, y)
    assert wm.verify(model, X, y).optimal
    for f, pair in zip(model.decision_function(X[::7]).T, combinations(range(4), 2), strict=True):
        alone = wm.SVC(**options).fit(X[np.isin(y, pair)], y[np.isin(y, pair)])
        np.testing.assert_allclose(f, -alone.decision_function(X[::7]), atol=5e-3)


@pytest.mark.parametrize(
    "model",
    [
        wm.SVC(),
        wm.NuSVC(),
        wm.SVC(kernel="linear"),
        wm.SVC(probability=True),
        wm.SVC(kernel=lambda A, B: A @ B.T),
    ],
    ids=["SVC", "NuSVC", "linear", "probability", "callable"],
)
def test_python_does_not_run_for_each_class_pair(model):
    few, many = (python_calls(model.set_params(n_jobs=1).fit, *clusters(k, 6, 20)) for k in (3, 60))
    assert many < few + 100 < 600


def test_no_task_of_an_ordinary_table_asks_python_for_its_kernel():
    with recorded_calls(TaskOperators, "open") as requests:
        wm.SVC(C=100, probability=True).fit(*noisy_classes(0, 3000, classes=5))
    assert not requests


def test_a_kernel_function_is_called_for_one_triangle_whatever_the_classes():
    (X, y), sizes = clusters(30, 100, 5), []

    def kernel(A, B):
        sizes.append(len(A) * len(B))
        return naive_kernel("linear", A, B)

    assert wm.SVC(kernel=kernel).fit(X, y).certificate_.optimal
    assert len(sizes) < 10
    assert sum(sizes) < 0.7 * len(y) ** 2


def test_small_working_sets_compute_only_a_part_of_an_easy_pair():
    X, y = clusters(3, 700, 8, spread=2)
    all_values = 3 * 1400**2 / 2
    assert work_of(wm.SVC(C=10).fit, X, y).values() < 0.4 * all_values


def test_many_small_problems_run_in_float32_and_a_few_in_float64():
    many, few = (work_of(wm.SVC().fit, *clusters(k, 30, 50)) for k in (60, 3))
    assert many.values("float32") > 0.95 * many.values()
    assert few.values("float64") == few.values()


def test_a_path_on_a_gram_matrix_computes_it_once_for_both_precisions():
    X, y = noisy_classes(0, 800, features=60)
    search = wm.SearchCV(wm.SVC(gamma=1e-3), {"C": 8.0 ** np.arange(6)}, refit=False)
    assert work_of(search.fit, X, y).values() <= len(y) ** 2 / 2


def test_a_small_task_computes_each_of_its_kernel_values_once():
    X, y = noisy_classes(0, 400)
    assert work_of(wm.OneClassSVM().fit, X, y).values() == len(y) ** 2 / 2
