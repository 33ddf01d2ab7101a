"""A model that is one machine on all the rows: regression, or one class."""

from collections.abc import Callable

import numpy as np

from widemargin.core.arrays import Floats
from widemargin.core.progress import Report
from widemargin.formulations.machine import Allowance, Machine, Model
from widemargin.formulations.samples import Samples
from widemargin.kernels.operator import Operator
from widemargin.kernels.sources import Source
from widemargin.solvers.effort import SMALL_PROBLEM
from widemargin.solvers.problem import Settings

# Given K, the samples' targets and their weights.
Formulation = Callable[[Operator, Floats, Floats, Settings], Machine]


def single_machine(
    formulation: Formulation,
    source: Source,
    targets: Floats | None,
    weights: Floats,
    settings: Settings,
    report: Report,
) -> Model:
    y = np.zeros(len(weights)) if targets is None else targets + 0.0
    samples = Samples.merge(source, y, weights, np.arange(len(y)))
    variables = len(samples.rows) * (1 if targets is None else 2)
    whole = source.operator(samples.rows, small=variables <= SMALL_PROBLEM)
    operator, own = Allowance(settings.memory, whole, variables).apply(whole, settings, report)
    machine = formulation(operator, y[samples.rows], samples.weights, own)
    support, coefficients = samples.share_out(machine.coefficients[None], machine.bound)
    return Model.of([machine], support, coefficients, whole.origin)
