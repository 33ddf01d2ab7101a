"""`train`: fits a model to a dataset, and scores it on rows that neither fitting nor tuning saw."""

import warnings
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from numbers import Integral
from typing import Any

import numpy as np
from sklearn.base import clone

from widemargin.app.io.options import ReadOptions
from widemargin.app.workflow.dataset import Dataset
from widemargin.app.workflow.encoder import SCALINGS
from widemargin.app.workflow.folds import split_sentence
from widemargin.app.workflow.holding_out import HeldOutFits
from widemargin.app.workflow.importance import leak_warnings
from widemargin.app.workflow.metrics import (
    Evaluation,
    baseline_of,
    checked_metric,
    has_rare_class,
)
from widemargin.app.workflow.model import TableModel
from widemargin.app.workflow.plan import TrainingPlan
from widemargin.app.workflow.schema import PRECOMPUTED_INDEX
from widemargin.app.workflow.targets import (
    CLASSIFICATION,
    ONE_CLASS,
    REGRESSION,
    class_factors,
    task_of,
)
from widemargin.app.workflow.text import telling_words
from widemargin.core.errors import DataError
from widemargin.core.public import public
from widemargin.core.text import counted, listed, quoted
from widemargin.estimators.classifiers import SVC
from widemargin.estimators.linear import LinearSVC, LinearSVR
from widemargin.estimators.outliers import OneClassSVM
from widemargin.estimators.regressors import SVR
from widemargin.kernels.records import KERNELS
from widemargin.search.searchcv import SearchCV

MIN_TRAINING_ROWS = 4
DEFAULT_ONE_CLASS_NU = 0.05
# Weights multiply C, so a mean weight beyond this factor of 1 is worth a warning.
USUAL_WEIGHT_FACTOR = 100


@public
@dataclass(frozen=True)
class Training:
    """The result of `train`.

    Attributes
    ----------
    model : TableModel
        Fitted on all the rows.
    evaluation : Evaluation
        None under `folds=0`.
    importance : dict
        For each column, most important first: how much worse the held-out score gets when it is
        shuffled. Empty for sparse data, or for more than 200 columns.
    search : SearchCV or None
    notes, warnings : list of str
    data : Dataset
    """

    model: TableModel
    evaluation: Evaluation | None
    importance: dict[str, float]
    search: SearchCV | None
    notes: list[str]
    warnings: list[str]
    data: Dataset


def default_estimator(data: Dataset, parameters: Collection[str] = ()) -> Any:
    """RBF, but for text a linear model, unless that lacks one of the `parameters` to be set."""
    estimator, linear = {
        CLASSIFICATION: (SVC(), LinearSVC()),
        REGRESSION: (SVR(), LinearSVR()),
        ONE_CLASS: (OneClassSVM(nu=DEFAULT_ONE_CLASS_NU), None),
    }[data.task]
    if not data.schema.text_positions or "gamma" in parameters:
        return estimator
    if linear is not None and set(parameters) <= set(linear.get_params()):
        return linear
    return estimator.set_params(kernel="linear")


@public
def train(
    data: Dataset,
    estimator: Any = None,
    *,
    tune: bool = False,
    fixed: Collection[str] = (),
    metric: str | None = None,
    threshold: float | str | None = None,
    scale: str = "standard",
    class_weight: Mapping[Any, float] | str | None = None,
    folds: int | None = None,
    test: Any = None,
    options: ReadOptions | None = None,
    seed: int = 0,
    verbose: bool = False,
) -> Training:
    """Impute, encode, scale, tune and fit, and score the result on held-out rows.

    Where there is a current Dask `distributed` client, tuning and kernel fits run on it.

    Parameters
    ----------
    data : Dataset
        From `read_dataset`.
    estimator : estimator, optional
        Any of widemargin's. The default is `SVC()`, `SVR()` or `OneClassSVM(nu=0.05)`. With
        free text it is linear.
    tune : bool
        Whether to search for C or ν, gamma and epsilon, other than those named in `fixed`.
    metric : str, optional
        To tune by and to report. The default is accuracy, balanced accuracy where a class is rare,
        or R².
    threshold : float or "auto", optional
        For two classes. See `TableModel`. "auto" chooses it by the metric, on held-out folds.
    scale : {"standard", "range", "none"}
        Features to mean 0 and variance 1, to [-1, 1], or as they are. All but "none" also
        standardise a regression target, so C and epsilon are in its standard deviations.
    class_weight : dict or "balanced", optional
        A factor on C by label, as the file writes it. A label that is not listed has 1.
    folds : int, optional
        For the score; 0 only fits. The default is 5, of which only one is used for over 5,000
        independent rows. Tuning, thresholds and probabilities always have 5.
    test : path or data frame, optional
        Rows to score on, read with `options`. The default holds out rows of `data`.
    seed : int
        For the splits.
    verbose : bool
        Whether to show progress bars.
    """
    estimator = _prepared_estimator(data, estimator, class_weight, seed, verbose)
    scale = "none" if data.schema.first_index == PRECOMPUTED_INDEX else scale
    _check_arguments(data, estimator, tune, threshold, scale)
    _check_splitting(data, folds, test, needs_splits=tune or threshold == "auto")
    notes = [*data.notes, _task_sentence(data)]
    record = KERNELS.get(str(getattr(estimator, "kernel", None)))
    if record and record.takes_counts and scale == "standard":
        scale = "none"
        notes.append(f"Nothing is standardised: the {record.name} kernel takes values as they are.")
    if metric is None and data.labels and data.y is not None and has_rare_class(data.y):
        metric = "balanced-accuracy"
        notes.append("A class is rare, so the metric is balanced accuracy; --metric changes that.")
    metric = checked_metric(metric, data.task, len(data.labels))
    plan = TrainingPlan(
        data, estimator, scale, metric, tune, frozenset(fixed), threshold, seed, verbose
    )
    with warnings.catch_warnings(record=True, action="always") as caught:
        fits = HeldOutFits(plan)
        if test is None:
            model, search = fits.fit_with_folds(folds)
        else:
            model, search = fits.fit_with_test_file(test, options, notes)
    has_own_folds = test is None and folds != 0
    messages = [
        *(dict(data.warnings).values() if has_own_folds or tune else ()),
        *leak_warnings(data, seed),
        *_weight_warnings(data),
        *dict.fromkeys(str(each.message) for each in caught),
    ]
    baseline = baseline_of(estimator, np.zeros(0) if data.y is None else data.y, data.weights)
    evaluation, importance = fits.evaluation(baseline), fits.importance()
    model.summary = {
        **({"evaluation": evaluation.as_dict()} if evaluation else {}),
        **({"split": split_sentence(data.schema)} if has_own_folds else {}),
        "trivial": baseline,
        "importance": importance,
        "words": _telling_words(model),
        "notes": notes,
        "warnings": messages,
    }
    return Training(model, evaluation, importance, search, notes, messages, data)


