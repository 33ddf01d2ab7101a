"""LinearSVC against four other libraries: `python -m benchmarks.linear DATA [NAME ...]`.

The peers run at their defaults, each by every solver that it has for the loss. rehline and snapml
run on the hinge loss. Ours solves the same problem, with the intercept penalised. Against each peer
it gets the loosest tol that ends at or below that peer's objective, and the lowest ratio counts.
"""

import sys
import warnings
from functools import cache, partial

import numpy as np
import scipy.sparse as sp
from joblib import cpu_count

from benchmarks.tables import print_header, print_row, summary
from benchmarks.timing import best_of, best_time, in_own_process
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
SHORT_SECONDS = 0.4
TOLERANCES = [multiple * 10.0**-k for k in range(1, 13) for multiple in (3, 1)]


def timed(function):
    """The best time, of more than three runs where they are short; and the result."""
    seconds, result = best_time(function)
    return min(seconds, best_of(function, SHORT_SECONDS * (seconds < SHORT_SECONDS))), result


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
        seconds, model = timed(lambda d=dual: LinearSVC(C=C, loss=loss, dual=d).fit(X, y))
        results.append((seconds, objective(X, y, C, loss, model.coef_, model.intercept_)))
    return min(results)


def liblinear(folder, name, loss):
    """Converting the data to its own format is not timed."""
    from liblinear.liblinearutil import problem, train

    (X, y, C), results = load(folder, name), []
    data = problem(y, sp.csr_matrix(X), bias=1)
    for solver in LIBLINEAR_SOLVERS[loss]:
        options = f"-q -B 1 -s {solver} -c {C} -m {cpu_count()}"
        seconds, model = timed(lambda options=options: train(data, options))
        order = np.argsort(model.get_labels())
        w, b = zip(*(model.get_decfun(int(k)) for k in order[len(order) == 2 :]), strict=True)
        w = np.pad(w, [(0, 0), (0, X.shape[1] - len(w[0]))])
        results.append((seconds, objective(X, y, C, loss, w, np.array(b))))
    return min(results)


def rehline(folder, name, loss):
    from rehline import plq_Ridge_Classifier

    if loss != "hinge":
        return None
    warnings.simplefilter("ignore")
    X, y, C = load(folder, name)
    model = plq_Ridge_Classifier({"name": "svm"}, C=C, n_jobs=cpu_count())
    seconds = timed(partial(model.fit, X, y))[0]
    return seconds, objective(X, y, C, loss, np.atleast_2d(model.coef_), model.intercept_)


def snapml(folder, name, loss):
    """On one core or on all, whichever is faster."""
    from snapml import SupportVectorMachine

    if loss != "hinge":
        return None
    (X, y, C), results = load(folder, name), []
    codes = np.unique(y, return_inverse=True)[1]
    for n_jobs in (1, cpu_count()):
        model = SupportVectorMachine(regularizer=1 / C, fit_intercept=True, n_jobs=n_jobs)
        seconds = timed(partial(model.fit, X, codes))[0]
        w, b = (np.asarray(each, np.float64) for each in (model.coef_, model.intercept_))
        results.append((seconds, objective(X, y, C, loss, w.reshape(len(b), -1), b)))
    return min(results)


PEERS = {"scikit-learn": scikit_learn, "LIBLINEAR": liblinear, "rehline": rehline, "snapml": snapml}


def ours(folder, name, loss, goals):
    """Seconds to each goal; seconds at the defaults, with a free intercept; and the optimum."""
    from widemargin import LinearSVC

    X, y, C = load(folder, name)

    def fit(tol):
        return LinearSVC(C=C, loss=loss, intercept_scaling=1, tol=tol).fit(X, y)

    @cache
    def reached(tol):
        model = fit(tol)
        return objective(X, y, C, loss, model.coef_, model.intercept_)

    tolerances = [next(tol for tol in TOLERANCES if reached(tol) <= goal) for goal in goals]
    seconds = {tol: timed(partial(fit, tol))[0] for tol in set(tolerances)}
    by_default = timed(partial(LinearSVC(C=C, loss=loss).fit, X, y))[0]
    return [seconds[tol] for tol in tolerances], by_default, reached(1e-6)


def compare(folder, name, loss):
    """Print a row, and return its lowest ratio."""
    results = {title: in_own_process(peer, folder, name, loss) for title, peer in PEERS.items()}
    results = {title: result for title, result in results.items() if result}
    goals = [value for _, value in results.values()]
    times, by_default, optimum = in_own_process(ours, folder, name, loss, goals)
    ratios, cells = [], dict.fromkeys(PEERS, "")
    for (title, (seconds, value)), own in zip(results.items(), times, strict=True):
        ratios.append(seconds / own)
        cells[title] = f"{seconds:.3g} ({value / optimum - 1:+.0e}): {ratios[-1]:.1f}"
    figures = f"{min(ratios):.1f}", f"{by_default:.3g}"
    print_row([name, loss.replace("_", " "), *cells.values(), *figures])
    return min(ratios)


def main(folder, *names):
    peers = (f"{title}, s (excess): ratio" for title in PEERS)
    print_header(["data", "loss", *peers, "lowest ratio", "ours by default, s"])
    cases = [(name, loss) for name in names or WORKLOADS for loss in LIBLINEAR_SOLVERS]
    print(f"\nGeometric mean: {summary([compare(folder, *case) for case in cases])}")


if __name__ == "__main__":
    main(*sys.argv[1:])
