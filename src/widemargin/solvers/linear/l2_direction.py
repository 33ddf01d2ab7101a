"""Newton's direction under the L2 penalty: by Cholesky for few weights, else conjugate gradients.

The direction d solves (I + Z' D Z) d = a Z - u, where u are the weights, a Z is the negative
gradient of the loss in u, and D is its curvature in the decision values. Z' D Z is the generalised
Hessian. A free intercept has no part in I or in the last term.
"""

import math

import numpy as np
import scipy.linalg
from scipy.sparse.linalg import LinearOperator, cg

from widemargin.core.arrays import Floats
from widemargin.solvers.linear.options import LinearOptions
from widemargin.solvers.linear.problem import LinearProblem
from widemargin.solvers.stopping import Stopping


def hessian_fits(problem: LinearProblem, options: LinearOptions) -> bool:
    """Whether the Hessian is small enough to form and factorise."""
    within_data = min(math.sqrt(problem.design.entries / 2), options.max_hessian_order)
    return math.prod(problem.shape) <= max(options.small_hessian_order, within_data)


def _penalty_curvature(problem: LinearProblem, curvature: Floats, options: LinearOptions) -> Floats:
    """Return 1 for each penalised column of u, and a little damping for a free intercept."""
    loss = problem.loss
    of_one_sample = max(float(curvature.max()), float(loss.costs.max()) / loss.scale)
    damping = options.damping * of_one_sample * problem.design.intercept_scaling**2
    return problem.penalised + damping * (1 - problem.penalised)


class CholeskyDirection:
    """Solves the Newton system exactly, and keeps the loss's Hessian from one step to the next."""

    def __init__(self, problem: LinearProblem, options: LinearOptions) -> None:
        self._problem = problem
        self._options = options
        # The curvature at the last step, and the Hessian for it.
        self._last: tuple[Floats, Floats] | None = None

    def __call__(self, u: Floats, negative_gradient: Floats, curvature: Floats) -> Floats:
        """Return the direction, in the shape of u."""
        problem = self._problem
        hessian = self._loss_hessian(curvature)
        right_side = negative_gradient - u * problem.penalised
        of_penalty = np.tile(_penalty_curvature(problem, curvature, self._options), len(u))
        diagonal = np.abs(hessian.diagonal()) + of_penalty
        # Dependent columns leave the matrix singular but for the penalty, which rounding can
        # swamp. So the diagonal gets a relative shift, which grows until Cholesky succeeds.
        shift = 1e-15
        while shift < 1:
            system = hessian.copy()
            np.fill_diagonal(system, diagonal * (1 + shift))
            factor, failed = scipy.linalg.lapack.dpotrf(system.T, 1, clean=0, overwrite_a=1)
            if not failed:
                solved: Floats = scipy.linalg.lapack.dpotrs(factor, right_side.ravel(), 1)[0]
                return solved.reshape(u.shape)
            shift *= self._options.shift_growth
            self._last = None  # the rounding errors of updates may be the cause
        return np.asarray(right_side / diagonal.reshape(u.shape))

    def _loss_hessian(self, curvature: Floats) -> Floats:
        hessian = self._updated_hessian(curvature)
        if hessian is None:
            hessian = self._problem.loss.hessian(self._problem.design, curvature)
        self._last = curvature, hessian
        return hessian

    def _updated_hessian(self, curvature: Floats) -> Floats | None:
        """Update the last Hessian from the samples whose curvature changed, if those are few."""
        if self._last is None:
            return None
        last_curvature, hessian = self._last
        changed = np.flatnonzero((curvature != last_curvature).any(axis=0))
        if len(changed) > self._options.hessian_update_share * np.count_nonzero(curvature > 0):
            return None
        if len(changed):
            loss, design = self._problem.loss, self._problem.design.take(changed)
            hessian += loss.hessian(design, curvature[:, changed])
            hessian -= loss.hessian(design, last_curvature[:, changed])
        return hessian


class _OutOfTimeError(Exception):
    """Breaks out of SciPy's conjugate gradients, which have no other way to stop early."""


def cg_direction(
    problem: LinearProblem,
    stopping: Stopping,
    options: LinearOptions,
    u: Floats,
    negative_gradient: Floats,
    curvature: Floats,
) -> Floats:
    """Solve the Newton system roughly, by conjugate gradients with a diagonal preconditioner.

    This is truncated Newton: the Hessian is never formed. Its products read only the samples with
    curvature, and near the optimum those are few. The direction is zero if time runs out.
    """
    of_penalty = _penalty_curvature(problem, curvature, options)
    curved = np.flatnonzero(curvature.any(axis=0))
    design, curvature = problem.design.take(curved), np.ascontiguousarray(curvature[:, curved])
    of_loss = design.transposed_times(curvature, squared=True)
    diagonal = (of_penalty + options.preconditioner_share * of_loss).ravel()

    def hessian_times(flat: Floats) -> Floats:
        if stopping.is_out_of_time():
            raise _OutOfTimeError
        vector = flat.reshape(u.shape)
        per_sample = problem.loss.hessian_times(curvature, design.times(vector))
        return (of_penalty * vector + design.transposed_times(per_sample)).ravel()

    hessian = LinearOperator((u.size, u.size), hessian_times, dtype=np.float64)
    inverse = LinearOperator(hessian.shape, lambda flat: flat / diagonal, dtype=np.float64)
    right_side = (negative_gradient - u * problem.penalised).ravel()
    try:
        solved, _ = cg(
            hessian, right_side, rtol=options.cg_rtol, maxiter=options.max_cg_steps, M=inverse
        )
    except _OutOfTimeError:
        return np.zeros(u.shape)
    return np.asarray(solved.reshape(u.shape))
