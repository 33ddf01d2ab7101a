"""The class with the most votes, from only those class pairs that are needed to prove it.

The most votes are the fewest losses. In each round, every class in turn plays its further pairs
until it loses one. The first class to run out of pairs has no more losses than any later class, and
fewer than any earlier one, which is the rule for ties too. Where one class wins all its pairs,
that takes about k log k of the k (k - 1) / 2. The idea is that of Park and Fürnkranz, "Efficient
pairwise classification", ECML 2007.
"""

import math
from typing import NamedTuple

import numpy as np

from widemargin.core.arena import Arena, fill, new_indices, new_mask, with_arena
from widemargin.core.arrays import Array, Floats, Indices, Mask, Reals2D
from widemargin.core.jit import compiled, inlined
from widemargin.core.simd import element
from widemargin.core.threads import for_ranges
from widemargin.data.rows import PASS_WORK_PER_ENTRY
from widemargin.kernels.tiles.sweep import SparseWeights
from widemargin.prediction.voting import UNDECIDED


class ClassPairs(NamedTuple):
    """The decision functions of three or more classes, in LIBSVM's order.

    The value of pair k on a row may be off by that row's error times `error_growth[k]`. Weights
    without positions are dense, with one for each column.
    """

    n_classes: int
    weights: SparseWeights
    intercepts: Floats
    error_growth: Floats


def sure_winners(block: Array, row_errors: Floats, pairs: ClassPairs, threads: int) -> Indices:
    """Each row's `most_voted` class, or UNDECIDED if the sign of one of its pairs is in doubt.

    Row i of `block` has the kernel values of sample i, for each i in range(len(row_errors)).
    """
    winners, n_classes = np.empty(len(row_errors), np.intp), pairs.n_classes
    weights_read = (
        n_classes * math.log(n_classes) * len(pairs.weights.values) / len(pairs.intercepts)
    )

    def work(first: int, last: int) -> None:
        with_arena(_play_rows, block, row_errors, pairs, winners, first, last)

    for_ranges(work, len(winners), PASS_WORK_PER_ENTRY * weights_read, threads)
    return winners


@compiled
def _play_rows(
    arena: Arena,
    block: Reals2D,
    row_errors: Floats,
    pairs: ClassPairs,
    winners: Indices,
    first: int,
    last: int,
) -> None:
    n_played, in_doubt = new_indices(arena, pairs.n_classes), new_mask(arena, pairs.n_classes)
    for row in range(first, last):
        fill(n_played, 0)
        fill(in_doubt, False)
        player = 0
        while _loses_another(block[row], row_errors[row], pairs, player, n_played, in_doubt):
            player = player + 1 if player + 1 < pairs.n_classes else 0
        winners[row] = UNDECIDED if in_doubt[player] else player


@inlined
def _loses_another(
    kernel_row: Array,
    error: float,
    pairs: ClassPairs,
    player: int,
    n_played: Indices,
    in_doubt: Mask,
) -> bool:
    """Play a class's further pairs until it surely loses one, and return whether it did.

    Its opponents are the classes after it, whose weights follow one another, and then those before.
    """
    n_classes = pairs.n_classes
    while n_played[player] < n_classes - 1:
        n_played[player] += 1
        opponent = player + n_played[player]
        i, j = (player, opponent) if opponent < n_classes else (opponent - n_classes, player)
        pair = i * (2 * n_classes - i - 1) // 2 + j - i - 1
        value = _decision_value(kernel_row, pairs, pair)
        if not error * element(pairs.error_growth, pair) < abs(value) < np.inf:
            in_doubt[player] = True
        elif (value >= 0) != (player == i):
            return True
    return False


@inlined
def _decision_value(kernel_row: Array, pairs: ClassPairs, pair: int) -> float:
    pointers, positions, values = pairs.weights
    product, first = 0.0, element(pointers, pair)
    for at in range(first, element(pointers, pair + 1)):
        column = element(positions, at) if len(positions) else at - first
        product += element(values, at) * element(kernel_row, column)
    value: float = product + element(pairs.intercepts, pair)
    return value
