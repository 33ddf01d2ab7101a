"""Models with many class pairs, built from random coefficients, against the textbook formulas."""

import tracemalloc
from itertools import combinations
from unittest import mock

import numpy as np
import pytest
import scipy.sparse as sp
from sklearn import svm

import widemargin as wm
from tests.solvers.calls import recorded_calls
from tests.work import work_of
from widemargin.kernels.evaluator import Evaluator
from widemargin.kernels.records import RBF, Linear, Polynomial
from widemargin.kernels.tiles.sweep import SparseWeights
from widemargin.prediction import expansion, levels
from widemargin.prediction.decision import DecisionFunction
from widemargin.prediction.tournament import ClassPairs, sure_winners
from widemargin.prediction.voting import UNDECIDED, most_voted, one_vs_rest
from widemargin.prediction.weights import weights_by_output

N_CLASSES, PER_CLASS, TOL = 40, 8, 1e-3
KERNELS = {
    "rbf": (RBF(0.05), lambda A, B: np.exp(-0.05 * ((A[:, None] - B) ** 2).sum(axis=2))),
    "poly": (Polynomial(0.1, 1, 2), lambda A, B: (0.1 * A @ B.T + 1) ** 2),
    "linear": (Linear(), lambda A, B: A @ B.T),
    "callable": (lambda A, B: np.tanh(B @ A.T).T, lambda A, B: np.tanh(A @ B.T)),
}


