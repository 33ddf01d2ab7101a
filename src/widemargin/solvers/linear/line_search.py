"""Finds a step length near the minimum of a convex function, from its slopes.

The caller evaluates them, so the search knows nothing of the function. Python calls `best_length`,
and compiled code runs the loop itself:

    search = new_line_search(arena, slope(0), may_extrapolate)
    while not search.is_done:
        take_slope(search, slope(search.length))

The full step, 1, is tried first, and is doubled until the slope turns. A minimum that has been
bracketed is found by Brent's method ("Algorithms for minimization without derivatives", 1973).
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

from widemargin.core.arena import Arena, with_arena
from widemargin.core.jit import callback, compiled, record, subroutine

# A length is good enough where the slope is down to this share of the first. Each trial costs a
# loop over the samples.
FLAT_SLOPE = 0.01
# Past the minimum the objective may rise steeply, so a positive slope must be smaller by this
# factor again.
OVERSHOOT = 1e-3
# The relative accuracy of the length, for a minimum at a kink where no slope is that small.
LENGTH_RTOL = 1e-3
# The search ends at this length, or after this many trials: by then only rounding is at work.
MAX_LENGTH, MAX_TRIALS = 1e9, 130


class Trial(NamedTuple):
    length: float
    slope: float


@record
@dataclass
class LineSearch:
    """`length` is the next to try, or the result once `is_done`.

    Attributes
    ----------
    tolerance : float
        The size of a negative slope that is flat enough.
    last : Trial
        The best trial before the one at `length`.
    opposite : Trial
        The other end of the bracket. Its length is NaN until there is one.
    move, earlier_move : float
        The last two changes of the length.
    """

    arena: Arena
    may_extrapolate: bool
    tolerance: float
    last: Trial
    opposite: Trial
    length: float = 1.0
    move: float = 0.0
    earlier_move: float = 0.0
    n_trials: int = 0
    is_done: bool = False


def best_length(slope: Callable[[float], float], may_extrapolate: bool = True) -> float:
    """Return a length at which `slope` is about 0. It is 0 unless slope(0) is negative."""
    return with_arena(_best_length, slope, may_extrapolate)


@compiled
def _best_length(arena: Arena, slope: object, may_extrapolate: bool) -> float:
    first_slope = last_slope = _slope_at(slope, 0.0)
    if not first_slope < 0:
        return 0.0
    search = new_line_search(arena, first_slope, may_extrapolate)
    while not search.is_done:
        last_slope = _slope_at(slope, search.length)
        take_slope(search, last_slope)
    return search.length if math.isfinite(last_slope) else 0.0


@callback
def _slope_at(slope: object, length: float) -> float:
    return float(slope(length))  # type: ignore[operator]


@subroutine
def new_line_search(arena: Arena, first_slope: float, may_extrapolate: bool) -> LineSearch:
    """`first_slope`, at 0, must be negative. No length is over 1 unless `may_extrapolate`."""
    tolerance, none = -FLAT_SLOPE * first_slope, Trial(math.nan, math.nan)
    return LineSearch(arena, may_extrapolate, tolerance, Trial(0.0, first_slope), none)


@subroutine
def take_slope(search: LineSearch, slope: float) -> None:
    """Use the slope at `search.length` to end the search, or to choose the next length."""
    trial = Trial(search.length, slope)
    search.n_trials += 1
    is_flat = -search.tolerance <= slope <= search.tolerance * OVERSHOOT
    if is_flat or not math.isfinite(slope):
        search.is_done = True
        return
    if (slope < 0) != (search.last.slope < 0):
        search.opposite = search.last
        search.move = search.earlier_move = trial.length - search.last.length
    if not math.isnan(search.opposite.length):
        _narrow_bracket(search, trial)
    elif search.may_extrapolate and trial.length < MAX_LENGTH:
        search.last, search.length = trial, 2 * trial.length
    else:
        search.is_done = True


@subroutine
def _narrow_bracket(search: LineSearch, best: Trial) -> None:
    """Move from the flatter end: interpolate while the moves shrink fast, and else bisect."""
    if abs(search.opposite.slope) < abs(best.slope):
        search.last, search.opposite, best = best, best, search.opposite
    least_move = (LENGTH_RTOL * best.length + 1e-30) / 2
    to_middle = (search.opposite.length - best.length) / 2
    if abs(to_middle) < least_move or search.n_trials >= MAX_TRIALS:
        search.length, search.is_done = best.length, True
        return
    move = math.inf
    if abs(search.earlier_move) > least_move and abs(best.slope) < abs(search.last.slope):
        move = _interpolated_move(best, search.last, search.opposite)
    longest = min(abs(search.earlier_move), 3 * abs(to_middle) - least_move) / 2
    if abs(move) < longest and move * to_middle > 0:
        search.earlier_move, search.move = search.move, move
    else:
        search.earlier_move = search.move = move = to_middle
    move = move if abs(move) > least_move else math.copysign(least_move, to_middle)
    search.last, search.length = best, best.length + move


@subroutine
def _interpolated_move(best: Trial, last: Trial, opposite: Trial) -> float:
    """Return the move to slope 0, on the line or parabola of length against slope (Neville)."""
    by_last = (last.length - best.length) * (best.slope / (best.slope - last.slope))
    if last.length == opposite.length:
        return by_last
    by_opposite = (opposite.length - best.length) * (best.slope / (best.slope - opposite.slope))
    return by_last + (by_opposite - by_last) * (last.slope / (last.slope - opposite.slope))
