"""KernelRegressor against KernelRidge on cadata: `python -m benchmarks.ridge DATA`."""

import sys

import numpy as np

from benchmarks.tables import print_header, print_row
from benchmarks.timing import best_time, in_own_process, peak_growth
from benchmarks.workloads import WORKLOADS

PARAMETERS = {"kernel": "rbf", "gamma": 0.5, "alpha": 0.1}


def measure(folder, options):
    """Seconds, MB and the test predictions: of KernelRidge if there are no options."""
    from sklearn.kernel_ridge import KernelRidge

    from widemargin import KernelRegressor

    X, y, X_test, _ = WORKLOADS["cadata"].load(folder)
    model = KernelRegressor(**PARAMETERS, **options) if options else KernelRidge(**PARAMETERS)
    model.fit(X[:3000], y[:3000])  # loads the compiled code
    timed = []
    memory = peak_growth(lambda: timed.append(best_time(lambda: model.fit(X, y))[0]))
    return timed[0], memory, model.predict(X_test)


def main(folder):
    print_header(["model", "fit, s", "ratio", "memory, MB", "predictions differ by"])
    seconds, memory, expected = in_own_process(measure, folder, {})
    print_row(["KernelRidge", f"{seconds:.3g}", "", f"{memory:.0f}", ""])
    for cache_size in (None, 200):
        ours, memory, predictions = in_own_process(measure, folder, {"cache_size": cache_size})
        figures = f"{ours:.3g}", f"{seconds / ours:.1f}", f"{memory:.0f}"
        difference = f"{np.abs(predictions - expected).max():.0e}"
        print_row([f"KernelRegressor(cache_size={cache_size})", *figures, difference])


if __name__ == "__main__":
    main(sys.argv[1])
