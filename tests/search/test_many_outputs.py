"""Searches and cross-validation over a y of several columns."""

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from sklearn.model_selection import GridSearchCV, KFold, cross_val_predict

import widemargin as wm
from tests.truth import dense, noisy_labels, noisy_targets

X, LABELS = noisy_labels(0, 90)
TARGETS = noisy_targets(0, 90)[1]


@pytest.mark.parametrize(
    ("model", "Y", "scoring"),
    [
        (wm.SVC(), LABELS, "roc_auc"),
        (wm.SVC(), sp.csr_array(LABELS), "f1_micro"),
        (wm.LinearSVC(), pd.DataFrame(LABELS), None),
        (wm.SVR(), TARGETS, None),
        (wm.LinearSVR(), TARGETS, "neg_mean_squared_error"),
    ],
)
def test_a_search_and_cross_validation(model, Y, scoring):
    ours, theirs = (
        search(model, {"C": [0.1, 3]}, scoring=scoring, cv=KFold(3)).fit(X, Y)
        for search in (wm.SearchCV, GridSearchCV)
    )
    np.testing.assert_allclose(*(each.cv_results_["mean_test_score"] for each in (ours, theirs)))
    found = wm.cross_val_predict(model, X, Y, cv=KFold(3))
    np.testing.assert_allclose(found, cross_val_predict(model, X, dense(Y), cv=KFold(3)))
