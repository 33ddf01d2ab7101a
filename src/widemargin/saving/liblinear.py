"""Reads the model files of LIBLINEAR's `train`.

A file has header lines of the form `name value ...`, then the line `w`, then a line for each
feature with its weight in each output. If `bias` is not negative, a last line has the weights of a
constant feature of that value.
"""

import warnings
from typing import Any

import numpy as np

from widemargin.core.arrays import Floats
from widemargin.core.certificate import UNKNOWN_CERTIFICATE
from widemargin.core.errors import ModelFileError
from widemargin.core.streams import TextStream
from widemargin.core.text import quoted
from widemargin.estimators.linear import LinearSVC, LinearSVR
from widemargin.estimators.outliers import OneClassSVM
from widemargin.saving.checks import check_consistency, require
from widemargin.saving.infinities import settle_linear_outputs, settle_outputs, with_plain_nans
from widemargin.saving.libsvm import read_header

ONE_CLASS_SOLVER = "ONECLASS_SVM"
# Logistic regression is no SVM, but it chooses its labels as one does.
LOGISTIC_SOLVERS = "L2R_LR", "L1R_LR", "L2R_LR_DUAL"
SOLVERS: dict[str, tuple[Any, dict[str, str]]] = {
    "L2R_L2LOSS_SVC_DUAL": (LinearSVC, {}),
    "L2R_L2LOSS_SVC": (LinearSVC, {}),
    "L2R_L1LOSS_SVC_DUAL": (LinearSVC, {"loss": "hinge"}),
    "L1R_L2LOSS_SVC": (LinearSVC, {"penalty": "l1"}),
    "MCSVM_CS": (LinearSVC, {"multi_class": "crammer_singer"}),
    "L2R_L2LOSS_SVR": (LinearSVR, {"loss": "squared_epsilon_insensitive"}),
    "L2R_L2LOSS_SVR_DUAL": (LinearSVR, {"loss": "squared_epsilon_insensitive"}),
    "L2R_L1LOSS_SVR_DUAL": (LinearSVR, {}),
    **dict.fromkeys(LOGISTIC_SOLVERS, (LinearSVC, {})),
    ONE_CLASS_SOLVER: (OneClassSVM, {"kernel": "linear"}),
}


def is_liblinear_model(head: bytes) -> bool:
    return head.removeprefix(b"\xef\xbb\xbf").lstrip().startswith(b"solver_type")


def read_liblinear_model(text: TextStream, n_features: int | None) -> Any:
    """Build a fitted estimator. As for LIBSVM's files, `_restore` sorts the classes."""
    header = read_header(text, last="w")
    (solver,), bias = header["solver_type"], float(header["bias"][0])
    if solver not in SOLVERS:
        raise ModelFileError(f"is from LIBLINEAR's solver {quoted(solver)}, which is not known.")
    cls, parameters = SOLVERS[solver]
    n_own = int(header["nr_feature"][0])
    labels = header.get("label", [])
    weights = _read_weights(text, n_own + (bias >= 0), len(labels) if len(labels) > 2 else 1)
    intercepts = bias * weights[:, n_own] if bias >= 0 else np.zeros(len(weights))
    coef = np.pad(weights[:, :n_own], [(0, 0), (0, max((n_features or 1) - n_own, 0))])
    svm = cls(**parameters)
    svm.n_features_in_, svm.first_index_, svm.certificate_ = coef.shape[1], 1, UNKNOWN_CERTIFICATE
    if solver == ONE_CLASS_SOLVER:
        _set_one_class(svm, coef, float(header["rho"][0]))
    else:
        svm.set_params(fit_intercept=bias > 0, intercept_scaling=bias if bias > 0 else None)
        _set_linear(svm, coef, intercepts, labels)
    check_consistency(svm, vars(svm))
    svm._restore({})
    if solver in LOGISTIC_SOLVERS:
        warnings.warn(
            f"{text.name} is a logistic regression. It is read as a LinearSVC that predicts the "
            "same labels, and has no probabilities.",
            UserWarning,
            stacklevel=3,
        )
    return svm


def _read_weights(text: TextStream, n_lines: int, n_outputs: int) -> Floats:
    """Return an array with a row for each output, and `n_lines` columns."""
    lines = [line for _, block in text.blocks() for line in block.splitlines() if line.strip()]
    if len(lines) != n_lines or text.lacked_last_line_end:
        raise ModelFileError(
            f"is damaged or cut short: it should end with {n_lines:,} whole lines of weights."
        )
    if not lines:  # the training rows had no features
        return np.empty((n_outputs, 0))
    return np.loadtxt(map(with_plain_nans, lines), comments=None, ndmin=2).T.copy()


def _set_linear(svm: Any, coef: Floats, intercepts: Floats, labels: list[str]) -> None:
    if isinstance(svm, LinearSVR):
        require(len(coef) == 1, "the number of weights")
        svm.coef_, svm.intercept_ = coef[0], intercepts
        return
    svm.classes_, svm.class_order_ = np.array(labels, np.int64), np.arange(len(labels))
    require(labels, "the list of labels")
    coef, intercepts = settle_linear_outputs(coef, intercepts, len(labels))
    if len(labels) == 2:  # LIBLINEAR's first output is positive for its first label
        coef, intercepts = -coef[:1], -intercepts[:1]
    svm.coef_, svm.intercept_ = coef, intercepts


def _set_one_class(svm: OneClassSVM, coef: Floats, rho: float) -> None:
    """w.x - rho is the linear kernel's expansion with w as its one support vector."""
    svm.dual_coef_, svm.intercept_ = settle_outputs(svm, np.ones((1, 1)), np.array([-rho]))
    svm.support_vectors_ = coef
    svm.support_, svm.n_support_ = np.zeros(1, np.int32), np.ones(1, np.int32)
    svm.gamma_, svm.fit_status_, svm.shape_fit_ = 0.0, 0, coef.shape
