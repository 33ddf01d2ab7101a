"""`verify` for the linear machines, which are judged by their duality gap."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import scipy.sparse as sp
from sklearn.base import is_regressor
from sklearn.utils.class_weight import compute_class_weight
from sklearn.utils.extmath import row_norms

from widemargin.core.arrays import EPS, Floats, Indices, Matrix
from widemargin.diagnostics.conditions import COEFFICIENT_TOL, Verification
from widemargin.diagnostics.functions import LinearFunction, dense
from widemargin.diagnostics.losses import Distance, WorstRival
from widemargin.diagnostics.sums import exact_direction

# scikit-learn keeps no multipliers. Those of rows this near a kink are searched for, in this many
# steps. Any feasible ones bound the optimum, so a poor search only makes the gap look wider.
REACHES, SEARCH_STEPS = (1e-3, 1e-2, 1e-1), 1000


@dataclass(frozen=True)
class Claim:
    """That (w, b) minimises penalty + loss on these rows of X.

    `intercept_scaling` is the constant feature of a penalised intercept: 0 without one, None for a
    free one.
    """

    X: Matrix
    rows: Indices
    loss: Distance | WorstRival
    w: Floats
    b: Floats
    intercept_scaling: float | None
    lasso: bool

    @property
    def u(self) -> Floats:
        """All that the penalty covers."""
        return np.column_stack(
            [self.w, self.b / self.intercept_scaling if self.intercept_scaling else 0 * self.b]
        )

    def negative_gradient(self, a: Floats) -> Floats:
        """sum(a (x, lift)). Where sum(a) = 0 only to rounding, an offset must not magnify that."""
        support = np.flatnonzero(a.any(axis=0))
        vectors, origin = self.X[self.rows[support]], np.zeros(self.X.shape[1])
        if self.intercept_scaling is None and len(support):
            origin = np.asarray(vectors.mean(axis=0)).ravel()
        directions = [exact_direction(vectors, row[support], origin) for row in a]
        return np.column_stack([directions, (self.intercept_scaling or 0) * a.sum(axis=1)])

    def dual(self, a: Floats) -> tuple[float, float]:
        """The dual objective, and how far u is from what a asks of it, relative to its size."""
        negative_gradient, u = self.negative_gradient(a), self.u
        if self.lasso:
            error = np.where(
                u == 0, np.abs(negative_gradient) - 1, np.abs(negative_gradient - np.sign(u))
            ).max(initial=0)
            return self.loss.dual_term(a / max(np.abs(negative_gradient).max(), 1)), float(error)
        size = max(np.linalg.norm(u), np.linalg.norm(negative_gradient)) or 1.0
        return self.loss.dual_term(a) - np.sum(negative_gradient**2) / 2, float(
            np.linalg.norm(u - negative_gradient) / size
        )

    def verified(self, all_multipliers: Floats | None, tol: float) -> Verification:
        functions = (LinearFunction(w, b) for w, b in zip(self.w, self.b, strict=True))
        f, errors = np.array(
            [function.scores(self.X, self.rows) for function in functions]
        ).swapaxes(0, 1)
        loss, u = self.loss, self.u
        primal = float(np.abs(u).sum() if self.lasso else np.sum(u**2) / 2) + loss.value(f)
        if all_multipliers is None:
            a = self._searched(f, primal * (1 - tol))
        else:
            a = all_multipliers[:, self.rows]
        imbalance = max(abs(math.fsum(row)) for row in a) if self.intercept_scaling is None else 0.0
        infeasibility = max(loss.excess(a), imbalance) / (np.abs(a).sum() or 1.0)
        moves = np.abs(loss.stepped(a, f, loss.costs) - a) / loss.costs / (1 + loss.squared)
        (dual, stationarity), violation = self.dual(a), float(moves.max(initial=0))
        prices = np.abs(a) if loss.squared else loss.costs * (a != 0)
        rounding = EPS + float(np.linalg.norm(prices * errors)) / (primal or 1.0)
        conditions = stationarity, 0.0, float(infeasibility), violation
        result = Verification(*conditions, primal, dual, violation, rounding, "optimal")
        if result.rounding > 2 * tol:
            return replace(result, status="precision_limit")
        holds = abs(result.gap) <= tol + rounding and infeasibility <= COEFFICIENT_TOL
        return result if holds else replace(result, status="stalled")

    def _searched(self, f: Floats, enough: float) -> Floats:
        a = self.loss.stepped(0 * f, f, 1e6 * self.loss.costs)
        candidates = [(self.dual(a)[0], a)]
        for reach in () if self.loss.squared else REACHES:
            if candidates[-1][0] < enough:
                a = self._ascended(a, np.flatnonzero(self.loss.near_kink(f, reach)))
                candidates.append((self.dual(a)[0], a))
        return max([(0.0, 0 * f), *candidates], key=lambda candidate: candidate[0])[1]

    def _ascended(self, a: Floats, varied: Indices) -> Floats:
        """Accelerated projected gradient steps on some of the multipliers."""
        X, loss, intercept_scaling = (
            self.X[self.rows[varied]],
            self.loss.take(varied),
            self.intercept_scaling or 0.0,
        )
        length = 1 / (float((row_norms(X, squared=True) + intercept_scaling**2).sum()) or 1.0)
        negative_gradient, start = self.negative_gradient(a), a[:, varied]
        now = ahead = start
        for step in range(SEARCH_STEPS):
            change = ahead - start
            constant = intercept_scaling * (
                negative_gradient[:, -1] + intercept_scaling * change.sum(axis=1)
            )
            f = (X @ (negative_gradient[:, :-1] + change @ X).T + constant).T
            now, before = loss.stepped(ahead, f, length), now
            ahead = now + step / (step + 3) * (now - before)
        a = a.copy()
        a[:, varied] = now
        return a


def is_linear_machine(model: Any) -> bool:
    return {"loss", "intercept_scaling"} <= set(model.get_params())


def linear_parts(model: Any, X: Matrix, targets: Any, weights: Floats) -> Iterator[Verification]:
    """One for each problem that the model solved. `targets` has class numbers for a classifier."""
    w = np.atleast_2d(dense(model.coef_))
    b = np.broadcast_to(np.asarray(model.intercept_, np.float64), len(w))
    multipliers = getattr(model, "dual_coef_", None)
    if multipliers is not None and multipliers.shape[1] != len(weights):
        raise ValueError("X is not the data that this model was fitted on, in the same order.")
    intercept_scaling = model.intercept_scaling if model.fit_intercept else 0.0
    is_joint = getattr(model, "multi_class", None) == "crammer_singer"
    lasso = getattr(model, "penalty", None) == "l1" and not is_joint
    if is_joint and len(w) == 1:  # the two classes' functions are opposite
        w, b = np.vstack([-w, w]) / 2, np.append(-b, b) / 2
        multipliers = None if multipliers is None else sp.vstack([-multipliers, multipliers], "csr")
    level = float(np.median(targets)) if is_regressor(model) and intercept_scaling is None else 0.0
    for number, loss in enumerate(_losses(model, targets - level, weights)):
        rows, own = np.flatnonzero(loss.costs > 0), slice(None) if is_joint else [number]
        claim = Claim(X, rows, loss.take(rows), w[own], b[own] - level, intercept_scaling, lasso)
        yield claim.verified(None if multipliers is None else dense(multipliers[own]), model.tol)


def _losses(model: Any, targets: Any, weights: Floats) -> Iterator[Distance | WorstRival]:
    costs, squared = model.C * weights, model.loss.startswith("squared")
    if is_regressor(model):
        yield Distance(targets - model.epsilon, targets + model.epsilon, costs, squared)
        return
    labels, count = targets.astype(np.intp), len(model.classes_)
    factors = getattr(model, "class_weight_", None)
    if factors is None:
        options = {"classes": model.classes_, "y": model.classes_[labels], "sample_weight": weights}
        factors = compute_class_weight(model.class_weight, **options)
    if model.multi_class == "crammer_singer":
        yield WorstRival(labels == np.arange(count)[:, None], costs * factors[labels])
        return
    for positive in range(count == 2, count):
        own = labels == positive
        ends = np.where(own, 1.0, -np.inf), np.where(own, np.inf, -1.0)
        rest = factors[0] if count == 2 else 1.0
        yield Distance(*ends, costs * np.where(own, factors[positive], rest), squared)
