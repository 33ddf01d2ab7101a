"""Kernel values that are already in memory: a precomputed matrix, or rows that were kept."""

import numpy as np

from widemargin.core.arrays import Array, Floats, Indices
from widemargin.core.jit import compiled
from widemargin.core.simd import element, fma, lanes, load, load_double, store
from widemargin.core.threads import for_ranges
from widemargin.operators.base import BLOCK_PADDING

# What reading one value from memory costs in multiply-adds: out of order, and in order.
GATHER_WORK = 32
STREAM_WORK = 12
# Sums are streamed this many at a time, which keeps them in the first-level cache.
STREAMED_SUMS = 2048


def gather(block: Array, kept: Array, lines: Indices, positions: Indices, threads: int) -> None:
    """block[i, j] = kept[lines[i], positions[j]], leaving out the rows where lines[i] < 0."""
    for_ranges(
        lambda first, last: _gather(block, kept, lines, positions, first, last),
        len(lines),
        GATHER_WORK * len(positions),
        threads,
    )


def gathered_sums(
    kept: Array, lines: Indices, weights: Floats, positions: Indices, threads: int
) -> Floats:
    """weights @ kept[lines][:, positions]."""
    sums = np.zeros(len(positions))
    for_ranges(
        lambda first, last: _add_gathered(
            kept, lines, weights, positions[first:last], sums[first:last]
        ),
        len(positions),
        GATHER_WORK * len(lines),
        threads,
    )
    return sums


def streamed_sums(kept: Array, lines: Indices, weights: Floats, threads: int) -> Floats:
    """weights @ kept[lines], for a padded block."""
    sums = np.zeros(kept.shape[1])
    for_ranges(
        lambda first, last: _add_streamed(
            kept, lines, weights, sums, first * BLOCK_PADDING, last * BLOCK_PADDING
        ),
        len(sums) // BLOCK_PADDING,
        STREAM_WORK * BLOCK_PADDING * len(lines),
        threads,
    )
    return sums


@compiled
def _gather(
    block: Array, kept: Array, lines: Indices, positions: Indices, first: int, last: int
) -> None:
    for row in range(first, last):
        if lines[row] >= 0:
            start, target = lines[row] * kept.shape[1], block[row]
            for column in range(len(positions)):
                target[column] = element(kept, start + positions[column])


@compiled
def _add_gathered(
    kept: Array, lines: Indices, weights: Floats, positions: Indices, sums: Floats
) -> None:
    for term in range(len(lines)):
        start, weight = lines[term] * kept.shape[1], weights[term]
        for row in range(len(sums)):
            sums[row] += weight * element(kept, start + positions[row])


@compiled
def _add_streamed(
    kept: Array, lines: Indices, weights: Floats, sums: Floats, first: int, last: int
) -> None:
    for begin in range(first, last, STREAMED_SUMS):
        for term in range(len(lines)):
            start, weight = lines[term] * kept.shape[1], weights[term]
            for at in range(begin, min(begin + STREAMED_SUMS, last), lanes(sums, 4)):
                store(sums, at, fma(load_double(kept, start + at, 4), weight, load(sums, at, 4)))
