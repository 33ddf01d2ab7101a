import pickle
from pathlib import Path

import numpy as np
import pytest

import widemargin as wm
from tests.saving.pickled import X, Y, answers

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
