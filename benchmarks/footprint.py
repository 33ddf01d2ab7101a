"""Start-up time, small fits and memory: `python -m benchmarks.footprint DATA`."""

import importlib
import os
import sys
import tempfile
import time
import timeit

from benchmarks.timing import in_own_process, peak_growth

LIBRARIES = "widemargin", "sklearn.svm"


def import_and_first_fit(library):
    start = time.perf_counter()
    SVC = importlib.import_module(library).SVC
    from sklearn.datasets import load_iris

    SVC().fit(*load_iris(return_X_y=True))
    return time.perf_counter() - start


def first_fit_ever(cache_folder, data, name):
    os.environ["NUMBA_CACHE_DIR"] = cache_folder
    from benchmarks.workloads import WORKLOADS
    from widemargin import SVC

    X, y, *_ = WORKLOADS[name].load(data)
    start = time.perf_counter()
    SVC(**WORKLOADS[name].parameters).fit(X, y)
    return time.perf_counter() - start


def iris_times(library):
    """Milliseconds to fit, and to predict one row."""
    from sklearn.datasets import load_iris

    (X, y), model = load_iris(return_X_y=True), importlib.import_module(library).SVC()
    calls = (lambda: model.fit(X, y)), (lambda: model.predict(X[:1]))
    return [min(timeit.repeat(call, number=20, repeat=20)) * 50 for call in calls]


def memory(data, name):
    from benchmarks.workloads import WORKLOADS
    from widemargin import SVC

    X, y, *_ = WORKLOADS[name].load(data)
    model = SVC(cache_size=100, **WORKLOADS[name].parameters)
    return peak_growth(lambda: model.fit(X, y)), X.nbytes / 2**20


def main(data):
    with tempfile.TemporaryDirectory() as empty:
        seconds = in_own_process(first_fit_ever, empty, data, "ijcnn1-large-c")
    print(f"first fit ever, in both precisions and with Newton steps: {seconds:.1f} s")
    for library in LIBRARIES:
        seconds = min(in_own_process(import_and_first_fit, library) for _ in range(4))
        fit, predict = in_own_process(iris_times, library)
        print(f"{library}: import and first fit {seconds:.2f} s; ", end="")
        print(f"iris fit {fit:.2f} ms, one row {predict:.3f} ms")
    for name in ("a9a", "fashion-binary"):
        growth, size = in_own_process(memory, data, name)
        print(f"{name}, cache_size=100: {growth:.0f} MB more, for {size:.0f} MB of data")


if __name__ == "__main__":
    main(sys.argv[1])
