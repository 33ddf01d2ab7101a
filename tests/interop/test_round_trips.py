"""Random models go through every way out and back. Each answers the same, or is refused by name.

`WIDEMARGIN_SEEDS=2000 pytest tests/interop/test_round_trips.py` tries more of them.
"""

import functools
import os
import pickle
import warnings
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np
import pytest
import scipy.sparse as sp
from sklearn.base import is_classifier, is_regressor
from sklearn.calibration import CalibratedClassifierCV
from sklearn.compose import TransformedTargetRegressor
from sklearn.decomposition import TruncatedSVD
from sklearn.feature_selection import VarianceThreshold
from sklearn.model_selection import GridSearchCV
from sklearn.multiclass import OneVsOneClassifier, OneVsRestClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import MaxAbsScaler, StandardScaler

import widemargin as wm
from tests.truth import noisy_curve

SEEDS = range(int(os.environ.get("WIDEMARGIN_SEEDS", 80)))
N_FEATURES, N_TEST_ROWS, TOL = 4, 40, 1e-3
SVMS = wm.SVC, wm.SVC, wm.SVC, wm.NuSVC, wm.SVR, wm.NuSVR, wm.OneClassSVM
ESTIMATORS = *SVMS, wm.LinearSVC, wm.LinearSVR, wm.SVDD, wm.KernelRegressor
COMBINED = wm.ColumnKernel("rbf", [0, 1]) + wm.ColumnKernel("laplacian", [2, 3])
KERNELS = "linear", "linear", "linear", "rbf", "rbf", "poly", "sigmoid", "laplacian", COMBINED
# As text, the digits sort in another order than the numbers that LIBSVM's format makes of them.
LABELS = [0, 1, 2, 3], [7, -2, 4, 1], [3.0, 1.0, -1.0, 8.0], ["10", "9", "2", "-1"], [*"dbca"]
METHODS = "predict", "decision_function", "predict_proba"
# What a refusal must name: the part of the model, or the property of it, that is in the way.
CAUSES = (
    "KernelRegressor SVDD LinearSVC LinearSVR KernelSum laplacian kernel labels preprocessing "
    "break_ties Calibrated OneVs TransformedTarget float64"
)


class Case(NamedTuple):
    model: Any
    rows: Any


def one_of(rng, *options):
    return options[rng.integers(len(options))]


def random_estimator(rng):
    estimator = one_of(rng, *ESTIMATORS)()
    drawn = {
        "kernel": one_of(rng, *KERNELS),
        "degree": one_of(rng, 2, 3),
        "coef0": one_of(rng, 0, 0.5),
        "C": one_of(rng, 0.1, 1, 20),
        "nu": one_of(rng, 0.2, 0.5),
        "budget": one_of(rng, None, None, 3, 12),
        "probability": one_of(rng, False, True),
        "break_ties": rng.random() < 0.1,
        "class_weight": one_of(rng, None, "balanced"),
        "fit_intercept": rng.random() < 0.8,
        "random_state": 0,
        "max_iter": 100_000,
    }
    return estimator.set_params(**{k: drawn[k] for k in drawn.keys() & estimator.get_params()})


def in_random_holders(rng, estimator, is_sparse):
    holders = [lambda each: wm.SearchCV(each, {"verbose": [0]}, cv=2)]
    if is_classifier(estimator):
        holders += [OneVsRestClassifier, OneVsOneClassifier]
        holders += [functools.partial(CalibratedClassifierCV, cv=2)]
    elif is_regressor(estimator):
        holders += [functools.partial(TransformedTargetRegressor, transformer=StandardScaler())]
        holders += [lambda each: GridSearchCV(each, {"verbose": [0]}, cv=2)]
    if len(holders) > 1 and rng.random() < 0.3:
        estimator = one_of(rng, *holders)(estimator)
    steps = StandardScaler(with_mean=not is_sparse), MaxAbsScaler(), VarianceThreshold()
    if rng.random() < 0.3:
        return make_pipeline(
            one_of(rng, *steps, TruncatedSVD(N_FEATURES, random_state=0)), estimator
        )
    return estimator


