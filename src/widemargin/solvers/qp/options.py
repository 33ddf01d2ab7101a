"""What one solve of a quadratic program is given besides the problem and its kernel matrix."""

from dataclasses import dataclass, field, replace

from widemargin.operators.base import BlockBuffer
from widemargin.solvers.qp.problem import WarmStart
from widemargin.solvers.stopping import Stopping


@dataclass(frozen=True, kw_only=True)
class QPSettings(Stopping):
    """The stopping rule, and the memory that the solver may use.

    Attributes
    ----------
    memory : int
        Bytes for the working set's kernel block and Newton's Cholesky factor.
    factor_memory : int
        Bytes for the low-rank factor of K that the interior-point method needs.
    buffer : BlockBuffer
        Where the working set's block goes, so that consecutive solves reuse the same pages.
    """

    memory: int
    factor_memory: int = 0
    shrinking: bool = True
    buffer: BlockBuffer = field(default_factory=BlockBuffer)
    warm_start: WarmStart | None = None

    def after(self, steps: int) -> "QPSettings":
        """The settings for another solve, which gets the steps that are left."""
        return replace(self, max_steps=self.max_steps - steps, warm_start=None)
