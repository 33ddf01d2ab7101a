"""What a solve is given besides the problem and K: its limits, its memory and its tuning."""

from typing import NamedTuple

from widemargin.core.jit import inlined, record
from widemargin.solvers.stopping import Clock


@record
class QPOptions(NamedTuple):
    """The tuning constants of the QP solver, each with its reason.

    A *round* solves the subproblem of one working set. A *run* is a series of rounds, which ends
    with the reconstruction of the gradient. "The violation" is the KKT violation m - M.
    """

    # Up to this many variables, float64 and an exact finish by Newton steps cost little.
    small_problem: int = 512

    # --- The working set (working_set.py) ---

    # The best values of these four depend on what kernel values cost, so the caller chooses them.
    # A set has this many variables, or more if it needs them to hold the free ones.
    working_set: int = 768
    # A problem of up to this many variables is a single set.
    largest_single_set: int = 1536
    # No set grows past this. SMO can take at most 2**simd.TAG_BITS variables.
    max_working_set: int = 2560
    # The worst violators tend to be neighbours, all cured by moving a few. So this share of the
    # violators' places goes to an even sample of them.
    spread: float = 0.75

    # A set has this many places per free variable, which leaves room for violators beside them.
    places_per_free_variable: float = 1.5
    # Memory must hold the set's block, a second one while it is made, and Newton's factor.
    blocks_in_memory: int = 3
    # The most of a set that goes to free variables whether or not they violate. Without them,
    # consecutive rounds undo each other's moves and zigzag.
    free_share: float = 0.5
    # A Newton round is exact only if it holds all free variables, so they may take nearly all.
    newton_free_share: float = 7 / 8
    # A histogram of this many bins ranks violators nearly as well as sorting, in two passes.
    histogram_bins: int = 1024

    # --- How far a round and a run go (decomposition.py) ---

    # A round lowers its set's violation to this share of the whole violation. More is wasted on a
    # gradient that is about to change.
    round_reduction: float = 0.2
    # A round that holds all active variables, or takes Newton steps, can end the run. It aims at
    # this share of the target, so that rounding in the gradient's update does not force another.
    final_round_share: float = 0.95
    # A run never aims under this share of its first violation, which float32 can still resolve. So
    # a solve may need several runs.
    run_reduction: float = 1e-4

    # --- SMO (smo.py) ---

    # A round gets this many steps per variable. Then the cost model and the clock have their say.
    smo_steps_per_variable: int = 20
    # But at least this many in all.
    smo_min_step_limit: int = 3840

    # --- Momentum (momentum.py) ---

    # A jump repeats at most this share of the last move. Under 1, rounding errors in g die out.
    momentum: float = 0.93
    # Steps between jumps, per free variable that has moved. They must undo the zigzag that a jump
    # carries along.
    jump_interval: float = 0.3
    # The fewest steps between jumps, since a jump costs as much as several.
    least_jump_interval: int = 12
    # Each moved variable that is at a bound costs a jump one pair step. So there is no jump unless
    # this share of them is free.
    least_free_for_jump: float = 0.7

    # --- Shrinking (shrinking.py) ---

    # Shrinking is tried once in this many rounds, since it costs a pass over the active variables.
    shrink_interval: int = 2
    # Variables stay active if they are within this share of the violation from the middle of m and
    # M. One half is LIBSVM's rule.
    shrink_slack: float = 0.5
    # Shrinking copies the active variables, and adds a product to the gradient's reconstruction.
    # So it is skipped if more than this share of them would stay.
    shrink_threshold: float = 0.85

    # --- Noticing a stall (decomposition.py, solve.py, newton.py) ---

    # A round makes progress if the violation falls under this share of its best value, or if the
    # run's total decrease of the objective grows by this factor. Either alone can stand still for
    # long in a run that converges.
    violation_progress: float = 0.9
    objective_progress: float = 1.01
    # Rounds in a row without such progress, after which the run has stalled.
    max_idle_rounds: int = 100
    # One Newton round would solve a problem of up to `exact_problem` variables, but for rounding.
    # So there the run has stalled after only `max_idle_exact_rounds`.
    exact_problem: int = 256
    max_idle_exact_rounds: int = 3
    # A whole run, or a Newton refinement, makes progress if it lowers the best violation to this
    # share. Rounding noise alone seldom does that.
    required_reduction: float = 0.5
    # After this many runs in a row that fail to, shrinking is turned off. Under a kernel of very
    # low rank, one step can turn the gradient of all the shrunk variables around.
    max_idle_shrunk_runs: int = 3
    # After this many, the solve has stalled.
    max_idle_runs: int = 12

    # A ν-SVC is given up once its margin and violation are both under this share of what one row
    # adds to its own decision value, and the margin is still the smaller. Its C would be over the
    # inverse of that. Such a solve can take a thousand times as long, mostly to find that w = 0.
    least_margin: float = 1e-4
    # That share is reached in proportion to the work spent, in the units of the cost model: at this
    # much per entry of K, several times an ordinary solve, and no sooner than the second figure.
    # Before a tenth of that, nothing is given up.
    margin_work_per_entry: float = 150
    least_margin_work: float = 1e9

    # --- Precision (iterate.py, solve.py) ---

    # An error in g under this share of the tolerance is precise enough, and runs leave room for it.
    negligible_error: float = 0.1
    # Entries from float32 are kept while their estimated error is under this share. It counts in
    # the stopping test, and the few more steps that this may take cost less than float64 values.
    trusted_error: float = 0.25
    # The estimates allow for moves of a that are this many times as long as their net change.
    allowed_detour: float = 2.0
    # Variables at a bound and far from violating do not decide the stopping test, but support
    # vectors among them enter the objectives. Their g is recomputed past this many tolerances.
    max_support_error: float = 10.0
    # In an objective those errors mostly cancel. So past this many variables, that limit grows as
    # the root of their number.
    errors_average_from: int = 1024
    # The error estimates are generous. A violation under this share of them may be all error, and
    # is no reason to go on before g is recomputed.
    noise_share: float = 0.25
    # Runs aim under the tolerance to leave room for rounding, but scale it by no less than this:
    # where rounding takes nearly all of it, only a higher precision helps.
    min_tol_share: float = 0.1

    # --- When to escalate (cost_model.py). The unit is one variable's share of an SMO step. ---

    # What a step costs besides its pass over the working set.
    step_overhead: int = 128
    # The cost of one of a kernel value's multiply-adds.
    multiply_add_cost: float = 1 / 32
    # SMO has not had a fair trial before this many steps per variable of its working set.
    smo_trial_steps: int = 20
    # All the Newton steps of a solve, per cube of the number of free variables.
    newton_cost: float = 0.3
    # Once Newton steps are in use, work spent counts this many times, because each of their rounds
    # commits to much work at once.
    newton_work_weight: int = 2
    # The interior-point method, per row: the first times rank^2, plus the second for its vectors.
    interior_matrix_cost: float = 0.5
    interior_vector_cost: float = 500
    # The interior-point method's cost on the smallest problem, which is that of its NumPy calls.
    interior_fixed_cost: float = 1e7
    # The work after which an unknown rank is estimated. Estimating it costs a tenth of this.
    rank_test_after: float = 1e8

    # --- Active-set Newton (newton.py) ---

    # Where the Newton system is not positive definite, its ridge grows by this factor until it is.
    ridge_growth: float = 8
    # Steps on an unchanged free set only refine. Give up after this many that make no progress.
    max_idle_refinements: int = 3
    # Degenerate vertices can cycle. No sound solve needs this many steps per variable.
    newton_steps_per_variable: int = 20
    # A multiply-add on the Cholesky factor is float64 and bound by memory, so it takes as long as
    # this many in a kernel tile. This sets how often the clock is read.
    newton_work_per_entry: int = 12
    # The same for a whole new factor, which is made in tiles.
    factor_work: int = 4

    # --- The interior point and crossover (interior_point.py, crossover.py) ---

    # The number of steps barely depends on the problem, so this many means that it has failed.
    interior_max_steps: int = 150
    # A step goes this share of the way to the boundary, so that the point stays interior.
    fraction_to_boundary: float = 0.995
    # The normal matrix is summed over this many entries of the factor at a time, which bounds the
    # temporary arrays.
    entries_per_chunk: int = 2**19
    # At this relative gap and infeasibility, it is plain which variables end on a bound.
    crossover_gap: float = 1e-10
    # A vertex has at most rank + 2 free variables. This many times more mean a face of optima.
    degeneracy_factor: int = 4

    # --- Warm starts (warm_start.py) ---

    # A coefficient within this relative distance of a bound is off it only by rounding.
    same_bound: float = 1e-12
    # Where p'a is this many times a'Ka, slack dominates the objective and coefficients grow with C.
    slack_dominance: float = 2.0


