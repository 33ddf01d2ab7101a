"""The kernel operator: the interface to the kernel matrix K, wherever its values come from."""

import copy
import math
from abc import ABC, abstractmethod
from typing import Any, Self

import numpy as np

from widemargin.core.arrays import Array, Floats, Indices, aligned, round_up, union
from widemargin.core.jit import compiled, inlined
from widemargin.operators.levels import EMPTY_LEVELS, Level

# Blocks are padded to whole panels of the widest tile, so that SIMD code needs no remainder loops.
BLOCK_PADDING = 64
# The rounding errors of a sum mostly cancel, and grow as the 2-norm of its terms. Where rows
# cluster or features are discrete they line up instead, and a little of the 1-norm shows.
RANDOM_ERROR_FACTOR = 2.5
ALIGNED_ERROR_FACTOR = 0.05
# Some errors are common to all of a row's kernel values: the rounding of the row itself, and the
# bias of a long sum of like numbers. They cancel only as far as the terms' signs do, which in a
# one-class model is not at all.
COMMON_ERROR_FACTOR = 3.0


class Operator(ABC):
    """A symmetric matrix K of shape (size, size), at a stated precision.

    `rows` and `columns` are arrays of indices into K. A padded block is an array from `empty_block`
    or a `BlockBuffer`, whose top left corner holds the values.

    Attributes
    ----------
    cost_per_value : float
        The work of computing one kernel value, in float32 multiply-adds.
    definite : bool or None
        Whether K is positive semidefinite. None where only its values can tell.
    thread_safe : bool
        Whether several threads may use its restrictions at once.
    is_remote : bool
        Whether each call is a round trip to a device or a cluster, so that few large calls are
        better than many small ones.
    rank : int or None
        The number of columns of `factor()`, for an operator that has one.
    origin : array of shape (n_features,)
        For the linear kernel, the point that was subtracted from every row. Empty if none was.
    """

    size: int
    dtype: Any = np.float64
    threads: int = 1
    cost_per_value: float
    definite: bool | None = None
    thread_safe: bool = True
    is_remote: bool = False
    rank: int | None = None
    origin: Floats = np.empty(0)

    @abstractmethod
    def diagonal(self) -> Floats: ...

    @abstractmethod
    def fill(self, block: Array, rows: Indices, columns: Indices) -> None:
        """Write K[rows, columns] into a padded block. The padding may get any values.

        Passing one array object as both `rows` and `columns` lets an operator use symmetry.
        """

    @abstractmethod
    def matvec(self, rows: Indices, columns: Indices, weights: Floats) -> Floats:
        """K[rows, columns] @ weights. All but short partial sums are in float64."""

    @abstractmethod
    def error(self, rows: Indices, columns: Indices, weights: Floats) -> Floats:
        """A generous estimate of how far each entry of that `matvec` is from the exact one."""

    @abstractmethod
    def restrict(self, rows: Indices) -> "Operator":
        """K[rows, rows], as an operator."""

    def block(self, rows: Indices, columns: Indices) -> Array:
        """K[rows, columns], as a new array."""
        block = empty_block(len(rows), len(columns), self.dtype)
        self.fill(block, rows, columns)
        return block[: len(rows), : len(columns)]

    def matmat(self, rows: Indices, columns: Indices, weights: Floats) -> Floats:
        """K[rows, columns] @ weights, for weights of shape (len(columns), n_outputs)."""
        return np.column_stack([self.matvec(rows, columns, each.copy()) for each in weights.T])

    def square(self, rows: Indices, buffer: "BlockBuffer") -> Array:
        """K[rows, rows] as a padded block, valid until `buffer` is used again."""
        block = buffer.block(len(rows), len(rows), self.dtype)
        self.fill(block, rows, rows)
        return block

    def level(self) -> Level:
        """What compiled code can do with K by itself. By default, nothing."""
        return EMPTY_LEVELS[self.dtype]

    def for_small_problems(self) -> "Operator":
        """The same K, in the form that suits problems whose whole block fits in a cache."""
        return self

    def gram_work(self) -> float:
        """The multiply-adds of `gram`, which computes one triangle."""
        return self.size**2 / 2 * self.cost_per_value

    def gram(self, buffer: "BlockBuffer") -> tuple[Array, Indices]:
        """All of K: a padded block in `buffer`, and p such that K = block[p][:, p]."""
        everything, block = np.arange(self.size), buffer.block(self.size, self.size, self.dtype)
        self.fill(block, everything, everything)
        block[: self.size, self.size :] = 0  # SIMD reads the padding, and subnormals are slow
        return block, everything

    def origin_products(self) -> Floats:
        """(x - origin).origin for each row x."""
        return np.zeros(self.size)

    def factor(self) -> Floats:
        """F of shape (size, rank), with F F' = K. Only where `rank` is set."""
        raise NotImplementedError

    def at_higher_precision(self) -> "Operator | None":
        """The same matrix at the next precision up, if there is one."""
        return None

    def focus(self, rows: Indices) -> None:  # noqa: B027
        """Hint that the next many products are for these rows, so that a cache can favour them."""

    def on_threads(self, threads: int) -> Self:
        """The same operator, using this many threads."""
        other = copy.copy(self)
        other.threads = threads
        return other


