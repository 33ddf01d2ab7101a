"""A regularisation path: one kernel SVM at several values of C or ν, each started from the last."""

from collections.abc import Sequence
from typing import Any

from sklearn.base import clone

from widemargin.backends.base import TrainingData
from widemargin.estimators.svm import SupportVectorMachine
from widemargin.training.context import FitContext


class RegularisationPath:
    """Fits the path. `models` has the solution for each of `values`.

    `data` comes from the unfitted `estimator`, which is left with the attributes that all the
    models share, such as `classes_` and `gamma_`.
    """

    def __init__(
        self,
        estimator: SupportVectorMachine,
        data: TrainingData,
        y: Any,
        sample_weight: Any,
        values: Sequence[float],
        context: FitContext,
    ) -> None:
        self._estimator, self._data, self._values = estimator, data, values
        self.models = estimator._fit_path(data, y, sample_weight, values, context, earlier={})

    def fitted(self, number: int) -> Any:
        """An ordinary fitted estimator, for one value on the path."""
        estimator = clone(self._estimator)
        setattr(estimator, estimator._path_parameter, self._values[number])
        shared = {name: value for name, value in vars(self._estimator).items() if name[-1] == "_"}
        vars(estimator).update(shared)
        estimator._set_fitted_attributes(self._data, self.models[number])
        return estimator
