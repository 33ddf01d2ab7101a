"""What a `TableModel` of several targets or labels does differently. Each is one of its outputs."""

import re
from dataclasses import replace
from typing import Any

import numpy as np
from sklearn.base import is_classifier

from widemargin.app.workflow.label_lists import as_lists, listed_label
from widemargin.app.workflow.metrics import Answers
from widemargin.app.workflow.schema import Column, Schema
from widemargin.core.arrays import Array, Matrix
from widemargin.core.text import listed
from widemargin.estimators.least_squares import BasisRegressor, KernelRegressor
from widemargin.estimators.outputs import indicators
from widemargin.saving.checks import require

COLUMNS_OF_Y = re.compile(r"([Cc]olumn) (\d+(?:, \d+)*) of y")


def count_outputs(machine: Any) -> int:
    """The columns of the y that a fitted estimator had. Least squares shows them only by shape."""
    if isinstance(machine, KernelRegressor):
        return int(np.prod(machine.dual_coef_.shape[1:]))
    if isinstance(machine, BasisRegressor):
        return int(np.prod(machine.coef_.shape[:-1]))
    return int(getattr(machine, "n_outputs_", 1))


def with_numbered_outputs(schema: Schema, machine: Any) -> Schema:
    """For an estimator that was fitted on arrays, and so has no names for its outputs.

    Labels are listed by their columns of y, from 0, as scikit-learn's `dump_svmlight_file` does.
    """
    numbers = range(count_outputs(machine))
    if is_classifier(machine):
        return replace(schema, outputs=[listed_label(str(k)) for k in numbers])
    targets = [f"quantile {quantile:g}" for quantile in getattr(machine, "quantiles_", ())]
    targets = targets or [f"target {k + 1}" for k in numbers]
    file_names = [*(column.name for column in schema.columns), *targets]
    return replace(schema, target=None, outputs=list(map(Column, targets)), file_names=file_names)


def label_answers(estimator: Any, X: Matrix, with_scores: bool) -> Answers:
    """Each part has a column for each label."""
    f = estimator.decision_function(X)
    if not with_scores:
        return Answers(indicators(f))
    probabilities = estimator.predict_proba(X) if hasattr(estimator, "predict_proba") else None
    return Answers(indicators(f), f if probabilities is None else probabilities, probabilities)


def as_written(schema: Schema, predictions: Array) -> Array:
    """Predictions in the training file's terms: a column for each target, or each row's list."""
    if schema.lists_labels:
        return np.array(as_lists(schema.output_names, predictions), str)
    values = np.array([column.categories for column in schema.outputs or ()])
    if not values.size:
        return predictions
    return np.asarray(values[np.arange(len(values)), predictions.astype(np.intp)])


def label_events(schema: Schema) -> list[str]:
    """For each label, a name for a row's having it, such as "3" or "spam=yes"."""
    if schema.lists_labels:
        return schema.output_names
    return [f"{column.name}={column.categories[1]}" for column in schema.outputs or ()]


def naming_outputs(message: str, schema: Schema) -> str:
    """An estimator knows an output only as "column 2 of y", which need not be the label 2."""
    names = schema.output_names

    def named(match: re.Match[str]) -> str:
        return f"{match[1]} {listed(names[int(k)] for k in match[2].split(', '))}"

    return COLUMNS_OF_Y.sub(named, message) if names else message


def require_fitting_outputs(schema: Schema, machine: Any) -> None:
    """Raise a ModelFileError unless a loaded schema has the outputs of its estimator."""
    if schema.outputs is None:
        require(not hasattr(machine, "n_outputs_"), "the list of targets")
        return
    n_values = 2 if is_classifier(machine) else 0
    require(
        len(schema.outputs) == count_outputs(machine) > 1
        and all(len(column.categories) == n_values for column in schema.outputs)
        and (is_classifier(machine) or not schema.lists_labels),
        "the list of targets",
    )
