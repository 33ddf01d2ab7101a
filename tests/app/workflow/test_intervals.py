"""`train(interval=...)`, on noise whose size is known."""

import csv
import json
import pickle

import numpy as np
import pandas as pd
import pytest

import widemargin as wm
from tests.tables import run


def growing_noise(seed, count):
    rng = np.random.default_rng(seed)
    x, z = rng.uniform(0, 1, (2, count))
    return pd.DataFrame({"x": x, "z": z, "y": 100 + 50 * x + (1 + 9 * z) * rng.normal(size=count)})


def covered(model, table, target="y"):
    lower, upper = model.predict_interval(table).T
    return (lower <= table[target]) & (table[target] <= upper)


@pytest.fixture(scope="module")
def training():
    return wm.train(wm.read_dataset(growing_noise(0, 1200)), interval=0.9, folds=2)


def test_intervals_cover_new_rows_where_the_noise_is_small_and_where_it_is_large(training):
    new = growing_noise(1, 6000)
    inside = covered(training.model, new)
    assert 0.88 < inside.mean() < 0.92
    assert inside.groupby(new["z"] // 0.25).mean().between(0.84, 0.97).all()
    assert training.evaluation.interval["coverage"] == pytest.approx(0.9, abs=0.03)
    assert "The 90% intervals cover" in str(training)


def test_the_commands_and_a_saved_model(training, tmp_path):
    new, path = growing_noise(1, 200), tmp_path / "model"
    new.to_csv(tmp_path / "new.csv", index=False)
    wm.save(training.model, path)
    bounds, errors = training.model.predict_interval(new), new["y"] - training.model.predict(new)
    assert (pickle.loads(pickle.dumps(training.model)).predict_interval(new) == bounds).all()
    header, *rows = csv.reader(run("predict", path, tmp_path / "new.csv").out.splitlines())
    assert header == ["y", "lower", "upper"]
    np.testing.assert_allclose(np.array(rows, float)[:, 1:], bounds)
    figures = json.loads(run("evaluate", path, tmp_path / "new.csv", "--json").out)
    expected = {"level": 0.9, "coverage": covered(training.model, new).mean()}
    assert figures["interval"] == pytest.approx(expected | {"width": np.diff(bounds).mean()})
    assert figures["mae"] == pytest.approx(errors.abs().mean())
    assert figures["rmse"] == pytest.approx(np.sqrt((errors**2).mean()))
    assert training.model.predict_interval([]).shape == (0, 2)
    with pytest.raises(wm.ModelFileError):
        wm.save(training.model, tmp_path / "other", format="libsvm")


def test_groups_are_calibrated_on_other_groups():
    def patients(seed, count):
        rng, patient = np.random.default_rng(seed), np.arange(count).repeat(8)
        table = {f"x{k}": rng.normal(size=count)[patient] for k in range(8)}
        table = {name: own + 0.05 * rng.normal(size=len(own)) for name, own in table.items()}
        noise = rng.normal(size=count)[patient] + 0.1 * rng.normal(size=len(patient))
        return pd.DataFrame(table | {"patient": patient, "y": noise})

    known, new, options = patients(0, 100), patients(1, 400), {"interval": 0.9, "folds": 0}
    honest = wm.train(wm.read_dataset(known, group="patient"), {"C": 100}, **options)
    mixed = wm.read_dataset(known, drop=["patient"], independent_rows=True)
    assert covered(honest.model, new).mean() > 0.84
    assert covered(wm.train(mixed, {"C": 100}, **options).model, new).mean() < 0.5


def test_a_drift_is_calibrated_on_later_rows():
    rng, day = np.random.default_rng(0), np.arange(700)
    table = pd.DataFrame({"day": day, "y": 3 * np.sin(day / 15) + 0.1 * rng.normal(size=700)})
    options = {"estimator": {"gamma": 100}, "interval": 0.9, "folds": 0}
    honest = wm.train(wm.read_dataset(table[:600], time="day", use=["day"]), **options)
    mixed = wm.train(wm.read_dataset(table[:600], use=["day"], independent_rows=True), **options)
    assert covered(mixed.model, table[600:]).mean() < 0.4 < 0.7
    assert covered(honest.model, table[600:]).mean() > 0.7


def test_weights_decide_whose_errors_count():
    table = growing_noise(0, 1000)
    table["w"] = np.where(table["z"] < 0.3, 1.0, 0.0)
    model = wm.train(wm.read_dataset(table, "y", drop=["z"], weight="w"), interval=0.8, folds=0)
    new = growing_noise(1, 5000)
    assert covered(model.model, new[new["z"] < 0.3]).mean() == pytest.approx(0.8, abs=0.06)


def test_several_targets_text_and_categories(tmp_path):
    table = growing_noise(0, 200).assign(town=["a", "b", None, "c"] * 50, far=lambda t: -t["y"])
    for text in [], ["town"]:
        words = table.assign(town=table["town"] + "town") if text else table
        result = wm.train(wm.read_dataset(words, ["y", "far"], text=text), interval=0.5, folds=2)
        assert [row["coverage"] for row in result.evaluation.targets] == pytest.approx(
            [0.5, 0.5], abs=0.12
        )
        assert result.model.predict_interval(words).shape == (200, 2, 2)
    wm.predict_file(result.model, words, tmp_path / "out.csv")
    names = ["y", "far", "lower(y)", "upper(y)", "lower(far)", "upper(far)"]
    assert list(pd.read_csv(tmp_path / "out.csv")) == names


@pytest.mark.parametrize(
    ("count", "interval", "words"),
    [
        (50, 0.99, "at least 99 held-out rows.*only 50"),
        (110, 0.99, "at least 99 held-out rows.*only 88"),
        *((50, bad, "between 0 and 1") for bad in (0, 1, 90, np.nan, "0.9")),
    ],
)
def test_bad_intervals(count, interval, words):
    with pytest.raises(ValueError, match=words):
        wm.train(wm.read_dataset(growing_noise(0, count)), interval=interval)


def test_only_a_regression_has_intervals():
    result = run("train", "example:iris", "--interval", "0.9")
    assert result.code == 1
    assert "for a regression" in result.err
    with pytest.raises(ValueError, match="no intervals"):
        wm.train(wm.read_dataset("example:iris"), folds=0).model.predict_interval("example:iris")
    with pytest.raises(ValueError, match="pass interval="):
        wm.train(wm.read_dataset("example:diabetes"), wm.QuantileSVR())
