"""Compiled reads of kernel values that are in memory: a Gram matrix, or cached rows.

Throughout, `stored` is a C-ordered matrix, `slots` picks its rows and `positions` its columns.
"""

import numpy as np

from widemargin.core.arena import Arena, mark, new_indices, new_zeros, release, with_arena
from widemargin.core.arrays import Array, Floats, Indices, Reals2D
from widemargin.core.jit import compiled, inlined
from widemargin.core.simd import (
    SQUARE_BYTES,
    element,
    fma,
    lanes,
    load,
    load_double,
    put,
    store,
    transpose,
)
from widemargin.core.threads import for_ranges

# What reading one value from memory costs in multiply-adds: out of order, and in order.
GATHER_WORK = 32
STREAM_WORK = 12
# Positions are copied run by run, with SIMD, if their runs are this long on average.
LONG_RUN = 12
# A sum reads each row in pieces of this many SIMD registers, and this many rows side by side.
PIECE_REGISTERS, ROWS_AT_ONCE = 4, 8


def gather(block: Array, stored: Array, slots: Indices, positions: Indices, threads: int) -> None:
    """`gather_block` on threads."""

    def gather_range(first: int, last: int) -> None:
        with_arena(gather_block, block[first:last], stored, slots[first:last], positions)

    for_ranges(gather_range, len(slots), GATHER_WORK * len(positions), threads)


def weighted_sum(
    stored: Array, slots: Indices, weights: Floats, positions: Indices, threads: int
) -> Floats:
    """`sum_rows` on threads."""
    sums, weights = np.empty(len(positions)), np.ascontiguousarray(weights)

    def sum_range(first: int, last: int) -> None:
        with_arena(sum_rows, stored, slots, weights, positions[first:last], sums[first:last])

    for_ranges(sum_range, len(positions), STREAM_WORK * len(slots), threads)
    return sums


@compiled
def gather_block(
    arena: Arena, block: Reals2D, stored: Reals2D, slots: Indices, positions: Indices
) -> None:
    """block[i, j] = stored[slots[i], positions[j]], leaving out the rows where slots[i] < 0."""
    start = mark(arena)
    bounds = _run_bounds(arena, positions)
    has_long_runs = LONG_RUN * (len(bounds) - 1) <= len(positions)
    for row in range(len(slots)):
        if slots[row] < 0:
            continue
        source, target = slots[row] * stored.shape[1], row * block.shape[1]
        if not has_long_runs:
            for column in range(len(positions)):
                put(block, target + column, element(stored, source + element(positions, column)))
            continue
        for run in range(len(bounds) - 1):
            shift = source + positions[bounds[run]] - bounds[run]
            for column in range(bounds[run], bounds[run + 1]):
                put(block, target + column, element(stored, shift + column))
    release(arena, start)


@compiled
def gather_square(arena: Arena, block: Reals2D, stored: Reals2D, positions: Indices) -> None:
    """`gather_block` of a symmetric matrix, with the same `positions` for rows and columns.

    Scattered reads wait for memory. So only one triangle is read, and mirrored in SIMD squares.
    """
    start, size, side = mark(arena), len(positions), SQUARE_BYTES // block.itemsize
    has_long_runs = LONG_RUN * (len(_run_bounds(arena, positions)) - 1) <= size
    whole, stride = 0 if has_long_runs else size - size % side, block.shape[1]
    row_starts = new_indices(arena, whole)
    for row in range(whole):
        row_starts[row], source = row * stride, positions[row] * stored.shape[1]
        for column in range(row - row % side, size):
            put(block, row * stride + column, element(stored, source + element(positions, column)))
    for row in range(0, whole, side):
        for column in range(row + side, whole, side):
            transpose(block, column, row_starts, row, block, (column * stride + row, stride))
    gather_block(arena, block[whole:], stored, positions[whole:], positions)
    release(arena, start)


@inlined
def _run_bounds(arena: Arena, positions: Indices) -> Indices:
    """Where each run of consecutive positions starts, and where the last one ends."""
    bounds, count = new_indices(arena, len(positions) + 1), 0
    for at in range(len(positions)):
        bounds[count] = at
        count += at == 0 or positions[at] != positions[at - 1] + 1
    bounds[count] = len(positions)
    return bounds[: count + 1]


@compiled
def sum_rows(
    arena: Arena, stored: Reals2D, slots: Indices, weights: Floats, positions: Indices, out: Floats
) -> None:
    """out = weights @ stored[slots][:, positions], summed in float64 in the order of `slots`.

    It sums whole SIMD pieces of the rows, wherever a piece has one of the positions. That costs
    little more than one value, whose cache line must be read anyway.
    """
    stride, width = stored.shape[1], lanes(out, PIECE_REGISTERS)
    if stride < width:
        _sum_short_rows(stored, slots, weights, positions, out)
        return
    start = mark(arena)
    pieces, places, n_pieces = new_indices(arena, len(out)), new_indices(arena, len(out)), 0
    for at in range(len(out)):
        piece = min(positions[at] // width * width, stride - width)
        n_pieces += n_pieces == 0 or pieces[n_pieces - 1] != piece
        pieces[n_pieces - 1] = piece
        places[at] = (n_pieces - 1) * width + positions[at] - piece
    sums = new_zeros(arena, n_pieces * width)
    for first in range(0, len(slots), ROWS_AT_ONCE):
        for number in range(n_pieces):
            partial_sums = load(sums, number * width, PIECE_REGISTERS)
            for term in range(first, min(first + ROWS_AT_ONCE, len(slots))):
                offset = element(slots, term) * stride + element(pieces, number)
                values = load_double(stored, offset, PIECE_REGISTERS)
                partial_sums = fma(values, element(weights, term), partial_sums)
            store(sums, number * width, partial_sums)
    for at in range(len(out)):
        out[at] = element(sums, places[at])
    release(arena, start)


@inlined
def _sum_short_rows(
    stored: Reals2D, slots: Indices, weights: Floats, positions: Indices, out: Floats
) -> None:
    for at in range(len(out)):
        out[at] = 0
        for term in range(len(slots)):
            out[at] += weights[term] * stored[slots[term], positions[at]]
