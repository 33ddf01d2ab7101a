"""The operator of a built-in kernel on rows that are on a cluster or a device."""

import copy
from abc import ABC, abstractmethod

import numpy as np

from widemargin.core.arrays import Array, Floats, Indices
from widemargin.core.lazy import cached_property
from widemargin.kernels.base import Kernel
from widemargin.kernels.evaluator import LINK_WORK
from widemargin.kernels.precision import NO_CENTRE, EvaluationPlan, Precision, RowNorms
from widemargin.operators.base import Operator, error_growth
from widemargin.operators.sources import KernelSource, refuse_overflow


class RemoteRows(ABC):
    """Rows that live elsewhere, and the kernel values between them under any `EvaluationPlan`.

    Attributes
    ----------
    sparse : bool
        Whether they are held as sparse rows.
    centre : array of shape (n_features,)
        A point amid them. Empty if they are sparse.
    """

    sparse: bool
    centre: Floats
    lowest_precision = Precision.SINGLE

    @abstractmethod
    def norms(self, plan: EvaluationPlan) -> RowNorms: ...

    @abstractmethod
    def block(self, plan: EvaluationPlan, rows: Indices, columns: Indices) -> Array:
        """K[rows, columns]."""

    @abstractmethod
    def products(
        self, plan: EvaluationPlan, rows: Indices, columns: Indices, weights: Floats
    ) -> Floats:
        """K[rows, columns] @ weights, for weights of shape (len(columns), n_outputs)."""

    @abstractmethod
    def linear_origin(self) -> Floats:
        """As `operators.linear.linear_origin`, for all the rows."""

    @abstractmethod
    def origin_products(self, origin: Floats) -> Floats:
        """(x - origin).origin for every row x."""

    @abstractmethod
    def first_duplicates(self) -> Indices:
        """As `KernelSource.first_duplicates`."""

    def with_row_cache(self, operator: "RemoteOperator") -> Operator:
        """The operator behind a row cache beside the rows, if the back end has one."""
        return operator


class RemoteOperator(Operator):
    """K on the `chosen` ones of the remote rows."""

    is_remote, thread_safe = True, False
    # Too little for a row cache on this side, which would have to fetch whole kernel rows.
    cost_per_value = LINK_WORK

    def __init__(self, remote: RemoteRows, plan: EvaluationPlan, chosen: Indices) -> None:
        self._remote, self.plan, self.chosen = remote, plan, chosen
        self._all_norms = remote.norms(plan)
        self.size, self.dtype = len(chosen), plan.precision.dtype
        self.definite = plan.kernel.is_definite
        if plan.kernel.is_linear:
            self.origin = plan.centre

    def norms(self) -> RowNorms:
        everything = self._all_norms
        return RowNorms(
            self.plan, everything.norms[self.chosen], everything.sensitivity[self.chosen]
        )

    def diagonal(self) -> Floats:
        return self.norms().diagonal()

    def origin_products(self) -> Floats:
        return self._remote.origin_products(self.origin)[self.chosen]

    def fill(self, block: Array, rows: Indices, columns: Indices) -> None:
        remote_rows = self.chosen[rows]
        remote_columns = remote_rows if columns is rows else self.chosen[columns]
        values = self._remote.block(self.plan, remote_rows, remote_columns)
        block[: len(rows), : len(columns)] = values

    def matvec(self, rows: Indices, columns: Indices, weights: Floats) -> Floats:
        return self.matmat(rows, columns, weights[:, None])[:, 0]

    def matmat(self, rows: Indices, columns: Indices, weights: Floats) -> Floats:
        if not (len(rows) and len(columns)):
            return np.zeros((len(rows), weights.shape[1]))
        return self._remote.products(self.plan, self.chosen[rows], self.chosen[columns], weights)

    def error(self, rows: Indices, columns: Indices, weights: Floats) -> Floats:
        """Twice the tiles' error, because another library sums and rounds in its own order."""
        growth = error_growth(self._all_norms.column_error(self.chosen[columns]) * weights)
        return 2 * self._all_norms.row_error(self.chosen[rows]) * growth

    def restrict(self, rows: Indices) -> Operator:
        restricted = copy.copy(self)
        restricted.chosen, restricted.size = self.chosen[rows], len(rows)
        return self._remote.with_row_cache(restricted)

    def at_higher_precision(self) -> "RemoteOperator | None":
        plan = self.plan.at_higher_precision()
        return RemoteOperator(self._remote, plan, self.chosen) if plan else None


class RemoteSource(KernelSource):
    """A built-in kernel on remote rows."""

    def __init__(self, remote: RemoteRows, kernel: Kernel) -> None:
        super().__init__(threads=1)
        self._remote, self._kernel = remote, kernel

    def first_duplicates(self, n_samples: int) -> Indices:
        return self._remote.first_duplicates()

    @cached_property
    def origin(self) -> Floats:
        return self._remote.linear_origin() if self._kernel.is_linear else NO_CENTRE

    def uncentred_operator(self, chosen: Indices) -> Operator:
        if not len(self.origin):
            return super().uncentred_operator(chosen)
        return self._centred_on(NO_CENTRE, chosen, Precision.DOUBLE)

    def centred_operator(self, chosen: Indices) -> Operator:
        return self.operator(chosen, Precision.DOUBLE)

    def _operator(self, chosen: Indices, lowest: Precision) -> Operator:
        centre = self._remote.centre if self._kernel.allows_centring else self.origin
        return self._centred_on(centre, chosen, lowest)

    def _centred_on(self, centre: Floats, chosen: Indices, lowest: Precision) -> Operator:
        remote, kernel = self._remote, self._kernel
        plan = EvaluationPlan(kernel, max(lowest, remote.lowest_precision), remote.sparse, centre)
        operator = RemoteOperator(remote, plan, chosen)
        while not operator.norms().has_useful_precision() and (
            more_precise := operator.at_higher_precision()
        ):
            operator = more_precise
        if not kernel.is_local:
            refuse_overflow(operator.norms().sensitivity, chosen)
        return remote.with_row_cache(operator)
