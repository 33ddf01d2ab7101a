"""Shrinking and gradient reconstruction.

Most variables reach a bound early and stay there. Shrinking takes them out of the active set, so
that rounds neither select them nor compute kernel values to update their gradient. It is a guess,
so at the end of each run their gradient is reconstructed, and all variables are tested again.
See Chang and Lin, "LIBSVM: a library for support vector machines", 2011.
"""

import numpy as np

from widemargin.core.arrays import Floats, Indices, Mask
from widemargin.operators.base import Operator
from widemargin.solvers.qp.kkt import Group, near_violation
from widemargin.solvers.qp.options import DEFAULT_OPTIONS, QPOptions
from widemargin.solvers.qp.problem import Variables


def shrinkable(variables: Variables, groups: list[Group], slack: float) -> Mask:
    """The shrinking rule: mark the variables at a bound whose gradient holds them firmly there.

    With b = (m + M) / 2, those are the variables at their lower bound with g < b - slack, and
    those at their upper bound with g > b + slack. Free variables are never shrunk.

    The solver passes slack = (m - M) / 2 of the worst group. For that group this is LIBSVM's rule,
    g < M at the lower bound or g > m at the upper: the variable is in no violating pair.
    """
    return ~near_violation(variables, groups, slack)


class ActiveSet:
    """The variables that have not been shrunk, whose gradient is kept up to date.

    `whole` is all of the problem's variables. After a shrinking, it is stale until
    `reconstruct_gradient`.

    Attributes
    ----------
    rows : (size,)
        The indices of the active variables in `whole`, ascending.
    variables : Variables
        Those variables.
    size : int
        How many are active.
    """

    def __init__(
        self, whole: Variables, operator: Operator, options: QPOptions = DEFAULT_OPTIONS
    ) -> None:
        self._whole = whole
        self._operator = operator
        self._options = options
        self.rows = np.arange(len(whole.a))
        self.variables = whole
        self.size = len(whole.a)
        # For each shrinking: the rows shrunk, the rows kept, and the kept rows' a at the time.
        self._shrinkings: list[tuple[Indices, Indices, Floats]] = []

    def update(self, chosen: Indices, new: Floats) -> float:
        """Set a[chosen] = new, update the active gradient, and return the objective's decrease.

        `chosen` indexes `variables`. With d the change in a, the update is g -= K d, and the
        decrease is d'(g before + g after) / 2.
        """
        a, g = self.variables.a, self.variables.g
        change = new - a[chosen]
        changed = change != 0
        moved, change = chosen[changed], change[changed]
        a[chosen] = new
        if not len(moved):
            return 0.0
        before = g[moved]
        g -= self._operator.matvec(self.rows, self.rows[moved], change)
        return float((change * (before + g[moved])).sum()) / 2

    def shrink(self, groups: list[Group], slack: float) -> bool:
        """Remove the `shrinkable` variables, unless they are too few. Return whether it did."""
        shrunk = shrinkable(self.variables, groups, slack)
        kept = np.flatnonzero(~shrunk)
        if len(kept) > self._options.shrink_threshold * len(shrunk):
            return False
        self._write_back()
        shrunk_rows = self.rows[shrunk]
        self.rows, self.variables = self.rows[kept], self.variables.take(kept)
        self._shrinkings.append((shrunk_rows, self.rows, self.variables.a.copy()))
        self.size = len(kept)
        return True

    def reconstruct_gradient(self) -> None:
        """Gradient reconstruction: bring a and g of `whole` up to date.

        Call it once, at the end of a run. The next run starts with every variable active.

        A shrunk variable's g was right when it was shrunk, so it needs only g -= K d, with d the
        net change of a since then. That takes the place of LIBSVM's G_bar.
        """
        self._write_back()
        for shrunk, kept, a_then in self._shrinkings:
            change = self._whole.a[kept] - a_then
            moved = np.flatnonzero(change)
            self._whole.g[shrunk] -= self._operator.matvec(shrunk, kept[moved], change[moved])

    def _write_back(self) -> None:
        """Copy the active variables into `whole`. Until the first shrinking they are `whole`."""
        if self._shrinkings:
            self._whole.a[self.rows] = self.variables.a
            self._whole.g[self.rows] = self.variables.g
