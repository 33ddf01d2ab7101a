"""Rows of multiples of one step are multiplied as 16-bit integers."""

import numpy as np
import pytest

import widemargin as wm
from tests.truth import naive_decision, naive_kernel
from tests.work import work_of
from widemargin.core.instruction_sets import AVX2, AVX512, INSTRUCTION_SET
from widemargin.data.rows import RowFormat
from widemargin.kernels.lattice import lattice_step
from widemargin.kernels.precision import Precision, prepare_rows
from widemargin.kernels.records import KERNELS
from widemargin.operators.computed import ComputedOperator

pytestmark = pytest.mark.skipif(INSTRUCTION_SET not in (AVX2, AVX512), reason="integers do not pay")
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


@pytest.mark.parametrize("kernel", ["rbf", "poly"])
def test_a_fit_uses_integers_and_predicts_any_row(kernel):
    X, model = BYTES / 255, wm.SVC(kernel=kernel)
    work = work_of(model.fit, np.vstack([X, 1 - X]), np.append(Y, ~Y))
    assert work.values("int16") > 0.5 * work.values()
    new = np.vstack([X[:20], X[:20] + 1e-3, 40 * X[:20]])
    expected = naive_decision(model, new)
    np.testing.assert_allclose(model.decision_function(new), expected, atol=1e-3, rtol=1e-9)


@pytest.mark.parametrize("stray", [0.5, 40_000])
def test_one_training_row_off_the_lattice_is_noticed(stray):
    X = 1.0 * BYTES
    X[1, 7] = stray
    assert lattice_step(rows_of(X)) == 1
    assert not prepare_rows(KERNELS["rbf"](1e-6), rows_of(X), Precision.SINGLE, 1).plan.step
    assert wm.verify(wm.SVC().fit(X, Y), X, Y).optimal
