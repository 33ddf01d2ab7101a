"""Models that between them hold everything of scikit-learn's that a model file may."""

from functools import partial

import numpy as np
import pandas as pd
import scipy.stats
from sklearn import (
    calibration,
    compose,
    decomposition,
    ensemble,
    feature_extraction,
    feature_selection,
    frozen,
    impute,
    kernel_approximation,
    metrics,
    multiclass,
    multioutput,
    preprocessing,
)
from sklearn import model_selection as selection
from sklearn.experimental import enable_halving_search_cv  # noqa: F401
from sklearn.feature_extraction import text
from sklearn.pipeline import make_pipeline, make_union

import widemargin as wm
from tests.truth import noisy_classes

X, Y = noisy_classes(0, 60, classes=3)
BINARY, VALUES = (Y == 0).astype(int), np.exp(X[:, 0] / 2)
GAPPY, POSITIVE = np.where(X > 1.5, np.nan, X), np.abs(X) + 0.1
WORDS = np.array(["the", "größe", "low", "middle", "high", "top"])
CATEGORIES = WORDS[(X + 3).clip(0, 5).astype(int)]
TEXTS = [" ".join(row) for row in CATEGORIES]
FRAME = pd.DataFrame(GAPPY, columns=[*"abcd"])
FRAME = FRAME.assign(word=CATEGORIES[:, 0], note=TEXTS, kind=pd.Categorical(CATEGORIES[:, 3]))
FRAME.loc[::7, "word"] = np.nan
SEVERAL_LABELS = np.column_stack([BINARY, X[:, 1] > 0, np.ones(len(X))]).astype(int)
GRID = {"C": [1, 4]}
F2 = metrics.make_scorer(metrics.fbeta_score, beta=2)
SPLITTERS = [
    selection.GroupKFold(2),
    selection.GroupShuffleSplit(2, random_state=0),
    selection.KFold(2, shuffle=True, random_state=0),
    selection.LeaveOneGroupOut(),
    selection.LeaveOneOut(),
    selection.LeavePGroupsOut(2),
    selection.LeavePOut(11),
    selection.PredefinedSplit(np.arange(12) % 3 - 1),
    selection.RepeatedKFold(n_splits=2, n_repeats=2, random_state=0),
    selection.RepeatedStratifiedKFold(n_splits=3, n_repeats=2, random_state=0),
    selection.ShuffleSplit(2, test_size=4, random_state=0),
    selection.StratifiedGroupKFold(2),
    selection.StratifiedKFold(3),
    selection.StratifiedShuffleSplit(2, train_size=0.5, random_state=0),
    selection.TimeSeriesSplit(2, gap=1),
]


def before_svc(*steps, rows=X, y=Y):
    return make_pipeline(*steps, wm.SVC()), rows, y


def side_by_side(*steps, rows=X, y=Y):
    return before_svc(make_union(*steps), rows=rows, y=y)


def pair_of(kind, linear_kind, **parameters):
    return [("kernel", kind(**parameters)), ("linear", linear_kind())]


