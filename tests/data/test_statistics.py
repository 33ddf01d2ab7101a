"""Statistics and sums of rows, against plain Python and NumPy."""

from fractions import Fraction

import numpy as np
import pytest
import scipy.sparse as sp

from widemargin.data.products import compensated_row_sum
from widemargin.data.rows import RowFormat
from widemargin.data.statistics import first_duplicates, mean_and_variance
from widemargin.diagnostics.sums import exact_direction


@pytest.mark.parametrize("sparse", [False, True])
def test_first_duplicates_match_a_dictionary(sparse):
    rng = np.random.default_rng(0)
    X, labels = rng.choice([0.0, -0.0, 1.0, 2.0], (3000, 4)), rng.integers(2, size=3000) * 1.0
    seen = {}
    expected = [
        seen.setdefault((*x, y), row) for row, (x, y) in enumerate(zip(X, labels, strict=True))
    ]
    assert first_duplicates(RowFormat(sparse).rows(X), labels, 2).tolist() == expected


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
