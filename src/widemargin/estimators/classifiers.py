"""The kernel classifiers."""

from collections.abc import Callable
from typing import Any, ClassVar

import numpy as np
from sklearn.base import ClassifierMixin
from sklearn.exceptions import NotFittedError
from sklearn.utils import check_random_state
from sklearn.utils._param_validation import Hidden, StrOptions
from sklearn.utils.metaestimators import available_if
from sklearn.utils.validation import _num_samples

from widemargin.core.arrays import Array, Floats, Indices
from widemargin.core.public import public
from widemargin.estimators.base import row_wise
from widemargin.estimators.budget import BUDGET_CONSTRAINTS, budget_of
from widemargin.estimators.class_order import (
    file_order,
    one_vs_one_in_order,
    pairs_in_order,
    sorting_order,
)
from widemargin.estimators.fitting import FRACTION, POSITIVE_OR_INFINITE
from widemargin.estimators.labels import class_weights, encode_labels, target_vector
from widemargin.estimators.scoring import ScoreMixin
from widemargin.estimators.subclassing import counts_as_scikit_learns
from widemargin.estimators.svm import SupportVectorMachine
from widemargin.estimators.table import TablePlan
from widemargin.formulations.records import C_SVC, NU_SVC
from widemargin.operators.callable import KernelFunction
from widemargin.operators.sources import KernelSource
from widemargin.prediction.decision import DecisionFunction
from widemargin.prediction.probabilities import probabilities
from widemargin.prediction.voting import one_vs_rest
from widemargin.training.budget import budgeted_classifier
from widemargin.training.calibration import Calibration, LabelledClasses, plan_calibration
from widemargin.training.context import FitContext
from widemargin.training.model import KernelModel


