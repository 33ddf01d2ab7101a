"""The table of textbook kernels behind `verify` and `margins`."""

from unittest import mock

import numpy as np
import pytest
import scipy.sparse as sp
from sklearn import svm
from sklearn.metrics.pairwise import pairwise_kernels

import widemargin as wm
from tests.truth import naive_kernel, noisy_classes, suited
from widemargin.diagnostics import kernels
from widemargin.diagnostics.functions import kernel_block
from widemargin.diagnostics.kernels import NAIVE_KERNELS, NaiveKernel

X, Y = noisy_classes(0, 60)


@pytest.mark.parametrize("name", NAIVE_KERNELS)
@pytest.mark.parametrize("convert_z", [np.asarray, sp.csr_array])
@pytest.mark.parametrize("convert_x", [np.asarray, sp.csr_array])
def test_each_formula_matches_scikit_learn(name, convert_x, convert_z):
    x, z = suited(name, X[:40]), suited(name, X[40:])
    parameters = {"gamma": 0.3, "coef0": -0.5, "degree": 3}
    values, sizes = kernel_block(name, **parameters, allowance=1e-3)(convert_x(x), convert_z(z))
    expected = naive_kernel(name, x, z, **parameters)
    if name not in ("tanimoto", "intersection"):  # which it lacks
        expected = pairwise_kernels(x, z, name, filter_params=True, **parameters)
    np.testing.assert_allclose(values, expected, rtol=1e-12, atol=1e-14)
    assert sizes.shape == values.shape
    assert (sizes >= np.abs(values) / 2).all()


def test_an_unknown_kernel_is_refused_by_name():
    model = wm.SVC().fit(X, Y)
    model.kernel = "mystery"
    for check in (wm.verify, wm.margins):
        with pytest.raises(ValueError, match="'mystery'"):
            check(model, X, Y)


@pytest.mark.parametrize("indefinite", [False, True])
def test_one_entry_teaches_the_diagnostics_a_new_kernel(monkeypatch, indefinite):
    def formula(x, z, parameters):
        values = np.exp(-parameters.gamma * ((x[:, None] - z) ** 2).sum(axis=2))
        return values, values

    model = wm.SVC().fit(X, Y)
    distances = wm.distance(model, X)
    monkeypatch.setitem(NAIVE_KERNELS, "gaussian", NaiveKernel(formula, lambda *_: indefinite))
    model.kernel = "gaussian"
    result = wm.verify(model, X, Y)
    assert (result.optimal, result.convex) == (True, not indefinite)
    np.testing.assert_allclose(wm.distance(model, X), distances)


@pytest.mark.parametrize(
    ("kernel", "coef0", "degree", "convex"),
    [
        ("linear", -1, 3, True),
        ("rbf", -1, 3, True),
        ("poly", 0, 3, True),
        ("poly", -1, 1, True),
        ("poly", -1, 2, False),
        ("sigmoid", 0, 3, False),
    ],
)
def test_indefinite_kernels_are_known_without_a_certificate(kernel, coef0, degree, convex):
    model = svm.SVC(kernel=kernel, coef0=coef0, degree=degree).fit(X, Y)
    assert wm.verify(model, X, Y).convex == convex


def test_a_sigmoid_model_with_a_negative_squared_norm_has_no_distances():
    model = svm.SVC(kernel="sigmoid", gamma=2, coef0=1, C=100).fit(X, Y)
    with pytest.raises(ValueError, match="indefinite"):
        wm.distance(model, X)


@pytest.mark.parametrize(("common_offset", "cluster_offset"), [(0, 0), (1e8, 0), (0, 1e8)])
def test_the_rbf_kernel_takes_differences_only_where_centring_is_not_enough(
    common_offset, cluster_offset
):
    rows = X + common_offset + cluster_offset * Y[:, None]
    with mock.patch.object(kernels, "cdist", wraps=kernels.cdist) as differences:
        values, _ = kernel_block("rbf", 0.3, 0, 0, allowance=1e-6)(rows, rows)
    assert differences.called == bool(cluster_offset)
    expected = np.exp(-0.3 * ((rows[:, None] - rows) ** 2).sum(axis=2))
    np.testing.assert_allclose(values, expected, atol=1e-12)
