"""`TableModel`: an estimator with what it needs to read files and predict the user's own labels."""

import copy
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import scipy.sparse as sp
from sklearn.base import is_classifier
from sklearn.pipeline import Pipeline

from widemargin.app.io.chunks import LABEL_COLUMN
from widemargin.app.io.opening import open_data
from widemargin.app.io.options import ReadOptions
from widemargin.app.workflow.description import description_lines, facts_of
from widemargin.app.workflow.effects import Effects
from widemargin.app.workflow.intervals import ErrorBand, bounds_of
from widemargin.app.workflow.matching import SchemaMatcher
from widemargin.app.workflow.metrics import Answers
from widemargin.app.workflow.outputs import (
    as_written,
    count_outputs,
    label_answers,
    require_fitting_outputs,
    with_numbered_outputs,
)
from widemargin.app.workflow.records import PlainRecords, as_columns, as_records
from widemargin.app.workflow.schema import PRECOMPUTED_INDEX, Column, Schema
from widemargin.app.workflow.targets import MULTI_LABEL, ONE_CLASS, REGRESSION, task_of
from widemargin.core.arrays import Array, Floats, Matrix
from widemargin.core.lazy import cached_property
from widemargin.core.persistence import Persistent
from widemargin.core.public import public
from widemargin.core.text import number_text
from widemargin.estimators.svm import SupportVectorMachine
from widemargin.explaining.shapley import ShapleyValues
from widemargin.interop.parts import is_scikit_learns_svm
from widemargin.saving.allowed import class_named
from widemargin.saving.checks import require
from widemargin.saving.libsvm import LOSES_PREPROCESSING, LibsvmExport
from widemargin.saving.libsvm_rows import with_n_columns
from widemargin.search.boundaries import with_shifts

HOLDS_ONE_OUTPUT = "it holds one target or label. Train a model for each, or convert to ONNX"
LOSES_INTERVALS = "its intervals would be lost. Train it without --interval"


