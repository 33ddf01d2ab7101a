import base64
import re
from xml.etree import ElementTree

import numpy as np
from matplotlib.figure import Figure

import widemargin as wm
from tests.truth import noisy_classes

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


def test_the_heat_map_and_the_confusion_matrix_hold_the_figures():
    search = wm.SearchCV(wm.SVC(), {"C": [4, 1], "gamma": [0.1, 1, 9]}).fit(*noisy_classes(0, 60))
    shown = wm.plot_search(search, ax=Figure().subplots()).images[0].get_array()
    np.testing.assert_array_equal(shown, search.cv_results_["mean_test_score"].reshape(2, 3)[::-1])
    ax = wm.plot_confusion([*"aab"], [*"abb"], ax=Figure().subplots())
    assert ax.images[0].get_array().tolist() == [[1, 1], [0, 1]]
