"""What a ridge solver is given besides its problem: the user's limits, and the tuning constants."""

from dataclasses import dataclass

from widemargin.solvers.stopping import Stopping


@dataclass(frozen=True, kw_only=True)
class RidgeSettings(Stopping):
    """The stopping rule, and the bytes of `memory` for a kernel matrix or its preconditioner."""

    memory: int


@dataclass(frozen=True, kw_only=True)
class RidgeOptions:
    """The tuning constants of the ridge solvers."""

    # --- Direct solves. They take cubic time, and cannot be interrupted. ---
    # The most samples for a direct solve of the kernel system, and the most features for the normal
    # equations.
    max_direct_samples: int = 2500
    max_direct_features: int = 5000
    # The normal equations square the condition number. Under this reciprocal of theirs, a step of
    # refinement would not win back the lost digits, and the SVD takes over.
    min_reciprocal_condition: float = 1e-11

    # --- Conjugate gradients ---
    # Their residual does not fall at every step. So they count as stalled only when this many steps
    # have not brought it under `progress_ratio` times the best.
    max_stalled_steps: int = 200
    progress_ratio: float = 0.9
    # They aim for this share of `tol`, since their running residual drifts from the true one.
    tol_share: float = 0.9

    # --- The preconditioner ---
    # Its factor costs n * rank^2 for n samples, and a product with K costs n^2. This multiple of
    # sqrt(n) as the rank makes the factor cost about as much as the products that are still needed.
    # 0 leaves a diagonal preconditioner.
    rank_per_root: int = 12
    # Pivots are drawn this many at a time, so that the work is in matrix products.
    pivots_per_block: int = 128
    # The ridge is at least this share of K's mean diagonal, so that the inverse keeps some digits.
    min_relative_ridge: float = 1e-9

    # --- Gradient descent ---
    # Up to this many samples, the top eigenvalue comes sooner from the whole matrix than from
    # Lanczos iterations.
    max_dense_eigenvalue_samples: int = 200
    # Stochastic steps are worked out this many at a time: enough to hide Python's own time, and few
    # enough that their Gram matrix is cheap.
    samples_per_block: int = 128
    # An objective this many times the one at zero has diverged. A stochastic pass may raise it a
    # little at a stable rate.
    divergence_factor: float = 1e6


DEFAULT_RIDGE_OPTIONS = RidgeOptions()
