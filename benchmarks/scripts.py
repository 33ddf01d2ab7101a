"""Ten scripts as scikit-learn's users write them, each with two sets of data.

They import when they run, so they get whatever a patch has put in scikit-learn.
"""

from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import numpy as np
from scipy.stats import loguniform
from sklearn import datasets
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import MultiLabelBinarizer, StandardScaler, scale

GRID = {"svc__C": 10.0 ** np.arange(-1, 4), "svc__gamma": 10.0 ** np.arange(-4, 1)}


def scaled(estimator):
    return make_pipeline(StandardScaler(), estimator)


def grid_search(X, y, n_jobs):
    from sklearn.model_selection import GridSearchCV
    from sklearn.svm import SVC

    return GridSearchCV(scaled(SVC()), GRID, n_jobs=n_jobs).fit(X, y).cv_results_["mean_test_score"]


def random_search(X, y, n_jobs):
    from sklearn.model_selection import RandomizedSearchCV
    from sklearn.svm import SVR

    space = {
        "svr__C": loguniform(0.1, 100),
        "svr__gamma": loguniform(1e-3, 1),
        "svr__epsilon": [0.05, 0.2],
    }
    search = RandomizedSearchCV(scaled(SVR()), space, n_iter=20, random_state=0, n_jobs=n_jobs)
    return search.fit(X, y).cv_results_["mean_test_score"]


def nested(X, y, n_jobs):
    from sklearn.model_selection import GridSearchCV, cross_val_score
    from sklearn.svm import SVC

    search = GridSearchCV(scaled(SVC()), GRID, scoring="roc_auc")
    return cross_val_score(search, X, y, scoring="roc_auc", n_jobs=n_jobs)


def probabilities(X, y, n_jobs):
    from sklearn.model_selection import GridSearchCV
    from sklearn.svm import SVC

    model, grid = scaled(SVC(probability=True, gamma=0.02)), {"svc__C": [0.3, 1, 3, 10, 30]}
    search = GridSearchCV(model, grid, scoring="roc_auc_ovr", n_jobs=n_jobs)
    return search.fit(X, y).cv_results_["mean_test_score"]


def calibration(X, y, n_jobs):
    from sklearn.calibration import CalibratedClassifierCV
    from sklearn.svm import SVC

    model = CalibratedClassifierCV(scaled(SVC(C=10)), ensemble=False, n_jobs=n_jobs)
    return model.fit(X, y).predict_proba(X[:100])


def multi_label(X, Y, X_test, n_jobs):
    from sklearn.multiclass import OneVsRestClassifier
    from sklearn.svm import SVC

    return OneVsRestClassifier(SVC(C=3), n_jobs=n_jobs).fit(X, Y).decision_function(X_test)


def multi_target(X, Y, X_test, n_jobs):
    from sklearn.multioutput import MultiOutputRegressor
    from sklearn.svm import SVR

    return MultiOutputRegressor(SVR(), n_jobs=n_jobs).fit(X, Y).predict(X_test)


def elimination(X, y, n_jobs):
    from sklearn.feature_selection import RFECV
    from sklearn.svm import SVC

    selector = RFECV(SVC(kernel="linear"), step=10, min_features_to_select=200, n_jobs=n_jobs)
    return selector.fit(X, y).cv_results_["mean_test_score"]


def searchlight(X, y, n_jobs):
    from sklearn.model_selection import StratifiedKFold, cross_val_score
    from sklearn.svm import SVC

    model, cv = SVC(kernel="linear"), StratifiedKFold(8)
    return [cross_val_score(model, X[:, own], y, cv=cv, n_jobs=n_jobs).mean() for own in patches()]


def text_search(X, y, n_jobs):
    from sklearn.model_selection import GridSearchCV
    from sklearn.svm import LinearSVC

    search = GridSearchCV(LinearSVC(), {"C": 4.0 ** np.arange(-2, 4)}, n_jobs=n_jobs)
    return search.fit(X, y).cv_results_["mean_test_score"]


def patches(side=16, width=5):
    """The columns of every square patch of an image."""
    pixels = np.arange(side**2).reshape(side, side)
    return np.lib.stride_tricks.sliding_window_view(pixels, (width, width)).reshape(-1, width**2)