COLUMNS = compose.make_column_transformer(
    (
        make_pipeline(impute.SimpleImputer(), preprocessing.StandardScaler()),
        compose.make_column_selector("[ab]", dtype_include=np.number),
    ),
    (impute.KNNImputer(), FRAME.columns[2:4]),
    (preprocessing.OneHotEncoder(handle_unknown="ignore", min_frequency=5), ["word", "kind"]),
    (text.TfidfVectorizer(), "note"),
)
NAMED_COLUMNS = compose.make_column_transformer(
    (preprocessing.OrdinalEncoder(encoded_missing_value=-1), ["word"]),
    (preprocessing.TargetEncoder(), compose.make_column_selector(dtype_include="category")),
    ("drop", ["note"]),
    remainder=impute.SimpleImputer(add_indicator=True),
)
PROBABLE = wm.SVC(probability=True, random_state=0)
# Each is a model, its X and its y.
CASES = {
    "tf-idf": (make_pipeline(text.TfidfVectorizer(), wm.LinearSVC()), TEXTS, Y),
    "words": side_by_side(
        text.TfidfVectorizer(ngram_range=(1, 2), stop_words=["the"], norm="l1"),
        text.TfidfVectorizer(vocabulary=["low", "high"], sublinear_tf=True),
        make_pipeline(
            text.TfidfVectorizer(use_idf=False, dtype=np.float32), decomposition.TruncatedSVD(2)
        ),
        make_pipeline(text.HashingVectorizer(n_features=64), text.TfidfTransformer()),
        text.CountVectorizer(analyzer="char_wb"),
        rows=TEXTS,
    ),
    "dicts": before_svc(
        feature_extraction.DictVectorizer(), rows=[{w: 1} for w in CATEGORIES[:, 0]]
    ),
    "gaps": side_by_side(
        make_pipeline(impute.SimpleImputer(strategy="median"), decomposition.PCA(2, whiten=True)),
        make_pipeline(
            impute.SimpleImputer(strategy="constant", fill_value=3), decomposition.PCA(0.9)
        ),
        impute.MissingIndicator(),
        rows=GAPPY,
    ),
    "categories": before_svc(
        impute.SimpleImputer(strategy="most_frequent", missing_values="the"),
        preprocessing.OneHotEncoder(drop="first", sparse_output=False, dtype=int),
        rows=CATEGORIES.astype(object),
    ),
    "columns": before_svc(COLUMNS, rows=FRAME),
    "frames-throughout": (
        make_pipeline(NAMED_COLUMNS, wm.PolynomialBasis(2), wm.SVC()).set_output(
            transform="pandas"
        ),
        FRAME,
        BINARY,
    ),
    "positions": before_svc(
        compose.make_column_transformer(
            (preprocessing.MinMaxScaler(), slice(2)),
            (preprocessing.MaxAbsScaler(), np.array([0, 0, 1, 0], bool)),
            remainder="passthrough",
        )
    ),
    "numbers": side_by_side(
        preprocessing.Binarizer(),
        preprocessing.KBinsDiscretizer(3, strategy="uniform"),
        preprocessing.Normalizer(),
        preprocessing.PolynomialFeatures(),
        preprocessing.PowerTransformer(),
        preprocessing.QuantileTransformer(n_quantiles=9),
        preprocessing.RobustScaler(),
        kernel_approximation.Nystroem(n_components=5, random_state=0),
        kernel_approximation.RBFSampler(n_components=5, random_state=0),
    ),
    "functions": side_by_side(
        *map(
            preprocessing.FunctionTransformer,
            [np.abs, np.exp, np.log, np.log10, np.log2, np.sqrt, np.square, None],
        ),
        rows=POSITIVE,
    ),
    "selectors": side_by_side(
        feature_selection.SelectKBest(k=2),
        feature_selection.SelectKBest(
            partial(feature_selection.mutual_info_classif, random_state=0), k=1
        ),
        feature_selection.SelectKBest(feature_selection.mutual_info_regression, k=1),
        feature_selection.SelectKBest(feature_selection.r_regression, k=1),
        feature_selection.SelectPercentile(feature_selection.chi2, percentile=50),
        feature_selection.GenericUnivariateSelect(feature_selection.f_regression, param=50),
        feature_selection.SelectFdr(alpha=0.99),
        feature_selection.SelectFpr(alpha=0.99),
        feature_selection.SelectFwe(alpha=0.99),
        feature_selection.VarianceThreshold(0.3),
        feature_selection.SelectFromModel(wm.LinearSVC(penalty="l1")),
        feature_selection.SequentialFeatureSelector(wm.SVC(), n_features_to_select=1, cv=2),
        rows=POSITIVE,
    ),
    "rfe": (feature_selection.RFE(wm.SVC(kernel="linear"), n_features_to_select=2), X, Y),
    "rfecv": (feature_selection.RFECV(wm.LinearSVC(), cv=2, scoring=F2), X, BINARY),
    "sigmoid": (calibration.CalibratedClassifierCV(wm.LinearSVC(), cv=2), X, WORDS[Y]),
    "isotonic": (
        calibration.CalibratedClassifierCV(wm.SVC(), method="isotonic", ensemble=False),
        X,
        BINARY,
    ),
    "frozen": (
        calibration.CalibratedClassifierCV(frozen.FrozenEstimator(wm.SVC().fit(X, Y))),
        X,
        Y,
    ),
    "one-vs-rest": (multiclass.OneVsRestClassifier(PROBABLE), X, WORDS[Y]),
    "several-labels": (multiclass.OneVsRestClassifier(wm.LinearSVC()), X, SEVERAL_LABELS),
    "one-vs-one": (multiclass.OneVsOneClassifier(wm.LinearSVC()), X, WORDS[Y]),
    "output-code": (multiclass.OutputCodeClassifier(wm.SVC(), random_state=0), X, Y),
    "outputs": (multioutput.MultiOutputClassifier(PROBABLE), X, SEVERAL_LABELS[:, :2]),
    "values": (multioutput.MultiOutputRegressor(wm.SVR()), X, X[:, :2]),
    "label-chain": (multioutput.ClassifierChain(wm.SVC()), X, SEVERAL_LABELS[:, :2]),
    "value-chain": (multioutput.RegressorChain(wm.SVR(), order=[1, 0]), X, X[:, :2]),
    "scaled-target": (
        compose.TransformedTargetRegressor(wm.SVR(), transformer=preprocessing.StandardScaler()),
        X,
        VALUES,
    ),
    "log-target": (
        compose.TransformedTargetRegressor(wm.SVR(), func=np.log1p, inverse_func=np.expm1),
        X,
        VALUES,
    ),
    "tuned-threshold": (
        selection.TunedThresholdClassifierCV(wm.SVC(), scoring=F2, cv=2),
        X,
        BINARY,
    ),
    "tuned-labels": (selection.TunedThresholdClassifierCV(wm.LinearSVC(), cv=2), X, WORDS[Y % 2]),
    "fixed-threshold": (selection.FixedThresholdClassifier(wm.SVC(), threshold=-0.7), X, BINARY),
    "grid": (selection.GridSearchCV(wm.SVC(), [GRID, {"gamma": ["auto", 1]}], cv=2), X, Y),
    "grid-of-steps": (
        selection.GridSearchCV(
            make_pipeline("passthrough", wm.SVC()),
            {"passthrough": [preprocessing.StandardScaler(), "passthrough"]},
            scoring={
                "kappa": metrics.make_scorer(metrics.cohen_kappa_score),
                "hamming": metrics.make_scorer(metrics.hamming_loss),
                "auc": "roc_auc",
            },
            refit="kappa",
            cv=2,
        ),
        X,
        BINARY,
    ),
    "our-search": (
        wm.SearchCV(
            wm.SVR(),
            GRID,
            scoring=metrics.make_scorer(metrics.mean_absolute_error, greater_is_better=False),
            cv=list(selection.KFold(2).split(X)),
        ),
        X,
        VALUES,
    ),
    "random": (
        selection.RandomizedSearchCV(
            wm.SVC(),
            {"C": scipy.stats.loguniform(0.1, 9), "gamma": scipy.stats.expon(scale=0.1)},
            n_iter=2,
            cv=2,
            random_state=0,
        ),
        X,
        Y,
    ),
    "halving-grid": (selection.HalvingGridSearchCV(wm.SVC(), GRID, cv=2, random_state=0), X, Y),
    "halving-random": (
        selection.HalvingRandomSearchCV(
            wm.SVR(), GRID, n_candidates=2, min_resources=20, cv=2, random_state=0
        ),
        X,
        VALUES,
    ),
    "vote": (ensemble.VotingClassifier(pair_of(wm.SVC, wm.LinearSVC)), X, WORDS[Y]),
    "mean": (ensemble.VotingRegressor(pair_of(wm.SVR, wm.LinearSVR), weights=[2, 1]), X, VALUES),
    "bagged-classes": (
        ensemble.BaggingClassifier(wm.SVC(), 2, max_features=3, random_state=0),
        X,
        Y,
    ),
    "bagged-values": (ensemble.BaggingRegressor(wm.SVR(), 2, random_state=0), X, VALUES),
    "stacked-classes": (
        ensemble.StackingClassifier(pair_of(wm.SVC, wm.LinearSVC), cv=2),
        X,
        WORDS[Y],
    ),
    "stacked-values": (ensemble.StackingRegressor(pair_of(wm.SVR, wm.LinearSVR), cv=2), X, VALUES),
}
if hasattr(calibration, "_TemperatureScaling"):  # from scikit-learn 1.8
    CASES["temperature"] = calibration.CalibratedClassifierCV(wm.SVC(), method="temperature"), X, Y
METHODS = "predict", "predict_proba", "decision_function", "transform"


def answers(model, rows, y):
    found = {method: getattr(model, method)(rows) for method in METHODS if hasattr(model, method)}
    return {key: np.asarray(each) for key, each in found.items()} | {
        "score": np.array(model.score(rows, y))
    }
