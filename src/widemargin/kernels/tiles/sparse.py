"""Packing and the micro-kernel for sparse rows. The package's docstring has the scheme.

Packing scatters a panel's rows into dense form, over only the features that they use. Each of
those gets a slot: a SIMD vector with a lane per row. `scratch.slots` maps a feature to its slot,
and all unused features to slot 0, which stays zero. A column then costs one lookup and one vector
operation per stored entry, however many features the data has.
"""

import numpy as np

from widemargin.core.arrays import Indices
from widemargin.core.jit import inlined
from widemargin.core.simd import element, filled, fma, load, minimum, put, store
from widemargin.data.rows import Rows
from widemargin.kernels.tiles.shapes import (
    ABSOLUTE_DIFFERENCE,
    CHI_SQUARED,
    FIXED_SLOTS_BELOW,
    HALF_HARMONIC_MEAN,
    MINIMUM,
    OVERLAP,
    PANEL_REGISTERS,
    PRODUCT,
    SQUARED_DIFFERENCE,
    Operand,
    Scratch,
    panel_rows,
)


@inlined
def pack_sparse(rows: Rows, chosen: Indices, scratch: Scratch) -> None:
    """Scatter rows[chosen] into the panel, giving a slot to each feature without one."""
    panel, slots, zeros = scratch.panel, scratch.slots, filled(scratch.panel, 0, PANEL_REGISTERS)
    n_fixed = rows.n_features if rows.n_features < FIXED_SLOTS_BELOW else 0
    for slot in range(n_fixed + 1):
        store(panel, slot * panel_rows(panel), zeros)
    last_slot = 0
    for lane in range(len(chosen)):
        for at in range(rows.starts[chosen[lane]], rows.ends[chosen[lane]]):
            feature = element(rows.features, at)
            if element(slots, feature) == 0:
                last_slot += panel_rows(panel)
                put(slots, feature, last_slot)
                store(panel, last_slot, zeros)
            put(panel, element(slots, feature) + lane, element(rows.values, at))


@inlined
def clear_sparse(rows: Rows, chosen: Indices, scratch: Scratch) -> None:
    """Free the slots that `pack_sparse` gave out, unless they are fixed."""
    if rows.n_features >= FIXED_SLOTS_BELOW:
        for row in chosen:
            for at in range(rows.starts[row], rows.ends[row]):
                put(scratch.slots, element(rows.features, at), 0)


@inlined
def measure_sparse(combine: int, columns: Operand, scratch: Scratch) -> None:
    """Fill the strip with sum_k combine(x_k, z_k) for the packed rows x and the columns z.

    Only the stored entries of z are visited, so `combine` must be 0 wherever z_k is.
    """
    data = columns.rows
    panel, slots = scratch.panel, scratch.slots
    for position in range(len(columns.chosen)):
        column = element(columns.chosen, position)
        sums = filled(panel, 0, PANEL_REGISTERS)
        entries = range(element(data.starts, column), element(data.ends, column))
        if combine == PRODUCT:
            for at in entries:
                x = load(panel, element(slots, element(data.features, at)), PANEL_REGISTERS)
                sums = fma(x, element(data.values, at), sums)
        elif combine == OVERLAP:
            for at in entries:
                x = load(panel, element(slots, element(data.features, at)), PANEL_REGISTERS)
                z = element(data.values, at)
                sums = sums + (abs(x - z) - (abs(x) + abs(z)))
        elif combine == MINIMUM:
            for at in entries:
                x = load(panel, element(slots, element(data.features, at)), PANEL_REGISTERS)
                sums = sums + minimum(x, element(data.values, at))
        elif combine == HALF_HARMONIC_MEAN:
            for at in entries:
                x = load(panel, element(slots, element(data.features, at)), PANEL_REGISTERS)
                z = element(data.values, at)  # a stored entry may still be 0
                sums = fma(x / (x + max(z, np.finfo(panel.dtype).tiny)), z, sums)
        else:
            raise ValueError("The sparse tiles do not implement this combine code.")
        store(scratch.strip, position * panel_rows(panel), sums)


@inlined
def measure_sparse_directly(
    combine: int, rows: Operand, columns: Operand, scratch: Scratch
) -> None:
    """Fill the strip with distances summed from the differences x_k - z_k, one pair at a time.

    This is scalar and slow. It is for data on which a distance formed from norms would cancel.
    """
    for position in range(len(columns.chosen)):
        for lane in range(len(rows.chosen)):
            scratch.strip[position * panel_rows(scratch.strip) + lane] = _distance(
                combine, rows.rows, rows.chosen[lane], columns.rows, columns.chosen[position]
            )


@inlined
def _distance(combine: int, left: Rows, row: int, right: Rows, column: int) -> float:
    """Return the squared, L1 or χ² distance of two rows, by merging their entries."""
    i, j = left.starts[row], right.starts[column]
    past_the_end = left.n_features
    distance = 0.0
    while i < left.ends[row] or j < right.ends[column]:
        left_feature = element(left.features, i) if i < left.ends[row] else past_the_end
        right_feature = element(right.features, j) if j < right.ends[column] else past_the_end
        x = element(left.values, i) if left_feature <= right_feature else 0.0
        z = element(right.values, j) if right_feature <= left_feature else 0.0
        if combine == SQUARED_DIFFERENCE:
            distance += (x - z) * (x - z)
        elif combine == ABSOLUTE_DIFFERENCE:
            distance += abs(x - z)
        elif combine == CHI_SQUARED:
            distance += (x - z) / (x + z or 1.0) * (x - z)
        else:
            raise ValueError("The direct sparse distances do not implement this combine code.")
        i += left_feature <= right_feature
        j += right_feature <= left_feature
    return distance
