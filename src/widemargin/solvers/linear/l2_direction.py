"""Newton's direction under the L2 penalty: by Cholesky where u is short, else by CG."""

import math

import numpy as np
import scipy.linalg
from scipy.sparse.linalg import LinearOperator, cg

from widemargin.core.arrays import Floats
from widemargin.solvers.linear.problem import LinearProblem
from widemargin.solvers.stopping import Stopping

# A Hessian of this side is always affordable. A larger one must be smaller than the data, and
# its factorisation must be short enough for Ctrl-C.
SMALL_HESSIAN, LARGEST_HESSIAN = 1024, 4096
# A free intercept gets this share of one row's curvature, for when no row gives it any.
INTERCEPT_RIDGE = 1e-7
# The diagonal's share in the preconditioner. All of it would spoil the cluster of eigenvalues at
# 1 (Hsia, Chiang and Lin, "Preconditioned conjugate gradient methods in truncated Newton", 2018).
DIAGONAL_SHARE = 0.01
CG_REDUCTION, MOST_CG_STEPS = 0.03, 1000


def hessian_fits(problem: LinearProblem) -> bool:
    side = math.prod(problem.shape)
    return side <= max(SMALL_HESSIAN, min(math.sqrt(problem.design.entries / 2), LARGEST_HESSIAN))


def penalty_curvature(problem: LinearProblem, curvature: Floats) -> Floats:
    stiffness = max(float(curvature.max()), float(problem.loss.costs.max()) / problem.loss.scale)
    ridge = INTERCEPT_RIDGE * stiffness * problem.design.intercept_scaling**2
    return problem.penalised + ridge * (1 - problem.penalised)


class Factored:
    """Keeps the loss's Hessian between steps, and updates it from the rows that changed."""

    def __init__(self, problem: LinearProblem) -> None:
        self._problem = problem
        self._last: tuple[Floats, Floats] | None = None

    def __call__(self, u: Floats, negative_gradient: Floats, curvature: Floats) -> Floats:
        problem, ridge = self._problem, 1e-15
        hessian, descent = self._hessian(curvature), negative_gradient - u * problem.penalised
        diagonal = np.abs(hessian.diagonal()) + np.tile(
            penalty_curvature(problem, curvature), len(u)
        )
        # Dependent columns leave the matrix singular but for the penalty, which rounding can eat.
        while ridge < 1:
            system = hessian.copy()
            np.fill_diagonal(system, diagonal * (1 + ridge))
            factor, failed = scipy.linalg.lapack.dpotrf(system.T, 1, clean=0, overwrite_a=1)
            if not failed:
                solved: Floats = scipy.linalg.lapack.dpotrs(factor, descent.ravel(), 1)[0]
                return solved.reshape(u.shape)
            ridge, self._last = 30 * ridge, None
        return np.asarray(descent / diagonal.reshape(u.shape))

    def _hessian(self, curvature: Floats) -> Floats:
        loss, design = self._problem.loss, self._problem.design
        changed = None if self._last is None else (curvature != self._last[0]).any(axis=0)
        if changed is None or 2 * np.count_nonzero(changed) > np.count_nonzero(curvature > 0):
            hessian = loss.hessian(design, curvature)
        else:
            assert self._last
            (before, hessian), rows = self._last, np.flatnonzero(changed)
            if len(rows):
                part = design.take(rows)
                hessian += loss.hessian(part, curvature[:, rows])
                hessian -= loss.hessian(part, before[:, rows])
        self._last = curvature, hessian
        return hessian


class _OutOfTimeError(Exception):
    pass


def conjugate_gradients(
    problem: LinearProblem,
    stopping: Stopping,
    u: Floats,
    negative_gradient: Floats,
    curvature: Floats,
) -> Floats:
    """Only rows with curvature enter the Hessian, and near the optimum those are few."""
    own, rows = penalty_curvature(problem, curvature), np.flatnonzero(curvature.any(axis=0))
    part, curvature = problem.design.take(rows), np.ascontiguousarray(curvature[:, rows])
    diagonal = (own + DIAGONAL_SHARE * part.transposed_times(curvature, squared=True)).ravel()

    def hessian_times(flat: Floats) -> Floats:
        if stopping.is_out_of_time():
            raise _OutOfTimeError
        change = flat.reshape(u.shape)
        curved = problem.loss.curve(curvature, part.times(change))
        return (own * change + part.transposed_times(curved)).ravel()

    hessian = LinearOperator((u.size, u.size), hessian_times, dtype=np.float64)
    inverse = LinearOperator(hessian.shape, lambda flat: flat / diagonal, dtype=np.float64)
    descent = (negative_gradient - u * problem.penalised).ravel()
    try:
        solved: Floats = cg(hessian, descent, rtol=CG_REDUCTION, maxiter=MOST_CG_STEPS, M=inverse)[
            0
        ]
    except _OutOfTimeError:
        return np.zeros(u.shape)
    return solved.reshape(u.shape)
