"""The linear estimators against Clarabel on their primal problems, by every solver."""

import numpy as np
import pytest
import scipy.sparse as sp
from sklearn import svm
from sklearn.exceptions import ConvergenceWarning

import widemargin as wm
from tests.truth import col, noisy_classes, noisy_curve, quadratic_program

X6, Y6 = col(0, 1, 2, 4, 5, 6), np.array([0, 0, 0, 1, 1, 1])
INTERCEPTS = {"free": {}, "penalised": {"intercept_scaling": 2}, "none": {"fit_intercept": False}}
# Solved to rounding; by Newton steps; by coordinate descent or conjugate gradients.
SHAPES = {"small": (40, 4, 1), "tall": (900, 6, 1), "wide": (150, 1500, 0.03)}


def primal_optimum(model, margins, required, slack_of, costs):
    """min penalty(u) + sum(costs * slack^p) with margins @ u + slack[slack_of] >= required.

    u has an output's weights and then its intercept's, for each output. It is u+ - u- under L1.
    """
    size, outputs = margins.shape[1], margins.shape[1] // (model.n_features_in_ + 1)
    is_free = model.fit_intercept and model.intercept_scaling is None
    penalised = np.tile(np.append(np.ones(model.n_features_in_), not is_free), outputs)
    is_l1 = getattr(model, "penalty", "") == "l1"
    squared = model.loss.startswith("squared") and getattr(model, "multi_class", "ovr") == "ovr"
    # Rows without a cost would leave their slack unbounded.
    kept = costs[slack_of] > 0
    margins, required, costs = sp.csr_array(margins)[kept], required[kept], costs + (costs == 0)
    if is_l1:
        margins, penalised, size = sp.hstack([margins, -margins]), np.tile(penalised, 2), 2 * size
    slacks = sp.eye_array(len(costs), format="csr")[slack_of[kept]]
    signs = sp.eye_array(size + len(costs), format="csr")[0 if is_l1 else size :]
    P = sp.diags_array(np.concatenate([penalised * (not is_l1), 2.0 * costs * squared]))
    q = np.concatenate([penalised * is_l1, costs * (not squared)])
    inequalities = -sp.vstack([sp.hstack([margins, slacks]), signs])
    limits = np.append(-required, np.zeros(signs.shape[0]))
    return quadratic_program(P, q, [], [], inequalities, limits, tol=1e-9)[1]


def design_matrix(model, X):
    constant = (model.intercept_scaling or 1.0) * model.fit_intercept
    return sp.hstack([sp.csr_array(X), np.full((X.shape[0], 1), constant)], format="csr")


def make_data(shape, classes=None):
    n_samples, n_features, density = SHAPES[shape]
    X, y = (
        noisy_classes(1, n_samples, n_features, classes)
        if classes
        else noisy_curve(1, n_samples, n_features)
    )
    rng = np.random.default_rng(2)
    X = (X + 0.5) * (rng.random(X.shape) < density)
    return sp.csr_array(X) if density < 1 else X, y, rng.choice([0, 0.5, 1, 3], n_samples)


