"""The data of each cross-validation split, and the scores of fitted models on it."""

import functools
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, TypeAlias

import numpy as np
import scipy.sparse as sp
from sklearn import get_config
from sklearn.base import clone, is_classifier
from sklearn.metrics._scorer import _MultimetricScorer
from sklearn.model_selection import StratifiedKFold
from sklearn.model_selection._validation import _fit_and_score, _score
from sklearn.utils import _safe_indexing, get_tags
from sklearn.utils.metaestimators import _safe_split
from sklearn.utils.validation import _check_method_params, _num_samples

from widemargin.core.arrays import Array, Indices
from widemargin.core.dask_rows import in_memory, is_dask_collection
from widemargin.core.lazy import cached_property
from widemargin.estimators.table import FittedTable, Split
from widemargin.search.scores import CommonScore, Truth, common_score
from widemargin.search.wrappers import FittedPreprocessing

Parameters: TypeAlias = dict[str, Any]
# One cell on one split, in the form that scikit-learn's own searches gather.
CellResult: TypeAlias = dict[str, Any]
# The last stratified folds are kept for the next call, if they list at most this many rows in all.
MOST_REMEMBERED_ROWS = 2**16


class FittedSplits(NamedTuple):
    """A fitted table, seen from outside the pipeline around its SVM. `splits` are the context's."""

    fitted: FittedTable
    splits: list[int]
    preprocessing: FittedPreprocessing | None

    @property
    def n_values(self) -> int:
        return len(self.fitted.table.values)

    def estimator(self, value: int, at: int) -> Any:
        """The whole estimator, fitted at this value of the path on the split `splits[at]`."""
        svm = self.fitted.estimator(value, at)
        return self.preprocessing.around(svm) if self.preprocessing else svm

    def answers(self, method: str) -> Array:
        """As `FittedTable.answers`, for the rows of `CrossValidationContext.scored_rows`."""
        answers = self.fitted.answers(method)
        if self.preprocessing and self.fitted.classes is None:
            return np.array([self.preprocessing.inverse_transform_targets(f) for f in answers])
        return answers


def arguments_in_memory(X: Any, y: Any, params: Parameters) -> tuple[Any, Any, Parameters]:
    """X, y and the `params` that have a value for each row, as `in_memory` gives them."""
    names = [
        name
        for name, value in params.items()
        if is_dask_collection(value) or name.endswith(("groups", "sample_weight"))
    ]
    X, y, *values = in_memory(X, y, *map(params.get, names))
    return X, y, params | dict(zip(names, values, strict=True))


def splits_of(splitter: Any, X: Any, y: Any, **params: Any) -> Iterator[Split]:
    """The splitter's rows as positions that are in range, even if it gives masks or lists."""
    rows = np.arange(_num_samples(X))
    if _has_remembered_folds(splitter, rows, y) and params.get("groups") is None:
        options = splitter.n_splits, splitter.shuffle, splitter.random_state
        folds = _stratified_folds(y.tobytes(), y.dtype.str, *options)
        return (Split(rows[train], rows[test], y) for train, test in folds)
    return (Split(rows[train], rows[test], y) for train, test in splitter.split(X, y, **params))


def _has_remembered_folds(splitter: Any, rows: Indices, y: Any) -> bool:
    """Whether the folds are small and follow from y alone, with no warning of a small class."""
    return (
        type(splitter) is StratifiedKFold
        and (not splitter.shuffle or type(splitter.random_state) is int)
        and type(y) is np.ndarray
        and y.shape == rows.shape
        and y.dtype.kind in "biufU"
        and 0 < len(y) * splitter.n_splits <= MOST_REMEMBERED_ROWS
        and np.unique(y, return_counts=True)[1].min() >= splitter.n_splits
    )


@functools.lru_cache(maxsize=1)
def _stratified_folds(
    y: bytes, dtype: str, n_splits: int, shuffle: bool, seed: int | None
) -> list[tuple[Indices, Indices]]:
    """A loop over sets of columns draws the same folds each time, for longer than it fits them."""
    labels = np.frombuffer(y, dtype)
    return list(StratifiedKFold(n_splits, shuffle=shuffle, random_state=seed).split(labels, labels))


