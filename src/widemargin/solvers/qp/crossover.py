"""From an interior point to coefficients that sit on their bounds, so support vectors stay few."""

import numpy as np

from widemargin.core.arrays import Floats, Indices
from widemargin.core.threads import one_blas_thread
from widemargin.solvers.qp.interior_point import InteriorStep, coefficients, interior_points
from widemargin.solvers.qp.problem import Problem
from widemargin.solvers.stopping import Stopping

# By this relative gap and infeasibility it is plain which variables end on a bound.
CLOSE_ENOUGH = 1e-10


def interior_point_vertex(
    problem: Problem, factor: Floats, stopping: Stopping, steps: int
) -> tuple[Floats | None, int]:
    """A feasible point from which Newton steps finish soon, or None; and the steps so far."""
    last = None
    with one_blas_thread(), np.errstate(all="ignore"):
        for last in interior_points(problem, factor):
            steps += 1
            if stopping.limit_reached(steps):
                return None, steps
            if _is_close(problem, last, factor.shape[1]):
                break
    if last is None or last.infeasibility > CLOSE_ENOUGH**0.5:
        return None, steps
    return _snapped(problem, last, factor.shape[1]), steps


def _is_close(problem: Problem, progress: InteriorStep, rank: int) -> bool:
    w, a = progress.point.u[:rank], coefficients(problem, progress.point)
    size = w @ w + abs(problem.p @ a) + problem.floor * np.abs(a).sum()
    return bool(max(progress.point.gap / size, progress.infeasibility) < CLOSE_ENOUGH)


def _snapped(problem: Problem, progress: InteriorStep, rank: int) -> Floats:
    """Newton's direction takes one of each slack and its price to zero. Which, needs no scale."""
    point, low, high = progress.point, problem.low, problem.high
    at_low, at_high = progress.affine.slacks < -point.slacks / 2
    a = np.where(at_low, low, np.where(at_high, high, coefficients(problem, point)))
    # A vertex has at most this many free variables. Many more mean a whole face of optima.
    degenerate = np.count_nonzero(~(at_low | at_high)) > 4 * (rank + 2)
    nearest_first = np.argsort(point.multipliers.sum(axis=0))
    for span in problem.spans:
        members = nearest_first[(nearest_first >= span.start) & (nearest_first < span.stop)]
        if degenerate:
            _round_off(a, problem, members[~(at_low | at_high)[members]])
        add_up(a, problem, members, problem.start[span].sum() - a[span].sum())
    return a


def _round_off(a: Floats, problem: Problem, free: Indices) -> None:
    """Send each to a bound, carrying the difference on, so that their sum barely changes."""
    carried = 0.0
    for at in np.sort(free):
        wanted, low, high = a[at] + carried, problem.low[at], problem.high[at]
        a[at] = low if wanted - low < high - wanted else high
        carried = wanted - a[at]


def add_up(a: Floats, problem: Problem, members: Indices, missing: float) -> None:
    """Add `missing` to the sum, filling the first members' room first."""
    bounds = (problem.high if missing > 0 else problem.low)[members]
    rooms = np.cumsum(np.abs(bounds - a[members]))
    filled = int(np.searchsorted(rooms, abs(missing)))
    a[members[:filled]] = bounds[:filled]
    if filled < len(members):
        rest, at = abs(missing) - (rooms[filled - 1] if filled else 0), members[filled]
        a[at] = np.clip(a[at] + np.copysign(rest, missing), problem.low[at], problem.high[at])
