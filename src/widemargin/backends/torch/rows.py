"""Training rows and their row cache on a PyTorch device, and prediction there."""

from typing import Any

import numpy as np
import torch

from widemargin.backends.local import LocalData
from widemargin.backends.remote import RemoteOperator, RemoteRows, RemoteSource
from widemargin.backends.torch.device import Device, TensorRows, refusing_a_full_device, to_numpy
from widemargin.core.arrays import Array, Floats, Indices, Matrix
from widemargin.data.rows import RowFormat
from widemargin.data.statistics import centre, first_duplicates
from widemargin.kernels.base import Kernel
from widemargin.kernels.precision import EvaluationPlan, Precision, RowNorms, prepare_rows
from widemargin.operators.base import Operator
from widemargin.operators.cache import CACHING_WORK, RowCache
from widemargin.operators.linear import LinearKernelOperator, linear_origin
from widemargin.operators.sources import KernelSource
from widemargin.prediction.decision import AnyKernel, DecisionFunction
from widemargin.prediction.expansion import Expansion

# The row cache may take this share of the device's free memory.
DEVICE_CACHE_SHARE = 0.5
DENSE = RowFormat(sparse=False)


class DeviceData(LocalData):
    """A local X whose kernel values come from a device. `memory` caps the row cache there."""

    def __init__(self, X: Matrix, device: str, memory: int, threads: int) -> None:
        super().__init__(X, threads)
        self._device_rows = DeviceRows(X, Device(device), memory, threads)

    def kernel_source(self, kernel: AnyKernel) -> KernelSource:
        assert isinstance(kernel, Kernel)
        return RemoteSource(self._device_rows, kernel)


class DeviceRows(RemoteRows):
    """Dense rows, copied to the device once for each precision that is used."""

    sparse = False

    def __init__(self, X: Matrix, device: Device, memory: int, threads: int) -> None:
        device.refuse_too_large(*X.shape)
        self.device, self.memory, self._threads = device, memory, threads
        self._rows = DENSE.rows(X, threads)
        self.centre = centre(self._rows)
        self.lowest_precision = Precision.SINGLE if device.has_true_float32() else Precision.DOUBLE
        self._copies: dict[Any, tuple[RowNorms, TensorRows]] = {}

    def first_duplicates(self) -> Indices:
        return first_duplicates(self._rows, self._threads)

    def linear_origin(self) -> Floats:
        return linear_origin(self._rows, self._threads)

    def origin_products(self, origin: Floats) -> Floats:
        return LinearKernelOperator.on(self._rows, origin, self._threads).origin_products()

    def norms(self, plan: EvaluationPlan) -> RowNorms:
        return self._copy_for(plan)[0]

    def tensors(self, plan: EvaluationPlan) -> TensorRows:
        return self._copy_for(plan)[1]

    def block(self, plan: EvaluationPlan, rows: Indices, columns: Indices) -> Array:
        everything, tensor = self.tensors(plan), self.device.tensor
        column_rows = everything[tensor(columns)]
        batches = self.device.batches(len(rows), len(columns))
        blocks = (everything[tensor(rows[some])].kernel_block(column_rows) for some in batches)
        return np.concatenate([to_numpy(block) for block in blocks])

    def products(
        self, plan: EvaluationPlan, rows: Indices, columns: Indices, weights: Floats
    ) -> Floats:
        everything, tensor = self.tensors(plan), self.device.tensor
        column_rows = everything[tensor(columns)]
        return self.device.products(everything, tensor(rows), column_rows, tensor(weights))

    def with_row_cache(self, operator: RemoteOperator) -> Operator:
        is_wide = self._rows.n_features > CACHING_WORK
        return DeviceRowCache(operator, self) if is_wide else operator

    def _copy_for(self, plan: EvaluationPlan) -> tuple[RowNorms, TensorRows]:
        if (key := plan.key) not in self._copies:
            prepared = plan.prepare(self._rows, self._threads)
            norms = RowNorms(plan, prepared.norms, prepared.sensitivity)
            self._copies[key] = norms, self.device.tensor_rows(prepared)
        return self._copies[key]


