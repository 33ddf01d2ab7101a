"""Fits one formulation to one training set: build the problem, solve it, and recover the model.

Three formulations can need a further solve. Each has its own function here.
"""

import math

from widemargin.core.arena import new_floats
from widemargin.core.arrays import Floats
from widemargin.core.blas import compensated_sum, extremes
from widemargin.core.jit import subroutine, unit
from widemargin.formulations.base import (
    C_SVC,
    EPSILON_SVR,
    NU_SVC,
    NU_SVR,
    ONE_CLASS,
    SPHERE,
    BinaryModel,
    Formulation,
    TrainingSet,
    model_of,
    squared_radius,
)
from widemargin.formulations.classification import soft_margin_problem
from widemargin.formulations.hulls import (
    hard_margin_model,
    hard_margin_problem,
    hull_distance,
    nu_margin_model,
    nu_margin_problem,
)
from widemargin.formulations.one_class import one_class_model, one_class_problem, sphere_problem
from widemargin.formulations.regression import (
    BOX_GROWTH,
    first_box,
    hard_tube_problem,
    needs_larger_box,
    nu_tube_problem,
    tube_model,
    tube_problem,
)
from widemargin.solvers.qp.iterate import LARGEST_IMBALANCE
from widemargin.solvers.qp.options import QPSettings, after_steps, with_least_margin, with_limits
from widemargin.solvers.qp.problem import (
    OPTIMAL,
    PRECISION_LIMIT,
    STALLED,
    Problem,
    Solution,
    WarmStart,
)
from widemargin.solvers.qp.solve import solve
from widemargin.solvers.qp.warm_start import cold_start, next_warm_start
from widemargin.solvers.stopping import NO_STEP_LIMIT
from widemargin.training.precision_limit import largest_resolvable_scale, more_usable_solution

# A C that is solved quickly, for a kernel with values up to 1.
QUICK_C = 10.0
# A model, and the point from which another fit on the same samples can start.
Fit = tuple[BinaryModel, WarmStart]


@unit
def fit(formulation: Formulation, data: TrainingSet, settings: QPSettings, start: WarmStart) -> Fit:
    kind, C, nu, epsilon = formulation
    if kind == C_SVC and math.inf > C:
        problem = soft_margin_problem(data, C)
        solution = _solve_with_c(problem, data, settings, start)
        model = model_of(problem, solution, C)
    elif kind == C_SVC:
        problem = hard_margin_problem(data)
        solution = solve(problem, data.matrix, settings, start)
        model = hard_margin_model(data, solution, hull_distance(data, problem, solution))
    elif kind == NU_SVC:
        problem = nu_margin_problem(data, nu)
        solution = solve(problem, data.matrix, _giving_up(data, settings), start)
        model = _usable_nu_margin_model(data, problem, solution, settings, nu)
    elif kind == ONE_CLASS or kind == SPHERE:
        problem = one_class_problem(data, nu) if kind == ONE_CLASS else sphere_problem(data, nu)
        solution = solve(problem, data.matrix, settings, start)
        model = one_class_model(data, problem, solution, settings.tol)
    elif kind == EPSILON_SVR and math.inf > C:
        problem = tube_problem(data, C, epsilon, data.weights)
        solution = _solve_with_c(problem, data, settings, start)
        model = tube_model(data, problem, solution, C)
    elif kind == EPSILON_SVR:
        return _hard_tube_model(data, epsilon, settings), start
    elif kind == NU_SVR:
        # A sample can hold both α and α*. Its coefficient then adds up both groups' violations.
        problem, tighter = (
            nu_tube_problem(data, C, nu),
            with_limits(settings, settings.tol / 2, settings.max_steps),
        )
        solution = _solve_with_c(problem, data, tighter, start)
        model = _nu_tube_model(data, problem, solution, settings, C)
    else:
        raise ValueError("There is no formulation of this kind.")
    return model, next_warm_start(problem, solution, start)


@subroutine
def _giving_up(data: TrainingSet, settings: QPSettings) -> QPSettings:
    """The settings for ν-SVC. A caller who gives `max_iter` has said how long to try."""
    least = settings.options.least_margin * (settings.max_steps == NO_STEP_LIMIT)
    return with_least_margin(settings, least * squared_radius(data) * extremes(data.weights)[0])


@subroutine
def _solve_with_c(
    problem: Problem, data: TrainingSet, settings: QPSettings, start: WarmStart
) -> Solution:
    """For a problem whose box and start are proportional to C."""
    solution = solve(problem, data.matrix, settings, start)
    if solution.status == PRECISION_LIMIT:
        return more_usable_solution(problem, data.matrix, settings, solution)
    return solution


@subroutine
def _usable_nu_margin_model(
    data: TrainingSet, problem: Problem, solution: Solution, settings: QPSettings, nu: float
) -> BinaryModel:
    """A ν can stand for a C beyond float64, or be given up. A smaller C then gives the model."""
    hulls = hull_distance(data, problem, solution)
    model = nu_margin_model(data, solution, hulls, nu)
    if (model.status == PRECISION_LIMIT or model.status == STALLED) and not hulls.has_clear_margin:
        C = largest_resolvable_scale(data.matrix, problem, settings.tol)
        if model.status == STALLED:
            C = min(C, QUICK_C / (squared_radius(data) * extremes(data.weights)[1]))
        soft, rest = soft_margin_problem(data, C), after_steps(settings, model.steps)
        usable = model_of(soft, _solve_with_c(soft, data, rest, cold_start(data.arena)), C)
        model.coefficients, model.intercept, model.C = usable.coefficients, usable.intercept, C
        model.squared_norm, model.steps = usable.squared_norm, model.steps + usable.steps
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
        plain = tube_model(data, tube, _solve_with_c(tube, data, rest, cold_start(data.arena)), C)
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
            return tube_model(
                data, hard_tube_problem(data, epsilon, math.inf, a), solution, math.inf
            )
