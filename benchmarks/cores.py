"""What a second core gives: `python -m benchmarks.cores DATA [NAME ...]`.

Fits with `n_jobs` 1 and 2 take turns, and each time is the best of all rounds.
"""

import sys
import time
import warnings

import widemargin
from benchmarks import search
from benchmarks.everyday import clusters
from benchmarks.tables import print_header, print_row
from benchmarks.workloads import WORKLOADS

NAMES = "cadata", "ijcnn1-large-c", "cod-rna", "letter", "200 classes", "svmguide1"
ROUNDS, SECONDS = 3, 5


def model_and_data(folder, name):
    if name == "200 classes":
        return widemargin.SVC(), *clusters(200, 10, 256, 0.4)
    if name in search.NAMES:
        X, y, _, _, estimator, grid, splitter = search.load(folder, name)
        return search.make_search("SearchCV", estimator, grid, splitter), X, y
    workload = WORKLOADS[name]
    return getattr(widemargin, workload.estimator)(**workload.parameters), *workload.load(folder)[
        :2
    ]


def best_times(model, X, y):
    times, end = {1: [], 2: []}, time.perf_counter() + SECONDS
    while len(times[1]) < ROUNDS or time.perf_counter() < end:
        for n_jobs, own in times.items():
            start = time.perf_counter()
            model.set_params(n_jobs=n_jobs).fit(X, y)
            own.append(time.perf_counter() - start)
    return min(times[1]), min(times[2])


def main(folder, *names):
    warnings.simplefilter("ignore")
    print_header(["workload", "one core, s", "two cores, s", "ratio"])
    for name in names or NAMES:
        one, two = best_times(*model_and_data(folder, name))
        title = f"search on {name}" if name in search.NAMES else name
        print_row([title, f"{one:.3g}", f"{two:.3g}", f"{one / two:.2f}"])


if __name__ == "__main__":
    main(*sys.argv[1:])
