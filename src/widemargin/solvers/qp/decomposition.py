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

from widemargin.core.arena import Arena, mark, new_range, release, taken
from widemargin.core.arrays import Indices
from widemargin.core.jit import inlined, record, subroutine, unit
from widemargin.operators.matrix import double_block, is_single, single_block
from widemargin.solvers.qp.cost_model import (
    CostModel,
    add_newton_round,
    add_smo_round,
    lacks_margin,
    should_escalate,
)
from widemargin.solvers.qp.iterate import (
    Iterate,
    gradient_resolution,
    is_at_limit,
    n_variables,
    scaled_tol,
)
from widemargin.solvers.qp.kkt import Groups, biases_of, groups_of, kkt_violation
from widemargin.solvers.qp.newton import newton_steps
from widemargin.solvers.qp.problem import Variables, free_variables, take_variables
from widemargin.solvers.qp.shrinking import (
    ActiveSet,
    all_active,
    reconstruct_gradient,
    shrink,
    update,
)
from widemargin.solvers.qp.smo import smo
from widemargin.solvers.qp.working_set import is_one_working_set, select_working_set
from widemargin.solvers.stopping import count_work

# Why a run ended. Whether the point is optimal is for the stopping test to say.
TARGET_REACHED = 0  # the violation among the active variables reached the run's target
SLOW = 1  # the cost model says that another method would be cheaper
NO_PROGRESS = 2  # neither the violation nor the objective improves
LIMIT_REACHED = 3  # out of steps or time, or cancelled
NO_MARGIN = 4  # see `QPOptions.least_margin`


@record
@dataclass
class Progress:
    """How a run has gone so far, by which a stall is noticed.

    Attributes
    ----------
    decrease, last_decrease : float
        How far the objective has fallen in this run, and in its last round.
    best_violation : float
    round_of_progress, decrease_at_progress
        The last round in which the violation or the objective clearly fell, and `decrease` then.
    """

    arena: Arena
    rounds: int = 0
    decrease: float = 0.0
    last_decrease: float = math.inf
    best_violation: float = math.inf
    round_of_progress: int = 0
    decrease_at_progress: float = 0.0


@unit
def run(iterate: Iterate, costs: CostModel, tol_share: float) -> int:
    """Make one run: start with all variables active, and end with all of g up to date.

    Its target is a violation among the active variables of `tol_share` times the tolerance, or of
    `run_reduction` times the violation at its start if that is larger. It returns why it ended.
    """
    arena, options, start = iterate.arena, iterate.settings.options, mark(iterate.arena)
    active, progress = all_active(iterate.matrix, iterate.variables, options), Progress(arena)
    may_shrink = iterate.settings.shrinking and not costs.has_shrinking_failed
    may_shrink &= not is_one_working_set(iterate)
    groups = groups_of(active.variables)
    lowest_target = max(options.run_reduction * kkt_violation(groups), iterate.problem.floor)
    while True:
        violation, tol = kkt_violation(groups), scaled_tol(iterate, groups)
        target = max(tol_share * tol, lowest_target)
        iterate.settings.clock.progress = violation / tol
        outcome = _reason_to_stop(costs, active, progress, groups, target)
        if outcome >= 0:
            break
        progress.rounds += 1
        is_due = may_shrink and _is_time_to_shrink(iterate, progress.rounds)
        if is_due and shrink(active, groups, options.shrink_slack * violation, options):
            groups = groups_of(active.variables)
        progress.last_decrease = _round(costs, active, groups, target)
        progress.decrease += progress.last_decrease
        groups = groups_of(active.variables)
    reconstruct_gradient(active)
    release(arena, start)
    return outcome


@inlined
def _is_time_to_shrink(iterate: Iterate, round_number: int) -> bool:
    """A later run usually starts near the optimum, so it can leave out most variables at once."""
    starts_later_run = round_number == 1 and iterate.steps > 0
    return starts_later_run or round_number % iterate.settings.options.shrink_interval == 0


