"""Plots Shapley values: how far, and in which direction, each column moves the model."""

from typing import Any

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from scipy.stats import rankdata

from widemargin.app.report.plots import GREY, axes_or_new, plot_label
from widemargin.core.arrays import Array, Floats
from widemargin.core.public import public
from widemargin.explaining.shapley import ShapleyValues

MAX_PLOTTED_COLUMNS = 10
COLOURS = colormaps["coolwarm"].with_extremes(bad=GREY)
# Text with at most this share of distinct values is named on the plot, as categories.
MOST_DISTINCT_SHARE = 0.5


@public
def plot_effects(result: ShapleyValues, *, output: int = 0, ax: Axes | None = None) -> Axes:
    """Plot the columns with the largest Shapley values, with a dot for each row.

    A number's or a date's dot is red where it is high, and blue where it is low. Of categories, the
    two with the lowest and the highest mean effect are named. `output` chooses one of several.
    """
    ax = axes_or_new(ax)
    effects = result.values[:, :, output] if result.values.ndim == 3 else result.values
    columns = np.argsort(-np.abs(effects).mean(axis=0), kind="stable")[:MAX_PLOTTED_COLUMNS][::-1]
    jitter = np.random.default_rng(0).uniform(-0.18, 0.18, len(effects))
    ax.axvline(0, color="k", linewidth=0.6)
    for height, column in enumerate(columns):
        sizes = _as_numbers(result.data[:, column])
        if sizes is None:
            _name_categories(ax, result.data[:, column], effects[:, column], height)
        colours = GREY if sizes is None else COLOURS(_shares_below(sizes))
        ax.scatter(effects[:, column], height + jitter, s=9, color=colours, linewidths=0)
    ax.set_yticks(range(len(columns)), [plot_label(result.feature_names[at]) for at in columns])
    ax.set(xlabel="effect (Shapley value)", ylim=(-0.5, len(columns) - 0.3))
    ax.margins(x=0.1)
    bar = ax.figure.colorbar(ScalarMappable(cmap=COLOURS), ax=ax, label="the column's value")
    bar.set_ticks([0, 1], labels=["low", "high"])
    return ax


def _as_numbers(values: Array) -> Floats | None:
    """Numbers as they are, dates in their order, and None for any other text."""
    try:
        return values.astype(np.float64)
    except (TypeError, ValueError):
        pass
    try:
        dates = np.array([each if isinstance(each, str) else "NaT" for each in values], "M8[s]")
    except ValueError:
        return None
    return np.asarray((dates - np.datetime64(0, "s")) / np.timedelta64(1, "s"))


def _shares_below(values: Floats) -> Floats:
    """Ranks from 0 to 1, so that an outlier does not take up the whole colour scale."""
    ranks = rankdata(values, nan_policy="omit")
    lowest, highest = np.fmin.reduce(ranks), np.fmax.reduce(ranks)
    return np.asarray(
        (ranks - lowest) / (highest - lowest) if highest > lowest else 0 * ranks + 0.5
    )


def _name_categories(ax: Axes, values: Any, effects: Floats, height: int) -> None:
    texts = np.array([each if isinstance(each, str) else "missing" for each in values], object)
    names, codes = np.unique(texts, return_inverse=True)
    if len(names) > max(2, MOST_DISTINCT_SHARE * len(values)):
        return
    means = np.bincount(codes, effects) / np.bincount(codes)
    for at, side in {means.argmin(): "right", means.argmax(): "left"}.items():
        ax.text(means[at], height + 0.22, plot_label(names[at]), size=7, ha=side, va="bottom")
