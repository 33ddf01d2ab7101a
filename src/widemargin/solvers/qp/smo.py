"""Sequential minimal optimisation (SMO) on one working set, with second-order selection of pairs.

Each step raises one variable a_i and lowers another a_j of the same group by the same amount t,
which keeps the group's sum. With g = p - Ka (LIBSVM's -y * grad f) and the curvature
q_ij = K_ii + K_jj - 2 K_ij, the objective falls by t (g_i - g_j) - t^2 q_ij / 2. A step is:

1. i is the variable of I_up with the largest g, so that g_i = m.
2. j is the variable of I_low with g_j < g_i that maximises (g_i - g_j)^2 / q_ij, which is twice
   the decrease if no bound is met. The maximal violating pair would take the smallest g_j instead.
   That one is M, and the steps stop if m - M < tol.
3. t = (g_i - g_j) / q_ij, clipped to the bounds of both.
4. g -= t (K_i - K_j).

Between some steps comes a jump along their net move, which is in momentum.py.

SMO is from Platt, "Fast training of support vector machines using sequential minimal
optimization", 1999. The selection rule is LIBSVM's: WSS 2 in Fan, Chen and Lin, "Working set
selection using second order information", JMLR 6, 2005. Their working set is the pair (i, j). Ours
is the larger set, chosen in working_set.py, inside which the pairs are selected.
"""

import numpy as np

from widemargin.core.arena import Arena, new_zeros
from widemargin.core.arrays import Array, Reals2D
from widemargin.core.jit import inlined, unit
from widemargin.core.simd import (
    filled,
    fma,
    lane_tags,
    lanes,
    largest,
    load,
    maximum,
    minimum,
    store,
    tagged,
)
from widemargin.solvers.qp.momentum import jump, new_anchor, steps_between_jumps
from widemargin.solvers.qp.options import QPOptions
from widemargin.solvers.qp.problem import Variables
from widemargin.solvers.qp.smo_scratch import (
    DIAGONAL,
    GRADIENT,
    I_LOW_MASKS,
    I_UP_MASKS,
    REGISTERS,
    index_of_largest,
    new_scratch,
    update_masks,
)


@unit
def smo(
    arena: Arena,
    block: Reals2D,
    variables: Variables,
    biases: tuple[float, float],
    tol: float,
    max_steps: int,
    options: QPOptions,
) -> int:
    """Improve `variables.a` in place until m - M < tol in each group, and return the steps taken.

    `block` is K on these variables, in float32 or float64, with its rows padded to whole vectors.
    `variables.g` is left as it was: SMO updates a copy in the block's precision. `biases` has an
    estimate of each group's bias, which is subtracted from that copy so that it keeps more digits.
    Two groups take turns. There may be at most 2**TAG_BITS variables.
    """
    a, _, low, high, split = variables
    scratch = new_scratch(arena, block, variables, biases)
    g = scratch[GRADIENT]
    least_diagonal = _least_diagonal(block, len(a))
    n_groups = 1 + (split < len(a))
    steps = i = j = group = converged_groups = 0
    t = 0.0
    anchor = new_anchor(arena, variables, scratch)
    next_jump, last_m = steps_between_jumps(len(a), options), new_zeros(arena, n_groups)
    while steps < max_steps and converged_groups < n_groups:
        group = n_groups - 1 - group
        i = _update_gradient_and_select_i(block, (i, j, t), group, last_m[group], scratch)
        t = 0.0
        if i < 0:
            converged_groups += 1
            i = 0  # any valid row, since the next update has t = 0
            continue
        last_m[group] = g[i]
        if steps >= next_jump:
            next_jump = steps + jump(block, variables, scratch, anchor, options)
            converged_groups = 0
            continue
        # tau is the floor on the curvature (LIBSVM's TAU), for duplicates or an indefinite K. It
        # scales with K_ii, so that a huge row elsewhere cannot inflate it.
        tau = np.finfo(block.dtype).eps * max(abs(scratch[DIAGONAL, i]), least_diagonal)
        j, violation = _select_j_second_order(block, i, group, tau, scratch)
        if j < 0 or not violation >= tol:
            converged_groups, j = converged_groups + 1, 0
            continue
        curvature = np.float64(scratch[DIAGONAL, i]) + scratch[DIAGONAL, j] - 2.0 * block[i, j]
        room_i, room_j = high[i] - a[i], a[j] - low[j]
        t = min((g[i] - g[j]) / max(curvature, tau), room_i, room_j)
        a[i] = high[i] if t == room_i else min(a[i] + t, high[i])
        a[j] = low[j] if t == room_j else max(a[j] - t, low[j])
        update_masks(variables, i, scratch)
        update_masks(variables, j, scratch)
        steps += 1
        converged_groups = 0
    return steps


