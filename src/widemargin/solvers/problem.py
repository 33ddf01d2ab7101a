"""The quadratic program that every kernel machine is, and what solving it yields."""

import threading
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from widemargin.core.arrays import Floats, Indices
from widemargin.core.certificate import Certificate, Status


@dataclass(frozen=True)
class Problem:
    """minimise a'Ka / 2 - p'a, with low <= a <= high and the sum of a fixed in each group.

    The sums are those of `start`, which must lie within the bounds. Variables before `split` are
    one group, and those from it on, if any, a second.
    """

    p: Floats
    low: Floats
    high: Floats
    start: Floats
    split: int


class Variables(NamedTuple):
    """Some of a problem's variables, in order, with their gradient g = p - Ka."""

    a: Floats
    g: Floats
    low: Floats
    high: Floats
    split: int

    def take(self, ascending: Indices) -> "Variables":
        split = int(np.searchsorted(ascending, self.split))
        a, g, low, high, _ = self
        return Variables(a[ascending], g[ascending], low[ascending], high[ascending], split)

    def free(self) -> Indices:
        return np.flatnonzero((self.a > self.low) & (self.a < self.high))


@dataclass(frozen=True)
class Solution:
    """`biases` has each group's multiplier: g = bias on its free variables."""

    a: Floats
    biases: tuple[float, ...]
    steps: int
    certificate: Certificate


@dataclass(frozen=True)
class Settings:
    """What a solver must reach and may spend. `memory` is for its own blocks, in bytes."""

    tol: float
    memory: int
    max_steps: int = np.iinfo(np.intp).max
    deadline: float = np.inf
    shrinking: bool = True
    cancelled: threading.Event = field(default_factory=threading.Event)
    # Told the violation, as a multiple of the goal, after every round.
    report: Callable[[float], None] = lambda _: None

    def limit_reached(self, steps: int) -> Status | None:
        if steps >= self.max_steps:
            return "max_iter"
        if time.monotonic() >= self.deadline or self.cancelled.is_set():
            return "max_time"
        return None
