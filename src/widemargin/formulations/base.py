"""What a formulation is given, what it returns, and the parts that all of them build on."""

import math
from dataclasses import dataclass
from typing import NamedTuple

from widemargin.core.arena import (
    Arena,
    fill,
    mark,
    new_floats,
    new_indices,
    new_range,
    new_scattered_order,
    release,
)
from widemargin.core.arrays import EPS, Floats
from widemargin.core.blas import two_sum
from widemargin.core.jit import record, subroutine
from widemargin.operators.matrix import KernelMatrix, diagonal_entry, products
from widemargin.solvers.qp.problem import Problem, Solution, WarmStart, has_sampled_gradient

# The data's radius is measured from the mean of about this many samples.
CENTRE_SAMPLES = 32


class Hyperparameters(NamedTuple):
    """A formulation reads those that it has. An infinite C allows no slack.

    `quantile` is 0 in a formulation that has none.
    """

    C: float = 1.0
    nu: float = 0.0
    epsilon: float = 0.0
    quantile: float = 0.0


@record
@dataclass
class TrainingSet:
    """The samples of one problem.

    Attributes
    ----------
    matrix : KernelMatrix
        K between the problem's variables, of which the first n_samples are the samples' own.
    y : array of shape (n_samples,)
        Regression targets; or for two classes, first `n_positive` of +1 and then all the -1.
    weights : array of shape (n_samples,)
        Each is above zero.
    """

    arena: Arena
    matrix: KernelMatrix
    y: Floats
    weights: Floats
    n_positive: int
    known_squared_radius: float = -1.0


@record
@dataclass
class BinaryModel:
    """The model of one problem: f(x) = sum_i coefficients[i] K(x, x_i) + intercept.

    That is one class pair of a classifier, or the whole of a regressor or a one-class model.

    Attributes
    ----------
    coefficients : array of shape (n_samples,)
    C : float
        The size of a coefficient is at most C times its sample's weight. For a ν form, it is the C
        that gives the same model.
    squared_norm : float
        |w|^2.
    primal, dual, violation, rounding, status
        Its certificate.
    """

    arena: Arena
    coefficients: Floats
    intercept: float
    C: float
    squared_norm: float
    steps: int
    primal: float
    dual: float
    violation: float
    rounding: float
    status: int


# A model, and the point from which another fit on the same samples can start.
Fit = tuple[BinaryModel, WarmStart]


@subroutine
def model_of(problem: Problem, solution: Solution, C: float) -> BinaryModel:
    """For a problem whose variables are the coefficients. |w|^2 = a'Ka = a'(p - g)."""
    squared_norm, (primal, dual) = 0.0, objectives(problem, solution)
    for at in range(len(problem.p)):
        squared_norm += solution.a[at] * (problem.p[at] - solution.g[at])
    return BinaryModel(
        solution.arena,
        coefficients=solution.a,
        intercept=(solution.biases[0] + solution.biases[1]) / 2,  # one group has its bias twice
        C=C,
        squared_norm=squared_norm,
        steps=solution.steps,
        primal=primal,
        dual=dual,
        violation=solution.violation,
        rounding=solution.rounding,
        status=solution.status,
    )


@subroutine
def objectives(problem: Problem, solution: Solution) -> tuple[float, float]:
    """The primal and the dual. With g = p - Ka and e = g - bias:

        dual = p'a - a'Ka / 2 = a'(p + g) / 2
        primal - dual = sum((bound - a) * e), where bound is `high` if e > 0, and else `low`.

    An infinite bound is a constraint that allows no slack. The worst such slack is charged at
    sum(|a|), which is to first order what removing it would cost.
    """
    if has_sampled_gradient(solution):
        return math.inf, -math.inf
    dual = gap = total_size = worst_slack = 0.0
    for at in range(len(problem.p)):
        a, g = solution.a[at], solution.g[at]
        excess = g - (solution.biases[0] if at < problem.split else solution.biases[1])
        bound = problem.high[at] if excess > 0 else problem.low[at]
        if math.isinf(bound):
            bound, worst_slack = 0.0, max(worst_slack, abs(excess))
        gap += (bound - a) * excess
        dual += a * (problem.p[at] + g) / 2
        total_size += abs(a)
    return dual + (gap + total_size * worst_slack), dual


@subroutine
def signed_box(data: TrainingSet, C: float, weights: Floats) -> tuple[Floats, Floats]:
    """The bounds on a = y α, for 0 <= α <= C weight and y = ±1."""
    low, high = new_floats(data.arena, len(weights)), new_floats(data.arena, len(weights))
    for at in range(len(weights)):
        end = data.y[at] * (C * weights[at])
        low[at], high[at] = min(end, 0.0), max(end, 0.0)
    return low, high


@subroutine
def put_vertex_with_sum(arena: Arena, limits: Floats, total: float, values: Floats) -> None:
    """Write values from 0 to `limits` that add up to `total`, all but one at 0 or at its limit.

    LIBSVM fills the first samples. These are spread over all, because samples often come sorted.
    """
    fill(values, 0)
    rounding = 4 * EPS * total  # a sum that misses only by this must not leave a free variable
    rest, compensation = total, 0.0
    for at in new_scattered_order(arena, len(limits)):
        if rest + compensation < limits[at] - rounding:
            values[at] = rest + compensation if rest + compensation > rounding else 0.0
            return
        values[at] = limits[at]
        rest, lost = two_sum(rest, -limits[at])
        compensation += lost


@subroutine
def squared_radius(data: TrainingSet) -> float:
    """max |φ(x) - c|^2 in the kernel's feature space, with c the mean of some samples."""
    if data.known_squared_radius >= 0:
        return data.known_squared_radius
    arena, size, start = data.arena, len(data.y), mark(data.arena)
    step = size // CENTRE_SAMPLES + 1
    some = new_indices(arena, (size + step - 1) // step)
    for at in range(len(some)):
        some[at] = at * step
    shares = new_floats(arena, len(some))
    fill(shares, 1 / len(some))
    with_centre = products(data.matrix, new_range(arena, size), some, shares)
    furthest, centre_norm = -math.inf, 0.0
    for at in range(size):
        furthest = max(furthest, diagonal_entry(data.matrix, at) - 2 * with_centre[at])
    for at in some:
        centre_norm += with_centre[at] / len(some)
    release(arena, start)
    data.known_squared_radius = max(furthest + centre_norm, 0.0)
    return data.known_squared_radius
