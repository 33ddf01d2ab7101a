"""Newton's method on the smoothed problem, at ever smaller widths."""

from functools import partial
from typing import NamedTuple

import numpy as np
import scipy.linalg

from widemargin.core.arrays import EPS, Array, Floats
from widemargin.core.certificate import Certificate, Status
from widemargin.core.threads import one_blas_thread
from widemargin.operators.base import error_growth
from widemargin.operators.span import ROWS_PER_OPERATOR, Span
from widemargin.solvers.budget.hessian import FreeRowsGram
from widemargin.solvers.budget.loss import (
    SmoothedLoss,
    corner_distances,
    exact_terms,
    loss_slope,
    multipliers,
    on_rows,
)
from widemargin.solvers.linear.cholesky import solve_definite
from widemargin.solvers.linear.line_search import best_length
from widemargin.solvers.stopping import Stopping

# The width shrinks by this factor, once a step promises under this share of what smoothing hides.
WIDTH_FACTOR, LEVEL_DECREMENT = 4.0, 0.05
# The wide stages, in which most rows are free, run on one row in this many, if that still leaves
# enough for each landmark. They end at this share of the first width.
THINNING, THINNED_ROWS_PER_LANDMARK, THINNED_WIDTH = 8, 10, 1 / 16
# Shrinking: a width is solved on this share of the rows, those nearest to the loss's corner, once
# they reach so many widths from it. The other multipliers are held.
SHRUNK_SHARE, SHRUNK_WIDTHS, FEWEST_ROWS_TO_SHRINK = 0.15, 4, 8000
# Its result is rejected if, with all the rows, less than this share of the way there is best.
SHORT_STEP = 0.5
# Steps at one width after which the fit has stalled.
MOST_STEPS_PER_WIDTH = 200
# The multipliers sum to 0 if they do so within this share of their total size.
LARGEST_IMBALANCE = 1e-10


class SpanSolution(NamedTuple):
    """`residuals` is y - f(x) for every row, even one of weight 0."""

    beta: Floats
    intercept: float
    residuals: Floats
    squared_norm: float
    steps: int
    certificate: Certificate


def solve_in_span(span: Span, loss: SmoothedLoss, y: Array, stopping: Stopping) -> SpanSolution:
    """Start from f = 0 and the width of `loss`."""
    with one_blas_thread():
        theta = np.zeros(len(span.gram) + 1)
        if span.size >= THINNING * max(THINNED_ROWS_PER_LANDMARK * len(theta), 1000):
            width = max(THINNED_WIDTH * loss.width, stopping.tol / 2)
            theta = _rough_solution(span, loss, y, width, stopping)
            loss = loss._replace(width=width)
        return _Newton(span, loss, _residuals(span, y, theta, np.empty(len(y))), theta).run(
            y, stopping
        )


def _residuals(span: Span, y: Array, theta: Floats, out: Floats) -> Floats:
    np.subtract(y, span.values(theta[:-1], out) if theta.any() else 0.0, out=out)
    out -= theta[-1]
    return out


