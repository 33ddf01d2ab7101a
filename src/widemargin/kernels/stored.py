"""Kernel values that are already in memory: a precomputed matrix, or rows that were kept."""

import copy

import numpy as np

from widemargin.core.arrays import EPS, Array, Floats, Indices, read_only
from widemargin.core.jit import compiled
from widemargin.core.simd import element, fma, lanes, load, load_double, store
from widemargin.core.threads import over_ranges
from widemargin.kernels.operator import BLOCK_PADDING, Operator, error_growth

# What reading one value from memory costs in multiply-adds: out of order, and in order.
GATHER_WORK = 32
STREAM_WORK = 12
# Sums are streamed this many at a time, which keeps them in the first-level cache.
STREAMED_SUMS = 2048


class PrecomputedOperator(Operator):
    """K is matrix[chosen][:, chosen], read in place."""

    value_work = GATHER_WORK

    def __init__(self, matrix: Floats, threads: int) -> None:
        self._matrix, self._chosen = read_only(matrix, np.float64), np.arange(len(matrix))
        self.size, self.threads = len(matrix), threads

    def diagonal(self) -> Floats:
        return self._matrix[self._chosen, self._chosen]

    def fill(self, block: Array, rows: Indices, columns: Indices) -> None:
        gather(block, self._matrix, self._chosen[rows], self._chosen[columns], self.threads)

    def matvec(self, rows: Indices, columns: Indices, weights: Floats) -> Floats:
        lines, positions = self._chosen[columns], self._chosen[rows]
        return gathered_sums(self._matrix, lines, weights, positions, self.threads)

    def error(self, rows: Indices, columns: Indices, weights: Floats) -> Floats:
        return summation_error(self.diagonal(), rows, columns, weights)

    def restrict(self, rows: Indices) -> "PrecomputedOperator":
        part = copy.copy(self)
        part._chosen, part.size = self._chosen[rows], len(rows)
        return part


def summation_error(diagonal: Floats, rows: Indices, columns: Indices, weights: Floats) -> Floats:
    """The error of K @ weights where K itself counts as exact: |K_ij| <= sqrt(K_ii K_jj)."""
    lengths = np.sqrt(np.abs(diagonal))
    return EPS * lengths[rows] * error_growth(lengths[columns] * weights)


def gather(block: Array, kept: Array, lines: Indices, positions: Indices, threads: int) -> None:
    """block[i, j] = kept[lines[i], positions[j]], leaving out the rows where lines[i] < 0."""
    over_ranges(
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
    over_ranges(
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
    over_ranges(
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
