"""Awkward but ordinary work, by the rules of the race: `python -m benchmarks.cliffs DATA`."""

import sys
from itertools import chain

import numpy as np
import scipy.sparse as sp
from sklearn.datasets import make_blobs

from benchmarks.kernels import tanimoto
from benchmarks.race import COLUMNS, Task, race
from benchmarks.tables import print_header, print_row
from benchmarks.workloads import read_libsvm


def predicting_one_row(name, parameters, X, y):
    return Task(f"{name}, one row", "SVC", parameters, X, y, X[:1].copy(), predicts_only=True)


def odd_shapes():
    """Few wide rows, classes far apart, many small classes, and single rows to predict."""
    rng, linear = np.random.default_rng(0), {"kernel": "linear"}
    X, y = rng.normal(size=(40, 50_000)), np.arange(40) % 2
    yield Task("40 x 50,000, LinearSVC", "LinearSVC", {}, X, y, X[:8])
    yield Task("40 x 50,000, LinearSVR", "LinearSVR", {}, X, rng.normal(size=40), X[:8])
    yield predicting_one_row("40 x 50,000, RBF", {}, X, y)
    for centres, spread in [(10, 0.5), (2, 0.3)]:
        X, y = make_blobs(20_000, 50, centers=centres, cluster_std=spread, random_state=0)
        yield Task(f"{centres} blobs far apart, linear", "SVC", linear, X, y, X[:4000])
    X, y = make_blobs(900, 20, centers=300, random_state=0)
    yield Task("300 classes, linear", "SVC", linear, X, y, X[:180])
    yield predicting_one_row("300 classes, linear", linear, X, y)
    for entries in (10, 100):
        X = sp.random(200, 2**20, entries / 2**20, "csr", random_state=rng)
        yield predicting_one_row(f"{entries} of 2^20 features", {}, X, np.arange(200) % 2)
    X = rng.normal(size=(200, 10))
    yield Task("200 rows, a NumPy kernel", "SVC", {"kernel": quadratic}, X, X[:, 0] > 0, X[:40])


def quadratic(A, B):
    return (A @ B.T / 10 + 1) ** 2


def hard_to_certify(folder):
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
    for task in chain(odd_shapes(), hard_to_certify(sys.argv[1])):
        _, passes, row = race(task)
        print_row([*row[:-1], row[-1] + ("" if passes else " too slow")])
