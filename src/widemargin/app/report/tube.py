"""Plots a regression with its tube, inside which an error costs nothing."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes

from widemargin.app.report.plots import BLUE, RED
from widemargin.core.arrays import Floats, Mask
from widemargin.diagnostics.functions import dense

CURVE_POINTS = 400


def draw_tube(ax: Axes, model: Any, X: Any, y: Floats, is_support: Mask, epsilon: float) -> None:
    """Over one feature, f is a curve. With more, y is drawn over f, so f is the diagonal."""
    has_curve = X.shape[1] == 1
    x = dense(X)[:, 0] if has_curve else _middle(model.predict(X))
    grid = np.linspace(x.min(), x.max(), CURVE_POINTS)
    curves = (model.predict(grid[:, None]) if has_curve else grid).reshape(CURVE_POINTS, -1)
    quantiles = getattr(model, "quantiles_", []) if has_curve else []
    names = [f"quantile {quantile:g}" for quantile in quantiles] or ["prediction"]
    ax.scatter(x, y, s=10, color=BLUE, linewidths=0, rasterized=True, label="row")
    if is_support.any():
        ring: dict[str, Any] = {"s": 28, "facecolors": "none", "edgecolors": "k", "linewidths": 0.4}
        ax.scatter(x[is_support], y[is_support], **ring, rasterized=True, label="support vector")
    for at, (f, name) in enumerate(zip(curves.T, names, strict=True)):
        colour = RED if len(names) == 1 else f"C{at + 1}"
        ax.plot(grid, f, color=colour, label=name)
        if epsilon:
            label = None if at else f"tube, ±{epsilon:.3g}"
            ax.fill_between(grid, f - epsilon, f + epsilon, color=colour, alpha=0.2, label=label)
    ax.set(xlabel="feature" if has_curve else "prediction", ylabel="target")
    ax.legend(fontsize=8, loc="upper left", bbox_to_anchor=(1, 1), frameon=False)


def _middle(predictions: Floats) -> Floats:
    """Of several quantiles, their median."""
    return np.asarray(np.median(predictions.reshape(len(predictions), -1), axis=1))


def tube_half_width(model: Any, X: Any, y: Floats) -> float:
    """ε; or 0 for least squares. A ν-SVR finds its own, at its nearest support vector."""
    if "nu" not in model.get_params():
        return float(getattr(model, "epsilon", 0.0))
    support = model.support_
    return float(np.abs(y[support] - model.predict(X[support])).min()) if len(support) else 0.0
