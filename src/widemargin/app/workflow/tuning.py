"""What `--tune` compares: a grid for the model, one for a linear rival, and other class weights."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from sklearn.base import clone

from widemargin.app.workflow.metrics import METRICS
from widemargin.search.searchcv import SearchCV


class Choices(NamedTuple):
    """What tuning may change.

    Attributes
    ----------
    fixed : frozenset of str
        The parameters that the grids leave alone.
    rival : estimator or None
        A linear model, to weigh against the plan's own.
    class_weight : bool
        Whether to try balanced class weights where the estimator has none, and the reverse.
    """

    fixed: frozenset[str] = frozenset()
    rival: Any = None
    class_weight: bool = False


class Tuning(NamedTuple):
    """The unfitted estimator that won, with its parameters; its search; and a note on the rest."""

    estimator: Any
    search: SearchCV
    notes: list[str]


def tuned(
    estimator: Any, choices: Choices, metric: str, search: Callable[[Any, frozenset[str]], SearchCV]
) -> Tuning:
    """`search` runs an estimator's grid without some parameters, always on the same folds.

    Class weights hardly move the best gamma. So the other weights are tried only on the better
    model, and only along C or ν, which adds a fraction of a grid where a second would double it.
    """

    def best_of(estimator: Any, fixed: frozenset[str]) -> Tuning:
        found = search(estimator, fixed)
        best = {name.rpartition("__")[2]: value for name, value in found.best_params_.items()}
        return Tuning(clone(estimator).set_params(**best), found, [])

    def score(candidate: Tuning) -> float:
        return float(np.nan_to_num(candidate.search.best_score_, nan=-np.inf))

    models = [estimator] if choices.rival is None else [estimator, choices.rival]
    candidates = [best_of(model, choices.fixed) for model in models]
    if choices.class_weight:
        other = clone(max(candidates, key=score).estimator)
        other.set_params(class_weight=None if other.class_weight else "balanced")
        candidates.append(best_of(other, choices.fixed | {"gamma"}))
    candidates.sort(key=score, reverse=True)  # of equal scores, the first stays first
    scores = "; ".join(
        f"{_name(each.estimator)}, {METRICS[metric].sign * each.search.best_score_:.4g}"
        for each in candidates
    )
    note = (
        f"Tuning chose the first of these, by {METRICS[metric].title} on its own folds: {scores}."
    )
    return candidates[0]._replace(notes=[note] if len(candidates) > 1 else [])


def _name(estimator: Any) -> str:
    kernel = getattr(estimator, "kernel", "linear")
    name = f"the {kernel} model" if isinstance(kernel, str) else "the model"
    return f"{name} with class weights" if getattr(estimator, "class_weight", None) else name