def _rough_solution(
    span: Span, loss: SmoothedLoss, y: Array, width: float, stopping: Stopping
) -> Floats:
    """theta at about this width, from a sample of the rows that carries all the weight."""
    rows = np.sort(np.random.default_rng(0).integers(span.size, size=span.size // THINNING))
    loss = on_rows(loss, rows)._replace(C=THINNING * loss.C)
    theta = np.zeros(len(span.gram) + 1)
    if loss.weights.any():
        _Newton(span.on_sample(rows), loss, y[rows].astype(np.float64), theta).narrow_to(
            width, stopping
        )
    return theta


class _Newton:
    """The unknowns are theta: w in the span's basis, and then b. `_products` is (Z'a, sum(a)).

    A shrunk problem has a `whole`. Its `_products` include the rows that it leaves out.
    """

    _products: Floats
    _steps: int
    _scratch: Floats

    def __init__(
        self,
        span: Span,
        loss: SmoothedLoss,
        residuals: Floats,
        theta: Floats,
        whole: "_Newton | None" = None,
    ) -> None:
        self._span, self._loss, self._residuals, self._theta = span, loss, residuals, theta
        self._a, self._is_free = np.zeros(span.size), np.zeros(span.size, np.bool_)
        self._scratch, self._is_shrunk = np.empty(span.size), whole is not None
        self._free_rows_gram = FreeRowsGram(span, loss.weights)
        if whole:
            multipliers(loss, residuals, self._a, self._is_free)
            self._products, self._steps = whole._products.copy(), whole._steps
            self._held_sum = float(self._products[-1] - self._a.sum())
        else:
            self._products, self._steps, self._held_sum = np.zeros(len(theta)), 0, 0.0
            self._update_multipliers()

    def run(self, y: Array, stopping: Stopping) -> SpanSolution:
        self.narrow_to(stopping.tol / 2, stopping)
        if shrunk := self._shrunk():
            shrunk._converge(stopping)
            self._follow(shrunk)
        status = self._converge(stopping)
        if status == "optimal":  # the residuals have the rounding of every step so far
            _residuals(self._span, y, self._theta, self._residuals)
            self._update_multipliers()
            status = self._converge(stopping)
        return self._solution(status, stopping.tol)

    def narrow_to(self, width: float, stopping: Stopping) -> None:
        """Solve roughly at each width above this one, unless a limit is reached first."""
        while self._loss.width > width and not stopping.limit_reached(self._steps):
            stopping.report(4 * self._loss.width / stopping.tol)
            narrower = max(self._loss.width / WIDTH_FACTOR, width)
            if shrunk := self._shrunk():
                shrunk.narrow_to(narrower, stopping)
            if not (shrunk and self._follow(shrunk)):
                self._solve_roughly(stopping)
                self._narrow(narrower, stopping)

    def _solve_roughly(self, stopping: Stopping) -> None:
        for _ in range(MOST_STEPS_PER_WIDTH):
            direction, decrement = self._direction(self._gradient(), stopping)
            self._step(direction)
            is_solved = decrement <= LEVEL_DECREMENT * self._hidden_by_smoothing()
            if is_solved or stopping.limit_reached(self._steps):
                return

    def _converge(self, stopping: Stopping) -> Status:
        for _ in range(MOST_STEPS_PER_WIDTH):
            if self._is_stationary(stopping.tol):
                return "optimal"
            if status := stopping.limit_reached(self._steps):
                return status
            if not self._step(self._direction(self._gradient(), stopping)[0]):
                break  # only rounding can leave a Newton direction no descent
        return "stalled"

    def _shrunk(self) -> "_Newton | None":
        """The problem on the rows nearest to the loss's corner, if that is likely to do."""
        if self._span.size < FEWEST_ROWS_TO_SHRINK or self._is_shrunk:
            return None
        distances = self._scratch
        corner_distances(self._loss, self._residuals, distances)
        reach = np.quantile(distances[:: len(distances) // FEWEST_ROWS_TO_SHRINK], SHRUNK_SHARE)
        if reach < SHRUNK_WIDTHS * self._loss.width:
            return None
        near = np.flatnonzero(distances <= reach)
        span, loss = self._span.on_sample(near), on_rows(self._loss, near)
        return _Newton(span, loss, self._residuals[near], self._theta.copy(), whole=self)

    def _follow(self, shrunk: "_Newton") -> bool:
        """Step to a shrunk problem's solution and width, unless the other rows cut that short."""
        loss, direction = self._loss, shrunk._theta - self._theta
        self._loss, self._steps = loss._replace(width=shrunk._loss.width), shrunk._steps
        changes = self._changes(direction)
        length = self._best_length(direction, changes)
        if length < SHORT_STEP:
            self._loss = loss
            return False
        self._move(direction, changes, length)
        return True

    def _gradient(self) -> Floats:
        return np.asarray(np.append(self._span.gram @ self._theta[:-1], 0.0) - self._products)

    def _hidden_by_smoothing(self) -> float:
        """About the most that the exact loss exceeds the smoothed one, on the free rows."""
        loss = self._loss
        free_weight = loss.weights.sum(where=self._is_free) or loss.weights.mean()
        return float(loss.C * loss.width * free_weight / 2)

    def _direction(self, gradient: Floats, stopping: Stopping) -> tuple[Floats, float]:
        """The Newton direction for the present free rows, and its squared decrement."""
        loss, m = self._loss, len(self._span.gram)
        hessian = self._free_rows_gram.of(self._is_free) * (loss.C / loss.width)
        hessian[:m, :m] += self._span.gram
        # Without free rows nothing curves in b. The line search then finds the length.
        hessian[m, m] = hessian[m, m] or loss.C / loss.width * loss.weights.mean()
        direction = -solve_definite(hessian, gradient, stopping)
        return direction, float(-gradient @ direction)

    def _narrow(self, width: float, stopping: Stopping) -> None:
        """Step as if the free rows stay so at the new width. Most do, but would now be clipped."""
        free = np.flatnonzero(self._is_free)
        growth = (self._loss.width / width - 1) * self._a[free]
        gradient = self._gradient() - np.append(self._span.adjoint(free, growth), growth.sum())
        self._loss = self._loss._replace(width=width)
        self._step(self._direction(gradient, stopping)[0])

    def _step(self, direction: Floats) -> float:
        """Return the length of the step."""
        changes = self._changes(direction)
        length = self._best_length(direction, changes)
        self._move(direction, changes, length)
        return length

    def _changes(self, direction: Floats) -> Floats:
        """How f(x) changes for each row, in a step of length 1."""
        changes: Floats = self._span.values(direction[:-1], out=self._scratch)
        changes += direction[-1]
        return changes

    def _move(self, direction: Floats, changes: Floats, length: float) -> None:
        self._theta += length * direction
        self._steps += 1
        changes *= length
        self._residuals -= changes
        self._update_multipliers()

    def _best_length(self, direction: Floats, changes: Floats) -> float:
        """Minimise along the line. All but the loss of this problem's own rows is a parabola."""
        curved = self._span.gram @ direction[:-1]
        first_slope = float(curved @ self._theta[:-1]) - self._held_pull(direction, changes)
        curvature = float(curved @ direction[:-1])
        of_loss = partial(loss_slope, self._loss, self._residuals, changes)
        return best_length(lambda length: first_slope + length * curvature + of_loss(length))

    def _held_pull(self, direction: Floats, changes: Floats) -> float:
        """sum(a * change in f), over the rows that a shrunk problem leaves out."""
        return float(self._products @ direction - self._a @ changes) if self._is_shrunk else 0.0

    def _update_multipliers(self) -> None:
        new = self._scratch
        multipliers(self._loss, self._residuals, new, self._is_free)
        for first in range(0, len(new), ROWS_PER_OPERATOR):
            run = slice(first, first + ROWS_PER_OPERATOR)
            changed = first + np.flatnonzero(new[run] != self._a[run])
            self._products[:-1] += self._span.adjoint(changed, new[changed] - self._a[changed])
        self._products[-1] = self._held_sum + new.sum()
        self._a, self._scratch = new, self._a

    def _w_error(self) -> float:
        """|w - P sum(a φ(x))|, where P projects on the span."""
        gradient = self._gradient()[:-1]
        return float(np.linalg.norm(scipy.linalg.solve_triangular(self._span.factor, gradient, 1)))

    def _is_stationary(self, tol: float) -> bool:
        total_size = np.abs(self._a, out=self._scratch).sum()
        is_balanced = abs(self._products[-1]) <= LARGEST_IMBALANCE * total_size
        return bool(is_balanced and self._w_is_stationary(tol))

    def _w_is_stationary(self, tol: float) -> bool:
        return self._w_error() * self._span.longest <= tol / 4

    def _rounding(self) -> float:
        """The error of K beta, and that of K'a as it shows in `_w_error`."""
        span = self._span
        beta = span.coefficients(self._theta[:-1])
        growth = error_growth(beta) + error_growth(self._a) * span.longest / span.weakest
        return float(EPS * span.longest**2 * growth)

    def _is_stalled_by_rounding(self, tol: float) -> bool:
        """Whether the multipliers' error can hide stationarity. It is C / h times that of f."""
        loss = self._loss
        error = error_growth(self._rounding() * loss.C / loss.width * loss.weights)
        hides_w = self._span.longest**2 * error > tol / 4
        hides_balance = abs(self._products[-1]) <= error
        return bool(hides_w or (hides_balance and self._w_is_stationary(tol)))

    def _solution(self, status: Status, tol: float) -> SpanSolution:
        w, intercept, w_error = self._theta[:-1], float(self._theta[-1]), self._w_error()
        beta, squared_norm = self._span.coefficients(w), float(w @ self._span.gram @ w)
        total_loss, gap, violation = exact_terms(self._loss, self._residuals, self._a)
        primal = squared_norm / 2 + total_loss
        dual = primal - gap - w_error**2 / 2 - abs(intercept * float(self._products[-1]))
        violation += w_error * self._span.longest
        rounding = self._rounding()
        if status == "optimal" and violation + rounding > tol:
            status = "precision_limit"
        if status == "stalled" and self._is_stalled_by_rounding(tol):
            status = "precision_limit"
        certificate = Certificate(primal, dual, violation, rounding, status, restricted=True)
        return SpanSolution(
            beta, intercept, self._residuals, squared_norm, self._steps, certificate
        )
