"""The report's plots, but for the boundary. Each takes an optional `ax`, and returns its Axes."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from sklearn.metrics import (
    ConfusionMatrixDisplay,
    PredictionErrorDisplay,
    auc,
    average_precision_score,
    precision_recall_curve,
    roc_curve,
)

from widemargin.core.public import public
from widemargin.core.text import shortened
from widemargin.diagnostics.geometry import margins

BLUE, GREY, RED = "#1f5fa8", "#777777", "#c23b22"
MAX_PLOT_POINTS, MAX_PLOTTED_INTERVALS = 3000, 300
# More names than this would overlap on an axis or in a legend.
MAX_PLOT_LABELS = 25


def axes_or_new(ax: Axes | None) -> Axes:
    if ax is None:
        from matplotlib import pyplot

        return pyplot.subplots(layout="constrained")[1]
    return ax


def plot_label(text: object) -> str:
    """Shorten a user's text, and escape dollar signs, which Matplotlib reads as mathematics."""
    return shortened(text).replace("$", r"\$")


def sample_rows(n_samples: int) -> Any:
    """Return the sorted indices of a fixed random sample of at most MAX_PLOT_POINTS rows."""
    return np.sort(np.random.default_rng(0).permutation(n_samples)[:MAX_PLOT_POINTS])


@public
def plot_margins(model: Any, X: Any, y: Any, *, ax: Axes | None = None) -> Axes:
    """Plot a histogram of y f(x). Misclassified rows lie below 0, and the margin is at 1."""
    ax = axes_or_new(ax)
    values = margins(model, X, y).functional
    ax.hist(values[np.isfinite(values)], bins=50, color=BLUE)
    ax.axvline(0, color=RED, label="boundary")
    ax.axvline(1, color=GREY, linestyle="--", label="margin")
    ax.set(xlabel="functional margin, y f(x)", ylabel="rows")
    ax.legend(frameon=False)
    return ax


@public
def plot_search(search: Any, *, ax: Axes | None = None) -> Axes:
    """Plot a heat map of a fitted search's mean score, over C (or ν, or alpha) and gamma.

    If only one of the two varies, it is a curve, with the standard deviation over the folds. Where
    other parameters vary too, each point shows the best of their scores.
    """
    ax = axes_or_new(ax)
    results = search.cv_results_
    candidates = [
        {name.rpartition("__")[2]: value for name, value in parameters.items()}
        for parameters in results["params"]
    ]
    penalty = next((n for n in ("C", "nu", "alpha") if any(n in each for each in candidates)), "C")
    rows, row_labels = _grid_axis(candidates, penalty)
    columns, column_labels = _grid_axis(candidates, "gamma")
    key = f"mean_test_{search.refit}" if search.multimetric_ else "mean_test_score"
    if 1 in (len(row_labels), len(column_labels)):
        name = penalty if len(column_labels) == 1 else "gamma"
        _draw_score_curve(ax, [each.get(name, "") for each in candidates], search, key)
        ax.set(xlabel=name, ylabel="mean score")
        return ax
    grid = np.full((len(row_labels), len(column_labels)), np.nan)
    np.fmax.at(grid, (rows, columns), results[key])
    # The worst cells would take up the whole colour scale.
    image = ax.imshow(grid, origin="lower", aspect="auto", vmin=np.nanquantile(grid, 0.25))
    ax.figure.colorbar(image, ax=ax, label="mean score", extend="min")
    ax.plot(columns[search.best_index_], rows[search.best_index_], "*", color=RED, markersize=14)
    ax.set_yticks(range(len(row_labels)), row_labels)
    ax.set_xticks(range(len(column_labels)), column_labels, rotation=45, ha="right")
    ax.set(ylabel=penalty, xlabel="gamma")
    return ax


def _draw_score_curve(ax: Axes, values: list[Any], search: Any, key: str) -> None:
    """`values` has each candidate's parameter, and `key` names the mean scores in `cv_results_`."""
    means, spreads = (search.cv_results_[key.replace("mean", each, 1)] for each in ("mean", "std"))
    levels, labels = _grid_axis([{"": value} for value in values], "")
    order = np.lexsort([-np.nan_to_num(means, nan=-np.inf), levels])
    best = order[np.unique(np.array(levels)[order], return_index=True)[1]]
    is_numeric = all(not isinstance(value, str) and 0 < value < np.inf for value in values)
    x = np.array(values if is_numeric else levels)
    ax.plot(x[best], means[best], "o-", color=BLUE, markersize=4)
    ax.fill_between(x[best], *(means + [[-1], [1]] * spreads)[:, best], color=BLUE, alpha=0.15)
    ax.plot(x[search.best_index_], means[search.best_index_], "*", color=RED, markersize=14)
    if is_numeric:
        ax.set_xscale("log")
    else:
        ax.set_xticks(range(len(labels)), labels)


def _grid_axis(candidates: list[dict[str, Any]], name: str) -> tuple[list[int], list[str]]:
    """Return each candidate's position along one parameter's axis, and the axis's tick labels."""
    values = [candidate.get(name, "") for candidate in candidates]
    levels = sorted(set(values), key=lambda value: (isinstance(value, str), value))
    labels = [plot_label(level) if isinstance(level, str) else f"{level:.3g}" for level in levels]
    return [levels.index(value) for value in values], labels


