"""The Shapley values of a `TableModel`, for the user's own columns and in the target's units."""

from typing import Any

import numpy as np
import scipy.sparse as sp
from sklearn.pipeline import Pipeline

from widemargin.app.workflow.schema import Column, Schema
from widemargin.core.arrays import Array, Floats, Matrix
from widemargin.diagnostics.functions import dense
from widemargin.estimators.linear_base import LinearEstimator
from widemargin.estimators.outliers import SVDD
from widemargin.explaining.functions import refuse_unexplainable
from widemargin.explaining.shapley import Explainer, ShapleyValues, in_shaps_shapes
from widemargin.saving.libsvm_rows import with_n_columns

# A model keeps so many training rows as its background; of a very wide table, down to the second
# figure, so as to hold no more values than the third.
BACKGROUND_ROWS, FEWEST_BACKGROUND_ROWS, BACKGROUND_VALUES = 100, 10, 2**18
# A linear model needs only the rows' mean, so it keeps no row. That is the mean of this many.
AVERAGED_ROWS = 2000
# What stands for a category that the training file lacks, and for a feature that it lacks.
UNSEEN, UNSEEN_FEATURE = "unseen", "a feature that training lacked"


def default_background(model: Any, X: Matrix, weights: Floats | None, seed: int) -> Matrix | None:
    """Training rows, drawn by weight, as the SVM gets them. None if it cannot be explained."""
    machine, random = model.machine, np.random.default_rng(seed)
    try:
        refuse_unexplainable(machine)
    except ValueError:
        return None
    is_linear = isinstance(machine, LinearEstimator) or getattr(machine, "kernel", "") == "linear"
    is_linear &= not isinstance(machine, SVDD)
    affordable = BACKGROUND_VALUES * X.shape[0] // max(X.size, 1)
    count = np.clip(affordable, FEWEST_BACKGROUND_ROWS, BACKGROUND_ROWS)
    count = AVERAGED_ROWS if is_linear else int(count)
    if weights is None:
        rows = X[np.sort(random.permutation(X.shape[0])[:count])]
    else:
        count = min(count, max(X.shape[0], BACKGROUND_ROWS))
        rows = X[random.choice(X.shape[0], count, p=weights / weights.sum())]
    if isinstance(model.estimator, Pipeline):
        rows = model.estimator[0].transform(rows)
    return _mean_row(rows) if is_linear else rows


def _mean_row(rows: Matrix) -> Matrix:
    if not sp.issparse(rows):
        return rows.mean(axis=0, keepdims=True)
    places = np.zeros_like(rows.indices), rows.indices  # there may be billions of features
    return sp.csr_array((rows.data / rows.shape[0], places), (1, rows.shape[1]))


class Effects:
    """Explains rows in the form of a `Dataset`'s X, against such a background or the model's."""

    def __init__(self, model: Any, background: Matrix | None = None) -> None:
        self._model, self._explainer = model, Explainer(*self._sized(model, model.schema.width))
        if background is None and model.background is None:
            raise ValueError(
                "This model has no background of ordinary rows to compare with. Give some of its "
                "training rows, with --background FILE or as `background`; or train it again."
            )
        is_own = background is None
        self._background = model.background if is_own else self._explainer.features(background)

    @staticmethod
    def _sized(model: Any, width: int) -> tuple[Any, int]:
        return model._for_width(width), width

    def of(self, X: Matrix) -> tuple[Floats, Floats]:
        """Values of shape (n_rows, n_outputs, n_columns), and each output's base value."""
        model, explainer, background = self._model, self._explainer, self._background
        if X.shape[1] > model.schema.width:  # see `TableModel.takes_any_width`
            explainer = Explainer(*self._sized(model, X.shape[1]))
            background = with_n_columns(sp.csr_array(background), X.shape[1])
        values, base = explainer.explain(explainer.features(X), background)
        spread = np.atleast_1d(model.target_spread)
        return values * spread[:, None], base * spread + model.target_centre

    def shapley_values(self, X: Matrix) -> ShapleyValues:
        schema = self._model.schema
        outputs = schema.output_names or self._explainer.output_names(self._model.labels)
        names = column_names(schema, X.shape[1])
        return in_shaps_shapes(*self.of(X), shown_values(schema, X), names, outputs)

    def towards_classes(self) -> Floats:
        """The matrix that turns the outputs of several classes into one for each class.

        Where the outputs are class pairs, a class gets the mean of its pairs, signed in its favour.
        """
        unit = np.eye(len(self._model.labels))
        if not hasattr(self._model.machine, "support_"):
            return unit
        first, second = np.triu_indices(len(unit), 1)
        return np.asarray((unit[first] - unit[second]) / (len(unit) - 1))


def column_names(schema: Schema, width: int) -> list[str]:
    return [*schema.names, *[UNSEEN_FEATURE] * (width - schema.width)]


def shown_values(schema: Schema, X: Matrix) -> Array:
    """X with its categories and dates as text, which makes it an array of objects."""
    if all(column.kind in ("number", "time") for column in schema.columns):
        return dense(X)
    shown = X.astype(object)
    for at, column in enumerate(schema.columns):
        if column.kind in ("category", "date"):
            shown[:, at] = _as_text(column, X[:, at].astype(np.float64))
    return np.asarray(shown)


def _as_text(column: Column, values: Floats) -> Array:
    """A missing value stays NaN."""
    texts, is_known = np.full(len(values), np.nan, object), ~np.isnan(values)
    if column.kind == "category":
        texts[is_known] = np.array([*column.categories, UNSEEN])[values[is_known].astype(np.intp)]
    else:
        moments = (86_400 * values[is_known]).round().astype("datetime64[s]")
        texts[is_known] = np.datetime_as_string(moments, unit="auto")
    return texts
