"""A built-in kernel on rows that a `Store` holds."""

import copy
from abc import ABC, abstractmethod

import numpy as np

from widemargin.core.arrays import Array, Floats, Indices
from widemargin.kernels.evaluator import LINK_WORK
from widemargin.kernels.precision import EvaluationPlan, Precision, RowNorms
from widemargin.kernels.records import Kernel
from widemargin.operators.base import Operator, error_growth
from widemargin.operators.computed import is_usable
from widemargin.operators.distributed import DistributedGradient
from widemargin.operators.sources import Source, refuse_overflow


class Store(ABC):
    """Rows that live elsewhere, and the kernel values between them in any `EvaluationPlan`."""

    # Whether its rows are held sparse, and a point amid them if not.
    sparse: bool
    centre: Floats
    lowest_precision = Precision.SINGLE

    @abstractmethod
    def sizes(self, plan: EvaluationPlan) -> RowNorms: ...

    @abstractmethod
    def block(self, plan: EvaluationPlan, rows: Indices, columns: Indices) -> Array: ...

    @abstractmethod
    def products(
        self, plan: EvaluationPlan, rows: Indices, columns: Indices, weights: Floats
    ) -> Floats:
        """K[rows, columns] @ weights, for a matrix of weights."""

    @abstractmethod
    def keeper(self, plan: EvaluationPlan, rows: Indices) -> DistributedGradient: ...

    @abstractmethod
    def first_duplicates(self, labels: Floats) -> Indices: ...


class RemoteOperator(Operator):
    """K on the store's `chosen` rows."""

    is_remote, thread_safe = True, False
    # Too little for a row cache on this side. A store has its own, where that pays.
    cost_per_value = LINK_WORK

    def __init__(self, store: Store, plan: EvaluationPlan, chosen: Indices) -> None:
        self._store, self._plan, self._chosen, self._sizes = store, plan, chosen, store.sizes(plan)
        self.size, self.dtype, self.definite = (
            len(chosen),
            plan.precision.dtype,
            plan.kernel.is_definite,
        )

    def _own(self, rows: Indices | slice) -> RowNorms:
        chosen = self._chosen[rows]
        return RowNorms(self._plan, self._sizes.norms[chosen], self._sizes.sensitivity[chosen])

    def diagonal(self) -> Floats:
        return self._own(slice(None)).diagonal()

    def fill(self, block: Array, rows: Indices, columns: Indices) -> None:
        own = self._chosen[rows]
        values = self._store.block(
            self._plan, own, own if columns is rows else self._chosen[columns]
        )
        block[: len(rows), : len(columns)] = values

    def matvec(self, rows: Indices, columns: Indices, weights: Floats) -> Floats:
        return self.matmat(rows, columns, weights[:, None])[:, 0]

    def matmat(self, rows: Indices, columns: Indices, weights: Floats) -> Floats:
        if not (len(rows) and len(columns)):
            return np.zeros((len(rows), weights.shape[1]))
        return self._store.products(self._plan, self._chosen[rows], self._chosen[columns], weights)

    def error(self, rows: Indices, columns: Indices, weights: Floats) -> Floats:
        """Twice the tiles', because another library sums and rounds in its own order."""
        growth = error_growth(self._sizes.column_error(self._chosen[columns]) * weights)
        return 2 * self._sizes.row_error(self._chosen[rows]) * growth

    def restrict(self, rows: Indices) -> "RemoteOperator":
        part = copy.copy(self)
        part._chosen, part.size = self._chosen[rows], len(rows)
        return part

    def at_higher_precision(self) -> "RemoteOperator | None":
        plan = self._plan.at_higher_precision()
        return RemoteOperator(self._store, plan, self._chosen) if plan else None

    def keeper(self, rows: Indices) -> DistributedGradient:
        return self._store.keeper(self._plan, self._chosen[rows])


class RemoteSource(Source):
    def __init__(self, store: Store, kernel: Kernel) -> None:
        super().__init__(threads=1)
        self._store, self._kernel = store, kernel

    def first_duplicates(self, labels: Floats) -> Indices:
        return self._store.first_duplicates(labels)

    def _operator(self, chosen: Indices, small: bool) -> Operator:
        store, kernel = self._store, self._kernel
        lowest = Precision.DOUBLE if small else store.lowest_precision
        plan = EvaluationPlan(
            kernel, lowest, store.sparse, store.centre if kernel.is_distance else np.empty(0)
        )
        operator = RemoteOperator(store, plan, chosen)
        while not is_usable(operator._own(slice(None))) and (
            more_precise := operator.at_higher_precision()
        ):
            operator = more_precise
        if not kernel.is_distance:
            refuse_overflow(operator._own(slice(None)).sensitivity, chosen)
        return operator
