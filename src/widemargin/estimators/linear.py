"""`LinearSVC`, `LinearSVR` and `l1_min_c`: the parameters and fitted attributes of linear SVMs."""

from typing import Any, ClassVar

import numpy as np
from sklearn.base import MultiOutputMixin, RegressorMixin
from sklearn.utils import check_random_state
from sklearn.utils._param_validation import StrOptions, validate_params
from sklearn.utils.metaestimators import available_if

from widemargin.core.arrays import Array, Floats, Matrix
from widemargin.core.dask_rows import in_memory
from widemargin.core.public import public
from widemargin.estimators.class_order import file_order, sorting_order
from widemargin.estimators.fitting import NOT_NEGATIVE, POSITIVE
from widemargin.estimators.labels import (
    ClassWeight,
    class_weights,
    encode_labels,
    real_targets,
    target_columns,
    target_vector,
)
from widemargin.estimators.linear_base import LinearEstimator
from widemargin.estimators.outputs import LabelColumns, indicators, label_weights
from widemargin.estimators.probability import has_probabilities, require_sigmoids
from widemargin.estimators.scoring import ScoreMixin
from widemargin.estimators.subclassing import LinearSVCStandIn, counts_as_scikit_learns
from widemargin.estimators.validation import feature_matrix
from widemargin.formulations.linear import (
    LossTable,
    crammer_singer_loss,
    epsilon_insensitive_loss,
    one_vs_rest_losses,
)
from widemargin.prediction.probabilities import one_vs_rest_probabilities, sigmoids
from widemargin.solvers.stopping import Stopping
from widemargin.training.linear import LinearModel, LinearTrainer
from widemargin.training.linear_calibration import LinearCalibrator
from widemargin.training.linear_outputs import ColumnLosses


