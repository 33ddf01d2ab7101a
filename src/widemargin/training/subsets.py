"""One SVM fitted to many subsets of the same rows, for their decision values on held-out rows."""

from collections.abc import Sequence
from itertools import compress
from typing import NamedTuple

import numpy as np

from widemargin.core.arena import Arena, new_zeros, with_arena
from widemargin.core.arrays import Array, Floats, Indices, Mask
from widemargin.core.jit import compiled
from widemargin.formulations.base import C_SVC, EPSILON_SVR
from widemargin.operators.levels import NO_FLOATS
from widemargin.operators.low_rank import looks_definite
from widemargin.operators.sources import KernelSource
from widemargin.solvers.qp.problem import OPTIMAL
from widemargin.training.context import FitContext
from widemargin.training.duplicates import DistinctRows, is_support
from widemargin.training.table import SolvedTable, plain_table, solve_table
from widemargin.training.tasks import N_FREE, STATUS, Path, TaskTable

# A fit on all rows pays for itself as a start, given this many subsets that each keep this share.
FEWEST_FOR_FULL_FIT, LEAST_SHARE_KEPT = 20, 0.95


class Subset(NamedTuple):
    """A training set among the rows, and the rows that its model is to predict.

    Attributes
    ----------
    targets : (n_rows,)
        Class numbers, regression targets, or zeros for one class.
    weights : (n_rows,)
        Each row's weight in the problem, for each time that it is in `train`.
    """

    targets: Array
    weights: Floats
    train: Indices
    test: Indices

    def total_weights(self) -> Floats:
        return self.weights * np.bincount(self.train, minlength=len(self.weights))


class HeldOut(NamedTuple):
    """The results of the subsets, at each value on a path.

    Attributes
    ----------
    decision_values : (n_values, all test rows, n_outputs)
        One subset after the other. In the class pair (i, j), i is positive.
    summaries : (n_values, n_subsets, n_outputs, SUMMARY_COLUMNS)
    """

    decision_values: Floats
    summaries: Floats


class SubsetTrainer:
    """Fits subsets of the `n_rows` rows of a source. Without classes, `n_classes` is 1."""

    def __init__(
        self, path: Path, source: KernelSource, n_rows: int, n_classes: int, context: FitContext
    ) -> None:
        self._path, self._source, self._context = path, source, context
        self._rows, self._n_classes = np.arange(n_rows), n_classes
        self._zeros = np.zeros(n_rows, np.intp)
        self._first = source.first_duplicates(np.zeros(n_rows))
        self._has_duplicates = bool((self._first != self._rows).any())

    def held_out(self, subsets: Sequence[Subset], full: Subset | None) -> HeldOut:
        """`full` is the fit on all rows, if the subsets have its targets."""
        least_kept = min(len(subset.train) for subset in subsets) / len(self._rows)
        if full and len(subsets) >= FEWEST_FOR_FULL_FIT and least_kept >= LEAST_SHARE_KEPT:
            return self._from_full_fit(subsets, full)
        return self._results(self._solve(self._table(subsets)), len(subsets))

    def _from_full_fit(self, subsets: Sequence[Subset], full: Subset) -> HeldOut:
        """Refit only the subsets that differ from `full` on a support vector, starting from it."""
        table = self._table([full._replace(test=self._rows)])
        solved = self._solve(table)
        by_row = np.zeros((*solved.coefficients.shape[:2], len(self._rows)))
        by_row[:, :, table.samples] = solved.coefficients
        is_used = is_support(by_row.reshape(-1, len(self._rows)))
        if not looks_definite(solved.operator, is_used.nonzero()[0]):
            return self.held_out(subsets, None)  # the start would choose among stationary points
        is_used = is_used[self._first_duplicates(full.targets)] & (full.weights > 0)
        must_refit = np.array(
            [
                each.weights is not full.weights
                or not with_arena(_has_once_each, each.train, is_used)
                for each in subsets
            ]
        )
        must_refit |= not self._depends_only_on_support(solved)
        values = solved.decision_values[:, np.concatenate([subset.test for subset in subsets])]
        summaries = solved.summaries[:, None].repeat(len(subsets), axis=1)
        if must_refit.any():
            table = self._table(list(compress(subsets, must_refit)))
            table = table._replace(initial=by_row[0].take(table.samples, axis=1))
            is_refitted = must_refit.repeat([len(subset.test) for subset in subsets])
            refitted = self._results(self._solve(table), len(table.bounds))
            values[:, is_refitted], summaries[:, must_refit] = refitted
        return HeldOut(values, summaries)

    def _depends_only_on_support(self, solved: SolvedTable) -> bool:
        """Whether the optimum stays the same when other rows are dropped.

        Under ν it does not, because ν is a share of all the weight. And without a free support
        vector, the intercept is the middle of an interval that any row may bound.
        """
        summaries = solved.summaries
        return (
            self._path.formulation.kind in (C_SVC, EPSILON_SVR)
            and bool((summaries[..., STATUS] == OPTIMAL).all())
            and bool(summaries[..., N_FREE].all())
        )

    def _first_duplicates(self, targets: Array) -> Indices:
        if not self._has_duplicates:
            return self._rows
        # Adding zero turns -0.0 into 0.0, so that equal targets have equal bits.
        return self._source.first_duplicates(targets + 0.0)

    def _table(self, subsets: Sequence[Subset]) -> TaskTable:
        merged, targets = [], None
        for subset in subsets:
            if subset.targets is not targets:
                targets, first = subset.targets, self._first_duplicates(subset.targets)
            codes = subset.targets if self._n_classes > 1 else self._zeros
            merged.append(DistinctRows.merge(first, codes, self._n_classes, subset.total_weights()))
        bounds = np.array([each.bounds for each in merged])
        bounds[1:] += bounds[:-1, -1:].cumsum(axis=0)
        samples = np.concatenate([each.rows for each in merged])
        table = plain_table(bounds, samples, np.concatenate([each.weights for each in merged]))
        by_subset = zip(subsets, merged, strict=True)
        return table._replace(
            targets=NO_FLOATS
            if self._n_classes > 1
            else np.concatenate([subset.targets[each.rows] for subset, each in by_subset]),
            test_bounds=np.cumsum([0, *(len(subset.test) for subset in subsets)]),
            test_samples=np.concatenate([subset.test for subset in subsets]),
        )

    def _solve(self, table: TaskTable) -> SolvedTable:
        return solve_table(table, self._path, self._source, self._rows, self._context)

    def _results(self, solved: SolvedTable, n_subsets: int) -> HeldOut:
        n_values, _, n_columns = solved.summaries.shape
        return HeldOut(
            solved.decision_values, solved.summaries.reshape(n_values, n_subsets, -1, n_columns)
        )


@compiled
def _has_once_each(arena: Arena, rows: Indices, is_wanted: Mask) -> bool:
    """Whether each wanted row is among `rows` exactly once."""
    counts, has_all = new_zeros(arena, len(is_wanted)), True
    for row in rows:
        counts[row] += 1
    for row in range(len(counts)):
        has_all &= counts[row] == 1 or not is_wanted[row]
    return has_all
