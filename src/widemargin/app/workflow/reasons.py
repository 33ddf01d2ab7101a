"""The columns that `predict --explain` adds: each row's largest effects, and their causes."""

from typing import Any

import numpy as np

from widemargin.app.workflow.effects import Effects, column_names, shown_values
from widemargin.app.workflow.model import TableModel
from widemargin.app.workflow.targets import MULTI_LABEL, ONE_CLASS, REGRESSION
from widemargin.core.arrays import Array, Floats, Matrix
from widemargin.core.text import number_text, quoted, shortened
from widemargin.explaining.functions import count_functions

N_REASONS = 3
# Rows are explained so many at a time as have this many Shapley values.
VALUES_PER_BATCH = 2**22


class Reasons:
    """`background` is as for `Effects`."""

    def __init__(self, model: TableModel, background: Matrix | None) -> None:
        self._model, self._effects = model, Effects(model, background)
        self._count = min(N_REASONS, model.schema.width)

    def header(self) -> list[str]:
        """Several targets or labels each have reasons of their own."""
        endings = [f"({name})" for name in self._model.schema.output_names] or [""]
        ranks = range(1, self._count + 1)
        return [f"{w} {k}{end}" for end in endings for k in ranks for w in ("reason", "effect")]

    def note(self) -> str:
        model = self._model
        moved = {
            REGRESSION: "raises the prediction",
            ONE_CLASS: "raises the decision value, and so makes the row more ordinary",
            MULTI_LABEL: "speaks for the label",
        }.get(model.task, "speaks for the predicted class")
        if len(model.labels) == 2:
            moved = f"speaks for {quoted(model.labels[1])}"
        return f"An effect is how much a column's value {moved}, compared with ordinary rows."

    def columns(self, X: Matrix, predictions: Array, mark: str) -> list[list[str]]:
        """The cells under `header`. `mark` is the decimal mark."""
        per_row = X.shape[1] * count_functions(self._model.machine)
        step, names = (
            max(1, VALUES_PER_BATCH // per_row),
            column_names(self._model.schema, X.shape[1]),
        )
        rows = []
        for some in (slice(first, first + step) for first in range(0, X.shape[0], step)):
            shown = shown_values(self._model.schema, X[some])
            for values, effects in zip(shown, self._of(X[some], predictions[some]), strict=True):
                rows.append(
                    [cell for own in effects for cell in self._cells(names, values, own, mark)]
                )
        return list(map(list, zip(*rows, strict=True)))

    def _of(self, X: Matrix, predictions: Array) -> Floats:
        """Of shape (n_rows, n_targets or 1, n_columns)."""
        values = self._effects.of(X)[0]
        if len(self._model.labels) <= 2:
            return values
        towards_predicted = self._effects.towards_classes()[:, predictions]
        return np.asarray(np.einsum("roc,or->rc", values, towards_predicted)[:, None])

    def _cells(self, names: list[str], values: Array, effects: Floats, mark: str) -> list[str]:
        """Four digits of an effect are all that the model's tolerance leaves."""
        sizes, cells = -np.abs(effects), []
        largest = np.sort(np.argpartition(sizes, self._count - 1)[: self._count])
        for at in largest[np.argsort(sizes[largest], kind="stable")].tolist():
            effect = number_text(float(f"{effects[at]:.4g}") + 0.0, mark)
            cells += [f"{names[at]} = {_value_text(values[at], mark)}", effect]
        return cells


def _value_text(value: Any, mark: str) -> str:
    if isinstance(value, str):
        return shortened(value)
    return "missing" if np.isnan(value) else number_text(float(f"{value:.10g}"), mark)
