"""Holds every entry of the table of steps to the model, in onnxruntime, and refuses the rest."""

from importlib import import_module

import numpy as np
import pandas as pd
import pytest
from sklearn import decomposition, ensemble, feature_selection, model_selection, preprocessing
from sklearn.base import clone
from sklearn.calibration import CalibratedClassifierCV
from sklearn.compose import ColumnTransformer, TransformedTargetRegressor, make_column_selector
from sklearn.experimental import enable_halving_search_cv  # noqa: F401
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.frozen import FrozenEstimator
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import FixedThresholdClassifier, TunedThresholdClassifierCV
from sklearn.multiclass import OneVsOneClassifier, OneVsRestClassifier
from sklearn.multioutput import MultiOutputRegressor
from sklearn.pipeline import FeatureUnion, Pipeline, make_pipeline
from sklearn.preprocessing import FunctionTransformer, OneHotEncoder, OrdinalEncoder, StandardScaler
from sklearn.random_projection import GaussianRandomProjection

import widemargin as wm
from tests.onnx_runs import Export, assert_same_answers
from tests.truth import noisy_classes, noisy_curve
from widemargin.estimators.subclassing import SVM_MODULE
from widemargin.interop.onnx_export import steps
from widemargin.interop.patching import SVM_NAMES

# scikit-learn warns of unknown categories, empty columns and constant labels, which are the point.
pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")
N_TRAINING = 90


def classes(count):
    return noisy_classes(0, 130, classes=count)


def curve():
    return noisy_curve(0, 130)


def positive():
    X, y = curve()
    return np.exp(X), np.exp(y / 2)


def skewed():
    """The new rows pass the range of the training rows, and one is all zeros."""
    X, y = classes(2)
    X = X * [1, 5, 0.2, 2] + [3, -8, 0, 1]
    X[N_TRAINING:] *= 1.5
    X[-1] = 0
    return X, y


def targets():
    X, y = curve()
    return X, np.c_[y, 100 * X[:, 1] + 500]


def labels():
    X, y = classes(3)
    return X, np.c_[y > 0, X[:, 1] > 0, y < 9, y > 9].astype(int)


def gappy(mark=np.nan):
    X, y = classes(2)
    X[::7, 1] = X[:N_TRAINING, 2] = X[-3:, 0] = mark
    return X, y


def table():
    """Common, rare, missing and unseen categories, of text and of numbers."""
    X, y = classes(2)
    rng = np.random.default_rng(0)
    towns = rng.choice(np.array(["Köln", "Oslo", "oslo", np.nan], object), len(y))
    towns[[3, 9, 11, -1, -2, -3]] = ["Bern", "Pisa", "Pisa", "Rome", "Pisa", "OSLO"]
    doses = rng.choice([0.1, 0.25, 7.0, np.nan], len(y))
    doses[[5, -4, -5]] = [0.2, 0.2, 9.0]
    columns = {"size (cm)": X[:, 0], "label": X[:, 3], "town": towns, "dose": doses}
    return pd.DataFrame(columns).assign(flag=X[:, 1] > 0), y


def before_svc(*transformers, data=skewed):
    return [(make_pipeline(each, wm.SVC()), data) for each in transformers]


def encoding(*encoders):
    columns = ["town", "dose", "flag"]
    branches = ([("codes", each, columns)] for each in encoders)
    return before_svc(
        *(ColumnTransformer(b, remainder="passthrough") for b in branches), data=table
    )


def classifying(*models, counts=(2, 4)):
    return [(model, lambda k=k: classes(k)) for model in models for k in counts]


def on_target(data=curve, regressor=None, **options):
    return TransformedTargetRegressor(regressor or wm.SVR(), **options), data


def scikit_learns(name):
    return getattr(import_module(SVM_MODULE), name)()


