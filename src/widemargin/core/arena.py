"""Work memory for compiled code, which cannot call `np.empty`.

An arena hands out arrays from a large block, by moving a pointer. They are freed like a stack:

    start = mark(arena)
    sums = new_floats(arena, n)
    ...
    release(arena, start)

All are freed when the entry point returns. Arrays start on a cache line, and hold any values.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Concatenate, ParamSpec, TypeVar

import numpy as np

from widemargin.core.arrays import (
    CACHE_LINE_BYTES,
    GOLDEN_RATIO,
    MEGABYTE,
    Array,
    Floats,
    Indices,
    Mask,
    aligned,
)
from widemargin.core.jit import callback, inlined, intrinsic, record, subroutine

Parameters = ParamSpec("Parameters")
Result = TypeVar("Result")

# The least size of a block, and the most that is kept between calls. Pages that are never written
# cost nothing, and writing a fresh page costs more than a small problem's whole solve.
BLOCK_BYTES = 16 * MEGABYTE


class MemoryBlocks:
    """Owns an arena's memory. Each block is used once the one before it is full."""

    def __init__(self) -> None:
        self.blocks: list[Array] = []
        self._ends: list[int] = []

    def after(self, end: int, n_bytes: int) -> tuple[int, int]:
        """The start and end of a block for `n_bytes`, which follows the one that ends at `end`."""
        position = self._ends.index(end) + 1 if end else 0
        if position == len(self.blocks) or len(self.blocks[position]) < n_bytes:
            self.drop_from(position)
            block = aligned(max(n_bytes, BLOCK_BYTES), np.uint8)
            self.blocks.append(block)
            self._ends.append(block.ctypes.data + len(block))
        return self._ends[position] - len(self.blocks[position]), self._ends[position]

    def drop_from(self, position: int) -> None:
        del self.blocks[position:], self._ends[position:]


@record
@dataclass
class Arena:
    """The addresses from `top` to `end` are free."""

    memory: MemoryBlocks
    top: int
    end: int


# Each running entry point has an arena of its own. These are waiting for the next.
_IDLE_ARENAS: list[Arena] = []


def with_arena(
    entry_point: Callable[Concatenate[Arena, Parameters], Result],
    *arguments: Parameters.args,
    **keywords: Parameters.kwargs,
) -> Result:
    """Return entry_point(an empty arena, *arguments)."""
    try:
        arena = _IDLE_ARENAS.pop()
    except IndexError:
        memory = MemoryBlocks()
        arena = Arena(memory, *memory.after(0, 0))
    # After an error the arena is not reused: the traceback may hold a callback's views of it.
    result = entry_point(arena, *arguments, **keywords)
    if len(arena.memory.blocks) > 1:
        arena.memory.drop_from(1)
    _IDLE_ARENAS.append(arena)
    return result


@callback
def _next_block(memory: MemoryBlocks, end: int, n_bytes: int) -> tuple[int, int]:
    return memory.after(end, n_bytes)


@subroutine
def allocate(arena: Arena, n_bytes: int) -> int:
    """Take this many bytes, and return their address."""
    n_bytes = (n_bytes + CACHE_LINE_BYTES - 1) // CACHE_LINE_BYTES * CACHE_LINE_BYTES
    if arena.top + n_bytes > arena.end:
        arena.top, arena.end = _next_block(arena.memory, arena.end, n_bytes)
    arena.top += n_bytes
    return arena.top - n_bytes


@inlined
def mark(arena: Arena) -> tuple[int, int]:
    return arena.top, arena.end


@inlined
def release(arena: Arena, start: tuple[int, int]) -> None:
    """Free all that was taken since `mark` gave `start`."""
    arena.top, arena.end = start


@intrinsic
def new_array(arena: Arena, shape: int | tuple[int, ...], dtype: Any) -> Any:
    """An array like `np.empty(shape, dtype)`."""


@intrinsic
def array_at(address: int, shape: int | tuple[int, ...], dtype: Any) -> Any:
    """An array over memory that `allocate` gave."""


@inlined
def new_floats(arena: Arena, size: int) -> Floats:
    values: Floats = new_array(arena, size, np.float64)
    return values


@inlined
def new_indices(arena: Arena, size: int) -> Indices:
    values: Indices = new_array(arena, size, np.intp)
    return values


@inlined
def new_mask(arena: Arena, size: int) -> Mask:
    """All False."""
    values: Mask = new_array(arena, size, np.bool_)
    fill(values, False)
    return values


@subroutine
def new_zeros(arena: Arena, size: int) -> Floats:
    values = new_floats(arena, size)
    fill(values, 0.0)
    return values


@subroutine
def new_range(arena: Arena, size: int) -> Indices:
    """0, 1, ..., size - 1."""
    values = new_indices(arena, size)
    for at in range(size):
        values[at] = at
    return values


@subroutine
def new_copy(arena: Arena, source: Array) -> Any:
    values = new_array(arena, len(source), source.dtype)
    copy_into(values, source)
    return values


@subroutine
def taken(arena: Arena, source: Array, indices: Indices) -> Any:
    """source[indices]."""
    values = new_array(arena, len(indices), source.dtype)
    for at in range(len(indices)):
        values[at] = source[np.uintp(indices[at])]
    return values


@subroutine
def nonzero(arena: Arena, values: Array) -> Indices:
    """`np.flatnonzero(values)`."""
    indices, count = new_indices(arena, len(values) + 1), 0
    for at in range(len(values)):
        # Every index is written, and overwritten if it does not belong, so nothing branches.
        indices[np.uintp(count)] = at
        count += values[at] != 0
    return indices[:count]


@inlined
def fill(values: Array, value: float) -> None:
    """values[:] = value. Numba's own slice assignments need its runtime, and compile slowly."""
    for at in range(len(values)):
        values[at] = value


@subroutine
def copy_into(target: Array, source: Array) -> None:
    """target[: len(source)] = source."""
    for at in range(len(source)):
        target[at] = source[at]


@subroutine
def new_scattered_order(arena: Arena, size: int) -> Indices:
    """`arrays.scattered_sample` of all of range(size)."""
    order, step, index = new_indices(arena, size), int(size / GOLDEN_RATIO) + 1, 0
    while size and math.gcd(step, size) != 1:
        step += 1
    for at in range(size):
        order[at] = index
        index += step - size * (index + step >= size)
    return order
