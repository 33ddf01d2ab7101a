"""The steps that compare a column with known values, which may be text: imputer and encoders."""

import math
import warnings
from dataclasses import replace
from typing import Any

import numpy as np
from sklearn.preprocessing import OneHotEncoder

from widemargin.core.arrays import Floats, Indices
from widemargin.interop.onnx_export.graph import Tensor, refusal
from widemargin.interop.onnx_export.inputs import Columns, blank_name, is_blank, side_by_side


def _codes(values: Any, column: Columns) -> Floats:
    """The numbers that stand for these values in one column, which must arrive unrounded."""
    column.compared_with([v for v in values if not (isinstance(v, str) or is_blank(v))])
    return np.array([column.inputs.code(value, int(column.sources[0])) for value in values])


def _is_missing(missing_values: Any, x: Columns) -> Tensor:
    if not (isinstance(missing_values, str) or is_blank(missing_values)):
        x.compared_with([missing_values])
    code, *_ = (x.inputs.code(missing_values, source) for source in x.sources.tolist())
    return x.values.op("IsNaN") if math.isnan(code) else x.values.equals(code)


def simple_imputer(step: Any, x: Columns) -> Columns:
    """A column that had no values in training is dropped, unless `keep_empty_features`."""
    is_missing, statistics = _is_missing(step.missing_values, x), step.statistics_.tolist()
    sources = x.sources.tolist()
    is_empty = [isinstance(value, float) and math.isnan(value) for value in statistics]
    fills = list(map(x.inputs.code, statistics, sources))
    for value, source, was_empty in zip(statistics, sources, is_empty, strict=True):
        if is_blank(value) and not was_empty:  # later steps see it in the place of the missing
            x.inputs.blanks[source] = {blank_name(value)}
    filled = replace(x, values=x.values.replaced(is_missing, fills))
    parts = [filled.take(np.flatnonzero(~np.array(is_empty) | step.keep_empty_features))]
    if step.indicator_ is not None:
        flagged = step.indicator_.features_
        parts.append(x.indicators(is_missing.take(flagged).as_numbers(), len(flagged)))
    return side_by_side(parts)


def _groups(step: Any, at: int) -> Indices:
    """For each category of a column, its place among the frequent ones. The rest come last."""
    infrequent = getattr(step, "infrequent_categories_", [None] * (at + 1))[at]
    rare = set() if infrequent is None else set(map(repr, infrequent.tolist()))  # NaN != NaN
    is_rare = np.array([repr(category) in rare for category in step.categories_[at].tolist()])
    return np.where(is_rare, np.count_nonzero(~is_rare), np.cumsum(~is_rare) - 1)


def _encoded(step: Any, x: Columns, at: int, results: Any, if_unknown: float) -> Tensor:
    """For each row, the result that belongs to its category in one column."""
    column, categories = x.take([at]), step.categories_[at].tolist()
    codes = _codes(categories, column)
    if np.count_nonzero(np.isnan(codes)) > 1:
        raise refusal(
            f"its {type(step).__name__} tells several kinds of missing value apart. "
            "Write them all as NaN"
        )
    values, places = column.values, np.arange(1.0, len(codes) + 1)
    values.graph.holds_per_row(len(codes))
    place = values.equals(codes).as_numbers() @ places[:, None]
    place = place.replaced(values.op("IsNaN"), places[np.isnan(codes)].sum())
    if step.handle_unknown == "error":
        place = place.failing_where(place < 1, f"{type(step).__name__} got an unknown category")
    return place.looked_up(np.array([if_unknown, *results], np.float64))


def _takes_unknown_for_rare(handle_unknown: str) -> bool:
    """A trial tells, because what "warn" does depends on scikit-learn's version."""
    if handle_unknown == "error":
        return False
    trial = OneHotEncoder(handle_unknown=handle_unknown, min_frequency=2, sparse_output=False)
    with warnings.catch_warnings(action="ignore"):
        return bool(np.any(np.asarray(trial.fit([[0], [0], [1]]).transform([[2]]))))


def one_hot_encoder(step: Any, x: Columns) -> Columns:
    parts, joins_rare = [], _takes_unknown_for_rare(step.handle_unknown)
    for at in range(x.width):
        groups = _groups(step, at)
        has_rare = getattr(step, "infrequent_categories_", [None] * x.width)[at] is not None
        group = _encoded(step, x, at, groups, groups.max() if has_rare and joins_rare else -1)
        kept = np.unique(groups)
        if step.drop_idx_ is not None and step.drop_idx_[at] is not None:
            kept = kept[kept != groups[step.drop_idx_[at]]]
        parts.append(x.indicators(group.equals(kept).as_numbers(), len(kept)))
    return side_by_side(parts)


def ordinal_encoder(step: Any, x: Columns) -> Columns:
    """NaN has `encoded_missing_value`, and takes no place among the others."""
    parts, if_unknown = [], -1 if step.unknown_value is None else step.unknown_value
    for at in range(x.width):
        ranks, last = _groups(step, at).astype(np.float64), step.categories_[at][-1]
        if isinstance(last, float | np.floating) and math.isnan(last):
            ranks -= ranks > ranks[-1]
            ranks[-1] = step.encoded_missing_value
        parts.append(x.indicators(_encoded(step, x, at, ranks, if_unknown), 1))
    return side_by_side(parts)
