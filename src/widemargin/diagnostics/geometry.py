"""`margins` and `distance`: where rows lie relative to a model's decision boundary."""

import math
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from sklearn.base import is_classifier, is_regressor

from widemargin.core.arrays import Floats, Indices, Mask
from widemargin.core.dask_rows import in_memory
from widemargin.core.public import public
from widemargin.diagnostics.formulations import naive_formulation
from widemargin.diagnostics.functions import NaiveFunction, NaiveKernelFunction
from widemargin.diagnostics.models import (
    ModelOutput,
    checked_columns,
    class_numbers,
    count_samples,
    final_step,
    hyperplane,
    named_kernel,
    outputs_of,
    signed_rows,
)

# How near 1 a functional margin must be to count as on the margin, for a model without a tol.
DEFAULT_MARGIN_TOL = 1e-9
# The repr of `Margins` lists this many class pairs, the narrowest first.
MAX_PAIRS_IN_REPR = 10


@public
@dataclass(frozen=True, repr=False, eq=False)
class Margins:
    """Where rows lie relative to the margin. Every array has an entry for each of `rows`.

    `outside`, `on`, `inside` and `misclassified` are masks, and each row is in exactly one.

    Attributes
    ----------
    functional, geometric : array
        y f(x), and y f(x) / |w|: the distance from the boundary, negative on the wrong side.
    misclassified : array of bool
        On the wrong side of the boundary. A row with f = 0 is on the positive side.
    rows : array of int
        The rows of X that the arrays describe: all of them, or those of one class pair.
    pairs : dict
        With more than two classes, the `Margins` of each (positive, negative) pair of labels; the
        second is None where it stands for the rest. For an indicator matrix, those of each (column
        of y, None). The arrays above then have each row's worst.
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
        """The hinge loss of each row, max(0, 1 - y f(x))."""
        return np.maximum(1 - self.functional, 0)

    @property
    def min_functional(self) -> float:
        """The functional margin of the set: the least over its rows."""
        return float(self.functional.min(initial=np.inf))

    @property
    def min_geometric(self) -> float:
        """The geometric margin of the set: the least over its rows."""
        return float(self.geometric.min(initial=np.inf))

    @property
    def outside(self) -> Mask:
        """Rows beyond the margin: y f(x) > 1 + tol."""
        return self.functional > 1 + self.tol

    @property
    def on(self) -> Mask:
        """Rows on the margin: y f(x) is within tol of 1."""
        return ~(self.outside | self.inside | self.misclassified)

    @property
    def inside(self) -> Mask:
        """Correctly classified rows inside the margin: y f(x) < 1 - tol."""
        return (self.functional < 1 - self.tol) & ~self.misclassified

    def __repr__(self) -> str:
        narrowest = sorted(self.pairs.items(), key=lambda item: item[1].min_geometric)
        lines = [f"Margins of {self._summary()}"]
        for (positive, negative), part in narrowest[:MAX_PAIRS_IN_REPR]:
            other = "the rest" if negative is None else repr(negative)
            lines.append(f"  {positive!r} against {other}, {part._summary()}")
        if len(narrowest) > MAX_PAIRS_IN_REPR:
            lines.append(f"  and {len(narrowest) - MAX_PAIRS_IN_REPR} wider pairs")
        return "\n".join(lines)

    def _summary(self) -> str:
        return (
            f"{len(self.rows)} rows: {self.outside.sum()} outside the margin, "
            f"{self.on.sum()} on it, {self.inside.sum()} inside, "
            f"{self.misclassified.sum()} misclassified; "
            f"least functional {self.min_functional:.4g}, geometric {self.min_geometric:.4g}"
        )


@public
def margins(model: Any, X: Any, y: Any) -> Margins:
    """Return the functional and geometric margin and the slack of each row, in float64.

    `model` is a fitted SVM classifier, ours or scikit-learn's, alone or at the end of a pipeline.
    It may also be a bare `(w, b)`; the greater of y's two labels is then the positive one.
    """
    X, y = in_memory(X, y)
    if isinstance(model, tuple | list):
        function, X = hyperplane(model, X)
        outputs = [ModelOutput(function, 1, 0)]
        labels = _two_labels(y)
        tol = DEFAULT_MARGIN_TOL
    else:
        model, X = final_step(model, X)
        if not is_classifier(model):
            raise TypeError(f"margins needs a classifier, and {type(model).__name__} is not one.")
        outputs = list(outputs_of(model))
        labels = model.classes_.tolist()
        tol = getattr(model, "tol", None) or DEFAULT_MARGIN_TOL
    if hasattr(model, "n_outputs_"):
        numbers = checked_columns(model, y, count_samples(X))
    else:
        numbers = class_numbers(labels, y, count_samples(X))
    parts = {}
    for output in outputs:
        rows, signs = signed_rows(output, output.own(numbers))
        f = output.function.scores(X, rows)[0]
        geometric = signs * _signed_distances(f, output.function, model, X)
        misclassified = (f >= 0) != (signs > 0)
        parts[_sides(output, labels)] = Margins(signs * f, geometric, misclassified, rows, tol)
    return _worst_per_row(parts, len(numbers), tol) if len(parts) > 1 else parts.popitem()[1]


@public
def distance(model: Any, X: Any) -> Floats:
    """Return each row's signed distance to the boundary, f(x) / |w|, in the feature space.

    `model` is as for `margins`, a one-class SVM or an `SVDD`. With more than two classes there is
    a column per class pair, as under `decision_function_shape="ovo"`; or per class, for a linear
    SVM. For an indicator matrix there is a column per label.
    """
    functions: list[NaiveFunction]
    (X,) = in_memory(X)
    if isinstance(model, tuple | list):
        function, X = hyperplane(model, X)
        functions = [function]
    else:
        model, X = final_step(model, X)
        if is_regressor(model):
            raise TypeError(f"{type(model).__name__} is a regressor, and has no boundary.")
        if hasattr(model, "support_") and naive_formulation(model).is_sphere:
            return np.asarray(model.radius_ - np.sqrt(np.maximum(-model.score_samples(X), 0)))
        functions = [output.function for output in outputs_of(model)]
    rows = np.arange(count_samples(X))
    columns = [
        _signed_distances(function.scores(X, rows)[0], function, model, X) for function in functions
    ]
    return np.column_stack(columns) if len(columns) > 1 else columns[0]


def _sides(output: ModelOutput, labels: list[Any]) -> tuple[Any, Any]:
    """Return the output's key in `Margins.pairs`."""
    if output.column is not None:
        return output.column, None
    return labels[output.positive], None if output.negative is None else labels[output.negative]


