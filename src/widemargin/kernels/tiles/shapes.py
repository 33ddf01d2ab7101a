"""The sizes and records that the tile functions share."""

from typing import NamedTuple

from widemargin.core.arrays import Array, Indices
from widemargin.core.jit import inlined
from widemargin.core.simd import REGISTER_BYTES, REGISTER_COUNT, lanes
from widemargin.data.rows import Rows

# The dense tile holds TILE_REGISTERS x 6 sums: three quarters of the registers.
TILE_REGISTERS = REGISTER_COUNT // 8
TILE_COLUMNS = 6
# The sparse tile holds one sum per row of the panel, in at most eight registers.
PANEL_BYTES = min(256, 8 * REGISTER_BYTES)
PANEL_REGISTERS = PANEL_BYTES // REGISTER_BYTES
# With fewer features than this, each keeps its line of the sparse panel for good.
NARROW = 512
# A multiple of TILE_COLUMNS and of a transposed square's side. The strip takes at most 12 kB.
STRIP_COLUMNS = 48

# What a tile sums over features. OVERLAP is |x - z| - |x| - |z|, which is 0 where either is.
# PAIR_PRODUCT is PRODUCT for rows that keep two 16-bit integers in the place of each float32.
PRODUCT, SQUARED_DIFFERENCE, ABSOLUTE_DIFFERENCE, OVERLAP, PAIR_PRODUCT = range(5)
# The function of the scaled sum. Exponentials work in base 2.
POWER, EXP2, TANH2 = range(3)


class TileFormula(NamedTuple):
    """K(x, z) = link(scale * sum(combine(x_k, z_k)) + term(x) + term(z))."""

    combine: int
    link: int
    scale: float
    degree: int


class Operand(NamedTuple):
    """The rows or the columns of a kernel block: rows[chosen], with terms[chosen]."""

    rows: Rows
    terms: Array
    chosen: Indices


class Scratch(NamedTuple):
    """One thread's working memory. `slots` has where each sparse feature's line of `panel` starts.

    Between sparse panels `panel` is all zero, and so is `slots` unless the data is NARROW.
    """

    panel: Array
    slots: Array
    starts: Indices
    terms: Array
    strip: Array
    strip_starts: Indices
    sums: Array
    cursors: Indices


@inlined
def panel_rows(array: Array) -> int:
    """The rows in a panel of this array's element type."""
    count: int = lanes(array, PANEL_REGISTERS)
    return count
