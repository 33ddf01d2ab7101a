"""A model that is one machine on all the rows: regression, or one class."""

from collections.abc import Callable, Sequence

import numpy as np

from widemargin.core.arrays import Floats
from widemargin.formulations.model import BinaryModel, KernelModel
from widemargin.operators.base import Operator
from widemargin.operators.sources import Source
from widemargin.solvers.qp.options import QPSettings
from widemargin.training.context import FitContext
from widemargin.training.duplicates import DistinctRows
from widemargin.training.memory import MemoryBudget

# Given K, the samples' targets and their weights.
Formulation = Callable[[Operator, Floats, Floats, QPSettings], BinaryModel]


def single_machine(
    path: Sequence[Formulation],
    source: Source,
    targets: Floats | None,
    weights: Floats,
    context: FitContext,
) -> list[KernelModel]:
    """A model for each formulation on the path. Each starts from the solution of the last."""
    y = np.zeros(len(weights)) if targets is None else targets + 0.0
    samples = DistinctRows.merge(source, y, weights, np.arange(len(y)))
    variables = len(samples.rows) * (1 if targets is None else 2)
    whole = source.operator(samples.rows, small=variables <= context.settings.options.small_problem)
    start = samples.pooled(*context.earlier)[0] if context.earlier else None
    operator, settings = MemoryBudget(context.settings.memory, whole, variables).apply(
        whole, context, start
    )

    def fit(formulation: Formulation) -> KernelModel:
        machine = formulation(operator, y[samples.rows], samples.weights, settings)
        support, coefficients = samples.share_out(machine.coefficients[None], machine.bound)
        return KernelModel.of(
            [machine], support, np.array([len(support)]), coefficients, whole.origin
        )

    return [fit(formulation) for formulation in path]
