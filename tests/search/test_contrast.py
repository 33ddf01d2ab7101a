"""A one-class search without labels."""

import numpy as np
import pytest
import scipy.sparse as sp
from scipy.spatial.distance import pdist
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import KFold
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import widemargin as wm
from tests.truth import ring

X = ring(0, 300)


@pytest.mark.parametrize("kind", [wm.OneClassSVM, wm.SVDD])
def test_the_chosen_gamma_ranks_outliers_better_than_the_default(kind, tmp_path):
    new = np.vstack([ring(1, 300), np.random.default_rng(0).uniform(-1, 1, (300, 6))])
    model = make_pipeline(StandardScaler(), kind(nu=0.1))
    wm.save(wm.SearchCV(model).fit(X), tmp_path / "search")
    search = wm.load(tmp_path / "search")
    default, chosen = (
        roc_auc_score(np.arange(600) < 300, each.decision_function(new))
        for each in (model.fit(X), search)
    )
    assert default < 0.8 < 0.97 < chosen
    assert [name.split("__")[1] for name in search.best_params_] == ["gamma"]
    assert search.score(X) == pytest.approx(search.best_score_, rel=0.1)


@pytest.mark.parametrize("form", [np.asarray, sp.csr_array])
def test_the_score_is_the_formula_over_pairs_that_are_not_copies(form):
    rows, gammas = X[:40].repeat(2, axis=0), [0.1, 1, 1e4]
    search = wm.SearchCV(wm.OneClassSVM(), {"gamma": gammas}, cv=KFold(2)).fit(form(rows))
    values = np.exp(-np.outer(gammas, pdist(X[:20], "sqeuclidean")))
    expected = values.var(axis=1) / (values.mean(axis=1) + 0.001)
    np.testing.assert_allclose(search.cv_results_["split0_test_score"], expected, atol=1e-9)


def test_a_row_without_weight_does_not_count():
    search, is_even = wm.SearchCV(wm.SVDD(), {"gamma": [0.5]}), np.arange(300) % 2 == 0
    weighted = search.fit(X, sample_weight=is_even * 1.0).best_score_
    assert weighted == pytest.approx(search.fit(X[is_even]).best_score_)


def test_what_needs_labels_is_refused():
    with pytest.raises(ValueError, match="cannot choose nu"):
        wm.SearchCV(wm.OneClassSVM(), {"nu": [0.1, 0.2]}).fit(X)
    with pytest.raises(ValueError, match=r"only choose gamma.*'poly'"):
        wm.SearchCV(wm.SVDD(kernel="poly")).fit(X)


@pytest.mark.parametrize("kind", [wm.OneClassSVM, wm.SVDD])
@pytest.mark.parametrize("is_scaled", [False, True])
def test_the_search_flags_a_share_nu_of_new_rows(kind, is_scaled, tmp_path):
    normal, new = np.random.default_rng(0).normal(size=(2, 600, 4))
    model = make_pipeline(StandardScaler(), kind(nu=0.1)) if is_scaled else kind(nu=0.1)
    search = wm.SearchCV(model).fit(normal)
    wm.save(search, tmp_path / "search")
    for each in (search, search.best_estimator_, wm.load(tmp_path / "search")):
        assert np.mean(each.predict(new) < 0) == pytest.approx(0.1, abs=0.04)
        assert each.predict(np.full((1, 4), 9.0)) == -1
    unmoved = model.set_params(**search.best_params_).fit(normal)
    assert np.mean(unmoved.predict(new) < 0) > 0.2


def test_rows_without_weight_do_not_place_the_boundary():
    normal, new = np.random.default_rng(0).normal(size=(2, 600, 4))
    is_real = np.arange(600) % 3 > 0
    rows = np.where(is_real[:, None], normal, 10 * normal)
    search = wm.SearchCV(wm.OneClassSVM(nu=0.1), {"gamma": [1]})
    assert 0.06 < np.mean(search.fit(rows, sample_weight=1.0 * is_real).predict(new) < 0) < 0.14
