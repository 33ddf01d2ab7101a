"""Merging equal support vectors keeps each output's expansion, and counts the near copies."""

import numpy as np
import pytest
import scipy.sparse as sp

from widemargin.data.rows import RowFormat
from widemargin.kernels.evaluator import weight_matrix
from widemargin.kernels.records import RBF
from widemargin.prediction.copies import distinct_vectors
from widemargin.prediction.weights import as_csc


@pytest.mark.parametrize("seed", range(10))
def test_each_output_keeps_its_weight_on_each_point(seed):
    rng = np.random.default_rng(seed)
    points, which = rng.normal(size=(12, 5)), rng.integers(12, size=60)
    dense = rng.normal(size=(60, 4)) * (rng.random((60, 4)) < 0.4)
    rows, given = RowFormat(False).rows(points[which]), weight_matrix(sp.csc_array(dense))
    vectors, weights, copies = distinct_vectors(RBF(), rows, given, threads=1)
    merged, kept = as_csc(weights, len(copies)), vectors.to_matrix()
    is_point = (kept[:, None] == points).all(axis=2)
    np.testing.assert_allclose(is_point.T @ merged, np.eye(12)[which].T @ dense, atol=1e-12)
    assert merged.has_canonical_format
    assert (is_point.T @ (merged != 0).astype(int)).max() == 1
    np.testing.assert_array_equal(copies, is_point @ is_point.sum(axis=0))
    np.testing.assert_array_equal(as_csc(given, 60).toarray(), dense)
