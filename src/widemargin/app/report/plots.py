"""Matplotlib pictures. Each takes an optional `ax`, and returns the one that it drew on."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes

from widemargin.core.text import shortened
from widemargin.diagnostics.geometry import margins

BLUE, GREY, RED = "#1f5fa8", "#777777", "#c23b22"
MOST_POINTS, MOST_NAMES = 3000, 25


def axes(ax: Axes | None) -> Axes:
    if ax is None:
        from matplotlib import pyplot

        return pyplot.subplots(layout="constrained")[1]
    return ax


def plain(text: object) -> str:
    """Matplotlib would read what stands between two dollar signs as mathematics."""
    return shortened(text).replace("$", r"\$")


def some_rows(count: int) -> Any:
    return np.sort(np.random.default_rng(0).permutation(count)[:MOST_POINTS])


def plot_margins(model: Any, X: Any, y: Any, *, ax: Axes | None = None) -> Axes:
    """A histogram of y f(x): misclassified rows lie below 0, and the margin is at 1."""
    ax, values = axes(ax), margins(model, X, y).functional
    ax.hist(values[np.isfinite(values)], bins=50, color=BLUE)
    ax.axvline(0, color=RED, label="boundary")
    ax.axvline(1, color=GREY, linestyle="--", label="margin")
    ax.set(xlabel="functional margin, y f(x)", ylabel="rows")
    ax.legend(frameon=False)
    return ax


def plot_search(search: Any, *, ax: Axes | None = None) -> Axes:
    """A fitted search's best mean score at each C (or ν, or alpha) and gamma."""
    ax, results = axes(ax), search.cv_results_
    cells = [
        {name.rpartition("__")[2]: value for name, value in p.items()} for p in results["params"]
    ]
    names = [
        next((n for n in ("C", "nu", "alpha") if any(n in cell for cell in cells)), "C"),
        "gamma",
    ]
    levels = [
        sorted({cell.get(name, "") for cell in cells}, key=lambda v: (isinstance(v, str), v))
        for name in names
    ]
    key = f"mean_test_{search.refit}" if search.multimetric_ else "mean_test_score"
    places = [
        tuple(each.index(cell.get(name, "")) for name, each in zip(names, levels, strict=True))
        for cell in cells
    ]
    grid = np.full([len(each) for each in levels], np.nan)
    for at, score in zip(places, results[key], strict=True):
        grid[at] = np.fmax(grid[at], score)
    # Hopeless cells would take up the whole scale.
    image = ax.imshow(grid, origin="lower", aspect="auto", vmin=np.nanquantile(grid, 0.25))
    ax.figure.colorbar(image, ax=ax, label="mean score", extend="min")
    row, column = places[search.best_index_]
    ax.plot(column, row, "*", color=RED, markersize=14)
    texts = [[plain(v) if isinstance(v, str) else f"{v:.3g}" for v in each] for each in levels]
    ax.set_yticks(range(len(texts[0])), texts[0])
    ax.set_xticks(range(len(texts[1])), texts[1], rotation=45, ha="right")
    ax.set(ylabel=names[0], xlabel=names[1] * any(texts[1]))
    return ax


def plot_confusion(
    y: Any, predictions: Any, *, labels: Sequence[Any] | None = None, ax: Axes | None = None
) -> Axes:
    """How often each class was taken for each. With `labels`, the others hold positions in it."""
    ax, both = axes(ax), np.array([y, predictions])
    if labels is None:
        classes, both = np.unique(both, return_inverse=True)
        labels = classes.tolist()
    counts = np.zeros((len(labels), len(labels)), np.intp)
    np.add.at(counts, tuple(both.reshape(2, -1)), 1)
    ax.imshow(counts, cmap=colormaps["Blues"])
    if len(labels) <= MOST_NAMES:
        ax.set_yticks(range(len(labels)), list(map(plain, labels)))
        ax.set_xticks(range(len(labels)), list(map(plain, labels)), rotation=45, ha="right")
        for row, column in np.argwhere(counts):
            shade = "white" if counts[row, column] > counts.max() / 2 else "black"
            ax.text(
                column, row, str(counts[row, column]), ha="center", va="center", color=shade, size=8
            )
    ax.set(xlabel="predicted", ylabel="true")
    return ax


def plot_residuals(y: Any, predictions: Any, *, ax: Axes | None = None) -> Axes:
    """The truth less the prediction, against the prediction."""
    ax, rows = axes(ax), some_rows(len(y))
    y, predictions = np.asarray(y)[rows], np.asarray(predictions)[rows]
    ax.scatter(
        predictions, y - predictions, s=8, color=BLUE, alpha=0.5, linewidths=0, rasterized=True
    )
    ax.axhline(0, color=GREY)
    ax.set(xlabel="predicted", ylabel="true less predicted")
    return ax


def plot_calibration(happened: Any, probabilities: Any, *, ax: Axes | None = None) -> Axes:
    """How often an event happened, against the probability that it was given, in ten bins."""
    ax = axes(ax)
    bins = np.unique(
        np.minimum(10 * np.asarray(probabilities), 9).astype(int), return_inverse=True
    )[1]
    counts = np.bincount(bins)
    shares, means = (np.bincount(bins, values) / counts for values in (happened, probabilities))
    ax.plot([0, 1], [0, 1], color=GREY, linestyle="--")
    ax.scatter(means, shares, s=4 + 300 * np.sqrt(counts / counts.sum()), color=BLUE)
    ax.set(xlabel="probability given", ylabel="share that happened")
    return ax


def plot_importance(importance: Mapping[str, float], *, ax: Axes | None = None) -> Axes:
    """Bars for the columns whose shuffling costs most, from a `Training`'s `importance`."""
    ax, names = axes(ax), sorted(importance, key=importance.__getitem__)[-MOST_NAMES:]
    ax.barh(range(len(names)), [importance[name] for name in names], color=BLUE)
    ax.set_yticks(range(len(names)), list(map(plain, names)))
    ax.set(xlabel="score lost when the column is shuffled")
    return ax
