"""What release a52507d could save or pickle, beyond the objects of `pickled.py`.

`format2/release.zip` holds all of those as that release wrote them, in a pickle and, where it
could, in a model file, with the answers that it gave. The file never changes.
`python -m tests.saving.release2 FILE` writes such a set.
"""

import io
import pickle
import sys
import tempfile
import zipfile
from functools import partial
from pathlib import Path

import numpy as np
from sklearn.decomposition import PCA
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.impute import SimpleImputer
from sklearn.model_selection import TunedThresholdClassifierCV
from sklearn.multiclass import OneVsRestClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import MinMaxScaler

import widemargin as wm
from tests.saving import pickled
from tests.saving.pickled import TABLE, X, Y, fitted

WORDS = np.array(["low", "größe", "middle", "high", "top"])
TEXTS = [" ".join(WORDS[(row + 2.5).clip(0, 4).astype(int)]) for row in X]
NOTES = [f"a {kind} parcel, number {n}, of the usual sort" for n, kind in enumerate(TABLE["kind"])]
WIDE_TABLE = {"note": NOTES, "batch": [f"b{n // 4}" for n in range(40)], "count": [1, 2] * 20}
WIDE_TABLE |= TABLE
SUM = wm.ColumnKernel("rbf", [0, 1]) + wm.ColumnKernel("linear", slice(2, 4), weight=0.5)
ESTIMATORS = {
    "svc-budget": wm.SVC(budget=8, probability=True, random_state=0),
    "svc-linear-budget": wm.SVC(kernel="linear", budget=3, random_state=0),
    "svr-budget": wm.SVR(budget=8, random_state=0),
    "svc-sum": wm.SVC(kernel=SUM),
    "svr-product": wm.SVR(kernel=SUM * wm.ColumnKernel("poly", degree=2, coef0=1)),
    "svc-hard-margin": wm.SVC(C=np.inf, gamma=5, break_ties=True),
    "svdd": wm.SVDD(nu=0.2),
    "svdd-linear": wm.SVDD(kernel="linear"),
    "linear-svc-joint": wm.LinearSVC(multi_class="crammer_singer"),
    "polynomial-basis": wm.PolynomialBasis(2),
    "search-automatic": wm.SearchCV(make_pipeline(MinMaxScaler(), wm.SVC()), cv=2),
    "steps": make_pipeline(SimpleImputer(add_indicator=True), PCA(2), wm.NuSVC()),
    "one-vs-rest": OneVsRestClassifier(wm.LinearSVC()),
}
# The arguments of `read_dataset` and of `train`.
TABLE_MODELS = {
    "table-classes": ({"target": "town"}, {"estimator": wm.SVC(probability=True)}),
    "table-regression": ({"target": "Size cm"}, {"scale": "range"}),
    "table-text": ({"text": ["note"]}, {}),
    "table-threshold": ({}, {"threshold": 0.4, "class_weight": {"big": 2}}),
    "table-probable": ({}, {"threshold": "auto", "estimator": wm.SVC(probability=True)}),
    "table-groups": ({"group": "batch", "weight": "count", "positive": "big"}, {"tune": True}),
    "table-time": ({"time": "seen"}, {"estimator": wm.SVC(budget=6, random_state=0)}),
    "table-one-class": ({"task": "one-class"}, {}),
}


def table_model(reading, training):
    table = WIDE_TABLE if {"text", "group"} & set(reading) else TABLE
    return wm.train(wm.read_dataset(table, **reading), **training).model


MAKERS = {
    **{name: make for name, make in pickled.MAKERS.items() if not name.endswith("-sparse")},
    **{name: pickled.MAKERS[name] for name in ("svc-linear-sparse", "linear-svc-sparse")},
    **{name: partial(fitted, each) for name, each in ESTIMATORS.items()},
    **{name: partial(table_model, *each) for name, each in TABLE_MODELS.items()},
    "words": lambda: make_pipeline(TfidfVectorizer(), wm.LinearSVC()).fit(TEXTS, WORDS[Y]),
    "threshold": lambda: TunedThresholdClassifierCV(wm.SVC(), cv=2).fit(X, Y % 2),
    "kernel": lambda: SUM,
}


def answers(name, value):
    """What the object says, as a dict of arrays. No wording counts, because that may improve."""
    if name == "training":
        scores = value.search.cv_results_["mean_test_score"]
        found = {"X": value.data.X, "held-out": value.evaluation.answers.predictions}
        return answers("table-model", value.model) | found | {"grid": scores}
    if isinstance(value, wm.TableModel):
        scored = wm.evaluate(value, WIDE_TABLE).answers if value.labels else None
        found = (
            {} if scored is None else {k: v for k, v in scored._asdict().items() if v is not None}
        )
        return found | {"predict": value.predict(WIDE_TABLE)}
    if name == "table-pipeline":
        return {"values": value.decision_function(np.full((2, value.n_features_in_), np.nan))}
    if name == "words":
        return {"predict": value.predict(TEXTS), "values": value.decision_function(TEXTS)}
    if name == "kernel":
        return {"values": fitted(wm.SVR(kernel=value, tol=1e-9)).predict(X).round(4)}
    if name == "read-options":
        return {"text": np.array([value.sep, *value.na])}
    return pickled.answers(name, value)


def as_files(name, value, found):
    """The entries of the archive for one object, whose answers are `found`."""
    np.savez(content := io.BytesIO(), **found)
    entries = {f"{name}.pickle": pickle.dumps(value, protocol=4), f"{name}.npz": content.getvalue()}
    with tempfile.TemporaryDirectory() as folder:
        try:
            wm.save(value, path := Path(folder, "model"))
            wm.load(path)
        except (TypeError, ValueError):  # it is no model, or it holds a function
            return entries
        return entries | {f"{name}.model": path.read_bytes()}


def write_archive(path, entries):
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED, compresslevel=9) as archive:
        for name, content in entries.items():
            archive.writestr(name, content)


if __name__ == "__main__":
    entries = {}
    for name, make in MAKERS.items():
        value = make()
        entries |= as_files(name, value, answers(name, value))
    write_archive(sys.argv[1], entries)
