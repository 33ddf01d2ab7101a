import base64
import re
from xml.etree import ElementTree

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from sklearn import svm
from sklearn.multiclass import OneVsRestClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import widemargin as wm
from tests.truth import noisy_classes, noisy_curve

LABELS = ["$x^$", "<script>", "_猫"]


def test_the_report_is_self_contained_and_text_stays_text(tmp_path):
    X, y = noisy_classes(0, 90, classes=3)
    data = wm.read_dataset(
        {"<b>a": X[:, 0], "$b_$": X[:, 3], "c": X[:, 1], "<i>": np.array(LABELS)[y]}
    )
    wm.write_report(wm.train(data, wm.SVC(probability=True), tune=True), tmp_path / "r.html")
    page = (tmp_path / "r.html").read_text("utf-8")
    assert not re.search("<script|<b>|<i>|https?:|<link", page)
    assert page.index("Accuracy") < page.index("reached the optimum") < page.index("&lt;script&gt;")
    images = dict(re.findall(r'alt="(\w+)" src="data:image/svg\+xml;base64,([^"]+)"', page))
    assert list(images) == ["Confusion", "Calibration", "Columns", "Search", "Boundary", "Margins"]
    for title, words in {
        "Confusion": LABELS,
        "Boundary": LABELS,
        "Columns": ["<b>a", "$b_$"],
    }.items():
        texts = ElementTree.fromstring(base64.b64decode(images[title])).itertext()
        assert set(words) <= {text.strip() for text in texts}


def test_the_boundary_and_the_margins_are_where_the_model_has_them():
    X, y = np.array([[0.0, 0], [0, 1], [4, 0], [4, 1], [-2, 0], [6, 1]]), [0, 0, 1, 1, 0, 1]
    ax = wm.plot_boundary(wm.SVC(kernel="linear").fit(X, y), X, y, ax=Figure().subplots())
    lines = [
        each.get_paths()[0].vertices[:, 0] for each in ax.collections if hasattr(each, "levels")
    ]
    np.testing.assert_allclose([line.mean() for line in lines], [0, 2, 4], atol=1e-6)
    assert set(ax.collections[-1].get_offsets()[:, 0]) == {0, 4}


@pytest.mark.parametrize(
    "model", [wm.SVR(epsilon=0.4), wm.NuSVR(), svm.SVR(), wm.LinearSVR(epsilon=0.3)]
)
@pytest.mark.parametrize("n_features", [1, 3])
def test_a_regressions_support_vectors_are_the_rows_outside_its_tube(model, n_features):
    X, y = noisy_curve(0, 80, n_features)
    ax = wm.plot_boundary(model.fit(X, y), X, y, ax=Figure().subplots())
    _, rings, tube = ax.collections
    (x, f), errors = ax.lines[0].get_data(), np.abs(y - model.predict(X))
    np.testing.assert_allclose(f, model.predict(x[:, None]) if n_features == 1 else x)
    half_width = tube.get_paths()[0].vertices[:, 1].max() - f.max()
    is_ringed = np.isin(y, rings.get_offsets()[:, 1])
    assert errors[~is_ringed].max() - 0.01 < half_width < errors[is_ringed].min() + 0.01


def test_quantiles_are_curves_and_a_regression_needs_its_targets():
    X, y = noisy_curve(0, 80, 1)
    model = wm.QuantileSVR(quantile=[0.1, 0.9]).fit(X, y)
    lower, upper = wm.plot_boundary(model, X, y, ax=Figure().subplots()).lines
    assert (lower.get_ydata() < upper.get_ydata()).all()
    with pytest.raises(ValueError, match="Pass a y"):
        wm.plot_boundary(model, X, ax=Figure().subplots())


@pytest.mark.parametrize("grid", [{"C": [10, 0.1, 1]}, {"gamma": [10, 0.1, 1], "tol": [1e-3, 1]}])
def test_a_search_over_one_parameter_is_a_curve(grid):
    search = wm.SearchCV(wm.SVC(), grid).fit(*noisy_classes(0, 60))
    ax = wm.plot_search(search, ax=Figure().subplots())
    best = search.cv_results_["mean_test_score"].reshape(3, -1).max(axis=1)
    np.testing.assert_allclose(ax.lines[0].get_xydata().T, [[0.1, 1, 10], best[[1, 2, 0]]])
    assert (ax.get_xlabel(), ax.get_xscale()) == (next(iter(grid)), "log")


