import pickle

import numpy as np
import pytest
import scipy.sparse as sp
from sklearn.utils.estimator_checks import check_estimators_pickle

import widemargin as wm
from tests.truth import model_kernel, noisy_classes, quadratic_program

X = noisy_classes(0, 140, features=3)[0]
NEW = 1.3 * noisy_classes(1, 200, features=3)[0]


def sphere_by_clarabel(K, bounds):
    """Tax and Duin's dual: max sum(α K_ii) - α'Kα, with sum(α) = 1 and 0 <= α <= bounds."""
    n = len(K)
    box = sp.vstack([sp.eye_array(n), -sp.eye_array(n)]), np.concatenate([bounds, np.zeros(n)])
    alpha, objective = quadratic_program(2 * K, -K.diagonal(), np.ones(n), [1.0], *box)
    return alpha, -objective


@pytest.mark.parametrize("offset", [0, 30])
@pytest.mark.parametrize("kernel", ["poly", "linear", "intersection"])
def test_it_agrees_with_clarabel(kernel, offset):
    offset = 0 if kernel == "poly" else offset
    rows, new = (abs(each + 0.5) + offset for each in (X, NEW))
    weights = np.random.default_rng(0).choice([0.5, 1, 3], len(X))
    model = wm.SVDD(kernel=kernel, nu=0.15, coef0=1, tol=1e-6).fit(rows, sample_weight=weights)
    K, total = model_kernel(model, rows, rows), 0.15 * weights.sum()
    alpha, optimum = sphere_by_clarabel(K, weights / total)
    assert model.certificate_.dual == pytest.approx(optimum * total**2 / 2, rel=1e-6)
    proof = wm.verify(model, rows, sample_weight=weights)
    assert proof.optimal
    assert proof.primal == pytest.approx(model.certificate_.primal, rel=1e-6)

    def squared_distances(Z):
        own = model_kernel(model, Z, Z).diagonal()
        return own - 2 * model_kernel(model, Z, rows) @ alpha + alpha @ K @ alpha

    on_sphere = np.argmax(np.minimum(alpha, weights / total - alpha))
    assert model.radius_**2 == pytest.approx(squared_distances(rows)[on_sphere], rel=1e-4)
    np.testing.assert_allclose(-model.score_samples(new), squared_distances(new), rtol=1e-3)
    assert ((wm.distance(model, new) > 0) == (model.predict(new) > 0)).all()


@pytest.mark.parametrize("n_rows", [140, 3000])
def test_with_rbf_it_is_the_one_class_svm(n_rows):
    rows = noisy_classes(0, n_rows, features=3)[0]
    sphere, plane = (cls(nu=0.1, tol=1e-6).fit(rows) for cls in (wm.SVDD, wm.OneClassSVM))
    scaled = sphere.decision_function(NEW) * 0.1 * n_rows / 2
    np.testing.assert_allclose(scaled, plane.decision_function(NEW), atol=1e-4)
    assert np.mean(sphere.predict(rows) < 0) <= 0.1


def test_the_smallest_circle_around_a_square():
    corners = np.array([[0, 0], [0, 2], [2, 0], [2, 2], [1, 1.5]])
    model = wm.SVDD(kernel="linear", nu=0.01).fit(corners)
    assert model.radius_ == pytest.approx(2**0.5)
    assert model.predict([*corners, [1, 2.5]]).tolist() == [1] * 5 + [-1]


def test_sparse_rows_a_function_and_saving(tmp_path):
    model = wm.SVDD(kernel="poly", degree=2, gamma=1, coef0=1, nu=0.2).fit(sp.csr_array(X))
    called = wm.SVDD(kernel=lambda A, B: (A @ B.T + 1) ** 2, nu=0.2).fit(X)
    wm.save(model, tmp_path / "m")
    for other in called, wm.load(tmp_path / "m"), pickle.loads(pickle.dumps(model)):
        np.testing.assert_allclose(
            other.decision_function(NEW), model.decision_function(NEW), atol=1e-6
        )
    assert wm.verify(called, X).optimal
    check_estimators_pickle("SVDD", wm.SVDD())
    with pytest.raises(ValueError, match="as a function"):
        wm.SVDD(kernel="precomputed").fit(X @ X.T)
