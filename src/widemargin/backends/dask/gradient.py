"""Part of a gradient, beside its rows. It is written once, for NumPy and for PyTorch."""

from abc import ABC, abstractmethod
from typing import Any

import numpy as np

from widemargin.core.arrays import Array, Floats, Indices
from widemargin.operators.distributed import BoundStatus, Candidates, Gradient, Move, Request

# Dropping variables is worth its copying once that leaves at most this share.
SHRINK_WORTHWHILE = 0.85
# The worst violators tend to be neighbours, so they get this share of a quota, and a sample of the
# others the rest.
WORST_SHARE = 0.25


class Place(ABC):
    """Where a shard's arrays are. `xp` is NumPy or PyTorch, in what the two share."""

    xp: Any

    @abstractmethod
    def put(self, array: Array) -> Any: ...

    @abstractmethod
    def get(self, array: Any) -> Array: ...

    @abstractmethod
    def largest(self, values: Any, count: int) -> Any:
        """The positions of the largest values, in any order."""

    @abstractmethod
    def products(self, rows: Any, vectors: Any, weights: Floats) -> Any:
        """K(own rows, vectors) @ weights."""


class PartitionGradient:
    """Its arrays hold the active variables only. `rows` has the place's row for each."""

    def __init__(self, place: Place, own: BoundStatus, rows: Indices, g: Floats) -> None:
        self._place, self._xp, self.moves = place, place.xp, 0
        arrays = (place.put(np.array(array)) for array in (*own, rows, g))
        self._numbers, self._in_up, self._in_low, self._rows, self._g = arrays
        self._distinct = self._xp.unique(self._rows, return_inverse=True)
        self._dropped: list[Gradient] = []

    def step(self, move: Move, vectors: Any) -> Candidates:
        """`vectors` stands for the rows of the variables that moved, as the place takes them."""
        numbers, in_up, in_low = map(self._place.put, move.chosen)
        chosen = self._xp.isin(self._numbers, numbers)
        at = self._xp.searchsorted(numbers, self._numbers[chosen])
        self._in_up[chosen], self._in_low[chosen] = in_up[at], in_low[at]
        chosen = self._shrink(chosen, move.request)
        if len(move.change) and len(self._g):
            rows, positions = self._distinct  # regression has two variables for a row
            self._g -= self._place.products(rows, vectors, move.change)[positions]
        self.moves += 1
        for at in self._violators(move.request):
            chosen[at] = True
        get = self._place.get
        return Candidates(get(self._numbers[chosen]), get(self._g[chosen]), len(self._g))

    def collect(self) -> Gradient:
        parts = zip(*self._dropped, self._gradient(slice(None)), strict=True)
        return Gradient(*map(np.concatenate, parts))

    def _gradient(self, some: Any) -> Gradient:
        numbers, g = self._place.get(self._numbers[some]), self._place.get(self._g[some])
        return Gradient(numbers, g, np.full(len(g), self.moves))

    def _excess(self, request: Request) -> Any:
        first, second = (self._g - request.middles[group] for group in (0, -1))
        return self._xp.where(self._numbers < request.split, first, second)

    def _shrink(self, chosen: Any, request: Request) -> Any:
        """Drop the variables that are far from violating. Return `chosen` among those left."""
        excess, slack = self._excess(request), request.slack
        is_far = (~self._in_up | (excess < -slack)) & (~self._in_low | (excess > slack))
        keep = chosen | ~is_far
        if int(keep.sum()) >= SHRINK_WORTHWHILE * len(keep):
            return chosen
        self._dropped.append(self._gradient(~keep))
        arrays = self._numbers, self._in_up, self._in_low, self._rows, self._g
        self._numbers, self._in_up, self._in_low, self._rows, self._g = (a[keep] for a in arrays)
        self._distinct = self._xp.unique(self._rows, return_inverse=True)
        return chosen[keep]

    def _violators(self, request: Request) -> list[Any]:
        xp, excess, quota = self._xp, self._excess(request), request.quota
        in_first, found = self._numbers < request.split, [xp.where(~xp.isfinite(excess))[0][:1]]
        for members in (in_first, ~in_first)[: len(request.middles)]:
            for movable, sign in ((self._in_up, 1), (self._in_low, -1)):
                side = xp.where(members & movable)[0]
                scores = sign * excess[side]
                beyond = side[scores > 0]
                sample = beyond[:: int(len(beyond) / (quota * (1 - WORST_SHARE))) + 1]
                count = int(quota * WORST_SHARE) + 1 if len(beyond) > quota else quota
                found += [
                    sample,
                    side[self._place.largest(scores, count)] if count < len(side) else side,
                ]
        return found
