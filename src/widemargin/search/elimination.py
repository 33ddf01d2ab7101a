"""`RFE` and `RFECV`: scikit-learn's arguments and attributes, around the runs of `ranking.py`."""

from numbers import Integral
from typing import Any

import numpy as np
from joblib import effective_n_jobs
from sklearn import feature_selection
from sklearn.base import clone, is_classifier
from sklearn.metrics import get_scorer
from sklearn.model_selection import check_cv
from sklearn.utils.validation import validate_data

from widemargin.core.arrays import Array, Indices
from widemargin.core.resources import thread_count
from widemargin.estimators.linear_base import LinearEstimator
from widemargin.estimators.parameters import check_parameters
from widemargin.estimators.table import fits_tables
from widemargin.estimators.validation import feature_matrix
from widemargin.search.faster import faster, holds_our_svm
from widemargin.search.ranking import (
    Ranking,
    RankingProblem,
    columns_of,
    ranks_and_supports,
    start_on_threads,
)
from widemargin.search.scores import common_score


@faster
class RFE(feature_selection.RFE):  # type: ignore[misc]
    """scikit-learn's `RFE`, in which each fit of one of our linear SVMs starts from the last.

    That is `LinearSVC`, `LinearSVR`, or `SVC`, `NuSVC`, `SVR` or `NuSVR` with `kernel="linear"`. On
    few or wide rows, the last four also share one Gram matrix among all steps. Each step is solved
    to the SVM's `tol`. With any other estimator or `importance_getter`, scikit-learn's code runs.

    The parameters and attributes are those of `sklearn.feature_selection.RFE`.
    """

    def fit(self, X: Any, y: Any, *others: Any, **fit_params: Any) -> Any:
        if others or set(fit_params) - {"sample_weight"} or not _ranks_our_svm(self):
            return NotImplemented
        X, y = _validated(self, X, y)
        wanted = 0.5 if self.n_features_to_select is None else self.n_features_to_select
        fewest = wanted if isinstance(wanted, Integral) else int(X.shape[1] * wanted)
        if not (problem := _problem_of(self, X, y, int(fewest), fit_params)):
            return NotImplemented
        _select(self, problem, Ranking(problem, np.arange(len(y))), len(problem.sizes) - 1)
        return self


@faster
class RFECV(feature_selection.RFECV):  # type: ignore[misc]
    """scikit-learn's `RFECV`, with the steps of our `RFE`.

    Where those share a Gram matrix, the folds run on threads, and all steps are scored at once.
    With a scorer that needs probabilities, or one of the user's own, scikit-learn's code runs.

    The parameters and attributes are those of `sklearn.feature_selection.RFECV`.
    """

    def fit(self, X: Any, y: Any, *others: Any, **params: Any) -> Any:
        if others or set(params) - {"groups"} or not _ranks_our_svm(self) or self.n_jobs == 0:
            return NotImplemented
        X, y = _validated(self, X, y)
        problem = _problem_of(self, X, y, int(self.min_features_to_select), {})
        # Ordinary fits go one after another here, and scikit-learn can spread them over processes.
        if not problem or not (problem.is_compiled or effective_n_jobs(self.n_jobs) == 1):
            return NotImplemented
        if not (scorer := _common_scorer(self)):
            return NotImplemented
        # This uses up an iterator of splits, so from here on scikit-learn cannot take over.
        cv = check_cv(self.cv, y, classifier=is_classifier(self.estimator))
        rows, splits = np.arange(len(y)), cv.split(X, y, groups=params.get("groups"))
        folds = [Ranking(problem, rows[train], rows[test], scorer) for train, test in splits]
        if not folds:  # for its error
            return NotImplemented
        _select_by_folds(self, problem, folds)
        return self


