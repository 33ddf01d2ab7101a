"""`QuantileSVR`. Its optimum is held to Clarabel's in `formulations/test_optimum.py`."""

import pickle

import numpy as np
import pytest
from sklearn.metrics import d2_pinball_score
from sklearn.model_selection import cross_val_score

import widemargin as wm
from tests.truth import noisy_curve, noisy_targets
from tests.work import counted_work

X, Y = noisy_curve(0, 200)
LIST = [0.9, 0.1, 0.5, 0.55]


@pytest.mark.parametrize("budget", [None, 15])
@pytest.mark.parametrize("quantile", [0.05, 0.5, 0.8])
def test_that_share_of_the_weight_lies_below(quantile, budget):
    weights = np.random.default_rng(0).integers(0, 4, len(Y))
    model = wm.QuantileSVR(quantile=quantile, budget=budget, random_state=0).fit(X, Y, weights)
    errors = Y - model.predict(X)
    surely, perhaps = (np.average(errors < limit, weights=weights) for limit in (-0.01, 0.01))
    assert surely <= quantile <= perhaps
    assert wm.verify(model, X, Y, weights).optimal
    assert len(model.support_) <= (budget or len(Y))


def test_the_median_is_an_svr_at_half_the_cost():
    median = wm.QuantileSVR(C=4, epsilon=0.2, tol=1e-8).fit(X, Y).predict(X)
    np.testing.assert_allclose(median, wm.SVR(C=2, epsilon=0.2, tol=1e-8).fit(X, Y).predict(X))
    assert set(wm.SVR().get_params()) < set(wm.QuantileSVR().get_params())


def test_a_list_is_its_single_fits_with_their_values_sorted(tmp_path):
    options, new = {"C": 30, "gamma": 1, "tol": 1e-8}, 1.5 * noisy_curve(1, 300)[0]
    model = wm.QuantileSVR(quantile=LIST, **options).fit(X, Y)
    single = np.column_stack(
        [wm.QuantileSVR(quantile=q, **options).fit(X, Y).predict(new) for q in sorted(LIST)]
    )
    assert (np.diff(single) < -1e-3).any()
    np.testing.assert_allclose(model.predict(new), np.sort(single)[:, [3, 0, 1, 2]], atol=1e-6)
    assert wm.verify(model, X, Y).optimal
    wm.save(model, tmp_path / "model")
    for copy in wm.load(tmp_path / "model"), pickle.loads(pickle.dumps(model)):
        assert (copy.predict(new) == model.predict(new)).all()
    for format in "onnx", "libsvm":
        with pytest.raises((wm.ModelFileError, ImportError)):
            wm.save(model, tmp_path / "other", format=format)


def test_verify_sees_another_quantile():
    model = wm.QuantileSVR(quantile=0.9).fit(X, Y)
    assert not wm.verify(model.set_params(quantile=0.8), X, Y).optimal


def test_a_list_shares_its_kernel():
    wide, y = noisy_curve(0, 600, 200)
    with counted_work() as one:
        wm.QuantileSVR().fit(wide, y)
    with counted_work() as four:
        wm.QuantileSVR(quantile=LIST).fit(wide, y)
    assert four.values() < 1.5 * one.values()


def test_refits_between_a_number_and_a_list_start_warm():
    model = wm.QuantileSVR(warm_start=True, tol=1e-8)
    for quantile, shape in [(0.2, (200,)), (LIST, (200, 4)), ([0.3], (200, 1)), (0.7, (200,))]:
        found = model.set_params(quantile=quantile).fit(X, Y).predict(X)
        assert found.shape == shape
        cold = wm.QuantileSVR(quantile=quantile, tol=1e-8).fit(X, Y)
        assert model.certificate_.primal == pytest.approx(cold.certificate_.primal)


def test_several_targets():
    rows, targets = noisy_targets(0, 80)
    model = wm.QuantileSVR(quantile=0.8, tol=1e-8)
    together = model.fit(rows, targets).predict(rows)
    assert wm.verify(model, rows, targets).optimal
    np.testing.assert_allclose(together[:, 1], model.fit(rows, targets[:, 1]).predict(rows), 1e-5)
    with pytest.raises(ValueError, match="one column of y"):
        model.set_params(quantile=LIST).fit(rows, targets)


@pytest.mark.parametrize("quantile", [0.9, [0.1, 0.9]])
def test_scores_and_searches_go_by_the_pinball_loss(quantile):
    model = wm.QuantileSVR(quantile=quantile, tol=1e-6)
    np.testing.assert_allclose(
        wm.cross_val_score(model, X, Y), cross_val_score(model, X, Y), atol=1e-4
    )
    search = wm.SearchCV(model).fit(X, Y)
    assert sorted(search.best_params_) == ["C", "gamma"]
    by_column = zip(np.ravel(quantile), search.predict(X).reshape(200, -1).T, strict=True)
    scores = [d2_pinball_score(Y, f, alpha=alpha) for alpha, f in by_column]
    assert search.score(X, Y) == pytest.approx(np.mean(scores))


@pytest.mark.parametrize("quantile", [0, 1, 90, -0.1, np.nan, [], [0.5, 1], [[0.5]], ["a"], True])
def test_a_quantile_outside_0_to_1(quantile):
    with pytest.raises(ValueError, match="quantile must be a number between 0 and 1"):
        wm.QuantileSVR(quantile=quantile).fit(X, Y)
