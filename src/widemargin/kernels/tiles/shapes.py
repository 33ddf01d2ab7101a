"""The block sizes, formula codes and records that the tile functions share."""

from typing import NamedTuple

from widemargin.core.arrays import Array, Indices
from widemargin.core.jit import inlined
from widemargin.core.simd import REGISTER_BYTES, REGISTER_COUNT, lanes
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
# A multiple of TILE_COLUMNS and of the side of `simd.transpose`. A strip takes at most 12 kB.
STRIP_COLUMNS = 48

# The codes for `TileFormula.combine`: what is summed over the features.
PRODUCT = 0  # x z
SQUARED_DIFFERENCE = 1  # (x - z)^2
ABSOLUTE_DIFFERENCE = 2  # |x - z|
OVERLAP = 3  # |x - z| - |x| - |z|, which is 0 where x or z is. For sparse rows only.
PAIR_PRODUCT = 4  # x z, for dense rows that hold two int16 in the place of each float32

# The codes for `TileFormula.link`: the function of the argument t. Exponentials are in base 2.
POWER = 0  # t^degree
EXP2 = 1  # 2^t
TANH2 = 2  # (2^t - 1) / (2^t + 1), which is tanh(u) for t = 2 u log2(e)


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

    `terms` has shape (rows.n_samples,) and the type of the rows' values. Dense values must extend
    SQUARE_BYTES past the last row, because packing reads whole squares.
    """

    rows: Rows
    terms: Array
    chosen: Indices


class Scratch(NamedTuple):
    """One thread's work arrays. Below, P is the number of rows in a panel.

    Between sparse panels `panel` is all zero, and so is `slots` unless the slots are fixed.
    """

    panel: Array  # the packed rows: P values for each feature or slot
    slots: Array  # (n_features,) if sparse: where each feature's P values start in `panel`
    starts: Indices  # (P,): where each row of the panel starts in the data
    terms: Array  # (P,): term(x) of each row of the panel
    strip: Array  # (STRIP_COLUMNS * P,): strip[column * P + row] is a sum, and then a kernel value
    strip_starts: Indices  # (STRIP_COLUMNS,): column * P, for transposing the strip
    sums: Array  # (n_outputs * P,): the panel's part of K @ weights so far, in float64
    cursors: Indices  # (n_outputs,): each output's next unused weight


@inlined
def panel_rows(array: Array) -> int:
    """Return the number of rows in a panel, for values of this array's type."""
    count: int = lanes(array, PANEL_REGISTERS)
    return count
