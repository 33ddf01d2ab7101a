"""Models of LIBSVM and LIBLINEAR, imported and then saved and pickled by an earlier release.

`format1/imported.zip` and `format2/imported.zip` hold each model as the other library's file
(`.source`), as a pickle and as a model file, with the answers of that release. They never change.
`python -m tests.saving.imported FILE` writes such a set, with `svm-train` and `liblinear-train`.
"""

import io
import pickle
import subprocess
import sys
import tempfile
import zipfile
from pathlib import Path

import numpy as np
from sklearn.datasets import dump_svmlight_file
from sklearn.pipeline import make_pipeline

import widemargin as wm

X = np.random.default_rng(0).normal(size=(40, 3)).round(2)
# Far from the training rows the pairs disagree, so that some votes are tied.
NEW_X = 3 * np.random.default_rng(1).normal(size=(60, 3))
METHODS = "predict", "decision_function", "predict_proba"
# Each model's command, and its labels in the order in which they first occur.
COMMANDS = {
    "two": ("svm-train -b 1", [1, -1]),
    "two-sorted": ("svm-train -t 0", [0, 1]),
    "three": ("svm-train -s 1 -t 1 -d 2 -r 1", [3, 1, 2]),
    "four": ("svm-train -b 1 -t 0 -c 9", [7, -2, 4, 1]),
    "one-class": ("svm-train -s 2 -t 0", [1]),
    "regression": ("svm-train -s 3 -b 1", [5, 1, 2]),
    "linear-two": ("liblinear-train -B 1", [5, 3]),
    "linear-three": ("liblinear-train -s 4", [3, 1, 2]),
    "linear-regression": ("liblinear-train -s 11", [5, 1, 2]),
}
# As on a budget, the coefficients do not sum to 0. It is f(x) = 5 x1 + 6 x2 - 2 x3 - 1.
UNBALANCED = (
    "svm_type epsilon_svr\nkernel_type linear\nnr_class 2\ntotal_sv 2\nrho 1\nSV\n"
    "2 1:3 2:3 \n-1 1:1 3:2 \n"
)


def source_of(name, folder):
    path = folder / name
    if name == "unbalanced":
        path.write_text(UNBALANCED)
        return path
    command, labels = COMMANDS[name]
    y = np.resize(labels, len(X))
    rows = X + 0.6 * np.cos(np.outer(y, [1, 2, 3])).round(1)
    dump_svmlight_file(rows.round(2), y, str(folder / "rows"), zero_based=False)
    subprocess.run([*command.split(), "-q", folder / "rows", path], check=True)
    return path


def imported_models(folder):
    """Yield each model that this release can import, with its name and its source."""
    for name in [*COMMANDS, "unbalanced"]:
        source = source_of(name, folder)
        if name.startswith("linear") and not hasattr(wm, "SVDD"):  # format 1 had only LIBSVM's
            continue
        yield name, source, wm.load(source)
        if name == "two":
            yield "two-in-pipeline", source, make_pipeline(wm.load(source))
            yield "two-in-table", source, wm.TableModel.around(wm.load(source))


def answers(model):
    model = model.estimator if isinstance(model, wm.TableModel) else model
    found = {method: getattr(model, method)(NEW_X) for method in METHODS if hasattr(model, method)}
    return found | {"classes": getattr(model, "classes_", np.empty(0))}


def write_all(path, folder):
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED, compresslevel=9) as archive:
        for name, source, model in imported_models(folder):
            wm.save(model, folder / "saved")
            np.savez(content := io.BytesIO(), **answers(model))
            archive.write(source, f"{name}.source")
            archive.write(folder / "saved", f"{name}.model")
            archive.writestr(f"{name}.pickle", pickle.dumps(model, protocol=4))
            archive.writestr(f"{name}.npz", content.getvalue())


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        write_all(sys.argv[1], Path(folder))
