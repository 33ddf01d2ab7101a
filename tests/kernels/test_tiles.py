"""The tiles and their `Evaluator` on their own: each formula against NumPy, and the work saved."""

from typing import Annotated

import numpy as np
import pytest
import scipy.sparse as sp

from widemargin.core.arena import Arena, with_arena
from widemargin.core.jit import compiled
from widemargin.core.simd import SQUARE_BYTES
from widemargin.core.threads import WORK_PER_CALL
from widemargin.data.rows import RowFormat
from widemargin.kernels import evaluator as evaluator_module
from widemargin.kernels.evaluator import Evaluator
from widemargin.kernels.tiles.shapes import (
    ABSOLUTE_DIFFERENCE,
    EXP2,
    OVERLAP,
    PAIR_PRODUCT,
    PANEL_BYTES,
    POWER,
    PRODUCT,
    SQUARED_DIFFERENCE,
    TANH2,
    Operand,
    TileFormula,
    new_scratch,
)

COMBINES = {
    PRODUCT: lambda x, z: x * z,
    SQUARED_DIFFERENCE: lambda x, z: (x - z) ** 2,
    ABSOLUTE_DIFFERENCE: lambda x, z: abs(x - z),
    OVERLAP: lambda x, z: abs(x - z) - abs(x) - abs(z),
}
LINKS = {POWER: lambda t: t**3, EXP2: np.exp2, TANH2: lambda t: np.tanh(t * np.log(2) / 2)}
IMPLEMENTED = [(c, sparse) for c in COMBINES for sparse in (False, True) if sparse or c != OVERLAP]
UNKNOWN = 99
# Each has its first two fields and whether the rows are sparse. The rows are float64.
UNIMPLEMENTED = [
    (UNKNOWN, EXP2, False),
    (UNKNOWN, EXP2, True),
    (OVERLAP, EXP2, False),
    (PAIR_PRODUCT, EXP2, False),
    (PAIR_PRODUCT, EXP2, True),
    (PRODUCT, UNKNOWN, False),
    (PRODUCT, UNKNOWN, True),
]
DOT = TileFormula(PRODUCT, POWER, 1.0, 1)


def operand(X, sparse=False, dtype=np.float64):
    rows = RowFormat(sparse).rows(X)
    padded = np.ascontiguousarray(np.append(rows.values, np.zeros(SQUARE_BYTES)), dtype)
    terms = np.linspace(-0.5, 0.5, rows.n_samples, dtype=dtype)
    return Operand(rows._replace(values=padded), terms, np.arange(rows.n_samples))


def half_zeros(seed, n_samples, n_features):
    rng = np.random.default_rng(seed)
    return rng.normal(size=(n_samples, n_features)) * rng.integers(2, size=(n_samples, n_features))


@pytest.fixture
def sweeps(monkeypatch):
    """Records the queue of each compiled call, in place of making it."""
    calls = []
    monkeypatch.setattr(evaluator_module, "sweep", lambda *arguments: calls.append(arguments[-1]))
    return calls


@pytest.mark.parametrize("n_features", [7, 600])  # fixed sparse slots, and slots for each panel
@pytest.mark.parametrize("link", LINKS)
@pytest.mark.parametrize(("combine", "sparse"), IMPLEMENTED)
def test_each_formula_matches_numpy(combine, sparse, link, n_features):
    X, Z = half_zeros(0, 70, n_features), half_zeros(1, 53, n_features)
    rows, columns = operand(X, sparse), operand(Z, sparse)
    scale = -1 / n_features
    sums = COMBINES[combine](X[:, None], Z[None]).sum(axis=2)
    expected = LINKS[link](scale * sums + rows.terms[:, None] + columns.terms)
    evaluator = Evaluator(TileFormula(combine, link, scale, 3), rows.rows)
    K = evaluator.matmat(rows, columns, np.eye(len(Z)), threads=1)
    np.testing.assert_allclose(K, expected, rtol=1e-12, atol=1e-14)


@pytest.mark.parametrize(("combine", "link", "sparse"), UNIMPLEMENTED)
def test_an_unimplemented_formula_is_refused_by_name(combine, link, sparse):
    kind = "sparse" if sparse else "dense"
    named = f"link={link}" if link == UNKNOWN else f"combine={combine} for {kind} float64 rows"
    with pytest.raises(ValueError, match=named):
        Evaluator(TileFormula(combine, link, 1.0, 1), operand(np.eye(3), sparse).rows)


def test_a_negative_degree_is_refused():
    with pytest.raises(ValueError, match="degree=-1"):
        Evaluator(DOT._replace(degree=-1), operand(np.eye(3)).rows)


@pytest.mark.parametrize(("combine", "link", "sparse"), UNIMPLEMENTED)
def test_the_compiled_code_does_not_fall_through_to_another_formula(combine, link, sparse):
    rows = operand(np.eye(3), sparse)
    evaluator = Evaluator(DOT, rows.rows)
    evaluator._formula = TileFormula(combine, link, 1.0, 1)
    with pytest.raises(ValueError, match="do not implement"):
        evaluator.matmat(rows, rows, np.eye(3), threads=1)


@compiled
def panel_size_for(arena: Arena, rows: Annotated[Operand, np.float64]) -> int:
    return len(new_scratch(arena, rows, 1, 1).panel)


def test_a_sparse_panel_has_room_only_for_the_features_that_its_rows_can_use():
    n_features = 100_000
    rows = operand(sp.eye_array(500, n_features, format="csr"), sparse=True)
    assert 8 * with_arena(panel_size_for, rows) < n_features * PANEL_BYTES / 100


def test_a_large_product_is_cut_into_calls_that_let_ctrl_c_through(sweeps):
    n_samples, n_features, panel_size = 20_000, 20, PANEL_BYTES // 8
    rows = operand(np.ones((n_samples, n_features)))
    Evaluator(DOT, rows.rows).matmat(rows, rows, np.ones((n_samples, 1)), threads=1)
    panels = [end - first for first, end in sweeps]
    assert sum(panels) * panel_size == n_samples
    assert max(panels) * panel_size * n_samples * n_features <= WORK_PER_CALL


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("n_features", [3, 9, 37, 1100])
def test_a_few_rows_get_the_very_products_that_they_get_among_many(dtype, n_features):
    rng = np.random.default_rng(0)
    X, weights = rng.normal(size=(100, n_features)).astype(dtype), rng.normal(size=(100, 1))
    rows = operand(X, dtype=dtype)
    evaluator = Evaluator(DOT, rows.rows)
    whole = evaluator.matmat(rows, rows, weights, threads=1)
    expected = (X.astype(np.float64) @ X.T + rows.terms[:, None] + rows.terms) @ weights
    np.testing.assert_allclose(whole, expected, atol=1e3 * np.finfo(dtype).eps * n_features)
    for count in (1, 2, 4, 8, 16, 17):
        few = rows._replace(chosen=rows.chosen[-count:])
        np.testing.assert_array_equal(evaluator.matmat(few, rows, weights, 1), whole[-count:])


@pytest.mark.parametrize("size", [1e-60, 1.0, 1e60])
def test_float32_products_take_weights_beyond_the_range_of_float32(size):
    rng = np.random.default_rng(0)
    X, weights = 1 + rng.random((70, 5)), size * rng.random((70, 1))
    rows = operand(X, dtype=np.float32)
    products = Evaluator(DOT, rows.rows).matmat(rows, rows, weights, threads=1)
    K = X @ X.T + rows.terms[:, None] + rows.terms
    np.testing.assert_allclose(products, K @ weights, rtol=1e-6)
