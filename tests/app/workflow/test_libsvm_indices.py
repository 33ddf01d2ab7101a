"""An index in a LIBSVM file names the same feature in every file and model."""

import gzip

import numpy as np
import pytest
from sklearn.datasets import dump_svmlight_file, load_svmlight_file
from sklearn.svm import SVC

import widemargin as wm
from tests.tables import run, write
from tests.truth import noisy_classes

X, Y = noisy_classes(0, 120, features=4)
X[:80, 0] = 0  # so index 0 occurs only in the test file


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    dump_svmlight_file(X[:80], Y[:80], "train", zero_based=True)
    dump_svmlight_file(X[80:], Y[80:], "test", zero_based=True)


def predicted_scores(*arguments):
    code, out, err = run("predict", *arguments, "--scores")
    assert code == 0, err
    return np.array([float(line.split(",")[-1]) for line in out.splitlines()[1:]])


@pytest.mark.parametrize("flags", [[], ["--first-index", 0], ["--first-index", 1]], ids=str)
@pytest.mark.parametrize("model", ["m", "m.libsvm"])
def test_an_index_0_that_training_never_saw_shifts_nothing(model, flags):
    run("train", "train", "--scale", "none", "--gamma", 0.3, "--positive", 1, "-o", "m")
    run("convert", "m", "m.libsvm", "--to", "libsvm")
    expected = SVC(gamma=0.3).fit(X[:80], Y[:80]).decision_function(X[80:])
    np.testing.assert_allclose(predicted_scores(model, "test", *flags), expected, atol=5e-3)


@pytest.mark.parametrize("flags", [[], ["--model", "linear-svc", "--scale", "none"]], ids=str)
def test_other_models_ignore_it_and_say_so(flags):
    run("train", "train", *flags, "-o", "m")
    dump_svmlight_file(X[80:] * [0, 1, 1, 1], Y[80:], "without", zero_based=True)
    np.testing.assert_array_equal(predicted_scores("m", "test"), predicted_scores("m", "without"))
    assert "40 values ignored" in run("predict", "m", "test").err


def test_a_model_of_arrays_is_told_which_index_is_its_first_column():
    model = wm.SVC().fit(X, Y)
    wm.save(model, "m")
    assert "--first-index 0" in run("predict", "m", "test").err
    scores = predicted_scores("m", "test", "--first-index", 0)
    np.testing.assert_allclose(scores, model.decision_function(X[80:]), atol=1e-6)


def test_load_can_be_told_that_column_0_is_index_0():
    run("train", "train", "--scale", "none", "--gamma", 0.3, "-o", "m")
    run("convert", "m", "m.libsvm", "--to", "libsvm")
    expected = SVC(gamma=0.3).fit(X[:80], Y[:80]).predict(X[80:])
    np.testing.assert_array_equal(wm.load("m.libsvm", first_index=0).predict(X[80:]), expected)


@pytest.mark.parametrize(("name", "rows"), [("train", slice(80)), ("test", slice(80, None))])
def test_convert_keeps_the_indices(name, rows):
    run("convert", name, "copy.libsvm")
    copy = load_svmlight_file("copy.libsvm", zero_based=True)[0].toarray()
    np.testing.assert_allclose(copy, X[rows])


def test_a_constant_column_of_a_table_keeps_its_index():
    np.savetxt("table", np.c_[X[:80], Y[:80]], delimiter=",")
    run("convert", "table", "copy.libsvm")
    copy = load_svmlight_file("copy.libsvm", zero_based=False)[0].toarray()
    np.testing.assert_allclose(copy, X[:80])


def kernel_lines():
    K = (X @ X.T + 1) ** 2
    pairs = ("".join(f" {j}:{value:.17g}" for j, value in enumerate(row, 1)) for row in K)
    return [f"{y} 0:{k}{row}\n" for k, (y, row) in enumerate(zip(Y, pairs, strict=True), 1)]


def test_a_kernels_lines_may_be_in_any_order(tmp_path):
    write(tmp_path / "sorted", "".join(kernel_lines()))
    write(tmp_path / "shuffled", "".join(np.random.default_rng(0).permutation(kernel_lines())))
    for name in ("sorted", "shuffled"):
        assert "a precomputed kernel" in run("train", name, "-o", f"{name}.model").out
    assert run("verify", "shuffled.model", "shuffled").code == 0
    scores = (predicted_scores(f"{name}.model", "shuffled") for name in ("sorted", "shuffled"))
    np.testing.assert_array_equal(*scores)