def test_effects_show_their_direction():
    rng = np.random.default_rng(0)
    table = {"up": rng.normal(size=90), "town": rng.choice(["$low", "mid", "high"], 90)}
    table["y"] = 3 * table["up"] + (table["town"] == "high") - 1.0 * (table["town"] == "$low")
    result = wm.shapley_values(wm.train(wm.read_dataset(table), folds=0).model, table)
    ax = wm.plot_effects(result, ax=Figure().subplots())
    assert [label.get_text() for label in ax.get_yticklabels()] == ["town", "up"]
    colours = ax.collections[1].get_facecolors()
    assert (
        np.corrcoef(ax.collections[1].get_offsets()[:, 0], colours[:, 0] - colours[:, 2])[0, 1]
        > 0.9
    )
    assert {text.get_text(): text.get_position()[0] > 0 for text in ax.texts} == {
        r"\$low": False,
        "high": True,
    }


def test_shaps_plots_take_the_result():
    shap, pyplot = map(pytest.importorskip, ["shap", "matplotlib.pyplot"])
    X, y = noisy_classes(0, 40, classes=3)
    explanation = shap.Explanation(**vars(wm.shapley_values(wm.SVC().fit(X, y), X, X)))
    assert shap.plots.beeswarm(explanation[:, :, 0], show=False).collections
    pyplot.figure()
    assert shap.plots.waterfall(explanation[0, :, "0 vs 2"], show=False).figure.axes[0].patches
    pyplot.close("all")


def test_the_heat_map_and_the_confusion_matrix_hold_the_figures():
    search = wm.SearchCV(wm.SVC(), {"C": [4, 1], "gamma": [0.1, 1, 9]}).fit(*noisy_classes(0, 60))
    shown = wm.plot_search(search, ax=Figure().subplots()).images[0].get_array()
    np.testing.assert_array_equal(shown, search.cv_results_["mean_test_score"].reshape(2, 3)[::-1])
    ax = wm.plot_confusion([*"aab"], [*"abb"], ax=Figure().subplots())
    assert ax.images[0].get_array().tolist() == [[1, 1], [0, 1]]


@pytest.mark.parametrize("name", ["SVC", "NuSVC", "LinearSVC", "OneClassSVM"])
@pytest.mark.parametrize("in_pipeline", [False, True])
def test_scikit_learns_own_models_are_drawn_and_described(name, in_pipeline):
    X, y = noisy_classes(0, 60)
    X, model = pd.DataFrame(X[:, :2], columns=["a", "b"]), getattr(svm, name)()
    model = (make_pipeline(StandardScaler(), model) if in_pipeline else model).fit(X, y)
    ax = wm.plot_boundary(model, X, ax=Figure().subplots())
    (line,) = (each for each in ax.collections if list(getattr(each, "levels", ())) == [0])
    points = pd.DataFrame(line.get_paths()[0].vertices, columns=["a", "b"])
    points[:] = model[0].inverse_transform(points) if in_pipeline else points
    assert np.abs(model.decision_function(points)).max() < 0.01
    assert np.abs(wm.distance(model, points)).max() < 0.01
    names = [text.get_text().strip() for text in ax.get_legend().get_texts()]
    assert names[:2] == (["outlier", "inlier"] if name == "OneClassSVM" else ["0", "1"])
    facts = wm.describe(model)
    assert (facts["estimator"], facts["certificate"]["status"]) == (name, "unknown")
    assert facts["parameters"].get("C", 1) == 1
    assert {"C", "nu"} & set(facts["parameters"])
    if name != "OneClassSVM":
        assert sum(bar.get_height() for bar in margin_bars(model, X, y)) == 60


def margin_bars(model, X, y):
    return wm.plot_margins(model, X, y, ax=Figure().subplots()).patches


def test_what_cannot_be_described_is_refused_by_name():
    with pytest.raises(ValueError, match="Take the SVM out of this OneVsRestClassifier"):
        wm.describe(OneVsRestClassifier(wm.SVC()).fit(*noisy_classes(0, 30)))
    with pytest.raises(ValueError, match="not fitted"):
        wm.describe(svm.SVC())
