"""Small fits against scikit-learn and oneDAL: `python -m benchmarks.everyday DATA [WORD ...]`.

A time is that of constructing, fitting and predicting every fifth training row: the best of at
least 0.7 s of repeats. The peers run at their defaults. WORDs choose workloads by name.
"""

import sys
import warnings
from dataclasses import dataclass, field
from functools import partial
from importlib import import_module
from pathlib import Path

import numpy as np
import scipy.sparse as sp
from sklearn import datasets
from sklearn.preprocessing import StandardScaler

from benchmarks.tables import print_header, print_row, summary
from benchmarks.timing import best_of, own_processes

LIBRARIES = {"widemargin": "widemargin", "scikit-learn": "sklearn.svm", "oneDAL": "sklearnex.svm"}
# The libraries take turns, in this many rounds of these seconds each.
ROUNDS, FIT_SECONDS, PREDICT_SECONDS = 3, 0.25, 0.05


def clusters(n_classes, rows_per_class, n_features, spread):
    """Normal centres times `spread`, each with rows of unit normal noise."""
    rng = np.random.default_rng(0)
    centres = spread * rng.normal(size=(n_classes, n_features))
    y = np.repeat(np.arange(n_classes), rows_per_class)
    return centres[y] + rng.normal(size=(len(y), n_features)), y


def bundled(name, standardise=False):
    X, y = getattr(datasets, f"load_{name}")(return_X_y=True)
    if not standardise:
        return X, y
    return StandardScaler().fit_transform(X), (y - y.mean()) / y.std() if name == "diabetes" else y


def from_file(folder, name, standardise=False, rows=None):
    X, y = datasets.load_svmlight_file(Path(folder) / f"{name}.train.gz")
    chosen = np.random.default_rng(0).permutation(len(y))[:rows] if rows else slice(None)
    X, y = X[chosen].toarray(), y[chosen]
    return (StandardScaler().fit_transform(X) if standardise else X), y


def quadratic_kernel_matrix(folder):
    X, y = from_file(folder, "heart_scale")
    return (X @ X.T / 13 + 1) ** 2, y


def hashed_words():
    """Ten classes of sparse rows, with 2^20 features."""
    rng, y = np.random.default_rng(0), np.arange(2000) % 10
    X = sp.random_array((len(y), 2**20), density=5e-5, format="csr", rng=rng)
    X = X + sp.csr_array((np.ones(len(y)), (np.arange(len(y)), y)), X.shape)
    # scikit-learn refuses 64-bit indices, and this constructor narrows them.
    return sp.csr_matrix((X.data, X.indices, X.indptr), X.shape), y


@dataclass(frozen=True)
class Task:
    load: partial
    estimator: str = "SVC"
    parameters: dict = field(default_factory=dict)


