"""The tiled Cholesky factorisation, against NumPy's."""

import numpy as np
import pytest

from widemargin.core.arrays import Floats2D
from widemargin.core.jit import compiled
from widemargin.data import triangles


@compiled
def factorise(upper: Floats2D, order: int) -> bool:
    return triangles.factorise(upper, order)


def padded(H):
    """With NaN wherever the values are to mean nothing."""
    side = -(-len(H) // triangles.TILE_COLUMNS) * triangles.TILE_COLUMNS
    upper = np.full((side, side), np.nan)
    upper[np.triu_indices(len(H))] = H[np.triu_indices(len(H))]
    return upper


@pytest.mark.parametrize("order", [1, 3, 4, 16, 17, 70])
def test_the_factor_is_numpys_and_an_indefinite_matrix_has_none(order):
    A = np.random.default_rng(order).normal(size=(order, order + 5))
    H = A @ A.T
    upper = padded(H)
    assert factorise(upper, order)
    np.testing.assert_allclose(np.triu(upper[:order, :order]), np.linalg.cholesky(H).T, atol=1e-11)
    assert not factorise(padded(H - 1.01 * np.linalg.eigvalsh(H)[0] * np.eye(order)), order)
