"""scikit-learn's steps and wrappers in a model file."""

from functools import partial

import numpy as np
import pandas as pd
import pytest
from sklearn.decomposition import PCA, TruncatedSVD
from sklearn.feature_extraction import text
from sklearn.impute import SimpleImputer
from sklearn.metrics import f1_score, make_scorer
from sklearn.model_selection import TunedThresholdClassifierCV
from sklearn.multiclass import OneVsRestClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import QuantileTransformer

import widemargin as wm
from tests.saving.test_archive import assert_predict_alike, copied
from tests.tables import run
from tests.truth import noisy_classes

X, Y = noisy_classes(0, 90, classes=3)
GAPPY = np.where(X > 1.5, np.nan, X)
WORDS = np.array(["the", "größe", "low", "middle", "high", "top"])
TEXTS = [" ".join(WORDS[(row + 3).clip(0, 5).astype(int)]) for row in X]
SEVERAL_LABELS = np.column_stack([Y == 0, X[:, 1] > 0, np.ones(90)]).astype(int)
CASES = [
    ([text.TfidfVectorizer(), wm.LinearSVC()], TEXTS, Y),
    ([text.TfidfVectorizer(ngram_range=(1, 2), stop_words=["the"], norm="l1"), wm.SVC()], TEXTS, Y),
    ([text.TfidfVectorizer(use_idf=False, dtype=np.float32), TruncatedSVD(2), wm.SVC()], TEXTS, Y),
    ([text.TfidfVectorizer(vocabulary=["low", "high"], sublinear_tf=True), wm.SVC()], TEXTS, Y),
    ([text.HashingVectorizer(n_features=64), text.TfidfTransformer(), wm.LinearSVC()], TEXTS, Y),
    ([text.CountVectorizer(analyzer="char_wb"), wm.SVC()], TEXTS, Y),
    ([SimpleImputer(strategy="median"), PCA(2, whiten=True), wm.SVC()], GAPPY, Y),
    ([SimpleImputer(add_indicator=True), wm.SVR()], pd.DataFrame(GAPPY, columns=[*"abcd"]), Y),
    ([SimpleImputer(strategy="constant", fill_value=3), PCA(0.9), wm.SVC()], GAPPY, Y),
    ([OneVsRestClassifier(wm.SVC(probability=True))], X, WORDS[Y]),
    ([OneVsRestClassifier(wm.LinearSVC())], X, SEVERAL_LABELS),
    ([TunedThresholdClassifierCV(wm.SVC(), scoring="f1")], X, (Y == 0).astype(int)),
    ([TunedThresholdClassifierCV(make_pipeline(PCA(), wm.LinearSVC()))], X, WORDS[Y % 2]),
]


@pytest.mark.filterwarnings("ignore:Label .* is present in all")
@pytest.mark.parametrize(("steps", "rows", "y"), CASES, ids=[repr(case[0]) for case in CASES])
def test_a_loaded_model_predicts_identically(steps, rows, y, tmp_path):
    model = (make_pipeline(*steps) if len(steps) > 1 else steps[0]).fit(rows, y)
    loaded = copied(model, tmp_path / "m")
    assert_predict_alike(loaded, copied(loaded, tmp_path / "m"), rows)
    # PCA's components come back in C order, in which BLAS rounds otherwise.
    for method in filter(partial(hasattr, model), ["predict_proba", "decision_function"]):
        expected = getattr(model, method)(rows)
        np.testing.assert_allclose(getattr(loaded, method)(rows), expected, atol=1e-12)
    np.testing.assert_array_equal(loaded.predict(rows), model.predict(rows))
    assert repr(loaded) == repr(model)


@pytest.mark.parametrize(
    "model",
    [
        make_pipeline(QuantileTransformer(n_quantiles=9), wm.SVC()),
        TunedThresholdClassifierCV(wm.SVC(), scoring=make_scorer(f1_score)),
    ],
)
def test_for_anything_else_the_message_points_to_skops(model, tmp_path):
    with pytest.raises(wm.ModelFileError, match="skops"):
        wm.save(model.fit(X, Y % 2), tmp_path / "m")


@pytest.mark.parametrize("number", [0, 9, 11])
def test_the_commands_say_which_models_are_for_python_alone(number, tmp_path):
    steps, rows, y = CASES[number]
    wm.save(make_pipeline(*steps).fit(rows, y), tmp_path / "m")
    code, _, err = run("inspect", tmp_path / "m")
    assert code == 1
    assert "from Python" in err
