"""Packing and the micro-kernel for dense rows. The package's docstring has the scheme."""

from typing import Any, NamedTuple

import numpy as np

from widemargin.core.arrays import Array, Indices
from widemargin.core.instruction_sets import AVX512, INSTRUCTION_SET
from widemargin.core.jit import inlined, outlined
from widemargin.core.simd import (
    SQUARE_BYTES,
    add_byte_products,
    add_common_bits,
    add_counted_bits,
    add_pair_products,
    element,
    filled,
    fma,
    from_integer_bits,
    lanes,
    lanes_of,
    load_like,
    minimum,
    store,
    transpose,
)
from widemargin.data.rows import Rows
from widemargin.kernels.tiles.shapes import (
    ABSOLUTE_DIFFERENCE,
    BYTE_PRODUCT,
    CHI_SQUARED,
    COMMON_BITS,
    COUNTED_BITS,
    FEATURE_BLOCK_BYTES,
    INTEGER_COMBINES,
    MINIMUM,
    PAIR_PRODUCT,
    PANEL_REGISTERS,
    PRODUCT,
    SQUARED_DIFFERENCE,
    TILE_COLUMNS,
    TILE_REGISTERS,
    Operand,
    Scratch,
    panel_rows,
)

# No other instruction set has registers for the instructions that multiply bytes and count bits.
BUILDS_EXTENSIONS = INSTRUCTION_SET is AVX512


@inlined
def _has_narrow_tile(combine: int, values: Array, n_rows: int) -> bool:
    """Whether the register tile is one vector of rows, as for one row to predict.

    Other lanes would be wasted. Each tile adds machine code, so only dot products have this one.
    """
    return bool(combine == PRODUCT and n_rows <= lanes(values, 1))


