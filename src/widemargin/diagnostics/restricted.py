"""Checks a model that was fitted on a budget, whose w must lie in the span of its support vectors.

Its coefficients are then not the multipliers. Those follow from f: each rises from 0 to its bound
as its row's shortfall rises from 0 to tol / 2. They prove the optimum if w = P sum(α y φ(x)), where
P projects on the span. They are feasible for the exact dual too, and so bound the exact optimum.
"""

import math
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
from scipy.linalg import solve_triangular

from widemargin.core.arrays import Floats, Indices
from widemargin.diagnostics.conditions import COEFFICIENT_TOL, MarginConstraints, Verification
from widemargin.diagnostics.functions import take_rows

# The exact |sum(α y φ(x))| takes the square of the rows' number. With more rows than this it is
# bounded by the triangle inequality, over sets of this size.
ROWS_PER_SET = 8192
# A fit's own f, updated step by step, may be off by this many times the error of one evaluation.
DOUBT = 1e3
# A row's two multipliers are raised together by at most this share of their bounds.
LARGEST_RAISE = 0.25


def verify_restricted(
    function: Any, X: Any, rows: Indices, constraints: MarginConstraints, tol: float
) -> Verification:
    """`function` is a `NaiveKernelFunction`. Each of the `rows` of X has one constraint or two."""
    span = np.arange(len(function.a))
    gram = function.kernel(function.vectors, function.vectors)[0] if len(span) else np.empty((0, 0))
    factor = np.linalg.cholesky(gram)

    def coordinates(some: Indices) -> Floats:
        """P φ(x) for these constraints' rows in an orthonormal basis, and a last column of ones."""
        own = take_rows(X, rows[some % len(rows)])
        across = (
            function.kernel(function.vectors, own)[0] if len(span) else np.empty((0, len(some)))
        )
        return np.vstack([solve_triangular(factor, across, lower=True), np.ones(len(some))]).T

    w = factor.T @ function.a
    alpha = _multipliers(constraints, len(rows), tol, coordinates, np.append(w, 0))
    constraints = replace(constraints, alpha=alpha)
    a = (alpha * constraints.y).reshape(-1, len(rows)).sum(axis=0)
    projected, outside = np.zeros(len(span)), 0.0
    support = np.random.default_rng(0).permutation(np.flatnonzero(a))
    for part in np.array_split(support, len(support) // ROWS_PER_SET + 1):
        own = replace(function, vectors=take_rows(X, rows[part]), a=a[part], intercept=0.0)
        inside = solve_triangular(factor, own.scores(function.vectors, span)[0], lower=True)
        projected += inside
        outside += math.sqrt(max(own.squared_norm() - inside @ inside, 0.0))
    result = constraints.verify(float(w @ w), tol)
    linear_term, norm = math.fsum(alpha * constraints.target), float(projected @ projected)
    w_error = float(np.linalg.norm(w - projected) * np.sqrt(gram.diagonal().max(initial=0)))
    violation = result.complementarity + w_error
    # Any multiple of α up to 1 is feasible, and this one is the best.
    scale = min(max(linear_term / (norm + outside**2 or 1.0), 0.0), 1.0)
    return replace(
        result,
        dual=linear_term - norm / 2,
        kkt_violation=violation,
        status="stalled" if result.optimal and violation > tol else result.status,
        restricted=True,
        exact_dual=scale * linear_term - scale**2 * (norm + outside**2) / 2,
    )


def _multipliers(
    constraints: MarginConstraints,
    n_rows: int,
    tol: float,
    coordinates: Callable[[Indices], Floats],
    wanted: Floats,
) -> Floats:
    """α for which (α y)' coordinates is as near as it can be to `wanted`, which is (w, 0).

    The rule for α multiplies the rounding error of f by C / tol. Any α in its box will do for a row
    so near its margin, so those are changed, within that error, to remove it.
    """
    share, y, upper = constraints.shortfall / (tol / 2), constraints.y, constraints.upper
    alpha, reach = upper * np.clip(share, 0, 1), DOUBT * constraints.errors / tol
    if len(alpha) == 2 * n_rows:
        # Where the tube has no width, a row on it is on both margins. Raising both its multipliers
        # alike changes no sum, and leaves their difference room to move either way.
        room = np.minimum(reach, LARGEST_RAISE)
        raises = np.where(abs(share) <= room, room * upper, 0)
        alpha += np.tile(np.minimum(raises[:n_rows], raises[n_rows:]), 2)
    support, missing = np.flatnonzero(alpha), wanted.copy()
    for part in np.array_split(support, len(support) // ROWS_PER_SET + 1) if len(support) else ():
        missing -= (alpha * y)[part] @ coordinates(part)
    doubts = np.minimum(np.minimum(alpha, upper - alpha), reach * upper)
    free = np.argsort(-doubts)[: min(np.count_nonzero(doubts), ROWS_PER_SET)]
    if len(free):  # ridge regression, with each equation in units of what it may miss by
        system = coordinates(free).T
        longest = np.linalg.norm(system[:-1], axis=0).max() or 1.0
        allowed = np.append(np.full(len(system) - 1, tol / longest), COEFFICIENT_TOL * alpha.sum())
        U, s, Vt = np.linalg.svd(system * doubts[free] / allowed[:, None], full_matrices=False)
        change = doubts[free] * ((missing / allowed) @ U * s / (s**2 + 1e-4) @ Vt)
        alpha[free] = np.clip(alpha[free] + y[free] * change, 0, upper[free])
    return np.asarray(alpha)
