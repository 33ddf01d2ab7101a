"""The first step of an ONNX model, which makes the SVM's features from named inputs.

scikit-learn's imputer and encoders could say the same, but skl2onnx converts neither an indicator
of missing values nor a missing category. So this step has a converter of its own.
"""

from collections.abc import Mapping, Sequence
from importlib import import_module
from typing import Any, NamedTuple

import numpy as np
from sklearn.base import BaseEstimator, TransformerMixin

from widemargin.core.arrays import Array, Floats, Indices

# Element types, by their numbers in ONNX's TensorProto.
FLOAT, INT64, DOUBLE = 1, 7, 11
UNSEEN_CATEGORY = -1.0


class Input(NamedTuple):
    """An input of shape (n_samples, width). `kind` is "float", "double" or "string".

    `codes` has the number that each string stands for. `missing` has the numbers that mean NaN.
    """

    name: str
    kind: str
    width: int = 1
    codes: Mapping[str, float] | None = None
    missing: Sequence[float] = ()


class Features(NamedTuple):
    """The features of a matrix X, in the order of `Encoder`:

    (X[:, numbers] - centres) / spreads, with `fills` for NaN; X[:, categories] == codes; and
    whether X[:, gappy] is NaN.
    """

    numbers: Indices
    fills: Floats
    centres: Floats
    spreads: Floats
    categories: Indices
    codes: Indices
    gappy: Indices


class Preparation(TransformerMixin, BaseEstimator):  # type: ignore[misc]
    """Puts the inputs side by side as X, and computes its `features` if there are any."""

    def __init__(self, inputs: list[Input], features: Features | None = None) -> None:
        self.inputs = inputs
        self.features = features


def set_output_shape(operator: Any) -> None:
    inputs, features = operator.raw_operator.inputs, operator.raw_operator.features
    width = sum(each.width for each in inputs)
    if features:
        width = len(features.numbers) + len(features.codes) + len(features.gappy)
    types = import_module("skl2onnx.common.data_types")
    operator.outputs[0].type = types.FloatTensorType([None, width])


def add_nodes(scope: Any, operator: Any, container: Any) -> None:
    """The converter. It computes in float64, so that centring loses no digits."""
    graph, step = _Graph(scope, container), operator.raw_operator
    columns = map(graph.as_numbers, step.inputs, operator.input_full_names)
    X = graph.node("Concat", *columns, axis=1)
    result = graph.features(X, step.features) if step.features else X
    container.add_node("Cast", result, operator.output_full_names, name=graph.name(), to=FLOAT)


class _Graph:
    """Adds nodes to skl2onnx's container. Each method returns the name of its result."""

    def __init__(self, scope: Any, container: Any) -> None:
        self._scope, self._container = scope, container

    def name(self) -> str:
        return str(self._scope.get_unique_variable_name("prepared"))

    def node(self, operation: str, *inputs: str | Array, **attributes: Any) -> str:
        names = [each if isinstance(each, str) else self._constant(each) for each in inputs]
        output = self.name()
        self._container.add_node(operation, names, output, name=output, **attributes)
        return output

    def _constant(self, values: Array) -> str:
        name, kind = self.name(), INT64 if values.dtype.kind == "i" else DOUBLE
        self._container.add_initializer(name, kind, values.shape, values.tolist())
        return name

    def as_numbers(self, source: Input, name: str) -> str:
        if source.codes is not None:
            name = self.node(
                "LabelEncoder",
                name,
                op_domain="ai.onnx.ml",
                op_version=2,
                keys_strings=list(source.codes),
                values_floats=list(source.codes.values()),
                default_float=UNSEEN_CATEGORY,
            )
        numbers = self.node("Cast", name, to=DOUBLE)
        for value in source.missing:
            as_given = np.array([value], np.float32 if source.kind == "float" else np.float64)
            is_missing = self.node("Equal", numbers, as_given)
            numbers = self.node("Where", is_missing, np.array([np.nan]), numbers)
        return numbers

    def features(self, X: str, features: Features) -> str:
        parts = []
        if len(features.numbers):
            numbers = self.node("Gather", X, features.numbers, axis=1)
            filled = self.node("Where", self.node("IsNaN", numbers), features.fills, numbers)
            centred = self.node("Sub", filled, features.centres)
            parts.append(self.node("Div", centred, features.spreads))
        if len(features.categories):
            repeated = self.node("Gather", X, features.categories, axis=1)
            parts.append(self.node("Equal", repeated, features.codes.astype(np.float64)))
        if len(features.gappy):
            parts.append(self.node("IsNaN", self.node("Gather", X, features.gappy, axis=1)))
        return self.node("Concat", *(self.node("Cast", each, to=DOUBLE) for each in parts), axis=1)