@public
@dataclass
class TableModel(Persistent):
    """What `train` makes: an estimator, with its columns, labels and preprocessing.

    Attributes
    ----------
    schema : Schema
        The columns that the model reads. Its `output_names` are those of several targets or labels.
    estimator : estimator
        A `Pipeline` of the preprocessing and the SVM, or the SVM alone.
    labels : list of str
        The classes as they were written. Of two, the second is the positive one.
    threshold : float or None
        The positive class is predicted where its probability is at least this. A model without
        probabilities compares the decision value.
    summary : dict
        The held-out scores, and the notes of its training.
    shifts : array or None
        What the model subtracts from each of the SVM's decision functions, to move the boundaries
        for a rare class or a tuned one-class model. `estimator` is without them, so that it stays
        the optimum of its problem.
    coverage : float or None
        The share of rows that `predict_interval` is to cover, if it was trained for that.
    """

    schema: Schema
    estimator: Any
    labels: list[str] = field(default_factory=list)
    # For each label, the corresponding value in the estimator's `classes_`.
    classes: Array = field(default_factory=lambda: np.empty(0))
    # The estimator predicts (y - target_centre) / target_spread. Several targets have arrays.
    target_centre: float | Floats = 0.0
    target_spread: float | Floats = 1.0
    threshold: float | None = None
    summary: dict[str, Any] = field(default_factory=dict)
    shifts: Floats | None = None
    coverage: float | None = None
    # One for each target, if there is a `coverage`.
    intervals: list[ErrorBand] | None = None
    # Ordinary rows as the SVM gets them, with which Shapley values compare a row by default.
    background: Matrix | None = field(default=None, repr=False)

    _derived_attributes = ("_plain_records", "_shifted")

    @classmethod
    def around(cls, model: Any) -> "TableModel":
        """Wrap a fitted estimator or search. It reads columns by name if it has any names."""
        if isinstance(model, cls):
            return model
        model = getattr(model, "best_estimator_", model)
        if not hasattr(model, "predict"):
            raise ValueError(f"This {type(model).__name__} cannot predict.")
        machine = model[-1] if isinstance(model, Pipeline) else model
        if is_scikit_learns_svm(machine):
            from widemargin.interop.converting import from_sklearn  # which few callers need

            return cls.around(from_sklearn(model))
        if not (hasattr(model, "n_features_in_") and hasattr(machine, "certificate_")):
            raise ValueError(
                "Files can be read only for a model that takes numbers and ends in one of our "
                f"estimators. Use this {type(model).__name__} from Python, with `widemargin.load`."
            )
        names = list(map(str, getattr(model, "feature_names_in_", [])))
        is_kernel = getattr(model, "kernel", None) == "precomputed"
        schema = Schema(
            columns=list(map(Column, names)),
            width=model.n_features_in_,
            target=LABEL_COLUMN,
            file_names=[] if hasattr(model, "first_index_") else [*names, LABEL_COLUMN],
            first_index=PRECOMPUTED_INDEX if is_kernel else getattr(model, "first_index_", 1),
            sparse=not isinstance(model, Pipeline),
        )
        if count_outputs(machine) > 1:
            return cls(with_numbered_outputs(schema, machine), model)
        classes = np.asarray(model.classes_ if is_classifier(model) else [])
        labels = [number_text(c) if isinstance(c, float) else str(c) for c in classes.tolist()]
        return cls(schema, model, labels, classes)

    def _restore(self, extras: dict[str, Any]) -> None:
        """Up to format 2, the labels of an imported model were in its file's order. Sort them."""
        order = np.argsort(self.classes)
        if not hasattr(self.machine, "class_order_") or (np.diff(order) > 0).all():
            return
        self.labels, self.classes = [self.labels[k] for k in order], self.classes[order]
        if self.threshold is not None:  # the other class is now the positive one
            has_probabilities = hasattr(self.machine, "predict_proba")
            self.threshold = 1 - self.threshold if has_probabilities else -self.threshold

    @property
    def machine(self) -> Any:
        """The estimator without its preprocessing."""
        return self.estimator[-1] if isinstance(self.estimator, Pipeline) else self.estimator

    @property
    def task(self) -> str:
        """One of "classification", "multi-label", "regression" and "one-class"."""
        return task_of(self.machine, bool(self.schema.outputs))

    @property
    def nameless_estimator(self) -> Any:
        """The estimator without feature names, so that it takes a plain array with no warning."""
        has_names = hasattr(self.estimator, "feature_names_in_")
        return without_names(self.estimator) if has_names else self.estimator

    @property
    def shifted_estimator(self) -> Any:
        """The estimator with `shifts` in its intercepts. Its decisions are the model's own."""
        return self.estimator if self.shifts is None else self._shifted.estimator

    @cached_property
    def _shifted(self) -> "TableModel":
        """The same model without `shifts`, which are in the intercepts of a copy of its SVM."""
        assert self.shifts is not None
        return replace(self, estimator=with_shifts(self.estimator, self.shifts), shifts=None)

    @property
    def takes_any_width(self) -> bool:
        """Whether rows may have more features than the model was trained on.

        As in LIBSVM, a feature that is zero in every support vector still counts in a distance.
        """
        return isinstance(self.estimator, SupportVectorMachine) and not self.schema.columns

    def predict(self, source: Any, options: ReadOptions | None = None) -> Array:
        """Predict the rows of a file, a data frame, a list of dicts or one dict.

        Columns are matched by name, and None is a missing value. The result has an entry for each
        row: a label as text, a regression value, or for one class 1 or -1. Several targets have a
        column each. Labels that the training file listed come as such lists: "1,3".
        """
        if (X := self._rows_of(source, options)) is None:
            return self._as_written(self._no_predictions())
        return self._as_written(self.answers(X).predictions)

    def predict_interval(self, source: Any, options: ReadOptions | None = None) -> Floats:
        """For the rows that `predict` takes: its shape, and a last axis of (lower, upper)."""
        if not self.intervals:
            raise ValueError("This model has no intervals. Train a regression with interval=0.9.")
        if (X := self._rows_of(source, options)) is None:
            return np.empty((*self._no_predictions().shape, 2))
        return bounds_of(self.intervals, X, self.answers(X).predictions)

    def _shapley_values(self, source: Any, background: Any) -> ShapleyValues:
        """Each of the two is a source for `predict`, or a `Dataset` of the model's own columns."""
        if background is not None:
            background = self._rows_to_explain(background)[:, : self.schema.width]
        return Effects(self, background).shapley_values(self._rows_to_explain(source))

    def _rows_to_explain(self, source: Any) -> Matrix:
        if not hasattr(source, "needs_encoding"):
            X = self._rows_of(source, None)
        elif (source.schema.columns, source.X.shape[1]) == (self.schema.columns, self.schema.width):
            X = source.X
        else:
            raise ValueError(
                "This Dataset has other columns than the model. Pass its file instead."
            )
        if X is None:
            raise ValueError("Shapley values need one row or more, in X and in the background.")
        return X

    def _rows_of(self, source: Any, options: ReadOptions | None) -> Matrix | None:
        """In the form of a `Dataset`'s X. None for an empty list."""
        if isinstance(source, list | tuple) and any(isinstance(row, str) for row in source):
            raise TypeError(f"Pass each row as a dict, such as {{{self.schema.names[0]!r}: ...}}.")
        if (records := as_records(source)) == []:
            return None
        X = self._plain_records.features(records) if records and options is None else None
        if X is None:
            X = self._read(as_columns(records) if records else source, options or ReadOptions())
        return X

    def _no_predictions(self) -> Array:
        shape = (0, len(self.schema.outputs)) if self.schema.outputs else (0,)
        return np.empty(shape, np.intp if self.labels else np.float64)

    def _as_written(self, predictions: Array) -> Array:
        if self.schema.outputs:
            return as_written(self.schema, predictions)
        return np.array(self.labels)[predictions] if self.labels else predictions

    @cached_property
    def _plain_records(self) -> PlainRecords:
        return PlainRecords(self.schema)

    def _read(self, source: Any, options: ReadOptions) -> Matrix:
        with open_data(source, options, self.schema.expected) as reader:
            matcher = SchemaMatcher(self.schema, reader, options)
            return matcher.features(reader.read_all(), self.takes_any_width)

    def answers(self, X: Matrix, with_scores: bool = False) -> Answers:
        """Predict rows in the form of a `Dataset`'s X, with all else that it gives if asked."""
        estimator = self._for_width(X.shape[1])
        if self.task == REGRESSION:
            f = estimator.predict(X) * self.target_spread + self.target_centre
            intervals = self.intervals if with_scores else None
            return Answers(f, bounds=bounds_of(intervals, X, f) if intervals else None)
        if self.task == MULTI_LABEL:
            return label_answers(estimator, X, with_scores)
        if self.task == ONE_CLASS:
            return Answers(
                estimator.predict(X), estimator.decision_function(X) if with_scores else None
            )
        scores = probabilities = None
        if with_scores or self.threshold is not None:
            scores, probabilities = self._scores(estimator, X)
        if self.threshold is not None and scores is not None:
            return Answers((scores >= self.threshold).astype(np.intp), scores, probabilities)
        return Answers(self._label_indices(estimator.predict(X)), scores, probabilities)

    def _decision_values(self, X: Matrix) -> Floats:
        """For two classes or one, of shape (n_samples,). Labels have a column each."""
        return np.asarray(self._for_width(X.shape[1]).decision_function(X))

    def _scores(self, estimator: Any, X: Matrix) -> tuple[Floats | None, Floats | None]:
        """Return the `scores` and the `probabilities` of a classifier's `Answers`."""
        is_binary = len(self.labels) == 2
        if not hasattr(estimator, "predict_proba"):
            return estimator.decision_function(X) if is_binary else None, None
        probabilities = np.zeros((X.shape[0], len(self.labels)))  # a fold may lack a class
        probabilities[:, self._label_indices(estimator.classes_)] = estimator.predict_proba(X)
        return probabilities[:, 1] if is_binary else None, probabilities

    def _label_indices(self, classes: Array) -> Array:
        """Map values of the estimator's `classes_` to indices into `labels`."""
        order = np.argsort(self.classes)
        return order[np.searchsorted(self.classes, classes, sorter=order)]

    def _for_width(self, width: int) -> Any:
        """Return the estimator for rows of `width` features, padding its support vectors with 0."""
        if self.shifts is not None:
            return self._shifted._for_width(width)
        if not self.takes_any_width or width == self.schema.width:
            return self.nameless_estimator
        wider = copy.copy(self.estimator)
        wider.n_features_in_ = width
        if wider.kernel != "precomputed":
            wider.support_vectors_ = with_n_columns(sp.csr_array(wider.support_vectors_), width)
            wider._restore(wider._extras())
        return wider

    def _libsvm_export(self) -> LibsvmExport:
        """Tell `save` what to write in LIBSVM's format, and what that format would lose."""
        if self.schema.outputs:  # no other obstacle's cure would help
            return LibsvmExport(self.machine, [], self.schema.first_index, [HOLDS_ONE_OUTPUT])
        obstacles = []
        scales_target = (self.target_centre, self.target_spread) != (0, 1)
        if scales_target or not self.schema.takes_file_as_it_is:
            obstacles.append(LOSES_PREPROCESSING)
        if self.threshold is not None:
            obstacles.append("its threshold would be lost")
        if self.intervals:
            obstacles.append(LOSES_INTERVALS)
        return LibsvmExport(self.shifted_estimator, self.labels, self.schema.first_index, obstacles)

    def _onnx_export(self) -> bytes:
        # Both need the optional package onnx.
        from widemargin.app.workflow import exporting
        from widemargin.interop.onnx_export.graph import refusal

        if type(self) is not TableModel:
            raise refusal(f"{type(self).__name__} is a subclass, whose own code would be lost")
        if self.intervals:
            raise refusal(LOSES_INTERVALS)
        schema, estimator = self.schema, self.shifted_estimator
        if self.task == REGRESSION:
            return exporting.regressor_file(
                schema, estimator, self.target_centre, self.target_spread
            )
        if self.task == MULTI_LABEL:
            return exporting.multi_label_file(schema, estimator)
        return exporting.classifier_file(
            schema, estimator, self.labels, self._label_indices, self.threshold
        )

    @staticmethod
    def _part_class(name: str) -> Any:
        """The private class that pickles and model files mean by this name."""
        return Answers if name == "Answers" else class_named(name)

    @classmethod
    def _new_part(cls, name: str, *fields: Any) -> Any:
        """Pickles call this by name to make a private part, and then set its attributes."""
        part_class = cls._part_class(name)
        return part_class.__new__(part_class, *fields)

    def _check_loaded(self) -> None:
        """Raise if the fields that `load` found in a model file do not fit together."""
        schema = self.schema
        require(isinstance(schema, Schema), "the schema")
        require(
            schema.width == self.estimator.n_features_in_
            and len(schema.columns) in (0, schema.width)
            and all(isinstance(column, Column) for column in schema.columns)
            and schema.first_index in (PRECOMPUTED_INDEX, 0, 1),
            "the schema",
        )
        names = [*self.labels, *schema.expected, *(schema.habits.na or [])]
        names += [name for name in (schema.group, schema.time, schema.weight) if name is not None]
        require(all(isinstance(name, str) for name in names), "a name")
        require(schema.habits.decimal in (None, ".", ","), "the decimal mark")
        require_fitting_outputs(schema, self.machine)
        fitted_classes = getattr(self.machine, "classes_", np.empty(0))
        require(self.classes.shape == (len(self.labels),), "a label")
        require(schema.outputs or np.isin(fitted_classes, self.classes).all(), "a label")
        for figure in self.target_centre, self.target_spread, self.threshold or 0.0:
            has_shape = np.shape(figure) in ((), (len(schema.output_names) or None,))
            require(has_shape and np.isfinite(figure).all(), "the target's scale")
        require(isinstance(self.summary, dict), "the summary")
        if self.shifts is not None:
            svm = self.machine
            n_functions = len(svm.intercept_ if hasattr(svm, "support_") else svm.coef_)
            is_whole = np.shape(self.shifts) == (n_functions,) and np.isfinite(self.shifts).all()
            require(is_whole and (self.labels or self.task == ONE_CLASS), "a shift of the boundary")
        if self.intervals or self.coverage is not None:
            kinds = list(map(type, self.intervals or ()))
            has_each = kinds == [ErrorBand] * len(schema.target_names) and self.task == REGRESSION
            require(has_each and 0 < (self.coverage or 0) < 1, "an interval")
        if self.background is not None:
            require(self.background.shape[1:] == (self.machine.n_features_in_,), "the background")
        # Whatever else is wrong shows in one prediction, or in the description.
        if not schema.sparse:
            self._on_processor().answers(schema.blank_rows(1), with_scores=bool(self.intervals))
        description_lines(facts_of(self))

    def _on_processor(self) -> "TableModel":
        """A copy that needs no GPU, which the machine that loads a model may lack."""
        estimator = without_names(self.estimator)
        copied = replace(self, estimator=estimator)
        if hasattr(copied.machine, "device"):
            copied.machine.device = None
        return copied


def without_names(estimator: Any) -> Any:
    """Return a shallow copy without `feature_names_in_`, in any step of a pipeline too."""
    estimator = copy.copy(estimator)
    if isinstance(estimator, Pipeline):
        estimator.steps = [(name, without_names(step)) for name, step in estimator.steps]
    elif hasattr(estimator, "__dict__"):
        vars(estimator).pop("feature_names_in_", None)
    return estimator
