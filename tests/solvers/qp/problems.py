"""Quadratic programs for the direct tests of the solvers, and naive checks of their answers."""

import numpy as np
import pytest
import scipy.sparse as sp
from scipy.spatial.distance import cdist

from tests.truth import noisy_classes, quadratic_program
from widemargin.operators.base import BlockBuffer, Operator
from widemargin.solvers.qp.problem import Problem, Variables

one_and_two_groups = pytest.mark.parametrize("n_groups", [1, 2])


class Matrix(Operator):
    """K in plain NumPy, rounded to `dtype`. `values` counts the entries that have been read."""

    cost_per_value = 1

    def __init__(self, K, dtype=np.float64):
        self._exact, self._K = K, K.astype(dtype, copy=False)
        self.size, self.dtype, self.values = len(K), dtype, 0

    def diagonal(self):
        return self._exact.diagonal()

    def fill(self, block, rows, columns):
        self.values += len(rows) * len(columns)
        block[:] = np.nan  # the padding may hold anything
        block[: len(rows), : len(columns)] = self._K[np.ix_(rows, columns)]

    def matvec(self, rows, columns, weights):
        self.values += len(rows) * len(columns)
        return (weights @ self._K[columns])[rows]

    def error(self, rows, columns, weights):
        lengths = np.sqrt(np.abs(self.diagonal()))
        return np.finfo(self.dtype).eps * lengths[rows] * (lengths[columns] @ np.abs(weights))

    def restrict(self, rows):
        return Matrix(self._exact[np.ix_(rows, rows)], self.dtype)

    def at_higher_precision(self):
        return Matrix(self._exact) if self.dtype == np.float32 else None


class Factored(Matrix):
    """K = F F', which offers F to the interior-point method."""

    definite = True

    def __init__(self, F):
        super().__init__(F @ F.T)
        self._F, self.rank = F, F.shape[1]

    def factor(self):
        return self._F


def two_classes(size, seed=0, n_features=4, noise=0.5):
    """X and y = +1 or -1, with the positive class first."""
    X, labels = noisy_classes(seed, size, n_features, noise=noise)
    order = np.argsort(-labels, kind="stable")
    return X[order], 2.0 * labels[order] - 1


def rbf(X, gamma=0.5):
    return np.exp(-gamma * cdist(X, X, "sqeuclidean"))


def svc_dual(y, n_groups=1, C=1.0, nu=0.6):
    """The dual of C-SVC, which has one group, or of ν-SVC, which has two."""
    low, high = np.minimum(C * y, 0), np.maximum(C * y, 0)
    if n_groups == 1:
        return Problem(y, low, high, np.zeros(len(y)), len(y))
    split = int((y > 0).sum())
    rank_in_class = np.concatenate([np.arange(split), np.arange(len(y) - split)])
    start = C * y * np.clip(nu * len(y) / 2 - rank_in_class, 0, 1)
    return Problem(np.zeros(len(y)), low, high, start, split)


def rbf_problem(size, n_groups=1, C=1.0, seed=0):
    X, y = two_classes(size, seed)
    return svc_dual(y, n_groups, C), rbf(X)


def variables_at(problem, K, a=None):
    a = problem.start if a is None else a
    return Variables(a.copy(), problem.p - K @ a, problem.low, problem.high, problem.split)


def random_variables(size, n_groups, seed=0):
    """A third each at the lower bound, at the upper bound and free, with any gradient."""
    rng = np.random.default_rng(seed)
    low, high = -rng.random(size), rng.random(size)
    a = np.choose(rng.integers(3, size=size), [low, high, (low + high) / 2])
    return Variables(a, rng.normal(size=size), low, high, size if n_groups == 1 else size // 3)


def free(variables):
    return np.flatnonzero((variables.low < variables.a) & (variables.a < variables.high))


def group_masks(variables):
    in_first = np.arange(len(variables.low)) < variables.split
    return [mask for mask in (in_first, ~in_first) if mask.any()]


def padded(K, dtype=np.float64):
    return Matrix(K, dtype).square(np.arange(len(K)), BlockBuffer())


def objective(problem, K, a):
    return a @ K @ a / 2 - problem.p @ a


def optimum(problem, K):
    """The least objective, by Clarabel."""
    sums = np.array(group_masks(problem), np.float64)
    eye = sp.eye_array(len(K))
    bounds = sp.vstack([-eye, eye]), np.concatenate([-problem.low, problem.high])
    return quadratic_program(K, -problem.p, sums, sums @ problem.start, *bounds)[1]


def violation(problem, K, a):
    """The largest m - M, from a gradient computed afresh."""
    g = problem.p - K @ a
    return max(
        g[group & (a < problem.high)].max(initial=-np.inf)
        - g[group & (a > problem.low)].min(initial=np.inf)
        for group in group_masks(problem)
    )


def assert_feasible(problem, a):
    assert ((problem.low <= a) & (a <= problem.high)).all()
    for group in group_masks(problem):
        assert abs(a[group].sum() - problem.start[group].sum()) <= 1e-12 * np.abs(a).sum()


def assert_optimal(problem, K, a, rel=1e-8):
    assert_feasible(problem, a)
    assert objective(problem, K, a) == pytest.approx(optimum(problem, K), rel=rel)