class WrappingOperator(Operator):
    """The same K as `inner`. A subclass overrides the methods for which it has a faster way."""

    def __init__(self, inner: Operator) -> None:
        self._inner = inner
        self.size, self.dtype, self.threads = inner.size, inner.dtype, inner.threads
        self.cost_per_value, self.definite = inner.cost_per_value, inner.definite
        self.thread_safe, self.is_remote = inner.thread_safe, inner.is_remote

    def diagonal(self) -> Floats:
        return self._inner.diagonal()

    def fill(self, block: Array, rows: Indices, columns: Indices) -> None:
        self._inner.fill(block, rows, columns)

    def matvec(self, rows: Indices, columns: Indices, weights: Floats) -> Floats:
        return self._inner.matvec(rows, columns, weights)

    def error(self, rows: Indices, columns: Indices, weights: Floats) -> Floats:
        return self._inner.error(rows, columns, weights)

    def restrict(self, rows: Indices) -> Operator:
        return self._inner.restrict(rows)

    def at_higher_precision(self) -> Operator | None:
        return self._inner.at_higher_precision()


def precise_matvec(
    operator: Operator, rows: Indices, columns: Indices, weights: Floats, negligible: float
) -> tuple[Floats, Floats]:
    """K[rows, columns] @ weights, and the estimated error of each entry.

    It uses the first precision at which no error exceeds `negligible`, or else the highest.
    """
    errors = operator.error(rows, columns, weights)
    if errors.max(initial=0) > negligible:
        # Raising the precision copies the operator's rows, so keep only those that are needed.
        needed = union(operator.size, rows, columns)
        place_of = np.empty(operator.size, np.intp)
        place_of[needed] = np.arange(len(needed))
        operator, rows, columns = operator.restrict(needed), place_of[rows], place_of[columns]
        while errors.max() > negligible and (more_precise := operator.at_higher_precision()):
            operator = more_precise
            errors = operator.error(rows, columns, weights)
    return operator.matvec(rows, columns, weights), errors


@compiled
def error_growth(terms: Floats) -> float:
    """The absolute error of sum(terms), if each term has a relative error of 1."""
    largest, total, signed_total, squares = 1e-300, 0.0, 0.0, 0.0
    for term in terms:
        largest, total = max(largest, abs(term)), total + abs(term)
        signed_total += term
    scale = 1 / largest  # keeps the squares from overflowing
    for term in terms:
        squares += (scale * term) * (scale * term)
    return growth_from_sums(largest * math.sqrt(squares), total, signed_total)


@inlined
def growth_from_sums(two_norm: float, one_norm: float, signed_total: float) -> float:
    random, aligned = RANDOM_ERROR_FACTOR * two_norm, ALIGNED_ERROR_FACTOR * one_norm
    return random + aligned + COMMON_ERROR_FACTOR * abs(signed_total)


def block_shape(n_rows: int, n_columns: int) -> tuple[int, int]:
    """The shape of a padded block for this many kernel values."""
    return round_up(n_rows, BLOCK_PADDING), round_up(n_columns, BLOCK_PADDING)


def block_bytes(size: int, dtype: Any) -> int:
    """The memory of a padded block of `size` rows and columns."""
    return math.prod(block_shape(size, size)) * int(np.dtype(dtype).itemsize)


def empty_block(n_rows: int, n_columns: int, dtype: Any) -> Array:
    shape = block_shape(n_rows, n_columns)
    return aligned(shape[0] * shape[1], dtype).reshape(shape)


class BlockBuffer:
    """Memory for one block at a time. It is reused, because touching fresh pages is slow."""

    def __init__(self) -> None:
        self._memory: Array = np.empty(0, np.uint8)

    def values(self, count: int, dtype: Any) -> Array:
        """A flat array of `count` values, which overwrites whatever was handed out before."""
        size = count * np.dtype(dtype).itemsize
        if len(self._memory) < size:
            del self._memory  # so that the old and the new are never held at once
            self._memory = aligned(size, np.uint8)
        return np.asarray(self._memory[:size].view(dtype))

    def block(self, n_rows: int, n_columns: int, dtype: Any) -> Array:
        shape = block_shape(n_rows, n_columns)
        return self.values(math.prod(shape), dtype).reshape(shape)
