"""Prediction intervals, by conformalised quantile regression.

Romano, Patterson and Candès, "Conformalized quantile regression", 2019. Here the two quantiles are
those of the model's own held-out errors, so any regressor can have them. Where the data says little
about the width, the regularisation then leaves a band of one width around the prediction.
"""

import math
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
from sklearn.base import clone

from widemargin.app.workflow.encoder import Encoder
from widemargin.app.workflow.folds import Fold
from widemargin.app.workflow.schema import PRECOMPUTED_INDEX, Schema
from widemargin.core.arrays import Floats, Indices, Matrix
from widemargin.core.errors import DataError
from widemargin.core.persistence import table_part
from widemargin.diagnostics.functions import dense
from widemargin.estimators.quantiles import QuantileSVR
from widemargin.saving.checks import require

# The quantiles' C, for errors of variance 1. Much more would follow the noise of the few rows that
# lie outside an interval.
QUANTILE_C = 1.0


class HeldOutErrors(NamedTuple):
    """Rows, what models that had not seen them predicted for one target, and y less that."""

    X: Matrix
    predictions: Floats
    errors: Floats
    weights: Floats


@table_part
@dataclass(frozen=True)
class ErrorBand:
    """The bounds around the predictions of one target.

    Attributes
    ----------
    encoder : Encoder or None
        Standardises the columns. Without it, as for text, the width follows the prediction alone.
    centre, spread : float
        Those of the predictions, which are one more feature.
    quantiles : QuantileSVR
        The lower and the upper one of the error, in the unit `error_spread`.
    margin : float
        How far the calibration moves both bounds outwards, in that unit too.
    """

    encoder: Encoder | None
    centre: float
    spread: float
    quantiles: QuantileSVR
    error_spread: float
    margin: float = 0.0

    def bounds(self, X: Matrix, predictions: Floats) -> Floats:
        """Of shape (n_rows, 2). They always hold the prediction."""
        lower, upper = self.quantiles.predict(self._features(X, predictions)).T
        errors = np.column_stack([(lower - self.margin).clip(max=0), (upper + self.margin).clip(0)])
        return np.asarray(predictions[:, None] + self.error_spread * errors)

    def _features(self, X: Matrix, predictions: Floats) -> Floats:
        """Errors mostly grow with the prediction, so it counts as much as all the columns."""
        scaled = (predictions[:, None] - self.centre) / self.spread
        if self.encoder is None:
            return scaled
        columns = self.encoder.transform(dense(X[:, : self.encoder.n_features_in_]))
        return np.hstack([columns, math.sqrt(self.encoder.n_features_in_) * scaled])

    def _check_loaded(self) -> None:
        """A trial prediction checks the rest."""
        figures = self.centre, self.spread, self.error_spread, self.margin
        require(np.isfinite(figures).all() and self.spread and self.error_spread > 0, "an interval")


def rows_needed(coverage: float) -> int:
    """A new row exceeds all of n held-out ones with a probability of 1 / (n + 1)."""
    return math.ceil(round(coverage / (1 - coverage), 9))


def refuse_too_few_rows(coverage: float, n_rows: float) -> None:
    if n_rows < rows_needed(coverage):
        raise DataError(
            f"Intervals that cover {100 * coverage:g}% need at least {rows_needed(coverage):,} "
            f"held-out rows to calibrate on, and a fit here has only {int(n_rows):,}. Add rows, or "
            "ask for a lower --interval."
        )


def fit_interval(
    data: HeldOutErrors, folds: list[Fold], schema: Schema, coverage: float, **running: Any
) -> ErrorBand:
    """`folds` split the data once more, to calibrate. `running` has parameters such as `n_jobs`."""
    has_columns = not (schema.sparse or schema.text_positions)
    has_columns &= schema.first_index != PRECOMPUTED_INDEX
    unfitted = ErrorBand(
        Encoder.of(schema, "standard").fit(data.X) if has_columns else None,
        float(data.predictions.mean()),
        float(data.predictions.std()) or 1.0,
        QuantileSVR(quantile=[(1 - coverage) / 2, (1 + coverage) / 2], C=QUANTILE_C, **running),
        float(data.errors.std()) or 1.0,
    )
    features = unfitted._features(data.X, data.predictions)
    errors, weights = data.errors / unfitted.error_spread, data.weights / data.weights.mean()

    def fitted(rows: Indices | slice) -> Any:
        return clone(unfitted.quantiles).fit(features[rows], errors[rows], weights[rows])

    misses = []
    for train, test in folds:
        lower, upper = fitted(train).predict(features[test]).T
        misses.append(np.maximum(lower - errors[test], errors[test] - upper))
    tested = np.concatenate([test for _, test in folds])
    margin = _conformal_margin(np.concatenate(misses), weights[tested], coverage)
    return replace(unfitted, quantiles=fitted(slice(None)), margin=margin)


def _conformal_margin(misses: Floats, weights: Floats, coverage: float) -> float:
    """The quantile coverage * (n + 1) / n of how far the rows lie outside their bounds.

    Rows of unequal weights count as the n equal ones whose mean would be as certain.
    """
    n_rows = round(float(weights.sum() ** 2 / (weights**2).sum()), 6)
    refuse_too_few_rows(coverage, n_rows)
    level = min(coverage * (n_rows + 1) / n_rows, 1.0)
    return float(np.quantile(misses, level, method="inverted_cdf", weights=weights))


def bounds_of(intervals: list[ErrorBand], X: Matrix, predictions: Floats) -> Floats:
    """In the shape of the predictions, with a last axis for the lower and the upper bound."""
    by_target = zip(intervals, predictions.reshape(len(predictions), -1).T, strict=True)
    bounds = np.stack([interval.bounds(X, own) for interval, own in by_target], axis=1)
    return bounds.reshape(*predictions.shape, 2)
