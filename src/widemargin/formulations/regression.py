"""Regression as a `Problem`. A row has variables α >= 0 and -α* <= 0, whose sum is its a."""

import math
from dataclasses import replace

import numpy as np

from widemargin.core.arrays import Floats
from widemargin.formulations.hulls import BELIEVABLE, TOUCHING, squared_radius
from widemargin.formulations.model import BinaryModel
from widemargin.formulations.rescue import solve_usably
from widemargin.formulations.start import filled_evenly
from widemargin.operators.base import Operator
from widemargin.operators.subset import SubsetOperator
from widemargin.solvers.qp.options import QPSettings
from widemargin.solvers.qp.problem import Problem, Solution
from widemargin.solvers.qp.solve import solve

# The hard tube's box grows by this factor whenever a coefficient reaches it.
BOX_GROWTH = 100


def soft_tube(
    C: float, epsilon: float, operator: Operator, y: Floats, weights: Floats, settings: QPSettings
) -> BinaryModel:
    """min |w|^2 / 2 + C sum(weight * max(0, |y - f(x)| - ε)). The dual has p = (y - ε, y + ε)."""
    problem = _problem(y, epsilon, C * weights)
    return _machine(problem, solve_usably(problem, _twice(operator), settings), C, y)


def nu_tube(
    C: float, nu: float, operator: Operator, y: Floats, weights: Floats, settings: QPSettings
) -> BinaryModel:
    """The same plus C ν W ε, with ε free and W the total weight. α and α* each sum to C ν W / 2."""
    half = filled_evenly(C * weights, C * nu * float(weights.sum()) / 2)
    problem = replace(
        _problem(y, 0, C * weights), start=np.concatenate([half, -half]), split=len(y)
    )
    # Where ε is 0 a row can hold both α and α*. Netting them joins the two groups' violations.
    solution = solve_usably(problem, _twice(operator), replace(settings, tol=settings.tol / 2))
    if np.minimum(solution.a[: len(y)], -solution.a[len(y) :]).any():
        # Such a row's α and α* can dwarf their difference, so solve the plain problem for ε = 0.
        plain = soft_tube(C, 0, operator, y, weights, settings.after(solution.steps))
        if np.abs(plain.coefficients).sum() <= 2 * half.sum() and plain.certificate.optimal:
            return replace(plain, steps=solution.steps + plain.steps)
    return _machine(problem, solution, C, y)


def hard_tube(
    epsilon: float, operator: Operator, y: Floats, weights: Floats, settings: QPSettings
) -> BinaryModel:
    """min |w|^2 / 2 with |y - f(x)| <= ε.

    Its dual is unbounded where no tube exists, so it is solved within a box. A solution that
    touches no side is the true one. One that does proves that any tube has |w| >= p'a / |Σ a φ|.
    """
    spread, radius = float(np.ptp(y)), squared_radius(operator)
    steepest = spread / (TOUCHING * math.sqrt(radius)) if radius else 0.0
    box, start, steps = BOX_GROWTH * (spread or 1.0) / (radius or 1.0), np.zeros(2 * len(y)), 0
    while True:
        problem = replace(_problem(y, epsilon, np.full(len(y), box)), start=start)
        solution = solve(problem, _twice(operator), settings.after(steps))
        a, steps = solution.a, steps + solution.steps
        squared_norm = (a * (problem.p - solution.g) + np.abs(a) * solution.errors).sum()
        boxed_in = np.abs(a).max() >= box
        # Where float64 can go no further, its own noise in |w| must not hide the evidence.
        limit = steepest / BELIEVABLE if solution.status == "precision_limit" else steepest
        if boxed_in and (a * problem.p).sum() > limit * math.sqrt(max(squared_norm, 0)):
            raise no_tube_error(epsilon)
        if not boxed_in or solution.status != "optimal":
            problem = _problem(y, epsilon, np.full(len(y), np.inf))
            return _machine(problem, replace(solution, steps=steps), np.inf, y)
        box, start = BOX_GROWTH * box, a


def no_tube_error(epsilon: float, reason: str = "") -> ValueError:
    return ValueError(
        f"No function of this kernel stays within epsilon={epsilon:g} of every target{reason}, so "
        "C=inf has no solution. Use a finite C, such as C=1, or a larger epsilon."
    )


def _level(y: Floats) -> float:
    """Targets are solved for less this, so that an offset costs them no digits."""
    return float(y.min() / 2 + y.max() / 2)


def _problem(y: Floats, epsilon: float, limits: Floats) -> Problem:
    centred, zeros = y - _level(y), np.zeros(len(y))
    p = np.concatenate([centred - epsilon, centred + epsilon])
    low, high = np.concatenate([zeros, -limits]), np.concatenate([limits, zeros])
    return Problem(p, low, high, np.zeros(len(p)), len(p))


def _twice(operator: Operator) -> Operator:
    return SubsetOperator(operator, np.tile(np.arange(operator.size), 2))


def _machine(problem: Problem, solution: Solution, C: float, y: Floats) -> BinaryModel:
    machine = BinaryModel.of(problem, solution, C)
    coefficients = solution.a[: len(y)] + solution.a[len(y) :]
    return replace(machine, coefficients=coefficients, intercept=machine.intercept + _level(y))
