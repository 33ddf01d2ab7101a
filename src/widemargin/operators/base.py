"""The kernel operator: all that a solver knows about K."""

import copy
import math
from abc import ABC, abstractmethod
from typing import Any, Self

import numpy as np

from widemargin.core.arrays import Array, Floats, Indices, aligned, round_up, union
from widemargin.operators.distributed import DistributedGradient

# Blocks are padded to whole panels of the widest tile, so that SIMD code needs no remainder loops.
BLOCK_PADDING = 64
# Rounding errors of a sum mostly cancel, and grow as the 2-norm of its terms. Where rows cluster
# or features are discrete they line up instead, and a little of the 1-norm shows.
RANDOM_ERROR_FACTOR = 2.5
ALIGNED_ERROR_FACTOR = 0.05


class Operator(ABC):
    """A symmetric matrix K, at a stated precision. Rows and columns are arrays of indices."""

    size: int
    dtype: Any = np.float64
    threads: int = 1
    # What one value costs, in float32 multiply-adds.
    cost_per_value: float
    # Whether K is positive semidefinite; None where only its values can tell.
    definite: bool | None = None
    # Whether several threads may use its restrictions at once.
    thread_safe: bool = True
    # Whether its rows live on other machines or on a device. Then it has a `keeper`.
    is_remote: bool = False
    # The width of `factor()`, for an operator that has one.
    rank: int | None = None
    # For the linear kernel, the point that was subtracted from every row. Empty if none was.
    origin: Floats = np.empty(0)

    @abstractmethod
    def diagonal(self) -> Floats: ...

    @abstractmethod
    def fill(self, block: Array, rows: Indices, columns: Indices) -> None:
        """Write K[rows, columns] into the corner of a padded block. The padding may get any values.

        Passing one array as both rows and columns lets an operator use symmetry.
        """

    @abstractmethod
    def matvec(self, rows: Indices, columns: Indices, weights: Floats) -> Floats:
        """K[rows, columns] @ weights."""

    @abstractmethod
    def error(self, rows: Indices, columns: Indices, weights: Floats) -> Floats:
        """A generous estimate of how far each entry of that `matvec` is from the exact one."""

    @abstractmethod
    def restrict(self, rows: Indices) -> "Operator":
        """K[rows, rows]."""

    def block(self, rows: Indices, columns: Indices) -> Array:
        """K[rows, columns]."""
        block = empty_block(len(rows), len(columns), self.dtype)
        self.fill(block, rows, columns)
        return block[: len(rows), : len(columns)]

    def matmat(self, rows: Indices, columns: Indices, weights: Floats) -> Floats:
        """K[rows, columns] @ weights, for a matrix of weights."""
        return np.column_stack([self.matvec(rows, columns, each.copy()) for each in weights.T])

    def square(self, rows: Indices, buffer: "BlockBuffer") -> Array:
        """K[rows, rows] as a padded block, valid until `buffer` is used again."""
        block = buffer.block(len(rows), len(rows), self.dtype)
        self.fill(block, rows, rows)
        return block

    def origin_products(self) -> Floats:
        """(x - origin).origin for each row."""
        return np.zeros(self.size)

    def factor(self) -> Floats:
        """F with F F' = K. Only where `rank` is set."""
        raise NotImplementedError

    def keeper(self, rows: Indices) -> DistributedGradient:
        """For the gradient of variables that stand for these rows. Only where `is_remote`."""
        raise NotImplementedError

    def at_higher_precision(self) -> "Operator | None":
        """The same matrix at the next precision up, if there is one."""
        return None

    def focus(self, rows: Indices) -> None:  # noqa: B027
        """A hint that the next many products are for these rows."""

    def _inherit(self, inner: "Operator") -> None:
        """For an operator that wraps another: describe the same matrix."""
        self.size, self.dtype, self.threads = inner.size, inner.dtype, inner.threads
        self.cost_per_value, self.definite = inner.cost_per_value, inner.definite
        self.is_remote = inner.is_remote

    def on_threads(self, threads: int) -> Self:
        twin = copy.copy(self)
        twin.threads = threads
        return twin


def precise_matvec(
    operator: Operator, rows: Indices, columns: Indices, weights: Floats, negligible: float
) -> tuple[Floats, Floats]:
    """`matvec` and its errors, at the first precision that makes them negligible, or the last."""
    errors = operator.error(rows, columns, weights)
    if errors.max(initial=0) > negligible:
        # A finer operator copies its rows, so give it only those that it needs.
        needed = union(operator.size, rows, columns)
        operator = operator.restrict(needed)
        rows, columns = np.searchsorted(needed, rows), np.searchsorted(needed, columns)
        while errors.max() > negligible and (more_precise := operator.at_higher_precision()):
            operator = more_precise
            errors = operator.error(rows, columns, weights)
    return operator.matvec(rows, columns, weights), errors


def block_shape(rows: int, columns: int) -> tuple[int, int]:
    return round_up(rows, BLOCK_PADDING), round_up(columns, BLOCK_PADDING)


def empty_block(rows: int, columns: int, dtype: Any) -> Array:
    height, width = block_shape(rows, columns)
    return aligned(height * width, dtype).reshape(height, width)


class BlockBuffer:
    """Memory for one block at a time, kept because fresh pages are slow."""

    def __init__(self) -> None:
        self._memory: Array = np.empty(0, np.uint8)

    def values(self, count: int, dtype: Any) -> Array:
        size = count * np.dtype(dtype).itemsize
        if len(self._memory) < size:
            del self._memory
            self._memory = aligned(size, np.uint8)
        return np.asarray(self._memory[:size].view(dtype))

    def block(self, rows: int, columns: int, dtype: Any) -> Array:
        height, width = block_shape(rows, columns)
        return self.values(height * width, dtype).reshape(height, width)


def error_growth(terms: Floats) -> float:
    """By how much a sum of these terms multiplies the relative error of each."""
    sizes = np.abs(terms)
    # hypot's own reduction cannot overflow, but is slow.
    largest = float(sizes.max(initial=1e-300))
    norm = largest * math.sqrt(np.square(sizes / largest).sum())
    return RANDOM_ERROR_FACTOR * norm + ALIGNED_ERROR_FACTOR * float(sizes.sum())
