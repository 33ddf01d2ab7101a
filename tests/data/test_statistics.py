"""Statistics and sums of rows, against plain Python and NumPy."""

from fractions import Fraction

import numpy as np
import pytest
import scipy.sparse as sp

from widemargin.data.products import affine_map, compensated_row_sum, project
from widemargin.data.rows import RowFormat
from widemargin.data.statistics import centre, first_duplicates, mean_and_variance
from widemargin.diagnostics.sums import exact_direction


@pytest.mark.parametrize("sparse", [False, True])
def test_first_duplicates_match_a_dictionary(sparse):
    rng = np.random.default_rng(0)
    X, seen = rng.choice([0.0, -0.0, 1.0, 2.0], (3000, 5)), {}
    expected = [seen.setdefault(tuple(x), row) for row, x in enumerate(X)]
    assert first_duplicates(RowFormat(sparse).rows(X), 2).tolist() == expected


@pytest.mark.parametrize(("sparse", "offset"), [(False, 0), (True, 0), (False, 1e9)])
def test_weighted_variance_is_that_of_repeated_rows(sparse, offset):
    rng = np.random.default_rng(0)
    X, counts = rng.integers(3, size=(50, 6)) * 1.0, rng.integers(4, size=50)
    _, result = mean_and_variance(RowFormat(sparse).rows(X + offset), counts * 1.0, 6)
    assert result == pytest.approx(np.repeat(X, counts, axis=0).var(), rel=1e-12)


@pytest.mark.parametrize("sparse", [False, True])
def test_both_compensated_sums_match_rational_arithmetic(sparse):
    rng = np.random.default_rng(0)
    X, a = 1e9 + rng.normal(size=(60, 3)), 1e4 * rng.normal(size=60)
    basis = np.linalg.qr(np.column_stack([np.ones(60), X - 1e9]))[0]
    a -= (1 - 1e-6) * basis @ (basis.T @ a)  # so that the sum nearly cancels
    X = np.tile(X, 7)  # wide enough for whole SIMD vectors and a remainder
    origin = X.mean(axis=0)
    expected = [
        float(
            sum(Fraction(w) * (Fraction(x) - Fraction(c)) for w, x in zip(a, column, strict=True))
        )
        for column, c in zip(X.T, origin, strict=True)
    ]
    np.testing.assert_allclose(
        compensated_row_sum(RowFormat(sparse).rows(X), a, origin), expected, rtol=1e-13
    )
    vectors = sp.csr_array(X) if sparse else X
    np.testing.assert_allclose(exact_direction(vectors, a, origin), expected, rtol=1e-13)


@pytest.mark.parametrize("features", [1, 8, 37])
@pytest.mark.parametrize("sparse", [False, True])
def test_passes_over_rows_match_numpy(sparse, features):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(200, features)) * (rng.random((200, features)) < 0.7)
    rows, W, b = RowFormat(sparse).rows(X), rng.normal(size=(5, features)), rng.normal(size=5)
    np.testing.assert_allclose(affine_map(rows, W, b, 2), X @ W.T + b, atol=1e-13)
    np.testing.assert_allclose(project(rows, W[0], 2, absolute=True), abs(X) @ abs(W[0]))
    np.testing.assert_allclose(mean_and_variance(rows, np.ones(200), features), (X.mean(), X.var()))
    np.testing.assert_allclose(centre(rows), [] if sparse else X.mean(axis=0))


def test_wide_rows_that_differ_in_one_entry_are_not_duplicates():
    X = np.random.default_rng(0).normal(size=(100, 4000))
    X[7] = X[50] = X[3]
    X[7, 1] += 1
    first = first_duplicates(RowFormat(False).rows(X), 1)
    assert first.tolist() == [3 if row == 50 else row for row in range(100)]
