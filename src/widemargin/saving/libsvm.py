"""LIBSVM's model text, for its five types."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import scipy.sparse as sp
from sklearn.pipeline import Pipeline

from widemargin.app.io.chunks import stacked
from widemargin.app.io.libsvm import pair_texts, parsed_blocks
from widemargin.app.io.numbers import number_text
from widemargin.app.io.options import MOST_CLASSES
from widemargin.app.workflow.model import TableModel
from widemargin.core.arrays import Array, Floats
from widemargin.core.certificate import Certificate
from widemargin.core.errors import ModelFileError
from widemargin.core.streams import Text
from widemargin.core.text import listed
from widemargin.diagnostics.functions import dense
from widemargin.estimators.classifiers import SVC, KernelClassifier, NuSVC
from widemargin.estimators.outliers import OneClassSVM
from widemargin.estimators.regressors import SVR, NuSVR
from widemargin.saving.checks import check_consistency

TYPES = {
    "c_svc": SVC,
    "nu_svc": NuSVC,
    "one_class": OneClassSVM,
    "epsilon_svr": SVR,
    "nu_svr": NuSVR,
}
KERNELS = {
    "polynomial": "poly",
    **{name: name for name in ("linear", "rbf", "sigmoid", "precomputed")},
}
MOST_HEADER_LINES = 20


def is_libsvm_model(head: bytes) -> bool:
    return head.removeprefix(b"\xef\xbb\xbf").lstrip().startswith(b"svm_type")


def libsvm_lines(model: Any) -> Iterator[str]:
    table = TableModel.around(model)
    machine, labels = _exportable(table), _whole_labels(table)
    sign, count = getattr(machine, "_sign", 1.0), len(machine.support_)
    header: dict[str, Any] = {
        "svm_type": [next(name for name, kind in TYPES.items() if isinstance(machine, kind))],
        "kernel_type": [next(name for name, own in KERNELS.items() if own == machine.kernel)],
        "degree": [machine.degree] * (machine.kernel == "poly"),
        "gamma": [machine.gamma_] * (machine.kernel in ("poly", "rbf", "sigmoid")),
        "coef0": [machine.coef0] * (machine.kernel in ("poly", "sigmoid")),
        "nr_class": [len(labels) or 2],
        "total_sv": [count],
        "rho": -sign * machine.intercept_,
        "label": labels,
        "probA": getattr(machine, "probA_", []),
        "probB": getattr(machine, "probB_", []),
        "nr_sv": machine.n_support_ if labels else [],
    }
    for name, values in header.items():
        if len(values):
            yield (
                " ".join([name, *(v if isinstance(v, str) else number_text(v) for v in values)])
                + "\n"
            )
    yield "SV\n"
    vectors = (f" 0:{row + 1}" for row in machine.support_)
    if machine.kernel != "precomputed":
        vectors = (text for text in pair_texts(machine.support_vectors_, table.schema.first_index))
    for coefficients, pairs in zip(sign * dense(machine.dual_coef_).T, vectors, strict=True):
        yield " ".join(map(number_text, coefficients)) + pairs + " \n"


def _exportable(table: TableModel) -> Any:
    machine, schema = table.machine, table.schema
    has_steps = isinstance(table.estimator, Pipeline) and len(table.estimator) > 1
    obstacles = {
        "its preprocessing would be lost. Train on numbers with --scale none": (
            has_steps
            or (table.target_centre, table.target_spread) != (0, 1)
            or not schema.takes_file_as_it_is
        ),
        "its threshold would be lost": table.threshold is not None,
        "break_ties would be lost": getattr(machine, "break_ties", False),
        f"that has no {type(machine).__name__}": not isinstance(machine, tuple(TYPES.values())),
        "that does not have its kernel": getattr(machine, "kernel", None) not in KERNELS.values(),
    }
    for reason, applies in obstacles.items():
        if applies:
            raise ModelFileError(f"Cannot write this model in LIBSVM's format: {reason}.")
    return machine


def _whole_labels(table: TableModel) -> list[float]:
    try:
        labels = [float(label) for label in table.labels]
    except ValueError:
        labels = [math.nan]
    if not all(label.is_integer() and abs(label) < 2**31 for label in labels):
        raise ModelFileError(
            f"LIBSVM's labels are whole numbers, and this model's are {listed(table.labels)}."
        )
    return labels


def read_libsvm_model(text: Text, n_features: int | None) -> Any:
    """`classes_` keeps the file's order, on which tied votes and probabilities depend."""
    header = _header(text)
    (kind,), (kernel,), (classes,) = (
        header["svm_type"],
        header["kernel_type"],
        map(int, header["nr_class"]),
    )
    if classes > MOST_CLASSES:
        raise ModelFileError(
            f"is too large: it has {classes:,} classes, and the limit is {MOST_CLASSES:,}."
        )
    gamma, coef0, degree = (
        float(header.get(name, ["0"])[0]) for name in ("gamma", "coef0", "degree")
    )
    if kernel in ("polynomial", "rbf", "sigmoid") and "gamma" not in header:
        raise ModelFileError("is damaged: it has no gamma.")
    model = TYPES[kind](kernel=KERNELS[kernel], gamma=gamma, coef0=coef0, degree=int(degree))
    coefficients, pairs = _vectors(text, max(classes - 1, 1), int(header["total_sv"][0]))
    model.n_support_ = np.array(header.get("nr_sv", header["total_sv"]), np.int32)
    if isinstance(model, KernelClassifier):
        model.classes_, model.class_weight_ = np.array(header["label"], np.int64), np.ones(classes)
        model.probA_, model.probB_ = (
            np.array(header.get(name, []), np.float64) for name in ("probA", "probB")
        )
        model.probability = bool(len(model.probA_))
    sign = getattr(model, "_sign", 1.0)
    model.dual_coef_, model.intercept_ = (
        sign * coefficients,
        -sign * np.array(header["rho"], np.float64),
    )
    model.gamma_, model.fit_status_ = gamma, 0
    model.certificate_ = Certificate(math.nan, math.nan, math.nan, 0.0, "unknown")
    _place_vectors(model, pairs, n_features or 1)
    model._validate_params()
    check_consistency(model, vars(model))
    model._restore()
    return model


