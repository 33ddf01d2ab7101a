"""The Gram matrix of a linear SVM's rows, and when `gram_descent` repays making it."""

import numpy as np

from widemargin.kernels.precision import NO_CENTRE
from widemargin.operators.base import BlockBuffer
from widemargin.operators.linear import LinearKernelOperator
from widemargin.solvers.linear.gram_descent import Gram
from widemargin.training.linear_data import LinearData

NO_GRAM = Gram(np.empty((0, 0), np.float32), np.empty(0, np.intp))
# The matrix of this many rows takes 64 MB, and while it is made three times that.
MOST_ROWS = 4096
# Making it costs a pass over X for every 8 rows or so, and it saves each problem about 20 passes.
MOST_ROWS_PER_PROBLEM = 80
# A step on it beats one on X while its rows are at most this many times as long as those of X.
MOST_ROWS_PER_ENTRY = 20
# Data with fewer entries is solved in less time than the matrix takes to set up.
FEWEST_ENTRIES = 20_000
# With squared norms in this range, float32 holds both the matrix and the multipliers.
SMALLEST_NORM, LARGEST_NORM = 1e-15, 1e15


def repays_gram(data: LinearData, n_problems: int) -> bool:
    """Only wide data does: with more rows than features, the dual is the harder problem."""
    rows = data.rows
    by_shape = min(rows.n_features / 2, MOST_ROWS_PER_ENTRY * rows.entries_per_row)
    return (
        rows.n_samples <= min(MOST_ROWS, MOST_ROWS_PER_PROBLEM * n_problems, by_shape)
        and rows.n_samples * rows.entries_per_row >= FEWEST_ENTRIES
        and SMALLEST_NORM < data.squared_norms.max() < LARGEST_NORM
    )


def gram_of(data: LinearData, threads: int) -> Gram:
    operator = LinearKernelOperator.on(data.rows, NO_CENTRE, threads).for_small_problems()
    values, positions = operator.gram(BlockBuffer())
    return Gram(values[: positions.max() + 1].astype(np.float32), positions)  # without padding rows
