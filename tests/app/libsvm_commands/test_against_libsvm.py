"""Our three commands beside LIBSVM's own, from Debian's libsvm-tools."""

import re
import subprocess
from importlib import import_module
from pathlib import Path

import numpy as np
import pytest
from sklearn.datasets import dump_svmlight_file

from tests.saving.test_libsvm_models import files, needs_libsvm
from tests.tables import run
from tests.truth import DATA, needs_data, noisy_classes

pytestmark = pytest.mark.filterwarnings("default::UserWarning")  # the commands print them
NUMBER = re.compile(r"-?\d+\.?\d*(?:e[-+]?\d+)?")
PROBLEMS = [(0, 2), (0, 4), (1, 2), (1, 3), (2, 2), (3, 4), (4, 4)]


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def attempt(command):
    name, *arguments = command.split()
    return run(*arguments, main=import_module(f"widemargin.app.libsvm_commands.{name}").main)


def ours(command):
    result = attempt(command)
    assert not result.code, result.err
    return result.out


def theirs(command):
    return subprocess.check_output(f"svm-{command}".split(), text=True, stderr=subprocess.DEVNULL)


def assert_same_text(found, expected, tolerance=0.0):
    """The words are equal, and the numbers are close."""
    assert NUMBER.sub("#", found) == NUMBER.sub("#", expected)
    numbers = (np.array(NUMBER.findall(text), float) for text in (found, expected))
    np.testing.assert_allclose(*numbers, rtol=tolerance, atol=tolerance)


def without_progress(log):
    return re.sub(r"^([.*]*|optimization finished.*|WARNING: using -h.*)\n", "", log, flags=re.M)


def assert_predict_alike(flags=""):
    for model in ("ours", "theirs"):
        found = ours(f"predict {flags} test {model} found")
        assert_same_text(found, theirs(f"predict {flags} test {model} expected"), 1e-5)
        assert_same_text(Path("found").read_text(), Path("expected").read_text(), 1e-5)


@needs_libsvm
@pytest.mark.parametrize(
    "flags", ["", "-c 2 -w7 3 -w-2 0.5 -h 0", "-t 1 -d 2 -r 1 -g 0.2 -p 0.3 -m 20"]
)
@pytest.mark.parametrize(("kind", "classes"), PROBLEMS)
def test_the_same_log_model_and_predictions(kind, classes, flags, tmp_path):
    files(tmp_path, classes)
    command = f"train -s {kind} -n 0.7 -e 1e-7 {flags} train"
    logs = [without_progress(log) for log in (ours(f"{command} ours"), theirs(f"{command} theirs"))]
    assert_same_text(*logs, 2e-3)
    assert_same_text(Path("ours").read_text(), Path("theirs").read_text(), 2e-3)
    assert_predict_alike()


@needs_libsvm
@pytest.mark.parametrize("flags", ["-t 0", "-t 3 -g 0.02 -r -0.5"])
def test_the_linear_and_sigmoid_kernels(flags, tmp_path):
    test_the_same_log_model_and_predictions(0, 2, flags, tmp_path)


@needs_libsvm
@pytest.mark.parametrize("folds", [5, 7, 1000])
@pytest.mark.parametrize(("kind", "classes"), PROBLEMS)
def test_cross_validation_draws_the_same_folds(kind, classes, folds, tmp_path):
    files(tmp_path, classes)
    command = f"train -q -s {kind} -e 1e-6 -v {folds} train"
    assert_same_text(ours(command), theirs(command), 1e-4)
    assert not Path("train.model").exists()


@needs_libsvm
@pytest.mark.parametrize(("kind", "classes"), [(0, 2), (1, 3), (3, 4)])
def test_probabilities(kind, classes, tmp_path):
    files(tmp_path, classes)
    assert ours(f"train -q -b 1 -s {kind} train ours") == ""
    theirs(f"train -q -b 1 -s {kind} train theirs")
    assert_predict_alike("-b 1")
    assert_predict_alike()
    if kind == 3:  # for classes, the folds are our own
        scales = (re.search("probA.*", Path(name).read_text())[0] for name in ("ours", "theirs"))
        assert_same_text(*scales, 1e-3)


