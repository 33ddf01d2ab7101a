"""`searchlight`: one cross-validation for each of many sets of columns."""

import itertools
import math
import warnings
from collections.abc import Callable, Sequence
from contextlib import closing
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import scipy.sparse as sp
from sklearn import config_context, get_config
from sklearn.base import is_classifier
from sklearn.metrics import check_scoring
from sklearn.model_selection import check_cv
from sklearn.utils import _safe_indexing, indexable

from widemargin.backends.base import Backend
from widemargin.backends.selection import default_backend
from widemargin.core.arrays import Floats, Indices
from widemargin.core.dask_rows import in_memory
from widemargin.core.progress import progress_bar
from widemargin.core.public import public
from widemargin.core.resources import thread_count
from widemargin.core.threads import parallel_map
from widemargin.estimators.parameters import check_parameters
from widemargin.search.folds import CrossValidationContext, splits_of
from widemargin.search.plan import ENTRIES_PER_TABLE
from widemargin.search.runner import results_by_split
from widemargin.search.stacking import Stacker, can_stack
from widemargin.search.wrappers import innermost

# A batch has at most this many sets, by which their table's setting up has become negligible.
MOST_SETS_PER_BATCH = 24
# A set whose kernel matrix takes more multiply-adds than this is a table of its own, whose splits
# share that matrix.
LARGEST_STACKED_WORK = 2e7
# A task on a cluster has this many batches.
BATCHES_PER_TASK = 16


@public
def searchlight(
    estimator: Any,
    X: Any,
    y: Any,
    column_sets: Any,
    *,
    cv: Any = None,
    groups: Any = None,
    scoring: Any = None,
    n_jobs: int | None = None,
    verbose: int = 0,
) -> Floats:
    """Cross-validate the estimator on each set of X's columns, such as each sphere of voxels.

    Row i of the result is `cross_val_score(estimator, X[:, column_sets[i]], y, ...)`. All sets have
    the same splits, and a fit that fails raises its error. It is fastest for one of our SVMs, alone
    or after scalers, on an array. Where there is a current Dask client, its workers share the sets.

    Parameters
    ----------
    estimator : estimator
    X : array, sparse matrix or data frame of shape (n_samples, n_features)
    y : array of shape (n_samples,)
    column_sets : sequence of arrays, or sparse matrix of shape (n_sets, n_features)
        Each array has column numbers, or is a mask. A matrix's row has the set where it is not 0.
    cv, groups, scoring
        As in `cross_val_score`.
    n_jobs : int or None, default=None
        Threads for one of our SVMs, where None takes its own. Processes for another estimator.
    verbose : int, default=0
        Whether to show a progress bar, with the time left.

    Returns
    -------
    scores : array of shape (n_sets, n_splits)
    """
    X, y, groups = indexable(*in_memory(X, y, groups))
    X = np.asarray(X) if isinstance(X, list | np.matrix) else X
    if len(X.shape) != 2:
        raise ValueError(f"X has shape {X.shape}. Reshape it to (n_samples, n_features).")
    if isinstance(scoring, list | tuple | set | dict):
        raise ValueError("searchlight takes one score. Call it once for each.")
    sets = _ColumnSets(column_sets, X.shape[1])
    splitter = check_cv(cv, y, classifier=is_classifier(estimator))
    splits = list(splits_of(splitter, X, y, groups=groups))
    scorer = check_scoring(estimator, scoring)
    sweep = _Sweep(CrossValidationContext(estimator, X, y, splits, {}, {}, scorer), sets.widest)
    title = f"{len(sets):,} sets × {len(splits)} folds"
    with progress_bar(title, 1, bool(verbose), time_left=True) as report:
        if (backend := default_backend()).has_workers:
            return _on_workers(backend, sweep, sets, partial(report, 0))
        return sweep.run(sets, n_jobs, partial(report, 0))