@public
class LinearSVC(ScoreMixin, LinearEstimator, LinearSVCStandIn):
    """Linear classification: min penalty(w) + C sum(loss), solved to a proven duality gap.

    If y is a label indicator matrix, there is one such problem for each label. A label that no row
    has, or that every row has, gets the constant f = -1 or 1, even without `fit_intercept`.

    Parameters
    ----------
    penalty : {"l2", "l1"}, default="l2"
        |w|^2 / 2, or sum(|w|), which sets many weights to exactly 0. Either goes with either loss.
    loss : {"squared_hinge", "hinge"}, default="squared_hinge"
        max(0, 1 - y f(x)), squared or not.
    dual : bool or "auto", default="auto"
        Accepted as in scikit-learn. The solver follows from the data, and the optimum is the same.
    tol : float, default=1e-4
        The largest relative duality gap to accept: the objective is within that of its optimum.
    C : float, default=1.0
        The weight of the loss. Larger values fit the training data more closely.
    multi_class : {"ovr", "crammer_singer"}, default="ovr"
        Each class against the rest, or one joint problem, which ignores `penalty` and `loss`.
    fit_intercept : bool, default=True
        Whether f has an intercept b.
    intercept_scaling : float or None, default=None
        None leaves b free. A number s gives LIBLINEAR's form, which penalises b / s like a weight.
    class_weight : dict, "balanced", list or None, default=None
        Factors on C by class. As in LIBLINEAR, with more than two classes under "ovr" a class's
        factor applies in its own problem, and not where it is among the rest. For an indicator
        matrix, it is as in `SVC`.
    verbose : bool, default=False
        Whether to show a progress bar on standard error.
    random_state : int, RandomState or None, default=None
        Draws the folds for `probability`. The solver's order of rows is fixed, so fits repeat.
    max_iter : int, default=-1
        The most Newton steps, or passes of coordinate descent, for each class. -1 is no limit.
    n_jobs : int or None, default=None
        Threads. None or -1 is every core that this process may use. The model is the same.
    max_time : float or None, default=None
        Seconds after which the solver stops, warns and leaves its best model so far.
    warm_start : bool, default=False
        Whether a refit on the same rows starts from the last solution. Other rows start afresh.
    probability : bool, default=False
        Whether to calibrate `predict_proba`, by Platt scaling on five folds.

    Attributes
    ----------
    certificate_ : Certificate
        The objectives, their gap and the status of the fit.
    dual_coef_ : sparse array of shape (len(coef_), n_samples)
        The dual point that proves the gap. It is not zero on the support vectors.
    probA_, probB_ : arrays of shape (len(coef_),)
        Only with `probability`: the A and B of each decision function's 1 / (1 + exp(A f + B)).
    n_outputs_ : int
        Only for a y of several columns: their number. `classes_` then numbers them. `coef_` and
        `class_weight_` have a row for each, and `intercept_` an entry.
    class_order_ : array of int
        Only in a model from LIBLINEAR: `classes_[class_order_]` are the labels in the file's order.
    classes_, class_weight_, coef_, intercept_, n_features_in_, feature_names_in_, n_iter_
        As in scikit-learn.
    """

    _parameter_constraints: ClassVar[dict[str, list[Any]]] = {
        **LinearEstimator._parameter_constraints,
        "penalty": [StrOptions({"l1", "l2"})],
        "loss": [StrOptions({"hinge", "squared_hinge"})],
        "multi_class": [StrOptions({"ovr", "crammer_singer"})],
        "class_weight": [StrOptions({"balanced"}), dict, list, None],
        "probability": ["boolean"],
    }

    classes_: Array
    probability = False  # for pickles of formats 1 and 2

    def __init__(
        self,
        penalty: str = "l2",
        loss: str = "squared_hinge",
        *,
        dual: bool | str = "auto",
        tol: float = 1e-4,
        C: float = 1.0,
        multi_class: str = "ovr",
        fit_intercept: bool = True,
        intercept_scaling: float | None = None,
        class_weight: ClassWeight = None,
        verbose: int = 0,
        random_state: Any = None,
        max_iter: int = -1,
        n_jobs: int | None = None,
        max_time: float | None = None,
        warm_start: bool = False,
        probability: bool = False,
    ) -> None:
        self.penalty = penalty
        self.loss = loss
        self.dual = dual
        self.tol = tol
        self.C = C
        self.multi_class = multi_class
        self.fit_intercept = fit_intercept
        self.intercept_scaling = intercept_scaling
        self.class_weight = class_weight
        self.verbose = verbose
        self.random_state = random_state
        self.max_iter = max_iter
        self.n_jobs = n_jobs
        self.max_time = max_time
        self.warm_start = warm_start
        self.probability = probability

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_label = self.multi_class != "crammer_singer"
        return tags

    @property
    def _calibrates(self) -> bool:
        return bool(self.probability)

    @property
    def _has_l1_penalty(self) -> bool:
        return self.penalty == "l1" and self.multi_class == "ovr"

    def _restore(self, extras: dict[str, Any]) -> None:
        super()._restore(extras)
        if (order := sorting_order(self)) is not None:
            self.class_order_ = np.argsort(order)[file_order(self)]
            self.classes_ = self.classes_[order]
            if len(order) == 2:
                self.coef_, self.intercept_ = -self.coef_, -self.intercept_
            else:
                self.coef_ = self.coef_[order]
                self.intercept_ = np.broadcast_to(self.intercept_, len(order))[order]

    def _losses(self, y: Array, weights: Floats) -> tuple[LossTable, Array]:
        self.__dict__.pop("class_order_", None)
        self.classes_, codes = encode_labels(y)
        factors = class_weights(self.class_weight, self.classes_, codes, weights)
        self.class_weight_ = factors
        costs = self.C * weights
        if self.multi_class == "crammer_singer":
            return crammer_singer_loss(codes, costs * factors[codes], len(factors)), codes
        return one_vs_rest_losses(codes, costs, factors, self.loss == "squared_hinge"), codes

    def _column_losses(self, y: Any, weights: Floats) -> tuple[ColumnLosses, Array]:
        self.__dict__.pop("class_order_", None)
        columns = LabelColumns(y, len(weights))
        if self.multi_class == "crammer_singer":
            raise ValueError(
                'multi_class="crammer_singer" needs one class for each row, and y has a column for '
                'each label. Pass multi_class="ovr".'
            )
        factors = label_weights(self.class_weight, columns, weights)
        self.classes_, self.class_weight_ = np.arange(len(columns)), factors
        costs, squared = self.C * weights, self.loss == "squared_hinge"

        def of_label(label: int) -> LossTable:
            return one_vs_rest_losses(columns[label], costs, factors[label], squared)

        return ColumnLosses(len(columns), of_label), columns.members.indices

    def _calibrate(
        self,
        trainer: LinearTrainer,
        losses: Any,
        model: LinearModel,
        weights: Floats,
        stopping: Stopping,
    ) -> None:
        if not self._calibrates:
            return
        random = check_random_state(self.random_state)
        calibrator = LinearCalibrator(trainer, self._has_l1_penalty, stopping, weights, random)
        if isinstance(losses, ColumnLosses):
            platt = calibrator.of_labels(losses, model.solution)
        else:
            platt = calibrator.of_classes(losses, model.solution, self.classes_.tolist())
        self.probA_, self.probB_ = platt.T.copy()

    def _reshape_attributes(self) -> None:
        if len(self.coef_) == 2:  # Crammer-Singer on two classes, which becomes f_1 - f_0
            self.coef_, self.intercept_ = np.diff(self.coef_, axis=0), np.diff(self.intercept_)
            self.dual_coef_ = self.dual_coef_[[1]]
        if not self.fit_intercept:
            self.intercept_ = 0.0  # type: ignore[assignment]

    def decision_function(self, X: Any) -> Floats:
        """Return the decision values f(x) = w.x + b.

        For two classes the shape is (n_samples,), and f >= 0 means `classes_[1]`. For more it is
        (n_samples, n_classes). For an indicator matrix it is (n_samples, n_labels).
        """
        scores = self._decision_values(X)
        return scores[:, 0] if scores.shape[1] == 1 else scores

    def predict(self, X: Any) -> Array:
        """Return the class with the highest decision value, for each sample.

        An imported model settles ties as LIBLINEAR does, by the order of the classes in its file.
        For an indicator matrix, the result is a dense one, with 1 where f >= 0.
        """
        f, classes = self.decision_function(X), np.asarray(self.classes_)
        if hasattr(self, "n_outputs_"):
            return indicators(f)
        if hasattr(self, "class_order_"):
            order = self.class_order_
            classes, f = classes[order], f[:, order] if f.ndim == 2 else -f if order[0] else f
        winners = f.argmax(axis=1) if f.ndim == 2 else (f >= 0).astype(np.intp)
        return classes.take(winners, mode="clip")  # LIBLINEAR also fits data of one class

    @available_if(has_probabilities)  # type: ignore[untyped-decorator]
    def predict_proba(self, X: Any) -> Floats:
        """Return calibrated probabilities, with a column per class or per label.

        Each class has a sigmoid of its own, so the most probable class may not be `predict`'s.
        """
        f = self._decision_values(X)
        require_sigmoids(self)
        of_values = sigmoids if hasattr(self, "n_outputs_") else one_vs_rest_probabilities
        return of_values(f, self.probA_, self.probB_)

    @available_if(has_probabilities)  # type: ignore[untyped-decorator]
    def predict_log_proba(self, X: Any) -> Floats:
        """Return the logarithm of `predict_proba`."""
        return np.asarray(np.log(self.predict_proba(X)))


