"""When to escalate from SMO to active-set Newton, and from either to the interior-point method.

The rule is to switch once the work spent equals the estimated whole cost of the next method. So a
solve never takes much more than twice as long as with the better of the two. Work is counted, not
timed, to keep results reproducible. Its unit is one variable's share of an SMO step.
"""

from dataclasses import dataclass

from widemargin.core.arena import Arena, mark, nonzero, release
from widemargin.core.jit import inlined, record, subroutine
from widemargin.operators.matrix import cost_per_value, estimated_rank, has_given_rank
from widemargin.solvers.qp.iterate import Iterate, n_variables
from widemargin.solvers.qp.kkt import Groups, kkt_violation, middle
from widemargin.solvers.qp.problem import Variables, free_variables


@record
@dataclass
class CostModel:
    """Counts the work of one solve, and records how far it has escalated.

    Attributes
    ----------
    uses_newton : bool
        Whether subproblems are solved by Newton steps and not by SMO. It is never reset.
    has_used_interior_point : bool
        Whether the interior-point method has been tried. It gets one try.
    has_shrinking_failed : bool
        Whether several runs have ended with the shrunk variables violating. No later run shrinks.
    set_size : int
        The size of the last working set that SMO solved.
    """

    arena: Arena
    iterate: Iterate
    uses_newton: bool = False
    has_used_interior_point: bool = False
    has_shrinking_failed: bool = False
    set_size: int = 0
    spent: float = 0.0


@inlined
def add_smo_round(costs: CostModel, steps: int, size: int) -> float:
    """Count a round of SMO on a working set of `size` variables, and return its work."""
    work = float(steps * (size + costs.iterate.settings.options.step_overhead))
    costs.spent, costs.set_size = costs.spent + work, size
    return work


@inlined
def add_newton_round(costs: CostModel, steps: int, n_free: int, size: int) -> None:
    """Count a round of Newton: a Cholesky factorisation, the steps, and the block of K."""
    overhead = costs.iterate.settings.options.step_overhead
    costs.spent += n_free**3 / 6 + (steps * (n_free + overhead) + size) * size


@subroutine
def should_escalate(costs: CostModel, active: Variables) -> bool:
    """Whether the work spent has reached the estimated cost of a method not yet tried."""
    if costs.uses_newton:
        return interior_point_is_due(costs)
    if costs.iterate.steps <= costs.iterate.settings.options.smo_trial_steps * costs.set_size:
        return False
    return costs.spent > _newton_cost(costs.iterate, active) or interior_point_is_due(costs)


@subroutine
def interior_point_is_due(costs: CostModel) -> bool:
    """Whether K has low rank, and the work spent exceeds that of an interior-point solve."""
    matrix, settings = costs.iterate.matrix, costs.iterate.settings
    size, options = len(matrix.samples), settings.options
    spent = costs.spent * (options.newton_work_weight if costs.uses_newton else 1)
    if costs.has_used_interior_point or size <= options.small_problem:
        return False
    if not (has_given_rank(matrix) or spent > options.rank_test_after):
        return False
    rank = estimated_rank(matrix, settings.factor_memory)
    per_row = options.interior_matrix_cost * rank**2 + options.interior_vector_cost
    return rank > 0 and spent > size * per_row + options.interior_fixed_cost


@inlined
def _newton_cost(iterate: Iterate, active: Variables) -> float:
    """The estimated work to finish by Newton steps, with a float64 gradient to start from."""
    arena, a, options = iterate.arena, iterate.variables.a, iterate.settings.options
    start = mark(arena)
    n_support, n_free = len(nonzero(arena, a)), len(free_variables(arena, active))
    release(arena, start)
    # A float64 kernel value costs twice what a float32 one does.
    multiply_adds = 2 * len(a) * n_support * cost_per_value(iterate.matrix)
    return options.newton_cost * n_free**3 + multiply_adds * options.multiply_add_cost


@inlined
def lacks_margin(costs: CostModel, groups: Groups) -> bool:
    """Whether to give up a ν-SVC whose margin is tiny. See `QPOptions.least_margin`.

    A kernel of low rank first gets its interior-point solve, whose cost is bounded.
    """
    settings, margin = costs.iterate.settings, (middle(groups[1]) - middle(groups[0])) / 2
    may_do_better = costs.iterate.matrix.rank > 0 and not costs.has_used_interior_point
    options, size = settings.options, n_variables(costs.iterate)
    share = costs.spent / max(options.margin_work_per_entry * size**2, options.least_margin_work)
    is_small = margin < kkt_violation(groups) < min(share, 1.0) * settings.least_margin
    return is_small and share > 0.1 and not may_do_better
