"""The memory that a fit adds under a small cache: `python -m benchmarks.footprint DATA`."""

import sys

from benchmarks.timing import in_own_process, peak_growth


def memory(data, name):
    from benchmarks.workloads import WORKLOADS
    from widemargin import SVC

    X, y, *_ = WORKLOADS[name].load(data)
    model = SVC(cache_size=100, **WORKLOADS[name].parameters)
    return peak_growth(lambda: model.fit(X, y)), X.nbytes / 2**20


def main(data):
    for name in ("a9a", "fashion-binary"):
        growth, size = in_own_process(memory, data, name)
        print(f"{name}, cache_size=100: {growth:.0f} MB more, for {size:.0f} MB of data")


if __name__ == "__main__":
    main(sys.argv[1])
