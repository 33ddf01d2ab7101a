"""Tanimoto, χ² and intersection against a precomputed kernel: `python -m benchmarks.kernels DATA`.

A time is that of a fit and a prediction of the test rows, and for scikit-learn includes making both
matrices. It is the best of three, or the one run if that passes 6 s.
"""

import sys
import time
from pathlib import Path

import numpy as np
from scipy.spatial.distance import cdist
from sklearn import svm
from sklearn.metrics.pairwise import chi2_kernel

import widemargin as wm
from benchmarks.tables import print_header, print_row
from benchmarks.workloads import Workload, read_fashion


def tanimoto(A, B):
    products = A @ B.T
    return products / ((A * A).sum(axis=1)[:, None] + (B * B).sum(axis=1) - products)


def intersection(A, B):
    """By min(a, b) = (a + b - |a - b|) / 2, which is faster than NumPy's minimum."""
    return (A.sum(axis=1)[:, None] + B.sum(axis=1) - cdist(A, B, "cityblock")) / 2


MATRICES = {"tanimoto": tanimoto, "chi2": chi2_kernel, "intersection": intersection}


def workloads(folder):
    """Each one's name, estimator, kernel, training rows, targets and test rows."""
    X, y, X_test, _ = Workload("dopamine", {}).load(folder)
    yield "dopamine", "SVR", "tanimoto", X, y, X_test
    yield "dopamine, pKi > 7", "SVC", "tanimoto", X, y > 7, X_test
    (X, y), (X_test, _) = read_fashion(folder, "train", 5000), read_fashion(folder, "t10k", 2000)
    yield "fashion, as bits", "SVC", "tanimoto", 1.0 * (X > 0.3), y, 1.0 * (X_test > 0.3)
    X, X_test = (rows / rows.sum(axis=1, keepdims=True) for rows in (X, X_test))
    yield "fashion", "SVC", "chi2", X, y, X_test
    yield "fashion", "SVC", "intersection", X, y, X_test


def best_of_three(function, *arguments):
    times = []
    while len(times) < 3 and max(times, default=0) < 6:
        start = time.perf_counter()
        predictions = function(*arguments)
        times.append(time.perf_counter() - start)
    return min(times), predictions


def ours(estimator, kernel, X, y, X_test):
    return getattr(wm, estimator)(kernel=kernel, C=10, gamma=1).fit(X, y).predict(X_test)


def theirs(estimator, kernel, X, y, X_test):
    model = getattr(svm, estimator)(kernel="precomputed", C=10, cache_size=4000)
    return model.fit(MATRICES[kernel](X, X), y).predict(MATRICES[kernel](X_test, X))


def main(folder):
    print_header(["data", "kernel", "widemargin, s", "scikit-learn, s", "ratio", "they differ by"])
    for name, estimator, kernel, *data in workloads(Path(folder)):
        (own, found), (peer, expected) = (
            best_of_three(function, estimator, kernel, *data) for function in (ours, theirs)
        )
        if estimator == "SVR":
            difference = f"{np.abs(found - expected).max():.1g}"
        else:
            difference = f"{np.count_nonzero(found != expected)} labels"
        print_row([name, kernel, f"{own:.3g}", f"{peer:.3g}", f"{peer / own:.1f}", difference])


if __name__ == "__main__":
    main(sys.argv[1])
