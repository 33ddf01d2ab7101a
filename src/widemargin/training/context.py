"""What a fit is given besides its data: limits, memory, progress, and a model to start from."""

import threading
from dataclasses import dataclass, field

from widemargin.core.arrays import Floats, Indices
from widemargin.core.progress import Report
from widemargin.operators.base import BlockBuffer
from widemargin.solvers.qp.options import QPSettings


class Buffers(threading.local):
    """A thread's problems take turns at the same two buffers, because fresh pages are slow."""

    def __init__(self) -> None:
        self.for_solver, self.for_cache = BlockBuffer(), BlockBuffer()


@dataclass(frozen=True)
class FitContext:
    """`earlier` is the support and the coefficients of a `KernelModel` of the same rows, if any."""

    settings: QPSettings
    buffers: Buffers = field(default_factory=Buffers)
    report: Report = lambda _part, _fraction: None
    earlier: tuple[Indices, Floats] | None = None
