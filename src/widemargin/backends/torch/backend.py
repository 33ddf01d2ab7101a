"""The back end behind an estimator's `device` parameter."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from importlib.util import find_spec
from typing import Any

from widemargin.backends.base import FitRequest, TrainingData
from widemargin.backends.local import LocalBackend, validated
from widemargin.core.dask_rows import in_memory
from widemargin.kernels.base import Kernel
from widemargin.prediction.decision import DecisionFunction
from widemargin.prediction.expansion import Expansion


@dataclass(frozen=True)
class TorchBackend(LocalBackend):
    """X is in this process's memory, and a copy of it on the `device`."""

    device: str

    @contextmanager
    def hold(self, X: Any, request: FitRequest) -> Iterator[TrainingData]:
        X = validated(X, request)
        self._check_device()
        if not request.has_built_in_kernel:
            raise ValueError(
                f"device={self.device!r} needs a single built-in kernel. Pass device=None."
            )
        from widemargin.backends.torch.device import refusing_a_full_device
        from widemargin.backends.torch.rows import DeviceData

        with refusing_a_full_device():
            data = DeviceData(X, self.device, request.memory, request.threads)
            data.by_row = in_memory(X, *request.by_row)[1:]
            yield data

    def _new_expansion(self, decision: DecisionFunction, threads: int) -> Expansion:
        if not (isinstance(decision.kernel, Kernel) and len(decision.weights.values)):
            return decision.local_expansion(threads)
        self._check_device()
        if (
            decision.kernel.is_linear
        ):  # w.x costs less than sending x, and an offset cannot spoil it
            return decision.local_expansion(threads)
        from widemargin.backends.torch.rows import DeviceExpansion

        return DeviceExpansion(decision.kernel, decision, self.device)

    def _check_device(self) -> None:
        if not re.fullmatch(r"cuda(:\d+)?|torch-cpu", self.device):
            raise ValueError(
                'device must be None, "cpu", "cuda", "cuda:N" or "torch-cpu", and is '
                f"{self.device!r}."
            )
        if find_spec("torch") is None:
            raise ImportError(
                f"device={self.device!r} needs PyTorch. Pass the device 'cpu', or install it with: "
                "pip install 'widemargin[gpu]'"
            )