def tasks(folder):
    """The everyday set; then data that played no part in tuning; then one for its prediction."""
    iris, digits = partial(bundled, "iris"), partial(bundled, "digits")
    cancer, file = partial(bundled, "breast_cancer", True), partial(from_file, folder)
    everyday = {
        "iris": Task(iris),
        "iris, linear": Task(iris, "SVC", {"kernel": "linear"}),
        "wine, NuSVC": Task(partial(bundled, "wine", True), "NuSVC", {"nu": 0.2}),
        "breast cancer": Task(cancer),
        "breast cancer, probability": Task(cancer, "SVC", {"probability": True}),
        "breast cancer, OneClassSVM": Task(cancer, "OneClassSVM", {"nu": 0.1}),
        "diabetes, SVR": Task(partial(bundled, "diabetes", True), "SVR"),
        "digits": Task(digits, "SVC", {"gamma": 0.001}),
        "digits, poly": Task(digits, "SVC", {"kernel": "poly"}),
        "digits, LinearSVC": Task(partial(bundled, "digits", True), "LinearSVC"),
        "heart_scale, LinearSVC": Task(partial(file, "heart_scale"), "LinearSVC"),
        "heart_scale, precomputed": Task(
            partial(quadratic_kernel_matrix, folder), "SVC", {"kernel": "precomputed"}
        ),
        "20,000 features, linear": Task(
            partial(clusters, 2, 100, 20_000, 0.02), "SVC", {"kernel": "linear"}
        ),
        "200 classes": Task(partial(clusters, 200, 10, 256, 0.4)),
    }
    unseen = {
        "svmguide2": Task(partial(file, "svmguide2", True)),
        "svmguide3, linear": Task(partial(file, "svmguide3", True), "SVC", {"kernel": "linear"}),
        "splice, NuSVC": Task(partial(file, "splice", True), "NuSVC", {"nu": 0.3}),
        "abalone 300, NuSVR": Task(partial(file, "abalone", True, 300), "NuSVR"),
        "pendigits 400, probability": Task(
            partial(file, "pendigits", True, 400), "SVC", {"probability": True}
        ),
        "phishing 100": Task(partial(file, "phishing", False, 100)),
        "letter 600, LinearSVC": Task(partial(file, "letter", True, 600), "LinearSVC"),
    }
    sparse = {"2^20 sparse features, LinearSVC": Task(partial(hashed_words), "LinearSVC")}
    return {"the everyday set": everyday, "the unseen data": unseen, "the sparse rows": sparse}


def measure(module, task):
    """Seconds for the whole task and for predicting one row, the score, and our fit's status."""
    estimator = getattr(import_module(module), task.estimator, None)
    if estimator is None:
        return None
    warnings.simplefilter("ignore")
    X, y = task.load()
    fifth, one_row = X[::5].copy(), X[:1].copy()
    model = estimator(**task.parameters).fit(X, y)
    predictions = model.predict(fifth)
    whole = best_of(lambda: estimator(**task.parameters).fit(X, y).predict(fifth), FIT_SECONDS)
    single = best_of(lambda: model.predict(one_row), PREDICT_SECONDS)
    score = model.score(fifth, y[::5]) if hasattr(model, "score") else np.mean(predictions > 0)
    return whole, single, score, model.certificate_.status if module == "widemargin" else None


def measure_in_turns(processes, task):
    """For each library, what `measure` gives, with the best times of all rounds."""
    libraries = list(zip(processes, LIBRARIES.values(), strict=True))
    rounds = [[run(measure, module, task) for run, module in libraries] for _ in range(ROUNDS)]
    return [
        own[0] and (min(r[0] for r in own), min(r[1] for r in own), *own[0][2:])
        for own in zip(*rounds, strict=True)
    ]


def compare(processes, chosen):
    """Print a row for each workload, and return their ratios."""
    ratios = []
    for name, task in chosen.items():
        ours, *theirs = measure_in_turns(processes, task)
        whole, single, score, status = ours
        fastest = min(filter(None, theirs))
        ratios.append(fastest[0] / whole)
        one_row_ratio = min(result[1] for result in theirs if result) / single
        times = [f"{1e3 * result[0]:.3g}" if result else "" for result in (ours, *theirs)]
        figures = f"{ratios[-1]:.1f}", f"{1e6 * single:.0f}", f"{one_row_ratio:.1f}"
        print_row([name, *times, *figures, f"{score:.3f}", f"{fastest[2]:.3f}", status])
    return ratios


def main(folder, *words):
    times = (f"{library}, ms" for library in LIBRARIES)
    rest = "ratio", "one row, µs", "its ratio", "score", "peer's score", "status"
    print_header(["workload", *times, *rest])
    summaries = []
    for title, group in tasks(folder).items():
        chosen = {k: v for k, v in group.items() if not words or any(word in k for word in words)}
        if chosen:
            with own_processes(len(LIBRARIES)) as processes:
                ratios = compare(processes, chosen)
            summaries.append(f"{title}: {summary(ratios)}")
    print("\nGeometric mean over " + "; over ".join(summaries))


if __name__ == "__main__":
    main(*sys.argv[1:])