class DeviceRowCache(RowCache):
    """The row cache in the device's memory.

    Device memory is really taken when it is allocated. So that happens at the first `focus`, which
    shows that a solver works on this operator, and not on a restriction of it.
    """

    def __init__(self, inner: RemoteOperator, rows: DeviceRows) -> None:
        self._remote_operator, self._rows, self._device = inner, rows, rows.device
        self._tensors = rows.tensors(inner.plan)
        self._memory, self._awaits_memory = self._tensors.rows.new_empty(0), True
        super().__init__(inner)

    def focus(self, rows: Indices) -> None:
        if self._awaits_memory:
            n_bytes = min(self._rows.memory, int(DEVICE_CACHE_SHARE * self._device.free_memory()))
            n_values = min(self.size**2, n_bytes // self._memory.element_size())
            self._memory = self._memory.new_empty(n_values)
            self._awaits_memory = self._has_filled = False
            self._reset(np.arange(self.size))
        super().focus(rows)

    def matmat(self, rows: Indices, columns: Indices, weights: Floats) -> Floats:
        return self._inner.matmat(rows, columns, weights)

    def _lay_out(self, row_length: int) -> int:
        n_slots = len(self._memory) // row_length
        self._cached = self._memory[: n_slots * row_length].view(n_slots, row_length)
        return n_slots

    def _store(self, first_slot: int, columns: Indices) -> None:
        chosen, tensor = self._remote_operator.chosen, self._device.tensor
        new_rows, span = self._tensors[tensor(chosen[columns])], tensor(chosen[self._span])
        slots = slice(first_slot, first_slot + len(columns))
        for some in self._device.batches(len(span), len(columns) + new_rows.rows.shape[1]):
            self._cached[slots, some] = new_rows.kernel_block(self._tensors[span[some]])

    def _weighted_sum(self, slots: Indices, weights: Floats, positions: Indices) -> Floats:
        tensor = self._device.tensor
        columns = tensor(positions)
        sums = torch.zeros(len(positions), dtype=torch.float64, device=columns.device)
        for some in self._device.batches(len(slots), len(positions)):
            cached = self._cached[tensor(slots[some])[:, None], columns]
            sums += tensor(weights[some]) @ cached.double()
        return to_numpy(sums)

    def _hand_over_memory(self, inner: Operator) -> RowCache:
        assert isinstance(inner, RemoteOperator)
        self._memory, self._awaits_memory = self._memory.new_empty(0), False
        return DeviceRowCache(inner, self._rows)


class DeviceExpansion(Expansion):
    """Prediction on the device. It is always in float64, so no row needs a second pass."""

    @refusing_a_full_device()
    def __init__(self, kernel: Kernel, decision: DecisionFunction, device: str) -> None:
        super().__init__(np.array(decision.intercepts))
        n_vectors, n_features = decision.vectors.shape
        self._device = Device(device)
        self._device.refuse_too_large(n_vectors, n_features + len(decision.intercepts))
        vectors = prepare_rows(kernel, DENSE.rows(decision.vectors), Precision.DOUBLE, threads=1)
        self._vectors = self._device.tensor_rows(vectors)
        self._dense_weights = self._device.tensor(decision.dense_weights())

    def _entries_per_row(self, X: Matrix) -> int:
        return int(X.shape[1])

    @refusing_a_full_device()
    def _values(self, X: Matrix, batch: slice, threads: int) -> Floats:
        device = self._device
        rows = device.tensor_rows(self._vectors.plan.prepare(DENSE.rows(X[batch]), threads))
        everything = device.tensor(np.arange(len(rows.rows)))
        products = device.products(rows, everything, self._vectors, self._dense_weights)
        return np.asarray(products + self._intercepts)
