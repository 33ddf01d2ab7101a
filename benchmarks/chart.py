"""The README's chart."""

import numpy as np


def draw_ratios(ratios, processor, path):
    """Bars of the fit and predict ratios, on a logarithmic scale that starts at parity."""
    from matplotlib.figure import Figure

    names = sorted(ratios, key=lambda name: ratios[name][0])
    figure = Figure(figsize=(8, 1.4 + 0.34 * len(names)), layout="constrained")
    ax = figure.subplots()
    for k, (label, colour) in enumerate([("fit", "#1f5fa8"), ("predict", "#9cc3e8")]):
        values = np.array([ratios[name][k] for name in names])
        places = np.arange(len(names)) + 0.2 - 0.4 * k
        bars = ax.barh(places, values - 1, 0.4, left=1, color=colour, label=label)
        ax.bar_label(bars, [f"{value:.1f}" for value in values], padding=3, fontsize=8)
    ax.set(xscale="log", yticks=range(len(names)), yticklabels=names)
    ax.xaxis.set_major_formatter("{x:g}")
    ax.set_xlabel(f"times as fast as the fastest sound peer, on {processor}")
    ax.spines[["top", "right"]].set_visible(False)
    ax.legend(loc="lower right", frameon=False)
    figure.savefig(path, dpi=110)
