"""The decomposition method: optimise a working set of variables while the others stay fixed.

One *round* selects a working set, solves its subproblem on its own dense block of K, and updates
the gradient of the active variables with one kernel product. One *run* repeats rounds, shrinking
as it goes, and ends by reconstructing the gradient of the shrunk variables.

LIBSVM's working set is a single pair. Here it has hundreds of variables or more, as in Joachims,
"Making large-scale SVM learning practical", 1999, and SMO selects its pairs inside that set. So
kernel values are computed in large blocks, which suits SIMD and threads.
"""

import math
from dataclasses import dataclass

from widemargin.core.arena import (
    Arena,
    mark,
    new_indices,
    new_mask,
    new_range,
    nonzero,
    release,
    taken,
)
from widemargin.core.arrays import Indices, round_up
from widemargin.core.jit import inlined, record, subroutine, unit
from widemargin.operators.base import BLOCK_PADDING
from widemargin.operators.matrix import focus, is_direct, is_single, square
from widemargin.solvers.qp.cost_model import (
    CostModel,
    add_newton_round,
    add_smo_round,
    should_escalate,
)
from widemargin.solvers.qp.iterate import Iterate, gradient_resolution, is_at_limit, scaled_tol
from widemargin.solvers.qp.kkt import Groups, biases_of, groups_of, kkt_violation, middle
from widemargin.solvers.qp.newton import newton_steps
from widemargin.solvers.qp.options import DEFAULT_OPTIONS, QPOptions
from widemargin.solvers.qp.problem import Variables, free_variables, position_of, take_variables
from widemargin.solvers.qp.shrinking import (
    ActiveSet,
    all_active,
    reconstruct_gradient,
    shrink,
    update,
)
from widemargin.solvers.qp.smo import smo
from widemargin.solvers.qp.working_set import select_violators
from widemargin.solvers.stopping import count_work

# Why a run ended. Whether the point is optimal is for the stopping test to say.
TARGET_REACHED = 0  # the violation among the active variables reached the run's target
SLOW = 1  # the cost model says that another method would be cheaper
NO_PROGRESS = 2  # neither the violation nor the objective improves
LIMIT_REACHED = 3  # out of steps or time, or cancelled
NO_MARGIN = 4  # see `QPOptions.least_margin`


def memory_wanted(size: int, options: QPOptions = DEFAULT_OPTIONS) -> int:
    """The bytes with which memory never limits the working set of a problem of `size` variables."""
    side = round_up(min(size, options.max_working_set), BLOCK_PADDING)
    return options.blocks_in_memory * 8 * side**2


@record
@dataclass
class RunState:
    """What one round of a run leaves for the next.

    Attributes
    ----------
    last_free, n_last_free
        last_free[:n_last_free] are the rows that the last working set left free.
    decrease : float
        How far the objective has fallen in this run.
    best_violation, round_of_progress, decrease_at_progress
        The least violation so far, and the round and the decrease when progress was last noted.
    """

    arena: Arena
    last_free: Indices
    n_last_free: int = 0
    rounds: int = 0
    decrease: float = 0.0
    last_round_helped: bool = True
    best_violation: float = math.inf
    round_of_progress: int = 0
    decrease_at_progress: float = 0.0


@unit
def run(iterate: Iterate, costs: CostModel, tol_share: float) -> int:
    """Make one run: start with all variables active, and end with all of g up to date.

    Its target is a violation among the active variables of `tol_share` times the tolerance, or of
    `run_reduction` times that at the start if this is larger. It returns why it ended.
    """
    arena, options, start = iterate.arena, iterate.settings.options, mark(iterate.arena)
    active = all_active(iterate.matrix, iterate.variables, _set_size(costs, 0), options)
    state = RunState(arena, new_indices(arena, min(len(iterate.errors), options.max_working_set)))
    groups = groups_of(active.variables)
    lowest_target = max(options.run_reduction * kkt_violation(groups), iterate.problem.floor)
    while True:
        violation, tol = kkt_violation(groups), scaled_tol(iterate, groups)
        target = max(tol_share * tol, lowest_target)
        iterate.settings.clock.progress = violation / tol
        outcome = _reason_to_stop(costs, active, state, groups, target)
        if outcome >= 0:
            break
        slack = options.shrink_slack * violation
        if _is_time_to_shrink(costs, active, state) and shrink(active, groups, slack, options):
            groups, state.n_last_free = groups_of(active.variables), 0
        round_start = mark(arena)
        chosen = _select_working_set(costs, active, state, groups)
        subproblem = take_variables(arena, active.variables, chosen)
        rows = taken(arena, active.rows, chosen)
        inner_tol = _subproblem_tol(costs, len(chosen) == active.size, violation, target)
        focus(iterate.matrix, active.rows)
        _solve_subproblem(costs, subproblem, rows, groups, inner_tol)
        _record_round(state, subproblem, rows, update(active, chosen, subproblem.a, groups))
        release(arena, round_start)
        groups = groups_of(active.variables)
    reconstruct_gradient(active)
    release(arena, start)
    return outcome


