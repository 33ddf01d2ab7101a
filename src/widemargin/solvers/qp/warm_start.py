"""A feasible start near an earlier solution, which had other bounds, sums or kernel values."""

import numpy as np

from widemargin.core.arrays import EPS, Floats, scattered_order
from widemargin.operators.base import Operator
from widemargin.solvers.qp.crossover import add_up
from widemargin.solvers.qp.problem import Problem, WarmStart

# A scaled coefficient within this share of a bound was at the old one.
SAME_BOUND = 1e-12
# Where p'a is this many times a'Ka, slack dominates the objective, and coefficients grow with C.
SLACK_MATTERS = 2.0


def feasible_start(
    problem: Problem, operator: Operator, warm_start: WarmStart
) -> tuple[Floats, Floats, Floats]:
    """a, its products Ka and their errors. Scaling the old a scales its products for free."""
    assert warm_start.a is not None
    old, rows = _as_variables(problem, warm_start.a), np.arange(len(problem.p))
    products, errors = warm_start.products, warm_start.errors
    if products is None or errors is None:
        products, errors = _products(operator, old)
    scale = _best_scale(problem, old, products)
    a = _feasible(problem, scale * old)
    change = a - scale * old
    change[np.abs(change) <= 4 * EPS * np.abs(a)] = 0
    products, errors = scale * products, scale * errors
    if len(moved := np.flatnonzero(change)):
        products += operator.matvec(rows, moved, change[moved])
        errors += operator.error(rows, moved, change[moved])
    return a, products, errors


def _as_variables(problem: Problem, coefficients: Floats) -> Floats:
    """In regression, a row's coefficient goes to the one of its two variables that has its sign."""
    a = np.resize(coefficients, len(problem.p))
    return np.where(a > 0, problem.high > 0, problem.low < 0) * a


def _products(operator: Operator, a: Floats) -> tuple[Floats, Floats]:
    rows, support = np.arange(len(a)), np.flatnonzero(a)
    return operator.matvec(rows, support, a[support]), operator.error(rows, support, a[support])


def _best_scale(problem: Problem, a: Floats, products: Floats) -> float:
    """That which gives the sums that are asked for; or else the one that puts the coefficients
    which were at a bound on the new one, unless few were."""
    mass = float(np.abs(a).sum())
    if problem.start.any() or not mass:
        return float(np.abs(problem.start).sum()) / (mass or 1.0)
    fills = np.abs(a) / (problem.high - problem.low)
    to_bounds = 1 / float(fills.max())
    # At an optimum, the share of p'a beyond a'Ka is what the slack costs.
    slack_matters = (problem.p * a).sum() > SLACK_MATTERS * (a * products).sum()
    return to_bounds if to_bounds < 1 or slack_matters else 1.0


def _feasible(problem: Problem, a: Floats) -> Floats:
    """Clip to the box, and mend each sum: with free variables first, then other support vectors."""
    low, high = problem.low, problem.high
    a = np.where(a >= high * (1 - SAME_BOUND), high, np.where(a <= low * (1 - SAME_BOUND), low, a))
    for span in problem.spans:
        missing = float(problem.start[span].sum() - a[span].sum())
        if abs(missing) > 16 * EPS * np.abs(a[span]).sum():
            members = span.start + scattered_order(span.stop - span.start)
            turns = (a == 0).astype(np.int8) + ((a == low) | (a == high))
            add_up(a, problem, members[np.argsort(turns[members], kind="stable")], missing)
    return a