@inlined
def _update_gradient_and_select_i(
    block: Array, step: tuple[int, int, float], group: int, last_m: float, scratch: Array
) -> int:
    """Apply the last step (i, j, t), g -= t (K_i - K_j), and in the same pass select the next i.

    Returns the member of the group's I_up with the largest g, or -1 if I_up is empty. Tags take a
    value's last bits, so it is the small differences from the group's `last_m` that are compared.
    """
    (i, j, t), stride = step, block.shape[1]
    g, up_mask = scratch[GRADIENT], scratch[I_UP_MASKS + group]
    best, tags = filled(g, -np.inf, REGISTERS), lane_tags(g, REGISTERS)
    for at in range(0, len(g), lanes(g, REGISTERS)):
        K_j = load(block, j * stride + at, REGISTERS)
        K_i = load(block, i * stride + at, REGISTERS)
        gradient = fma(K_j - K_i, t, load(g, at, REGISTERS))
        store(g, at, gradient)
        best = maximum(tagged(gradient - (load(up_mask, at, REGISTERS) + last_m), tags), best)
        tags = tags + lanes(g, REGISTERS)
    return index_of_largest(best, -np.inf)


@inlined
def _select_j_second_order(
    block: Array, i: int, group: int, tau: float, scratch: Array
) -> tuple[int, float]:
    """Second-order selection: the j that, paired with i, promises the largest decrease.

    Among the members of the group's I_low with g_j < g_i, it maximises
    (g_i - g_j)^2 / max(K_ii + K_jj - 2 K_ij, tau). Returns that j, or -1 for none; and g_i - M.
    """
    stride, limits = block.shape[1], np.finfo(block.dtype)
    g, diagonal, low_mask = scratch[GRADIENT], scratch[DIAGONAL], scratch[I_LOW_MASKS + group]
    g_i, K_ii, steepest = g[i], diagonal[i], filled(g, -np.inf, REGISTERS)
    best, tags = filled(g, limits.tiny, REGISTERS), lane_tags(g, REGISTERS)
    for at in range(0, len(g), lanes(g, REGISTERS)):
        slope = g_i - (load(g, at, REGISTERS) + load(low_mask, at, REGISTERS))
        diagonals = load(diagonal, at, REGISTERS) + K_ii
        curvature = fma(load(block, i * stride + at, REGISTERS), -2, diagonals)
        # The square keeps the slope's sign, so a j that does not violate with i never wins.
        gain = minimum(limits.max, slope * abs(slope) / maximum(curvature, tau))
        best, steepest = maximum(tagged(gain, tags), best), maximum(slope, steepest)
        tags = tags + lanes(g, REGISTERS)
    return index_of_largest(best, limits.tiny), largest(steepest)


@inlined
def _least_diagonal(block: Array, size: int) -> float:
    """The smallest |K_ii| that is not 0, or 1 if all are."""
    least = np.inf
    for at in range(size):
        least = min(least, abs(block[at, at]) or np.inf)
    return least if least < np.inf else 1.0
