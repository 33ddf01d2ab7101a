"""A feasible starting point for the ν forms, whose variables have a prescribed sum."""

import numpy as np

from widemargin.core.arrays import EPS, Floats, scattered_order


def vertex_with_sum(limits: Floats, total: float) -> Floats:
    """Values from 0 to `limits` that add up to `total`, with all but one at 0 or at its limit.

    LIBSVM fills the first samples. These are spread over all, because samples often come sorted.
    """
    order, values = scattered_order(len(limits)), np.zeros(len(limits))
    rounding = 4 * EPS * total  # a sum that misses only by this must not leave a free variable
    n_full = int(np.searchsorted(np.cumsum(limits[order]), total + rounding, side="right"))
    values[order[:n_full]] = limits[order[:n_full]]
    rest = total - values.sum()
    if n_full < len(limits) and rest > rounding:
        last = order[n_full]
        values[last] = rest if rest < limits[last] - rounding else limits[last]
    return values
