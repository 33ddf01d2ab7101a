"""Searches and cross-validation over a y of several columns."""

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from sklearn.metrics import hamming_loss, make_scorer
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


def test_the_automatic_grid_keeps_nu_feasible_for_the_rarest_label():
    Y = np.column_stack([np.arange(90) % 2, np.arange(90) % 9 == 0])
    search = wm.SearchCV(wm.NuSVC(), cv=KFold(2), scoring="f1_micro").fit(X, Y)
    assert 1 / 9 < search.cv_results_["param_nu"].max() < 2 / 9


def test_a_search_by_hamming_loss_can_be_saved(tmp_path):
    scorer = make_scorer(hamming_loss, greater_is_better=False)
    search = wm.SearchCV(wm.SVC(), {"C": [1, 3]}, scoring=scorer, cv=2).fit(X, LABELS)
    wm.save(search, tmp_path / "search")
    assert wm.load(tmp_path / "search").score(X, LABELS) == -hamming_loss(LABELS, search.predict(X))
