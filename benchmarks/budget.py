"""Budgets and added rows: `python -m benchmarks.budget DATA [CHART]`, or `... --ten-million`.

The peer is Nystroem followed by LinearSVC, where its n x m features fit in memory. Each time is one
run.
"""

import resource
import sys
import time
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.base import clone
from sklearn.kernel_approximation import Nystroem
from sklearn.pipeline import make_pipeline
from sklearn.svm import LinearSVC

import widemargin as wm
from benchmarks.tables import print_header, print_row

C, GAMMA, BUDGETS, LARGEST_FOR_PEER = 3, 0.7, (100, 300, 700, 2000), 700
OLD_ROWS, ADDED_ROWS = 200_000, 1000


def flights(folder):
    table = pd.read_csv(Path(folder) / "flights.csv.gz")
    y, X = table.pop("late").to_numpy(), table.to_numpy(float)
    train, test = np.split(np.random.default_rng(0).permutation(len(y)), [len(y) * 4 // 5])
    X = (X - X[train].mean(axis=0)) / X[train].std(axis=0)
    return X[train], y[train], X[test], y[test]


def checkerboard(n_rows, flipped):
    rng = np.random.default_rng(0)
    X, y = np.empty((n_rows, 2)), np.empty(n_rows, np.int8)
    for part, labels in zip(np.array_split(X, 100), np.array_split(y, 100), strict=True):
        part[:] = rng.uniform(0, 4, part.shape)
        labels[:] = (np.floor(part).sum(axis=1) + (rng.random(len(part)) < flipped)) % 2
    return X, y


def seconds_to_fit(model, X, y):
    start = time.perf_counter()
    model.fit(X, y)
    return time.perf_counter() - start


def seconds_and_accuracy(model, X, y, X_test, y_test):
    return seconds_to_fit(model, X, y), model.score(X_test, y_test)


def compare_budgets(data, chart):
    print_header(["m", "widemargin, s", "accuracy", "Nystroem, s", "accuracy", "ratio"])
    ours, theirs = {}, {}
    for m in BUDGETS:
        model = wm.SVC(C=C, gamma=GAMMA, budget=m, random_state=0)
        ours[m], cells = seconds_and_accuracy(model, *data), ["", "", ""]
        assert model.certificate_.optimal
        if m <= LARGEST_FOR_PEER:
            features = Nystroem(gamma=GAMMA, n_components=m, random_state=0)
            theirs[m] = seconds_and_accuracy(make_pipeline(features, LinearSVC(C=C)), *data)
            cells = f"{theirs[m][0]:.3g}", f"{theirs[m][1]:.3f}", f"{theirs[m][0] / ours[m][0]:.1f}"
        print_row([f"{m:,}", f"{ours[m][0]:.3g}", f"{ours[m][1]:.3f}", *cells])
    model = wm.SVC(C=C, gamma=GAMMA)
    exact = seconds_and_accuracy(model, *data)
    print_row([f"exact: {len(model.support_):,}", f"{exact[0]:.3g}", f"{exact[1]:.3f}", "", "", ""])
    if chart:
        draw({"widemargin, budget=m": ours, "Nystroem and LinearSVC": theirs}, exact, chart)


def draw(series, exact, path):
    from matplotlib.figure import Figure

    figure = Figure(figsize=(8, 3.2), layout="constrained")
    for ax, k, label in zip(figure.subplots(1, 2), (1, 0), ("accuracy", "fit, s"), strict=True):
        for (name, runs), colour in zip(series.items(), ("#1f5fa8", "#c8752a"), strict=True):
            ax.plot(list(runs), [run[k] for run in runs.values()], "o-", color=colour, label=name)
        ax.axhline(exact[k], color="grey", linestyle="--", label="widemargin, exact")
        ax.set(xscale="log", xlabel="m", ylabel=label, yscale="linear" if k else "log")
        ax.set_xticks(BUDGETS, [f"{m:,}" for m in BUDGETS])
        ax.spines[["top", "right"]].set_visible(False)
    ax.yaxis.set_major_formatter("{x:g}")
    figure.legend(*ax.get_legend_handles_labels(), loc="outside upper center", ncols=3)
    figure.savefig(path, dpi=110)


def compare_added_rows(name, model, X, y):
    old, every = slice(OLD_ROWS), slice(OLD_ROWS + ADDED_ROWS)
    model.set_params(warm_start=True).fit(X[old], y[old])
    fresh = clone(model)
    warm, cold = (seconds_to_fit(each, X[every], y[every]) for each in (model, fresh))
    difference = abs(model.certificate_.dual / fresh.certificate_.dual - 1)
    print_row([name, f"{cold:.3g}", f"{warm:.3g}", f"{warm / cold:.2f}", f"{difference:.0e}"])


def peak_bytes():
    return 1024 * resource.getrusage(resource.RUSAGE_SELF).ru_maxrss


def ten_million():
    X, y = checkerboard(10_000_000, flipped=0.1)
    model = wm.SVC(C=1, gamma=4, budget=300, random_state=0)
    seconds, extra = seconds_to_fit(model, X, y), peak_bytes() - X.nbytes - y.nbytes
    print(f"{seconds:.0f} s, and the whole process took the data's memory + {extra / 1e6:.0f} MB")
    print(f"accuracy {model.score(X[:100_000], y[:100_000]):.3f}; {model.certificate_}")


def main(folder, chart=None):
    data = flights(folder)
    compare_budgets(data, chart)
    print_header(["data", "fresh, s", "with added rows, s", "share", "objectives differ by"])
    compare_added_rows("flights", wm.SVC(C=C, gamma=GAMMA), *data[:2])
    compare_added_rows("checkerboard", wm.SVC(C=10, gamma=4), *checkerboard(201_000, flipped=0.02))


if __name__ == "__main__":
    ten_million() if sys.argv[1] == "--ten-million" else main(*sys.argv[1:])
