"""Code that saves scikit-learn's SVMs with skops or MLflow works unchanged with ours."""

import subprocess
import sys

import numpy as np
import pytest
from sklearn.multiclass import OneVsOneClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import widemargin as wm
from tests.interop.test_patching import patched  # noqa: F401
from tests.truth import noisy_classes
from widemargin.interop.patching import SVM_NAMES

skops = pytest.importorskip("skops.io")
pytestmark = [pytest.mark.filterwarnings("ignore"), pytest.mark.usefixtures("patched")]
X, Y = noisy_classes(0, 60, classes=3)


@pytest.mark.parametrize("name", SVM_NAMES)
def test_skops_trusts_each_svm_until_the_patch_ends(name):
    model = getattr(wm, name)().fit(X, Y)
    data = skops.dumps(model)
    np.testing.assert_array_equal(skops.loads(data).predict(X), model.predict(X))
    wm.unpatch_sklearn()
    assert skops.get_untrusted_types(data=data) == sorted(
        [f"widemargin.{name}", "widemargin.Certificate"]
    )


def test_skops_trusts_nothing_else_of_ours():
    data = skops.dumps(wm.SearchCV(wm.SVC(kernel=wm.ColumnKernel()), {"C": [1]}).fit(X, Y))
    assert skops.get_untrusted_types(data=data) == [
        "widemargin.ColumnKernel",
        "widemargin.SearchCV",
    ]


IMPORTS_SKOPS_LATE = """
import skops.io
from sklearn.svm import SVC
import widemargin as wm

model = SVC().fit([[0], [1]], [0, 1])
for each in model, wm.to_sklearn(model):
    print(type(skops.io.loads(skops.io.dumps(each))).__module__)
"""


def test_a_script_that_imports_skops_under_the_patch_loads_both_libraries_svms(tmp_path):
    (tmp_path / "script.py").write_text(IMPORTS_SKOPS_LATE)
    command = [sys.executable, "-m", "widemargin", "run", tmp_path / "script.py"]
    assert subprocess.check_output(command).split() == [b"widemargin", b"sklearn.svm._classes"]


def test_what_mlflow_saves_under_the_patch_loads_without_it(tmp_path, monkeypatch):
    monkeypatch.setenv("MLFLOW_DISABLE_TELEMETRY", "true")
    mlflow = pytest.importorskip("mlflow.sklearn")
    model = make_pipeline(StandardScaler(), OneVsOneClassifier(wm.LinearSVC())).fit(X, Y)
    options = {"serialization_format": "skops", "pip_requirements": []}
    mlflow.save_model(model, tmp_path / "m", skops_trusted_types=["their.Own"], **options)
    wm.unpatch_sklearn()
    loaded = mlflow.load_model(str(tmp_path / "m"))
    np.testing.assert_array_equal(loaded.predict(X), model.predict(X))
    trusted = mlflow.Model.load(tmp_path / "m").flavors["sklearn"]["skops_trusted_types"]
    assert trusted == ["their.Own", "widemargin.LinearSVC", "widemargin.Certificate"]
    with pytest.raises(mlflow.MlflowException, match="untrusted"):
        mlflow.save_model(model, tmp_path / "unpatched", **options)
