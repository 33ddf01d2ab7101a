"""A seeded sweep of small, nasty problems: `python -m benchmarks.sweep [COUNT]`.

Every fit must end, and `verify` must agree with each that says it is optimal.
"""

import sys
import time
import warnings
from collections import Counter
from dataclasses import dataclass

import numpy as np
import scipy.sparse as sp
from sklearn.exceptions import ConvergenceWarning

import widemargin as wm

FORMULATIONS = "SVC", "NuSVC", "SVR", "NuSVR", "OneClassSVM", "hard margin", "hard tube"
KERNELS = "linear", "poly", "rbf", "laplacian", "sigmoid", "precomputed", "callable"
# What the errors say that are the right answer to a problem without a solution.
NO_SOLUTION = "not separable", "nu is infeasible", "is too small", "C=inf"


@dataclass
class Case:
    formulation: str
    kernel: str
    standardised: bool
    model: object
    X: object
    y: object
    weights: object

    @property
    def is_easy(self):
        """Standardised, with C at most 1e4 where there is one: these must end optimal."""
        C = self.model.get_params().get("C", 1)
        if self.formulation == "NuSVC" and hasattr(self.model, "dual_coef_"):
            C = abs(self.model.dual_coef_).max()  # the C that its ν stands for
        return self.standardised and C <= 1e4


def quadratic_kernel(A, B):
    return (A @ B.T / A.shape[1] + 1) ** 2


def make_case(seed):
    rng = np.random.default_rng(seed)
    formulation, kernel = FORMULATIONS[seed % 7], KERNELS[seed // 7 % 7]
    X, y, weights = make_data(rng, regression=formulation in ("SVR", "NuSVR", "hard tube"))
    standardised = rng.random() < 0.4
    if standardised:
        X = (X - X.mean(axis=0)) / np.where(X.std(axis=0) > 0, X.std(axis=0), 1)
    else:
        scales = 10 ** rng.uniform(-6, 6, X.shape[1] if rng.random() < 0.3 else 1)
        X = (X + (10 ** rng.uniform(0, 6) if rng.random() < 0.3 else 0)) * scales
    model = make_model(rng, formulation, quadratic_kernel if kernel == "callable" else kernel)
    if kernel == "precomputed":
        X = X @ X.T
    elif kernel != "callable" and rng.random() < 0.25:  # wide enough for the sparse operator
        X = sp.hstack([sp.csr_array(X), sp.csr_array((len(X), 3 * X.shape[1]))], format="csr")
    return Case(formulation, kernel, standardised, model, X, y, weights)


def make_data(rng, regression):
    rows, features = int(rng.integers(6, 120)), int(rng.integers(1, 9))
    X = rng.normal(size=(rows, features))
    if rng.random() < 0.2:
        X = np.round(X)
    y = X @ rng.normal(size=features) + rng.choice([0, 0.1, 1]) * rng.normal(size=rows)
    if not regression:
        classes = int(rng.choice([2, 2, 3]))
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
    return {
        "SVC": wm.SVC(C=C),
        "NuSVC": wm.NuSVC(nu=nu),
        "SVR": wm.SVR(C=C, epsilon=epsilon),
        "NuSVR": wm.NuSVR(C=C, nu=nu),
        "OneClassSVM": wm.OneClassSVM(nu=nu),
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


def main(count=2450):
    everything, easy, slowest = Counter(), Counter(), 0.0
    for seed in range(count):
        case, start = make_case(seed), time.perf_counter()
        result = outcome(case)
        if seed >= 49:  # the first round includes compilation
            slowest = max(slowest, time.perf_counter() - start)
        everything[result] += 1
        easy[result] += bool(case.is_easy)
        expected = ("optimal", "no solution", *(() if case.is_easy else ("precision_limit",)))
        if result not in expected:
            print(f"seed {seed}: {result}, {case.formulation}, {case.kernel}")
    feasible = everything.total() - everything["no solution"]
    print(f"all: {dict(everything)}\nstandardised, C <= 1e4: {dict(+easy)}")
    print(f"optimal: {everything['optimal'] / feasible:.1%} of feasible; slowest {slowest:.2f} s")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
