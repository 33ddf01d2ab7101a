"""`LinearSVC` predicts from `coef_` and `intercept_` as they are now, without copying them."""

import tracemalloc

import numpy as np
import pytest
import scipy.sparse as sp

import widemargin as wm
from tests.truth import noisy_classes


@pytest.mark.parametrize("container", [np.asarray, sp.csr_array])
@pytest.mark.parametrize("features", [5, 90])
def test_writes_to_the_coefficients_take_effect(container, features):
    X, y = noisy_classes(0, 200, features, classes=4)
    model = wm.LinearSVC().fit(X, y)
    model.predict(container(X))
    model.coef_[:, 0], model.intercept_ = 0, 0.5
    expected = X @ model.coef_.T + 0.5
    for change in (lambda: None, model.sparsify, model.densify):
        change()
        values = model.decision_function(container(X))
        np.testing.assert_allclose(values, expected, atol=1e-12)
        np.testing.assert_array_equal(model.decision_function(container(X[7:8])), values[7:8])
    model.coef_ = model.coef_[:, 1:]
    with pytest.raises(ValueError, match="coef_ has shape"):
        model.predict(container(X))


@pytest.mark.parametrize("sparsified", [False, True])
def test_one_sparse_row_copies_no_coefficients(sparsified):
    rng = np.random.default_rng(0)
    X = sp.random_array((100, 20_000), density=0.05, format="csr", rng=rng)
    model, row = wm.LinearSVC().fit(X, np.arange(100) % 10), X[[0]]
    model.coef_ = rng.normal(size=model.coef_.shape)
    n_bytes = model.coef_.nbytes
    (model.sparsify() if sparsified else model).predict(row)
    tracemalloc.start()
    model.predict(row)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < n_bytes / 4
