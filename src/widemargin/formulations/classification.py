"""C-SVC (Cortes and Vapnik, "Support-vector networks", 1995), its hard margin, and ν-SVC.

The last two are solved as nearest points, in `hulls.py`, and then rescaled to a soft margin.
"""

import math

from widemargin.core.arena import new_zeros
from widemargin.core.blas import extremes
from widemargin.core.jit import subroutine, unit
from widemargin.formulations.base import (
    BinaryModel,
    Fit,
    Hyperparameters,
    TrainingSet,
    model_of,
    signed_box,
    squared_radius,
)
from widemargin.formulations.hulls import (
    hard_margin_problem,
    hull_distance,
    nu_margin_problem,
    refuse_hard_margin,
    refuse_nu,
    rescaled_solution,
)
from widemargin.formulations.precision_limit import largest_resolvable_scale, solve_with_c
from widemargin.solvers.qp.options import QPSettings, after_steps, with_least_margin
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

# A C that is solved quickly, for a kernel with values up to 1.
QUICK_C = 10.0


@unit
def fit_c_svc(
    hyper: Hyperparameters, data: TrainingSet, settings: QPSettings, start: WarmStart
) -> Fit:
    if math.isinf(hyper.C):
        return _fit_hard_margin(data, settings, start)
    problem = soft_margin_problem(data, hyper.C)
    # This is `solve`, which is tried again in a smaller box if float64 cannot resolve this C.
    solution = solve_with_c(problem, data.matrix, settings, start)
    return model_of(problem, solution, hyper.C), next_warm_start(problem, solution, start)


@subroutine
def soft_margin_problem(data: TrainingSet, C: float) -> Problem:
    """min |w|^2 / 2 + C sum(weight * slack), with y f(x) >= 1 - slack and slack >= 0.

    In the signed coefficients a = y α, the dual has p = y, 0 <= y a <= C weight and sum(a) = 0.
    Its solution is the model as it stands.
    """
    n_samples, (low, high) = len(data.y), signed_box(data, C, data.weights)
    return Problem(data.y, low, high, new_zeros(data.arena, n_samples), n_samples, False, 0.0)


@subroutine
def _fit_hard_margin(data: TrainingSet, settings: QPSettings, start: WarmStart) -> Fit:
    problem = hard_margin_problem(data)
    solution = solve(problem, data.matrix, settings, start)
    hulls = hull_distance(data, problem, solution)
    if hulls.touch:
        refuse_hard_margin(data, solution, hulls)
    model = _rescaled_model(data, solution, hulls.margin, math.inf)
    return model, next_warm_start(problem, solution, start)


@unit
def fit_nu_svc(
    hyper: Hyperparameters, data: TrainingSet, settings: QPSettings, start: WarmStart
) -> Fit:
    problem = nu_margin_problem(data, hyper.nu)
    solution = solve(problem, data.matrix, _giving_up(data, settings), start)
    hulls = hull_distance(data, problem, solution)
    model = _rescaled_model(data, solution, hulls.margin, 1.0)
    if not (hulls.has_clear_margin or model.status == OPTIMAL):
        if hulls.touch:
            refuse_nu(hyper.nu)
        if model.status == PRECISION_LIMIT or model.status == STALLED:
            _take_smaller_c(data, problem, settings, model)
    return model, next_warm_start(problem, solution, start)


@subroutine
def _rescaled_model(
    data: TrainingSet, solution: Solution, margin: float, limit: float
) -> BinaryModel:
    """Divided by its margin ρ, a solution with α <= limit is the soft margin of C = limit / ρ."""
    C = limit / margin
    return model_of(soft_margin_problem(data, C), rescaled_solution(data, solution, margin), C)


@subroutine
def _giving_up(data: TrainingSet, settings: QPSettings) -> QPSettings:
    """The settings for ν-SVC. A caller who gives `max_iter` has said how long to try."""
    least = settings.options.least_margin * (settings.max_steps == NO_STEP_LIMIT)
    return with_least_margin(settings, least * squared_radius(data) * extremes(data.weights)[0])


@subroutine
def _take_smaller_c(
    data: TrainingSet, problem: Problem, settings: QPSettings, model: BinaryModel
) -> None:
    """A ν can stand for a C beyond float64, or be given up. A smaller C then gives the model.

    The certificate stays that of the ν-SVC.
    """
    C = largest_resolvable_scale(data.matrix, problem, settings.tol)
    if model.status == STALLED:
        C = min(C, QUICK_C / (squared_radius(data) * extremes(data.weights)[1]))
    soft, rest = soft_margin_problem(data, C), after_steps(settings, model.steps)
    usable = model_of(soft, solve_with_c(soft, data.matrix, rest, cold_start(data.arena)), C)
    model.coefficients, model.intercept, model.C = usable.coefficients, usable.intercept, C
    model.squared_norm, model.steps = usable.squared_norm, model.steps + usable.steps
