"""Crammer and Singer's loss, which trains all classes at once ("On the algorithmic implementation
of multiclass kernel-based vector machines", JMLR 2, 2001)."""

from itertools import combinations
from typing import NamedTuple

import numpy as np
import scipy.linalg

from widemargin.core.arrays import Floats, Indices, Mask
from widemargin.core.jit import compiled, inlined
from widemargin.data.design import DesignMatrix, add_row, row_dot
from widemargin.data.rows import Rows
from widemargin.solvers.linear.problem import Loss, Smoothing, Sweep


class Labelled(NamedTuple):
    """The rows' classes and costs, and room for some of one row's classes and values."""

    labels: Indices
    costs: Floats
    classes: Indices
    bids: Floats
    shares: Floats


class JointLoss(Loss):
    """sum(cost * (max over classes k of bid_k - f_y)), where bid_k = f_k + [k != y].

    A row's multipliers sum to 0, with a_y <= cost and the others <= 0. worth(a) = sum(a_y).
    """

    def __init__(self, labels: Indices, costs: Floats, classes: int) -> None:
        self.costs, self.outputs, self._own = costs, classes, (labels, np.arange(len(labels)))
        self._data = Labelled(labels, costs, np.empty(classes, np.intp), *np.empty((2, classes)))

    def multipliers(self, f: Floats, smoothing: Smoothing) -> tuple[Floats, Floats]:
        a, curvature = np.empty(f.shape), np.empty(f.shape)
        _multipliers(self._data, f, smoothing.anchor, smoothing.width, a, curvature)
        return a, curvature

    def _bids(self, f: Floats) -> Floats:
        bids = f + 1
        bids[self._own] = f[self._own]
        return bids

    def values(self, f: Floats, a: Floats) -> tuple[float, float]:
        slack = self._bids(f).max(axis=0) - f[self._own]
        return float(self.costs @ slack), float(a[self._own].sum())

    def balanced(self, a: Floats) -> Floats:
        """Scale each class's rows, by the factors nearest to 1 under which all sums vanish."""
        labels = self._data.labels
        sums = np.array([np.bincount(labels, row, self.outputs) for row in a])
        basis = scipy.linalg.null_space(sums, rcond=1e-13)
        factors = basis @ basis.sum(axis=0)
        if not factors.any() or factors.min() < -1e-12:
            return np.zeros(a.shape)
        return np.asarray(a * (np.maximum(factors, 0) / factors.max())[labels])

    def sweep(self, design: DesignMatrix, sweep: Sweep) -> tuple[float, float]:
        return _sweep(
            self._data, design.rows, design.intercept_scaling, design.squared_norms, sweep
        )

    def may_move(self, f: Floats, a: Floats, slack: float) -> Mask:
        bids, held = self._bids(f), a < 0
        held[self._own] = a[self._own] < self.costs
        active: Mask = held | (bids >= np.where(held, bids, np.inf).min(axis=0) - slack)
        return np.asarray(active & (active.sum(axis=0) > 1))

    def hessian(self, design: DesignMatrix, curvature: Floats) -> Floats:
        """A row with m free classes adds its curvature / m along e_k - e_l, for each two."""
        free, width = curvature > 0, design.n_features
        blocks = np.zeros((self.outputs, width, self.outputs, width))
        shares = curvature / np.maximum(free.sum(axis=0), 1)
        for i, j in combinations(range(self.outputs), 2):
            if (weights := shares[i] * free[j]).any():
                gram = design.gram(weights)
                blocks[i, :, j] = blocks[j, :, i] = -gram
                blocks[i, :, i] += gram
                blocks[j, :, j] += gram
        return blocks.reshape(self.outputs * width, -1)

    def curve(self, curvature: Floats, change: Floats) -> Floats:
        free = curvature > 0
        mean = (change * free).sum(axis=0) / np.maximum(free.sum(axis=0), 1)
        return np.asarray(curvature * (change - mean))


@inlined
def _cap(data: Labelled, row: int, at: int) -> float:
    return float(data.costs[row]) if data.classes[at] == data.labels[row] else 0.0


