"""A `Table` of a kernel SVM, whose splits become the subsets of one shared kernel."""

import copy
from typing import Any

import numpy as np

from widemargin.core.arrays import Array, Floats
from widemargin.core.certificate import Certificate
from widemargin.core.resources import cache_bytes
from widemargin.estimators.fitting import recertify_as_stored
from widemargin.estimators.table import FittedTable, Table, has_every_class
from widemargin.estimators.validation import sample_weights
from widemargin.operators.callable import take_samples
from widemargin.operators.levels import NO_INDICES
from widemargin.prediction.probabilities import probabilities
from widemargin.prediction.voting import most_voted, one_vs_rest
from widemargin.solvers.qp.problem import OPTIMAL
from widemargin.training.context import FitContext
from widemargin.training.layout import PLATT_A, PLATT_B, STATUS
from widemargin.training.leaving_out import leaves_few_out, solve_from_full_fit
from widemargin.training.model import merged_certificate
from widemargin.training.table import SolvedTable, Subset, SubsetTable, solve_table

# A table keeps at most this many decision values. Past that its models predict, in batches.
MOST_DECISION_VALUES = 2**25
# A score needs no more than `tol`. On more rows than this, an exact finish would double its cost.
MOST_ROWS_FOR_EXACT_SCORES = 100


