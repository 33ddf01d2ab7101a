"""Kernel values in PyTorch, on a GPU or on its CPU build."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import scipy.sparse as sp
import torch

from widemargin.backends.dask.gradient import PartitionGradient, Place
from widemargin.backends.operator import Store
from widemargin.core.arrays import MEGABYTE, Array, Floats, Indices, Matrix
from widemargin.core.errors import TooLargeError
from widemargin.core.resources import total_memory
from widemargin.data.rows import RowFormat
from widemargin.data.statistics import centre, first_duplicates
from widemargin.kernels.precision import EvaluationPlan, Precision, PreparedRows, RowNorms
from widemargin.kernels.records import Kernel, Link, Measure
from widemargin.operators.cache import KEEPING_WORK
from widemargin.operators.computed import usable_points
from widemargin.operators.distributed import (
    BoundStatus,
    Candidates,
    DistributedGradient,
    Gradient,
    Move,
)
from widemargin.prediction.expansion import Expansion

# A block, with its float64 copy and temporaries, takes at most this many bytes for each value, and
# this share of the free memory. On a processor, blocks should stay in its cache.
BYTES_PER_VALUE, BLOCK_SHARE = 32, 0.25
MOST_VALUES = {"cuda": 2**27, "cpu": 2**20}
# The rows in two precisions, and the row cache, may each take this share of the free memory.
ROWS_SHARE, CACHE_SHARE = 0.8, 0.5


class Device:
    """`name` is "cuda", "cuda:N" or "torch-cpu"."""

    def __init__(self, name: str) -> None:
        self.own = torch.device(name.removeprefix("torch-"))
        if self.own.type == "cuda" and (self.own.index or 0) >= torch.cuda.device_count():
            raise ValueError(
                f"device={name!r}, and PyTorch sees {torch.cuda.device_count()} CUDA devices. "
                "Install a CUDA build of PyTorch and its driver, or pass device=None."
            )

    def free_memory(self) -> int:
        if self.own.type != "cuda":
            return total_memory() // 2
        unused = torch.cuda.memory_reserved(self.own) - torch.cuda.memory_allocated(self.own)
        return int(torch.cuda.mem_get_info(self.own)[0] + unused)

    def put(self, array: Array) -> torch.Tensor:
        return torch.from_numpy(np.require(array, requirements=["C", "W"])).to(self.own)

    def has_true_float32(self) -> bool:
        """False where the program has let products round to TF32 or bfloat16."""
        square = torch.full((256, 256), 1 + 2.0**-20, dtype=torch.float32, device=self.own)
        return bool((square @ torch.eye(256, dtype=torch.float32, device=self.own) == square).all())

    def refuse_too_large(self, n_samples: int, n_features: int) -> None:
        needed, free = 12 * n_samples * n_features, self.free_memory()
        if needed > ROWS_SHARE * free:
            raise TooLargeError(
                f"On the device, {n_samples:,} dense rows of {n_features:,} features take "
                f"{needed / MEGABYTE:,.0f} MB, and {free / MEGABYTE:,.0f} MB are free. "
                "Pass device=None."
            )

    def placed(self, points: PreparedRows) -> "Placed":
        n_samples, n_features = points.rows.shape
        rows = self.put(points.rows.values[: n_samples * n_features].reshape(n_samples, n_features))
        return Placed(points.plan, rows, self.put(points.norms).to(rows.dtype))

    def spans(self, n_samples: int, n_features: int) -> Iterator[slice]:
        """Runs of rows whose blocks of this width fit."""
        values = min(
            int(BLOCK_SHARE * self.free_memory()) // BYTES_PER_VALUE, MOST_VALUES[self.own.type]
        )
        step = max(values // max(n_features, 1), 1)
        return (slice(first, first + step) for first in range(0, n_samples, step))


class Placed:
    """Centred and rounded rows on a device, with their norms."""

    def __init__(self, plan: EvaluationPlan, rows: torch.Tensor, norms: torch.Tensor) -> None:
        self.plan, self.rows, self.norms = plan, rows, norms

    def __getitem__(self, some: Any) -> "Placed":
        return Placed(self.plan, self.rows[some], self.norms[some])

    def against(self, other: "Placed") -> torch.Tensor:
        """K = link(scale * measure + offset)."""
        kernel = self.plan.kernel
        values = self._measures(other).mul_(kernel.scale).add_(kernel.offset)
        if kernel.link is Link.EXP:
            return values.exp_()
        return values.tanh_() if kernel.link is Link.TANH else values.pow_(kernel.degree)

    def _measures(self, other: "Placed") -> torch.Tensor:
        measure = self.plan.kernel.measure
        if measure is Measure.DOT_PRODUCT:
            return self.rows @ other.rows.T
        if measure is Measure.ABSOLUTE_DISTANCE:
            return torch.cdist(self.rows, other.rows, p=1)
        if self.plan.expands:
            return (self.norms[:, None] + other.norms).addmm_(self.rows, other.rows.T, alpha=-2)
        return torch.cdist(
            self.rows, other.rows, compute_mode="donot_use_mm_for_euclid_dist"
        ).square_()


class DeviceStore(Store):
    """`memory` caps the row cache."""

    sparse = False

    def __init__(self, X: Matrix, device: Device, memory: int, threads: int) -> None:
        device.refuse_too_large(*X.shape)
        self.device, self._memory, self._threads = device, memory, threads
        self._rows = RowFormat(sparse=False).rows(X, threads)
        self.centre = centre(self._rows)
        self.lowest_precision = Precision.SINGLE if device.has_true_float32() else Precision.DOUBLE
        self._forms: dict[Any, tuple[RowNorms, Placed]] = {}
        self._place: _CachingPlace | None = None

    def _prepared(self, plan: EvaluationPlan) -> tuple[RowNorms, Placed]:
        if (key := (plan.kernel, plan.precision)) not in self._forms:
            points = plan.points(self._rows, self._threads)
            self._forms[key] = (
                RowNorms(plan, points.norms, points.sensitivity),
                self.device.placed(points),
            )
        return self._forms[key]

    def first_duplicates(self, labels: Floats) -> Indices:
        return first_duplicates(self._rows, labels, self._threads)

    def sizes(self, plan: EvaluationPlan) -> RowNorms:
        return self._prepared(plan)[0]

    def block(self, plan: EvaluationPlan, rows: Indices, columns: Indices) -> Array:
        placed, put = self._prepared(plan)[1], self.device.put
        others, spans = placed[put(columns)], self.device.spans(len(rows), len(columns))
        return np.concatenate([_on_host(placed[put(rows[span])].against(others)) for span in spans])

    def products(
        self, plan: EvaluationPlan, rows: Indices, columns: Indices, weights: Floats
    ) -> Floats:
        placed, put = self._prepared(plan)[1], self.device.put
        return _on_host(
            _products(self.device, placed, put(rows), placed[put(columns)], put(weights))
        )

    def keeper(self, plan: EvaluationPlan, rows: Indices) -> DistributedGradient:
        """The cache lasts while keepers are for the same rows at the same precision."""
        span, positions = np.unique(rows, return_inverse=True)
        placed, last = self._prepared(plan)[1], self._place
        if not (last and last.placed is placed and np.array_equal(last.span, span)):
            self._place = last = None  # its memory is needed
            self._place = last = _CachingPlace(self.device, placed, span, self._memory)
        return _DeviceKeeper(last, positions)


def _on_host(values: torch.Tensor) -> Array:
    return np.asarray(values.cpu().numpy())


def _products(
    device: Device, placed: Placed, rows: torch.Tensor, others: Placed, weights: torch.Tensor
) -> torch.Tensor:
    """Sums are float64 at any precision, as in the tiles."""
    spans = device.spans(len(rows), len(weights) + placed.rows.shape[1])
    return torch.cat([placed[rows[span]].against(others).double() @ weights for span in spans])


class _CachingPlace(Place):
    """Its rows are positions in `span`. For wide rows it keeps K[column, span] until it is full."""

    xp = torch

    def __init__(self, device: Device, placed: Placed, span: Indices, memory: int) -> None:
        self._device, self.placed, self.span, self._rows = device, placed, span, device.put(span)
        memory = min(memory, int(CACHE_SHARE * device.free_memory())) * (
            placed.rows.shape[1] > KEEPING_WORK
        )
        n_samples = min(len(span), memory // (len(span) * placed.rows.element_size()))
        self._kept, self._used = placed.rows.new_empty((n_samples, len(span))), 0
        self._line_of = np.full(len(span), -1)

    def put(self, array: Array) -> torch.Tensor:
        return self._device.put(array)

    def get(self, array: torch.Tensor) -> Array:
        return _on_host(array)

    def largest(self, values: torch.Tensor, count: int) -> torch.Tensor:
        return values.topk(count, sorted=False).indices

    def products(self, rows: torch.Tensor, vectors: Indices, weights: Floats) -> torch.Tensor:
        if 2 * len(rows) > len(self.span):
            self._keep(
                np.unique(vectors[self._line_of[vectors] < 0])[: len(self._kept) - self._used]
            )
        lines, put = self._line_of[vectors], self.put
        sums, found = torch.zeros(len(rows), dtype=torch.float64, device=rows.device), lines >= 0
        for span in self._device.spans(int(found.sum()), len(rows)):
            sums += (
                put(weights[found][span])
                @ self._kept[put(lines[found][span])[:, None], rows].double()
            )
        if not found.all():
            others = self.placed[put(self.span[vectors[~found]])]
            sums += _products(
                self._device, self.placed, self._rows[rows], others, put(weights[~found])
            )
        return sums

    def _keep(self, columns: Indices) -> None:
        lines = slice(self._used, self._used + len(columns))
        self._line_of[columns], self._used = np.arange(lines.start, lines.stop), lines.stop
        others, n_features = (
            self.placed[self.put(self.span[columns])],
            len(columns) + self.placed.rows.shape[1],
        )
        for span in self._device.spans(len(self.span) if len(columns) else 0, n_features):
            self._kept[lines, span] = others.against(self.placed[self._rows[span]])


class _DeviceKeeper(DistributedGradient):
    _shard: PartitionGradient

    def __init__(self, place: Place, rows: Indices) -> None:
        self._place, self._rows = place, rows

    def start(self, everything: BoundStatus, g: Floats) -> None:
        self._shard = PartitionGradient(self._place, everything, self._rows, g)

    def step(self, move: Move) -> Candidates:
        return self._shard.step(move, self._rows[move.moved])

    def collect(self) -> Gradient:
        return self._shard.collect()


class DeviceExpansion(Expansion):
    """Always in float64, which needs no second pass for the rows in doubt."""

    def __init__(
        self, kernel: Kernel, vectors: Matrix, weights: Any, intercepts: Floats, device: Device
    ) -> None:
        super().__init__(weights, intercepts)
        device.refuse_too_large(vectors.shape[0], vectors.shape[1] + weights.shape[1])
        points = usable_points(kernel, RowFormat(sparse=False).rows(vectors), Precision.DOUBLE, 1)
        self._device, self._vectors = device, device.placed(points)
        self._matrix = device.put(sp.csr_array(weights).toarray())

    def _entries_per_row(self, X: Matrix) -> int:
        return int(X.shape[1])

    def _values(self, X: Matrix, batch: slice, threads: int) -> Floats:
        placed = self._device.placed(
            self._vectors.plan.points(RowFormat(sparse=False).rows(X[batch]), threads)
        )
        rows = self._device.put(np.arange(len(placed.rows)))
        products = _products(self._device, placed, rows, self._vectors, self._matrix)
        return np.asarray(_on_host(products) + self._intercepts)
