"""`verify` for `LinearSVC` and `LinearSVR`, which are judged by their duality gap.

The primal objective comes from `coef_` and `intercept_`, and the dual from `dual_coef_`.
scikit-learn's models keep no multipliers, so for those good ones are searched for. Any feasible
multipliers bound the optimum from below, so a poor search can only make the gap look wider.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import scipy.sparse as sp
from sklearn.base import is_regressor
from sklearn.utils.class_weight import compute_class_weight
from sklearn.utils.extmath import row_norms

from widemargin.core.arrays import EPS, Floats, Indices, Mask, Matrix
from widemargin.diagnostics.conditions import COEFFICIENT_TOL, Verification
from widemargin.diagnostics.functions import NaiveLinearFunction, dense
from widemargin.diagnostics.losses import NaiveCrammerSingerLoss, NaiveIntervalLoss, NaiveLoss
from widemargin.diagnostics.sums import exact_direction

# f fixes a row's multiplier except at a kink of the loss. So the search varies only the rows within
# each of these distances of a kink in turn, for this many steps each.
KINK_RADII = (1e-3, 1e-2, 1e-1)
DUAL_ASCENT_STEPS = 1000


@dataclass(frozen=True)
class ClaimedOptimum:
    """The claim that (w, b) minimises penalty + loss on X[rows].

    w has shape (n_outputs, n_features) and b (n_outputs,). The penalty is |u|^2 / 2, or |u|_1 if
    `l1_penalty`. `intercept_scaling` is the value of the constant feature that stands for a
    penalised intercept. It is 0 without an intercept, and None for an unpenalised one, which adds
    the dual constraint sum(a) = 0. Multipliers a have shape (n_outputs, len(rows)).
    """

    X: Matrix
    rows: Indices
    loss: NaiveLoss
    w: Floats
    b: Floats
    intercept_scaling: float | None
    l1_penalty: bool

    @property
    def u(self) -> Floats:
        """The penalised weights: w, and a last column for the constant feature, if any, or zero."""
        last = self.b / self.intercept_scaling if self.intercept_scaling else 0 * self.b
        return np.column_stack([self.w, last])

    def negative_gradient(self, a: Floats) -> Floats:
        """Return sum_i a_i (x_i, intercept_scaling): minus the loss's gradient with respect to u.

        With an unpenalised intercept the rows are centred first, because sum(a) is 0 only up to
        rounding, and an offset in the data would magnify that error.
        """
        support = np.flatnonzero(a.any(axis=0))
        vectors = self.X[self.rows[support]]
        origin = np.zeros(self.X.shape[1])
        if self.intercept_scaling is None and len(support):
            origin = np.asarray(vectors.mean(axis=0)).ravel()
        directions = [exact_direction(vectors, row[support], origin) for row in a]
        return np.column_stack([directions, (self.intercept_scaling or 0) * a.sum(axis=1)])

    def dual_and_stationarity(self, a: Floats) -> tuple[float, float]:
        """Return the dual objective at a, and the error in the stationarity condition.

        That condition says that the negative gradient v is a subgradient of the penalty at u.
        For the L2 penalty it is v = u, and the error is relative to their size.
        """
        v, u = self.negative_gradient(a), self.u
        if self.l1_penalty:
            error = np.where(u == 0, np.abs(v) - 1, np.abs(v - np.sign(u))).max(initial=0)
            # The dual of the L1 penalty demands max|v| <= 1, so scale a down until that holds.
            return self.loss.dual_term(a / max(np.abs(v).max(), 1)), float(error)
        size = max(np.linalg.norm(u), np.linalg.norm(v)) or 1.0
        dual = self.loss.dual_term(a) - float(np.sum(v**2)) / 2
        return dual, float(np.linalg.norm(u - v) / size)

    def verify(self, dual_coef: Floats | None, tol: float) -> Verification:
        """Judge the claim by its relative duality gap.

        `dual_coef` has the model's multipliers for all rows of X, or is None if it keeps none.
        """
        loss, u = self.loss, self.u
        f, errors = self._decision_values()
        primal = float(np.abs(u).sum() if self.l1_penalty else np.sum(u**2) / 2) + loss.value(f)
        if dual_coef is None:
            a = self._search_multipliers(f, goal=primal * (1 - tol))
        else:
            a = dual_coef[:, self.rows]
        dual, stationarity = self.dual_and_stationarity(a)
        imbalance = max(abs(math.fsum(row)) for row in a) if self.intercept_scaling is None else 0.0
        infeasibility = max(loss.infeasibility(a), imbalance) / (np.abs(a).sum() or 1.0)
        # The projected gradient of the dual, in the units of f.
        residuals = np.abs(loss.dual_step(a, f, loss.costs) - a) / loss.costs / (1 + loss.squared)
        violation = float(residuals.max(initial=0))
        # An error in f changes the primal by the slope of the loss times that error.
        slopes = np.abs(a) if loss.squared else loss.costs * (a != 0)
        rounding = EPS + float(np.linalg.norm(slopes * errors)) / (primal or 1.0)
        result = Verification(
            stationarity=stationarity,
            primal_feasibility=0.0,
            dual_feasibility=float(infeasibility),
            complementarity=violation,
            primal=primal,
            dual=dual,
            kkt_violation=violation,
            rounding=rounding,
            status="optimal",
        )
        if result.rounding > 2 * tol:
            return replace(result, status="precision_limit")
        holds = abs(result.gap) <= tol + rounding and infeasibility <= COEFFICIENT_TOL
        return result if holds else replace(result, status="stalled")

    def _decision_values(self) -> tuple[Floats, Floats]:
        """Return f and its rounding errors, both of shape (n_outputs, len(rows))."""
        functions = (NaiveLinearFunction(w, b) for w, b in zip(self.w, self.b, strict=True))
        scores = np.array([function.scores(self.X, self.rows) for function in functions])
        return scores[:, 0], scores[:, 1]

    def _search_multipliers(self, f: Floats, goal: float) -> Floats:
        """Return the best multipliers found, stopping once their dual objective reaches `goal`."""
        # A very long step from zero sends each multiplier to the value that f implies for it.
        a = self.loss.dual_step(0 * f, f, 1e6 * self.loss.costs)
        candidates = [(self.dual_and_stationarity(a)[0], a)]
        for radius in () if self.loss.squared else KINK_RADII:
            if candidates[-1][0] < goal:
                a = self._ascend(a, np.flatnonzero(self.loss.near_kink(f, radius)))
                candidates.append((self.dual_and_stationarity(a)[0], a))
        return max([(0.0, 0 * f), *candidates], key=lambda candidate: candidate[0])[1]

    def _ascend(self, a: Floats, varied: Indices) -> Floats:
        """Return a after projected gradient ascent on a[:, varied], with Nesterov's momentum."""
        X = self.X[self.rows[varied]]
        loss = self.loss.take(varied)
        scaling = self.intercept_scaling or 0.0
        # The trace of the dual's Hessian bounds its largest eigenvalue, so this step is safe.
        step_size = 1 / (float((row_norms(X, squared=True) + scaling**2).sum()) or 1.0)
        start = a[:, varied]
        u_at_start = self.negative_gradient(a)
        current = extrapolated = start
        for step in range(DUAL_ASCENT_STEPS):
            change = extrapolated - start
            intercept = scaling * (u_at_start[:, -1] + scaling * change.sum(axis=1))
            f = (X @ (u_at_start[:, :-1] + change @ X).T + intercept).T
            previous, current = current, loss.dual_step(extrapolated, f, step_size)
            extrapolated = current + step / (step + 3) * (current - previous)
        a = a.copy()
        a[:, varied] = current
        return a


