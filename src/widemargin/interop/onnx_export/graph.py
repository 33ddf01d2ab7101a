"""Writes ONNX operators as array expressions, and keeps those that an output needs."""

import itertools
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

from widemargin.core.arrays import Array
from widemargin.core.errors import ModelFileError

# onnxruntime 1.20 runs these. Version 20 is the first with regular expressions.
OPSETS, IR_VERSION = {"": 20, "ai.onnx.ml": 3}, 9
BOOL, DOUBLE, FLOAT = int(TensorProto.BOOL), int(TensorProto.DOUBLE), int(TensorProto.FLOAT)
INT64, STRING = int(TensorProto.INT64), int(TensorProto.STRING)
# A file holds at most 2 GB, and a runtime expands sparse constants under the same limit.
MOST_VALUES = 250_000_000
# Rows are predicted in blocks whose largest array has about this many entries.
ENTRIES_PER_BLOCK = 2**21
# From this size, a constant that is mostly zeros is stored without them.
SMALLEST_SPARSE = 2**16


def refusal(reason: str) -> ModelFileError:
    return ModelFileError(f"Cannot write this model as ONNX: {reason}.")


def refuse_too_many(n_values: int) -> None:
    if n_values > MOST_VALUES:
        raise refusal(
            f"its {n_values:,} numbers would pass the format's limit of 2 GB. For wide data, use "
            "LinearSVC or LinearSVR, or select fewer features"
        )


def _binary(operator: str) -> Callable[["Tensor", Any], "Tensor"]:
    def method(own: "Tensor", other: Any) -> "Tensor":
        other = other if isinstance(other, Tensor) else np.asarray(other, np.float64)
        return own.op(operator, other)

    return method


@dataclass(frozen=True)
class Tensor:
    """A value in the graph. Arithmetic broadcasts as in NumPy, and its constants are float64."""

    graph: "Graph"
    name: str

    __add__ = _binary("Add")
    __sub__ = _binary("Sub")
    __mul__ = _binary("Mul")
    __truediv__ = _binary("Div")
    __pow__ = _binary("Pow")
    __ge__ = _binary("GreaterOrEqual")
    __gt__ = _binary("Greater")
    __lt__ = _binary("Less")
    equals = _binary("Equal")

    def __rsub__(self, number: float) -> "Tensor":
        return self.graph.op("Sub", float(number), self)

    def __neg__(self) -> "Tensor":
        return self.op("Neg")

    def __matmul__(self, matrix: Any) -> "Tensor":
        """Not MatMul: onnxruntime merges a neighbouring factor into that, rounded to float32."""
        return self.op("Gemm", np.asarray(matrix, np.float64))

    def op(self, operator: str, *others: Any, **attributes: Any) -> "Tensor":
        return self.graph.op(operator, self, *others, **attributes)

    def as_numbers(self) -> "Tensor":
        return self.op("Cast", to=DOUBLE)

    def take(self, indices: Any, axis: int = 1) -> "Tensor":
        indices = indices if isinstance(indices, Tensor) else np.asarray(indices, np.int64)
        return self.op("Gather", indices, axis=axis)

    def reduce(self, operator: str = "Sum", axis: int = 1, keepdims: bool = True) -> "Tensor":
        return self.op(f"Reduce{operator}", [axis], keepdims=int(keepdims))

    def argmax(self) -> "Tensor":
        """The first of the largest columns, as a number of shape (rows, 1)."""
        return self.op("ArgMax", axis=1).as_numbers()

    def replaced(self, mask: "Tensor", value: Any) -> "Tensor":
        value = value if isinstance(value, Tensor) else np.asarray(value, np.float64)
        return mask.op("Where", value, self)

    def clip(self, low: Any, high: Any) -> "Tensor":
        """Unlike ONNX's Clip, this is sure to keep NaN."""
        return self.replaced(self < low, low).replaced(self > high, high)

    def looked_up(self, values: Any) -> "Tensor":
        """values[self], for a tensor of whole numbers."""
        return self.graph.op("Gather", values, self.op("Cast", to=INT64))

    def failing_where(self, mask: "Tensor", message: str) -> "Tensor":
        """The same values. But if `mask` is true anywhere, the run fails with this message.

        ONNX has no assertion. An index out of range is an error, which quotes its node's name.
        """
        count = mask.as_numbers().reduce().op("Cast", to=INT64)
        return self + self.graph.op("Gather", [0.0], count, name=f"{message} {self.graph.name()}")

    def requiring_finite(self, step: Any) -> "Tensor":
        """Fail on NaN or infinity, as `step` does."""
        message = f"{type(step).__name__} got a missing or infinite value"
        return self.failing_where((self - self).reduce().op("IsNaN"), message)


