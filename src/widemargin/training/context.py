"""What a kernel SVM's fit is given besides its data and its formulation."""

import threading
from dataclasses import dataclass, field

from widemargin.core.arrays import Floats, Indices
from widemargin.core.progress import ProgressCallback
from widemargin.kernels.precision import Precision
from widemargin.operators.base import BlockBuffer
from widemargin.operators.distance_cache import DistanceCache
from widemargin.solvers.qp.options import QPSettings


class ThreadBuffers(threading.local):
    """The problems that one thread solves reuse these two, because fresh pages are slow."""

    def __init__(self) -> None:
        self.for_solver, self.for_cache = BlockBuffer(), BlockBuffer()


@dataclass(frozen=True)
class FitContext:
    """The limits of a fit, and what it may reuse from other fits.

    Attributes
    ----------
    settings : QPSettings
        Its `memory` is the whole of `cache_size`, which `MemoryBudget` divides.
    report : function
        Told the progress of each class pair.
    initial : tuple or None
        The `support` and `dual_coef` of a `KernelModel` of the same rows, to start from.
    distance_cache : DistanceCache or None
        Shared by a search among its fits on one fold.
    """

    settings: QPSettings
    buffers: ThreadBuffers = field(default_factory=ThreadBuffers)
    report: ProgressCallback = lambda _part, _fraction: None
    initial: tuple[Indices, Floats] | None = None
    distance_cache: DistanceCache | None = None

    def lowest_precision(self, n_variables: int) -> Precision:
        """A small problem runs in float64 from the start, so that it can end on an exact solve."""
        is_small = n_variables <= self.settings.options.small_problem
        return Precision.DOUBLE if is_small else Precision.SINGLE
