"""Dual coordinate descent on a stored Gram matrix K = X X', for few rows with many entries.

It keeps the products g = K a up to date in place of the weights. A step then reads one row of K,
and a look at a sample is free. So it steps only where a multiplier would move far, which takes half
as many steps, and it knows its duality gap after every sweep. All the problems of a search share K.

K and g are float32, which halves the memory that a step reads. The result is only a proposal:
`bounds` checks it in float64. If rounding has left the gap open, the descent goes on once from that
float64 g, as in iterative refinement. After that the other methods go on from there if they must.
The intercept is handled as in `coordinate_descent.py`. The loss must have one output.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from widemargin.core.arena import Arena, fill, mark, new_array, new_range, release, taken
from widemargin.core.arrays import Floats, Indices, Singles, Singles2D
from widemargin.core.jit import inlined, record, subroutine
from widemargin.core.simd import element, put
from widemargin.solvers.linear.bounds import (
    PrimalDualBounds,
    gap_is_within,
    update_dual,
    update_primal,
)
from widemargin.solvers.linear.coordinate_descent import count_visits, shuffle
from widemargin.solvers.linear.interval_loss import coordinate_step, interval_of, loss_and_dual_term
from widemargin.solvers.linear.problem import (
    LinearProblem,
    count_entries,
    limit_reached,
    new_values,
    new_weights,
    report_gap,
    weighted_row_sum,
)
from widemargin.solvers.linear.vectors import accurate_sum

# A smaller relative gap than this would be lost in the rounding of float32.
SMALLEST_GAP = 1e-7
# A sweep that could gain less than this share of the dual objective only follows that rounding.
# Where a large C multiplies the rounding, the gap stays open even then.
SMALLEST_GAIN = 1e-13
# A sweep costs about this share of a step for each sample that it only looks at.
LOOK_COST = 0.05
# SIMD adds this many values of K in the time that a pass reads one entry of X.
VALUES_PER_ENTRY = 8


class Gram(NamedTuple):
    """The dot product of samples i and j is values[positions[i], positions[j]]."""

    values: Singles2D
    positions: Indices


@record
@dataclass
class GramDescent:
    """The state of the method. Sample i has f = `_product` + intercept.

    `known_products` is K a as it was last computed in float64, and `products` its change since.
    A sweep skips each step whose square is at most `least_square`.
    """

    arena: Arena
    problem: LinearProblem
    gram: Gram
    a: Floats
    known_products: Floats
    products: Singles
    intercept: float
    order: Indices
    least_square: float = 0.0
    random_state: int = 1


@subroutine
def gram_descent(bounds: PrimalDualBounds, gram: Gram, a: Floats, max_passes: float) -> None:
    """Improve `bounds`, starting from the multipliers a, which need not be feasible.

    It gives up after as many steps as `dual_coordinate_descent` makes in `max_passes`.
    """
    problem, start = bounds.problem, mark(bounds.arena)
    state, u, f = _start_from(problem, gram, a), new_weights(problem), new_values(problem)
    for smallest_gain in (SMALLEST_GAIN, SMALLEST_GAIN**2):
        has_converged = _descend(state, smallest_gain, max_passes)
        weighted_row_sum(problem, a, u)
        if problem.free_intercept:
            u[-1] = state.intercept / problem.design.intercept_scaling
        update_primal(bounds, u, f)
        update_dual(bounds, a)
        if not has_converged or gap_is_within(bounds, problem.context.tol):
            break
        for row in range(len(a)):
            state.known_products[row] = f[row] - state.intercept
        fill(state.products, 0.0)
        state.least_square = 0.0
    release(bounds.arena, start)


@subroutine
def _descend(state: GramDescent, smallest_gain: float, max_passes: float) -> bool:
    """Sweep until the gap or the gain is small enough. False if the work ran out before that."""
    problem, context = state.problem, state.problem.context
    target = max(context.options.loss_gap_share * context.tol, SMALLEST_GAP)
    while 2 * context.coordinate_visits < max_passes and not limit_reached(context):
        gain = _sweep(state)
        primal, gap = _primal_and_gap(state)
        report_gap(context, gap, primal)
        if not gap > target * primal or gain < smallest_gain * (primal - gap):
            return True
        if problem.free_intercept:  # the outer step of the augmented Lagrangian
            state.intercept += problem.design.intercept_scaling**2 * accurate_sum(state.a)
    return False


@inlined
def _product(state: GramDescent, row: int) -> float:
    """(K a)[row]."""
    since = element(state.products, element(state.gram.positions, row))
    return float(element(state.known_products, row) + since)


@subroutine
def _start_from(problem: LinearProblem, gram: Gram, a: Floats) -> GramDescent:
    """A free intercept starts where the support vectors are on their margins in the mean."""
    products = new_array(problem.arena, gram.values.shape[1], np.float32)
    fill(products, 0.0)
    for row in range(len(a)):
        if a[row]:
            _add_row(a[row], gram.values[gram.positions[row]], products)
    intercept = problem.design.intercept_scaling**2 * accurate_sum(a)
    if problem.free_intercept:
        total, count, own = 0.0, 0, taken(problem.arena, products, gram.positions)
        for row in range(len(a)):
            if a[row]:
                lower, upper, cost, squared = interval_of(problem.loss, row)
                total += (lower if a[row] > 0 else upper) - own[row] - squared * a[row] / (2 * cost)
                count += 1
        intercept = total / max(count, 1)
    order, zeros = new_range(problem.arena, len(a)), new_values(problem)
    return GramDescent(problem.arena, problem, gram, a, zeros, products, intercept, order)


@subroutine
def _sweep(state: GramDescent) -> float:
    """Look at all samples in random order, and step in those that would move far.

    Return about how much the dual objective would have gained from a step in each.
    """
    problem, products, a = state.problem, state.products, state.a
    values, positions = state.gram.values, state.gram.positions
    loss, squared_norms = problem.loss, problem.design.squared_norms
    squared_scaling = problem.design.intercept_scaling**2
    state.random_state = shuffle(state.order, state.random_state)
    squares, n_moving, n_steps = 0.0, 0, 0
    for row in state.order:
        position, old = element(positions, row), element(a, row)
        f = _product(state, row) + state.intercept
        new, curvature = coordinate_step(interval_of(loss, row), f, old, squared_norms[row])
        square = (new - old) ** 2 * curvature
        squares, n_moving = squares + square, n_moving + (new != old)
        if square > state.least_square:
            put(a, row, new)
            _add_row(new - old, values[position], products)
            state.intercept += squared_scaling * (new - old)
            n_steps += 1
    state.least_square = problem.context.options.least_step_share * squares / max(n_moving, 1)
    steps = n_steps + LOOK_COST * len(a)
    count_entries(problem.context, steps * len(products) / VALUES_PER_ENTRY)
    count_visits(problem.context, steps / len(a))
    return squares / 2


@subroutine
def _primal_and_gap(state: GramDescent) -> tuple[float, float]:
    """Return the objective, and the gap: the sum of loss - dual_term + a f over the samples.

    With a free intercept, making sum(a) = 0 will move u by about scaling * sum(a). That is added.
    """
    problem, a = state.problem, state.a
    primal = gap = total = 0.0
    for row in range(len(a)):
        product = _product(state, row)
        f = product + state.intercept
        loss, dual_term = loss_and_dual_term(interval_of(problem.loss, row), f, a[row])
        primal += loss + a[row] * product / 2
        gap, total = gap + loss - dual_term + a[row] * f, total + a[row]
    of_intercept = (problem.design.intercept_scaling * total) ** 2 / 2
    return (primal, gap + of_intercept) if problem.free_intercept else (primal + of_intercept, gap)


@inlined
def _add_row(scale: float, row: Singles, products: Singles) -> None:
    single = np.float32(scale)
    for at in range(len(products)):
        put(products, at, element(products, at) + single * element(row, at))
