"""The messages between the solver and a gradient that is kept on a cluster, beside the rows.

In each round the solver sends a `GradientUpdate` for its working set, and gets back the
`Candidates` for the next one. So the traffic of a round does not grow with the number of samples.
Variables are named by their indices in the whole problem.
"""

from abc import ABC, abstractmethod
from typing import NamedTuple

from widemargin.core.arrays import Floats, Indices, Mask


class BoundStatus(NamedTuple):
    """Some variables, ascending, and whether each is in I_up (a < high) and I_low (a > low)."""

    indices: Indices
    in_up: Mask
    in_low: Mask

    def take(self, at: Indices) -> "BoundStatus":
        return BoundStatus(self.indices[at], self.in_up[at], self.in_low[at])


class SelectionRequest(NamedTuple):
    """How the workers are to shrink their variables and to pick candidates.

    Attributes
    ----------
    split : int
        Variables from this index on are in the second group.
    biases : list of float
        The latest estimate of each group's bias, (m + M) / 2.
    shrinking_slack, shrink_threshold : float
        Variables further than the slack from violating the KKT conditions are shrunk, if that
        leaves at most the threshold's share of them.
    quota : int
        How many candidates are wanted from each of I_up and I_low in each group.
    spread : float
        The share of the quota that is a sample of all violators, and not the worst ones.
    """

    split: int
    biases: list[float]
    shrinking_slack: float
    shrink_threshold: float
    quota: int
    spread: float


class GradientUpdate(NamedTuple):
    """The new status of a working set, and a[moved] += change. `request` is for the next round."""

    working_set: BoundStatus
    moved: Indices
    change: Floats
    request: SelectionRequest


class Candidates(NamedTuple):
    """The last working set and the worst violators, with their g, out of `n_active`."""

    indices: Indices
    g: Floats
    n_active: int


class CollectedGradient(NamedTuple):
    """g of some variables. Each is as it was after `n_updates` updates: fewer if it was shrunk."""

    indices: Indices
    g: Floats
    n_updates: Indices


class GradientLostError(Exception):
    """Part of the gradient is gone with a worker. Compute it afresh, and call `start` again."""


class DistributedGradient(ABC):
    """g = p - Ka, in parts that stay with the rows."""

    @abstractmethod
    def start(self, everything: BoundStatus, g: Floats) -> None:
        """Hand out the gradient of all variables, and make them all active."""

    @abstractmethod
    def update(self, update: GradientUpdate) -> Candidates:
        """Shrink, apply g -= K[:, moved] @ change to the active variables, and pick candidates."""

    @abstractmethod
    def collect(self) -> CollectedGradient:
        """Take back the gradient of all variables."""
