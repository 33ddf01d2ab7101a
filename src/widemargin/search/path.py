"""One kernel machine at several values of C or ν, each solved from the last."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import scipy.sparse as sp

from widemargin.core.arrays import Array, Floats, union
from widemargin.estimators.base import SupportVectorMachine
from widemargin.prediction.decision import pair_weights
from widemargin.prediction.voting import most_voted
from widemargin.training.context import FitContext


class RegularisationPath:
    """Takes over an unfitted `machine`. `models` has the solution for each of `steps`."""

    def __init__(
        self,
        machine: SupportVectorMachine,
        data: tuple[Any, Any, Any],
        steps: Sequence[dict[str, Any]],
        context: FitContext,
    ) -> None:
        self._machine, self._steps = machine, steps
        self._X, self.models = machine._fit_path(*data, steps, context, earlier={})

    def fitted(self, number: int) -> SupportVectorMachine:
        machine = self._machine._with(self._steps[number])
        machine._keep(self._X, self.models[number])
        return machine

    def predictions(self, X: Any) -> list[Array]:
        """What each model predicts, from one pass over all their support vectors."""
        machine = self._machine._with({})
        if len(self.models[0].origin) or getattr(machine, "break_ties", False):
            return [self.fitted(number).predict(X) for number in range(len(self.models))]
        support = union(self._machine.shape_fit_[0], *(model.support for model in self.models))
        weights = sp.hstack([self._on_rows(support, k) for k in range(len(self.models))], "csc")
        weights.sort_indices()
        intercepts = np.concatenate([model.intercepts for model in self.models])
        machine._decision = machine._decision_on(self._X, support, weights, intercepts, machine.tol)
        machine.certificate_ = self.models[0].certificate
        parts = [list(map(self._read, np.hsplit(f, len(self.models)))) for f in machine._batches(X)]
        return [np.concatenate(batches) for batches in zip(*parts, strict=True)]

    def _on_rows(self, support: Array, number: int) -> Any:
        model = self.models[number]
        own, weights = model.support, pair_weights(model.coefficients, model.class_sizes)
        arrays = weights.data, np.searchsorted(support, own)[weights.indices], weights.indptr
        return sp.csc_array(arrays, (len(support), weights.shape[1]))

    def _read(self, f: Floats) -> Array:
        classes: Array | None = getattr(self._machine, "classes_", None)
        return f[:, 0] if classes is None else classes[most_voted(f.copy(), len(classes))]
