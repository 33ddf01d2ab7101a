"""The hard margin and ν-SVC: both seek the nearest points of two classes' (reduced) convex hulls.

That problem is min |w|^2 / 2 with w = sum(a φ(x)), where each class's a has a fixed sum. It is
always bounded, so it ends whether or not the classes can be separated (Bennett and Bredensteiner,
"Duality and geometry in SVM classifiers", 2000). Its solution, divided by its margin ρ, is that of
a soft margin.
"""

import math
from typing import NamedTuple

import numpy as np

from widemargin.core.arena import fill, new_floats, new_zeros, nonzero, taken
from widemargin.core.arrays import Floats, Indices
from widemargin.core.blas import compensated_sum
from widemargin.core.errors import NotSeparableError
from widemargin.core.jit import callback, inlined, subroutine
from widemargin.formulations.base import (
    TrainingSet,
    put_vertex_with_sum,
    signed_box,
    squared_radius,
)
from widemargin.operators.requests import TaskOperators, request_definiteness
from widemargin.operators.task_kernel import operators_of
from widemargin.solvers.qp.problem import (
    MAX_ITER,
    MAX_TIME,
    OPTIMAL,
    PRECISION_LIMIT,
    Problem,
    Solution,
    has_sampled_gradient,
)

# Hulls closer than this share of the data's radius count as touching.
TOUCHING = 1e-7
# A squared distance under that is believed while its own error is at most this many times as large.
BELIEVABLE = 100


class HullDistance(NamedTuple):
    """What a solution of the nearest-points problem shows.

    Attributes
    ----------
    squared_distance : float
        Between the two points, in the kernel's feature space.
    touch : bool
        Whether the hulls meet, so that no margin exists.
    margin : float
        ρ. Short of the optimum the true one can be negative, and then this is an estimate above 0.
    has_clear_margin : bool
        Whether ρ is well above its own uncertainty.
    """

    squared_distance: float
    touch: bool
    margin: float
    has_clear_margin: bool


@subroutine
def hard_margin_problem(data: TrainingSet) -> Problem:
    """min |w|^2 / 2, with y f(x) >= 1. For nearest points u and v, w = 2 (u - v) / |u - v|^2."""
    start, limits = new_zeros(data.arena, len(data.y)), new_floats(data.arena, len(data.y))
    start[0], start[data.n_positive] = 1, -1
    # Convex weights never pass 1, so a limit of 2 only keeps the problem's bounds finite.
    fill(limits, 2)
    return _nearest_points_problem(data, limits, start)


@subroutine
def refuse_hard_margin(data: TrainingSet, solution: Solution, hulls: HullDistance) -> None:
    """Raise `NotSeparableError`, for hulls that touch."""
    kernel, distance = data.matrix.kernel, math.sqrt(max(hulls.squared_distance, 0.0))
    samples = taken(data.arena, kernel.samples, data.matrix.samples)
    _raise_not_separable(kernel.operators, samples, solution.a, distance)


@callback
def _raise_not_separable(
    operators: TaskOperators, samples: Indices, a: Floats, distance: float
) -> None:
    """The error's weights are on the samples of the whole table, and it knows no labels yet."""
    weights = np.bincount(samples, np.abs(a), operators.whole.size).astype(np.float64)
    raise NotSeparableError(weights, (0, 1), distance)


@subroutine
def nu_margin_problem(data: TrainingSet, nu: float) -> Problem:
    """min |w|^2 / 2 - ν W ρ + sum(weight * slack), with y f(x) >= ρ - slack and slack >= 0.

    W is the total weight. In the dual, each class has 0 <= α <= weight and sum(α) = ν W / 2
    (Schölkopf, Smola, Williamson and Bartlett, "New support vector algorithms", 2000).
    """
    arena, weights, split = data.arena, data.weights, data.n_positive
    class_sum, start = nu * compensated_sum(weights) / 2, new_floats(arena, len(weights))
    put_vertex_with_sum(arena, weights[:split], class_sum, start[:split])
    put_vertex_with_sum(arena, weights[split:], class_sum, start[split:])
    for at in range(split, len(start)):
        start[at] = -start[at]
    return _nearest_points_problem(data, weights, start)


@callback
def refuse_nu(nu: float) -> None:
    raise ValueError(
        f"nu={nu:g} is too small for this data: the classes overlap so much that the best solution "
        "has w = 0, and separates nothing. Raise nu, or use a more flexible kernel."
    )


@subroutine
def _nearest_points_problem(data: TrainingSet, limits: Floats, start: Floats) -> Problem:
    """Each class is a group, whose sum is that of `start`."""
    (low, high), split = signed_box(data, 1.0, limits), data.n_positive
    # If the hulls meet, |w|^2 <= 2 * class_sum * violation. So this floor is enough to see that.
    floor = TOUCHING**2 * squared_radius(data) * compensated_sum(start[:split]) / 2
    return Problem(new_zeros(data.arena, len(start)), low, high, start, split, True, floor)


@subroutine
def hull_distance(data: TrainingSet, problem: Problem, solution: Solution) -> HullDistance:
    class_sum, radius = compensated_sum(problem.start[: problem.split]), squared_radius(data)
    squared_distance = error = 0.0
    for at in range(len(problem.p)):
        squared_distance -= solution.a[at] / class_sum * (solution.g[at] / class_sum)
        error += abs(solution.a[at]) / class_sum * (solution.errors[at] / class_sum)
    margin, touching = (solution.biases[1] - solution.biases[0]) / 2, TOUCHING**2 * radius
    is_believable = error <= BELIEVABLE * touching or error >= radius
    if has_sampled_gradient(solution):
        is_believable, error = False, abs(squared_distance)
    touch = is_believable and not (solution.status == OPTIMAL and margin > 0)
    if touch and _looks_convex(data, solution.a):
        touch = squared_distance <= touching
    elif touch:  # an indefinite kernel has no distances, and there only the margin tells
        has_finished = solution.status != MAX_ITER and solution.status != MAX_TIME
        touch = has_finished and margin <= touching * class_sum
    is_clear = margin > 4 * (solution.violation + solution.rounding)
    estimate = class_sum * max(squared_distance, error, 1e-300) / 2
    return HullDistance(squared_distance, touch, margin if margin > 0 else estimate, is_clear)


@inlined
def _looks_convex(data: TrainingSet, a: Floats) -> bool:
    support = taken(data.arena, data.matrix.samples, nonzero(data.arena, a))
    return request_definiteness(operators_of(data.matrix.kernel), support)


@subroutine
def rescaled_solution(data: TrainingSet, solution: Solution, margin: float) -> Solution:
    """The solution divided by its margin ρ, with the gradient of a soft margin's problem."""
    arena, (first, second), status = data.arena, solution.biases, solution.status
    a, g = new_floats(arena, len(data.y)), new_floats(arena, len(data.y))
    for at in range(len(a)):
        a[at], g[at] = solution.a[at] / margin, data.y[at] + solution.g[at] / margin
    bias = (first + second) / 2 / margin
    return Solution(
        arena,
        a,
        g,
        solution.errors,
        biases=(bias, bias),
        violation=solution.violation / margin,
        rounding=solution.rounding / margin,
        status=PRECISION_LIMIT if status == OPTIMAL and second <= first else status,
        steps=solution.steps,
    )
