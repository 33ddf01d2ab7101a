"""What every built-in kernel must do, from a fit to a saved model."""

import numpy as np
import pytest
import scipy.sparse as sp
from sklearn.model_selection import GridSearchCV

import widemargin as wm
from tests.truth import TEXTBOOK_KERNELS, naive_decision, noisy_classes, svc_violation
from widemargin.diagnostics.kernels import NAIVE_KERNELS
from widemargin.kernels.base import Kernel
from widemargin.kernels.records import KERNELS

every_kernel = pytest.mark.parametrize("kernel", KERNELS)


def rows_with_zeros(n_samples, density):
    X, y = noisy_classes(0, n_samples, features=12)
    X *= np.random.default_rng(1).random(X.shape) < density
    X[3] = 0
    return X, y


def test_the_three_tables_of_kernels_have_the_same_names():
    assert set(KERNELS) == set(NAIVE_KERNELS) == set(TEXTBOOK_KERNELS)


@pytest.mark.parametrize("member", sorted(Kernel.__abstractmethods__))
def test_a_record_that_leaves_out_a_member_cannot_be_made(member):
    members = dict.fromkeys(Kernel.__abstractmethods__ - {member})
    with pytest.raises(TypeError, match=member):
        type("Incomplete", (Kernel,), members)()


@every_kernel
@pytest.mark.parametrize("n_samples", [80, 2500])
@pytest.mark.parametrize(("convert", "density"), [(np.asarray, 1), (sp.csr_array, 0.2)])
def test_a_fit_is_optimal_and_predicts_by_the_textbook_formula(kernel, n_samples, convert, density):
    X, y = rows_with_zeros(n_samples, density)
    model = wm.SVC(kernel=kernel, gamma=0.05).fit(convert(X), y)
    assert svc_violation(model, X, y, 1.0) <= model.tol
    assert wm.verify(model, convert(X), y).optimal
    expected = naive_decision(model, X)
    np.testing.assert_allclose(model.decision_function(convert(X)), expected, atol=model.tol)
    assert ((model.predict(convert(X)) == 1) == (expected > 0))[np.abs(expected) > 1e-9].all()


@every_kernel
def test_a_saved_model_predicts_the_same(kernel, tmp_path):
    X, y = rows_with_zeros(80, 1)
    model = wm.SVR(kernel=kernel, gamma=0.05).fit(X, y)
    wm.save(model, tmp_path / "model")
    np.testing.assert_array_equal(wm.load(tmp_path / "model").predict(X), model.predict(X))


@pytest.mark.parametrize("kernel", [name for name in KERNELS if KERNELS[name]().is_definite])
def test_a_search_scores_like_separate_fits(kernel):
    X, y = rows_with_zeros(200, 1)
    model, grid = wm.SVR(kernel=kernel, tol=1e-6), {"C": [0.1, 1], "gamma": [0.02, 0.1]}
    ours, plain = (
        search(model, grid, cv=3).fit(X, y).cv_results_["mean_test_score"]
        for search in (wm.SearchCV, GridSearchCV)
    )
    np.testing.assert_allclose(ours, plain, atol=1e-4)


@pytest.mark.parametrize("convert", [np.asarray, sp.csr_array])
def test_the_cosine_kernel_ignores_the_length_of_each_row(convert):
    X, y = rows_with_zeros(80, 0.25)
    scaled = convert(X * np.logspace(-200, 140, len(X))[:, None])
    plain, model = (wm.SVC(kernel="cosine", tol=1e-9).fit(rows, y) for rows in (X, scaled))
    np.testing.assert_allclose(model.decision_function(scaled), naive_decision(plain, X), atol=1e-7)
    assert wm.verify(model, scaled, y).optimal
