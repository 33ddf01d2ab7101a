"""The one-class SVM (Schölkopf and others, "Estimating the support of a high-dimensional
distribution", 2001), and the smallest enclosing sphere (Tax and Duin, "Support vector data
description", 2004)."""

import math

from widemargin.core.arena import new_floats, new_zeros
from widemargin.core.arrays import EPS, Floats
from widemargin.core.blas import compensated_sum, extremes
from widemargin.core.jit import inlined, subroutine, unit
from widemargin.formulations.base import (
    BinaryModel,
    Fit,
    Hyperparameters,
    TrainingSet,
    model_of,
    put_vertex_with_sum,
)
from widemargin.operators.matrix import diagonal_entry
from widemargin.solvers.qp.options import QPSettings
from widemargin.solvers.qp.problem import MAX_ITER, MAX_TIME, Problem, Solution, WarmStart
from widemargin.solvers.qp.solve import solve
from widemargin.solvers.qp.warm_start import next_warm_start

# The offset stays under the lowest inlier's score by at least this share of tol.
CLEARANCE = 1e-7
# Halving an interval this often leaves nothing of it in float64.
BISECTIONS = 60


@unit
def fit_one_class(
    hyper: Hyperparameters, data: TrainingSet, settings: QPSettings, start: WarmStart
) -> Fit:
    return _fit(one_class_problem(data, hyper.nu), data, settings, start)


@unit
def fit_sphere(
    hyper: Hyperparameters, data: TrainingSet, settings: QPSettings, start: WarmStart
) -> Fit:
    return _fit(sphere_problem(data, hyper.nu), data, settings, start)


@subroutine
def _fit(problem: Problem, data: TrainingSet, settings: QPSettings, start: WarmStart) -> Fit:
    solution = solve(problem, data.matrix, settings, start)
    model = one_class_model(data, problem, solution, settings.tol)
    return model, next_warm_start(problem, solution, start)


@subroutine
def one_class_problem(data: TrainingSet, nu: float) -> Problem:
    """min |w|^2 / 2 - ν W ρ + sum(weight * slack), with w.φ(x) >= ρ - slack and slack >= 0.

    W is the total weight. The dual has 0 <= a <= weight and sum(a) = ν W.

    For the linear kernel on rows centred on c, w = sum(a (x - c)) + sum(a) c. So |w|^2 / 2 gains a
    linear term, which is p, and a constant.
    """
    arena, size, kernel = data.arena, len(data.y), data.matrix.kernel
    start, p = new_floats(arena, size), new_zeros(arena, size)
    put_vertex_with_sum(arena, data.weights, nu * compensated_sum(data.weights), start)
    total, with_origin = compensated_sum(start), kernel.shared.origin_products
    for at in range(size if len(with_origin) else 0):
        p[at] = -total * with_origin[kernel.samples[data.matrix.samples[at]]]
    return Problem(p, new_zeros(arena, size), data.weights, start, size, False, 0.0)


@subroutine
def sphere_problem(data: TrainingSet, nu: float) -> Problem:
    """min R^2 + sum(weight * slack) / (ν W), with |φ(x) - c|^2 <= R^2 + slack and slack >= 0.

    With c = w / (ν W), and times (ν W)^2 / 2, that is the one-class problem with the constraints
    w.φ(x) >= ρ + ν W K(x, x) / 2 - slack. So p gains that term.

    The sphere does not depend on the origin. So for centred rows, the problem and its model are
    simply those of the centred rows.
    """
    problem = one_class_problem(data, nu)
    total = compensated_sum(problem.start)
    for at in range(len(problem.p)):
        problem.p[at] = total * diagonal_entry(data.matrix, at) / 2
    return problem


@subroutine
def one_class_model(
    data: TrainingSet, problem: Problem, solution: Solution, tol: float
) -> BinaryModel:
    if solution.status == MAX_ITER or solution.status == MAX_TIME:
        intercept = _quantile(solution.g, data.weights, compensated_sum(problem.start))
    else:
        intercept = _intercept(data, solution, tol)
    solution.biases = intercept, intercept
    model = model_of(problem, solution, 1.0)
    kernel, total = data.matrix.kernel, compensated_sum(problem.start)
    with_origin = kernel.shared.origin_products
    constant = total**2 * kernel.shared.origin_squared_norm
    model.primal -= constant / 2
    model.dual -= constant / 2
    for at in range(len(problem.p) if len(with_origin) else 0):
        constant += (
            2 * solution.a[at] * total * with_origin[kernel.samples[data.matrix.samples[at]]]
        )
    model.squared_norm += constant
    return model


@inlined
def _intercept(data: TrainingSet, solution: Solution, tol: float) -> float:
    """-ρ. A sample with a under its bound is an inlier, and rounding must not say otherwise.

    So ρ goes just below the lowest score among them.
    """
    intercept = -math.inf
    for at in range(len(data.y)):
        if solution.a[at] < data.weights[at]:
            intercept = max(intercept, solution.g[at] + solution.errors[at])
    intercept = intercept if intercept > -math.inf else solution.biases[0]
    return intercept + (CLEARANCE * tol + 4 * EPS * abs(intercept))


@inlined
def _quantile(g: Floats, weights: Floats, most_weight: float) -> float:
    """The least intercept that leaves at most this weight on outliers, whose g is above it.

    Short of the optimum a says little about which samples are inliers. This is the best for its w.
    """
    low, high = extremes(g)
    for _ in range(BISECTIONS):
        middle, above = (low + high) / 2, 0.0
        for at in range(len(g)):
            above += weights[at] * (g[at] > middle)
        low, high = (middle, high) if above > most_weight else (low, middle)
    return high