def is_linear_svm(model: Any) -> bool:
    """Whether the model is a `LinearSVC` or a `LinearSVR`, ours or scikit-learn's."""
    return {"loss", "intercept_scaling"} <= set(model.get_params())


def verify_linear(model: Any, X: Matrix, targets: Any, weights: Floats) -> Iterator[Verification]:
    """Verify each problem that a linear SVM solved: one per column of y or per class, or else one.

    For a classifier, `targets` has each row's position in `classes_`, or is its indicator matrix.
    """
    w = np.atleast_2d(dense(model.coef_))
    b = np.broadcast_to(np.asarray(model.intercept_, np.float64), len(w))
    multipliers = getattr(model, "dual_coef_", None)
    if multipliers is not None and multipliers.shape[1] != len(weights):
        raise ValueError("X is not the data that this model was fitted on, in the same order.")
    crammer_singer = getattr(model, "multi_class", None) == "crammer_singer"
    l1_penalty = getattr(model, "penalty", None) == "l1" and not crammer_singer
    if crammer_singer and len(w) == 1:
        # The model keeps only f_1 - f_0 for two classes, whose functions are opposite.
        w, b = np.vstack([-w, w]) / 2, np.append(-b, b) / 2
        multipliers = None if multipliers is None else sp.vstack([-multipliers, multipliers], "csr")
    for number, (loss, shift, scaling) in enumerate(_problems(model, targets, weights)):
        rows = np.flatnonzero(loss.costs > 0)
        outputs = slice(None) if crammer_singer else [number]
        claim = ClaimedOptimum(
            X, rows, loss.take(rows), w[outputs], b[outputs] - shift, scaling, l1_penalty
        )
        yield claim.verify(None if multipliers is None else dense(multipliers[outputs]), model.tol)


