"""Permutation tests, leave-one-out and plain searches: `python -m benchmarks.resampling`.

scikit-learn runs with the better of `n_jobs` 1 and 2. On the raw rows it runs a few permutations,
and its time is scaled up.
"""

import warnings
from importlib import import_module
from itertools import product

import numpy as np
from sklearn.model_selection import GridSearchCV, LeaveOneGroupOut, LeaveOneOut, cross_val_score

from benchmarks.everyday import bundled, clusters
from benchmarks.tables import print_header, print_row
from benchmarks.timing import best_of, best_time, in_own_process, own_processes

PERMUTATIONS, FEW_PERMUTATIONS = 200, 4
PLAIN_ROUNDS, PLAIN_SECONDS = 4, 0.4
OURS, THEIRS = ("widemargin", "widemargin"), ("sklearn.model_selection", "sklearn.svm")


def timed(function):
    """The first call starts any worker processes."""
    warnings.simplefilter("ignore")
    function()
    return best_time(function)


def permutation_test(modules, n_jobs, precomputed, n_permutations):
    functions, svm = map(import_module, modules)
    X, y = clusters(2, 80, 20_000, 0.02)
    X, model = (
        (X @ X.T, svm.SVC(kernel="precomputed")) if precomputed else (X, svm.SVC(kernel="linear"))
    )
    options = {"groups": np.arange(len(y)) % 8, "cv": LeaveOneGroupOut(), "n_jobs": n_jobs}
    seconds, (score, scores, _) = timed(
        lambda: functions.permutation_test_score(
            model, X, y, n_permutations=n_permutations, **options
        )
    )
    # The first of its fits are not shared among workers, so they are scaled by one core's share.
    serial_shares = n_jobs or 1
    scale = (serial_shares + PERMUTATIONS) / (serial_shares + n_permutations)
    return seconds * scale, np.append(score, scores)


def leave_one_out(modules, n_jobs):
    functions, svm = map(import_module, modules)
    X, y = bundled("breast_cancer", standardise=True)
    model = svm.SVC(gamma=1 / 30)
    return timed(lambda: functions.cross_val_score(model, X, y, cv=LeaveOneOut(), n_jobs=n_jobs))


def plain(svm_module, n_jobs, data, is_search):
    """scikit-learn's own functions, over either library's estimator."""
    model, (X, y) = import_module(svm_module).SVC(), bundled(data, standardise=True)
    grid = {"C": [0.1, 1, 10, 100], "gamma": [1e-3, 0.01, 0.1]}

    def scores():
        if is_search:
            return GridSearchCV(model, grid, n_jobs=n_jobs).fit(X, y).cv_results_["mean_test_score"]
        return cross_val_score(model, X, y, cv=10, n_jobs=n_jobs)

    first_scores = scores()
    return best_of(scores, PLAIN_SECONDS), first_scores


def plain_in_turns(processes, *arguments):
    libraries = list(zip(processes, (OURS[1], THEIRS[1]), strict=True))
    rounds = [[run(plain, svm, *arguments) for run, svm in libraries] for _ in range(PLAIN_ROUNDS)]
    return [min(own, key=lambda result: result[0]) for own in zip(*rounds, strict=True)]


def show(name, ours, theirs):
    count = min(len(ours[1]), len(theirs[1]))
    difference = np.abs(ours[1][:count] - theirs[1][:count]).max()
    figures = f"{ours[0]:.3g}", f"{theirs[0]:.3g}", f"{theirs[0] / ours[0]:.1f}"
    print_row([name, *figures, f"{difference:.4f}"])


def best_of_theirs(function, *arguments):
    results = (in_own_process(function, THEIRS, n_jobs, *arguments) for n_jobs in (1, 2))
    return min(results, key=lambda result: result[0])


def main():
    print_header(["workload", "widemargin, s", "scikit-learn, s", "ratio", "scores differ by"])
    ours = in_own_process(permutation_test, OURS, None, False, PERMUTATIONS)
    show("permutations", ours, best_of_theirs(permutation_test, False, FEW_PERMUTATIONS))
    theirs = best_of_theirs(permutation_test, True, PERMUTATIONS)
    show("permutations, their kernel precomputed", ours, theirs)
    show("leave-one-out", in_own_process(leave_one_out, OURS, None), best_of_theirs(leave_one_out))
    cases = product(("iris", "breast_cancer"), ("cross_val_score", "GridSearchCV"), (1, 2))
    with own_processes(2) as processes:
        for data, name, n_jobs in cases:
            results = plain_in_turns(processes, n_jobs, data, name == "GridSearchCV")
            show(f"their {name}, {data.replace('_', ' ')}, n_jobs={n_jobs}", *results)


if __name__ == "__main__":
    main()
