import copy
import io
import json
import pickle
import subprocess
import sys
import zipfile
from pathlib import Path

import numpy as np
import pytest

import widemargin as wm
from tests.saving.pickled import MAKERS, NEW_X, X, Y, answers, fitted
from widemargin.core.persistence import EXTRAS_KEY, VERSION_KEY

RELEASED = Path(__file__).parent / "pickles1"
NAMES = sorted(path.stem for path in RELEASED.glob("*.pickle"))

# The files also hold scikit-learn's own objects, which warn under any other version of it.
pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.InconsistentVersionWarning")


def released(name):
    return pickle.loads((RELEASED / f"{name}.pickle").read_bytes())


def assert_answers_as_released(name, value):
    with np.load(RELEASED / "answers.npz") as file:
        expected = {key.split("/")[1]: file[key] for key in file if key.startswith(f"{name}/")}
    found = answers(name, value)
    assert found.keys() == expected.keys()
    for key, values in expected.items():
        if values.dtype.kind == "f":  # another processor rounds in another order
            np.testing.assert_allclose(found[key], values, rtol=1e-10, atol=1e-12)
        else:
            np.testing.assert_array_equal(found[key], values)


@pytest.mark.parametrize("name", NAMES)
def test_a_released_pickle_answers_as_it_did(name):
    assert_answers_as_released(name, released(name))


@pytest.mark.parametrize("name", ["svc", "svc-callable", "svc-linear-sparse", "linear-svc"])
def test_a_released_pickle_keeps_its_proof(name):
    assert wm.verify(released(name), X, Y).optimal


@pytest.mark.parametrize("name", ["svc-linear", "table-model"])
def test_a_released_pickle_loads_in_a_process_that_has_not_imported_widemargin(name):
    code = "import pickle, sys; print(type(pickle.load(sys.stdin.buffer)).__name__)"
    content = (RELEASED / f"{name}.pickle").read_bytes()
    printed = subprocess.check_output([sys.executable, "-W", "ignore", "-c", code], input=content)
    assert printed.decode().strip() == type(released(name)).__name__


class PublicOnly(pickle.Unpickler):
    def find_class(self, module, name):
        if module.startswith("widemargin"):
            assert module == "widemargin"
            assert name in wm.__all__
        return super().find_class(module, name)


def repickled(value):
    return PublicOnly(io.BytesIO(pickle.dumps(value))).load()


@pytest.mark.parametrize("name", NAMES)
def test_a_released_pickle_is_written_again_with_public_names_only(name):
    assert_answers_as_released(name, repickled(released(name)))


@pytest.mark.parametrize("name", MAKERS)
def test_a_new_pickle_has_public_names_only_and_answers_to_the_bit(name):
    value = MAKERS[name]()
    expected = answers(name, value)
    for other in (repickled(value), copy.deepcopy(value)):
        np.testing.assert_equal(answers(name, other), expected)


@pytest.mark.parametrize("name", wm.__all__)
def test_every_public_name_is_pickled_as_itself(name):
    assert repickled(getattr(wm, name)) is getattr(wm, name)


@pytest.mark.parametrize("name", ["svc", "linear-svc", "kernel-regressor", "svc-changed-after-fit"])
def test_a_pickle_holds_the_state_of_the_model_file(name, tmp_path):
    model = MAKERS[name]()
    wm.save(model, tmp_path / "m")
    with zipfile.ZipFile(tmp_path / "m") as archive:
        content = json.loads(archive.read("model.json"))
    state = model.__getstate__()
    assert state.pop(VERSION_KEY) == content["version"]
    assert {*state.pop(EXTRAS_KEY), *state} == set(content["model"]["state"])
    np.testing.assert_equal(answers(name, wm.load(tmp_path / "m")), answers(name, model))


def test_a_pickle_of_a_later_format_is_refused():
    state = fitted(wm.SVC()).__getstate__() | {VERSION_KEY: 99}
    with pytest.raises(wm.ModelFileError, match="Upgrade widemargin"):
        wm.SVC().__setstate__(state)


@pytest.mark.parametrize("estimator", [wm.SVC, wm.LinearSVC])
def test_a_warm_start_survives_pickling(estimator):
    cold = fitted(estimator(warm_start=True))
    assert np.sum(repickled(cold).fit(X, Y).n_iter_) < np.sum(cold.n_iter_)


class DropsItsLog(wm.SVC):
    def __getstate__(self):
        state = super().__getstate__()
        del state["log"]
        return state


class PicklesItsDict(wm.SVC):
    def __getstate__(self):
        return {name: value for name, value in vars(self).items() if name != "log"}


@pytest.mark.parametrize("subclass", [DropsItsLog, PicklesItsDict])
def test_a_subclass_keeps_its_own_attributes_and_its_own_way_of_pickling(subclass):
    model = fitted(subclass())
    model.log, model.fingerprint, model._note = sys.stderr, "ecfp", 7
    expected = model.decision_function(NEW_X)
    loaded = copy.deepcopy(model)
    np.testing.assert_array_equal(loaded.decision_function(NEW_X), expected)
    assert (loaded.fingerprint, loaded._note, hasattr(loaded, "log")) == ("ecfp", 7, False)
