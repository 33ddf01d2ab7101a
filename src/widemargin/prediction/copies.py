"""Support vectors that are equal or nearly so. Their rounding errors add up, and do not cancel."""

import math

import numpy as np

from widemargin.core.arena import Arena, fill, new_indices, new_mask, with_arena
from widemargin.core.arrays import Floats, Indices
from widemargin.core.jit import compiled, inlined
from widemargin.data.products import row_norms
from widemargin.data.rows import Rows
from widemargin.data.statistics import centre, first_duplicates, first_near_copies
from widemargin.kernels.base import Kernel
from widemargin.kernels.precision import NO_CENTRE
from widemargin.kernels.tiles.sweep import SparseWeights

# Support vectors are near copies in one cell of a grid this fine, relative to their radius.
NEAR_COPY_SPACING = 1 / 64


def distinct_vectors(
    kernel: Kernel, vectors: Rows, weights: SparseWeights, threads: int
) -> tuple[Rows, SparseWeights, Floats]:
    """The same expansion with equal vectors merged, and for each the number of its near copies."""
    origin = centre(vectors) if kernel.allows_centring else NO_CENTRE
    norms = row_norms(vectors.sample(), origin, False, threads=1)
    norms.sort()
    spacing = NEAR_COPY_SPACING * math.sqrt(norms[len(norms) // 2]) or 1.0
    cells = first_near_copies(vectors, spacing, threads)
    counts = np.bincount(cells)
    if np.count_nonzero(counts) < len(cells):
        merged = SparseWeights._make(map(np.copy, weights))
        kept = np.empty(len(cells), np.intp)
        kept = kept[: with_arena(_merge, first_duplicates(vectors, threads), merged, kept)]
        count = merged.pointers[-1]
        weights = SparseWeights(merged.pointers, merged.positions[:count], merged.values[:count])
        vectors, cells = vectors.take(kept), cells[kept]
        counts = np.bincount(cells)
    return vectors, weights, counts[cells].astype(np.float64)


@compiled
def _merge(arena: Arena, first_equal: Indices, weights: SparseWeights, kept: Indices) -> int:
    """In place, give each output's weights on equal vectors to the first of them that it has.

    Positions then still ascend. List the vectors that keep a weight, and return how many.
    """
    pointers, positions, values = weights
    place_of, count, begin = new_indices(arena, len(first_equal)), 0, 0
    fill(place_of, -1)
    for output in range(len(pointers) - 1):
        end = pointers[output + 1]
        for at in range(begin, end):
            group = first_equal[positions[at]]
            if place_of[group] >= pointers[output]:
                values[place_of[group]] += values[at]
            else:
                place_of[group], positions[count], values[count] = count, positions[at], values[at]
                count += 1
        begin, pointers[output + 1] = end, count
    return _renumber(arena, positions[:count], kept)


@inlined
def _renumber(arena: Arena, positions: Indices, kept: Indices) -> int:
    """List the positions that occur, ascending, and replace each by its place in that list."""
    is_used, number_of, count = new_mask(arena, len(kept)), new_indices(arena, len(kept)), 0
    for position in positions:
        is_used[position] = True
    for position in range(len(kept)):
        number_of[position], kept[count] = count, position
        count += is_used[position]
    for at in range(len(positions)):
        positions[at] = number_of[positions[at]]
    return count