def _prepared_estimator(
    data: Dataset, estimator: Any, class_weight: Any, seed: int, verbose: bool
) -> Any:
    """A copy of the estimator, or the default one, with the parameters that `train` decides."""
    estimator = clone(default_estimator(data) if estimator is None else estimator)
    estimator.set_params(verbose=verbose)
    if getattr(estimator, "random_state", 0) is None:
        estimator.set_params(random_state=seed)
    if data.schema.first_index == PRECOMPUTED_INDEX:
        estimator.set_params(kernel="precomputed")
    if class_weight is not None:
        if not data.labels:
            raise ValueError("--class-weight is for classes. To weight rows, use --weight.")
        estimator.set_params(class_weight=class_factors(class_weight, data.labels))
    return estimator


def _weight_warnings(data: Dataset) -> list[str]:
    mean = 1.0 if data.weights is None else float(data.weights[data.weights > 0].mean())
    if 1 / USUAL_WEIGHT_FACTOR < mean < USUAL_WEIGHT_FACTOR:
        return []
    return [
        f"The weights multiply C, and their mean is {mean:.3g}. If only their ratios matter, "
        f"divide C by that, as in -C {1 / mean:.2g}."
    ]


def _telling_words(model: TableModel) -> dict[str, list[str]]:
    svm = model.machine
    is_svm = hasattr(svm, "support_") or isinstance(svm, LinearSVC | LinearSVR)
    if not (model.schema.text_positions and is_svm) or model.task == ONE_CLASS:
        return {}
    words = np.concatenate(
        [each.get_feature_names_out() for each in model.estimator[0].vectorisers_]
    )
    return telling_words(svm, words, model.labels)


def _task_sentence(data: Dataset) -> str:
    features = counted(data.schema.width, "column")
    target = quoted(data.schema.target)
    if data.task == ONE_CLASS:
        return f"One-class training on {features}."
    if data.task == REGRESSION:
        return f"Regression of {target} on {features}; --task changes that."
    classes = f"{len(data.labels)} classes: {listed(data.labels)}"
    positive = f" The positive one is {quoted(data.labels[1])}." if len(data.labels) == 2 else ""
    return f"Classification of {target} from {features}; {classes}.{positive}"


def _check_arguments(data: Dataset, estimator: Any, tune: bool, threshold: Any, scale: str) -> None:
    """Raise, before any fit, if the arguments of `train` do not suit the data or each other."""
    task = task_of(estimator)
    if task != data.task:
        raise ValueError(
            f"{type(estimator).__name__} is for {task}, and the data was read for {data.task}."
        )
    if tune and task == ONE_CLASS:
        raise ValueError(
            "Tuning needs labels to score by, and one-class data has none. Set nu and gamma."
        )
    if threshold is not None and len(data.labels) != 2:
        raise ValueError("A threshold is for two classes.")
    if threshold not in (None, "auto") and (
        isinstance(threshold, str) or not np.isfinite(threshold)
    ):
        raise ValueError('The threshold must be a number or "auto".')
    if scale not in SCALINGS:
        raise ValueError(f"scale must be one of {', '.join(SCALINGS)}.")
    if (
        getattr(estimator, "kernel", "") == "precomputed"
        and data.schema.first_index != PRECOMPUTED_INDEX
    ):
        raise DataError(
            "A precomputed kernel needs a square LIBSVM file with rows 0:1, 0:2 and so on."
        )


def _check_splitting(data: Dataset, folds: int | None, test: Any, needs_splits: bool) -> None:
    if folds is not None and not (isinstance(folds, Integral) and (folds == 0 or folds > 1)):
        raise ValueError("--folds must be 2 or more, or 0 to fit without scoring.")
    if folds is not None and test is not None:
        raise ValueError("--test and --folds are two ways to score. Pass one of them.")
    if folds == 0 and not needs_splits:
        return
    counts = np.bincount(data.y) if data.labels and data.y is not None else np.array([2, 2])
    if data.X.shape[0] < MIN_TRAINING_ROWS or np.count_nonzero(counts > 1) < 2:
        raise DataError(
            f"Scoring on held-out rows needs at least {MIN_TRAINING_ROWS} rows, and for "
            "classification two classes with two rows each. Add rows, or check the --target."
        )
