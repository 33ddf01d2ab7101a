import numpy as np
import pytest

from widemargin.core import simd
from widemargin.core.arrays import Floats, Indices, Reals
from widemargin.core.jit import compiled
from widemargin.core.simd import (
    add_to_doubles,
    exp2,
    lanes,
    lanes_of,
    load,
    load_like,
    store,
    transpose,
)


@compiled
def powers_of_two(x: Reals, out: Reals):
    for at in range(0, len(x), lanes(x, 2)):
        store(out, at, exp2(load(x, at, 2)))


@compiled
def transposed(source: Reals, starts: Indices, out: Reals, side: int):
    transpose(source, 1, starts, 0, out, (0, side))


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_exp2_is_good_to_about_the_last_bit_and_exact_at_zero(dtype):
    x = np.append(np.random.default_rng(0).uniform(-59, 59, 4095), 0).astype(dtype)
    out = np.empty_like(x)
    powers_of_two(x, out)
    np.testing.assert_allclose(out, np.exp2(x.astype(np.float64)), rtol=1.5 * np.finfo(dtype).eps)
    assert out[-1] == 1


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_exp2_of_a_huge_negative_power_is_tiny(dtype):
    x = np.resize(np.array([-1e4, -1e30, -np.inf], dtype), 64)
    powers_of_two(x, x)
    assert ((x >= 0) & (x < 1e-17)).all()


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_transpose_gathers_rows_from_anywhere(dtype):
    side = simd.SQUARE_BYTES // np.dtype(dtype).itemsize
    source, out = np.arange(400, dtype=dtype), np.empty(side * side, dtype)
    starts = np.random.default_rng(0).permutation(300)[:side]
    transposed(source, starts, out, side)
    np.testing.assert_array_equal(out.reshape(side, side), starts + 1 + np.arange(side)[:, None])


@compiled
def added_twice(x: Reals, sums: Floats):
    one = load(x, 0, 1)
    for at in range(0, len(x), lanes_of(one)):
        add_to_doubles(sums, at, load_like(x, at, one) * 2)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_a_vector_of_either_precision_is_added_in_float64(dtype):
    x, sums = np.arange(64, dtype=dtype), np.full(64, 1e-12)
    added_twice(x, sums)
    np.testing.assert_array_equal(sums, 1e-12 + 2 * np.arange(64))
