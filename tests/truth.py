"""Independent truths for the tests: textbook kernels, and Clarabel on the dual problems."""

import os
from pathlib import Path

import clarabel
import numpy as np
import pytest
import scipy.sparse as sp
from scipy.special import comb
from sklearn.metrics.pairwise import chi2_kernel, cosine_similarity

DATA = Path(os.environ.get("WIDEMARGIN_DATA", Path(__file__).parents[2] / "shared" / "data"))
needs_data = pytest.mark.skipif(not DATA.is_dir(), reason="the benchmark data is not here")


def dense(X):
    return np.asarray(X.toarray() if sp.issparse(X) else X, np.float64)


def summed_differences(A, B, power):
    return np.array([(np.abs(B - a) ** power).sum(axis=1) for a in A])


# K(A, B) from the rows, gamma, coef0 and the degree. The shared tests run on every entry.
TEXTBOOK_KERNELS = {
    "linear": lambda A, B, g, c, d: A @ B.T,
    "poly": lambda A, B, g, c, d: (g * A @ B.T + c) ** d,
    "sigmoid": lambda A, B, g, c, d: np.tanh(g * A @ B.T + c),
    "rbf": lambda A, B, g, c, d: np.exp(-g * summed_differences(A, B, 2)),
    "laplacian": lambda A, B, g, c, d: np.exp(-g * summed_differences(A, B, 1)),
    "cosine": lambda A, B, g, c, d: cosine_similarity(A, B),
    "tanimoto": lambda A, B, g, c, d: tanimoto(A, B),
    "chi2": lambda A, B, g, c, d: chi2_kernel(A.copy(), B.copy(), gamma=g),
    "intersection": lambda A, B, g, c, d: np.array([np.minimum(B, a).sum(axis=1) for a in A]),
}


def tanimoto(A, B):
    products = A @ B.T
    unions = (A * A).sum(axis=1)[:, None] + (B * B).sum(axis=1) - products
    return np.where(unions > 0, products / np.where(unions > 0, unions, 1), 1)


def suited(kernel, X):
    """X, without its signs if the kernel takes none."""
    return abs(X) if kernel in ("chi2", "intersection") else X


def naive_kernel(name, A, B, gamma=1.0, coef0=0.0, degree=3):
    return TEXTBOOK_KERNELS[name](dense(A), dense(B), gamma, coef0, degree)


def model_kernel(model, A, B):
    return naive_kernel(model.kernel, A, B, model.gamma_, model.coef0, model.degree)


def naive_decision(model, X):
    """f of a model with one output."""
    K = model_kernel(model, X, model.support_vectors_)
    return K @ dense(model.dual_coef_)[0] + model.intercept_[0]


def quadratic_program(P, q, equalities, sums, inequalities, limits, tol=1e-11):
    """min x'Px / 2 + q'x with equalities @ x = sums and inequalities @ x <= limits."""
    settings = clarabel.DefaultSettings()
    settings.verbose = False
    settings.tol_gap_abs = settings.tol_gap_rel = settings.tol_feas = tol
    A = sp.vstack([sp.csr_array(np.reshape(equalities, (-1, len(q)))), inequalities], format="csc")
    cones = [clarabel.ZeroConeT(len(sums)), clarabel.NonnegativeConeT(len(limits))]
    b = np.concatenate([sums, limits])
    upper = sp.triu(sp.coo_array(P), format="csc")
    solution = clarabel.DefaultSolver(upper, q, A, b, cones, settings).solve()
    assert str(solution.status) in ("Solved", "AlmostSolved")
    return np.array(solution.x), solution.obj_val


def dual_optimum(Q, p, limits, equalities, sums, budget=None):
    """α and max p'α - α'Qα / 2 over 0 <= α <= limits, with equalities @ α = sums,
    and sum(α) <= budget."""
    used = limits > 0  # a variable fixed at 0 would leave the feasible set no interior
    Q, p, limits, equalities = (
        Q[used][:, used],
        p[used],
        limits[used],
        np.array(equalities)[:, used],
    )
    eye, finite = sp.eye_array(len(p), format="csr"), np.isfinite(limits)
    bounds = np.concatenate([np.zeros(len(p)), limits[finite]])
    alpha, inequalities = np.zeros(len(used)), sp.vstack([-eye, eye[finite]])
    if budget is not None:
        inequalities, bounds = sp.vstack([inequalities, np.ones(len(p))]), np.append(bounds, budget)
    alpha[used], value = quadratic_program(Q, -p, equalities, sums, inequalities, bounds)
    return alpha, -value


def svc_optimum(K, y, limits):
    return dual_optimum(K * np.outer(y, y), np.ones(len(y)), limits, [y], [0])[1]


def svc_violation(model, X, y, limits):
    """LIBSVM's measure for a two-class model, from the naive formula."""
    signs, a = np.where(y == model.classes_[1], 1, -1), np.zeros(len(y))
    a[model.support_] = dense(model.dual_coef_)[0]
    g = signs - naive_decision(model, X)
    low, high = np.minimum(signs * limits, 0), np.maximum(signs * limits, 0)
    return g[a < high].max() - g[a > low].min()


def noisy_classes(seed, rows, features=4, classes=2, noise=0.5):
    """Equal classes, in bands of a noisy curved score."""
    X, score = noisy_curve(seed, rows, features, noise)
    return X, np.argsort(np.argsort(score)) * classes // rows


def noisy_curve(seed, rows, features=4, noise=0.5):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(rows, features))
    return X, X[:, 0] + np.sin(2 * X[:, -1]) + noise * rng.normal(size=rows)


def col(*values):
    return np.array(values, np.float64)[:, None]


def noisy_targets(seed, rows, outputs=3, features=4):
    """Curved targets of unlike offsets."""
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(rows, features))
    Y = X @ rng.normal(size=(features, outputs)) + np.sin(2 * X[:, -1:])
    return X, Y + 0.5 * rng.normal(size=Y.shape) + np.arange(outputs)


def noisy_labels(seed, rows, outputs=3, features=4):
    """An indicator matrix, whose labels are on a half to a quarter of the rows."""
    X, Y = noisy_targets(seed, rows, outputs, features)
    return X, (Y.argsort(axis=0).argsort(axis=0) >= rows * np.linspace(0.5, 0.75, outputs)) * 1


def brute_force_shapley(function, X, background):
    """The values of each row of X from all sets of its columns, and the mean of f."""
    n = X.shape[1]
    members = (np.arange(2**n)[:, None] >> np.arange(n) & 1) == 1
    # A set's worth counts for each of its members, and against each of the other columns.
    others = members.sum(axis=1, keepdims=True) - members
    shares = np.where(members, 1, -1) / (n * comb(n - 1, others))
    values = []
    for x in X:
        f = np.asarray(function(np.where(members[:, None], x, background).reshape(-1, n)))
        worth = f.reshape(2**n, len(background), *f.shape[1:]).mean(axis=1)
        values.append(shares.T @ worth)
    return np.array(values), worth[0]


def ring(seed, rows):
    """A noisy closed curve in six features, around an empty middle."""
    rng = np.random.default_rng(seed)
    angles = rng.uniform(0, 2 * np.pi, (rows, 1)) * [1, 2, 3]
    return np.hstack([np.cos(angles), np.sin(angles)]) + 0.15 * rng.normal(size=(rows, 6))
