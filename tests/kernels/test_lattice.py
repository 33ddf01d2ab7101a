"""Rows of multiples of one step are multiplied as 16-bit integers, or as bytes."""

import numpy as np
import pytest

import widemargin as wm
from tests.truth import naive_decision, naive_kernel
from tests.work import work_of
from widemargin.core.instruction_sets import AVX2, AVX512, INSTRUCTION_SET, multiplies_bytes
from widemargin.data.rows import RowFormat
from widemargin.kernels.evaluator import Evaluator
from widemargin.kernels.lattice import as_bytes, lattice_step, suits_bytes
from widemargin.kernels.precision import Precision, prepare_rows
from widemargin.kernels.records import KERNELS
from widemargin.kernels.tiles.shapes import BYTE_PRODUCT, POWER, Operand, TileFormula
from widemargin.operators.computed import ComputedOperator

pytestmark = pytest.mark.skipif(INSTRUCTION_SET not in (AVX2, AVX512), reason="integers do not pay")
needs_bytes = pytest.mark.skipif(not multiplies_bytes(), reason="needs AVX-512 with VNNI")
rng = np.random.default_rng(0)
BYTES = rng.integers(256, size=(1200, 51))
Y = BYTES[:, :4].sum(axis=1) + rng.normal(0, 60, 1200) > 510
LATTICES = {
    "bytes": 1.0 * BYTES,
    "shares": BYTES / 255,
    "through float32": (BYTES.astype(np.float32) / 255).astype(np.float64),
    "signed": (2 * BYTES - 255) / 255,
    "offset": 3000.0 + BYTES,
}


def rows_of(X):
    return RowFormat(sparse=False).rows(X)


@pytest.mark.parametrize("name", ["rbf", "poly", "sigmoid"])
@pytest.mark.parametrize("X", LATTICES.values(), ids=LATTICES)
def test_products_are_within_their_estimated_error(X, name):
    gamma = 1 / (51 * (X.var() if name == "rbf" else np.mean(X**2)))
    prepared = prepare_rows(KERNELS[name](gamma, 0.5, 3), rows_of(X), Precision.SINGLE, 2)
    assert bool(prepared.plan.step) == (X.min() < 1000)
    operator, rows, weights = ComputedOperator(prepared, 2), np.arange(1200), 2.0 * Y - 1
    exact = naive_kernel(name, X, X, gamma, 0.5, 3) @ weights
    found, errors = operator.matvec(rows, rows, weights), operator.error(rows, rows, weights)
    assert (np.abs(found - exact) <= errors).all()


def test_other_rows_have_no_step():
    assert lattice_step(rows_of(BYTES / 255)) == pytest.approx(1 / 255)
    assert lattice_step(rows_of(BYTES + 1e-3 * rng.random(BYTES.shape))) == 0
    assert lattice_step(rows_of(np.zeros((5, 40)))) == 0


@pytest.mark.parametrize("lowest", [0, -100])
@pytest.mark.parametrize("kernel", ["rbf", "poly"])
def test_a_fit_uses_the_narrowest_integers_and_predicts_any_row(kernel, lowest):
    X, model = (np.vstack([BYTES, 255 - BYTES]) + lowest) / 255, wm.SVC(kernel=kernel)
    narrowest = "uint8" if lowest == 0 and multiplies_bytes() else "int16"
    for work in work_of(model.fit, X, np.append(Y, ~Y)), work_of(model.predict, X):
        assert work.values(narrowest) > 0.5 * work.values()
    new = np.vstack([X[:20], X[:20] + 1e-3, 2 * X[:20], -X[:20], 40 * X[:20]])
    expected = naive_decision(model, new)
    np.testing.assert_array_equal(model.predict(new), expected > 0)
    np.testing.assert_allclose(model.decision_function(new), expected, atol=1e-3, rtol=1e-9)


@pytest.mark.parametrize("stray", [0.5, 40_000])
def test_one_training_row_off_the_lattice_is_noticed(stray):
    X = 1.0 * BYTES
    X[1, 7] = stray
    assert lattice_step(rows_of(X)) == 1
    assert not prepare_rows(KERNELS["rbf"](1e-6), rows_of(X), Precision.SINGLE, 1).plan.step
    assert wm.verify(wm.SVC().fit(X, Y), X, Y).optimal


@needs_bytes
@pytest.mark.parametrize("n_features", [1, 4, 51, 4093, 9001])  # the last two span feature blocks
def test_products_of_bytes_are_exact_until_they_become_float32(n_features):
    X = np.random.default_rng(n_features).integers(256, size=(70, n_features))
    X[0], X[1] = 0, 255
    rows = Operand(as_bytes(rows_of(1.0 * X), 1.0, 1)[0], np.zeros(70, np.float32), np.arange(70))
    evaluator = Evaluator(TileFormula(BYTE_PRODUCT, POWER, 1.0, 1), rows.rows)
    products = evaluator.matmat(rows, rows, np.eye(70), threads=1)
    np.testing.assert_array_equal(products, (X @ X.T).astype(np.float32))


@needs_bytes
@pytest.mark.parametrize("stray", [-1, 256])
def test_one_training_row_beyond_a_byte_makes_all_16_bits(stray):
    X = 1.0 * BYTES
    X[1, 7] = stray
    assert suits_bytes(rows_of(X), 1.0)
    prepared = prepare_rows(KERNELS["rbf"](1e-6), rows_of(X), Precision.SINGLE, 1)
    assert (prepared.plan.step, prepared.plan.in_bytes) == (1, False)
    np.testing.assert_array_equal(prepared.norms, np.sum(X**2, axis=1))