@public
@counts_as_scikit_learns
class LinearSVR(ScoreMixin, MultiOutputMixin, RegressorMixin, LinearEstimator):  # type: ignore[misc]
    """Linear regression: min |w|^2 / 2 + C sum(loss), solved to a proven duality gap.

    Parameters
    ----------
    epsilon : float, default=0.0
        The half-width of the tube within which errors cost nothing, in the units of y.
    loss : {"epsilon_insensitive", "squared_epsilon_insensitive"}, default="epsilon_insensitive"
        max(0, |y - f(x)| - epsilon), squared or not.

    The other parameters and the attributes are those of `LinearSVC`, less the ones about classes.
    """

    _parameter_constraints: ClassVar[dict[str, list[Any]]] = {
        **LinearEstimator._parameter_constraints,
        "epsilon": [NOT_NEGATIVE],
        "loss": [StrOptions({"epsilon_insensitive", "squared_epsilon_insensitive"})],
    }

    def __init__(
        self,
        *,
        epsilon: float = 0.0,
        tol: float = 1e-4,
        C: float = 1.0,
        loss: str = "epsilon_insensitive",
        fit_intercept: bool = True,
        intercept_scaling: float | None = None,
        dual: bool | str = "auto",
        verbose: int = 0,
        random_state: Any = None,
        max_iter: int = -1,
        n_jobs: int | None = None,
        max_time: float | None = None,
        warm_start: bool = False,
    ) -> None:
        self.epsilon = epsilon
        self.tol = tol
        self.C = C
        self.loss = loss
        self.fit_intercept = fit_intercept
        self.intercept_scaling = intercept_scaling
        self.dual = dual
        self.verbose = verbose
        self.random_state = random_state
        self.max_iter = max_iter
        self.n_jobs = n_jobs
        self.max_time = max_time
        self.warm_start = warm_start

    def _losses(self, y: Array, weights: Floats) -> tuple[LossTable, Array]:
        y = real_targets(y)
        return self._loss(y, weights), y

    def _column_losses(self, y: Any, weights: Floats) -> tuple[ColumnLosses, Array]:
        y = target_columns(self, y, len(weights))
        return ColumnLosses(y.shape[1], lambda column: self._loss(y[:, column], weights)), y

    def _loss(self, y: Floats, weights: Floats) -> LossTable:
        return epsilon_insensitive_loss(
            y,
            float(self.epsilon),
            costs=self.C * weights,
            squared=self.loss.startswith("squared"),
            free_intercept=self._constant_feature is None,
        )

    def _reshape_attributes(self) -> None:
        self.coef_ = self.coef_[0]
        if not self.fit_intercept:
            self.intercept_ = 0.0  # type: ignore[assignment]

    def predict(self, X: Any) -> Floats:
        """Return f(x) = w.x + b, of shape (n_samples,), or (n_samples, n_targets) for several."""
        f = self._decision_values(X)
        return f[:, 0] if f.shape[1] == 1 else f


