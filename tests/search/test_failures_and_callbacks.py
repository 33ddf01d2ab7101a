"""Bad values inside a grid, and scikit-learn's callbacks, against `GridSearchCV`."""

from importlib import import_module

import numpy as np
import pytest
from sklearn import config_context
from sklearn.exceptions import FitFailedWarning
from sklearn.model_selection import GridSearchCV

import widemargin as wm
from tests.truth import noisy_classes

HAS_CALLBACKS = hasattr(GridSearchCV, "set_callbacks")
FitCallback = import_module("sklearn.callback").FitCallback if HAS_CALLBACKS else object
X, Y = noisy_classes(0, 90)


@pytest.mark.filterwarnings("ignore:One or more of the test scores")
@pytest.mark.parametrize(
    ("model", "name", "bad"),
    [
        (wm.SVC(), "C", np.nan),
        (wm.SVC(), "C", -1),
        (wm.SVC(), "gamma", np.nan),
        (wm.NuSVC(), "nu", np.nan),
        (wm.SVR(), "epsilon", np.nan),
        (wm.SVC(C=-1), "C", np.nan),
    ],
    ids=str,
)
def test_a_bad_value_fails_its_own_cell_alone(model, name, bad):
    with pytest.warns(FitFailedWarning):
        ours, theirs = (
            search(model, {name: [0.4, bad, 0.6]}).fit(X, Y).cv_results_["mean_test_score"]
            for search in (wm.SearchCV, GridSearchCV)
        )
    assert np.isnan(ours).tolist() == [False, True, False]
    np.testing.assert_allclose(ours, theirs, atol=1e-3)


class Recorder(FitCallback):
    def __init__(self):
        self.events = []

    def setup(self, estimator, context):
        self.events.append("setup")

    def on_fit_task_begin(self, estimator, context):
        self.events.append(("begin", context.task_name, context.task_id, context.max_subtasks))

    def on_fit_task_end(self, estimator, context):
        self.events.append(("end", context.task_name, context.task_id))

    def teardown(self, estimator, context):
        self.events.append("teardown")


needs_callbacks = pytest.mark.skipif(not HAS_CALLBACKS, reason="this scikit-learn has no callbacks")


@needs_callbacks
@pytest.mark.parametrize("refit", [True, False])
def test_callbacks_see_what_they_see_in_a_grid_search(refit):
    ours, theirs = Recorder(), Recorder()
    for search, recorder in ((wm.SearchCV, ours), (GridSearchCV, theirs)):
        search(wm.SVC(), {"C": [1, 2]}, cv=3, refit=refit).set_callbacks(recorder).fit(X, Y)
    assert ours.events == theirs.events


@needs_callbacks
def test_callbacks_see_every_fit_of_the_automatic_grid():
    recorder = Recorder()
    search = wm.SearchCV(wm.SVC(), cv=2).set_callbacks(recorder).fit(X, Y)
    ends = [
        event for event in recorder.events if event[:2] == ("end", "candidate-split-evaluation")
    ]
    assert len(ends) == 2 * len(search.cv_results_["params"])


class WeightRecorder(Recorder):
    def _accept_sample_weight(self, hook_name):
        return hook_name == "on_fit_task_begin"

    def on_fit_task_begin(self, estimator, context, *, sample_weight=None):
        self.events.append((context.task_name, sample_weight is not None and sum(sample_weight)))


@pytest.mark.skipif(
    not hasattr(GridSearchCV, "_get_manual_callback_params"), reason="needs scikit-learn 1.10"
)
def test_callbacks_get_the_weights_that_they_get_in_a_grid_search():
    ours, theirs, weights = WeightRecorder(), WeightRecorder(), np.arange(len(Y)) % 3 + 1.0
    for search, recorder in ((wm.SearchCV, ours), (GridSearchCV, theirs)):
        search(wm.SVC(), {"C": [1]}, cv=2).set_callbacks(recorder).fit(X, Y, sample_weight=weights)
    assert ours.events == theirs.events
    assert ("fit", weights.sum()) in ours.events


@needs_callbacks
def test_callbacks_work_under_metadata_routing():
    ours, theirs = Recorder(), Recorder()
    with config_context(enable_metadata_routing=True):
        svm = wm.SVC().set_fit_request(sample_weight=True).set_score_request(sample_weight=True)
        for search, recorder in ((wm.SearchCV, ours), (GridSearchCV, theirs)):
            search = search(svm, {"C": [1]}, cv=2).set_callbacks(recorder)
            search.fit(X, Y, sample_weight=np.ones(len(Y)))
    assert ours.events == theirs.events
