"""The automatic grid: coarse at first, wider while the best cell is on an edge, and then fine.

Its axes are scaled by the data, so that the units of X and y do not matter.
"""

import copy
import functools
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from itertools import product
from typing import Any

import numpy as np
import scipy.sparse as sp
from sklearn.base import clone, is_classifier, is_regressor
from sklearn.utils import check_array

from widemargin.estimators.validation import gamma_for_matrix
from widemargin.kernels.base import (
    CHI_SQUARED_DISTANCE,
    DOT_PRODUCT,
    MANHATTAN_DISTANCE,
    SQUARED_DISTANCE,
    Measure,
)
from widemargin.kernels.records import KERNELS
from widemargin.search.folds import CrossValidationContext, Parameters
from widemargin.search.wrappers import FittedPreprocessing, innermost

# A point has a whole number for each axis. Coarse points are this far apart.
GridPoint = tuple[int, ...]
COARSE = 2
# Widening goes on while it gains more than this share of the best score's size.
LEAST_GAIN = 1e-3


@dataclass(frozen=True)
class Axis:
    """The values unit * ratio**k. The coarse grid spans `first`, and may widen up to `limits`."""

    name: str
    unit: float
    first: tuple[int, int]
    limits: tuple[int, int]
    ratio: float = 2.0

    def value(self, k: int) -> float:
        return float(f"{self.unit * self.ratio**k:.3g}")


def axes_for(context: CrossValidationContext, deciding: Callable[[Any], Any]) -> list[Axis]:
    """The axes for the innermost estimator, scaled by the rows that it gets in the first fold.

    `deciding` picks the score that decides, from what the scorer returns.
    """
    prefix, inner = innermost(context.estimator)
    known = inner.get_params(deep=False)
    if not ({"C", "nu"} & set(known) or {"alpha", "kernel"} <= set(known) or "basis" in known):
        raise ValueError(
            f"SearchCV cannot choose a grid for {type(inner).__name__}. Pass param_grid."
        )
    seen, axes = context.fit_preprocessing({}, 0), []
    spread = float(np.std(np.asarray(seen.y, np.float64))) or 1.0 if is_regressor(inner) else 1.0
    if "C" in known:
        axes.append(_c_axis(f"{prefix}C", known, spread, seen.X))
    elif "nu" not in known:
        axes.append(Axis(f"{prefix}alpha", 1.0, (-6, 2), (-20, 12)))
    elif is_classifier(inner) or _score_sees_alarms(context, seen, deciding):
        is_limited = is_classifier(inner) and not known.get("class_weight")
        largest = _largest_feasible_nu(seen.y) if is_limited else 1.0
        axes.append(Axis(f"{prefix}nu", 0.9 * largest, (-8, 0), (-20, 0), ratio=2**0.5))
    record = KERNELS.get(str(known.get("kernel")))
    if record and "gamma" in record.parameters:
        axes.append(_gamma_axis(f"{prefix}gamma", record().measure, seen.X))
    if "epsilon" in known and "quantile" not in known:  # where it would bias the quantile
        axes.append(Axis(f"{prefix}epsilon", 0.1 * spread, (0, 0), (-4, 3)))
    return axes


def _largest_feasible_nu(y: Any) -> float:
    """Twice the smaller class's share, in the least balanced pair of classes of any column of y."""
    y = y.toarray() if sp.issparse(y) else np.asarray(y)
    counts = [np.unique(column, return_counts=True)[1] for column in y.reshape(len(y), -1).T]
    return float(min(2 * own.min() / (own.min() + own.max()) for own in counts))


