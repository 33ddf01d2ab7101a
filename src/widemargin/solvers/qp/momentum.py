"""Momentum for SMO: now and then, repeat the net move of the last steps in one jump.

On an ill-conditioned K the steps zigzag along a narrow valley. Their net move d points down that
valley, and Kd is known, since it is how g has changed. So the jump a += βd needs no kernel values.
As in Nesterov's method, the next d includes this jump, so the speed builds up.

A variable that the jump takes past its bound is brought back by a pair step. A jump that then has
not lowered the objective is undone, so SMO still descends at every step.
"""

from typing import Any, NamedTuple

import numpy as np

from widemargin.core.arena import Arena, copy_into, new_copy, new_indices
from widemargin.core.arrays import Array, Floats, Indices
from widemargin.core.jit import inlined, subroutine
from widemargin.core.simd import (
    filled,
    fma,
    lane_tags,
    lanes,
    load,
    maximum,
    store,
    tagged,
)
from widemargin.solvers.qp.options import QPOptions
from widemargin.solvers.qp.problem import Variables
from widemargin.solvers.qp.smo_scratch import (
    DIAGONAL,
    GRADIENT,
    I_LOW_MASKS,
    I_UP_MASKS,
    REGISTERS,
    index_of_largest,
    update_masks,
)


class Anchor(NamedTuple):
    """a and g just before the last jump, from which d is measured; and room to list variables."""

    a: Floats
    g: Array
    listed: Indices


@inlined
def new_anchor(arena: Arena, variables: Variables, scratch: Array) -> Any:
    listed = new_indices(arena, len(variables.a) + 1)
    return Anchor(new_copy(arena, variables.a), new_copy(arena, scratch[GRADIENT]), listed)


@subroutine
def jump(
    block: Array, variables: Variables, scratch: Array, anchor: Anchor, options: QPOptions
) -> int:
    """Try a jump, and return how many steps are to come before the next.

    β is the minimum of the objective along d, which is g'd / d'Kd, or `options.momentum` if less.
    """
    a, g, moved = variables.a, scratch[GRADIENT], _moved(variables, anchor)
    slope, curvature, n_free = 0.0, 0.0, 0
    for at in moved:
        d = a[at] - anchor.a[at]
        slope, curvature = slope + d * g[at], curvature + d * (anchor.g[at] - g[at])
        n_free += (variables.low[at] < a[at]) & (a[at] < variables.high[at])
    beta = options.momentum if slope >= options.momentum * curvature else slope / curvature
    is_worthwhile = slope > 0 and n_free >= options.least_free_for_jump * len(moved)
    _extrapolate(variables, scratch, anchor, moved, beta if is_worthwhile else 0.0)
    if is_worthwhile:
        is_feasible = True
        for at in moved:
            is_feasible &= _return_to_bounds(block, variables, scratch, at)
        moved = _moved(variables, anchor)
        if not (is_feasible and _decrease(variables, g, anchor, moved) > 0):
            _undo(variables, scratch, anchor, moved)
    return steps_between_jumps(n_free, options)


@inlined
def steps_between_jumps(n_variables: int, options: QPOptions) -> int:
    return max(int(options.jump_interval * n_variables), options.least_jump_interval)


@inlined
def _moved(variables: Variables, anchor: Anchor) -> Indices:
    """The variables that differ from the anchor's. The list is valid until the next call."""
    count = 0
    for at in range(len(variables.a)):
        anchor.listed[np.uintp(count)] = at
        count += variables.a[at] != anchor.a[at]
    return anchor.listed[:count]


@inlined
def _extrapolate(
    variables: Variables, scratch: Array, anchor: Anchor, moved: Indices, beta: float
) -> None:
    """Make the present point the anchor, and move on by βd regardless of the bounds."""
    a, g = variables.a, scratch[GRADIENT]
    for at in moved:
        anchor.a[at], a[at] = a[at], a[at] + beta * (a[at] - anchor.a[at])
        update_masks(variables, at, scratch)
    for at in range(0, len(g), lanes(g, REGISTERS)):
        gradient = load(g, at, REGISTERS)
        store(g, at, fma(gradient - load(anchor.g, at, REGISTERS), beta, gradient))
        store(anchor.g, at, gradient)


@inlined
def _return_to_bounds(block: Array, variables: Variables, scratch: Array, i: int) -> bool:
    """Move a_i to the bound that it has passed, if any. False if no partner has room for that."""
    a, _, low, high, split = variables
    g, stride, bound = scratch[GRADIENT], block.shape[1], min(max(a[i], low[i]), high[i])
    while a[i] != bound:
        wanted = bound - a[i]
        j = _cheapest_partner(block, i, int(i >= split), wanted, scratch)
        if j < 0:
            return False
        unclipped = a[j] - wanted
        clipped = max(unclipped, low[j]) if wanted > 0 else min(unclipped, high[j])
        t = wanted if clipped == unclipped else a[j] - clipped
        a[i], a[j] = bound if clipped == unclipped else a[i] + t, clipped
        for at in range(0, len(g), lanes(g, REGISTERS)):
            K_j = load(block, j * stride + at, REGISTERS)
            K_i = load(block, i * stride + at, REGISTERS)
            store(g, at, fma(K_j - K_i, t, load(g, at, REGISTERS)))
        update_masks(variables, i, scratch)
        update_masks(variables, j, scratch)
    return True


@inlined
def _cheapest_partner(block: Array, i: int, group: int, t: float, scratch: Array) -> int:
    """The j for which a_i += t, a_j -= t raises the objective least, or -1 if none can move.

    That is the largest sign(t) (g_i - g_j) - |t| (K_ii + K_jj - 2 K_ij) / 2.
    """
    g, diagonal, sign = scratch[GRADIENT], scratch[DIAGONAL], 1.0 if t > 0 else -1.0
    mask = scratch[(I_LOW_MASKS if t > 0 else I_UP_MASKS) + group]
    best, tags = filled(g, -np.inf, REGISTERS), lane_tags(g, REGISTERS)
    for at in range(0, len(g), lanes(g, REGISTERS)):
        K_i = load(block, i * block.shape[1] + at, REGISTERS)
        nearness = fma(load(diagonal, at, REGISTERS) + diagonal[i], -0.5, K_i)
        slope = fma(load(g, at, REGISTERS) - g[i], sign, load(mask, at, REGISTERS))
        best = maximum(tagged(nearness * abs(t) - slope, tags), best)
        tags = tags + lanes(g, REGISTERS)
    return index_of_largest(best, -np.inf)


@inlined
def _decrease(variables: Variables, g: Array, anchor: Anchor, moved: Indices) -> float:
    """How far the objective has fallen since the anchor: d'(g before + g after) / 2."""
    twice = 0.0
    for at in moved:
        twice += (variables.a[at] - anchor.a[at]) * (np.float64(g[at]) + anchor.g[at])
    return twice / 2


@inlined
def _undo(variables: Variables, scratch: Array, anchor: Anchor, moved: Indices) -> None:
    for at in moved:
        variables.a[at] = anchor.a[at]
        update_masks(variables, at, scratch)
    copy_into(scratch[GRADIENT], anchor.g)
