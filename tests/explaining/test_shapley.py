"""Shapley values, against the definition: a sum over all sets of columns."""

import math
import pickle

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from scipy.special import roots_legendre
from sklearn import preprocessing, svm
from sklearn.compose import TransformedTargetRegressor, make_column_transformer
from sklearn.decomposition import PCA
from sklearn.exceptions import NotFittedError
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.feature_selection import SelectKBest
from sklearn.impute import SimpleImputer
from sklearn.pipeline import make_pipeline, make_union

import widemargin as wm
from tests.truth import brute_force_shapley, noisy_classes, noisy_curve, noisy_labels, noisy_targets
from widemargin.explaining import tasks
from widemargin.explaining.quadrature import sum_values

K = wm.ColumnKernel
KERNELS = {
    **{name: name for name in ("linear", "rbf", "laplacian", "chi2", "intersection")},
    "sum": K("rbf", [0, 1]) + K("linear", [1, 2], weight=0.3) + K("intersection", [3]),
    "product": K("rbf", [0, 1, 2]) * K("chi2", [2, 3], weight=2),
    "product with sums": (K("laplacian") + K("linear", [0])) * K("linear") * K("intersection", [1]),
}
ESTIMATORS = {
    "two classes": (wm.SVC, lambda seed: noisy_classes(seed, 40)),
    "class pairs": (wm.SVC, lambda seed: noisy_classes(seed, 45, classes=3)),
    "labels": (wm.SVC, lambda seed: noisy_labels(seed, 40)),
    "regression": (wm.SVR, lambda seed: noisy_curve(seed, 40)),
    "targets": (wm.NuSVR, lambda seed: noisy_targets(seed, 40)),
    "quantile": (wm.QuantileSVR, lambda seed: noisy_curve(seed, 40)),
    "one class": (wm.OneClassSVM, lambda seed: noisy_curve(seed, 40)),
    "sphere": (wm.SVDD, lambda seed: noisy_curve(seed, 40)),
    "least squares": (wm.KernelRegressor, lambda seed: noisy_targets(seed, 40)),
}


def assert_is_the_definition(model, X, background, atol=1e-6, given=lambda rows: rows):
    function = getattr(model, "decision_function", model.predict)
    result = wm.shapley_values(model, given(X), given(background))
    expected, base = brute_force_shapley(lambda rows: function(given(rows)), X, background)
    np.testing.assert_allclose(result.values, expected, atol=atol)
    np.testing.assert_allclose(result.base_values, [base] * len(X), atol=atol)
    return result


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.parametrize("kernel", KERNELS)
@pytest.mark.parametrize("name", ESTIMATORS)
def test_every_kernel_and_estimator(name, kernel):
    seed = list(KERNELS).index(kernel) + 10 * list(ESTIMATORS).index(name)
    rng, (kind, make) = np.random.default_rng(seed), ESTIMATORS[name]
    X, y = make(seed)
    X, given = abs(X) * (rng.random(X.shape) < 0.8), [np.asarray, sp.csr_array][rng.integers(2)]
    model = kind(kernel=KERNELS[kernel], gamma=10 ** rng.uniform(-1, 1), tol=1e-7)
    if name == "class pairs":
        model.set_params(decision_function_shape="ovo")
    model.fit(given(X), y)
    assert_is_the_definition(model, X[:3] * 1.1, X[-rng.integers(1, 9) :], given=given)


@pytest.mark.parametrize(
    ("model", "y"),
    [
        (wm.LinearSVC(), noisy_classes(0, 40)[1]),
        (wm.LinearSVC(penalty="l1"), noisy_classes(0, 40, classes=3)[1]),
        (wm.LinearSVR(), noisy_curve(0, 40)[1]),
        (wm.LinearSVR(), noisy_targets(0, 40)[1]),
        (wm.BasisRegressor(), noisy_curve(0, 40)[1]),
        (wm.BasisRegressor(wm.PolynomialBasis(5, coef0=0)), noisy_targets(0, 40)[1]),
        (wm.BasisRegressor(wm.GaussianBasis(9)), noisy_targets(0, 40)[1]),
        (wm.SVR(budget=7, tol=1e-7), noisy_curve(0, 40)[1]),
        (wm.SVR(epsilon=99), noisy_curve(0, 40)[1]),
        (svm.SVC(tol=1e-7), noisy_classes(0, 40)[1]),
        (wm.RFE(wm.LinearSVC()), noisy_classes(0, 40)[1]),
        (wm.SearchCV(wm.SVR(tol=1e-7), {"C": [1, 2]}), noisy_curve(0, 40)[1]),
    ],
    ids=str,
)
def test_other_models(model, y):
    X = noisy_curve(0, 40)[0]
    assert_is_the_definition(model.fit(X, y), X[:3], X[10:17])


