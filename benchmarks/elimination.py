"""Recursive feature elimination: `python -m benchmarks.elimination FOLDER`.

`RFE` has no `n_jobs`, so scikit-learn runs it on one core. "Their loop" is its `RFE` around our
SVM. The last column is the share of features whose rank is the same as with scikit-learn's own SVM.
At `tol=1e-8` that is all of them but for ties. At the usual `tol`, near ties fall either way.
"""

import argparse
import time
from importlib import import_module
from pathlib import Path

import numpy as np
from sklearn.datasets import load_svmlight_file

from benchmarks.tables import print_header, print_row
from benchmarks.timing import best_of

OURS = "widemargin", "widemargin"
THEIR_LOOP = "sklearn.feature_selection", "widemargin"
THEIRS = "sklearn.feature_selection", "sklearn.svm"
# A run that is shorter than this is repeated for this long.
SECONDS = 0.5
# The data, how many of its rows, the SVM with its parameters, and those of `RFE`.
CASES = {
    "golub": ("golub", None, "SVC", {}, {"step": 1}),
    "golub, tol=1e-8": ("golub", None, "SVC", {"tol": 1e-8}, {"step": 1}),
    "usps, 10 classes": ("usps", 1000, "SVC", {}, {"step": 4}),
    "polarity, sparse": ("polarity", 400, "SVC", {}, {"step": 2000}),
    "scaled madelon, regression": ("madelon", 400, "SVR", {"C": 0.01}, {"step": 5}),
}


def load(folder, name, n_rows):
    X, y = load_svmlight_file(Path(folder) / f"{name}.train.gz")
    rows = np.random.default_rng(0).permutation(len(y))[:n_rows] if n_rows else slice(None)
    X, y = X[rows], y[rows]
    if name == "polarity":  # scikit-learn's SVMs refuse the 64-bit indices that its reader gives
        X.indices, X.indptr = X.indices.astype(np.int32), X.indptr.astype(np.int32)
        return X, y
    X = X.toarray()
    return ((X - X.mean(axis=0)) / X.std(axis=0) if name == "madelon" else X), y


def ranking(modules, X, y, svm_name, parameters, options):
    """The seconds that `RFE` takes, and its ranks."""
    selection, svms = map(import_module, modules)
    svm = getattr(svms, svm_name)(kernel="linear", **parameters)
    selection.RFE(svm, step=0.2).fit(X[:50], y[:50])  # loads the code
    selector, start = selection.RFE(svm, **options), time.perf_counter()
    selector.fit(X, y)
    seconds = time.perf_counter() - start
    if seconds < SECONDS:
        seconds = min(seconds, best_of(lambda: selector.fit(X, y), SECONDS))
    return seconds, selector.ranking_


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", help="the folder of the data sets")
    folder = parser.parse_args().folder
    times = ["widemargin, s", "their loop, s", "scikit-learn, s"]
    print_header(["workload", *times, "ratio", "same rank"])
    for name, (data, n_rows, *model) in CASES.items():
        X, y = load(folder, data, n_rows)
        ours, loop, theirs = (
            ranking(modules, X, y, *model) for modules in (OURS, THEIR_LOOP, THEIRS)
        )
        seconds = [f"{each[0]:.3g}" for each in (ours, loop, theirs)]
        same = np.mean(ours[1] == theirs[1])
        print_row([name, *seconds, f"{theirs[0] / ours[0]:.1f}", f"{same:.1%}"])


if __name__ == "__main__":
    main()
