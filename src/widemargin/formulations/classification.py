"""Two classes as a `Problem`. The first `split` samples are the positive class."""

from collections.abc import Callable

import numpy as np

from widemargin.core.arrays import Floats
from widemargin.formulations.model import BinaryModel
from widemargin.formulations.rescue import solve_usably
from widemargin.operators.base import Operator
from widemargin.solvers.qp.options import QPSettings
from widemargin.solvers.qp.problem import Problem

# Given K, the samples' weights and `split`.
PairFormulation = Callable[[Operator, Floats, int, QPSettings], BinaryModel]


def soft_margin(
    C: float, operator: Operator, weights: Floats, split: int, settings: QPSettings
) -> BinaryModel:
    """min |w|^2 / 2 + C sum(weight * slack). In a = y α, the dual has p = y and sum(a) = 0."""
    y = signs(len(weights), split)
    ends = y * (C * weights)
    problem = Problem(y, np.minimum(ends, 0), np.maximum(ends, 0), np.zeros(len(y)), len(y))
    return BinaryModel.of(problem, solve_usably(problem, operator, settings), C)


def signs(size: int, split: int) -> Floats:
    y = np.ones(size)
    y[split:] = -1
    return y
