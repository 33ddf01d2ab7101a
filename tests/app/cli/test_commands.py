import gzip
import json
import subprocess
import sys

import numpy as np
import pytest
from sklearn.base import is_regressor

import widemargin as wm
from tests.tables import HEADER, as_text, rows, run, write
from widemargin.app.cli.printing import print_table
from widemargin.app.cli.training import MODELS
from widemargin.core import streams

NEW = [[1, 1.5, 900.5, "Köln", "2023-06-30"], [2, 9.25, None, "Oslo", "2023-07-01"]]


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write(tmp_path / "t.csv", as_text(rows()))
    return tmp_path


@pytest.fixture
def model():
    assert run("train", "t.csv", "-o", "m").code == 0
    return "m"


def test_train_says_what_it_did():
    code, out, err = run("train", "t.csv", "--tune", "--probability")
    assert (code, err) == (0, "")
    for part in (
        "separated by commas",
        "Dropped 'id'",
        "Classification of 'kind'",
        "±",
        "recall",
        "optimum",
    ):
        assert part in out


@pytest.mark.parametrize("name", MODELS)
def test_every_model_goes_through_every_command(name):
    target = ["--target", "size_cm"] if is_regressor(getattr(wm, MODELS[name])()) else []
    trained = json.loads(
        run("train", "t.csv", "--model", name, *target, "-o", "m", "--report", "r", "--json").out
    )
    assert trained["estimator"] == MODELS[name]
    assert json.loads(run("inspect", "m", "--json").out) == trained
    assert len(run("predict", "m", "t.csv").out.splitlines()) == 61
    assert json.loads(run("evaluate", "m", "t.csv", "--json").out)["rows"] == 60
    assert run("verify", "m", "t.csv").code == (1 if name.endswith("regressor") else 0)


def test_predict_matches_by_name_and_writes_in_the_inputs_format(folder, model):
    names = [name.upper() for name in HEADER[4::-1]]
    first, second = as_text(
        [row[::-1] for row in NEW], None, ";", lambda x: str(x).replace(".", ",")
    ).splitlines()
    write(folder / "n.csv", f"{';'.join(names)}\n;;;;\n{first}\n\n;;;;\n{second}\n;;;;\n")
    code, out, err = run("predict", model, "n.csv", "--keep", "id")
    assert (code, out) == (0, "kind;ID\nsmall;1\n;\nbig;2\n")
    for part in (
        "'price': 1 missing value filled",
        "unseen categories: 'Oslo'",
        "1 row of separators alone",
    ):
        assert part in err
    score = run("predict", model, "n.csv", "--scores").out.splitlines()[1].split(";")[1]
    assert "," in score


def test_chunks_do_not_change_predictions(monkeypatch, model):
    whole = run("predict", model, "t.csv", "--scores")
    monkeypatch.setattr(streams, "HEAD_BYTES", 400)
    monkeypatch.setattr(streams, "BLOCK_CHARACTERS", 100)
    assert run("predict", model, "t.csv", "--scores") == whole


@pytest.mark.parametrize(
    ("labels", "written"),
    [
        (["+1", "-1"], ["+1", "-1"]),
        (["007", "08"], ["007", "08"]),
        (["=1+1", "@a"], ["'=1+1", "'@a"]),
        (["-", "+"], ["'-", "'+"]),
    ],
)
def test_labels_come_out_as_typed_and_never_as_formulas(folder, labels, written):
    write(
        folder / "l.csv",
        "x,y\n" + "".join(f"{k % 2 + k / 99},{labels[k % 2]}\n" for k in range(20)),
    )
    run("train", "l.csv", "-o", "m")
    assert run("predict", "m", "l.csv").out.split()[1:3] == written
    assert run("predict", "m", "l.csv", "--raw").out.split()[1:3] == labels


def test_a_label_cannot_steer_the_terminal(folder):
    labels = "\x1b[2J[red]", "b"
    write(
        folder / "l.csv",
        "x,y\n" + "".join(f"{k % 2 + k / 99},{labels[k % 2]}\n" for k in range(20)),
    )
    out = run("train", "l.csv").out
    assert "\x1b" not in out
    assert r"\x1b[2J[red]" in out


def test_a_table_is_aligned_and_neither_marked_up_nor_wrapped(monkeypatch, capsys):
    monkeypatch.setenv("COLUMNS", "20")
    monkeypatch.setenv("FORCE_COLOR", "1")
    print_table(["label", "recall"], [["[red]a :cat: b c d[/red]", 0.5], ["猫", np.nan]], 9)
    assert capsys.readouterr().out.splitlines() == [
        "",
        "label                     recall",
        "[red]a :cat: b c d[/red]   0.500",
        "猫                             -",
    ]


def test_a_failed_prediction_leaves_the_old_output(folder, model):
    write(folder / "n.csv", as_text(rows()) + "1,tall,1,Köln,2023-01-01,big\n")
    output = write(folder / "out.csv", "old")
    code, _, err = run("predict", model, "n.csv", "-o", output)
    assert (code, output.read_text()) == (1, "old")
    assert "n.csv, line 62, column 'Size cm'" in err


@pytest.mark.parametrize(
    ("command", "code", "message"),
    [
        ("train nothing.csv", 1, "nothing.csv: No such file"),
        ("train t.csv --target colour", 1, "no column 'colour'"),
        ("train t.csv -o t.csv", 1, "would replace"),
        ("train t.csv --nu 0.1", 1, "SVC has no --nu"),
        ("train t.csv -C -1", 1, "'C' parameter"),
        ("train t.csv --metric r2", 1, "does not suit"),
        ("train t.csv --nonsense", 2, "nonsense"),
        ("train t.csv --max-time 1e-9", 3, ""),
        ("predict t.csv t.csv", 1, "not a widemargin, LIBSVM or LIBLINEAR model"),
        ("predict m example:iris", 1, "lacks 'Size cm'"),
        ("convert m out --to libsvm", 1, "preprocessing would be lost"),
    ],
)
def test_exit_codes(model, command, code, message):
    result = run(*command.split())
    assert result.code == code
    assert message in result.err


def test_verify_fails_on_other_labels(folder, model):
    table = rows()
    table[0][-1] = {"big": "small", "small": "big"}[table[0][-1]]
    assert run("verify", model, write(folder / "n.csv", as_text(table))).code == 3


def test_data_survives_conversion_both_ways():
    assert run("convert", "example:diabetes", "d.libsvm.gz").code == 0
    assert run("convert", "d.libsvm.gz", "d.tsv").code == 0
    original, converted = map(wm.read_dataset, ("example:diabetes", "d.tsv"))
    np.testing.assert_array_equal(np.c_[original.X, original.y], np.c_[converted.X, converted.y])


def test_compressed_standard_input_in_a_real_process(folder, model):
    content, command = gzip.compress((folder / "t.csv").read_bytes()), ["predict", model, "-"]
    done = subprocess.run(
        [sys.executable, "-m", "widemargin", *command],
        input=content,
        capture_output=True,
        check=True,
    )
    assert done.stdout.decode().split() == run("predict", model, "t.csv").out.split()


def test_every_public_name_exists():
    assert all(hasattr(wm, name) for name in wm.__all__)
