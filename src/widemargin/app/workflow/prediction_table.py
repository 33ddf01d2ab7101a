"""The table that `predict` writes."""

from collections.abc import Iterator, Sequence

from widemargin.app.io.chunks import Chunk
from widemargin.app.workflow.matching import SchemaMatcher
from widemargin.app.workflow.model import TableModel
from widemargin.app.workflow.outputs import as_written, label_events
from widemargin.app.workflow.reasons import Reasons
from widemargin.app.workflow.targets import MULTI_LABEL, ONE_CLASS
from widemargin.core.arrays import Array, Floats
from widemargin.core.text import number_text


class PredictionTable:
    """Makes the output rows of `predict_file`. `kept` has the indices of input columns to copy.

    An empty row between rows of data gives an empty row, so that the output lines up with the
    input. Empty rows before the first row of data and after the last are dropped.
    """

    def __init__(
        self,
        model: TableModel,
        matcher: SchemaMatcher,
        scores: bool,
        reasons: Reasons | None,
        kept: list[int],
    ) -> None:
        if scores and model.task not in (ONE_CLASS, MULTI_LABEL) and len(model.labels) != 2:
            raise ValueError(
                "A row has one decision value only where there are two classes or one. "
                "Leave out --scores, or `scores` in Python."
            )
        self._model = model
        self._matcher = matcher
        self._reasons = reasons
        self._kept = kept
        self._with_probabilities = hasattr(model.estimator, "predict_proba")
        self._with_scores = scores
        self.n_predicted = self.n_empty = self._n_pending_empty = 0

    def rows_for(self, chunk: Chunk) -> Iterator[Sequence[str]]:
        """Yield the output for one chunk, with the header before the first prediction."""
        has_data = chunk.has_data()
        columns = self._columns(chunk.filter(has_data)) if has_data.any() else []
        rows = zip(*columns, strict=True)
        for is_data in has_data.tolist():
            if not is_data:
                self._n_pending_empty += bool(self.n_predicted)
                continue
            if not self.n_predicted:
                yield self._header()
            row = next(rows)
            yield from [[""] * len(row)] * self._n_pending_empty
            self.n_empty += self._n_pending_empty
            self._n_pending_empty = 0
            self.n_predicted += 1
            yield row

    def _header(self) -> list[str]:
        model = self._model
        header = ["inlier"] if model.task == ONE_CLASS else model.schema.target_names
        events = label_events(model.schema) if model.task == MULTI_LABEL else []
        if model.intervals:
            endings = [f"({name})" for name in model.schema.output_names] or [""]
            header += [end + ending for ending in endings for end in ("lower", "upper")]
        if self._with_probabilities:
            header += [f"P({label})" for label in events or model.labels]
        if self._with_scores:
            only = "decision value" if header[0] == "score" else "score"
            header += [f"score({event})" for event in events] or [only]
        header += self._reasons.header() if self._reasons else []
        if header[0] in header[1:]:  # a table with two columns of one name cannot be read
            header[0] += " (predicted)"
        for name in (self._matcher.names[index] for index in self._kept):
            while name in header:
                name += " (given)"
            header.append(name)
        return header

    def _predicted_columns(self, predictions: Array) -> tuple[list[list[str]], list[Floats]]:
        """Those of text, and those of numbers."""
        model = self._model
        if model.labels:
            return [[model.labels[code] for code in predictions.tolist()]], []
        if model.task == MULTI_LABEL:
            written = as_written(model.schema, predictions)
            return written.reshape(len(written), -1).T.tolist(), []
        if predictions.size > len(predictions) and not model.schema.outputs:  # up to format 2
            raise ValueError("This model has several targets. Predict with it from Python.")
        return [], list(predictions.reshape(len(predictions), -1).T)

    def _columns(self, chunk: Chunk) -> list[list[str]]:
        """Predict the chunk, and return the output as columns of text."""
        model = self._model
        X = self._matcher.features(chunk, model.takes_any_width)
        wants_more = self._with_probabilities or bool(model.intervals)
        predictions, _, probabilities, bounds = model.answers(X, with_scores=wants_more)
        columns, numbers = self._predicted_columns(predictions)
        for more in bounds, probabilities:
            numbers += [] if more is None else list(more.reshape(len(more), -1).T)
        if self._with_scores:
            numbers += list(model._decision_values(X).reshape(len(predictions), -1).T)
        parser = self._matcher.parser
        mark = parser.output_mark()
        columns += [[number_text(value, mark) for value in each.tolist()] for each in numbers]
        columns += self._reasons.columns(X, predictions, mark) if self._reasons else []
        kept = (parser.with_own_mark(chunk.columns[index]) for index in self._kept)
        return columns + [text.to_pylist() for text in kept]