def _header(text: Text) -> dict[str, list[str]]:
    header: dict[str, list[str]] = {}
    for _ in range(MOST_HEADER_LINES):
        name, *values = text.next_line().split() or [""]
        if name == "SV":
            return header
        header[name] = values
    raise ModelFileError("is damaged or cut short: no line says SV.")


def _vectors(text: Text, columns: int, count: int) -> tuple[Floats, Any]:
    words: list[Array] = [np.empty((0, columns))]
    pairs = [sp.csr_array((0, 1))]
    for own_words, own_pairs, lines in parsed_blocks(text, columns):
        words.append(
            np.asarray(pc.cast(own_words.flatten(), pa.float64())).reshape(len(lines), columns)
        )
        pairs.append(own_pairs)
    if sum(map(len, words)) != count or text.lacked_last_line_end:
        raise ModelFileError(
            f"is damaged or cut short: it should end with {count:,} whole support vectors."
        )
    return np.concatenate(words).T.copy(), stacked(pairs)


def _place_vectors(model: Any, pairs: Any, n_features: int) -> None:
    if model.kernel == "precomputed":
        model.support_, model.support_vectors_ = pairs.data.astype(np.int32) - 1, np.empty((0, 0))
        model.n_features_in_ = max(n_features, int(model.support_.max(initial=0)) + 1)
    else:
        model.first_index_ = first = int(pairs.indices.all())
        model.support_ = np.arange(pairs.shape[0], dtype=np.int32)
        model.n_features_in_ = max(n_features, int(pairs.shape[1]) - first)
        shape = pairs.shape[0], model.n_features_in_
        model.support_vectors_ = sp.csr_matrix(
            (pairs.data, pairs.indices - first, pairs.indptr), shape
        )
    model.shape_fit_ = len(model.support_), model.n_features_in_
