"""A seeded sweep of small, nasty problems: `python -m benchmarks.sweep [END] [START]`.

Every fit must end, and `verify` must agree with each that says it is optimal. Any other is compared
with scikit-learn's fit of the same problem, by the primal objective that `verify` computes.
"""

import sys
import time
import warnings
from collections import Counter
from dataclasses import dataclass

import numpy as np
import scipy.sparse as sp
from joblib import Parallel, delayed
from sklearn import svm
from sklearn.exceptions import ConvergenceWarning

import widemargin as wm

FORMULATIONS = "SVC", "NuSVC", "SVR", "NuSVR", "OneClassSVM", "hard margin", "hard tube"
KERNELS = "linear", "poly", "rbf", "laplacian", "sigmoid", "precomputed", "callable"
# What the errors say that are the right answer to a problem without a solution.
NO_SOLUTION = (
    "not separable",
    "nu is infeasible",
    "is too small",
    "C=inf",
    "overflows",
    "needs some weight",
)
# The seeds below this make the plain cases. The rest have one of the hardships too.
PLAIN_CASES = 2450
HARDSHIPS = "heavy tails", "high degree", "near copies", "many classes", None
# From this seed on, cases have these kernels and formulations.
FIRST_FURTHER_CASE = 20_000
FURTHER_KERNELS = "tanimoto", "chi2", "intersection", "combined", "rbf", "poly", "linear"
FURTHER_FORMULATIONS = *FORMULATIONS, "SVDD", "budgeted SVC", "budgeted SVR"
# From this seed on, every case is a quantile regression, with any of those kernels.
FIRST_QUANTILE_CASE = 24_000
# After this many seeds the kinds of cases repeat, on new data.
ALL_KINDS = 26_000
# A fit that takes this long counts as hanging. scikit-learn gets a limit on its steps instead.
MOST_SECONDS, PEER_STEPS = 60, 1_000_000
# Objectives that differ by less than this share count as equal.
SAME_OBJECTIVE = 1e-3


@dataclass
class Case:
    formulation: str
    kernel: str
    standardised: bool
    model: object
    X: object
    y: object
    weights: object
    hardship: str | None = None

    @property
    def is_easy(self):
        """Standardised, with C at most 1e4 where there is one: these must end optimal."""
        C = self.model.get_params().get("C", 1)
        if self.formulation == "NuSVC" and hasattr(self.model, "dual_coef_"):
            C = abs(self.model.dual_coef_).max()  # the C that its ν stands for
        return self.standardised and C <= 1e4 and not self.hardship


def quadratic_kernel(A, B):
    return (A @ B.T / A.shape[1] + 1) ** 2


KERNEL_OBJECTS = {
    "callable": quadratic_kernel,
    "combined": wm.ColumnKernel("rbf", [0]) * wm.ColumnKernel("linear")
    + wm.ColumnKernel("tanimoto"),
}


