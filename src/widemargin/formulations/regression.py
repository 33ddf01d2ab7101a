"""Support vector regression.

A sample has two variables, α >= 0 for errors above the tube and -α* <= 0 for errors below it. Their
sum is its coefficient. The problem has all the α first, so its K is [[K, K], [K, K]].
"""

import math

from widemargin.core.arena import copy_into, fill, new_floats, new_zeros
from widemargin.core.arrays import Floats
from widemargin.core.blas import compensated_sum, extremes
from widemargin.core.jit import callback, inlined, subroutine
from widemargin.formulations.base import BinaryModel, TrainingSet, model_of, squared_radius
from widemargin.formulations.feasible import put_vertex_with_sum
from widemargin.formulations.hulls import BELIEVABLE, TOUCHING
from widemargin.solvers.qp.problem import OPTIMAL, PRECISION_LIMIT, Problem, Solution

# The hard tube's box grows by this factor whenever a coefficient reaches it.
BOX_GROWTH = 100


@subroutine
def tube_problem(data: TrainingSet, C: float, epsilon: float, weights: Floats) -> Problem:
    """ε-SVR: min |w|^2 / 2 + C sum(weight * max(0, |y - f(x)| - ε)).

    The dual has p = (y - ε, y + ε), α and α* up to C weight, and sum(α - α*) = 0.
    """
    arena, size, offset = data.arena, len(data.y), _midrange(data.y)
    p, low, high = (
        new_floats(arena, 2 * size),
        new_zeros(arena, 2 * size),
        new_zeros(arena, 2 * size),
    )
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