@pytest.mark.parametrize("kept", ["first", "last", "shuffled", "repeated"])
def test_any_of_a_kernels_lines_can_be_trained_on(kept, tmp_path):
    rng = np.random.default_rng(0)
    y = np.arange(50) % 2
    X = rng.normal(size=(50, 3)) + y[:, None]
    K, table = X @ X.T, np.column_stack([np.arange(1, 51), X @ X.T])
    rows = {
        "first": np.arange(30),
        "last": np.arange(20, 50),
        "shuffled": rng.permutation(50)[:30],
        "repeated": rng.integers(50, size=50),
    }[kept]
    dump_svmlight_file(table[rows], y[rows], "part")
    dump_svmlight_file(table, y, "all")
    assert run("train", "part", "--positive", "1", "--tol", "1e-8", "-o", "m").code == 0
    truth = SVC(kernel="precomputed", tol=1e-8).fit(K[np.ix_(rows, rows)], y[rows])
    assert run("predict", "m", "all", "--scores", "-o", "out").code == 0
    found = np.loadtxt("out", delimiter=",", skiprows=1)[:, 1]
    np.testing.assert_allclose(found, truth.decision_function(K[:, rows]), atol=1e-3)
    assert wm.evaluate(wm.load("m"), "all").score == truth.score(K[:, rows], y)
    assert run("verify", "m", "part").code == 0
    dump_svmlight_file(table[:, :25], y, "narrow")
    assert "has kernel values for 24 training rows" in run("predict", "m", "narrow").err


def test_features_with_a_constant_at_index_0_are_no_kernel(tmp_path):
    write(tmp_path / "t", "".join(f"{k % 2} 0:1 1:1 2:{k}\n" for k in range(20)))
    assert wm.read_dataset("t").schema.first_index == 0


ONE_CLASS_OF_LABELS = "svm_type c_svc\nkernel_type rbf\ngamma 0.5\nnr_class 1\ntotal_sv 0\nrho\n"


def test_a_model_of_a_single_label_predicts_it(tmp_path):
    text = ONE_CLASS_OF_LABELS + "label 7\nnr_sv 0\nSV\n"
    write(tmp_path / "m", text)
    assert run("predict", "m", "train").out.split() == ["label"] + ["7"] * 80
    wm.save(wm.load("m", n_features=4), "ours")
    assert wm.load("ours").predict(X).tolist() == [7] * 120
    wm.save(wm.load("ours"), "again", format="libsvm")
    assert (tmp_path / "again").read_text() == text


@pytest.mark.parametrize(
    ("svm_type", "line"), [("epsilon_svr", "probA 0.25"), ("one_class", "prob_density_marks -1 2")]
)
def test_an_imported_model_keeps_its_probability_line(tmp_path, svm_type, line):
    head = f"svm_type {svm_type}\nkernel_type linear\nnr_class 2\ntotal_sv 1\nrho 0.5\n"
    write(tmp_path / "m", f"{head}{line}\nSV\n1 1:2 \n")
    run("convert", "m", "ours")
    run("convert", "ours", "again", "--to", "libsvm")
    assert (tmp_path / "again").read_text() == (tmp_path / "m").read_text()
    wm.save(wm.load("m").set_params(gamma=1).fit(X, Y), "refitted", format="libsvm")
    assert line.split()[0] not in (tmp_path / "refitted").read_text()


def test_a_compressed_model_opens(tmp_path):
    run("train", "train", "-o", "m")
    write(tmp_path / "packed", gzip.compress((tmp_path / "m").read_bytes()))
    np.testing.assert_array_equal(predicted_scores("packed", "test"), predicted_scores("m", "test"))


@pytest.mark.parametrize("model", ["linear-svc", "linear-svr", "svc", "basis-regressor"])
def test_the_largest_index_costs_no_memory(tmp_path, model, monkeypatch):
    monkeypatch.setattr("widemargin.training.memory.total_memory", lambda: 2**35)
    write(tmp_path / "wide", "".join(f"{k % 2} {k + 1}:1 2147483646:{k % 2}\n" for k in range(20)))
    code, _, err = run("train", "wide", "--model", model)
    assert code == 0 if model == "svc" else (code == 1 and " GB" in err)
