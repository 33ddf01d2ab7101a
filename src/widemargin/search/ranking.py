"""One run of recursive feature elimination, on all rows or on one split.

Its steps are made in the compiled loop of `training/elimination.py` as far as that gets. The rest
are ordinary fits, each of which starts from the last, and so is any step that the scorer itself
must judge. Only those fits warn or raise.
"""

from contextlib import suppress
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse as sp
from sklearn.base import clone, is_classifier

from widemargin.backends.selection import uses_device
from widemargin.core.arrays import Array, Floats, Indices, Indices2D, Mask, Matrix
from widemargin.core.jit import compiled
from widemargin.core.resources import cache_bytes
from widemargin.core.threads import for_ranges, parallel_map
from widemargin.data.rows import PASS_WORK_PER_ENTRY
from widemargin.estimators.fitting import stopping_rule
from widemargin.estimators.kernel_table import answers_from
from widemargin.estimators.linear_base import LinearEstimator
from widemargin.estimators.validation import fingerprint, sample_weights
from widemargin.operators.levels import NO_INDICES
from widemargin.search.scores import Truth, common_score
from widemargin.solvers.stopping import Cancellation
from widemargin.training.context import FitContext
from widemargin.training.dropping import EliminationSteps
from widemargin.training.elimination import eliminate, eliminations_at_once, suits_gram_matrix
from widemargin.training.table import Subset, SubsetTable

# The compiled loop keeps at most this many decision values of a split.
MOST_KEPT_VALUES = 2**25


class RankingProblem(NamedTuple):
    """What the runs have in common. X is checked. `sizes` has each step's number of features."""

    svm: Any
    X: Matrix
    y: Array
    fit_params: dict[str, Any]
    sizes: Indices
    verbose: bool
    threads: int

    @property
    def is_compiled(self) -> bool:
        """Whether the steps are to share a Gram matrix. A single drop has nothing to share."""
        svm = self.svm
        if isinstance(svm, LinearEstimator) or uses_device(svm.device) or len(self.sizes) <= 2:
            return False
        n_classes = len(set(self.y.tolist())) if is_classifier(svm) else 0
        return suits_gram_matrix(self.X, n_classes, cache_bytes(svm.cache_size))


