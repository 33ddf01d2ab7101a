"""What `SVC` and `NuSVC` share: their classes or labels, votes and probabilities."""

from collections.abc import Callable
from typing import Any, ClassVar

import numpy as np
from sklearn.base import ClassifierMixin
from sklearn.utils import check_random_state
from sklearn.utils._param_validation import Hidden, StrOptions
from sklearn.utils.metaestimators import available_if
from sklearn.utils.validation import _num_samples

from widemargin.core.arrays import Array, Floats, Indices
from widemargin.estimators.base import row_wise
from widemargin.estimators.class_order import (
    file_order,
    one_vs_one_in_order,
    pairs_in_order,
    sorting_order,
)
from widemargin.estimators.labels import class_weights, encode_labels, target_vector
from widemargin.estimators.outputs import LabelColumns, has_many_columns, indicators, label_weights
from widemargin.estimators.probability import has_probabilities, require_sigmoids
from widemargin.estimators.scoring import ScoreMixin
from widemargin.estimators.svm import SupportVectorMachine
from widemargin.estimators.table import TablePlan
from widemargin.prediction.decision import DecisionFunction
from widemargin.prediction.probabilities import probabilities, sigmoids
from widemargin.prediction.voting import one_vs_rest
from widemargin.training.calibration import Calibration, LabelledClasses, plan_calibration
from widemargin.training.model import KernelModel


class KernelClassifier(ScoreMixin, ClassifierMixin, SupportVectorMachine):  # type: ignore[misc]
    """A binary SVM for each pair of classes, which vote; or one for each label."""

    _parameter_constraints: ClassVar[dict[str, list[Any]]] = {
        **SupportVectorMachine._parameter_constraints,
        "class_weight": [StrOptions({"balanced"}), dict, list, None],
        "decision_function_shape": [StrOptions({"ovr", "ovo"})],
        "break_ties": ["boolean"],
        # From version 1.9, scikit-learn's default is "deprecated", which means False.
        "probability": ["boolean", Hidden(StrOptions({"deprecated"}))],
        "random_state": ["random_state"],
    }
    _derived_attributes = (*SupportVectorMachine._derived_attributes, "_file_decision")
    # For an imported model, the decision function whose pairs vote as those of its file do.
    _file_decision: DecisionFunction | None = None

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_label = True
        return tags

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

    def _targets(self, y: Any, weights: Floats) -> Array:
        for of_import in ("class_order_", "_file_decision"):
            self.__dict__.pop(of_import, None)
        if has_many_columns(y):
            columns = LabelColumns(y, len(weights))
            self.classes_, self.n_outputs_ = np.arange(len(columns)), len(columns)
            return np.asarray(columns.members.toarray().T)
        self.classes_, codes = encode_labels(target_vector(self, y, len(weights)))
        return codes

    def _row_weights(self, targets: Array, weights: Floats) -> Floats:
        if targets.ndim == 2:
            factors = self.class_weight_ = label_weights(self.class_weight, targets.T, weights)
            if self.class_weight is None:
                return weights
            return weights[:, None] * np.where(targets, factors[:, 1], factors[:, 0])
        self.class_weight_ = class_weights(self.class_weight, self.classes_, targets, weights)
        return weights if self.class_weight is None else weights * self.class_weight_[targets]

    @property
    def _calibrates(self) -> bool:
        return bool(self.probability) and self.probability != "deprecated"

    @property
    def _sign(self) -> float:
        """A pair's first class is positive in LIBSVM. Of only two, scikit-learn has the second."""
        return -1.0 if len(self.classes_) == 2 and not hasattr(self, "n_outputs_") else 1.0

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
        platt = model.sigmoids.T.copy() if self._calibrates else np.empty((2, 0))
        self.probA_, self.probB_ = platt[0], platt[1]

    @available_if(has_probabilities)  # type: ignore[untyped-decorator]
    @row_wise
    def predict_proba(self, X: Any) -> Floats:
        """Calibrated probabilities, a column per class or per label.

        Near the boundary, and under class weights, the most probable class may not be `predict`'s.
        """
        expansion, X, threads = self._prepare_prediction(X)
        require_sigmoids(self)
        return expansion.mapped(X, lambda f: self._probabilities(f, threads), threads)

    def _probabilities(self, f: Floats, threads: int) -> Floats:
        slopes, offsets, n_classes = self._sign * self.probA_, self.probB_, len(self.classes_)
        if hasattr(self, "n_outputs_"):
            return sigmoids(f, slopes, offsets)
        if not hasattr(self, "class_order_"):
            return probabilities(f, slopes, offsets, n_classes, threads)
        # The coupling stops short of its limit, at a point that depends on the order of classes.
        pairs, signs = pairs_in_order(self.class_order_)
        slopes, offsets = signs * slopes[pairs], signs * offsets[pairs]
        in_file_order = probabilities(f[:, pairs], slopes, offsets, n_classes, threads)
        return in_file_order[:, np.argsort(self.class_order_)]

    @available_if(has_probabilities)  # type: ignore[untyped-decorator]
    @row_wise
    def predict_log_proba(self, X: Any) -> Floats:
        """The logarithm of `predict_proba`."""
        return np.asarray(np.log(self.predict_proba(X)))

    @row_wise
    def decision_function(self, X: Any) -> Floats:
        """f(x) for two classes, where f >= 0 means `classes_[1]`.

        For more, a column per class, or under `decision_function_shape="ovo"` per pair (i, j),
        where f >= 0 means class i. For an indicator matrix, a column per label, where f >= 0 means
        that the row has it. Each f is within `tol` of its float64 value, and has its sign.
        """
        expansion, X, threads = self._prepare_prediction(X)
        if hasattr(self, "n_outputs_"):
            return expansion.values(X, threads)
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
        """The class with the most votes; or for an indicator matrix, a dense one of 0 and 1.

        Unless `break_ties`, a tie goes to the first class, or to the first in an imported file.
        """
        if hasattr(self, "n_outputs_"):
            expansion, X, threads = self._prepare_prediction(X)
            return expansion.mapped(X, indicators, threads)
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
