"""Sums and products of kernels, against the same matrix written out in NumPy."""

import json
import operator
import pickle
from functools import reduce

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from sklearn.base import clone
from sklearn.model_selection import GridSearchCV

import widemargin as wm
from tests.tables import run
from tests.truth import naive_kernel
from tests.work import work_of
from widemargin import ColumnKernel

NAMES = [*(f"bit_{k}" for k in range(40)), "mass", "log P", "charge"]


def molecules(n_rows, seed=0):
    rng = np.random.default_rng(seed)
    X = np.hstack([rng.random((n_rows, 40)) < 0.3, rng.normal(size=(n_rows, 3))])
    return X, 1.0 * (X[:, :6].sum(axis=1) + X[:, 40] + 0.3 * rng.normal(size=n_rows) > 1.8)


def kernel(gamma=0.3):
    bits, measured = ColumnKernel("tanimoto", slice(40)), ColumnKernel("rbf", [40, 41], gamma=gamma)
    return bits * measured + ColumnKernel("linear", [-1], weight=0.5)


def matrix(A, B):
    measured = naive_kernel("rbf", A[:, 40:42], B[:, 40:42], 0.3)
    return naive_kernel("tanimoto", A[:, :40], B[:, :40]) * measured + A[:, 42:] @ B[:, 42:].T / 2


def values(model, X):
    return getattr(model, "decision_function", model.predict)(X)


X, Y = molecules(200)
NEW = molecules(50, seed=1)[0]
ESTIMATORS = [wm.SVC, wm.NuSVC, wm.SVR, wm.NuSVR, wm.OneClassSVM, wm.SVDD, wm.KernelRegressor]


@pytest.mark.parametrize("layout", [np.array, sp.csr_array])
@pytest.mark.parametrize("estimator", ESTIMATORS)
def test_it_fits_the_same_model_as_the_matrix_and_is_saved(estimator, layout, tmp_path):
    model = estimator(kernel=kernel(), tol=1e-7).fit(layout(X), Y)
    found = values(model, layout(NEW))
    expected = values(estimator(kernel=matrix, tol=1e-7).fit(X, Y), NEW)
    np.testing.assert_allclose(found, expected, atol=1e-4)
    if estimator is not wm.KernelRegressor:
        assert wm.verify(model, layout(X), Y).optimal
    wm.save(model.set_params(kernel__k2__weight=9), tmp_path / "m")
    for copy in (wm.load(tmp_path / "m"), pickle.loads(pickle.dumps(model))):
        np.testing.assert_array_equal(values(copy, layout(NEW)), found)
        assert repr(copy) == repr(model)


def test_a_large_fit_of_several_classes_with_probabilities():
    X, y = molecules(5000)
    y += X[:, 42] > 1
    model = wm.SVC(kernel=kernel(), C=10, probability=True).fit(X, y)
    assert wm.verify(model, X, y).optimal
    assert np.mean(model.predict_proba(X).argmax(axis=1) == y) > 0.9


def test_columns_by_name_and_gamma_from_those_columns():
    frame = pd.DataFrame(X, columns=NAMES)
    given = ColumnKernel("tanimoto", NAMES[:40]) + ColumnKernel("rbf", ["log P", "mass"])
    fitted = wm.SVC(kernel=given).fit(frame, Y).kernel_.k2
    assert fitted.columns.tolist() == [40, 41]
    assert fitted.gamma == pytest.approx(1 / (2 * X[:, 40:42].var()))
    assert given.k2.gamma == "scale"


@pytest.mark.parametrize(
    "grid", [{"C": [0.1, 10]}, {"kernel__k2__weight": [0, 2]}, {"kernel": [kernel(), "rbf"]}]
)
def test_searches_agree_with_scikit_learn(grid):
    model = wm.SVC(kernel=kernel("scale"), tol=1e-6)
    ours, theirs = (search(model, grid).fit(X, Y) for search in (wm.SearchCV, GridSearchCV))
    scores = theirs.cv_results_["mean_test_score"]
    np.testing.assert_allclose(ours.cv_results_["mean_test_score"], scores)
    assert scores[0] != scores[1]


