"""Entry points through which tests reach the parts of the compiled linear solver.

Here u has the shape (n_outputs, n_columns), and f, a and the curvature (n_outputs, n_samples).
"""

from types import SimpleNamespace
from typing import NamedTuple

import numpy as np

from widemargin.core.arena import Arena, copy_into, new_zeros, with_arena
from widemargin.core.arrays import Floats, Floats2D, Mask
from widemargin.core.jit import compiled, subroutine
from widemargin.data.design import new_design
from widemargin.data.triangles import clear_triangle, new_triangle
from widemargin.formulations.linear import LossTable, build_loss
from widemargin.solvers.linear import interval_loss, loss
from widemargin.solvers.linear.bounds import (
    CertificateFields,
    certify,
    new_bounds,
    update_dual,
    update_primal,
)
from widemargin.solvers.linear.coordinate_descent import dual_coordinate_descent
from widemargin.solvers.linear.l1_direction import L1Point, l1_damping, l1_direction
from widemargin.solvers.linear.l2_direction import l2_direction, new_hessian
from widemargin.solvers.linear.options import DEFAULT_LINEAR_OPTIONS, LinearOptions
from widemargin.solvers.linear.primal_newton import new_newton, run_newton
from widemargin.solvers.linear.problem import LinearProblem, Smoothing, SolveContext, new_values
from widemargin.solvers.linear.solve import solve_linear, warm_start
from widemargin.solvers.stopping import NO_STEP_LIMIT, Clock, Stopping
from widemargin.training.linear_data import LinearData

SOLVE, COORDINATE_DESCENT, NEWTON = range(3)
COUNTS = "steps coordinate_visits factorisations cg_steps hessian_samples cg_samples l1_entries"
CLOCK = Clock.of(Stopping(tol=1.0))


class Problem(NamedTuple):
    """What compiled code needs to make a `LinearProblem`."""

    data: LinearData
    losses: LossTable
    l1_penalty: bool
    options: LinearOptions = DEFAULT_LINEAR_OPTIONS
    tol: float = 1e-4
    max_steps: int = NO_STEP_LIMIT
    clock: Clock = CLOCK

    @property
    def shape(self):
        return self.losses.n_outputs, self.data.rows.n_features + 1

    @property
    def free_intercept(self):
        return self.data.free_intercept

    def with_options(self, **options):
        return self._replace(options=LinearOptions(**options))

    def new_values(self):
        return np.zeros(self.losses.n_outputs * self.data.rows.n_samples)

    def by_output(self, values):
        return values.reshape(-1, self.losses.n_outputs).T


def flat(values):
    """A copy in the solver's layout of f and a."""
    return np.array(values, float).T.flatten()


@subroutine
def _built(arena, given):
    data = given.data
    design = new_design(arena, data.rows, data.intercept_scaling, data.squared_norms, 2)
    context = SolveContext(arena, given.options, given.clock, given.tol, given.max_steps)
    built = build_loss(arena, given.losses, 0)[0]
    return LinearProblem(arena, design, built, given.l1_penalty, data.free_intercept, context)


@subroutine
def _outcome(bounds, u, a):
    copy_into(u, bounds.u)
    copy_into(a, bounds.a)
    done = bounds.problem.context
    return certify(bounds), (
        done.steps,
        done.coordinate_visits,
        done.factorisations,
        done.cg_steps,
        done.hessian_samples,
        done.cg_samples,
        done.l1_entries,
    )


def _result(problem, outcome, u, a):
    fields, counts = outcome
    return SimpleNamespace(
        u=u.reshape(problem.shape),
        a=problem.by_output(a),
        certificate=CertificateFields(*fields).certificate(),
        **dict(zip(COUNTS.split(), counts, strict=True)),
    )


@compiled
def _solve(arena: Arena, given: Problem, method: int, is_warm: bool, u: Floats, a: Floats):
    bounds = new_bounds(_built(arena, given))
    if is_warm:
        warm_start(bounds, u, a)
    if method == COORDINATE_DESCENT:
        dual_coordinate_descent(bounds, 1e7)
    elif method == NEWTON:
        run_newton(new_newton(bounds, False), given.tol)
    else:
        solve_linear(bounds)
    return _outcome(bounds, u, a)