def random_model(kernel, n_classes=N_CLASSES, features=20, density=1.0):
    """A decision function, its coefficients in LIBSVM's layout, and rows to predict."""
    rng, n_vectors = np.random.default_rng(0), n_classes * PER_CLASS
    rows = rng.normal(size=(n_vectors + 70, features))
    rows *= rng.random(rows.shape) < density
    dual_coef = rng.normal(size=(n_classes - 1, n_vectors))
    dual_coef *= rng.random(dual_coef.shape) < 0.8
    weights = weights_by_output(dual_coef, np.full(n_classes, PER_CLASS))
    intercepts = 0.1 * rng.normal(size=n_classes * (n_classes - 1) // 2)
    decision = DecisionFunction(kernel, rows[:n_vectors], weights, intercepts, TOL, False)
    return decision, dual_coef, rows[n_vectors:]


def pair_values(K, dual_coef, intercepts):
    own = np.arange(K.shape[1]).reshape(-1, PER_CLASS)
    products = [
        K[:, own[i]] @ dual_coef[j - 1, own[i]] + K[:, own[j]] @ dual_coef[i, own[j]]
        for i, j in combinations(range(len(own)), 2)
    ]
    return np.column_stack(products) + intercepts


def votes_of(values, n_classes):
    votes = np.zeros((len(values), n_classes))
    for column, (i, j) in zip(values.T, combinations(range(n_classes), 2), strict=True):
        votes[:, i] += column >= 0
        votes[:, j] += column < 0
    return votes


@pytest.mark.parametrize(
    ("name", "features", "density"),
    [*((name, 20, 1) for name in KERNELS), ("rbf", 4, 1), ("rbf", 60, 0.2), ("linear", 70, 1)],
)
def test_values_and_winners_match_the_formula_in_any_batch(name, features, density):
    kernel, formula = KERNELS[name]
    decision, dual_coef, X = random_model(kernel, features=features, density=density)
    X[-5:] *= 4  # too far out for the integer screen
    expected = pair_values(formula(X, decision.vectors), dual_coef, decision.intercepts)
    expansion = decision.local_expansion(2)
    values = expansion.values(X, 2)
    np.testing.assert_allclose(values, expected, rtol=0, atol=TOL)
    np.testing.assert_array_equal(values >= 0, expected >= 0)
    winners = votes_of(expected, N_CLASSES).argmax(axis=1)
    np.testing.assert_array_equal(expansion.classify(X, N_CLASSES, 2), winners)
    if name != "callable":
        alone = [expansion.values(X[[row]], 1)[0] for row in range(len(X))]
        np.testing.assert_array_equal(alone, values)


def pairs_with_values(values, n_classes):
    """Pair k reads column k of a block."""
    n_pairs = values.shape[1]
    weights = SparseWeights(np.arange(n_pairs + 1), np.arange(n_pairs), np.ones(n_pairs))
    return ClassPairs(n_classes, weights, np.zeros(n_pairs), np.ones(n_pairs))


@pytest.mark.parametrize("n_classes", [3, 4, 9])
def test_every_way_of_voting_breaks_ties_alike(n_classes):
    values = np.random.default_rng(0).normal(size=(500, n_classes * (n_classes - 1) // 2))
    votes, pairs = votes_of(values, n_classes), pairs_with_values(values, n_classes)
    np.testing.assert_array_equal(most_voted(values, n_classes), votes.argmax(axis=1))
    np.testing.assert_array_equal(np.rint(one_vs_rest(values, n_classes)), votes)
    winners = sure_winners(values, np.zeros(len(values)), pairs, 2)
    np.testing.assert_array_equal(winners, votes.argmax(axis=1))


def test_a_sure_winner_holds_whatever_the_doubtful_signs_are():
    values = np.random.default_rng(0).normal(size=(2000, 15))
    winners = sure_winners(values, np.full(len(values), 0.1), pairs_with_values(values, 6), 1)
    is_sure = winners != UNDECIDED
    assert 0.3 < is_sure.mean() < 0.9
    for seed in range(10):
        moved = values + np.random.default_rng(seed).uniform(-0.1, 0.1, values.shape)
        np.testing.assert_array_equal(winners[is_sure], votes_of(moved, 6).argmax(axis=1)[is_sure])


def test_labels_of_many_classes_need_one_block_and_not_the_values_of_all_pairs():
    decision, _, X = random_model(RBF(0.05))
    expansion = decision.local_expansion(1)
    with (
        mock.patch.object(Evaluator, "products", side_effect=AssertionError),
        mock.patch.object(levels, "block_products", wraps=levels.block_products) as products,
    ):
        work = work_of(expansion.classify, np.vstack([X, 4 * X]), N_CLASSES, 1)
    assert sum(call.args[1] for call in products.call_args_list) < 0.1 * len(X)
    assert work.values() < 4 * len(X) * len(decision.vectors)


def test_the_values_of_many_pairs_take_bounded_memory():
    decision, _, X = random_model(RBF(0.05), n_classes=250)
    expansion, X = decision.local_expansion(1), np.tile(X, (4, 1))
    expansion.values(X[:1], 1)
    tracemalloc.start()
    expansion.mapped(X, lambda f: one_vs_rest(f, 250), 1)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 0.4 * 8 * len(X) * len(decision.intercepts)


@pytest.mark.parametrize("n_support", [[2, 2], [1, 1, 1], [5, -1, 0], [2**62, 2**62, 4]])
def test_class_sizes_that_do_not_fit_the_coefficients_are_refused(n_support):
    with pytest.raises(ValueError, match="n_support_ does not fit"):
        weights_by_output(np.ones((2, 4)), np.array(n_support))


@pytest.mark.parametrize("container", [np.asarray, sp.csr_array])
def test_coef_of_many_pairs_matches_the_formula(container):
    decision, dual_coef, _ = random_model(Linear())
    expected = pair_values(decision.vectors.T, dual_coef, 0).T
    decision.vectors = container(decision.vectors)
    np.testing.assert_allclose(sp.csr_array(decision.coef).toarray(), expected, atol=1e-13)


def test_verify_reads_the_parameters_once_for_all_pairs():
    X, y = np.random.default_rng(0).normal(size=(40, 3)), np.arange(40) % 8
    model = svm.SVC().fit(X, y)
    with mock.patch.object(model, "get_params", wraps=model.get_params) as read:
        assert wm.verify(model, X, y).optimal
    assert read.call_count <= 2


@pytest.mark.parametrize("offset", [0, 1e6])
def test_a_linear_kernel_votes_from_few_pairs_as_it_would_from_all(offset):
    rng, y = np.random.default_rng(0), np.arange(180) % 60
    X = offset + rng.integers(3, size=(len(y), 6))  # so that many values are 0 but for rounding
    model = wm.SVC(kernel="linear", decision_function_shape="ovo").fit(X, y)
    rows = np.vstack([X, offset + 20 * rng.normal(size=(300, 6))])
    np.testing.assert_array_equal(
        model.predict(rows), most_voted(model.decision_function(rows), 60)
    )
    with recorded_calls(expansion, "affine_map") as all_pairs:
        model.predict(rows[-20:])
    assert not all_pairs


def test_the_tournament_of_a_linear_kernel_refuses_rows_of_another_width():
    function = expansion.LinearExpansion(np.ones((1225, 7)), np.zeros(1225))
    with pytest.raises(ValueError, match="X 2 features"):
        function.classify(np.ones((3, 2)), 50, threads=1)
