"""A feasible starting point where a sum is prescribed."""

import numpy as np

from widemargin.core.arrays import EPS, Floats, scattered_order


def filled_evenly(limits: Floats, total: float) -> Floats:
    """Values up to `limits` that add up to `total`, with all but one at 0 or at its limit.

    They are spread over the rows, which may have come sorted.
    """
    order, values = scattered_order(len(limits)), np.zeros(len(limits))
    slack = 4 * EPS * total  # a sum that misses only by rounding must not leave a free variable
    full = int(np.searchsorted(np.cumsum(limits[order]), total + slack, side="right"))
    values[order[:full]] = limits[order[:full]]
    rest = total - values.sum()
    if full < len(limits) and rest > slack:
        last = order[full]
        values[last] = rest if rest < limits[last] - slack else limits[last]
    return values
