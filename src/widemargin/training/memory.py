"""How a fit divides `cache_size` among the solver's blocks, the row cache and a low-rank factor."""

import numpy as np

from widemargin.core.errors import TooLargeError
from widemargin.core.resources import total_memory
from widemargin.operators.base import Operator, block_bytes
from widemargin.operators.cache import CACHING_WORK
from widemargin.operators.low_rank import max_factor_bytes
from widemargin.solvers.qp.options import QPOptions
from widemargin.solvers.qp.working_set import memory_wanted

# The most of a problem's memory that the solver's blocks get: beside a row cache, and alone.
SOLVER_SHARE_WITH_CACHE, SOLVER_SHARE_ALONE = 0.25, 0.75
# The solver's vectors for one sample: its target, bounds, coefficient, gradient and their copies.
BYTES_PER_SAMPLE = 300
# The most of the memory that a linear model's coefficients may take.
COEFFICIENT_SHARE = 0.25


class MemoryBudget:
    """The bytes of one problem of `n_variables`. They never depend on the number of threads."""

    def __init__(
        self, memory: int, operator: Operator, n_variables: int, has_cache: bool, options: QPOptions
    ) -> None:
        share = SOLVER_SHARE_WITH_CACHE if has_cache else SOLVER_SHARE_ALONE
        self.solver = min(int(share * memory), memory_wanted(n_variables, options))
        whole_matrix = block_bytes(n_variables, np.float64)
        self.cache = min(memory - self.solver, whole_matrix) if has_cache else 0
        self.factor = min(
            memory - self.solver - self.cache, max_factor_bytes(operator, n_variables)
        )

    def times_in(self, memory: int) -> int:
        """How many such problems fit in `memory` bytes at once."""
        return memory // max(self.solver + self.cache + self.factor, 1)


def tables_at_once(n_rows: int, n_features: int, memory: int) -> int:
    """How many tables on such data fit in `memory` bytes. One's own use never depends on that."""
    has_gram = n_features > CACHING_WORK / 2
    return max(1, memory // (memory_wanted(n_rows) + has_gram * 4 * n_rows**2))


def refuse_too_large(shape: tuple[int, ...], bytes_for_copies: int) -> None:
    """Raise before a fit whose vectors and copies of X would not fit in this machine's memory."""
    needed = BYTES_PER_SAMPLE * shape[0] + bytes_for_copies
    if needed > total_memory():
        raise TooLargeError(
            f"A fit on {shape[0]:,} rows of {shape[1]:,} features needs {needed / 2**30:.3g} GB "
            f"beside its cache, and there are {total_memory() / 2**30:.3g} GB. Pass a Dask array "
            "on a cluster, or fewer rows."
        )


def refuse_huge_coefficients(n_outputs: int, n_features: int) -> None:
    """Raise before a fit whose dense `coef_` would leave no room to copy or to save it."""
    needed = 8 * n_outputs * n_features
    if needed > COEFFICIENT_SHARE * total_memory():
        raise TooLargeError(
            f"coef_ would take {needed / 2**30:.3g} GB for {n_features:,} features, used or not, "
            f"and there are {total_memory() / 2**30:.3g} GB. Number the features without gaps, or "
            "use the linear kernel, whose coefficients stay sparse."
        )
