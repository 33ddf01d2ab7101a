"""Model files and pickles of earlier releases open whole, and answer as they did."""

import io
import pickle
import re
import zipfile
from pathlib import Path

import numpy as np
import pytest

import widemargin as wm
from tests.saving import imported, release2
from tests.saving.pickled import X, Y
from tests.saving.test_class_order import fields

FOLDER = Path(__file__).parent
RELEASE_2 = "format2/release.zip"
IMPORTED = "format1/imported.zip", "format2/imported.zip"

# The pickles also hold scikit-learn's own objects, which warn under any other version of it.
pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.InconsistentVersionWarning")


def entries(*archives):
    """The pickles and the model files in these archives."""
    found = []
    for archive in archives:
        with zipfile.ZipFile(FOLDER / archive) as file:
            found += [(archive, n) for n in file.namelist() if n.endswith((".pickle", ".model"))]
    return found


def content_of(archive, entry):
    with zipfile.ZipFile(FOLDER / archive) as file:
        return file.read(str(entry))


def opened(archive, entry, folder):
    content = content_of(archive, entry)
    if str(entry).endswith(".pickle"):
        return pickle.loads(content)
    (folder / "old").write_bytes(content)
    return wm.load(folder / "old")


def recorded(archive, entry):
    return dict(np.load(io.BytesIO(content_of(archive, Path(entry).with_suffix(".npz")))))


def with_copy(value, entry, folder):
    """The object, and what it becomes when this release writes and reads it in the same form."""
    if entry.endswith(".pickle"):
        return value, pickle.loads(pickle.dumps(value))
    wm.save(value, folder / "new")
    return value, wm.load(folder / "new")


def assert_alike(found, expected):
    assert found.keys() == expected.keys()
    for key, values in expected.items():
        if values.dtype.kind == "f":  # another processor rounds in another order
            np.testing.assert_allclose(found[key], values, rtol=1e-9, atol=1e-11, err_msg=key)
        else:
            np.testing.assert_array_equal(found[key], values, err_msg=key)


@pytest.mark.parametrize(("archive", "entry"), entries(RELEASE_2))
def test_an_object_of_format_2_answers_as_it_did(archive, entry, tmp_path):
    for value in with_copy(opened(archive, entry, tmp_path), entry, tmp_path):
        assert_alike(release2.answers(Path(entry).stem, value), recorded(archive, entry))


@pytest.mark.parametrize("suffix", [".pickle", ".model"])
@pytest.mark.parametrize("name", ["svc", "svc-budget", "svc-sum", "svdd", "linear-svc"])
def test_a_model_of_format_2_keeps_its_proof_and_can_be_fitted_again(name, suffix, tmp_path):
    model = opened(RELEASE_2, name + suffix, tmp_path)
    assert model.certificate_.optimal
    assert wm.verify(model, X, Y).optimal
    assert model.fit(X[1:], Y[1:]).certificate_.optimal


def with_sorted_classes(answers):
    """The answers of a release that kept the order of the imported file, in scikit-learn's."""
    order = np.argsort(answers["classes"])
    by_class = {key: each[..., order] for key, each in answers.items() if each.ndim == 2}
    if len(order) == 2 and order[0]:
        by_class["decision_function"] = -answers["decision_function"]
    return answers | by_class | {"classes": answers["classes"][order]}


@pytest.mark.parametrize(("archive", "entry"), entries(*IMPORTED))
def test_an_imported_model_of_an_earlier_format_gets_sorted_classes(archive, entry, tmp_path):
    expected = with_sorted_classes(recorded(archive, entry))
    if entry.startswith("unbalanced"):  # those releases got this one wrong
        expected["predict"] = imported.NEW_X @ [5, 6, -2] - 1
    for model in with_copy(opened(archive, entry, tmp_path), entry, tmp_path):
        assert_alike(imported.answers(model), expected)


@pytest.mark.parametrize("archive", IMPORTED)
@pytest.mark.parametrize("name", ["two", "two-in-pipeline", "three", "four", "regression"])
@pytest.mark.parametrize("suffix", [".pickle", ".model"])
def test_an_imported_model_of_an_earlier_format_leaves_as_it_came(archive, name, suffix, tmp_path):
    wm.save(opened(archive, name + suffix, tmp_path), tmp_path / "m", format="libsvm")
    source = content_of(archive, f"{name}.source").decode()
    if (archive, name) == (IMPORTED[0], "regression"):  # format 1 did not keep this line
        source = re.sub("probA.*", "", source)
    assert fields((tmp_path / "m").read_text()) == fields(source)


@pytest.mark.parametrize("archive", IMPORTED)
@pytest.mark.parametrize("entry", ["two-in-table.pickle", "two-in-table.model"])
def test_a_table_model_around_an_import_is_sorted_with_it(archive, entry, tmp_path):
    model = opened(archive, entry, tmp_path)
    assert model.labels == ["-1", "1"]
    scores = model.answers(imported.NEW_X, with_scores=True).scores
    np.testing.assert_allclose(scores, recorded(archive, entry)["predict_proba"][:, 0])
    wm.save(model, tmp_path / "m", format="libsvm")
    source = content_of(archive, "two.source").decode()
    assert fields((tmp_path / "m").read_text()) == fields(source)
