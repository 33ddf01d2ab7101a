"""`searchlight` against a loop over scikit-learn: `python -m benchmarks.searchlight DATA`.

The loop takes the better of one process and two, with its workers started. Then the memory that
`searchlight` adds beside its result is measured for two numbers of sets, each in a new process.
"""

import sys

import numpy as np
from joblib import Parallel, delayed
from sklearn import svm
from sklearn.model_selection import StratifiedKFold, cross_val_score

import widemargin as wm
from benchmarks.scripts import patches, scaled, two_digits
from benchmarks.tables import print_header, print_row
from benchmarks.timing import best_of, in_own_process, peak_growth

FOLDS = StratifiedKFold(8)


def voxels(n_sets, n_rows=120, n_voxels=5000, width=33):
    """Noise with a response in a tenth of its columns, and sets of neighbouring columns."""
    rng, y = np.random.default_rng(0), np.arange(n_rows) % 2
    X = rng.normal(size=(n_rows, n_voxels))
    X[:, : n_voxels // 10] += 0.5 * y[:, None]
    return X, y, rng.integers(n_voxels - width, size=(n_sets, 1)) + np.arange(width)


def cases(folder):
    """The data with its sets, and what makes the estimator from a module of SVMs."""
    digits, other_digits = two_digits(folder, (4, 6), 80), two_digits(folder, (5, 10), 60)
    return {
        "usps, 5 × 5 patches": ((*digits, patches()), lambda svms: svms.SVC(kernel="linear")),
        "other digits, 4 × 4, RBF": ((*other_digits, patches(width=4)), lambda svms: svms.SVC()),
        "noisy voxels, scaled": (voxels(200), lambda svms: scaled(svms.SVC(kernel="linear"))),
    }


def loop(model, X, y, sets, n_jobs):
    calls = (delayed(cross_val_score)(model, X[:, own], y, cv=FOLDS) for own in sets)
    return np.array(Parallel(n_jobs)(calls))


def compare(name, data, make):
    theirs = loop(make(svm), *data, n_jobs=2)  # which also starts the workers
    ours = wm.searchlight(make(wm), *data, cv=FOLDS)
    our_time = best_of(lambda: wm.searchlight(make(wm), *data, cv=FOLDS), 2)
    their_time = min(best_of(lambda n=n: loop(make(svm), *data, n), 4) for n in (1, 2))
    times = f"{our_time:.3g}", f"{their_time:.3g}", f"{their_time / our_time:.1f}"
    print_row([name, str(len(ours)), *times, f"{np.mean(ours == theirs):.1%}"])


def memory(n_sets):
    (X, y, sets), model, scores = voxels(n_sets), wm.SVC(kernel="linear", C=0.01), []
    wm.searchlight(model, X, y, sets[:2], cv=FOLDS)  # loads the code
    growth = peak_growth(lambda: scores.append(wm.searchlight(model, X, y, sets, cv=FOLDS)))
    return growth - scores[0].nbytes / 2**20


def main(folder):
    print_header(["workload", "sets", "widemargin, s", "the loop, s", "ratio", "same score"])
    for name, case in cases(folder).items():
        compare(name, *case)
    for n_sets in (3000, 30_000):
        print(f"\n{n_sets:,} sets add {in_own_process(memory, n_sets):.1f} MB beside the result.")


if __name__ == "__main__":
    main(sys.argv[1])
