"""The folds that `svm-train -v` draws on Linux, so that a grid search picks the same cell."""

from collections import deque
from collections.abc import Iterator

import numpy as np

from widemargin.core.arrays import Indices


def c_random_numbers() -> Iterator[int]:
    """The GNU C library's `rand()` at its default seed of 1, which LIBSVM never changes.

    It is an additive generator, r[i] = r[i - 31] + r[i - 3] modulo 2^32, less its lowest bit. Its
    first 31 values are powers of 16807, the next three repeat those, and 310 more are dropped.
    """
    powers = [pow(16807, k, 2**31 - 1) for k in range(31)]
    last = deque(powers + powers[:3], maxlen=31)
    n_to_drop = 310
    while True:
        last.append((last[0] + last[-3]) % 2**32)
        n_to_drop -= 1
        if n_to_drop < 0:
            yield last[-1] >> 1


def draw_folds(groups: Indices, n_folds: int) -> list[Indices]:
    """Each fold's rows. Every group is shuffled in turn, and cut into one part for each fold."""
    random = c_random_numbers()
    folds: list[list[int]] = [[] for _ in range(n_folds)]
    for group in range(groups.max() + 1):
        rows = np.flatnonzero(groups == group).tolist()
        for at in range(len(rows)):
            other = at + next(random) % (len(rows) - at)
            rows[at], rows[other] = rows[other], rows[at]
        for number, fold in enumerate(folds):
            fold += rows[number * len(rows) // n_folds : (number + 1) * len(rows) // n_folds]
    return [np.array(fold, np.intp) for fold in folds if fold]
