"""Support vector regression.

A sample has two variables, α >= 0 for errors above the tube and -α* <= 0 for errors below it. Their
sum is its coefficient. The problem has all the α first, so its K is [[K, K], [K, K]].
"""

import math

from widemargin.core.arena import copy_into, fill, new_floats, new_zeros
from widemargin.core.arrays import Floats
from widemargin.core.blas import compensated_sum, extremes
from widemargin.core.jit import callback, inlined, subroutine, unit
from widemargin.formulations.base import (
    BinaryModel,
    Fit,
    Hyperparameters,
    TrainingSet,
    model_of,
    put_vertex_with_sum,
    squared_radius,
)
from widemargin.formulations.hulls import BELIEVABLE, TOUCHING
from widemargin.formulations.precision_limit import solve_with_c
from widemargin.solvers.qp.iterate import LARGEST_IMBALANCE
from widemargin.solvers.qp.options import QPSettings, after_steps, with_limits
from widemargin.solvers.qp.problem import OPTIMAL, PRECISION_LIMIT, Problem, Solution, WarmStart
from widemargin.solvers.qp.solve import solve
from widemargin.solvers.qp.warm_start import cold_start, next_warm_start

# The hard tube's box grows by this factor whenever a coefficient reaches it.
BOX_GROWTH = 100


@unit
def fit_epsilon_svr(
    hyper: Hyperparameters, data: TrainingSet, settings: QPSettings, start: WarmStart
) -> Fit:
    if math.isinf(hyper.C):
        return _hard_tube_model(data, hyper.epsilon, settings), start
    problem = tube_problem(data, hyper.C, hyper.epsilon, data.weights)
    solution = solve_with_c(problem, data.matrix, settings, start)
    return tube_model(data, problem, solution, hyper.C), next_warm_start(problem, solution, start)


@unit
def fit_nu_svr(
    hyper: Hyperparameters, data: TrainingSet, settings: QPSettings, start: WarmStart
) -> Fit:
    problem = nu_tube_problem(data, hyper.C, hyper.nu)
    # A sample can hold both α and α*. Its coefficient then adds up both groups' violations.
    tighter = with_limits(settings, settings.tol / 2, settings.max_steps)
    solution = solve_with_c(problem, data.matrix, tighter, start)
    model = _nu_tube_model(data, problem, solution, settings, hyper.C)
    return model, next_warm_start(problem, solution, start)


@unit
def fit_quantile_svr(
    hyper: Hyperparameters, data: TrainingSet, settings: QPSettings, start: WarmStart
) -> Fit:
    """ε-SVR in which an error above the tube costs C τ, and one below it C (1 - τ)."""
    size, problem = len(data.y), tube_problem(data, hyper.C, hyper.epsilon, data.weights)
    above, below = hyper.C * hyper.quantile, hyper.C * (1 - hyper.quantile)
    for at in range(size):
        problem.high[at] = above * data.weights[at]
        problem.low[size + at] = -below * data.weights[at]
    solution = solve_with_c(problem, data.matrix, settings, start)
    model = tube_model(data, problem, solution, max(above, below))
    return model, next_warm_start(problem, solution, start)


@subroutine
def tube_problem(data: TrainingSet, C: float, epsilon: float, weights: Floats) -> Problem:
    """ε-SVR: min |w|^2 / 2 + C sum(weight * max(0, |y - f(x)| - ε)).

    The dual has p = (y - ε, y + ε), α and α* up to C weight, and sum(α - α*) = 0.
    """
    arena, size, offset = data.arena, len(data.y), _midrange(data.y)
    p = new_floats(arena, 2 * size)
    low, high = new_zeros(arena, 2 * size), new_zeros(arena, 2 * size)
    for at in range(size):
        p[at], p[size + at] = data.y[at] - offset - epsilon, data.y[at] - offset + epsilon
        high[at], low[size + at] = C * weights[at], -C * weights[at]
    return Problem(p, low, high, new_zeros(arena, 2 * size), 2 * size, False, 0.0)


@subroutine
def nu_tube_problem(data: TrainingSet, C: float, nu: float) -> Problem:
    """ν-SVR: the objective of ε-SVR plus C ν W ε, with ε free and W the total weight.

    In the dual, α and α* are two groups that each sum to C ν W / 2, and p = (y, y).
    """
    size, (p, low, high, start, _, _, _) = len(data.y), tube_problem(data, C, 0.0, data.weights)
    group_sum = C * nu * compensated_sum(data.weights) / 2
    put_vertex_with_sum(data.arena, high[:size], group_sum, start[:size])
    for at in range(size):
        start[size + at] = -start[at]
    return Problem(p, low, high, start, size, False, 0.0)


@subroutine
def tube_model(data: TrainingSet, problem: Problem, solution: Solution, C: float) -> BinaryModel:
    model, size = model_of(problem, solution, C), len(data.y)
    model.coefficients = new_floats(data.arena, size)
    for at in range(size):
        model.coefficients[at] = solution.a[at] + solution.a[size + at]
    model.intercept += _midrange(data.y)
    return model


