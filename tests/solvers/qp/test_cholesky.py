"""The updated Cholesky factor, against NumPy's of the same matrix."""

import numpy as np
import pytest

from widemargin.core.arrays import Floats, Floats2D
from widemargin.core.jit import compiled
from widemargin.solvers.qp import cholesky

SIZE = 21


# Only compiled code can call the functions under test.
@compiled
def append(factor: cholesky.Cholesky, size: int, column: Floats, min_pivot: float):
    return cholesky.append(factor, size, column, min_pivot)


@compiled
def remove(factor: cholesky.Cholesky, size: int, position: int):
    cholesky.remove(factor, size, position)


@compiled
def solve(upper: Floats2D, size: int, b: Floats):
    cholesky.solve(upper, size, b)


@pytest.fixture
def system():
    """H, two right-hand sides, and their factor, grown one variable at a time."""
    rng = np.random.default_rng(0)
    H, sides = np.cov(rng.normal(size=(SIZE, 50))), rng.normal(size=(2, SIZE))
    factor = cholesky.Cholesky(np.full((SIZE + 1, SIZE + 2), np.nan), np.zeros((2, SIZE + 1)))
    for size in range(SIZE):
        factor.right_sides[:, size] = sides[:, size]
        assert append(factor, size, H[size].copy(), 0.0)
    return H, sides, factor


def assert_is_factor_of(factor, H, sides):
    size, lower = len(H), np.linalg.cholesky(H)
    upper = np.triu(factor.upper[:size, :size])
    signs = np.sign(upper.diagonal())[:, None]  # a rotation may negate a row
    np.testing.assert_allclose(signs * upper, lower.T, atol=1e-12)
    for kept, b in zip(factor.right_sides, sides, strict=True):
        x = kept.copy()
        solve(factor.upper, size, x)
        np.testing.assert_allclose(x[:size], np.linalg.solve(H, b), atol=1e-10)


def test_appending_builds_the_factor(system):
    H, sides, factor = system
    assert_is_factor_of(factor, H, sides)


@pytest.mark.parametrize("positions", [[0], [SIZE - 1], [7, 7, 0, 15, 3]], ids=str)
def test_removing_gives_the_factor_of_the_rest(system, positions):
    H, sides, factor = system
    kept = list(range(SIZE))
    for position in positions:
        remove(factor, len(kept), position)
        del kept[position]
        assert_is_factor_of(factor, H[np.ix_(kept, kept)], sides[:, kept])


def test_a_dependent_variable_is_refused_and_changes_nothing(system):
    H, sides, factor = system
    assert not append(factor, SIZE, np.append(H[4], H[4, 4]), 1e-10)
    assert_is_factor_of(factor, H, sides)
