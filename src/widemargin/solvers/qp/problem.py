"""The quadratic program that every kernel machine is, and what solving it yields."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from widemargin.core.arrays import Floats, Indices
from widemargin.core.certificate import Status
from widemargin.operators.base import Operator


@dataclass(frozen=True)
class Problem:
    """minimise a'Ka / 2 - p'a, with low <= a <= high and the sum of a fixed in each group.

    The sums are those of `start`, which must lie within the bounds. Variables before `split` are
    one group, and those from it on, if any, a second.

    If `rescaled`, the model is this solution over its margin, half the second group's bias less
    the first's, and so `tol` is too. That margin may be zero: `floor` is a violation at which to
    stop even so.
    """

    p: Floats
    low: Floats
    high: Floats
    start: Floats
    split: int
    rescaled: bool = False
    floor: float = 0.0

    @property
    def spans(self) -> list[slice]:
        spans = [slice(0, self.split), slice(self.split, len(self.p))]
        return spans if self.split < len(self.p) else spans[:1]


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
    """g = p - Ka equals `biases[group]` on free variables, and is off by at most `errors`."""

    a: Floats
    g: Floats
    errors: Floats
    biases: tuple[float, ...]
    violation: float
    rounding: float
    status: Status
    steps: int
    convex: bool


@dataclass
class WarmStart:
    """Where the last solve on some rows ended, for the next one on them to start from.

    `a` need not be feasible for that one. While K stays the same, `products` is Ka, off by at most
    `errors`, and `operator` is K at the precision that was needed.
    """

    a: Floats | None = None
    products: Floats | None = None
    errors: Floats | None = None
    operator: Operator | None = None
