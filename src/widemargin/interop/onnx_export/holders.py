"""scikit-learn's steps that hold others. `walk` converts what they hold."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from sklearn.preprocessing import (
    FunctionTransformer,
    MaxAbsScaler,
    MinMaxScaler,
    RobustScaler,
    StandardScaler,
)

from widemargin.interop.onnx_export import voting
from widemargin.interop.onnx_export.graph import Tensor, joined, refusal
from widemargin.interop.onnx_export.inputs import Columns, side_by_side
from widemargin.interop.onnx_export.outputs import (
    Results,
    Values,
    joined_values,
    probability_values,
)
from widemargin.interop.onnx_export.walk import Walk
from widemargin.interop.parts import selected_positions

# A scaler is known by its inverse at 0 and here. At 1, a large centre would hide its factor.
FAR = 2.0**60


def pipeline(walk: Walk, step: Any, x: Columns) -> Columns | Results:
    *earlier, last = (each for _, each in step.steps)
    for each in earlier:
        x = walk.transformed(each, x)
    return walk.converted(last, x)


def best_model(search: Any) -> Any:
    if not hasattr(search, "best_estimator_"):
        raise refusal(f"this {type(search).__name__} has refit=False, and so holds no fitted model")
    return search.best_estimator_


def search(walk: Walk, step: Any, x: Columns) -> Columns | Results:
    return walk.converted(best_model(step), x)


def frozen(walk: Walk, step: Any, x: Columns) -> Columns | Results:
    return walk.converted(step.estimator, x)


def feature_union(walk: Walk, step: Any, x: Columns) -> Columns:
    return _union(walk, step, [(name, each, x) for name, each in step.transformer_list])


def column_transformer(walk: Walk, step: Any, x: Columns) -> Columns:
    branches = [
        (name, each, x.take(selected_positions(step, selection)))
        for name, each, selection in step.transformers_
    ]
    return _union(walk, step, branches)


def _union(walk: Walk, step: Any, branches: list[tuple[str, Any, Columns]]) -> Columns:
    parts = []
    for name, each, x in branches:
        weight = (step.transformer_weights or {}).get(name, 1)
        if x.width and not (isinstance(each, str) and each == "drop"):
            part = walk.transformed(each, x)
            parts.append(part if weight == 1 else _weighted(part, weight))
    return side_by_side(parts)


def _weighted(x: Columns, weight: Any) -> Columns:
    divisor = np.where(weight == 0, 1, weight)
    return x.computed(
        x.values * weight,
        lambda probe: probe._replace(rows=probe.rows / divisor, slopes=probe.slopes * abs(divisor)),
    )


def _members(walk: Walk, estimators: Sequence[Any], x: Columns) -> list[Results]:
    x.inputs.graph.holds_per_row(len(estimators))
    return [walk.predicted(each, x) for each in estimators]


def _decisions(step: Any, members: list[Results]) -> Values:
    """A column for each member, which must be a classifier of two classes."""
    if any(len(each.classes) != 2 or each.is_one_class or not each.values for each in members):
        raise refusal(f"its {type(step).__name__} must hold classifiers with decision values")
    return joined_values([each.decision for each in members])


def constant_predictor(step: Any, x: Columns) -> Results:
    """What one-vs-rest holds for a label that never varies. Its decision value is 0 or 1."""
    label = x.values.take([0]).op("IsNaN").as_numbers() * 0 + float(np.ravel(step.y_)[0])
    probabilities = Values(joined([1 - label, label]), 2, 0.0, 1.0)
    return Results(Values(label, 1, 0.0, 1.0), label, [0, 1], probabilities)


def one_vs_rest(walk: Walk, step: Any, x: Columns) -> Results:
    """Unlike an SVM alone, it takes a decision value of 0 for the negative class."""
    members = _members(walk, step.estimators_, x)
    f = _decisions(step, members)
    results = Results(f, (f.tensor > 0).as_numbers(), step.classes_, is_mirrored=f.width == 1)
    if step.multilabel_:
        results = results._replace(classes=[0, 1], n_labels=f.width)
    elif len(step.classes_) == 1:
        raise refusal("its OneVsRestClassifier has one class, and so predicts a constant")
    elif f.width > 1:
        results = results._replace(winners=f.tensor.argmax())
    if not all(each.probabilities for each in members):
        return results
    p = joined([each.scores.tensor.take([1]) for each in members])
    if not step.multilabel_:
        p = joined([1 - p, p]) if f.width == 1 else p / p.reduce()
    return results._replace(probabilities=probability_values(p, len(step.classes_), f.tol))


def one_vs_one(walk: Walk, step: Any, x: Columns) -> Results:
    """In each of its pairs the second class is the positive one."""
    members, n_classes = _members(walk, step.estimators_, x), len(step.classes_)
    f = _decisions(step, members)
    first_wins = joined([each.winners for each in members if each.winners]).equals(0)
    scores = voting.one_vs_rest(voting.votes(first_wins, n_classes), -f.tensor, n_classes)
    if n_classes > 2:
        return Results(
            Values(scores, n_classes, n_classes, f.tol), scores.argmax(), step.classes_, n_labels=1
        )
    second = Values(scores.take([1]), 1, n_classes, f.tol)
    return Results(
        second, (second.tensor > 0).as_numbers(), step.classes_, is_mirrored=True, n_labels=1
    )


def fixed_threshold(walk: Walk, step: Any, x: Columns) -> Results:
    results = walk.predicted(getattr(step, "estimator_", step.estimator), x)
    return _thresholded(step, results, step.threshold, step.pos_label)


def tuned_threshold(walk: Walk, step: Any, x: Columns) -> Results:
    positive = step._curve_scorer._get_pos_label()
    return _thresholded(step, walk.predicted(step.estimator_, x), step.best_threshold_, positive)


def _thresholded(step: Any, results: Results, threshold: Any, positive_label: Any) -> Results:
    classes = np.asarray(results.classes).tolist()
    if len(classes) != 2 or results.is_one_class or (results.n_labels or 1) > 1:
        raise refusal(f"its {type(step).__name__} must hold a classifier of two classes")
    positive = 1 if positive_label is None else classes.index(positive_label)
    if results.probabilities and step.response_method != "decision_function":
        score, usual = results.probabilities.tensor.take([positive]), 0.5
    else:
        score, usual = results.decision.tensor * (1 if positive else -1), 0.0
    is_positive = (score >= (usual if threshold == "auto" else threshold)).as_numbers()
    return results._replace(n_labels=None, winners=is_positive if positive else 1 - is_positive)


def calibrated(walk: Walk, step: Any, x: Columns) -> Results:
    """The mean, over its folds, of each class's calibrated decision value as a share of all."""
    if step.method not in ("sigmoid", "isotonic"):
        raise refusal(f"its CalibratedClassifierCV has method={step.method!r}")
    n_classes, folds = len(step.classes_), []
    for fold in step.calibrated_classifiers_:
        results = walk.predicted(fold.estimator, x)
        if results.probabilities:  # whether those are used depends on scikit-learn's version
            raise refusal(
                "its CalibratedClassifierCV holds a classifier that has probabilities of its own. "
                "Fit that with probability=False"
            )
        f = results.decision
        if list(results.classes) != list(step.classes_) or f.width not in (1, n_classes):
            raise refusal("its CalibratedClassifierCV lacks a decision value for some class")
        curves = enumerate(fold.calibrators)
        p = joined([_curve(step.method, curve, f.tensor.take([at])) for at, curve in curves])
        if n_classes == 2:
            folds.append(joined([1 - p, p]))
        else:
            folds.append((p / p.reduce()).replaced(p.reduce().equals(0), 1 / n_classes))
    mean = sum(folds[1:], folds[0]) / len(folds)
    return Results(None, mean.argmax(), step.classes_, probability_values(mean, n_classes, f.tol))