def _two_labels(y: Any) -> list[Any]:
    """Return [negative, positive] for a bare (w, b). y may also be all -1, all 0 or all 1."""
    labels: list[Any] = np.unique(y).tolist()
    if len(labels) == 2:
        return labels
    if labels in ([-1], [0], [1]):
        return [min(labels[0], 0), 1]
    raise ValueError(
        f"With a bare (w, b), y must have two labels such as -1 and 1, not {labels[:5]}."
    )


def _signed_distances(f: Floats, function: NaiveFunction, model: Any, X: Any) -> Floats:
    """Return f / |w|. Where w = 0 there is no boundary, so it is infinite unless f is 0 too."""
    squared_norm = _squared_norm(function, model, X)
    if squared_norm > 0:
        return f / math.sqrt(squared_norm)
    if squared_norm < 0 and (kernel := named_kernel(model)) and kernel.rejects_negative_norm:
        raise ValueError(
            "This indefinite kernel gives |w|^2 < 0, so it has no distances. "
            "Use decision_function, or a positive semidefinite kernel such as rbf."
        )
    return np.where(f == 0, 0, np.copysign(np.inf, f))


def _squared_norm(function: NaiveFunction, model: Any, X: Any) -> float:
    """Return |w|^2. For scikit-learn's precomputed kernel that takes the training matrix as X."""
    if not (
        isinstance(function, NaiveKernelFunction)
        and function.known_squared_norm is None
        and model.kernel == "precomputed"
    ):
        return function.squared_norm()
    if X.shape[0] != X.shape[1]:
        raise ValueError(
            "scikit-learn's model does not keep |w| for a precomputed kernel. "
            "Pass the square training matrix, or fit widemargin's."
        )
    return float(function.a @ (function.scores(X, function.vectors)[0] - function.intercept))


def _worst_per_row(parts: dict[tuple[Any, Any], Margins], n_samples: int, tol: float) -> Margins:
    """Combine the margins of all class pairs, taking each row's worst."""
    functional, geometric = np.full((2, n_samples), np.inf)
    misclassified = np.zeros(n_samples, np.bool_)
    for part in parts.values():
        functional[part.rows] = np.minimum(functional[part.rows], part.functional)
        geometric[part.rows] = np.minimum(geometric[part.rows], part.geometric)
        misclassified[part.rows] |= part.misclassified
    return Margins(functional, geometric, misclassified, np.arange(n_samples), tol, parts)
