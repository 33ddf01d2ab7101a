"""Python's way into the parts of the QP solver that only compiled code calls."""

from typing import NamedTuple

import numpy as np

from widemargin.core.arena import Arena, copy_into, new_range, with_arena
from widemargin.core.arrays import Floats, Floats2D, Reals2D
from widemargin.core.jit import compiled, subroutine
from widemargin.operators.levels import EMPTY_LEVELS, SharedKernel
from widemargin.operators.matrix import kernel_matrix
from widemargin.operators.requests import TaskOperators
from widemargin.operators.task_kernel import task_kernel
from widemargin.solvers.qp import kkt
from widemargin.solvers.qp import smo as smo_module
from widemargin.solvers.qp import solve as solve_module
from widemargin.solvers.qp.options import QPOptions, QPSettings
from widemargin.solvers.qp.problem import STATUSES, Problem, Variables, WarmStart
from widemargin.solvers.qp.warm_start import next_warm_start
from widemargin.solvers.stopping import Clock, Stopping

NOTHING = np.empty(0)
COLD = WarmStart(NOTHING, NOTHING, NOTHING)


def groups_of(variables):
    """The groups that are not empty."""
    return [kkt.Group(*group) for group in kkt.groups_of(variables) if group[0] < group[1]]


@compiled
def kkt_violation(variables: Variables):
    return kkt.kkt_violation(kkt.groups_of(variables))


@compiled
def _smo(
    arena: Arena,
    block: Reals2D,
    variables: Variables,
    biases: tuple[float, float],
    tol: float,
    max_steps: int,
    options: QPOptions,
):
    return smo_module.smo(arena, block, variables, biases, tol, max_steps, options)


def smo(block, variables, biases, tol, max_steps, **options):
    both = biases[0], biases[-1]
    return with_arena(_smo, block, variables, both, tol, max_steps, QPOptions(**options))


def by_requests(operator):
    """The arguments for `matrix_of`, with which compiled code asks the operator for everything."""
    shared = SharedKernel(
        *EMPTY_LEVELS.values(),
        starts_single=operator.dtype == np.float32,
        operator_is_single=operator.dtype == np.float32,
        diagonal=operator.diagonal().copy(),
        origin_products=NOTHING,
        origin_squared_norm=0.0,
        cost_per_value=operator.cost_per_value,
        rank=operator.rank or 0,
        is_indefinite=operator.definite is False,
        fewest_columns=512,
        wants_focus=False,
    )
    return shared, TaskOperators(operator, lambda *_: operator)


@subroutine
def matrix_of(arena, shared, operators):
    samples = new_range(arena, len(shared.diagonal))
    return kernel_matrix(
        task_kernel(arena, shared, operators, samples, len(samples), False), samples
    )


class Result(NamedTuple):
    """A `Solution`, with the next warm start and the precision at which it ended."""

    a: Floats
    g: Floats
    errors: Floats
    warm_start: WarmStart
    biases: tuple[float, float]
    violation: float
    status: str
    steps: int
    precision: int


@compiled
def _solve(
    arena: Arena,
    problem: Problem,
    shared: SharedKernel,
    operators: TaskOperators,
    settings: QPSettings,
    start: WarmStart,
    out: Floats2D,
):
    matrix = matrix_of(arena, shared, operators)
    solution = solve_module.solve(problem, matrix, settings, start)
    following = next_warm_start(problem, solution, start)
    for row, values in enumerate(
        (solution.a, solution.g, solution.errors, following.a, following.products, following.errors)
    ):
        copy_into(out[row], values)
    numbers = solution.biases, solution.violation, solution.status, solution.steps
    return len(following.a), numbers, matrix.kernel.precision


def solve(problem, operator, start=COLD, options=None, shrinking=True, factor_memory=0, **limits):
    stopping, out = Stopping(**{"tol": 1e-3, **limits}), np.empty((6, len(problem.p)))
    options = QPOptions(**options or {})
    rest = (
        2**28,
        factor_memory,
        shrinking,
        len(problem.p) <= options.small_problem,
        options,
    )
    settings = QPSettings(stopping.tol, stopping.max_steps, Clock.of(stopping), *rest)
    size, numbers, precision = with_arena(
        _solve, problem, *by_requests(operator), settings, start, out
    )
    biases, violation, status, steps = numbers
    warm_start = WarmStart(*(row[:size] for row in out[3:]))
    return Result(*out[:3], warm_start, biases, violation, STATUSES[status], steps, precision)
