"""A model of the linear kernel does not depend on the origin, wherever it is fitted."""

import pickle

import dask.array as da
import numpy as np
import pytest
import scipy.sparse as sp

import widemargin as wm

rng = np.random.default_rng(0)
Z = rng.normal(size=(400, 4))
Y = 1 * (Z[:, 0] + Z[:, 1] + 0.3 * rng.normal(size=400) > 0)
# Beside one column with an offset, these rows are mostly zeros.
WIDE = np.hstack([Z[:, :2], sp.random_array((400, 60), density=0.03, rng=0).toarray()])
LAYOUTS = {"dense": (Z, np.array, 1.0), "sparse": (WIDE, sp.csr_array, np.eye(62)[0])}


def outputs(model, X):
    return model.predict(X) if isinstance(model, wm.SVR) else model.decision_function(X)


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("offset", [1e4, 1.7e9])
@pytest.mark.parametrize(
    "model",
    [
        wm.SVDD(kernel="linear", nu=0.1),
        wm.SVC(kernel="linear", budget=100, random_state=0),
        wm.SVR(kernel="linear", budget=100, random_state=0),
    ],
    ids=["SVDD", "SVC on a budget", "SVR on a budget"],
)
def test_an_offset_changes_nothing(model, offset, layout, tmp_path):
    rows, convert, where = LAYOUTS[layout]
    expected = outputs(model.fit(convert(rows), Y), convert(rows))
    X = convert(rows + offset * where)
    assert model.fit(X, Y).certificate_.optimal
    assert wm.verify(model, X, Y).status != "stalled"
    wm.save(model, tmp_path / "model")
    for each in (model, wm.load(tmp_path / "model"), pickle.loads(pickle.dumps(model))):
        np.testing.assert_allclose(outputs(each, X), expected, atol=0.02)


def test_the_smallest_circle_around_a_far_square():
    corners = np.array([[-1, -1], [-1, 1], [1, -1], [1, 1], [0, 0.5]]) + 1e9
    model = wm.SVDD(kernel="linear", nu=0.01, tol=1e-9).fit(corners)
    assert model.radius_ == pytest.approx(2**0.5)
    assert model.predict(corners).tolist() == [1] * 5
    assert model.score_samples([[1e9 + 3, 1e9]]) == pytest.approx(-9)
    assert wm.verify(model, corners).optimal


ELSEWHERE = [
    wm.SVC(kernel="linear"),
    wm.NuSVC(kernel="linear"),
    wm.SVR(kernel="linear"),
    wm.SVDD(kernel="linear", nu=0.1),
    wm.SVC(kernel="linear", budget=100, random_state=0),
]


@pytest.mark.filterwarnings("ignore::ResourceWarning")
@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("model", ELSEWHERE, ids=repr)
def test_a_cluster_centres_its_rows(client, model, layout):
    rows, convert, where = LAYOUTS[layout]
    expected, X = outputs(model.fit(convert(rows), Y), convert(rows)), rows + 1e8 * where
    model.fit(da.from_array(X, (150, -1)).map_blocks(convert, meta=convert(X[:0])), Y)
    assert model.certificate_.optimal
    np.testing.assert_allclose(outputs(model, convert(X)), expected, atol=0.03)


@pytest.mark.filterwarnings("ignore::ResourceWarning")
@pytest.mark.parametrize("kind", [wm.OneClassSVM, wm.KernelRegressor])
def test_a_model_that_does_depend_on_the_origin_keeps_it_on_a_cluster(client, kind):
    X = Z + 10
    local, spread = (kind(kernel="linear").fit(rows, Y) for rows in (X, da.from_array(X, 150)))
    assert spread.certificate_.primal == pytest.approx(local.certificate_.primal, rel=1e-6)


@pytest.mark.parametrize("model", ELSEWHERE, ids=repr)
def test_a_device_centres_its_rows(model):
    pytest.importorskip("torch")
    expected = outputs(model.fit(Z, Y), Z)
    on_device = type(model)(**model.get_params() | {"device": "torch-cpu"}).fit(Z + 1e8, Y)
    assert on_device.certificate_.optimal
    np.testing.assert_allclose(outputs(on_device, Z + 1e8), expected, atol=0.03)
