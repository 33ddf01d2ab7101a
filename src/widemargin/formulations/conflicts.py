"""Equal rows with different targets can rule out a margin or a tube, with no solver needed."""

from itertools import combinations

import numpy as np

from widemargin.core.arrays import Floats
from widemargin.formulations.pairs import Classes
from widemargin.kernels.sources import Source


def conflicting_rows(source: Source, targets: Floats, weights: Floats, leeway: float) -> list[int]:
    """Two equal rows of some weight whose targets differ by more than `leeway`; or none."""
    rows = np.flatnonzero(weights)
    first = source.first_copies(np.zeros(len(targets)))[rows]
    lowest = np.full(len(targets), np.inf)
    np.minimum.at(lowest, first, targets[rows])
    too_high = np.flatnonzero(targets[rows] - lowest[first] > leeway)
    if not len(too_high):
        return []
    copies = rows[first == first[too_high[0]]]
    return [int(copies[targets[copies].argmin()]), int(rows[too_high[0]])]


def largest_shared_fraction(source: Source, classes: Classes) -> float:
    """The greatest share of a class pair's weight on equal rows that cancel across the two."""
    first = source.first_copies(np.zeros(len(classes.weights)))
    mixed = np.isin(first, first[classes.of_rows != classes.of_rows[first]])
    if not mixed.any():
        return 0.0
    groups = np.unique(first[mixed], return_inverse=True)[1]
    table = np.zeros((classes.count, groups.max() + 1))
    np.add.at(table, (classes.of_rows[mixed], groups), classes.weights[mixed])
    totals = np.bincount(classes.of_rows, classes.weights)
    return max(
        float(2 * np.minimum(table[i], table[j]).sum() / (totals[i] + totals[j]))
        for i, j in combinations(np.flatnonzero(totals), 2)
    )
