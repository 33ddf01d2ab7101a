"""Shapley values of a model from `train`, and `predict --explain`."""

import csv

import numpy as np
import pandas as pd
import pytest

import widemargin as wm
from tests.tables import as_text, rows, run, write
from tests.truth import brute_force_shapley


@pytest.fixture
def file(tmp_path):
    return write(tmp_path / "table.csv", as_text(rows()))


@pytest.mark.parametrize(
    ("reading", "estimator"),
    [
        ({}, {"tol": 1e-7}),
        ({"target": "price"}, {"tol": 1e-9}),
        ({"text": ["town"]}, wm.SVC(tol=1e-7)),
        ({"text": ["town"]}, None),
        ({"task": "one-class"}, wm.SVDD(tol=1e-7)),
    ],
)
def test_the_players_are_the_files_own_columns(file, reading, estimator):
    data = wm.read_dataset(file, **reading)
    model = wm.train(data, estimator, folds=0).model

    def f(X):
        is_regression = data.task == "regression"
        return model.answers(X).predictions if is_regression else model._decision_values(X)

    expected, base = brute_force_shapley(f, data.X[:7], data.X)
    for result in wm.shapley_values(model, data), wm.shapley_values(model, data, data):
        np.testing.assert_allclose(result.values[:7], expected, atol=1e-5)
        assert result.base_values[0] == pytest.approx(base, abs=1e-5)
    assert result.feature_names == data.names
    shown = dict(zip(data.names, result.data[1], strict=True))
    assert (shown["town"], shown["seen"]) == ("Köln", str(rows()[1][4]))


def test_a_moved_boundary_is_in_the_base_value():
    rng = np.random.default_rng(0)
    table = pd.DataFrame(rng.normal(size=(400, 3)), columns=list("abc"))
    table["y"] = table["a"] + rng.normal(size=400) > 1.8
    model = wm.train(wm.read_dataset(table), folds=0).model
    result = wm.shapley_values(model, table)
    assert model.shifts.any()
    f = result.values.sum(axis=1) + result.base_values
    np.testing.assert_allclose(f, model._decision_values(table[list("abc")].values), atol=2e-3)


def test_a_linear_model_keeps_no_training_row(file):
    model = wm.train(wm.read_dataset(file), wm.LinearSVC(), folds=0).model
    assert model.background.shape[0] == 1


def table_of(result):
    assert result.code == 0, result.err
    return list(csv.DictReader(result.out.splitlines()))


def test_predict_writes_the_largest_effects(file, tmp_path):
    run("train", file, "--folds", "0", "-o", tmp_path / "model")
    result = run("predict", tmp_path / "model", file, "--explain", "--keep", "id")
    assert "speaks for" in result.err
    expected = wm.shapley_values(wm.load(tmp_path / "model"), file)
    for row, values, cells in zip(table_of(result), expected.values, rows(), strict=True):
        order = np.argsort(-abs(values))[:3]
        assert [float(row[f"effect {k}"]) for k in (1, 2, 3)] == pytest.approx(values[order], 1e-3)
        name = expected.feature_names[order[0]]
        cell = cells[1 + order[0]]
        assert row["reason 1"] == f"{name} = {'missing' if cell is None else cell}".removesuffix(
            ".0"
        )


@pytest.mark.parametrize("model", ["svc", "linear-svc"])
def test_of_several_classes_the_reasons_speak_for_the_predicted_one(model, tmp_path):
    run("train", "example:iris", "--model", model, "--folds", "0", "-o", tmp_path / "model")
    table = table_of(run("predict", tmp_path / "model", "example:iris", "--explain"))
    for row in table[0], table[100]:
        assert row["reason 1"].startswith("petal")
        assert float(row["effect 1"]) > 0.2


def test_a_model_without_a_background_takes_a_file(tmp_path):
    file = write(tmp_path / "rows", "1 1:1 2:3\n-1 1:2\n1 2:1\n-1 1:3 2:1\n")
    wider = write(tmp_path / "wider", "1 1:1 2:3 5:9\n")
    data = wm.read_dataset(file)
    wm.save(wm.SVC().fit(data.X, data.y), tmp_path / "model")
    assert "--background FILE" in run("predict", tmp_path / "model", file, "--explain").err
    flags = "--explain", "--background", file
    (row,) = table_of(run("predict", tmp_path / "model", wider, *flags))
    assert "a feature that training lacked = 9" in row.values()
    assert "Pass that too" in run("predict", tmp_path / "model", file, *flags[1:]).err


def test_refusals_write_nothing(file, tmp_path):
    run("train", file, "--kernel", "poly", "--folds", "0", "-o", tmp_path / "model")
    result = run("predict", tmp_path / "model", file, "--explain", "-o", tmp_path / "out.csv")
    assert "the poly kernel" in result.err
    assert not (tmp_path / "out.csv").exists()
    model = wm.train(wm.read_dataset(file), folds=0).model
    with pytest.raises(wm.DataError, match="lacks 'Size cm'"):
        wm.shapley_values(model, file, "example:iris")
    with pytest.raises(ValueError, match="other columns"):
        wm.shapley_values(model, file, wm.read_dataset("example:iris"))


def test_a_column_named_as_a_formula_stays_text(tmp_path):
    table = pd.DataFrame({"=1+1": np.arange(30) % 7, "y": np.arange(30) % 7 > 3})
    model = wm.train(wm.read_dataset(table), folds=0).model
    wm.predict_file(model, table, tmp_path / "out.csv", explain=True)
    assert (tmp_path / "out.csv").read_text().splitlines()[1].split(",")[1] == "'=1+1 = 0"
