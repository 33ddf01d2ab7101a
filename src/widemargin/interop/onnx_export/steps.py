"""The table of the steps that may be exported.

A step is allowed only if its exact class is here: a subclass has code that would be lost.
`tests/interop/test_onnx_steps.py` compares every entry with the model, and fails for a new one.
"""

from collections.abc import Callable
from importlib import import_module
from pkgutil import resolve_name
from typing import Any

import numpy as np
from sklearn import (
    calibration,
    compose,
    decomposition,
    ensemble,
    feature_selection,
    frozen,
    impute,
    model_selection,
    multiclass,
    multioutput,
    pipeline,
    preprocessing,
    random_projection,
)
from sklearn.model_selection import _search_successive_halving as halving

from widemargin.estimators.classifiers import SVC, NuSVC
from widemargin.estimators.linear import LinearSVC, LinearSVR
from widemargin.estimators.outliers import SVDD, OneClassSVM
from widemargin.estimators.quantiles import QuantileSVR
from widemargin.estimators.regressors import SVR, NuSVR
from widemargin.estimators.subclassing import SVM_MODULE
from widemargin.interop.converting import from_sklearn
from widemargin.interop.onnx_export import categories, holders, svms, transformers
from widemargin.interop.onnx_export.graph import refusal
from widemargin.interop.onnx_export.inputs import Columns, Inputs
from widemargin.interop.onnx_export.outputs import Results, onnx_file
from widemargin.interop.onnx_export.walk import Step, Walk
from widemargin.interop.patching import SVM_NAMES
from widemargin.interop.private_state import CONSTANT_PREDICTOR
from widemargin.search.searchcv import SearchCV


def _holder(convert: Callable[..., Columns | Results], options: str | None = None) -> Step:
    return Step(convert, options, holds=True)


def _scikit_learns_svm(walk: Walk, svm: Any, x: Columns) -> Results:
    """They differ from ours at f = 0, where they follow LIBSVM and LIBLINEAR."""
    ours = from_sklearn(svm)
    if type(ours) in (SVC, NuSVC):
        ours.class_order_ = np.arange(len(ours.classes_))
    results = walk.predicted(ours, x)
    if type(ours) is LinearSVC and results.decision.width == 1:
        return results._replace(winners=(results.decision.tensor > 0).as_numbers())
    return results


SVD_OPTIONS = "n_components n_oversamples power_iteration_normalizer tol"
PROJECTION_OPTIONS = "n_components eps density dense_output compute_inverse_components"
ENCODER_OPTIONS = "categories dtype handle_unknown min_frequency max_categories"
SELECTORS = """
    GenericUnivariateSelect RFE RFECV SelectFdr SelectFpr SelectFromModel SelectFwe SelectKBest
    SelectPercentile SequentialFeatureSelector VarianceThreshold
""".split()  # noqa: SIM905

