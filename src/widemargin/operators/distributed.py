"""What passes between a solver and the place that keeps its gradient."""

from abc import ABC, abstractmethod
from typing import NamedTuple

from widemargin.core.arrays import Floats, Indices, Mask


class BoundStatus(NamedTuple):
    """Some variables by their numbers, ascending, and which ways each can move."""

    numbers: Indices
    in_up: Mask
    in_low: Mask

    def take(self, at: Indices) -> "BoundStatus":
        return BoundStatus(self.numbers[at], self.in_up[at], self.in_low[at])


class Request(NamedTuple):
    """Variables from `split` on are a second group. `middles` has each group's bias so far.

    Those further than `slack` from violating may be dropped. `quota` candidates are wanted from
    each side of each group.
    """

    split: int
    middles: list[float]
    slack: float
    quota: int


class Move(NamedTuple):
    """A working set's new standing, and the change of those variables that `moved`."""

    chosen: BoundStatus
    moved: Indices
    change: Floats
    request: Request


class Candidates(NamedTuple):
    """The last working set and the worst violators, with their gradient, out of `active` in all."""

    numbers: Indices
    g: Floats
    active: int


class Gradient(NamedTuple):
    """g as it was after each variable had seen `moves` moves."""

    numbers: Indices
    g: Floats
    moves: Indices


class GradientLostError(Exception):
    """Part of the gradient is gone with a worker. `start` again."""


class DistributedGradient(ABC):
    @abstractmethod
    def start(self, everything: BoundStatus, g: Floats) -> None: ...

    @abstractmethod
    def step(self, move: Move) -> Candidates: ...

    @abstractmethod
    def collect(self) -> Gradient: ...