class _ColumnSets:
    """The caller's sets, checked. They are read a few at a time, and never copied whole."""

    def __init__(self, sets: Any, n_features: int) -> None:
        if sp.issparse(sets) and sets.shape[1:] != (n_features,):
            raise ValueError(
                f"column_sets has shape {sets.shape}, and X has {n_features} columns. "
                "It needs a row for each set, with a column for each of X's."
            )
        if sp.issparse(sets):
            sets = sets if sets.format in ("csr", "lil") else sets.tocsr()
        self._sets: Any = sets if hasattr(sets, "__getitem__") else list(sets)
        self._n_features, step = n_features, 256
        parts = (self[first : first + step] for first in range(0, len(self), step))
        self.widest = max((max(map(len, part)) for part in parts), default=0)

    def __len__(self) -> int:
        return int(self._sets.shape[0]) if sp.issparse(self._sets) else len(self._sets)

    def __getitem__(self, some: slice) -> list[Indices]:
        part = self._sets[some]
        if sp.issparse(part):
            part = sp.csr_array(part, copy=True)
            part.eliminate_zeros()
            part = np.split(part.indices, part.indptr[1:-1])
        return [self._checked(number, each) for number, each in enumerate(part, some.start)]

    def _checked(self, number: int, given: Any) -> Indices:
        columns = np.asarray(given)
        if columns.dtype == np.bool_ and columns.shape == (self._n_features,):
            columns = np.flatnonzero(columns)
        if not columns.size:
            raise ValueError(f"Set {number} of column_sets is empty. Leave it out.")
        if columns.ndim != 1 or columns.dtype.kind not in "iu":
            raise ValueError(
                f"Set {number} of column_sets is {given!r}. Each set must be an array of column "
                f"numbers, or a mask with a value for each of X's {self._n_features} columns."
            )
        if not 0 <= columns.min() <= columns.max() < self._n_features:
            raise ValueError(
                f"Set {number} of column_sets has columns from {columns.min()} to {columns.max()}, "
                f"and X has those from 0 to {self._n_features - 1}."
            )
        return columns.astype(np.intp, copy=False)


class _Sweep:
    """Scores sets of at most `widest` columns: in stacked batches if it can, else one by one."""

    def __init__(self, context: CrossValidationContext, widest: int) -> None:
        if not context.splits:
            raise ValueError("cv gives no splits.")
        self._context, self._stacker, self.batch_size = context, None, 1
        if can_stack(context) and context.n_rows**2 / 2 * widest <= LARGEST_STACKED_WORK:
            check_parameters(innermost(context.estimator)[1])
            self._stacker = Stacker(context)
            # The splits of a batch and its rows both grow with it, and it must stay one table.
            per_set = len(context.splits) * self._stacker.n_copies * context.n_rows
            fitting = math.isqrt(ENTRIES_PER_TABLE // (per_set * context.n_classes))
            self.batch_size = max(1, min(fitting, MOST_SETS_PER_BATCH))

    def run(
        self,
        sets: _ColumnSets | Sequence[Indices],
        n_jobs: int | None,
        report: Callable[[float], None],
    ) -> Floats:
        """Small sets run side by side, and a large one has the threads to itself."""
        scores, n_done = np.empty((len(sets), len(self._context.splits))), itertools.count(1)
        firsts, at_once = range(0, len(sets), self.batch_size), 1
        if self._stacker and len(firsts) > 1:
            own = innermost(self._context.estimator)[1].n_jobs
            at_once, n_jobs = thread_count(own if n_jobs is None else n_jobs), 1
        config = get_config()  # scikit-learn's settings are per thread

        def score_batch(first: int) -> None:
            batch = slice(first, first + self.batch_size)
            with config_context(**config):
                scores[batch] = self._scores(sets[batch], n_jobs)
            report(next(n_done) / len(firsts))

        parallel_map(score_batch, firsts, at_once, stop=lambda: None)
        return scores

    def _scores(self, sets: Sequence[Indices], n_jobs: int | None) -> Floats:
        stacked = self._stacker and self._stacker.stacked(list(sets))
        contexts = [stacked] if stacked else map(self._on_columns, sets)
        results = [each for own in contexts for each in results_by_split(own, own.splits, n_jobs)]
        return np.array([result["test_scores"] for result in results]).reshape(len(sets), -1)

    def _on_columns(self, columns: Indices) -> CrossValidationContext:
        return replace(self._context, X=_safe_indexing(self._context.X, columns, axis=1))


def _on_workers(
    backend: Backend, sweep: _Sweep, sets: _ColumnSets, report: Callable[[float], None]
) -> Floats:
    """Each worker gets X and the sets once, and then ranges of sets to score."""
    step = BATCHES_PER_TASK * sweep.batch_size
    tasks = [(slice(first, first + step),) for first in range(0, len(sets), step)]
    parts: list[Floats] = [sweep.run([], 1, report)] * max(len(tasks), 1)
    with closing(backend.run_tasks(_run_task, (sweep, sets), tasks)) as outcomes:
        for n_done, (number, (scores, messages)) in enumerate(outcomes, 1):
            parts[number] = scores
            for message in messages:
                warnings.warn(message, stacklevel=3)
            report(n_done / len(tasks))
    return np.concatenate(parts)


def _run_task(shared: tuple[_Sweep, _ColumnSets], some: slice) -> tuple[Floats, list[Any]]:
    """The scores of some sets, and the warnings that they gave."""
    sweep, sets = shared
    with warnings.catch_warnings(record=True) as caught:
        scores = sweep.run(sets[some], 1, lambda _: None)
    return scores, [each.message for each in caught]
