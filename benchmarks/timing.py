"""Times one library on one workload, in a process of its own."""

import multiprocessing
import threading
import time
import warnings
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import partial

import numpy as np
from joblib.externals.loky import get_reusable_executor

REPEATS, LONG_RUN_SECONDS = 3, 6
PEER_CACHE_MB = 4000
OURS = "widemargin"
PEERS = "scikit-learn", "oneDAL 32", "oneDAL 64"


@dataclass(frozen=True)
class Result:
    fit: float
    predict: float
    score: float
    support_vectors: int
    violation: float
    gap: float

    @property
    def is_sound(self):
        return self.violation < 1e-2 or abs(self.gap) < 1e-2


def in_own_process(function, *arguments, limit=None):
    """function(*arguments), or None if it takes more than `limit` seconds."""
    context = multiprocessing.get_context("spawn")
    if limit is None:  # unlike a pool's, this process may have workers of its own
        with ProcessPoolExecutor(1, context) as executor:
            return executor.submit(_and_stop_workers, function, *arguments).result()
    with context.Pool(1) as pool:
        try:
            return pool.apply_async(function, arguments).get(limit)
        except multiprocessing.TimeoutError:
            return None


@contextmanager
def own_processes(count):
    """Yield `count` functions like `in_own_process`, each of which keeps its process.

    Short measurements can then take turns, so that a drift in the machine's speed hits all alike.
    """
    context = multiprocessing.get_context("spawn")
    with ExitStack() as stack:
        executors = [stack.enter_context(ProcessPoolExecutor(1, context)) for _ in range(count)]
        for executor in executors:
            stack.callback(executor.submit, _and_stop_workers, int)
        yield [partial(_result, executor) for executor in executors]


def _result(executor, function, *arguments):
    return executor.submit(function, *arguments).result()


def _and_stop_workers(function, *arguments):
    try:
        return function(*arguments)
    finally:
        get_reusable_executor(reuse=True).shutdown(kill_workers=True)


def best_time(function):
    """The best of three runs, or the one run that was long; and the last result."""
    times = []
    while len(times) < REPEATS and max(times, default=0) < LONG_RUN_SECONDS:
        start = time.perf_counter()
        result = function()
        times.append(time.perf_counter() - start)
    return min(times), result


def best_of(function, seconds):
    """The best time among as many runs as start within `seconds`."""
    best, end = np.inf, time.perf_counter() + seconds
    while (start := time.perf_counter()) < end:
        function()
        best = min(best, time.perf_counter() - start)
    return best


def estimator(library, workload):
    if library == OURS:
        import widemargin

        return getattr(widemargin, workload.estimator)(**workload.parameters)
    if library == "scikit-learn":
        from sklearn import svm
    else:
        from sklearnex import svm
    return getattr(svm, workload.estimator)(cache_size=PEER_CACHE_MB, **workload.parameters)


def peak_growth(function):
    """By how many MB the resident memory grows during the call, sampled every millisecond."""
    import psutil  # `make demo` uses this file without it

    process, done = psutil.Process(), threading.Event()
    samples = [process.memory_info().rss]

    def sample():
        while not done.wait(0.001):
            samples.append(process.memory_info().rss)

    threading.Thread(target=sample).start()
    try:
        function()
    finally:
        done.set()
    return (max(samples) - samples[0]) / 2**20


def measure(library, workload, folder):
    """Every predict follows a new fit, so it pays for whatever a model prepares on first use."""
    warnings.simplefilter("ignore")
    X, y, X_test, y_test = workload.load(folder)
    dtype = np.float32 if library == "oneDAL 32" else np.float64
    rows, test_rows = X.astype(dtype, copy=False), X_test.astype(dtype, copy=False)
    if library == OURS:  # loads the compiled code
        estimator(library, workload).fit(rows, y).predict(test_rows)
    fits, predicts = [], []
    while len(fits) < REPEATS and max(fits, default=0) < LONG_RUN_SECONDS:
        model, start = estimator(library, workload), time.perf_counter()
        model.fit(rows, y)
        fits.append(time.perf_counter() - start)
        predictions = model.predict(test_rows)
        predicts.append(time.perf_counter() - start - fits[-1])
    if len(predicts) < REPEATS and predicts[0] < LONG_RUN_SECONDS:
        predicts.append(best_time(lambda: model.predict(test_rows))[0])
    regression = workload.estimator.endswith("SVR")
    score = np.mean((predictions - y_test) ** 2 if regression else predictions == y_test)
    proof = recomputed(model, workload, X, y)
    figures = len(model.support_), proof.kkt_violation, proof.gap
    return Result(min(fits), min(predicts), float(score), *figures)


def recomputed(model, workload, X, y):
    """`verify` on the float64 data, whatever precision the library worked in."""
    import widemargin

    if isinstance(model, getattr(widemargin, workload.estimator)):
        return widemargin.verify(model, X, y)
    from sklearn import svm

    plain = getattr(svm, workload.estimator)(**workload.parameters)
    for name in ("dual_coef_", "intercept_", "classes_", "class_weight_", "n_features_in_"):
        if hasattr(model, name):
            setattr(plain, name, getattr(model, name))
    plain.support_ = np.asarray(model.support_).astype(np.int32).ravel()
    plain.support_vectors_, plain.shape_fit_, plain.fit_status_ = X[plain.support_], X.shape, 0
    plain._gamma = workload.parameters.get("gamma", 0)
    if hasattr(plain, "classes_"):
        plain._n_support = np.bincount(np.searchsorted(plain.classes_, y[plain.support_]))
    return widemargin.verify(plain, X, y)
