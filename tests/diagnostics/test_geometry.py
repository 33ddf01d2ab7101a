import numpy as np
import pytest
from sklearn import svm
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import widemargin as wm
from tests.truth import col, naive_kernel, noisy_classes


def test_a_bare_hyperplane():
    X, y = (
        np.array([[3.0, 4], [1, 0], [0.5, 0.25], [0, 0.5], [0, 0.5], [1, 1]]),
        [1, 1, 1, 1, -1, -1],
    )
    result = wm.margins(([3, 4], -2), X, y)
    np.testing.assert_allclose(result.functional, [23, 1, 0.5, 0, 0, -5])
    np.testing.assert_allclose(result.geometric, result.functional / 5)
    np.testing.assert_allclose(result.slack, [0, 0, 0.5, 1, 1, 6])
    masks = result.outside, result.on, result.inside, result.misclassified
    assert [np.flatnonzero(mask).tolist() for mask in masks] == [[0], [1], [2, 3], [4, 5]]
    assert (result.min_functional, result.min_geometric) == (-5, -1)
    assert "1 outside the margin, 1 on it, 2 inside, 2 misclassified" in str(result)
    np.testing.assert_allclose(wm.distance(([3, 4], -2), X), [4.6, 0.2, 0.1, 0, 0, 1])


@pytest.mark.parametrize("library", [wm, svm])
@pytest.mark.parametrize(
    "kernel", ["rbf", "precomputed", lambda A, B: naive_kernel("rbf", A, B, 0.3)]
)
def test_distance_in_feature_space(library, kernel):
    X, y = noisy_classes(0, 60)
    K = naive_kernel("rbf", X, X, 0.3)
    rows = K if kernel == "precomputed" else X
    model = library.SVC(kernel=kernel, gamma=0.3).fit(rows, y)
    a = model.dual_coef_[0]
    expected = model.decision_function(rows) / np.sqrt(a @ K[model.support_][:, model.support_] @ a)
    np.testing.assert_allclose(wm.distance(model, rows), expected)
    np.testing.assert_allclose(wm.margins(model, rows, y).geometric, (2 * y - 1) * expected)
    if library is wm:
        np.testing.assert_allclose(wm.distance(model, rows[:5]), expected[:5])


@pytest.mark.parametrize("library", [wm, svm])
def test_each_class_pair_at_the_end_of_a_pipeline(library):
    X, y = col(0, 1, 3, 4, 8, 9), np.array([*"aabbcc"])
    pipeline = make_pipeline(StandardScaler(), library.SVC(kernel="linear", C=1e3)).fit(X, y)
    result = wm.margins(pipeline, X, y)
    widths = {pair: part.min_geometric * X.std() for pair, part in result.pairs.items()}
    assert widths == pytest.approx({("a", "b"): 1, ("a", "c"): 3.5, ("b", "c"): 2}, rel=1e-3)
    assert result.pairs["a", "c"].rows.tolist() == [0, 1, 4, 5]
    assert result.on.tolist() == [False, True, True, True, True, False]
    assert "'a' against 'b'" in str(result)
    np.testing.assert_allclose(wm.distance(pipeline, X) * X.std(), [2, 4.5, 6] - X, atol=1e-3)


def test_one_vs_rest():
    X, y = noisy_classes(0, 60, classes=3)
    model = svm.LinearSVC().fit(X, y)
    expected = model.decision_function(X) / np.linalg.norm(model.coef_, axis=1)
    np.testing.assert_allclose(wm.distance(model, X), expected)
    assert list(wm.margins(model, X, y).pairs) == [(0, None), (1, None), (2, None)]


def test_a_regressor_has_no_boundary():
    X, y = noisy_classes(0, 20)
    with pytest.raises(TypeError, match="classifier"):
        wm.margins(wm.SVR().fit(X, y), X, y)
    with pytest.raises(TypeError, match="regressor"):
        wm.distance(wm.SVR().fit(X, y), X)
