"""Training a regressor or a one-class model: one problem on all the samples."""

import numpy as np

from widemargin.core.arrays import Floats
from widemargin.operators.sources import KernelSource
from widemargin.training.context import FitContext
from widemargin.training.duplicates import DistinctRows
from widemargin.training.model import KernelModel
from widemargin.training.table import fit_table, plain_table
from widemargin.training.tasks import Path


def single_output(
    path: Path, source: KernelSource, targets: Floats | None, weights: Floats, context: FitContext
) -> list[KernelModel]:
    """A model for each value on the path. One class has no `targets`."""
    # Adding zero turns -0.0 into 0.0, so that equal targets have equal bits.
    y = np.zeros(len(weights)) if targets is None else targets + 0.0
    samples = DistinctRows.merge(source.first_duplicates(y), np.zeros(len(y), np.intp), 1, weights)
    table = plain_table(samples.bounds[None], np.arange(len(samples.rows)), samples.weights)
    table = table._replace(targets=y[samples.rows])
    return fit_table(table, samples, len(y), path, source, context)
