"""`probability=True` against scikit-learn's: `python -m benchmarks.probability DATA [NAME ...]`."""

import importlib
import sys
import warnings

from sklearn.metrics import log_loss

from benchmarks.tables import print_header, print_row, summary
from benchmarks.timing import PEER_CACHE_MB, best_time, in_own_process
from benchmarks.workloads import WORKLOADS

NAMES = "ijcnn1", "a9a", "usps", "letter"


def measure(folder, name, library, class_weight):
    """Seconds, and the log-loss on the test rows."""
    warnings.simplefilter("ignore")
    X, y, X_test, y_test = WORKLOADS[name].load(folder)
    options = {"probability": True, "random_state": 0, "class_weight": class_weight}
    options |= {} if library == "widemargin" else {"cache_size": PEER_CACHE_MB}
    model = importlib.import_module(library).SVC(**WORKLOADS[name].parameters, **options)
    if library == "widemargin":  # loads the compiled code
        model.fit(X[::5], y[::5])
    return best_time(lambda: model.fit(X, y))[0], log_loss(y_test, model.predict_proba(X_test))


def compare(folder, name, class_weight):
    ours, theirs = (
        in_own_process(measure, folder, name, library, class_weight)
        for library in ("widemargin", "sklearn.svm")
    )
    times = f"{ours[0]:.3g}", f"{theirs[0]:.3g}", f"{theirs[0] / ours[0]:.1f}"
    print_row([name, class_weight or "none", *times, f"{ours[1]:.4f}", f"{theirs[1]:.4f}"])
    return theirs[0] / ours[0]


def main(folder, *names):
    print_header(
        [
            "data",
            "class weights",
            "fit, s",
            "scikit-learn, s",
            "ratio",
            "log-loss",
            "scikit-learn's",
        ]
    )
    ratios = [compare(folder, n, weights) for n in names or NAMES for weights in (None, "balanced")]
    print(f"\nGeometric mean: {summary(ratios)}")


if __name__ == "__main__":
    main(*sys.argv[1:])
