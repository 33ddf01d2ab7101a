"""Chooses the back end. Neither Dask nor PyTorch is imported until it is needed."""

from typing import Any

import numpy as np

from widemargin.backends.base import Backend
from widemargin.backends.dask.backend import DaskBackend, current_client
from widemargin.backends.local import LocalBackend
from widemargin.backends.torch.backend import TorchBackend
from widemargin.core.dask_rows import is_dask_collection

LOCAL = LocalBackend()


def uses_device(device: str | None) -> bool:
    """Whether an estimator's `device` parameter asks for anything but the usual processor path."""
    return device not in (None, "cpu")


def backend_for(X: Any, device: str | None = None) -> Backend:
    """The back end that X lives on, or else the one that `device` asks for."""
    if type(X) is np.ndarray or not is_dask_collection(X):
        return TorchBackend(str(device)) if uses_device(device) else LOCAL
    if uses_device(device):
        raise ValueError("A Dask collection needs a built-in kernel, and device=None.")
    return DaskBackend()


def default_backend() -> Backend:
    """For work that can be spread: the cluster of the current Dask client, if there is one."""
    return DaskBackend() if current_client() else LOCAL