@inlined
def _reason_to_stop(
    costs: CostModel, active: ActiveSet, state: RunState, groups: Groups, target: float
) -> int:
    """Why the run must end, or -1 to go on."""
    violation = kkt_violation(groups)
    if violation <= target:
        return TARGET_REACHED
    if is_at_limit(costs.iterate):
        return LIMIT_REACHED
    if _has_stalled(costs, state, violation):
        return NO_PROGRESS
    if should_escalate(costs, active.variables):
        return SLOW
    return NO_MARGIN if _lacks_margin(costs, groups) else -1


@inlined
def _lacks_margin(costs: CostModel, groups: Groups) -> bool:
    """A kernel of low rank still gets its interior-point solve, whose cost is bounded."""
    settings, margin = costs.iterate.settings, (middle(groups[1]) - middle(groups[0])) / 2
    may_do_better = costs.iterate.matrix.rank > 0 and not costs.has_used_interior_point
    options, size = settings.options, len(costs.iterate.errors)
    share = costs.spent / max(options.margin_work_per_entry * size**2, options.least_margin_work)
    is_small = margin < kkt_violation(groups) < min(share, 1.0) * settings.least_margin
    return is_small and share > 0.1 and not may_do_better


@inlined
def _has_stalled(costs: CostModel, state: RunState, violation: float) -> bool:
    """Whether g is not finite, the last round achieved nothing, or many achieved little."""
    options = costs.iterate.settings.options
    if (
        violation < options.violation_progress * state.best_violation
        or state.decrease > options.objective_progress * state.decrease_at_progress
    ):
        state.best_violation = min(violation, state.best_violation)
        state.round_of_progress, state.decrease_at_progress = state.rounds, state.decrease
    is_exact = costs.uses_newton and len(costs.iterate.errors) <= options.direct_working_set
    patience = options.max_idle_exact_rounds if is_exact else options.max_idle_rounds
    is_idle = state.rounds - state.round_of_progress > patience
    return math.isnan(violation) or not state.last_round_helped or is_idle


@inlined
def _record_round(state: RunState, subproblem: Variables, rows: Indices, decrease: float) -> None:
    """Count a round, which lowered the objective by `decrease`."""
    free = free_variables(state.arena, subproblem)
    for at in range(len(free)):
        state.last_free[at] = rows[free[at]]
    state.n_last_free, state.rounds = len(free), state.rounds + 1
    state.decrease, state.last_round_helped = state.decrease + decrease, decrease > 0


@inlined
def _is_time_to_shrink(costs: CostModel, active: ActiveSet, state: RunState) -> bool:
    """Whether to try shrinking in this round. A problem that is one working set never does."""
    settings = costs.iterate.settings
    return (
        settings.shrinking
        and (state.rounds + 1) % settings.options.shrink_interval == 0
        and len(active.whole.a) > _set_size(costs, 0)
        and active.size >= settings.options.min_active_to_shrink
    )


