"""The classes and functions that a model file may name. Loading reaches no others.

Each has a round trip in `tests/saving/test_steps.py`, which fails for an entry without one.
"""

import functools
from pkgutil import resolve_name
from typing import Any

from widemargin.interop.private_state import PRIVATE_CLASSES, named_metrics

# By module. Each is imported only when it is saved or loaded. The application's classes belong to
# the layer above, and need Arrow.
CLASSES_BY_MODULE = {
    "widemargin": """
        BasisRegressor Certificate ColumnKernel GaussianBasis KernelProduct KernelRegressor
        KernelSum LinearSVC LinearSVR NuSVC NuSVR OneClassSVM PolynomialBasis QuantileSVR SearchCV
        SVC SVDD SVR
    """,
    "widemargin.app.io.values": "Habits",
    "widemargin.app.workflow.encoder": "Encoder",
    "widemargin.app.workflow.intervals": "ErrorBand",
    "widemargin.app.workflow.model": "TableModel",
    "widemargin.app.workflow.schema": "Column Schema",
    "sklearn.calibration": "CalibratedClassifierCV",
    "sklearn.compose": "ColumnTransformer TransformedTargetRegressor make_column_selector",
    "sklearn.decomposition": "PCA TruncatedSVD",
    "sklearn.ensemble": """
        BaggingClassifier BaggingRegressor StackingClassifier StackingRegressor VotingClassifier
        VotingRegressor
    """,
    "sklearn.feature_extraction": "DictVectorizer",
    "sklearn.feature_extraction.text": """
        CountVectorizer HashingVectorizer TfidfTransformer TfidfVectorizer
    """,
    "sklearn.feature_selection": """
        GenericUnivariateSelect RFE RFECV SelectFdr SelectFpr SelectFromModel SelectFwe SelectKBest
        SelectPercentile SequentialFeatureSelector VarianceThreshold
    """,
    "sklearn.frozen": "FrozenEstimator",
    "sklearn.impute": "KNNImputer MissingIndicator SimpleImputer",
    "sklearn.isotonic": "IsotonicRegression",
    "sklearn.kernel_approximation": "Nystroem RBFSampler",
    # The default last steps of stacking.
    "sklearn.linear_model": "LogisticRegression RidgeCV",
    "sklearn.model_selection": """
        FixedThresholdClassifier GridSearchCV RandomizedSearchCV TunedThresholdClassifierCV
        GroupKFold GroupShuffleSplit KFold LeaveOneGroupOut LeaveOneOut LeavePGroupsOut LeavePOut
        PredefinedSplit RepeatedKFold RepeatedStratifiedKFold ShuffleSplit StratifiedGroupKFold
        StratifiedKFold StratifiedShuffleSplit TimeSeriesSplit
    """,
    "sklearn.multiclass": "OneVsOneClassifier OneVsRestClassifier OutputCodeClassifier",
    "sklearn.multioutput": """
        ClassifierChain MultiOutputClassifier MultiOutputRegressor RegressorChain
    """,
    "sklearn.pipeline": "FeatureUnion Pipeline",
    "sklearn.preprocessing": """
        Binarizer FunctionTransformer KBinsDiscretizer LabelBinarizer LabelEncoder MaxAbsScaler
        MinMaxScaler Normalizer OneHotEncoder OrdinalEncoder PolynomialFeatures PowerTransformer
        QuantileTransformer RobustScaler StandardScaler TargetEncoder
    """,
}
# Besides these, the metrics of scikit-learn's named scorers.
FUNCTIONS_BY_MODULE = {
    "numpy": "absolute exp expm1 log log10 log1p log2 sqrt square",
    "sklearn.feature_selection": """
        chi2 f_classif f_regression mutual_info_classif mutual_info_regression r_regression
    """,
    "sklearn.metrics": "cohen_kappa_score fbeta_score hamming_loss",
}
# Those of `scipy.stats`, from which a randomised search draws.
DISTRIBUTIONS = (
    "expon",
    "gamma",
    "lognorm",
    "loguniform",
    "norm",
    "randint",
    "reciprocal",
    "uniform",
)


def _paths(by_module: dict[str, str]) -> dict[str, str]:
    return {name: f"{module}:{name}" for module in by_module for name in by_module[module].split()}


CLASSES, FUNCTIONS = (
    _paths(CLASSES_BY_MODULE) | _paths(PRIVATE_CLASSES),
    _paths(FUNCTIONS_BY_MODULE),
)


@functools.lru_cache  # a wide table has an object for each column
def class_named(name: str) -> Any:
    """Return the class that a model file means by this name, or None if it may hold no such."""
    try:
        return resolve_name(CLASSES[name])
    except (KeyError, AttributeError):  # the second is for a class of a later scikit-learn
        return None


def function_named(name: str) -> Any:
    """Return the function that a model file means by this name, or None if it may hold no such."""
    return resolve_name(FUNCTIONS[name]) if name in FUNCTIONS else named_metrics().get(name)
