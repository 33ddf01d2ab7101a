"""The Shapley values of one term of a kernel, for one vector z, one row x and one background row b.

Let a_j and c_j be player j's factors of K(x, z) and K(b, z), and d = a - c. Where the term is their
sum, player i has d_i. Where it is their product, player i has

    d_i * integral from 0 to 1 of prod_{j != i} (c_j + t d_j) dt.

Gauss-Legendre quadrature is exact with half as many nodes as players, and far fewer will do. With
no factor above 1 in size and S = sum|d_j|, the product's derivative of order k is at most S^k. So
with n nodes, the errors of all the players add up to at most

    S^(2n + 1) n!^4 / ((2n + 1) (2n)!^3).

The loop takes the fewest nodes that this bound allows. It forms the products without player i from
those before and after i, since a division would fail where a factor underflows.
"""

import functools
import math
from typing import NamedTuple

import numpy as np
from scipy.special import roots_legendre

from widemargin.core.arena import Arena, fill, new_floats
from widemargin.core.arrays import Floats, Floats2D, Indices, Mask
from widemargin.core.jit import compiled, inlined, record, subroutine
from widemargin.core.simd import REGISTER_BYTES, exp2, filled, fma, largest, load, maximum, store
from widemargin.kernels.tiles.dense import accumulate
from widemargin.kernels.tiles.sweep import SparseWeights

# A *panel* is this many vectors z, one in each lane. Two registers hide the products' latency.
REGISTERS = 2
LANES = REGISTERS * REGISTER_BYTES // 8
# `exp2` must stay in range, and a factor this small counts as 0.
LEAST_POWER = -300.0
TINY = float(np.finfo(np.float64).tiny)


@record
class Factors(NamedTuple):
    """A term's parts, cut by player. Those of one player are multiplied.

    Factor k belongs to the term's player `slots[k]`, and is a `Part` whose columns are
    columns[bounds[k]:bounds[k + 1]].
    """

    slots: Indices
    combines: Indices
    scales: Floats
    is_exponential: Mask
    bounds: Indices
    columns: Indices
    n_slots: int
    is_sum: bool


@record
class Rules(NamedTuple):
    """Rule k has the nodes and weights from bounds[k] to bounds[k + 1], for S up to reaches[k]."""

    reaches: Floats
    bounds: Indices
    nodes: Floats
    weights: Floats


