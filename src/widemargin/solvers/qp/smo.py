"""Sequential minimal optimisation (SMO) on one working set, with second-order selection of pairs.

Each step raises one variable a_i and lowers another a_j of the same group by the same amount t,
which keeps the group's sum. With g = p - Ka (LIBSVM's -y * grad f) and the curvature
q_ij = K_ii + K_jj - 2 K_ij, the objective falls by t (g_i - g_j) - t^2 q_ij / 2. A step is:

1. i is the variable of I_up with the largest g, so that g_i = m. Stop if m - M < tol.
2. j is the variable of I_low with g_j < g_i that maximises (g_i - g_j)^2 / q_ij, which is twice
   the decrease if no bound is met. The maximal violating pair would take the smallest g_j instead.
3. t = (g_i - g_j) / q_ij, clipped to the bounds of both.
4. g -= t (K_i - K_j).

Between some steps comes a jump along their net move, which is in momentum.py.

SMO is from Platt, "Fast training of support vector machines using sequential minimal
optimization", 1999. The selection rule is LIBSVM's: WSS 2 in Fan, Chen and Lin, "Working set
selection using second order information", JMLR 6, 2005. Their working set is the pair (i, j). Ours
is the larger set, chosen in working_set.py, inside which the pairs are selected.
"""

import numpy as np

from widemargin.core.arena import Arena
from widemargin.core.arrays import Array, Reals2D
from widemargin.core.jit import inlined, unit
from widemargin.core.simd import (
    filled,
    fma,
    lane_numbers,
    lanes,
    load,
    maximum,
    minimum,
    smallest,
    store,
    where_greater,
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
    Two groups take turns.
    """
    a, _, low, high, split = variables
    scratch = new_scratch(arena, block, variables, biases)
    g = scratch[GRADIENT]
    least_diagonal = _least_diagonal(block, len(a))
    n_groups = 1 + (split < len(a))
    steps = i = j = group = converged_groups = 0
    t = 0.0
    anchor = new_anchor(arena, variables, scratch)
    next_jump = steps_between_jumps(len(a), options)
    while steps < max_steps and converged_groups < n_groups:
        group = (group + 1) % n_groups
        i, M = _update_gradient_and_select_i(block, i, j, t, group, scratch)
        t = 0.0
        if i < 0 or not g[i] - M >= tol:
            converged_groups += 1
            i = 0  # any valid row, since the next update has t = 0
            continue
        if steps >= next_jump:
            next_jump = steps + jump(block, variables, scratch, anchor, options)
            converged_groups = 0
            continue
        # tau is the floor on the curvature (LIBSVM's TAU), for duplicates or an indefinite K. It
        # scales with K_ii, so that a huge row elsewhere cannot inflate it.
        tau = np.finfo(block.dtype).eps * max(abs(block[i, i]), least_diagonal)
        j = _select_j_second_order(block, i, group, tau, scratch)
        if j < 0:
            break
        curvature = np.float64(block[i, i]) + block[j, j] - 2.0 * block[i, j]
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
    block: Array, i: int, j: int, t: float, group: int, scratch: Array
) -> tuple[int, float]:
    """Apply the last step, g -= t (K_i - K_j), and in the same pass select the next i.

    Returns the member of the group's I_up with the largest g, or -1 if I_up is empty; and M, the
    smallest g in its I_low.
    """
    stride = block.shape[1]
    g = scratch[GRADIENT]
    up_mask, low_mask = scratch[I_UP_MASKS + group], scratch[I_LOW_MASKS + group]
    maxima, minima = filled(g, -np.inf, REGISTERS), filled(g, np.inf, REGISTERS)
    indices, best_indices = lane_numbers(g, REGISTERS), filled(g, -1, REGISTERS)
    for at in range(0, len(g), lanes(g, REGISTERS)):
        K_j = load(block, j * stride + at, REGISTERS)
        K_i = load(block, i * stride + at, REGISTERS)
        gradient = fma(K_j - K_i, t, load(g, at, REGISTERS))
        store(g, at, gradient)
        g_in_I_up = gradient - load(up_mask, at, REGISTERS)
        best_indices = where_greater(g_in_I_up, maxima, indices, best_indices)
        maxima = maximum(g_in_I_up, maxima)
        minima = minimum(gradient + load(low_mask, at, REGISTERS), minima)
        indices = indices + lanes(g, REGISTERS)
    return index_of_largest(maxima, best_indices), smallest(minima)


@inlined
def _select_j_second_order(block: Array, i: int, group: int, tau: float, scratch: Array) -> int:
    """Second-order selection: the j that, paired with i, promises the largest decrease.

    Among the members of the group's I_low with g_j < g_i, it maximises
    (g_i - g_j)^2 / max(K_ii + K_jj - 2 K_ij, tau). Returns -1 if there is none.
    """
    stride = block.shape[1]
    g, diagonal, low_mask = scratch[GRADIENT], scratch[DIAGONAL], scratch[I_LOW_MASKS + group]
    g_i, K_ii = g[i], diagonal[i]
    best_gains = filled(g, 0, REGISTERS)
    indices, best_indices = lane_numbers(g, REGISTERS), filled(g, -1, REGISTERS)
    for at in range(0, len(g), lanes(g, REGISTERS)):
        slope = g_i - (load(g, at, REGISTERS) + load(low_mask, at, REGISTERS))
        diagonals = load(diagonal, at, REGISTERS) + K_ii
        curvature = fma(load(block, i * stride + at, REGISTERS), -2, diagonals)
        # The square keeps the slope's sign, so a j that does not violate with i never wins.
        gain = slope * abs(slope) / maximum(curvature, tau)
        best_indices = where_greater(gain, best_gains, indices, best_indices)
        best_gains = maximum(gain, best_gains)
        indices = indices + lanes(g, REGISTERS)
    return index_of_largest(best_gains, best_indices)


@inlined
def _least_diagonal(block: Array, size: int) -> float:
    """The smallest |K_ii| that is not 0, or 1 if all are."""
    least = np.inf
    for at in range(size):
        least = min(least, abs(block[at, at]) or np.inf)
    return least if least < np.inf else 1.0
