"""Compiled reads of kernel values that are in memory: a precomputed matrix, or cached rows.

Throughout, `stored` is a C-ordered matrix, `slots` picks its rows and `positions` its columns.
"""

import numpy as np

from widemargin.core.arrays import (
    Array,
    Floats,
    Indices,
    Reals2D,
)
from widemargin.core.jit import compiled
from widemargin.core.simd import element, fma, lanes, load, load_double, store
from widemargin.core.threads import for_ranges
from widemargin.operators.base import BLOCK_PADDING

# What reading one value from memory costs in multiply-adds: out of order, and in order.
GATHER_WORK = 32
STREAM_WORK = 12
# Sums are streamed this many at a time, which keeps them in the first-level cache.
STREAMED_SUMS = 2048


def gather(block: Array, stored: Array, slots: Indices, positions: Indices, threads: int) -> None:
    """block[i, j] = stored[slots[i], positions[j]], leaving out the rows where slots[i] < 0."""

    def gather_range(first: int, last: int) -> None:
        _gather(block, stored, slots, positions, first, last)

    for_ranges(gather_range, len(slots), GATHER_WORK * len(positions), threads)


def gathered_sums(
    stored: Array, slots: Indices, weights: Floats, positions: Indices, threads: int
) -> Floats:
    """weights @ stored[slots][:, positions], in float64."""
    sums, weights = np.zeros(len(positions)), np.ascontiguousarray(weights)

    def add_range(first: int, last: int) -> None:
        _add_gathered(stored, slots, weights, positions[first:last], sums[first:last])

    for_ranges(add_range, len(positions), GATHER_WORK * len(slots), threads)
    return sums


def streamed_sums(stored: Array, slots: Indices, weights: Floats, threads: int) -> Floats:
    """weights @ stored[slots], in float64, for a padded block."""
    sums, weights = np.zeros(stored.shape[1]), np.ascontiguousarray(weights)

    def add_range(first: int, last: int) -> None:
        _add_streamed(stored, slots, weights, sums, first * BLOCK_PADDING, last * BLOCK_PADDING)

    work_per_run = STREAM_WORK * BLOCK_PADDING * len(slots)
    for_ranges(add_range, len(sums) // BLOCK_PADDING, work_per_run, threads)
    return sums


@compiled
def _gather(
    block: Reals2D, stored: Reals2D, slots: Indices, positions: Indices, first: int, last: int
) -> None:
    for row in range(first, last):
        if slots[row] >= 0:
            start, target = slots[row] * stored.shape[1], block[row]
            for column in range(len(positions)):
                target[column] = element(stored, start + positions[column])


@compiled
def _add_gathered(
    stored: Reals2D, slots: Indices, weights: Floats, positions: Indices, sums: Floats
) -> None:
    for term in range(len(slots)):
        start, weight = slots[term] * stored.shape[1], weights[term]
        for row in range(len(sums)):
            sums[row] += weight * element(stored, start + positions[row])


@compiled
def _add_streamed(
    stored: Reals2D, slots: Indices, weights: Floats, sums: Floats, first: int, last: int
) -> None:
    for begin in range(first, last, STREAMED_SUMS):
        for term in range(len(slots)):
            start, weight = slots[term] * stored.shape[1], weights[term]
            for at in range(begin, min(begin + STREAMED_SUMS, last), lanes(sums, 4)):
                store(sums, at, fma(load_double(stored, start + at, 4), weight, load(sums, at, 4)))
