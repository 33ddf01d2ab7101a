"""The block sizes, formula codes and records that the tile functions share."""

from typing import NamedTuple

import numpy as np

from widemargin.core.arena import Arena, fill, new_array, new_floats, new_indices
from widemargin.core.arrays import (
    Array,
    Indices,
    Reals,
)
from widemargin.core.jit import inlined, subroutine
from widemargin.core.simd import REGISTER_BYTES, REGISTER_COUNT, SQUARE_BYTES, lanes
from widemargin.data.rows import Rows

# The dense register tile is TILE_REGISTERS vectors of rows by TILE_COLUMNS columns. Its sums take
# three quarters of the registers, which leaves the rest for the operands.
TILE_REGISTERS = REGISTER_COUNT // 8
TILE_COLUMNS = 6
# The size of one feature of all the rows of a panel. The sparse micro-kernel keeps a sum for each
# of those rows, in at most eight registers.
PANEL_BYTES = min(256, 8 * REGISTER_BYTES)
PANEL_REGISTERS = PANEL_BYTES // REGISTER_BYTES
# Sparse data with fewer features than this gives each a fixed slot in the packed panel. With more,
# slots are assigned anew for each panel, to the features that it uses.
FIXED_SLOTS_BELOW = 512
# Wider dense rows are summed this many bytes at a time, so that a panel's part stays in L2 cache.
FEATURE_BLOCK_BYTES = 4096
# A multiple of TILE_COLUMNS and of the side of `simd.transpose`. A strip takes at most 12 kB.
STRIP_COLUMNS = 48
# Converting a float32 kernel value to float64 takes half as long as its exponential. So a product
# sums this many terms in float32 first. That adds an error of SHORT_SUM_ERROR roundings to each.
SHORT_SUM_TERMS, SHORT_SUM_ERROR = 8, 2.0

# The codes for `TileFormula.combine`: what is summed over the features.
PRODUCT = 0  # x z
SQUARED_DIFFERENCE = 1  # (x - z)^2
ABSOLUTE_DIFFERENCE = 2  # |x - z|
OVERLAP = 3  # |x - z| - |x| - |z|, which is 0 where x or z is. For sparse rows only.
PAIR_PRODUCT = 4  # x z, for dense rows that hold two int16 in the place of each float32
COMMON_BITS = 5  # x z, for rows of 0 and 1 that hold 32 bits in the place of each float32
MINIMUM = 6  # min(x, z). This and the next two are for values that are not negative.
CHI_SQUARED = 7  # (x - z)^2 / (x + z), and 0 where both are
HALF_HARMONIC_MEAN = 8  # x z / (x + z), which is 0 where x or z is. For sparse rows only.
BYTE_PRODUCT = 9  # x z, for dense rows of bytes as `lattice.as_bytes` lays them out
COUNTED_BITS = 10  # as COMMON_BITS, where the processor has an instruction that counts them
# With these, the rows and the sums hold integers in the place of float32.
INTEGER_COMBINES = PAIR_PRODUCT, BYTE_PRODUCT, COMMON_BITS, COUNTED_BITS

# The codes for `TileFormula.link`: the function of the argument t. Exponentials are in base 2.
POWER = 0  # t^degree
EXP2 = 1  # 2^t
TANH2 = 2  # (2^t - 1) / (2^t + 1), which is tanh(u) for t = 2 u log2(e)
RATIO = 3  # s / (term(x) + term(z) - s) of the sum s itself, and 1 for 0 / 0


class TileFormula(NamedTuple):
    """K(x, z) = link(scale * sum_k combine(x_k, z_k) + term(x) + term(z)).

    `degree` is for the link POWER. The terms come with the rows, in `Operand.terms`.
    """

    combine: int
    link: int
    scale: float
    degree: int


class Operand(NamedTuple):
    """The samples on one side of a kernel block: rows[chosen], with their terms[chosen].

    `terms` has shape (rows.n_samples,) and the type of the rows' values. Packing reads dense rows
    in pieces of SQUARE_BYTES, so the values must go on past a last row that is shorter than that.
    """

    rows: Rows
    terms: Reals
    chosen: Indices


class Scratch(NamedTuple):
    """One thread's work arrays. Below, P is the number of rows in a panel.

    Between sparse panels `slots` is all zero, unless the slots are fixed.
    """

    panel: Array  # the packed rows: P values for each feature or slot
    slots: Array  # (n_features,) if sparse: where each feature's P values start in `panel`
    starts: Indices  # (P,): where each row of the panel starts in the data
    terms: Array  # (P,): term(x) of each row of the panel
    strip: Array  # (STRIP_COLUMNS * P,): strip[column * P + row] is a sum, and then a kernel value
    strip_starts: Indices  # (STRIP_COLUMNS,): column * P, for transposing the strip
    sums: Array  # (n_outputs * P,): the panel's part of K @ weights so far, in float64
    cursors: Indices  # (n_outputs,): each output's next unused weight
    weights: Array  # (n_weights,): the weights, scaled and in the precision of the strip


@subroutine
def new_scratch(arena: Arena, operand: Operand, n_outputs: int, n_weights: int) -> Scratch:
    """Work arrays for packing these rows, and for a product with this many outputs and weights."""
    rows, dtype = operand.rows, operand.terms.dtype
    size = panel_rows(operand.terms)
    slots = new_array(arena, rows.n_features if rows.sparse else 0, np.int32)
    step = size if rows.n_features < FIXED_SLOTS_BELOW else 0
    for feature in range(len(slots)):
        slots[feature] = (feature + 1) * step
    strip, strip_starts = (
        new_array(arena, STRIP_COLUMNS * size, dtype),
        new_indices(arena, STRIP_COLUMNS),
    )
    fill(strip, 0)  # lanes past the last row are never computed, and must hold no slow subnormals
    for column in range(STRIP_COLUMNS):
        strip_starts[column] = column * size
    panel = new_array(arena, _packed_vectors(operand) * size, dtype)
    starts, terms = new_indices(arena, size), new_array(arena, size, dtype)
    sums, cursors = new_floats(arena, n_outputs * size), new_indices(arena, n_outputs)
    weights = new_array(arena, n_weights, dtype)
    return Scratch(panel, slots, starts, terms, strip, strip_starts, sums, cursors, weights)


@inlined
def _packed_vectors(operand: Operand) -> int:
    """Return the most vectors that a packed panel of these rows can take.

    That is one for each feature in use, with padding if dense and with the zero slot if sparse.
    """
    rows, chosen, size = operand.rows, operand.chosen, panel_rows(operand.terms)
    if not rows.sparse or rows.n_features < FIXED_SLOTS_BELOW:
        return rows.n_features + SQUARE_BYTES
    most_entries = 0
    for first in range(0, len(chosen), size):
        entries = 0
        for row in chosen[first : first + size]:
            entries += rows.ends[row] - rows.starts[row]
        most_entries = max(most_entries, entries)
    return min(rows.n_features, most_entries) + 1


@inlined
def panel_rows(array: Array) -> int:
    """Return the number of rows in a panel, for values of this array's type."""
    count: int = lanes(array, PANEL_REGISTERS)
    return count
