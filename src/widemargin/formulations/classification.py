"""C-SVC, the soft-margin classifier (Cortes and Vapnik, "Support-vector networks", 1995)."""

from widemargin.core.arena import new_floats, new_zeros
from widemargin.core.arrays import Floats
from widemargin.core.jit import subroutine
from widemargin.formulations.base import TrainingSet
from widemargin.solvers.qp.problem import Problem


@subroutine
def soft_margin_problem(data: TrainingSet, C: float) -> Problem:
    """min |w|^2 / 2 + C sum(weight * slack), with y f(x) >= 1 - slack and slack >= 0.

    In the signed coefficients a = y α, the dual has p = y, 0 <= y a <= C weight and sum(a) = 0.
    Its solution is the model as it stands.
    """
    n_samples, (low, high) = len(data.y), signed_box(data, C, data.weights)
    return Problem(data.y, low, high, new_zeros(data.arena, n_samples), n_samples, False, 0.0)


@subroutine
def signed_box(data: TrainingSet, C: float, weights: Floats) -> tuple[Floats, Floats]:
    """The bounds on a = y α, for 0 <= α <= C weight and y = ±1."""
    low, high = new_floats(data.arena, len(weights)), new_floats(data.arena, len(weights))
    for at in range(len(weights)):
        end = data.y[at] * (C * weights[at])
        low[at], high[at] = min(end, 0.0), max(end, 0.0)
    return low, high