DEFAULT_OPTIONS = QPOptions()


class QPSettings(NamedTuple):
    """The tolerance and limits of one solve, the memory that it may use, and its tuning.

    Attributes
    ----------
    memory : int
        Bytes for the working set's kernel block and Newton's Cholesky factor.
    factor_memory : int
        Bytes for the low-rank factor of K that the interior-point method needs.
    shrinking : bool
        Whether to shrink the problem to the variables that may still move.
    finishes_exactly : bool
        Whether to go on from `tol` to the exact optimum, as far as float64 blocks allow.
    least_margin : float
        For a rescaled problem, the size in g of `QPOptions.least_margin`; or 0, never to give up.
    """

    tol: float
    max_steps: int
    clock: Clock
    memory: int
    factor_memory: int
    shrinking: bool
    finishes_exactly: bool
    options: QPOptions
    least_margin: float = 0.0


@inlined
def with_limits(settings: QPSettings, tol: float, max_steps: int) -> QPSettings:
    _, _, clock, memory, factor_memory, shrinking, exactly, options, least = settings
    return QPSettings(
        tol, max_steps, clock, memory, factor_memory, shrinking, exactly, options, least
    )


@inlined
def with_least_margin(settings: QPSettings, least: float) -> QPSettings:
    tol, max_steps, clock, memory, factor_memory, shrinking, exactly, options, _ = settings
    return QPSettings(
        tol, max_steps, clock, memory, factor_memory, shrinking, exactly, options, least
    )


@inlined
def after_steps(settings: QPSettings, steps: int) -> QPSettings:
    """The settings for another solve, which gets the steps that are left."""
    return with_limits(settings, settings.tol, settings.max_steps - steps)
