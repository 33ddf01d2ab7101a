"""The hard margin and ν-SVC: both seek the nearest points of two classes' (reduced) convex hulls.

That problem is min |w|^2 / 2 with w = sum(a φ(x)), where each class's a has a fixed sum. It is
always bounded, so it ends whether or not the classes can be separated (Bennett and Bredensteiner,
"Duality and geometry in SVM classifiers", 2000). Its solution, divided by its margin ρ, is that of
a soft margin.
"""

import math
from dataclasses import dataclass, replace

import numpy as np

from widemargin.core.arrays import Floats
from widemargin.core.errors import NotSeparableError
from widemargin.formulations.base import BinaryModel, Formulation, TrainingSet
from widemargin.formulations.classification import signed_box
from widemargin.formulations.feasible import vertex_with_sum
from widemargin.solvers.qp.problem import Problem, Solution

# Hulls closer than this share of the data's radius count as touching.
TOUCHING = 1e-7
# A squared distance under that is believed while its own error is at most this many times as large.
BELIEVABLE = 100


@dataclass(frozen=True)
class HardMargin(Formulation):
    """min |w|^2 / 2, with y f(x) >= 1. For nearest points u and v, w = 2 (u - v) / |u - v|^2."""

    def build(self, data: TrainingSet) -> Problem:
        start = np.zeros(len(data.y))
        start[0], start[data.n_positive] = 1, -1
        # Convex weights never pass 1, so a limit of 2 only keeps the problem's bounds finite.
        return _nearest_points_problem(data, 2.0, start)

    def recover(self, data: TrainingSet, problem: Problem, solution: Solution) -> BinaryModel:
        hulls = HullDistance(data, problem, solution)
        if hulls.touch:
            distance = math.sqrt(max(hulls.squared_distance, 0))
            raise NotSeparableError(np.abs(solution.a), (0, 1), distance)
        return _rescaled_model(data, solution, hulls.margin, np.inf)


@dataclass(frozen=True)
class NuMargin(Formulation):
    """min |w|^2 / 2 - ν W ρ + sum(weight * slack), with y f(x) >= ρ - slack and slack >= 0.

    W is the total weight. In the dual, each class has 0 <= α <= weight and sum(α) = ν W / 2
    (Schölkopf, Smola, Williamson and Bartlett, "New support vector algorithms", 2000).
    """

    nu: float

    def build(self, data: TrainingSet) -> Problem:
        class_sum = self.nu * float(data.weights.sum()) / 2
        by_class = np.split(data.weights, [data.n_positive])
        alpha = np.concatenate([vertex_with_sum(limits, class_sum) for limits in by_class])
        return _nearest_points_problem(data, data.weights, data.y * alpha)

    def recover(self, data: TrainingSet, problem: Problem, solution: Solution) -> BinaryModel:
        hulls = HullDistance(data, problem, solution)
        model = _rescaled_model(data, solution, hulls.margin, 1.0)
        if hulls.touch and not (hulls.has_clear_margin or model.certificate.optimal):
            raise ValueError(
                f"nu={self.nu:g} is too small for this data: the classes overlap so much that the "
                "best solution has w = 0, and separates nothing. Raise nu, or use a more flexible "
                "kernel."
            )
        return model


def _nearest_points_problem(data: TrainingSet, limits: Floats | float, start: Floats) -> Problem:
    """Each class is a group, whose sum is that of `start`."""
    low, high = signed_box(data.y, limits)
    # If the hulls meet, |w|^2 <= 2 * class_sum * violation. So this floor is enough to see that.
    floor = TOUCHING**2 * data.squared_radius * _class_sum(start) / 2
    p = np.zeros(len(start))
    return Problem(p, low, high, start, data.n_positive, rescaled=True, floor=floor)


def _class_sum(a: Floats) -> float:
    return float(np.abs(a).sum()) / 2


class HullDistance:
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

    def __init__(self, data: TrainingSet, problem: Problem, solution: Solution) -> None:
        class_sum, touching = _class_sum(problem.start), TOUCHING**2 * data.squared_radius
        self.squared_distance = -float((solution.a * solution.g).sum()) / class_sum**2
        error = float((np.abs(solution.a) * solution.errors).sum()) / class_sum**2
        margin = (solution.biases[1] - solution.biases[0]) / 2
        if solution.convex:
            vanishes = self.squared_distance <= touching
        else:  # an indefinite kernel has no distances, and there only the margin tells
            has_finished = solution.status not in ("max_iter", "max_time")
            vanishes = has_finished and margin <= touching * class_sum
        is_believable = error <= BELIEVABLE * touching or error >= data.squared_radius
        is_separated = solution.status == "optimal" and margin > 0
        self.touch = vanishes and is_believable and not is_separated
        estimate = class_sum * max(self.squared_distance, error, 1e-300) / 2
        self.margin = margin if margin > 0 else estimate
        self.has_clear_margin = margin > 4 * (solution.violation + solution.rounding)


def _rescaled_model(
    data: TrainingSet, solution: Solution, margin: float, limit: float
) -> BinaryModel:
    """Divided by its margin ρ, the solution is that of the soft margin with C = limit / ρ."""
    scaled = replace(
        solution,
        a=solution.a / margin,
        g=data.y + solution.g / margin,
        biases=(sum(solution.biases) / 2 / margin,),
        violation=solution.violation / margin,
        rounding=solution.rounding / margin,
    )
    if solution.status == "optimal" and solution.biases[1] <= solution.biases[0]:
        scaled = replace(scaled, status="precision_limit")
    C = limit / margin
    low, high = signed_box(data.y, C * data.weights)
    return BinaryModel.of(Problem(data.y, low, high, scaled.a, len(data.y)), scaled, C)
