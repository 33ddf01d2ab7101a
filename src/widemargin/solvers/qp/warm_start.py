"""A feasible starting point from the solution of a related problem.

The earlier problem was on the same rows, but may have had other bounds (another C or other
weights), other sums (another ν), or other kernel values. Its solution is scaled, clipped to the new
bounds, and adjusted to the new sums.
"""

import numpy as np

from widemargin.core.arrays import EPS, Floats, scattered_order
from widemargin.operators.base import Operator
from widemargin.solvers.qp.crossover import add_to_sum
from widemargin.solvers.qp.options import DEFAULT_OPTIONS, QPOptions
from widemargin.solvers.qp.problem import Problem, WarmStart


def feasible_start(
    problem: Problem,
    operator: Operator,
    warm_start: WarmStart,
    options: QPOptions = DEFAULT_OPTIONS,
) -> tuple[Floats, Floats, Floats]:
    """A feasible a near `warm_start.a`, the products Ka, and an estimate of their errors.

    Each has shape (n_variables,). Scaling a scales Ka too, so if the warm start has its products,
    only the variables that are clipped or adjusted cost kernel values.
    """
    assert warm_start.a is not None
    old = _as_variables(problem, warm_start.a)
    products, errors = warm_start.products, warm_start.errors
    if products is None or errors is None:
        products, errors = _products(operator, old)
    scale = _best_scale(problem, old, products, options.slack_dominance)
    a = _made_feasible(problem, scale * old, options.same_bound)
    change = a - scale * old
    change[np.abs(change) <= 4 * EPS * np.abs(a)] = 0  # rounding is not worth a kernel row
    products, errors = scale * products, scale * errors
    if change.any():
        added_products, added_errors = _products(operator, change)
        products += added_products
        errors += added_errors
    return a, products, errors


def _as_variables(problem: Problem, coefficients: Floats) -> Floats:
    """The coefficients as the problem's variables, with 0 where the bounds forbid their sign.

    Regression has two variables per row, and the row's coefficient goes to the one of its sign.
    """
    a = np.resize(coefficients, len(problem.p))
    return np.where(a > 0, problem.high > 0, problem.low < 0) * a


def _products(operator: Operator, a: Floats) -> tuple[Floats, Floats]:
    """Ka, and an estimate of its error."""
    rows, support = np.arange(len(a)), np.flatnonzero(a)
    return operator.matvec(rows, support, a[support]), operator.error(rows, support, a[support])


def _best_scale(problem: Problem, a: Floats, products: Floats, slack_dominance: float) -> float:
    """The factor by which to multiply the old solution a.

    If the problem prescribes sums other than 0, it is the factor that gives them. Otherwise it puts
    the coefficients that were at the old bound on the new one. But where C has grown and the old
    solution had little slack, the solution barely depends on C, and the factor is 1.
    """
    old_norm = float(np.abs(a).sum())
    if problem.start.any() or not old_norm:
        return float(np.abs(problem.start).sum()) / (old_norm or 1.0)
    share_of_box = np.abs(a) / (problem.high - problem.low)
    to_bounds = 1 / float(share_of_box.max())
    # At an optimum, p'a - a'Ka is the primal's slack term.
    slack_dominates = (problem.p * a).sum() > slack_dominance * (a * products).sum()
    return to_bounds if to_bounds < 1 or slack_dominates else 1.0


def _made_feasible(problem: Problem, a: Floats, same_bound: float) -> Floats:
    """A copy of a, clipped to the bounds and adjusted to each group's sum.

    Free variables are adjusted first, then support vectors at a bound, and zeros last.
    """
    low, high = problem.low, problem.high
    a = np.where(a >= high * (1 - same_bound), high, np.where(a <= low * (1 - same_bound), low, a))
    for span in problem.spans:
        missing = float(problem.start[span].sum() - a[span].sum())
        if abs(missing) > 16 * EPS * np.abs(a[span]).sum():  # more than the sum's own rounding
            members = span.start + scattered_order(span.stop - span.start)
            order = (a == 0).astype(np.int8) + ((a == low) | (a == high))
            add_to_sum(a, problem, members[np.argsort(order[members], kind="stable")], missing)
    return a
