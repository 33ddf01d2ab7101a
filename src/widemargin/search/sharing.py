"""Splits whose SVM sees the same features, and so can share one kernel and one task table.

An SVM on its own sees the same features in every split. Inside a pipeline it sees other ones for
each training set, because the steps before it are fitted on that alone.
"""

import copy
import threading
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse as sp
from sklearn.base import is_classifier

from widemargin.backends.base import TrainingData
from widemargin.backends.selection import uses_device
from widemargin.core.arrays import Array, Floats, Indices
from widemargin.core.certificate import Certificate
from widemargin.core.jit import compiled
from widemargin.estimators.validation import refuse_huge_bounds, sample_weights
from widemargin.operators.levels import NO_INDICES
from widemargin.search.folds import CrossValidationContext, Parameters
from widemargin.search.responses import Responses
from widemargin.search.wrappers import FittedPreprocessing, innermost
from widemargin.solvers.qp.problem import OPTIMAL
from widemargin.training.context import FitContext
from widemargin.training.model import merged_certificate
from widemargin.training.subsets import Subset, SubsetTrainer
from widemargin.training.tasks import STATUS

# A table keeps all its decision values. Ordinary fits predict in batches, and take over from here.
MOST_DECISION_VALUES = 2**25


class CannotShareError(Exception):
    """These splits need ordinary fits."""


def can_share(context: CrossValidationContext, svm: Any) -> bool:
    """Whether held-out decision values from a shared kernel give this SVM its scores."""
    is_wrapped = bool(innermost(context.estimator)[0])
    is_built_in = isinstance(svm.kernel, str) and svm.kernel != "precomputed"
    # A one-class model's values depend on the origin, which the linear kernel moves.
    depends_on_origin = not svm._coefficients_sum_to_zero and svm.kernel in ("linear", "poly")
    is_contradictory = getattr(svm, "break_ties", False) and svm.decision_function_shape == "ovo"
    return (is_built_in or not is_wrapped) and not (
        context.scorer_needs_models
        or uses_device(svm.device)
        or depends_on_origin
        or is_contradictory
    )


class SplitOutcome(NamedTuple):
    """One split at one value on the path. `certificate` is None if the fit was optimal."""

    split: int
    value_number: int
    scores: dict[str, Any]
    certificate: Certificate | None


