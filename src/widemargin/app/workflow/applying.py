"""Using a model on a file: scoring it, proving it, and writing its predictions."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from widemargin.app.io.chunks import Chunk, Reader
from widemargin.app.io.numbers import number_text
from widemargin.app.io.opening import open_data
from widemargin.app.io.options import ReadOptions
from widemargin.app.io.writing import table_output
from widemargin.app.workflow.metrics import Evaluation, checked_metric, evaluation_of
from widemargin.app.workflow.model import TableModel
from widemargin.app.workflow.schema import Matcher, column_at
from widemargin.app.workflow.targets import ONE_CLASS, target_values
from widemargin.core.arrays import Array, Matrix
from widemargin.core.errors import DataError
from widemargin.core.streams import PathLike
from widemargin.core.text import counted, listed, quoted
from widemargin.diagnostics.conditions import Verification
from widemargin.diagnostics.proof import verify


class LabelledRows(NamedTuple):
    file: str
    X: Matrix
    y: Array
    notes: list[str]


def read_like(
    model: TableModel, source: Any, options: ReadOptions | None, any_width: bool
) -> LabelledRows:
    """The rows that have a target, read as the model's training file was. One class needs none."""
    options = options or ReadOptions()
    with open_data(source, options, model.schema.expected) as reader:
        matcher, chunk = Matcher(model.schema, reader, options), reader.whole()
    X, y, skipped = matcher.features(chunk, any_width), np.zeros(len(chunk.lines)), []
    if model.task != ONE_CLASS:
        if matcher.target is None:
            raise DataError(
                f"{reader.file} lacks the target, {quoted(model.schema.target)}. Its columns are "
                f"{listed(matcher.names)}."
            )
        y = target_values(chunk.columns[matcher.target], model.labels, matcher.interpreter)
    if (missing := np.isnan(y)).all():
        raise DataError(
            f"{reader.file} has no values in the target, {quoted(model.schema.target)}."
        )
    if missing.any():
        X, y = X[np.flatnonzero(~missing)], y[~missing]
        skipped = [f"Left out {counted(int(missing.sum()), 'row')} without a target."]
    notes = _notes(reader, matcher, len(y)) + skipped
    return LabelledRows(reader.file, X, y.astype(np.intp) if model.labels else y, notes)


def _notes(reader: Reader, matcher: Matcher, rows: int) -> list[str]:
    return [reader.summary(rows, matcher.interpreter.decisions()), *matcher.notes()]


def evaluate(
    model: Any, source: Any, *, metric: str | None = None, options: ReadOptions | None = None
) -> Evaluation:
    """Score a `TableModel`, or any fitted estimator, on a file or a data frame with its target."""
    model = TableModel.around(model)
    usual = model.summary.get("evaluation", {}).get("metric")
    metric = checked_metric(metric or usual, model.task, len(model.labels))
    file, X, y, notes = read_like(model, source, options, model.takes_any_width)
    own = np.bincount(y).argmax() if model.labels else y.mean()
    trivial = model.summary.get("trivial", model.machine.nu if model.task == ONE_CLASS else own)
    answers = model.answers(X, with_scores=True)
    return replace(
        evaluation_of(metric, y, answers, model.labels, trivial, f"of {file}"), notes=notes
    )


def verify_file(model: Any, source: Any, *, options: ReadOptions | None = None) -> Verification:
    """`verify`, for a model and the file or data frame that it was trained on."""
    model = TableModel.around(model)
    if model.machine.certificate_.status == "unknown":
        raise ValueError(
            "A LIBSVM model keeps neither C nor its rows' numbers, so it cannot be verified."
        )
    _, X, y, _ = read_like(model, source, options, any_width=False)
    y = model.classes[y] if model.labels else (y - model.target_centre) / model.target_spread
    return verify(model.nameless_estimator, X, y)


def predict_file(
    model: Any,
    source: Any,
    output: PathLike = "-",
    *,
    keep: Sequence[str] = (),
    scores: bool = False,
    raw: bool = False,
    options: ReadOptions | None = None,
) -> list[str]:
    """Write a row for each of the source's, a chunk at a time. Return notes on what was read.

    The output has the source's separator and decimal mark. Its columns are the prediction, any
    probabilities, the decision value if `scores`, and the source's columns named in `keep`.
    Unless `raw`, text that a spreadsheet would run as a formula gets a leading apostrophe.
    """
    model, options = TableModel.around(model), options or ReadOptions()
    with (
        open_data(source, options, model.schema.expected) as reader,
        table_output(output, reader.separator, raw) as write,
    ):
        rows = _PredictionRows(model, Matcher(model.schema, reader, options), scores)
        rows.kept = [column_at(reader.file, rows.matcher.names, name) for name in keep]
        for chunk in reader.chunks:
            write(rows.of(chunk))
        if not rows.count:
            raise DataError(f"{reader.file} has no rows of data.")
    notes = _notes(reader, rows.matcher, rows.count)
    if rows.gaps:
        notes.append(
            f"{counted(rows.gaps, 'row')} of separators alone kept in place, with no prediction."
        )
    return notes


class _PredictionRows:
    """Empty rows wait until a row of data follows, so those at the end are never written."""

    def __init__(self, model: TableModel, matcher: Matcher, scores: bool) -> None:
        self._model, self.matcher, self.kept = model, matcher, list[int]()
        self._probabilities = hasattr(model.estimator, "predict_proba")
        if scores and model.task != ONE_CLASS and len(model.labels) != 2:
            raise ValueError(
                "A row has one decision value only where there are two classes or one."
            )
        self._scores = scores and not self._probabilities
        self.count = self.gaps = self._waiting = 0

    def of(self, chunk: Chunk) -> Iterator[Sequence[str]]:
        filled = chunk.is_filled()
        rows = zip(*self._columns(chunk.only(filled)), strict=True) if filled.any() else iter(())
        for is_filled in filled.tolist():
            if not is_filled:
                self._waiting += bool(self.count)
                continue
            if not self.count:
                yield self._header()
            row = next(rows)
            yield from [[""] * len(row)] * self._waiting
            self.count, self.gaps, self._waiting = self.count + 1, self.gaps + self._waiting, 0
            yield row

    def _header(self) -> list[str]:
        model = self._model
        first = "inlier" if model.task == ONE_CLASS else str(model.schema.target)
        probabilities = [f"P({label})" for label in model.labels if self._probabilities]
        kept = [self.matcher.names[at] for at in self.kept]
        return [
            first,
            *probabilities,
            *["score"] * self._scores,
            *(n + " (given)" * (n == first) for n in kept),
        ]

    def _columns(self, chunk: Chunk) -> list[list[str]]:
        model, X = self._model, self.matcher.features(chunk, self._model.takes_any_width)
        found, scores, probabilities = model.answers(X, self._scores or self._probabilities)
        numbers = [] if model.labels else list(found.reshape(len(found), -1).T)
        if len(numbers) > 1:
            raise ValueError("This model has several targets. Predict with it from Python.")
        numbers += [] if probabilities is None else list(probabilities.T)
        numbers += [scores] if self._scores and scores is not None else []
        mark = self.matcher.interpreter.output_mark()
        return [
            *([[model.labels[at] for at in found.tolist()]] if model.labels else []),
            *([number_text(value, mark) for value in column.tolist()] for column in numbers),
            *(chunk.columns[at].typed.to_pylist() for at in self.kept),
        ]
