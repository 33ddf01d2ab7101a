"""Training on a budget: the model's support vectors are chosen first, and are at most that many.

In LIBSVM's layout a class pair can use only the support vectors of its own two classes. So each
pair is restricted to the span of those.
"""

from collections.abc import Iterable
from dataclasses import replace
from functools import partial
from itertools import combinations

import numpy as np

from widemargin.core.arrays import Array, Bytes, Floats, Indices, Mask
from widemargin.core.certificate import merge_certificates
from widemargin.core.progress import convergence
from widemargin.formulations.base import Hyperparameters
from widemargin.operators.sources import KernelSource
from widemargin.operators.span import Span
from widemargin.solvers.budget.loss import EITHER, NEGATIVE, POSITIVE, SmoothedLoss
from widemargin.solvers.budget.newton import SpanSolution, solve_in_span
from widemargin.solvers.stopping import Stopping
from widemargin.training.calibration import CALIBRATION_FOLDS, Calibration, LabelledClasses
from widemargin.training.context import FitContext
from widemargin.training.landmarks import Budget, Targets, choose_landmarks
from widemargin.training.model import KernelModel
from widemargin.training.platt import sigmoid_of

# The first width of the smoothing, in units of the margin or of the targets' standard deviation.
FIRST_WIDTH = 2.0
# A held-out decision value needs no more than this tolerance for the sigmoid's sake.
CALIBRATION_TOL = 0.1


def budgeted_classifier(
    C: float,
    source: KernelSource,
    classes: LabelledClasses,
    context: FitContext,
    calibration: Calibration | None,
    budget: Budget,
) -> KernelModel:
    """In the pair (i, j), with i < j, i is positive."""
    codes, n_classes = classes.codes, len(classes.labels)
    indicators = Targets(codes, n_classes, np.broadcast_to(1.0, len(codes)), classes.weights, C)
    landmarks = choose_landmarks(source, indicators, budget, context.stopping)
    by_fold = calibration and _folds_of(source, indicators, calibration, budget, context.stopping)
    pairs, fits, sigmoids = list(combinations(range(n_classes), 2)), [], []
    for number, (i, j) in enumerate(pairs):
        rows: Array = np.flatnonzero((codes == i) | (codes == j)).astype(
            np.uint32
        )  # half the memory
        span_of = partial(_span, source, rows, indicators, context.stopping)
        span = span_of(np.concatenate([landmarks[i], landmarks[j]]))
        signs = np.where((codes == i)[rows], np.uint8(POSITIVE), np.uint8(NEGATIVE))
        weights = classes.weights if len(rows) == len(codes) else classes.weights[rows]
        loss = SmoothedLoss(signs, weights, C, 0.0, FIRST_WIDTH)
        solution = solve_in_span(span, loss, _y(signs), _stopping(context, number, len(pairs)))
        fits.append((span.landmarks, solution._replace(residuals=np.empty(0))))
        if calibration and by_fold:
            spans = (
                (span_of(np.concatenate([own[i], own[j]])), is_seen) for own, is_seen in by_fold
            )
            held_out = _held_out_values(spans, rows, loss, calibration, context.stopping)
            f = _y(signs) - solution.residuals if held_out is None else held_out
            platt_weights = weights * calibration.weight_factors[rows]
            sigmoids.append(sigmoid_of(f, signs == POSITIVE, platt_weights))
    model = _gathered(landmarks, pairs, fits, source.origin)
    return model._replace(sigmoids=np.array(sigmoids)) if calibration else model


def budgeted_regressor(
    hyper: Hyperparameters,
    source: KernelSource,
    y: Floats,
    weights: Floats,
    context: FitContext,
    budget: Budget,
) -> KernelModel:
    targets = Targets(np.broadcast_to(np.intp(0), len(y)), 1, y, weights, hyper.C, float(y.std()))
    landmarks = choose_landmarks(source, targets, budget, context.stopping)
    rows, signs = np.arange(len(y)), np.full(len(y), EITHER, np.uint8)
    mean = float(np.average(y, weights=weights))
    if hyper.quantile:  # each row comes twice: with its cost above f, and with its cost below
        rows, signs = np.tile(rows, 2), np.array([POSITIVE, NEGATIVE], np.uint8).repeat(len(y))
        y, weights = y[rows], np.outer([hyper.quantile, 1 - hyper.quantile], weights).ravel()
    span = _span(source, rows, targets, context.stopping, landmarks[0])
    width = max(FIRST_WIDTH * targets.spread, context.stopping.tol)
    loss = SmoothedLoss(signs, weights, hyper.C, hyper.epsilon, width)
    solution = solve_in_span(span, loss, y - mean, _stopping(context, 0, 1))
    solution = solution._replace(intercept=solution.intercept + mean)
    return _gathered(landmarks, [(0, 0)], [(span.landmarks, solution)], source.origin)