def _curve(method: str, calibrator: Any, f: Tensor) -> Tensor:
    if method == "sigmoid":
        return voting.sigmoid(f, calibrator.a_, calibrator.b_)
    knots, levels = calibrator.X_thresholds_, calibrator.y_thresholds_
    f.graph.holds_per_row(len(knots))
    f = f.clip(knots[0], knots[-1])
    piece: Tensor = (f >= knots).as_numbers().reduce() - 1
    slopes = np.append(np.diff(levels) / np.diff(knots), 0)
    start, level, slope = (piece.looked_up(np.float64(each)) for each in (knots, levels, slopes))
    return (f - start) * slope + level


def _regressions(step: Any, members: list[Results]) -> Values:
    if any(each.winners or each.decision.width > 1 for each in members):
        raise refusal(f"its {type(step).__name__} must hold regressors of one target")
    return joined_values([each.decision for each in members])


def multi_output_regressor(walk: Walk, step: Any, x: Columns) -> Results:
    return Results(_regressions(step, _members(walk, step.estimators_, x)))


def _averaged(values: Values, weights: Sequence[float]) -> Results:
    shares = np.array(weights, np.float64)[:, None] / np.sum(weights)
    return Results(values._replace(tensor=values.tensor @ shares, width=1))


def voting_regressor(walk: Walk, step: Any, x: Columns) -> Results:
    weights = np.ones(len(step.estimators)) if step.weights is None else np.array(step.weights)
    is_kept = [not isinstance(each, str) for _, each in step.estimators]
    return _averaged(
        _regressions(step, _members(walk, step.estimators_, x)), weights[is_kept].tolist()
    )


def bagging_regressor(walk: Walk, step: Any, x: Columns) -> Results:
    pairs = zip(step.estimators_, step.estimators_features_, strict=True)
    members = [walk.predicted(each, x.take(features)) for each, features in pairs]
    return _averaged(_regressions(step, members), [1.0] * len(members))


def transformed_target(walk: Walk, step: Any, x: Columns) -> Results:
    """The regressor's values, through the inverse of a scaler or of a logarithm."""
    f, transformer = walk.predicted(step.regressor_, x).decision, step.transformer_
    walk.check(transformer)
    if type(transformer) in (StandardScaler, RobustScaler, MinMaxScaler, MaxAbsScaler):
        shift, far = np.asarray(transformer.inverse_transform(np.outer([0, FAR], np.ones(f.width))))
        return Results(f.scaled((far - shift) / FAR, shift))
    inverse = (
        transformer.inverse_func if type(transformer) is FunctionTransformer else NotImplemented
    )
    if inverse is None:
        return Results(f)
    if (inverse is np.exp or inverse is np.expm1) and not transformer.inv_kw_args:
        # An error of tol in the logarithm is a relative error of tol.
        return Results(f._replace(tensor=f.tensor.op("Exp") - float(inverse is np.expm1), size=1.0))
    raise refusal(
        f"its TransformedTargetRegressor inverts a {type(transformer).__name__}. It may have one "
        "of the four scalers, or the inverse_func numpy.exp or numpy.expm1"
    )
