"""LinearSVC against scikit-learn's and multi-core LIBLINEAR: `python -m benchmarks.linear DATA`.

The peers run at their defaults, each by every solver that it has for the loss. Ours solves the
same problem, with the intercept penalised, at the loosest tol that ends at or below the objective
of the faster peer.
"""

import sys
import warnings

import numpy as np
import scipy.sparse as sp

from benchmarks.tables import print_header, print_row, summary
from benchmarks.timing import best_time, in_own_process
from benchmarks.workloads import read_libsvm

# C, and whether the rows stay sparse.
WORKLOADS = {
    "a9a": (1, True),
    "w8a": (1, True),
    "sector": (1, True),
    "polarity": (1, True),
    "cod-rna": (10, False),
    "ijcnn1": (32, False),
    "madelon": (1, False),
}
LIBLINEAR_SOLVERS = {"hinge": [3], "squared_hinge": [1, 2]}
TOLERANCES = [multiple * 10.0**-k for k in range(1, 13) for multiple in (3, 1)]


def load(folder, name):
    C, sparse = WORKLOADS[name]
    X, y, *_ = read_libsvm(folder, name, 35_000 if name == "ijcnn1" else None)
    return X if sparse else X.toarray(), y, C


def objective(X, y, C, loss, w, b):
    """With a row of w for each class in sorted order, or one for the greater of two."""
    classes = np.unique(y)
    signs = np.where(y[:, None] == classes[-len(w) :], 1, -1)
    slack = np.maximum(1 - signs * (X @ w.T + b), 0)
    return (np.sum(w**2) + np.sum(b**2)) / 2 + C * np.sum(slack ** (1 if loss == "hinge" else 2))


def scikit_learn(folder, name, loss):
    from sklearn.svm import LinearSVC

    warnings.simplefilter("ignore")
    (X, y, C), results = load(folder, name), []
    for dual in (True,) if loss == "hinge" else (True, False):
        seconds, model = best_time(lambda d=dual: LinearSVC(C=C, loss=loss, dual=d).fit(X, y))
        results.append((seconds, objective(X, y, C, loss, model.coef_, model.intercept_)))
    return min(results)


def liblinear(folder, name, loss):
    """Converting the data to its own format is not timed."""
    from joblib import cpu_count
    from liblinear.liblinearutil import problem, train

    (X, y, C), results = load(folder, name), []
    data = problem(y, sp.csr_matrix(X), bias=1)
    for solver in LIBLINEAR_SOLVERS[loss]:
        options = f"-q -B 1 -s {solver} -c {C} -m {cpu_count()}"
        seconds, model = best_time(lambda options=options: train(data, options))
        order = np.argsort(model.get_labels())
        w, b = zip(*(model.get_decfun(int(k)) for k in order[len(order) == 2 :]), strict=True)
        w = np.pad(w, [(0, 0), (0, X.shape[1] - len(w[0]))])
        results.append((seconds, objective(X, y, C, loss, w, np.array(b))))
    return min(results)


def ours(folder, name, loss, goal):
    """Seconds to the goal, to the default tol, and to that with a free intercept; the optimum."""
    from widemargin import LinearSVC

    X, y, C = load(folder, name)

    def fit(**options):
        return LinearSVC(C=C, loss=loss, **{"intercept_scaling": 1, **options}).fit(X, y)

    def reached(model):
        return objective(X, y, C, loss, model.coef_, model.intercept_)

    tol = next(tol for tol in TOLERANCES if reached(fit(tol=tol)) <= goal)
    variants = {"tol": tol}, {}, {"intercept_scaling": None}
    return [best_time(lambda v=variant: fit(**v))[0] for variant in variants], reached(
        fit(tol=1e-6)
    )


def compare(folder, name, loss):
    peers = [in_own_process(peer, folder, name, loss) for peer in (scikit_learn, liblinear)]
    seconds, goal = min(peers)
    times, optimum = in_own_process(ours, folder, name, loss, goal)
    cells = [f"{time:.3g} ({value / optimum - 1:+.0e})" for time, value in peers]
    cells += [f"{times[0]:.3g}", f"{seconds / times[0]:.1f}", *(f"{t:.3g}" for t in times[1:])]
    print_row([name, loss.replace("_", " "), *cells])
    return seconds / times[0]


def main(folder, *names):
    peers = "scikit-learn, s (excess)", "LIBLINEAR, s (excess)"
    print_header(["data", "loss", *peers, "ours, s", "ratio", "to 1e-4, s", "free intercept, s"])
    cases = [(name, loss) for name in names or WORKLOADS for loss in LIBLINEAR_SOLVERS]
    print(f"\nGeometric mean: {summary([compare(folder, *case) for case in cases])}")


if __name__ == "__main__":
    main(*sys.argv[1:])