class KernelTable(FittedTable):
    """Fits the table. `svm` is a `SupportVectorMachine`, of which it works on a copy."""

    def __init__(self, svm: Any, table: Table) -> None:
        self.table, self._svm = table, copy.copy(svm)
        with self._svm._hold(table.X, threads=table.threads) as data:
            self._data, self._weights = data, sample_weights(table.sample_weight, table.n_labelled)
            self._targets = self._targets_by_split()
            self.splits, self.classes = list(self._targets), getattr(self._svm, "classes_", None)
            if self.splits:
                self._solved = self._solve()

    def _targets_by_split(self) -> dict[int, Array]:
        """The targets of all labelled rows, for each split that has every class of the first y."""
        by_split, y, svm = {}, object(), self._svm
        for number, (train, _, own_y) in enumerate(self.table.splits):
            if own_y is not y:
                y, reader = own_y, copy.copy(svm) if number else svm
                targets, labels = reader._targets(y, self._weights), reader._labels
            if labels == svm._labels and (
                not labels or has_every_class(targets[train], self._weights[train], len(labels))
            ):
                by_split[number] = np.zeros(len(self._weights)) if targets is None else targets
        return by_split

    def _solve(self) -> SolvedTable:
        svm, table, n_rows = self._svm, self.table, self._data.shape[0]
        train = table.splits[self.splits[0]].train
        in_first = np.bincount(train, self._weights[train], n_rows).astype(np.float64)
        svm._resolve_gamma(self._data, in_first)
        source, name = self._data.kernel_source(svm._kernel()), svm._formulation.path_parameter
        source.memo = table.memo
        path = [svm._hyperparameters()._replace(**{name: value}) for value in table.values]
        for hyper in path:
            svm._refuse_unusable(hyper, self._weights)
        n_tests = sum(len(table.splits[number].test) for number in self.splits)
        is_affordable = n_tests * len(path) * len(svm._labels) ** 2 <= 2 * MOST_DECISION_VALUES
        # A lone model of many classes predicts faster, since its pairs share their kernel values.
        is_lone = len(path) * len(self.splits) == 1 and len(svm._labels) > 3
        # Without a zero sum, f depends on the rows' origin, or is more than the kernel expansion.
        self._has_decision_values = is_affordable and not is_lone and svm._formulation.sums_to_zero
        is_calibrated = table.needs_probabilities and svm._calibrates
        groups = source.duplicate_groups(n_rows) if is_calibrated else None
        subsets = [self._subset(number, groups) for number in self.splits]
        tasks = SubsetTable(source, n_rows, svm._labels, subsets, svm._formulation, path)
        context = FitContext(table.stopping(svm), cache_bytes(svm.cache_size), bool(svm.shrinking))
        exactly = not table.is_for_scores or table.n_labelled <= MOST_ROWS_FOR_EXACT_SCORES
        context = context._replace(scratch=table.scratch, finishes_exactly=exactly)
        targets, *others = self._targets.values()
        has_one_y = table.n_labelled == n_rows and all(each is targets for each in others)
        if has_one_y and not is_calibrated and leaves_few_out(tasks):
            full = Subset(np.arange(n_rows), targets, svm._row_weights(targets, self._weights))
            return solve_from_full_fit(tasks, full, context)
        return solve_table(tasks, context)

    def _subset(self, number: int, groups: Any) -> Subset:
        """`groups` is from `duplicate_groups`, if the subset is to be calibrated."""
        (train, test, _), svm, calibration = self.table.splits[number], self._svm, None
        targets, weights = self._targets[number][train], self._weights[train]
        if getattr(svm, "class_weight", None) is not None or len(svm._labels) < 2:
            weights = svm._row_weights(targets, sample_weights(weights, len(train)))
        if groups is not None:
            # As in a clone, each fit draws from its own copy of a `RandomState`.
            own = copy.copy(svm)
            own.random_state = copy.deepcopy(svm.random_state)
            own._row_weights(targets, self._weights[train])
            calibration = own._calibration(groups[train], targets, weights)
        test = test if self._has_decision_values else NO_INDICES
        return Subset(train, targets, weights, test, calibration)

    def estimator(self, value: int, split: int) -> Any:
        svm, (train, _, y) = copy.copy(self._svm), self.table.splits[self.splits[split]]
        setattr(svm, svm._formulation.path_parameter, self.table.values[value])
        weights, shape = self._weights[train], (len(train), *self._data.shape[1:])
        svm._row_weights(self._targets[self.splits[split]][train], weights)
        if svm.kernel == "precomputed":
            shape, svm.n_features_in_ = (len(train), len(train)), len(train)
        model = self._solved.model(value, split)
        svm._set_fitted_attributes(model, shape, lambda support: self._data.take(train[support]))

        def training_data() -> tuple[Any, Any, Floats]:
            own_y = None if y is None else take_samples(y, train)
            return take_samples(self.table.X, train), own_y, weights

        recertify_as_stored(svm, training_data)
        return svm

    def unfinished(self) -> dict[tuple[int, int], Certificate]:
        summaries = self._solved.summaries
        values, splits = np.nonzero((summaries[..., STATUS] != OPTIMAL).any(axis=2))
        tasks = zip(values.tolist(), splits.tolist(), strict=True)
        return {task: merged_certificate(summaries[task], True) for task in tasks}

    def answers(self, method: str) -> Array:
        """The tasks have left their decision values, so most answers need no estimator."""
        f = self._solved.decision_values
        if not self._has_decision_values or method == "predict_log_proba":
            return super().answers(method)
        if self.classes is not None and method == "predict_proba":
            return self._probabilities(f, len(self.classes))
        answers = answers_from(self._svm, method, self._svm._sign * f.reshape(-1, f.shape[2]))
        return answers.reshape(*f.shape[:2], *answers.shape[1:])

    def _probabilities(self, f: Floats, n_classes: int) -> Floats:
        ends = np.cumsum([len(self.table.splits[number].test) for number in self.splits])
        by_value = []
        for values, summaries in zip(f, self._solved.summaries, strict=True):
            by_split = zip(np.split(values, ends[:-1]), summaries, strict=True)
            parts = [
                probabilities(own, each[:, PLATT_A].copy(), each[:, PLATT_B].copy(), n_classes)
                for own, each in by_split
            ]
            by_value.append(np.concatenate(parts))
        return np.array(by_value)


def answers_from(svm: Any, method: str, f: Floats) -> Array:
    """What a classifier's or a regressor's `predict` or `decision_function` makes of f.

    `f` has shape (n_rows, n_pairs or 1), and scikit-learn's signs.
    """
    n_classes = len(svm._labels)
    if n_classes and method == "predict":
        by_scores = svm.break_ties and n_classes > 2
        winners = one_vs_rest(f, n_classes).argmax(1) if by_scores else most_voted(f, n_classes)
        return np.asarray(svm.classes_[winners])
    if n_classes <= 2:
        return f[:, 0]
    return f if svm.decision_function_shape == "ovo" else one_vs_rest(f, n_classes)
