"""The working set as SMO's SIMD passes read it: one array, in the precision of the block of K."""

from typing import Any

import numpy as np

from widemargin.core.arena import Arena, new_array
from widemargin.core.arrays import Array
from widemargin.core.jit import inlined
from widemargin.core.simd import REGISTER_BYTES, lanes, largest, tag_of
from widemargin.solvers.qp.problem import Variables

# SIMD registers per vector, fixed at compile time. Two in flight hide the latency of a running
# maximum, and one 512-bit register is enough.
REGISTERS = 1 if REGISTER_BYTES == 64 else 2
# Rows of the scratch array: g, the diagonal of K, and for each of two groups a mask for I_up and
# one for I_low. A mask is 0 for members and infinite otherwise, so a SIMD maximum needs no branch.
GRADIENT, DIAGONAL, I_UP_MASKS, I_LOW_MASKS, SCRATCH_ROWS = 0, 1, 2, 4, 6


@inlined
def new_scratch(
    arena: Arena, block: Array, variables: Variables, biases: tuple[float, float]
) -> Any:
    """g less its bias, the diagonal and the masks. The padding is in no I_up or I_low."""
    width = lanes(block, REGISTERS)
    padded = (len(variables.a) + width - 1) // width * width
    scratch = new_array(arena, (SCRATCH_ROWS, padded), block.dtype)
    for at in range(padded):
        scratch[GRADIENT, at] = scratch[DIAGONAL, at] = 0
        for group in range(2):
            scratch[I_UP_MASKS + group, at] = scratch[I_LOW_MASKS + group, at] = np.inf
    for at in range(len(variables.a)):
        scratch[GRADIENT, at] = variables.g[at] - (biases[0] if at < variables.split else biases[1])
        scratch[DIAGONAL, at] = block[at, at]
        update_masks(variables, at, scratch)
    return scratch


@inlined
def update_masks(variables: Variables, at: int, scratch: Array) -> None:
    """Record whether variable `at` is in its group's I_up and I_low."""
    group = int(at >= variables.split)
    scratch[I_UP_MASKS + group, at] = 0 if variables.a[at] < variables.high[at] else np.inf
    scratch[I_LOW_MASKS + group, at] = 0 if variables.a[at] > variables.low[at] else np.inf


@inlined
def index_of_largest(best: Any, floor: float) -> int:
    """The tag of the largest lane of `tagged` values, or -1 if none is over `floor`."""
    value = largest(best)
    return tag_of(value) if value > floor else -1
