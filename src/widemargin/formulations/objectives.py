"""The primal and dual objectives of a solution, which need no more than a and its gradient."""

import numpy as np

from widemargin.core.certificate import Certificate
from widemargin.solvers.qp.problem import Problem, Solution


def certify(problem: Problem, solution: Solution) -> Certificate:
    """The solution's certificate. With g = p - Ka and e = g - bias:

        dual = p'a - a'Ka / 2 = a'(p + g) / 2
        primal - dual = sum((bound - a) * e), where bound is `high` if e > 0, and else `low`.

    An infinite bound is a constraint that allows no slack. The worst such slack is charged at
    sum(|a|), which is to first order what removing it would cost.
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
    return Certificate(
        dual + gap, dual, solution.violation, solution.rounding, solution.status, solution.convex
    )
