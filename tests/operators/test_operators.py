"""What every operator must do. A new operator or kernel needs one line here."""

import numpy as np
import pytest
import scipy.sparse as sp

from tests.truth import naive_kernel, suited
from tests.work import counted_work
from widemargin import ColumnKernel
from widemargin.backends.local import LocalData
from widemargin.backends.remote import RemoteSource
from widemargin.core.arena import with_arena
from widemargin.data.rows import RowFormat
from widemargin.data.statistics import centre
from widemargin.estimators.kernel_parameters import fitted_combination
from widemargin.kernels.evaluator import COLUMN_BYTES
from widemargin.kernels.precision import EvaluationPlan, Precision, prepare_rows
from widemargin.kernels.records import KERNELS
from widemargin.operators.base import BlockBuffer
from widemargin.operators.cache import CachedOperator
from widemargin.operators.callable import CallableOperator
from widemargin.operators.computed import ComputedOperator
from widemargin.operators.linear import LinearKernelOperator
from widemargin.operators.low_rank import estimate_rank, low_rank_factor
from widemargin.operators.precomputed import PrecomputedOperator
from widemargin.operators.stored import gather_square

SIZE, PARAMETERS = 150, (0.2, 0.5, 3)
rng = np.random.default_rng(0)
X = rng.normal(size=(SIZE, 13)) * (rng.random((SIZE, 13)) < 0.5)
X[7] = 0
WIDE = sp.random_array((SIZE, 900), density=0.02, format="csr", rng=1)
RBF = naive_kernel("rbf", X, X, *PARAMETERS)


def computed(name, precision=Precision.SINGLE, sparse=False, data=X):
    data = suited(name, data)
    kernel, rows = KERNELS[name](*PARAMETERS), RowFormat(sparse).rows(data)
    plan = EvaluationPlan(
        kernel, precision, sparse, centre(rows) if kernel.allows_centring else np.empty(0)
    )
    return ComputedOperator(plan.prepare(rows), 2), naive_kernel(name, data, data, *PARAMETERS)


def as_bits(sparse):
    data = 1.0 * (np.random.default_rng(1).random((SIZE, 333)) < 0.25) * X.any(axis=1)[:, None]
    prepared = prepare_rows(
        KERNELS["tanimoto"](), RowFormat(sparse).rows(data), Precision.SINGLE, 2
    )
    assert prepared.rows.n_features == 11
    return ComputedOperator(prepared, 2), naive_kernel("tanimoto", data, data)


def linear(sparse):
    origin = np.empty(0) if sparse else X.mean(axis=0)
    centred = X if sparse else X - origin
    return LinearKernelOperator.on(RowFormat(sparse).rows(X), origin, 2), centred @ centred.T


def cached(budget):
    return CachedOperator(computed("rbf")[0], budget, BlockBuffer()), RBF


def combined(layout, precision):
    first = ColumnKernel("rbf", [0, 1, 5], weight=2, gamma=0.2)
    second = ColumnKernel("tanimoto", [5, 6, 7, 8], gamma=1)
    kernel = first * (second + ColumnKernel("linear", [12], weight=0.5, gamma=1)) + second
    rbf, tanimoto, linear = (
        naive_kernel(name, X[:, columns], X[:, columns], *PARAMETERS)
        for name, columns in [("rbf", [0, 1, 5]), ("tanimoto", [5, 6, 7, 8]), ("linear", [12])]
    )
    kernel = fitted_combination(kernel, X, None, np.ones(SIZE))
    operator = LocalData(layout(X), 2).kernel_source(kernel).operator(np.arange(SIZE), precision)
    return operator, 2 * rbf * (tanimoto + linear / 2) + tanimoto


def rbf(A, B):
    return naive_kernel("rbf", A, B, *PARAMETERS)


def on_device(name, device, cache_bytes=None):
    torch = pytest.importorskip("torch")
    if device == "cuda" and not torch.cuda.is_available():
        pytest.skip("there is no GPU")
    from widemargin.backends.torch.device import Device
    from widemargin.backends.torch.rows import DeviceRowCache, DeviceRows

    rows = DeviceRows(suited(name, X), Device(device), cache_bytes or 0, 1)
    source = RemoteSource(rows, KERNELS[name](*PARAMETERS))
    operator = source.operator(np.arange(SIZE), Precision.SINGLE)
    if cache_bytes:
        operator = DeviceRowCache(operator, rows)
    return operator, naive_kernel(name, *[suited(name, X)] * 2, *PARAMETERS)


OPERATORS = {
    **{
        f"{name}-{d}": lambda a=(name, d): on_device(*a)
        for name in KERNELS
        for d in ("torch-cpu", "cuda")
    },
    **{
        f"{name}-{precision.name}-{layout}": lambda a=(name, precision, *plan): computed(*a)
        for name in KERNELS
        for precision in Precision
        for layout, plan in {"dense": (False,), "sparse": (True,), "wide": (True, WIDE)}.items()
    },
    **{
        f"cached-{size}-{d}": lambda a=("rbf", d, size): on_device(*a)
        for size in (9000, 2**20)
        for d in ("torch-cpu", "cuda")
    },
    "bits": lambda: as_bits(False),
    "bits-sparse": lambda: as_bits(True),
    "combined": lambda: combined(np.array, Precision.SINGLE),
    "combined-sparse": lambda: combined(sp.csr_array, Precision.DOUBLE),
    "linear-dense": lambda: linear(False),
    "linear-sparse": lambda: linear(True),
    "precomputed": lambda: (PrecomputedOperator(RBF, 2), RBF),
    "called": lambda: (CallableOperator(rbf, X, np.arange(SIZE)), RBF),
    "cached": lambda: cached(2**20),
    "cached-tiny": lambda: cached(9000),
    "cached-nothing": lambda: cached(1),
}


