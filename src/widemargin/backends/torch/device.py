"""Tensors on a PyTorch device, and kernel values between them."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from widemargin.core.arrays import MEGABYTE, Array
from widemargin.core.errors import TooLargeError
from widemargin.core.resources import total_memory
from widemargin.kernels.base import (
    CHI_SQUARED_DISTANCE,
    DOT_PRODUCT,
    INTERSECTION,
    MANHATTAN_DISTANCE,
    SQUARED_DISTANCE,
    Measure,
    MeasuredBlock,
)
from widemargin.kernels.precision import EvaluationPlan, PreparedRows

# A block, with its float64 copy and temporaries, takes at most this many bytes for each value, and
# this share of the free memory. On a processor, blocks should stay in its cache.
BYTES_PER_VALUE, BLOCK_SHARE = 32, 0.25
MOST_BLOCK_VALUES = {"cuda": 2**27, "cpu": 2**20}
# The rows, in float32 and float64, may take this share of the free memory.
BYTES_PER_ENTRY, ROWS_SHARE = 12, 0.8


@dataclass(frozen=True)
class TensorRows:
    """`PreparedRows` on a device: `rows` of shape (n_samples, n_features), and their `norms`."""

    plan: EvaluationPlan
    rows: torch.Tensor
    norms: torch.Tensor

    def __getitem__(self, some: Any) -> "TensorRows":
        return TensorRows(self.plan, self.rows[some], self.norms[some])

    def kernel_block(self, columns: "TensorRows") -> torch.Tensor:
        """K(self, columns)."""
        kernel = self.plan.kernel
        if kernel.measure not in MEASURES:
            raise ValueError(f"The {kernel.name} kernel cannot run on a device. Pass device=None.")
        values = MEASURES[kernel.measure](self, columns)
        block: torch.Tensor = kernel.from_measure(
            MeasuredBlock(values, self.norms[:, None], columns.norms, torch)
        )
        return block


def _squared_distances(x: TensorRows, z: TensorRows) -> torch.Tensor:
    if x.plan.is_expanded:
        return (x.norms[:, None] + z.norms).addmm_(x.rows, z.rows.T, alpha=-2)
    return torch.cdist(x.rows, z.rows, compute_mode="donot_use_mm_for_euclid_dist").square_()


def _summed_by_feature(x: TensorRows, z: TensorRows, combine: Callable[..., Any]) -> torch.Tensor:
    """PyTorch has no such product, and all the features at once would not fit in memory."""
    sums = x.rows.new_zeros(len(x.rows), len(z.rows))
    for x_k, z_k in zip(x.rows.T, z.rows.T, strict=True):
        sums += combine(x_k[:, None], z_k)
    return sums


def _chi_squared(x: torch.Tensor, z: torch.Tensor) -> torch.Tensor:
    return (x - z) / (x + z.clamp(min=torch.finfo(z.dtype).tiny)) * (x - z)


MEASURES: dict[Measure, Callable[[TensorRows, TensorRows], torch.Tensor]] = {
    DOT_PRODUCT: lambda x, z: x.rows @ z.rows.T,
    SQUARED_DISTANCE: _squared_distances,
    MANHATTAN_DISTANCE: lambda x, z: torch.cdist(x.rows, z.rows, p=1),
    CHI_SQUARED_DISTANCE: lambda x, z: _summed_by_feature(x, z, _chi_squared),
    INTERSECTION: lambda x, z: _summed_by_feature(x, z, torch.minimum),
}


@contextmanager
def refusing_a_full_device() -> Iterator[None]:
    """Other programs can fill a GPU at any time, so no estimate rules this out.

    PyTorch's allocator raises a subclass of RuntimeError, and CUDA's own start a plain one.
    """
    try:
        yield
    except RuntimeError as error:
        if "out of memory" not in str(error):
            raise
        raise TooLargeError(
            "The device is out of memory. Stop other programs on it, lower cache_size, or pass "
            "device=None."
        ) from error


class Device:
    """A PyTorch device, by the name "cuda", "cuda:N" or "torch-cpu"."""

    def __init__(self, name: str) -> None:
        self._device = torch.device(name.removeprefix("torch-"))
        if self._device.type == "cuda" and (self._device.index or 0) >= torch.cuda.device_count():
            raise ValueError(
                f"device={name!r}, and PyTorch sees {torch.cuda.device_count()} CUDA devices. "
                "Install a CUDA build of PyTorch and its driver, or pass device=None."
            )

    def free_memory(self) -> int:
        """Bytes, counting those that PyTorch's allocator holds and does not use."""
        device = self._device
        if device.type != "cuda":
            return total_memory() // 2
        # In PyTorch 2.4, `mem_get_info` refuses a device without an index.
        index = torch.cuda.current_device() if device.index is None else device.index
        unused = torch.cuda.memory_reserved(index) - torch.cuda.memory_allocated(index)
        return int(torch.cuda.mem_get_info(index)[0] + unused)

    def has_true_float32(self) -> bool:
        """False where the program has let products round to TF32 or bfloat16."""
        square = torch.full((256, 256), 1 + 2.0**-20, dtype=torch.float32, device=self._device)
        identity = torch.eye(256, dtype=torch.float32, device=self._device)
        return bool((square @ identity == square).all())

    def refuse_too_large(self, n_samples: int, n_features: int) -> None:
        needed, free = BYTES_PER_ENTRY * n_samples * n_features, self.free_memory()
        if needed > ROWS_SHARE * free:
            raise TooLargeError(
                f"On the device, {n_samples:,} dense rows of {n_features:,} features take "
                f"{needed / MEGABYTE:,.0f} MB, and {free / MEGABYTE:,.0f} MB are free. "
                "Pass device=None."
            )

    def tensor(self, array: Array) -> torch.Tensor:
        return torch.from_numpy(np.require(array, requirements=["C", "W"])).to(self._device)

    def tensor_rows(self, prepared: PreparedRows) -> TensorRows:
        """A copy of dense prepared rows."""
        n_samples, n_features = prepared.rows.shape
        values = prepared.rows.values[: n_samples * n_features]
        rows = self.tensor(values.reshape(n_samples, n_features))
        return TensorRows(prepared.plan, rows, self.tensor(prepared.norms).to(rows.dtype))

    def batches(self, n_rows: int, values_per_row: int) -> Iterator[slice]:
        """Slices of range(n_rows) whose blocks fit in the device's memory."""
        fitting = int(BLOCK_SHARE * self.free_memory()) // BYTES_PER_VALUE
        n_values = min(fitting, MOST_BLOCK_VALUES[self._device.type])
        step = max(n_values // max(values_per_row, 1), 1)
        return (slice(first, first + step) for first in range(0, n_rows, step))

    def products(
        self, all_rows: TensorRows, rows: torch.Tensor, columns: TensorRows, weights: torch.Tensor
    ) -> Array:
        """K(all_rows[rows], columns) @ weights. As in the tiles, sums are always float64."""
        batches = self.batches(len(rows), len(weights) + all_rows.rows.shape[1])
        parts = [all_rows[rows[some]].kernel_block(columns).double() @ weights for some in batches]
        return to_numpy(torch.cat(parts))


def to_numpy(values: torch.Tensor) -> Array:
    return np.asarray(values.cpu().numpy())
