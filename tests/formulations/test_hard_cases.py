"""Tiny inputs on which other libraries hang, refuse or answer wrongly, each across its kind."""

import pickle

import numpy as np
import pytest
import scipy.sparse as sp
from sklearn.exceptions import ConvergenceWarning

import widemargin as wm
from benchmarks import sweep
from tests.truth import col, naive_kernel, noisy_classes

X6, Y6 = col(0, 1, 2, 4, 5, 6), np.array([0, 0, 0, 1, 1, 1])
RBF_VALUES = [-1, -1.120, -0.981, 0.981, 1.120, 1]


def output(model, X):
    return getattr(model, "decision_function", model.predict)(X)


def mostly_zeros(X):
    return sp.hstack([sp.csr_array(X), sp.csr_array((len(X), 9))], format="csr")


def dot(A, B):
    return A @ B.T


def test_the_hard_margin_of_six_points():
    model = wm.SVC(kernel="linear", C=np.inf).fit(X6, Y6)
    np.testing.assert_allclose([model.coef_[0, 0], model.intercept_[0]], [1, -3])


@pytest.mark.parametrize(
    ("kernel", "X", "y"),
    [
        ("linear", col(0, 1, 2), [0, 1, 0]),
        ("linear", 1e6 + 1e-3 * col(0, 1, 2.5), ["a", "b", "a"]),
        ("linear", col(-9, 0, 1, 2, 2), [0, 1, 2, 1, 1]),
        ("linear", *noisy_classes(0, 3000)),
        ("poly", *noisy_classes(0, 200, 2)),
        ("rbf", col(0, 1, 2, 1), [0, 1, 0, 0]),
        ("laplacian", col(0, 1, 2, 1), [0, 1, 0, 0]),
    ],
)
def test_where_no_hard_margin_exists_the_error_has_the_evidence(kernel, X, y):
    with pytest.raises(wm.NotSeparableError, match="finite C") as caught:
        wm.SVC(kernel=kernel, C=np.inf, gamma=1, coef0=1).fit(X, y)
    error = pickle.loads(pickle.dumps(caught.value))
    first, second = (error.weights * (np.array(y) == label) for label in error.classes)
    np.testing.assert_allclose([first.sum(), second.sum(), error.weights.sum()], [1, 1, 2])
    assert error.weights.min() >= 0
    X = X - X.mean(axis=0) if kernel == "linear" else X
    K = naive_kernel(kernel, X, X, 1, 1)
    assert (first - second) @ K @ (first - second) <= 1e-13 * K.max()


def test_a_narrow_gap_is_still_separable():
    model = wm.SVC(kernel="linear", C=np.inf).fit(col(-1, 0, 1e-5, 1), [0, 0, 1, 1])
    assert model.coef_[0, 0] == pytest.approx(2e5)


@pytest.mark.parametrize(("kernel", "X"), [("linear", col(0, 1, 2)), ("rbf", col(0, 1, 1))])
def test_where_no_hard_tube_exists(kernel, X):
    with pytest.raises(ValueError, match="finite C"):
        wm.SVR(kernel=kernel, C=np.inf).fit(X, [0, 1, 0])


@pytest.mark.parametrize("model", [wm.SVC, wm.SVR])
def test_infinite_c_needs_a_definite_kernel(model):
    with pytest.raises(ValueError, match="positive semidefinite"):
        model(kernel="sigmoid", C=np.inf).fit(X6, Y6)


@pytest.mark.parametrize("form", [np.asarray, mostly_zeros])
def test_large_ill_conditioned_values(form):
    X = form(col(0, 1, 2, 3) * 1e5)
    model = wm.SVC(kernel="linear").fit(X, [0, 1, 0, 1])
    np.testing.assert_allclose(model.decision_function(X), [-1, -1 / 3, 1 / 3, 1], atol=1e-4)