def make_case(seed):
    rng, seed = np.random.default_rng(seed), seed % ALL_KINDS
    formulation, kernel = FORMULATIONS[seed % 7], KERNELS[seed // 7 % 7]
    if seed >= FIRST_FURTHER_CASE:
        formulation, kernel = FURTHER_FORMULATIONS[seed % 10], FURTHER_KERNELS[seed // 10 % 7]
    if seed >= FIRST_QUANTILE_CASE:
        formulation = ("QuantileSVR", "listed QuantileSVR", "budgeted QuantileSVR")[seed % 3]
        kernel = (FURTHER_KERNELS if seed % 3 == 2 or seed % 2 else KERNELS)[seed // 6 % 7]
    hardship = HARDSHIPS[seed // 49 % len(HARDSHIPS)] if seed >= PLAIN_CASES else None
    X, y, weights = make_data(rng, formulation.endswith(("SVR", "tube")), hardship)
    standardised = rng.random() < 0.4
    if standardised:
        X = (X - X.mean(axis=0)) / np.where(X.std(axis=0) > 0, X.std(axis=0), 1)
    else:
        scales = 10 ** rng.uniform(-6, 6, X.shape[1] if rng.random() < 0.3 else 1)
        X = (X + (10 ** rng.uniform(0, 6) if rng.random() < 0.3 else 0)) * scales
    X = np.abs(X) if kernel in ("chi2", "intersection") else X
    model = make_model(rng, formulation, KERNEL_OBJECTS.get(kernel, kernel))
    if formulation.startswith("budgeted"):
        n_classes = len(set(y)) if formulation.endswith("SVC") else 1
        model.set_params(budget=n_classes + int(rng.integers(30)), random_state=seed)
    if hardship == "high degree" and kernel in ("linear", "poly", "sigmoid"):
        kernel = "poly"
        model.set_params(
            kernel=kernel,
            degree=int(rng.integers(5, 25)),
            gamma=rng.choice(["scale", "auto"]).item(),
        )
    if kernel == "precomputed":
        X = X @ X.T
    elif kernel != "callable" and rng.random() < 0.25:  # wide enough for the sparse operator
        X = sp.hstack([sp.csr_array(X), sp.csr_array((len(X), 3 * X.shape[1]))], format="csr")
    return Case(formulation, kernel, standardised, model, X, y, weights, hardship)


def make_data(rng, regression, hardship):
    rows, features = int(rng.integers(6, 120)), int(rng.integers(1, 9))
    X = rng.normal(size=(rows, features))
    if hardship == "heavy tails":
        X = rng.standard_t(rng.choice([0.7, 1, 2]), X.shape)
    if rng.random() < 0.2:
        X = np.round(X)
    if hardship == "near copies":
        rows *= int(rng.choice([1, 1, 8]))  # and so some are large enough for float32
        originals = X[rng.integers(rng.integers(2, 7), size=rows)]
        X = originals + 10 ** rng.uniform(-12, -3) * rng.normal(size=originals.shape)
    y = X @ rng.normal(size=features) + rng.choice([0, 0.1, 1]) * rng.normal(size=rows)
    if not regression:
        classes = int(rng.choice([2, 2, 3]))
        classes = max(2, rows // int(rng.integers(2, 8))) if hardship == "many classes" else classes
        y = np.argsort(np.argsort(y)) * classes // rows
    if rng.random() < 0.3:  # duplicates, with conflicting labels half the time
        copies, originals = rng.integers(rows, size=(2, rows // 5))
        X[copies] = X[originals]
        y[copies] = y[originals] if rng.random() < 0.5 else y[copies]
    weights = None
    if rng.random() < 0.4:
        weights = rng.choice([0, 0.3, 1, 1, 2, 5], rows)
        weights[[y.argmin(), y.argmax()]] = 1
    return X, y, weights


def make_model(rng, formulation, kernel):
    C, nu, epsilon = 10 ** rng.uniform(-6, 10), rng.uniform(0.02, 1), rng.choice([0, 0.1, 0.5])
    common = {"kernel": kernel, "degree": int(rng.integers(2, 4)), "coef0": rng.choice([0, 1])}
    if formulation.endswith("QuantileSVR"):
        quantiles = rng.choice([0.001, 0.05, 0.3, 0.5, 0.9, 0.99], 3).tolist()
        quantile = quantiles if formulation.startswith("listed") else quantiles[0]
        return wm.QuantileSVR(quantile=quantile, C=C, epsilon=epsilon, **common)
    return {
        "SVC": wm.SVC(C=C),
        "NuSVC": wm.NuSVC(nu=nu),
        "SVR": wm.SVR(C=C, epsilon=epsilon),
        "NuSVR": wm.NuSVR(C=C, nu=nu),
        "OneClassSVM": wm.OneClassSVM(nu=nu),
        "SVDD": wm.SVDD(nu=nu),
        "budgeted SVC": wm.SVC(C=C),
        "budgeted SVR": wm.SVR(C=C, epsilon=epsilon),
        "hard margin": wm.SVC(C=np.inf),
        "hard tube": wm.SVR(C=np.inf, epsilon=epsilon),
    }[formulation].set_params(**common)


def outcome(case):
    """The fit's status, "no solution", or "contradicted" where `verify` denies an optimum."""
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("error")
            warnings.simplefilter("ignore", ConvergenceWarning)
            case.model.fit(case.X, case.y, case.weights)
    except ValueError as error:
        if any(words in str(error) for words in NO_SOLUTION):
            return "no solution"
        raise
    if not np.isfinite(case.model.predict(case.X)).all():
        return "not finite"
    status = case.model.certificate_.status
    denied = status == "optimal" and not wm.verify(case.model, case.X, case.y, case.weights).optimal
    return "contradicted" if denied else status


def primal_excess(case):
    """Our primal objective over scikit-learn's, less 1. None where there is none to compare."""
    peer = getattr(svm, type(case.model).__name__)()
    taken = peer.get_params()
    shared = {name: value for name, value in case.model.get_params().items() if name in taken}
    peer.set_params(**shared | {"cache_size": 200, "max_iter": PEER_STEPS})
    if case.kernel not in ("precomputed", "callable"):
        peer.set_params(gamma=case.model.gamma_)
    # scikit-learn numbers its support vectors without the rows of weight 0.
    kept = np.arange(len(case.y)) if case.weights is None else np.flatnonzero(case.weights)
    X = case.X[kept][:, kept] if case.kernel == "precomputed" else case.X[kept]
    data = (
        X.toarray() if sp.issparse(X) else X,
        case.y[kept],
        None if case.weights is None else case.weights[kept],
    )
    try:
        theirs = wm.verify(peer.fit(*data), *data)
    except ValueError:  # it refuses the problem, or its coefficients are not finite
        return None
    ours = wm.verify(case.model, case.X, case.y, case.weights)
    if np.isnan(ours.gap) or not np.isfinite(theirs.primal):  # an indefinite kernel has no primal
        return None
    return (ours.primal - theirs.primal) / max(abs(theirs.primal), 1e-300)


def run_case(seed):
    """The outcome, the seconds that it took, whether the case is easy, and its `primal_excess`."""
    case, start = make_case(seed), time.perf_counter()
    case.model.set_params(max_time=MOST_SECONDS, n_jobs=1)
    result, seconds = outcome(case), time.perf_counter() - start
    # In the ν forms and without slack, each solution scales the objective in its own way.
    is_comparable = case.formulation in ("SVC", "SVR", "NuSVR", "OneClassSVM")
    is_comparable &= case.kernel in KERNELS
    with warnings.catch_warnings(action="ignore"):
        is_short = result in ("precision_limit", "stalled")
        excess = primal_excess(case) if is_short and is_comparable else None
    return result, seconds, bool(case.is_easy), excess


def main(count=ALL_KINDS, first=0):
    everything, easy, slowest, n_compared, n_worse = Counter(), Counter(), 0.0, 0, 0
    runs = Parallel(-1, return_as="generator")(map(delayed(run_case), range(first, count)))
    for seed, (result, seconds, is_easy, excess) in enumerate(runs, first):
        everything[result] += 1
        easy[result] += is_easy
        is_worse = excess is not None and not excess <= SAME_OBJECTIVE
        n_compared, n_worse = n_compared + (excess is not None), n_worse + is_worse
        slowest = max(slowest, seconds)
        expected = ("optimal", "no solution", *(() if is_easy else ("precision_limit", "stalled")))
        if is_worse or result not in expected:
            case = make_case(seed)
            above = f", primal {excess:.2g} above scikit-learn's" if is_worse else ""
            print(
                f"seed {seed}: {result}, {case.formulation}, {case.kernel}, {case.hardship}{above}"
            )
    feasible = everything.total() - everything["no solution"]
    print(f"all: {dict(everything)}\nplain, standardised, C <= 1e4: {dict(+easy)}")
    print(f"optimal: {everything['optimal'] / feasible:.1%} of feasible; slowest {slowest:.2f} s")
    print(f"short of optimal and worse than scikit-learn: {n_worse} of {n_compared} compared")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
