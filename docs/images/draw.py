"""Draws the pictures of theory.md into this folder: `python docs/images/draw.py`."""

import warnings
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure
from sklearn.datasets import make_blobs, make_circles

import widemargin as wm

BLUE, ORANGE = "#1f5fa8", "#d9772b"
X, LABELS = make_blobs(40, centers=[(-2, -1), (2, 1)], cluster_std=0.8, random_state=1)


def scatter(ax, rows, labels, title):
    ax.scatter(*rows.T, c=np.where(labels, ORANGE, BLUE), s=16, zorder=3)
    ax.set(title=title, aspect="equal", xticks=[], yticks=[])
    ax.margins(0.12)
    ax.set(xlim=ax.get_xlim(), ylim=ax.get_ylim())


def boundary(ax, model, colour="black", with_margins=True):
    xs, ys = np.meshgrid(np.linspace(*ax.get_xlim(), 200), np.linspace(*ax.get_ylim(), 200))
    f = model.decision_function(np.column_stack([xs.ravel(), ys.ravel()])).reshape(xs.shape)
    ax.contour(xs, ys, f, [0], colors=colour)
    if with_margins:
        ax.contour(xs, ys, f, [-1, 1], colors=colour, linestyles="dashed", linewidths=0.7)
        ax.scatter(*model.support_vectors_.T, s=90, facecolors="none", edgecolors=colour)


def margins(left, right):
    w, b = np.array([1.0, -0.3]), 0.1
    scatter(left, X, LABELS, "Any boundary: each row's geometric margin")
    left.axline(-b * w / (w @ w), slope=-w[0] / w[1], color="black")
    feet = X - np.outer(wm.distance((w, b), X), w / np.linalg.norm(w))
    left.plot(*np.stack([X, feet]).transpose(2, 0, 1), color="grey", linewidth=0.4)
    scatter(right, X, LABELS, "The widest margin, and its support vectors")
    boundary(right, wm.SVC(kernel="linear", C=np.inf).fit(X, LABELS))


def duality(ax):
    steps = range(1, 21)
    with warnings.catch_warnings(action="ignore"):  # each fit is stopped early on purpose
        ends = [wm.SVC(C=10, gamma=1, max_iter=n).fit(X, LABELS).certificate_ for n in steps]
    ax.plot(steps, [end.primal for end in ends], color=ORANGE, label="primal")
    ax.plot(steps, [end.dual for end in ends], color=BLUE, label="dual")
    ax.set(xlabel="solver steps", ylabel="objective", yscale="log", xticks=[1, 5, 10, 15, 20])
    ax.legend(frameon=False)


def kernels(left, right):
    rings, inner = make_circles(60, factor=0.4, noise=0.05, random_state=0)
    for ax, kernel, title in ((left, "poly", "(x·z)²"), (right, "rbf", "exp(−‖x − z‖²)")):
        scatter(ax, rings, inner, title)
        boundary(ax, wm.SVC(kernel=kernel, degree=2, gamma=1, C=np.inf).fit(rings, inner))


def outlier(left, right):
    rows, labels = np.vstack([X, [-2.5, 1.5]]), np.append(LABELS, 1)
    for ax, C in ((left, np.inf), (right, 0.02)):
        scatter(ax, rows, labels, f"C = {C:g}; grey is without the outlier")
        boundary(ax, wm.SVC(kernel="linear", C=C).fit(X, LABELS), "silver", with_margins=False)
        boundary(ax, wm.SVC(kernel="linear", C=C).fit(rows, labels))


if __name__ == "__main__":
    for draw, panels in ((margins, 2), (duality, 1), (kernels, 2), (outlier, 2)):
        figure = Figure(figsize=(4.5 * panels, 3.2), layout="constrained")
        draw(*figure.subplots(1, panels, squeeze=False)[0])
        figure.savefig(Path(__file__).with_name(f"{draw.__name__}.png"), dpi=90)