GRID = {"C": [0.5, 4]}
HALVING = {"cv": 2, "min_resources": 60}
RARE = {"min_frequency": 4}
BY_RANK = {"handle_unknown": "use_encoded_value", "unknown_value": -1, "encoded_missing_value": -2}
WITH_ODDS = wm.SVC(probability=True, random_state=0)
CASES = [
    *classifying(wm.SVC(), wm.NuSVC(), wm.LinearSVC(), wm.SVC(budget=20, random_state=0)),
    *classifying(WITH_ODDS, wm.SVC(break_ties=True), wm.SVC(decision_function_shape="ovo")),
    *classifying(wm.LinearSVC(multi_class="crammer_singer"), wm.LinearSVC(fit_intercept=False)),
    *((model, curve) for model in (wm.SVR(), wm.NuSVR(), wm.LinearSVR(), wm.SVR(epsilon=9))),
    (wm.QuantileSVR(quantile=0.8), curve),
    *((model, curve) for model in (wm.SVR(budget=20), wm.OneClassSVM(), wm.SVDD())),
    *((scikit_learns(name), lambda: classes(3)) for name in SVM_NAMES),
    *before_svc(
        StandardScaler(),
        StandardScaler(with_mean=False),
        StandardScaler(with_std=False),
        StandardScaler(with_mean=False, with_std=False),
        preprocessing.RobustScaler(unit_variance=True, quantile_range=(10, 90)),
        preprocessing.RobustScaler(with_centering=False),
        preprocessing.RobustScaler(with_scaling=False),
        preprocessing.MinMaxScaler(),
        preprocessing.MinMaxScaler((-1, 2), clip=True),
        preprocessing.MaxAbsScaler(),
        *(
            [preprocessing.MaxAbsScaler(clip=True)]
            if "clip" in vars(preprocessing.MaxAbsScaler())
            else []
        ),
        *map(preprocessing.Normalizer, ["l1", "l2", "max"]),
        preprocessing.Binarizer(threshold=0.3),
        preprocessing.PolynomialFeatures(3),
        preprocessing.PolynomialFeatures((2, 3), interaction_only=True, include_bias=False),
        FunctionTransformer(),
        decomposition.PCA(3),
        decomposition.PCA(whiten=True),
        decomposition.IncrementalPCA(2, whiten=True),
        decomposition.TruncatedSVD(3),
        GaussianRandomProjection(3, random_state=0),
        feature_selection.GenericUnivariateSelect(mode="k_best", param=2),
        feature_selection.RFE(wm.LinearSVC()),
        feature_selection.RFECV(wm.LinearSVC(), cv=2),
        feature_selection.SelectFdr(),
        feature_selection.SelectFpr(),
        feature_selection.SelectFwe(),
        feature_selection.SelectFromModel(wm.LinearSVC()),
        feature_selection.SelectKBest(k=2),
        feature_selection.SelectPercentile(percentile=50),
        feature_selection.SequentialFeatureSelector(wm.SVC(), n_features_to_select=1, cv=2),
        feature_selection.VarianceThreshold(0.5),
        "passthrough",
        FeatureUnion(
            [("a", decomposition.PCA(2)), ("b", "passthrough"), ("c", "drop")],
            transformer_weights={"a": -0.3},
        ),
        ColumnTransformer(
            [
                ("a", StandardScaler(), slice(1, 3)),
                ("b", "passthrough", [True, False, False, True]),
                ("c", StandardScaler(), []),
                ("d", decomposition.PCA(1), [-1, 0]),
            ],
            transformer_weights={"b": 2},
        ),
    ),
    *((make_pipeline(FunctionTransformer(f), wm.SVR()), positive) for f in (np.log, np.log1p)),
    *before_svc(
        SimpleImputer(),
        SimpleImputer(strategy="median", add_indicator=True),
        SimpleImputer(strategy="constant", fill_value=2, keep_empty_features=True),
        data=gappy,
    ),
    *before_svc(SimpleImputer(missing_values=-9.9, add_indicator=True), data=lambda: gappy(-9.9)),
    *encoding(
        OneHotEncoder(handle_unknown="ignore"),
        OneHotEncoder(handle_unknown="ignore", drop="first", **RARE),
        OneHotEncoder(handle_unknown="infrequent_if_exist", drop="if_binary", **RARE),
        OneHotEncoder(handle_unknown="warn", max_categories=3, sparse_output=False),
        OneHotEncoder(handle_unknown="ignore", drop=["Oslo", 7.0, True], **RARE),
        OneHotEncoder(handle_unknown="ignore", categories=[["oslo", "Rome"], [7.0], [True]]),
        OrdinalEncoder(**BY_RANK),
        OrdinalEncoder(**BY_RANK, **RARE),
        OrdinalEncoder(**BY_RANK, max_categories=2),
        make_pipeline(SimpleImputer(strategy="most_frequent"), OrdinalEncoder(**BY_RANK)),
    ),
    *before_svc(
        *(
            ColumnTransformer(
                [
                    ("a", StandardScaler(), slice("size (cm)", "label")),
                    ("b", SimpleImputer(), make_column_selector("dose")),
                    ("c", make_pipeline(imputer, OneHotEncoder(handle_unknown="ignore")), ["town"]),
                ]
            )
            for imputer in (
                SimpleImputer(strategy="constant", add_indicator=True),
                SimpleImputer(strategy="constant", fill_value=""),
                SimpleImputer(strategy="most_frequent"),
            )
        ),
        data=table,
    ),
    (make_pipeline(StandardScaler(), make_pipeline(decomposition.PCA(3), wm.SVC())), skewed),
    (make_pipeline(StandardScaler(), wm.SearchCV(wm.SVC(), GRID)), skewed),
    (model_selection.GridSearchCV(make_pipeline(StandardScaler(), wm.SVC()), {}), skewed),
    (model_selection.RandomizedSearchCV(wm.SVR(), GRID, n_iter=2), curve),
    (model_selection.HalvingGridSearchCV(wm.SVC(), GRID, **HALVING), skewed),
    (model_selection.HalvingRandomSearchCV(wm.SVC(), GRID, n_candidates=2, **HALVING), skewed),
    *classifying(*map(OneVsRestClassifier, [wm.SVC(), wm.LinearSVC(), WITH_ODDS])),
    *classifying(OneVsRestClassifier(make_pipeline("passthrough", wm.SVC())), counts=[2]),
    *((OneVsRestClassifier(model), labels) for model in (wm.SVC(), WITH_ODDS)),
    *classifying(*map(OneVsOneClassifier, [wm.SVC(), wm.LinearSVC()])),
    *classifying(
        FixedThresholdClassifier(wm.SVC(), threshold=0.8),
        FixedThresholdClassifier(wm.LinearSVC(), threshold=0.3, pos_label=0),
        FixedThresholdClassifier(WITH_ODDS),
        FixedThresholdClassifier(WITH_ODDS, threshold=0.8, pos_label=0),
        FixedThresholdClassifier(WITH_ODDS, threshold=0.8, response_method="decision_function"),
        TunedThresholdClassifierCV(wm.SVC(), cv=2),
        TunedThresholdClassifierCV(WITH_ODDS, cv=2, scoring="f1"),
        counts=[2],
    ),
    *classifying(
        CalibratedClassifierCV(make_pipeline(StandardScaler(), wm.SVC()), cv=2),
        CalibratedClassifierCV(wm.LinearSVC(), method="isotonic", cv=2),
        CalibratedClassifierCV(wm.SVC(), ensemble=False),
    ),
    (CalibratedClassifierCV(FrozenEstimator(wm.SVC().fit(*classes(2)))), lambda: classes(2)),
    (MultiOutputRegressor(wm.SVR()), targets),
    (
        ensemble.VotingRegressor(
            [("a", wm.SVR()), ("b", "drop"), ("c", wm.LinearSVR())], weights=[1, 5, 3]
        ),
        curve,
    ),
    (ensemble.BaggingRegressor(wm.SVR(), 3, max_features=3, bootstrap_features=True), curve),
    on_target(),
    on_target(transformer=preprocessing.RobustScaler()),
    on_target(transformer=preprocessing.MinMaxScaler(clip=True)),
    on_target(transformer=preprocessing.MaxAbsScaler()),
    on_target(targets, MultiOutputRegressor(wm.SVR()), transformer=StandardScaler()),
    on_target(positive, func=np.log, inverse_func=np.exp),
    on_target(positive, func=np.log1p, inverse_func=np.expm1),
]