@inlined
def pack_dense(combine: int, rows: Rows, n_rows: int, scratch: Scratch) -> None:
    """Pack the `n_rows` rows that begin at `scratch.starts` into `scratch.panel`.

    The layout is [register tile, feature, row of the tile], so that the micro-kernel reads memory
    in order. Rows are transposed in squares, so the features are padded to a square's side. The
    last square overlaps the one before it, so as not to read past the row.
    """
    values, n_features, side = rows.values, rows.n_features, SQUARE_BYTES // rows.values.itemsize
    is_narrow = _has_narrow_tile(combine, values, n_rows)
    tile_rows = lanes(values, 1) if is_narrow else lanes(values, TILE_REGISTERS)
    padded_features = (n_features + side - 1) // side * side
    for lane in range(0, (n_rows + tile_rows - 1) // tile_rows * tile_rows, side):
        base = lane // tile_rows * tile_rows * padded_features + lane % tile_rows
        for square in range(0, n_features, side):
            feature = min(square, max(n_features - side, 0))
            place = (base + feature * tile_rows, tile_rows)
            transpose(values, feature, scratch.starts, lane, scratch.panel, place)


class _Strip(NamedTuple):
    """The packed panel of `n_rows`; the columns, which are values[starts[chosen]]; and the sums."""

    panel: Array
    n_rows: int
    values: Array
    starts: Indices
    chosen: Indices
    n_features: int
    sums: Array


@inlined
def measure_dense(combine: int, n_rows: int, columns: Operand, scratch: Scratch) -> None:
    """Fill the strip with sum_k combine(x_k, z_k) for the packed rows x and the columns z."""
    values, _, starts, _, n_features, _ = columns.rows
    strip = _Strip(scratch.panel, n_rows, values, starts, columns.chosen, n_features, scratch.strip)
    if _has_narrow_tile(combine, values, n_rows):
        _narrow_products(strip)
    elif combine == PRODUCT:
        _products(strip)
    elif combine in INTEGER_COMBINES and values.itemsize == 4:
        _measure_integers(combine, strip)
    elif combine == SQUARED_DIFFERENCE:
        _squared_differences(strip)
    elif combine == ABSOLUTE_DIFFERENCE:
        _absolute_differences(strip)
    elif combine == MINIMUM:
        _minima(strip)
    elif combine == CHI_SQUARED:
        _chi_squares(strip)
    else:
        raise ValueError("The dense tiles do not implement this combine code.")


@inlined
def _measure_integers(combine: int, strip: _Strip) -> None:
    if combine == PAIR_PRODUCT:
        _pair_products(strip)
    elif combine == COMMON_BITS:
        _common_bits(strip)
    elif combine == BYTE_PRODUCT and BUILDS_EXTENSIONS:
        _byte_products(strip)
    elif combine == COUNTED_BITS and BUILDS_EXTENSIONS:
        _counted_bits(strip)
    else:
        raise ValueError("This instruction set does not implement this combine code.")


# Each code has a function of its own, in which LLVM removes the choice from the inner loop. In one
# shared function it keeps some of a tile's sums in memory, and that halves the speed.
@outlined
def _products(strip: _Strip) -> None:
    _measure(PRODUCT, strip)


@outlined
def _narrow_products(strip: _Strip) -> None:
    _measure_features(PRODUCT, strip, (0, strip.n_features), filled(strip.sums, 0, 1))


@outlined
def _pair_products(strip: _Strip) -> None:
    _measure(PAIR_PRODUCT, strip)


@outlined
def _byte_products(strip: _Strip) -> None:
    """x.z = 128 sum(z) + (x - 128).z, and the first word of z's row holds the first term."""
    values, stride, n_words = strip.values, panel_rows(strip.sums), strip.n_features
    for column in range(len(strip.chosen)):
        first_word = element(values, element(strip.starts, element(strip.chosen, column)))
        store(strip.sums, column * stride, filled(values, first_word, PANEL_REGISTERS))
    step, zeros = FEATURE_BLOCK_BYTES // 4, filled(values, 0, TILE_REGISTERS)
    for first in range(1, n_words, step):
        _measure_features(BYTE_PRODUCT, strip, (first, min(first + step, n_words)), zeros)


@outlined
def _common_bits(strip: _Strip) -> None:
    _measure(COMMON_BITS, strip)


@outlined
def _counted_bits(strip: _Strip) -> None:
    _measure(COUNTED_BITS, strip)


@outlined
def _squared_differences(strip: _Strip) -> None:
    _measure(SQUARED_DIFFERENCE, strip)


@outlined
def _absolute_differences(strip: _Strip) -> None:
    _measure(ABSOLUTE_DIFFERENCE, strip)


@outlined
def _minima(strip: _Strip) -> None:
    _measure(MINIMUM, strip)


@outlined
def _chi_squares(strip: _Strip) -> None:
    _measure(CHI_SQUARED, strip)


@inlined
def _measure(combine: int, strip: _Strip) -> None:
    step, zeros = FEATURE_BLOCK_BYTES // strip.sums.itemsize, filled(strip.sums, 0, TILE_REGISTERS)
    for first in range(0, strip.n_features, step):
        _measure_features(combine, strip, (first, min(first + step, strip.n_features)), zeros)


@inlined
def _measure_features(combine: int, strip: _Strip, features: tuple[int, int], zeros: Any) -> None:
    """Add a range of the features to the sums in the strip, in tiles as wide as `zeros`."""
    values, n_features, stride = strip.values, strip.n_features, panel_rows(strip.sums)
    side = SQUARE_BYTES // values.itemsize
    padded_features = (n_features + side - 1) // side * side
    for column in range(0, len(strip.chosen), TILE_COLUMNS):
        starts = _column_starts(strip.starts, strip.chosen, column)
        for lane in range(0, strip.n_rows, lanes_of(zeros)):
            sums = _sums_so_far(strip.sums, column * stride + lane, features[0] == 0, zeros)
            packed = strip.panel, lane * padded_features
            sums = _micro_kernel(combine, packed, values, starts, features, sums)
            if combine in INTEGER_COMBINES and features[1] == n_features:
                sums = _as_floats(sums)
            for offset in range(TILE_COLUMNS):
                store(strip.sums, (column + offset) * stride + lane, sums[offset])


@inlined
def _sums_so_far(strip: Array, at: int, is_first: bool, zeros: Any) -> Any:
    """Return the register tile that starts at strip[at], or zeros for the first features."""
    if is_first:
        return zeros, zeros, zeros, zeros, zeros, zeros
    stride = panel_rows(strip)
    return (
        load_like(strip, at, zeros),
        load_like(strip, at + stride, zeros),
        load_like(strip, at + 2 * stride, zeros),
        load_like(strip, at + 3 * stride, zeros),
        load_like(strip, at + 4 * stride, zeros),
        load_like(strip, at + 5 * stride, zeros),
    )


@inlined
def _column_starts(starts: Indices, chosen: Indices, first: int) -> tuple[int, ...]:
    """Return where the six columns chosen[first:] start. Past the end, the last one repeats."""
    last = len(chosen) - 1
    return (
        element(starts, element(chosen, first)),
        element(starts, element(chosen, min(first + 1, last))),
        element(starts, element(chosen, min(first + 2, last))),
        element(starts, element(chosen, min(first + 3, last))),
        element(starts, element(chosen, min(first + 4, last))),
        element(starts, element(chosen, min(first + 5, last))),
    )


@inlined
def _micro_kernel(
    combine: int,
    packed: tuple[Array, int],
    values: Array,
    starts: tuple[int, ...],
    features: tuple[int, int],
    sums: Any,
) -> Any:
    """Add to one register tile: for each of six columns, a vector of sums with a lane per row.

    The six are separate variables so that they stay in registers. `packed` is the panel, and where
    the tile's rows start in it.
    """
    a, b, c, d, e, f = sums
    tiny = np.finfo(values.dtype).tiny
    for feature in range(features[0], features[1]):
        x = load_like(packed[0], packed[1] + feature * lanes_of(a), a)
        a = accumulate(combine, x, element(values, starts[0] + feature), a, tiny)
        b = accumulate(combine, x, element(values, starts[1] + feature), b, tiny)
        c = accumulate(combine, x, element(values, starts[2] + feature), c, tiny)
        d = accumulate(combine, x, element(values, starts[3] + feature), d, tiny)
        e = accumulate(combine, x, element(values, starts[4] + feature), e, tiny)
        f = accumulate(combine, x, element(values, starts[5] + feature), f, tiny)
    return a, b, c, d, e, f


@inlined
def _as_floats(sums: Any) -> Any:
    """Convert a register tile of integer sums to floating point."""
    a, b, c, d, e, f = sums
    convert = from_integer_bits
    return convert(a), convert(b), convert(c), convert(d), convert(e), convert(f)


@inlined
def accumulate(combine: int, x: Any, z: float, sums: Any, tiny: float) -> Any:
    """Return sums + combine(x, z), for one feature of a vector of rows x and of one column z.

    `tiny` is the least normal number, which keeps a denominator above 0.
    """
    if combine == PRODUCT:
        return fma(x, z, sums)
    if combine == PAIR_PRODUCT:
        return add_pair_products(x, z, sums)
    if combine == BYTE_PRODUCT:
        return add_byte_products(x, z, sums)
    if combine == SQUARED_DIFFERENCE:
        return fma(x - z, x - z, sums)
    if combine == ABSOLUTE_DIFFERENCE:
        return sums + abs(x - z)
    if combine == COMMON_BITS:
        return add_common_bits(x, z, sums)
    if combine == COUNTED_BITS:
        return add_counted_bits(x, z, sums)
    if combine == MINIMUM:
        return sums + minimum(x, z)
    if combine == CHI_SQUARED:
        return fma((x - z) / (x + max(z, tiny)), x - z, sums)
    raise ValueError("The dense micro-kernel does not implement this combine code.")
