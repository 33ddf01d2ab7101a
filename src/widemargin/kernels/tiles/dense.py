"""Dense rows against dense columns, in register tiles."""

from typing import Any

from widemargin.core.arrays import Array, Indices
from widemargin.core.jit import inlined
from widemargin.core.simd import (
    SQUARE_BYTES,
    add_pair_products,
    element,
    filled,
    fma,
    from_integer_bits,
    lanes,
    load,
    store,
    transpose,
)
from widemargin.kernels.tiles.shapes import (
    ABSOLUTE_DIFFERENCE,
    PAIR_PRODUCT,
    PRODUCT,
    SQUARED_DIFFERENCE,
    TILE_COLUMNS,
    TILE_REGISTERS,
    Operand,
    Scratch,
    panel_rows,
)


@inlined
def pack_dense(values: Array, n_features: int, count: int, scratch: Scratch) -> None:
    """Lay out each tile's rows feature by feature, so that the tile reads memory in order."""
    tile, side = lanes(values, TILE_REGISTERS), SQUARE_BYTES // values.itemsize
    padded_features = (n_features + side - 1) // side * side
    for lane in range(0, (count + tile - 1) // tile * tile, side):
        base = lane // tile * tile * padded_features + lane % tile
        for feature in range(0, n_features, side):
            place = (base + feature * tile, tile)
            transpose(values, feature, scratch.starts, lane, scratch.panel, place)


@inlined
def measure_dense(combine: int, count: int, columns: Operand, scratch: Scratch) -> None:
    """Fill the strip with the sums of `count` packed rows against the chosen columns."""
    values, n_features, strip = columns.rows.values, columns.rows.n_features, scratch.strip
    tile, side = lanes(values, TILE_REGISTERS), SQUARE_BYTES // values.itemsize
    padded_features = (n_features + side - 1) // side * side
    for column in range(0, len(columns.chosen), TILE_COLUMNS):
        starts = _column_starts(columns.rows.starts, columns.chosen, column)
        for lane in range(0, count, tile):
            packed = scratch.panel[lane * padded_features :]
            # A constant first argument takes the choice out of the inner loop.
            if combine == PRODUCT:
                sums = _tile(PRODUCT + 0, packed, values, starts, n_features)
            elif combine == PAIR_PRODUCT and values.itemsize == 4:
                sums = _as_floats(_tile(PAIR_PRODUCT + 0, packed, values, starts, n_features))
            elif combine == SQUARED_DIFFERENCE:
                sums = _tile(SQUARED_DIFFERENCE + 0, packed, values, starts, n_features)
            else:
                sums = _tile(ABSOLUTE_DIFFERENCE + 0, packed, values, starts, n_features)
            at, stride = column * panel_rows(strip) + lane, panel_rows(strip)
            for offset in range(TILE_COLUMNS):
                store(strip, at + offset * stride, sums[offset])


@inlined
def _column_starts(starts: Indices, chosen: Indices, first: int) -> tuple[int, ...]:
    """Where six columns start. Past the end, the last one repeats."""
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
def _tile(
    combine: int, packed: Array, values: Array, starts: tuple[int, ...], n_features: int
) -> Any:
    a = b = c = d = e = f = filled(packed, 0, TILE_REGISTERS)
    for feature in range(n_features):
        x = load(packed, feature * lanes(packed, TILE_REGISTERS), TILE_REGISTERS)
        a = _add(combine, x, element(values, starts[0] + feature), a)
        b = _add(combine, x, element(values, starts[1] + feature), b)
        c = _add(combine, x, element(values, starts[2] + feature), c)
        d = _add(combine, x, element(values, starts[3] + feature), d)
        e = _add(combine, x, element(values, starts[4] + feature), e)
        f = _add(combine, x, element(values, starts[5] + feature), f)
    return a, b, c, d, e, f


@inlined
def _as_floats(sums: Any) -> Any:
    a, b, c, d, e, f = sums
    convert = from_integer_bits
    return convert(a), convert(b), convert(c), convert(d), convert(e), convert(f)


@inlined
def _add(combine: int, x: Any, z: float, so_far: Any) -> Any:
    if combine == PRODUCT:
        return fma(x, z, so_far)
    if combine == PAIR_PRODUCT:
        return add_pair_products(x, z, so_far)
    if combine == SQUARED_DIFFERENCE:
        return fma(x - z, x - z, so_far)
    return so_far + abs(x - z)