@subroutine
def _set_size(costs: CostModel, n_free: int) -> int:
    """The most variables that a working set may have, given the number of free variables."""
    matrix, settings = costs.iterate.matrix, costs.iterate.settings
    shared, options, n_variables = matrix.kernel.shared, settings.options, len(matrix.samples)
    for_free = int(options.places_per_free_variable * n_free)
    if is_direct(matrix):
        least, one_set = options.direct_working_set, options.small_problem
    else:
        share = min(int(options.working_set_share * n_variables), options.usual_working_set)
        least = max(options.min_working_set, share)
        one_set = options.max_working_set if shared.caches_rows else options.usual_working_set
    size = max(least, for_free)
    if costs.uses_newton and n_variables > min(options.min_working_set, one_set):
        doublings = min(costs.newton_rounds, options.newton_set_doublings)
        size = max(min(options.first_newton_set, least) << doublings, for_free)
    elif n_variables <= one_set or shared.is_remote:  # each remote round costs a round trip
        size = options.max_working_set
    entry_bytes = options.blocks_in_memory * (4 if is_single(matrix) else 8)
    fitting = max(int(math.sqrt(settings.memory // entry_bytes)) // BLOCK_PADDING, 1)
    panels = min((size + BLOCK_PADDING - 1) // BLOCK_PADDING, fitting)
    return min(panels * BLOCK_PADDING, options.max_working_set)


@inlined
def _select_working_set(
    costs: CostModel, active: ActiveSet, state: RunState, groups: Groups
) -> Indices:
    """The next working set, ascending: all active variables if they fit.

    Otherwise some free variables are carried over, and `select_violators` fills the other places.
    SMO carries those that the last set left free, and Newton all free variables.
    """
    iterate, variables = costs.iterate, active.variables
    arena, options = iterate.arena, iterate.settings.options
    carried, share = free_variables(arena, variables), options.newton_kept_share
    size = _set_size(costs, len(carried))
    if size >= len(variables.a):
        return new_range(arena, len(variables.a))
    if not costs.uses_newton:
        carried, share = state.last_free[: state.n_last_free], options.kept_share
        for at in range(len(carried)):
            carried[at] = position_of(carried[at], active.rows)
    selected, count = new_mask(arena, len(variables.a)), min(len(carried), int(size * share))
    for at in range(count):  # an even sample, which differs from round to round
        selected[carried[(at * len(carried) // count - iterate.steps) % len(carried)]] = True
    # Where kernel rows are cached, each variable that ever moves costs one. So take the worst.
    takes_worst = iterate.matrix.kernel.shared.caches_rows or is_direct(iterate.matrix)
    spread = 0.0 if takes_worst else options.spread
    select_violators(arena, variables, groups, size - count, spread, options, selected)
    return nonzero(arena, selected)


@inlined
def _subproblem_tol(
    costs: CostModel, holds_all_active: bool, violation: float, target: float
) -> float:
    """The violation to which a round solves its subproblem."""
    options = costs.iterate.settings.options
    if costs.uses_newton or holds_all_active:
        return options.final_round_share * target
    return max(options.round_floor * target, options.round_reduction * violation)


@inlined
def _solve_subproblem(
    costs: CostModel, subproblem: Variables, rows: Indices, groups: Groups, tol: float
) -> None:
    """Improve `subproblem.a` in place, by SMO or Newton steps, and count the work."""
    iterate, size = costs.iterate, len(rows)
    arena, matrix, settings = iterate.arena, iterate.matrix, iterate.settings
    if costs.uses_newton:
        n_free = len(free_variables(arena, subproblem))
        add_newton_round(costs, _newton(iterate, subproblem, rows, tol), n_free, size)
        return
    options, shared = settings.options, matrix.kernel.shared
    max_steps = max(options.smo_steps_per_variable * size, options.smo_min_step_limit)
    max_steps = min(max_steps, settings.max_steps - iterate.steps)
    rest = subproblem, biases_of(groups), tol, max_steps, options
    if is_single(matrix):
        steps = smo(arena, square(matrix, shared.single, rows), *rest)
    else:
        steps = smo(arena, square(matrix, shared.double, rows), *rest)
    iterate.steps += steps
    count_work(settings.clock, add_smo_round(costs, steps, size) / options.multiply_add_cost)


@subroutine
def _newton(iterate: Iterate, variables: Variables, rows: Indices, tol: float) -> int:
    """Take Newton steps on the variables of these rows, and return how many."""
    matrix, settings = iterate.matrix, iterate.settings
    block, steps_left = (
        square(matrix, matrix.kernel.shared.double, rows),
        settings.max_steps - iterate.steps,
    )
    steps = newton_steps(
        iterate.arena, block, variables, tol, steps_left, settings.clock, settings.options
    )
    iterate.steps += steps
    return steps


@subroutine
def finish_exactly(costs: CostModel) -> None:
    """Take Newton steps to the exact optimum, if all of K is one float64 block."""
    iterate, size = costs.iterate, len(costs.iterate.errors)
    if not is_single(iterate.matrix) and size <= _set_size(costs, 0):
        start, rows = mark(iterate.arena), new_range(iterate.arena, size)
        _newton(iterate, iterate.variables, rows, gradient_resolution(iterate))
        release(iterate.arena, start)
