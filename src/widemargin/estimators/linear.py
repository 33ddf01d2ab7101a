"""The linear machines."""

from abc import ABC, abstractmethod
from functools import partial
from typing import Any, ClassVar, Self

import numpy as np
import scipy.sparse as sp
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
from sklearn.linear_model._base import SparseCoefMixin
from sklearn.utils._param_validation import StrOptions, validate_params
from sklearn.utils.validation import check_is_fitted

from widemargin.core.arrays import Array, Floats, Matrix
from widemargin.core.progress import progress_bar
from widemargin.core.resources import thread_count
from widemargin.diagnostics.functions import dense
from widemargin.estimators.fitting import (
    NOT_NEGATIVE,
    POSITIVE,
    RUN_CONSTRAINTS,
    all_or_nothing,
    stopping_rule,
    warn_unless_optimal,
)
from widemargin.estimators.labels import class_weights, encode_labels, real_targets, target_vector
from widemargin.estimators.validation import (
    feature_matrix,
    fingerprint,
    refuse_huge_bounds,
    sample_weights,
)
from widemargin.formulations.linear import crammer_singer_loss, one_vs_rest_loss, tube
from widemargin.prediction.expansion import LinearExpansion
from widemargin.training.linear import LinearData, Start, Task


class LinearMachine(BaseEstimator, ABC):  # type: ignore[misc]
    _parameter_constraints: ClassVar[dict[str, list[Any]]] = {
        **RUN_CONSTRAINTS,
        "C": [POSITIVE],
        "dual": ["boolean", StrOptions({"auto"})],
        "fit_intercept": ["boolean"],
        "warm_start": ["boolean"],
        "intercept_scaling": [POSITIVE, None],
        "random_state": ["random_state"],
    }

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Fit to X and y. A row of weight 2 counts as two rows, and one of weight 0 as none."""
        earlier = dict(vars(self)) if self.warm_start else {}
        with all_or_nothing(self):
            stopping, X = stopping_rule(self), feature_matrix(self, X, reset=True)
            weights = sample_weights(sample_weight, X.shape[0])
            refuse_huge_bounds(self.C, weights)
            tasks, targets = self._tasks(target_vector(self, y, len(weights)), weights)
            self._fingerprint = *fingerprint(X, targets), len(tasks)
            is_same = earlier.get("_fingerprint") == self._fingerprint
            start = _start_from(earlier) if is_same else None
            intercept_scaling = self.intercept_scaling if self.fit_intercept else 0
            data = LinearData(
                X,
                weights,
                intercept_scaling and float(intercept_scaling),
                thread_count(self.n_jobs),
            )
            with progress_bar(type(self).__name__, len(tasks), self.verbose) as report:
                model = data.fit(tasks, self._is_lasso, stopping, report, start)
            self.coef_, self.intercept_ = model.coefficients, model.intercepts
            self.dual_coef_, self.n_iter_ = model.multipliers, model.steps
            self.certificate_ = model.certificate
            self._arrange()
        warn_unless_optimal(self, self.certificate_)
        return self

    @abstractmethod
    def _tasks(self, y: Array, weights: Floats) -> tuple[list[Task], Array]:
        """The problems to solve, and y as numbers."""

    @abstractmethod
    def _arrange(self) -> None:
        """Give the fitted attributes scikit-learn's shapes."""

    @property
    def _is_lasso(self) -> bool:
        return False

    def _scores(self, X: Any) -> Floats:
        check_is_fitted(self)
        X, coef = feature_matrix(self, X, reset=False), self.coef_
        coef = sp.csr_array(coef) if sp.issparse(coef) else np.atleast_2d(coef).astype(np.float64)
        expansion = LinearExpansion(coef, np.broadcast_to(self.intercept_, coef.shape[0]))
        return np.concatenate(list(expansion.batches(X, thread_count(self.n_jobs))))


def _start_from(fitted: dict[str, Any]) -> Start:
    coefficients = np.atleast_2d(dense(fitted["coef_"]))
    intercepts = np.broadcast_to(fitted["intercept_"], len(coefficients))
    return Start(coefficients, intercepts, fitted["dual_coef_"])


