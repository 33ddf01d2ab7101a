"""`Rows` and `RowFormat`: the choice of storage, and the copies and memory that they avoid."""

import tracemalloc
from unittest import mock

import numpy as np
import pytest
import scipy.sparse as sp

from widemargin.data.rows import SAMPLED_ROWS, RowFormat, Rows, select_columns
from widemargin.data.statistics import centre, centre_of_full_columns

WIDE = 2**24


def widened(X):
    """X as CSR, with its columns spread over WIDE features."""
    X = sp.csr_array(X)
    return sp.csr_array((X.data, X.indices * (WIDE // X.shape[1]), X.indptr), (X.shape[0], WIDE))


def mostly_zeros(n_samples, n_features):
    values = np.random.default_rng(0).random((n_samples, n_features))
    return values * (values < 0.1)


@pytest.mark.parametrize("convert", [np.asarray, sp.csr_array])
def test_the_format_follows_density_and_not_type(convert):
    X = mostly_zeros(100, 40)
    assert RowFormat.for_matrix(convert(X)).sparse
    assert not RowFormat.for_matrix(convert(X + 1)).sparse


def test_rows_and_their_subsets_share_the_memory_of_the_data():
    X = mostly_zeros(50, 8)
    csr = sp.csr_array(X)
    chosen = np.array([7, 3])
    assert np.shares_memory(RowFormat(False).rows(X).take(chosen).values, X)
    assert np.shares_memory(RowFormat(True).rows(csr).take(chosen).values, csr.data)


def test_very_wide_sparse_data_has_its_unused_columns_squeezed_out():
    X = mostly_zeros(30, 64)
    X[:, 10:20] = 0
    new_rows = np.random.default_rng(1).random((5, 64))  # these do use the empty columns
    row_format = RowFormat.for_matrix(widened(X))
    training, new = (row_format.rows(widened(matrix)) for matrix in (X, new_rows))
    assert training.n_features <= 2 * 54 + 1
    products = new.to_matrix() @ training.to_matrix().T
    np.testing.assert_allclose(products.toarray(), new_rows @ X.T)
    np.testing.assert_array_equal(new.values, new_rows.ravel())


def test_selecting_columns_takes_no_memory_for_the_unused_ones():
    X = mostly_zeros(30, 64)
    matrix, columns = widened(X), np.array([2, 5, 63])
    tracemalloc.start()
    selected = select_columns(matrix, columns * (WIDE // 64))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    np.testing.assert_array_equal(selected.toarray(), X[:, columns])
    assert peak < WIDE / 10


def test_the_centre_of_dense_rows_is_that_of_a_sample():
    X = mostly_zeros(5000, 8)
    sample = X[:: len(X) // SAMPLED_ROWS + 1]
    np.testing.assert_allclose(centre(RowFormat(False).rows(X)), sample.mean(axis=0))


def test_the_centre_of_sparse_rows_copies_only_a_sample():
    rows = RowFormat(True).rows(mostly_zeros(5000, 8))
    with mock.patch.object(Rows, "to_matrix", autospec=True, side_effect=Rows.to_matrix) as copy:
        centre_of_full_columns(rows)
    assert 0 < sum(call.args[0].n_samples for call in copy.call_args_list) <= SAMPLED_ROWS