def _ranks_our_svm(selector: Any) -> bool:
    """Whether it ranks by the w of an SVM of ours. It raises for a bad parameter of its own."""
    svm = selector.estimator
    if not (fits_tables(svm) and holds_our_svm(svm)) or getattr(selector, "_skl_callbacks", None):
        return False
    check_parameters(selector)
    try:
        check_parameters(svm)
    except ValueError:
        return False
    has_free_w = isinstance(svm, LinearEstimator) or (
        svm.kernel == "linear" and svm._formulation.sums_to_zero
    )
    # Each fit has a progress bar and a time limit of its own.
    is_plain = not svm.verbose and svm.max_time is None
    return has_free_w and is_plain and selector.importance_getter in ("auto", "coef_")


def _validated(selector: Any, X: Any, y: Any) -> tuple[Any, Any]:
    """Make scikit-learn's checks, which also record the number and the names of the features."""
    options = {"accept_sparse": "csr", "ensure_all_finite": False, "multi_output": True}
    X, y = validate_data(selector, X, y, ensure_min_features=2, **options)
    return X, y


def _problem_of(
    selector: Any, X: Any, y: Any, fewest: int, fit_params: dict[str, Any]
) -> RankingProblem | None:
    """None if no feature or every one is to go, or if the SVM would complain of the data."""
    svm, step, n_features = selector.estimator, selector.step, X.shape[1]
    if not (0 < fewest < n_features and y.ndim == 1 and svm._table_plan(*X.shape)):
        return None
    try:
        X = feature_matrix(clone(svm), X, reset=True)
    except ValueError:
        return None
    count = int(max(1, step * n_features)) if step < 1 else int(min(step, n_features))
    sizes = np.append(np.arange(n_features, fewest, -count, dtype=np.intp), fewest)
    threads = max(thread_count(svm.n_jobs), thread_count(getattr(selector, "n_jobs", None) or 1))
    return RankingProblem(svm, X, y, fit_params, sizes, selector.verbose > 0, threads)


def _common_scorer(selector: Any) -> Any:
    """Its scorer, if decision values are enough to give the scores of all steps at once."""
    default = "accuracy" if is_classifier(selector.estimator) else "r2"
    scorer = get_scorer(default if selector.scoring is None else selector.scoring)
    score = common_score(scorer, selector.estimator)
    return scorer if score and score.method != "predict_proba" else None


def _select(selector: Any, problem: RankingProblem, whole: Ranking, step: int) -> None:
    """Select the features of this step, and fit the SVM on them as the user would."""
    whole.run(step)
    [[ranks]], [[support]] = ranks_and_supports([whole], np.array([step], np.intp), 1)
    X = columns_of(problem.X, np.flatnonzero(support))
    selector.estimator_ = clone(problem.svm).fit(X, problem.y, **problem.fit_params)
    selector.n_features_, selector.support_, selector.ranking_ = support.sum(), support, ranks


def _select_by_folds(selector: Any, problem: RankingProblem, folds: list[Ranking]) -> None:
    """Select the step with the best total score; in a tie, the one with the fewest features."""
    whole = Ranking(problem, np.arange(len(problem.y)))
    start_on_threads(problem, folds, whole)
    for fold in folds:
        fold.run(len(problem.sizes))
    steps = np.arange(len(problem.sizes) - 1, -1, -1, dtype=np.intp)
    totals = np.sum([fold.scores for fold in folds], axis=0)
    _select(selector, problem, whole, int(steps[totals[steps].argmax()]))
    selector.cv_results_ = _cv_results(problem, folds, steps)


def _cv_results(problem: RankingProblem, folds: list[Ranking], steps: Indices) -> dict[str, Array]:
    """Each array has these steps along its first axis."""
    scores = np.array([fold.scores[steps] for fold in folds])
    results = {"mean_test_score": scores.mean(axis=0), "std_test_score": scores.std(axis=0)}
    ranks, supports = ranks_and_supports(folds, steps, problem.threads)
    for name, by_fold in (("test_score", scores), ("ranking", ranks), ("support", supports)):
        results |= {f"split{number}_{name}": own for number, own in enumerate(by_fold)}
    return results | {"n_features": problem.sizes[steps]}
