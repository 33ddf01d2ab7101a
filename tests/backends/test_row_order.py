"""X, y, weights and groups of one lazy computation stay together, whatever order it gives them."""

import itertools

import dask
import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from matplotlib.collections import PathCollection
from matplotlib.figure import Figure
from sklearn.model_selection import GroupKFold
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import widemargin as wm
from widemargin.backends.dask import cluster

pytestmark = pytest.mark.filterwarnings(
    "ignore::ResourceWarning", "ignore::pytest.PytestUnraisableExceptionWarning"
)
rng = np.random.default_rng(0)
FRAME = pd.DataFrame(rng.normal(size=(400, 2)), columns=["a", "b"]).assign(
    y=lambda frame: 1.0 * (frame.a > 0), weight=rng.integers(1, 4, 400), group=np.arange(400) % 5
)
FEATURES, SEEDS = ["a", "b"], itertools.count()
ESTIMATORS = [
    wm.SVC(),
    wm.SVC(budget=20, random_state=0),
    wm.NuSVR(),
    wm.LinearSVC(),
    wm.LinearSVR(),
    wm.KernelRegressor(),
    wm.BasisRegressor(),
    wm.SearchCV(wm.SVC(), {"C": [1]}, cv=2),
]


def in_a_new_order(part):
    return part.sample(frac=1, random_state=next(SEEDS))


def restless():
    """FRAME, with its rows in another order each time that it is computed."""
    return dd.from_pandas(FRAME, 3).map_partitions(in_a_new_order, meta=FRAME[:0])


def merged():
    keyed = FRAME.assign(key=FRAME.index)
    left, right = (dd.from_pandas(keyed[["key", *names]], 3) for names in (FEATURES, ["y"]))
    return left.merge(right, on="key", broadcast=False)


@pytest.mark.parametrize("model", ESTIMATORS, ids=lambda model: type(model).__name__)
def test_every_estimator_fits_and_scores_as_on_the_frame_itself(client, model):
    X, y, weights = FRAME[FEATURES], FRAME.y, FRAME.weight
    expected = model.fit(X, y, sample_weight=weights).score(X, y)
    lazy = restless()
    model.fit(lazy[FEATURES], lazy.y, sample_weight=lazy.weight)
    assert model.score(X, y) == pytest.approx(expected, abs=0.02)
    assert model.score(lazy[FEATURES], lazy.y) == pytest.approx(model.score(X, y))
    assert model.feature_names_in_.tolist() == FEATURES
    for swapped in (X[["b", "a"]], lazy[["b", "a"]]):
        with pytest.raises(ValueError, match="feature names"):
            dask.compute(model.predict(swapped))


@pytest.mark.parametrize("model", [wm.SVC(), wm.LinearSVC()], ids=["shared", "ordinary"])
def test_cross_validation_keeps_groups_and_weights_with_their_rows(model):
    def scores(frame):
        given = {"groups": frame.group, "params": {"sample_weight": frame.weight}}
        return wm.cross_val_score(model, frame[FEATURES], frame.y, cv=GroupKFold(5), **given)

    np.testing.assert_allclose(scores(restless()), scores(FRAME), atol=0.015)


def test_margins_and_the_least_c_take_a_lazy_frame():
    lazy, model = restless(), wm.SVC().fit(FRAME[FEATURES], FRAME.y)
    assert wm.margins(model, lazy[FEATURES], lazy.y).misclassified.mean() < 0.05
    expected = wm.l1_min_c(FRAME[FEATURES], FRAME.y)
    assert wm.l1_min_c(lazy[FEATURES], lazy.y) == pytest.approx(expected)


def test_a_plot_colours_each_lazy_row_by_its_own_label():
    lazy, model = restless(), wm.SVC().fit(FRAME[FEATURES], FRAME.y)
    ax = wm.plot_boundary(model, lazy[FEATURES], lazy.y, ax=Figure().subplots())
    by_class = [each.get_offsets() for each in ax.collections if type(each) is PathCollection]
    assert [(points[:, 0] > 0).mean() for points in by_class[:2]] == [0, 1]


def test_arrays_from_one_random_task_stay_together(client):
    rows = dask.delayed(lambda: in_a_new_order(FRAME).to_numpy())()
    table = da.from_delayed(rows, FRAME.shape, float)
    assert wm.SVC().fit(table[:, :2], table[:, 2]).score(FRAME[FEATURES].values, FRAME.y) > 0.97


def test_a_frame_goes_with_an_array(client):
    X, y = dd.from_pandas(FRAME[FEATURES], 3), da.from_array(FRAME.y.to_numpy(), 150)
    for model in (wm.SVC(), wm.LinearSVC()):
        assert model.fit(X, y).score(X, y) > 0.97


@pytest.mark.parametrize("model", [wm.SVC(), wm.LinearSVC()], ids=["spread", "gathered"])
def test_rows_from_separate_shuffles_are_refused_with_the_cure(client, model):
    frame = merged()
    X, y = frame[FEATURES], frame.y
    assert model.fit(X, y).score(X, y) > 0.97
    for apart in [(X.values, y.values), (X, y.compute()), (X.compute(), y)]:
        with pytest.raises(ValueError, match="persist"):
            model.fit(*apart)
    with pytest.raises(ValueError, match="persist"):
        make_pipeline(StandardScaler(), model).fit(X, y)
    frame = frame.persist()
    X, y = frame[FEATURES].values, frame.y.values
    assert model.fit(X, y).score(X, y) > 0.97


def test_rows_that_come_back_in_another_order_after_a_lost_worker_end_the_fit():
    rows = FRAME.to_numpy()
    digest = cluster._surveyed(rows).digest
    np.testing.assert_array_equal(cluster._checked_piece(rows, digest, 0, 5, 9, None), rows[5:9])
    with pytest.raises(RuntimeError, match="no longer match y"):
        cluster._checked_piece(rows[::-1], digest, 0, 5, 9, None)


def test_complex_numbers_are_refused_on_a_cluster_too(client):
    with pytest.raises(ValueError, match="Complex"):
        wm.SVC().fit(da.from_array(FRAME[FEATURES].to_numpy() + 1j, (200, 2)), FRAME.y)
