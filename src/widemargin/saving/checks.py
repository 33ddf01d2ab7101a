"""A loaded model's parts must fit each other, because compiled code trusts their shapes blindly."""

import math
from typing import Any, get_args

import numpy as np
import scipy.sparse as sp

from widemargin.app.workflow.description import describe, description_lines
from widemargin.app.workflow.model import TableModel
from widemargin.app.workflow.schema import Column, Schema
from widemargin.core.certificate import Certificate, Status
from widemargin.core.errors import ModelFileError
from widemargin.estimators.base import SupportVectorMachine
from widemargin.estimators.bases import PolynomialBasis
from widemargin.estimators.classifiers import KernelClassifier
from widemargin.estimators.least_squares import KernelRegressor
from widemargin.estimators.linear import LinearMachine, LinearSVC
from widemargin.estimators.validation import MOST_FEATURES


def check_consistency(value: Any, state: dict[str, Any]) -> None:
    """`state` is what the file held for it."""
    if any(key.endswith("_") for key in state):
        _check_estimator(value, state)
    elif isinstance(value, Certificate):
        figures = value.primal, value.dual, value.kkt_violation, value.rounding
        is_right = all(isinstance(figure, int | float) for figure in figures)
        _require(is_right and value.status in get_args(Status), "the certificate")
    elif isinstance(value, Column):
        is_right = value.kind in ("number", "date", "category")
        _require(is_right and _are_words([value.name, *value.categories]), "a column")
    elif isinstance(value, TableModel):
        _check_table_model(value)


def _require(is_right: Any, what: str) -> None:
    if not is_right:
        raise ModelFileError(f"is damaged: {what} does not fit the rest.")


def _are_words(values: list[Any]) -> bool:
    return all(isinstance(value, str) for value in values)


def _are_numbers(array: Any, *shape: int) -> bool:
    values = array.data if sp.issparse(array) else array
    return bool(array.shape == shape and array.dtype == np.float64 and np.isfinite(values).all())


def _are_indices(array: Any, count: int, limit: int) -> bool:
    return bool(
        array.shape == (count,)
        and array.dtype.kind == "i"
        and ((array >= 0) & (array < limit)).all()
    )


def _check_estimator(value: Any, state: dict[str, Any]) -> None:
    if isinstance(value, SupportVectorMachine | KernelRegressor | LinearMachine):
        n_features = value.n_features_in_
        _require(isinstance(n_features, int) and 0 < n_features <= MOST_FEATURES, "n_features_in_")
        _require(isinstance(value.certificate_, Certificate), "the certificate")
        _require(math.isfinite(getattr(value, "gamma_", 0)), "gamma_")
    if isinstance(value, SupportVectorMachine):
        _check_machine(value)
    elif isinstance(value, KernelRegressor):
        vectors, weights, _ = state["expansion"]
        _require(_are_numbers(weights, *weights.shape[:2]) and weights.shape[1], "dual_coef_")
        _check_vectors(value, vectors, len(weights))
    elif isinstance(value, LinearMachine):
        _check_linear(value)
    elif isinstance(value, PolynomialBasis):
        _require(max(value.n_features_in_, value.degree) <= len(value.scales_) + 1000, "the basis")


def _check_vectors(model: Any, vectors: Any, count: int) -> None:
    n_features = model.n_features_in_
    is_kernel = model.kernel == "precomputed"
    is_right = (
        _are_indices(vectors, count, n_features)
        if is_kernel
        else _are_numbers(vectors, count, n_features)
    )
    _require(is_right, "the array of support vectors")


def _check_machine(model: SupportVectorMachine) -> None:
    count, classes, groups = len(model.support_), 2, 1
    if isinstance(model, KernelClassifier):
        classes = groups = len(model.classes_)
        _require(model.classes_.ndim == 1 and classes >= 2, "classes_")
        pairs = math.comb(classes, 2) if len(model.probA_) else 0
        _require(_are_numbers(model.probA_, pairs) and _are_numbers(model.probB_, pairs), "probA_")
    _check_vectors(
        model, model.support_ if model.kernel == "precomputed" else model.support_vectors_, count
    )
    sizes = model.n_support_
    _require(_are_indices(sizes, groups, count + 1) and sizes.sum() == count, "n_support_")
    _require(_are_numbers(model.dual_coef_, classes - 1, count), "dual_coef_")
    _require(_are_numbers(model.intercept_, math.comb(classes, 2)), "intercept_")


def _check_linear(model: LinearMachine) -> None:
    outputs = []
    if isinstance(model, LinearSVC):
        outputs = [1 if len(model.classes_) == 2 else len(model.classes_)]
    _require(_are_numbers(model.coef_, *outputs, model.n_features_in_), "coef_")
    _require(np.isfinite(np.broadcast_to(model.intercept_, outputs or 1)).all(), "intercept_")


def _check_table_model(model: TableModel) -> None:
    schema, known = model.schema, getattr(model.machine, "classes_", np.empty(0))
    _require(
        isinstance(schema, Schema) and schema.width == model.estimator.n_features_in_, "the schema"
    )
    columns_fit = len(schema.columns) in (0, schema.width) and schema.first_index in (-1, 0, 1)
    _require(columns_fit and all(isinstance(c, Column) for c in schema.columns), "the schema")
    _require(_are_words([*model.labels, *schema.expected, *(schema.habits.na or [])]), "a name")
    _require(schema.habits.decimal in (None, ".", ","), "the decimal mark")
    _require(
        model.classes.shape == (len(model.labels),) and np.isin(known, model.classes).all(),
        "a label",
    )
    figures = [model.target_centre, model.target_spread, model.threshold or 0.0]
    _require(
        all(map(math.isfinite, figures)) and isinstance(model.summary, dict), "the target's scale"
    )
    if not schema.sparse:  # whatever else is wrong shows in one prediction
        model.answers(np.zeros((1, schema.width)))
    description_lines(describe(model))
