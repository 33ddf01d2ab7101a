"""Linear problems for the solvers' tests, each with its optimum from Clarabel on the primal."""

from functools import cache
from typing import NamedTuple

import numpy as np
import scipy.sparse as sp

from tests.solvers.linear.harness import Problem
from tests.truth import dense, noisy_classes, noisy_curve, quadratic_program
from widemargin.formulations.linear import (
    crammer_singer_loss,
    epsilon_insensitive_loss,
    one_vs_rest_losses,
)
from widemargin.training.linear_data import linear_data

BINARY_LOSSES = ["hinge", "squared_hinge", "epsilon", "squared_epsilon"]
LOSSES = [*BINARY_LOSSES, "crammer_singer"]
EPSILON, N_CLASSES, INTERCEPT_SCALING = 0.2, 3, 0.8


class Case(NamedTuple):
    """A problem, beside the plain arrays that define it. Z is X with the constant column."""

    name: str
    problem: Problem
    Z: np.ndarray
    y: np.ndarray
    costs: np.ndarray


def make_problem(name, X, y, costs, l1=False, free=True, intercept_scaling=INTERCEPT_SCALING):
    squared = name.startswith("squared")
    if name == "crammer_singer":
        loss = crammer_singer_loss(y, costs, y.max() + 1)
    elif name.endswith("hinge"):
        loss = one_vs_rest_losses(y, costs, np.ones(2), squared)
    else:
        loss = epsilon_insensitive_loss(y, EPSILON, costs, squared, free_intercept=False)
    data = linear_data(X, None, costs, intercept_scaling, 0.0)._replace(free_intercept=free)
    return Problem(data, loss, l1)


@cache
def make_case(name, l1=False, free=True, sparse=False, shape=(60, 5), noise=0.5):
    if name.endswith("epsilon"):
        X, y = noisy_curve(0, *shape, noise=noise)
    else:
        X, y = noisy_classes(0, *shape, N_CLASSES if name == "crammer_singer" else 2, noise)
    rng = np.random.default_rng(1)
    costs = rng.uniform(0.2, 1, len(y))
    if sparse:
        X = sp.csr_array(X * (rng.random(shape) < 0.5))
    Z = np.column_stack([dense(X), np.full(len(y), INTERCEPT_SCALING)])
    return Case(name, make_problem(name, X, y, costs, l1, free), Z, y, costs)


def naive_loss(case, f):
    if case.name == "crammer_singer":
        is_true = np.eye(N_CLASSES)[case.y].T
        slacks = (f + 1 - is_true).max(axis=0) - (f * is_true).sum(axis=0)
    elif case.name.endswith("hinge"):
        slacks = np.maximum(0, 1 - (2 * case.y - 1) * f[0])
    else:
        slacks = np.maximum(0, np.abs(case.y - f[0]) - EPSILON)
    return case.costs @ slacks ** (2 if case.name.startswith("squared") else 1)


def naive_primal(case, u):
    w = u[:, :-1] if case.problem.free_intercept else u
    penalty = np.abs(w).sum() if case.problem.l1_penalty else (w**2).sum() / 2
    return penalty + naive_loss(case, u @ case.Z.T)


def margin_constraints(case):
    """A, b and `samples`, for the constraints A @ u.ravel() + slack[samples] >= b."""
    Z, y, samples = case.Z, case.y, np.arange(len(case.y))
    if case.name.endswith("hinge"):
        return (2 * y - 1)[:, None] * Z, np.ones(len(y)), samples
    if case.name.endswith("epsilon"):
        return np.vstack([Z, -Z]), np.append(y, -y) - EPSILON, np.tile(samples, 2)
    eye = np.eye(N_CLASSES)
    samples, rivals = np.nonzero(1 - eye[y])
    A = [np.kron(eye[y[i]] - eye[k], Z[i]) for i, k in zip(samples, rivals, strict=True)]
    return np.array(A), np.ones(len(samples)), samples


def optimum(case):
    """The least primal objective. The variables are u, or its two signed parts, and the slacks."""
    A, b, samples = margin_constraints(case)
    problem, n_samples, squared = case.problem, len(case.y), case.name.startswith("squared")
    penalised = np.ones(problem.shape)
    penalised[:, -1] = not problem.free_intercept
    penalised, l1 = penalised.ravel(), problem.l1_penalty
    if l1:
        A, penalised = np.hstack([A, -A]), np.tile(penalised, 2)
    P = sp.diags_array(np.append(penalised * (not l1), 2 * case.costs * squared))
    q = np.append(penalised * l1, case.costs * (not squared))
    not_negative = np.eye(len(q))[0 if l1 else len(penalised) :]
    rows = np.vstack([np.hstack([A, np.eye(n_samples)[samples]]), not_negative])
    limits = np.append(-b, np.zeros(len(not_negative)))
    return quadratic_program(P, q, [], [], sp.csr_array(-rows), limits, tol=1e-10)[1]
