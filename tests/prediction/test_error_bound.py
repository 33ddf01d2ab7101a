"""No decision value is further than tol from float64, even where rounding errors do not cancel."""

import numpy as np
import pytest
import scipy.sparse as sp

from tests.truth import naive_decision
from widemargin import SVC, SVR, OneClassSVM, verify

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")


def assert_within_tol(model, X):
    is_classifier = isinstance(model, SVC)
    expected = naive_decision(model, X)
    values = model.decision_function(X) if is_classifier else model.predict(X)
    assert np.abs(values - expected).max() <= model.tol
    if is_classifier:
        clear = np.abs(expected) > 1e-14 * np.abs(model.dual_coef_).sum()
        np.testing.assert_array_equal(model.predict(X)[clear], expected[clear] > 0)


def test_thousands_of_near_copies_of_ten_points():
    rng = np.random.default_rng(9)
    points, which = rng.normal(size=(10, 3)), rng.integers(10, size=4000)
    X = points[which] + 1e-7 * rng.normal(size=(4000, 3))
    model = SVC(C=100, gamma=0.01 / 3).fit(X, which % 2)
    assert_within_tol(model, np.vstack([X[:200], rng.normal(size=(2000, 3))]))


@pytest.mark.parametrize("seed", range(40))
def test_near_copies_huge_coefficients_and_cancelling_sums(seed):
    """A small gamma makes all kernel values alike, so that f is what their sum leaves over."""
    rng = np.random.default_rng(seed)
    n_features, n_points = rng.choice([1, 3, 20]), rng.choice([4, 10, 40])
    points, which = rng.normal(size=(n_points, n_features)), rng.integers(n_points, size=900)
    X = points[which] + 10 ** rng.uniform(-9, -2) * rng.normal(size=(900, n_features))
    y = which % 2 ^ (rng.random(900) < 0.2)
    model = (SVR if seed % 5 == 0 else SVC)(
        kernel=["rbf", "poly", "sigmoid", "laplacian"][seed % 4],
        C=10 ** rng.uniform(0, 6 if seed % 3 == 0 else 2),
        gamma=10 ** rng.uniform(-3, 0) / n_features,
        coef0=1.0 if seed % 4 == 1 else 0.0,
        max_iter=20_000,
    )
    model.fit(sp.csr_array(X) if seed % 7 == 0 else X, y)
    assert_within_tol(model, np.vstack([X[:100], rng.normal(size=(400, n_features))]))


@pytest.mark.parametrize("kernel", ["rbf", "poly", "sigmoid"])
@pytest.mark.parametrize("n_features", [1, 3, 100])
def test_the_estimate_covers_the_error_of_float32_on_near_copies(kernel, n_features):
    rng = np.random.default_rng(n_features)
    points = rng.normal(size=(4, n_features))
    X = points[rng.integers(4, size=2000)] + 1e-8 * rng.normal(size=(2000, n_features))
    model = SVC(kernel=kernel, gamma=0.01 / n_features, coef0=0.1).fit(
        X, rng.integers(2, size=2000)
    )
    new, expansion = rng.normal(size=(300, n_features)), model._decision.local_expansion(1)
    level, rows = expansion._lowest, expansion._row_format.rows(new)
    errors = np.abs(level.values(rows, np.inf, 1)[0][:, 0] - naive_decision(model, new))
    assert errors.max() > 1e-9
    assert (errors <= level._operand_and_errors(rows, 1)[1] * level.growth[0]).all()


@pytest.mark.parametrize("n_features", [4, 300])
@pytest.mark.parametrize("values", ["real", "thirds"])
@pytest.mark.parametrize("kernel", ["poly", "intersection", "tanimoto", "cosine", "rbf", "chi2"])
def test_the_estimate_covers_errors_of_one_sign(kernel, values, n_features):
    """A one-class model's coefficients are all positive, so the errors of a row never cancel."""
    rng, shape = np.random.default_rng(n_features), (1300, n_features)
    X = rng.random(shape) if values == "real" else rng.integers(4, size=shape) / 3
    X[:, 0] = rng.random(len(X))  # so that the rows are distinct, and on no lattice
    X, new = X[:1200], X[1200:]
    model = OneClassSVM(kernel=kernel).fit(X)
    expected, expansion = naive_decision(model, new), model._decision.local_expansion(1)
    assert np.abs(model.decision_function(new) - expected).max() <= model.tol
    level, rows = expansion._lowest, expansion._row_format.rows(new)
    errors = np.abs(level.values(rows, np.inf, 1)[0][:, 0] - expected)
    assert (errors <= level._operand_and_errors(rows, 1)[1] * level.growth[0]).all()
    assert verify(model, X).optimal