def _y(signs: Bytes) -> Array:
    return np.where(signs == POSITIVE, np.int8(1), np.int8(-1))


def _stopping(context: FitContext, number: int, n_problems: int) -> Stopping:
    if not (report := context.report):
        return context.stopping
    share = convergence(lambda _, done: report(0, (number + done) / n_problems), 0)
    return replace(context.stopping, report=share)


def _span(
    source: KernelSource, rows: Indices, targets: Targets, stopping: Stopping, landmarks: Indices
) -> Span:
    return Span(source, rows, landmarks, targets.negligible_residual, stopping.is_out_of_time)


def _folds_of(
    source: KernelSource,
    targets: Targets,
    calibration: Calibration,
    budget: Budget,
    stopping: Stopping,
) -> list[tuple[list[Indices], Mask]]:
    """For each fold, the landmarks that the other rows choose, and which rows those are.

    Landmarks that had seen the held-out labels would make the probabilities overconfident.
    """
    folds = []
    for fold in range(CALIBRATION_FOLDS):
        is_seen = calibration.folds != fold
        totals = np.bincount(targets.codes, targets.weights * is_seen, targets.n_classes)
        is_seen |= (totals == 0)[targets.codes]  # a class that is too small to hold out
        seen = targets._replace(weights=targets.weights * is_seen)
        folds.append((choose_landmarks(source, seen, budget, stopping), is_seen))
    return folds


def _held_out_values(
    spans: Iterable[tuple[Span, Mask]],
    rows: Indices,
    loss: SmoothedLoss,
    calibration: Calibration,
    stopping: Stopping,
) -> Floats | None:
    """f on a pair's `rows`, from fits in which each fold has no weight. None if time runs out."""
    y, f, folds = _y(loss.signs), np.empty(len(rows)), calibration.folds[rows]
    rough = replace(stopping, tol=max(stopping.tol, CALIBRATION_TOL))
    for fold, (span, is_seen) in enumerate(spans):
        seen = loss._replace(weights=loss.weights * is_seen[rows])
        f[folds == fold] = (y - solve_in_span(span, seen, y, rough).residuals)[folds == fold]
        if stopping.is_out_of_time():
            return None
    return f


def _gathered(
    landmarks: list[Indices],
    pairs: list[tuple[int, int]],
    fits: list[tuple[Indices, SpanSolution]],
    origin: Floats,
) -> KernelModel:
    """The model in LIBSVM's layout, without the landmarks that no pair has used."""
    support = np.concatenate(landmarks)
    codes = np.repeat(np.arange(len(landmarks)), [len(own) for own in landmarks])
    dual_coef, order = np.zeros((max(len(landmarks) - 1, 1), len(support))), np.argsort(support)
    for (i, j), (used, solution) in zip(pairs, fits, strict=True):
        columns = order[np.searchsorted(support, used, sorter=order)]
        dual_coef[np.where(codes[columns] == i, max(j - 1, 0), i), columns] = solution.beta
    is_used, solutions = dual_coef.any(axis=0), [solution for _, solution in fits]
    return KernelModel(
        support=support[is_used],
        n_support=np.bincount(codes[is_used], minlength=len(landmarks)),
        dual_coef=np.ascontiguousarray(dual_coef[:, is_used]),
        intercepts=np.array([each.intercept for each in solutions]),
        squared_norms=np.array([each.squared_norm for each in solutions]),
        steps=np.array([max(each.steps, 1) for each in solutions]),
        certificate=merge_certificates([each.certificate for each in solutions]),
        origin=origin,
        sigmoids=np.zeros((len(pairs), 2)),
    )
