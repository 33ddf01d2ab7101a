"""Many labels and many targets: `python -m benchmarks.outputs DATA [NAME ...]`.

The peer is scikit-learn's SVM for each column of y, on one precomputed kernel whose making is
timed too. It runs on all cores, or on one if that is faster. A time is that of a fit and of the
decision values of the test rows.

One row is predicted by scikit-learn's `OneVsRestClassifier` or `MultiOutputRegressor` around its
own RBF SVMs. `to_sklearn` makes that from our model, because its own fit would take minutes.
"""

import pickle
import sys
import tempfile
from pathlib import Path

import numpy as np
import scipy.sparse as sp
from joblib import parallel_config
from sklearn import svm
from sklearn.datasets import load_svmlight_files
from sklearn.metrics.pairwise import rbf_kernel
from sklearn.multiclass import OneVsRestClassifier
from sklearn.multioutput import MultiOutputRegressor
from sklearn.preprocessing import MultiLabelBinarizer

import widemargin as wm
from benchmarks.tables import print_header, print_row
from benchmarks.timing import PEER_CACHE_MB, best_of, best_time, in_own_process
from benchmarks.workloads import read_libsvm

ONE_ROW_SECONDS = 1.0
# Only in a job this short can threads cost the peer more than they save.
SHORT_SECONDS = 1.0
COLUMNS = (
    "data",
    "outputs",
    "widemargin, s",
    "peer, s",
    "ratio",
    "values differ by",
    "one row, ms",
    "one row's ratio",
    "file, MB",
    "its vectors and coefficients, MB",
    "scikit-learn's pickle, MB",
)


def labelled(folder, name):
    paths = [Path(folder) / f"{name}.{part}.gz" for part in ("train", "test")]
    X, labels, X_test, _ = load_svmlight_files(paths, multilabel=True)
    for rows in X, X_test:  # scikit-learn's SVMs refuse the 64-bit indices that its reader gives
        rows.indices, rows.indptr = rows.indices.astype(np.int32), rows.indptr.astype(np.int32)
    return X, MultiLabelBinarizer().fit_transform(labels), X_test


def bibtex(folder):
    return "SVC", {"C": 10, "gamma": 0.015}, *labelled(folder, "bibtex")


def scene(folder):
    X, Y, X_test = labelled(folder, "scene")
    return "SVC", {"C": 3, "gamma": 0.07}, X.toarray(), Y, X_test.toarray()


def usps(folder):
    """The upper half of a digit predicts 16 pixels below it."""
    pixels = read_libsvm(folder, "usps")[0][:4000].toarray()
    X, X_test = np.split(pixels[:, :128].copy(), [3000])
    return "SVR", {"C": 1, "gamma": 0.013}, X, pixels[:3000, 134:150], X_test


JOBS = {job.__name__: job for job in (bibtex, scene, usps)}


def values_of(model, X):
    return getattr(model, "decision_function", model.predict)(X)


def megabytes(*matrices):
    parts = [(m.data, m.indices, m.indptr) if sp.issparse(m) else (m,) for m in matrices]
    return sum(array.nbytes for arrays in parts for array in arrays) / 1e6


def ours(job, folder):
    """The time and the values; then the seconds for one row, and the sizes, in `COLUMNS`' order."""
    name, parameters, X, Y, X_test = JOBS[job](folder)
    model = getattr(wm, name)(**parameters)
    seconds, values = best_time(lambda: values_of(model.fit(X, Y), X_test))
    assert model.certificate_.optimal
    holder, row = wm.to_sklearn(model), X_test[:1]
    one_row = [best_of(lambda m=m: m.predict(row), ONE_ROW_SECONDS) for m in (model, holder)]
    with tempfile.TemporaryDirectory() as temporary:
        wm.save(model, path := Path(temporary) / "model")
        sizes = [path.stat().st_size / 1e6, megabytes(model.support_vectors_, model.dual_coef_)]
    return seconds, values, one_row, [*sizes, len(pickle.dumps(holder)) / 1e6]


def theirs(job, folder, n_jobs):
    """Threads suit it best: LIBSVM releases the interpreter lock, and the kernel is not copied."""
    name, parameters, X, Y, X_test = JOBS[job](folder)
    X, X_test = (rows.toarray() if sp.issparse(rows) else rows for rows in (X, X_test))
    member = getattr(svm, name)(kernel="precomputed", C=parameters["C"], cache_size=PEER_CACHE_MB)
    holder = (OneVsRestClassifier if name == "SVC" else MultiOutputRegressor)(member, n_jobs=n_jobs)

    def fit_and_predict():
        holder.fit(rbf_kernel(X, gamma=parameters["gamma"]), Y)
        return values_of(holder, rbf_kernel(X_test, X, gamma=parameters["gamma"]))

    with parallel_config("threading"):
        return best_time(fit_and_predict)


def main(folder, *jobs):
    print_header(COLUMNS)
    for job in jobs or JOBS:
        seconds, values, (our_row, their_row), sizes = in_own_process(ours, job, folder)
        peer, expected = in_own_process(theirs, job, folder, -1)
        if peer < SHORT_SECONDS:
            peer = min(peer, in_own_process(theirs, job, folder, 1)[0])
        whole = seconds, peer, peer / seconds, np.abs(values - expected).max()
        figures = values.shape[1], *whole, 1e3 * our_row, their_row / our_row, *sizes
        print_row([job, *(f"{figure:.3g}" for figure in figures)])


if __name__ == "__main__":
    main(*sys.argv[1:])
