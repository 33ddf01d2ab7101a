"""The picture of a boundary, on two features or on the first two principal components."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import scipy.sparse as sp
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.colors import ListedColormap
from sklearn.base import is_regressor
from sklearn.decomposition import PCA

from widemargin.app.report.plots import MOST_NAMES, axes, plain, some_rows
from widemargin.app.workflow.model import TableModel
from widemargin.core.arrays import Floats, Indices
from widemargin.diagnostics.functions import dense
from widemargin.diagnostics.models import class_numbers, final_step

SIDE = 120
# The plane's points are dense rows, so wider data would not fit.
MOST_FEATURES = 2000


def plot_boundary(
    model: Any,
    X: Any,
    y: Any = None,
    *,
    labels: Sequence[str] | None = None,
    ax: Axes | None = None,
) -> Axes:
    """The regions of a classifier or a one-class model, with its margins and support vectors.

    X and y are the training data. With more than two features the picture is a slice through their
    mean, onto which the rows are projected: a row may lie in another's region and be right.
    `labels` has names for the classes, in the order of `classes_`.
    """
    ax, (machine, X) = axes(ax), final_step(model, X)
    if not can_draw_boundary(machine):
        raise ValueError(
            f"A boundary takes a classifier or a one-class model on 2 to {MOST_FEATURES} features."
        )
    machine, rows = TableModel.around(machine).nameless_estimator, some_rows(X.shape[0])
    points = dense(X[rows]) if sp.issparse(X) else X[rows]
    plane = PCA(2, random_state=0).fit(points) if X.shape[1] > 2 else None
    points = plane.transform(points) if plane else points
    classes = getattr(machine, "classes_", np.array([-1, 1]))
    colours = np.array(
        colormaps["tab10" if len(classes) <= 10 else "tab20"](np.arange(len(classes)) % 20)
    )
    _draw_regions(ax, machine, classes, colours, points, plane)
    found = machine.predict(X[rows]) if y is None else np.asarray(y)[rows]
    codes = class_numbers(classes, found, len(rows))
    names = labels or (["outlier", "inlier"] if y is None else classes.tolist())
    _draw_rows(ax, points, codes, np.isin(rows, _support(machine)), colours, names)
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


def can_draw_boundary(machine: Any) -> bool:
    kernel = getattr(machine, "kernel", "linear")
    has_features = isinstance(kernel, str) and kernel != "precomputed"
    return (
        has_features and not is_regressor(machine) and 2 <= machine.n_features_in_ <= MOST_FEATURES
    )


def _support(machine: Any) -> Indices:
    if hasattr(machine, "support_"):
        return np.asarray(machine.support_)
    return np.asarray(machine.dual_coef_.indices if hasattr(machine, "dual_coef_") else [])


def _draw_regions(
    ax: Axes, machine: Any, classes: Any, colours: Floats, points: Floats, plane: Any
) -> None:
    room = 0.05 * np.ptp(points, axis=0) + (np.ptp(points, axis=0) == 0)
    across, up = np.meshgrid(
        *np.linspace(points.min(axis=0) - room, points.max(axis=0) + room, SIDE).T
    )
    grid = np.column_stack([across.ravel(), up.ravel()])
    grid = plane.inverse_transform(grid) if plane else grid
    regions = class_numbers(classes, machine.predict(grid), len(grid)).reshape(SIDE, SIDE)
    shades = ListedColormap(1 - 0.18 * (1 - colours))
    ax.pcolormesh(
        across, up, regions, cmap=shades, vmin=-0.5, vmax=len(classes) - 0.5, rasterized=True
    )
    if len(classes) == 2:
        f = machine.decision_function(grid).reshape(SIDE, SIDE)
        for level in (-1, 0, 1) if hasattr(machine, "classes_") else (0,):
            if f.min() < level < f.max():
                ax.contour(
                    across,
                    up,
                    f,
                    [level],
                    colors="k",
                    linewidths=1,
                    linestyles="--" if level else "-",
                )


def _draw_rows(
    ax: Axes, points: Floats, codes: Indices, is_support: Any, colours: Floats, names: Any
) -> None:
    across, up = points.T
    marks = [
        ax.scatter(
            across[codes == code],
            up[codes == code],
            s=10,
            color=colour,
            linewidths=0,
            rasterized=True,
        )
        for code, colour in enumerate(colours)
    ]
    rings = ax.scatter(
        across[is_support],
        up[is_support],
        s=28,
        facecolors="none",
        edgecolors="k",
        linewidths=0.4,
        rasterized=True,
    )
    if len(marks) <= MOST_NAMES:
        # A legend hides a name that starts with an underscore.
        texts = [" " + plain(name) for name in (*names, "support vector")]
        ax.legend(
            [*marks, rings],
            texts,
            fontsize=8,
            loc="upper left",
            bbox_to_anchor=(1, 1),
            frameon=False,
        )
