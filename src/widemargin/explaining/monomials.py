"""The Shapley values of a polynomial. A monomial has so few players that all their sets are tried.

A set is worth the product of its players' powers in the row, times the mean over the background of
the product of the other players' powers.
"""

import math
from itertools import combinations_with_replacement

import numpy as np

from widemargin.core.arrays import Floats, Indices
from widemargin.diagnostics.functions import dense
from widemargin.estimators.bases import PolynomialBasis
from widemargin.explaining.players import Players
from widemargin.explaining.tasks import Game

# The most values in one work array.
BLOCK_SIZE = 2**20


def monomial_values(game: Game, basis: PolynomialBasis, weights: Floats) -> Floats:
    """From weights of shape (n_functions, n_outputs), values (n_rows, n_outputs, n_players)."""
    values, weights = game.zeros(weights), weights * basis.scales_[:, None]
    # A last column of ones fills up each monomial to the full degree. Its player changes nothing.
    rows, background = (np.pad(dense(X), [(0, 0), (0, 1)], constant_values=1) for X in game[:2])
    columns, of_column = _columns_of_monomials(basis), np.append(game.players.of_feature, 0)
    columns = np.take_along_axis(columns, of_column[columns].argsort(axis=1), axis=1)
    step = max(1, BLOCK_SIZE // (max(len(rows), len(background)) * columns.shape[1]))
    for some in (slice(first, first + step) for first in range(0, len(columns), step)):
        players = of_column[columns[some]]
        slots = (np.diff(players, prepend=players[:, :1]) != 0).cumsum(axis=1)
        by_slot = _values_by_slot(rows[:, columns[some]], background[:, columns[some]], slots)
        for slot, own in enumerate(by_slot):
            # A monomial with fewer slots has values of 0 here, which may go to any player.
            player = players[np.arange(len(players)), (slots == slot).argmax(axis=1)]
            collecting = Players(player, game.players.n_players).collecting(weights[some].T)
            values += (own @ collecting).reshape(values.shape)
    return values


def _columns_of_monomials(basis: PolynomialBasis) -> Indices:
    """Of shape (n_functions, degree), in the order of `PolynomialFeatures`."""
    n_features, degree = basis.n_features_in_, int(basis.degree)
    return np.array(
        [
            (*columns, *[n_features] * (degree - own_degree))
            for own_degree in range(0 if basis.coef0 else degree, degree + 1)
            for columns in combinations_with_replacement(range(n_features), own_degree)
        ]
    )


def _values_by_slot(rows: Floats, background: Floats, slots: Indices) -> Floats:
    """The values of each monomial's players, of shape (n_slots, n_rows, n_monomials).

    `slots` has shape (n_monomials, degree), and numbers each monomial's players from 0. `rows` and
    `background` have an array of that shape for each row, with the monomials' factors.
    """
    n_slots = int(slots.max()) + 1
    values = np.zeros((n_slots, *rows.shape[:2]))
    for members in range(2**n_slots):
        is_in, size = (members >> slots & 1) == 1, members.bit_count()
        worth = rows.prod(axis=2, where=is_in) * background.prod(axis=2, where=~is_in).mean(axis=0)
        for slot in range(n_slots):
            is_member = members >> slot & 1
            share = 1 / (n_slots * math.comb(n_slots - 1, size - is_member))
            values[slot] += (share if is_member else -share) * worth
    return values
