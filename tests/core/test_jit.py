"""What compiled code can be given, can call and can raise."""

import threading
from dataclasses import dataclass
from typing import Annotated, NamedTuple

import numpy as np
import pytest

from widemargin.core.arena import (
    BLOCK_BYTES,
    Arena,
    allocate,
    mark,
    new_floats,
    new_zeros,
    release,
    with_arena,
)
from widemargin.core.arrays import Floats, Floats2D, Indices, Reals
from widemargin.core.jit import callback, compiled, one_of, record, subroutine, unit


class Scaled(NamedTuple):
    values: Reals
    factor: float


@compiled
def summary(first: Scaled, second: Annotated[Scaled, np.float64], matrix: Floats2D):
    return (
        first.values.itemsize,
        first.values[1] * first.factor + second.values[0],
        matrix[1, 0] > 2,
    )


DOUBLE = Scaled(np.array([1.0, 2.0]), 10)
MATRIX = np.arange(6.0).reshape(2, 3)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_an_entry_point_takes_tuples_of_either_precision(dtype):
    first = Scaled(np.array([3, 4], dtype), 0.5)
    assert summary(first, DOUBLE, MATRIX) == (np.dtype(dtype).itemsize, 3.0, True)


@pytest.mark.parametrize(
    "arguments",
    [
        (DOUBLE, DOUBLE),
        (DOUBLE, Scaled(np.ones(2, np.float32), 1), MATRIX),
        (DOUBLE, Scaled(np.ones(2, np.int64), 1), MATRIX),
        (DOUBLE, Scaled(np.ones(2, ">f8"), 1), MATRIX),
        (DOUBLE, Scaled([1.0, 2.0], 1), MATRIX),
        (DOUBLE, Scaled(np.ones(2), "1"), MATRIX),
        (DOUBLE, None, MATRIX),
        (DOUBLE, DOUBLE, MATRIX.T),
        (DOUBLE, DOUBLE, MATRIX[0]),
    ],
)
def test_an_entry_point_refuses_other_types(arguments):
    with pytest.raises(TypeError, match="summary are not of the annotated types"):
        summary(*arguments)


@record
@dataclass
class Tally:
    arena: Arena
    values: Floats
    count: int = 0


@subroutine
def add(tally, value):
    tally.values[tally.count] = value
    tally.count += 1


@compiled
def tally_of(arena: Arena, size: int):
    tally = Tally(arena, values=new_zeros(arena, size))
    for value in range(size):
        add(tally, value)
    return tally.count, tally.values[-1]


@pytest.mark.parametrize("size", [3, BLOCK_BYTES // 4])
def test_a_record_is_shared_with_callees_and_an_arena_grows(size):
    assert with_arena(tally_of, size) == (size, size - 1)


@compiled
def addresses(arena: Arena, size: int):
    new_floats(arena, 1)
    start = mark(arena)
    first = allocate(arena, size)
    release(arena, start)
    return first, allocate(arena, size)


@pytest.mark.parametrize("size", [100, 2 * BLOCK_BYTES])
def test_released_memory_is_used_again_and_starts_on_a_cache_line(size):
    first, second = with_arena(addresses, size)
    assert first == second
    assert first % 64 == 0


class Oracle:
    def __init__(self, function):
        self.function = function


@callback
def ask(oracle: Oracle, scaled: Scaled, count: int) -> Indices:
    oracle.answer = oracle.function(scaled, count)
    return oracle.answer


@subroutine
def last_answer(oracle, scaled):
    return ask(oracle, scaled, 3)[-1]


@compiled
def consult(oracle: Oracle, scaled: Scaled):
    if scaled.factor < 0:
        raise ValueError("The factor is negative.")
    return last_answer(oracle, scaled)


def test_a_callback_gets_views_and_returns_an_array_on_any_thread():
    def double(scaled, count):
        scaled.values[:] *= scaled.factor
        return np.arange(count) * 7

    scaled, results = Scaled(np.ones(2, np.float32), 2.0), []
    thread = threading.Thread(target=lambda: results.append(consult(Oracle(double), scaled)))
    thread.start()
    thread.join()
    assert results == [14]
    assert scaled.values.tolist() == [2, 2]


@pytest.mark.parametrize("error", [KeyboardInterrupt, ZeroDivisionError])
def test_an_exception_in_a_callback_passes_through_compiled_code(error):
    def fail(*_):
        raise error

    with pytest.raises(error):
        consult(Oracle(fail), DOUBLE)


def test_a_callback_that_returns_another_type_is_an_error():
    with pytest.raises(TypeError, match="ask is not of the annotated type"):
        consult(Oracle(lambda *_: np.ones(2)), DOUBLE)


def test_compiled_code_raises_its_own_exceptions():
    with pytest.raises(ValueError, match="The factor is negative"):
        consult(Oracle(None), DOUBLE._replace(factor=-1))


@unit
def doubled(x: float) -> float:
    return 2 * x


@unit
def negated(x: float) -> float:
    return -x


@one_of([doubled, negated])
def chosen(number: int, x: float) -> float:
    raise NotImplementedError


@compiled
def call_chosen(number: int, x: float) -> float:
    return chosen(number, x)


def test_a_number_chooses_among_units():
    assert [call_chosen(number, 3.0) for number in range(2)] == [6, -3]