@inlined
def _share_out(data: Labelled, row: int, count: int, spring: float) -> None:
    """Move the first `count` shares by -spring * bids, and on to the nearest within their caps
    that have the sum they had (Michelot's method: cap those that overflow, until none does)."""
    shares, total, top = data.shares, 0.0, -np.inf
    for at in range(count):
        total, top = total + shares[at], max(top, data.bids[at])
    for at in range(count):
        shares[at] += spring * (top - data.bids[at])
    shift, free = -np.inf, count + 1
    while True:
        missing, still_free = total, 0
        for at in range(count):
            is_free = shares[at] + shift < _cap(data, row, at)
            missing -= shares[at] if is_free else _cap(data, row, at)
            still_free += is_free
        if not 0 < still_free < free:
            break
        shift, free = missing / still_free, still_free
    for at in range(count):
        shares[at] = min(shares[at] + shift, _cap(data, row, at))


@inlined
def _close(data: Labelled, row: int, a: Floats) -> None:
    """Make the row's multipliers sum to 0 again, after rounding."""
    own, others = data.labels[row], 0.0
    for k in range(len(a)):
        others -= a[k, row] if k != own else 0.0
    a[own, row] = min(others, data.costs[row])


@compiled
def _multipliers(
    data: Labelled, f: Floats, anchor: Floats, width: float, a: Floats, curvature: Floats
) -> None:
    for row in range(f.shape[1]):
        spring, free = data.costs[row] / width, 0
        for k in range(len(f)):
            data.classes[k], data.shares[k] = k, anchor[k, row]
            data.bids[k] = f[k, row] + (k != data.labels[row])
        _share_out(data, row, len(f), spring)
        for k in range(len(f)):
            a[k, row] = data.shares[k]
            free += data.shares[k] < _cap(data, row, k)
        for k in range(len(f)):
            curvature[k, row] = spring * (free > 1 and data.shares[k] < _cap(data, row, k))
        _close(data, row, a)


@compiled
def _sweep(
    data: Labelled, rows: Rows, intercept_scaling: float, squared_norms: Floats, sweep: Sweep
) -> tuple[float, float]:
    """Maximise the dual in each row's active multipliers in turn."""
    gap = moves = 0.0
    for row in sweep.order:
        count = _gather_active(data, rows, intercept_scaling, row, sweep)
        gap += _retire_held(data, row, count, sweep)
        curvature = squared_norms[row] + 1e-300
        _share_out(data, row, count, 1 / curvature)
        for at in range(count):
            k = data.classes[at]
            change, sweep.a[k, row] = data.shares[at] - sweep.a[k, row], data.shares[at]
            if change != 0:
                add_row(change, rows, row, sweep.u[k])
                sweep.u[k, rows.n_features] += intercept_scaling * change
                moves += (change * curvature) ** 2
        _close(data, row, sweep.a)
    return gap, moves


@inlined
def _gather_active(
    data: Labelled, rows: Rows, intercept_scaling: float, row: int, sweep: Sweep
) -> int:
    count = 0
    for k in range(len(sweep.u)):
        if sweep.active[k, row]:
            f = row_dot(rows, row, sweep.u[k]) + intercept_scaling * sweep.u[k, rows.n_features]
            data.classes[count], data.shares[count] = k, sweep.a[k, row]
            data.bids[count] = f + (k != data.labels[row])
            count += 1
    return count


@inlined
def _retire_held(data: Labelled, row: int, count: int, sweep: Sweep) -> float:
    """Clear `active` for classes that bid too little to matter, and return the row's gap."""
    top, floor, gap, left = -np.inf, np.inf, 0.0, 0
    for at in range(count):
        top = max(top, data.bids[at])
        floor = min(floor, data.bids[at]) if data.shares[at] < _cap(data, row, at) else floor
    for at in range(count):
        gap += (_cap(data, row, at) - data.shares[at]) * (top - data.bids[at])
        left += data.bids[at] >= floor - sweep.slack
    for at in range(count):
        sweep.active[data.classes[at], row] = left > 1 and data.bids[at] >= floor - sweep.slack
    return gap
