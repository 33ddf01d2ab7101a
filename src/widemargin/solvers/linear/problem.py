"""The optimisation problem of every linear SVM, as the records that compiled code works on.

    primal    min over u    penalty(u) + loss(f),  with f = Z u'
    dual      max over a    dual_term(a) - penalty*(a' Z)

Z  (n_samples, n_features + 1)  the design matrix: X and a constant column for the intercept
u  (n_outputs, n_features + 1)  the weights w, and last the intercept over that constant
f  (n_samples, n_outputs)       the decision values
a  (n_samples, n_outputs)       the multipliers, with their signs: LIBLINEAR's y_i α_i

u, f and a are held as flat arrays. A star is the convex conjugate, and dual_term(a) = -loss*(-a).
For the L2 penalty, penalty*(v) is |v|^2 / 2, and u = a' Z at the optimum. For the L1 penalty it is
the constraint max|v| <= 1. An intercept that is free, that is not penalised, adds the constraint
sum(a) = 0 for each output.
"""

from dataclasses import dataclass
from typing import NamedTuple

from widemargin.core.arena import Arena, mark, new_zeros, release
from widemargin.core.arrays import Floats, Floats2D, Indices, Mask
from widemargin.core.blas import dot
from widemargin.core.jit import record, subroutine
from widemargin.data.design import DesignMatrix, take_samples, times, transposed_times
from widemargin.data.design_gram import BLAS_SPEED, add_gram, gram_work
from widemargin.data.rows import PASS_WORK_PER_ENTRY
from widemargin.solvers.linear.options import LinearOptions
from widemargin.solvers.linear.vectors import l1_norm
from widemargin.solvers.stopping import Clock, count_work

# A Hessian is formed this many entries' work at a time, a fraction of a second, to see the clock.
GRAM_ENTRIES_PER_POLL = 2.0**28


class Smoothing(NamedTuple):
    """A proximal term on the multipliers, which rounds a loss's kinks over `width` in f.

        smoothed loss(f) = max over a of dual_term(a) - a.f - width sum((a - centre)^2 / (2 cost))

    Moving the centre to each solution in turn is the augmented Lagrangian method. It reaches the
    optimum of the true loss while the width is still finite.
    """

    centre: Floats
    width: float


class CoordinatePass(NamedTuple):
    """The arguments of a pass of dual coordinate descent over the samples in `order`.

    The pass updates u and a in place. It also shrinks: it clears `active`, which has the shape of
    a, for each multiplier at a bound whose gradient points outward by more than `threshold`.
    """

    order: Indices
    u: Floats
    a: Floats
    active: Mask
    threshold: float


@record
@dataclass
class Loss:
    """A convex function of the decision values f that is a sum over samples. See `loss.py`.

    Attributes
    ----------
    costs : array of shape (n_samples,)
        The factor on each sample's term: C times its weight. All are above zero.
    lower, upper : arrays of shape (n_samples,)
        With one output, the interval in which f costs nothing.
    labels : array of shape (n_samples,)
        With several outputs, the classes of Crammer and Singer's loss.
    n_outputs : int
        The number of decision values per sample.
    is_smooth : bool
        Whether the loss is squared, and so differentiable. Then it ignores any `Smoothing`.
    scale : float
        A typical size of f.
    """

    arena: Arena
    costs: Floats
    lower: Floats
    upper: Floats
    labels: Indices
    n_outputs: int
    is_smooth: bool
    scale: float


@record
@dataclass
class SolveContext:
    """The settings of one solve, and the work that it has done.

    Attributes
    ----------
    steps : int
        Passes of coordinate descent and Newton steps, which `max_steps` limits.
    coordinate_visits : float
        The mean number of times that coordinate descent has visited a multiplier.
    factorisations, cg_steps : int
    l1_entries : int
        The entries that coordinate descent has read under the L1 penalty.
    hessian_samples, cg_samples : int
        The rows of Z that went into Hessians, and into the steps of conjugate gradients.
    """

    arena: Arena
    options: LinearOptions
    clock: Clock
    tol: float
    max_steps: int
    steps: int = 0
    coordinate_visits: float = 0.0
    factorisations: int = 0
    cg_steps: int = 0
    hessian_samples: int = 0
    cg_samples: int = 0
    l1_entries: int = 0