class KernelClassifier(ScoreMixin, ClassifierMixin, SupportVectorMachine):  # type: ignore[misc]
    """A binary SVM for each pair of classes, which vote."""

    _parameter_constraints: ClassVar[dict[str, list[Any]]] = {
        **SupportVectorMachine._parameter_constraints,
        "class_weight": [StrOptions({"balanced"}), dict, None],
        "decision_function_shape": [StrOptions({"ovr", "ovo"})],
        "break_ties": ["boolean"],
        # From version 1.9, scikit-learn's default is "deprecated", which means False.
        "probability": ["boolean", Hidden(StrOptions({"deprecated"}))],
        "random_state": ["random_state"],
    }
    _derived_attributes = (*SupportVectorMachine._derived_attributes, "_file_decision")
    # For an imported model, the decision function whose pairs vote as those of its file do.
    _file_decision: DecisionFunction | None = None

    def _restore(self, extras: dict[str, Any]) -> None:
        if (order := sorting_order(self)) is not None:
            self.class_order_ = np.argsort(order)[file_order(self)]
            self.__dict__.update(one_vs_one_in_order(self.__dict__, order))
        super()._restore(extras)
        if hasattr(self, "class_order_") and len(self.classes_) > 1:
            voting = self._file_decision = self._decision.rearranged(
                *pairs_in_order(self.class_order_)
            )
            # In LIBSVM, f = 0 is a vote for a pair's second class, as it is here for two classes.
            # An intercept that is lower by its last bit changes that vote and no other.
            if len(self.classes_) > 2:
                voting.intercepts = np.nextafter(voting.intercepts, -np.inf)

    def _targets(self, y: Any, weights: Floats) -> Indices:
        for of_import in ("class_order_", "_file_decision"):
            self.__dict__.pop(of_import, None)
        self.classes_, codes = encode_labels(target_vector(self, y, len(weights)))
        return codes

    def _row_weights(self, targets: Indices, weights: Floats) -> Floats:
        self.class_weight_ = class_weights(self.class_weight, self.classes_, targets, weights)
        return weights if self.class_weight is None else weights * self.class_weight_[targets]

    @property
    def _calibrates(self) -> bool:
        return bool(self.probability) and self.probability != "deprecated"

    @property
    def _sign(self) -> float:
        """A pair's first class is positive in LIBSVM. Of only two, scikit-learn has the second."""
        return -1.0 if len(self.classes_) == 2 else 1.0

    @property
    def _labels(self) -> list[Any]:
        return list(self.classes_.tolist())

    def _calibration(self, groups: Indices, targets: Indices, weights: Floats) -> Calibration:
        classes = LabelledClasses(targets, self._labels, weights)
        random = check_random_state(self.random_state)
        return plan_calibration(groups, classes, self.class_weight_, random)

    def _table_plan(self, n_rows: int, n_features: int) -> TablePlan | None:
        cannot_predict = self.break_ties and self.decision_function_shape == "ovo"
        return None if cannot_predict else super()._table_plan(n_rows, n_features)

    def _set_fitted_attributes(
        self, model: KernelModel, shape: tuple[int, ...], take: Callable[[Indices], Any]
    ) -> None:
        super()._set_fitted_attributes(model, shape, take)
        sigmoids = model.sigmoids.T.copy() if self._calibrates else np.empty((2, 0))
        self.probA_, self.probB_ = sigmoids[0], sigmoids[1]

    def _has_probabilities(self) -> bool:
        if not self._calibrates:
            raise AttributeError("predict_proba is not available when probability=False")
        return True

    @available_if(_has_probabilities)  # type: ignore[untyped-decorator]
    @row_wise
    def predict_proba(self, X: Any) -> Floats:
        """Calibrated probabilities, a column per class.

        Near the boundary, and under class weights, the most probable class may not be `predict`'s.
        """
        expansion, X, threads = self._prepare_prediction(X)
        if not len(self.probA_):
            raise NotFittedError(
                "predict_proba is not available when fitted with probability=False. Fit again."
            )
        return expansion.mapped(X, lambda f: self._probabilities(f, threads), threads)

    def _probabilities(self, f: Floats, threads: int) -> Floats:
        slopes, offsets, n_classes = self._sign * self.probA_, self.probB_, len(self.classes_)
        if not hasattr(self, "class_order_"):
            return probabilities(f, slopes, offsets, n_classes, threads)
        # The coupling stops short of its limit, at a point that depends on the order of classes.
        pairs, signs = pairs_in_order(self.class_order_)
        slopes, offsets = signs * slopes[pairs], signs * offsets[pairs]
        in_file_order = probabilities(f[:, pairs], slopes, offsets, n_classes, threads)
        return in_file_order[:, np.argsort(self.class_order_)]

    @available_if(_has_probabilities)  # type: ignore[untyped-decorator]
    @row_wise
    def predict_log_proba(self, X: Any) -> Floats:
        """The logarithm of `predict_proba`."""
        return np.asarray(np.log(self.predict_proba(X)))

    @row_wise
    def decision_function(self, X: Any) -> Floats:
        """f(x) for two classes, where f >= 0 means `classes_[1]`.

        For more, a column per class, or under `decision_function_shape="ovo"` per pair (i, j),
        where f >= 0 means class i. Each f is within `tol` of its float64 value, and has its sign.
        """
        expansion, X, threads = self._prepare_prediction(X)
        n_classes = len(self.classes_)
        if n_classes == 2:
            return expansion.values(X, threads)[:, 0]
        if n_classes == 1:
            return np.zeros((_num_samples(X), 0))
        if self.decision_function_shape == "ovo":
            return expansion.values(X, threads)
        return expansion.mapped(X, lambda f: one_vs_rest(f, n_classes, threads), threads)

    @row_wise
    def predict(self, X: Any) -> Array:
        """The class with the most votes.

        Unless `break_ties`, a tie goes to the first class, or to the first in an imported file.
        """
        if self.break_ties and self.decision_function_shape == "ovo":
            raise ValueError("break_ties must be False when decision_function_shape is 'ovo'")
        by_scores = self.break_ties and len(getattr(self, "classes_", ())) > 2
        voting = None if by_scores else self._file_decision
        expansion, X, threads = self._prepare_prediction(X, voting)
        n_classes = len(self.classes_)
        if n_classes == 1:  # LIBSVM writes such a model for data of one class
            winners = np.zeros(_num_samples(X), np.intp)
        elif by_scores:
            winners = expansion.mapped(
                X, lambda f: one_vs_rest(f, n_classes, threads).argmax(axis=1), threads
            )
        else:
            winners = expansion.classify(X, n_classes, threads)
        classes = self.classes_ if voting is None else self.classes_[self.class_order_]
        return classes.take(winners)