def rules_for(n_players: int, allowed_error: float) -> Rules:
    """Rules of ever more nodes, up to one that is good for any S."""
    counts, reaches, exact = [1], [], (n_players + 1) // 2
    while (n := counts[-1]) < exact and (reach := _reach(n, allowed_error)) < 2 * n_players:
        counts.append(min(n + 1 + n // 4, exact))
        reaches.append(reach)
    nodes, weights = np.concatenate([_legendre(n) for n in counts], axis=1)
    return Rules(np.array([*reaches, np.inf]), np.cumsum([0, *counts]), nodes, weights)


def _reach(n: int, allowed_error: float) -> float:
    """The largest S at which the error bound of n nodes is within what is allowed."""
    log_constant = 4 * math.lgamma(n + 1) - math.log(2 * n + 1) - 3 * math.lgamma(2 * n + 1)
    return math.exp((math.log(max(allowed_error, TINY)) - log_constant) / (2 * n + 1))


@functools.lru_cache(256)
def _legendre(n: int) -> Floats:
    """The nodes and the weights on the interval from 0 to 1, as two rows."""
    nodes, weights = roots_legendre(n)
    return np.array([(nodes + 1) / 2, weights / 2])


@compiled
def sum_values(
    arena: Arena,
    factors: Factors,
    rules: Rules,
    rows: Floats2D,
    background: Floats2D,
    panels: Floats2D,
    weights: SparseWeights,
    out: Floats2D,
) -> int:
    """Add each row's values to `out`, summed over the background and the weighted vectors.

    A row of `panels` is a panel, of shape (n_columns, LANES). `weights` has the outputs of each
    vector. A row of `out` has shape (n_outputs, n_slots). Returns how many nodes were used.
    """
    size, n_nodes = factors.n_slots * LANES, 0
    a, d, before = new_floats(arena, size), new_floats(arena, size), new_floats(arena, size)
    totals = new_floats(arena, size)
    all_c = new_floats(arena, size * (1 if factors.is_sum else len(background)))
    for number in range(len(panels)):
        _put_background_factors(factors, background, panels[number], all_c, d)
        for row in range(len(rows)):
            _put_factors(factors, rows[row], panels[number], a)
            if factors.is_sum:
                for at in range(size):
                    totals[at] = len(background) * a[at] - all_c[at]
            else:
                fill(totals, 0.0)
                for first in range(0, len(all_c), size):
                    n_nodes += _add_integrals(rules, a, all_c[first:], d, before, totals)
            _add_weighted(weights, number * LANES, totals, out[row])
    return n_nodes


@subroutine
def _put_factors(factors: Factors, x: Floats, panel: Floats, out: Floats) -> None:
    """Write each player's factor of K(x, z), in the shape (n_slots, LANES)."""
    fill(out, 1.0)
    for k in range(len(factors.slots)):
        sums, at = filled(panel, 0.0, REGISTERS), factors.slots[k] * LANES
        for column in factors.columns[factors.bounds[k] : factors.bounds[k + 1]]:
            z = load(panel, column * LANES, REGISTERS)
            sums = accumulate(factors.combines[k], z, x[column], sums, TINY)
        factor = sums * factors.scales[k]
        if factors.is_exponential[k]:
            factor = exp2(maximum(factor, LEAST_POWER))
        store(out, at, load(out, at, REGISTERS) * factor)


@inlined
def _put_background_factors(
    factors: Factors, background: Floats2D, panel: Floats, out: Floats, scratch: Floats
) -> None:
    """Write those of one row after another. A term that is a sum needs only their total."""
    size = len(scratch)
    fill(out[:size], 0.0)
    for row in range(len(background)):
        own = scratch if factors.is_sum else out[row * size : (row + 1) * size]
        _put_factors(factors, background[row], panel, own)
        for at in range(size if factors.is_sum else 0):
            out[at] += own[at]


@inlined
def _add_integrals(
    rules: Rules, a: Floats, c: Floats, d: Floats, before: Floats, totals: Floats
) -> int:
    """Add the formula at the top of this file to `totals`, and return the number of nodes."""
    spread, rule = filled(a, 0.0, REGISTERS), 0
    for at in range(0, len(a), LANES):
        difference = load(a, at, REGISTERS) - load(c, at, REGISTERS)
        store(d, at, difference)
        spread = spread + abs(difference)
    widest = largest(spread)
    while widest > rules.reaches[rule]:
        rule += 1
    for node in range(rules.bounds[rule], rules.bounds[rule + 1]):
        t, product = rules.nodes[node], filled(a, 1.0, REGISTERS)
        for at in range(0, len(a), LANES):
            store(before, at, product)
            product = product * fma(load(d, at, REGISTERS), t, load(c, at, REGISTERS))
        after = filled(a, rules.weights[node], REGISTERS)
        for at in range(len(a) - LANES, -1, -LANES):
            difference, others = load(d, at, REGISTERS), load(before, at, REGISTERS) * after
            store(totals, at, fma(difference, others, load(totals, at, REGISTERS)))
            after = after * fma(difference, t, load(c, at, REGISTERS))
    return int(rules.bounds[rule + 1] - rules.bounds[rule])


@inlined
def _add_weighted(weights: SparseWeights, first_vector: int, totals: Floats, out: Floats) -> None:
    n_slots = len(totals) // LANES
    for lane in range(min(LANES, len(weights.pointers) - 1 - first_vector)):
        vector = first_vector + lane
        for at in range(weights.pointers[vector], weights.pointers[vector + 1]):
            own, weight = out[weights.positions[at] * n_slots :], weights.values[at]
            for slot in range(n_slots):
                own[slot] += weight * totals[slot * LANES + lane]
