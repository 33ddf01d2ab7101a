"""One object of every kind that a user can pickle, and the answers that each gives.

`pickles1/` holds these as release 0.1.0 pickled them, with the answers that it gave. Those files
never change. `python -m tests.saving.pickled FOLDER` writes such a set for a later release.
"""

import pickle
import sys
from functools import partial
from pathlib import Path

import numpy as np
import scipy.sparse as sp
from sklearn.base import clone
from sklearn.metrics.pairwise import laplacian_kernel
from sklearn.model_selection import KFold
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import widemargin as wm
from tests.tables import HEADER, rows
from tests.truth import noisy_classes

X, Y = noisy_classes(0, 45, classes=3)
NEW_X = X[::4] + 0.1
TABLE = dict(zip(HEADER, map(list, zip(*rows(40), strict=True)), strict=True))
METHODS = "predict", "decision_function", "predict_proba", "score_samples", "transform"
KERNEL_FUNCTION = partial(laplacian_kernel, gamma=0.3)

ESTIMATORS = {
    "svc": wm.SVC(probability=True, class_weight={0: 2}, random_state=0),
    "svc-linear": wm.SVC(kernel="linear", warm_start=True),
    "svc-callable": wm.SVC(kernel=KERNEL_FUNCTION, probability=True, random_state=0),
    "nu-svc": wm.NuSVC(kernel="poly", degree=2, coef0=1),
    "svr": wm.SVR(kernel="laplacian"),
    "svr-constant": wm.SVR(epsilon=9),
    "nu-svr": wm.NuSVR(kernel="sigmoid", gamma=0.01),
    "one-class": wm.OneClassSVM(nu=0.2),
    "one-class-linear": wm.OneClassSVM(kernel="linear"),
    "linear-svc": wm.LinearSVC(),
    "linear-svr": wm.LinearSVR(fit_intercept=False),
    "kernel-regressor": wm.KernelRegressor(),
    "kernel-regressor-callable": wm.KernelRegressor(KERNEL_FUNCTION),
    "basis-regressor": wm.BasisRegressor(wm.PolynomialBasis(2)),
    "gaussian-basis": wm.GaussianBasis(5, random_state=0),
    "pipeline": make_pipeline(StandardScaler(with_mean=False), wm.SVC()),
    "search": wm.SearchCV(wm.SVC(), {"C": [1, 4]}, cv=KFold(2)),
}


def not_separable():
    try:
        wm.SVC(kernel="linear", C=np.inf).fit([[0], [1], [2]], [0, 1, 0])
    except wm.NotSeparableError as error:
        return error
    raise AssertionError("these rows have no hard margin")


def fitted(estimator, container=np.array):
    return clone(estimator).fit(container(X), Y)


def table_training(**options):
    return wm.train(wm.read_dataset(TABLE), **options)


MAKERS = {
    **{name: partial(fitted, each) for name, each in ESTIMATORS.items()},
    **{f"{name}-sparse": partial(fitted, each, sp.csr_array) for name, each in ESTIMATORS.items()},
    "svc-precomputed": lambda: wm.SVC(kernel="precomputed").fit(X @ X.T, Y),
    "kernel-regressor-precomputed": lambda: wm.KernelRegressor("precomputed").fit(X @ X.T, Y),
    "svc-changed-after-fit": lambda: fitted(wm.SVC(kernel="poly")).set_params(degree=5, coef0=2),
    "unfitted": lambda: wm.NuSVR(C=3, kernel="poly"),
    "table-model": lambda: table_training(estimator=wm.SVC(probability=True)).model,
    "table-pipeline": lambda: table_training().model.estimator,
    "training": lambda: table_training(tune=True),
    "verification": lambda: wm.verify(fitted(wm.SVC()), X, Y),
    "margins": lambda: wm.margins(fitted(wm.SVC()), X, Y),
    "read-options": lambda: wm.ReadOptions(sep=";", na=["x"]),
    "errors": lambda: [
        not_separable(),
        *(kind("why") for kind in (wm.DataError, wm.ModelFileError, wm.TooLargeError)),
    ],
    "functions": lambda: [
        each for name in wm.__all__ if name.islower() and callable(each := getattr(wm, name))
    ],
}


def answers(name, value):
    """What the object says, as a dict of arrays."""
    if name == "training":
        return {
            **answers("table-model", value.model),
            "X": value.data.X,
            "names": np.array(value.data.names),
            "held-out": value.evaluation.answers.predictions,
            "score": np.array(str(value.evaluation)),
            "grid": value.search.cv_results_["mean_test_score"],
        }
    if name == "table-model":
        return {"predict": value.predict(TABLE), "text": np.array(str(wm.describe(value)))}
    if name == "functions":
        return {"names": np.array([function.__name__ for function in value])}
    if name == "errors":
        return {"text": np.array([f"{type(error).__name__}: {error}" for error in value])}
    if name == "read-options":  # an option that came later must have its default
        return {
            "text": np.array(repr(value).replace(" quotes=None,", "").replace(" case=None,", ""))
        }
    if name in ("unfitted", "verification", "margins"):
        return {"text": np.array(repr(value))}
    new_X = NEW_X @ X.T if name.endswith("precomputed") else NEW_X
    if name == "table-pipeline":
        new_X = wm.read_dataset(TABLE).X
    found = {method: getattr(value, method)(new_X) for method in METHODS if hasattr(value, method)}
    return {method: each.toarray() if sp.issparse(each) else each for method, each in found.items()}


def write_all(folder):
    expected = {}
    for name, make in MAKERS.items():
        value = make()
        expected |= {f"{name}/{key}": each for key, each in answers(name, value).items()}
        (folder / f"{name}.pickle").write_bytes(pickle.dumps(value, protocol=4))
    np.savez_compressed(folder / "answers.npz", **expected)


if __name__ == "__main__":
    write_all(Path(sys.argv[1]))
