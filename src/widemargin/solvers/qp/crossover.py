"""Crossover: from the interior-point method's solution to a point with few free variables.

At an interior point no variable is on a bound, so every row would be a support vector. Crossover
puts on its bound each variable that is converging to one, and restores the sums. The result is
near a vertex, and the active-set Newton method finishes from it.
"""

from dataclasses import replace

import numpy as np

from widemargin.core.arrays import Floats, Floats2D, Indices
from widemargin.core.jit import callback
from widemargin.core.threads import one_blas_thread
from widemargin.solvers.qp.interior_point import InteriorStep, coefficients, interior_points
from widemargin.solvers.qp.options import DEFAULT_OPTIONS, QPOptions
from widemargin.solvers.qp.problem import Problem
from widemargin.solvers.qp.warm_start import add_to_sum
from widemargin.solvers.stopping import Stopping


@callback
def request_interior_point(
    problem: Problem,
    factor: Floats2D,
    stopping: Stopping,
    max_steps: int,
    options: QPOptions,
    a: Floats,
) -> tuple[bool, int]:
    """Write the vertex into `a`. Return whether the method worked, and the steps that it took.

    It runs in Python, because all its work is NumPy's and LAPACK's.
    """
    stopping = replace(stopping, max_steps=max_steps)
    vertex, steps = interior_point_vertex(problem, factor, stopping, 0, options)
    if vertex is not None:
        a[:] = vertex
    return vertex is not None, steps


def interior_point_vertex(
    problem: Problem,
    factor: Floats,
    stopping: Stopping,
    steps: int,
    options: QPOptions = DEFAULT_OPTIONS,
) -> tuple[Floats | None, int]:
    """Run the interior-point method on K = F F', and cross over to a nearly optimal feasible a.

    `factor` is F, of shape (n_variables, rank). Returns a, or None if a limit was reached or the
    method broke down early; and `steps` with this method's steps added.
    """
    rank = factor.shape[1]
    last = None
    with one_blas_thread(), np.errstate(all="ignore"):
        for last in interior_points(problem, factor, options):
            steps += 1
            if stopping.limit_reached(steps):
                return None, steps
            if _is_ready_for_crossover(problem, last, rank, options.crossover_gap):
                break
    # A point at which rounding ended the method will do, if it has half of the digits.
    if last is None or last.infeasibility > options.crossover_gap**0.5:
        return None, steps
    return crossover(problem, last, options.degeneracy_factor * (rank + 2)), steps


def _is_ready_for_crossover(problem: Problem, step: InteriorStep, rank: int, tol: float) -> bool:
    """Whether the relative duality gap and the infeasibility are both under `tol`."""
    w = step.point.u[:rank]
    a = coefficients(problem, step.point)
    objective_scale = w @ w + abs(problem.p @ a) + problem.floor * np.abs(a).sum()
    return bool(max(step.point.gap / objective_scale, step.infeasibility) < tol)


def crossover(problem: Problem, step: InteriorStep, max_free: int) -> Floats:
    """A feasible a near an interior point, with the variables that tend to a bound put on it.

    Of each slack and its multiplier, the affine-scaling direction takes one to zero. So a variable
    goes to a bound if that direction would more than halve its slack, a test that needs no scale.
    If more than `max_free` stay free, the optimum is a whole face, and they go to bounds too.
    """
    point, low, high = step.point, problem.low, problem.high
    at_low, at_high = step.affine.slacks < -point.slacks / 2
    a = np.where(at_low, low, np.where(at_high, high, coefficients(problem, point)))
    is_free = ~(at_low | at_high)
    is_degenerate = np.count_nonzero(is_free) > max_free
    # Moving a variable changes the objective least where its multipliers are smallest.
    order = np.argsort(point.multipliers.sum(axis=0))
    for span in problem.spans:
        members = order[(order >= span.start) & (order < span.stop)]
        if is_degenerate:
            _round_to_bounds(a, problem, members[is_free[members]])
        add_to_sum(a, problem, members, problem.start[span].sum() - a[span].sum())
    return a


def _round_to_bounds(a: Floats, problem: Problem, free: Indices) -> None:
    """Put each of a[free] on a bound, passing its change to the next so that the sum is near."""
    remainder = 0.0
    for at in np.sort(free):
        wanted = a[at] + remainder
        low, high = problem.low[at], problem.high[at]
        a[at] = low if wanted - low < high - wanted else high
        remainder = wanted - a[at]
