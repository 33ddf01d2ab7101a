"""Many rows, and several workers: `python -m benchmarks.scaling DATA [PART ...]`."""

import argparse
import resource
import time
import warnings
from pathlib import Path

import numpy as np

from benchmarks.tables import print_header, print_row, processor
from benchmarks.timing import OURS, PEERS, estimator, in_own_process
from benchmarks.workloads import Workload

CHECKERBOARD = Workload("checkerboard", {"C": 100, "gamma": 50})
FASHION = Workload("fashion", {"C": 10, "gamma": 0.01}, train_rows=60_000)
ROWS = 10_000, 30_000, 100_000, 300_000, 1_000_000
PEER_SECONDS = 60
# Rows and features, for fits of over a minute on one worker.
WARM_UP_ROWS = 9000
CLUSTER_SHAPES = (300_000, 50), (100_000, 400)


def checkerboard(rows):
    X = np.random.default_rng(0).random((rows, 2))
    return X, (4 * X).astype(int).sum(axis=1) % 2


def measure(library, folder, rows, device=None):
    """Seconds, the whole process's peak MB, and for ours the violation that `verify` finds."""
    warnings.simplefilter("ignore")
    X, y = checkerboard(rows) if rows else FASHION.load(folder)[:2]
    X = X.astype(np.float32 if library == "oneDAL 32" else np.float64, copy=False)
    model = estimator(library, CHECKERBOARD if rows else FASHION)
    if library == OURS:
        model.set_params(cache_size=500 if rows else None, device=device).fit(X[:5000], y[:5000])
    start = time.perf_counter()
    model.fit(X, y)
    seconds, peak = (
        time.perf_counter() - start,
        resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024,
    )
    if library != OURS:
        return seconds, peak, None
    import widemargin

    return seconds, peak, widemargin.verify(model, X, y).kkt_violation


def cell(result):
    return f"{result[0]:.3g} s, {result[1]:.0f} MB" if result else "over the limit"


def by_rows(options):
    print_header(["rows", OURS, *PEERS, "violation"])
    results = {library: {} for library in (OURS, *PEERS)}
    for rows in ROWS:
        for library, own in results.items():
            # A peer's time grows about as the square of the rows.
            if library == OURS:
                own[rows] = in_own_process(measure, OURS, options.data, rows, options.device)
            elif all(result and result[0] < PEER_SECONDS / 8 for result in own.values()):
                own[rows] = in_own_process(measure, library, options.data, rows, limit=PEER_SECONDS)
        cells = [cell(own[rows]) if rows in own else "not run" for own in results.values()]
        print_row([f"{rows:,}", *cells, f"{results[OURS][rows][2]:.1e}"])
    if options.chart:
        draw(results, options.chart)


def draw(results, path):
    from matplotlib.figure import Figure

    figure = Figure(figsize=(8, 3.4), layout="constrained")
    for k, (ax, label) in enumerate(
        zip(figure.subplots(1, 2), ("seconds to fit", "peak MB"), strict=True)
    ):
        for library, own in results.items():
            ax.loglog(
                *zip(*[(rows, r[k]) for rows, r in own.items() if r], strict=True),
                "o-",
                label=library,
            )
        ax.set(xlabel="rows", ylabel=label)
        ax.yaxis.set_major_formatter("{x:,g}")
    figure.axes[1].yaxis.set_minor_formatter("")
    figure.axes[1].set_yticks([200, 500, 1000, 2000, 5000])
    figure.axes[0].legend(frameon=False)
    figure.suptitle(f"The checkerboard, on {processor()}", size=10)
    figure.savefig(path, dpi=110)


def fashion(options):
    ours = in_own_process(measure, OURS, options.data, 0, options.device)
    print(f"All of Fashion-MNIST: {cell(ours)}, violation {ours[2]:.1e}", flush=True)
    for peer in PEERS:
        result = in_own_process(measure, peer, options.data, 0, limit=PEER_SECONDS + 3 * ours[0])
        print(
            f"{peer}: {cell(result)}" + (f", ratio {result[0] / ours[0]:.1f}" if result else ""),
            flush=True,
        )


def ball(shape):
    """Dask arrays of a problem with many support vectors: 3 of its features decide the class."""
    import dask.array as da

    X = da.random.default_rng(0).normal(size=shape, chunks=(shape[0] // 10, -1))
    return X, ((X[:, :3] ** 2).sum(axis=1) > 2.4).astype(int)


def timed_fit(X, y):
    """Seconds on one thread in this process, after a small fit that loads the compiled code."""
    import widemargin

    model = widemargin.SVC(n_jobs=1).fit(X[:WARM_UP_ROWS], y[:WARM_UP_ROWS])
    start = time.perf_counter()
    model.fit(X, y)
    return time.perf_counter() - start, model.certificate_.status


def without_cluster(shape):
    return timed_fit(*(array.compute() for array in ball(shape)))


def on_workers(shape, count):
    """As `timed_fit`, and the rounds of the long fit."""
    import distributed

    from widemargin.backends.remote import RemoteOperator

    (X, y), sizes = ball(shape), []
    RemoteOperator.focus = lambda operator, _: sizes.append(operator.size)  # once in each round
    options = {"threads_per_worker": 1, "host": "127.0.0.1", "dashboard_address": None}
    with distributed.Client(n_workers=count, **options):
        return *timed_fit(X, y), sum(size > WARM_UP_ROWS for size in sizes)


def workers(_):
    times = "one local thread, s", "one worker, s", "two workers, s"
    print_header(["rows × features", *times, "speed-up", "rounds on two", "status"])
    for shape in CLUSTER_SHAPES:
        runs = [in_own_process(without_cluster, shape)]
        runs += [in_own_process(on_workers, shape, count) for count in (1, 2)]
        seconds, statuses = [run[0] for run in runs], {run[1] for run in runs}
        cells = [f"{each:.1f}" for each in seconds]
        cells += [f"{seconds[1] / seconds[2]:.2f}", str(runs[2][2]), ", ".join(statuses)]
        print_row(["{:,} × {}".format(*shape), *cells])


if __name__ == "__main__":
    parts = {"rows": by_rows, "fashion": fashion, "workers": workers}
    parser = argparse.ArgumentParser(prog="python -m benchmarks.scaling", description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("parts", nargs="*", help=", ".join(parts))
    parser.add_argument(
        "--chart", type=Path, help="draw time and memory against rows into this file"
    )
    parser.add_argument("--device", help="such as cuda, for our fits")
    options = parser.parse_args()
    for name in options.parts or parts:
        parts[name](options)