@dataclass(frozen=True)
class SplitSide:
    """The training or the test rows of a split. `params` goes with them, such as weights."""

    X: Any
    y: Any
    params: Parameters


@dataclass(frozen=True)
class CrossValidationContext:
    """What all cells of a search have in common: estimator, data, splits and scorer."""

    estimator: Any
    X: Any
    y: Any
    splits: list[Split]
    fit_params: Parameters
    score_params: Parameters
    scorer: Any = None
    error_score: Any = "raise"
    return_train_score: bool = False
    return_estimator: bool = False

    def on_split(self, split: int) -> "CrossValidationContext":
        return replace(self, splits=[self.splits[split]])

    def with_parameters(self, parameters: Parameters) -> Any:
        return clone(self.estimator).set_params(**clone(parameters, safe=False))

    def side(self, split: int, chosen: Indices, params: Parameters) -> SplitSide:
        """The chosen rows. A precomputed kernel keeps only the columns of the training rows."""
        train, _, y = self.splits[split]
        params = params and _check_method_params(self.X, params=params, indices=chosen)
        if type(self.X) is np.ndarray and not self._is_pairwise:  # scikit-learn's way takes longer
            return SplitSide(self.X[chosen], self.targets(split, chosen), params)
        X, y = _safe_split(self.estimator, self.X, y, chosen, train)
        return SplitSide(X, y, params)

    @cached_property
    def _is_pairwise(self) -> bool:
        return bool(get_tags(self.estimator).input_tags.pairwise)

    def scored_rows(self, split: int) -> dict[str, Indices]:
        """The rows behind "test_scores", and behind "train_scores" if those are wanted."""
        train, test, _ = self.splits[split]
        return {"test_scores": test} | ({"train_scores": train} if self.return_train_score else {})

    def fit_preprocessing(self, parameters: Parameters, split: int) -> FittedPreprocessing:
        """The steps before the innermost estimator, fitted on a split's training rows alone."""
        side = self.side(split, self.splits[split].train, self.fit_params)
        estimator = self.with_parameters(parameters) if parameters else self.estimator
        return FittedPreprocessing(estimator, side.X, side.y, side.params)

    def ordinary_fit(self, parameters: Parameters, split: int, **for_callbacks: Any) -> CellResult:
        """Exactly what `GridSearchCV` does for a cell, failures included."""
        train, test, y = self.splits[split]
        result: CellResult = _fit_and_score(
            clone(self.estimator),
            self.X,
            y,
            scorer=self.scorer,
            train=train,
            test=test,
            verbose=0,
            parameters=parameters,
            fit_params=self.fit_params,
            score_params=self.score_params,
            return_train_score=self.return_train_score,
            return_times=True,
            return_estimator=self.return_estimator,
            error_score=self.error_score,
            **for_callbacks,
        )
        return result

    def score(self, model: Any, side: SplitSide) -> Any:
        return _score(model, side.X, side.y, self.scorer, side.params, self.error_score)

    @cached_property
    def n_rows(self) -> int:
        return int(_num_samples(self.X))

    @cached_property
    def has_one_target(self) -> bool:
        """Whether y is a vector or one column. An SVM of many outputs shares its kernel itself."""
        shape = getattr(self.y, "shape", None)
        is_nested = shape is None and isinstance(self.y, list) and self.y and np.ndim(self.y[0])
        shape = (len(self.y), len(self.y[0])) if is_nested else shape or ()
        return shape[1:] in ((), (1,)) and not sp.issparse(self.y)

    @cached_property
    def n_classes(self) -> int:
        """1 for an estimator without classes."""
        return len(set(np.ravel(self.y).tolist())) if is_classifier(self.estimator) else 1

    def targets(self, split: int, rows: Indices) -> Any:
        y = self.splits[split].y
        return None if y is None else y[rows] if type(y) is np.ndarray else _safe_indexing(y, rows)

    def has_failed(self, result: CellResult) -> bool:
        """Whether an ordinary fit raised, or its scoring did."""
        scores = result.get("test_scores")
        scores = scores.values() if isinstance(scores, dict) else [scores]
        return bool(result.get("fit_error")) or any(s is self.error_score for s in scores)

    def accepts(self, fitted: FittedTable) -> bool:
        """Whether `results` can use this table. If not, its cells get ordinary fits."""
        return True

    @property
    def is_for_scores(self) -> bool:
        return self.scorer is not None and not self.return_estimator

    def needs_probabilities(self, svm: Any) -> bool:
        """Whether anything may ask a fitted SVM for them."""
        scores = self._common_scores(svm)
        methods = [score.method for score in scores.values()]
        return self.return_estimator or not scores or "predict_proba" in methods

    def results(self, fits: FittedSplits, svm: Any) -> list[list[CellResult]]:
        """For each value of the path and each split, what `ordinary_fit` gives, less its times.

        Common scores come from the table's answers. For the rest, the scorer gets a fitted model.
        """
        scored = [self.scored_rows(split) for split in fits.splits]
        common, results = self._scores_at_once(fits, scored, svm), []
        for value in range(fits.n_values):
            known, row = iter(common[value]), []
            for at, (split, sides) in enumerate(zip(fits.splits, scored, strict=True)):
                result: CellResult = {name: next(known) for name in sides}
                if self.return_estimator or None in result.values():
                    self._complete(result, fits.estimator(value, at), split)
                row.append(result)
            results.append(row)
        return results

    def _complete(self, result: CellResult, estimator: Any, split: int) -> None:
        for name, rows in self.scored_rows(split).items():
            if result[name] is None:
                result[name] = self.score(estimator, self.side(split, rows, self.score_params))
        if self.return_estimator:
            result["estimator"] = estimator

    def _common_scores(self, svm: Any) -> dict[str, CommonScore]:
        """Each metric's, by name. It is empty unless all are common."""
        is_several = type(self.scorer) is _MultimetricScorer
        # Under routing, each of several scorers may get metadata of its own.
        is_routed = is_several and self.score_params and get_config()["enable_metadata_routing"]
        if is_routed or set(self.score_params) - {"sample_weight"}:
            return {}
        scorers = self.scorer._scorers if is_several else {"": self.scorer}
        scores = {name: common_score(scorer, svm) for name, scorer in scorers.items()}
        return {n: score for n, score in scores.items() if score} if all(scores.values()) else {}

    def _scores_at_once(
        self, fits: FittedSplits, scored: list[dict[str, Indices]], svm: Any
    ) -> list[list[Any]]:
        """For each value, the score of each side of each split; or None for the scorer to give."""
        sides = [
            (n, rows) for n, own in zip(fits.splits, scored, strict=True) for rows in own.values()
        ]
        scores = self._common_scores(svm)
        if not (scores and (truth := self._truth(sides, fits.fitted.classes))):
            return [[None] * len(sides)] * fits.n_values
        answers = functools.cache(fits.answers)
        by_metric = np.array([score(truth, answers(score.method)) for score in scores.values()])
        is_known = ~np.isnan(by_metric).any(axis=0)
        if "" in scores:
            return list(np.where(is_known, by_metric[0], np.array(None)).tolist())
        cells = zip(by_metric.transpose(1, 2, 0).tolist(), is_known.tolist(), strict=True)
        return [
            [
                dict(zip(scores, own, strict=True)) if ok else None
                for own, ok in zip(*row, strict=True)
            ]
            for row in cells
        ]

    def _truth(self, sides: list[tuple[int, Indices]], classes: Array | None) -> Truth | None:
        y = np.concatenate([self.targets(split, rows) for split, rows in sides])
        if (weights := self.score_params.get("sample_weight")) is not None:
            by_row = np.broadcast_to(weights, self.n_rows)
            weights = by_row[np.concatenate([rows for _, rows in sides])]
        return Truth.of(y, weights, [len(rows) for _, rows in sides], classes)
