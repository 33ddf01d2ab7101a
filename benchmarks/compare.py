"""This checkout against another version: `python -m benchmarks.compare DATA FOLDER [WORD ...]`.

FOLDER holds the other version's package `widemargin`, and this environment must have what that
requires. The two take turns on the large, the everyday and the search workloads, each in a process
of its own. WORDs choose workloads by their group or their name.
"""

import sys
import time
import warnings
from functools import partial
from statistics import geometric_mean

from benchmarks import everyday, search
from benchmarks.tables import print_header, print_row
from benchmarks.timing import best_of, own_processes
from benchmarks.workloads import WORKLOADS

# A shared machine's speed drifts, so turns are short. They go on for both a number and a time.
TURN_SECONDS, FEWEST_TURNS, FEWEST_SECONDS = 0.01, 4, 2


def use_package_in(folder):
    sys.path.insert(0, folder)
    import widemargin

    assert widemargin.__file__.startswith(folder), f"{folder} has no package widemargin"


def fit_and_predict(estimator, parameters, X, y, X_test):
    import widemargin

    getattr(widemargin, estimator)(**parameters).fit(X, y).predict(X_test)


def grid_search(estimator, grid, splitter, X, y):
    search.make_search("SearchCV", estimator, grid, splitter).fit(X, y)


def large_job(folder, workload):
    X, y, X_test, _ = workload.load(folder)
    return partial(fit_and_predict, workload.estimator, workload.parameters, X, y, X_test)


def everyday_job(task):
    X, y = task.load()
    return partial(fit_and_predict, task.estimator, task.parameters, X, y, X[::5].copy())


def search_job(folder, name):
    X, y, _, _, *settings = search.load(folder, name)
    return partial(grid_search, *settings, X, y)


def job_makers(folder):
    """For each group and each of its workloads, what loads the data and returns the job."""
    small = everyday.tasks(folder)["the everyday set"]
    return {
        "large": {name: partial(large_job, folder, each) for name, each in WORKLOADS.items()},
        "everyday": {name: partial(everyday_job, task) for name, task in small.items()},
        "search": {name: partial(search_job, folder, name) for name in search.NAMES},
    }


def seconds_for(job):
    with warnings.catch_warnings(action="ignore"):
        return best_of(job, TURN_SECONDS)


def compare(processes, name, job):
    """Print a row, and return the other version's time over this one's."""
    turns, end = [], time.perf_counter() + FEWEST_SECONDS
    while len(turns) < FEWEST_TURNS or time.perf_counter() < end:
        turns.append([run(seconds_for, job) for run in processes])
    ours, theirs = map(min, zip(*turns, strict=True))
    print_row([name, f"{1e3 * ours:.4g}", f"{1e3 * theirs:.4g}", f"{theirs / ours:.2f}"])
    return theirs / ours


def main(folder, other, *words):
    print_header(["workload", "this checkout, ms", "the other, ms", "times as fast"])
    with own_processes(2) as processes:
        processes[1](use_package_in, other)
        for group, makers in job_makers(folder).items():
            chosen = [name for name in makers if not words or {group, name} & set(words)]
            if ratios := [compare(processes, name, makers[name]()) for name in chosen]:
                print_row([f"**{group}, mean**", "", "", f"{geometric_mean(ratios):.3f}"])


if __name__ == "__main__":
    main(*sys.argv[1:])
