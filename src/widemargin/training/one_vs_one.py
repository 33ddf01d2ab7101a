"""Training a classifier: a binary model for each pair of classes, gathered in LIBSVM's layout."""

import numpy as np

from widemargin.core.errors import NotSeparableError
from widemargin.operators.sources import KernelSource
from widemargin.training.calibration import Calibration
from widemargin.training.context import FitContext
from widemargin.training.duplicates import DistinctRows, LabelledClasses
from widemargin.training.model import KernelModel
from widemargin.training.table import fit_table, plain_table
from widemargin.training.tasks import Path


def one_vs_one(
    path: Path,
    source: KernelSource,
    classes: LabelledClasses,
    context: FitContext,
    calibration: Calibration | None = None,
) -> list[KernelModel]:
    """A model for each value on the path. In the pair (i, j), with i < j, i is positive."""
    first = source.first_duplicates(classes.codes.astype(np.float64))
    samples = DistinctRows.merge(first, classes.codes, len(classes.labels), classes.weights)
    table = plain_table(samples.bounds[None], np.arange(len(samples.rows)), samples.weights)
    if calibration:
        # A sample's first row may have no weight, but its duplicates are all in one fold.
        folds, factors = calibration.folds[samples.rows], calibration.weight_factors[samples.rows]
        table = table._replace(folds=folds, platt_weights=samples.weights * factors)
    try:
        return fit_table(table, samples, len(first), path, source, context)
    except NotSeparableError as error:
        i, j = classes.codes[samples.rows[error.weights.nonzero()[0][[0, -1]]]]
        weights = samples.on_all_rows(error.weights, len(classes.weights))
        labels = classes.labels[i], classes.labels[j]
        raise NotSeparableError(weights, labels, error.distance) from None