@subroutine
def _nu_tube_model(
    data: TrainingSet, problem: Problem, solution: Solution, settings: QPSettings, C: float
) -> BinaryModel:
    """Where the best ε is 0, α and α* can dwarf their difference. Then ε-SVR's model is better."""
    size, holds_both = len(data.y), False
    for at in range(size):
        holds_both |= solution.a[at] > 0 and solution.a[size + at] < 0
    model = tube_model(data, problem, solution, C)
    if holds_both:
        tube, rest = tube_problem(data, C, 0.0, data.weights), after_steps(settings, solution.steps)
        without_tube = solve_with_c(tube, data.matrix, rest, cold_start(data.arena))
        plain = tube_model(data, tube, without_tube, C)
        budget = 2 * compensated_sum(problem.start[:size])
        if _total_size(plain.coefficients) <= budget and plain.status == OPTIMAL:
            plain.steps += solution.steps
            return plain
    # Each group keeps its sum to rounding, which can be all that there is of their difference.
    imbalance = abs(compensated_sum(model.coefficients))
    if model.status == OPTIMAL and imbalance > LARGEST_IMBALANCE * _total_size(model.coefficients):
        model.status = PRECISION_LIMIT
    return model


@subroutine
def _total_size(coefficients: Floats) -> float:
    total = 0.0
    for coefficient in coefficients:
        total += abs(coefficient)
    return total


@subroutine
def _hard_tube_model(data: TrainingSet, epsilon: float, settings: QPSettings) -> BinaryModel:
    """Solve in ever larger boxes, until the solution lies inside or no tube can exist."""
    box, a, steps = first_box(data), new_floats(data.arena, 0), 0
    while True:
        problem = hard_tube_problem(data, epsilon, box, a)
        solution = solve(problem, data.matrix, after_steps(settings, steps), cold_start(data.arena))
        box, a, steps = BOX_GROWTH * box, solution.a, steps + solution.steps
        if not needs_larger_box(data, problem, solution, epsilon):
            solution.steps = steps
            unbounded = hard_tube_problem(data, epsilon, math.inf, a)
            return tube_model(data, unbounded, solution, math.inf)


@subroutine
def hard_tube_problem(data: TrainingSet, epsilon: float, box: float, start: Floats) -> Problem:
    """min |w|^2 / 2, with |y - f(x)| <= ε, from `start` or else from 0.

    Its dual is unbounded where no tube exists, so it is solved with α and α* up to `box`, which
    grows. A solution that touches no side of the box is the true one.
    """
    ones = new_floats(data.arena, len(data.y))
    fill(ones, 1)
    problem = tube_problem(data, box, epsilon, ones)
    copy_into(problem.start, start)
    return problem


@inlined
def first_box(data: TrainingSet) -> float:
    """The hard tube's first box is on the scale of targets over kernel values."""
    lowest, highest = extremes(data.y)
    return BOX_GROWTH * (highest - lowest or 1.0) / (squared_radius(data) or 1.0)


@subroutine
def needs_larger_box(
    data: TrainingSet, problem: Problem, solution: Solution, epsilon: float
) -> bool:
    """Whether the hard tube must be solved again, because this optimum touches its box.

    Any feasible a proves that a tube would have |w| >= p'a / |sum(a φ(x))|. It raises once that is
    steeper than the range of the targets over the least distance that counts.
    """
    largest = linear_term = squared_norm = 0.0
    for at in range(len(problem.p)):
        a, p = solution.a[at], problem.p[at]
        largest, linear_term = max(largest, abs(a)), linear_term + a * p
        squared_norm += a * (p - solution.g[at]) + abs(a) * solution.errors[at]
    if not largest >= problem.high[0]:
        return False
    (lowest, highest), radius = extremes(data.y), math.sqrt(squared_radius(data))
    steepest = (highest - lowest) / (TOUCHING * radius) if radius else 0.0
    if solution.status == PRECISION_LIMIT:  # the noise in |w| must not hide the evidence
        steepest /= BELIEVABLE
    if linear_term > steepest * math.sqrt(max(squared_norm, 0.0)):
        _refuse_hard_tube(epsilon)
    return solution.status == OPTIMAL


@callback
def _refuse_hard_tube(epsilon: float) -> None:
    raise no_tube_error(epsilon)


def no_tube_error(epsilon: float, reason: str = "") -> ValueError:
    return ValueError(
        f"No function of this kernel stays within epsilon={epsilon:g} of every target{reason}, so "
        "C=inf has no solution. Use a finite C, such as C=1, or a larger epsilon."
    )


@inlined
def _midrange(y: Floats) -> float:
    """This is subtracted from the targets for the solve, so that an offset costs them no digits."""
    lowest, highest = extremes(y)
    return lowest / 2 + highest / 2
