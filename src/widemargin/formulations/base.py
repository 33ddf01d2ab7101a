"""What a formulation is given, and what it returns."""

import math
from dataclasses import dataclass
from typing import NamedTuple

from widemargin.core.arena import Arena, fill, mark, new_floats, new_indices, new_range, release
from widemargin.core.arrays import Floats
from widemargin.core.jit import inlined, record, subroutine
from widemargin.formulations.objectives import objectives
from widemargin.operators.matrix import KernelMatrix, diagonal_entry, products
from widemargin.solvers.qp.problem import Problem, Solution

# The kinds of SVM, in the order of LIBSVM's svm_type, and then one that it lacks.
C_SVC, NU_SVC, ONE_CLASS, EPSILON_SVR, NU_SVR, SPHERE = range(6)
# The data's radius is measured from the mean of about this many samples.
CENTRE_SAMPLES = 32


class Formulation(NamedTuple):
    """One kind of SVM, with the parameters that it uses. An infinite C allows no slack."""

    kind: int
    C: float = 1.0
    nu: float = 0.0
    epsilon: float = 0.0

    @property
    def variables_per_sample(self) -> int:
        return 2 if self.kind in (EPSILON_SVR, NU_SVR) else 1


@inlined
def on_path(formulation: Formulation, value: float) -> Formulation:
    """The formulation at a point of its regularisation path: at this ν, or else at this C."""
    kind, C, nu, epsilon = formulation
    if kind == NU_SVC or kind == ONE_CLASS or kind == SPHERE:
        return Formulation(kind, C, value, epsilon)
    return Formulation(kind, value, nu, epsilon)


@record
@dataclass
class TrainingSet:
    """The samples of one problem.

    Attributes
    ----------
    matrix : KernelMatrix
        K between the problem's variables, of which the first n_samples are the samples' own.
    y : array of shape (n_samples,)
        Regression targets; or for two classes, first `n_positive` of +1 and then all the -1.
    weights : array of shape (n_samples,)
        Each is above zero.
    """

    arena: Arena
    matrix: KernelMatrix
    y: Floats
    weights: Floats
    n_positive: int
    known_squared_radius: float = -1.0


@subroutine
def squared_radius(data: TrainingSet) -> float:
    """max |φ(x) - c|^2 in the kernel's feature space, with c the mean of some samples."""
    if data.known_squared_radius >= 0:
        return data.known_squared_radius
    arena, size, start = data.arena, len(data.y), mark(data.arena)
    step = size // CENTRE_SAMPLES + 1
    some = new_indices(arena, (size + step - 1) // step)
    for at in range(len(some)):
        some[at] = at * step
    shares = new_floats(arena, len(some))
    fill(shares, 1 / len(some))
    with_centre = products(data.matrix, new_range(arena, size), some, shares)
    furthest, centre_norm = -math.inf, 0.0
    for at in range(size):
        furthest = max(furthest, diagonal_entry(data.matrix, at) - 2 * with_centre[at])
    for at in some:
        centre_norm += with_centre[at] / len(some)
    release(arena, start)
    data.known_squared_radius = max(furthest + centre_norm, 0.0)
    return data.known_squared_radius


@record
@dataclass
class BinaryModel:
    """The model of one problem: f(x) = sum_i coefficients[i] K(x, x_i) + intercept.

    That is one class pair of a classifier, or the whole of a regressor or a one-class model.

    Attributes
    ----------
    coefficients : array of shape (n_samples,)
    C : float
        The size of a coefficient is at most C times its sample's weight. For a ν form, it is the C
        that gives the same model.
    squared_norm : float
        |w|^2.
    primal, dual, violation, rounding, status
        Its certificate.
    """

    arena: Arena
    coefficients: Floats
    intercept: float
    C: float
    squared_norm: float
    steps: int
    primal: float
    dual: float
    violation: float
    rounding: float
    status: int


@subroutine
def model_of(problem: Problem, solution: Solution, C: float) -> BinaryModel:
    """For a problem whose variables are the coefficients. |w|^2 = a'Ka = a'(p - g)."""
    squared_norm, (primal, dual) = 0.0, objectives(problem, solution)
    for at in range(len(problem.p)):
        squared_norm += solution.a[at] * (problem.p[at] - solution.g[at])
    return BinaryModel(
        solution.arena,
        coefficients=solution.a,
        intercept=(solution.biases[0] + solution.biases[1]) / 2,
        C=C,
        squared_norm=squared_norm,
        steps=solution.steps,
        primal=primal,
        dual=dual,
        violation=solution.violation,
        rounding=solution.rounding,
        status=solution.status,
    )
