"""Applies a fitted model to a file: `evaluate`, `verify_file` and `predict_file`."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from widemargin.app.io.chunks import Chunk, Reader
from widemargin.app.io.opening import open_data
from widemargin.app.io.options import ReadOptions
from widemargin.app.io.writing import table_output
from widemargin.app.workflow.annotations import Annotations, read_annotations
from widemargin.app.workflow.label_lists import listed_values, refuse_label_lists
from widemargin.app.workflow.matching import SchemaMatcher
from widemargin.app.workflow.metrics import Evaluation, baseline_of, checked_metric
from widemargin.app.workflow.model import TableModel
from widemargin.app.workflow.output_scores import ScoredRows, evaluation_for
from widemargin.app.workflow.prediction_table import PredictionTable
from widemargin.app.workflow.reasons import Reasons
from widemargin.app.workflow.schema import (
    PRECOMPUTED_INDEX,
    column_index,
    kernel_rows,
)
from widemargin.app.workflow.summaries import without_summary_rows
from widemargin.app.workflow.targets import MULTI_LABEL, ONE_CLASS, target_values
from widemargin.core.arrays import Array, Floats, Indices, Matrix
from widemargin.core.errors import DataError
from widemargin.core.public import public
from widemargin.core.streams import PathLike
from widemargin.core.text import counted, listed, quoted
from widemargin.diagnostics.conditions import Verification
from widemargin.diagnostics.proof import verify

MOST_BACKGROUND_ROWS = 1000


class LabelledRows(NamedTuple):
    """A file's X and y, in the form that a `Dataset` has them, with notes on how it was read.

    `unknown_labels` has a column of 0 and 1 for each listed label that the model lacks.
    """

    file: str
    X: Matrix
    y: Array
    annotations: Annotations
    notes: list[str]
    unknown_labels: dict[str, Indices]


def read_labelled_rows(
    model: TableModel,
    source: Any,
    options: ReadOptions | None,
    keep_extra_features: bool = False,
    as_trained: bool = False,
) -> LabelledRows:
    """Read the rows that have a target, by the model's schema.

    A one-class model needs no target, and gets zeros for y. For `keep_extra_features`, see
    `SchemaMatcher.features`. With `as_trained`, a kernel's rows are sorted as for training.
    """
    options = options or ReadOptions()
    with open_data(source, options, model.schema.expected) as reader:
        matcher = SchemaMatcher(model.schema, reader, options)
        chunk = reader.read_all()
    chunk, left_out = without_summary_rows(chunk, matcher.parser)
    if as_trained and reader.is_libsvm and model.schema.first_index == PRECOMPUTED_INDEX:
        chunk, _ = kernel_rows(chunk) or (chunk, None)
    X = matcher.features(chunk, keep_extra_features)
    y, unknown = _targets_in(chunk, model, matcher, reader)
    missing = np.asarray(np.isnan(y).reshape(len(y), -1).any(axis=1))
    targets = model.schema.target_names
    if missing.all():
        what = "row with every target" if len(targets) > 1 else "values in the target"
        raise DataError(f"{reader.file} has no {what}, {listed(targets)}.")
    notes = _reading_notes(reader, matcher, int((~missing).sum())) + left_out
    if missing.any():
        X, y, chunk = X[np.flatnonzero(~missing)], y[~missing], chunk.filter(~missing)
        which = "every" if len(targets) > 1 else "a"
        notes.append(f"Left out {counted(int(missing.sum()), 'row')} without {which} target.")
    if unknown := {name: own[~missing] for name, own in unknown.items()}:
        notes.append(f"Labels that the model does not know count as missed: {listed(unknown)}.")
    annotations = read_annotations(model.schema, matcher.names, chunk, matcher.parser)
    y = y.astype(np.intp) if model.labels or model.task == MULTI_LABEL else y
    return LabelledRows(reader.file, X, y, annotations, notes, unknown)


def _targets_in(
    chunk: Chunk, model: TableModel, matcher: SchemaMatcher, reader: Reader
) -> tuple[Floats, dict[str, Indices]]:
    """Return y, with NaN for what is missing, and the `unknown_labels`."""
    if model.task == ONE_CLASS:
        return np.zeros(len(chunk.lines)), {}
    schema, parser = model.schema, matcher.parser
    found = dict(zip(schema.target_names, matcher.target_indices, strict=True))
    if absent := [name for name, index in found.items() if index is None]:
        raise DataError(
            f"{reader.file} lacks the target, {listed(absent)}. Its columns are "
            f"{listed(matcher.names)}."
        )
    columns = [chunk.columns[index] for index in found.values() if index is not None]
    if schema.lists_labels:
        return listed_values(schema, columns[0], parser)
    if schema.outputs:
        pairs = zip(schema.outputs, columns, strict=True)
        return np.column_stack([target_values(*pair, parser) for pair in pairs]), {}
    if reader.is_libsvm:
        refuse_label_lists(columns[0], "This model takes one for each row.")
    return target_values(schema.target_with(model.labels), columns[0], parser), {}


def _reading_notes(reader: Reader, matcher: SchemaMatcher, n_rows: int) -> list[str]:
    return [reader.summary(n_rows, matcher.parser.decisions()), *matcher.notes()]


@public
def evaluate(
    model: Any, source: Any, *, metric: str | None = None, options: ReadOptions | None = None
) -> Evaluation:
    """Score a `TableModel`, or any fitted estimator, on a file or a data frame with its target."""
    model = TableModel.around(model)
    training_metric = model.summary.get("evaluation", {}).get("metric")
    has_many = bool(model.schema.outputs)
    metric = checked_metric(metric or training_metric, model.task, len(model.labels), has_many)
    file, X, y, annotations, notes, unknown = read_labelled_rows(
        model, source, options, model.takes_any_width
    )
    # The baseline comes from the training rows, if the model remembers it.
    baseline = model.summary.get("trivial", baseline_of(model.machine, y, annotations.weights))
    rows = ScoredRows(y, model.answers(X, with_scores=True), annotations, unknown, f"of {file}")
    return replace(evaluation_for(model, metric, rows, baseline), notes=notes)


@public
def verify_file(model: Any, source: Any, *, options: ReadOptions | None = None) -> Verification:
    """Run `verify` on a model and the file or data frame that it was trained on."""
    model = TableModel.around(model)
    if model.machine.certificate_.status == "unknown":
        raise ValueError(
            "This model came from another library. A LIBSVM model file keeps neither C nor which "
            "training rows are the support vectors, so it cannot be verified."
        )
    file, X, y, annotations, *_ = read_labelled_rows(model, source, options, as_trained=True)
    if model.schema.weight is not None and annotations.weights is None:
        raise DataError(f"{file} lacks the weights of the fit, {quoted(model.schema.weight)}.")
    y = model.classes[y] if model.labels else (y - model.target_centre) / model.target_spread
    return verify(model.nameless_estimator, X, y, annotations.weights)


@public
def predict_file(
    model: Any,
    source: Any,
    output: PathLike = "-",
    *,
    keep: Sequence[str] = (),
    scores: bool = False,
    explain: bool = False,
    background: Any = None,
    raw: bool = False,
    options: ReadOptions | None = None,
) -> list[str]:
    """Write a prediction for each row of the source, and return notes on what was read.

    A file is processed a chunk at a time, so memory does not grow with its rows.

    The output has the source's separator and decimal mark. Its columns are the prediction, any
    interval or probabilities, the decision value if `scores`, the three largest Shapley values if
    `explain`, and the source's columns named in `keep`. `background` is a file or a data frame of
    ordinary rows for those values, in the place of the model's own.
    Several targets have a column each, and several labels a probability and a decision value each.
    Unless `raw`, text that a spreadsheet would run as a formula gets a leading apostrophe.
    """
    model = TableModel.around(model)
    options = options or ReadOptions()
    if background is not None and not explain:
        raise ValueError("A background is what --explain compares with. Pass that too.")
    reasons = Reasons(model, _background_rows(model, background, options)) if explain else None
    with (
        open_data(source, options, model.schema.expected) as reader,
        table_output(output, reader.separator, raw) as write,
    ):
        matcher = SchemaMatcher(model.schema, reader, options)
        kept = list(dict.fromkeys(column_index(reader.file, matcher.names, name) for name in keep))
        table = PredictionTable(model, matcher, scores, reasons, kept)
        for chunk in reader.chunks:
            write(table.rows_for(chunk))
        if not table.n_predicted:
            raise DataError(f"{reader.file} has no rows of data.")
    notes = _reading_notes(reader, matcher, table.n_predicted)
    if table.n_empty:
        empty_rows = counted(table.n_empty, "row")
        notes.append(f"{empty_rows} of separators alone kept in place, with no prediction.")
    return [*notes, reasons.note()] if reasons else notes


def _background_rows(model: TableModel, source: Any, options: ReadOptions) -> Matrix | None:
    """A long file is sampled, since the time grows with its rows."""
    if source is None:
        return None
    X = model._read(source, options)[:, : model.schema.width]
    return X[np.sort(np.random.default_rng(0).permutation(X.shape[0])[:MOST_BACKGROUND_ROWS])]