class SharedFeatures:
    """The rows of some splits as their SVM sees them, for the `n_users` tables that need them.

    The first of them to call `prepare`, on any thread, fills it. The last `release` empties it.
    Inside a pipeline, all the splits must have the same training and test rows.

    Attributes
    ----------
    X
        The caller's rows; or inside a pipeline, the training rows and then the scored ones.
    """

    X: Any
    _preprocessing: FittedPreprocessing | None

    def __init__(self, context: CrossValidationContext, parameters: Parameters, split: int) -> None:
        self._context, self._parameters, self._split = context, parameters, split
        self.n_users, self._lock = 0, threading.Lock()

    def prepare(self, svm: Any) -> None:
        with self._lock:
            if hasattr(self, "X"):
                return
            context, self._preprocessing = self._context, None
            if not innermost(context.estimator)[0]:
                if set(context.fit_params) - {"sample_weight"}:
                    raise CannotShareError
                self.X = context.X
                return
            self._preprocessing = fitted = context.fit_preprocessing(self._parameters, self._split)
            parts = [svm._checked_samples(fitted.X, svm.kernel, reset=True)]
            for rows in context.scored_rows(self._split).values():
                features = fitted.transform(context.side(self._split, rows, {}).X)
                parts.append(svm._checked_samples(features, svm.kernel, reset=False))
            self.X = sp.vstack(parts, "csr") if sp.issparse(parts[0]) else np.vstack(parts)

    def release(self) -> None:
        with self._lock:
            self.n_users -= 1
            if not self.n_users:
                for name in ("X", "_preprocessing"):
                    vars(self).pop(name, None)

    def outcomes(
        self, svm: Any, values: Sequence[float], splits: Sequence[int], context: FitContext
    ) -> Iterator[SplitOutcome]:
        """Fit the path on each split, and score it. The splits must all have the same gamma.

        A split that lacks a class has no outcome: its model would have other `classes_`.
        """
        svm = copy.copy(svm)
        with svm._hold(self.X) as data:
            subsets, full = self._subsets(svm, data, splits)
            n_classes = len(svm.classes_) if is_classifier(svm) else 1
            if not subsets or n_classes != self._context.n_classes:
                return
            source = data.kernel_source(svm._kernel())
            for value in values:
                refuse_huge_bounds(value if svm._path_parameter == "C" else 1.0, full.weights)
                for subset in subsets.values() if svm._may_be_unsolvable(value) else ():
                    svm._refuse_unsolvable(value, source, subset.targets, subset.total_weights())
            n_scored = sum(len(subset.test) for subset in subsets.values())
            if n_scored * len(values) * n_classes**2 / 2 > MOST_DECISION_VALUES:
                raise CannotShareError
            trainer = SubsetTrainer(svm._path(values), source, data.shape[0], n_classes, context)
            is_one_y = all(subset.targets is full.targets for subset in subsets.values())
            held_out = trainer.held_out(list(subsets.values()), full if is_one_y else None)
        for number, (f, summaries) in enumerate(zip(*held_out, strict=True)):
            responses = Responses.of(svm, f, self._in_units_of_y)
            is_optimal = (summaries[..., STATUS] == OPTIMAL).all(axis=1).tolist()
            for at, (split, scores) in enumerate(self._scores(responses, list(subsets))):
                certificate = None if is_optimal[at] else merged_certificate(summaries[at], True)
                yield SplitOutcome(split, number, scores, certificate)

    def _subsets(
        self, svm: Any, data: TrainingData, splits: Sequence[int]
    ) -> tuple[dict[int, Subset], Subset]:
        """The subset of each split that has every class, and that of all rows. It sets gamma."""
        n_rows, y = data.shape[0], object()
        subsets: dict[int, Subset] = {}
        weights = self._sample_weights(n_rows)
        for split in splits:
            if self._context.splits[split].y is not y:
                y, targets = self._context.splits[split].y, self._targets(svm, split, weights)
                full = Subset(
                    targets, svm._row_weights(targets, weights), np.arange(n_rows), NO_INDICES
                )
            subset = Subset(targets, full.weights, *self._positions(split))
            if hasattr(svm, "classes_") and not _has_every_class(
                targets, weights, subset.train, np.zeros(len(svm.classes_))
            ):
                continue
            if not subsets:
                svm._resolve_gamma(
                    data, sample_weights(subset._replace(weights=weights).total_weights(), n_rows)
                )
            if getattr(svm, "class_weight", None) == "balanced":
                in_split = subset._replace(weights=weights).total_weights()
                svm._row_weights(targets, in_split)
                subset = subset._replace(weights=weights * svm.class_weight_[targets])
            subsets[split] = subset
        return subsets, full

    def _sample_weights(self, n_rows: int) -> Floats:
        if self._preprocessing is None:
            return sample_weights(self._context.fit_params.get("sample_weight"), n_rows)
        n_train = len(self._context.splits[self._split].train)
        weights = sample_weights(self._preprocessing.sample_weight, n_train)
        return np.pad(weights, (0, n_rows - n_train))

    def _targets(self, svm: Any, split: int, weights: Floats) -> Array:
        """A number for each row. It sets the SVM's `classes_`."""
        context, (train, _, y) = self._context, self._context.splits[split]
        n_known = len(weights) if self._preprocessing is None else len(train)
        if self._preprocessing is not None:
            y = self._preprocessing.y if split == self._split else context.targets(split, train)
        classes = getattr(svm, "classes_", None)
        targets = svm._targets(y, weights[:n_known])
        if classes is not None and not np.array_equal(classes, svm.classes_):
            raise CannotShareError
        padded = np.zeros(len(weights), np.float64 if targets is None else targets.dtype)
        padded[:n_known] = 0 if targets is None else targets
        return padded

    def _positions(self, split: int) -> tuple[Indices, Indices]:
        """Where in `X` the split's training rows are, and its scored rows."""
        train, test, _ = self._context.splits[split]
        scored = np.concatenate([test, train]) if self._context.return_train_score else test
        if self._preprocessing is None:
            return train, scored
        return np.arange(len(train)), len(train) + np.arange(len(scored))

    def _in_units_of_y(self, predictions: Array) -> Array:
        if self._preprocessing is None:
            return predictions
        return self._preprocessing.inverse_transform_targets(predictions)

    def _scores(
        self, responses: Responses, splits: list[int]
    ) -> Iterator[tuple[int, dict[str, Any]]]:
        """`responses` has the scored rows of these splits, one after the other."""
        context, first = self._context, 0
        for split in splits:
            scores = {}
            for name, rows in context.scored_rows(split).items():
                own = responses.on_rows(slice(first, first + len(rows)))
                scores[name], first = context.score_responses(own, split, rows), first + len(rows)
            yield split, scores


@compiled
def _has_every_class(codes: Indices, weights: Floats, rows: Indices, totals: Floats) -> bool:
    """Whether each class has weight among these rows. `totals` has a zero for each class."""
    for row in rows:
        totals[codes[row]] += weights[row]
    has_all = True
    for total in totals:
        has_all &= total > 0
    return has_all
