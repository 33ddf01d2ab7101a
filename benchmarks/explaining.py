"""Shapley values, intervals and a one-class gamma: `python -m benchmarks.explaining DATA [PART]`.

The parts are "shapley", which needs shap, "intervals" and "gamma".
"""

import sys
import time
from pathlib import Path

import numpy as np
from sklearn import datasets, svm
from sklearn.metrics import roc_auc_score
from sklearn.preprocessing import scale

import widemargin as wm
from benchmarks.scripts import rows_of
from benchmarks.tables import print_header, print_row
from benchmarks.timing import best_of

BACKGROUND_ROWS, EXPLAINED_ROWS, ESTIMATED_ROWS = 100, 20, 3


def shapley(folder):
    """Milliseconds for a row: ours among 20 and alone, and `KernelExplainer`'s at its defaults."""
    import shap

    cases = {
        "breast cancer": (datasets.load_breast_cancer(return_X_y=True), "SVC"),
        "diabetes": (datasets.load_diabetes(return_X_y=True), "SVR"),
        "splice": (rows_of(folder, "splice"), "SVC"),
    }
    times = "widemargin, ms", "one row alone, ms", "KernelExplainer, ms"
    print_header(["data", *times, "ratio", "its largest error"])
    for name, ((X, y), kind) in cases.items():
        X, y = scale(X), y if kind == "SVC" else scale(y)
        rows, background = X[-EXPLAINED_ROWS:], X[:BACKGROUND_ROWS]
        ours, theirs = (getattr(library, kind)().fit(X, y) for library in (wm, svm))
        exact = wm.shapley_values(ours, rows, background).values
        many, one = (
            best_of(lambda own=own, m=ours, b=background: wm.shapley_values(m, own, b), 1)
            / len(own)
            for own in (rows, rows[:1])
        )
        function = getattr(theirs, "decision_function", theirs.predict)
        explainer, start = shap.KernelExplainer(function, background), time.perf_counter()
        estimates = explainer.shap_values(rows[:ESTIMATED_ROWS], l1_reg=False, silent=True)
        peer = (time.perf_counter() - start) / ESTIMATED_ROWS
        error = np.abs(estimates - exact[:ESTIMATED_ROWS]).max()
        milliseconds = (f"{1e3 * each:.3g}" for each in (many, one))
        print_row([name, *milliseconds, f"{1e3 * peer:.0f}", f"{peer / many:.0f}", f"{error:.0e}"])


def intervals(folder):
    """90% intervals from `train` on 4/5 of the rows, and what they cover of the rest."""
    quartiles = "in each quartile of the prediction"
    print_header(
        ["data", "seconds", "coverage", quartiles, "mean width", "one width covers", "it is"]
    )
    for name in ("cadata", "abalone", "cpusmall"):
        X, y = rows_of(folder, name, sys.maxsize)
        table, n_train = {f"x{k}": own for k, own in enumerate(X.T)} | {"y": y}, len(y) * 4 // 5
        known, new = (
            {k: own[part] for k, own in table.items()} for part in np.s_[:n_train, n_train:]
        )
        start = time.perf_counter()
        model = wm.train(wm.read_dataset(known, task="regression"), interval=0.9, folds=0).model
        seconds, f, (lower, upper) = (
            time.perf_counter() - start,
            model.predict(new),
            model.predict_interval(new).T,
        )
        inside, errors = (lower <= new["y"]) & (new["y"] <= upper), np.abs(new["y"] - f)
        half_width, parts = np.quantile(errors, 0.9), np.array_split(np.argsort(f), 4)
        ours, plain = (
            ", ".join(f"{own[part].mean():.1%}" for part in parts)
            for own in (inside, errors <= half_width)
        )
        widths = f"{np.mean(upper - lower):.4g}", plain, f"{2 * half_width:.4g}"
        print_row([name, f"{seconds:.1f}", f"{inside.mean():.1%}", ours, *widths])


def areas(X, X_test, is_normal):
    """The ROC AUC of the default gamma, of the chosen one, and of the best power of 2."""
    default = wm.OneClassSVM().fit(X)
    others = [wm.OneClassSVM(gamma=default.gamma_ * 2.0**k).fit(X) for k in range(-4, 8)]
    models = default, wm.SearchCV(wm.OneClassSVM()).fit(X), *others
    scores = [roc_auc_score(is_normal, each.decision_function(X_test)) for each in models]
    return scores[0], scores[1], max(scores)


def gamma(folder):
    """Ten tasks in each row. A model sees up to 1,000 rows of its normal classes."""
    print_header(["data", "normal classes", "default", "chosen", "best", "gap closed"])
    means = []
    for name in ("pendigits", "usps", "letter"):
        files = [Path(folder) / f"{name}.{part}.gz" for part in ("train", "test")]
        X, y, X_test, y_test = datasets.load_svmlight_files(files)
        X, X_test, classes = X.toarray(), X_test.toarray(), np.unique(y)
        for count in (1, 3, len(classes) - 1):
            tasks = (np.roll(classes, -first)[:count] for first in range(10))
            found = [
                areas(X[np.isin(y, own)][:1000], X_test, np.isin(y_test, own)) for own in tasks
            ]
            means.append(np.mean(found, axis=0))
            print_gap([name, str(count)], means[-1])
    print_gap(["**all**", ""], np.mean(means, axis=0))


def print_gap(names, scores):
    default, chosen, best = scores
    closed = (chosen - default) / (best - default)
    print_row([*names, *(f"{score:.3f}" for score in scores), f"{closed:.0%}"])


if __name__ == "__main__":
    for part in shapley, intervals, gamma:
        if part.__name__ in sys.argv[2:] or not sys.argv[2:]:
            part(sys.argv[1])
            print()