STEPS: dict[type, Step] = {
    **dict.fromkeys([SVC, NuSVC], Step(svms.kernel_classifier)),
    **dict.fromkeys([SVR, NuSVR, QuantileSVR], Step(svms.kernel_regressor)),
    **dict.fromkeys([OneClassSVM, SVDD], Step(svms.novelty_detector)),
    LinearSVC: Step(svms.linear_classifier),
    LinearSVR: Step(svms.linear_regressor),
    **{getattr(import_module(SVM_MODULE), name): _holder(_scikit_learns_svm) for name in SVM_NAMES},
    # From numbers to numbers.
    preprocessing.StandardScaler: Step(transformers.standard_scaler, "with_mean with_std"),
    preprocessing.RobustScaler: Step(
        transformers.robust_scaler, "with_centering with_scaling quantile_range unit_variance"
    ),
    preprocessing.MaxAbsScaler: Step(transformers.max_abs_scaler, "clip"),
    preprocessing.MinMaxScaler: Step(transformers.min_max_scaler, "feature_range clip"),
    preprocessing.Normalizer: Step(transformers.normalizer, "norm"),
    preprocessing.Binarizer: Step(transformers.binarizer, "threshold"),
    preprocessing.PolynomialFeatures: Step(
        transformers.polynomial_features, "degree interaction_only include_bias order"
    ),
    preprocessing.FunctionTransformer: Step(
        transformers.function_transformer,
        "func inverse_func kw_args inv_kw_args validate accept_sparse check_inverse "
        "feature_names_out",
    ),
    decomposition.PCA: Step(transformers.pca, f"{SVD_OPTIONS} whiten svd_solver iterated_power"),
    decomposition.IncrementalPCA: Step(transformers.pca, "n_components whiten batch_size"),
    decomposition.TruncatedSVD: Step(transformers.projection, f"{SVD_OPTIONS} algorithm n_iter"),
    random_projection.GaussianRandomProjection: Step(transformers.projection, PROJECTION_OPTIONS),
    **{getattr(feature_selection, name): Step(transformers.selector) for name in SELECTORS},
    # Missing values and categories.
    impute.SimpleImputer: Step(
        categories.simple_imputer,
        "missing_values strategy fill_value add_indicator keep_empty_features",
    ),
    preprocessing.OneHotEncoder: Step(
        categories.one_hot_encoder, f"{ENCODER_OPTIONS} drop sparse_output feature_name_combiner"
    ),
    preprocessing.OrdinalEncoder: Step(
        categories.ordinal_encoder, f"{ENCODER_OPTIONS} unknown_value encoded_missing_value"
    ),
    # Steps that hold others.
    pipeline.Pipeline: _holder(holders.pipeline, "steps transform_input"),
    pipeline.FeatureUnion: _holder(holders.feature_union, "transformer_list transformer_weights"),
    compose.ColumnTransformer: _holder(
        holders.column_transformer, "transformers remainder sparse_threshold transformer_weights"
    ),
    SearchCV: _holder(holders.search),
    model_selection.GridSearchCV: _holder(holders.search),
    model_selection.RandomizedSearchCV: _holder(holders.search),
    halving.HalvingGridSearchCV: _holder(holders.search),
    halving.HalvingRandomSearchCV: _holder(holders.search),
    frozen.FrozenEstimator: _holder(holders.frozen, "estimator"),
    multiclass.OneVsRestClassifier: _holder(holders.one_vs_rest, "estimator"),
    resolve_name(CONSTANT_PREDICTOR): Step(holders.constant_predictor),
    multiclass.OneVsOneClassifier: _holder(holders.one_vs_one, "estimator"),
    model_selection.FixedThresholdClassifier: _holder(
        holders.fixed_threshold, "estimator threshold pos_label response_method"
    ),
    model_selection.TunedThresholdClassifierCV: _holder(
        holders.tuned_threshold,
        "estimator scoring response_method thresholds cv refit store_cv_results",
    ),
    calibration.CalibratedClassifierCV: _holder(holders.calibrated, "estimator method cv ensemble"),
    multioutput.MultiOutputRegressor: _holder(holders.multi_output_regressor, "estimator"),
    ensemble.VotingRegressor: _holder(holders.voting_regressor, "estimators weights"),
    ensemble.BaggingRegressor: _holder(
        holders.bagging_regressor,
        "estimator n_estimators max_samples max_features bootstrap bootstrap_features oob_score "
        "warm_start",
    ),
    compose.TransformedTargetRegressor: _holder(
        holders.transformed_target, "regressor transformer func inverse_func check_inverse"
    ),
}


def estimator_file(model: Any) -> bytes:
    """A model that was fitted on a data frame gets an input for each column, and any other one."""
    first = _first_step(model)
    if not hasattr(first, "n_features_in_"):
        raise refusal(f"its {type(first).__name__} does not read rows of numbers or categories")
    names = np.asarray(getattr(first, "feature_names_in_", [])).tolist()
    inputs = Inputs(names, first.n_features_in_)
    return onnx_file(inputs, Walk(STEPS).predicted(model, inputs.columns))


def _first_step(step: Any) -> Any:
    """The step that knows the input. A pipeline that begins with "passthrough" does not."""
    convert = Walk(STEPS).check(step).convert
    if convert in (holders.pipeline, holders.feature_union):
        named = step.steps if convert is holders.pipeline else step.transformer_list
        inner = [each for _, each in named if each is not None and not isinstance(each, str)]
        return _first_step(inner[0]) if inner else step
    if convert is holders.search:
        return _first_step(holders.best_model(step))
    is_unaware = not hasattr(step, "n_features_in_") and hasattr(step, "estimators_")
    return _first_step(step.estimators_[0]) if is_unaware else step
