"""The tuning constants of the linear solvers, each with its reason.

They change the work that a solve takes, and never what its certificate means. A "pass" is the work
of reading the data once.
"""

from dataclasses import dataclass

from widemargin.core.jit import record
from widemargin.solvers.qp.options import DEFAULT_OPTIONS, QPOptions


@record
@dataclass(frozen=True, kw_only=True)
class LinearOptions:
    """How `solve_linear` chooses a method, and how each method runs."""

    # --- The choice of method ---
    # Typical numbers of Newton steps, for a squared loss and for one with kinks, and of passes in
    # one step by conjugate gradients. They give the estimate of Newton's cost.
    typical_smooth_steps: int = 6
    typical_nonsmooth_steps: int = 40
    typical_cg_passes: int = 40
    # Crammer and Singer's loss has a kink for each pair of classes. With few samples per weight,
    # smoothing does not average those out, and exact Newton steps from zero number 100 to 600.
    typical_multiclass_steps: int = 300
    few_samples_per_weight: int = 20
    # Under a squared loss, with this many samples per column, the primal is the better conditioned.
    tall_data: float = 3
    # What coordinate descent takes where it works well. It is tried if Newton would take more.
    typical_coordinate_passes: float = 120
    # It may then spend this share of Newton's cost, which bounds the waste where it is slow.
    coordinate_share: float = 0.3
    # Data with at most this many entries, and as few in its Hessian, costs next to nothing. So it
    # is solved to rounding error, whatever `tol` is.
    small_problem_entries: int = 4000
    # That takes twice the steps. So it is left out where the problems of many classes have more
    # than this many entries together.
    small_table_entries: int = 16_000
    # Both methods aim for this share of `tol` in the loss's part of the gap, to leave room for the
    # penalty's part and for rounding.
    loss_gap_share: float = 0.7

    # Even an easy problem takes about this many passes. It tells whether a table of problems has
    # enough work to share among threads.
    least_passes: float = 20

    # --- Dual coordinate descent ---
    # A check of all samples costs a pass, so between checks the gap among the active ones must
    # fall by this factor.
    gap_reduction_per_check: float = 0.03
    # A multiplier at a bound is shrunk once its gradient points outward by this many typical
    # changes of f in the last pass: it is then unlikely to move. Infinity turns shrinking off.
    shrinking_margin: float = 1.0
    # On a Gram matrix, a step is skipped if it gains under this share of the last sweep's mean. On
    # text that halves the steps, and any share from 0.25 to 1 does as well.
    least_step_share: float = 0.5
    # What a visit to a sample costs per output besides reading the row, in entries of the data. It
    # makes passes over short rows, or over a tiny active set, count too.
    step_overhead: float = 8
    # The constant feature of a free intercept, as a share of a typical sample's norm. A larger one
    # holds sum(a) nearer to 0, and makes every coordinate step shorter. Newton is not affected.
    free_intercept_scaling: float = 0.3

    # --- Newton's method: smoothing, in units of a typical |f| ---
    # From u = 0. At this width most samples have curvature there.
    cold_start_width: float = 2.0
    # From an earlier solution, or from a point whose relative gap is under `warm_start_gap`. Wide
    # smoothing would lead away from such a point.
    warm_start_width: float = 0.1
    warm_start_gap: float = 0.1
    # The width shrinks by this factor at each update of the multipliers: small enough for few
    # updates, and large enough that the last solution is a good start.
    width_reduction: float = 0.25
    # Under this width, rounding in f would decide the multipliers.
    min_width: float = 1e-7
    # The smoothed problem counts as solved once a step gains less than this share of the gap that
    # the smoothing causes. More accuracy would be lost in that gap.
    subproblem_accuracy: float = 0.1
    # Where multipliers are far under their bounds, that gap stays large however poor the solution.
    # So the gain must also be under this share of the proximal term.
    proximal_accuracy: float = 0.05

    # --- Newton's method: stalling ---
    # A step that a nearby kink cuts short says little of what is left to gain. So the decrease is
    # estimated as for a step of at least this length.
    min_credited_length: float = 0.1
    # Progress is a gap under this share of the best so far. Without progress, the method gives up
    # after `max_futile_steps` steps that gain only rounding error, or after `max_stalled_steps`
    # steps of any kind plus one per weight.
    progress_ratio: float = 0.9
    max_futile_steps: int = 4
    max_stalled_steps: int = 300

    # --- Newton's direction under the L2 penalty ---
    # A Hessian of this order is always affordable. A larger one must be smaller than the data, or
    # for a loss with kinks, on which conjugate gradients crawl, than twice the data. It is at most
    # `max_hessian_order`, so that its factorisation is short enough for Ctrl-C.
    small_hessian_order: int = 1024
    max_hessian_order: int = 4096
    # Up to this order the factor stays in the second-level cache, and compiled code finds it as
    # fast as LAPACK, without the interpreter lock.
    max_compiled_cholesky_order: int = 320
    # An update reads each changed sample once, so it beats forming the Hessian afresh while they
    # are at most this share of the samples with curvature. 0 turns updates off.
    hessian_update_share: float = 0.9
    # A variable that the penalty gives no curvature gets this share of one sample's, so that its
    # step is finite when no sample gives it any.
    damping: float = 1e-7
    # The share of the loss's diagonal in the preconditioner. All of it would spoil the cluster of
    # eigenvalues at 1 (Hsia, Chiang and Lin, "Preconditioned conjugate gradient methods in
    # truncated Newton frameworks for large-scale linear classification", 2018).
    preconditioner_share: float = 0.01
    # Conjugate gradients stop at this relative residual, or after this many steps. The Hessian
    # changes with each Newton step, so an exact direction would gain little.
    cg_rtol: float = 0.03
    max_cg_steps: int = 1000
    # Under a squared loss they go first, until they have cost as much as a Hessian, if that is more
    # than this many of their steps. With hundreds of dense features they often finish before then.
    fewest_cg_steps_first: float = 8

    # --- Newton's direction under the L1 penalty ---
    # The working set takes in about this many new features in a step, or as many as are nonzero
    # already. Most violators at the start are zero at the optimum.
    new_features: int = 64
    # Coordinate descent on the quadratic model stops when its violation has fallen by this factor.
    l1_rtol: float = 0.03
    l1_extrapolates: bool = True
    # After this many passes, and as many more as that would cost, it hands over to the exact
    # active-set method. That method's matrix has twice the order of the working set, so past
    # `max_exact_features` it is not used, and coordinate descent gets `l1_passes_alone`.
    l1_passes: int = 10
    max_exact_features: int = 1200
    l1_passes_alone: int = 2000
    qp: QPOptions = DEFAULT_OPTIONS


DEFAULT_LINEAR_OPTIONS = LinearOptions()
