import pickle
import subprocess
import sys
from importlib.util import find_spec

import joblib
import pytest
import sklearn.model_selection
import sklearn.svm
from sklearn.calibration import CalibratedClassifierCV
from sklearn.linear_model import LogisticRegression
from sklearn.multiclass import OneVsRestClassifier
from sklearn.svm import _base, _classes

import widemargin as wm
from tests.solvers.calls import recorded_calls
from tests.truth import noisy_classes
from widemargin.interop.patching import SVM_NAMES, WRAPPER_NAMES
from widemargin.search.runner import Runner


@pytest.fixture
def patched():
    wm.patch_sklearn()
    yield
    wm.unpatch_sklearn()


def test_the_patch_swaps_every_name_and_is_undone_at_once():
    names = sklearn.svm.__all__
    before = [getattr(sklearn.svm, name) for name in names]
    wm.patch_sklearn()
    wm.patch_sklearn()
    during = [getattr(sklearn.svm, name) for name in names]
    wm.unpatch_sklearn()
    assert during == [getattr(wm, name) for name in names]
    assert [getattr(sklearn.svm, name) for name in names] == before
    wm.unpatch_sklearn()


@pytest.mark.usefixtures("patched")
def test_scikit_learns_own_models_still_pickle_and_convert():
    model = wm.to_sklearn(sklearn.svm.SVC().fit(*noisy_classes(0, 40)))
    assert type(pickle.loads(pickle.dumps(model))) is _classes.SVC
    assert type(wm.from_sklearn(model)) is wm.SVC


def test_joblibs_workers_follow_the_patch_and_its_end():
    def module_of_svc():
        from sklearn.svm import SVC

        return SVC.__module__

    def in_workers():
        return set(joblib.Parallel(2)(joblib.delayed(module_of_svc)() for _ in range(4)))

    assert in_workers() == {"sklearn.svm._classes"}
    wm.patch_sklearn()
    try:
        assert in_workers() == {"widemargin"}
    finally:
        wm.unpatch_sklearn()
    assert in_workers() == {"sklearn.svm._classes"}


@pytest.mark.parametrize("name", SVM_NAMES)
def test_ours_are_instances_of_theirs_and_never_reach_their_solvers(name, monkeypatch):
    for module in ("libsvm", "libsvm_sparse", "liblinear"):
        monkeypatch.setattr(_base, module, None)
    X, y = noisy_classes(0, 60)
    model = getattr(wm, name)()
    assert [n for n in SVM_NAMES if isinstance(model, getattr(sklearn.svm, n))] == [name]
    assert model.fit(X, y).certificate_.optimal
    for method in ("predict", "decision_function", "score_samples"):
        assert not hasattr(model, method) or len(getattr(model, method)(X)) == len(X)


IMPORTED_LATER = """
import widemargin as wm

class Subclass(wm.LinearSVC):
    pass

models = wm.SVC(), wm.LinearSVR(), Subclass()
from sklearn import base, svm

assert all(map(isinstance, models, (svm.SVC, svm.LinearSVR, svm.LinearSVC)))
assert base.is_classifier(models[2])
assert models[2].fit([[0], [1]], [0, 1]).certificate_.optimal
"""


def test_that_holds_when_scikit_learns_module_is_imported_later():
    subprocess.run([sys.executable, "-c", IMPORTED_LATER], check=True)


SCRIPT = """
import sys
import sibling
from sklearn.svm import SVC

if __name__ == "__main__":
    print(SVC.__module__, sibling.SVR.__module__, sys.argv[1:])
    raise ValueError("the script's own")
"""


def test_run_gives_a_script_its_arguments_its_folder_and_its_traceback(tmp_path):
    (tmp_path / "script.py").write_text(SCRIPT)
    (tmp_path / "sibling.py").write_text("from sklearn.svm import SVR")
    command = [sys.executable, "-m", "widemargin", "run", tmp_path / "script.py"]
    result = subprocess.run([*command, "--help", "-x", "--", "1"], capture_output=True, text=True)
    assert result.stdout == "widemargin widemargin ['--help', '-x', '--', '1']\n"
    assert result.returncode == 1
    assert "Traceback" in result.stderr
    assert result.stderr.endswith("ValueError: the script's own\n")


def test_scikit_learns_loops_stay_its_own_classes_and_use_tables_only_under_the_patch():
    (X, y), selection = noisy_classes(0, 60, classes=3), sklearn.model_selection
    wrappers = [getattr(wm, name).__base__ for name in WRAPPER_NAMES]

    def methods():
        owners = *wrappers, selection
        return [{k: v for k, v in vars(each).items() if k != "__slotnames__"} for each in owners]

    before = methods()
    jobs = [
        lambda: selection.GridSearchCV(wm.SVC(), {"C": [1]}).fit(X, y),
        lambda: selection.cross_val_score(wm.SVC(), X, y),
        lambda: selection.validation_curve(wm.SVC(), X, y, param_name="C", param_range=[1]),
        lambda: CalibratedClassifierCV().fit(X, y),
        lambda: OneVsRestClassifier(wm.SVC()).fit(X, y),
    ]

    def uses_tables(job):
        with recorded_calls(Runner, "run") as runs:
            assert b"widemargin.search" not in pickle.dumps(job())
        return bool(runs)

    wm.patch_sklearn()
    try:
        assert [uses_tables(job) for job in jobs] == [True, True, True, False, True]
        assert not uses_tables(lambda: selection.cross_val_score(LogisticRegression(), X, y))
        assert pickle.loads(pickle.dumps(selection.cross_validate)) is selection.cross_validate
    finally:
        wm.unpatch_sklearn()
    assert not any(map(uses_tables, jobs))
    assert methods() == before


@pytest.mark.parametrize(
    "model",
    [
        wm.GridSearchCV(wm.OneVsRestClassifier(wm.SVC()), {"estimator__C": [1, 2]}),
        wm.CalibratedClassifierCV(wm.SVC(), ensemble=False),
        wm.RFECV(wm.SVC(kernel="linear")),
    ],
    ids=lambda model: type(model).__name__,
)
def test_our_wrappers_save_convert_and_export_as_scikit_learns(model, tmp_path):
    X, y = noisy_classes(0, 60, classes=3)
    wm.save(model.fit(X, y), tmp_path / "model")
    converted = wm.to_sklearn(model)
    assert b"widemargin" not in pickle.dumps(converted)
    for other in (wm.load(tmp_path / "model"), converted):
        assert type(other) is type(model).__base__
        assert (other.predict(X) == model.predict(X)).all()
    if find_spec("onnx") and not isinstance(model, wm.RFECV):
        from widemargin.interop.onnx_export import onnx_bytes

        assert onnx_bytes(model) == onnx_bytes(wm.load(tmp_path / "model"))
