"""Squared distances from the centre of a sphere around the rows themselves: the linear kernel's."""

import numpy as np
import scipy.sparse as sp

from widemargin.core.arrays import Floats, Matrix
from widemargin.data.rows import select_columns


def squared_distances(X: Matrix, vectors: Matrix, a: Floats) -> Floats:
    """|x - c|^2 for each row x of X, where c = sum(a_j vectors_j) / sum(a).

    An offset would cancel in |x|^2 - 2 x.c + |c|^2, so all rows are first taken from one of the
    vectors. Of sparse vectors that is done in the columns that they all store, which alone can have
    an offset.
    """
    shares = a / a.sum()
    if not sp.issparse(vectors):
        centre, X = shares @ (vectors - vectors[0]), X.toarray() if sp.issparse(X) else X
        return np.asarray(np.square(X - vectors[0] - centre).sum(axis=1))
    columns, counts = np.unique(vectors.indices, return_counts=True)
    origin = vectors[[0]]
    origin.data = origin.data * np.isin(origin.indices, columns[counts == len(a)])
    origin.eliminate_zeros()
    rows, vectors = (
        each - origin[np.zeros(each.shape[0], int)] for each in (sp.csr_array(X), vectors)
    )
    used = np.unique(vectors.indices)
    centre = shares @ select_columns(vectors, used)
    products = select_columns(rows, used) @ centre
    return np.asarray((rows * rows).sum(axis=1) - 2 * products + centre @ centre)
