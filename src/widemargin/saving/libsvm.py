"""Reads and writes the model files of LIBSVM's `svm-train`, for its five types of SVM.

A file has header lines of the form `name value ...`, then the line `SV`, then one line for each
support vector: its n_classes - 1 dual coefficients, and its features as `index:value` pairs.

LIBSVM's decision function subtracts `rho`, where ours adds `intercept_`. For two classes its sign
is also the opposite of scikit-learn's, which a classifier's `_sign` accounts for.
"""

import math
from collections.abc import Iterator, Sequence
from types import SimpleNamespace
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse as sp
from sklearn.base import is_classifier
from sklearn.pipeline import Pipeline

from widemargin.core.arrays import Floats
from widemargin.core.certificate import UNKNOWN_CERTIFICATE
from widemargin.core.errors import ModelFileError
from widemargin.core.streams import TextStream
from widemargin.core.text import listed, number_text
from widemargin.diagnostics.functions import dense
from widemargin.estimators.class_order import file_order, one_vs_one_in_order
from widemargin.estimators.classifier_base import KernelClassifier
from widemargin.estimators.classifiers import SVC, NuSVC
from widemargin.estimators.outliers import OneClassSVM
from widemargin.estimators.regressors import SVR, NuSVR
from widemargin.interop.plain_sums import exported_attributes, parameters_of_fit
from widemargin.saving.checks import check_consistency
from widemargin.saving.infinities import settle_outputs, with_plain_nans
from widemargin.saving.libsvm_rows import first_index_of, format_pairs, read_row_blocks, stack_rows

# LIBSVM's names, and ours.
LIBSVM_TYPES = {
    "c_svc": SVC,
    "nu_svc": NuSVC,
    "one_class": OneClassSVM,
    "epsilon_svr": SVR,
    "nu_svr": NuSVR,
}
LIBSVM_KERNELS = {
    "polynomial": "poly",
    **{name: name for name in ("linear", "rbf", "sigmoid", "precomputed")},
}
MAX_HEADER_LINES = 20
# One-vs-one training makes n_classes (n_classes - 1) / 2 binary models.
MAX_CLASSES = 1000
LOSES_PREPROCESSING = "its preprocessing would be lost. Train on numbers with --scale none"


class LibsvmExport(NamedTuple):
    """What to write. An object that wraps an estimator returns this from `_libsvm_export()`.

    `labels` names the estimator's classes, and `first_index` is the index of its first feature.
    `obstacles` are the wrapper's own reasons why the format cannot hold it.
    """

    estimator: Any
    labels: list[str]
    first_index: int
    obstacles: Sequence[str] = ()


def is_libsvm_model(head: bytes) -> bool:
    return head.removeprefix(b"\xef\xbb\xbf").lstrip().startswith(b"svm_type")


def libsvm_lines(model: Any) -> Iterator[str]:
    """Yield the lines of the model's file, or raise a ModelFileError if it would lose anything."""
    export = model._libsvm_export() if hasattr(model, "_libsvm_export") else _plain_export(model)
    estimator = _exportable_svm(export)
    attributes, labels = exported_attributes(estimator), _integer_labels(export.labels)
    if labels:
        order = file_order(estimator)
        attributes |= one_vs_one_in_order(attributes, order)
        labels = [labels[k] for k in order]
    svm, sign = SimpleNamespace(**attributes), getattr(estimator, "_sign", 1.0)
    svm_type = next(name for name, cls in LIBSVM_TYPES.items() if isinstance(estimator, cls))
    for name, values in {"svm_type": [svm_type], **_header_of(svm, labels, sign)}.items():
        if len(values) or name == "rho":  # a model of one class has none, but needs the line
            fields = (value if isinstance(value, str) else number_text(value) for value in values)
            yield " ".join([name, *fields]) + "\n"
    yield "SV\n"
    if svm.kernel == "precomputed":  # a support vector is the serial number of its training row
        vectors: Iterator[str] = (f" 0:{row + 1}" for row in svm.support_)
    else:
        vectors = format_pairs(svm.support_vectors_, export.first_index)
    for coefficients, pairs in zip(sign * dense(svm.dual_coef_).T, vectors, strict=True):
        yield " ".join(map(number_text, coefficients)) + pairs + " \n"


