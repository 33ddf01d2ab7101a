"""A score for a one-class model's kernel width, which needs no labels.

Evangelista, Embrechts and Szymanski, "Some properties of the Gaussian kernel for one class
learning", 2007. Under too wide a kernel all pairs of rows look alike, and under too narrow a one
none do. In between, the kernel values have the most variance for their mean.
"""

from typing import Any

import numpy as np

from widemargin.diagnostics.functions import kernel_block
from widemargin.diagnostics.models import final_step
from widemargin.estimators.outliers import NoveltyDetector
from widemargin.kernels.records import KERNELS
from widemargin.search.folds import Parameters
from widemargin.search.wrappers import innermost

# This is added to the mean, so that a kernel which links hardly any pairs cannot win.
LEAST_MEAN = 1e-3
# The pairs of so many rows are enough.
MOST_ROWS = 500
# Rows with a kernel value this close to 1 are copies, which say nothing of the width.
SAME_ROW = 1e-9


def kernel_contrast(estimator: Any, X: Any, y: Any = None, sample_weight: Any = None) -> float:
    """var(K) / (mean(K) + 0.001), over the pairs of different rows of X. y is ignored."""
    svm, X = final_step(estimator, X)
    refuse_other_choices(svm, [])
    rows = np.random.default_rng(0).permutation(X.shape[0])[:MOST_ROWS]
    weights = np.ones(len(rows)) if sample_weight is None else np.asarray(sample_weight)[rows]
    values = kernel_block(svm.kernel, svm.gamma_, 0, 0, SAME_ROW / 2)(X[rows], X[rows])[0]
    pair_weights = np.outer(weights, weights) * (values < 1 - SAME_ROW)
    if not pair_weights.any():
        return 0.0
    mean = np.average(values, weights=pair_weights)
    return float(np.average((values - mean) ** 2, weights=pair_weights) / (mean + LEAST_MEAN))


def lacks_a_score(estimator: Any) -> bool:
    return isinstance(innermost(estimator)[1], NoveltyDetector) and not hasattr(estimator, "score")


def refuse_other_choices(svm: Any, grid: list[Parameters]) -> None:
    """Raise unless the contrast can judge this SVM's kernel, and tell the grid's cells apart."""
    local = [name for name, record in KERNELS.items() if record().is_local]
    if not (isinstance(svm.kernel, str) and svm.kernel in local):
        raise ValueError(
            f"Without labels, a search can only choose gamma, for the kernels {', '.join(local)}. "
            f"This one is {svm.kernel!r}."
        )
    if len({value for cell in grid for name, value in cell.items() if name.endswith("nu")}) > 1:
        raise ValueError(
            "Without labels, a search cannot choose nu, which is the share of false alarms that "
            "you accept. Set it, and search gamma; or pass labels and a `scoring`."
        )
