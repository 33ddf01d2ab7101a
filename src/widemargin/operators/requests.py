"""What compiled code asks of an `Operator`, where a `Level` does not let it do the work itself.

That is how large problems get their threads and their row cache, and how kernel functions, Dask
and PyTorch run through the one solver.
"""

from collections.abc import Callable
from typing import Protocol

import numpy as np

from widemargin.core.arrays import Floats, Floats2D, Indices, union
from widemargin.core.jit import callback
from widemargin.operators.base import BlockBuffer, Operator, precise_matvec
from widemargin.operators.low_rank import estimate_rank, looks_definite, low_rank_factor

# From a task's samples and memory for a row cache, to K on those samples.
OperatorFactory = Callable[[Indices, BlockBuffer], Operator]


class Stop(Protocol):
    def is_out_of_time(self) -> bool: ...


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
    factor : array
        The last low-rank factor, which is kept here while compiled code refers to it.
    """

    operator: Operator
    factor: Floats2D

    def __init__(self, whole: Operator, factory: OperatorFactory | None = None) -> None:
        self.whole, self._factory = whole, factory
        self.buffer, self._cache_buffer = BlockBuffer(), BlockBuffer()

    def open(self, samples: Indices) -> None:
        for name in ("operator", "factor"):  # so that two tasks' memory is never held at once
            vars(self).pop(name, None)
        if self._factory:
            self.operator = self._factory(samples, self._cache_buffer)
        else:
            self.operator = self.whole.restrict(samples)


@callback
def open_task(operators: TaskOperators, samples: Indices) -> None:
    operators.open(samples.copy())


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
def request_block_memory(operators: TaskOperators, n_bytes: int) -> int:
    """The address of room for a block, in the place of the last."""
    return int(operators.buffer.values(n_bytes, np.uint8).ctypes.data)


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
    """`estimate_rank` for K on these of the task's samples, or 0 for none."""
    distinct = union(operators.operator.size, samples)
    operator = operators.operator.restrict(distinct)
    return estimate_rank(operator, memory * len(distinct) // len(samples)) or 0


@callback
def request_factor(operators: TaskOperators, samples: Indices, memory: int, stop: Stop) -> Floats2D:
    """`low_rank_factor` for K on these of the task's samples. It is empty for none."""
    distinct, places = np.unique(samples, return_inverse=True)
    operator, share = operators.operator.restrict(distinct), len(distinct) / len(samples)
    factor = low_rank_factor(operator, int(share * memory), stop.is_out_of_time)
    operators.factor = np.empty((0, 0)) if factor is None else factor[places]
    return operators.factor


@callback
def request_definiteness(operators: TaskOperators, support: Indices) -> bool:
    return looks_definite(operators.operator, support)
