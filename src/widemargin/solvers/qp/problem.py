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

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from widemargin.core.arrays import Floats, Indices
from widemargin.core.certificate import Status
from widemargin.operators.base import Operator


@dataclass(frozen=True)
class Problem:
    """Minimise a'Ka / 2 - p'a, with low <= a <= high and the sum of a fixed in each group.

    A group is the variables of one equality constraint. C-SVC, epsilon-SVR and the one-class SVM
    have one. The ν forms and the hard margin have two, as in LIBSVM's Solver_NU. K is not stored
    here: it is the `Operator` that is passed beside the problem.

    Attributes
    ----------
    p, low, high : (n_variables,)
        The linear term and the bounds.
    start : (n_variables,)
        A point within the bounds. Its sum over each group is the sum that the solution must have.
    split : int
        The first group is the variables before this index, and the second is the rest, if any.
    rescaled : bool
        Whether the model will be the solution divided by its margin, which is half of the second
        group's bias less the first's. The solver then multiplies `tol` by that margin, so that
        `tol` holds in the units of the model.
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

    def take(self, ascending: Indices) -> "Variables":
        """A copy of the variables at these indices."""
        split = int(np.searchsorted(ascending, self.split))
        a, g, low, high, _ = self
        return Variables(a[ascending], g[ascending], low[ascending], high[ascending], split)

    def free(self) -> Indices:
        """The indices of the free variables, which lie strictly between their bounds."""
        return np.flatnonzero((self.a > self.low) & (self.a < self.high))


@dataclass(frozen=True)
class WarmStart:
    """Where a solve ended, for another solve on the same rows to start from.

    Attributes
    ----------
    a : (n_variables,) or None
        The earlier solution, which need not be feasible for the new problem. None starts cold.
        For regression, one coefficient per row will do.
    products, errors : (n_variables,) or None
        Ka, and an estimate of its rounding error. Give them only if K is still the same.
    operator : Operator or None
        K at the precision that the earlier solve needed. It replaces the operator given to `solve`.
    """

    a: Floats | None = None
    products: Floats | None = None
    errors: Floats | None = None
    operator: Operator | None = None


@dataclass(frozen=True)
class Solution:
    """The point at which the solver stopped, which is always feasible, and how good it is.

    Attributes
    ----------
    a, g, errors : (n_variables,)
        The variables, the gradient p - Ka, and an estimate of how far off each entry of g may be.
    biases : tuple of float
        The multiplier of each group's sum. At the optimum g equals it on the free variables.
    violation : float
        The KKT violation m - M of the worst group, or 0 if that is negative.
    rounding : float
        By how much the true violation may exceed `violation`, given `errors`.
    steps : int
        SMO, Newton and interior-point steps together; at least 1.
    convex : bool
        False if K is indefinite. The status "optimal" then means only a stationary point.
    warm_start : WarmStart or None
        The start for a next solve on the same rows: this solution if it is optimal, and else the
        start that this solve was given.
    """

    a: Floats
    g: Floats
    errors: Floats
    biases: tuple[float, ...]
    violation: float
    rounding: float
    status: Status
    steps: int
    convex: bool
    warm_start: WarmStart | None = None