def test_one_class_probabilities_rise_by_tenths(tmp_path):
    files(tmp_path, 2)
    ours("train -s 2 -b 1 train m")
    ours("predict -b 1 train m out")
    assert Path("out").read_text().startswith("label normal outlier\n")
    labels, normal, outlier = np.loadtxt("out", skiprows=1).T
    np.testing.assert_allclose(np.unique(normal), [0.001, *np.arange(1, 10) / 10, 0.999])
    np.testing.assert_allclose(normal + outlier, 1)
    assert normal[labels > 0].min() == normal[labels < 0].max() == 0.5
    assert np.mean(normal <= 0.2) == pytest.approx(0.25, abs=0.06)


@needs_libsvm
def test_a_precomputed_kernel_in_any_order_of_lines():
    X, y = noisy_classes(0, 90, classes=3)
    table = np.column_stack([np.arange(1, 91), (X @ X[:60].T + 1) ** 2])
    order = np.random.default_rng(0).permutation(60)
    dump_svmlight_file(table[order], y[order], "train")
    dump_svmlight_file(table[60:], y[60:], "test")
    ours("train -t 4 -e 1e-7 train ours")
    theirs("train -t 4 -e 1e-7 train theirs")
    assert_same_text(Path("ours").read_text(), Path("theirs").read_text(), 2e-3)
    assert_predict_alike()
    assert ours("train -q -t 4 -v 3 train") == theirs("train -q -t 4 -v 3 train")


@needs_libsvm
def test_some_of_a_kernels_lines():
    X, y = noisy_classes(0, 90, classes=3)
    table = np.column_stack([np.arange(1, 91), (X @ X.T + 1) ** 2])
    rows = np.random.default_rng(0).permutation(80)[:50]
    dump_svmlight_file(table[rows], y[rows], "train")
    dump_svmlight_file(table, y, "test")
    ours("train -t 4 -e 1e-7 train ours")
    theirs("train -t 4 -e 1e-7 train theirs")
    assert_same_text(Path("ours").read_text(), Path("theirs").read_text(), 2e-3)
    assert_predict_alike()


@needs_libsvm
@pytest.mark.parametrize(
    "flags",
    [
        "-t 0 -g -1 -d -1 -r nan",
        "-t 2 -d -1 -n 7 -p -1",
        "-t 3 -g 0.02 -d -1",
        "-s 1 -c -1 -p -1",
        "-s 2 -c 0",
        "-s 3 -n 0",
        "-s 4 -p -1",
        "-s 9 -c -1 -s 0 -c 2",
        "-w7 2 -w7 3",
    ],
)
def test_a_flag_that_is_unused_or_given_again_may_hold_anything(flags, tmp_path):
    files(tmp_path, 2)
    ours(f"train -e 1e-7 {flags} train ours")
    theirs(f"train -e 1e-7 {flags} train theirs")
    assert_same_text(Path("ours").read_text(), Path("theirs").read_text(), 2e-3)


@needs_libsvm
@pytest.mark.parametrize(
    "rows",
    [
        "-1 1:1\n+1 1:2\n-1 2:1\n1 1:3\n",
        "4 1:1\n4 2:2\n",
        "2.5 0:1\n3.5 1:1\n2 0:2 3:1\n",
        "1\n2 1:1\n",
        "1 1:  0.5 2:\t-1\n2   1: .25   3: 2 \n",
    ],
)
def test_odd_labels_and_indices(rows):
    Path("train").write_text(rows)
    Path("test").write_text("1 0:1 1:2 9:1\n4 1:1\n2\n")
    ours("train train")
    Path("train.model").rename("ours")
    theirs("train train theirs")
    assert_same_text(Path("ours").read_text(), Path("theirs").read_text(), 2e-3)
    assert_predict_alike()


