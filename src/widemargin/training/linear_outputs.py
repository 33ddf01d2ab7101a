"""A linear SVM of many outputs: a problem for each column of y, side by side on one trainer."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import scipy.sparse as sp

from widemargin.core.certificate import Certificate, merge_certificates
from widemargin.core.progress import ProgressCallback
from widemargin.formulations.linear import LossTable, only_side
from widemargin.solvers.stopping import Stopping
from widemargin.training.linear import LinearModel, LinearTrainer, LinearWarmStart
from widemargin.training.memory import refuse_huge_coefficients


class ColumnLosses(NamedTuple):
    """A table of one loss for each column of y. Each is made when its turn comes."""

    n_losses: int
    of_column: Callable[[int], LossTable]


def fit_columns(
    trainer: LinearTrainer,
    losses: ColumnLosses,
    l1_penalty: bool,
    stopping: Stopping,
    report: ProgressCallback,
    warm_start: LinearWarmStart | None,
) -> LinearModel:
    """As `LinearTrainer.fit`. The model has an output for each column."""
    refuse_huge_coefficients(losses.n_losses, trainer.shape[1])

    def fit_column(own: LinearTrainer, column: int) -> LinearModel:
        loss = losses.of_column(column)
        if side := only_side(loss):
            report(column, 1.0)
            return _constant_model(side, *trainer.shape)
        start = warm_start.of_output(column) if warm_start else None
        return own.fit(loss, l1_penalty, stopping, lambda _, done: report(column, done), start)

    models = trainer.side_by_side(fit_column, losses.n_losses, stopping)
    return LinearModel(
        np.concatenate([model.coefficients for model in models]),
        np.concatenate([model.intercepts for model in models]),
        sp.vstack([model.multipliers for model in models], format="csr"),
        steps=max(model.steps for model in models),
        certificate=merge_certificates([model.certificate for model in models]),
    )


def _constant_model(side: float, n_samples: int, n_features: int) -> LinearModel:
    """f = ±1 has no loss on rows of that one side. Its intercept is free, as a kernel SVM's is."""
    optimum = Certificate(0.0, 0.0, 0.0, 0.0, "optimal")
    no_multipliers = sp.csr_array((1, n_samples))
    return LinearModel(np.zeros((1, n_features)), np.array([side]), no_multipliers, 1, optimum)
