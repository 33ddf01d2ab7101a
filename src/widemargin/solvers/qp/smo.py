"""Sequential minimal optimisation on one dense block, with second-order choice of the pair.

Fan, Chen and Lin, "Working set selection using second order information", JMLR 6, 2005.
"""

from typing import Any

import numpy as np

from widemargin.core.arrays import Array, aligned
from widemargin.core.jit import compiled, inlined
from widemargin.core.simd import (
    REGISTER_BYTES,
    filled,
    fma,
    lane_numbers,
    lanes,
    largest,
    load,
    maximum,
    minimum,
    smallest,
    store,
    where_greater,
)
from widemargin.solvers.qp.problem import Variables

# Two vectors in flight hide the latency of a running maximum. One 512-bit vector is enough.
REGISTERS = 1 if REGISTER_BYTES == 64 else 2
# A long run zigzags, and then going this far past each line's minimum saves a tenth of the steps.
OVERSHOOT = 1.3
# Rows of the scratch array. A bar is 0 where a variable may move that way, else infinite.
GRADIENT, DIAGONAL, RISE_BARS, FALL_BARS, SCRATCH_ROWS = 0, 1, 2, 4, 6


def smo(block: Array, variables: Variables, biases: list[float], tol: float, steps: int) -> int:
    """Improve `variables.a` until the violation is under `tol`, and return the steps taken."""
    scratch = aligned(SCRATCH_ROWS * block.shape[1], block.dtype, np.zeros).reshape(
        SCRATCH_ROWS, -1
    )
    least_curvature = float(np.finfo(block.dtype).eps)
    return _smo(block, variables, (biases[0], biases[-1]), tol, steps, least_curvature, scratch)


@compiled
def _smo(
    block: Array,
    variables: Variables,
    biases: tuple[float, float],
    tol: float,
    most_steps: int,
    least_curvature: float,
    scratch: Array,
) -> int:
    """Each step raises a[i] and lowers a[j] by (g_i - g_j) / (K_ii + K_jj - 2 K_ij), or near it."""
    a, _, low, high, split = variables
    least_curvature *= _set_up(block, variables, biases, scratch)
    groups, g = 1 + (split < len(a)), scratch[GRADIENT]
    steps = i = j = group = groups_at_rest = 0
    move = 0.0
    while steps < most_steps and groups_at_rest < groups:
        group = (group + 1) % groups
        i, M = _update_and_find_top(block, i, j, move, group, scratch)
        move = 0.0
        if i < 0 or not g[i] - M >= tol:
            groups_at_rest, i = groups_at_rest + 1, 0
            continue
        j = _best_partner(block, i, group, least_curvature, scratch)
        if j < 0:
            break
        curvature = np.float64(block[i, i]) + block[j, j] - 2.0 * block[i, j]
        room_i, room_j = high[i] - a[i], a[j] - low[j]
        stretch = OVERSHOOT if 4 * steps > len(a) else 1.0
        move = min(stretch * (g[i] - g[j]) / max(curvature, least_curvature), room_i, room_j)
        a[i] = high[i] if move == room_i else min(a[i] + move, high[i])
        a[j] = low[j] if move == room_j else max(a[j] - move, low[j])
        _set_bars(variables, i, scratch)
        _set_bars(variables, j, scratch)
        steps, groups_at_rest = steps + 1, 0
    return steps


@inlined
def _set_up(
    block: Array, variables: Variables, biases: tuple[float, float], scratch: Array
) -> float:
    """Fill the scratch rows, and return the scale of K. Less its bias, g keeps more digits."""
    scale = 0.0
    for at in range(scratch.shape[1]):
        for group in range(2):
            scratch[RISE_BARS + group, at] = scratch[FALL_BARS + group, at] = np.inf
    for at in range(len(variables.a)):
        scratch[GRADIENT, at] = variables.g[at] - (biases[0] if at < variables.split else biases[1])
        scratch[DIAGONAL, at] = block[at, at]
        scale += abs(block[at, at]) / len(variables.a)
        _set_bars(variables, at, scratch)
    return scale if scale > 0 else 1.0


@inlined
def _set_bars(variables: Variables, at: int, scratch: Array) -> None:
    group = int(at >= variables.split)
    scratch[RISE_BARS + group, at] = 0 if variables.a[at] < variables.high[at] else np.inf
    scratch[FALL_BARS + group, at] = 0 if variables.a[at] > variables.low[at] else np.inf


@inlined
def _update_and_find_top(
    block: Array, i: int, j: int, move: float, group: int, scratch: Array
) -> tuple[int, float]:
    """Apply the last move to g. Return where the top of `group` is, and its bottom."""
    width, g = block.shape[1], scratch[GRADIENT]
    rise_bars, fall_bars = scratch[RISE_BARS + group], scratch[FALL_BARS + group]
    tops, bottoms = filled(g, -np.inf, REGISTERS), filled(g, np.inf, REGISTERS)
    places, best_places = lane_numbers(g, REGISTERS), filled(g, -1, REGISTERS)
    for at in range(0, width, lanes(g, REGISTERS)):
        pull = load(block, j * width + at, REGISTERS) - load(block, i * width + at, REGISTERS)
        gradient = fma(pull, move, load(g, at, REGISTERS))
        store(g, at, gradient)
        rising = gradient - load(rise_bars, at, REGISTERS)
        best_places = where_greater(rising, tops, places, best_places)
        tops = maximum(rising, tops)
        bottoms = minimum(gradient + load(fall_bars, at, REGISTERS), bottoms)
        places = places + lanes(g, REGISTERS)
    return _place_of_largest(tops, best_places), smallest(bottoms)


@inlined
def _best_partner(block: Array, i: int, group: int, least_curvature: float, scratch: Array) -> int:
    """The j that can fall and gains most: (g_i - g_j)^2 / (K_ii + K_jj - 2 K_ij)."""
    width, g, diagonal = block.shape[1], scratch[GRADIENT], scratch[DIAGONAL]
    fall_bars, m, own = scratch[FALL_BARS + group], g[i], diagonal[i]
    gains, best_places = filled(g, 0, REGISTERS), filled(g, -1, REGISTERS)
    places = lane_numbers(g, REGISTERS)
    for at in range(0, width, lanes(g, REGISTERS)):
        slope = m - (load(g, at, REGISTERS) + load(fall_bars, at, REGISTERS))
        both = load(diagonal, at, REGISTERS) + own
        curvature = fma(load(block, i * width + at, REGISTERS), -2, both)
        gain = slope * abs(slope) / maximum(curvature, least_curvature)
        best_places = where_greater(gain, gains, places, best_places)
        gains = maximum(gain, gains)
        places = places + lanes(g, REGISTERS)
    return _place_of_largest(gains, best_places)


@inlined
def _place_of_largest(values: Any, places: Any) -> int:
    """The first place with the largest value, or -1 if no lane ever found one."""
    return int(smallest(where_greater(largest(values), values, np.inf, places)))
