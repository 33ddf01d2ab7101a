"""SearchCV against GridSearchCV: `python -m benchmarks.search DATA [NAME ...]`."""

import sys
import warnings

import numpy as np
from sklearn.model_selection import GridSearchCV, KFold, StratifiedKFold
from sklearn.preprocessing import MinMaxScaler, StandardScaler

from benchmarks.tables import print_header, print_row, summary
from benchmarks.timing import PEER_CACHE_MB, best_time, in_own_process
from benchmarks.workloads import read_libsvm

NAMES = "svmguide1", "splice", "abalone"


def load(folder, name):
    """X, y, X_test, y_test, the estimator's name, the grid and the splitter."""
    X, y, X_test, y_test = read_libsvm(folder, name)
    regression = name == "abalone"
    scaler = (StandardScaler() if regression else MinMaxScaler((-1, 1))).fit(X.toarray())
    X, X_test = scaler.transform(X.toarray()), scaler.transform(X_test.toarray())
    if regression:
        y, y_test = (y - y.mean()) / y.std(), (y_test - y.mean()) / y.std()
    grid = {
        "C": 2.0 ** np.arange(-5, 10 if regression else 16, 2),
        "gamma": 2.0 ** np.arange(-15, 4, 2),
    }
    splitter = (KFold if regression else StratifiedKFold)(5, shuffle=True, random_state=0)
    return X, y, X_test, y_test, "SVR" if regression else "SVC", grid, splitter


def make_search(kind, estimator, grid, splitter):
    import widemargin

    if kind in ("SearchCV", "no grid"):
        own = getattr(widemargin, estimator)()
        return widemargin.SearchCV(own, grid if kind == "SearchCV" else None, cv=splitter)
    if kind == "widemargin":
        return GridSearchCV(getattr(widemargin, estimator)(), grid, cv=splitter, n_jobs=2)
    if kind == "scikit-learn":
        from sklearn import svm
    else:
        from sklearnex import svm
    return GridSearchCV(
        getattr(svm, estimator)(cache_size=PEER_CACHE_MB), grid, cv=splitter, n_jobs=2
    )


def measure(folder, name, kind):
    """Seconds, each cell's mean score, and the test score."""
    warnings.simplefilter("ignore")
    X, y, X_test, y_test, estimator, grid, splitter = load(folder, name)
    corners = {key: values[[0, -2]] for key, values in grid.items()}
    # Starts the worker processes, and loads the compiled code.
    make_search(kind, estimator, corners, splitter).fit(X[::3], y[::3])
    seconds, search = best_time(lambda: make_search(kind, estimator, grid, splitter).fit(X, y))
    return seconds, search.cv_results_["mean_test_score"], search.score(X_test, y_test)


def compare(folder, name):
    kinds = "SearchCV", "scikit-learn", "oneDAL", "widemargin", "no grid"
    ours, theirs, *others, free = (in_own_process(measure, folder, name, kind) for kind in kinds)
    ratio, difference = theirs[0] / ours[0], np.abs(ours[1] - theirs[1]).max()
    cells = [f"{result[0]:.3g}" for result in (ours, theirs, *others)]
    cells += [
        f"{ratio:.1f}",
        f"{difference:.4f}",
        f"{ours[2]:.4f}",
        f"{free[0]:.3g}",
        f"{free[2]:.4f}",
    ]
    print_row([name, *cells])
    return ratio


def main(folder, *names):
    grids = (f"GridSearchCV over {name}, s" for name in ("scikit-learn", "oneDAL", "ours"))
    rest = "ratio", "scores differ by", "test score", "no grid, s", "its test score"
    print_header(["data", "SearchCV, s", *grids, *rest])
    print(f"\nGeometric mean: {summary([compare(folder, n) for n in names or NAMES])}")


if __name__ == "__main__":
    main(*sys.argv[1:])