@public
@validate_params(  # type: ignore[untyped-decorator]
    {
        "loss": [StrOptions({"squared_hinge", "log"})],
        "fit_intercept": ["boolean"],
        "intercept_scaling": [POSITIVE, None],
    },
    prefer_skip_nested_validation=True,
)
def l1_min_c(
    X: Any,
    y: Any,
    *,
    loss: str = "squared_hinge",
    fit_intercept: bool = True,
    intercept_scaling: float | None = None,
) -> float:
    """Return the C above which a classifier with `penalty="l1"` has a nonzero weight.

    At w = 0 the loss has the gradient -C k X'r, where r is y = ±1, less its mean if the intercept
    is free; k is 2, or 1/2 for "log". w = 0 is optimal while no entry of that exceeds 1 in
    size. A penalised intercept counts as one more feature. Class weights are taken to be 1.
    """
    X, y = in_memory(X, y)
    matrix: Matrix = feature_matrix(LinearSVC(), X, reset=True)
    classes, codes = encode_labels(target_vector(LinearSVC(), y, matrix.shape[0]))
    is_free = fit_intercept and intercept_scaling is None
    largest_gradient = 0.0
    for positive in [1] if len(classes) == 2 else range(len(classes)):
        signs = np.where(codes == positive, 1.0, -1.0)
        residuals = signs - signs.mean() if is_free else signs
        for_intercept = abs(signs.sum()) * (intercept_scaling or 0) * fit_intercept
        largest_gradient = max(largest_gradient, np.abs(residuals @ matrix).max(), for_intercept)
    if not largest_gradient:
        raise ValueError(
            "Ill-posed l1_min_c calculation: no feature of X tells the classes apart, so the "
            "model is empty for every C."
        )
    return float((0.5 if loss == "squared_hinge" else 2.0) / largest_gradient)