@public
@counts_as_scikit_learns
class SVC(KernelClassifier):
    """Support vector classification: min |w|^2 / 2 + C sum(slack), for each pair of classes.

    Parameters
    ----------
    C : float, default=1.0
        The penalty on slack. Larger values fit the training data more closely. `float("inf")`
        allows none: it is the hard margin, and raises `NotSeparableError` where there is none.
    kernel : str or callable, default="rbf"
        "linear", "poly", "rbf", "laplacian", "sigmoid", "cosine", "tanimoto", "chi2",
        "intersection" or "precomputed"; a `KernelSum` or `KernelProduct`; or a function of two
        sequences of samples, of any type, that returns their kernel matrix.
    degree : int, default=3
        The power in "poly": (gamma x.z + coef0) ** degree.
    gamma : {"scale", "auto"} or float, default="scale"
        "scale" is 1 / (n_features * X.var()), under the sample weights. "auto" is 1 / n_features.
        For "chi2", "scale" is 1 over the mean sum of a row.
    coef0 : float, default=0.0
        The constant in "poly" and "sigmoid".
    shrinking : bool, default=True
        Whether to leave rows far from the margin out of most steps. The optimum is the same.
    probability : bool, default=False
        Whether to calibrate `predict_proba`, by Platt scaling on five folds.
    tol : float, default=1e-3
        The largest KKT violation to accept, in float64 and in the units of `decision_function`.
    cache_size : float or None, default=None
        The cap on all kernel memory, in MB. None is a quarter of the memory, at most 2 GB.
    class_weight : dict, "balanced" or None, default=None
        Factors on C by class. "balanced" gives each class the same total weight.
    verbose : bool, default=False
        Whether to show a progress bar on standard error.
    max_iter : int, default=-1
        The most solver steps for each class pair. -1 is no limit.
    decision_function_shape : {"ovr", "ovo"}, default="ovr"
        For more than two classes, whether `decision_function` has a column per class or per pair.
    break_ties : bool, default=False
        Whether `predict` breaks tied votes by the decision values.
    random_state : int, RandomState or None, default=None
        Draws the folds for `probability`, and the rows for `budget`. Nothing else is random.
    n_jobs : int or None, default=None
        Threads for fitting and predicting. None or -1 is every core that this process may use.
        The model does not depend on it.
    max_time : float or None, default=None
        Seconds after which the solver stops, warns and leaves its best model so far.
    warm_start : bool, default=False
        Whether a refit starts from the last solution, if X has the same rows, or those and then
        new ones. Other rows start afresh.
    device : str or None, default=None
        "cuda" or "cuda:N" fits and predicts on a GPU, through PyTorch. "torch-cpu" runs that same
        code without one. None and "cpu" are the usual path.
    budget : int or None, default=None
        The most support vectors. That many rows are drawn, and w is restricted to their span. Time
        then grows only in proportion to the rows. None is the exact fit.

    Attributes
    ----------
    certificate_ : Certificate
        The objectives, the KKT violation and the status of the fit.
    gamma_ : float
        The gamma that was used.
    class_order_ : array of int
        Only in a model from LIBSVM's format: `classes_[class_order_]` are the labels in the order
        of the file, which decides tied votes.
    classes_, class_weight_, coef_, dual_coef_, fit_status_, intercept_, n_features_in_, \
feature_names_in_, n_iter_, n_support_, probA_, probB_, shape_fit_, support_, support_vectors_
        As in `sklearn.svm.SVC`, with the same signs and layouts.
    """

    _parameter_constraints: ClassVar[dict[str, list[Any]]] = {
        **KernelClassifier._parameter_constraints,
        **BUDGET_CONSTRAINTS,
        "C": [POSITIVE_OR_INFINITE],
    }
    _formulation = C_SVC
    budget: int | None = None  # for pickles of format 1

    def __init__(
        self,
        *,
        C: float = 1.0,
        kernel: str | KernelFunction = "rbf",
        degree: int = 3,
        gamma: str | float = "scale",
        coef0: float = 0.0,
        shrinking: bool = True,
        probability: bool = False,
        tol: float = 1e-3,
        cache_size: float | None = None,
        class_weight: dict[Any, float] | str | None = None,
        verbose: bool = False,
        max_iter: int = -1,
        decision_function_shape: str = "ovr",
        break_ties: bool = False,
        random_state: Any = None,
        n_jobs: int | None = None,
        max_time: float | None = None,
        warm_start: bool = False,
        device: str | None = None,
        budget: int | None = None,
    ) -> None:
        self.C = C
        self.budget = budget
        self.kernel = kernel
        self.degree = degree
        self.gamma = gamma
        self.coef0 = coef0
        self.shrinking = shrinking
        self.probability = probability
        self.tol = tol
        self.cache_size = cache_size
        self.class_weight = class_weight
        self.verbose = verbose
        self.max_iter = max_iter
        self.decision_function_shape = decision_function_shape
        self.break_ties = break_ties
        self.random_state = random_state
        self.n_jobs = n_jobs
        self.max_time = max_time
        self.warm_start = warm_start
        self.device = device

    def _train(
        self, source: KernelSource, targets: Indices, weights: Floats, context: FitContext
    ) -> KernelModel:
        if not (budget := budget_of(self, weights)):
            return super()._train(source, targets, weights, context)
        classes, calibration = LabelledClasses(targets, self._labels, weights), None
        if self._calibrates:
            calibration = self._calibration(source.duplicate_groups(len(targets)), targets, weights)
        return budgeted_classifier(float(self.C), source, classes, context, calibration, budget)


