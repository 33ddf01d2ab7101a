"""`train`: fits a model to a dataset, and scores it on rows that neither fitting nor tuning saw."""

import warnings
from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from sklearn.base import clone

from widemargin.app.io.options import ReadOptions
from widemargin.app.workflow.alerts import (
    missed_label_warnings,
    missed_target_warnings,
    split_warnings,
    unscored_alert,
    weight_warnings,
)
from widemargin.app.workflow.arguments import check_arguments, check_interval, check_splitting
from widemargin.app.workflow.copies import find_copies
from widemargin.app.workflow.dataset import Dataset
from widemargin.app.workflow.defaults import (
    RARE_CLASS_RATIO,
    UNEVEN_CLASS_RATIO,
    class_imbalance,
    default_estimator,
    linear_rival,
    serving_rare_classes,
    tuning_without_labels,
)
from widemargin.app.workflow.description import description_lines
from widemargin.app.workflow.effects import default_background
from widemargin.app.workflow.facts import describe
from widemargin.app.workflow.folds import split_sentence
from widemargin.app.workflow.holding_out import HeldOutFits
from widemargin.app.workflow.importance import leak_warnings
from widemargin.app.workflow.metrics import (
    Evaluation,
    baseline_of,
    checked_metric,
)
from widemargin.app.workflow.model import TableModel
from widemargin.app.workflow.outputs import naming_outputs
from widemargin.app.workflow.plan import TrainingPlan
from widemargin.app.workflow.schema import PRECOMPUTED_INDEX
from widemargin.app.workflow.targets import (
    CLASSIFIER_TASKS,
    MULTI_LABEL,
    ONE_CLASS,
    REGRESSION,
    class_factors,
    label_factors,
)
from widemargin.app.workflow.text import telling_words, telling_words_of_outputs
from widemargin.app.workflow.tuning import Choices
from widemargin.core.errors import DataError
from widemargin.core.public import public
from widemargin.core.text import counted, listed, quoted
from widemargin.estimators.linear import LinearSVC, LinearSVR
from widemargin.kernels.records import KERNELS
from widemargin.search.searchcv import SearchCV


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
        Of those that tuning ran, the one that found the model.
    notes, warnings : list of str
    data : Dataset
    alert : str or None
        If the model is no better than a constant, the sentence that says so. Check this first: the
        certificate shows only that the fit solved its problem.
    """

    model: TableModel
    evaluation: Evaluation | None
    importance: dict[str, float]
    search: SearchCV | None
    notes: list[str]
    warnings: list[str]
    data: Dataset
    alert: str | None = None

    def __str__(self) -> str:
        return "\n".join(description_lines(describe(self.model)))


@public
def train(
    data: Dataset,
    estimator: Any = None,
    *,
    tune: bool = False,
    fixed: Collection[str] = (),
    metric: str | None = None,
    threshold: float | str | None = None,
    interval: float | None = None,
    scale: str = "standard",
    class_weight: Mapping[Any, float] | str | None = None,
    copies: str = "auto",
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
    estimator : estimator or dict, optional
        Any of widemargin's. The default is `SVC()`, `SVR()` or `OneClassSVM(nu=0.05)`. With
        free text it is linear. A dict has parameters for the default, which tuning leaves alone.
    tune : bool
        Whether to search for C or ν, gamma, epsilon and class weights, other than those named in
        `fixed`. Unless you give an estimator or a kernel, a linear model competes too. For one
        class it chooses gamma, and held-out folds place the boundary.
    metric : str, optional
        To tune by and to report. The default is accuracy, balanced accuracy where a class is rare,
        micro F1 for a multi-label model, or R².
    threshold : float or "auto", optional
        For two classes. See `TableModel`. "auto" chooses it by the metric, on held-out folds.
    interval : float, optional
        For a regression: the share of new rows, such as 0.9, that `predict_interval` is to cover.
    scale : {"standard", "range", "none"}
        Features to mean 0 and variance 1, to [-1, 1], or as they are. All but "none" also
        standardise a regression target, so C and epsilon are in its standard deviations.
    class_weight : dict, "balanced" or "none", optional
        A factor on C by label, as the file writes it. A label that is not listed has 1. If neither
        this nor the estimator has any, and the metric counts a rare class as much as the others,
        the weights are balanced and the boundary is placed on held-out folds. For a multi-label
        model, a factor is for the rows that have that label.
    copies : {"auto", "together", "apart"}
        Whether rows with equal features stay on one side of every split. Under "auto" they do,
        unless the features take so few values that new rows will repeat the known ones.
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
    fixed = frozenset([*fixed, *(estimator if isinstance(estimator, Mapping) else ())])
    may_be_linear = estimator is None or isinstance(estimator, Mapping)
    estimator = _prepared_estimator(data, estimator, class_weight, seed, verbose)
    scale = "none" if data.schema.first_index == PRECOMPUTED_INDEX else scale
    check_arguments(data, estimator, threshold, scale)
    check_interval(data, interval)
    repeats = find_copies(data, getattr(estimator, "kernel", None), copies)
    check_splitting(data, repeats, folds, test, tune or threshold == "auto" or bool(interval))
    notes = [*data.notes, _task_sentence(data)]
    record = KERNELS.get(str(getattr(estimator, "kernel", None)))
    if record and record.takes_counts and scale == "standard":
        scale = "none"
        notes.append(f"Nothing is standardised: the {record.name} kernel takes values as they are.")
    if metric is None and data.labels and class_imbalance(data) > RARE_CLASS_RATIO:
        metric = "balanced-accuracy"
        notes.append("A class is rare, so the metric is balanced accuracy; --metric changes that.")
    metric = checked_metric(metric, data.task, len(data.labels), bool(data.schema.outputs))
    plan = TrainingPlan(
        data, estimator, scale, metric, None, threshold, False, repeats, seed, verbose, interval
    )
    has_weights = class_weight is not None or getattr(estimator, "class_weight", None) is not None
    may_weigh = data.task in CLASSIFIER_TASKS and not has_weights and "class_weight" not in fixed
    plan = serving_rare_classes(plan, notes) if may_weigh else plan
    if tune:
        rival = linear_rival(plan, fixed) if may_be_linear and data.y is not None else None
        # A shift does the work of other weights, and is reliable only from balanced ones.
        is_uneven = class_imbalance(data) > UNEVEN_CLASS_RATIO and not plan.shifts_boundary
        plan = replace(plan, choices=Choices(fixed, rival, may_weigh and is_uneven))
    if tune and data.task == ONE_CLASS:
        plan = tuning_without_labels(plan, fixed, notes)
    try:
        return _carried_out(plan, folds, test, options, notes)
    except ValueError as error:
        if data.schema.outputs and not isinstance(error, DataError):
            error.args = (naming_outputs(str(error), data.schema),)
        raise


def _carried_out(
    plan: TrainingPlan, folds: int | None, test: Any, options: ReadOptions | None, notes: list[str]
) -> Training:
    """Fit and score, and write the model's summary."""
    data, has_own_folds = plan.data, test is None and folds != 0
    with warnings.catch_warnings(record=True, action="always") as caught:
        fits = HeldOutFits(plan)
        if test is None:
            model, tuning = fits.fit_with_folds(folds)
        else:
            model, tuning = fits.fit_with_test_file(test, options, notes)
    if tuning:
        notes += [plan.copies.sentence()] if plan.copies.n_repeats and not has_own_folds else []
        notes += tuning.notes
    baseline = baseline_of(plan.estimator, np.zeros(0) if data.y is None else data.y, data.weights)
    evaluation, importance = fits.evaluation(baseline), fits.importance()
    messages = [
        *(split_warnings(data, plan.copies.ties) if has_own_folds or tuning else ()),
        *leak_warnings(data, plan.copies.ties, plan.seed),
        *weight_warnings(data),
        *dict.fromkeys(naming_outputs(str(each.message), data.schema) for each in caught),
        *missed_label_warnings(evaluation),
        *missed_target_warnings(evaluation),
    ]
    alert = evaluation.alert if evaluation else unscored_alert(plan, model)
    how_split = f"{split_sentence(data.schema)} {plan.copies.sentence()}".strip()
    model.summary = {
        **({"alert": alert} if alert else {}),
        **({"evaluation": evaluation.as_dict()} if evaluation else {}),
        **({"split": how_split} if has_own_folds else {}),
        "trivial": baseline,
        "importance": importance,
        "words": _telling_words(model),
        "notes": notes,
        "warnings": messages,
    }
    model.background = default_background(model, data.X, data.weights, plan.seed)
    search = tuning.search if tuning else None
    return Training(model, evaluation, importance, search, notes, messages, data, alert)


