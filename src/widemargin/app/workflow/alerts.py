"""What `train` points out about a model that it has fitted. `metrics.py` judges a scored one."""

import numpy as np

from widemargin.app.workflow.dataset import Dataset
from widemargin.app.workflow.dependence import REPEATED_SHARE
from widemargin.app.workflow.metrics import Evaluation
from widemargin.app.workflow.model import TableModel
from widemargin.app.workflow.plan import TrainingPlan
from widemargin.core.arrays import Indices
from widemargin.core.text import listed

# A label that no row gets is worth a warning if this many rows have it.
FEWEST_MISSED_ROWS = 5
# Without held-out rows, this many training rows of each class show whether a model is constant.
PROBED_ROWS = 200
# Weights multiply C, so a mean weight beyond this factor of 1 is worth a warning.
USUAL_WEIGHT_FACTOR = 100


def unscored_alert(plan: TrainingPlan, model: TableModel) -> str | None:
    """Without a score, a model can still be seen to give every row the same answer."""
    data = plan.data
    if data.y is None:
        return None
    rows = np.random.default_rng(plan.seed).permutation(len(data.y))
    classes = plan.classes(rows)
    rows = np.concatenate([rows[classes == code][:PROBED_ROWS] for code in np.unique(classes)])
    if np.ptp(model.answers(data.X[rows]).predictions, axis=0).any():
        return None
    return (
        "The model is no better than a constant: it gives the same answer for each of the "
        f"{len(rows):,} training rows that it was tried on."
    )


def missed_label_warnings(evaluation: Evaluation | None) -> list[str]:
    missed = [
        row["label"]
        for row in (evaluation.classes if evaluation else [])
        if np.isnan(row["precision"]) and row["rows"] >= FEWEST_MISSED_ROWS
    ]
    return [f"The model never predicts {listed(missed)} for the scored rows."] if missed else []


def missed_target_warnings(evaluation: Evaluation | None) -> list[str]:
    """The mean R² of several targets can hide one that the model knows nothing about."""
    table = (evaluation and evaluation.targets) or []
    missed = [row["target"] for row in table if row["rmse"] >= row["baseline_rmse"]]
    if len(missed) in (0, len(table)):  # for all of them, there is the alert
        return []
    return [f"For {listed(missed)}, the model is no better than always giving the mean."]


def split_warnings(data: Dataset, ties: Indices | None) -> list[str]:
    """The dataset's warnings, less those of features whose values repeat only in copies of a row.

    Such a feature looks like a group, but the splits keep its rows together already.
    """
    messages = dict(data.warnings)
    if ties is None or not messages:
        return list(messages.values())
    originals = np.unique(ties, return_index=True)[1]
    for at, name in enumerate(data.names):
        if "--group" in messages.get(name, ""):
            sizes = np.unique(data.X[originals, at], return_counts=True)[1]
            if sizes[sizes > 1].sum() < REPEATED_SHARE * len(originals):
                del messages[name]
    return list(messages.values())


def weight_warnings(data: Dataset) -> list[str]:
    mean = 1.0 if data.weights is None else float(data.weights[data.weights > 0].mean())
    if 1 / USUAL_WEIGHT_FACTOR < mean < USUAL_WEIGHT_FACTOR:
        return []
    return [
        f"The weights multiply C, and their mean is {mean:.3g}. If only their ratios matter, "
        f"divide C by that, as in -C {1 / mean:.2g}."
    ]