def rows_of(folder, name, count=None, sparse=False):
    """X and y of a training file; with a `count`, that many rows in a seeded order."""
    X, y = datasets.load_svmlight_file(Path(folder) / f"{name}.train.gz")
    X.indices, X.indptr = X.indices.astype(np.int32), X.indptr.astype(np.int32)
    rows = np.random.default_rng(0).permutation(len(y))[:count] if count else slice(None)
    return (X[rows] if sparse else X[rows].toarray()), y[rows]


def regression(folder, name, count):
    X, y = rows_of(folder, name, count)
    return X, scale(y)


def labelled(folder, name, n_labels=None, count=None):
    """Training rows, their most frequent labels, and test rows."""
    files = [Path(folder) / f"{name}.{part}.gz" for part in ("train", "test")]
    X, labels, X_test, _ = datasets.load_svmlight_files(files, multilabel=True)
    Y = MultiLabelBinarizer().fit_transform(labels)
    frequent = np.sort(np.argsort(-Y.sum(axis=0))[:n_labels])
    return X[:count].toarray(), Y[:count, frequent], X_test[:count].toarray()


def inpainting(folder, name, count, inputs, outputs):
    """Some columns of the first rows, to predict others from; and 1,000 more rows to predict."""
    X = rows_of(folder, name)[0]
    return X[:count, inputs], X[:count, outputs], X[count : count + 1000, inputs]


def scaled_targets(X, Y, X_test):
    return X, scale(Y), X_test


def two_digits(folder, labels, count):
    X, y = rows_of(folder, "usps")
    rows = np.concatenate([np.flatnonzero(y == label)[:count] for label in labels])
    return X[rows], y[rows]


def sectors(folder, first, last):
    X, y = rows_of(folder, "sector", sparse=True)
    return X[(first <= y) & (y <= last)], y[(first <= y) & (y <= last)]


def frequent_words(folder, n_rows, n_words):
    X, y = rows_of(folder, "polarity", n_rows)
    return scale(X[:, np.sort(np.argsort(-X.sum(axis=0))[:n_words])]), y


class Job(NamedTuple):
    """`main` and `other` take the data folder, and return the script's arguments."""

    script: Callable
    main: Callable
    other: Callable


JOBS = {
    "grid search": Job(
        grid_search,
        lambda _: datasets.load_breast_cancer(return_X_y=True),
        lambda folder: rows_of(folder, "svmguide2"),
    ),
    "random search": Job(
        random_search,
        lambda folder: regression(folder, "abalone", 1500),
        lambda folder: regression(folder, "cadata", 1200),
    ),
    "nested": Job(
        nested,
        lambda folder: rows_of(folder, "heart_scale"),
        lambda folder: rows_of(folder, "phishing", 350),
    ),
    "probabilities": Job(
        probabilities,
        lambda folder: rows_of(folder, "splice"),
        lambda folder: rows_of(folder, "svmguide3"),
    ),
    "calibration": Job(
        calibration,
        lambda folder: rows_of(folder, "usps", 4000),
        lambda folder: rows_of(folder, "letter", 4000),
    ),
    "multi-label": Job(
        multi_label,
        lambda folder: labelled(folder, "scene"),
        lambda folder: labelled(folder, "bibtex", 10, 800),
    ),
    "multi-target": Job(
        multi_target,
        lambda folder: inpainting(folder, "usps", 3000, slice(128), slice(134, 150)),
        lambda folder: scaled_targets(*inpainting(folder, "letter", 2500, slice(8), slice(8, 16))),
    ),
    "elimination": Job(
        elimination,
        lambda folder: rows_of(folder, "golub"),
        lambda folder: frequent_words(folder, 80, 1500),
    ),
    "searchlight": Job(
        searchlight,
        lambda folder: two_digits(folder, (4, 6), 80),
        lambda folder: two_digits(folder, (5, 10), 60),
    ),
    "text search": Job(
        text_search,
        lambda folder: sectors(folder, 1, 25),
        lambda folder: sectors(folder, 61, 72),
    ),
}
