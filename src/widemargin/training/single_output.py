"""Training a regressor or a one-class model: one problem on all the samples."""

from collections.abc import Sequence

import numpy as np

from widemargin.core.arrays import Floats
from widemargin.formulations.base import BinaryModel, Formulation, TrainingSet
from widemargin.operators.sources import KernelSource
from widemargin.solvers.qp.problem import WarmStart
from widemargin.training.context import FitContext
from widemargin.training.duplicates import DistinctRows
from widemargin.training.memory import MemoryBudget
from widemargin.training.model import KernelModel
from widemargin.training.solving import fit_path


def single_output(
    path: Sequence[Formulation],
    source: KernelSource,
    targets: Floats | None,
    weights: Floats,
    context: FitContext,
) -> list[KernelModel]:
    """A model for each formulation on the path. One class has no `targets`."""
    # Adding zero turns -0.0 into 0.0, so that equal targets have equal bits.
    y = np.zeros(len(weights)) if targets is None else targets + 0.0
    samples = DistinctRows.merge(source, y, weights, np.arange(len(y)))
    n_variables = len(samples.rows) * (1 if targets is None else 2)
    operator = source.operator(samples.rows, context.lowest_precision(n_variables))
    budget = MemoryBudget(context.settings, operator, n_variables)
    data = TrainingSet(budget.with_row_cache(operator, context), y[samples.rows], samples.weights)
    warm_start = WarmStart(samples.add_up(*context.initial)[0]) if context.initial else None

    def on_callers_rows(model: BinaryModel) -> KernelModel:
        support, dual_coef = samples.share_out(model.coefficients[None], model.C)
        n_support = np.array([len(support)])
        return KernelModel.of([model], support, n_support, dual_coef, operator.origin)

    models = fit_path(path, data, budget.solver_settings(context), warm_start)
    return [on_callers_rows(model) for model in models]
