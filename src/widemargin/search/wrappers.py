"""Reaches the estimator inside `Pipeline` and `TransformedTargetRegressor`, in any nesting."""

import copy
from types import SimpleNamespace
from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator, clone
from sklearn.compose import TransformedTargetRegressor
from sklearn.pipeline import Pipeline
from sklearn.preprocessing import (
    MaxAbsScaler,
    MinMaxScaler,
    Normalizer,
    RobustScaler,
    StandardScaler,
)
from sklearn.utils import get_tags

from widemargin.core.arrays import Array

SCALERS = MaxAbsScaler, MinMaxScaler, Normalizer, RobustScaler, StandardScaler
# The default of `transform_input` is None up to scikit-learn 1.9, and ("X_val",) from 1.10.
DEFAULT_TRANSFORM_INPUT = Pipeline([]).transform_input


def innermost(estimator: Any) -> tuple[str, Any]:
    """The prefix of the innermost estimator's parameters, such as "svc__", and that estimator.

    A subclass of a wrapper may behave differently, so it counts as the innermost itself.
    """
    if type(estimator) is Pipeline:
        name, inner = estimator.steps[-1]
    elif type(estimator) is TransformedTargetRegressor and estimator.regressor is not None:
        name, inner = "regressor", estimator.regressor
    else:
        return "", estimator
    prefix, inner = innermost(inner)
    return f"{name}__{prefix}", inner


def ignores_targets(estimator: Any) -> bool:
    """Whether the wrappers around the innermost estimator are known to learn from X alone."""
    if not innermost(estimator)[0]:
        return True
    if type(estimator) is not Pipeline:
        return False
    *steps, last = (step for _, step in estimator.steps)
    return all(type(step) in SCALERS for step in steps) and ignores_targets(last)


def through_shared_steps(fitted: list[Any], X: Any) -> tuple[list[Any], Any] | None:
    """The innermost of some fitted estimators, and X as they all would get it.

    None unless each is bare, or a pipeline with the very same steps before its last.
    """
    while all(type(each) is Pipeline for each in fitted):
        first, *others = ([id(step) for _, step in each.steps[:-1]] for each in fitted)
        if any(steps != first for steps in others):
            return None
        X, fitted = fitted[0][:-1].transform(X) if first else X, [each[-1] for each in fitted]
    return None if any(innermost(each)[0] for each in fitted) else (fitted, X)


class FittedPreprocessing:
    """The wrappers around an estimator, fitted on some rows without that estimator.

    `X`, `y` and `sample_weight` are what they would have fitted it on. But for a plain pipeline,
    the wrappers themselves do the work, so metadata routing and caching are theirs.
    """

    def __init__(self, estimator: Any, X: Any, y: Any, fit_params: dict[str, Any]) -> None:
        prefix, inner = innermost(estimator)
        if _is_plain_pipeline(estimator) and not fit_params:
            self._layers, self.y, self.sample_weight = [copy.copy(estimator)], y, None
            self._layers[0].steps, self.X = _fitted_steps(estimator.steps, X, y)
            return
        recorder = Recorder(inner)
        wrapper = clone(estimator).set_params(**{prefix[:-2]: recorder}) if prefix else recorder
        self._layers = [wrapper.fit(X, y, **fit_params)]
        while not isinstance(layer := self._layers[-1], Recorder):
            self._layers.append(layer[-1] if isinstance(layer, Pipeline) else layer.regressor_)
        self.X, self.y, self.sample_weight = self._layers.pop().seen_

    def transform(self, X: Any) -> Any:
        """X as the innermost estimator would get it."""
        for layer in self._layers:
            for _, step in layer.steps[:-1] if isinstance(layer, Pipeline) else ():
                X = X if step is None or isinstance(step, str) else step.transform(X)
        return X

    def inverse_transform_targets(self, predictions: Array) -> Array:
        """What the wrappers make of the innermost estimator's predictions: units and shape."""
        for layer in map(copy.copy, reversed(self._layers)):
            if not isinstance(layer, Pipeline):
                layer.regressor_ = SimpleNamespace(predict=lambda given: given)
                predictions = np.asarray(layer.predict(predictions))
        return predictions

    def around(self, fitted: Any) -> Any:
        """The whole estimator, as if it had been fitted with this one inside."""
        for layer in map(copy.copy, reversed(self._layers)):
            if isinstance(layer, Pipeline):
                layer.steps = [*layer.steps[:-1], (layer.steps[-1][0], fitted)]
            else:
                layer.regressor = layer.regressor_ = fitted
            fitted = layer
        return fitted


def _is_plain_pipeline(estimator: Any) -> bool:
    """Whether it only scales and then fits. Its own `fit` takes several times as long as that."""
    return (
        type(estimator) is Pipeline
        and not (estimator.memory or estimator.verbose)
        and estimator.transform_input == DEFAULT_TRANSFORM_INPUT
        and not innermost(estimator.steps[-1][1])[0]
        and all(type(step) in SCALERS for _, step in estimator.steps[:-1])
        and len({name for name, _ in estimator.steps if "__" not in name}) == len(estimator)
    )


def _fitted_steps(steps: list[tuple[str, Any]], X: Any, y: Any) -> tuple[list[Any], Any]:
    """The steps with all but the last fitted, and what those make of X."""
    fitted = [(name, clone(step)) for name, step in steps[:-1]]
    for _, step in fitted:
        X = step.fit_transform(X, y)
    return [*fitted, steps[-1]], X


class Recorder(BaseEstimator):  # type: ignore[misc]
    """Stands in for an estimator, and keeps what it would have been fitted on."""

    def __init__(self, estimator: Any) -> None:
        self.estimator = estimator

    def __sklearn_clone__(self) -> "Recorder":
        """It never changes `estimator`, so that needs no copy."""
        return type(self)(self.estimator)

    def __sklearn_tags__(self) -> Any:
        return get_tags(self.estimator)

    def get_metadata_routing(self) -> Any:
        return self.estimator.get_metadata_routing()

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        self.seen_ = X, y, sample_weight
        return self

    def predict(self, X: Any) -> None:
        """`TransformedTargetRegressor` insists on this method, and never calls it in `fit`."""
        raise NotImplementedError
