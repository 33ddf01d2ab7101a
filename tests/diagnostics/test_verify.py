import tracemalloc
from fractions import Fraction

import numpy as np
import pytest
import scipy.sparse as sp
from sklearn import svm
from sklearn.exceptions import ConvergenceWarning, NotFittedError
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.tree import DecisionTreeClassifier

import widemargin as wm
from tests.truth import col, noisy_classes, svc_violation
from widemargin.diagnostics.functions import NaiveKernelFunction, kernel_block

X, Y = noisy_classes(0, 120)


def test_a_known_optimum():
    rows, y = col(0, 1, 2, 4, 5, 6), [0, 0, 0, 1, 1, 1]
    proof = wm.verify(wm.SVC(kernel="linear").fit(rows, y), rows, y)
    assert isinstance(proof, wm.Certificate)
    assert (proof.primal, proof.dual, proof.gap) == pytest.approx((0.5, 0.5, 0))
    assert "complementarity" in str(proof)


@pytest.mark.parametrize("library", [wm, svm])
def test_an_early_stop_is_rejected_with_its_true_violation(library):
    with pytest.warns(ConvergenceWarning):
        model = library.SVC(max_iter=20, gamma=0.3).fit(X, Y)
    proof, model.gamma_ = wm.verify(model, X, Y), 0.3
    assert (proof.optimal, proof.status) == (False, "max_iter")
    assert proof.kkt_violation == pytest.approx(svc_violation(model, X, Y, 1))
    assert proof.gap > 0.01


@pytest.mark.parametrize("kernel", ["rbf", "linear"])
def test_a_perturbed_coefficient_is_rejected(kernel_svm, kernel):
    model = kernel_svm(kernel=kernel).fit(X + 2, Y)
    assert wm.verify(model, X + 2, Y).optimal
    model.dual_coef_[0, 3] *= 0.999
    proof = wm.verify(model, X + 2, Y)
    assert not proof.optimal
    assert proof.stationarity > 1e-7


def test_a_perturbation_that_keeps_the_sum_is_rejected():
    model = wm.SVC(C=10).fit(X, Y)
    free = np.flatnonzero((np.abs(model.dual_coef_[0]) < 9) & (np.abs(model.dual_coef_[0]) > 1))
    model.dual_coef_[0, free[:2]] += [0.05, -0.05]
    proof = wm.verify(model, X, Y)
    assert (proof.optimal, proof.stationarity < 1e-12, proof.kkt_violation > 0.01) == (
        False,
        True,
        True,
    )


@pytest.mark.parametrize("n_vectors", [400, 1500])
def test_the_error_of_a_sum_that_cancels_is_within_its_estimate(n_vectors):
    """All of one class comes first, so the partial sums are hundreds of times the terms."""
    rng = np.random.default_rng(0)
    K = 2e7 + rng.normal(size=(30, n_vectors))
    a = np.repeat([600.0, -600.0], n_vectors // 2)
    kernel = kernel_block("precomputed", 0, 0, 0, 0)
    f, errors = NaiveKernelFunction(kernel, np.arange(n_vectors), a, 0).scores(K, np.arange(30))
    exact = [
        float(sum(Fraction(k) * int(each) for k, each in zip(row, a, strict=True))) for row in K
    ]
    assert (np.abs(f - exact) <= errors).all()


def test_a_wrong_intercept_is_rejected(kernel_svm):
    model = kernel_svm().fit(X, Y)
    model.intercept_ = model.intercept_ + 0.01
    proof = wm.verify(model, X, Y)
    assert not proof.optimal
    assert proof.complementarity == pytest.approx(0.01, rel=0.01)


def test_a_model_of_another_c_is_rejected():
    model = wm.SVC(C=2).fit(X, Y)
    assert wm.verify(model.set_params(C=1), X, Y).dual_feasibility == pytest.approx(0.5)
    assert wm.verify(model.set_params(C=np.inf), X, Y).primal_feasibility > 1


@pytest.mark.parametrize("name", ["SVC", "NuSVC", "SVR", "NuSVR", "OneClassSVM"])
@pytest.mark.parametrize("form", [np.asarray, sp.csr_matrix])
@pytest.mark.parametrize("kernel", ["rbf", "poly"])
def test_scikit_learns_models_in_a_pipeline(name, form, kernel):
    rows, y = noisy_classes(1, 90, classes=3)
    proofs = []
    for library in (svm, wm):
        model = getattr(library, name)(kernel=kernel, coef0=1, tol=1e-7)
        pipeline = make_pipeline(StandardScaler(with_mean=False), model).fit(form(rows), y)
        model.set_params(tol=1e-3)  # scikit-learn's float32 cache keeps it from 1e-7
        proofs.append(wm.verify(pipeline, form(rows), y))
    assert [proof.status for proof in proofs] == ["optimal"] * 2
    assert proofs[0].dual == pytest.approx(proofs[1].dual, rel=1e-4)


def test_scikit_learns_row_numbers_under_zero_weights():
    weights = np.arange(120) % 3 * 1.0
    assert wm.verify(
        svm.SVC(tol=1e-4).fit(X, Y, weights).set_params(tol=1e-3), X, Y, weights
    ).optimal


def test_wrong_arguments_are_named():
    model = wm.SVC().fit(X, Y)
    with pytest.raises(ValueError, match="not the data"):
        wm.verify(model, X[::-1], Y)
    with pytest.raises(ValueError, match="needs the y"):
        wm.verify(model, X)
    with pytest.raises(ValueError, match=r"labels \[2\]"):
        wm.verify(model, X, Y + 1)
    with pytest.raises(NotFittedError):
        wm.verify(wm.SVC(), X, Y)
    with pytest.raises(TypeError, match="not a support vector machine"):
        wm.verify(DecisionTreeClassifier().fit(X, Y), X, Y)


def test_memory_stays_bounded():
    rows, y = noisy_classes(0, 8000, noise=2)
    model = wm.SVC().fit(rows, y)
    tracemalloc.start()
    assert wm.verify(model, rows, y).optimal
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 8 * len(rows) * len(model.support_) / 10
