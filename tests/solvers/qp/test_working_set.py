"""Working-set selection, against sorting."""

import numpy as np
import pytest

from tests.solvers.qp.calling import groups_of
from tests.solvers.qp.problems import group_masks, one_and_two_groups, random_variables
from widemargin.core.arena import with_arena
from widemargin.solvers.qp import kkt
from widemargin.solvers.qp.options import QPOptions
from widemargin.solvers.qp.problem import Variables
from widemargin.solvers.qp.working_set import select_violators


def working_set(variables, size, spread, kept=()):
    selected, groups = np.isin(np.arange(len(variables.a)), kept), kkt.groups_of(variables)
    with_arena(select_violators, variables, groups, size - len(kept), spread, QPOptions(), selected)
    return np.flatnonzero(selected)


def at_bounds(size, n_groups):
    """No variable is free, so each is in only one of I_up and I_low. No two g share a bin."""
    rng = np.random.default_rng(0)
    a, g = rng.integers(2, size=size) + 0.0, rng.permutation(size) + 0.0
    return Variables(a, g, np.zeros(size), np.ones(size), size // n_groups)


@one_and_two_groups
def test_without_spread_the_set_is_the_worst_violators_of_each_side(n_groups):
    a, g, *_ = variables = at_bounds(600, n_groups)
    per_side, expected = 40 // (2 * n_groups), []
    for group in group_masks(variables):
        expected += sorted(np.flatnonzero(group & (a == 0)), key=lambda i: -g[i])[:per_side]
        expected += sorted(np.flatnonzero(group & (a == 1)), key=lambda i: g[i])[:per_side]
    assert working_set(variables, 40, 0).tolist() == sorted(expected)


def test_spread_keeps_the_very_worst_and_samples_the_rest_from_beyond_the_middle():
    a, g, *_ = variables = at_bounds(1000, 1)
    (group,) = groups_of(variables)
    chosen = working_set(variables, 80, 0.75)
    in_I_up = np.sort(g[chosen[a[chosen] == 0]])
    assert len(in_I_up) == 40
    assert in_I_up[-10:].tolist() == np.sort(g[a == 0])[-10:].tolist()
    middle = (group.m + group.M) / 2
    assert middle - 1 <= in_I_up[0] < middle + (group.m - group.M) / 8


@one_and_two_groups
@pytest.mark.parametrize("spread", [0, 0.75])
def test_the_set_is_full_and_holds_the_kept_variables_and_the_maximal_violating_pairs(
    n_groups, spread
):
    variables = random_variables(3000, n_groups)
    groups, kept = groups_of(variables), np.arange(0, 3000, 100)
    chosen = working_set(variables, 128, spread, kept)
    assert len(chosen) == 128
    assert (np.diff(chosen) > 0).all()
    assert np.isin(kept, chosen).all()
    subproblem = Variables(*(v[chosen] for v in variables[:4]), np.sum(chosen < variables.split))
    assert [group[2:] for group in groups_of(subproblem)] == [g[2:] for g in groups]


def test_only_violators_are_selected():
    a = np.array([0.0, 0, 0, 1, 1, 1, 0, 1])
    g = np.array([5.0, 3, 1, 2, 4, 6, 0, 9])  # m = 5 and M = 2; the second group is optimal
    variables = Variables(a, g, np.zeros(8), np.ones(8), 6)
    assert working_set(variables, 8, 0.5).tolist() == [0, 1, 3, 4]
