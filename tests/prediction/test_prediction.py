import numpy as np
import pytest
import scipy.sparse as sp
from sklearn.metrics.pairwise import rbf_kernel

import widemargin as wm
from tests.solvers.calls import recorded_calls
from tests.truth import naive_decision, noisy_classes
from widemargin import SVC
from widemargin.kernels.evaluator import Evaluator
from widemargin.prediction import expansion


def data(features, density=1.0, classes=2):
    X, y = noisy_classes(0, 2200, features, classes, noise=1)
    return X * (np.random.default_rng(1).random(X.shape) < density), y


MODELS = {
    "rbf": (data(4), {}),
    "rbf-integers": (data(21), {"C": 10}),
    "rbf-sparse": (data(40, 0.2), {"C": 10}),
    "rbf-large-c": (data(4), {"C": 3e3}),
    "rbf-huge-c": (data(2), {"C": 1e7, "gamma": 0.1}),
    "rbf-tight": (data(4), {"tol": 1e-7}),
    "laplacian-sparse": (data(40, 0.2), {"kernel": "laplacian"}),
    "poly": (data(4), {"kernel": "poly", "coef0": 1}),
    "sigmoid": (data(4), {"kernel": "sigmoid"}),
    "linear": (data(21), {"kernel": "linear"}),
}


@pytest.fixture(scope="module", params=MODELS.values(), ids=MODELS)
def fitted(request):
    """A model, and rows to predict: ordinary ones, far ones, and ones nearly on the boundary."""
    (X, y), options = request.param
    model, new = SVC(**options).fit(X[:2000], y[:2000]), X[2000:]
    side = naive_decision(model, new) > 0
    low, high = new[~side][:20], new[side][:20]
    for _ in range(18):
        middle = (low + high) / 2
        above = naive_decision(model, middle)[:, None] > 0
        low, high = np.where(above, low, middle), np.where(above, middle, high)
    return model, np.vstack([new, low, high, 3 * new[:10], 1e3 * new[:5]])


def test_values_are_within_tol_of_float64_and_have_its_sign(fitted):
    model, X = fitted
    expected, values = naive_decision(model, X), model.decision_function(X)
    np.testing.assert_allclose(values, expected, rtol=1e-10, atol=model.tol)
    clear = np.abs(expected) > 1e-15 * np.abs(model.dual_coef_).sum()  # of the formula's rounding
    assert np.abs(expected[clear]).min() < 1e-4
    np.testing.assert_array_equal(values[clear] > 0, expected[clear] > 0)
    np.testing.assert_array_equal(model.predict(X), values >= 0)


def test_a_row_gets_the_same_bits_in_any_batch(fitted, monkeypatch):
    model, X = fitted
    values, order = model.decision_function(X), np.random.default_rng(0).permutation(len(X))
    np.testing.assert_array_equal(model.decision_function(X[order]), values[order])
    alone = [model.decision_function(X[[row]])[0] for row in order[:40]]
    np.testing.assert_array_equal(alone, values[order[:40]])
    monkeypatch.setattr(expansion, "ENTRIES_PER_BATCH", 1)
    monkeypatch.setattr(expansion, "SMALLEST_BATCH", 50)
    np.testing.assert_array_equal(model.decision_function(X), values)
    np.testing.assert_array_equal(model.predict(X), values >= 0)
    np.testing.assert_allclose(model.decision_function(sp.csr_array(X)), values, atol=1e-12)


@pytest.mark.parametrize("C", [1e-3, 1, 100])
def test_screened_votes_equal_those_of_the_decision_values(C):
    X, y = data(16, classes=4)
    model = SVC(C=C, decision_function_shape="ovo").fit(X[:1200], y[:1200])
    values, votes = model.decision_function(X), np.zeros((len(X), 4))
    for column, (i, j) in zip(values.T, zip(*np.triu_indices(4, 1), strict=True), strict=True):
        votes[:, i] += column >= 0
        votes[:, j] += column < 0
    np.testing.assert_array_equal(model.predict(X), votes.argmax(axis=1))


@pytest.mark.parametrize("kernel", ["rbf", "laplacian", "linear"])
def test_very_wide_sparse_data_equals_its_used_columns(kernel):
    X, y = data(30, 0.2)
    X[:300, -3:] = 0  # columns that only the rows to predict use
    narrow = sp.csr_array(X[:400])
    wide = sp.csr_array((narrow.data, narrow.indices * 2**26, narrow.indptr), (400, 2**31 - 1))
    values = [
        SVC(kernel=kernel, gamma=0.1).fit(rows[:300], y[:300]).decision_function(rows)
        for rows in (narrow, wide)
    ]
    np.testing.assert_allclose(*values, atol=1e-9)


def test_sparse_support_vectors_of_many_unused_features_are_squeezed():
    rng = np.random.default_rng(0)
    X = sp.random_array((40, 2**18), density=5e-5, format="csr", rng=rng)
    model = wm.SVC(gamma=0.1).fit(X[:30], np.arange(30) % 2)
    with recorded_calls(Evaluator, "_sweep") as sweeps:
        f = model.decision_function(X)
    assert max(rows.rows.n_features for _, rows, *_ in sweeps) < 1000
    K = rbf_kernel(X, model.support_vectors_, gamma=0.1)
    np.testing.assert_allclose(f, (K @ model.dual_coef_.T).ravel() + model.intercept_, atol=1e-12)