def _plain_export(model: Any) -> LibsvmExport:
    """Describe an estimator or a pipeline, or the best one of a search."""
    estimator = getattr(model, "best_estimator_", model)
    if not hasattr(estimator, "predict"):
        raise ValueError(f"This {type(estimator).__name__} cannot predict.")
    classes = np.asarray(estimator.classes_).tolist() if is_classifier(estimator) else []
    svm = estimator[-1] if isinstance(estimator, Pipeline) else estimator
    return LibsvmExport(estimator, list(map(str, classes)), getattr(svm, "first_index_", 1))


def _exportable_svm(export: LibsvmExport) -> Any:
    """Return the SVM without any pipeline around it, or raise the first obstacle to its export."""
    is_pipeline = isinstance(export.estimator, Pipeline)
    svm = export.estimator[-1] if is_pipeline else export.estimator
    obstacles = [LOSES_PREPROCESSING] if is_pipeline and len(export.estimator) > 1 else []
    obstacles += export.obstacles
    if hasattr(svm, "n_outputs_"):
        obstacles.append("it holds the model of one column of y. Fit and save each column apart")
    if getattr(svm, "break_ties", False):
        obstacles.append("break_ties would be lost")
    if not any(isinstance(svm, cls) for cls in LIBSVM_TYPES.values()):
        obstacles.append(f"LIBSVM has no {type(svm).__name__}")
    elif parameters_of_fit(svm)["kernel"] not in LIBSVM_KERNELS.values():
        obstacles.append("LIBSVM does not have its kernel")
    if obstacles:
        raise ModelFileError(f"Cannot write this model in LIBSVM's format: {obstacles[0]}.")
    return svm


def _integer_labels(labels: list[str]) -> list[float]:
    try:
        numbers = [float(label) for label in labels]
    except ValueError:
        numbers = [math.nan]
    are_whole = all(number.is_integer() and abs(number) < 2**31 for number in numbers)
    if not are_whole or len(set(numbers)) < len(numbers):
        raise ModelFileError(
            f"LIBSVM's labels are whole numbers that differ, and this model's are {listed(labels)}."
        )
    return numbers


def _header_of(svm: Any, labels: list[float], sign: float) -> dict[str, Any]:
    """Return the values of each header line. They are empty for a line that does not apply."""
    return {
        "kernel_type": [name for name, ours in LIBSVM_KERNELS.items() if ours == svm.kernel],
        "degree": [svm.degree] if svm.kernel == "poly" else [],
        "gamma": [svm.gamma_] if svm.kernel in ("poly", "rbf", "sigmoid") else [],
        "coef0": [svm.coef0] if svm.kernel in ("poly", "sigmoid") else [],
        "nr_class": [len(labels) or 2],
        "total_sv": [len(svm.support_)],
        "rho": -sign * svm.intercept_,
        "label": labels,
        "probA": getattr(svm, "probA_", []),
        "probB": getattr(svm, "probB_", []),
        "prob_density_marks": getattr(svm, "prob_density_marks_", []),
        "nr_sv": svm.n_support_ if labels else [],
    }


def read_libsvm_model(text: TextStream, n_features: int | None, first_index: int | None) -> Any:
    """Build a fitted estimator from a LIBSVM model file.

    The attributes are set in the file's order of classes, and `_restore` sorts them. The file does
    not say how near the optimum the model is, so the certificate's status is "unknown".
    """
    header = read_header(text, last="SV")
    (n_classes,) = map(int, header["nr_class"])
    if n_classes > MAX_CLASSES:
        raise ModelFileError(
            f"is too large: it has {n_classes:,} classes, and the limit is {MAX_CLASSES:,}."
        )
    svm = _unfitted_svm(header)
    n_support = int(header["total_sv"][0])
    coefficients, vectors = _read_support_vectors(text, max(n_classes - 1, 1), n_support)
    svm.n_support_ = np.array(header.get("nr_sv") or header["total_sv"], np.int32)
    if isinstance(svm, KernelClassifier):
        svm.classes_ = np.array(header["label"], np.int64)
        svm.class_order_, svm.class_weight_ = np.arange(n_classes), np.ones(n_classes)
        svm.probA_ = np.array(header.get("probA", []), np.float64)
        svm.probB_ = np.array(header.get("probB", []), np.float64)
        svm.probability = bool(len(svm.probA_))
    else:  # only `svm-predict -b 1` uses these, and they are kept for it
        for name in {"probA", "prob_density_marks"} & set(header):
            setattr(svm, f"{name}_", np.array(header[name], np.float64))
    rho, sign = np.array(header.get("rho", []), np.float64), getattr(svm, "_sign", 1.0)
    coefficients, intercepts = settle_outputs(svm, coefficients[: n_classes - 1], -rho)
    svm.dual_coef_, svm.intercept_ = sign * coefficients, sign * intercepts
    svm.gamma_ = svm.gamma
    svm.fit_status_ = 0
    svm.certificate_ = UNKNOWN_CERTIFICATE
    _set_support_vectors(svm, vectors, n_features or 1, first_index)
    svm._validate_params()
    check_consistency(svm, vars(svm))
    svm._restore({})
    return svm


