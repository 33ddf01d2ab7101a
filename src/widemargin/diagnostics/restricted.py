"""Checks a model that was fitted on a budget, whose w must lie in the span of its support vectors.

Its coefficients are then not the multipliers. Those follow from f: each rises from 0 to its bound
as its row's shortfall rises from 0 to tol / 2. They prove the optimum if w = P sum(α y φ(x)), where
P projects on the span. They are feasible for the exact dual too, and so bound the exact optimum.
"""

import math
from dataclasses import replace
from typing import Any

import numpy as np
from scipy.linalg import solve_triangular

from widemargin.core.arrays import Indices
from widemargin.diagnostics.conditions import MarginConstraints, Verification
from widemargin.diagnostics.functions import take_rows

# The exact |sum(α y φ(x))| takes the square of the rows' number. With more rows than this it is
# bounded by the triangle inequality, over sets of this size.
ROWS_PER_SET = 8192


def verify_restricted(
    function: Any, X: Any, rows: Indices, constraints: MarginConstraints, tol: float
) -> Verification:
    """`function` is a `NaiveKernelFunction`. Each of the `rows` of X has one constraint or two."""
    alpha = constraints.upper * np.clip(constraints.shortfall / (tol / 2), 0, 1)
    constraints, a = (
        replace(constraints, alpha=alpha),
        (alpha * constraints.y).reshape(-1, len(rows)).sum(axis=0),
    )
    span = np.arange(len(function.a))
    gram = function.kernel(function.vectors, function.vectors)[0] if len(span) else np.empty((0, 0))
    factor, projected, outside = np.linalg.cholesky(gram), np.zeros(len(span)), 0.0
    support = np.random.default_rng(0).permutation(np.flatnonzero(a))
    for part in np.array_split(support, len(support) // ROWS_PER_SET + 1):
        own = replace(function, vectors=take_rows(X, rows[part]), a=a[part], intercept=0.0)
        inside = solve_triangular(factor, own.scores(function.vectors, span)[0], lower=True)
        projected += inside
        outside += math.sqrt(max(own.squared_norm() - inside @ inside, 0.0))
    w = factor.T @ function.a
    result = constraints.verify(float(w @ w), tol, dual_constant=0.0)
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