@pytest.mark.parametrize("form", [np.asarray, mostly_zeros])
@pytest.mark.parametrize("offset", [1e5, 1.7e9])
def test_linear_with_an_offset(form, offset):
    X = form(X6 + offset)
    values = wm.SVC(kernel="linear").fit(X, Y6).decision_function(X)
    np.testing.assert_allclose(values, [-3, -2, -1, 1, 2, 3], atol=1e-5)


@pytest.mark.parametrize("X", [X6, (X6 + 1e5).astype(np.float32), X6 + 1.7e9])
def test_rbf_with_an_offset(X):
    np.testing.assert_allclose(
        wm.SVC(gamma=0.5).fit(X, Y6).decision_function(X), RBF_VALUES, atol=1e-3
    )


@pytest.mark.parametrize("form", [np.asarray, mostly_zeros])
@pytest.mark.parametrize("kernel", ["rbf", "laplacian"])
def test_an_offset_changes_no_distance_kernel(kernel_svm, kernel, form):
    plain, moved = (
        output(kernel_svm(kernel=kernel, gamma=0.5).fit(X, Y6), X) for X in (X6, form(X6 + 1.7e9))
    )
    np.testing.assert_allclose(moved, plain, atol=1e-6)


@pytest.mark.parametrize("form", [np.asarray, sp.csr_array, mostly_zeros])
def test_clusters_far_apart(form):
    X = form(np.vstack([X6, X6 + 1.7e9]))
    values = wm.SVC(gamma=0.5).fit(X, np.tile(Y6, 2)).decision_function(X)
    np.testing.assert_allclose(values, np.tile(RBF_VALUES, 2), atol=1e-3)


@pytest.mark.parametrize(("kernel", "X"), [("linear", X6), ("precomputed", X6 @ X6.T), (dot, X6)])
def test_zero_weights_keep_row_numbers(kernel, X):
    model = wm.SVC(kernel=kernel).fit(X, Y6, [0, 1, 1, 1, 1, 1])
    assert model.support_.tolist() == [2, 3]
    np.testing.assert_array_equal(model.predict(X), Y6)


def test_a_class_without_weight_is_never_predicted():
    X, y = noisy_classes(0, 90, classes=4)
    kept = y % 3 > 0
    model = wm.SVC(class_weight="balanced").fit(X, y, 1.0 * kept)
    assert model.n_support_[[0, 3]].tolist() == [0, 0]
    assert wm.verify(model, X, y, 1.0 * kept).optimal
    expected = wm.SVC(class_weight="balanced").fit(X[kept], y[kept]).predict(X)
    np.testing.assert_array_equal(model.predict(X), expected)


@pytest.mark.parametrize("form", [np.asarray, mostly_zeros])
def test_weights_are_repeats(kernel_svm, form):
    X, y, counts = col(0, 1, 2, 3, 4, 6), np.array([0, 0, 1, 0, 1, 1]), [5, 1, 1, 1, 2, 1]
    model = kernel_svm()
    if "class_weight" in model.get_params():
        model.set_params(class_weight="balanced")
    weighted = output(model.fit(form(X), y, counts), form(X))
    repeated = output(model.fit(form(np.repeat(X, counts, 0)), np.repeat(y, counts)), form(X))
    np.testing.assert_allclose(weighted, repeated, atol=1e-9)


def test_equal_rows_share_their_coefficient_by_weight_and_land_on_their_bounds():
    X, y, weights = col(0, 0, 0, 1, 1), [0, 0, 0, 1, 1], np.array([0.1, 0.7, 0.2, 0.3, 0.7])
    free = wm.SVC(kernel="linear", C=100).fit(X, y, weights)
    np.testing.assert_allclose(np.abs(free.dual_coef_[0]), 2 * weights)
    bound = wm.SVC(kernel="linear", C=0.7).fit(X, y, weights)
    np.testing.assert_array_equal(np.abs(bound.dual_coef_[0]), 0.7 * weights)