def read_header(text: TextStream, last: str) -> dict[str, list[str]]:
    """Return the values of each line by its first word, up to the line that says `last`."""
    header: dict[str, list[str]] = {}
    for _ in range(MAX_HEADER_LINES):
        name, *values = with_plain_nans(text.next_line()).split() or [""]
        if name == last:
            return header
        header[name] = values
    raise ModelFileError(f"is damaged or cut short: no line says {last}.")


def _unfitted_svm(header: dict[str, list[str]]) -> Any:
    (svm_type,) = header["svm_type"]
    (kernel,) = header["kernel_type"]
    if kernel in ("polynomial", "rbf", "sigmoid") and "gamma" not in header:
        raise ModelFileError("is damaged: it has no gamma.")
    gamma, coef0, degree = (
        float(header.get(name, ["0"])[0]) for name in ("gamma", "coef0", "degree")
    )
    return LIBSVM_TYPES[svm_type](
        kernel=LIBSVM_KERNELS[kernel], gamma=gamma, coef0=coef0, degree=int(degree)
    )


def _read_support_vectors(
    text: TextStream, n_coefficients: int, n_support: int
) -> tuple[Floats, Any]:
    """Return the dual coefficients, (n_coefficients, n_support), and the vectors, as CSR."""
    coefficients = [np.empty((0, n_coefficients))]
    vectors = [sp.csr_array((0, 1))]
    for rows in read_row_blocks(text, n_coefficients):
        if not all(rows.leading):
            raise ModelFileError("is damaged: a support vector has no coefficient.")
        numbers = np.loadtxt(map(with_plain_nans, rows.leading), comments=None)
        coefficients.append(numbers.reshape(len(rows.lines), n_coefficients))
        vectors.append(rows.pairs)
    if sum(map(len, coefficients)) != n_support or text.lacked_last_line_end:
        raise ModelFileError(
            f"is damaged or cut short: it should end with {n_support:,} whole support vectors."
        )
    return np.concatenate(coefficients).T.copy(), stack_rows(vectors)


def _set_support_vectors(
    svm: Any, vectors: Any, min_features: int, first_index: int | None
) -> None:
    """Store the vectors, and infer `n_features_in_` from the largest index that they use."""
    if svm.kernel == "precomputed":
        svm.support_ = vectors.data.astype(np.int32) - 1
        svm.support_vectors_ = np.empty((0, 0))
        svm.n_features_in_ = max(min_features, int(svm.support_.max(initial=0)) + 1)
    else:
        if first_index and not first_index_of(vectors):
            raise ModelFileError("has a support vector with index 0, so first_index cannot be 1.")
        svm.first_index_ = first_index = first_index_of(vectors, first_index)
        svm.support_ = np.arange(vectors.shape[0], dtype=np.int32)
        svm.n_features_in_ = max(min_features, int(vectors.shape[1]) - first_index)
        svm.support_vectors_ = sp.csr_matrix(
            (vectors.data, vectors.indices - first_index, vectors.indptr),
            (vectors.shape[0], svm.n_features_in_),
        )
    n_rows = svm.n_features_in_ if svm.kernel == "precomputed" else len(svm.support_)
    svm.shape_fit_ = n_rows, svm.n_features_in_