def random_case(rng):
    n_rows, n_classes = one_of(rng, 40, 40, 90, 400), one_of(rng, 2, 2, 3, 4)
    X, y = noisy_curve(int(rng.integers(2**31)), n_rows + N_TEST_ROWS, N_FEATURES)
    form, estimator = one_of(rng, np.array, np.array, sp.csr_array), random_estimator(rng)
    if form is sp.csr_array:
        X[:, 1:-1] *= rng.random((len(X), N_FEATURES - 2)) < 0.5
    X[:, one_of(rng, slice(1), slice(None))] += one_of(rng, 0, 0, 0, 3, 1e3, 1e7)
    if is_classifier(estimator):
        y = np.array(one_of(rng, *LABELS))[np.argsort(np.argsort(y)) * n_classes // len(y)]
    model = in_random_holders(rng, estimator, form is sp.csr_array)
    return Case(model.fit(form(X[:n_rows]), y[:n_rows]), form(X[n_rows:]))


def is_constant(case):
    """Whether the decision values, less any votes in them, differ by rounding alone."""
    values = answers(*case).get("decision_function", np.arange(0, 1, 0.3))
    return np.ptp(values - values.round(), axis=0).max() < 1e-6


@functools.cache
def case_of(seed):
    """Draw until a model fits without a warning, and its labels are no accident of rounding."""
    rng = np.random.default_rng(seed)
    for _ in range(20):
        with warnings.catch_warnings(record=True, action="always") as caught, suppress(ValueError):
            case = random_case(rng)
            if not caught and not is_constant(case):
                return case
    raise AssertionError(f"Seed {seed} gave no model.")


def answers(model, rows):
    return {method: getattr(model, method)(rows) for method in METHODS if hasattr(model, method)}


# Each way returns the answers that came through it, and those that it should have given.


def by_model_file(model, rows, path):
    wm.save(model, path)
    return answers(wm.load(path), rows), answers(model, rows)


def by_pickle(model, rows, path):
    return answers(pickle.loads(pickle.dumps(model)), rows), answers(model, rows)


def by_libsvm(model, rows, path):
    wm.save(model, path, format="libsvm")
    expected = answers(model, rows)
    if is_classifier(model):  # its labels come back as numbers, and sorted as such
        order = np.argsort(model.classes_.astype(float))
        expected = {
            key: each[:, order] if each.ndim == 2 else each for key, each in expected.items()
        }
        expected["predict"] = expected["predict"].astype(int)
        if len(order) == 2 and order[0]:
            expected["decision_function"] *= -1
    return answers(wm.load(path, n_features=N_FEATURES), rows), expected


def by_to_sklearn(model, rows, path):
    theirs = wm.to_sklearn(model)
    assert b"widemargin" not in pickle.dumps(theirs)
    return answers(theirs, rows), answers(model, rows)


def by_from_sklearn(model, rows, path):
    return answers(wm.from_sklearn(wm.to_sklearn(model)), rows), answers(model, rows)


def by_onnx(model, rows, path):
    onnxruntime = pytest.importorskip("onnxruntime")
    wm.save(model, path, format="onnx")
    session = onnxruntime.InferenceSession(path.read_bytes())
    (declared,) = session.get_inputs()
    rounded = rows.astype(
        {"tensor(float)": np.float32, "tensor(double)": np.float64}[declared.type]
    )
    first, *scores = session.run(None, {"X": rounded.toarray() if sp.issparse(rows) else rounded})
    expected, found = answers(model, rounded.astype(np.float64)), {"predict": first.ravel()}
    if scores:
        method = "predict_proba" if "predict_proba" in expected else "decision_function"
        found[method] = scores[0] if expected[method].ndim == 2 else scores[0][:, -1]
    return found, {key: expected[key] for key in found}


def assert_alike(found, expected, model, way):
    assert found.keys() == expected.keys()
    for method, values in expected.items():
        if way in (by_model_file, by_pickle) and values.dtype.kind == "f":
            np.testing.assert_allclose(found[method], values, rtol=1e-9, atol=1e-9)
        elif method == "predict" and not is_regressor(model):
            assert found[method].tolist() == values.tolist()
        else:
            # Both are within `tol` of the truth. scikit-learn's probabilities stop 0.005 short.
            allowed = 0.01 if (way, method) == (by_to_sklearn, "predict_proba") else 2 * TOL
            np.testing.assert_allclose(found[method], values, rtol=1e-12, atol=allowed)


@pytest.mark.parametrize(
    ("way", "least_share"),
    [
        (by_model_file, 1),
        (by_pickle, 1),
        (by_libsvm, 0.15),
        (by_to_sklearn, 0.5),
        (by_from_sklearn, 0.5),
        (by_onnx, 0.6),
    ],
)
@pytest.mark.timeout(4 * len(SEEDS))
def test_a_random_model_answers_the_same_or_is_refused_by_name(way, least_share, tmp_path):
    n_passed = 0
    for seed in SEEDS:
        (model, rows), path = case_of(seed), tmp_path / str(seed)
        try:
            n_passed += comes_through(model, rows, way, path)
        except Exception as error:
            error.add_note(f"Seed {seed}: {model!r}")
            raise
    assert n_passed >= least_share * len(SEEDS)


def comes_through(model, rows, way, path):
    """Check the answers, or else the refusal, and return which it was."""
    try:
        found, expected = way(model, rows, path)
    except ValueError as error:
        is_refusal = str(error).startswith(("Cannot ", "LIBSVM's labels", "scikit-learn has no"))
        if not is_refusal or path.exists() or not any(w in str(error) for w in CAUSES.split()):
            raise
        return False
    assert_alike(found, expected, model, way)
    return True
