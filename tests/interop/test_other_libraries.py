"""Libraries that save, translate or use an SVM. `make test-interop` installs them."""

import ctypes
import shutil
import subprocess
import sys

import numpy as np
import pytest
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import widemargin as wm
from tests.truth import noisy_classes
from widemargin.interop.patching import SVM_NAMES

pytestmark = pytest.mark.filterwarnings("ignore")  # those libraries' own deprecations
X, Y = noisy_classes(0, 120)
MODELS = [
    *(getattr(wm, name)() for name in SVM_NAMES),
    *(wm.SVC(probability=True), wm.KernelRegressor(), wm.BasisRegressor(wm.PolynomialBasis(2))),
    wm.SearchCV(make_pipeline(StandardScaler(), wm.SVC()), {"svc__C": [1, 2]}),
]


@pytest.mark.parametrize("model", MODELS, ids=repr)
def test_skops_reloads_every_estimator(model):
    skops = pytest.importorskip("skops.io")
    data = skops.dumps(model.fit(X, Y))
    types = skops.get_untrusted_types(data=data)
    np.testing.assert_array_equal(skops.loads(data, types).predict(X), model.predict(X))
    assert {name for name in types if "widemargin" in name} <= {
        f"widemargin.{name}" for name in wm.__all__
    }


def test_skops_reloads_a_table_model():
    skops = pytest.importorskip("skops.io")
    model = wm.train(wm.read_dataset("example:iris")).model
    data = skops.dumps(model)
    loaded = skops.loads(data, skops.get_untrusted_types(data=data))
    assert loaded.predict("example:iris").tolist() == model.predict("example:iris").tolist()


def test_mlflows_default_format(tmp_path, monkeypatch):
    monkeypatch.setenv("MLFLOW_DISABLE_TELEMETRY", "true")
    mlflow = pytest.importorskip("mlflow.sklearn")
    model = make_pipeline(StandardScaler(), wm.SVC()).fit(X, Y)
    trusted = ["widemargin.SVC", "widemargin.Certificate"]
    mlflow.save_model(model, tmp_path / "ours", skops_trusted_types=trusted, pip_requirements=[])
    mlflow.save_model(wm.to_sklearn(model), tmp_path / "theirs", pip_requirements=[])
    for name in ("ours", "theirs"):
        loaded = mlflow.load_model(str(tmp_path / name))
        np.testing.assert_array_equal(loaded.predict(X), model.predict(X))


@pytest.mark.skipif(not shutil.which("cc"), reason="needs a C compiler")
def test_a_scaled_svc_as_c(tmp_path):
    m2cgen = pytest.importorskip("m2cgen")
    model = make_pipeline(StandardScaler(), wm.SVC()).fit(3 * X + 1, Y)
    scaler, svc = wm.to_sklearn(model)
    (tmp_path / "model.c").write_text(m2cgen.export_to_c(svc))
    subprocess.run(["cc", "-shared", "-fPIC", "model.c", "-lm"], cwd=tmp_path, check=True)
    score = ctypes.CDLL(str(tmp_path / "a.out")).score
    score.argtypes, score.restype = [np.ctypeslib.ndpointer(np.float64)], ctypes.c_double
    values = [score(row) for row in scaler.transform(X)]
    np.testing.assert_allclose(np.abs(values), np.abs(model.decision_function(X)), atol=1e-9)
    np.testing.assert_array_equal(np.array(values) > 0, model.predict(X) == 1)


SCRIPTS = {
    "nilearn": """
import nibabel, numpy as np
from nilearn.decoding import Decoder

y = np.arange(40) % 2
images = nibabel.Nifti1Image(np.random.default_rng(0).normal(size=(6, 6, 6, 40)) + y, np.eye(4))
mask = nibabel.Nifti1Image(np.ones((6, 6, 6), np.int8), np.eye(4))
decoder = Decoder(mask=mask, cv=2, n_jobs=2, screening_percentile=100).fit(images, y)
assert all("C" in tuned for tuned in decoder.cv_params_.values())
assert (decoder.predict(images) == y).all()
print(type(decoder.estimator_).__module__)
""",
    "imblearn": """
from imblearn.over_sampling import SVMSMOTE
from imblearn.pipeline import make_pipeline
from sklearn.datasets import make_classification
from sklearn.model_selection import cross_validate
from sklearn.naive_bayes import GaussianNB

X, y = make_classification(300, weights=[0.8], random_state=0)
model = make_pipeline(SVMSMOTE(random_state=0), GaussianNB())
fitted = cross_validate(model, X, y, cv=2, n_jobs=2, return_estimator=True)["estimator"]
print(*{type(each[0].svm_estimator_).__module__ for each in fitted})
""",
}


@pytest.mark.parametrize("library", SCRIPTS)
@pytest.mark.slow
def test_unchanged_scripts_use_our_estimators_in_workers_too(library, tmp_path):
    pytest.importorskip(library)
    (tmp_path / "script.py").write_text(SCRIPTS[library])
    command = [sys.executable, "-m", "widemargin", "run", "script.py"]
    assert subprocess.check_output(command, cwd=tmp_path, text=True) == "widemargin\n"
