"""Random ordinary tasks against scikit-learn: `python -m benchmarks.race [END] [START]`.

A task is a fit and a prediction, with both libraries at their defaults but for the task's options.
The ratio is scikit-learn's time over ours. It must be 1 or more; or 1/5, where scikit-learn stops
unfinished or far from the optimum.
"""

import multiprocessing
import sys
import time
import warnings
from dataclasses import dataclass
from statistics import geometric_mean, median

import numpy as np
import scipy.sparse as sp
from sklearn import svm
from sklearn.exceptions import ConvergenceWarning
from sklearn.metrics import pairwise

import widemargin as wm
from benchmarks.tables import print_header, print_row

ESTIMATORS = "SVC", "SVC", "SVC", "NuSVC", "SVR", "NuSVR", "OneClassSVM", "LinearSVC", "LinearSVR"
KERNELS = "rbf", "rbf", "rbf", "linear", "linear", "poly", "sigmoid", "precomputed", "callable"
# Larger tasks are narrowed to this many entries, and a kernel matrix is cut to this many rows.
MOST_ENTRIES, MOST_MATRIX_ROWS = 10_000_000, 3000
# Short tasks are repeated for this long, and the best time counts.
REPEAT_SECONDS = 0.15
# scikit-learn is stopped at this multiple of our time, and we are stopped after this many seconds.
PEER_LIMIT, OWN_LIMIT = 3, 30
# A result is unsound if its relative duality gap and its KKT violation are both above this.
UNSOUND, UNSOUND_ALLOWANCE = 1e-2, 5


@dataclass
class Task:
    name: str
    estimator: str
    parameters: dict
    X: object
    y: object
    X_test: object
    weights: object = None
    predicts_only: bool = False


def log_uniform(rng, low, high):
    return int(np.exp(rng.uniform(np.log(low), np.log(high + 1))))


