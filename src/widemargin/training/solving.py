"""Fits one formulation to one training set: build the problem, solve it, and recover the model.

Three formulations can need a further solve. Each has its own function here.
"""

from collections.abc import Iterable, Iterator
from dataclasses import replace

import numpy as np

from widemargin.formulations.base import BinaryModel, Formulation, TrainingSet
from widemargin.formulations.classification import SoftMargin
from widemargin.formulations.hulls import HullDistance, NuMargin
from widemargin.formulations.regression import HardTube, NuTube, SoftTube
from widemargin.solvers.qp.options import QPSettings
from widemargin.solvers.qp.problem import Problem, Solution, WarmStart
from widemargin.solvers.qp.solve import solve
from widemargin.training.precision_limit import largest_resolvable_scale, more_usable_solution

# A model, and the point from which another fit on the same samples can start.
Fit = tuple[BinaryModel, WarmStart | None]


def fit_path(
    path: Iterable[Formulation],
    data: TrainingSet,
    settings: QPSettings,
    warm_start: WarmStart | None,
) -> Iterator[BinaryModel]:
    """Yield a model for each formulation on a regularisation path, each started from the last."""
    for formulation in path:
        model, warm_start = fit(formulation, data, settings, warm_start)
        yield model


def fit(
    formulation: Formulation,
    data: TrainingSet,
    settings: QPSettings,
    warm_start: WarmStart | None = None,
) -> Fit:
    if isinstance(formulation, NuMargin):
        return _fit_nu_margin(formulation, data, settings, warm_start)
    if isinstance(formulation, NuTube):
        return _fit_nu_tube(formulation, data, settings, warm_start)
    if isinstance(formulation, HardTube):
        return _fit_hard_tube(formulation, data, settings), warm_start
    problem, solution = _build_and_solve(formulation, data, settings, warm_start)
    return formulation.recover(data, problem, solution), solution.warm_start


def _build_and_solve(
    formulation: Formulation, data: TrainingSet, settings: QPSettings, warm_start: WarmStart | None
) -> tuple[Problem, Solution]:
    problem, operator = formulation.build(data), formulation.kernel_matrix(data)
    solution = solve(problem, operator, settings, warm_start)
    if solution.status == "precision_limit" and formulation.scales_with_c:
        solution = more_usable_solution(problem, operator, settings, solution)
    return problem, solution


def _fit_nu_margin(
    formulation: NuMargin, data: TrainingSet, settings: QPSettings, warm_start: WarmStart | None
) -> Fit:
    """A ν can stand for a C beyond float64. Then the largest C within it gives a usable model."""
    problem, solution = _build_and_solve(formulation, data, settings, warm_start)
    model = formulation.recover(data, problem, solution)
    is_at_limit = model.certificate.status == "precision_limit"
    if is_at_limit and not HullDistance(data, problem, solution).has_clear_margin:
        C = largest_resolvable_scale(data.operator, data.weights, settings.tol)
        usable = fit(SoftMargin(C), data, settings.after_steps(model.steps))[0]
        model = replace(usable, steps=model.steps + usable.steps, certificate=model.certificate)
    return model, solution.warm_start


def _fit_nu_tube(
    formulation: NuTube, data: TrainingSet, settings: QPSettings, warm_start: WarmStart | None
) -> Fit:
    """Where the best ε is 0, a sample can hold both α and α*.

    Its coefficient is their difference, which adds up the violations of the two groups, so each is
    solved to half of `tol`. They can also dwarf their difference, so ε-SVR with ε = 0 is preferred.
    """
    tighter = replace(settings, tol=settings.tol / 2)
    problem, solution = _build_and_solve(formulation, data, tighter, warm_start)
    alpha, minus_alpha_star = np.split(solution.a, 2)
    if np.minimum(alpha, -minus_alpha_star).any():
        plain = fit(SoftTube(formulation.C, 0), data, settings.after_steps(solution.steps))[0]
        largest_sum = 2 * problem.start[: problem.split].sum()
        if np.abs(plain.coefficients).sum() <= largest_sum and plain.certificate.optimal:
            return replace(plain, steps=solution.steps + plain.steps), solution.warm_start
    return formulation.recover(data, problem, solution), solution.warm_start


def _fit_hard_tube(formulation: HardTube, data: TrainingSet, settings: QPSettings) -> BinaryModel:
    """Solve in ever larger boxes, until the solution lies inside or no tube can exist."""
    problem, steps = formulation.build(data), 0
    while True:
        solution = solve(problem, formulation.kernel_matrix(data), settings.after_steps(steps))
        steps += solution.steps
        larger = formulation.in_larger_box(data, problem, solution)
        if larger is None:
            return formulation.recover(data, problem, replace(solution, steps=steps))
        problem = larger
