"""The dual solver against generic QP software: `python -m benchmarks.generic_qp`."""

import clarabel
import numpy as np
import scipy.sparse as sp
from sklearn.datasets import make_moons
from sklearn.metrics.pairwise import rbf_kernel

from benchmarks.tables import print_header, print_row
from benchmarks.timing import best_time
from widemargin import SVC


def clarabel_dual(X, y):
    """max sum(α) - α'Qα / 2 with 0 <= α <= 1 and y'α = 0."""
    rows, settings = len(y), clarabel.DefaultSettings()
    settings.verbose = False
    Q = sp.csc_array(np.triu(rbf_kernel(X, gamma=1) * np.outer(y, y)))
    A = sp.vstack([sp.csr_array(y[None]), -sp.eye_array(rows), sp.eye_array(rows)], format="csc")
    b = np.concatenate([np.zeros(1 + rows), np.ones(rows)])
    cones = [clarabel.ZeroConeT(1), clarabel.NonnegativeConeT(2 * rows)]
    return -clarabel.DefaultSolver(Q, -np.ones(rows), A, b, cones, settings).solve().obj_val


def compare(rows):
    X, labels = make_moons(rows, noise=0.3, random_state=0)
    y = 2.0 * labels - 1
    ours, model = best_time(lambda: SVC(gamma=1, tol=1e-6).fit(X, y))
    theirs, optimum = best_time(lambda: clarabel_dual(X, y))
    return ours, theirs, abs(model.certificate_.dual / optimum - 1)


def main():
    print_header(["rows", "widemargin, s", "Clarabel, s", "ratio", "objectives differ by"])
    for rows in (100, 300, 1000, 3000):
        ours, theirs, difference = compare(rows)
        times = f"{ours:.2g}", f"{theirs:.2g}", f"{theirs / ours:.0f}"
        print_row([str(rows), *times, f"{difference:.0e}"])


if __name__ == "__main__":
    main()
