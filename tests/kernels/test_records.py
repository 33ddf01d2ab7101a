"""What every built-in kernel must do, from a fit to a saved model."""

import numpy as np
import pytest
import scipy.sparse as sp
from sklearn.model_selection import GridSearchCV

import widemargin as wm
from tests.truth import TEXTBOOK_KERNELS, naive_decision, noisy_classes, suited, svc_violation
from widemargin.diagnostics.kernels import NAIVE_KERNELS
from widemargin.kernels.base import Kernel
from widemargin.kernels.records import KERNELS

every_kernel = pytest.mark.parametrize("kernel", KERNELS)


def rows_with_zeros(n_samples, density, kernel=None):
    X, y = noisy_classes(0, n_samples, features=12)
    X *= np.random.default_rng(1).random(X.shape) < density
    X[3] = 0
    return suited(kernel, X), y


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
    X, y = rows_with_zeros(n_samples, density, kernel)
    model = wm.SVC(kernel=kernel, gamma=0.05).fit(convert(X), y)
    assert svc_violation(model, X, y, 1.0) <= model.tol
    assert wm.verify(model, convert(X), y).optimal
    expected = naive_decision(model, X)
    np.testing.assert_allclose(model.decision_function(convert(X)), expected, atol=model.tol)
    assert ((model.predict(convert(X)) == 1) == (expected > 0))[np.abs(expected) > 1e-9].all()


@every_kernel
def test_a_saved_model_predicts_the_same(kernel, tmp_path):
    X, y = rows_with_zeros(80, 1, kernel)
    model = wm.SVR(kernel=kernel, gamma=0.05).fit(X, y)
    wm.save(model, tmp_path / "model")
    np.testing.assert_array_equal(wm.load(tmp_path / "model").predict(X), model.predict(X))


@pytest.mark.parametrize("kernel", [name for name in KERNELS if KERNELS[name]().is_definite])
def test_a_search_scores_like_separate_fits(kernel):
    X, y = rows_with_zeros(200, 1, kernel)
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


def fingerprints(n_samples, density):
    rng = np.random.default_rng(0)
    X = 1.0 * (rng.random((n_samples, 300)) < density)
    X[:2] = 0
    return X, X[:, :20].sum(axis=1) > 20 * density


@pytest.mark.parametrize("convert", [np.asarray, sp.csr_array])
@pytest.mark.parametrize("kernel", ["tanimoto", "rbf", "poly", "sigmoid"])
@pytest.mark.parametrize(("density", "as_bits"), [(0.015, False), (0.2, True), (0.5, True)])
def test_bits_are_counted_where_that_pays_and_any_other_row_is_taken(
    density, as_bits, kernel, convert
):
    X, y = fingerprints(900, density)
    model = wm.SVC(kernel=kernel, C=10, gamma=0.004).fit(X, y)
    assert svc_violation(model, X, y, 10) <= model.tol
    new = np.vstack([X[:50], 3 * X[50:60], X[60:70] - 0.5, 1e-25 * X[70:80]])
    expected = naive_decision(model, new)
    np.testing.assert_allclose(model.decision_function(convert(new)), expected, atol=model.tol)
    np.testing.assert_array_equal(model.predict(convert(new)), expected > 0)
    assert model._decision.local_expansion(1)._lowest._vectors.plan.as_bits == as_bits


@pytest.mark.parametrize("kernel", ["tanimoto", "rbf"])
def test_one_row_that_is_not_bits_among_thousands_that_are(kernel):
    X, y = fingerprints(2000, 0.4)
    X[1001] *= 2
    assert svc_violation(wm.SVC(kernel=kernel).fit(X, y), X, y, 1) <= 1e-3


@pytest.mark.parametrize("convert", [np.asarray, sp.csr_array])
@pytest.mark.parametrize("kernel", ["chi2", "intersection"])
def test_a_negative_value_is_refused_with_its_place(kernel, convert):
    X, y = rows_with_zeros(80, 0.5, kernel)
    model = wm.SVC(kernel=kernel).fit(convert(X), y)
    X[11, 4] = -2
    for call in (model.predict, lambda rows: model.fit(rows, y)):
        with pytest.raises(ValueError, match="has -2 at row 11, column 4"):
            call(convert(X))


def test_the_default_gamma_of_chi2_undoes_the_scale_of_the_rows():
    X, y = rows_with_zeros(80, 1, "chi2")
    small, large = (wm.SVC(kernel="chi2").fit(scale * X, y) for scale in (1, 1000))
    assert small.gamma_ == pytest.approx(1 / X.sum(axis=1).mean())
    np.testing.assert_allclose(small.dual_coef_, large.dual_coef_, atol=1e-6)


@pytest.mark.parametrize("kernel", ["tanimoto", "chi2", "intersection"])
def test_train_leaves_counts_as_they_are(kernel):
    result = wm.train(wm.read_dataset("example:digits"), wm.SVC(kernel=kernel), folds=2)
    assert result.model.estimator is result.model.machine
    assert result.evaluation.score > 0.95