def solve(problem, method=SOLVE, start=None):
    """The best u and a, their certificate, and the counts of work. `start` is an earlier result."""
    u = start.u.flatten() if start else np.zeros(problem.shape).ravel()
    a = flat(start.a) if start else problem.new_values()
    return _result(problem, with_arena(_solve, problem, method, bool(start), u, a), u, a)


@compiled
def _offer(
    arena: Arena, given: Problem, us: Floats2D, fs: Floats2D, duals: Floats2D, u: Floats, a: Floats
):
    bounds = new_bounds(_built(arena, given))
    for at in range(len(us)):
        update_primal(bounds, us[at], fs[at])
        update_dual(bounds, duals[at])
    return _outcome(bounds, u, a)


def bounds_from(problem, points):
    """As `solve`, for bounds that have been offered these pairs (u, a). `f` is the last one's."""
    us, duals = np.array([u.ravel() for u, _ in points]), np.array([flat(a) for _, a in points])
    u, a, fs = us[0].copy(), duals[0].copy(), np.zeros(duals.shape)
    result = _result(problem, with_arena(_offer, problem, us, fs, duals, u, a), u, a)
    result.f = problem.by_output(fs[-1])
    return result


@compiled
def _multipliers(
    arena: Arena, given: Problem, f: Floats, smoothing: Smoothing, a: Floats, curvature: Floats
):
    loss.multipliers(_built(arena, given).loss, f, smoothing, a, curvature)


def multipliers(problem, f, smoothing):
    a, curvature = problem.new_values(), problem.new_values()
    smoothing = Smoothing(flat(smoothing.centre), smoothing.width)
    with_arena(_multipliers, problem, flat(f), smoothing, a, curvature)
    return problem.by_output(a), problem.by_output(curvature)


@compiled
def _examine(arena: Arena, given: Problem, f: Floats, a: Floats, threshold: float, active: Mask):
    built = _built(arena, given).loss
    loss.mark_active(built, f, a, threshold, active)
    shift = interval_loss.best_shift(built, f) if built.n_outputs == 1 else 0.0
    terms = loss.objective_terms(built, f, a)
    loss.make_zero_sum(built, a)
    return terms, shift


def examine(problem, f, a, threshold=0.0):
    """What the loss says of f and a."""
    a, active = flat(a), problem.new_values() > 0
    terms, shift = with_arena(_examine, problem, flat(f), a, threshold, active)
    return SimpleNamespace(
        objective_terms=terms,
        best_shift=shift,
        active=problem.by_output(active),
        with_zero_sum=problem.by_output(a),
    )


@compiled
def _hessian(arena: Arena, given: Problem, curvature: Floats, f_change: Floats, out: Floats2D):
    problem, upper = _built(arena, given), new_triangle(arena, len(out))
    loss.hessian_times(problem.loss, curvature, f_change)
    clear_triangle(upper)
    loss.add_hessian_change(problem, curvature, new_zeros(arena, len(curvature)), upper)
    for line in range(len(out)):
        for column in range(len(out)):
            out[line, column] = upper[min(line, column), max(line, column)]


def hessian(problem, curvature, f_change):
    """The generalised Hessian in u, and that in f times `f_change`."""
    product, in_u = flat(f_change), np.empty((np.prod(problem.shape),) * 2)
    with_arena(_hessian, problem, flat(curvature), product, in_u)
    return in_u, problem.by_output(product)


@compiled
def _directions(
    arena: Arena, given: Problem, u: Floats, gradient: Floats, curvatures: Floats2D, out: Floats2D
):
    problem = _built(arena, given)
    kept, curvature = new_hessian(problem), new_values(problem)
    for at in range(len(out)):
        copy_into(curvature, curvatures[at])
        if problem.l1_penalty:
            l1_direction(problem, L1Point(u, gradient, curvature, l1_damping(problem)), out[at])
        else:
            l2_direction(problem, kept, u, gradient, curvature, out[at])
    return problem.context.cg_steps, problem.context.cg_samples


def directions(problem, u, negative_gradient, curvatures):
    """The flat direction for each curvature in turn; and the steps and samples of CG."""
    out, curvatures = np.empty((len(curvatures), u.size)), np.array([*map(flat, curvatures)])
    counts = with_arena(_directions, problem, u.ravel(), negative_gradient.ravel(), curvatures, out)
    return out, *counts