class Ranking:
    """The elimination on the rows `train`. With a scorer, each step is scored on the rows `test`.

    Attributes
    ----------
    last_steps : (n_features,)
        The last step that has each feature.
    scores : (n_sizes,)
    """

    def __init__(
        self,
        problem: RankingProblem,
        train: Indices,
        test: Indices = NO_INDICES,
        scorer: Any = None,
    ) -> None:
        self._problem, self._train, self._test, self._scorer = problem, train, test, scorer
        self.last_steps = np.full(problem.sizes[0], len(problem.sizes) - 1, np.intp)
        self.scores = np.full(len(problem.sizes), np.nan)
        self._n_done, self._may_compile = np.zeros(1, np.intp), problem.is_compiled

    def run(self, n_steps: int) -> None:
        """Make this many first steps, unless they have been made."""
        self.run_compiled(n_steps, self._problem.threads, Cancellation())
        if self._scorer:
            self._run_ordinary_fits(np.flatnonzero(np.isnan(self.scores[:n_steps])))
        else:
            self._run_ordinary_fits(np.arange(self._n_done[0], n_steps))

    def run_compiled(self, n_steps: int, threads: int, cancelled: Cancellation) -> None:
        """The part of `run` that any thread may do. It is tried once."""
        if self._may_compile and len(self._train):
            self._may_compile = False
            # For bad labels or weights, or a step without a solution, an ordinary fit raises again.
            with suppress(TypeError, ValueError):
                self._eliminate(n_steps, threads, cancelled)

    def _eliminate(self, n_steps: int, threads: int, cancelled: Cancellation) -> None:
        problem, svm = self._problem, clone(self._problem.svm)
        table, truth = self._table(svm, threads), None
        if self._scorer:
            classes = getattr(svm, "classes_", None)
            truth = Truth.of(problem.y[self._test], None, [len(self._test)], classes)
        n_pairs = max(len(table.labels) * (len(table.labels) - 1) // 2, 1)
        if (self._scorer and not truth) or n_steps * len(self._test) * n_pairs > MOST_KEPT_VALUES:
            return
        f = np.empty((n_steps, len(self._test) * n_pairs))
        steps = EliminationSteps(problem.sizes, self.last_steps, self._n_done, f)
        stopping = replace(stopping_rule(svm), cancelled=cancelled)
        context = FitContext(stopping, cache_bytes(svm.cache_size), bool(svm.shrinking))
        eliminate(problem.X, table, steps, context, self._announce if problem.verbose else None)
        if truth and (n_done := self._n_done[0]):
            self.scores[:n_done] = self._scores_of(svm, truth, f[:n_done].reshape(-1, n_pairs))

    def _table(self, svm: Any, threads: int) -> SubsetTable:
        """The fit on all features. It leaves the classes on `svm`."""
        problem, hyper = self._problem, svm._hyperparameters()
        weights = sample_weights(problem.fit_params.get("sample_weight"), len(self._train))
        targets = svm._targets(problem.y[self._train], weights)
        subset = Subset(self._train, targets, svm._row_weights(targets, weights), self._test)
        svm.gamma_ = 0.0  # the linear kernel is given one, and ignores it
        svm._refuse_unusable(hyper, weights)
        with svm._hold(problem.X, threads=threads) as data:
            source = data.kernel_source(svm._kernel())
        return SubsetTable(source, len(problem.y), svm._labels, [subset], svm._formulation, [hyper])

    def _scores_of(self, svm: Any, truth: Truth, f: Floats) -> Floats:
        """`f` has shape (n_steps * n_tests, n_pairs)."""
        score = common_score(self._scorer, svm)
        assert score is not None
        answers = answers_from(svm, score.method, svm._sign * f)
        return score(truth, answers.reshape(-1, len(self._test), *answers.shape[1:]))[:, 0]

    def _run_ordinary_fits(self, steps: Indices) -> None:
        if not len(steps):
            return
        problem, svm, features = self._problem, None, np.arange(len(self.last_steps))
        X, X_test = problem.X[self._train], problem.X[self._test]
        for step in steps.tolist():
            kept, is_new = (
                np.flatnonzero(self.last_steps[features] >= step),
                step >= self._n_done[0],
            )
            features, X, X_test = features[kept], columns_of(X, kept), columns_of(X_test, kept)
            if is_new:
                self._announce(step)
            svm = _next_svm(problem.svm, svm, X, kept)
            svm.fit(X, problem.y[self._train], **problem.fit_params)
            if self._scorer:
                self.scores[step] = self._scorer(svm, X_test, problem.y[self._test])
            if is_new and step + 1 < len(problem.sizes):
                order = np.argsort(_squared_weights(svm.coef_), kind="stable")
                self.last_steps[features[order[: len(features) - problem.sizes[step + 1]]]] = step

    def _announce(self, step: int) -> None:
        """The line that scikit-learn prints for each fit that leads to a drop."""
        if self._problem.verbose and step + 1 < len(self._problem.sizes):
            print(f"Fitting estimator with {self._problem.sizes[step]} features.")


def start_on_threads(problem: RankingProblem, folds: list[Ranking], whole: Ranking) -> None:
    """Make the compiled steps of the folds side by side, unless they are to be printed in order.

    How many steps `whole` needs depends on their scores. It makes all if a thread is spare.
    """
    if problem.verbose or not problem.is_compiled:
        return
    affordable = eliminations_at_once(problem.X, cache_bytes(problem.svm.cache_size))
    at_once, cancelled = min(problem.threads, len(folds) + 1, affordable), Cancellation()
    rankings = [*folds, whole] if len(folds) % at_once else folds

    def start(ranking: Ranking) -> None:
        n_steps = len(problem.sizes) - (ranking is whole)
        ranking.run_compiled(n_steps, problem.threads // at_once, cancelled)

    parallel_map(start, rankings, at_once, cancelled.set)


def ranks_and_supports(
    rankings: list[Ranking], steps: Indices, threads: int
) -> tuple[Indices, Mask]:
    """`ranking_` and `support_` at these steps, each of shape (n_rankings, n_steps, n_features).

    A feature has rank 1 while it is in use, and 1 more for each step since its last.
    """
    shape = len(rankings), len(steps), len(rankings[0].last_steps)
    ranks, supports = np.empty(shape, np.intp), np.empty(shape, np.bool_)

    def fill_range(first: int, last: int) -> None:
        for at in range(first, last):
            _fill_ranks(rankings[at].last_steps, steps, ranks[at], supports[at].reshape(-1))

    for_ranges(fill_range, len(rankings), PASS_WORK_PER_ENTRY * ranks[0].size, threads)
    return ranks, supports


@compiled
def _fill_ranks(last_steps: Indices, steps: Indices, ranks: Indices2D, supports: Mask) -> None:
    """With thousands of features, writing these is a good part of a cross-validation's work."""
    for row in range(len(steps)):
        step, own_ranks, is_in_use = steps[row], ranks[row], supports[row * len(last_steps) :]
        for feature in range(len(last_steps)):
            own_ranks[feature] = 1 + max(step - last_steps[feature], 0)
            is_in_use[feature] = step <= last_steps[feature]


def columns_of(X: Matrix, ascending: Indices) -> Matrix:
    """X[:, ascending]. NumPy's indexing would give it in the order of columns."""
    return X.take(ascending, axis=1) if isinstance(X, np.ndarray) else X[:, ascending]


def _next_svm(template: Any, last: Any, X: Matrix, kept: Indices) -> Any:
    """The SVM to fit on X, which is the columns `kept` of what `last` was fitted on.

    After a fit that was cut short it starts afresh, or else steps would pool their `max_iter`.
    """
    if last is None or not last.certificate_.optimal:
        svm = clone(template)
        # The ranking has no use for probabilities, and the scorer does not ask for them.
        return svm.set_params(probability=False) if getattr(svm, "probability", False) else svm
    # A warm start is taken only on the same data, so the model must pass as one of X.
    of_rows = fingerprint(X.shape, X, None)[:-1]
    last.warm_start, last._fingerprint = True, (*of_rows, *last._fingerprint[len(of_rows) :])
    if isinstance(last, LinearEstimator):
        last.coef_ = last.coef_[..., kept]
    return last


def _squared_weights(coef: Matrix) -> Floats:
    """Each feature's sum of w^2 over the outputs."""
    squares = coef.multiply(coef) if sp.issparse(coef) else np.atleast_2d(coef) ** 2
    return np.asarray(squares.sum(axis=0)).ravel()
