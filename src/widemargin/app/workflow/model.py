"""A model together with all that it needs to read a file and answer in the user's own terms."""

import copy
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse as sp
from sklearn.base import is_classifier, is_regressor
from sklearn.pipeline import Pipeline

from widemargin.app.io.chunks import LABEL, with_width
from widemargin.app.io.numbers import number_text
from widemargin.app.io.opening import open_data
from widemargin.app.io.options import ReadOptions
from widemargin.app.workflow.schema import PRECOMPUTED, Column, Matcher, Schema
from widemargin.app.workflow.targets import CLASSIFICATION, ONE_CLASS, REGRESSION
from widemargin.core.arrays import Array, Floats, Matrix
from widemargin.estimators.base import SupportVectorMachine


class Answers(NamedTuple):
    """`predictions` has amounts, positions among the labels, or 1 and -1 for one class.

    `scores` is what a threshold applies to, where there are two classes or one.
    """

    predictions: Array
    scores: Floats | None = None
    probabilities: Floats | None = None


@dataclass
class TableModel:
    """What `train` makes: an estimator, with its columns, labels and preprocessing.

    Attributes
    ----------
    estimator : estimator
        The preprocessing and the machine, as a `Pipeline`; or the machine alone.
    labels : list of str
        The classes as they were typed. Of two, the second is the positive one.
    threshold : float or None
        The least probability, or without probabilities the least decision value, of that class.
    summary : dict
        The held-out scores, and the notes of its training.
    """

    schema: Schema
    estimator: Any
    labels: list[str] = field(default_factory=list)
    # What the estimator calls each of the labels.
    classes: Array = field(default_factory=lambda: np.empty(0))
    # The estimator predicts (y - target_centre) / target_spread.
    target_centre: float = 0.0
    target_spread: float = 1.0
    threshold: float | None = None
    summary: dict[str, Any] = field(default_factory=dict)

    @classmethod
    def around(cls, model: Any) -> "TableModel":
        """Any fitted estimator, reading the columns that it knows by name or else by position."""
        if isinstance(model, cls):
            return model
        model = getattr(model, "best_estimator_", model)
        if not hasattr(model, "predict"):
            raise ValueError(f"This {type(model).__name__} cannot predict.")
        names = list(map(str, getattr(model, "feature_names_in_", [])))
        is_kernel = getattr(model, "kernel", None) == "precomputed"
        first = PRECOMPUTED if is_kernel else getattr(model, "first_index_", 1)
        layout: dict[str, Any] = {"first_index": first, "sparse": not isinstance(model, Pipeline)}
        schema = Schema(
            list(map(Column, names)), model.n_features_in_, LABEL, [*names, LABEL], **layout
        )
        classes = np.asarray(model.classes_ if is_classifier(model) else [])
        labels = [number_text(c) if isinstance(c, float) else str(c) for c in classes.tolist()]
        return cls(schema, model, labels, classes)

    @property
    def machine(self) -> Any:
        """The estimator without its preprocessing."""
        return self.estimator[-1] if isinstance(self.estimator, Pipeline) else self.estimator

    @property
    def task(self) -> str:
        return (
            CLASSIFICATION
            if self.labels
            else REGRESSION
            if is_regressor(self.machine)
            else ONE_CLASS
        )

    @property
    def nameless_estimator(self) -> Any:
        """The columns are matched already, and scikit-learn would warn of a bare array."""
        has_names = hasattr(self.estimator, "feature_names_in_")
        return _without_names(self.estimator) if has_names else self.estimator

    @property
    def takes_any_width(self) -> bool:
        """As in LIBSVM, a feature that no support vector has still counts in a distance."""
        return isinstance(self.estimator, SupportVectorMachine) and not self.schema.columns

    def predict(self, source: Any, options: ReadOptions | None = None) -> Array:
        """Labels as text, amounts, or 1 and -1; for a data frame or a file, matched by name."""
        options = options or ReadOptions()
        with open_data(source, options, self.schema.expected) as reader:
            matcher = Matcher(self.schema, reader, options)
            found = self.answers(matcher.features(reader.whole(), self.takes_any_width)).predictions
        return np.array(self.labels)[found] if self.labels else found

    def answers(self, X: Matrix, with_scores: bool = False) -> Answers:
        """For rows in the form of a `Dataset`'s X."""
        estimator = self._for_width(X.shape[1])
        if self.task == REGRESSION:
            return Answers(estimator.predict(X) * self.target_spread + self.target_centre)
        if self.task == ONE_CLASS:
            return Answers(
                estimator.predict(X), estimator.decision_function(X) if with_scores else None
            )
        scores = probabilities = None
        if with_scores or self.threshold is not None:
            scores, probabilities = self._scores(estimator, X)
        if self.threshold is not None and scores is not None:
            return Answers((scores >= self.threshold).astype(np.intp), scores, probabilities)
        return Answers(self._positions(estimator.predict(X)), scores, probabilities)

    def _scores(self, estimator: Any, X: Matrix) -> tuple[Floats | None, Floats | None]:
        is_binary = len(self.labels) == 2
        if not hasattr(estimator, "predict_proba"):
            return estimator.decision_function(X) if is_binary else None, None
        probabilities = np.zeros((X.shape[0], len(self.labels)))  # a fold may lack a class
        probabilities[:, self._positions(estimator.classes_)] = estimator.predict_proba(X)
        return probabilities[:, 1] if is_binary else None, probabilities

    def _positions(self, classes: Array) -> Array:
        order = np.argsort(self.classes)
        return order[np.searchsorted(self.classes, classes, sorter=order)]

    def _for_width(self, width: int) -> Any:
        if not self.takes_any_width or width == self.schema.width:
            return self.nameless_estimator
        wider = self.estimator._with({"n_features_in_": width})
        if wider.kernel != "precomputed":
            wider.support_vectors_ = with_width(sp.csr_array(wider.support_vectors_), width)
            wider._restore()
        return wider


def _without_names(estimator: Any) -> Any:
    estimator = copy.copy(estimator)
    if isinstance(estimator, Pipeline):
        estimator.steps = [(name, _without_names(step)) for name, step in estimator.steps]
    elif hasattr(estimator, "__dict__"):
        vars(estimator).pop("feature_names_in_", None)
    return estimator