def fitted(model, data):
    X, y = data()
    seeds = {name: 0 for name in model.get_params() if name.endswith("random_state")}
    return clone(model).set_params(**seeds).fit(X[:N_TRAINING], y[:N_TRAINING]), X[N_TRAINING:]


def test_every_step_of_the_table_gives_the_models_answers(monkeypatch):
    """A step counts as tested only if it was converted for an export that was then compared."""
    converted, convert = set(), steps.Walk.converted

    def recording(walk, step, x):
        converted.add(type(step))
        return convert(walk, step, x)

    monkeypatch.setattr(steps.Walk, "converted", recording)
    for model, data in CASES:
        try:
            assert_same_answers(*fitted(model, data), tol=1e-4)
        except Exception as error:
            error.add_note(f"for {model!r}")
            raise
    assert set(steps.STEPS) - converted == set()


class OwnScaler(StandardScaler):
    pass


class OwnSVC(wm.SVC):
    pass


MEMBERS = [("a", wm.SVC()), ("b", wm.LinearSVC())]


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (OwnSVC(), "OwnSVC is not among"),
        (make_pipeline(OwnScaler(), wm.SVC()), "OwnScaler is not among"),
        (OneVsRestClassifier(make_pipeline(OwnScaler(), wm.SVC())), "OwnScaler is not among"),
        (TransformedTargetRegressor(wm.SVR(), transformer=OwnScaler()), "OwnScaler is not among"),
        (make_pipeline(preprocessing.QuantileTransformer(), wm.SVC()), "QuantileTransformer"),
        (make_pipeline(StandardScaler(), LogisticRegression()), "LogisticRegression"),
        (ensemble.VotingClassifier(MEMBERS), "VotingClassifier"),
        (ensemble.StackingClassifier(MEMBERS), "StackingClassifier"),
        (ensemble.BaggingClassifier(wm.SVC(), 2), "BaggingClassifier"),
        (wm.KernelRegressor(), "KernelRegressor"),
        (Pipeline([("only", StandardScaler())]), "ends in StandardScaler"),
        (wm.SVC(kernel=lambda A, B: A @ B.T), "kernel of this SVC is a function"),
        (wm.SVC(kernel=wm.ColumnKernel() + wm.ColumnKernel("linear")), "KernelSum"),
        (wm.SVC(break_ties=True, decision_function_shape="ovo"), "break_ties"),
        (wm.SearchCV(wm.SVC(), GRID, refit=False), "refit=False"),
        (make_pipeline(FunctionTransformer(np.tanh), wm.SVC()), "but has tanh"),
        (
            TransformedTargetRegressor(wm.SVR(), func=np.sqrt, inverse_func=np.square),
            "inverse_func",
        ),
        (CalibratedClassifierCV(WITH_ODDS, cv=2), "probability=False"),
        (OneVsRestClassifier(wm.SVR()), "must hold classifiers"),
        (CalibratedClassifierCV(wm.SVC(decision_function_shape="ovo")), "for some class"),
    ],
)
def test_any_other_is_refused_by_name_and_nothing_is_written(model, message, tmp_path):
    with pytest.raises(wm.ModelFileError, match=message):
        wm.save(clone(model).fit(*classes(4)), tmp_path / "m.onnx", format="onnx")
    assert not list(tmp_path.iterdir())