def joined(parts: Sequence[Tensor]) -> Tensor:
    """Matrices side by side."""
    return parts[0].op("Concat", *parts[1:], axis=1)


class Node(NamedTuple):
    """An operator, and the names of the values that it or its body reads."""

    proto: onnx.NodeProto
    reads: set[str]


class Port(NamedTuple):
    """An input or output of the file, or of a loop's body. None in `shape` is any size."""

    tensor: Tensor
    element: int
    shape: Sequence[int | None]

    def described(self) -> onnx.ValueInfoProto:
        return helper.make_tensor_value_info(self.tensor.name, self.element, self.shape)


class Graph:
    """The operators so far. No name that it makes is one of `input_names`."""

    def __init__(self, input_names: Sequence[str]) -> None:
        self.nodes: list[Node] = []
        # The most entries that any array has for one row of the input.
        self.entries_per_row = 1
        self._constants: dict[str, Array] = {}
        self._taken, self._numbers = set(input_names), itertools.count()

    def name(self, wanted: str | None = None) -> str:
        name = wanted or f"v{next(self._numbers)}"
        while name in self._taken:
            name += "_"
        return name

    def placeholder(self) -> Tensor:
        """A value that a loop or `define` gives later."""
        return Tensor(self, self.name())

    def define(self, placeholder: Tensor, value: Tensor) -> Tensor:
        self._add(helper.make_node("Identity", [value.name], [placeholder.name]))
        return placeholder

    def holds_per_row(self, n_entries: int) -> None:
        self.entries_per_row = max(self.entries_per_row, n_entries)

    def op(self, operator: str, *inputs: Any, **attributes: Any) -> Tensor:
        """Add an operator. An input that is not a `Tensor` becomes a constant."""
        result = self.placeholder()
        self._add(helper.make_node(operator, self._names(inputs), [result.name], **attributes))
        return result

    def _names(self, values: Sequence[Any]) -> list[str]:
        names = [each.name if isinstance(each, Tensor) else self.name() for each in values]
        for name, value in zip(names, values, strict=True):
            if not isinstance(value, Tensor):
                self._constants[name] = np.asarray(value)
        return names

    def _add(self, proto: onnx.NodeProto, body: Sequence[Node] = ()) -> None:
        # onnxruntime names a merged node after its parts, and refuses two of one name.
        proto.name = proto.name or proto.output[0]
        self.nodes.append(Node(proto, set(proto.input).union(*(node.reads for node in body))))

    @contextmanager
    def apart(self) -> Iterator[list[Node]]:
        """Collect the operators of the block in a list of their own."""
        outer, self.nodes = self.nodes, []
        yield self.nodes
        self.nodes = outer

    def loop(
        self,
        n_trips: Tensor | int,
        start: Sequence[Tensor],
        body: Callable[..., tuple[Tensor | None, Sequence[Tensor]]],
    ) -> list[Tensor]:
        """Repeat `go_on, matrices = body(trip, *state)`, until `go_on` is false if there is one.

        The first matrices are the next state, and their last values are returned. Any others are
        returned stacked, with shape (n_trips, rows, columns).
        """
        trip, going, *state = (self.placeholder() for _ in range(2 + len(start)))
        with self.apart() as nodes:
            go_on, matrices = body(trip, *state)
            go_on, *matrices = (each.op("Identity") for each in (go_on or going, *matrices))
        nodes = _needed(nodes, [go_on, *matrices])
        inputs = [Port(trip, INT64, []), Port(going, BOOL, []), *map(_matrix_port, state)]
        outputs = [Port(go_on, BOOL, []), *map(_matrix_port, matrices)]
        subgraph = _graph_proto(self.name(), nodes, inputs, outputs)
        arguments, results = self._names([n_trips, True, *start]), [self.name() for _ in matrices]
        self._add(helper.make_node("Loop", arguments, results, body=subgraph), nodes)
        return [Tensor(self, name) for name in results]

    def in_blocks(self, X: Tensor, body: Callable[[Tensor], Sequence[Tensor]]) -> list[Tensor]:
        """body(X), computed on blocks of rows so that memory does not grow with their number.

        A loop's results must have one shape, so the last block is filled up with its last row.
        """
        n_rows = X.op("Shape").take(0, axis=0)
        most_rows = max(ENTRIES_PER_BLOCK // self.entries_per_row, 1)
        n_blocks = n_rows.op("Div", most_rows).op("Add", 1)
        size = n_rows.op("Add", n_blocks).op("Sub", 1).op("Div", n_blocks)
        offsets, last = self.op("Range", 0, size, 1), n_rows.op("Sub", 1)

        def on_block(trip: Tensor) -> tuple[None, Sequence[Tensor]]:
            rows = trip.op("Mul", size).op("Add", offsets).op("Min", last)
            return None, body(X.take(rows, axis=0))

        stacks, end = self.loop(n_blocks, [], on_block), n_rows.op("Unsqueeze", [0])
        return [stack.op("Flatten", axis=2).op("Slice", [0], end) for stack in stacks]

    def file(self, inputs: Sequence[Port], outputs: Sequence[Port]) -> bytes:
        nodes = _needed(self.nodes, [port.tensor for port in outputs])
        read = set[str]().union(*(node.reads for node in nodes))
        constants = {name: values for name, values in self._constants.items() if name in read}
        refuse_too_many(sum(values.size for values in constants.values()))
        nodes = [*itertools.starmap(_constant_node, constants.items()), *nodes]
        domains = {node.proto.domain for node in nodes}
        model = helper.make_model(
            _graph_proto("widemargin", nodes, inputs, outputs),
            opset_imports=[helper.make_opsetid(name, OPSETS[name]) for name in sorted(domains)],
            ir_version=IR_VERSION,
            producer_name="widemargin",
        )
        return bytes(model.SerializeToString())


def _matrix_port(tensor: Tensor) -> Port:
    return Port(tensor, DOUBLE, [None, None])


def _graph_proto(
    name: str, nodes: Sequence[Node], inputs: Sequence[Port], outputs: Sequence[Port]
) -> onnx.GraphProto:
    described = ([port.described() for port in ports] for ports in (inputs, outputs))
    return helper.make_graph([node.proto for node in nodes], name, *described)


def _needed(nodes: Sequence[Node], results: Sequence[Tensor]) -> list[Node]:
    """The nodes on which the results depend, in their order."""
    wanted, kept = {result.name for result in results}, []
    for node in reversed(nodes):
        if not wanted.isdisjoint(node.proto.output):
            kept.append(node)
            wanted |= node.reads
    return kept[::-1]


def _constant_node(name: str, values: Array) -> Node:
    if values.size < SMALLEST_SPARSE or 4 * np.count_nonzero(values) > values.size:
        stored: dict[str, Any] = {"value": numpy_helper.from_array(values)}
    else:
        positions = np.flatnonzero(values)
        parts = numpy_helper.from_array(values.flat[positions]), numpy_helper.from_array(positions)
        stored = {"sparse_value": helper.make_sparse_tensor(*parts, values.shape)}
    return Node(helper.make_node("Constant", [], [name], **stored), set())
