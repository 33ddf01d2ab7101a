"""A regularisation path: one kernel SVM at several values of C or ν, each started from the last."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import scipy.sparse as sp
from sklearn.base import clone

from widemargin.backends.base import TrainingData
from widemargin.core.arrays import Array, Floats, Indices, union
from widemargin.estimators.base import SupportVectorMachine
from widemargin.kernels.evaluator import weight_matrix
from widemargin.prediction.voting import most_voted
from widemargin.prediction.weights import as_csc, weights_by_output
from widemargin.training.context import FitContext
from widemargin.training.model import KernelModel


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

    def predictions(self, X: Any) -> list[Array]:
        """What each model predicts. Where possible, they all share one pass over K."""
        estimator, n_models = self._estimator, len(self.models)
        if len(self.models[0].origin) or getattr(estimator, "break_ties", False):
            return [self.fitted(number).predict(X) for number in range(n_models)]
        support = union(self._data.shape[0], *(model.support for model in self.models))
        weights = sp.hstack([_weights_on(support, model) for model in self.models], "csc")
        weights.sort_indices()
        intercepts = np.concatenate([model.intercepts for model in self.models])
        joint = estimator._decision_function(
            self._data, support, weight_matrix(weights), intercepts, estimator.tol
        )
        by_batch = [
            [self._predictions_from(own) for own in np.hsplit(f, n_models)]
            for f in estimator._batches(X, joint)
        ]
        return [np.concatenate(batches) for batches in zip(*by_batch, strict=True)]

    def _predictions_from(self, f: Floats) -> Array:
        classes: Array | None = getattr(self._estimator, "classes_", None)
        return f[:, 0] if classes is None else classes[most_voted(f.copy(), len(classes))]


def _weights_on(support: Indices, model: KernelModel) -> Any:
    """The model's weights, with a row for each of `support`, an ascending superset of its own."""
    weights = as_csc(weights_by_output(model.dual_coef, model.n_support), len(model.support))
    rows = np.searchsorted(support, model.support)[weights.indices]
    return sp.csc_array((weights.data, rows, weights.indptr), (len(support), weights.shape[1]))