def test_a_refit_with_a_plain_kernel_forgets_it():
    model = wm.SVC(kernel=kernel()).fit(X, Y).set_params(kernel="rbf").fit(X, Y)
    np.testing.assert_array_equal(values(model, NEW), values(clone(model).fit(X, Y), NEW))


@pytest.mark.parametrize(
    ("given", "message"),
    [
        (ColumnKernel("rbf", [43]), "lacks some of the columns.*43 columns"),
        (ColumnKernel("rbf", ["mass"]), "no names"),
        (ColumnKernel("rbf", slice(50, 60)), "has no columns"),
        (ColumnKernel("sigmoid"), "'kernel' parameter of ColumnKernel"),
        (ColumnKernel(weight=-1), "'weight' parameter"),
        (wm.KernelSum(ColumnKernel(), "rbf"), "'k2' parameter"),
        (ColumnKernel("chi2", [0, 41]), "no negative values.*column 41"),
    ],
)
def test_bad_parts_are_named(given, message):
    with pytest.raises(ValueError, match=message):
        wm.SVC(kernel=given).fit(X, Y)


def test_the_command_scales_only_the_measured_columns(tmp_path):
    frame, path = pd.DataFrame(X, columns=NAMES).assign(active=Y), tmp_path / "t.csv"
    frame.assign(mass=300 + 50 * frame["mass"]).to_csv(path, index=False)
    text = "tanimoto(bit_*) + 0.5*rbf(mass, log P) * linear(charge)"
    result = run("train", str(path), "--kernel", text, "--json", "-o", str(tmp_path / "m"))
    assert json.loads(result.out)["parameters"]["kernel"] == (
        "tanimoto(40 columns) + 0.5*rbf(2 columns, gamma 0.5) * linear(1 column)"
    )
    vectors = wm.load(tmp_path / "m").machine.support_vectors_
    assert set(vectors[:, :40].ravel()) == {0, 1}
    assert np.abs(vectors[:, 40]).max() < 5
    assert run("verify", str(tmp_path / "m"), str(path)).code == 0
    assert "'size' matches no column" in run("train", str(path), "--kernel", "rbf(size)").err
    assert "Cannot read the kernel" in run("train", str(path), "--kernel", "rbf(mass) +").err


def test_a_product_of_sums_is_not_multiplied_out():
    X = np.random.default_rng(0).normal(size=(150, 14))
    factors = [
        ColumnKernel("rbf", [k]) + ColumnKernel("linear", [k], weight=0.1) for k in range(14)
    ]
    model = wm.SVC(kernel=reduce(operator.mul, factors))
    assert work_of(model.fit, X, X[:, 0] > X[:, 1]).values() < 10 * 28 * 150**2
    assert wm.verify(model, X, X[:, 0] > X[:, 1]).optimal


@pytest.mark.parametrize("join", [operator.add, lambda a, b: wm.KernelSum(b, a), operator.mul])
def test_a_chain_of_more_kernels_than_python_can_recurse_through(join, tmp_path):
    X = np.random.default_rng(0).normal(size=(30, 1200))
    y, is_product = X[:, 0] > 0, join is operator.mul
    parts = (ColumnKernel("rbf" if is_product else "linear", [k], gamma=1e-3) for k in range(1200))
    model = clone(wm.SVC(kernel=reduce(join, parts))).fit(X, y)
    expected = wm.SVC(kernel="rbf" if is_product else "linear", gamma=1e-3).fit(X, y)
    wm.save(model, tmp_path / "model")
    values = pickle.loads(pickle.dumps(wm.load(tmp_path / "model"))).decision_function(X)
    np.testing.assert_allclose(values, expected.decision_function(X), atol=2e-3)