@pytest.mark.parametrize("seed", range(12))
def test_the_default_tolerance_bounds_the_sum_of_all_errors(seed):
    rng, (X, y) = np.random.default_rng(seed), noisy_curve(seed, 60, 10)
    options = {"gamma": 10 ** rng.uniform(-2, 0.5), "C": 10 ** rng.uniform(0, 3)}
    model = wm.SVR(kernel=["rbf", "laplacian"][seed % 2], **options).fit(X, y)
    found = wm.shapley_values(model, X[:2], X[50:54]).values
    model._decision.in_float64, model._decision.expansions = True, {}
    errors = np.abs(found - brute_force_shapley(model.predict, X[:2], X[50:54])[0])
    assert errors.sum(axis=1).max() < model.tol


def by_logarithms(model, x, background):
    """The RBF kernel's integral by a rule that is exact, with products as sums of logarithms."""
    nodes, weights = roots_legendre(len(x) // 2 + 1)
    t, values = (nodes[:, None, None] + 1) / 2, np.zeros(len(x))
    for row in background:
        u, v = (-model.gamma_ * (each - model.support_vectors_) ** 2 for each in (x, row))
        logs = np.logaddexp(np.log(t) + u, np.log1p(-t) + v)
        integrals = np.tensordot(weights / 2, np.exp(logs.sum(axis=2, keepdims=True) - logs), 1)
        values += model.dual_coef_[0] @ ((np.exp(u) - np.exp(v)) * integrals)
    return values / len(background)


@pytest.mark.parametrize("gamma", [0.002, 0.05, 5, 1000])
def test_500_features_and_kernel_values_that_underflow(gamma):
    X, y = noisy_curve(0, 23, 500)
    model = wm.SVR(gamma=gamma).fit(X[:20], y[:20])
    result = wm.shapley_values(model, X[:1], X[19:])
    assert np.abs(result.values[0] - by_logarithms(model, X[0], X[19:])).sum() < model.tol
    assert abs(result.values.sum()) > 0.1
    assert result.values.sum() + result.base_values == pytest.approx(model.predict(X[:1]), abs=2e-3)


@pytest.mark.parametrize("model", [wm.SVR(), wm.SVR(kernel="linear"), wm.SVDD(kernel="linear")])
def test_an_offset_changes_nothing(model):
    X, y = noisy_curve(0, 40)
    near, far = (
        wm.shapley_values(model.set_params(tol=1e-6).fit(rows, y), rows[:5], rows[5:]).values
        for rows in (X, X + 1e7)
    )
    np.testing.assert_allclose(far, near, atol=1e-4)


def test_many_tasks_give_the_same_bits_on_any_number_of_threads(monkeypatch):
    X, y = noisy_classes(0, 90, classes=3)
    model = wm.SVC(kernel=K() + K("intersection"), tol=1e-7).fit(abs(X), y)
    whole = wm.shapley_values(model, abs(X[:70]), abs(X)).values
    monkeypatch.setattr(tasks, "CACHED_VALUES", 2**9)
    one, three = (
        wm.shapley_values(model.set_params(n_jobs=n), abs(X[:70]), abs(X)).values for n in (1, 3)
    )
    assert (one == three).all()
    np.testing.assert_allclose(one, whole, atol=1e-7)


def test_a_smooth_kernel_takes_far_fewer_nodes_than_an_exact_rule(monkeypatch):
    X, y = noisy_classes(0, 100, 60)
    model, counts = wm.SVC().fit(X, y), []
    monkeypatch.setattr(tasks, "sum_values", lambda *given: counts.append(sum_values(*given)))
    wm.shapley_values(model, X[:1], X[:10])
    n_integrals = 10 * math.ceil(len(model.support_) / tasks.LANES)
    assert n_integrals <= sum(counts) <= 6 * n_integrals  # an exact rule has 30


def frame(rows):
    table = pd.DataFrame(rows, columns=["age", "town", "mass", "note"])
    return table.astype({"age": float, "mass": float})


def untidy_rows():
    rng = np.random.default_rng(0)
    ages = np.where(rng.random(50) < 0.2, np.nan, rng.normal(40, 9, 50))
    notes = rng.choice(["very good", "not good", "very bad indeed"], 50)
    columns = ages, rng.choice(["a", "b", "<1>"], 50), rng.lognormal(size=50), notes
    return np.array(columns, object).T, rng.normal(size=50)


@pytest.mark.parametrize(
    "last",
    [
        wm.SVR(tol=1e-7),
        wm.LinearSVR(),
        wm.SVR(kernel=K() * K("linear"), tol=1e-7),
        wm.BasisRegressor(wm.PolynomialBasis(2)),
    ],
    ids=str,
)
def test_a_pipeline_has_a_value_for_each_of_its_own_columns(last):
    rows, y = untidy_rows()
    masses = make_union(
        preprocessing.FunctionTransformer(np.log), preprocessing.SplineTransformer(3, 1)
    )
    columns = make_column_transformer(
        (make_pipeline(SimpleImputer(add_indicator=True), preprocessing.RobustScaler()), [0, 2]),
        (preprocessing.OneHotEncoder(drop="first"), ["town", "note"]),
        (masses, ["mass", "mass"][:1]),
        (TfidfVectorizer(), "note"),
    )
    pipeline = make_pipeline(columns, "passthrough", SelectKBest(lambda X, _: X.T @ y, k=12), last)
    model = TransformedTargetRegressor(pipeline, transformer=preprocessing.StandardScaler())
    model.fit(frame(rows), 1e3 + 5 * y)
    result = assert_is_the_definition(model, rows[:4], rows[4:10], 1e-5, frame)
    assert result.feature_names == ["age", "town", "mass", "note"]
    assert result.data[0, 1] == rows[0, 1]


def test_shapes_and_names_and_a_saved_model(tmp_path):
    X, y = noisy_classes(0, 60, classes=3)
    model = wm.SVC().fit(X, np.array(["a", "b", "c"])[y])
    result = wm.shapley_values(model, X[:5].tolist(), X)
    assert (result.values.shape, result.base_values.shape) == ((5, 4, 3), (5, 3))
    assert result.output_names == ["a vs b", "a vs c", "b vs c"]
    wm.save(model, tmp_path / "model")
    for copy in wm.load(tmp_path / "model"), pickle.loads(pickle.dumps(model)):
        assert (wm.shapley_values(copy, X[:5], X).values == result.values).all()


X, Y = noisy_classes(0, 30)


@pytest.mark.parametrize(
    ("model", "words"),
    [
        *((wm.SVC(kernel=name), f"the {name} kernel") for name in ("poly", "cosine", "tanimoto")),
        (wm.SVC(kernel=K() + K("poly")), "the poly kernel"),
        (wm.SVC(kernel=lambda A, B: A @ B.T), "a kernel function"),
        (make_pipeline(PCA(2), wm.SVC()), "a PCA"),
        (make_pipeline(preprocessing.Normalizer(), wm.SVC()), "a Normalizer"),
        (wm.CalibratedClassifierCV(wm.SVC()), "a CalibratedClassifierCV"),
        (wm.BasisRegressor(np.square), "FunctionTransformer"),
        (TransformedTargetRegressor(wm.SVR(), func=np.exp, inverse_func=np.log), "a target"),
    ],
)
def test_what_is_not_covered_is_refused_by_name(model, words):
    with pytest.raises(ValueError, match=f"{words}.*shap.KernelExplainer"):
        wm.shapley_values(model.fit(X, Y + 1), X, X)


def test_bad_input():
    named = pd.DataFrame(X, columns=list("abcd"))
    model, gappy = wm.SVC().fit(named, Y), named.mask(named > 2)
    for rows, background, words in [
        (named, None, "needs a background"),
        (named, named[["a", "b"]], "X has 4 columns and the background has 2"),
        (named, named[list("abdc")], "other columns where X has 'c', 'd'"),
        (named, named[:0], r"The background has shape \(0, 4\)"),
        (X[0], X, r"pass X\[i : i \+ 1\]"),
        (X[:, :3], X[:, :3], "the model takes 4"),
        (named, gappy, "The background cannot be used.*NaN"),
    ]:
        with pytest.raises(ValueError, match=words):
            wm.shapley_values(model, rows, background)
    with pytest.raises(NotFittedError):
        wm.shapley_values(wm.SVC(), X, X)


def test_too_much_is_refused_at_once():
    wide = sp.csr_array((np.ones(4), [0, 1, 2, 2**31 - 2], np.arange(5)), (4, 2**31 - 1))
    with pytest.raises(wm.TooLargeError, match="fewer rows"):
        wm.shapley_values(wm.SVC().fit(wide, [0, 1, 0, 1]), wide[[0, 1] * 500], wide)
    kernel = math.prod([K(columns=[0]) + K(columns=[1]) for _ in range(15)], start=K())
    with pytest.raises(wm.TooLargeError, match="terms"):
        wm.shapley_values(wm.SVC(kernel=kernel).fit(X, Y), X, X)