def _score_sees_alarms(
    context: CrossValidationContext, seen: FittedPreprocessing, deciding: Callable[[Any], Any]
) -> bool:
    """Whether the score depends on which rows a one-class model flags, and not only on their order.

    ν is the share of false alarms. A ranking score such as ROC AUC cannot see it, and would leave
    it anywhere. So the first fold is scored as it is, and again with every prediction reversed.
    """
    model = clone(innermost(context.estimator)[1]).fit(seen.X, sample_weight=seen.sample_weight)
    contrary = copy.copy(model)
    contrary.predict = functools.wraps(model.predict)(lambda X: -model.predict(X))
    side = context.side(0, context.splits[0].test, context.score_params)
    with warnings.catch_warnings(action="ignore"):  # the search itself reports what goes wrong
        first, second = [
            deciding(context.score(seen.around(each), side)) for each in (model, contrary)
        ]
    return not np.array_equal(first, second, equal_nan=True)


def _matrix(X: Any) -> Any:
    X = check_array(X, accept_sparse="csr", dtype=np.float64)
    return sp.csr_array(X) if sp.issparse(X) else X


def _total_variance(X: Any) -> float:
    """The mean squared distance of a row from the rows' mean."""
    X = _matrix(X)
    variances = (X * X).mean(axis=0) - X.mean(axis=0) ** 2 if sp.issparse(X) else X.var(axis=0)
    return float(variances.sum()) or 1.0


def _c_axis(name: str, known: Parameters, spread: float, X: Any) -> Axis:
    """C has the units of y over those of K. Under a squared loss, y's cancel."""
    unit = 1.0 if "squared" in known.get("loss", "") else spread
    if known.get("kernel", "linear") == "linear":
        return Axis(name, unit / _total_variance(X), (-2, 8), (-16, 18))
    if known["kernel"] == "intersection":  # K(x, x) is the sum of the row
        unit /= float(_matrix(X).sum()) / np.shape(X)[0] or 1.0
    return Axis(name, unit, (-2, 6), (-16, 18))


def _gamma_axis(name: str, measure: Measure, X: Any) -> Axis:
    """At k = 0, gamma times the kernel's measure is about 1 for two typical rows."""
    if measure == DOT_PRODUCT:
        return Axis(name, gamma_for_matrix("scale", _matrix(X)), (-4, 0), (-12, 4))
    if measure == CHI_SQUARED_DISTANCE:
        return Axis(name, 1 / (float(_matrix(X).sum()) / np.shape(X)[0] or 1.0), (-2, 4), (-18, 12))
    variance = _total_variance(X)
    typical = {SQUARED_DISTANCE: variance, MANHATTAN_DISTANCE: np.sqrt(variance * np.shape(X)[1])}
    if measure not in typical:
        raise ValueError(f"SearchCV cannot choose gamma for the {measure.name}. Pass param_grid.")
    return Axis(name, float(1 / typical[measure]), (-4, 2), (-18, 12))


def search_coarse_to_fine(
    axes: list[Axis], evaluate: Callable[[list[Parameters]], list[float]]
) -> None:
    """Call `evaluate` on ever more cells. It gives each one's mean score, or NaN if it failed."""
    scores: dict[GridPoint, float] = {}

    def visit(ranges: list[Any]) -> GridPoint:
        """Evaluate the new points of a box, and return the best point so far."""
        if new := [point for point in product(*ranges) if point not in scores]:
            cells = [{a.name: a.value(k) for a, k in zip(axes, p, strict=True)} for p in new]
            scores.update(zip(new, np.nan_to_num(evaluate(cells), nan=-np.inf), strict=True))
        return max(scores, key=scores.__getitem__)

    def around(centre: GridPoint, step: int) -> list[list[int]]:
        return [
            [k for k in (at - step, at, at + step) if axis.limits[0] <= k <= axis.limits[1]]
            for axis, at in zip(axes, centre, strict=True)
        ]

    best = visit([range(axis.first[0], axis.first[1] + 1, COARSE) for axis in axes])
    while True:
        before, best = scores[best], visit(around(best, COARSE))
        if not scores[best] > before + LEAST_GAIN * abs(before):
            break
    # Scores are noisy, so the runners-up get a fine grid too, fewer with more axes.
    for point in sorted(scores, key=scores.__getitem__, reverse=True)[: max(4 - len(axes), 1)]:
        visit(around(point, 1))
