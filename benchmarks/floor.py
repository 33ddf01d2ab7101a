"""Each fit's floor, memory and use of cores: `python -m benchmarks.floor DATA`.

The floor is the time of the kernel values that a fit cannot avoid, at the machine's peak rate.
"""

import sys

import numpy as np
import scipy.sparse as sp

from benchmarks.tables import print_header, print_row
from benchmarks.timing import OURS, best_time, estimator, in_own_process, peak_growth
from benchmarks.workloads import WORKLOADS

# An exponential and its weighted sum take about this many vector instructions.
LINK_MULTIPLY_ADDS = 12


def peak_rate():
    """Multiply-adds a second on all cores in float32: the better of BLAS and of our own tiles."""
    from widemargin.core.resources import usable_cores
    from widemargin.data.rows import RowFormat
    from widemargin.kernels.precision import Precision, prepare_rows
    from widemargin.kernels.records import KERNELS
    from widemargin.operators.computed import ComputedOperator

    X, cores, rows = np.random.default_rng(0).random((6000, 500)), usable_cores(), np.arange(6000)
    points = prepare_rows(
        KERNELS["rbf"](0.01, 0, 0), RowFormat(False).rows(X), Precision.SINGLE, cores
    )
    tiles, single = ComputedOperator(points, cores), X.astype(np.float32)
    runs = (lambda: tiles.matvec(rows, rows, np.ones(6000))), (lambda: single @ single.T.copy())
    return 6000**2 * 500 / min(best_time(run)[0] for run in runs)


def unavoidable_work(model, X, y):
    """Multiply-adds to check the optimum once: each distinct row against the support vectors that
    it meets, with symmetry, and on the entries that are not zero. Linear: one pass."""
    X = sp.csr_array(X)
    if model.kernel == "linear":
        return X.nnz
    keys = np.c_[X @ np.random.default_rng(0).random(X.shape[1]), y]
    is_first = np.isin(np.arange(len(y)), np.unique(keys, axis=0, return_index=True)[1])
    codes = (
        np.searchsorted(model.classes_, y) if hasattr(model, "classes_") else np.zeros(len(y), int)
    )
    used = (sp.csr_array(model.dual_coef_).toarray() != 0) & is_first[model.support_]
    owners, values = codes[model.support_], 0
    for own in np.unique(codes):
        own_vectors = used[:, owners == own].any(axis=0).sum()
        # A vector's coefficient against a later class is one row up.
        met = used[own - 1, owners < own].sum() + (
            used[own, owners > own].sum() if own < len(used) else 0
        )
        values += (is_first[codes == own].sum() - own_vectors / 2) * (own_vectors + met)
    return values * (X.nnz / X.shape[0] + LINK_MULTIPLY_ADDS)


def anatomy(workload, folder):
    """MB that a fit adds at its peak, seconds on one core and on all, and its least work."""
    X, y, *_ = workload.load(folder)
    model = estimator(OURS, workload)
    model.fit(X[:: len(y) // 700], y[:: len(y) // 700])  # loads the compiled code
    megabytes = peak_growth(lambda: model.fit(X, y))
    one, every = (best_time(lambda n=n: model.set_params(n_jobs=n).fit(X, y))[0] for n in (1, None))
    return megabytes, one, every, unavoidable_work(model, X, y)


def main(folder):
    rate, results = 0, {}
    for name, workload in WORKLOADS.items():
        # On a shared machine the rate wanders, and a low reading would flatter every fit.
        rate = max(rate, in_own_process(peak_rate))
        results[name] = in_own_process(anatomy, workload, folder)
    print(f"Peak: {rate / 1e9:.0f} billion multiply-adds a second")
    print_header(["workload", "floor, ms", "fit over floor", "peak MB", "speed-up from one core"])
    for name, (megabytes, one, every, work) in results.items():
        floor = work / rate
        distance = f"{1000 * floor:.3g}", f"{every / floor:,.1f}"
        print_row([name, *distance, f"{megabytes:.0f}", f"{one / every:.2f}"])


if __name__ == "__main__":
    main(sys.argv[1])
