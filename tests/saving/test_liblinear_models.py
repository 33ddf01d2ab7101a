"""Against LIBLINEAR's own programs, from Debian's liblinear-tools."""

import os
import shutil
import warnings

import numpy as np
import pytest

import widemargin as wm
from tests.saving.test_libsvm_models import files, libsvm
from tests.tables import run

needs_liblinear = pytest.mark.skipif(
    not (shutil.which("liblinear-train") or os.environ.get("CI")),
    reason="liblinear-tools is not installed",
)
BINARY = (
    "solver_type L2R_L2LOSS_SVC\nnr_class 2\nlabel 5 3\nnr_feature 2\nbias 2\nw\n1 \n-1 \n0.5 \n"
)


@needs_liblinear
@pytest.mark.parametrize("bias", [-1, 2])
@pytest.mark.parametrize("classes", [2, 3])
@pytest.mark.parametrize("solver", [*range(8), 11, 12, 13])
def test_each_solvers_model_predicts_as_liblinear_does(solver, classes, bias, tmp_path):
    X_test = files(tmp_path, classes)[2]
    libsvm(tmp_path, f"liblinear-train -s {solver} -B {bias} train model")
    libsvm(tmp_path, "liblinear-predict test model out")
    with warnings.catch_warnings(record=True, action="always") as caught:
        model = wm.load(tmp_path / "model")
    assert len(caught) == (solver in (0, 6, 7))
    np.testing.assert_allclose(model.predict(X_test), np.loadtxt(tmp_path / "out"), atol=1e-5)
    wm.save(model, tmp_path / "ours")
    np.testing.assert_array_equal(wm.load(tmp_path / "ours").predict(X_test), model.predict(X_test))


def test_a_tie_goes_to_the_second_label_and_later_features_do_not_count(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "m").write_text(BINARY)
    (tmp_path / "rows").write_text("5 1:1 7:-9\n3 2:1\n3 2:2\n")
    assert wm.load("m", n_features=3).predict([[1, 0, -9], [0, 1, 0]]).tolist() == [5, 3]
    assert "Accuracy 1 " in run("evaluate", "m", "rows").out
    assert "widemargin format" in run("convert", "m", "ours").err


def test_a_line_of_spaces_is_no_weight(tmp_path):
    (tmp_path / "m").write_text(BINARY + "  \n")
    assert wm.load(tmp_path / "m").coef_.tolist() == [[1, -1]]


def test_a_one_class_model(tmp_path):
    text = "solver_type ONECLASS_SVM\nnr_class 2\nnr_feature 2\nbias -1\nrho 3\nw\n1 \n2 \n"
    (tmp_path / "m").write_text(text)
    assert wm.load(tmp_path / "m").decision_function([[1, 2], [1, 0]]).tolist() == [2, -2]


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("0.5 \n", "", "cut short"),
        ("0.5 \n", "0.", "cut short"),
        ("0.5", "nan", "damaged"),
        ("label 5 3", "label 5 3 4", "damaged"),
        ("L2R_L2LOSS_SVC", "NEW", "'NEW', which is not known"),
        ("w\n", "", "no line says w"),
    ],
)
def test_a_damaged_file_is_refused(old, new, message, tmp_path):
    (tmp_path / "m").write_text(BINARY.replace(old, new))
    with pytest.raises(wm.ModelFileError, match=message):
        wm.load(tmp_path / "m")