def make_task(seed):
    rng = np.random.default_rng(seed)
    estimator = ESTIMATORS[seed % len(ESTIMATORS)]
    parameters = make_parameters(rng, estimator)
    is_matrix = not isinstance(parameters.get("kernel", ""), str)
    is_matrix |= parameters.get("kernel") == "precomputed"
    n_rows = log_uniform(rng, 50, MOST_MATRIX_ROWS if is_matrix else 20_000)
    n_features = min(log_uniform(rng, 2, 5000), MOST_ENTRIES // n_rows)
    n_classes = min(log_uniform(rng, 3, 100), n_rows // 10) if rng.random() < 0.5 else 2
    n_classes *= estimator.endswith("SVC")
    kinds = ["scaled", "scaled", "unscaled"] + ["sparse"] * 2 * (n_features > 30 and not is_matrix)
    kind = rng.choice(kinds)
    X, y = make_data(rng, n_rows, n_features, n_classes, kind)
    if parameters.get("kernel") == "precomputed":
        X = pairwise.rbf_kernel(X, gamma=1 / (n_features * X.var()))
    weights = rng.uniform(0.5, 2, n_rows) if rng.random() < 0.15 else None
    shown = {name: getattr(value, "__name__", value) for name, value in parameters.items()}
    name = f"{seed}: {estimator} {shown}, {n_rows} x {n_features} {kind}, {n_classes} classes"
    return Task(name, estimator, parameters, X, y, X[: n_rows // 4], weights)


def make_data(rng, n_rows, n_features, n_classes, kind):
    """Classes around centres, or a curved target, in a few latent dimensions; and noise."""
    n_latent, noise = min(n_features, log_uniform(rng, 2, 20)), rng.choice([0.2, 0.5, 1.0])
    latent = rng.normal(size=(n_rows, n_latent))
    y = latent[:, 0] + np.sin(2 * latent[:, 1]) + noise * rng.normal(size=n_rows) / 2
    if n_classes:
        y = rng.permutation(n_rows) % n_classes
        latent = rng.normal(size=(n_classes, n_latent))[y] + noise * latent
    X = latent @ rng.normal(size=(n_latent, n_features)) / np.sqrt(n_latent)
    X += rng.choice([0.1, 1.0]) * rng.normal(size=X.shape)
    if kind == "sparse":
        X = sp.csr_matrix(X * (np.quantile(X[:200], 1 - rng.uniform(0.01, 0.2)) < X))
        return X / np.sqrt(X.power(2).sum() / n_rows), y
    X = (X - X.mean(axis=0)) / X.std(axis=0)
    if kind == "unscaled":
        X = (X + rng.uniform(0, 5, n_features)) * 10 ** rng.uniform(-1, 2, n_features)
    return X, y


def make_parameters(rng, estimator):
    def pick(*options):
        return options[rng.integers(len(options))]

    parameters = {}
    if estimator not in ("NuSVC", "OneClassSVM"):
        parameters["C"] = pick(0.01, 0.1, 1, 1, 1, 10, 100)
    if estimator in ("NuSVC", "NuSVR", "OneClassSVM"):
        parameters["nu"] = pick(0.05, 0.1, 0.3, 0.5)
    if estimator.endswith("SVC") and rng.random() < 0.2:
        parameters["class_weight"] = "balanced"
    if estimator == "LinearSVC":
        penalty = {"penalty": "l1"}
        return parameters | pick(
            {}, {}, {"loss": "hinge"}, penalty, {"multi_class": "crammer_singer"}
        )
    if estimator == "LinearSVR":
        return parameters | pick({}, {"epsilon": 0.1}, {"loss": "squared_epsilon_insensitive"})
    kernel = pick(*KERNELS)
    parameters["kernel"] = pairwise.cosine_similarity if kernel == "callable" else kernel
    parameters |= pick({}, {}, {}, {"gamma": "auto"}, {"shrinking": False}, {"coef0": 1})
    if estimator.endswith("SVC") and rng.random() < 0.2:
        parameters["probability"] = True
    return parameters


def run(library, task):
    """The best time, the model or its error, and whether it said that it had not finished."""
    times, model = [], getattr(library, task.estimator)(**task.parameters)
    # A time limit changes how a kernel function is called, and those tasks are small anyway.
    if library is wm and not callable(task.parameters.get("kernel")):
        model.set_params(max_time=OWN_LIMIT)
    predict = model.predict_proba if task.parameters.get("probability") else model.predict
    with warnings.catch_warnings(record=True, action="always") as caught:
        if task.predicts_only:
            model.fit(task.X, task.y)
        while sum(times) < REPEAT_SECONDS or (len(times) < 2 and sum(times) < 1):
            start, result = time.perf_counter(), model
            try:
                if not task.predicts_only:
                    model.fit(task.X, task.y, task.weights)
                predict(task.X_test)
            except ValueError as error:
                result = error
            times.append(time.perf_counter() - start)
    return min(times), result, any(each.category is ConvergenceWarning for each in caught)


def run_peer(task, limit):
    """`run` in a process that can be stopped. None if it was, once a run had passed the limit."""
    with multiprocessing.get_context("fork").Pool(1, _keep, (task,)) as pool:
        try:
            return pool.apply_async(_run_kept).get(
                2 * limit + 2 * REPEAT_SECONDS if limit < 1 else limit
            )
        except multiprocessing.TimeoutError:
            return None


def _keep(task):
    _keep.task = task  # a forked process has it without a copy


def _run_kept():
    return run(svm, _keep.task)


def is_unsound(model, task):
    if isinstance(model, ValueError):
        return True
    try:
        with warnings.catch_warnings(action="ignore"):
            proof = wm.verify(model, task.X, task.y, task.weights)
    except ValueError:
        return True
    violation = np.inf if task.estimator.startswith("Linear") else proof.kkt_violation
    return not (abs(proof.gap) < UNSOUND or violation < UNSOUND)


def race(task):
    """The ratio, whether it meets the rule, and the task's row of a table."""
    ours, model, _ = run(wm, task)
    status = "refused" if isinstance(model, ValueError) else model.certificate_.status
    limit = PEER_LIMIT * ours if ours < 1 else 1.2 * ours
    limit = OWN_LIMIT if task.predicts_only else limit  # the peer's untimed fit must not stop it
    theirs, peer, is_unfinished = run_peer(task, limit) or (limit, None, False)
    ratio, remark = theirs / ours, "stopped by us" if peer is None else ""
    if is_unfinished or (ratio < 1 and is_unsound(peer, task)):
        remark = "unfinished" if is_unfinished else "unsound"
    passes = ratio >= (1 / UNSOUND_ALLOWANCE if remark in ("unfinished", "unsound") else 1)
    return (
        ratio,
        passes,
        [task.name, f"{ours:.3g}", status, f"{theirs:.3g}", remark, f"{ratio:.2f}"],
    )


COLUMNS = "task", "widemargin, s", "status", "scikit-learn, s", "", "ratio"


def main(end=300, start=0):
    print_header(COLUMNS)
    ratios, n_failed = [], 0
    for seed in range(start, end):
        ratio, passes, row = race(make_task(seed))
        ratios, n_failed = [*ratios, ratio], n_failed + (not passes)
        if ratio < 1:
            print_row([*row[:-1], row[-1] + ("" if passes else " too slow")])
    print(
        f"\n{n_failed} of {len(ratios)} too slow, and {sum(ratio < 1 for ratio in ratios)} slower. "
        f"Lowest {min(ratios):.2f}; median at least {median(ratios):.1f}, and geometric mean at "
        f"least {geometric_mean(ratios):.1f}, since scikit-learn is stopped early."
    )


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