@public
def plot_confusion(
    y: Any, predictions: Any, *, labels: Sequence[Any] | None = None, ax: Axes | None = None
) -> Axes:
    """Plot the confusion matrix. If `labels` is given, y and `predictions` are indices into it."""
    ax = axes_or_new(ax)
    codes = np.array([y, predictions])
    if labels is None:
        classes, codes = np.unique(codes, return_inverse=True)
        labels = classes.tolist()
    counts = np.zeros((len(labels), len(labels)), np.intp)
    np.add.at(counts, tuple(codes.reshape(2, -1)), 1)
    if len(labels) <= MAX_PLOT_LABELS:
        display = ConfusionMatrixDisplay(counts, display_labels=list(map(plot_label, labels)))
        display.plot(ax=ax, cmap="Blues", colorbar=False, values_format="d", text_kw={"size": 8})
        for tick in ax.get_xticklabels():
            tick.set(rotation=45, ha="right")
    else:  # the display would label every class
        ax.imshow(counts, cmap="Blues")
    ax.set(xlabel="predicted", ylabel="true")
    return ax


@public
def plot_residuals(y: Any, predictions: Any, *, ax: Axes | None = None) -> Axes:
    """Plot the residuals, y - prediction, against the predictions, for a sample of the rows."""
    ax = axes_or_new(ax)
    rows = sample_rows(len(y))
    style = {"s": 8, "color": BLUE, "alpha": 0.5, "linewidths": 0, "rasterized": True}
    display = PredictionErrorDisplay(
        y_true=np.asarray(y)[rows], y_pred=np.asarray(predictions)[rows]
    )
    display.plot(ax, scatter_kwargs=style)
    return ax


@public
def plot_calibration(happened: Any, probabilities: Any, *, ax: Axes | None = None) -> Axes:
    """Plot how often an event happened against its predicted probability, in ten bins.

    Each dot's size shows the rows in its bin. scikit-learn's `CalibrationDisplay` has no such
    counts, so there a bin of one row looks as certain as any other.
    """
    ax = axes_or_new(ax)
    tenths = np.minimum(10 * np.asarray(probabilities), 9).astype(int)
    bins = np.unique(tenths, return_inverse=True)[1]
    counts = np.bincount(bins)
    observed = np.bincount(bins, happened) / counts
    predicted = np.bincount(bins, probabilities) / counts
    ax.plot([0, 1], [0, 1], color=GREY, linestyle="--")
    ax.scatter(predicted, observed, s=4 + 300 * np.sqrt(counts / counts.sum()), color=BLUE)
    ax.set(xlabel="predicted probability", ylabel="observed frequency")
    return ax


def draw_intervals(y: Any, predictions: Any, bounds: Any, *, ax: Axes) -> None:
    """Draw each row's target and its interval, over its prediction."""
    rows = np.random.default_rng(0).permutation(len(y))[:MAX_PLOTTED_INTERVALS]
    x, y, (lower, upper) = predictions[rows], y[rows], bounds[rows].T
    ax.vlines(x, lower, upper, color=BLUE, alpha=0.25, linewidth=1)
    ax.scatter(x, y, s=9, color=np.where((lower <= y) & (y <= upper), BLUE, RED), linewidths=0)
    ax.set(xlabel="prediction", ylabel="true value, and the interval")


def draw_roc_curve(y: Any, scores: Any, weights: Any, *, ax: Axes) -> None:
    """y is 0 or 1."""
    false_rates, true_rates, _ = roc_curve(y, scores, sample_weight=weights)
    ax.plot([0, 1], [0, 1], color=GREY, linestyle="--")
    ax.plot(false_rates, true_rates, color=BLUE, label=f"area {auc(false_rates, true_rates):.3f}")
    ax.set(xlabel="false positive rate", ylabel="true positive rate")
    ax.legend(frameon=False, loc="lower right")


def draw_precision_recall_curve(y: Any, scores: Any, weights: Any, *, ax: Axes) -> None:
    """y is 0 or 1."""
    precisions, recalls, _ = precision_recall_curve(y, scores, sample_weight=weights)
    label = f"average precision {average_precision_score(y, scores, sample_weight=weights):.3f}"
    ax.axhline(np.average(y, weights=weights), color=GREY, linestyle="--")
    ax.plot(recalls, precisions, color=BLUE, drawstyle="steps-post", label=label)
    ax.set(xlabel="recall", ylabel="precision", ylim=(-0.02, 1.02))
    ax.legend(frameon=False, loc="lower left")


@public
def plot_importance(importance: Mapping[str, float], *, ax: Axes | None = None) -> Axes:
    """Plot a bar for each of the most important columns, from a `Training`'s `importance`."""
    ax = axes_or_new(ax)
    names = sorted(importance, key=importance.__getitem__)[-MAX_PLOT_LABELS:]
    ax.barh(range(len(names)), [importance[name] for name in names], color=BLUE)
    ax.set_yticks(range(len(names)), list(map(plot_label, names)))
    ax.set(xlabel="score lost when the column is shuffled")
    return ax