def test_input_that_is_not_rows_of_numbers_or_named_columns_is_refused():
    X, y = classes(2)
    words = np.array([["a"], ["b"]])
    blanks = pd.DataFrame({"town": np.array(["a", None, np.nan, "b"], object)}, dtype=object)
    filling = SimpleImputer(strategy="constant")
    for model, message in (
        (make_pipeline(TfidfVectorizer(), wm.SVC()).fit(["ab", "cd"], [0, 1]), "TfidfVectorizer"),
        (wm.SVC(kernel="precomputed").fit(X @ X.T, y), "precomputed"),
        (make_pipeline(OneHotEncoder(), wm.SVC()).fit(words, [0, 1]), "data frame"),
        (make_pipeline(OneHotEncoder(), wm.SVC()).fit(blanks, [0, 1, 0, 1]), "several kinds"),
        (
            make_pipeline(filling, OneHotEncoder(), wm.SVC()).fit(
                blanks.map(lambda town: "" if town is None else town), [0, 1, 0, 1]
            ),
            "one way to be missing",
        ),
    ):
        with pytest.raises(wm.ModelFileError, match=message):
            Export(model)


def test_a_holder_of_a_model_that_was_fitted_before():
    X, y = classes(2)
    frame = pd.DataFrame(X).add_prefix("x")
    assert_same_answers(FrozenEstimator(wm.SVC().fit(frame, y)), frame)


def test_an_option_that_the_table_does_not_know_must_have_its_default(monkeypatch):
    entry = steps.STEPS[StandardScaler]
    monkeypatch.setitem(steps.STEPS, StandardScaler, entry._replace(options="with_mean"))
    Export(make_pipeline(StandardScaler(), wm.SVC()).fit(*classes(2)))
    with pytest.raises(wm.ModelFileError, match="with_std of its StandardScaler"):
        Export(make_pipeline(StandardScaler(with_std=False), wm.SVC()).fit(*classes(2)))


def test_what_the_model_refuses_fails_the_run():
    X, y = classes(2)
    codes = pd.DataFrame({"town": np.array(["a", "b"])[y]})
    for model, rows, message in (
        (wm.SVC().fit(X, y), np.where(X > 2, np.nan, X), "SVC got a missing or infinite"),
        (wm.LinearSVC().fit(X, y), np.where(X > 2, np.inf, X), "missing or infinite"),
        (wm.SVC(kernel="chi2").fit(abs(X), y), X, "negative value"),
        (make_pipeline(OneHotEncoder(), wm.SVC()).fit(codes, y), codes + "c", "unknown category"),
    ):
        with pytest.raises(Exception, match=message):
            Export(model).run(rows)
