"""A solution's two objectives."""

import numpy as np

from widemargin.core.certificate import Certificate
from widemargin.solvers.qp.problem import Problem, Solution


def certify(problem: Problem, solution: Solution) -> Certificate:
    """With e = g - bias, the dual is p'a - a'Ka / 2, and the primal exceeds it by

    sum((bound - a) * e), where `bound` is high if e > 0, and else low.

    Without a bound there is no price for slack. The worst then costs sum(|a|), which is to first
    order what it takes to remove it.
    """
    a, excess = solution.a, solution.g.copy()
    for span, bias in zip(problem.spans, solution.biases, strict=True):
        excess[span] -= bias
    bounds = np.where(excess > 0, problem.high, problem.low)
    unbounded = np.isinf(bounds)
    gap = float(((np.where(unbounded, 0, bounds) - a) * excess).sum())
    if unbounded.any():
        gap += float(np.abs(a).sum() * np.abs(excess[unbounded]).max())
    dual = float((a * (problem.p + solution.g)).sum()) / 2
    figures = solution.violation, solution.rounding, solution.status, solution.convex
    return Certificate(dual + gap, dual, *figures)