def test_without_a_free_vector_the_intercept_is_the_middle_of_its_interval():
    model = wm.SVC(kernel="linear", C=0.1).fit(col(0, 1), [0, 1])
    assert model.intercept_[0] == pytest.approx(-0.05)


def test_a_negative_weight_is_refused(kernel_svm):
    with pytest.raises(ValueError, match=r"negative .* row 4"):
        kernel_svm().fit(X6, Y6, sample_weight=[1, 1, 1, 1, -1, 1])


def test_an_infeasible_nu_names_the_largest():
    with pytest.raises(ValueError, match=r"largest possible is 0\.333"):
        wm.NuSVC(nu=0.5).fit(X6, [0, 0, 0, 0, 0, 1])
    assert wm.NuSVC(nu=1 / 3).fit(X6, [0, 0, 0, 0, 0, 1]).certificate_.optimal


@pytest.mark.parametrize("model", [wm.NuSVC, wm.NuSVR, wm.OneClassSVM])
@pytest.mark.parametrize("kernel", ["rbf", "linear"])
def test_nu_of_one_gives_a_finite_optimal_model(model, kernel):
    fitted = model(nu=1, kernel=kernel).fit(X6, Y6)
    assert np.isfinite(output(fitted, X6)).all()
    assert wm.verify(fitted, X6, Y6).optimal


@pytest.mark.parametrize(("kernel", "X"), [("linear", col(0, 1, 2, 3)), ("rbf", col(0, 0, 2, 3))])
def test_a_nu_so_small_that_w_vanishes(kernel, X):
    with pytest.raises(ValueError, match="w = 0"):
        wm.NuSVC(kernel=kernel, nu=0.25).fit(X, [0, 1, 0, 1])


@pytest.mark.parametrize("form", [np.asarray, sp.csr_array])
@pytest.mark.parametrize("kernel", ["linear", "rbf", "poly", dot])
def test_no_support_vectors(kernel, form):
    X, y = form(col(0, 1, 2)), [1, 1.02, 1.06]
    model = wm.SVR(kernel=kernel).fit(X, y)
    assert len(model.support_) == 0
    np.testing.assert_allclose(model.predict(X), 1.03)
    assert wm.verify(model, X, y).optimal


def test_stopping_early_warns(kernel_svm):
    X, y = col(*range(12)), [0, 1, 0, 0, 1, 1, 0, 1, 0, 1, 1, 0]
    with pytest.warns(ConvergenceWarning, match="max_iter=1"):
        model = kernel_svm(gamma=0.5, max_iter=1).fit(X, y)
    assert (model.fit_status_, model.certificate_.status, np.sum(model.n_iter_)) == (
        1,
        "max_iter",
        1,
    )
    assert np.isfinite(output(model, X)).all()


@pytest.mark.parametrize("model", [wm.SVC(kernel="linear", C=1e10), wm.SVC(kernel="poly", gamma=1)])
def test_beyond_float64_the_fit_says_so_and_is_still_usable(model):
    X, y = noisy_classes(0, 100, 2)
    with pytest.warns(ConvergenceWarning, match="float64 rounding"):
        model.fit(1e5 * X, y)
    assert model.certificate_.status == "precision_limit"
    assert model.score(1e5 * X, y) > 0.65


@pytest.mark.parametrize("kernel", ["rbf", "linear", "poly"])
@pytest.mark.parametrize("rows", [60, 3000])
def test_a_one_class_row_under_its_bound_is_an_inlier(kernel, rows):
    X = noisy_classes(0, rows)[0] + 5
    model = wm.OneClassSVM(nu=0.2, kernel=kernel).fit(X)
    at_bound = model.support_[model.dual_coef_[0] == 1]
    assert (np.delete(model.predict(X), at_bound) == 1).all()
    assert wm.verify(model, X).optimal


