"""The dual quadratic program of every kernel SVM, its variables, and its solution.

LIBSVM minimises f(alpha) = alpha'Q alpha / 2 + p'alpha over 0 <= alpha <= C, with a fixed y'alpha
and Q_ij = y_i y_j K_ij. Here the signs y are folded into the variables, so that the solver sees
neither y nor Q:

    here          LIBSVM
    a             y * alpha, the signed dual coefficient
    low, high     0 and C where y = +1; -C and 0 where y = -1
    p             -y * p, which is y for C-SVC
    g = p - Ka    -y * grad f(alpha)
    a < high      the variable is in I_up
    a > low       the variable is in I_low
    bias          -rho

The objective, a'Ka / 2 - p'a, is minimised. g is its negative gradient, though it is called "the
gradient" throughout: raising a variable with a large g and lowering one with a small g lowers it.
"""

import math
from dataclasses import dataclass
from typing import NamedTuple, get_args

from widemargin.core.arena import Arena, new_indices, taken
from widemargin.core.arrays import Floats, Indices
from widemargin.core.certificate import Status
from widemargin.core.jit import inlined, record, subroutine

# Compiled code's numbers for the values of `Status`.
STATUSES = get_args(Status)
OPTIMAL, PRECISION_LIMIT, STALLED, MAX_ITER, MAX_TIME = map(
    STATUSES.index, ("optimal", "precision_limit", "stalled", "max_iter", "max_time")
)


class Problem(NamedTuple):
    """Minimise a'Ka / 2 - p'a, with low <= a <= high and the sum of a fixed in each group.

    A group is the variables of one equality constraint. C-SVC, epsilon-SVR and the one-class SVM
    have one. The ν forms and the hard margin have two, as in LIBSVM's Solver_NU. K is not stored
    here: it is the `KernelMatrix` that is passed beside the problem.

    Attributes
    ----------
    p, low, high : (n_variables,)
        The linear term and the bounds.
    start : (n_variables,)
        A point within the bounds. Its sum over each group is the sum that the solution must have.
    split : int
        The first group is the variables before this index, and the second is the rest, if any.
    rescaled : bool
        Whether the model will be the solution divided by its margin, (b₂ - b₁) / 2 for the two
        groups' biases. The solver then multiplies `tol` by that margin, so that `tol` holds
        in the units of the model.
    floor : float
        A KKT violation at which to stop in any case, because that margin may be zero.
    """

    p: Floats
    low: Floats
    high: Floats
    start: Floats
    split: int
    rescaled: bool = False
    floor: float = 0.0

    @property
    def spans(self) -> list[slice]:
        """The index range of each group."""
        spans = [slice(0, self.split), slice(self.split, len(self.p))]
        return spans if self.split < len(self.p) else spans[:1]


class Variables(NamedTuple):
    """All or some of a problem's variables, in order, with their gradient g = p - Ka and bounds.

    The four arrays have one length. Those before `split` belong to the first group.
    """

    a: Floats
    g: Floats
    low: Floats
    high: Floats
    split: int


class WarmStart(NamedTuple):
    """Where a solve ended, for another solve on the same rows to start from.

    Attributes
    ----------
    a : (n_variables,), or empty to start cold
        The earlier solution, which need not be feasible for the new problem. For regression, one
        coefficient per row will do.
    products, errors : (n_variables,), or empty
        Ka, and an estimate of its rounding error. Give them only if K is still the same.
    """

    a: Floats
    products: Floats
    errors: Floats


@record
@dataclass
class Solution:
    """The point at which the solver stopped, which is always feasible, and how good it is.

    Attributes
    ----------
    a, g, errors : (n_variables,)
        The variables, the gradient p - Ka, and an estimate of how far off each entry of g may be.
    biases : tuple
        The multiplier of each group's sum; of a single group, twice. At the optimum g equals it on
        the free variables.
    violation : float
        The KKT violation m - M of the worst group, or 0 if that is negative.
    rounding : float
        By how much the true violation may exceed `violation`, given `errors`.
    status : int
        A position in `STATUSES`. For an indefinite K, OPTIMAL means only a stationary point.
    steps : int
        SMO, Newton and interior-point steps together; at least 1.
    """

    arena: Arena
    a: Floats
    g: Floats
    errors: Floats
    biases: tuple[float, float]
    violation: float
    rounding: float
    status: int
    steps: int


@subroutine
def take_variables(arena: Arena, variables: Variables, ascending: Indices) -> Variables:
    """A copy of the variables at these indices."""
    a, g, low, high, split = variables
    return Variables(
        taken(arena, a, ascending),
        taken(arena, g, ascending),
        taken(arena, low, ascending),
        taken(arena, high, ascending),
        position_of(split, ascending),
    )


@subroutine
def free_variables(arena: Arena, variables: Variables) -> Indices:
    """The indices of the free variables, which lie strictly between their bounds."""
    a, _, low, high, _ = variables
    free, count = new_indices(arena, len(a) + 1), 0
    for at in range(len(a)):
        free[count] = at
        count += (low[at] < a[at]) & (a[at] < high[at])
    return free[:count]


@inlined
def position_of(value: int, ascending: Indices) -> int:
    """How many of the ascending values are under this one, by bisection."""
    first, last = 0, len(ascending)
    while first < last:
        middle = (first + last) // 2
        first, last = (middle + 1, last) if ascending[middle] < value else (first, middle)
    return first


@inlined
def has_sampled_gradient(solution: Solution) -> bool:
    """Whether time ran out before g was computed, so it proves nothing. See `full_products`."""
    return solution.status == MAX_TIME and not solution.rounding < math.inf