@pytest.fixture(params=OPERATORS.values(), ids=OPERATORS)
def case(request):
    return with_tolerance(*request.param())


def with_tolerance(operator, K):
    return operator, K, 40 * np.finfo(operator.dtype).eps * np.abs(K).max()


def subsets(seed):
    rng = np.random.default_rng(seed)
    return [np.sort(rng.permutation(SIZE)[:count]) for count in (1, 5, 49, 64, 65, 131, SIZE)]


def test_blocks_and_diagonal_match_the_formula(case):
    operator, K, tolerance = case
    np.testing.assert_allclose(operator.diagonal(), K.diagonal(), rtol=0, atol=tolerance)
    for rows in subsets(0):
        for columns in (rows, *subsets(1)):
            block = operator.block(rows, columns)
            np.testing.assert_allclose(block, K[rows][:, columns], rtol=0, atol=tolerance)


def test_products_are_within_their_stated_error_in_any_order_of_use(case):
    operator, K, tolerance = case
    rng = np.random.default_rng(2)
    for rows in subsets(2)[::-1] + subsets(3):
        operator.focus(rows)
        for columns in (np.arange(0), *subsets(len(rows))):
            weights = rng.normal(size=len(columns))
            expected = K[rows][:, columns] @ weights
            errors = np.abs(operator.matvec(rows, columns, weights) - expected)
            reference_error = 1e-14 * np.abs(K).max() * np.abs(weights).sum()
            assert (errors <= operator.error(rows, columns, weights) + reference_error).all()
        square = operator.square(rows, BlockBuffer())[: len(rows), : len(rows)]
        np.testing.assert_allclose(square, K[rows][:, rows], rtol=0, atol=tolerance)


@pytest.mark.parametrize("sparse", [False, True])
def test_a_product_with_more_columns_than_the_cache_holds(sparse):
    data, weights = (np.random.default_rng(5).normal(size=(2500, n)) / 30 for n in (500, 2))
    assert data.nbytes > 2 * COLUMN_BYTES
    plan = EvaluationPlan(KERNELS["rbf"](*PARAMETERS), Precision.DOUBLE, sparse, np.empty(0))
    operator = ComputedOperator(plan.prepare(RowFormat(sparse).rows(data)), 2)
    rows, columns = np.arange(70), np.arange(2500)[::-1].copy()
    expected = rbf(data[rows], data[columns]) @ weights
    np.testing.assert_allclose(operator.matmat(rows, columns, weights), expected, atol=1e-12)


def test_a_restriction_at_its_finest_is_the_same_matrix_in_float64(case):
    operator, K, _ = case
    rows, everything = subsets(4)[3], np.arange(64)
    operator = operator.restrict(rows)
    while more_precise := operator.at_higher_precision():
        operator = more_precise
    block = operator.block(everything, everything)
    np.testing.assert_allclose(block, K[rows][:, rows], rtol=0, atol=1e-14 * np.abs(K).max())


def test_a_kernel_of_low_rank_is_factored_and_another_is_not():
    data = np.random.default_rng(0).normal(size=(700, 3))
    operator, K = computed("poly", Precision.DOUBLE, data=data)
    assert estimate_rank(operator, 2**24) == 20  # the monomials of three variables up to degree 3
    factor = low_rank_factor(operator, 2**24, lambda: False)
    np.testing.assert_allclose(factor @ factor.T, K, atol=1e-9)
    assert estimate_rank(operator, 700 * 8 * 10) is None
    assert estimate_rank(computed("laplacian", data=data)[0], 2**24) is None


@pytest.mark.parametrize("name", KERNELS)
@pytest.mark.parametrize("precision", [Precision.SINGLE, Precision.DOUBLE])
def test_the_gram_matrix_of_very_wide_rows_is_right_and_made_in_parts(name, precision):
    data, chosen = rng.normal(size=(30, 20_001)) / 141, rng.permutation(30)[:27]
    operator, K = computed(name, precision, data=data)
    with counted_work() as work:
        block, positions = operator.restrict(chosen).gram(BlockBuffer())
    expected, atol = K[np.ix_(chosen, chosen)], 100 * precision.roundoff
    np.testing.assert_allclose(
        block[np.ix_(positions, positions)], expected, atol=atol * max(expected.max(), 1)
    )
    is_in_parts = max(sweep.column_bytes for sweep in work) <= 2**20
    assert is_in_parts == (name not in ("laplacian", "chi2", "intersection"))


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_a_gathered_square_reads_little_more_than_one_triangle(dtype):
    for rows in [*subsets(6), SIZE - 1 - subsets(7)[4]]:
        block = np.zeros((len(rows), 192), dtype)
        with_arena(gather_square, block, RBF.astype(dtype), rows)
        np.testing.assert_allclose(block[:, : len(rows)], RBF[np.ix_(rows, rows)], rtol=1e-6)
    # Values far under the diagonal come from their mirror images.
    rows, upper = np.arange(0, 128, 2), np.triu(RBF, -32).astype(dtype)
    with_arena(gather_square, block, upper, rows)
    np.testing.assert_allclose(block[:64, :64], RBF[np.ix_(rows, rows)], rtol=1e-6)