@public
@counts_as_scikit_learns
class NuSVC(KernelClassifier):
    """Support vector classification with a fraction ν in the place of C.

    Parameters
    ----------
    nu : float, default=0.5
        In each class pair, at most this fraction of the total weight is on rows inside the margin
        or misclassified, and at least this fraction is on support vectors. A row's weight is its
        sample weight times its class's.

    The other parameters and the attributes are those of `SVC`, less `budget`.
    """

    _parameter_constraints: ClassVar[dict[str, list[Any]]] = {
        **KernelClassifier._parameter_constraints,
        "nu": [FRACTION],
    }
    _formulation = NU_SVC

    def __init__(
        self,
        *,
        nu: float = 0.5,
        kernel: str | KernelFunction = "rbf",
        degree: int = 3,
        gamma: str | float = "scale",
        coef0: float = 0.0,
        shrinking: bool = True,
        probability: bool = False,
        tol: float = 1e-3,
        cache_size: float | None = None,
        class_weight: dict[Any, float] | str | None = None,
        verbose: bool = False,
        max_iter: int = -1,
        decision_function_shape: str = "ovr",
        break_ties: bool = False,
        random_state: Any = None,
        n_jobs: int | None = None,
        max_time: float | None = None,
        warm_start: bool = False,
        device: str | None = None,
    ) -> None:
        self.nu = nu
        self.kernel = kernel
        self.degree = degree
        self.gamma = gamma
        self.coef0 = coef0
        self.shrinking = shrinking
        self.probability = probability
        self.tol = tol
        self.cache_size = cache_size
        self.class_weight = class_weight
        self.verbose = verbose
        self.max_iter = max_iter
        self.decision_function_shape = decision_function_shape
        self.break_ties = break_ties
        self.random_state = random_state
        self.n_jobs = n_jobs
        self.max_time = max_time
        self.warm_start = warm_start
        self.device = device