class LinearSVC(ClassifierMixin, SparseCoefMixin, LinearMachine):  # type: ignore[misc]
    """Linear classification: min penalty(w) + C sum(loss), solved to a proven duality gap.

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
        The price of the loss. Larger values fit the training data more closely.
    multi_class : {"ovr", "crammer_singer"}, default="ovr"
        Each class against the rest, or one joint problem, which ignores `penalty` and `loss`.
    fit_intercept : bool, default=True
        Whether f has an intercept b.
    intercept_scaling : float or None, default=None
        None leaves b free. A number s gives LIBLINEAR's form, which penalises b / s like a weight.
    class_weight : dict, "balanced" or None, default=None
        Factors on C by class. As in LIBLINEAR, with more than two classes under "ovr" a class's
        factor applies in its own problem, and not where it is among the rest.
    verbose : bool, default=False
        Whether to show a progress bar on standard error.
    random_state : int, RandomState or None, default=None
        Accepted as in scikit-learn. The solver's order of rows is fixed, so fits always repeat.
    max_iter : int, default=-1
        The most Newton steps, or passes of coordinate descent, for each class. -1 is no limit.
    n_jobs : int or None, default=None
        Threads. None or -1 is every core that this process may use. The model is the same.
    max_time : float or None, default=None
        Seconds after which the solver stops, warns and leaves its best model so far.
    warm_start : bool, default=False
        Whether a refit on the same rows starts from the last solution. Other rows start afresh.

    Attributes
    ----------
    certificate_ : Certificate
        The objectives, their gap and the status of the fit.
    dual_coef_ : sparse array of shape (len(coef_), n_samples)
        The dual point that proves the gap. It is not zero on the support vectors.
    classes_, class_weight_, coef_, intercept_, n_features_in_, feature_names_in_, n_iter_
        As in scikit-learn.
    """

    _parameter_constraints: ClassVar[dict[str, list[Any]]] = {
        **LinearMachine._parameter_constraints,
        "penalty": [StrOptions({"l1", "l2"})],
        "loss": [StrOptions({"hinge", "squared_hinge"})],
        "multi_class": [StrOptions({"ovr", "crammer_singer"})],
        "class_weight": [StrOptions({"balanced"}), dict, None],
    }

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
        class_weight: dict[Any, float] | str | None = None,
        verbose: int = 0,
        random_state: Any = None,
        max_iter: int = -1,
        n_jobs: int | None = None,
        max_time: float | None = None,
        warm_start: bool = False,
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

    @property
    def _is_lasso(self) -> bool:
        return self.penalty == "l1" and self.multi_class == "ovr"

    def _tasks(self, y: Array, weights: Floats) -> tuple[list[Task], Array]:
        self.classes_, codes = encode_labels(y)
        factors = class_weights(self.class_weight, self.classes_, codes, weights)
        self.class_weight_, costs, count = factors, self.C * weights, len(self.classes_)
        if self.multi_class == "crammer_singer":
            return [partial(crammer_singer_loss, codes, costs * factors[codes], count)], codes
        task = partial(one_vs_rest_loss, squared=self.loss == "squared_hinge")
        if count == 2:
            return [partial(task, 1, codes, costs, (factors[1], factors[0]))], codes
        return [
            partial(task, own, codes, costs, (factors[own], 1.0)) for own in range(count)
        ], codes

    def _arrange(self) -> None:
        if len(self.coef_) == 2:
            self.coef_, self.intercept_ = np.diff(self.coef_, axis=0), np.diff(self.intercept_)
            self.dual_coef_ = self.dual_coef_[[1]]
        if not self.fit_intercept:
            self.intercept_ = 0.0  # type: ignore[assignment]

    def decision_function(self, X: Any) -> Floats:
        """f(x) for two classes, where f >= 0 means `classes_[1]`. For more, a column per class."""
        scores = self._scores(X)
        return scores[:, 0] if scores.shape[1] == 1 else scores

    def predict(self, X: Any) -> Array:
        """The class with the highest f."""
        f = self.decision_function(X)
        return self.classes_.take(f.argmax(axis=1) if f.ndim == 2 else (f >= 0).astype(np.intp))


class LinearSVR(RegressorMixin, LinearMachine):  # type: ignore[misc]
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
        **LinearMachine._parameter_constraints,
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

    def _tasks(self, y: Array, weights: Floats) -> tuple[list[Task], Array]:
        y = real_targets(y)
        is_free = self.fit_intercept and self.intercept_scaling is None
        options = self.C * weights, self.loss.startswith("squared"), is_free
        return [partial(tube, y, float(self.epsilon), *options)], y

    def _arrange(self) -> None:
        self.coef_ = self.coef_[0]
        if not self.fit_intercept:
            self.intercept_ = 0.0  # type: ignore[assignment]

    def predict(self, X: Any) -> Floats:
        """f(x) = w.x + b."""
        return self._scores(X)[:, 0]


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
    """The C above which a classifier with `penalty="l1"` and no class weights is not empty.

    At w = 0 the loss has the gradient -C k X'r, where r is y = ±1, less its mean if the intercept
    is free; k is 2, or 1/2 for "log". The model stays empty while no entry of that passes 1.
    A penalised intercept counts as one more feature.
    """
    matrix: Matrix = feature_matrix(LinearSVC(), X, reset=True)
    classes, codes = encode_labels(target_vector(LinearSVC(), y, matrix.shape[0]))
    steepest, is_free = 0.0, fit_intercept and intercept_scaling is None
    for own in range(len(classes) == 2, len(classes)):
        signs = np.where(codes == own, 1.0, -1.0)
        residuals = signs - signs.mean() if is_free else signs
        for_intercept = abs(signs.sum()) * (intercept_scaling or 0) * fit_intercept
        steepest = max(steepest, np.abs(residuals @ matrix).max(), for_intercept)
    if not steepest:
        raise ValueError(
            "Ill-posed l1_min_c calculation: no feature of X tells the classes apart, so the "
            "model is empty for every C."
        )
    return float((0.5 if loss == "squared_hinge" else 2.0) / steepest)