def _problems(
    model: Any, targets: Any, weights: Floats
) -> Iterator[tuple[NaiveLoss, float, float | None]]:
    """Yield each problem's loss, what was subtracted from its targets, and its intercept scaling.

    An unpenalised intercept absorbs a shift of the targets. Centred ones cancel less in the dual.
    A label with rows of only one class has a constant model, whose intercept is never penalised.
    """
    scaling = model.intercept_scaling if model.fit_intercept else 0.0
    columns = targets.reshape(len(weights), -1).T
    if is_regressor(model):
        costs, squared = model.C * weights, model.loss.startswith("squared")
        for y in columns:
            shift = float(np.median(y)) if scaling is None else 0.0
            tube = y - shift - model.epsilon, y - shift + model.epsilon
            yield NaiveIntervalLoss(*tube, costs, squared), shift, scaling
    elif len(columns) == 1:
        yield from ((loss, 0.0, scaling) for loss in _class_losses(model, targets, weights))
    else:
        for y, factors in zip(columns, model.class_weight_, strict=True):
            loss = _hinge_loss(model, y == 1, weights * factors[y])
            yield loss, 0.0, scaling if np.ptp(y[loss.costs > 0]) else None


def _hinge_loss(model: Any, is_positive: Mask, weights: Floats) -> NaiveIntervalLoss:
    lower, upper = np.where(is_positive, 1.0, -np.inf), np.where(is_positive, np.inf, -1.0)
    return NaiveIntervalLoss(lower, upper, model.C * weights, model.loss.startswith("squared"))


def _class_losses(model: Any, labels: Indices, weights: Floats) -> Iterator[NaiveLoss]:
    """Yield the loss of each of a classifier's problems, over all rows."""
    n_classes = len(model.classes_)
    class_weights = getattr(model, "class_weight_", None)
    if class_weights is None:
        options = {"classes": model.classes_, "y": model.classes_[labels], "sample_weight": weights}
        class_weights = compute_class_weight(model.class_weight, **options)
    if model.multi_class == "crammer_singer":
        one_hot = labels == np.arange(n_classes)[:, None]
        yield NaiveCrammerSingerLoss(one_hot, model.C * weights * class_weights[labels])
        return
    # As in LIBLINEAR, one-vs-rest applies a class's weight only where it is the positive class.
    negative_weight = class_weights[0] if n_classes == 2 else 1.0
    for positive in [1] if n_classes == 2 else range(n_classes):
        is_positive = labels == positive
        factors = np.where(is_positive, class_weights[positive], negative_weight)
        yield _hinge_loss(model, is_positive, weights * factors)
