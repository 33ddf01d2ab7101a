"""m, M, the KKT violation and the stopping test, against their definitions."""

import math

import numpy as np
import pytest

from tests.solvers.qp.calling import groups_of, kkt_violation
from tests.solvers.qp.problems import group_masks, one_and_two_groups, random_variables
from widemargin.core.arrays import Floats, Mask
from widemargin.core.jit import compiled
from widemargin.solvers.qp import kkt
from widemargin.solvers.qp.problem import Variables


@compiled
def passes(variables: Variables, tol: float, rounding: float):
    groups = kkt.groups_of(variables)
    return kkt.passes_stopping_test(
        kkt.KKTResidual(groups, kkt.kkt_violation(groups), tol, rounding)
    )


@compiled
def mark_near_violation(variables: Variables, slack: Floats, marks: Mask):
    for group in kkt.groups_of(variables):
        for at in range(group.first, group.last):
            marks[at] = kkt.is_near_violation(variables, at, kkt.middle(group), slack[at])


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
    assert kkt_violation(variables) == max(0, *(m - M for m, M in expected))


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
    variables = Variables(np.array(a), np.array([1.0, 3.0]), np.zeros(2), np.ones(2), 2)
    assert kkt.biases_of(kkt.groups_of(variables))[0] == middle
    assert kkt_violation(variables) == 0


@pytest.mark.parametrize("at", [0, 20, 99])
@pytest.mark.parametrize("value", [np.nan, np.inf, -np.inf])
def test_a_gradient_that_is_not_finite_fails_the_stopping_test(value, at):
    variables = random_variables(100, 2)
    variables.g[at] = value
    assert math.isnan(kkt_violation(variables))
    assert not passes(variables, 1e9, 0)


def test_the_stopping_test_counts_rounding_against_the_tolerance():
    violating_by_half = Variables(np.zeros(2), np.array([0.5, 0]), -np.ones(2), np.ones(2), 2)
    assert passes(violating_by_half, 1, 0.5)
    assert not passes(violating_by_half, 1, 0.6)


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
    marks = np.empty(200, np.bool_)
    mark_near_violation(variables, slack, marks)
    assert marks.tolist() == expected
