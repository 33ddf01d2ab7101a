"""Dual coordinate descent with shrinking: the fastest method on wide, well-scaled data like text.

It maximises the dual of the L2 problem in one sample's multipliers a at a time, and keeps the
weights u = a' Z up to date, so a step reads one row of Z. This file has the outer loops; the step
itself is each loss's `coordinate_pass`. See Hsieh, Chang, Lin, Keerthi and Sundararajan, "A dual
coordinate descent method for large-scale linear SVM", ICML 2008.

A free intercept asks for sum(a) = 0, which a step in one variable cannot keep. So a pass penalises
the intercept's distance from a centre, and after each pass the centre moves to the intercept. That
is an augmented Lagrangian for the constraint.
"""

import math
from dataclasses import dataclass

from widemargin.core.arena import (
    Arena,
    fill,
    mark,
    new_copy,
    new_floats,
    new_mask,
    new_range,
    release,
)
from widemargin.core.arrays import Floats, Indices, Mask
from widemargin.core.jit import record, subroutine
from widemargin.core.simd import element, put
from widemargin.data.design import ENTRIES_PER_CALL
from widemargin.solvers.linear.bounds import (
    PrimalDualBounds,
    gap_is_within,
    update_dual,
    update_primal,
)
from widemargin.solvers.linear.loss import coordinate_pass, mark_active, primal_and_loss_gap
from widemargin.solvers.linear.problem import (
    CoordinatePass,
    LinearProblem,
    SolveContext,
    count_entries,
    limit_reached,
    new_values,
    new_weights,
    report_gap,
    weighted_row_sum,
)
from widemargin.solvers.linear.vectors import max_norm

# Park and Miller's "minimal standard" generator, which is random enough to order the samples.
RANDOM_MULTIPLIER, RANDOM_BITS = 48271, 31
RANDOM_MODULUS = 2**RANDOM_BITS - 1


@record
@dataclass
class CoordinateDescent:
    """The state of the method.

    Attributes
    ----------
    centres : array of shape (n_outputs,)
        With a free intercept, u[:, -1] = centres + intercept_scaling * sum(a).
    active : mask in the shape of a
    order : array of shape (n_samples,)
        Its first `n_ordered` entries include every sample with an active multiplier.
    passes_left : float
        The work that may still be done, in passes over the data.
    """

    arena: Arena
    problem: LinearProblem
    u: Floats
    a: Floats
    centres: Floats
    active: Mask
    order: Indices
    n_ordered: int
    passes_left: float
    shrinking_threshold: float = math.inf
    random_state: int = 1


@subroutine
def dual_coordinate_descent(bounds: PrimalDualBounds, max_passes: float) -> None:
    """Improve `bounds`, starting from its multipliers.

    Passes over the active set alternate with checks of all samples, which rebuild it. The method
    gives up after the work of `max_passes` passes over the data, so that one that does not depend
    on conditioning can take over.
    """
    problem, context, start = bounds.problem, bounds.problem.context, mark(bounds.arena)
    options, tol = context.options, context.tol
    state, f = _start_from(bounds, max_passes), new_values(problem)
    primal, gap = bounds.primal, bounds.primal - bounds.dual
    while not gap_is_within(bounds, tol) and _may_go_on(state):
        final_target = min(options.loss_gap_share * tol * primal, gap / 2)
        _descend_until(state, max(options.gap_reduction_per_check * gap, final_target))
        update_primal(bounds, state.u, f)
        primal, gap = primal_and_loss_gap(problem, state.u, f, state.a)
        state.passes_left -= 1
        # The dual bound costs another pass, so it waits until it may end the solve.
        if gap <= tol * primal or not _may_go_on(state):
            update_dual(bounds, state.a)
        report_gap(context, gap, primal)
        mark_active(problem.loss, f, state.a, state.shrinking_threshold, state.active)
        state.n_ordered = len(state.order)
    release(bounds.arena, start)


@subroutine
def _start_from(bounds: PrimalDualBounds, max_passes: float) -> CoordinateDescent:
    arena, problem, design = bounds.arena, bounds.problem, bounds.problem.design
    u, a = new_weights(problem), new_copy(arena, bounds.a)
    if max_norm(a):
        weighted_row_sum(problem, a, u)
        for intercept in range(design.n_columns - 1, len(u), design.n_columns):
            u[intercept] += problem.free_intercept * bounds.u[intercept]
    active, order = new_mask(arena, len(a)), new_range(arena, design.n_samples)
    fill(active, True)
    centres = new_floats(arena, problem.loss.n_outputs)
    return CoordinateDescent(arena, problem, u, a, centres, active, order, len(order), max_passes)


