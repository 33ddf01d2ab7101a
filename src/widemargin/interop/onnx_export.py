"""A model as ONNX. skl2onnx converts what `to_sklearn` gives, behind a step that reads the inputs.

ONNX's SVM operators compute in float32. docs/deploying.md says how far that moves a prediction.
"""

import warnings
from collections.abc import Iterator
from importlib import import_module
from importlib.util import find_spec
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse as sp
from sklearn.base import is_classifier
from sklearn.compose import ColumnTransformer
from sklearn.pipeline import Pipeline
from sklearn.preprocessing import OneHotEncoder, OrdinalEncoder

from widemargin.core.errors import ModelFileError
from widemargin.core.text import printable
from widemargin.diagnostics.functions import dense
from widemargin.interop.converting import to_sklearn
from widemargin.interop.onnx_inputs import Input, Preparation, add_nodes, set_output_shape
from widemargin.interop.patching import unpatched

# The versions of the two operator sets, which runtimes have read since 2022.
OPSETS = {"": 17, "ai.onnx.ml": 3}
# ONNX stores support vectors densely, at five bytes a value, in a file of at most 2 GB.
MOST_VALUES = 400_000_000
# An error in the decision values of this share of their size is worth a warning.
NOTABLE_ERROR = 0.01
FLOAT32_EPS = float(np.finfo(np.float32).eps)


class OnnxExport(NamedTuple):
    """What to write. An object that wraps an estimator returns this from `_onnx_export()`.

    `steps` are scikit-learn's own. They take the result of `preparation`, or else the inputs.
    """

    inputs: list[Input]
    preparation: Preparation | None
    steps: list[Any]


def refusal(reason: str) -> ModelFileError:
    return ModelFileError(f"Cannot write this model as ONNX: {reason}.")


def onnx_bytes(model: Any) -> bytes:
    """Return the model's ONNX file, or raise a ModelFileError for what it cannot express."""
    if find_spec("skl2onnx") is None:
        raise ImportError("ONNX needs skl2onnx. Install it with: pip install 'widemargin[onnx]'")
    export = model._onnx_export() if hasattr(model, "_onnx_export") else plain_export(model)
    for step in _all_steps(export.steps):
        _check_step(step)
    converted = _converted(export)
    _name_inputs(converted.graph, [each.name for each in export.inputs])
    return bytes(converted.SerializeToString())


def sklearn_steps(model: Any) -> list[Any]:
    """The steps of an estimator, a pipeline or the best one of a search, as scikit-learn's."""
    try:
        converted = to_sklearn(getattr(model, "best_estimator_", model))
    except ValueError as error:
        raise refusal(str(error).partition(". ")[0]) from None
    steps = [step for _, step in converted.steps] if type(converted) is Pipeline else [converted]
    steps[-1] = getattr(steps[-1], "best_estimator_", steps[-1])
    return [step for step in steps if step not in (None, "passthrough")]


def plain_export(model: Any) -> OnnxExport:
    """A model that was fitted on a data frame gets an input for each column, and any other one."""
    steps = sklearn_steps(model)
    first = steps[0]
    if not hasattr(first, "n_features_in_"):
        raise refusal(f"{type(first).__name__} does not read rows of numbers or categories")
    if not hasattr(first, "feature_names_in_"):
        if _reads_text(first):
            raise refusal("its categories need named columns. Fit it on a data frame")
        return OnnxExport([Input("X", "float", first.n_features_in_)], None, steps)
    names = first.feature_names_in_.tolist()
    if type(first) is not ColumnTransformer:
        if _reads_text(first):
            raise refusal("its categories must be encoded inside a ColumnTransformer")
        inputs = [Input(name, "float") for name in names]
        return OnnxExport(inputs, Preparation(inputs), steps)
    positions, text_columns = {name: at for at, name in enumerate(names)}, set[int]()
    for number, (name, step, selection) in enumerate(first.transformers_):
        # By position, because skl2onnx would respell names.
        columns = np.atleast_1d(_positions(selection, positions)).tolist()
        first.transformers_[number] = name, step, columns
        text_columns.update(columns if _reads_text(step) else [])
    kinds = ["string" if at in text_columns else "float" for at in range(len(names))]
    return OnnxExport(list(map(Input, names, kinds)), None, steps)


def _positions(selection: Any, positions: dict[str, int]) -> Any:
    """The column numbers that a `ColumnTransformer` means by names, numbers, a mask or a slice."""
    if not isinstance(selection, slice):
        selection = [positions.get(each, each) for each in np.atleast_1d(selection).tolist()]
    elif isinstance(selection.start, str) or isinstance(selection.stop, str):
        last = positions.get(selection.stop, len(positions))
        selection = slice(positions.get(selection.start), last + 1)
    return np.arange(len(positions))[selection]


def _reads_text(step: Any) -> bool:
    encoders = (s for s in _all_steps([step]) if isinstance(s, OneHotEncoder | OrdinalEncoder))
    return any(own.dtype.kind in "OU" for each in encoders for own in each.categories_)


