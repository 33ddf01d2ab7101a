"""scikit-learn's steps and holders in a model file."""

import copy
import functools
import json
import re

import numpy as np
import pytest
import scipy.stats
from sklearn import svm
from sklearn.base import BaseEstimator, clone
from sklearn.manifold import Isomap
from sklearn.metrics import make_scorer
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, StandardScaler

import widemargin as wm
from tests.saving.steps import CASES, GRID, SPLITTERS, X, Y, answers
from tests.saving.test_archive import copied, packed, parts_of
from tests.saving.test_releases import assert_alike
from tests.tables import run
from widemargin.interop.private_state import named_metrics
from widemargin.saving.allowed import CLASSES, DISTRIBUTIONS, FUNCTIONS, class_named

pytestmark = pytest.mark.filterwarnings("ignore:Label .* is present in all")


@functools.cache
def fitted(name):
    model, rows, y = CASES[name]
    return clone(model).fit(rows, y)


def attribute_names(value):
    """Those of each of scikit-learn's estimators in a model, with its class."""
    if isinstance(value, list | tuple):
        return [names for item in value for names in attribute_names(item)]
    if not isinstance(value, BaseEstimator) or type(value).__module__ == "widemargin":
        return []
    # The first is a cache, and the second is added for later versions of scikit-learn.
    names = sorted(set(vars(value)) - {"_stop_words_id", "_fill_dtype"})
    return [(type(value), names), *attribute_names([vars(value)[name] for name in names])]


@pytest.mark.parametrize("name", CASES)
def test_a_loaded_model_is_whole_and_answers_alike(name, tmp_path):
    model, (_, rows, y) = fitted(name), CASES[name]
    loaded = copied(copied(model, tmp_path / "m"), tmp_path / "m")
    assert attribute_names(loaded) == attribute_names(model)
    assert_alike(answers(loaded, rows, y), answers(model, rows, y))


@pytest.mark.parametrize("name", ["columns", "rfecv", "our-search", "random", "log-target"])
def test_a_loaded_model_fits_again_as_the_original_did(name, tmp_path):
    model, (_, rows, y) = fitted(name), CASES[name]
    again = clone(copied(model, tmp_path / "m")).fit(rows, y)
    assert_alike(answers(again, rows, y), answers(model, rows, y))


def test_names_and_results_come_back(tmp_path):
    columns, vote, grid = (copied(fitted(n), tmp_path / "m") for n in ("columns", "vote", "grid"))
    expected = fitted("columns")[:-1].get_feature_names_out()
    np.testing.assert_array_equal(columns[:-1].get_feature_names_out(), expected)
    assert vote.named_estimators_.kernel.certificate_.optimal
    np.testing.assert_equal(grid.cv_results_, fitted("grid").cv_results_)


def as_parameter(value, path):
    """The value after a round trip, as a parameter that the loaded model never reads."""
    model = make_pipeline(FunctionTransformer(kw_args={"value": value}), wm.SVC().fit(X, Y))
    return copied(model, path)[0].kw_args["value"]


@pytest.mark.parametrize("splitter", SPLITTERS, ids=lambda each: type(each).__name__)
@pytest.mark.filterwarnings("ignore:The groups parameter is ignored")
def test_a_splitter_gives_the_same_folds(splitter, tmp_path):
    data = X[:12], np.arange(12) % 2, np.arange(12) // 3
    loaded = as_parameter(splitter, tmp_path / "m")
    np.testing.assert_equal(list(loaded.split(*data)), list(splitter.split(*data)))


def test_every_distribution_draws_the_same(tmp_path):
    frozen = [getattr(scipy.stats, name)(1, 3) for name in DISTRIBUTIONS]
    for one, other in zip(frozen, as_parameter(frozen, tmp_path / "m"), strict=True):
        np.testing.assert_array_equal(one.rvs(5, random_state=0), other.rvs(5, random_state=0))


def test_metrics_types_and_sets_come_back_as_they_were(tmp_path):
    values = [*named_metrics().values(), object, float, np.floating, np.int8, np.dtype("U5"), {"a"}]
    assert as_parameter(values, tmp_path / "m") == values


def test_every_allowed_name_has_a_round_trip_here(tmp_path):
    held = {type(splitter).__name__ for splitter in SPLITTERS}
    for name in CASES:
        content = parts_of(fitted(name), tmp_path / "m")["model.json"].decode()
        held |= set(re.findall(r'"(?:class|function)": "(\w+)"', content))
    theirs = {name for name, path in CLASSES.items() if path.startswith("sklearn")}
    assert set(filter(class_named, theirs)) | set(FUNCTIONS) <= held


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (make_pipeline(Isomap(), wm.SVC()), "Isomap.*skops"),
        (make_pipeline(FunctionTransformer(lambda x: x), wm.SVC()), "<lambda>.*no code"),
        (make_pipeline(FunctionTransformer(np.flip), wm.SVC()), "flip.*no code"),
        (GridSearchCV(wm.SVC(), GRID, scoring=make_scorer(lambda y, f: 1)), "<lambda>.*no code"),
        (make_pipeline(StandardScaler(), svm.SVC()), "SVC.*from_sklearn"),
    ],
)
def test_anything_else_is_refused_by_name(model, message, tmp_path):
    with pytest.raises(wm.ModelFileError, match=message):
        wm.save(model.fit(X, Y), tmp_path / "m")
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("value", "message"),
    [
        ({"function": "load"}, "the function 'load'"),
        ({"distribution": ["describe", {"tuple": []}, {"dict": []}]}, "distribution 'describe'"),
        ({"type": "type"}, "damaged"),
    ],
)
def test_a_file_reaches_nothing_that_is_not_listed(value, message, tmp_path):
    parts = parts_of(fitted("log-target"), tmp_path / "m")
    content = json.loads(parts["model.json"])
    content["model"]["state"]["func"] = value
    with pytest.raises(wm.ModelFileError, match=message):
        wm.load(packed(parts | {"model.json": json.dumps(content)}, tmp_path / "m"))


def test_a_default_of_another_version_of_scikit_learn_is_no_damage(tmp_path):
    model, (_, rows, y) = copy.deepcopy(fitted("stacked-classes")), CASES["stacked-classes"]
    model.final_estimator_.C = "deprecated"
    assert_alike(answers(copied(model, tmp_path / "m"), rows, y), answers(model, rows, y))


def test_a_file_replaces_no_method(tmp_path):
    parts = parts_of(fitted("log-target"), tmp_path / "m")
    content = json.loads(parts["model.json"])
    content["model"]["state"]["_fit_transformer"] = {"function": "exp"}
    loaded = wm.load(packed(parts | {"model.json": json.dumps(content)}, tmp_path / "m"))
    assert "_fit_transformer" not in vars(loaded)


@pytest.mark.parametrize("name", ["tf-idf", "one-vs-rest", "tuned-threshold", "sigmoid"])
def test_the_commands_say_which_models_are_for_python_alone(name, tmp_path):
    wm.save(fitted(name), tmp_path / "m")
    code, _, err = run("inspect", tmp_path / "m")
    assert code == 1
    assert "from Python" in err