@pytest.mark.parametrize("first", [*range(0, 392, 49), 20_000, 20_049, 24_000])
def test_a_slice_of_the_sweep(first):
    for seed in range(first, first + 49):
        case = sweep.make_case(seed)
        result = sweep.outcome(case)
        assert result in ["optimal", "no solution"] + ["precision_limit"] * (not case.is_easy), seed


@pytest.mark.parametrize(
    ("seed", "status"),
    [
        (3038, "precision_limit"),  # w depends on the origin, by the last bit of sum(a)
        (3533, "precision_limit"),  # dividing by the margin rounds the coefficients
        (6373, "precision_limit"),  # and so does sharing them out among duplicates
        (7451, "precision_limit"),
        (12295, "precision_limit"),  # α and α* dwarf their difference
        (15006, "optimal"),  # the squares of the coefficients overflow
    ],
)
def test_the_certificate_is_that_of_the_stored_coefficients(seed, status):
    # Another processor rounds otherwise, and may reach the optimum.
    assert sweep.outcome(sweep.make_case(seed)) in (status, "optimal")


@pytest.mark.parametrize("seed", [40836, 80019, 81811, 82784])
def test_restoring_a_large_sum_counts_in_the_error_of_the_gradient(seed):
    """α and α* are huge, so the nudge that restores their sums moves every g by over `tol`."""
    assert sweep.outcome(sweep.make_case(seed)) in ("optimal", "precision_limit")


def test_near_copies_keep_their_differences_under_the_laplacian_kernel():
    """Centring rounded the rows, and at this ν's C of 3e9 that moved f by over `tol`."""
    assert sweep.outcome(sweep.make_case(45720)) in ("optimal", "precision_limit")


@pytest.mark.parametrize("seed", [46895, 49975, 74710, 22428, 76233])
def test_verify_confirms_a_product_with_a_huge_factor_and_budgets_with_many_rows_on_a_margin(seed):
    case = sweep.make_case(seed)
    sweep.outcome(case)
    assert wm.verify(case.model, case.X, case.y, case.weights).optimal


@pytest.mark.parametrize("seed", [13778, 38309, 39779, 56981, 69699])
def test_rows_of_very_different_lengths_get_a_model_as_good_as_scikit_learns(seed):
    """A polynomial of high degree gives K_ii from 1e-62 to 1e12, or more."""
    result, _, _, excess = sweep.run_case(seed)
    assert result == "optimal" or excess <= sweep.SAME_OBJECTIVE


def test_a_newton_step_that_is_all_rounding_keeps_the_sum():
    case = sweep.make_case(15757)
    assert sweep.outcome(case) != "contradicted"  # how far it gets depends on the processor
    assert wm.verify(case.model, case.X, case.y, case.weights).stationarity < 1e-14


def test_a_nu_that_leaves_almost_no_margin_is_given_up_early():
    rng = np.random.default_rng(0)
    X, y = rng.normal(size=(1500, 3)), rng.integers(2, size=1500)
    with pytest.warns(ConvergenceWarning, match="raise nu.*max_iter"):
        model = wm.NuSVC(nu=0.1).fit(X, y)
    assert model.certificate_.status == "stalled"
    assert np.isfinite(model.decision_function(X)).all()
    with pytest.raises(ValueError, match="too small for this data"):
        wm.NuSVC(nu=0.1, max_iter=10**8).fit(X, y)


def test_newton_rounds_that_only_creep_are_given_up_early():
    case = sweep.make_case(22460)  # feature scales from 1e-6 to 3e5, and C=7.5e9
    kept = np.isin(case.y, np.unique(case.y)[:6])
    with pytest.warns(ConvergenceWarning):
        case.model.fit(case.X[kept], case.y[kept])
    assert case.model.n_iter_.sum() < 400_000


def test_choosing_landmarks_does_not_divide_by_what_is_left_of_a_dependent_row():
    """`outcome` turns the warning of an overflow into an error."""
    assert sweep.outcome(sweep.make_case(20428)) in ("optimal", "precision_limit")
