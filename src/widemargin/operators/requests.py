"""What compiled code asks of an `Operator`, where a `Level` does not let it do the work itself.

That is how large problems get their threads and their row cache, and how kernel functions, Dask
and PyTorch run through the one solver.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from widemargin.core.arrays import Floats, Indices
from widemargin.core.jit import callback
from widemargin.operators.base import BlockBuffer, Operator, precise_matvec
from widemargin.operators.low_rank import estimate_rank, looks_definite
from widemargin.operators.subset import SubsetOperator

# From a task's number, its samples and memory for a row cache, to K on those samples.
OperatorFactory = Callable[[int, Indices, BlockBuffer], Operator]


class TaskOperators:
    """The operators of one thread's present task, which are made when it first asks for them.

    Attributes
    ----------
    whole : Operator
        K on all the samples of the table.
    operator : Operator
        K on the task's samples, at the task's present precision.
    buffer : BlockBuffer
        Where blocks go, so that consecutive tasks reuse the same pages.
    solver_state
        Holds a Python object of the solver's for as long as compiled code refers to it.
    """

    operator: Operator
    solver_state: Any

    def __init__(self, whole: Operator, factory: OperatorFactory | None = None) -> None:
        self.whole, self._factory = whole, factory
        self.buffer, self._cache_buffer = BlockBuffer(), BlockBuffer()

    def open(self, task: int, samples: Indices) -> None:
        vars(self).pop("operator", None)  # so that two tasks' memory is never held at once
        if self._factory:
            self.operator = self._factory(task, samples, self._cache_buffer)
        else:
            self.operator = self.whole.restrict(samples)

    def between(self, samples: Indices) -> Operator:
        """K on some of the task's samples, which may repeat."""
        is_all = np.array_equal(samples, np.arange(self.operator.size))
        return self.operator if is_all else SubsetOperator(self.operator, samples.copy())


@callback
def open_task(operators: TaskOperators, task: int, samples: Indices) -> None:
    operators.open(task, samples.copy())


@callback
def request_higher_precision(operators: TaskOperators) -> bool:
    """Move the task's operator one precision up. False if there is none."""
    more_precise = operators.operator.at_higher_precision()
    operators.operator = more_precise or operators.operator
    return more_precise is not None


@callback
def request_block(operators: TaskOperators, rows: Indices) -> tuple[int, int]:
    """The address and the stride of a padded block that holds K[rows, rows]."""
    block = operators.operator.square(rows.copy(), operators.buffer)
    return block.ctypes.data, block.shape[1]


@callback
def request_focus(operators: TaskOperators, rows: Indices) -> None:
    operators.operator.focus(rows.copy())


@callback
def request_products(
    operators: TaskOperators, rows: Indices, columns: Indices, weights: Floats, out: Floats
) -> None:
    out[:] = operators.operator.matvec(rows, columns, weights)


@callback
def request_errors(
    operators: TaskOperators, rows: Indices, columns: Indices, weights: Floats, out: Floats
) -> None:
    out[:] = operators.operator.error(rows, columns, weights)


@callback
def request_precise_products(
    operators: TaskOperators,
    rows: Indices,
    columns: Indices,
    weights: Floats,
    negligible: float,
    out: Floats,
    errors: Floats,
) -> None:
    """`precise_matvec`, with indices into the whole kernel."""
    out[:], errors[:] = precise_matvec(operators.whole, rows, columns, weights, negligible)


@callback
def request_rank(operators: TaskOperators, samples: Indices, memory: int) -> int:
    """`estimate_rank`, or 0 for none."""
    return estimate_rank(operators.between(samples), memory) or 0


@callback
def request_definiteness(operators: TaskOperators, support: Indices) -> bool:
    return looks_definite(operators.operator, support)