@record
@dataclass
class LinearProblem:
    """min penalty(u) + loss(Z u'), where the penalty is |u|^2 / 2, or sum(|u|) if `l1_penalty`.

    With `free_intercept`, the penalty leaves out the intercept, u[:, -1]. Only a loss with one
    output takes the L1 penalty.
    """

    arena: Arena
    design: DesignMatrix
    loss: Loss
    l1_penalty: bool
    free_intercept: bool
    context: SolveContext


@subroutine
def limit_reached(context: SolveContext) -> bool:
    """Whether the steps or the time have run out."""
    return context.steps >= context.max_steps or context.clock.is_out_of_time


@subroutine
def count_entries(context: SolveContext, entries: float) -> None:
    """Tell the clock of work in entries of a pass. On Ctrl-C this raises."""
    count_work(context.clock, PASS_WORK_PER_ENTRY * entries)


@subroutine
def report_gap(context: SolveContext, gap: float, primal: float) -> None:
    """Leave a method's estimate of the gap for the progress bar."""
    context.clock.progress = gap / (context.tol * primal) if primal else 0.0


@subroutine
def n_weights(problem: LinearProblem) -> int:
    return problem.loss.n_outputs * problem.design.n_columns


@subroutine
def new_weights(problem: LinearProblem) -> Floats:
    """Zeros in the shape of u."""
    return new_zeros(problem.arena, n_weights(problem))


@subroutine
def new_values(problem: LinearProblem) -> Floats:
    """Zeros in the shape of f and a."""
    return new_zeros(problem.arena, problem.loss.n_outputs * problem.design.n_samples)


@subroutine
def decision_values(problem: LinearProblem, u: Floats, f: Floats) -> None:
    """Write f = Z u'."""
    times(problem.design, u, f)
    count_entries(problem.context, problem.design.entries * problem.loss.n_outputs + len(u))


@subroutine
def weighted_row_sum(problem: LinearProblem, a: Floats, sums: Floats) -> None:
    """Write a' Z. For the multipliers at f, that is the loss's negative gradient in u."""
    transposed_times(problem.design, a, False, sums)
    count_entries(problem.context, problem.design.entries * problem.loss.n_outputs + len(sums))


@subroutine
def add_weighted_gram(
    problem: LinearProblem, samples: Indices, weights: Floats, upper: Floats2D
) -> None:
    """upper += sum(weight * z z') over these rows of Z. It stops short if time runs out."""
    design, context, first = problem.design, problem.context, 0
    most_per_sample = design.n_columns * (1 + design.n_columns / 2 / BLAS_SPEED)
    if design.rows.sparse:
        most_per_sample = gram_work(design) / design.n_samples
    batch = int(GRAM_ENTRIES_PER_POLL / most_per_sample) + 1
    while first < len(samples) and not context.clock.is_out_of_time:
        start = mark(problem.arena)
        part = take_samples(design, samples[first : first + batch])
        add_gram(part, weights[first : first + batch], upper)
        context.hessian_samples += part.n_samples
        count_entries(context, part.n_samples * most_per_sample)
        release(problem.arena, start)
        first += batch


@subroutine
def penalised_inner(problem: LinearProblem, x: Floats, y: Floats) -> float:
    """Return x.y over the weights that the penalty covers."""
    n_columns, result = problem.design.n_columns, 0.0
    for start in range(0, len(x), n_columns):
        result += dot(x, start, y, start, n_columns - problem.free_intercept)
    return result


@subroutine
def penalised_part(problem: LinearProblem, u: Floats) -> Floats:
    """Return a view of the weights that the penalty covers, for a loss with one output."""
    return u[: len(u) - problem.free_intercept]


@subroutine
def penalty(problem: LinearProblem, u: Floats) -> float:
    if problem.l1_penalty:
        return l1_norm(penalised_part(problem, u))
    return penalised_inner(problem, u, u) / 2
