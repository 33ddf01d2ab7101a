"""Awkward but ordinary work, by the rules of the race: `python -m benchmarks.cliffs DATA`."""

import sys

import numpy as np
from sklearn.datasets import make_blobs

from benchmarks.kernels import tanimoto
from benchmarks.race import COLUMNS, Task, race
from benchmarks.tables import print_header, print_row
from benchmarks.workloads import read_libsvm


def tasks(folder):
    X, y = make_blobs(1000, 10, centers=20, cluster_std=3, random_state=0)
    yield Task("blobs, probabilities", "SVC", {"probability": True}, X, y, X[:200])
    parameters = {"multi_class": "crammer_singer"}
    yield Task("blobs, Crammer-Singer", "LinearSVC", parameters, X, y, X[:200])
    million = np.tile(X, (1000, 1))
    yield Task("blobs, a million predictions", "LinearSVC", {}, X, y, million, predicts_only=True)
    X, y, X_test, _ = read_libsvm(folder, "mushrooms")
    yield Task("mushrooms, hinge, C=100", "LinearSVC", {"loss": "hinge", "C": 100}, X, y, X_test)
    X, y, X_test, _ = read_libsvm(folder, "polarity")
    yield Task("polarity, L1, C=100", "LinearSVC", {"penalty": "l1", "C": 100}, X, y, X_test)
    rng = np.random.default_rng(0)
    X = 1.0 * (rng.random((5000, 2048)) < 0.03)
    y = X[:, :200] @ rng.normal(size=200) > 0
    yield Task("bits, a NumPy Tanimoto", "SVC", {"kernel": tanimoto}, X, y, X[:1000])
    X, y = rng.normal(size=(2000, 3)), rng.integers(2, size=2000)
    yield Task("random labels, nu=0.1", "NuSVC", {"nu": 0.1}, X, y, X[:400])
    X, y = rng.standard_cauchy((400, 300)), rng.integers(2, size=400)
    yield Task("Cauchy rows, poly", "SVR", {"kernel": "poly", "gamma": "auto"}, X, y, X[:80])


if __name__ == "__main__":
    print_header(COLUMNS)
    for task in tasks(sys.argv[1]):
        _, passes, row = race(task)
        print_row([*row[:-1], row[-1] + ("" if passes else " too slow")])
