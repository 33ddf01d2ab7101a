"""Describes a `TableModel` for `interop/onnx_export.py`: its columns, preprocessing and labels."""

from contextlib import suppress
from typing import TYPE_CHECKING, Any

import numpy as np
from sklearn.pipeline import Pipeline

from widemargin.app.io.numbers import MISSING_WORDS
from widemargin.app.workflow.encoder import Encoder
from widemargin.app.workflow.schema import Column
from widemargin.app.workflow.spellings import word_key
from widemargin.app.workflow.targets import REGRESSION
from widemargin.core.text import quoted
from widemargin.interop.onnx_export import (
    FLOAT32_EPS,
    OnnxExport,
    plain_export,
    refusal,
    sklearn_steps,
)
from widemargin.interop.onnx_inputs import Features, Input, Preparation

if TYPE_CHECKING:
    from widemargin.app.workflow.model import TableModel

# A column is read as float64 if float32 would move it by more than this share of its spread.
LARGEST_ROUNDING = 1e-4


def onnx_export(model: "TableModel") -> OnnxExport:
    first = model.estimator[0] if isinstance(model.estimator, Pipeline) else None
    if first is not None and not isinstance(first, Encoder):
        return plain_export(model.estimator)
    (svm,) = sklearn_steps(model.machine)
    _fold_in_outputs(model, svm)
    inputs = [
        _input_for(column, _needs_double(first, at), model.schema.habits.na)
        for at, column in enumerate(model.schema.columns)
    ] or [Input("X", "float", model.schema.width)]
    return OnnxExport(inputs, Preparation(inputs, _features_of(first) if first else None), [svm])


def _needs_double(encoder: Encoder | None, column: int) -> bool:
    if encoder is None or not hasattr(encoder, "centres_"):
        return False
    rounding = FLOAT32_EPS * abs(encoder.centres_[column])
    return bool(rounding > LARGEST_ROUNDING * encoder.spreads_[column])


def _input_for(column: Column, needs_double: bool, own_missing_words: list[str] | None) -> Input:
    if column.kind in ("date", "text"):
        content = "dates" if column.kind == "date" else "free text"
        raise refusal(f"it cannot read the {content} in {quoted(column.name)}. Drop that column")
    missing_words = sorted(MISSING_WORDS if own_missing_words is None else {"", *own_missing_words})
    if column.kind == "category":
        vocabulary = column.vocabulary()
        codes = {
            spelling: float(code)
            for word in vocabulary.spellings
            for spelling in _spellings(word)
            if (code := vocabulary.code(spelling)) >= 0
        }
        gaps = (spelling for word in missing_words for spelling in _spellings(word))
        codes |= {spelling: np.nan for spelling in gaps if spelling not in column.categories}
        return Input(column.name, "string", codes=codes)
    missing = []
    for word in own_missing_words or ():
        with suppress(ValueError):
            missing.append(float(word))
    return Input(column.name, "double" if needs_double else "float", missing=missing)


def _spellings(word: str) -> list[str]:
    """ONNX compares strings exactly, so the usual spellings are listed, and NumPy's of NaN."""
    usual = [word, word.lower(), word.upper(), word.title(), word.capitalize(), word_key(word)]
    return [*usual, "NaN" if word == "nan" else word, f"{word}.0" if word.isdecimal() else word]


def _features_of(encoder: Encoder) -> Features:
    width, none = encoder.n_features_in_, np.empty(0, np.intp)
    if hasattr(encoder, "scaled_"):
        spreads = np.ones(width)
        spreads[encoder.scaled_] = encoder.spreads_
        return Features(
            np.arange(width), np.zeros(width), np.zeros(width), spreads, none, none, none
        )
    numbers, kept = np.flatnonzero(encoder.is_number), encoder.kept_categories
    return Features(
        numbers,
        encoder.fills_[numbers],
        encoder.centres_[numbers],
        encoder.spreads_[numbers],
        categories=np.repeat(np.flatnonzero(encoder.sizes), [len(own) for own in kept]),
        codes=np.concatenate([none, *kept]),
        gappy=encoder.gappy_,
    )


def _fold_in_outputs(model: "TableModel", svm: Any) -> None:
    """Make scikit-learn's `svm` give the model's own labels and units, at its own threshold."""
    if model.task == REGRESSION:
        name = "dual_coef_" if hasattr(svm, "kernel") else "coef_"
        setattr(svm, name, getattr(svm, name) * model.target_spread)
        svm.intercept_ = np.ravel(svm.intercept_ * model.target_spread + model.target_centre)
    if model.threshold is not None:
        if hasattr(svm, "predict_proba"):
            raise refusal("its threshold on a probability would be lost. Train without one")
        svm.intercept_ = np.ravel(svm.intercept_ - model.threshold)
    if model.labels:
        svm.classes_ = np.array(model.labels)[model._label_indices(svm.classes_)]
