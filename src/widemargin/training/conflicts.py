"""Equal rows with different targets rule out a hard margin or tube, with no solver needed."""

import numpy as np

from widemargin.core.arrays import Floats
from widemargin.operators.sources import KernelSource


def conflicting_rows(
    source: KernelSource, targets: Floats, weights: Floats, allowed_difference: float
) -> list[int]:
    """Two equal rows of some weight whose targets differ by more than is allowed; or none."""
    rows = np.flatnonzero(weights)
    first = source.first_duplicates(np.zeros(len(targets)))[rows]
    lowest = np.full(len(targets), np.inf)
    np.minimum.at(lowest, first, targets[rows])
    too_high = np.flatnonzero(targets[rows] - lowest[first] > allowed_difference)
    if not len(too_high):
        return []
    duplicates = rows[first == first[too_high[0]]]
    return [int(duplicates[targets[duplicates].argmin()]), int(rows[too_high[0]])]