@inlined
def _round(costs: CostModel, active: ActiveSet, groups: Groups, target: float) -> float:
    """Select a working set, optimise it and update the gradient. Return the objective's fall."""
    arena, options, start = costs.arena, costs.iterate.settings.options, mark(costs.arena)
    chosen = select_working_set(costs.iterate, active.variables, groups, costs.uses_newton)
    subproblem = take_variables(arena, active.variables, chosen)
    if costs.uses_newton or len(chosen) == len(active.rows):
        tol = options.final_round_share * target
    else:
        tol = options.round_reduction * kkt_violation(groups)
    _solve_subproblem(costs, subproblem, taken(arena, active.rows, chosen), groups, tol)
    for at in range(len(chosen)):
        costs.iterate.squared_moves += (subproblem.a[at] - active.variables.a[chosen[at]]) ** 2
    decrease = update(active, chosen, subproblem.a)
    release(arena, start)
    return decrease


@inlined
def _reason_to_stop(
    costs: CostModel, active: ActiveSet, progress: Progress, groups: Groups, target: float
) -> int:
    """Why the run must end, or -1 to go on."""
    violation = kkt_violation(groups)
    if violation <= target:
        return TARGET_REACHED
    if is_at_limit(costs.iterate):
        return LIMIT_REACHED
    if _has_stalled(costs, progress, violation):
        return NO_PROGRESS
    if should_escalate(costs, active.variables):
        return SLOW
    return NO_MARGIN if lacks_margin(costs, groups) else -1


@inlined
def _has_stalled(costs: CostModel, progress: Progress, violation: float) -> bool:
    """Whether g is not finite, the last round achieved nothing, or many achieved little."""
    options = costs.iterate.settings.options
    if (
        violation < options.violation_progress * progress.best_violation
        or progress.decrease > options.objective_progress * progress.decrease_at_progress
    ):
        progress.best_violation = min(violation, progress.best_violation)
        progress.round_of_progress, progress.decrease_at_progress = (
            progress.rounds,
            progress.decrease,
        )
    is_exact = costs.uses_newton and n_variables(costs.iterate) <= options.exact_problem
    patience = options.max_idle_exact_rounds if is_exact else options.max_idle_rounds
    is_idle = progress.rounds - progress.round_of_progress > patience
    return math.isnan(violation) or not progress.last_decrease > 0 or is_idle


@inlined
def _solve_subproblem(
    costs: CostModel, subproblem: Variables, rows: Indices, groups: Groups, tol: float
) -> None:
    """Improve `subproblem.a` in place, by SMO or Newton steps, and count the work."""
    iterate, size = costs.iterate, len(rows)
    arena, matrix, settings = iterate.arena, iterate.matrix, iterate.settings
    options = settings.options
    max_steps = max(options.smo_steps_per_variable * size, options.smo_min_step_limit)
    if costs.uses_newton:
        n_free = len(free_variables(arena, subproblem))
        add_newton_round(costs, _newton(iterate, subproblem, rows, tol), n_free, size)
        # Where K_ii spans many orders, the rounding of a long Newton step leaves the longest rows
        # violating. A few SMO steps mend that, and none is taken if Newton has reached `tol`.
        max_steps = min(max_steps, size)
    max_steps = min(max_steps, settings.max_steps - iterate.steps)
    rest = subproblem, biases_of(groups), tol, max_steps, options
    if is_single(matrix):
        steps = smo(arena, single_block(matrix, rows), *rest)
    else:
        steps = smo(arena, double_block(matrix, rows), *rest)
    iterate.steps += steps
    count_work(settings.clock, add_smo_round(costs, steps, size) / options.multiply_add_cost)


@subroutine
def _newton(iterate: Iterate, variables: Variables, rows: Indices, tol: float) -> int:
    """Take Newton steps on the variables of these rows, and return how many."""
    matrix, settings = iterate.matrix, iterate.settings
    block, steps_left = double_block(matrix, rows), settings.max_steps - iterate.steps
    steps = newton_steps(
        iterate.arena, block, variables, tol, steps_left, settings.clock, settings.options
    )
    iterate.steps += steps
    return steps


@subroutine
def finish_exactly(iterate: Iterate) -> None:
    """Take Newton steps to the exact optimum, if all of K is one float64 block."""
    if not is_single(iterate.matrix) and is_one_working_set(iterate):
        start, rows = mark(iterate.arena), new_range(iterate.arena, n_variables(iterate))
        _newton(iterate, iterate.variables, rows, gradient_resolution(iterate))
        release(iterate.arena, start)
