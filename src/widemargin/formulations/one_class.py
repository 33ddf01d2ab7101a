"""Novelty detection as a `Problem`."""

from dataclasses import replace

import numpy as np

from widemargin.core.arrays import EPS, Floats
from widemargin.formulations.model import BinaryModel
from widemargin.formulations.start import filled_evenly
from widemargin.operators.base import Operator
from widemargin.solvers.qp.options import QPSettings
from widemargin.solvers.qp.problem import Problem
from widemargin.solvers.qp.solve import solve

# The offset stays under the lowest inlier's score by at least this share of tol.
CLEARANCE = 1e-7


def one_class(
    nu: float, operator: Operator, _targets: Floats, weights: Floats, settings: QPSettings
) -> BinaryModel:
    """min |w|^2 / 2 - ν W ρ + sum(weight * slack) with w.φ(x) >= ρ - slack; W is the total weight.

    The dual has 0 <= a <= weight and sum(a) = ν W. A row under its bound is an inlier, and the
    offset ρ goes just below the lowest of them, so that rounding cannot say otherwise.
    """
    start = filled_evenly(weights, nu * float(weights.sum()))
    # With rows centred on c, x.w is (x - c).(w - sum(a) c) + sum(a) (x - c).c and a constant.
    p = -start.sum() * operator.origin_products()
    problem = Problem(p, np.zeros(len(p)), weights, start, len(p))
    solution = solve(problem, operator, settings)
    a, g, inliers = solution.a, solution.g, solution.a < weights
    bias = float((g + solution.errors)[inliers].max()) if inliers.any() else solution.biases[0]
    bias += CLEARANCE * settings.tol + 4 * EPS * abs(bias)
    machine = BinaryModel.of(problem, replace(solution, biases=(bias,)), 1.0)
    constant = float(np.square(start.sum() * operator.origin).sum())
    certificate = replace(
        machine.certificate,
        primal=machine.certificate.primal - constant / 2,
        dual=machine.certificate.dual - constant / 2,
    )
    squared_norm = machine.squared_norm - 2 * float((a * p).sum()) + constant
    return replace(machine, certificate=certificate, squared_norm=squared_norm)
