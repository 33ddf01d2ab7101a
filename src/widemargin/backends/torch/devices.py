"""The way to PyTorch, which is imported only when a device is asked for."""

import re
from importlib.util import find_spec
from typing import Any

from widemargin.backends.operator import Store
from widemargin.core.arrays import Floats, Matrix
from widemargin.kernels.records import Kernel
from widemargin.prediction.expansion import Expansion


def uses_torch(device: str | None) -> bool:
    if device in (None, "cpu"):
        return False
    if not re.fullmatch(r"cuda(:\d+)?|torch-cpu", str(device)):
        raise ValueError(
            f'device must be None, "cpu", "cuda", "cuda:N" or "torch-cpu", and is {device!r}.'
        )
    if find_spec("torch") is None:
        raise ImportError(
            f"device={device!r} needs PyTorch. Install it with: pip install 'widemargin[gpu]'"
        )
    return True


def device_store(X: Matrix, device: str, memory: int, threads: int) -> Store:
    from widemargin.backends.torch.device import Device, DeviceStore

    return DeviceStore(X, Device(device), memory, threads)


def device_expansion(
    kernel: Kernel, vectors: Matrix, weights: Any, intercepts: Floats, device: str
) -> Expansion:
    from widemargin.backends.torch.device import Device, DeviceExpansion

    return DeviceExpansion(kernel, vectors, weights, intercepts, Device(device))
