"""The parameter `budget`, which `SVC` and `SVR` share."""

import math
from numbers import Integral
from typing import Any

import numpy as np
from sklearn.utils import check_random_state
from sklearn.utils._param_validation import Interval

from widemargin.core.arrays import Floats
from widemargin.core.errors import TooLargeError
from widemargin.core.resources import total_memory
from widemargin.kernels.base import Kernel
from widemargin.training.landmarks import Budget

BUDGET_CONSTRAINTS = {"budget": [Interval(Integral, 1, None, closed="left"), None]}
# A fit holds about this many float64 matrices of the budget's order.
SQUARE_MATRICES = 32


def budget_of(svm: Any, weights: Floats) -> Budget | None:
    """None if the SVM has no budget, or one that even the exact fit cannot pass."""
    size = getattr(svm, "budget", None)
    if size is None or np.count_nonzero(weights) <= size:
        return None
    kernel = svm._kernel()
    if kernel is None or (isinstance(kernel, Kernel) and not kernel.is_definite):
        raise ValueError(
            "A budget needs a positive semidefinite kernel that is not precomputed. Use one such "
            "as rbf, or pass budget=None."
        )
    if math.isinf(svm.C):
        raise ValueError("A budget needs a finite C. Pass one, such as C=1, or budget=None.")
    if 8 * SQUARE_MATRICES * size**2 > total_memory():
        raise TooLargeError(f"budget={size:,} needs more memory than there is. Lower it.")
    return Budget(int(size), check_random_state(svm.random_state))
