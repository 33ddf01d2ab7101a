"""Plots a decision boundary, on two features or in the plane of two principal components.

scikit-learn's `DecisionBoundaryDisplay.from_estimator` takes only models of exactly two features,
so the grid is evaluated here.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
import scipy.sparse as sp
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.colors import ListedColormap
from sklearn.base import is_regressor
from sklearn.decomposition import PCA

from widemargin.app.report.plots import MAX_PLOT_LABELS, axes_or_new, plot_label, sample_rows
from widemargin.app.report.tube import draw_tube, tube_half_width
from widemargin.app.workflow.model import without_names
from widemargin.app.workflow.outputs import count_outputs
from widemargin.core.arrays import Floats, Indices
from widemargin.core.dask_rows import in_memory
from widemargin.core.public import public
from widemargin.diagnostics.functions import dense
from widemargin.diagnostics.models import class_numbers, final_step

GRID_POINTS_PER_AXIS = 120
# Each grid point becomes a dense row, so with more features the grid would not fit in memory.
MAX_BOUNDARY_FEATURES = 2000


@public
def plot_boundary(
    model: Any,
    X: Any,
    y: Any = None,
    *,
    labels: Sequence[str] | None = None,
    ax: Axes | None = None,
) -> Axes:
    """Plot a model with its support vectors: its regions and margins, or a regression's tube.

    The model is ours or scikit-learn's, alone or at the end of a pipeline. X and y are the
    training data. With more than two features the plot is a slice through their mean, onto which
    the rows are projected, so a row may lie in another class's region and still be classified
    correctly. A regression on one feature is a curve. On more, y is drawn over the prediction.

    `labels` has names for the classes, in the order of `classes_`.
    """
    ax, (X, y) = axes_or_new(ax), in_memory(X, y)
    estimator, X = final_step(model, X)
    if not can_draw_boundary(estimator):
        raise ValueError(
            f"A boundary can be drawn for a built-in kernel and 2 to {MAX_BOUNDARY_FEATURES} "
            "features, and a tube for any number. For several labels or targets, fit one alone."
        )
    estimator = without_names(estimator)
    rows = sample_rows(X.shape[0])
    if is_regressor(estimator):
        if y is None or np.size(y) != X.shape[0]:
            raise ValueError("A regression is drawn with its targets. Pass a y for each row of X.")
        y, is_support = np.ravel(y).astype(np.float64), np.isin(rows, _support_rows(estimator))
        draw_tube(ax, estimator, X[rows], y[rows], is_support, tube_half_width(estimator, X, y))
        return ax
    points = dense(X[rows]) if sp.issparse(X) else X[rows]
    plane = PCA(2, random_state=0).fit(points) if X.shape[1] > 2 else None
    points = plane.transform(points) if plane else points
    classes = getattr(estimator, "classes_", np.array([-1, 1]))
    palette = colormaps["tab10" if len(classes) <= 10 else "tab20"]
    colours = np.array(palette(np.arange(len(classes)) % 20))
    _draw_regions(ax, estimator, classes, colours, points, plane)
    row_classes = estimator.predict(X[rows]) if y is None else np.asarray(y)[rows]
    codes = class_numbers(classes, row_classes, len(rows))
    names = labels or (
        classes.tolist() if hasattr(estimator, "classes_") else ["outlier", "inlier"]
    )
    _draw_rows(ax, points, codes, np.isin(rows, _support_rows(estimator)), colours, names)
    if plane:
        first, second = (
            f"{share:.0%} of the variance" for share in plane.explained_variance_ratio_
        )
        ax.set(
            xlabel=f"projection on principal component 1, {first}", ylabel=f"component 2, {second}"
        )
    else:
        ax.set(xlabel="first feature", ylabel="second feature")
    return ax


def can_draw_boundary(estimator: Any) -> bool:
    """Whether this is a model of one column of y that can be evaluated on a grid."""
    kernel = getattr(estimator, "kernel", "linear")
    has_features = isinstance(kernel, str) and kernel != "precomputed"
    has_one_y = count_outputs(estimator) == 1 or hasattr(estimator, "quantiles_")
    if not (has_features and has_one_y):
        return False
    return bool(is_regressor(estimator) or 2 <= estimator.n_features_in_ <= MAX_BOUNDARY_FEATURES)


def _support_rows(estimator: Any) -> Indices:
    """Return the training rows that are support vectors. A linear SVM has them in `dual_coef_`."""
    if hasattr(estimator, "support_"):
        return np.asarray(estimator.support_)
    return np.asarray(getattr(getattr(estimator, "dual_coef_", None), "indices", []))


def _draw_regions(
    ax: Axes, estimator: Any, classes: Any, colours: Floats, points: Floats, plane: Any
) -> None:
    """Shade the predicted class. For two classes draw f = 0, and a classifier's margins f = ±1."""
    padding = 0.05 * np.ptp(points, axis=0) + (np.ptp(points, axis=0) == 0)
    x0, x1 = np.meshgrid(
        *np.linspace(
            points.min(axis=0) - padding, points.max(axis=0) + padding, GRID_POINTS_PER_AXIS
        ).T
    )
    grid = np.column_stack([x0.ravel(), x1.ravel()])
    grid = plane.inverse_transform(grid) if plane else grid
    regions = class_numbers(classes, estimator.predict(grid), len(grid)).reshape(
        GRID_POINTS_PER_AXIS, GRID_POINTS_PER_AXIS
    )
    shades = ListedColormap(1 - 0.18 * (1 - colours))
    ax.pcolormesh(x0, x1, regions, cmap=shades, vmin=-0.5, vmax=len(classes) - 0.5, rasterized=True)
    if len(classes) == 2:
        f = estimator.decision_function(grid).reshape(GRID_POINTS_PER_AXIS, GRID_POINTS_PER_AXIS)
        for level in (-1, 0, 1) if hasattr(estimator, "classes_") else (0,):
            if f.min() < level < f.max():
                style = "--" if level else "-"
                ax.contour(x0, x1, f, [level], colors="k", linewidths=1, linestyles=style)


def _draw_rows(
    ax: Axes, points: Floats, codes: Indices, is_support: Any, colours: Floats, names: Any
) -> None:
    """Draw the rows in their classes' colours, a ring around each support vector, and a legend."""
    x0, x1 = points.T
    marks = [
        ax.scatter(
            x0[codes == code], x1[codes == code], s=10, color=colour, linewidths=0, rasterized=True
        )
        for code, colour in enumerate(colours)
    ]
    rings = ax.scatter(
        x0[is_support],
        x1[is_support],
        s=28,
        facecolors="none",
        edgecolors="k",
        linewidths=0.4,
        rasterized=True,
    )
    if len(marks) <= MAX_PLOT_LABELS:
        # A legend hides a name that starts with an underscore.
        texts = [" " + plot_label(name) for name in (*names, "support vector")]
        ax.legend(
            [*marks, rings],
            texts,
            fontsize=8,
            loc="upper left",
            bbox_to_anchor=(1, 1),
            frameon=False,
        )