def _prepared_estimator(
    data: Dataset, estimator: Any, class_weight: Any, seed: int, verbose: bool
) -> Any:
    """A copy of the estimator, or the default one, with the parameters that `train` decides."""
    if estimator is None or isinstance(estimator, Mapping):
        estimator = default_estimator(data, estimator or ()).set_params(**estimator or {})
    estimator = clone(estimator).set_params(verbose=verbose)
    if getattr(estimator, "random_state", 0) is None:
        estimator.set_params(random_state=seed)
    if data.schema.first_index == PRECOMPUTED_INDEX:
        estimator.set_params(kernel="precomputed")
    if class_weight is not None:
        estimator.set_params(class_weight=_class_weight_of(data, class_weight))
    return estimator


def _class_weight_of(data: Dataset, class_weight: Any) -> Any:
    if data.task not in CLASSIFIER_TASKS:
        raise ValueError("--class-weight is for classes. To weight rows, use --weight.")
    if class_weight == "none":
        return None
    if data.task == MULTI_LABEL:
        return label_factors(class_weight, data.schema.output_names)
    return class_factors(class_weight, data.labels)


def _telling_words(model: TableModel) -> dict[str, list[str]]:
    svm = model.machine
    is_svm = hasattr(svm, "support_") or isinstance(svm, LinearSVC | LinearSVR)
    if not (model.schema.text_positions and is_svm) or model.task == ONE_CLASS:
        return {}
    words = np.concatenate(
        [each.get_feature_names_out() for each in model.estimator[0].vectorisers_]
    )
    if model.schema.outputs:
        return telling_words_of_outputs(svm, words, model.schema.output_names)
    return telling_words(svm, words, model.labels)


def _task_sentence(data: Dataset) -> str:
    features = counted(data.schema.width, "column")
    target, outputs = listed(data.schema.target_names), data.schema.output_names
    if data.task == ONE_CLASS:
        return f"One-class training on {features}."
    if data.task == MULTI_LABEL:
        return (
            f"Multi-label classification from {features}; {len(outputs)} labels: {listed(outputs)}."
        )
    if data.task == REGRESSION:
        return f"Regression of {target} on {features}; --task changes that."
    classes = f"{len(data.labels)} classes: {listed(data.labels)}"
    positive = f" The positive one is {quoted(data.labels[1])}." if len(data.labels) == 2 else ""
    return f"Classification of {target} from {features}; {classes}.{positive}"
