"""Margins and distances."""

import math
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from sklearn.base import is_classifier, is_regressor

from widemargin.core.arrays import Floats, Indices, Mask
from widemargin.diagnostics.functions import Function, KernelExpansion
from widemargin.diagnostics.models import (
    Output,
    class_numbers,
    count_samples,
    final_step,
    hyperplane,
    outputs_of,
    signed_rows,
)

# How near 1 a functional margin must be to count as on the margin, for a model without a tol.
DEFAULT_TOL = 1e-9
SHOWN_PAIRS = 10


@dataclass(frozen=True, repr=False, eq=False)
class Margins:
    """Where rows lie relative to a boundary. Every array has an entry for each of `rows`.

    `outside`, `on`, `inside` and `misclassified` are masks, and each row is in exactly one.

    Attributes
    ----------
    functional, geometric : array
        y f(x), and y f(x) / |w|: the distance from the boundary, negative on the wrong side.
    misclassified : array of bool
        On the wrong side. A row with f = 0 is on the positive one.
    rows : array of int
        The rows of X that this is about: all of them, or those of one class pair.
    pairs : dict
        With more than two classes, the `Margins` of each (positive, negative) pair of labels; the
        second is None where it stands for the rest. The arrays above then have each row's worst.
    tol : float
        A row is on the margin where y f(x) is within this of 1.
    """

    functional: Floats
    geometric: Floats
    misclassified: Mask
    rows: Indices
    tol: float
    pairs: dict[tuple[Any, Any], "Margins"] = field(default_factory=dict)

    @property
    def slack(self) -> Floats:
        """max(0, 1 - y f(x))."""
        return np.maximum(1 - self.functional, 0)

    @property
    def min_functional(self) -> float:
        return float(self.functional.min(initial=np.inf))

    @property
    def min_geometric(self) -> float:
        return float(self.geometric.min(initial=np.inf))

    @property
    def outside(self) -> Mask:
        return self.functional > 1 + self.tol

    @property
    def on(self) -> Mask:
        return ~(self.outside | self.inside | self.misclassified)

    @property
    def inside(self) -> Mask:
        return (self.functional < 1 - self.tol) & ~self.misclassified

    def __repr__(self) -> str:
        narrowest = sorted(self.pairs.items(), key=lambda item: item[1].min_geometric)
        lines = [f"Margins of {self._summary()}"]
        for (positive, negative), part in narrowest[:SHOWN_PAIRS]:
            other = "the rest" if negative is None else repr(negative)
            lines.append(f"  {positive!r} against {other}, {part._summary()}")
        if len(narrowest) > SHOWN_PAIRS:
            lines.append(f"  and {len(narrowest) - SHOWN_PAIRS} wider pairs")
        return "\n".join(lines)

    def _summary(self) -> str:
        return (
            f"{len(self.rows)} rows: {self.outside.sum()} outside the margin, "
            f"{self.on.sum()} on it, {self.inside.sum()} inside, "
            f"{self.misclassified.sum()} misclassified; "
            f"least functional {self.min_functional:.4g}, geometric {self.min_geometric:.4g}"
        )


def margins(model: Any, X: Any, y: Any) -> Margins:
    """The functional and geometric margin and the slack of each row, in float64.

    `model` is a fitted SVM classifier, ours or scikit-learn's, alone or at the end of a pipeline.
    It may also be a bare `(w, b)`; the greater of y's two labels is then the positive one.
    """
    if isinstance(model, tuple | list):
        function, X = hyperplane(model, X)
        outputs, labels, tol = [Output(function, 1, 0)], _two_labels(y), DEFAULT_TOL
    else:
        model, X = final_step(model, X)
        if not is_classifier(model):
            raise TypeError(f"margins needs a classifier, and {type(model).__name__} is not one.")
        outputs, labels = list(outputs_of(model)), model.classes_.tolist()
        tol = getattr(model, "tol", None) or DEFAULT_TOL
    numbers, parts = class_numbers(labels, y, count_samples(X)), {}
    for output in outputs:
        rows, signs = signed_rows(output, numbers)
        f = output.function.scores(X, rows)[0]
        geometric = signs * _over_norm(f, output.function, model, X)
        names = (
            labels[output.positive],
            None if output.negative is None else labels[output.negative],
        )
        parts[names] = Margins(signs * f, geometric, (f >= 0) != (signs > 0), rows, tol)
    return _worst_of(parts, len(numbers), tol) if len(parts) > 1 else parts.popitem()[1]


def distance(model: Any, X: Any) -> Floats:
    """f(x) / |w|: each row's signed distance to the boundary, in the kernel's feature space.

    `model` is as for `margins`, or a one-class SVM. With more than two classes there is a column
    per class pair, as under `decision_function_shape="ovo"`; or per class, for a linear machine.
    """
    functions: list[Function]
    if isinstance(model, tuple | list):
        function, X = hyperplane(model, X)
        functions = [function]
    else:
        model, X = final_step(model, X)
        if is_regressor(model):
            raise TypeError(f"{type(model).__name__} is a regressor, and has no boundary.")
        functions = [output.function for output in outputs_of(model)]
    rows = np.arange(count_samples(X))
    columns = [_over_norm(f.scores(X, rows)[0], f, model, X) for f in functions]
    return np.column_stack(columns) if len(columns) > 1 else columns[0]


def _two_labels(y: Any) -> list[Any]:
    labels: list[Any] = np.unique(y).tolist()
    if len(labels) == 2:
        return labels
    if labels in ([-1], [0], [1]):
        return [min(labels[0], 0), 1]
    raise ValueError(
        f"With a bare (w, b), y must have two labels such as -1 and 1, not {labels[:5]}."
    )


def _over_norm(f: Floats, function: Function, model: Any, X: Any) -> Floats:
    """Where w = 0 there is no boundary, and every row is infinitely far from it."""
    lacks_norm = isinstance(function, KernelExpansion) and function.known_squared_norm is None
    if lacks_norm and model.kernel == "precomputed":
        assert isinstance(function, KernelExpansion)
        if X.shape[0] != X.shape[1]:
            raise ValueError(
                "scikit-learn's model does not keep |w| for a precomputed kernel. "
                "Pass the square training matrix, or fit widemargin's."
            )
        squared = float(function.a @ (function.scores(X, function.vectors)[0] - function.intercept))
    else:
        squared = function.squared_norm()
    if squared < 0 and model.kernel == "sigmoid":
        raise ValueError("This indefinite kernel gives |w|^2 < 0, so it has no distances.")
    return f / math.sqrt(squared) if squared > 0 else np.where(f == 0, 0, np.copysign(np.inf, f))


def _worst_of(parts: dict[tuple[Any, Any], Margins], n_samples: int, tol: float) -> Margins:
    functional, geometric = np.full((2, n_samples), np.inf)
    misclassified = np.zeros(n_samples, np.bool_)
    for part in parts.values():
        functional[part.rows] = np.minimum(functional[part.rows], part.functional)
        geometric[part.rows] = np.minimum(geometric[part.rows], part.geometric)
        misclassified[part.rows] |= part.misclassified
    return Margins(functional, geometric, misclassified, np.arange(n_samples), tol, parts)