@needs_libsvm
@pytest.mark.parametrize("flags", ["", "-l 0", "-l -3 -u 0.75 -y 0 1"])
def test_scaling_writes_the_same_bytes(flags):
    """The limits are exact in float32, to which Debian's build rounds them."""
    rng = np.random.default_rng(0)
    X = rng.normal(size=(80, 9)) * 10.0 ** rng.integers(-6, 6, 9) * (rng.random((80, 9)) < 0.6)
    X[:, 2], X[:50, 4], X[:50, 8], X[50:, 7:] = 3, 0, 0, 0
    X[:, 0] += 1e9
    y = rng.normal(size=80)
    dump_svmlight_file(X[:50], y[:50], "train", zero_based=False)
    dump_svmlight_file(X[50:], y[50:], "test", zero_based=False)
    assert ours(f"scale {flags} -s ours train") == theirs(f"scale {flags} -s theirs train")
    assert Path("ours").read_text() == Path("theirs").read_text()
    assert ours("scale -r theirs test") == theirs("scale -r ours test")


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("train -x 1 train", "no option '-x'"),
        ("train -s 9 train", "'-s' cannot take '9'"),
        ("train -c", "'-c' lacks its value"),
        ("train -wa 2 train", "'-wa' cannot take 'a'"),
        ("train -c -1 train", "'C' parameter"),
        ("train -v 1 train", "at least 2 folds"),
        ("train -s 1 -n 1 train", "nu is infeasible"),
        ("train -t 4 train", "line 1: a precomputed kernel's row must start with 0:N"),
        ("train train train", "would replace another file"),
        ("train absent", "absent: No such file"),
        ("train words", "line 2: the label 'no' is not a number"),
        ("train empty", "empty has no rows"),
        ("predict test train out", "train is not a LIBSVM model"),
        ("predict -b 1 test train.model out", "Train it with -b 1"),
        ("scale -l 2 train", "lower limit"),
        ("scale -r a -s b train", "not both"),
        ("scale -r test train", "test is not a range file"),
    ],
)
def test_bad_input_is_one_line_and_exit_code_1(command, message, tmp_path):
    files(tmp_path, 3)
    Path("words").write_text("1 1:1\nno 1:2\n")
    Path("empty").write_text("")
    ours("train train")
    code, _, err = attempt(command)
    assert (code, err.count("\n")) == (1, 1)
    assert message in err


@pytest.mark.parametrize("name", ["train", "predict", "scale"])
def test_without_files_a_command_prints_its_usage(name):
    assert attempt(name)[:2] == (1, ours(f"{name} --help"))
    assert ours(f"{name} --help").startswith(f"Usage: wm-svm-{name} [options]")


@needs_data
@pytest.mark.parametrize(
    ("name", "tuned", "n_right"),
    [("svmguide1", "-c 2 -g 2", [2677, 3846, 3875]), ("svmguide3", "-c 128 -g 0.125", [1, 5, 36])],
)
def test_the_table_of_the_practical_guide(name, tuned, n_right):
    """Hsu, Chang and Lin, "A Practical Guide to Support Vector Classification"."""
    for part in ("train", "test"):
        Path(part).symlink_to(DATA / f"{name}.{part}.gz")
    Path("train.scaled").write_text(ours("scale -s range train"))
    Path("test.scaled").write_text(ours("scale -r range test"))
    found = []
    for flags, suffix in (("", ""), ("", ".scaled"), (tuned, ".scaled")):
        ours(f"train -q {flags} train{suffix} m")
        found.append(int(re.search(r"\((\d+)/", ours(f"predict test{suffix} m out"))[1]))
    # One row is within tol of the boundary. At -e 1e-8, LIBSVM too has 3,845 for 3,846.
    assert found[::2] == n_right[::2]
    assert n_right[1] - found[1] in (0, 1)