@subroutine
def _may_go_on(state: CoordinateDescent) -> bool:
    return state.passes_left > 0 and not limit_reached(state.problem.context)


@subroutine
def _descend_until(state: CoordinateDescent, target_gap: float) -> None:
    """Make passes until the duality gap of the active multipliers is at most `target_gap`."""
    gap, is_free = math.inf, state.problem.free_intercept
    if is_free:
        _find_centres(state)
    while gap > target_gap and _may_go_on(state):
        gap = _pass(state)
        if is_free:
            _move_centres(state)


@subroutine
def _find_centres(state: CoordinateDescent) -> None:
    """Set the centres from the multipliers, which clears the rounding errors of the last passes."""
    design, n_outputs = state.problem.design, len(state.centres)
    for output in range(n_outputs):
        total = 0.0
        for row in range(design.n_samples):
            total += element(state.a, row * n_outputs + output)
        intercept = state.u[(output + 1) * design.n_columns - 1]
        state.centres[output] = intercept - design.intercept_scaling * total


@subroutine
def _move_centres(state: CoordinateDescent) -> None:
    """Take the outer step of the augmented Lagrangian: centre on the intercepts. sum(a) stays."""
    for output in range(len(state.centres)):
        at = (output + 1) * state.problem.design.n_columns - 1
        distance = state.u[at] - state.centres[output]
        state.centres[output] = state.u[at]
        state.u[at] += distance


@subroutine
def _pass(state: CoordinateDescent) -> float:
    """Visit the active samples in random order, shrink the active set, and return their gap."""
    problem, design, context = state.problem, state.problem.design, state.problem.context
    n_active = _drop_inactive(state)
    order, threshold = state.order[: state.n_ordered], state.shrinking_threshold
    state.random_state = shuffle(order, state.random_state)
    per_sample = design.entries / design.n_samples * problem.loss.n_outputs
    overhead = context.options.step_overhead * problem.loss.n_outputs
    per_poll = int(ENTRIES_PER_CALL / (per_sample + overhead)) + 1
    gap = squared_changes = 0.0
    for first in range(0, len(order), per_poll):
        samples = order[first : first + per_poll]
        arguments = CoordinatePass(samples, state.u, state.a, state.active, threshold)
        part_gap, part_changes = coordinate_pass(problem, arguments)
        gap, squared_changes = gap + part_gap, squared_changes + part_changes
        count_entries(context, (2 * per_sample + overhead) * len(samples))
        if context.clock.is_out_of_time:
            break
    typical_change = math.sqrt(squared_changes / max(n_active, 1))
    state.shrinking_threshold = context.options.shrinking_margin * typical_change
    _count_pass(state, n_active / len(state.active))
    return gap


@subroutine
def _count_pass(state: CoordinateDescent, active_share: float) -> None:
    design, context = state.problem.design, state.problem.context
    # A pass over an empty active set must use up something too.
    overhead = context.options.step_overhead * (state.n_ordered + 1)
    # A step reads its row twice: for f, and to update u.
    state.passes_left -= 2 * active_share + overhead / design.entries
    count_entries(context, context.options.step_overhead)
    count_visits(context, active_share)


@subroutine
def count_visits(context: SolveContext, share_of_samples: float) -> None:
    context.coordinate_visits += share_of_samples
    context.steps = math.ceil(context.coordinate_visits)


@subroutine
def _drop_inactive(state: CoordinateDescent) -> int:
    """Move the samples with an active multiplier to the front. Return how many those have."""
    order, active, n_outputs = state.order, state.active, state.problem.loss.n_outputs
    n_kept = n_active = 0
    for at in range(state.n_ordered):
        row, count = element(order, at), 0
        for output in range(n_outputs):
            count += active[row * n_outputs + output]
        put(order, at, element(order, n_kept))
        put(order, n_kept, row)
        n_kept, n_active = n_kept + (count > 0), n_active + count
    state.n_ordered = n_kept
    return n_active


@subroutine
def shuffle(order: Indices, random: int) -> int:
    """Fisher and Yates's shuffle. It takes the generator's state, and returns the next."""
    for at in range(1, len(order)):
        random = random * RANDOM_MULTIPLIER % RANDOM_MODULUS
        other, row = random * (at + 1) >> RANDOM_BITS, element(order, at)
        put(order, at, element(order, other))
        put(order, other, row)
    return random
