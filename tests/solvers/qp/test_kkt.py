"""m, M, the KKT violation and the stopping test, against their definitions."""

import math

import numpy as np
import pytest

from tests.solvers.qp.problems import group_masks, one_and_two_groups, random_variables
from widemargin.solvers.qp.kkt import (
    KKTResidual,
    groups_of,
    kkt_violation,
    near_violation,
    passes_stopping_test,
)
from widemargin.solvers.qp.problem import Variables


@one_and_two_groups
@pytest.mark.parametrize("size", [3, 16, 37, 200])
def test_m_and_M_are_the_extremes_of_I_up_and_I_low(size, n_groups):
    a, g, low, high, _ = variables = random_variables(size, n_groups)
    expected = [
        (g[mask & (a < high)].max(initial=-np.inf), g[mask & (a > low)].min(initial=np.inf))
        for mask in group_masks(variables)
    ]
    groups = groups_of(variables)
    assert [(group.m, group.M) for group in groups] == expected
    assert kkt_violation(groups) == max(0, *(m - M for m, M in expected))


def test_signed_variables_give_the_m_and_M_of_libsvm():
    rng = np.random.default_rng(0)
    y, alpha = rng.choice([-1.0, 1.0], 50), rng.choice([0, 0.4, 1], 50)
    K = np.cov(rng.normal(size=(50, 9)))
    scores = -y * (K * np.outer(y, y) @ alpha - 1)
    I_up = (alpha < 1) & (y > 0) | (alpha > 0) & (y < 0)
    I_low = (alpha < 1) & (y < 0) | (alpha > 0) & (y > 0)
    a = y * alpha
    (group,) = groups_of(Variables(a, y - K @ a, np.minimum(y, 0), np.maximum(y, 0), 50))
    assert (group.m, group.M) == pytest.approx((scores[I_up].max(), scores[I_low].min()))


@pytest.mark.parametrize(("a", "middle"), [([0.0, 1.0], 2), ([0.0, 0.0], 3), ([1.0, 1.0], 1)])
def test_without_free_variables_the_middle_is_a_valid_bias(a, middle):
    groups = groups_of(Variables(np.array(a), np.array([1.0, 3.0]), np.zeros(2), np.ones(2), 2))
    assert groups[0].middle == middle
    assert kkt_violation(groups) == 0


@pytest.mark.parametrize("at", [0, 20, 99])
@pytest.mark.parametrize("value", [np.nan, np.inf, -np.inf])
def test_a_gradient_that_is_not_finite_fails_the_stopping_test(value, at):
    variables = random_variables(100, 2)
    variables.g[at] = value
    groups = groups_of(variables)
    assert math.isnan(kkt_violation(groups))
    assert not passes_stopping_test(KKTResidual(groups, kkt_violation(groups), tol=1e9))


def test_the_stopping_test_counts_rounding_against_the_tolerance():
    assert passes_stopping_test(KKTResidual([], violation=0.5, tol=1, rounding=0.5))
    assert not passes_stopping_test(KKTResidual([], violation=0.5, tol=1, rounding=0.6))


@one_and_two_groups
def test_near_violation_marks_what_an_error_in_the_gradient_could_make_violate(n_groups):
    a, g, low, high, _ = variables = random_variables(200, n_groups)
    slack = np.random.default_rng(1).random(200)
    groups = groups_of(variables)
    expected = [
        (a[i] < high[i] and g[i] + slack[i] >= (m + M) / 2)
        or (a[i] > low[i] and g[i] - slack[i] <= (m + M) / 2)
        for first, last, m, M in groups
        for i in range(first, last)
    ]
    assert near_violation(variables, groups, slack).tolist() == expected