def assert_reaches(optimum, model, X, y, weights):
    for certificate in (model.certificate_, wm.verify(model, X, y, weights)):
        assert certificate.optimal
        assert (certificate.primal, certificate.dual) == pytest.approx((optimum, optimum), rel=2e-6)


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("intercept", INTERCEPTS)
@pytest.mark.parametrize("loss", ["hinge", "squared_hinge"])
@pytest.mark.parametrize("penalty", ["l1", "l2"])
def test_two_classes(shape, intercept, loss, penalty):
    X, y, weights = make_data(shape, 2)
    model = wm.LinearSVC(penalty, loss, C=0.7, tol=1e-6, class_weight={1: 2})
    model.set_params(**INTERCEPTS[intercept]).fit(X, y, weights)
    margins, rows = sp.diags_array(2.0 * y - 1) @ design_matrix(model, X), np.arange(len(y))
    optimum = primal_optimum(model, margins, np.ones(len(y)), rows, 0.7 * weights * (1 + y))
    assert_reaches(optimum, model, X, y, weights)


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("intercept", INTERCEPTS)
@pytest.mark.parametrize("loss", ["epsilon_insensitive", "squared_epsilon_insensitive"])
@pytest.mark.parametrize("epsilon", [0, 0.3])
def test_regression(shape, intercept, loss, epsilon):
    X, y, weights = make_data(shape)
    model = wm.LinearSVR(epsilon=epsilon, loss=loss, C=0.7, tol=1e-6, **INTERCEPTS[intercept])
    Z, y = design_matrix(model.fit(X, y + 3, weights), X), y + 3
    required, rows = np.append(y, -y) - epsilon, np.tile(np.arange(len(y)), 2)
    optimum = primal_optimum(model, sp.vstack([Z, -Z]), required, rows, 0.7 * weights)
    assert_reaches(optimum, model, X, y, weights)


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("intercept", INTERCEPTS)
@pytest.mark.parametrize("classes", [2, 4])
def test_crammer_singer(shape, intercept, classes):
    X, y, weights = make_data(shape, classes)
    model = wm.LinearSVC(multi_class="crammer_singer", tol=1e-6, **INTERCEPTS[intercept])
    Z, one_hot = design_matrix(model.fit(X, y, weights), X), np.eye(classes)[y]
    rows, rivals = np.nonzero(1 - one_hot)
    signs = one_hot[rows] - np.eye(classes)[rivals]
    margins = sp.hstack([sp.diags_array(column) @ Z[rows] for column in signs.T])
    optimum = primal_optimum(model, margins, np.ones(len(rows)), rows, weights)
    assert_reaches(optimum, model, X, y, weights)


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"loss": "hinge"},
        {"penalty": "l1"},
        {"multi_class": "crammer_singer"},
        {"class_weight": {0: 3}},
        {"class_weight": "balanced", "fit_intercept": False},
    ],
    ids=str,
)
@pytest.mark.parametrize("classes", [2, 3])
def test_an_explicit_intercept_scaling_gives_scikit_learns_numbers(options, classes):
    X, y = noisy_classes(0, 70, classes=classes)
    common = {"intercept_scaling": 3, "tol": 1e-8, "max_iter": 10**6, "random_state": 0, **options}
    ours, theirs = (library.LinearSVC(**common).fit(X + 1, y) for library in (wm, svm))
    for name in ("coef_", "intercept_", "classes_"):
        assert np.shape(getattr(ours, name)) == np.shape(getattr(theirs, name))
        np.testing.assert_allclose(getattr(ours, name), getattr(theirs, name), atol=2e-4)
    assert wm.verify(theirs.set_params(tol=1e-3), X + 1, y).optimal


@pytest.mark.parametrize("offset", [100, 1e5, 1.7e9])
@pytest.mark.parametrize("form", [np.asarray, sp.csr_array])
def test_the_intercept_is_free(offset, form):
    X = form(X6 + offset)
    np.testing.assert_array_equal(wm.LinearSVC().fit(X, Y6).predict(X), Y6)
    f = wm.LinearSVC(loss="hinge").fit(X, Y6).decision_function(X)
    np.testing.assert_allclose(f, [-3, -2, -1, 1, 2, 3], atol=1e-5)
    y = 10 * offset + X6[:, 0]
    np.testing.assert_allclose(wm.LinearSVR().fit(form(X6), y).predict(X6), y, rtol=0, atol=1e-5)


@pytest.mark.parametrize("options", [{}, {"intercept_scaling": 0.1}, {"fit_intercept": False}])
@pytest.mark.parametrize("classes", [2, 3])
def test_l1_min_c_is_where_the_model_stops_being_empty(options, classes):
    X, y = noisy_classes(0, 50, classes=classes)
    X, y = X[y.argsort()][8:] + 1, np.sort(y)[8:]
    least = wm.l1_min_c(X, y, **options)
    below, above = (wm.LinearSVC("l1", C=k * least, **options).fit(X, y) for k in (0.99, 1.01))
    assert not below.coef_.any()
    assert above.coef_.any()
    if options:
        assert least == pytest.approx(svm.l1_min_c(X, y, **options))


@pytest.mark.parametrize("seed", range(60))
def test_no_scale_or_c_gives_a_false_optimum(seed):
    rng = np.random.default_rng(seed)
    X, y = noisy_classes(seed, int(rng.choice([12, 90, 1500])), 5, 3, rng.choice([0, 1]))
    X = (X + rng.choice([0, 1e3])) * 10 ** rng.uniform(-4, 4, rng.choice([1, 5]))
    model = [
        wm.LinearSVC(),
        wm.LinearSVC(loss="hinge"),
        wm.LinearSVC("l1"),
        wm.LinearSVC(multi_class="crammer_singer"),
        wm.LinearSVR(),
        wm.LinearSVR(loss="squared_epsilon_insensitive", epsilon=0.1),
    ][seed % 6].set_params(C=10 ** rng.uniform(-4, 3))
    assert wm.verify(model.fit(X, y), X, y).optimal


def test_verify_rejects_a_wrong_linear_model():
    X, y = noisy_classes(0, 2000)
    with pytest.warns(ConvergenceWarning, match="max_iter=1"):
        early = wm.LinearSVC(loss="hinge", max_iter=1).fit(X, y)
    assert wm.verify(early, X, y).status == early.certificate_.status == "max_iter"
    for name in ("coef_", "intercept_"):
        model = wm.LinearSVC(loss="hinge").fit(X, y)
        setattr(model, name, getattr(model, name) + 0.1)
        assert not wm.verify(model, X, y).optimal
