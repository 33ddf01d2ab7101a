"""Few wide rows, whose problems start on one Gram matrix."""

import numpy as np
import pytest
import scipy.sparse as sp
import sklearn.model_selection

import widemargin as wm
from tests.solvers.calls import recorded_calls
from widemargin.data import design
from widemargin.solvers.linear.options import LinearOptions
from widemargin.training import linear


def wide(seed, n_rows=70, classes=2):
    """Rows with a common part, which makes the dual ill-conditioned, and labels with noise."""
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(n_rows, 900)) + rng.normal(size=(n_rows, 3)) @ rng.normal(size=(3, 900))
    X = sp.csr_array(X * (X > 0)) if seed % 2 else X
    return X / 30, (X @ rng.normal(size=(900, classes))).argmax(axis=1)


@pytest.mark.parametrize("seed", range(24))
def test_the_optimum_is_that_of_the_other_methods(seed, monkeypatch):
    rng, (X, y) = np.random.default_rng(seed), wide(seed, classes=2 + seed % 3)
    X, weights = X * rng.choice([1e-3, 1, 1e3]), rng.choice([0, 0.5, 1, 4], len(y))
    kind, losses = [
        (wm.LinearSVC, ["hinge", "squared_hinge"]),
        (wm.LinearSVR, ["epsilon_insensitive", "squared_epsilon_insensitive"]),
    ][seed // 2 % 2]
    model = kind(
        C=10 ** rng.uniform(-2, 2),
        loss=str(rng.choice(losses)),
        tol=rng.choice([1e-4, 1e-8]),
        fit_intercept=bool(seed % 5),
        intercept_scaling=[None, 2.0][seed % 3 == 0],
    )
    with recorded_calls(linear, "gram_of") as grams:
        on_gram = model.fit(X, y, weights).certificate_
    assert len(grams) == 1
    assert on_gram.optimal
    assert wm.verify(model, X, y, weights).optimal
    monkeypatch.setattr(linear, "repays_gram", lambda *_: False)
    assert on_gram.primal == pytest.approx(model.fit(X, y, weights).certificate_.primal, model.tol)


def test_skipping_short_steps_saves_visits(monkeypatch):
    X, y = wide(1, 80)

    def visits(**options):
        defaults = 1, LinearOptions(coordinate_share=10, **options)
        monkeypatch.setattr(linear.LinearTrainer.__init__, "__defaults__", defaults)
        return wm.LinearSVC(C=30).fit(X, y).n_iter_

    assert visits() < 0.8 * visits(least_step_share=0)


def test_it_hands_over_once_float32_has_no_more_to_give():
    X, y = wide(0)
    model = wm.LinearSVC(loss="hinge", C=10).fit(1000 * X, y)
    assert model.certificate_.optimal
    assert model.n_iter_ < 500


def test_a_search_makes_one_matrix_and_scores_as_ordinary_fits_do():
    X, y = wide(3, 200, classes=3)
    grid = {"C": [0.01, 1, 100]}
    with recorded_calls(linear, "gram_of") as grams:
        search = wm.SearchCV(wm.LinearSVC(tol=1e-9), grid, refit=False).fit(X, y)
    assert len(grams) == 1
    for C, score in zip(grid["C"], search.cv_results_["mean_test_score"], strict=True):
        plain = sklearn.model_selection.cross_val_score(wm.LinearSVC(C=C, tol=1e-9), X, y)
        assert score == pytest.approx(plain.mean())


def test_one_refinement_spares_an_exact_fit_of_few_rows_the_other_methods():
    """Its residuals must be far under float32's rounding. Without refinement it makes 9 passes."""
    rng = np.random.default_rng(0)
    X, y = rng.normal(size=(40, 50_000)), rng.normal(size=40)
    with recorded_calls(design, "parallel_map") as passes:
        model = wm.LinearSVR(n_jobs=2).fit(X, y)
    assert wm.verify(model, X, y).optimal
    assert 0 < len(passes) <= 6


@pytest.mark.parametrize("convert", [np.asarray, sp.csr_array])
@pytest.mark.parametrize("intercept_scaling", [None, 1.0])
def test_newton_on_unscaled_wide_rows_solves_in_the_samples(convert, intercept_scaling):
    """With a diagonal preconditioner, conjugate gradients make thousands of passes over X."""
    rng = np.random.default_rng(0)
    latent = rng.normal(size=(100, 3))
    X = latent @ rng.normal(size=(3, 3000)) + 0.1 * rng.normal(size=(100, 3000))
    X, y = convert(X * 10 ** rng.uniform(-1, 2, 3000)), latent[:, 0] + rng.normal(size=100)
    with recorded_calls(design, "for_ranges") as passes:
        model = wm.LinearSVR(C=10, epsilon=0.1, intercept_scaling=intercept_scaling).fit(X, y)
    assert wm.verify(model, X, y).optimal
    assert 0 < len(passes) < 1000


@pytest.mark.parametrize("loss", ["hinge", "squared_hinge"])
def test_a_class_without_weight_gets_its_exact_optimum(loss):
    X, y = wide(1, classes=3)
    for C in np.linspace(0.01, 0.02, 8):
        model = wm.LinearSVC(C=C, loss=loss, tol=1e-8).fit(X, y, sample_weight=y != 1)
        assert model.certificate_.optimal
        assert not model.coef_[1].any()
        assert model.intercept_[1] < -1 + 1e-12