def _all_steps(steps: list[Any]) -> Iterator[Any]:
    """The steps, and the fitted ones inside them."""
    for step in steps:
        yield step
        for name in ("steps", "transformers_", "transformer_list"):
            yield from _all_steps([named[1] for named in getattr(step, name, [])])
        yield from _all_steps(getattr(step, "estimators_", []))


def _check_step(step: Any) -> None:
    """Raise for what skl2onnx would drop or change without a word."""
    if getattr(step, "add_indicator", False):
        raise refusal("it has no counterpart of an imputer's add_indicator")
    if hasattr(step, "token_pattern"):
        raise refusal("it splits text into other words than scikit-learn does")
    if getattr(step, "break_ties", False):
        raise refusal("break_ties would be lost")
    if hasattr(step, "support_vectors_"):
        _prepare_kernel_svm(step)
    elif sp.issparse(getattr(step, "coef_", None)):
        step.densify()


def _prepare_kernel_svm(svm: Any) -> None:
    if not isinstance(svm.kernel, str) or svm.kernel == "precomputed":
        raise refusal("it has only the linear, poly, rbf and sigmoid kernels")
    n_vectors, n_features = svm.support_vectors_.shape
    if not n_vectors:
        raise refusal("it has no support vectors, and so predicts a constant")
    if n_vectors * n_features > MOST_VALUES:
        raise refusal(
            f"its {n_vectors:,} support vectors of {n_features:,} features would pass the "
            "format's limit of 2 GB. For wide data, use LinearSVC or LinearSVR"
        )
    svm.support_vectors_, svm.dual_coef_ = dense(svm.support_vectors_), dense(svm.dual_coef_)
    error = _float32_error(svm)
    size = 1.0 if is_classifier(svm) else max(1.0, abs(float(svm.intercept_[0])))
    if error > NOTABLE_ERROR * size:
        warnings.warn(
            f"ONNX computes in float32, where this model's decision values may be off by "
            f"{error:.2g}. Scale the features or lower C, and compare its predictions with ours.",
            UserWarning,
            stacklevel=5,
        )


def _float32_error(svm: Any) -> float:
    """About eps |a| times the largest kernel value, or for RBF its change as a row is rounded."""
    squared_length = float(np.square(svm.support_vectors_).sum(axis=1).max())
    argument = svm._gamma * squared_length + abs(svm.coef0)
    sizes = {
        "linear": squared_length,
        "poly": np.float64(argument) ** (svm.degree if svm.kernel == "poly" else 1),
        "sigmoid": 1 + argument,
        "rbf": 1 + np.sqrt(svm._gamma * squared_length),
    }
    return float(FLOAT32_EPS * np.linalg.norm(svm.dual_coef_, axis=1).max() * sizes[svm.kernel])


def _converted(export: OnnxExport) -> Any:
    """skl2onnx's model, whose inputs have placeholders for names."""
    with unpatched():
        skl2onnx, types = import_module("skl2onnx"), import_module("skl2onnx.common.data_types")
    skl2onnx.update_registered_converter(Preparation, "Preparation", set_output_shape, add_nodes)
    inputs = [
        (f"input_{at}", getattr(types, f"{each.kind.title()}TensorType")([None, each.width]))
        for at, each in enumerate(export.inputs)
    ]
    steps, last = [*filter(None, [export.preparation]), *export.steps], export.steps[-1]
    try:
        # skl2onnx reads attributes that scikit-learn has deprecated.
        with warnings.catch_warnings(action="ignore"):
            return skl2onnx.convert_sklearn(
                Pipeline([(f"step_{at}", step) for at, step in enumerate(steps)]),
                name="widemargin",
                initial_types=inputs,
                target_opset=OPSETS,
                options=_plain_outputs(last),
            )
    except Exception as error:  # each of its converters raises its own kind
        raise refusal(f"skl2onnx says: {printable(str(error).partition(chr(10))[0])}") from None


def _plain_outputs(last: Any) -> dict[int, dict[str, bool]]:
    """Ask for a matrix of scores, and not a dict for each row. `LinearSVC` gives that anyway."""
    if not is_classifier(last) or type(last).__name__ == "LinearSVC":
        return {id(last): {}}
    if hasattr(last, "support_") and not hasattr(last, "predict_proba"):
        return {id(last): {"zipmap": False, "raw_scores": True}}  # or they have LIBSVM's sign
    return {id(last): {"zipmap": False}}


def _name_inputs(graph: Any, names: list[str]) -> None:
    """Give the inputs their exact names. Any other value of such a name gets a trailing _."""
    renamed = {f"input_{at}": name for at, name in enumerate(names)}
    used = {name for node in graph.node for name in node.output}
    used |= {each.name for each in graph.initializer}
    for name in used & set(names):
        renamed[name] = name
        while renamed[name] in used or renamed[name] in names:
            renamed[name] += "_"
    for value in (*graph.input, *graph.output, *graph.initializer, *graph.value_info):
        value.name = renamed.get(value.name, value.name)
    for node in graph.node:
        node.input[:] = [renamed.get(name, name) for name in node.input]
        node.output[:] = [renamed.get(name, name) for name in node.output]
