"""What a predictor gives, and the file whose outputs that is."""

from collections.abc import Sequence
from decimal import Decimal
from numbers import Real
from typing import Any, NamedTuple

import numpy as np

from widemargin.core.arrays import Array
from widemargin.interop.onnx_export.graph import (
    DOUBLE,
    FLOAT,
    INT64,
    STRING,
    Node,
    Port,
    Tensor,
    joined,
    refusal,
)
from widemargin.interop.onnx_export.inputs import ROUNDOFF, Inputs

# Rounding the inputs may use up the first share of `tol`, and rounding an output the second.
INPUT_SHARE, OUTPUT_SHARE = 0.5, 0.25


class Values(NamedTuple):
    """A matrix of shape (rows, width), of entries up to about `size` that must be within `tol`."""

    tensor: Tensor
    width: int
    size: float
    tol: float

    @property
    def element(self) -> int:
        return FLOAT if self.size * ROUNDOFF <= OUTPUT_SHARE * self.tol else DOUBLE

    def scaled(self, factors: Any, shifts: Any) -> "Values":
        """values * factors + shifts. `tol` is in the SVM's units, so it is scaled too."""
        factor = float(np.abs(factors).min())
        size = factor * (self.size + float(np.abs(shifts / factors).max()))
        return Values(self.tensor * factors + shifts, self.width, size, self.tol * factor)


def joined_values(parts: Sequence[Values]) -> Values:
    """Side by side, at the precision of the part that needs the most."""
    finest = max(parts, key=lambda part: part.size / part.tol)
    width = sum(part.width for part in parts)
    return finest._replace(tensor=joined([part.tensor for part in parts]), width=width)


def probability_values(tensor: Tensor, width: int, tol: float) -> Values:
    return Values(tensor, width, 1.0, tol)


class Results(NamedTuple):
    """The results of a fitted predictor's methods, as matrices.

    Attributes
    ----------
    values : Values
        A regressor's `predict`, or `decision_function`, which for two classes has one column.
    winners : Tensor or None
        `predict` as positions in `classes`, of shape (rows, 1), or (rows, n_labels).
    probabilities : Values or None
    is_mirrored : bool
        Whether the file gives the decision value f of two classes as the columns -f and f.
    """

    values: Values | None
    winners: Tensor | None = None
    classes: Any = ()
    probabilities: Values | None = None
    is_mirrored: bool = False
    is_one_class: bool = False
    n_labels: int | None = None

    @property
    def decision(self) -> Values:
        if self.values is None:
            raise refusal("a step needs decision values from a classifier that has none")
        return self.values

    @property
    def scores(self) -> Values:
        """The output that is not a label."""
        if self.probabilities:
            return self.probabilities
        f = self.decision
        return f._replace(tensor=joined([-f.tensor, f.tensor]), width=2) if self.is_mirrored else f


def onnx_file(inputs: Inputs, results: Results) -> bytes:
    """The file, from a graph that leads from `inputs.columns` to the results."""
    graph, scores = inputs.graph, results.scores
    steps: list[Node] = graph.nodes
    graph.nodes = []  # the inputs' types are known only now, and their operators come first
    ports, X = inputs.read()

    def predicted(rows: Tensor) -> list[Tensor]:
        graph.define(inputs.columns.values, rows)
        graph.nodes.extend(steps)
        return [scores.tensor, *filter(None, [results.winners])]

    needs_blocks = graph.entries_per_row > inputs.width
    values, *winners = graph.in_blocks(X, predicted) if needs_blocks else predicted(X)
    name = "scores" if results.is_one_class else "probabilities" if winners else "variable"
    output = _output(name, values.op("Cast", to=scores.element), scores.element, [scores.width])
    return graph.file(ports, [*(_label_output(results, each) for each in winners), output])


def _output(name: str, value: Tensor, element: int, row_shape: list[int]) -> Port:
    named = value.graph.define(Tensor(value.graph, value.graph.name(name)), value)
    return Port(named, element, [None, *row_shape])


def _label_output(results: Results, winners: Tensor) -> Port:
    labels = _labels(np.asarray(results.classes).tolist())
    element = STRING if labels.dtype == object else INT64
    if results.is_one_class or results.n_labels:
        return _output("label", winners.looked_up(labels), element, [results.n_labels or 1])
    return _output("label", winners.take(0).looked_up(labels), element, [])


def _labels(classes: list[Any]) -> Array:
    """Text stays text. Booleans and whole numbers of any type become int64."""
    if all(isinstance(label, str) for label in classes):
        return np.array(list(map(str, classes)), object)
    for label in classes:
        is_number = isinstance(label, Real | Decimal | np.bool_)
        if not (is_number and int(label) == label and -(2**63) <= int(label) < 2**63):
            raise refusal(f"the label {label!r} is neither text nor a whole number of 64 bits")
    return np.array(list(map(int, classes)), np.int64)
