"""The hard margin and ν-SVC: both seek the nearest points of two classes' (reduced) convex hulls.

That problem is always bounded, so it ends whether or not the classes can be separated
(Bennett and Bredensteiner, "Duality and geometry in SVM classifiers", 2000).
"""

import math
from dataclasses import replace

import numpy as np

from widemargin.core.arrays import Floats
from widemargin.core.errors import NotSeparableError
from widemargin.formulations.classification import signs, soft_margin
from widemargin.formulations.model import BinaryModel
from widemargin.formulations.rescue import holdable_scale
from widemargin.formulations.start import filled_evenly
from widemargin.operators.base import Operator
from widemargin.solvers.qp.options import QPSettings
from widemargin.solvers.qp.problem import Problem, Solution
from widemargin.solvers.qp.solve import solve

# Hulls closer than this share of the data's radius count as touching.
TOUCHING = 1e-7
# A squared distance under that is believed while its own error is at most this many times as large.
BELIEVABLE = 100
# The radius is measured from the mean of this many rows.
CENTRE_ROWS = 32


def hard_margin(
    operator: Operator, weights: Floats, split: int, settings: QPSettings
) -> BinaryModel:
    """min |w|^2 / 2 with y f(x) >= 1. For the nearest points, w = 2 (u - v) / |u - v|^2."""
    y, start = signs(len(weights), split), np.zeros(len(weights))
    start[0], start[split] = 1, -1
    # Convex weights never pass 1, so this box only keeps the problem's bounds finite.
    hulls = _Hulls(operator, 2 * y, start, split, settings)
    if hulls.touch:
        raise NotSeparableError(
            np.abs(hulls.solution.a), (0, 1), math.sqrt(max(hulls.squared_gap, 0))
        )
    return hulls.machine(y, np.inf, weights)


def nu_margin(
    nu: float, operator: Operator, weights: Floats, split: int, settings: QPSettings
) -> BinaryModel:
    """min |w|^2 / 2 - ν W ρ + sum(weight * slack) with y f(x) >= ρ - slack; W is the total weight.

    In the dual each class has coefficients of at most their weights that sum to ν W / 2.
    """
    y, half = signs(len(weights), split), nu * float(weights.sum()) / 2
    start = y * np.concatenate([filled_evenly(part, half) for part in np.split(weights, [split])])
    hulls = _Hulls(operator, y * weights, start, split, settings)
    machine = hulls.machine(y, 1.0, weights)
    at_limit = machine.certificate.status == "precision_limit"
    if hulls.has_clear_margin or machine.certificate.optimal or not (at_limit or hulls.touch):
        return machine
    if hulls.touch:
        raise ValueError(
            f"nu={nu:g} is too small for this data: the classes overlap so much that the best "
            "solution has w = 0, and separates nothing. Raise nu, or use a more flexible kernel."
        )
    # This ν stands for a C beyond float64. The largest C within it gives a usable model.
    C = holdable_scale(operator, weights, settings.tol)
    stand_in = soft_margin(C, operator, weights, split, settings.after(machine.steps))
    return replace(stand_in, steps=machine.steps + stand_in.steps, certificate=machine.certificate)


def squared_radius(operator: Operator) -> float:
    """The largest |φ(x) - c|^2 in feature space, with c the mean of some rows."""
    everything = np.arange(operator.size)
    some = everything[:: operator.size // CENTRE_ROWS + 1].copy()
    products = operator.matvec(everything, some, np.full(len(some), 1 / len(some)))
    return max(float((operator.diagonal() - 2 * products).max() + products[some].mean()), 0.0)


class _Hulls:
    """Solves min |w|^2 / 2, with each a between 0 and its end, and each class's sum fixed."""

    def __init__(
        self, operator: Operator, ends: Floats, start: Floats, split: int, settings: QPSettings
    ) -> None:
        mass, radius = float(np.abs(start).sum()) / 2, squared_radius(operator)
        touching = TOUCHING**2 * radius
        # If the hulls meet, |w|^2 <= 2 * mass * violation. So this floor is enough to see that.
        bounds, floor = (np.minimum(ends, 0), np.maximum(ends, 0)), touching * mass / 2
        problem = Problem(np.zeros(len(ends)), *bounds, start, split, rescaled=True, floor=floor)
        self.solution = solution = solve(problem, operator, settings)
        self.squared_gap = -float((solution.a * solution.g).sum()) / mass**2
        noise = float((np.abs(solution.a) * solution.errors).sum()) / mass**2
        margin = (solution.biases[1] - solution.biases[0]) / 2
        believable = noise <= BELIEVABLE * touching or noise >= radius
        # An indefinite kernel has no distances, and there only the margin tells.
        finished = solution.status not in ("max_iter", "max_time")
        no_margin = finished and margin <= touching * mass
        vanishes = self.squared_gap <= touching if solution.convex else no_margin
        self.touch = vanishes and believable and not (solution.status == "optimal" and margin > 0)
        # Short of the optimum the margin can be negative, and a model still needs a scale.
        self._margin = margin if margin > 0 else mass * max(self.squared_gap, noise, 1e-300) / 2
        self.has_clear_margin = margin > 4 * (solution.violation + solution.rounding)

    def machine(self, y: Floats, bound: float, weights: Floats) -> BinaryModel:
        """Divided by its margin ρ, the solution is that of the soft margin with C = bound / ρ."""
        solution, margin = self.solution, self._margin
        scaled: Solution = replace(
            solution,
            a=solution.a / margin,
            g=y + solution.g / margin,
            biases=(sum(solution.biases) / 2 / margin,),
            violation=solution.violation / margin,
            rounding=solution.rounding / margin,
        )
        if solution.status == "optimal" and solution.biases[1] <= solution.biases[0]:
            scaled = replace(scaled, status="precision_limit")
        ends = y * (bound / margin * weights)
        problem = Problem(y, np.minimum(ends, 0), np.maximum(ends, 0), scaled.a, len(y))
        return BinaryModel.of(problem, scaled, bound / margin)
